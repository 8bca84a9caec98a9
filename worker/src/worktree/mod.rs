//! An attempt's worktree: the base with its ancestors' changes, and then its own changes as a bundle.
//!
//! Each attempt has repositories of its own, which borrow the run's objects from the worker's cache,
//! so none waits for another's lock. There are two. The unit may do as it likes with the one in its
//! tree. fanwave compares the files with the other, where no setting or hook is the unit's.

mod commit;
mod fault;
mod filters;
mod merging;
mod objects;
mod submodules;
mod watch;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use fanwave_blobs::{Artifact, Layout, Source};

use fanwave_proto::Malformed;

pub use filters::Filters;
pub(crate) use merging::OnConflict;
pub use objects::{COPIED, GLOBAL_ATTRIBUTES, INFO_ATTRIBUTES, INFO_EXCLUDE, SHALLOW};
pub(crate) use watch::TreeWatch;

use fault::Fault;
use filters::Expanded;
use merging::{Conflict, Merged, Merger};
use objects::{Objects, text};

use crate::git::Git;
use crate::process::Folders;

use crate::task::{InputList, Regenerated, WorktreeSpec};

/// A bundle with files that are still to be filtered has a second ref, whose name is this and the base.
const UNFILTERED: &str = "refs/unfiltered/";

const COMMITS_LISTED: &str = "--max-count=40";

/// How a worktree starts, besides its commits.
pub(crate) struct Beginning {
    pub on_conflict: OnConflict,
    /// The bundle of an earlier attempt, whose files it starts with.
    pub draft: Option<PathBuf>,
}

pub(crate) struct Worktree {
    root: PathBuf,
    base: String,
    head: String,
    /// fanwave's own repository.
    private: PathBuf,
    git: Git,
    filters: Filters,
    expanded: Expanded,
    merged: Merged,
    /// The commit that its own changes go on top of.
    start: String,
    /// The files that any writer may change.
    shared: Vec<String>,
    /// Those of them that several writers have changed.
    stale: Vec<Regenerated>,
}

impl Worktree {
    /// `lay_out` writes the objects and the bundles into a folder.
    pub fn create(
        spec: &WorktreeSpec,
        beginning: Beginning,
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
            merged: Merged::default(),
            start: String::new(),
            shared: spec.regenerated.iter().map(|file| file.path.clone()).collect(),
            stale: Vec::new(),
        };
        objects.initialise(&tree.root, &tree.private, objects.folder())?;
        tree.git.run(&["checkout", "--quiet", "--detach", &tree.base])?;
        let merger = Merger {
            git: &tree.git,
            base: &tree.base,
            regenerated: &spec.regenerated,
            on_conflict: beginning.on_conflict,
        };
        let mut writers = Vec::new();
        for (position, changes) in inputs.changes.iter().enumerate() {
            writers.push((changes.writer.clone(), unbundle(&tree.git, &sent.join(position.to_string()))?));
        }
        tree.merged = merger.merge_all(writers)?;
        for file in &spec.regenerated {
            if merger.writers_of(std::slice::from_ref(&file.path), &tree.merged)?.len() > 1 {
                tree.stale.push(file.clone());
            }
        }
        tree.start = tree.git.run(&["rev-parse", "HEAD"])?;
        if let Some(draft) = &beginning.draft {
            tree.git.run(&["read-tree", "-m", "-u", "HEAD", &unbundle(&tree.git, draft)?])?;
        }
        tree.expanded = tree.filters.expand(&tree.git, &tree.base, objects.folder(), &tree.root)?;
        submodules::check_out(&tree.git, &tree.root, &objects)?;
        objects.copy_ignored(&tree.root)?;
        objects.initialise(&tree.root, &tree.root.join(".git"), &tree.private.join("objects"))?;
        tree.show_head_to_unit()?;
        if beginning.draft.is_some() {
            // To the unit they are edits that are not staged, so the usual commands show and undo them.
            Git::isolated(&tree.root).with("GIT_DIR", tree.root.join(".git")).run(&["reset", "--quiet"])?;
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

    pub fn conflicts(&self) -> &[Conflict] {
        self.merged.conflicts()
    }

    /// The shared files that must be made anew.
    pub fn stale(&self) -> &[Regenerated] {
        &self.stale
    }

    /// The first line of each commit that the units upstream have made, oldest first.
    pub fn subjects(&self) -> io::Result<Vec<String>> {
        let commits = format!("{}..{}", self.base, self.start);
        self.git.list(&[
            "log",
            "-z",
            "--reverse",
            "--no-merges",
            COMMITS_LISTED,
            "--format=%h %<(200,trunc)%s",
            &commits,
        ])
    }

    /// The commits of these writers, each with its message and its patch.
    pub fn patches_of(&self, writers: &[String]) -> io::Result<String> {
        let wanted = self.merged.writers().iter().filter(|(writer, _)| writers.contains(writer));
        let patch = |(writer, commit): &(String, String)| {
            Ok(format!("# The changes of {writer}\n\n{}\n\n", self.git.run(&["show", "--format=%B", commit])?))
        };
        wanted.map(patch).collect()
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
