//! Bringing a run's result into the user's branch. Only this touches the checkout.

use anyhow::{Context, bail};
use fanwave_core::RunId;
use fanwave_plan::names;

use super::{Repository, UNCOMMITTED};
use crate::show::some;

pub struct Landed {
    pub branch: String,
    /// How many that has gained.
    pub commits: usize,
}

impl Repository {
    /// If it fails, the checkout is as it was.
    pub fn land(&self, result: &str, squash: bool) -> anyhow::Result<Landed> {
        let branch = self.git.run(&["symbolic-ref", "--quiet", "--short", "HEAD"]).ok();
        let branch = branch.with_context(|| format!("{} is on no branch", self.root.display()))?;
        if branch.starts_with("fanwave/") {
            bail!("{} is on {branch}; switch to the branch that the work is for", self.root.display());
        }
        let changed = self.git.list(&["diff", "--name-only", "-z", "HEAD"])?;
        let staged = self.git.list(&["diff", "--cached", "--name-only", "-z"])?;
        if let Some(paths) = [changed, staged].into_iter().find(|paths| !paths.is_empty()) {
            bail!("commit or stash your changes to {} first", some(&paths, paths.len()));
        } else if self.git.has("MERGE_HEAD") {
            bail!("a merge is under way in {}; finish that first", self.root.display());
        }
        let (before, result) = (self.head()?, format!("refs/heads/{result}"));
        self.require_start_committed(&result)?;
        let message = self.message_for(&result, squash)?;
        let how: &[&str] = if squash { &["--squash", "--ff"] } else { &["--ff", "-m", &message] };
        let git = self.git.clone().signing_as_usual();
        let merged = git.run(&[&["merge", "--quiet", "--no-overwrite-ignore"], how, &[&result]].concat());
        let committed = merged.and_then(|_| match squash && git.run(&["diff", "--cached", "--quiet"]).is_err() {
            true => git.run(&["commit", "--quiet", "-m", &message]).map(drop),
            false => Ok(()),
        });
        if let Err(error) = committed {
            let conflicts = self.git.list(&["diff", "--name-only", "--diff-filter=U", "-z"])?;
            self.git.run(&["reset", "--quiet", "--merge", &before])?;
            if conflicts.is_empty() {
                return Err(error).context("nothing was landed");
            }
            let result = result.trim_start_matches("refs/heads/");
            bail!(
                "{branch} has since changed {} too, so nothing was landed; `git merge {result}` lets you resolve that",
                some(&conflicts, conflicts.len())
            );
        }
        // After a squash, a merge would bring the same work again as commits that change nothing.
        if self.git.run(&["diff", "--quiet", &before, "HEAD"]).is_ok() {
            self.git.run(&["reset", "--quiet", "--soft", &before])?;
        }
        Ok(Landed { branch, commits: self.git.run(&["rev-list", "--count", &format!("{before}..HEAD")])?.parse()? })
    }

    /// Work in progress that the user has since stashed or dropped must not come back unasked.
    fn require_start_committed(&self, result: &str) -> anyhow::Result<()> {
        let named = format!("--grep=^{UNCOMMITTED}$");
        for start in self.git.run(&["rev-list", "--basic-regexp", &named, &format!("HEAD..{result}")])?.lines() {
            let changed_since = |commit: &str, until: &str| {
                self.git.list(&["diff", "--name-only", "--no-renames", "-z", commit, until])
            };
            let parent = format!("{start}^");
            let committed = changed_since(&parent, "HEAD")?;
            let mut lacking = changed_since(&parent, start)?;
            lacking.retain(|path| !committed.contains(path));
            if !lacking.is_empty() {
                bail!(
                    "the run started from your uncommitted changes to {}; commit those first, or take them along with `git merge {}`",
                    some(&lacking, lacking.len()),
                    result.trim_start_matches("refs/heads/")
                );
            }
        }
        Ok(())
    }

    /// The first writer's subject, and for a squash every writer's whole message.
    fn message_for(&self, result: &str, squash: bool) -> anyhow::Result<String> {
        let commits = format!("HEAD..{result}");
        let mut messages = self.git.list(&[
            "log",
            "-z",
            "--reverse",
            "--no-merges",
            "--no-show-signature",
            "--format=%B",
            &commits,
        ])?;
        messages.retain(|message| message.trim() != UNCOMMITTED);
        let subject = messages.first().and_then(|first| first.lines().next()).unwrap_or(result);
        let title = match messages.len() {
            0 | 1 => subject.to_owned(),
            all => format!("{subject}, and {} more", all - 1),
        };
        Ok(match &messages[..] {
            _ if !squash => format!("Merge: {title}"),
            [only] => only.clone(),
            all => format!(
                "{title}\n\n{}",
                all.iter().map(|message| format!("* {}\n", message.trim())).collect::<Vec<_>>().join("\n")
            ),
        })
    }

    /// Removes those branches of these runs that `result` holds, itself among them. Returns them, and the rest.
    pub fn remove_branches_within(&self, result: &str, runs: &[RunId]) -> anyhow::Result<(Vec<String>, Vec<String>)> {
        let tip = self.git.run(&["rev-parse", &format!("refs/heads/{result}")])?;
        let own = runs.iter().map(|run| format!("refs/heads/{}", names::branch(run, None)));
        let patterns: Vec<String> = own.flat_map(|own| [format!("{own}-*"), own]).collect();
        let mut list = vec!["for-each-ref", "--format=%(refname:lstrip=2)"];
        list.extend(patterns.iter().map(String::as_str));
        let branches = self.git.run(&list)?;
        let is_removed = |branch: &String| {
            self.git.run(&["merge-base", "--is-ancestor", &format!("refs/heads/{branch}"), &tip]).is_ok()
                && self.git.run(&["branch", "--quiet", "-D", branch]).is_ok()
        };
        Ok(branches.lines().map(String::from).partition(is_removed))
    }
}
