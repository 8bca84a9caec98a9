//! The blobs that a worker has fetched or made, so that each crosses the network once.

mod blob;
mod shelf;

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fanwave_blobs::{Digest, Layout, Source, Target, at, create_file};
use tokio_util::sync::CancellationToken;

pub use blob::Blob;
pub use shelf::{Kept, Key, Shelf};

use crate::system::{self, remove_tree};

pub struct Cache {
    root: PathBuf,
    shelf: Shelf,
}

/// Where an attempt gets what is not cached.
#[derive(Clone, Copy)]
pub struct Supply<'a> {
    pub source: &'a dyn Source,
    pub stop: &'a CancellationToken,
}

impl Supply<'_> {
    pub fn check_stop(self) -> io::Result<()> {
        if self.stop.is_cancelled() { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
    }
}

impl Cache {
    /// Takes over the blobs that an earlier process left, and drops the rest.
    pub fn open(root: PathBuf, limit_bytes: u64) -> Self {
        let shelf = Shelf::new(limit_bytes);
        let mut litter = Vec::new();
        for found in root.read_dir().into_iter().flatten().flatten() {
            let digest = found.file_name().to_str().and_then(|name| name.split_once('.')?.0.parse::<Digest>().ok());
            let is_kept = digest.filter(|_| found.path().is_file()).is_some_and(|digest| {
                let blob = Blob::found(digest, found.path());
                blob.take_back();
                shelf.put(Key::Blob(digest), Arc::new(blob), digest.size)
            });
            if !is_kept {
                litter.push(found.path());
            }
        }
        if !litter.is_empty() {
            std::thread::spawn(move || litter.iter().for_each(|path| _ = remove_tree(path)));
        }
        shelf.make_room(0);
        Self { root, shelf }
    }

    pub fn shelf(&self) -> &Shelf {
        &self.shelf
    }

    /// A path in the cache that has never been used.
    pub fn new_path(&self, name: impl std::fmt::Display) -> io::Result<PathBuf> {
        fs::create_dir_all(&self.root).map_err(at(&self.root))?;
        Ok(self.root.join(format!("{name}.{:x}", fastrand::u64(..))))
    }

    /// Writes copies of a layout's files under `root`.
    pub fn write(&self, layout: &Layout, root: &Path, supply: Supply<'_>) -> io::Result<()> {
        self.write_with(layout, root, supply, |blob, target| blob.copy_to(target))
    }

    /// Likewise, with `make` making each file whose blob is cached. Small blobs come with the assignment instead.
    pub fn write_with(
        &self,
        layout: &Layout,
        root: &Path,
        supply: Supply<'_>,
        mut make: impl FnMut(&Arc<Blob>, &Target) -> io::Result<()>,
    ) -> io::Result<()> {
        layout.create(root, |mut small| {
            let large: HashMap<_, _> = small.extract_if(|digest, _| !digest.is_small()).collect();
            for blob in self.hold(large.keys().copied(), supply)? {
                supply.check_stop()?;
                large[&blob.digest()].iter().try_for_each(|target| make(&blob, target))?;
            }
            Layout::fill(&small, supply.source)
        })
    }

    /// What is not cached is fetched once, however many attempts want it.
    fn hold(&self, digests: impl Iterator<Item = Digest>, supply: Supply<'_>) -> io::Result<Vec<Arc<Blob>>> {
        let mut wanted = digests.map(Key::Blob).collect::<Vec<_>>();
        let mut held = HashMap::new();
        while !wanted.is_empty() {
            supply.check_stop()?;
            let (here, claim) = self.shelf.claim::<Blob>(&wanted);
            held.extend(self.fetch(claim.keys(), supply.source)?);
            drop(claim);
            held.extend(here.into_iter().filter(|blob| self.check(blob)).map(|blob| (Key::Blob(blob.digest()), blob)));
            wanted.retain(|key| !held.contains_key(key));
        }
        Ok(held.into_values().collect())
    }

    fn fetch(&self, keys: &[Key], source: &dyn Source) -> io::Result<Vec<(Key, Arc<Blob>)>> {
        let digest = |key: &Key| if let Key::Blob(digest) = key { Some(*digest) } else { None };
        let digests = keys.iter().filter_map(digest).collect::<Vec<_>>();
        let mut fetched = Vec::new();
        if !digests.is_empty() {
            self.shelf.make_room(digests.iter().map(|digest| digest.size).sum());
        }
        source.read(&digests, &mut |digest, from| {
            let path = self.new_path(digest)?;
            let written = create_file(&path, false).and_then(|mut file| digest.copy(from, &mut file));
            written.inspect_err(|_| _ = fs::remove_file(&path)).map_err(at(&self.root))?;
            fetched.push((Key::Blob(digest), self.shelve(digest, path)?));
            Ok(())
        })?;
        Ok(fetched)
    }

    /// Returns the blob that the shelf then has.
    fn shelve(&self, digest: Digest, path: PathBuf) -> io::Result<Arc<Blob>> {
        let key = Key::Blob(digest);
        let blob = Arc::new(Blob::checked(digest, path)?);
        while !self.shelf.put(key, blob.clone(), digest.size) {
            if let Some(known) = self.shelf.get(key) {
                blob.remove_files();
                return Ok(known);
            }
        }
        Ok(blob)
    }

    /// Says whether a blob is as it was, and throws it out if not.
    pub fn check(&self, blob: &Arc<Blob>) -> bool {
        let is_intact = blob.is_intact();
        if !is_intact {
            self.shelf.discard(Key::Blob(blob.digest()), blob);
        }
        is_intact
    }

    /// Moves an output in, for the units that will read it here. No process may still write to it.
    pub fn adopt(&self, digest: Digest, path: &Path) -> io::Result<()> {
        let file = path.symlink_metadata()?;
        let is_own = file.is_file() && file.nlink() == 1 && file.len() == digest.size && system::is_plain(path, &file);
        if is_own && digest.size <= self.shelf.limit_bytes() && self.find(digest).is_none() {
            self.shelf.make_room(digest.size);
            let cached = self.new_path(digest)?;
            fs::rename(path, &cached)?;
            self.shelve(digest, cached)?;
        }
        Ok(())
    }

    pub fn find(&self, digest: Digest) -> Option<Arc<Blob>> {
        self.shelf.get(Key::Blob(digest))
    }
}
