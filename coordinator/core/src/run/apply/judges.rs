//! A unit whose result goes to a judge is not complete until the judge has passed it.

use fanwave_plan::{Micros, UnitId};

use super::Mark;
use crate::{Failure, FailureKind, Part, Run, Setback, TaskId};

impl Run {
    pub(super) fn send_to_judge(&mut self, unit: UnitId, result: Mark, at: Micros) {
        let judge = TaskId::new(unit, Part::Judge);
        self.graph.refer_to_judge(unit, result);
        if self.tasks.get(judge).is_none() {
            self.tasks.add(judge);
        }
        self.make_ready(judge, at);
    }

    /// A result that the judge turns down is made again, if the unit has retries left.
    pub(super) fn judge_failed(&mut self, unit: UnitId, failure: Failure, at: Micros) {
        let last = self.last_task(unit).id;
        let has_retries = self.repeats(last).retries < self.plan[unit].settings.retries;
        if failure.kind == FailureKind::Judge && last.part == Part::Whole && !self.starts_once(last) && has_retries {
            self.setbacks.forget_failure(TaskId::new(unit, Part::Judge));
            self.setbacks.note_error(last, &failure.message);
            self.go_again(last, Setback::Failed(failure), at);
        } else {
            self.fail(last, failure, at);
        }
    }
}
