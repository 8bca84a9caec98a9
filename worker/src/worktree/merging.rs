//! Bringing the writers' commits together in a worktree.

use std::io;
use std::path::Path;

use super::fault::{Fault, some};
use super::unbundle;
use crate::git::Git;
use crate::task::Regenerated;

/// What becomes of a writer whose changes conflict with those that are merged already.
#[derive(Clone, Copy, PartialEq)]
pub enum OnConflict {
    Fail,
    /// The files are left with git's markers, for an agent.
    Mark,
    /// The tree goes without them.
    LeaveOut,
}

#[derive(Clone, Debug)]
pub struct Conflict {
    writer: String,
    /// The earlier writers that changed the same files.
    others: Vec<String>,
    paths: Vec<String>,
}

impl Conflict {
    pub fn writer(&self) -> &str {
        &self.writer
    }

    pub fn paths(&self) -> &[String] {
        &self.paths
    }

    pub fn units(&self) -> Vec<String> {
        self.others.iter().chain([&self.writer]).cloned().collect()
    }
}

impl std::fmt::Display for Conflict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let others = if self.others.is_empty() { "another writer".into() } else { some(&self.others) };
        write!(f, "the changes of {} conflict with those of {others} in {}", self.writer, some(&self.paths))
    }
}

/// The writers whose commits a worktree was given.
#[derive(Default)]
pub struct Merged {
    /// Each with its last commit.
    writers: Vec<(String, String)>,
    conflicts: Vec<Conflict>,
}

impl Merged {
    pub fn writers(&self) -> &[(String, String)] {
        &self.writers
    }

    pub fn conflicts(&self) -> &[Conflict] {
        &self.conflicts
    }
}

pub(super) struct Merger<'a> {
    pub git: &'a Git,
    pub base: &'a str,
    pub regenerated: &'a [Regenerated],
    pub on_conflict: OnConflict,
}

impl Merger<'_> {
    pub fn merge(&self, bundle: &Path, writer: &str, merged: &mut Merged) -> Result<(), Fault> {
        let commit = unbundle(self.git, bundle)?;
        let message = format!("Merge {writer}");
        if let Err(error) = self.git.run(&["merge", "--quiet", "-m", &message, &commit]) {
            let unmerged = self.git.list(&["diff", "--name-only", "--diff-filter=U", "-z"])?;
            if unmerged.is_empty() {
                return Err(error.into());
            }
            let is_shared = |path: &String| self.regenerated.iter().any(|file| file.path == *path);
            let (shared, paths): (Vec<_>, Vec<_>) = unmerged.into_iter().partition(is_shared);
            if paths.is_empty() {
                self.conclude(&shared, &message)?;
            } else {
                let conflict = Conflict { writer: writer.into(), others: self.writers_of(&paths, merged)?, paths };
                match self.on_conflict {
                    OnConflict::Fail => return Err(Fault::Conflict(conflict)),
                    OnConflict::Mark => self.conclude(&shared, &message)?,
                    OnConflict::LeaveOut => _ = self.git.run(&["merge", "--abort"])?,
                }
                merged.conflicts.push(conflict);
            }
        }
        merged.writers.push((writer.into(), commit));
        Ok(())
    }

    /// Commits the merge as the files are. Each of `shared` is as it was before, to be made anew.
    fn conclude(&self, shared: &[String], message: &str) -> io::Result<()> {
        for path in shared.iter().filter(|path| self.git.has(&format!("HEAD:{path}"))) {
            self.git.run(&["--literal-pathspecs", "checkout", "--quiet", "HEAD", "--", path])?;
        }
        self.git.run(&["add", "--update"])?;
        self.git.run(&["commit", "--quiet", "-m", message]).map(drop)
    }

    /// Those merged so far that have changed any of `paths`.
    pub fn writers_of(&self, paths: &[String], merged: &Merged) -> io::Result<Vec<String>> {
        let mut found = Vec::new();
        for (writer, commit) in &merged.writers {
            let changes = self.git.changes(&["diff-tree", "-r", self.base, commit])?;
            if changes.iter().any(|change| paths.iter().any(|path| path == change.path())) {
                found.push(writer.clone());
            }
        }
        Ok(found)
    }
}
