//! Blobs that are at hand but in no store: in memory, or still in the files they were found in.

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::{Digest, Form, Outline, Pieces, Receive, Source, at, pack, store};

/// Past this much in memory, a parcel notes where bytes are and reads them again when asked.
const MEMORY_BYTES: u64 = 24 << 20;

#[derive(Clone, Debug)]
pub(crate) enum Held {
    Bytes(Bytes),
    /// A large one has its outline.
    File(PathBuf, Option<Outline>),
    /// The members of a pack, each with whether it is executable.
    Pack(Vec<(PathBuf, bool)>),
}

#[derive(Clone, Debug, Default)]
pub struct Parcel {
    blobs: HashMap<Digest, Held>,
    in_memory: u64,
}

impl Parcel {
    pub fn add(&mut self, bytes: impl Into<Bytes>) -> Digest {
        let bytes = bytes.into();
        let digest = Digest::of(&bytes);
        self.hold(digest, Held::Bytes(bytes));
        digest
    }

    /// Keeps `bytes` if there is room, and otherwise where to find them.
    pub(crate) fn add_found(&mut self, bytes: Vec<u8>, found: impl FnOnce() -> Held) -> Digest {
        let digest = Digest::of(&bytes);
        self.hold(
            digest,
            if self.in_memory + digest.size <= MEMORY_BYTES { Held::Bytes(bytes.into()) } else { found() },
        );
        digest
    }

    pub(crate) fn hold(&mut self, digest: Digest, held: Held) {
        if digest.size > 0 && !self.blobs.contains_key(&digest) {
            self.in_memory += if let Held::Bytes(_) = held { digest.size } else { 0 };
            self.blobs.insert(digest, held);
        }
    }

    /// Reads these blobs into memory, with as few calls as possible.
    pub fn fetch(source: &dyn Source, blobs: &[Digest]) -> io::Result<Self> {
        let mut parcel = Self::default();
        source.read(blobs, &mut |digest, from| digest.read(from).map(|bytes| _ = parcel.add(bytes)))?;
        Ok(parcel)
    }

    /// Each of its blobs.
    pub fn digests(&self) -> Vec<Digest> {
        self.blobs.keys().copied().collect()
    }

    /// The file that is the whole blob, if there is one, with the outline of a large one.
    pub fn file(&self, digest: Digest) -> Option<(&Path, Option<&Outline>)> {
        match self.blobs.get(&digest)? {
            Held::File(path, outline) => Some((path, outline.as_ref())),
            Held::Bytes(_) | Held::Pack(_) => None,
        }
    }

    /// Takes out small blobs, up to `budget` bytes of them, to travel inside a message.
    pub fn take_small(&mut self, mut budget: u64) -> Vec<Bytes> {
        let taken = self.blobs.extract_if(|digest, held| {
            let fits = digest.is_small() && digest.size <= budget && matches!(held, Held::Bytes(_));
            budget -= if fits { digest.size } else { 0 };
            fits
        });
        taken.filter_map(|(_, held)| if let Held::Bytes(bytes) = held { Some(bytes) } else { None }).collect()
    }
}

impl FromIterator<Bytes> for Parcel {
    fn from_iter<I: IntoIterator<Item = Bytes>>(blobs: I) -> Self {
        let mut parcel = Self::default();
        for bytes in blobs {
            parcel.add(bytes);
        }
        parcel
    }
}

impl Source for Parcel {
    fn has(&self, digest: Digest) -> bool {
        self.blobs.contains_key(&digest)
    }

    fn pieces(&self, digest: Digest, _: Form) -> io::Result<Pieces> {
        Ok(match self.file(digest) {
            Some((path, outline)) => {
                Pieces::of_file(digest, std::fs::File::open(path).map_err(at(path))?, outline.cloned())
            }
            None => Pieces::of_bytes(digest, self.bytes(digest)?.into()),
        })
    }

    fn read(&self, digests: &[Digest], receive: &mut Receive<'_>) -> io::Result<()> {
        digests.iter().try_for_each(|&digest| match self.blobs.get(&digest).ok_or_else(|| store::missing(digest))? {
            Held::Bytes(bytes) => receive(digest, &mut &bytes[..]),
            Held::File(path, _) => {
                let file = std::fs::File::open(path).map_err(at(path))?;
                receive(digest, &mut BufReader::with_capacity(store::buffer_for(digest), file))
            }
            Held::Pack(members) => {
                let mut bytes = Vec::with_capacity(digest.size as usize);
                for (path, executable) in members {
                    let content = &std::fs::read(path).map_err(at(path))?;
                    pack::append(&mut bytes, &pack::Member { executable: *executable, content });
                }
                receive(digest, &mut &bytes[..])
            }
        })
    }
}
