//! Anywhere that blobs can be read from.

use std::io::{self, BufRead};

use crate::{Digest, Form, Pieces};

/// Takes one blob from the front of a reader, usually with [`Digest::copy`], which checks it.
pub type Receive<'a> = dyn FnMut(Digest, &mut dyn BufRead) -> io::Result<()> + 'a;

pub trait Source {
    /// Whether to ask this source for a blob before any behind it.
    fn has(&self, digest: Digest) -> bool;

    /// Hands each blob to `receive`, in any order. After a broken transfer the same blob may be
    /// handed over again.
    fn read(&self, digests: &[Digest], receive: &mut Receive<'_>) -> io::Result<()>;

    /// Opens a large blob that will be sent in this form.
    fn pieces(&self, digest: Digest, _: Form) -> io::Result<Pieces> {
        Ok(Pieces::of_bytes(digest, self.bytes(digest)?.into()))
    }

    fn bytes(&self, digest: Digest) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if digest.size > 0 {
            self.read(&[digest], &mut |digest, from| digest.read(from).map(|read| bytes = read))?;
        }
        Ok(bytes)
    }
}

/// Several sources. Each blob comes from the first that has it, or else from the last.
pub struct Layered<'a>(pub Vec<&'a dyn Source>);

impl Layered<'_> {
    fn position_for(&self, digest: Digest) -> usize {
        self.0.iter().position(|source| source.has(digest)).unwrap_or(self.0.len() - 1)
    }
}

impl Source for Layered<'_> {
    fn pieces(&self, digest: Digest, form: Form) -> io::Result<Pieces> {
        self.0[self.position_for(digest)].pieces(digest, form)
    }

    fn has(&self, digest: Digest) -> bool {
        self.0.iter().any(|source| source.has(digest))
    }

    fn read(&self, digests: &[Digest], receive: &mut Receive<'_>) -> io::Result<()> {
        let mut shares = vec![Vec::new(); self.0.len()];
        for &digest in digests {
            match digest.size {
                0 => receive(digest, &mut io::empty())?,
                _ => shares[self.position_for(digest)].push(digest),
            }
        }
        let mut asked = self.0.iter().zip(&shares).filter(|(_, share)| !share.is_empty());
        asked.try_for_each(|(source, share)| source.read(share, receive))
    }
}
