//! The folders that an attempt runs in.

use std::fs;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use fanwave_blobs::at;

use super::remove_tree;

/// The modification time of an empty folder, in 2001.
const UNTOUCHED: Duration = Duration::from_secs(987_654_322);

pub struct Folders {
    pub(super) root: PathBuf,
    /// Where its inputs and outputs are. Its commands run here, unless it has a worktree.
    pub work: PathBuf,
    pub tmp: PathBuf,
}

impl Folders {
    pub fn create(root: PathBuf) -> io::Result<Self> {
        let folders = Self { work: root.join("work"), tmp: root.join("tmp"), root };
        for folder in [&folders.work, &folders.tmp] {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(at(folder))?;
        }
        Ok(folders)
    }

    /// Folders of its own for one of several tasks that share these.
    pub fn for_member(&self, name: &str) -> io::Result<Self> {
        let member =
            Self { root: self.root.join("members").join(name), work: self.work.join(name), tmp: self.tmp.clone() };
        [&member.root, &member.work]
            .into_iter()
            .try_for_each(|folder| fs::create_dir_all(folder).map_err(at(folder)))?;
        Ok(member)
    }

    /// A file of fanwave's own, such as the list of items, out of the command's way.
    pub fn aside(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Leaves them as they were made. A folder that still has its stamp has not been touched, which
    /// takes one call to find out where reading it takes five.
    pub(super) fn empty(&self) -> io::Result<()> {
        for folder in [&self.work, &self.tmp, &self.root] {
            let metadata = folder.symlink_metadata()?;
            if !metadata.is_dir() || metadata.mode() & 0o777 != 0o700 {
                return Err(io::ErrorKind::InvalidData.into());
            } else if metadata.modified()? == UNIX_EPOCH + UNTOUCHED {
                continue;
            }
            for entry in folder.read_dir()? {
                let entry = entry?;
                match (entry.file_type()?.is_dir(), entry.path()) {
                    (true, path) if path == self.work || path == self.tmp => {}
                    (true, path) => remove_tree(&path)?,
                    (false, path) => fs::remove_file(path)?,
                }
            }
            fs::File::open(folder)?.set_modified(UNIX_EPOCH + UNTOUCHED)?;
        }
        Ok(())
    }
}
