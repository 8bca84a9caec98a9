//! An attempt's worktree: the base with its ancestors' changes, and then its own changes as a bundle.
//!
//! Each attempt has repositories of its own, which borrow the run's objects from the worker's cache,
//! so none waits for another's lock. There are two. The unit may do as it likes with the one in its
//! tree. fanwave compares the files with the other, where no setting or hook is the unit's.

mod filters;
mod submodules;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use fanwave_blobs::Layout;
use fanwave_plan::names;
use fanwave_proto::v1::input::Role;
use fanwave_proto::{Malformed, v1};

pub use filters::Filters;

use filters::Expanded;

use crate::attempt::Inputs;
use crate::git::{Change, Git};
use crate::process::Folders;
use crate::runners::Keys;

/// In the folder of a run's objects, beside `pack`: the submitter's rules for files that are
/// in no commit, and where a shallow history ends.
pub const INFO_EXCLUDE: &str = "exclude";
pub const INFO_ATTRIBUTES: &str = "attributes";
pub const GLOBAL_ATTRIBUTES: &str = "global-attributes";
pub const SHALLOW: &str = "shallow";

/// A bundle with files that are still to be filtered has a second ref, whose name is this and the base.
const UNFILTERED: &str = "refs/unfiltered/";

const PATHS_NAMED: usize = 5;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Git(#[from] io::Error),
    #[error("{0}")]
    Conflict(String),
    #[error("it changed {0}, outside its `paths`")]
    Outside(String),
    #[error("it wrote a key into {0:?}, so its changes are not kept")]
    HoldsKey(String),
    #[error("it wrote {path}, which {obstacle}")]
    Filtered { path: String, obstacle: String },
    #[error("it changed the submodule {submodule} ({changed}); only a run with that submodule as --repo can do so")]
    Submodule { submodule: String, changed: String },
    #[error("it made {0} a git repository, whose files a commit would leave out; have it remove {0}/.git")]
    InnerRepository(String),
}

pub struct Worktree {
    pub root: PathBuf,
    pub base: String,
    head: String,
    private: PathBuf,
    git: Git,
    /// The folder that the submitter sent.
    objects: PathBuf,
    filters: Filters,
    expanded: Expanded,
}

fn some(paths: &[String]) -> String {
    names::some(paths, paths.len(), PATHS_NAMED)
}

fn text(path: &Path) -> io::Result<&str> {
    path.to_str().ok_or_else(|| io::Error::other("the worker's folder has a name that is not UTF-8"))
}

impl Worktree {
    pub(crate) fn create(
        spec: &v1::Worktree,
        inputs: &Inputs<'_>,
        folders: &Folders,
        lay_out: impl FnOnce(Layout, &Path) -> io::Result<()>,
    ) -> Result<Self, Fault> {
        if !is_commit_id(&spec.base) || !is_commit_id(&spec.head) {
            return Err(io::Error::from(Malformed("commit id")).into());
        }
        let (root, private, sent) = (folders.aside("tree"), folders.aside("git"), folders.aside("sent"));
        [&root, &sent].into_iter().try_for_each(fs::create_dir_all)?;
        let (mut layout, changes) = (Layout::default(), inputs.with_role(Role::Changes).collect::<Vec<_>>());
        let objects = inputs.with_role(Role::Repository).next().ok_or(io::Error::from(Malformed("worktree")))?;
        layout.add(b"objects", objects.content().map_err(io::Error::from)?, inputs.source)?;
        for (position, bundle) in changes.iter().enumerate() {
            layout.add(position.to_string().as_bytes(), bundle.content().map_err(io::Error::from)?, inputs.source)?;
        }
        lay_out(layout, &sent)?;
        let git = Git::isolated(&root).with("GIT_DIR", &private).with("GIT_WORK_TREE", &root);
        let objects = sent.join("objects");
        let mut tree = Self {
            root,
            base: spec.base.clone(),
            head: spec.head.clone(),
            private,
            git,
            filters: Filters::load(&objects)?,
            objects,
            expanded: Expanded::default(),
        };
        tree.initialise(&tree.private, &tree.objects)?;
        tree.git.run(&["checkout", "--quiet", "--detach", &tree.base])?;
        for (position, bundle) in changes.iter().enumerate() {
            tree.merge(&sent.join(position.to_string()), &bundle.name)?;
        }
        tree.expanded = tree.filters.expand(&tree.git, &tree.base, &tree.objects, &tree.root)?;
        tree.add_submodules(&tree.git, &tree.root)?;
        let units = tree.root.join(".git");
        tree.initialise(&units, &tree.private.join("objects"))?;
        ["HEAD", "index"].iter().try_for_each(|file| fs::copy(tree.private.join(file), units.join(file)).map(drop))?;
        Ok(tree)
    }

    /// Makes an empty repository that borrows objects.
    fn initialise(&self, repository: &Path, borrowed: &Path) -> io::Result<()> {
        let format = if self.base.len() > 40 { "--object-format=sha256" } else { "--object-format=sha1" };
        let git = Git::isolated(&self.root).with("GIT_DIR", repository);
        git.run(&["init", "--quiet", "--template=", format])?;
        fs::write(repository.join("objects/info/alternates"), format!("{}\n", text(borrowed)?))?;
        fs::create_dir_all(repository.join("info"))?;
        for (sent, place) in [(INFO_EXCLUDE, "info/exclude"), (INFO_ATTRIBUTES, "info/attributes"), (SHALLOW, SHALLOW)]
        {
            if self.objects.join(sent).exists() {
                fs::write(repository.join(place), fs::read(self.objects.join(sent))?)?;
            }
        }
        let attributes = self.objects.join(GLOBAL_ATTRIBUTES);
        git.run(&["config", "core.attributesFile", text(&attributes)?])?;
        let config = fs::read_to_string(repository.join("config"))?;
        fs::write(
            repository.join("config"),
            config + "[core]\nbare = false\n[user]\nname = fanwave\nemail = fanwave@localhost\n",
        )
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
    pub(crate) fn commit(&self, unit: &str, may_change: &[String], keys: Option<&Keys>) -> Result<PathBuf, Fault> {
        self.check_submodules()?;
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
    pub(crate) fn bundle(&self) -> io::Result<PathBuf> {
        let path = self.private.with_file_name("changes.bundle");
        let (commits, mark) = (format!("{}..HEAD", self.head), format!("{UNFILTERED}{}", self.base));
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
    pub(crate) fn diff(&self) -> io::Result<String> {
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
