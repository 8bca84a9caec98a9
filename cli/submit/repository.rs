//! The user's repository: which units write to it, the base that is sent, and the branches that
//! come back. Nothing here touches the checkout, the index or any other branch.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use fanwave_plan::{Checkout, Name, Plan, Unit, names, real_path};
use fanwave_worker::git::Git;
use fanwave_worker::worktree::{EXCLUDE, SHALLOW, unbundle};

use crate::show::{count, note, some};

pub struct Repository {
    pub root: PathBuf,
    git: Git,
}

/// What a plan directory's earlier runs have left.
#[derive(Default)]
pub struct History {
    /// Each run, oldest first, with the commit that it started from.
    pub runs: Vec<(fanwave_core::RunId, String)>,
    /// Their statuses change while a run goes, so those changes would keep its branch from merging.
    pub readmes: Vec<PathBuf>,
}

impl Repository {
    /// The one that holds `folder`, if one does.
    pub fn around(folder: &Path) -> anyhow::Result<Option<Self>> {
        // Were git's refusal taken for "no repository", tracked files would be written in place.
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
        let asking = plan.units.iter().find(|unit| unit.settings.worktree.is_some());
        match (given, asking) {
            (Some(folder), _) => Self::at(folder).context("--repo").map(Some),
            (None, Some(unit)) => {
                Self::at(dir).with_context(|| format!("{} asks for a worktree; give --repo", unit.id)).map(Some)
            }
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
            let Ok(relative) =
                real_path(Path::new(path)).strip_prefix(&self.root).map(|rest| rest.to_string_lossy().into_owned())
            else {
                continue;
            };
            let spelling =
                path.trim_end_matches('/').strip_suffix(&relative).map(|root| root.trim_end_matches('/').to_owned());
            roots.extend(spelling.filter(|root| !root.is_empty() && !roots.contains(root)));
            inside.extend(names::relative_path(&relative).map(|relative| (path, relative)));
        }
        let ignored = self.ignored(inside.values())?;
        let tracked = |path: &Name| inside.get(path).filter(|relative| !ignored.contains(relative.as_str())).cloned();
        let mut writers = BTreeMap::new();
        for unit in &plan.units {
            let paths: Vec<Name> = unit.paths.iter().filter_map(tracked).collect();
            let is_writer = !paths.is_empty() || unit.settings.worktree == Some(fanwave_plan::Worktree::Write);
            if let Some(other) = unit.paths.iter().find(|path| is_writer && tracked(path).is_none()) {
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
    pub fn snapshot(&self, checkout: &mut Checkout, history: &History) -> anyhow::Result<()> {
        let head = self.git.run(&["rev-parse", "--verify", "--quiet", "HEAD^{commit}"]);
        checkout.head =
            head.ok().with_context(|| format!("{} has no commit for worktrees to start from", self.root.display()))?;
        let scratch = tempfile::tempdir()?;
        let (index, own) = (scratch.path().join("index"), self.inner_path("index")?);
        if own.exists() {
            // git trusts a file's recorded time only if the index is newer, so the copy keeps the index's.
            fs::copy(&own, &index)?;
            fs::File::open(&index)?.set_modified(own.metadata()?.modified()?)?;
        }
        let git = self.git.clone().with("GIT_INDEX_FILE", &index);
        if !git.run(&["ls-files", "--unmerged"])?.is_empty() {
            bail!("{} has unresolved conflicts", self.root.display());
        }
        git.run(&["add", "--update"])?;
        for readme in history.readmes.iter().filter_map(|readme| readme.strip_prefix(&self.root).ok()?.to_str()) {
            git.run(&["--literal-pathspecs", "reset", "--quiet", &checkout.head, "--", readme])?;
        }
        let changed = git.list(&["diff", "--cached", "--name-only", "-z", &checkout.head])?;
        checkout.base = if changed.is_empty() {
            checkout.head.clone()
        } else {
            commit(&git, &[&checkout.head], "Record the uncommitted changes that fanwave started from")?
        };
        for (run, start) in &history.runs {
            self.take_up(&git, checkout, *run, start, scratch.path())?;
        }
        self.announce(checkout, &changed)
    }

    /// Adds to the base, and to the index of `git`, what an earlier run made and nobody has merged.
    fn take_up(
        &self,
        git: &Git,
        checkout: &mut Checkout,
        run: fanwave_core::RunId,
        start: &str,
        scratch: &Path,
    ) -> anyhow::Result<()> {
        let (patch, all) =
            (scratch.join("patch").display().to_string(), format!("refs/heads/{}*", names::branch(run, None)));
        let unmerged = |base: &str| git.run(&["for-each-ref", "--format=%(refname:short)", "--no-merged", base, &all]);
        while let Some(branches) = Some(unmerged(&checkout.base)?).filter(|branches| !branches.is_empty()) {
            let tips = git.run(&[vec!["merge-base", "--independent"], branches.lines().collect()].concat())?;
            let tip = tips.lines().next().context("git names no commit")?;
            git.run(&["diff-tree", "--patch", "--binary", "--full-index", "--output", &patch, start, tip])?;
            let applied = git.run(&["apply", "--cached", "--3way", "--allow-empty", "--whitespace=nowarn", &patch]);
            applied.with_context(|| {
                format!(
                    "the work of run {run} conflicts with the checkout; merge or delete {}",
                    some(branches.lines(), branches.lines().count())
                )
            })?;
            checkout.base = commit(git, &[&checkout.base, tip], &format!("Take up the work of run {run}"))?;
            note(format_args!("Starting from the work of run {run}, which has not been merged"));
        }
        Ok(())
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
        if self.root.join(".gitmodules").exists() {
            note("Left out: the contents of submodules");
        }
        if fs::read_to_string(self.root.join(".gitattributes")).is_ok_and(|rules| rules.contains("filter=lfs")) {
            note("Left out: the contents of Git LFS files, which are there as pointers");
        }
        Ok(())
    }

    fn inner_path(&self, name: &str) -> anyhow::Result<PathBuf> {
        Ok(self.root.join(self.git.run(&["rev-parse", "--git-path", name])?))
    }

    /// Writes what a worker needs into `folder`: the objects that `base` reaches, and no others.
    pub fn pack(&self, base: &str, folder: &Path) -> anyhow::Result<()> {
        fs::create_dir_all(folder.join("pack"))?;
        let prefix = folder.join("pack/pack").display().to_string();
        self.git.feed(
            &["pack-objects", "--quiet", "--revs", "--delta-base-offset", &prefix],
            format!("{base}\n").as_bytes(),
        )?;
        let configured = self.git.run(&["config", "--path", "core.excludesFile"]).ok().map(PathBuf::from);
        let files = [
            configured.or_else(|| Some(dirs::config_dir()?.join("git/ignore"))),
            Some(self.inner_path("info/exclude")?),
        ];
        let rules: Vec<Vec<u8>> = files.into_iter().flatten().filter_map(|file| fs::read(file).ok()).collect();
        fs::write(folder.join(EXCLUDE), rules.join(&b'\n'))?;
        let shallow = self.inner_path(SHALLOW)?;
        Ok(shallow.exists().then(|| fs::copy(shallow, folder.join(SHALLOW))).transpose().map(drop)?)
    }

    /// Makes the branch, unless it is there. One that the user has since moved stays where it is.
    pub fn add_branch(&self, name: &str, bundle: &Path) -> anyhow::Result<()> {
        let reference = format!("refs/heads/{name}");
        if !name.starts_with("fanwave/") {
            bail!("the lab named a branch {name:?}, outside fanwave/");
        } else if self.git.run(&["rev-parse", "--verify", "--quiet", &reference]).is_err() {
            self.git.run(&["update-ref", &reference, &unbundle(&self.git, bundle)?, ""])?;
        }
        Ok(())
    }
}

/// Commits the index, with its first parent's date.
fn commit(git: &Git, parents: &[&str], message: &str) -> anyhow::Result<String> {
    let (tree, date) =
        (git.run(&["write-tree"])?, git.run(&["log", "-1", "--no-show-signature", "--format=%cI", parents[0]])?);
    let git = git.clone().as_fanwave().with("GIT_AUTHOR_DATE", &date).with("GIT_COMMITTER_DATE", &date);
    let parents = parents.iter().flat_map(|parent| ["-p", parent]);
    Ok(git.run(&["commit-tree", &tree, "-m", message].into_iter().chain(parents).collect::<Vec<_>>())?)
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
