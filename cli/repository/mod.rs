//! The user's repository: which units write to it, the base that is sent, and the branches that
//! come back. Only `landing` touches the checkout, the index or any other branch.

mod arrival;
mod copied;
mod filters;
mod landing;
mod pack;
mod row_work;
mod survey;

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use fanwave_plan::{Checkout, Name, Plan, PlanFolder, Unit, names, real_path};
use fanwave_worker::git::Git;

pub use row_work::{Milestone, RowName, RowWork};

use crate::show::{count, note, some};

const UNCOMMITTED: &str = "Record the uncommitted changes that fanwave started from";

pub struct Repository {
    pub root: PathBuf,
    git: Git,
}

/// What a plan directory's earlier runs have left.
#[derive(Default)]
pub struct EarlierWork {
    unmerged: Vec<RowWork>,
    /// Their statuses change while a run goes, so those changes would keep its branch from merging.
    readmes: Vec<PathBuf>,
}

impl EarlierWork {
    pub fn of(repository: &Repository, dir: &Path, plan: &PlanFolder) -> anyhow::Result<Self> {
        let readmes = plan.with_deeper().iter().map(|folder| dir.join(&folder.readme)).collect();
        Ok(Self { unmerged: repository.unmerged_work(dir, plan)?, readmes })
    }

    pub fn has_unmerged_work(&self) -> bool {
        !self.unmerged.is_empty()
    }
}

impl Repository {
    /// The one that holds `folder`, if one does.
    pub fn around(folder: &Path) -> anyhow::Result<Option<Self>> {
        // This looks for `.git` itself, because git also fails in a repository that it distrusts. Taking
        // that failure for "no repository" would let units write tracked files in place.
        if !real_path(&std::path::absolute(folder)?).ancestors().any(|folder| folder.join(".git").exists()) {
            return Ok(None);
        }
        let folder = folder.ancestors().find(|folder| folder.is_dir()).unwrap_or(folder);
        let root = PathBuf::from(Git::users(folder).run(&["rev-parse", "--show-toplevel"])?);
        Ok(Some(Self { git: Git::users(&root), root }))
    }

    pub fn at(folder: &Path) -> anyhow::Result<Self> {
        Self::around(folder)?.with_context(|| format!("{} is not in a git repository", folder.display()))
    }

    /// The repository for a plan that may need one.
    pub fn for_plan(plan: &Plan, dir: &Path, given: Option<&Path>) -> anyhow::Result<Option<Self>> {
        let asking = plan
            .units
            .iter()
            .find(|unit| unit.settings.worktree.is_some() || unit.paths.iter().any(|path| !path.starts_with('/')));
        match (given, asking) {
            (Some(folder), _) => Self::at(folder).context("--repo").map(Some),
            (None, Some(unit)) => Self::at(dir)
                .with_context(|| match unit.settings.worktree {
                    Some(_) => format!("{} asks for a worktree; give --repo", unit.id),
                    None => format!(
                        "{} has `paths` that are relative to a repository; give --repo, or absolute paths",
                        unit.id
                    ),
                })
                .map(Some),
            (None, None) if plan.units.iter().all(|unit| unit.paths.is_empty()) => Ok(None),
            (None, None) => Self::around(dir),
        }
    }

    /// A checkout with no commits filled in, if any unit needs a worktree.
    pub fn outline(&self, plan: &Plan) -> anyhow::Result<Option<Checkout>> {
        let mut roots =
            vec![self.root.to_str().context("the repository's folder has a name that is not UTF-8")?.to_owned()];
        let mut inside: BTreeMap<&Name, Name> = BTreeMap::new();
        for path in plan.units.iter().flat_map(|unit| &unit.paths) {
            let Ok(relative) = real_path(&self.root.join(path))
                .strip_prefix(&self.root)
                .map(|rest| rest.to_string_lossy().into_owned())
            else {
                continue;
            };
            let spelling =
                path.trim_end_matches('/').strip_suffix(&relative).map(|root| root.trim_end_matches('/').to_owned());
            roots.extend(spelling.filter(|root| root.starts_with('/') && !roots.contains(root)));
            inside.extend(names::relative_path(&relative).map(|relative| (path, relative)));
        }
        self.check_outside_submodules(plan, &inside)?;
        let ignored = self.ignored(inside.values())?;
        let tracked = |path: &Name| inside.get(path).filter(|relative| !ignored.contains(relative.as_str())).cloned();
        let mut writers = BTreeMap::new();
        for unit in &plan.units {
            let paths: Vec<Name> = unit.paths.iter().filter_map(tracked).collect();
            let is_writer = !paths.is_empty() || unit.settings.worktree == Some(fanwave_plan::Worktree::Write);
            if let Some(other) = unit.paths.iter().find(|path| !is_writer && !path.starts_with('/')) {
                bail!(
                    "{}: {other:?} is ignored or outside {}; to write it in place, give its absolute path",
                    unit.id,
                    self.root.display()
                );
            } else if let Some(other) = unit.paths.iter().find(|path| is_writer && tracked(path).is_none()) {
                bail!(
                    "{}: it writes in a worktree, and {other:?} is ignored or outside {}; give that path to another unit",
                    unit.id,
                    self.root.display()
                );
            } else if paths.iter().any(|path| path.split('/').any(|part| part == ".git")) {
                bail!("{}: `paths` cannot be inside .git", unit.id);
            }
            writers.extend((!paths.is_empty()).then(|| (unit.id.clone(), paths)));
        }
        let is_used = !writers.is_empty() || plan.units.iter().any(|unit| unit.settings.worktree.is_some());
        roots.sort_by_key(|root| std::cmp::Reverse(root.len()));
        Ok(is_used.then(|| Checkout { roots, writers, ..Checkout::default() }))
    }

    /// `inside` has the plan's `paths` that are in the repository, each with its relative spelling.
    fn check_outside_submodules(&self, plan: &Plan, inside: &BTreeMap<&Name, Name>) -> anyhow::Result<()> {
        let submodules = self.git.submodules("HEAD").unwrap_or_default();
        for unit in &plan.units {
            for path in unit.paths.iter().filter_map(|path| inside.get(path)) {
                if let Some((submodule, _)) =
                    submodules.iter().find(|(folder, _)| names::inside(path, folder).is_some())
                {
                    bail!(
                        "{}: its `paths` name {path}, which is in the submodule {submodule}; to change that, give --repo {}",
                        unit.id,
                        self.root.join(submodule).display()
                    );
                }
            }
        }
        Ok(())
    }

    fn ignored<'a>(&self, paths: impl Iterator<Item = &'a Name>) -> anyhow::Result<HashSet<String>> {
        // A rule such as `build/` covers a folder that does not exist yet only if it is asked about as one.
        let spellings = |path: &Name| match self.root.join(path).symlink_metadata() {
            Ok(_) => format!("./{path}\0"),
            Err(_) => format!("./{path}\0./{path}/\0"),
        };
        let answer =
            self.git.feed(&["check-ignore", "--stdin", "-z"], paths.map(spellings).collect::<String>().as_bytes())?;
        Ok(answer.split_terminator('\0').filter_map(names::relative_path).map(String::from).collect())
    }

    /// Fills in the commits, and says what is sent. The same state always gives the same base.
    pub fn snapshot(&self, plan: &Plan, checkout: &mut Checkout, earlier: &EarlierWork) -> anyhow::Result<()> {
        checkout.head = self.head()?;
        checkout.copied = self.fingerprint_of_copied(plan.tree_rules.copied())?;
        if plan.units.iter().any(Unit::yields_changes) {
            self.check_branches_can_be_made()?;
            self.check_untracked_rules()?;
        }
        let scratch = tempfile::tempdir()?;
        let (index, own) = (scratch.path().join("index"), self.git.inner_path("index")?);
        if own.exists() {
            // git trusts a file's recorded time only if the index is newer, so the copy keeps the index's.
            fs::copy(&own, &index)?;
            fs::File::open(&index)?.set_modified(own.metadata()?.modified()?)?;
        }
        let git = self.git.clone().with("GIT_INDEX_FILE", &index);
        if !git.run(&["ls-files", "--unmerged"])?.is_empty() {
            bail!("{} has unresolved conflicts", self.root.display());
        }
        self.stage_uncommitted(&git)?;
        for readme in earlier.readmes.iter().filter_map(|readme| readme.strip_prefix(&self.root).ok()?.to_str()) {
            git.run(&["--literal-pathspecs", "reset", "--quiet", &checkout.head, "--", readme])?;
        }
        let changed = git.list(&["diff", "--cached", "--name-only", "-z", &checkout.head])?;
        checkout.base = if changed.is_empty() {
            checkout.head.clone()
        } else {
            let tree = git.run(&["write-tree"])?;
            commit(&git, &tree, &[&checkout.head], UNCOMMITTED)?
        };
        checkout.base = self.take_up(&checkout.base, &earlier.unmerged)?;
        let filtered = self.filtered_files(&checkout.base)?;
        filtered.check_writers(checkout)?;
        self.announce(checkout, &changed)?;
        row_work::announce(&earlier.unmerged);
        filtered.announce();
        self.announce_submodules(&checkout.base)
    }

    fn head(&self) -> anyhow::Result<String> {
        let head = self.git.run(&["rev-parse", "--verify", "--quiet", "HEAD^{commit}"]);
        head.ok().with_context(|| format!("{} has no commit for worktrees to start from", self.root.display()))
    }

    /// Takes the lock for such a branch and lets it go, so that a run does not fail only after all its work.
    fn check_branches_can_be_made(&self) -> anyhow::Result<()> {
        let root = self.root.display();
        if self.git.run(&["show-ref", "--verify", "--quiet", "refs/heads/fanwave"]).is_ok() {
            bail!(
                "{root} has a branch named fanwave, so git cannot make the branches fanwave/RUN that results arrive as; \
                 rename it with `git branch -m fanwave NAME`"
            );
        }
        let branch = names::branch(fanwave_core::RunId::random(), None);
        let trial = format!("start\ncreate refs/heads/{branch} {}\nprepare\nabort\n", self.head()?);
        let tried = self.git.feed(&["update-ref", "--stdin"], trial.as_bytes());
        tried.map(drop).with_context(|| format!("cannot make branches in {root}"))
    }

    fn announce(&self, checkout: &Checkout, changed: &[String]) -> anyhow::Result<()> {
        let uncommitted =
            (!changed.is_empty()).then(|| format!(", and its uncommitted changes to {}", some(changed, changed.len())));
        note(format_args!(
            "Worktrees start from {} at {:.10}, with its history{}",
            self.root.display(),
            checkout.head,
            uncommitted.unwrap_or_default()
        ));
        let untracked = self.git.list(&[
            "ls-files",
            "--others",
            "--exclude-standard",
            "--directory",
            "--no-empty-directory",
            "-z",
        ])?;
        if !untracked.is_empty() {
            note(format_args!(
                "Left out, as {}: {}",
                count(untracked.len(), "untracked path"),
                some(&untracked, untracked.len())
            ));
        }
        Ok(())
    }

    /// Makes the branch, unless it is there. One that the user has since moved stays where it is.
    pub fn add_branch(&self, name: &str, bundle: &Path) -> anyhow::Result<()> {
        let reference = format!("refs/heads/{name}");
        if !name.starts_with("fanwave/") {
            bail!("the lab named a branch {name:?}, outside fanwave/");
        } else if self.git.run(&["rev-parse", "--verify", "--quiet", &reference]).is_err() {
            self.git.run(&["update-ref", &reference, &self.receive(bundle)?, ""])?;
        }
        Ok(())
    }
}

/// Commits a tree, with its first parent's date.
fn commit(git: &Git, tree: &str, parents: &[&str], message: &str) -> anyhow::Result<String> {
    let date = git.run(&["log", "-1", "--no-show-signature", "--format=%cI", parents[0]])?;
    let git = git.clone().as_fanwave().with("GIT_AUTHOR_DATE", &date).with("GIT_COMMITTER_DATE", &date);
    let parents = parents.iter().flat_map(|parent| ["-p", parent]);
    Ok(git.run(&["commit-tree", tree, "-m", message].into_iter().chain(parents).collect::<Vec<_>>())?)
}

/// A command that names the checkout would work on the user's own files, or on none.
pub fn absolute_paths(plan: &Plan, checkout: &Checkout) -> Vec<String> {
    let names_it = |unit: &&Unit| {
        let words = unit.commands().into_iter().flatten().flat_map(|command| command.argv());
        unit.tree.is_some()
            && words.chain(unit.settings.env.values().map(String::as_str)).any(|word| checkout.is_mentioned_in(word))
    };
    let refusal = |unit: &Unit| {
        format!(
            "{} runs in a worktree, and its command names the checkout {}; use relative paths",
            unit.id, checkout.roots[0]
        )
    };
    plan.units.iter().filter(names_it).take(20).map(refusal).collect()
}
