//! Starting a unit on outputs that are produced and not yet safe. None of this is journaled, and
//! nothing is recorded of such a unit until its dependencies have completed.

use fanwave_plan::{Micros, UnitId};
use foldhash::{HashMap, HashSet};

use super::graph::Mark;
use super::{Run, TaskState, UnitState, Wait};
use crate::{Part, TaskId, Yield};

#[derive(Clone, Default)]
pub(super) struct Early {
    /// The results that readers may start on.
    offered: HashMap<UnitId, Mark>,
    /// For each of those readers, how many of its dependencies have such a result.
    offers: HashMap<UnitId, u32>,
    /// The readers that have been made ready on them.
    opened: HashSet<UnitId>,
}

impl Run {
    pub fn is_early(&self, task: TaskId) -> bool {
        self.early.opened.contains(&task.unit)
    }

    /// Only a plain command can be taken back without a trace, and without a cost.
    fn may_start_early(&self, id: UnitId) -> bool {
        let unit = &self.plan[id];
        let is_plain = unit.run.is_some() && !unit.split && unit.tree.is_none() && unit.graft.is_none();
        is_plain
            && unit.settings.checkpoint.is_none()
            && !unit.starts_once()
            && !self.needs_approval(id)
            && !self.may_reuse(TaskId::new(id, Part::Whole))
    }

    /// Lets the unit's readers start on a result that has not been recorded. Says whether any may.
    pub(crate) fn offer_early(&mut self, task: TaskId, result: Yield, at: Micros) -> bool {
        let plan = self.plan.clone();
        let readers = plan.readers(task.unit);
        let may_be_judged = plan[task.unit].settings.verify.is_some() || plan.reviewer_of(task.unit).is_some();
        if !self.is_last(task) || may_be_judged || !readers.iter().any(|&reader| self.may_start_early(reader)) {
            return false;
        }
        self.early.offered.insert(task.unit, Mark::of(task, result.fingerprint));
        self.tasks.note_ended(task, at);
        for &reader in readers {
            *self.early.offers.entry(reader).or_default() += 1;
            self.open_if_all_is_offered(reader, at);
        }
        true
    }

    pub(super) fn open_if_all_is_offered(&mut self, unit: UnitId, at: Micros) {
        let task = TaskId::new(unit, Part::Whole);
        if self.early.offers.get(&unit) == Some(&self.graph.waiting(unit))
            && self.state_of(task) == Some(TaskState::Blocked)
            && self.may_start_early(unit)
        {
            self.early.opened.insert(unit);
            self.make_ready(task, at);
        }
    }

    /// The result has been recorded, or is lost. Returns the readers that were made ready on it.
    pub(crate) fn withdraw_offer(&mut self, task: TaskId) -> Vec<UnitId> {
        if self.early.offered.is_empty() || !self.is_last(task) || self.early.offered.remove(&task.unit).is_none() {
            return Vec::new();
        }
        let readers = self.plan.readers(task.unit);
        for reader in readers {
            let left = self.early.offers.remove(reader).expect("each reader had the offer") - 1;
            self.early.offers.extend((left > 0).then_some((*reader, left)));
        }
        readers.iter().copied().filter(|reader| self.early.opened.contains(reader)).collect()
    }

    /// Opens a unit whose dependencies have all completed, unless it is open already.
    pub(super) fn open_or_confirm(&mut self, unit: UnitId, at: Micros) {
        if self.early.opened.remove(&unit) {
            self.tasks.note_ready(TaskId::new(unit, Part::Whole), at);
        } else {
            self.open_unit(unit, at);
        }
    }

    /// Takes back a start that the journal knows nothing of.
    pub(crate) fn forget_attempt(&mut self, task: TaskId) {
        self.tasks.forget_placement(task);
        self.set_task(task, if self.wants(task) { TaskState::Ready(Wait::Admission) } else { TaskState::Cancelled });
    }

    /// What the unit was made ready on is lost. It must have no attempt.
    pub(crate) fn block_again(&mut self, unit: UnitId) {
        let task = TaskId::new(unit, Part::Whole);
        self.early.opened.remove(&unit);
        self.tasks.forget_placement(task);
        self.set_task(task, if self.wants(task) { TaskState::Blocked } else { TaskState::Cancelled });
    }

    pub(crate) fn incomplete_deps(&self, unit: UnitId) -> impl Iterator<Item = UnitId> {
        self.plan[unit]
            .deps
            .iter()
            .copied()
            .filter(|&dep| self.unit_state(dep) != UnitState::Completed && !self.is_in_review(dep))
    }

    /// Stands for the results of the unit's dependencies, whether or not those have been recorded.
    pub(super) fn inputs_of(&self, unit: UnitId) -> Mark {
        let recorded = self.graph.inputs(unit);
        if !self.early.opened.contains(&unit) {
            return recorded;
        }
        self.plan[unit]
            .deps
            .iter()
            .filter_map(|dep| self.early.offered.get(dep))
            .fold(recorded, |sum, mark| sum.and(*mark))
    }

    /// Whether nothing needs the task's outputs once its readers have their results. A judge of a
    /// reader would, and so would the run's owner if any of them is a result.
    pub(crate) fn is_needed_only_by_readers(&self, task: TaskId) -> bool {
        self.is_last(task)
            && self.early.offered.contains_key(&task.unit)
            && self.plan.results(task.unit).next().is_none()
            && self.plan.readers(task.unit).iter().all(|&reader| self.plan[reader].settings.verify.is_none())
    }

    pub(super) fn has_its_inputs(&self, unit: UnitId) -> bool {
        let is_offered = |dep| self.early.opened.contains(&unit) && self.early.offered.contains_key(&dep);
        self.incomplete_deps(unit).all(|dep| is_offered(dep) || self.plan.streams_from(unit, dep))
    }
}
