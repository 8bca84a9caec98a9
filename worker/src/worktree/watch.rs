//! Looking at a writer's changes while it works.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use super::Worktree;
use crate::git::Git;
use crate::system::Access;

/// A patch travels in one message.
const PATCH_BYTES: u64 = 8 << 20;

pub struct TreeWatch {
    git: Git,
    start: String,
    private: PathBuf,
    /// For a confined job, whose links must lead the worker nowhere else.
    access: Option<Access>,
}

impl Worktree {
    pub fn watch(&self, access: Option<Access>) -> TreeWatch {
        TreeWatch { git: self.git.clone(), start: self.start.clone(), private: self.private.clone(), access }
    }
}

impl TreeWatch {
    pub fn patch(&self) -> io::Result<Vec<u8>> {
        self.access.as_ref().map_or_else(|| self.compare(), |access| access.within(|| self.compare()))
    }

    /// It has an index of its own, so the attempt's commit neither waits for it nor sees it.
    fn compare(&self) -> io::Result<Vec<u8>> {
        let [own, index, patch] = ["index", "watched-index", "watched-patch"].map(|name| self.private.join(name));
        fs::copy(&own, &index)?;
        // git trusts a file's recorded time only if the index is newer.
        File::open(&index)?.set_modified(own.metadata()?.modified()?)?;
        let git = self.git.clone().with("GIT_INDEX_FILE", &index);
        git.run(&["add", "--all"])?;
        git.save(&["diff", "--cached", &self.start], b"", &patch)?;
        let mut bytes = Vec::new();
        if File::open(&patch)?.take(PATCH_BYTES).read_to_end(&mut bytes)? as u64 == PATCH_BYTES {
            bytes.extend(b"\n[fanwave: the rest is left out]\n");
        }
        Ok(bytes)
    }
}
