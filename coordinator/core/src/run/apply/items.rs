//! The end of a batch. One that fails is halved and run again until the items at fault stand alone,
//! so that one bad item is named by its index and costs the unit no others.

use fanwave_plan::{Micros, UnitId};

use super::Mark;
use crate::run::items::Listing;
use crate::{Failure, FailureKind, Part, Run, TaskId, TaskState};

impl Run {
    pub(super) fn take_list(&mut self, unit: UnitId, listed: u32, list: Mark, at: Micros) {
        let total = self.within_limit(listed);
        self.items.note_listed(unit, total, list, at);
        self.expect_items(unit, total);
        let settings = &self.plan[unit].settings;
        if settings.reuses_by_value && settings.batch > 1 && total > 1 && self.may_reuse(TaskId::new(unit, Part::List))
        {
            self.items.set_listing(unit, Listing::Undivided);
            self.questions.raise(unit);
        } else {
            self.items.divide(unit, Vec::new());
            self.join_or_give_up(unit, at);
        }
    }

    pub(super) fn drop_item(&mut self, batch: TaskId, at: Micros) {
        self.set_task(batch, TaskState::Cancelled);
        self.items.note_dropped(batch.unit);
        self.ranks.note_done(self.work_of(batch));
        self.join_or_give_up(batch.unit, at);
    }

    pub(super) fn give_up(&mut self, unit: UnitId, failure: Failure, at: Micros) {
        self.fail(TaskId::new(unit, Part::Join), failure, at);
        self.withdraw_unit(unit);
    }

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
        self.tell_streamed_readers(unit);
        let items = *self.items(unit).expect("the unit has a list");
        let join = TaskId::new(unit, Part::Join);
        let settings = &self.plan[unit].settings;
        let failed = u64::from(items.failed);
        let has_all_ended = items.ended() == items.total && self.items.listing(unit) == Some(Listing::Whole);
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
                message += &format!("; {}: {}", self.name_of(*task), first.message);
            }
            self.give_up(unit, Failure::new(FailureKind::Items, message), at);
        } else if has_all_ended {
            self.make_ready(join, at);
        }
    }
}
