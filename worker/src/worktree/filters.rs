//! Paths with a `filter` attribute, such as those of Git LFS and git-crypt.
//!
//! A filter's program and keys stay with the submitter. A worker commits such a file as the writer
//! left it, and the submitter filters it before the commit enters the user's repository.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::fault::Fault;
use crate::git::{Change, Git};

/// Both are in the folder of a run's objects.
const DESCRIPTION: &str = "filters.json";
const CONTENTS: &str = "lfs";

/// What a worker is told about the submitter's filters.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Filters {
    /// The filters that the submitter can apply.
    drivers: BTreeSet<String>,
    /// Files that a worktree has only as they are stored, such as ciphertext, each with its filter.
    sealed: BTreeMap<String, String>,
    /// The LFS files whose contents are sent. Each is named by its position here.
    with_contents: Vec<String>,
}

impl Filters {
    pub fn new(drivers: BTreeSet<String>, sealed: BTreeMap<String, String>, with_contents: Vec<String>) -> Self {
        Self { drivers, sealed, with_contents }
    }

    /// Where the contents of the LFS file at this position go.
    pub fn contents_path(objects: &Path, position: usize) -> PathBuf {
        objects.join(CONTENTS).join(position.to_string())
    }

    pub fn save(&self, objects: &Path) -> io::Result<()> {
        fs::create_dir_all(objects.join(CONTENTS))?;
        fs::write(objects.join(DESCRIPTION), serde_json::to_vec(self)?)
    }

    pub(super) fn load(objects: &Path) -> io::Result<Self> {
        match fs::read(objects.join(DESCRIPTION)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            read => Ok(serde_json::from_slice(&read?)?),
        }
    }

    /// Why the file at `path` cannot be written under the filter `driver`, if it cannot.
    pub fn obstacle(&self, path: &str, driver: &str) -> Option<String> {
        if !self.drivers.contains(driver) {
            Some(format!("needs the git filter {driver:?}, and the submitter's git has no such filter set up"))
        } else if path.contains(char::REPLACEMENT_CHARACTER) {
            Some(format!("needs the git filter {driver:?}, and has a name that is not UTF-8"))
        } else if self.sealed.contains_key(path) {
            Some(only_stored(driver))
        } else {
            None
        }
    }

    pub fn sealed(&self) -> impl ExactSizeIterator<Item = &String> {
        self.sealed.keys()
    }

    /// Fails for a staged change that the submitter could not store rightly.
    pub(super) fn check(&self, git: &Git, changes: &[Change]) -> Result<(), Fault> {
        let written = changes.iter().filter(|change| change.leaves_a_file()).map(Change::path);
        let filtered = git.staged_filters(written)?;
        for (path, driver) in &filtered {
            if let Some(obstacle) = self.obstacle(path, driver) {
                return Err(Fault::Filtered { path: path.clone(), obstacle });
            }
        }
        if changes.iter().any(|change| self.sealed.contains_key(change.path())) {
            self.check_moves(git, &filtered)?;
        }
        Ok(())
    }

    /// A file in its stored form stays readable only if it moves unchanged, to a path with the same filter.
    fn check_moves(&self, git: &Git, filtered: &BTreeMap<String, String>) -> Result<(), Fault> {
        let moves = git.list(&["diff-index", "--cached", "-M", "--diff-filter=R", "--name-status", "-z", "HEAD"])?;
        for [likeness, from, to] in moves.as_chunks().0 {
            let Some(driver) = self.sealed.get(from) else { continue };
            if likeness != "R100" || filtered.get(to) != Some(driver) {
                let obstacle = format!("it made from {from}, a file that {}", only_stored(driver));
                return Err(Fault::Filtered { path: to.clone(), obstacle });
            }
        }
        Ok(())
    }

    /// Puts the LFS contents in place of their pointers, where no earlier writer or attempt has changed the file.
    pub(super) fn expand(&self, git: &Git, base: &str, objects: &Path, root: &Path) -> io::Result<Expanded> {
        let mut files = BTreeMap::new();
        if self.with_contents.is_empty() {
            return Ok(Expanded(files));
        }
        for (position, path) in self.with_contents.iter().enumerate() {
            files.insert(path.clone(), Self::contents_path(objects, position));
        }
        for change in git.changes(&["diff-index", "--cached", base])? {
            files.remove(change.path());
        }
        let tracked: BTreeSet<String> = git.list(&["ls-files", "-z"])?.into_iter().collect();
        files.retain(|path, _| tracked.contains(path));
        for (path, contents) in &files {
            io::copy(&mut File::open(contents)?, &mut File::create(root.join(path))?)?;
        }
        git.mark("--skip-worktree", files.keys())?;
        Ok(Expanded(files))
    }
}

/// The LFS files that a worktree has in full, each with the copy that was sent. git is told to overlook them.
#[derive(Default)]
pub(super) struct Expanded(BTreeMap<String, PathBuf>);

impl Expanded {
    /// Lets git see those that the unit has changed.
    pub fn reveal_changed(&self, git: &Git, root: &Path) -> io::Result<()> {
        let mut changed = Vec::new();
        for (path, sent) in &self.0 {
            let file = root.join(path);
            let is_file = file.symlink_metadata().is_ok_and(|found| found.is_file());
            if !is_file || hash(&file)? != hash(sent)? {
                changed.push(path);
            }
        }
        git.mark("--no-skip-worktree", changed)
    }
}

fn only_stored(driver: &str) -> String {
    format!("a worktree has only in the form that the git filter {driver:?} stores")
}

fn hash(file: &Path) -> io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(File::open(file)?)?.finalize())
}
