//! Disk space that is set aside, so that on a full disk the coordinator can still record a
//! cancellation, remove old runs and start again. Nothing new starts until it is whole again.

use std::fs::File;
use std::path::PathBuf;
use std::sync::OnceLock;

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::io::Errno;

use super::is_disk_full;

const MOST_BYTES: u64 = 8 << 20;
/// It is given up a slice at a time, as whatever filled the disk may take what is freed.
const SLICES: u64 = 8;

#[derive(Clone, Copy)]
pub enum Purpose {
    /// What has happened in runs. This leaves some for the other purpose.
    Records,
    /// Starting, and removing old runs.
    Recovery,
}

pub struct Reserve {
    path: PathBuf,
    size: OnceLock<u64>,
}

impl Reserve {
    pub fn new(path: PathBuf) -> Self {
        Self { path, size: OnceLock::new() }
    }

    /// The disk's size and its free space.
    fn disk(&self) -> Option<(u64, u64)> {
        let disk = statvfs(self.path.parent()?).ok()?;
        let free = if rustix::process::geteuid().is_root() { disk.f_bfree } else { disk.f_bavail };
        Some((disk.f_blocks * disk.f_frsize, free * disk.f_frsize))
    }

    fn size(&self) -> u64 {
        *self.size.get_or_init(|| self.disk().map_or(0, |(total, _)| MOST_BYTES.min(total / 16)))
    }

    pub fn is_spent(&self) -> bool {
        self.path.metadata().is_ok_and(|file| file.len() < self.size())
    }

    /// Makes it whole, if that leaves as much again for new work.
    pub fn refill(&self) {
        let (held, size) = (self.path.metadata().map_or(0, |file| file.len()), self.size());
        if held >= size || self.disk().is_none_or(|(_, free)| free < 2 * size - held) {
            return;
        }
        let Ok(file) = File::options().write(true).create(true).truncate(false).open(&self.path) else { return };
        match fallocate(&file, FallocateFlags::empty(), 0, size) {
            Ok(()) => {}
            // A file system that cannot set space aside is used without.
            Err(error) => _ = file.set_len(if error == Errno::NOSPC { held } else { size }),
        }
    }

    /// Does some writing. While that fails for lack of space, frees some and tries again.
    pub fn spend_on<T>(&self, purpose: Purpose, mut write: impl FnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
        loop {
            match write() {
                Err(error) if is_disk_full(&error) && self.free_a_slice(purpose) => {}
                written => return written,
            }
        }
    }

    fn free_a_slice(&self, purpose: Purpose) -> bool {
        let slice = self.size().div_ceil(SLICES);
        let kept = match purpose {
            Purpose::Records => 3 * slice,
            Purpose::Recovery => 0,
        };
        let Ok(file) = File::options().write(true).open(&self.path) else { return false };
        let held = file.metadata().map_or(0, |file| file.len());
        held > kept && file.set_len(held.saturating_sub(slice).max(kept)).is_ok()
    }
}
