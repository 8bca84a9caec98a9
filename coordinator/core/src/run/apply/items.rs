//! The end of a batch. One that fails is halved and run again until the items at fault stand alone,
//! so that one bad item is named by its index and costs the unit no others.

use fanwave_plan::{Micros, UnitId};

use crate::{Failure, FailureKind, Part, Run, TaskId, TaskState};

impl Run {
    pub(super) fn halve(&mut self, batch: TaskId, at: Micros) {
        let Part::Batch { first, count } = batch.part else { return };
        self.set_task(batch, TaskState::Cancelled);
        self.tasks.remove(batch);
        self.items.note_halved(batch.unit);
        let half = count / 2;
        for part in [Part::Batch { first, count: half }, Part::Batch { first: first + half, count: count - half }] {
            self.add_ready(TaskId::new(batch.unit, part), at);
        }
    }

    pub(super) fn join_or_give_up(&mut self, unit: UnitId, at: Micros) {
        let items = *self.items(unit).expect("the unit has a list");
        let join = TaskId::new(unit, Part::Join);
        let settings = &self.plan[unit].settings;
        let failed = u64::from(items.failed);
        let has_all_ended = items.completed + items.failed == items.total;
        let gives_up = settings.max_failures.is_some_and(|most| failed >= most);
        if gives_up || (has_all_ended && failed > settings.allow_failures) {
            let mut message = format!("{failed} of {} items failed", items.total);
            if !has_all_ended {
                message += ", and max_failures stopped the rest";
            }
            if let Some(stop) = self.stopped_by_budget(unit) {
                message += &format!("; {}", stop.message);
            }
            if let Some((task, first)) = self.failures_of(unit).next() {
                message += &format!("; {}[{}]: {}", self.plan[unit].id, task.part.items().start, first.message);
            }
            self.fail(join, Failure::new(FailureKind::Items, message), at);
            self.withdraw_unit(unit);
        } else if has_all_ended {
            self.make_ready(join, at);
        }
    }
}
