//! All of a coordinator's blobs as one source: large ones in files, small ones in the library.

use std::fs::File;
use std::io::{self, BufRead};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use dashmap::{DashMap, DashSet};
use fanwave_blobs::{Artifact, Damaged, Digest, Form, Pieces, Receive, Source, Store};

use fanwave_proto::transfer::Rest;

use super::{Library, Paths, Reserve};
use crate::product::{ReuseKey, StoredProduct};
use crate::reuse::{ReuseStore, Write};
use crate::stored::Change;

/// Small blobs that arrive in one transfer are committed in groups of this many.
const GROUP: usize = 1000;

pub struct Blobs {
    pub files: Store,
    pub library: Library,
    pub reserve: Reserve,
    /// Small blobs that dependants can already have, though the writer has yet to commit them.
    pub(super) unwritten: DashMap<Digest, Bytes>,
    /// The large blobs that are read in parts, each checked once as a whole.
    checked: DashSet<Digest>,
}

impl Blobs {
    pub fn new(paths: &Paths) -> Self {
        Self {
            files: Store::new(paths.blobs.clone()),
            library: Library::new(paths.library.clone()),
            reserve: Reserve::new(paths.library.with_file_name("reserve")),
            unwritten: DashMap::new(),
            checked: DashSet::new(),
        }
    }

    /// Makes a small blob available at once. It is durable when the change has been written.
    pub fn hold(&self, bytes: &[u8]) -> Change {
        // A copy, as a slice of a message would keep the connection's whole buffer alive.
        let (digest, bytes) = (Digest::of(bytes), Bytes::copy_from_slice(bytes));
        self.unwritten.insert(digest, bytes.clone());
        Change::Blob(digest, bytes)
    }

    /// A small blob. One that is damaged, or cannot be read, counts as absent.
    pub fn small(&self, digest: Digest) -> Option<Bytes> {
        self.read_small(digest).ok()?
    }

    fn read_small(&self, digest: Digest) -> io::Result<Option<Bytes>> {
        match self.unwritten.get(&digest) {
            _ if digest.size == 0 => Ok(Some(Bytes::new())),
            Some(held) => Ok(Some(held.clone())),
            None => match self.library.blob(digest).map_err(|error| io::Error::other(format!("{error:#}")))? {
                Some(bytes) if Digest::of(&bytes) != digest => Err(Damaged(digest).into()),
                found => Ok(found.map(Bytes::from)),
            },
        }
    }

    /// Takes whole blobs from `from`, end to end. They are durable on return.
    pub fn insert(&self, digests: &[Digest], from: &mut dyn BufRead) -> anyhow::Result<()> {
        let blobs: Vec<Rest> = digests.iter().copied().map(Rest::whole).collect();
        self.take(&blobs, from, |blob, from| self.files.insert(blob.digest, from))
    }

    /// Likewise, from an upload. `stored` hears of each large blob as soon as it is durable.
    pub fn receive(&self, blobs: &[Rest], from: &mut dyn BufRead, stored: impl Fn(Digest)) -> anyhow::Result<()> {
        self.take(blobs, from, |Rest { digest, offset }, from| {
            self.files.receive(digest, offset, from).map(|()| stored(digest))
        })
    }

    fn take(
        &self,
        blobs: &[Rest],
        from: &mut dyn BufRead,
        take_large: impl Fn(Rest, &mut dyn BufRead) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        if !blobs.is_empty() && self.reserve.is_spent() {
            return Err(io::Error::from(io::ErrorKind::StorageFull).into());
        }
        for group in blobs.chunks(GROUP) {
            let mut small = Vec::new();
            for &blob in group {
                match blob.digest {
                    digest if digest.is_small() => small.push(Change::Blob(digest, digest.read(from)?.into())),
                    digest if digest.is_large() => take_large(blob, from)?,
                    digest => self.files.insert(digest, from)?,
                }
            }
            if !small.is_empty() {
                self.library.commit(&small, &[])?;
            }
        }
        Ok(())
    }

    /// Whether every blob of the artifact is here.
    pub fn has_all(&self, artifact: Artifact) -> bool {
        self.absent(artifact).is_some_and(|absent| absent.is_empty())
    }

    /// Reads a blob through, and removes it if it is damaged. Says whether it is sound.
    pub fn verify(&self, digest: Digest) -> bool {
        let sound = self.read(&[digest], &mut |digest, from| digest.copy(from, &mut io::sink())).is_ok();
        if !sound && self.files.remove(digest).is_ok() {
            tracing::warn!("removed blob {digest}, which was damaged");
        }
        sound
    }
}

impl ReuseStore for Blobs {
    fn read_range(&self, blob: Digest, range: Range<usize>) -> Option<Vec<u8>> {
        if blob.is_small() {
            return Some(self.small(blob)?.get(range)?.to_vec());
        }
        if !self.checked.contains(&blob) {
            self.verify(blob).then(|| self.checked.insert(blob))?;
        }
        let mut bytes = vec![0; range.len()];
        File::open(self.files.path(blob)).ok()?.read_exact_at(&mut bytes, range.start as u64).ok()?;
        Some(bytes)
    }

    fn add_folder(&self, manifest: &fanwave_blobs::Manifest) -> Option<Artifact> {
        let mut parcel = fanwave_blobs::Parcel::default();
        let folder = manifest.store(&mut parcel);
        let bytes: Vec<_> = folder.own_blobs().map(|blob| parcel.bytes(blob).ok()).collect::<Option<_>>()?;
        self.insert(&folder.own_blobs().collect::<Vec<_>>(), &mut &bytes.concat()[..]).ok().map(|()| folder)
    }

    fn cached(&self, key: ReuseKey) -> Option<StoredProduct> {
        self.library.cached(key).ok()?
    }

    fn writes(&self, path: &str) -> Option<Vec<Write>> {
        self.library.writes(path).ok()
    }

    /// The files that are here are kept from the next sweep.
    fn absent(&self, artifact: Artifact) -> Option<Vec<Digest>> {
        let is_here = |digest: Digest| if digest.is_small() { self.has(digest) } else { self.files.renew(digest) };
        let mut absent = artifact.blobs(self).ok()?;
        absent.retain(|&digest| !is_here(digest));
        absent.iter().all(|digest| digest.is_large()).then_some(absent)
    }
}

impl Source for Blobs {
    fn pieces(&self, digest: Digest, form: Form) -> io::Result<Pieces> {
        self.files.pieces(digest, form)
    }

    fn has(&self, digest: Digest) -> bool {
        if digest.is_small() { self.small(digest).is_some() } else { self.files.has(digest) }
    }

    fn read(&self, digests: &[Digest], receive: &mut Receive<'_>) -> io::Result<()> {
        digests.iter().try_for_each(|&digest| {
            match digest.is_small().then(|| self.read_small(digest)).transpose()?.flatten() {
                Some(bytes) => receive(digest, &mut &bytes[..]),
                None => self.files.read(&[digest], receive),
            }
        })
    }
}
