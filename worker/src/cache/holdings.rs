//! What the coordinator is told of the cache's large blobs. Those that its store lacks are pinned:
//! they are not evicted, and a file for each lets the worker's next process know.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fanwave_blobs::{Digest, at};
use tokio::sync::Notify;

use super::Blob;
use crate::system::is_shortage;

const LOOK_AGAIN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub enum Holding {
    Gone,
    Cached,
    /// Pinned, and not yet known to be on the disk.
    Syncing,
    Kept,
}

#[derive(Default)]
struct State {
    /// Only those that this process has used, as the others may be another lab's.
    held: BTreeMap<Digest, Holding>,
    /// Holding them keeps them on the shelf.
    pinned: BTreeMap<Digest, Arc<Blob>>,
    pinned_bytes: u64,
    untold: BTreeSet<Digest>,
    unsynced: Vec<Arc<Blob>>,
    /// Pinned for other labs that this worker has been in, and may go back to.
    of_other_labs: Vec<Arc<Blob>>,
}

pub struct Holdings {
    /// Has an empty file for each pinned blob. Each lab has its own.
    pins: PathBuf,
    state: Mutex<State>,
    changed: Notify,
}

impl Holdings {
    pub(super) fn new(pins: PathBuf) -> Self {
        Self { pins, state: Mutex::default(), changed: Notify::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    fn set(&self, state: &mut State, digest: Digest, holding: Holding) {
        match holding {
            Holding::Gone => _ = state.held.remove(&digest),
            _ => _ = state.held.insert(digest, holding),
        }
        state.untold.insert(digest);
        self.changed.notify_one();
    }

    /// Pins again what an earlier process had pinned, as far as `find` has it.
    pub(super) fn restore_pins(&self, find: impl Fn(Digest) -> Option<Arc<Blob>>) {
        let blob_of = |entry: &fs::DirEntry| find(entry.file_name().to_str()?.parse().ok()?);
        let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten();
        let other_labs =
            self.pins.parent().into_iter().flat_map(entries).map(|lab| lab.path()).filter(|lab| *lab != self.pins);
        let of_other_labs = other_labs.flat_map(|lab| entries(&lab)).filter_map(|entry| blob_of(&entry)).collect();
        self.state().of_other_labs = of_other_labs;
        for entry in entries(&self.pins) {
            if blob_of(&entry).is_none_or(|blob| self.pin(&blob).is_err()) {
                fs::remove_file(entry.path()).ok();
            }
        }
    }

    pub(super) fn note_cached(&self, digest: Digest) {
        let mut state = self.state();
        if digest.is_large() && !state.held.contains_key(&digest) {
            self.set(&mut state, digest, Holding::Cached);
        }
    }

    pub(super) fn note_gone(&self, digest: Digest) {
        let mut state = self.state();
        if state.held.contains_key(&digest) {
            self.drop_pin(&mut state, digest);
            self.set(&mut state, digest, Holding::Gone);
        }
    }

    pub fn pin(&self, blob: &Arc<Blob>) -> io::Result<()> {
        let (mut state, digest) = (self.state(), blob.digest());
        if state.pinned.contains_key(&digest) {
            return Ok(());
        }
        fs::create_dir_all(&self.pins).and_then(|()| File::create(self.pin_path(digest))).map_err(at(&self.pins))?;
        state.pinned.insert(digest, blob.clone());
        state.pinned_bytes += digest.size;
        state.unsynced.push(blob.clone());
        self.set(&mut state, digest, Holding::Syncing);
        Ok(())
    }

    pub fn unpin(&self, digest: Digest) {
        let mut state = self.state();
        if self.drop_pin(&mut state, digest) {
            self.set(&mut state, digest, Holding::Cached);
        }
    }

    fn drop_pin(&self, state: &mut State, digest: Digest) -> bool {
        let was_pinned = state.pinned.remove(&digest).is_some();
        if was_pinned {
            state.pinned_bytes -= digest.size;
            fs::remove_file(self.pin_path(digest)).ok();
        }
        was_pinned
    }

    fn pin_path(&self, digest: Digest) -> PathBuf {
        self.pins.join(digest.to_string())
    }

    pub fn pinned_bytes(&self) -> u64 {
        self.state().pinned_bytes
    }

    pub fn has_unsynced(&self) -> bool {
        !self.state().unsynced.is_empty()
    }

    /// Makes the blobs that have been pinned durable, with their names in `folder`. Returns those that could not be.
    pub(super) fn sync(&self, folder: &Path) -> Vec<Arc<Blob>> {
        let mut blobs = std::mem::take(&mut self.state().unsynced);
        blobs.retain(|blob| self.state().pinned.contains_key(&blob.digest()));
        let mut failed: Vec<_> = blobs.extract_if(.., |blob| !is_made_durable(blob.path())).collect();
        if ![folder, &self.pins].into_iter().all(is_made_durable) {
            failed.append(&mut blobs);
        }
        let mut state = self.state();
        for blob in blobs {
            if state.pinned.get(&blob.digest()).is_some_and(|pinned| Arc::ptr_eq(pinned, &blob)) {
                self.set(&mut state, blob.digest(), Holding::Kept);
            }
        }
        failed
    }

    /// Ends when there may be something to tell or to sync.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn take_untold(&self) -> Vec<(Digest, Holding)> {
        let mut state = self.state();
        let untold = std::mem::take(&mut state.untold).into_iter();
        untold.map(|digest| (digest, state.held.get(&digest).copied().unwrap_or(Holding::Gone))).collect()
    }

    /// For a hello.
    pub fn take_all(&self) -> Vec<(Digest, Holding)> {
        let mut state = self.state();
        state.untold.clear();
        state.held.iter().map(|(&digest, &holding)| (digest, holding)).collect()
    }
}

/// The file may be an output's only copy, so a shortage of descriptors is waited out.
fn is_made_durable(path: &Path) -> bool {
    loop {
        match File::open(path) {
            Err(error) if is_shortage(&error) => std::thread::sleep(LOOK_AGAIN),
            opened => return opened.and_then(|file| file.sync_all()).is_ok(),
        }
    }
}
