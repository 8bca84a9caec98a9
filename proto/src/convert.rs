//! Between wire messages and the types that carry meaning.

use bytes::Bytes;
use fanwave_blobs::{Artifact, Digest};
use fanwave_plan::Resources;

use crate::v1::{self, artifact::Kind};

/// A message that breaks the contract.
#[derive(Debug, thiserror::Error)]
#[error("a message has a malformed {0}")]
pub struct Malformed(pub &'static str);

impl From<Malformed> for tonic::Status {
    fn from(malformed: Malformed) -> Self {
        Self::invalid_argument(malformed.to_string())
    }
}

impl From<Malformed> for std::io::Error {
    fn from(malformed: Malformed) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, malformed)
    }
}

/// Digests on the wire, where no bytes at all stand for the empty blob.
pub mod digest {
    use super::*;

    pub fn encode(digest: Digest) -> Bytes {
        if digest.size == 0 { Bytes::new() } else { Bytes::copy_from_slice(&digest.to_bytes()) }
    }

    pub fn decode(bytes: &[u8]) -> Result<Digest, Malformed> {
        if bytes.is_empty() { Ok(Digest::empty()) } else { Digest::from_bytes(bytes).ok_or(Malformed("digest")) }
    }

    pub fn encode_all(digests: &[Digest]) -> Vec<Bytes> {
        digests.iter().copied().map(encode).collect()
    }

    pub fn decode_all(digests: &[Bytes]) -> Result<Vec<Digest>, Malformed> {
        digests.iter().map(|bytes| decode(bytes)).collect()
    }
}

impl From<Artifact> for v1::Artifact {
    fn from(artifact: Artifact) -> Self {
        let kind = match artifact {
            Artifact::File(_) => Kind::File,
            Artifact::Executable(_) => Kind::Executable,
            Artifact::Folder(_) => Kind::Folder,
        };
        Self { kind: kind.into(), digest: digest::encode(artifact.digest()) }
    }
}

impl v1::Artifact {
    pub fn read(&self) -> Result<Artifact, Malformed> {
        let digest = digest::decode(&self.digest)?;
        Ok(match self.kind() {
            Kind::File => Artifact::File(digest),
            Kind::Executable => Artifact::Executable(digest),
            Kind::Folder => Artifact::Folder(digest),
        })
    }
}

impl v1::Input {
    pub fn content(&self) -> Result<Artifact, Malformed> {
        self.artifact.as_ref().ok_or(Malformed("input"))?.read()
    }
}

impl v1::Output {
    pub fn content(&self) -> Result<Artifact, Malformed> {
        self.artifact.as_ref().ok_or(Malformed("output"))?.read()
    }
}

impl From<Resources> for v1::Resources {
    fn from(Resources { millicores, ram_bytes, disk_bytes }: Resources) -> Self {
        Self { millicores, ram_bytes, disk_bytes }
    }
}

impl From<v1::Resources> for Resources {
    fn from(v1::Resources { millicores, ram_bytes, disk_bytes }: v1::Resources) -> Self {
        Self { millicores, ram_bytes, disk_bytes }
    }
}
