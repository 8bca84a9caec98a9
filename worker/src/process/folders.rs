//! The folders that an attempt runs in.

use std::fs;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use fanwave_blobs::{Signature, at};
use tempfile::TempPath;

use crate::system::remove_tree;

/// The name of the folder that holds an attempt's inputs and outputs.
pub const WORK: &str = "work";
const TMP: &str = "tmp";

pub struct Folders {
    /// All of them are in this one.
    workspace: PathBuf,
    /// For fanwave's own files.
    root: PathBuf,
    /// Holds `work` and `tmp`, so that one mount covers both and a file can be renamed from one to the other.
    files: PathBuf,
    work: PathBuf,
    tmp: PathBuf,
    /// The same folder, by a path with no link in it.
    real_tmp: PathBuf,
    /// A short name for `files`.
    link: Option<TempPath>,
    /// Of `files`, `work` and `tmp` as they were made.
    made: Vec<Signature>,
}

impl Folders {
    /// For a workspace. A socket's whole path must fit in 107 bytes, so `tmp` is reached through a link in `/tmp`.
    pub(super) fn create(root: PathBuf) -> io::Result<Self> {
        let mut folders = Self::at(root.join("files"), root)?;
        let link = |path: &Path| std::os::unix::fs::symlink(&folders.files, path);
        if let Ok(link) = tempfile::Builder::new().prefix("fanwave-").make_in("/tmp", link) {
            folders.tmp = link.path().join(TMP);
            folders.link = Some(link.into_temp_path());
        }
        Ok(folders)
    }

    /// With `work` and `tmp` in `files`, and fanwave's own files in `root`.
    pub fn at(files: PathBuf, root: PathBuf) -> io::Result<Self> {
        let mut folders = Self {
            work: files.join(WORK),
            tmp: files.join(TMP),
            real_tmp: files.join(TMP),
            files,
            workspace: root.clone(),
            root,
            link: None,
            made: Vec::new(),
        };
        folders.make()?;
        Ok(folders)
    }

    /// Where the attempt's inputs and outputs are. Its commands run here, unless it has a worktree.
    pub fn work(&self) -> &Path {
        &self.work
    }

    /// Becomes `TMPDIR`.
    pub fn tmp(&self) -> &Path {
        &self.tmp
    }

    pub fn real_tmp(&self) -> &Path {
        &self.real_tmp
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    fn own_folders(&self) -> [PathBuf; 3] {
        [self.files.clone(), self.work.clone(), self.files.join(TMP)]
    }

    fn make(&mut self) -> io::Result<()> {
        for folder in self.own_folders() {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(at(&folder))?;
        }
        self.made = self.signatures()?;
        Ok(())
    }

    fn signatures(&self) -> io::Result<Vec<Signature>> {
        self.own_folders().iter().map(|folder| Ok(Signature::of(&folder.symlink_metadata()?))).collect()
    }

    /// Folders of its own for one of several tasks that share these.
    pub fn for_member(&self, name: &str) -> io::Result<Self> {
        let root = self.root.join("members").join(name);
        let work = self.work.join(name);
        [&root, &work].into_iter().try_for_each(|folder| fs::create_dir_all(folder).map_err(at(folder)))?;
        Ok(Self {
            workspace: self.workspace.clone(),
            root,
            files: work.clone(),
            work,
            tmp: self.tmp.clone(),
            real_tmp: self.real_tmp.clone(),
            link: None,
            made: Vec::new(),
        })
    }

    /// Where an overlay goes, and the part of a layer that belongs there.
    pub(super) fn mount_point(&self) -> (&Path, &str) {
        (&self.files, if self.files == self.work { WORK } else { "" })
    }

    pub(super) fn link(&self) -> Option<&Path> {
        self.link.as_deref()
    }

    /// A file of fanwave's own, such as the list of items, out of the command's way.
    pub fn aside(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Leaves them as they were made, with nothing of the attempt's in them or on them.
    pub(super) fn empty(&mut self) -> io::Result<()> {
        if self.link().is_some_and(|link| !link.is_symlink()) {
            return Err(io::ErrorKind::NotFound.into());
        }
        for entry in self.root.read_dir()? {
            let path = entry?.path();
            if path != self.files {
                remove_tree(&path)?;
            }
        }
        // Times move in ticks, so they alone cannot show that nothing was written.
        let is_empty = |folder: &PathBuf| folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        if self.signatures().is_ok_and(|found| found == self.made) && self.own_folders()[1..].iter().all(is_empty) {
            return Ok(());
        }
        remove_tree(&self.files)?;
        self.make()
    }

    pub(super) fn remove(self) {
        remove_tree(&self.root).ok();
    }
}
