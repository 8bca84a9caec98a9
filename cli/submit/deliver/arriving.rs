//! The hidden folder in which results are written before they are moved into place.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;

const PREFIX: &str = ".fanwave-arriving-";
/// Far longer than lies between making one and locking it.
const LOCKED_WITHIN: Duration = Duration::from_secs(1);

/// It is locked for as long as it is in use, so one that a killed process has left can be told apart.
pub struct Arriving {
    folder: TempDir,
    _lock: File,
}

impl Arriving {
    pub fn within(parent: &Path) -> io::Result<Self> {
        for entry in
            parent.read_dir()?.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
        {
            let age = entry.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
            if age > Some(LOCKED_WITHIN) && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
                fanwave_worker::remove_tree(&entry.path()).ok();
            }
        }
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        let lock = File::open(folder.path())?;
        let _some_file_systems_have_no_locks = lock.try_lock();
        Ok(Self { folder, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}
