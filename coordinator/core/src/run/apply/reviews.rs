//! A reviewed unit is not complete until its review has ended. Until then the review may send it back.

use fanwave_plan::{Micros, UnitId};

use crate::{Failure, Part, Run, Setback, TaskId, TaskState, UnitState};

impl Run {
    /// The review waits again, for the units that its no is about.
    pub(super) fn send_back(&mut self, review: TaskId, no: &Failure, at: Micros) {
        let plan = self.plan.clone();
        let ended = &self.tasks[review];
        self.setbacks.add(review, Setback::SentBack(no.clone()), ended.placement.as_ref(), ended.ended);
        self.set_task(review, TaskState::Blocked);
        let reasons = Failure::new(no.kind, format!("sent back by {}: {}", plan[review.unit].id, no.message));
        for unit in self.faulted_by(review.unit, no).collect::<Vec<_>>() {
            let task = TaskId::new(unit, Part::Whole);
            self.graph.take_back(unit, plan.readers(unit));
            self.setbacks.note_error(task, &reasons.message);
            self.go_again(task, Setback::SentBack(reasons.clone()), at);
        }
    }

    /// Their own work stands whatever the review has said. Their readers wait for the review itself.
    pub(super) fn end_review(&mut self, reviewed: Vec<UnitId>) {
        for unit in reviewed {
            if self.graph.end_review(unit) {
                self.units.set(unit, self.plan[unit].wave, UnitState::Completed);
            }
        }
    }
}
