//! What a sub-plan's units are given by their parent, and what they give back to it.

use fanwave_blobs::{Artifact, Digest};
use fanwave_core::{Part, TaskId};
use fanwave_plan::{UnitId, names};
use fanwave_proto::{Sources, v1};

use super::Assigner;
use crate::input::Input;

/// Where the standard outputs of a sub-plan's last units are staged, to be joined.
const PARTS: &str = "fanwave-parts";

impl<'a> Assigner<'a> {
    /// What came with the map that the unit is written in.
    fn sources_of(self, unit: UnitId) -> Option<&'a Sources> {
        match self.run.plan()[unit].parent() {
            Some(parent) => Some(&self.data.sub_plan(parent)?.sources),
            None => Some(&self.data.sent().sources),
        }
    }

    pub(super) fn source(self, unit: UnitId, key: &str) -> Option<Artifact> {
        self.sources_of(unit)?.files.get(key).copied()
    }

    /// The items of a unit whose map lists them.
    pub(super) fn item_list(self, unit: UnitId) -> Option<Digest> {
        match &self.run.plan()[unit].graft {
            Some(graft) => self.sources_of(unit)?.item_lists.get(&graft.name).copied(),
            None => self.data.sent().row.item_lists.get(&unit).copied(),
        }
    }

    /// The bundles that a task's worktree starts with, each with its writer.
    pub(super) fn changes_for(self, task: TaskId) -> Vec<(UnitId, Digest)> {
        let plan = self.run.plan();
        let of = |writers: Vec<UnitId>| {
            writers.into_iter().filter_map(|writer| Some((writer, self.data.changes(self.run, writer)?)))
        };
        if task.part == Part::Judge && plan[task.unit].yields_changes() {
            return of(vec![task.unit]).collect();
        }
        // A whole task comes before its own sub-plan.
        let follows_sub_plan = |unit: UnitId| unit != task.unit || task.part != Part::Whole;
        let mut changes = Vec::new();
        for unit in [task.unit].into_iter().chain(plan.ancestors(task.unit)) {
            // What a writer had made by the time of its sub-plan holds all that came before it.
            if let Some(bundle) =
                self.data.sub_plan(unit).filter(|_| follows_sub_plan(unit)).and_then(|sub_plan| sub_plan.changes)
            {
                changes.push((unit, bundle));
                break;
            }
            changes.extend(of(plan.writers_before(unit)));
        }
        if follows_sub_plan(task.unit) {
            changes.extend(of(self.run.children(task.unit).collect()));
        }
        changes
    }

    pub(super) fn made_by_children(self, parent: UnitId) -> Vec<Input> {
        let plan = self.run.plan();
        let outputs = self
            .run
            .children(parent)
            .flat_map(|child| (0..plan[child].output_names().len()).map(move |index| (child, index)));
        let staged = outputs.filter(|&(child, index)| plan.feeds_parent(child, index as u32)).enumerate().filter_map(
            |(position, (child, index))| {
                let own = plan[child]
                    .outputs
                    .get(index)
                    .and_then(|made| plan[parent].outputs.iter().find(|own| names::same(own, made)));
                let name = own.map_or_else(|| format!("{PARTS}/{position:05}"), |own| names::staged(own).into());
                Some(Input::to_check(name, self.data.output(self.run, child, index)?))
            },
        );
        staged.collect()
    }

    /// The sub-plan's results stand in for the unit's `run`. Its `setup` and `cleanup` serve only its `check`.
    pub(super) fn finish_work(self, unit: UnitId, mut procedure: v1::Procedure) -> v1::FinishWork {
        let mut join_stdout = Vec::new();
        if procedure.outputs.is_empty() && !self.made_by_children(unit).is_empty() {
            join_stdout = vec!["sh".into(), "-c".into(), format!("cat \"$FANWAVE_IO\"/{PARTS}/*")];
        }
        if procedure.check.is_empty() {
            procedure.setup.clear();
            procedure.cleanup.clear();
        }
        v1::FinishWork { procedure: Some(procedure), join_stdout }
    }
}
