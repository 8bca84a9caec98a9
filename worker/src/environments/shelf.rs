//! Built environments on the disk. All the embedded runs of a user share one shelf, so it is kept by file locks.
//!
//! `NAME/ready` is written last, and names the folder beside it that holds the build. Each build has a new
//! folder, as the processes of one that was killed may still be writing to theirs.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::SystemTime;

use fanwave_blobs::{at, walk};
use serde::{Deserialize, Serialize};

use crate::system::remove_tree;

const READY: &str = "ready";
const LOCKS: &str = "locks";
/// uv's downloads. They are the first to go when the shelf is too large.
const DOWNLOADS: &str = "downloads";
/// Each heartbeat lists them.
const MOST_KEPT: usize = 256;

#[derive(Serialize, Deserialize)]
struct Record {
    recipe: u64,
    fingerprint: u64,
    folder: String,
    bytes: u64,
}

pub struct Shelf {
    root: PathBuf,
    limit_bytes: u64,
    /// By name: the recipe, and the fingerprint of its build. Images are only here, as their engine keeps them.
    held: Mutex<BTreeMap<String, (u64, u64)>>,
}

/// A build, which is not removed while this lives.
pub struct InUse {
    folder: PathBuf,
    fingerprint: u64,
    _lock: File,
}

impl InUse {
    /// Holds the environment, and the files that it was built from.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Becomes `FANWAVE_ENV`.
    pub fn environment(&self) -> PathBuf {
        self.folder.join("env")
    }

    pub fn files(&self) -> PathBuf {
        self.folder.join("files")
    }

    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }
}

/// The right to build an environment, which one attempt on the machine has at a time.
pub struct Building {
    name: String,
    _lock: File,
}

impl Shelf {
    pub fn open(root: PathBuf, limit_bytes: u64) -> Self {
        let shelf = Self { root, limit_bytes, held: Mutex::default() };
        let records = shelf.names().filter_map(|name| Some((shelf.record(&name)?, name)));
        *shelf.held_mut() = records.map(|(record, name)| (name, (record.recipe, record.fingerprint))).collect();
        shelf
    }

    fn held_mut(&self) -> MutexGuard<'_, BTreeMap<String, (u64, u64)>> {
        self.held.lock().expect("no holder panics")
    }

    /// Each recipe, with the fingerprint of its build.
    pub fn held(&self) -> Vec<(u64, u64)> {
        self.held_mut().values().copied().collect()
    }

    fn names(&self) -> impl Iterator<Item = String> {
        let entries = self.root.read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| name != LOCKS)
    }

    fn record(&self, name: &str) -> Option<Record> {
        serde_json::from_slice(&fs::read(self.root.join(name).join(READY)).ok()?).ok()
    }

    fn write_record(&self, name: &str, record: &Record) -> io::Result<()> {
        let entry = self.root.join(name);
        let file = tempfile::NamedTempFile::new_in(&entry)?;
        serde_json::to_writer(&file, record)?;
        file.persist(entry.join(READY))?;
        self.held_mut().insert(name.into(), (record.recipe, record.fingerprint));
        Ok(())
    }

    fn lock_file(&self, name: &str) -> io::Result<File> {
        let path = self.root.join(LOCKS).join(name);
        fs::create_dir_all(self.root.join(LOCKS)).and_then(|()| File::create(&path)).map_err(at(&path))
    }

    fn share(&self, name: &str) -> io::Result<File> {
        let lock = self.lock_file(name)?;
        lock.lock_shared()?;
        Ok(lock)
    }

    pub fn find(&self, name: &str) -> io::Result<Option<InUse>> {
        let lock = self.share(name)?;
        let Some(Record { recipe, fingerprint, folder, .. }) = self.record(name) else { return Ok(None) };
        let Ok(folder) = self.root.join(name).join(folder).canonicalize() else { return Ok(None) };
        let found = InUse { folder, fingerprint, _lock: lock };
        // The Python that it was made from may have been upgraded away.
        let python = found.environment().join("bin/python");
        if python.is_symlink() && !python.exists() {
            return Ok(None);
        }
        File::open(self.root.join(name).join(READY))?.set_modified(SystemTime::now())?;
        self.held_mut().insert(name.into(), (recipe, fingerprint));
        Ok(Some(found))
    }

    /// `None` while another attempt has it.
    pub fn try_to_build(&self, name: &str) -> io::Result<Option<Building>> {
        let lock = self.lock_file(&format!("{name}.building"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Building { name: name.into(), _lock: lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Makes the folders for a build, and removes what earlier ones have left.
    pub fn begin(&self, building: &Building) -> io::Result<InUse> {
        let lock = self.share(&building.name)?;
        let entry = self.root.join(&building.name);
        let _a_killed_build_may_still_write = remove_tree(&entry);
        let folder = entry.join(format!("{:08x}", fastrand::u32(..)));
        fs::create_dir_all(&folder).map_err(at(&folder))?;
        let build = InUse { folder: folder.canonicalize()?, fingerprint: 0, _lock: lock };
        [build.environment(), build.files()].iter().try_for_each(fs::create_dir)?;
        Ok(build)
    }

    pub fn finish(&self, building: &Building, build: InUse, recipe: u64, fingerprint: u64) -> io::Result<InUse> {
        rustix::fs::syncfs(File::open(&build.folder)?)?;
        let folder = build.folder.file_name().unwrap_or_default().to_string_lossy().into();
        self.write_record(
            &building.name,
            &Record { recipe, fingerprint, folder, bytes: size_of(&build.folder, u64::MAX) },
        )?;
        self.shrink_to(self.limit_bytes);
        Ok(InUse { fingerprint, ..build })
    }

    /// The folder for uv's cache, and the lock that keeps it there.
    pub fn downloads(&self) -> io::Result<(PathBuf, File)> {
        Ok((self.root.join(DOWNLOADS), self.share(DOWNLOADS)?))
    }

    /// `fingerprint` is absent if the machine no longer has the image.
    pub fn note_image(&self, recipe: u64, fingerprint: Option<u64>) {
        let name = format!("{recipe:016x}");
        match fingerprint {
            Some(fingerprint) => self.held_mut().insert(name, (recipe, fingerprint)),
            None => self.held_mut().remove(&name),
        };
    }

    /// Removes what is not in use, the longest unused first, until the rest fits.
    pub fn shrink_to(&self, limit_bytes: u64) {
        let describe = |name: String| {
            let entry = self.root.join(&name);
            let last_used = entry.join(READY).metadata().and_then(|found| found.modified()).ok();
            // A download that is linked into an environment counts there.
            let bytes = self.record(&name).map_or_else(|| size_of(&entry, 1), |record| record.bytes);
            (last_used, bytes, name)
        };
        let mut entries: Vec<_> = self.names().map(describe).collect();
        entries.sort_unstable();
        let mut total: u64 = entries.iter().map(|(_, bytes, _)| bytes).sum();
        let mut count = entries.len();
        for (_, bytes, name) in entries {
            if (total > limit_bytes || count > MOST_KEPT) && self.remove(&name).is_ok() {
                total -= bytes;
                count -= 1;
            }
        }
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let lock = self.lock_file(name)?;
        lock.try_lock()?;
        if self.record(name).is_some() {
            fs::remove_file(self.root.join(name).join(READY))?;
            self.held_mut().remove(name);
        }
        remove_tree(&self.root.join(name))
    }
}

/// The disk that a folder takes, without the files that have more names than `most_links`.
fn size_of(folder: &Path, most_links: u64) -> u64 {
    let found = walk(folder).into_iter().flatten().filter_map(|entry| entry.path().symlink_metadata().ok());
    found.filter(|found| found.is_dir() || found.nlink() <= most_links).map(|found| found.blocks() * 512).sum()
}
