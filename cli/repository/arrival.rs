//! Bringing a worker's commits into the user's repository, through the user's git filters.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use fanwave_worker::git::{Change, Git};
use fanwave_worker::worktree::{unbundle, unfiltered_since};

use super::Repository;
use super::filters::Drivers;

impl Repository {
    /// What a bundle's last commit has changed since the commit `since`, or if that is empty since its parent.
    pub fn patch_of(&self, bundle: &Path, since: &str) -> anyhow::Result<Vec<u8>> {
        let tip = self.receive(bundle)?;
        let since = if since.is_empty() { format!("{tip}^") } else { since.into() };
        let patch = tempfile::NamedTempFile::new()?;
        self.git.save(&["diff-tree", "-p", "-M", "--end-of-options", &since, &tip], b"", patch.path())?;
        Ok(fs::read(patch.path())?)
    }

    /// Adds a bundle's commits, and returns the last. No file enters the repository unfiltered.
    pub(super) fn receive(&self, bundle: &Path) -> anyhow::Result<String> {
        let Some(base) = unfiltered_since(&self.git, bundle)? else { return Ok(unbundle(&self.git, bundle)?) };
        let scratch = tempfile::tempdir()?;
        let held = scratch.path().join("objects");
        fs::create_dir_all(held.join("pack"))?;
        let git = self.git.clone().writing_objects_to(&held)?.with("GIT_INDEX_FILE", scratch.path().join("index"));
        let tip = unbundle(&git, bundle)?;
        let tip = Filtering::new(git.clone(), base, scratch.path().join("file"))?.rewrite(&tip)?;
        let pack = scratch.path().join("filtered.pack");
        let revisions = if self.git.has("HEAD") { format!("{tip}\n^HEAD\n") } else { format!("{tip}\n") };
        git.save(&["pack-objects", "--quiet", "--revs", "--local", "--stdout"], revisions.as_bytes(), &pack)?;
        self.git.run_on(&["index-pack", "--stdin"], File::open(pack)?)?;
        Ok(tip)
    }
}

/// Remakes the commits after a base with their filtered files as the repository stores them.
struct Filtering {
    git: Git,
    base: String,
    drivers: Drivers,
    scratch_file: PathBuf,
    /// The base's blobs, each with its path's filter. A file that was only moved has been filtered already.
    stored: HashSet<(String, String)>,
    /// What the filter made of each path and blob so far.
    cleaned: HashMap<(String, String), String>,
}

impl Filtering {
    fn new(git: Git, base: String, scratch_file: PathBuf) -> anyhow::Result<Self> {
        git.run(&["read-tree", &base])?;
        let empty_tree = git.feed(&["mktree"], b"")?;
        let files = git.changes(&["diff-tree", "-r", &empty_tree, &base])?;
        let filters = git.staged_filters(files.iter().map(Change::path))?;
        let stored = files
            .iter()
            .filter_map(|file| Some((file.object().to_owned(), filters.get(file.path())?.clone())))
            .collect();
        Ok(Self { drivers: Drivers::of(&git)?, git, base, scratch_file, stored, cleaned: HashMap::new() })
    }

    /// A commit keeps its message, author and dates, so that branches which shared it still do.
    fn rewrite(&mut self, tip: &str) -> anyhow::Result<String> {
        let commits = self.git.run(&["rev-list", "--reverse", "--topo-order", &format!("{}..{tip}", self.base)])?;
        let mut remade: HashMap<&str, String> = HashMap::new();
        for commit in commits.lines() {
            let old = self.git.run(&["cat-file", "commit", commit])?;
            let (headers, message) = old.split_once("\n\n").context("a commit has no message")?;
            let mut new = String::new();
            for header in headers.lines() {
                new += &match header.split_once(' ') {
                    Some(("tree", _)) => format!("tree {}\n", self.filtered_tree(commit)?),
                    Some(("parent", id)) => format!("parent {}\n", remade.get(id).map_or(id, String::as_str)),
                    _ => format!("{header}\n"),
                };
            }
            new += &format!("\n{message}\n");
            remade.insert(commit, self.git.feed(&["hash-object", "-w", "-t", "commit", "--stdin"], new.as_bytes())?);
        }
        remade.remove(tip).context("the bundle has no commit after its base")
    }

    fn filtered_tree(&mut self, commit: &str) -> anyhow::Result<String> {
        self.git.run(&["read-tree", commit])?;
        let mut files = self.git.changes(&["diff-tree", "-r", &self.base, commit])?;
        files.retain(Change::leaves_a_file);
        let filters = self.git.staged_filters(files.iter().map(Change::path))?;
        let mut entries = String::new();
        for file in &files {
            let Some(driver) = filters.get(file.path()) else { continue };
            if self.stored.contains(&(file.object().to_owned(), driver.clone())) {
                continue;
            }
            let key = (file.path().to_owned(), file.object().to_owned());
            if !self.cleaned.contains_key(&key) {
                let blob = self.clean(commit, file, driver);
                let blob =
                    blob.with_context(|| format!("cannot apply the git filter {driver:?} to {}", file.path()))?;
                self.cleaned.insert(key.clone(), blob);
            }
            entries += &format!("{} {}\t{}\0", file.mode(), self.cleaned[&key], file.path());
        }
        self.git.feed(&["update-index", "-z", "--index-info"], entries.as_bytes())?;
        Ok(self.git.run(&["write-tree"])?)
    }

    fn clean(&self, commit: &str, file: &Change, driver: &str) -> anyhow::Result<String> {
        if !self.drivers.can_clean(driver) {
            bail!("git has no such filter set up here");
        }
        let git = self.drivers.required_in(self.git.clone().with("GIT_ATTR_SOURCE", commit));
        // An older git takes its rules from the checkout, whatever it is told.
        if git.list(&["check-attr", "-z", "filter", "--", file.path()])?.last().map(String::as_str) != Some(driver) {
            bail!(
                "the rule for it is not in the checkout, and git before 2.40 cannot read it from a commit; add the rule to the checkout"
            );
        }
        git.save(&["cat-file", "blob", file.object()], b"", &self.scratch_file)?;
        let path = format!("--path={}", file.path());
        Ok(git.run_on(&["hash-object", "-w", "--stdin", &path], File::open(&self.scratch_file)?)?)
    }
}
