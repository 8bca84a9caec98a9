//! A unit whose result goes to a judge is not complete until the judge has passed it.

use fanwave_plan::{Micros, UnitId, Wants};

use super::{Demand, Run, Slot, Task, TaskState, UnitState};
use crate::{Failure, FailureKind, Lab, Part, TaskId, WorkerSpec};

#[derive(Clone, Default)]
pub(crate) struct Judging {
    pub slot: Option<Slot>,
    /// Stands for the result that is being judged.
    pub mark: u64,
}

impl Run {
    pub(crate) fn has_judge_for(&self, unit: UnitId, lab: &Lab) -> bool {
        self.is_to_be_judged(unit, lab.iter().map(|(_, worker)| worker.spec()))
    }

    /// The lab's judges decide whether a `verify` is judged. `--agent` only decides by whom.
    fn is_to_be_judged<'a>(&self, unit: UnitId, mut lab: impl Iterator<Item = &'a WorkerSpec>) -> bool {
        if self.plan[unit].settings.verify.is_none() {
            return false;
        }
        let task = TaskId { unit, part: Part::Judge };
        let open = self.open_demand(task);
        let unbound = Demand { wants: open.wants.clone().map(|wants| Wants { agent: None, ..wants }), ..open };
        lab.any(|spec| self.offers(task, &unbound, spec).next().is_some())
    }

    /// Why the runner that `--agent` names cannot take the place of the lab's judge, if it cannot.
    pub(super) fn judge_misfit(&self, unit: UnitId, lab: &[WorkerSpec]) -> Option<String> {
        let agent = self.options.agent.as_ref().filter(|_| !self.options.wait_for_workers)?;
        if !self.is_to_be_judged(unit, lab.iter()) {
            return None;
        }
        let task = TaskId { unit, part: Part::Judge };
        let why = self.model_misfit(task, &self.open_demand(task), lab)?;
        Some(format!("its `verify` is for a judge, which --agent says is {agent}, and {why}"))
    }

    pub fn judge_of(&self, unit: UnitId) -> Option<&Task> {
        Some(&self.tasks[self.judged.get(&unit)?.slot? as usize])
    }

    pub fn goes_to_judge(&self, unit: UnitId) -> bool {
        self.judged.contains_key(&unit)
    }

    /// Whether a judge found the unit's `verify` to hold.
    pub fn is_verified(&self, unit: UnitId) -> bool {
        self.judge_of(unit).is_some_and(|judge| judge.state == TaskState::Completed)
    }

    pub(super) fn send_to_judge(&mut self, unit: UnitId, mark: u64, at: Micros) {
        let slot = self.judged[&unit].slot.unwrap_or_else(|| self.append(unit, Part::Judge));
        self.judged.insert(unit, Judging { slot: Some(slot), mark });
        self.make_ready(slot, at);
    }

    pub(super) fn judge_passed(&mut self, unit: UnitId, at: Micros) {
        let last = self.last_slot(unit);
        self.tasks[last as usize].ended = at;
        self.release_readers(unit, self.judged[&unit].mark, at);
    }

    /// A result that the judge turns down is made again, if the unit has retries left.
    pub(super) fn judge_failed(&mut self, unit: UnitId, failure: Failure, at: Micros) {
        let (slot, last) = (self.last_slot(unit), self.last_task(unit));
        let may_retry = last.id.part == Part::Whole
            && !self.starts_once(last.id)
            && last.retries_used < self.plan[unit].settings.retries;
        if failure.kind == FailureKind::Judge && may_retry {
            self.failures.remove(&TaskId { unit, part: Part::Judge });
            let task = &mut self.tasks[slot as usize];
            (task.retries_used, task.looked_up, task.reused) = (task.retries_used + 1, true, false);
            self.last_errors.insert(task.id, failure.message.clone());
            self.go_again(slot, crate::Setback::Failed(failure), at);
        } else {
            self.fail(slot, failure, at);
        }
    }

    /// The unit's state once its whole task or its join has completed.
    pub(super) fn state_after_last(&self, unit: UnitId) -> UnitState {
        match self.judged.contains_key(&unit) {
            true if self.stopping.is_some() || self.units[unit.index()].abandoned => UnitState::Cancelled,
            true => UnitState::InProgress,
            false => UnitState::Completed,
        }
    }
}
