//! Further attempts that are shown feedback: which task may have one, and what it is told.

use fanwave_plan::UnitId;

use super::{Exchange, Run, TaskState};
use crate::{Failure, FailureKind, Lab, Part, TaskId};

/// How many questions one unit may ask.
const QUESTIONS: usize = 5;
/// How many sessions an agent gets to resolve a merge.
const RESOLUTIONS: u32 = 2;

impl Run {
    /// How often the task has sent work back, or been sent back.
    pub fn rounds_of(&self, task: TaskId) -> u32 {
        self.repeats(task).rounds
    }

    /// Whether the failure of a review or a merge is met by another round.
    pub(crate) fn earns_a_round(&self, task: TaskId, failure: &Failure, lab: &Lab) -> bool {
        let unit = &self.plan[task.unit];
        if task.part != Part::Whole || self.starts_once(task) {
            false
        } else if unit.is_merge() {
            let is_an_agents = !failure.units.is_empty() || self.is_resolving(task);
            is_an_agents
                && failure.kind == FailureKind::Merge
                && self.rounds_of(task) < RESOLUTIONS
                && self.has_resolver(task, lab)
        } else {
            failure.kind == FailureKind::Verdict
                && self.rounds_of(task) < unit.settings.rounds
                && self.faulted_by(task.unit, failure).next().is_some()
        }
    }

    /// The units that a review's no is about, and that could act on it.
    pub(super) fn faulted_by(&self, review: UnitId, no: &Failure) -> impl Iterator<Item = UnitId> {
        let plan = self.plan();
        plan.reviewed_by(review).filter(|&unit| plan[unit].takes_feedback() && no.units.contains(&plan[unit].id))
    }

    /// Whether it is a merge that has met a conflict, and so goes to an agent.
    pub(super) fn is_resolving(&self, task: TaskId) -> bool {
        self.plan[task.unit].is_merge() && self.rounds_of(task) > 0
    }

    fn has_resolver(&self, merge: TaskId, lab: &Lab) -> bool {
        let resolver = self.resolver();
        let open = Self::open_demand(resolver, &self.demands, merge);
        self.plan.units.iter().any(|unit| unit.is_model())
            && lab.iter().any(|(_, worker)| {
                worker.is_connected() && resolver.offers(merge, &open, worker.spec()).next().is_some()
            })
    }

    /// Whether its result is made, and waits for its review's yes.
    pub fn is_in_review(&self, unit: UnitId) -> bool {
        self.graph.is_in_review(unit)
    }

    pub fn may_ask(&self, task: TaskId) -> bool {
        let can_wait = task.part == Part::Whole && self.plan[task.unit].takes_feedback();
        can_wait && self.exchanges_of(task).len() < QUESTIONS
    }

    /// The questions that the task has asked, in order.
    pub fn exchanges_of(&self, task: TaskId) -> &[Exchange] {
        self.setbacks.exchanges_of(task)
    }

    /// What the task waits to be told.
    pub fn question_of(&self, task: TaskId) -> Option<&str> {
        let last = self.exchanges_of(task).last().filter(|last| last.answer.is_none())?;
        matches!(self.state_of(task)?, TaskState::Ready(_)).then_some(&last.question)
    }

    /// The first unit that waits for an answer, with its question.
    pub fn first_question(&self) -> Option<(UnitId, &str)> {
        self.setbacks.askers().find_map(|task| Some((task.unit, self.question_of(task)?)))
    }
}
