//! The commits of a plan directory's rows: recording them, and taking them up in a later run.
//!
//! The records are refs in the repository, so they last as long as the work does. Each is named
//! `refs/fanwave/FOLDER/ROW/START.TEXT`. `START` is the base of the run that did the work, and `TEXT`
//! a hash of the row's sub-plan, by which the row is known again after its folder has been moved.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, bail};
use fanwave_plan::{Name, PlanFolder, Row, names};

use super::{Repository, commit};
use crate::show::note;

/// How many of the commits made since some work are looked at, to see whether one has copied it.
const COMMITS_SEARCHED: usize = 100;

/// Which of a row's commits a record is of.
#[derive(Clone, Copy, PartialEq)]
pub enum Milestone {
    /// What its agent had changed when it answered with a deeper folder.
    Decomposed,
    Completed,
}

/// A row's changes that the checkout lacks.
pub struct RowWork {
    row: Name,
    record: String,
    start: String,
    tip: String,
}

fn short_hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..16].to_owned()
}

fn key(row: &str, milestone: Milestone) -> String {
    short_hash(row.as_bytes()) + if milestone == Milestone::Decomposed { "-decomposed" } else { "" }
}

/// What a row's records are named after.
pub struct RowName {
    path: Name,
    /// A hash of its sub-plan, if it has a file of its own.
    text: Option<String>,
}

impl RowName {
    pub fn of(dir: &Path, row: &Row) -> Self {
        let text = row.file().and_then(|file| std::fs::read(dir.join(file)).ok());
        Self { path: row.path.clone(), text: text.map(|text| short_hash(&text)) }
    }
}

impl Repository {
    fn records_of(&self, dir: &Path) -> String {
        format!(
            "refs/fanwave/{}",
            short_hash(dir.strip_prefix(&self.root).unwrap_or(dir).as_os_str().as_encoded_bytes())
        )
    }

    pub fn record(
        &self,
        dir: &Path,
        row: &RowName,
        milestone: Milestone,
        start: &str,
        bundle: &Path,
    ) -> anyhow::Result<()> {
        let folder = format!("{}/{}", self.records_of(dir), key(&row.path, milestone));
        let record = format!("{folder}/{start}.{}", row.text.as_deref().unwrap_or("none"));
        let mut orders = format!("update {record} {}\n", self.receive(bundle)?);
        for older in self.git.run(&["for-each-ref", "--format=%(refname)", &folder])?.lines() {
            if older != record {
                orders += &format!("delete {older}\n");
            }
        }
        self.git.feed(&["update-ref", "--stdin"], orders.as_bytes())?;
        Ok(())
    }

    /// The work that the plan counts as done and the checkout lacks, with the earlier before the later.
    pub fn unmerged_work(&self, dir: &Path, plan: &PlanFolder) -> anyhow::Result<Vec<RowWork>> {
        let mut done = HashMap::new();
        for row in plan.with_deeper().into_iter().flat_map(|folder| &folder.rows) {
            if row.is_completed {
                done.insert(key(&row.path, Milestone::Completed), row);
            }
            if row.deeper.is_some() {
                done.insert(key(&row.path, Milestone::Decomposed), row);
            }
        }
        let mut recorded = Vec::new();
        let listed = self.git.run(&["for-each-ref", "--format=%(refname) %(objectname)", "refs/fanwave"])?;
        let (own_folder, mut found) = (self.records_of(dir), HashSet::new());
        let mut records: Vec<(&str, &str)> = listed.lines().filter_map(|line| line.split_once(' ')).collect();
        records.sort_by_key(|(record, _)| !record.starts_with(&own_folder));
        for (record, tip) in records {
            let [.., key, last] = record.split('/').collect::<Vec<_>>()[..] else { continue };
            let Some((row, (start, text))) = done.get(key).zip(last.split_once('.')) else { continue };
            let is_its = record.starts_with(&own_folder) || RowName::of(dir, row).text.as_deref() == Some(text);
            if !is_its || !found.insert(key) {
                continue;
            }
            if !self.is_ancestor(tip, "HEAD") {
                let depth: u64 = self.git.run(&["rev-list", "--count", tip])?.parse()?;
                let work =
                    RowWork { row: row.path.clone(), record: record.into(), start: start.into(), tip: tip.into() };
                recorded.push((depth, work));
            }
        }
        recorded.sort_by_key(|(depth, _)| *depth);
        let (mut copied, mut unmerged) = (Vec::<String>::new(), Vec::new());
        for (_, work) in recorded.into_iter().rev() {
            if copied.iter().any(|later| self.is_ancestor(&work.tip, later)) || self.was_copied(&work.tip)? {
                copied.push(work.tip);
            } else {
                unmerged.push(work);
            }
        }
        unmerged.reverse();
        Ok(unmerged)
    }

    fn is_ancestor(&self, earlier: &str, later: &str) -> bool {
        self.git.run(&["merge-base", "--is-ancestor", earlier, later]).is_ok()
    }

    /// Whether the checkout's history got these changes by a squash or a rebase. They may have been edited since.
    fn was_copied(&self, tip: &str) -> anyhow::Result<bool> {
        let since =
            self.git.run(&["log", "--no-show-signature", "--format=%H %T", "--first-parent", "HEAD", "--not", tip])?;
        let commits: Vec<(&str, &str)> = since.lines().filter_map(|line| line.split_once(' ')).collect();
        for (commit, tree) in commits.first().into_iter().chain(commits.iter().rev().take(COMMITS_SEARCHED)) {
            if self.merged_tree(commit, tip)?.as_deref() == Some(tree) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `None` if they conflict.
    fn merged_tree(&self, ours: &str, theirs: &str) -> anyhow::Result<Option<String>> {
        let args = ["merge-tree", "--write-tree", "--allow-unrelated-histories", ours, theirs];
        let answer = self.git.feed(&args, b"").context("resuming a plan directory needs git 2.38 or later")?;
        Ok(Some(answer).filter(|answer| answer.lines().count() == 1))
    }

    /// Returns a commit that has `base` and all of `work`.
    pub(super) fn take_up(&self, base: &str, work: &[RowWork]) -> anyhow::Result<String> {
        let mut base = base.to_owned();
        for (position, RowWork { row, record, start, tip }) in work.iter().enumerate() {
            let is_in_later = |later: &RowWork| later.start == *start && self.is_ancestor(tip, &later.tip);
            if work[position + 1..].iter().any(is_in_later) {
                continue;
            }
            // With `start` as a parent, the uncommitted changes that its run began with do not come back.
            let ours = commit(&self.git, &format!("{base}^{{tree}}"), &[&base, start], "Compare")?;
            let Some(tree) = self.merged_tree(&ours, tip)? else {
                bail!(
                    "the work of {row} conflicts with the checkout or with another row's; `git merge {tip:.10}`, or set the \
                     row to pending to redo it. If the checkout has that work already: `git update-ref -d {record}`"
                );
            };
            base = commit(&self.git, &tree, &[&base, tip], &format!("Take up the work of {row}"))?;
        }
        Ok(base)
    }

    /// For a plan with nothing left to run: the branch that holds all of `work`, which is made if there is none.
    pub fn branch_with(&self, work: &[RowWork]) -> anyhow::Result<String> {
        let listed = self.git.run(&["for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/fanwave"])?;
        let holds_all =
            |branch: &&str| work.iter().all(|work| self.is_ancestor(&work.tip, &format!("refs/heads/{branch}")));
        if let Some(branch) = listed.lines().find(holds_all) {
            return Ok(branch.to_owned());
        }
        self.check_branches_can_be_made()?;
        let tip = self.take_up(&self.head()?, work)?;
        let branch = names::branch(&tip[..10], None);
        self.git.run(&["update-ref", &format!("refs/heads/{branch}"), &tip, ""])?;
        Ok(branch)
    }
}

pub(super) fn announce(work: &[RowWork]) {
    let mut rows: Vec<&Name> = work.iter().map(|work| &work.row).collect();
    rows.sort_unstable();
    rows.dedup();
    if !rows.is_empty() {
        let rows = crate::show::some(&rows, rows.len());
        note(format_args!("Starting from the work of runs that have not been merged: {rows}"));
    }
}
