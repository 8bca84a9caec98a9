//! A draft as a folder.

use std::io;
use std::path::PathBuf;

use fanwave_blobs::{Digest, Source};

use super::Notes;
use crate::attempt::checkpoint::archive;

/// The folder of a draft, which is being written or has been unpacked.
pub struct OpenDraft(PathBuf);

impl OpenDraft {
    pub(super) fn create(folder: PathBuf) -> io::Result<Self> {
        std::fs::create_dir_all(&folder)?;
        Ok(Self(folder))
    }

    /// It also uses the name of `folder` with `.tar` for a while.
    pub fn unpack(archive: Digest, source: &dyn Source, folder: PathBuf) -> io::Result<Self> {
        archive::unpack(archive, source, &folder.with_extension("tar"), &folder)?;
        Ok(Self(folder))
    }

    pub(super) fn pack(&self, run: u64) -> io::Result<PathBuf> {
        let archive = self.0.with_extension("tar");
        archive::pack(&self.0, &archive, run)?;
        Ok(archive)
    }

    /// Holds the outputs as the task's folder did, if there are any.
    pub fn outputs(&self) -> PathBuf {
        self.0.join("outputs")
    }

    /// A git bundle, if a writer has changed anything.
    pub fn changes(&self) -> Option<PathBuf> {
        Some(self.place_of_changes()).filter(|bundle| bundle.exists())
    }

    pub(super) fn place_of_changes(&self) -> PathBuf {
        self.0.join("changes.bundle")
    }

    pub(super) fn transcript(&self) -> PathBuf {
        self.0.join("transcript")
    }

    pub(super) fn notes(&self) -> io::Result<Notes> {
        Ok(serde_json::from_slice(&std::fs::read(self.0.join("notes.json"))?)?)
    }

    pub(super) fn write_notes(&self, notes: &Notes) -> io::Result<()> {
        std::fs::write(self.0.join("notes.json"), serde_json::to_vec(notes)?)
    }
}
