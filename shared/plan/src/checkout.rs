//! Binding a plan to a repository: which units work in a worktree, and the merge of their changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use crate::{GpuNeed, Importance, Name, Needs, Plan, Settings, Shape, ShapeRule, Tree, Unit, UnitId, Worktree, names};

/// The submitter's repository as a run has it. It is stored with the run's sources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkout {
    /// Each spelling of its folder on the submitter's machine.
    pub roots: Vec<String>,
    /// The commit that was checked out.
    pub head: String,
    /// `head`, or a commit on it with the uncommitted changes.
    pub base: String,
    /// Each writer's `paths`, relative to the root.
    pub writers: BTreeMap<Name, Vec<Name>>,
    /// `base` holds work of earlier runs, which must arrive as a branch even if this run has no writer.
    #[serde(default)]
    pub takes_up_work: bool,
    /// Stands for the ignored files that each worktree is given. Empty if there are none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub copied: String,
}

impl Checkout {
    /// `text` with paths in the repository made relative, as a worktree is somewhere else.
    pub fn relative(&self, text: &str) -> String {
        self.roots.iter().fold(text.to_owned(), |text, root| {
            let (mut out, mut from) = (String::new(), 0);
            for at in mentions(&text, root) {
                let rest = &text[at + root.len()..];
                let is_inside = rest.strip_prefix('/').is_some_and(|rest| rest.starts_with(continues_name));
                out.extend([&text[from..at], if is_inside { "" } else { "." }]);
                from = at + root.len() + usize::from(is_inside);
            }
            out + &text[from..]
        })
    }

    pub fn is_mentioned_in(&self, text: &str) -> bool {
        self.roots.iter().any(|root| mentions(text, root).next().is_some())
    }
}

fn continues_name(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '-' | '.')
}

/// Where `text` names the folder `root`, and not another whose path merely holds those letters.
fn mentions<'a>(text: &'a str, root: &'a str) -> impl Iterator<Item = usize> + 'a {
    text.match_indices(root).map(|(at, _)| at).filter(move |&at| {
        let after = text[at + root.len()..].trim_start_matches('.');
        !after.starts_with(continues_name) && !text[..at].ends_with(char::is_alphanumeric)
    })
}

impl Unit {
    /// Whether its results include a bundle of commits.
    pub fn yields_changes(&self) -> bool {
        matches!(self.tree.as_deref(), Some(Tree::Writes(_) | Tree::Merges))
    }

    pub(crate) fn write_in_worktree(&mut self, paths: Vec<Name>) {
        (self.tree, self.paths, self.split) = (Some(Box::new(Tree::Writes(paths))), Box::default(), false);
    }

    pub fn is_merge(&self) -> bool {
        matches!(self.tree.as_deref(), Some(Tree::Merges))
    }
}

impl Plan {
    /// Gives a worktree to each writer and each unit downstream of one, and adds the merge.
    pub fn bind(&mut self, checkout: &Checkout) {
        let mut writers = Vec::new();
        for id in self.order().to_vec() {
            let follows_writer = self[id].deps.iter().any(|&dep| self[dep].tree.is_some());
            let unit = &mut self.units[id.index()];
            let whole = || (unit.settings.worktree == Some(Worktree::Write)).then(|| vec![names::WHOLE_FOLDER.into()]);
            if let Some(paths) = checkout.writers.get(&unit.id).cloned().or_else(whole) {
                unit.write_in_worktree(paths);
                writers.push(id);
            } else if follows_writer || unit.settings.worktree.is_some() {
                unit.tree = Some(Box::new(Tree::Reads));
            }
        }
        if !writers.is_empty() || checkout.takes_up_work {
            self.push(self.merge_of(writers));
        }
    }

    /// It runs the writers' checks one after another, so it needs the most that any of them does.
    fn merge_of(&self, writers: Vec<UnitId>) -> Unit {
        let settings = || writers.iter().map(|&writer| &self[writer].settings);
        let mut needs = Needs::default();
        for checked in settings().filter(|settings| settings.check.is_some()) {
            needs.resources = needs.resources.zip(checked.needs.resources, u64::max);
            needs.gpu = if needs.gpu == GpuNeed::None { checked.needs.gpu } else { needs.gpu };
        }
        let commands = writers.iter().map(|&writer| &self[writer]).filter(|unit| unit.run.is_some());
        let checked = commands.filter(|unit| unit.settings.check.is_some());
        needs.capabilities = checked.flat_map(|unit| unit.settings.needs.capabilities.clone()).collect();
        let environments =
            settings().filter(|settings| settings.check.is_some()).flat_map(|settings| &settings.environment);
        needs.capabilities.extend(environments.filter_map(|environment| environment.capability()).map(String::from));
        needs.capabilities.sort_unstable();
        needs.capabilities.dedup();
        let taken: HashSet<&str> = self.units.iter().map(|unit| unit.id.as_str()).collect();
        let id = (1..).map(|number| if number == 1 { "merge".to_owned() } else { format!("merge-{number}") });
        let local_only = settings().any(|settings| settings.local_only);
        let mut reviews: Vec<UnitId> = writers.iter().filter_map(|&writer| self.reviewer_of(writer)).collect();
        reviews.sort_unstable();
        reviews.dedup();

        let deps = [&writers[..], &reviews].concat();
        Unit {
            id: id.into_iter().find(|id| !taken.contains(id.as_str())).expect("the plan is finite").into(),
            run: None,
            declared_inputs: 0,
            inputs: Some(Box::default()),
            outputs: Box::default(),
            paths: Box::default(),
            minutes: writers.iter().all(|&writer| self[writer].minutes.is_some()).then_some(0.0),
            settings: Arc::new(Settings {
                needs,
                local_only,
                states_cpu: true,
                batch: 1,
                ..self.tool_limits_of(&writers)
            }),
            wave: deps.iter().map(|&dep| self[dep].wave + 1).max().unwrap_or(0),
            importance: Importance::High,
            shape: Shape::SplitWorktrees,
            shape_rule: ShapeRule::Writers,
            split: false,
            tree: Some(Box::new(Tree::Merges)),
            graft: None,
            stream: None,
            deps: deps.into(),
        }
    }

    /// An agent that resolves their conflict may use only what each of them might.
    fn tool_limits_of(&self, writers: &[UnitId]) -> Settings {
        let mut limits = Settings::default();
        writers.iter().for_each(|&writer| limits.take_tool_limits_of(&self[writer].settings));
        limits.tools_denied.sort_unstable();
        limits.tools_denied.dedup();
        limits
    }

    /// The writers of a merge. Its other dependencies are their reviews.
    pub fn merged_by(&self, merge: UnitId) -> impl Iterator<Item = UnitId> {
        let deps = if self[merge].is_merge() { &self[merge].deps[..] } else { &[] };
        deps.iter().copied().filter(|&dep| self[dep].yields_changes())
    }

    /// The nearest writers upstream. Each one's changes include those of the writers before it.
    pub fn writers_before(&self, unit: UnitId) -> Vec<UnitId> {
        let (mut seen, mut writers, mut open) = (HashSet::default(), Vec::new(), vec![unit]);
        while let Some(next) = open.pop() {
            for &dep in self[next].deps.iter().filter(|&&dep| self[dep].tree.is_some() && seen.insert(dep)) {
                if self[dep].yields_changes() { writers.push(dep) } else { open.push(dep) }
            }
        }
        writers.sort_unstable();
        writers
    }

    /// Whether a `local_only` writer's changes are needed on no other machine.
    pub fn changes_stay_with_submitter(&self, writer: UnitId) -> bool {
        let (mut seen, mut open) = (HashSet::default(), vec![writer]);
        while let Some(unit) = open.pop() {
            if !self[unit].settings.local_only {
                return false;
            }
            open.extend(
                self.readers(unit).iter().copied().chain(self[unit].parent()).filter(|&reader| seen.insert(reader)),
            );
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_in_the_repository_become_relative() {
        let checkout = Checkout { roots: vec!["/src/app".into()], ..Checkout::default() };
        let text = "edit /src/app/lib.rs in /src/app, not /src/app-old or /mnt/src/app; see /src/app/";
        assert_eq!(checkout.relative(text), "edit lib.rs in ., not /src/app-old or /mnt/src/app; see ./");
        assert!(checkout.is_mentioned_in("cd '/src/app'") && !checkout.is_mentioned_in("cd /src/app.bak"));
    }
}
