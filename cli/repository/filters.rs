//! Which files of the base go through a git filter, and what workers are given of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::bail;
use fanwave_plan::{Checkout, size};
use fanwave_worker::git::Git;
use fanwave_worker::worktree::Filters;

use super::Repository;
use crate::show::{note, some};

const LFS: &str = "lfs";
/// Each worktree gets a copy, and a repository may have many gigabytes in LFS.
const LFS_BYTES_SENT: u64 = 256 << 20;

/// The filters that the user's git can apply.
pub(super) struct Drivers {
    cleaning: BTreeSet<String>,
    /// Those that also turn a stored file back into something else.
    restoring: BTreeSet<String>,
}

impl Drivers {
    pub fn of(git: &Git) -> anyhow::Result<Self> {
        let listed = git.feed(&["config", "-z", "--get-regexp", r"^filter\..*\.(clean|smudge|process)$"], b"")?;
        // Of two values for one key, the later counts.
        let settings: BTreeMap<&str, &str> = listed.split('\0').filter_map(|entry| entry.split_once('\n')).collect();
        let mut drivers = Self { cleaning: BTreeSet::new(), restoring: BTreeSet::new() };
        for (key, command) in settings.into_iter().filter(|(_, command)| !command.trim().is_empty()) {
            let Some((name, step)) = key.strip_prefix("filter.").and_then(|rest| rest.rsplit_once('.')) else {
                continue;
            };
            if step != "smudge" {
                drivers.cleaning.insert(name.to_owned());
            }
            if step != "clean" && command.trim() != "cat" {
                drivers.restoring.insert(name.to_owned());
            }
        }
        Ok(drivers)
    }

    pub fn can_clean(&self, driver: &str) -> bool {
        self.cleaning.contains(driver)
    }

    /// Otherwise git stores a file as it is when a filter that is not required fails.
    pub fn required_in(&self, git: Git) -> Git {
        self.cleaning.iter().fold(git, |git, driver| git.setting(format!("filter.{driver}.required=true")))
    }
}

/// The filtered files of one commit.
pub(super) struct FilteredFiles {
    filters: Filters,
    /// Each file with its filter.
    files: BTreeMap<String, String>,
    /// In the user's LFS store, in the order that `filters` names them.
    contents: Vec<PathBuf>,
}

impl FilteredFiles {
    /// Refuses a writer whose `paths` name a file that it could not change, before any work is done.
    pub fn check_writers(&self, checkout: &Checkout) -> anyhow::Result<()> {
        for (writer, paths) in &checkout.writers {
            for path in paths {
                let driver = self.files.get(path.as_str());
                if let Some(obstacle) = driver.and_then(|driver| self.filters.obstacle(path, driver)) {
                    bail!("{writer}: its `paths` name {path}, which {obstacle}");
                }
            }
        }
        Ok(())
    }

    pub fn announce(&self) {
        let mut by_driver: BTreeMap<&str, Vec<&String>> = BTreeMap::new();
        for path in self.filters.sealed() {
            by_driver.entry(&self.files[path]).or_default().push(path);
        }
        for (driver, paths) in by_driver {
            let paths = some(&paths, paths.len());
            if driver == LFS {
                let limit = size(LFS_BYTES_SENT);
                note(format_args!("Sent as LFS pointers, being past {limit} in all or not fetched here: {paths}"));
            } else {
                note(format_args!("Sent only in the form that the filter {driver} stores: {paths}"));
            }
        }
    }

    pub fn write(&self, folder: &Path) -> anyhow::Result<()> {
        self.filters.save(folder)?;
        for (position, contents) in self.contents.iter().enumerate() {
            fs::copy(contents, Filters::contents_path(folder, position))?;
        }
        Ok(())
    }
}

impl Repository {
    /// A file is not sent decrypted, as it would then reach the lab and the models.
    pub(super) fn filtered_files(&self, commit: &str) -> anyhow::Result<FilteredFiles> {
        let scratch = tempfile::tempdir()?;
        let git = self.git.clone().with("GIT_INDEX_FILE", scratch.path().join("index"));
        git.run(&["read-tree", commit])?;
        let files = git.staged_filters(git.list(&["ls-files", "-z"])?.iter().map(String::as_str))?;
        let drivers = Drivers::of(&git)?;
        let mut sealed = files.clone();
        sealed.retain(|_, driver| drivers.restoring.contains(driver) || !drivers.can_clean(driver));
        let (mut with_contents, mut contents) = (Vec::new(), Vec::new());
        if drivers.can_clean(LFS) && files.values().any(|driver| driver == LFS) {
            let pointers = self.lfs_pointers(commit)?;
            // A file that was committed without its filter is all there.
            sealed.retain(|path, driver| driver != LFS || pointers.contains_key(path));
            for (path, stored) in smallest_within_limit(pointers) {
                if sealed.remove(&path).is_some() {
                    with_contents.push(path);
                    contents.push(stored);
                }
            }
        }
        Ok(FilteredFiles { filters: Filters::new(drivers.cleaning, sealed, with_contents), files, contents })
    }

    /// Each pointer's path, with the place of its contents in the LFS store.
    fn lfs_pointers(&self, commit: &str) -> anyhow::Result<BTreeMap<String, PathBuf>> {
        let storage = self.git.run(&["config", "--path", "lfs.storage"]).unwrap_or_else(|_| LFS.to_owned());
        let store = self.root.join(self.git.run(&["rev-parse", "--git-common-dir"])?).join(storage).join("objects");
        // Each line is the hash, a mark of one character and the path.
        let pointer = |line: &str| {
            let (hash, rest) = line.split_once(' ')?;
            Some((rest.get(2..)?.to_owned(), store.join(hash.get(..2)?).join(hash.get(2..4)?).join(hash)))
        };
        Ok(self.git.run(&["lfs", "ls-files", "--long", commit])?.lines().filter_map(pointer).collect())
    }

    /// Stages the uncommitted changes to tracked files in the index of `git`, each through its filter.
    pub(super) fn stage_uncommitted(&self, git: &Git) -> anyhow::Result<()> {
        let drivers = Drivers::of(git)?;
        let git = drivers.required_in(git.clone());
        let mut edited = git.list(&["ls-files", "--modified", "-z"])?;
        edited.retain(|path| self.root.join(path).is_file());
        for (path, driver) in git.staged_filters(edited.iter().map(String::as_str))? {
            if !drivers.can_clean(&driver) {
                bail!("{path} has uncommitted changes that need the git filter {driver:?}, which is not set up");
            }
        }
        git.run(&["add", "--update"])?;
        Ok(())
    }

    /// A rule that is left out of the base would not protect what a writer adds.
    pub(super) fn check_untracked_rules(&self) -> anyhow::Result<()> {
        let untracked = ["ls-files", "--others", "--exclude-standard", "-z", "--", ":(glob)**/.gitattributes"];
        // git obeys an ignored one too. With `--directory`, a folder that is ignored whole is not entered.
        let mut ignored =
            self.git.list(&["ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "-z"])?;
        ignored.retain(|path| path.rsplit('/').next() == Some(".gitattributes"));
        for file in self.git.list(&untracked)?.into_iter().chain(ignored) {
            if fs::read_to_string(self.root.join(&file)).is_ok_and(|rules| rules.contains("filter=")) {
                bail!(
                    "{file} sets a git filter and is untracked, so worktrees would lack it; `git add --force` it first"
                );
            }
        }
        Ok(())
    }
}

fn smallest_within_limit(pointers: BTreeMap<String, PathBuf>) -> Vec<(String, PathBuf)> {
    let mut present: Vec<(u64, String, PathBuf)> =
        pointers.into_iter().filter_map(|(path, stored)| Some((stored.metadata().ok()?.len(), path, stored))).collect();
    present.sort();
    let (mut chosen, mut total_bytes) = (Vec::new(), 0);
    for (bytes, path, stored) in present {
        total_bytes += bytes;
        if total_bytes <= LFS_BYTES_SENT {
            chosen.push((path, stored));
        }
    }
    chosen
}
