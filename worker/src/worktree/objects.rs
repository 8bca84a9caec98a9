//! The folder of objects that the submitter sent, and the repositories that borrow from it.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::git::Git;

/// In the folder of a run's objects, beside `pack`: the submitter's rules for files that are
/// in no commit, and where a shallow history ends.
pub const INFO_EXCLUDE: &str = "exclude";
pub const INFO_ATTRIBUTES: &str = "attributes";
pub const GLOBAL_ATTRIBUTES: &str = "global-attributes";
pub const SHALLOW: &str = "shallow";
/// Likewise, the folder with the ignored files that each worktree is given.
pub const COPIED: &str = "copied";

pub struct Objects {
    folder: PathBuf,
    is_sha256: bool,
}

pub fn text(path: &Path) -> io::Result<&str> {
    path.to_str().ok_or_else(|| io::Error::other("the worker's folder has a name that is not UTF-8"))
}

impl Objects {
    /// `commit` is the id of any commit among them.
    pub fn new(folder: PathBuf, commit: &str) -> Self {
        Self { folder, is_sha256: commit.len() > 40 }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn copy_ignored(&self, tree: &Path) -> io::Result<()> {
        let copied = self.folder.join(COPIED);
        if copied.exists() { crate::system::copy_tree(&copied, tree) } else { Ok(()) }
    }

    /// Makes an empty repository for the worktree at `tree`, which borrows the objects in `borrowed`.
    pub fn initialise(&self, tree: &Path, repository: &Path, borrowed: &Path) -> io::Result<()> {
        let format = if self.is_sha256 { "--object-format=sha256" } else { "--object-format=sha1" };
        let git = Git::isolated(tree).with("GIT_DIR", repository);
        git.run(&["init", "--quiet", "--template=", format])?;
        fs::write(repository.join("objects/info/alternates"), format!("{}\n", text(borrowed)?))?;
        fs::create_dir_all(repository.join("info"))?;
        for (sent, place) in [(INFO_EXCLUDE, "info/exclude"), (INFO_ATTRIBUTES, "info/attributes"), (SHALLOW, SHALLOW)]
        {
            if self.folder.join(sent).exists() {
                fs::write(repository.join(place), fs::read(self.folder.join(sent))?)?;
            }
        }
        let attributes = self.folder.join(GLOBAL_ATTRIBUTES);
        git.run(&["config", "core.attributesFile", text(&attributes)?])?;
        let config = fs::read_to_string(repository.join("config"))?;
        fs::write(
            repository.join("config"),
            config + "[core]\nbare = false\n[user]\nname = fanwave\nemail = fanwave@localhost\n",
        )
    }
}
