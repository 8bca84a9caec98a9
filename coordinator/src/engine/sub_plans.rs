//! What a sub-plan's units are given by their parent, and what they give back to it.

use fanwave_blobs::Artifact;
use fanwave_core::{Part, Run, TaskId};
use fanwave_plan::{SubPlan, UnitId, names};
use fanwave_proto::v1;
use fanwave_proto::v1::input::Role;

use super::assign::input;
use super::{Assigner, RunData};

/// Where the standard outputs of a sub-plan's last units are staged, to be joined.
const PARTS: &str = "fanwave-parts";

impl RunData {
    /// One of the sources that a unit sent with its sub-plan.
    pub fn sent_by(&self, run: &Run, parent: UnitId, key: &str) -> Option<Artifact> {
        let position = run.sub_plan(parent)?.position(key)?;
        self.product(run, TaskId { unit: parent, part: Part::Whole })?.results.get(position).copied()
    }

    /// The bundle of what a writer had changed when it answered with a sub-plan.
    pub fn changes_before_sub_plan(&self, run: &Run, unit: UnitId) -> Option<Artifact> {
        run.sub_plan(unit).filter(|_| run.plan[unit].yields_changes())?;
        self.product(run, TaskId { unit, part: Part::Whole })?.results.last().copied()
    }
}

impl Assigner<'_> {
    pub(super) fn source(self, unit: UnitId, key: &str) -> Option<Artifact> {
        match self.run.plan[unit].parent() {
            Some(parent) => self.data.sent_by(self.run, parent, key),
            None => self.data.sources.get(key).copied(),
        }
    }

    /// The items of a unit whose map lists them.
    pub(super) fn item_list(self, unit: UnitId) -> Option<Artifact> {
        match &self.run.plan[unit].graft {
            Some(graft) => self.source(unit, &SubPlan::items_key(&graft.name)),
            None => self.data.row.item_lists.get(&unit).copied().map(Artifact::bytes),
        }
    }

    /// The bundles that a task's worktree starts with, each with its writer.
    pub(super) fn changes_for(self, task: TaskId) -> Vec<(UnitId, Artifact)> {
        let plan = &self.run.plan;
        let of = |writers: Vec<UnitId>| {
            writers.into_iter().filter_map(|writer| Some((writer, self.data.changes(self.run, writer)?)))
        };
        if task.part == Part::Judge && plan[task.unit].yields_changes() {
            return of(vec![task.unit]).collect();
        }
        let mut changes = Vec::new();
        for unit in [task.unit].into_iter().chain(plan.ancestors(task.unit)) {
            // What a writer had made by the time of its sub-plan holds all that came before it.
            if let Some(bundle) = self.data.changes_before_sub_plan(self.run, unit) {
                changes.push((unit, bundle));
                break;
            }
            changes.extend(of(plan.writers_before(unit)));
        }
        changes.extend(of(self.run.children(task.unit).collect()));
        changes
    }

    pub(super) fn made_by_children(self, parent: UnitId) -> Vec<v1::Input> {
        let plan = &self.run.plan;
        let outputs = self
            .run
            .children(parent)
            .flat_map(|child| (0..plan[child].output_names().len()).map(move |slot| (child, slot)));
        let staged = outputs.filter(|&(child, slot)| plan.feeds_parent(child, slot as u32)).enumerate().filter_map(
            |(position, (child, slot))| {
                let own = plan[child]
                    .outputs
                    .get(slot)
                    .and_then(|made| plan[parent].outputs.iter().find(|own| names::same(own, made)));
                let name = own.map_or_else(|| format!("{PARTS}/{position:05}"), |own| names::staged(own).into());
                Some(v1::Input { name, ..input(Role::Judged, self.data.result(self.run, child, slot)?) })
            },
        );
        staged.collect()
    }

    /// The unit's own assignment, in which the sub-plan's results stand in for its `run`.
    pub(super) fn to_finish(self, unit: UnitId, mut own: v1::Assignment) -> v1::Assignment {
        let joins = own.outputs.is_empty() && !self.made_by_children(unit).is_empty();
        own.run =
            if joins { vec!["sh".into(), "-c".into(), format!("cat \"$FANWAVE_IO\"/{PARTS}/*")] } else { Vec::new() };
        if own.check.is_empty() {
            (own.setup, own.cleanup) = Default::default();
        }
        own
    }
}
