//! What is left to send of a blob.

use fanwave_blobs::Digest;

use crate::{Malformed, digest, v1};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rest {
    pub digest: Digest,
    pub offset: u64,
}

impl Rest {
    pub fn whole(digest: Digest) -> Self {
        Self { digest, offset: 0 }
    }

    pub fn bytes(self) -> u64 {
        self.digest.size - self.offset
    }
}

impl FromIterator<Rest> for v1::Digests {
    fn from_iter<I: IntoIterator<Item = Rest>>(blobs: I) -> Self {
        let (digests, offsets) = blobs.into_iter().map(|blob| (digest::encode(blob.digest), blob.offset)).unzip();
        Self { digests, offsets }
    }
}

impl v1::Digests {
    pub fn of(blobs: &[Digest]) -> Self {
        Self { digests: digest::encode_all(blobs), offsets: Vec::new() }
    }

    pub fn read(&self) -> Result<Vec<Rest>, Malformed> {
        let mut blobs = Vec::new();
        for (position, digest) in digest::decode_all(&self.digests)?.into_iter().enumerate() {
            let offset = self.offsets.get(position).copied().unwrap_or(0);
            if offset > digest.size {
                return Err(Malformed("offset"));
            }
            blobs.push(Rest { digest, offset });
        }
        Ok(blobs)
    }
}
