//! The critical path: the chain of units that a run has waited for, or is expected to.

use fanwave_plan::{Micros, UnitId};

use super::outlook::Underway;
use super::{Run, Task, TaskState, UnitState};
use crate::lab::LabSize;

/// Each unit follows the one that it waited for last: a dependency, an invalidator, or the unit whose sub-plan it is in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chain {
    units: Vec<UnitId>,
    length: Micros,
}

impl Chain {
    pub fn units(&self) -> &[UnitId] {
        &self.units
    }

    /// How long its units run, without their waits.
    pub fn length(&self) -> Micros {
        self.length
    }
}

impl Run {
    /// The chain that ends with the unit that ended last.
    pub fn actual_path(&self) -> Chain {
        let units = self.settled().last().map_or_else(Vec::new, |&last| self.path_to(self.last_within(last)));
        Chain { length: self.time_on(&units), units }
    }

    /// The task by which a unit is on a path: its last batch to complete, or else the one that did its work.
    pub fn deciding_task(&self, unit: UnitId) -> Task {
        self.last_completed_batch(unit).unwrap_or_else(|| self.tasks.own(unit).clone())
    }

    /// A unit whose items were cut short has no end of its own, so its last batch's stands for that.
    pub fn last_end_in(&self, unit: UnitId) -> Micros {
        self.last_task(unit).ended.max(self.deciding_task(unit).ended)
    }

    /// The first unit of a path that has yet to end. A sub-plan's units stand for their parent.
    pub fn front_of(&self, path: &Chain) -> Option<UnitId> {
        let mut open = path.units.iter().copied().filter(|&unit| !self.unit_state(unit).is_final());
        let is_only_waiting = |unit| self.has_sub_plan(unit) && self.last_task(unit).state == TaskState::Blocked;
        open.find(|&unit| !is_only_waiting(unit) && !self.is_in_review(unit))
    }

    /// For a live run without a forecast: what has run, and then the longest chain that is left.
    pub(crate) fn longest_path(&self, running: &[Underway], lab: LabSize, now: Micros) -> Chain {
        let Some((left, front)) = self.front(running, lab) else { return self.actual_path() };
        let mut units = self.path_to(front);
        let is_running = matches!(self.last_task(front).state, TaskState::Running(_)) || self.items(front).is_some();
        let started = self.unit_started(front).filter(|_| is_running);
        let so_far = started.map_or(Micros::ZERO, |started| self.elapsed(now) - started);
        let length = self.time_on(&units[..units.len() - 1]) + so_far + left;
        units.extend(std::iter::successors(self.longest_reader(front), |&unit| self.longest_reader(unit)));
        Chain { units, length }
    }

    /// It passes over a reader that a failure has blocked.
    fn longest_reader(&self, unit: UnitId) -> Option<UnitId> {
        let has_failed = |dep: &UnitId| matches!(self.unit_state(*dep), UnitState::Failed | UnitState::Cancelled);
        let readers = self.plan.readers(unit).iter().copied();
        let able = readers.filter(|&reader| !self.plan[reader].deps.iter().any(has_failed));
        able.max_by_key(|&reader| self.tail(reader)).or_else(|| self.longest_reader(self.plan[unit].parent()?))
    }

    fn path_to(&self, last: UnitId) -> Vec<UnitId> {
        let mut path: Vec<_> = std::iter::successors(Some(last), |&unit| self.waited_for_last(unit)).collect();
        path.reverse();
        path
    }

    fn waited_for_last(&self, unit: UnitId) -> Option<UnitId> {
        let invalidators = self.gates(unit).flat_map(|gate| self.holds.last_invalidators_at(gate));
        let awaited = invalidators.chain(self.plan[unit].deps.iter().copied());
        let last = awaited.max_by_key(|&other| self.end_of(other));
        let came_later = |&parent: &UnitId| last.is_none_or(|last| self.end_of(last) <= self.tasks.own(parent).ended);
        let parent = self.plan[unit].parent().filter(|_| self.plan[unit].deps.is_empty()).filter(came_later);
        parent.or_else(|| last.map(|last| self.last_within(last)))
    }

    /// The unit itself, or the unit of its sub-plan that ended last.
    fn last_within(&self, unit: UnitId) -> UnitId {
        let ended = self.children(unit).filter(|&child| self.last_task(child).ended > Micros::ZERO);
        ended.max_by_key(|&child| self.last_task(child).ended).map_or(unit, |child| self.last_within(child))
    }

    fn end_of(&self, unit: UnitId) -> Micros {
        let has_ended = self.unit_state(unit).is_final() || self.is_in_review(unit);
        if has_ended { self.last_task(unit).ended } else { Micros::NEVER }
    }

    /// Where streamed units overlap, that counts once.
    fn time_on(&self, path: &[UnitId]) -> Micros {
        let mut total = Micros::ZERO;
        let mut counted_until = Micros::ZERO;
        for &unit in path {
            let Some(started) = self.unit_started(unit) else { continue };
            let ended = self.tasks.own(unit).ended;
            total += ended - started.max(counted_until).min(ended);
            counted_until = counted_until.max(ended);
        }
        total
    }
}
