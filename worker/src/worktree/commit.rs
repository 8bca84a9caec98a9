//! Turning the files of a worktree into a commit, and the commits into a bundle.

use std::fs;
use std::io;
use std::path::PathBuf;

use fanwave_plan::{names, text};

use super::fault::{Fault, some};
use super::{UNFILTERED, Worktree, is_commit_id, objects, submodules};
use crate::git::{Change, Git};
use crate::runners::Keys;

const MESSAGE_CHARS: usize = 8000;
const WRITERS_NAMED: usize = 6;
/// What starts the lines around a conflict.
const MARKERS: [&str; 2] = ["<<<<<<< ", ">>>>>>> "];

impl Worktree {
    /// Commits the files as they are, and returns the bundle's path.
    pub fn commit(&self, message: &str, may_change: &[String], keys: Option<&Keys>) -> Result<PathBuf, Fault> {
        let conflicted = self.conflicted_paths();
        self.stage_within(&[may_change, &conflicted].concat(), keys)?;
        if !conflicted.is_empty() {
            self.require_resolved()?;
            // The resolution is in the writer's own commit, which is what its review and `diff` show.
            self.join_writers(&self.tree_without_markers()?, "Resolved in the next commit")?;
        }
        self.commit_staged(message, keys)?;
        Ok(self.bundle()?)
    }

    /// The tree that it started with, but with each file that conflicts as it was before those writers parted.
    fn tree_without_markers(&self) -> io::Result<String> {
        let git = self.git.clone().with("GIT_INDEX_FILE", self.private.join("unmarked-index"));
        git.run(&["read-tree", &self.start])?;
        for conflict in self.merged.conflicts() {
            let units = conflict.units();
            let rivals = self.merged.writers().iter().filter(|(writer, _)| units.contains(writer));
            let mut find_base = vec!["merge-base", "--octopus"];
            find_base.extend(rivals.map(|(_, commit)| commit.as_str()));
            let parted_at = git.run(&find_base)?;
            let mut reset = vec!["--literal-pathspecs", "reset", "--quiet", &parted_at, "--"];
            reset.extend(conflict.paths().iter().map(String::as_str));
            git.run(&reset)?;
        }
        git.run(&["write-tree"])
    }

    /// The same for work that has failed, and may break any rule but those about keys and filters. `None` if nothing has changed.
    pub fn commit_draft(&self, message: &str, keys: Option<&Keys>) -> Result<Option<PathBuf>, Fault> {
        if self.git.run(&["rev-parse", "HEAD"])? == self.start {
            self.filters.check(&self.git, &self.stage(keys)?)?;
            self.commit_staged(message, keys)?;
        }
        Ok(self.has_committed_changes()?.then(|| self.bundle()).transpose()?)
    }

    /// Makes the files one commit on top of every writer's, so that no step of the merge is in the history.
    pub fn commit_merge(&self, keys: Option<&Keys>) -> Result<PathBuf, Fault> {
        let written = self.git.changes(&["log", "--format=", &format!("{}..HEAD", self.base)])?;
        let written = written.iter().map(|change| change.path().to_owned());
        self.stage_within(&written.chain(self.conflicted_paths()).collect::<Vec<_>>(), keys)?;
        self.require_resolved()?;
        self.join_writers(&self.git.run(&["write-tree"])?, "Resolved")?;
        self.show_head_to_unit()?;
        Ok(self.bundle()?)
    }

    fn conflicted_paths(&self) -> Vec<String> {
        self.merged.conflicts().iter().flat_map(|conflict| conflict.paths()).cloned().collect()
    }

    fn require_resolved(&self) -> Result<(), Fault> {
        let mut marked = self.conflicted_paths();
        marked.retain(|path| self.has_markers(path));
        if marked.is_empty() { Ok(()) } else { Err(Fault::Unresolved(some(&marked))) }
    }

    /// Moves the head to a commit of `tree` that follows every writer's directly. Its message has `label` before each conflict.
    fn join_writers(&self, tree: &str, label: &str) -> io::Result<()> {
        let (writers, commits): (Vec<&str>, Vec<&str>) =
            self.merged.writers().iter().map(|(writer, commit)| (writer.as_str(), commit.as_str())).unzip();
        let last = self.git.run(&[&["merge-base", "--independent", &self.base][..], &commits].concat())?;
        let parents: Vec<&str> = last.lines().collect();
        let merge = match parents[..] {
            [only] if self.git.run(&["rev-parse", &format!("{only}^{{tree}}")])? == tree => only.to_owned(),
            _ => {
                let mut message = format!("Merge {}\n", names::some(&writers, writers.len(), WRITERS_NAMED));
                message.extend(self.merged.conflicts().iter().map(|conflict| format!("\n{label}: {conflict}.")));
                let mut args = vec!["commit-tree", tree, "-m", &message];
                args.extend(parents.iter().flat_map(|parent| ["-p", parent]));
                self.git.run(&args)?
            }
        };
        self.git.run(&["update-ref", "--no-deref", "HEAD", &merge]).map(drop)
    }

    fn has_markers(&self, path: &str) -> bool {
        let file = self.root.join(path);
        let content = if file.is_symlink() { String::new() } else { text::read(&file).unwrap_or_default() };
        MARKERS.iter().all(|marker| content.lines().any(|line| line.starts_with(marker)))
    }

    pub fn has_committed_changes(&self) -> io::Result<bool> {
        Ok(!self.git.changes(&["diff-tree", "-r", &self.start, "HEAD"])?.is_empty())
    }

    pub fn has_changes(&self) -> io::Result<bool> {
        Ok(!self.git.run(&["status", "--porcelain", "--ignore-submodules"])?.is_empty())
    }

    /// The messages of the commits that the unit has made itself, oldest first.
    pub fn own_messages(&self) -> Option<String> {
        let own = self.root.join(".git");
        // No setting of the unit's has a say in `rev-parse`, and its commits are read without any.
        let head = Git::isolated(&self.root).with("GIT_DIR", &own).run(&["rev-parse", "HEAD"]).ok();
        let commits = format!("{}..{}", self.start, head.filter(|head| is_commit_id(head))?);
        let git = self.git.clone().also_reading(&own.join("objects"));
        git.run(&["log", "--reverse", "--no-merges", "--format=%B", &commits]).ok().filter(|all| !all.trim().is_empty())
    }

    fn stage(&self, keys: Option<&Keys>) -> Result<Vec<Change>, Fault> {
        self.expanded.reveal_changed(&self.git, &self.root)?;
        self.git.run(&["add", "--all"])?;
        let changes = self.git.changes(&["diff-index", "--cached", "HEAD"])?;
        let holds_a_key = |change: &&Change| keys.is_some_and(|keys| keys.are_in_file(&self.root.join(change.path())));
        match changes.iter().find(holds_a_key) {
            Some(change) => Err(Fault::HoldsKey(change.path().into())),
            None => Ok(changes),
        }
    }

    fn stage_within(&self, may_change: &[String], keys: Option<&Keys>) -> Result<(), Fault> {
        submodules::require_unchanged(&self.git, &self.root, &self.private)?;
        let changes = self.stage(keys)?;
        let allowed = || may_change.iter().chain(&self.shared);
        let is_allowed = |path: &&str| allowed().any(|own| own == path || names::inside(path, own).is_some());
        let outside: Vec<String> =
            changes.iter().map(Change::path).filter(|path| !is_allowed(path)).map(String::from).collect();
        if !outside.is_empty() {
            return Err(Fault::Outside(some(&outside)));
        } else if let Some(inner) = changes.iter().find(|change| change.leaves_a_repository()) {
            return Err(Fault::InnerRepository(inner.path().to_owned()));
        }
        self.filters.check(&self.git, &changes)
    }

    fn commit_staged(&self, message: &str, keys: Option<&Keys>) -> io::Result<()> {
        let message = keys.map_or_else(|| message.to_owned(), |keys| keys.hide(message));
        let message = format!("{:.MESSAGE_CHARS$}", message.replace(|c: char| c.is_control() && c != '\n', " "));
        self.git.run(&["commit", "--quiet", "--allow-empty", "--allow-empty-message", "-m", &message]).map(drop)
    }

    /// The unit's own repository borrows the objects, and needs only to be told where it stands.
    pub(super) fn show_head_to_unit(&self) -> io::Result<()> {
        for file in ["HEAD", "index"] {
            let own = self.root.join(".git").join(file);
            crate::system::remove_tree(&own)?;
            fs::copy(self.private.join(file), own)?;
        }
        Ok(())
    }

    /// The commits that the submitter's repository lacks.
    fn bundle(&self) -> io::Result<PathBuf> {
        let path = self.private.with_file_name("changes.bundle");
        let commits = format!("{}..HEAD", self.head);
        let mark = format!("{UNFILTERED}{}", self.base);
        let mut args = vec!["bundle", "create", objects::text(&path)?, &commits];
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
}
