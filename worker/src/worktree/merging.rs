//! Bringing the writers' commits together in a worktree.

use std::io;

use super::fault::{Fault, some};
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
    /// `writers` has each with its last commit.
    pub fn merge_all(&self, writers: Vec<(String, String)>) -> Result<Merged, Fault> {
        let mut merged = Merged::default();
        // These wait until the end, as another writer may bring a resolution along.
        let mut conflicting = Vec::new();
        for (writer, commit) in writers {
            if self.merge(&writer, &commit)?.is_empty() {
                merged.writers.push((writer, commit));
            } else {
                self.git.run(&["merge", "--abort"])?;
                conflicting.push((writer, commit));
            }
        }
        for (writer, commit) in conflicting {
            let paths = self.merge(&writer, &commit)?;
            if !paths.is_empty() {
                let others = self.writers_of(&paths, &merged)?;
                let conflict = Conflict { writer: writer.clone(), others, paths };
                match self.on_conflict {
                    OnConflict::Fail => return Err(Fault::Conflict(conflict)),
                    OnConflict::Mark => self.conclude(&writer)?,
                    OnConflict::LeaveOut => _ = self.git.run(&["merge", "--abort"])?,
                }
                merged.conflicts.push(conflict);
            }
            merged.writers.push((writer, commit));
        }
        Ok(merged)
    }

    /// Returns the paths that conflict. If there are any, the merge is still under way.
    fn merge(&self, writer: &str, commit: &str) -> io::Result<Vec<String>> {
        let Err(error) = self.git.run(&["merge", "--quiet", "-m", &format!("Merge {writer}"), commit]) else {
            return Ok(Vec::new());
        };
        let mut paths = self.unmerged()?;
        if paths.is_empty() {
            return Err(error);
        }
        paths.retain(|path| !self.is_shared(path));
        if paths.is_empty() {
            self.conclude(writer)?;
        }
        Ok(paths)
    }

    fn unmerged(&self) -> io::Result<Vec<String>> {
        self.git.list(&["diff", "--name-only", "--diff-filter=U", "-z"])
    }

    fn is_shared(&self, path: &str) -> bool {
        self.regenerated.iter().any(|file| file.path == path)
    }

    /// Commits the merge as the files are. A shared file that conflicts is as it was before, to be made anew.
    fn conclude(&self, writer: &str) -> io::Result<()> {
        for path in self.unmerged()?.iter().filter(|path| self.is_shared(path) && self.git.has(&format!("HEAD:{path}")))
        {
            self.git.run(&["--literal-pathspecs", "checkout", "--quiet", "HEAD", "--", path])?;
        }
        self.git.run(&["add", "--update"])?;
        self.git.run(&["commit", "--quiet", "-m", &format!("Merge {writer}")]).map(drop)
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
