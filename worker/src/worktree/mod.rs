//! An attempt's worktree: the base with its ancestors' changes, and then its own changes as a bundle.
//!
//! Each attempt has repositories of its own, which borrow the run's objects from the worker's cache,
//! so none waits for another's lock. There are two. The unit may do as it likes with the one in its
//! tree. fanwave compares the files with the other, where no setting or hook is the unit's.

mod fault;
mod filters;
mod objects;
mod submodules;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use fanwave_blobs::{Artifact, Layout, Source};
use fanwave_plan::names;
use fanwave_proto::Malformed;

pub use filters::Filters;
pub use objects::{GLOBAL_ATTRIBUTES, INFO_ATTRIBUTES, INFO_EXCLUDE, SHALLOW};

use fault::{Fault, some};
use filters::Expanded;
use objects::{Objects, text};

use crate::git::{Change, Git};
use crate::process::Folders;
use crate::runners::Keys;
use crate::task::{InputList, WorktreeSpec};

/// A bundle with files that are still to be filtered has a second ref, whose name is this and the base.
const UNFILTERED: &str = "refs/unfiltered/";

pub(crate) struct Worktree {
    root: PathBuf,
    base: String,
    head: String,
    /// fanwave's own repository.
    private: PathBuf,
    git: Git,
    filters: Filters,
    expanded: Expanded,
}

impl Worktree {
    /// `lay_out` writes the objects and the bundles into a folder.
    pub fn create(
        spec: &WorktreeSpec,
        inputs: &InputList,
        source: &dyn Source,
        folders: &Folders,
        lay_out: impl FnOnce(Layout, &Path) -> io::Result<()>,
    ) -> Result<Self, Fault> {
        if !is_commit_id(&spec.base) || !is_commit_id(&spec.head) {
            return Err(io::Error::from(Malformed("commit id")).into());
        }
        let root = folders.aside("tree");
        let private = folders.aside("git");
        let sent = folders.aside("sent");
        [&root, &sent].into_iter().try_for_each(fs::create_dir_all)?;
        let mut layout = Layout::default();
        layout.add(b"objects", inputs.repository.ok_or(io::Error::from(Malformed("worktree")))?, source)?;
        for (position, changes) in inputs.changes.iter().enumerate() {
            layout.add(position.to_string().as_bytes(), Artifact::bytes(changes.bundle), source)?;
        }
        lay_out(layout, &sent)?;
        let objects = Objects::new(sent.join("objects"), &spec.base);
        let mut tree = Self {
            git: Git::isolated(&root).with("GIT_DIR", &private).with("GIT_WORK_TREE", &root),
            root,
            base: spec.base.clone(),
            head: spec.head.clone(),
            private,
            filters: Filters::load(objects.folder())?,
            expanded: Expanded::default(),
        };
        objects.initialise(&tree.root, &tree.private, objects.folder())?;
        tree.git.run(&["checkout", "--quiet", "--detach", &tree.base])?;
        for (position, changes) in inputs.changes.iter().enumerate() {
            tree.merge(&sent.join(position.to_string()), &changes.writer)?;
        }
        tree.expanded = tree.filters.expand(&tree.git, &tree.base, objects.folder(), &tree.root)?;
        submodules::check_out(&tree.git, &tree.root, &objects)?;
        let for_unit = tree.root.join(".git");
        objects.initialise(&tree.root, &for_unit, &tree.private.join("objects"))?;
        for file in ["HEAD", "index"] {
            fs::copy(tree.private.join(file), for_unit.join(file))?;
        }
        Ok(tree)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The commit that it started from.
    pub fn base(&self) -> &str {
        &self.base
    }

    fn merge(&self, bundle: &Path, writer: &str) -> Result<(), Fault> {
        let commit = unbundle(&self.git, bundle)?;
        let Err(error) = self.git.run(&["merge", "--quiet", "-m", &format!("Merge {writer}"), &commit]) else {
            return Ok(());
        };
        match &self.git.list(&["diff", "--name-only", "--diff-filter=U", "-z"])?[..] {
            [] => Err(error.into()),
            paths => Err(Fault::Conflict(format!(
                "the changes of {writer} conflict with another writer's in {}",
                some(paths)
            ))),
        }
    }

    /// Commits the files as they are, and returns the bundle's path.
    pub fn commit(&self, unit: &str, may_change: &[String], keys: Option<&Keys>) -> Result<PathBuf, Fault> {
        submodules::require_unchanged(&self.git, &self.root, &self.private)?;
        self.expanded.reveal_changed(&self.git, &self.root)?;
        self.git.run(&["add", "--all"])?;
        let changes = self.git.changes(&["diff-index", "--cached", "HEAD"])?;
        let changed: Vec<String> = changes.iter().map(|change| change.path().to_owned()).collect();
        let is_allowed = |path: &String| may_change.iter().any(|own| own == path || names::inside(path, own).is_some());
        let outside: Vec<String> = changed.iter().filter(|path| !is_allowed(path)).cloned().collect();
        if !outside.is_empty() {
            return Err(Fault::Outside(some(&outside)));
        } else if let Some(path) =
            keys.and_then(|keys| changed.iter().find(|path| keys.are_in_file(&self.root.join(path))))
        {
            return Err(Fault::HoldsKey(path.clone()));
        } else if let Some(inner) = changes.iter().find(|change| change.leaves_a_repository()) {
            return Err(Fault::InnerRepository(inner.path().to_owned()));
        }
        self.filters.check(&self.git, &changes)?;
        self.git.run(&["commit", "--quiet", "--allow-empty", "-m", &format!("Make the changes of {unit}")])?;
        Ok(self.bundle()?)
    }

    /// The commits that the submitter's repository lacks.
    pub fn bundle(&self) -> io::Result<PathBuf> {
        let path = self.private.with_file_name("changes.bundle");
        let commits = format!("{}..HEAD", self.head);
        let mark = format!("{UNFILTERED}{}", self.base);
        let mut args = vec!["bundle", "create", text(&path)?, &commits];
        if self.has_unfiltered_files()? {
            self.git.run(&["update-ref", &mark, "HEAD"])?;
            args.push(&mark);
        }
        self.git.run(&args)?;
        Ok(path)
    }

    /// Whether any writer so far has touched a path that has a filter, or the rules for filters.
    fn has_unfiltered_files(&self) -> io::Result<bool> {
        let commits = format!("{}..HEAD", self.base);
        let changes = self.git.changes(&["log", "--format=", &commits])?;
        Ok(changes.iter().any(|change| change.path().ends_with(".gitattributes"))
            || !self.git.staged_filters(changes.iter().map(Change::path))?.is_empty())
    }

    /// What the units upstream have changed, as a patch.
    pub fn diff(&self) -> io::Result<String> {
        self.git.run(&["diff", &self.base, "HEAD"])
    }
}

/// Adds a writer's objects to a repository, and returns its commit.
pub fn unbundle(git: &Git, bundle: &Path) -> io::Result<String> {
    let heads = git.run(&["bundle", "unbundle", text(bundle)?])?;
    let commit = heads.split_whitespace().next().filter(|id| is_commit_id(id));
    Ok(commit.ok_or(Malformed("bundle"))?.to_owned())
}

/// The base of a bundle whose later commits hold files that are still to be filtered.
pub fn unfiltered_since(git: &Git, bundle: &Path) -> io::Result<Option<String>> {
    let heads = git.run(&["bundle", "list-heads", text(bundle)?])?;
    match heads.split_whitespace().find_map(|name| name.strip_prefix(UNFILTERED)) {
        Some(base) if !is_commit_id(base) => Err(Malformed("bundle").into()),
        base => Ok(base.map(String::from)),
    }
}

fn is_commit_id(id: &str) -> bool {
    id.len() >= 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}
