//! One blob in a worker's cache. No attempt ever has its file.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::SystemTime;

use fanwave_blobs::{Digest, Outline, Pieces, Target, at, pack};

use super::shelf::Kept;
use crate::system::is_shortage;

pub struct Blob {
    digest: Digest,
    /// Its file, or while that is lent to a layer, a link to it. The name is never used twice.
    path: PathBuf,
    /// The file's time when its bytes were known to match. One that an earlier process left has none yet.
    sound_at: Mutex<Option<SystemTime>>,
    /// For a large blob, once its bytes have been known to match.
    outline: OnceLock<Outline>,
    /// For a pack.
    members: OnceLock<Vec<Range<usize>>>,
}

impl Blob {
    /// A file that may have been damaged since it was written.
    pub(super) fn found(digest: Digest, path: PathBuf) -> Self {
        Self { digest, path, sound_at: Mutex::default(), outline: OnceLock::new(), members: OnceLock::new() }
    }

    /// A file that has just been checked.
    pub(super) fn checked(digest: Digest, path: PathBuf, outline: Option<Outline>) -> io::Result<Self> {
        let sound_at = Mutex::new(Some(path.metadata()?.modified()?));
        Ok(Self { sound_at, outline: outline.map(OnceLock::from).unwrap_or_default(), ..Self::found(digest, path) })
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn sound_at(&self) -> MutexGuard<'_, Option<SystemTime>> {
        self.sound_at.lock().expect("no holder panics")
    }

    /// Fails if that cannot be told at the moment.
    pub fn is_intact(&self) -> io::Result<bool> {
        let mut sound_at = self.sound_at();
        let Some(file) = self.path.metadata().ok().filter(|file| file.len() == self.digest.size) else {
            return Ok(false);
        };
        if sound_at.is_none() {
            match self.read_through() {
                Ok(found) if found == self.digest => *sound_at = file.modified().ok(),
                Err(error) if is_shortage(&error) => return Err(error),
                _ => {}
            }
        }
        Ok(sound_at.is_some() && *sound_at == file.modified().ok())
    }

    fn read_through(&self) -> io::Result<Digest> {
        let file = File::open(&self.path)?;
        if !self.digest.is_large() {
            return Digest::of_reader(file);
        }
        let outline = Outline::of_file(&file, self.digest.size)?.proven_for(self.digest)?;
        Ok(self.outline.get_or_init(|| outline).digest())
    }

    /// Has the next check read it through.
    pub fn doubt(&self) {
        *self.sound_at() = None;
    }

    /// For a large blob.
    pub fn pieces(&self) -> io::Result<Pieces> {
        Ok(Pieces::of_file(self.digest, File::open(&self.path).map_err(at(&self.path))?, self.outline.get().cloned()))
    }

    /// Makes each target from a copy of its bytes, or of those of one of its members.
    pub fn copy_to<'t>(&self, targets: impl IntoIterator<Item = &'t Target>) -> io::Result<()> {
        let mut file = File::open(&self.path).map_err(at(&self.path))?;
        let mut bytes = Vec::new();
        for target in targets {
            let Some(member) = target.member() else {
                file.rewind().and_then(|()| target.copy_from(&mut file))?;
                continue;
            };
            let range = self.members()?.get(member).ok_or_else(pack::lacks_a_file)?;
            bytes.resize(range.len(), 0);
            file.read_exact_at(&mut bytes, range.start as u64)?;
            target.create(|file| file.write_all(&bytes))?;
        }
        Ok(())
    }

    fn members(&self) -> io::Result<&[Range<usize>]> {
        if let Some(members) = self.members.get() {
            return Ok(members);
        }
        let members = pack::members(&fs::read(&self.path)?)?;
        Ok(self.members.get_or_init(|| members))
    }

    /// Moves its file to a target that nothing will write to, and says whether it could. Its own
    /// path leads to the file at every moment.
    pub fn lend(&self, target: &Target) -> io::Result<bool> {
        let mut sound_at = self.sound_at();
        if target.member().is_some() || self.path.is_symlink() || fs::hard_link(&self.path, target.path()).is_err() {
            return Ok(false);
        }
        // The cache keeps its own name for the file until nothing more can fail.
        let dressed = File::open(target.path()).and_then(|file| target.dress(&file));
        *sound_at = Some(self.path.metadata()?.modified()?);
        dressed?;
        let link = self.path.with_added_extension("link");
        std::os::unix::fs::symlink(target.path(), &link).and_then(|()| fs::rename(&link, &self.path))?;
        Ok(true)
    }

    /// Moves its file back from the layer that it was lent to.
    pub fn take_back(&self) {
        // The lock keeps it from being lent meanwhile. If the move fails, the next check finds the blob damaged.
        let _lock = self.sound_at();
        fs::read_link(&self.path).and_then(|lent| fs::rename(lent, &self.path)).ok();
    }
}

impl Kept for Blob {
    fn remove_files(&self) {
        fs::remove_file(&self.path).ok();
    }
}
