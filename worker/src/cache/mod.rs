//! The blobs that a worker has fetched or made, so that each crosses the network once.

mod blob;
mod holdings;
mod indexes;
mod shelf;

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fanwave_blobs::{
    Arrival, Arrivals, Caching, Digest, Form, Layout, Outline, Parcel, Pieces, Receive, Source, SparseWriter, Target,
    at, create_file,
};
use tokio_util::sync::CancellationToken;

pub use blob::Blob;
pub use holdings::{Holding, Holdings};
pub use indexes::Indexes;
pub use shelf::{Kept, Key, Shelf};

use crate::system::{self, remove_tree};

/// What a broken transfer has left is kept this long for another to go on from.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

pub struct Cache {
    root: PathBuf,
    shelf: Shelf,
    arrivals: Arrivals,
    holdings: Arc<Holdings>,
}

/// Gets large blobs from the lab.
pub trait Fetch {
    /// Whether a large blob is to come this way, and not from the supply's source.
    fn is_for(&self, digest: Digest) -> bool;

    /// Calls `arrived` for each as soon as it is whole, and says whether it should be pinned.
    fn fetch(
        &self,
        arrivals: Vec<Arc<Arrival>>,
        arrived: &mut dyn FnMut(&Arrival, bool) -> io::Result<()>,
    ) -> io::Result<()>;
}

/// Where an attempt gets what is not cached.
#[derive(Clone, Copy)]
pub struct Supply<'a> {
    pub source: &'a dyn Source,
    pub lab: &'a dyn Fetch,
    pub stop: &'a CancellationToken,
}

type Take<'a> = dyn FnMut(&Arc<Blob>) -> io::Result<()> + 'a;

impl Supply<'_> {
    pub fn check_stop(self) -> io::Result<()> {
        if self.stop.is_cancelled() { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
    }
}

impl Cache {
    /// Takes over the blobs that an earlier process left, and drops the rest. `lab` names the lab that pins are for.
    pub fn open(state: &Path, lab: &str, limit_bytes: u64) -> Self {
        let root = state.join("inputs");
        let holdings = Arc::new(Holdings::new(state.join("pins").join(lab)));
        let told = holdings.clone();
        let shelf = Shelf::new(limit_bytes).telling(move |key| {
            if let Key::Blob(digest) = key {
                told.note_gone(digest)
            }
        });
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
        holdings.restore_pins(|digest| shelf.get(Key::Blob(digest)));
        shelf.make_room(0);
        let arrivals = Arrivals::new(state.join("arriving"), Caching::Keep);
        arrivals.remove_abandoned(ABANDONED_AFTER);
        Self { root, shelf, arrivals, holdings }
    }

    pub fn holdings(&self) -> &Holdings {
        &self.holdings
    }

    /// Gives up what broken transfers left long ago.
    pub fn remove_abandoned(&self) {
        self.arrivals.remove_abandoned(ABANDONED_AFTER);
    }

    /// Gives up all that is neither in use nor pinned.
    pub fn clear(&self) {
        self.arrivals.remove_abandoned(Duration::ZERO);
        self.shelf.trim(0);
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
        self.write_with(layout, root, supply, |blob, targets| blob.copy_to(targets))
    }

    /// Likewise, with `make` making the files of each blob that is cached. Small blobs come with the assignment instead.
    pub fn write_with(
        &self,
        layout: &Layout,
        root: &Path,
        supply: Supply<'_>,
        mut make: impl FnMut(&Arc<Blob>, &[Target]) -> io::Result<()>,
    ) -> io::Result<()> {
        layout.create(root, |mut small| {
            let large: HashMap<_, _> = small.extract_if(|digest, _| !digest.is_small()).collect();
            self.hold(large.keys().copied(), supply, &mut |blob| {
                supply.check_stop()?;
                make(blob, &large[&blob.digest()])
            })?;
            Layout::fill(&small, supply.source)
        })
    }

    /// Hands each blob to `take` as soon as it is here. What is not cached is fetched once, however many attempts want it.
    pub fn hold(
        &self,
        digests: impl Iterator<Item = Digest>,
        supply: Supply<'_>,
        take: &mut Take<'_>,
    ) -> io::Result<()> {
        let mut wanted = digests.map(Key::Blob).collect::<Vec<_>>();
        // None is evicted to make room for the others.
        let mut held = HashMap::new();
        while !wanted.is_empty() {
            supply.check_stop()?;
            let mut take = |blob: &Arc<Blob>| {
                held.insert(Key::Blob(blob.digest()), blob.clone());
                take(blob)?;
                self.holdings.note_cached(blob.digest());
                Ok(())
            };
            let (here, claim) = self.shelf.claim::<Blob>(&wanted);
            self.fetch(claim.keys(), supply, &mut take)?;
            drop(claim);
            for blob in &here {
                if self.check(blob)? {
                    take(blob)?;
                }
            }
            wanted.retain(|key| !held.contains_key(key));
        }
        Ok(())
    }

    fn fetch(&self, keys: &[Key], supply: Supply<'_>, take: &mut Take<'_>) -> io::Result<()> {
        let digest = |key: &Key| if let Key::Blob(digest) = key { Some(*digest) } else { None };
        let mut digests = keys.iter().filter_map(digest).collect::<Vec<_>>();
        if !digests.is_empty() {
            self.make_room(digests.iter().map(|digest| digest.size).sum(), &digests);
        }
        // Peers may be waiting for these, so they come first.
        let from_the_lab = digests.extract_if(.., |digest| digest.is_large() && supply.lab.is_for(*digest));
        supply.lab.fetch(
            from_the_lab.map(|digest| self.arrivals.of(digest)).collect(),
            &mut |arrival, should_pin| {
                let path = self.new_path(arrival.digest())?;
                let outline = arrival.place(|_, arrived| fs::rename(arrived, &path)).map_err(at(&self.root))?;
                let blob = self.shelve(arrival.digest(), path, Some(outline))?;
                // If it is not pinned, the coordinator has it kept elsewhere.
                if should_pin && self.has_room_to_pin(blob.digest().size) {
                    self.holdings.pin(&blob).ok();
                }
                self.holdings.note_cached(blob.digest());
                take(&blob)
            },
        )?;
        supply.source.read(&digests, &mut |digest, from| take(&self.copy_in(digest, from, None)?))
    }

    /// What broken transfers have left counts towards the limit too, and goes last. That of `resumed` blobs is part of `bytes`.
    fn make_room(&self, bytes: u64, resumed: &[Digest]) {
        let abandoned = self.arrivals.trim_abandoned(self.shelf.limit_bytes().saturating_sub(bytes), resumed);
        self.shelf.make_room(bytes + abandoned);
    }

    fn copy_in(&self, digest: Digest, from: &mut dyn io::BufRead, outline: Option<Outline>) -> io::Result<Arc<Blob>> {
        let path = self.new_path(digest)?;
        let written = create_file(&path, false).and_then(|file| digest.copy(from, &mut SparseWriter::new(&file)));
        written.inspect_err(|_| _ = fs::remove_file(&path)).map_err(at(&self.root))?;
        self.shelve(digest, path, outline)
    }

    /// Returns the blob that the shelf then has.
    fn shelve(&self, digest: Digest, path: PathBuf, outline: Option<Outline>) -> io::Result<Arc<Blob>> {
        let key = Key::Blob(digest);
        let blob = Arc::new(Blob::checked(digest, path, outline)?);
        while !self.shelf.put(key, blob.clone(), digest.size) {
            if let Some(known) = self.shelf.get(key) {
                blob.remove_files();
                return Ok(known);
            }
        }
        Ok(blob)
    }

    /// Says whether a blob is as it was, and throws it out if not.
    pub fn check(&self, blob: &Arc<Blob>) -> io::Result<bool> {
        let is_intact = blob.is_intact()?;
        if !is_intact {
            self.shelf.discard(Key::Blob(blob.digest()), blob);
        }
        Ok(is_intact)
    }

    /// Moves an output in from `path`, if it can. No process may still write to it.
    pub fn adopt(&self, digest: Digest, outline: Option<&Outline>, path: &Path) -> io::Result<Option<Arc<Blob>>> {
        if let Some(known) = self.try_find(digest)? {
            return Ok(Some(known));
        }
        let file = path.symlink_metadata()?;
        let is_own = file.is_file() && file.nlink() == 1 && file.len() == digest.size && system::is_plain(path, &file);
        if !is_own || digest.size > self.shelf.limit_bytes() {
            return Ok(None);
        }
        self.make_room(digest.size, &[]);
        let cached = self.new_path(digest)?;
        fs::rename(path, &cached)?;
        let blob = self.shelve(digest, cached, outline.cloned())?;
        self.holdings.note_cached(digest);
        Ok(Some(blob))
    }

    /// Copies an output in, unless it is here.
    pub fn copy_from(&self, parcel: &Parcel, digest: Digest) -> io::Result<Arc<Blob>> {
        let mut blob = self.try_find(digest)?;
        if blob.is_none() {
            self.make_room(digest.size, &[]);
            let outline = parcel.file(digest).and_then(|(_, outline)| outline);
            parcel.read(&[digest], &mut |_, from| {
                self.copy_in(digest, from, outline.cloned()).map(|copy| blob = Some(copy))
            })?;
        }
        Ok(blob.expect("it has been read"))
    }

    /// Whether this much more may be pinned.
    pub fn has_room_to_pin(&self, bytes: u64) -> bool {
        self.holdings.pinned_bytes() + bytes <= self.shelf.limit_bytes()
    }

    /// Makes what has been pinned durable. What cannot be made so is thrown out.
    pub fn sync_pins(&self) {
        for blob in self.holdings.sync(&self.root) {
            tracing::warn!("blob {} could not be written to the disk, and is dropped", blob.digest());
            self.shelf.discard(Key::Blob(blob.digest()), &blob);
        }
    }

    /// Reads blobs through that somebody has found fault with, and throws out the damaged ones.
    pub fn check_thoroughly(&self, digests: &[Digest]) {
        for blob in digests.iter().filter_map(|&digest| self.shelf.get::<Blob>(Key::Blob(digest))) {
            blob.doubt();
            let _still_in_doubt_if_unread = self.check(&blob);
        }
    }

    /// Only a blob that is as it was.
    pub fn find(&self, digest: Digest) -> Option<Arc<Blob>> {
        self.try_find(digest).ok()?
    }

    fn try_find(&self, digest: Digest) -> io::Result<Option<Arc<Blob>>> {
        let Some(blob) = self.shelf.get(Key::Blob(digest)) else { return Ok(None) };
        Ok(self.check(&blob)?.then_some(blob))
    }

    fn require(&self, digest: Digest) -> io::Result<Arc<Blob>> {
        self.try_find(digest)?
            .ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, format!("blob {digest} is not on this worker")))
    }
}

/// What the worker can send others, which includes the large blobs that are still arriving.
impl Source for Cache {
    fn has(&self, digest: Digest) -> bool {
        self.find(digest).is_some()
    }

    fn read(&self, digests: &[Digest], receive: &mut Receive<'_>) -> io::Result<()> {
        digests.iter().try_for_each(|&digest| {
            receive(digest, &mut io::BufReader::new(fs::File::open(self.require(digest)?.path())?))
        })
    }

    fn pieces(&self, digest: Digest, _: Form) -> io::Result<Pieces> {
        // It is taken first, so that a blob which is shelved in between is not waited for.
        let arrival = self.arrivals.of(digest);
        if self.shelf.is_arriving(Key::Blob(digest)) {
            Ok(Pieces::arriving(arrival))
        } else {
            self.require(digest)?.pieces()
        }
    }
}
