//! How a journal entry changes a run. Live entries and replayed ones take this same path.

mod items;
mod judges;
mod reviews;
mod streams;
mod sub_plans;

use fanwave_plan::{Micros, UnitId};

use super::graph::Mark;
use super::holds::Gate;
use super::items::Listing;
use super::{Run, RunState, TaskState, UnitState, Wait};
use crate::{Ending, Entry, Failure, FailureKind, Part, Placement, Record, Setback, TaskId, Yield};

impl Run {
    /// Fails if the entry names a task that the run does not have, as in a damaged journal.
    pub fn apply(&mut self, entry: &Entry) -> Result<(), TaskId> {
        let at = entry.at;
        if let Some(task) = entry.record.task()
            && self.items.listing(task.unit) == Some(Listing::Undivided)
            && matches!(task.part, Part::Batch { .. })
        {
            // Store formats 1 and 2 cut every list evenly, and have no record of that.
            self.items.divide(task.unit, Vec::new());
        }
        if let Some(task) = entry.record.task().filter(|&task| !self.open_through(task)) {
            return Err(task);
        }
        match &entry.record {
            Record::Started { task, placement } => self.start(*task, placement.clone()),
            Record::Ended { task, placement, ending } => self.end_attempt(*task, placement, ending, at),
            Record::Reused { task, result, family } => {
                self.models.note_author(*task, family.as_ref());
                self.tasks.note_reused(*task);
                self.complete(*task, *result, at);
            }
            Record::Halved { task } => self.halve(*task, at),
            Record::OverBudget { task } => self.fail(*task, self.stopped_by_budget(task.unit).ok_or(*task)?, at),
            Record::Cut { unit, starts } if self.items.listing(*unit) == Some(Listing::Undivided) => {
                self.items.divide(*unit, starts.clone())
            }
            Record::Arrived { unit, arrival } => {
                self.take_arrival(*unit, arrival, at).ok_or(TaskId::new(*unit, Part::List))?
            }
            Record::StreamFailed { unit, why } if self.is_growing(*unit) => {
                self.give_up(*unit, Failure::new(FailureKind::Items, why), at)
            }
            Record::Cut { unit, .. } | Record::StreamFailed { unit, .. } => return Err(TaskId::new(*unit, Part::List)),
            Record::Dropped { task } => self.drop_item(*task, at),
            Record::Checkpointed { task, checkpoint } => _ = self.checkpoints.insert(*task, *checkpoint),
            Record::Approved { unit } => self.approve(*unit, at),
            Record::Answered { task, text } => {
                self.setbacks.note_answer(*task, text);
                self.tasks.note_ready(*task, at);
                self.readmit(*task, Wait::Answer);
            }
            Record::Grafted { unit, sub_plan, exceeds } => {
                let whole = TaskId::new(*unit, Part::Whole);
                self.tasks.get(whole).ok_or(whole)?;
                self.graft(*unit, sub_plan, exceeds.clone());
            }
            Record::ToJudge { unit } => self.graph.refer_to_judge(*unit, Mark::default()),
            Record::Reserved { attempt, allowance } => self.accounts.reserve(*attempt, *allowance),
            Record::Moved { .. } => {}
            Record::Held { hold } => self.status.set_hold(*hold),
            Record::Prioritised { priority } => self.options.priority = *priority,
            Record::Cancelled => self.stop(RunState::Cancelled),
            Record::Finished => {
                self.block_unfinished_streams();
                self.end_review(self.graph.all_in_review());
                let counts = self.counts();
                self.status.end(counts[UnitState::Completed] == counts.total(), at);
            }
        }
        Ok(())
    }

    /// The one place where a task's state changes.
    pub(super) fn set_task(&mut self, task: TaskId, state: TaskState) {
        let before = self.tasks.set_state(task, state);
        if before == TaskState::Ready(Wait::Room) {
            self.dequeue(task);
        }
        match state {
            TaskState::Ready(Wait::Admission) => self.holds.add_unchecked(task),
            TaskState::Ready(Wait::Room) => self.enqueue(task),
            TaskState::Ready(_) | TaskState::Running(_) | TaskState::Blocked => {}
            TaskState::Completed | TaskState::Failed | TaskState::Cancelled => self.setbacks.close(task),
        }
        if let Part::Batch { .. } = task.part {
            self.items.count_change(task, before, state);
        }
        if let Some(unit_state) = self.unit_state_after(task, state) {
            self.units.set(task.unit, self.plan[task.unit].wave, unit_state);
            if unit_state.is_final() {
                self.tell_streamed_readers(task.unit);
            }
        }
    }

    fn unit_state_after(&self, task: TaskId, state: TaskState) -> Option<UnitState> {
        let is_last = self.is_last(task);
        let is_judge = task.part == Part::Judge;
        Some(match state {
            TaskState::Completed if is_last && self.goes_to_judge(task.unit) => {
                let is_given_up = self.status.is_stopping() || self.graph.is_abandoned(task.unit);
                if is_given_up { UnitState::Cancelled } else { UnitState::InProgress }
            }
            TaskState::Completed
                if (is_last || is_judge) && self.wants(task) && self.plan.reviewer_of(task.unit).is_some() =>
            {
                UnitState::InProgress
            }
            TaskState::Completed if is_last || is_judge => UnitState::Completed,
            TaskState::Completed if task.part == Part::Whole => UnitState::InProgress,
            TaskState::Failed if is_last => UnitState::Failed,
            TaskState::Cancelled if is_last || is_judge => UnitState::Cancelled,
            TaskState::Blocked if task.part == Part::Whole => UnitState::Blocked,
            TaskState::Ready(_) if matches!(task.part, Part::Whole | Part::List) => UnitState::Pending,
            TaskState::Running(_) if task.part != Part::List => UnitState::InProgress,
            _ => return None,
        })
    }

    pub(super) fn make_ready(&mut self, task: TaskId, at: Micros) {
        self.tasks.note_ready(task, at);
        self.set_task(task, TaskState::Ready(Wait::Admission));
    }

    fn add_ready(&mut self, task: TaskId, at: Micros) {
        self.tasks.add(task);
        self.make_ready(task, at);
    }

    /// The units that stream from it wait only for this, and not for its end.
    pub(super) fn open_unit(&mut self, unit: UnitId, at: Micros) {
        if !self.plan[unit].split {
            return self.make_ready(TaskId::new(unit, Part::Whole), at);
        }
        let mut opened = vec![unit];
        while let Some(unit) = opened.pop() {
            self.items.add(unit, self.plan[unit].settings.batch);
            match self.plan.stream_of(unit) {
                Some(_) => self.open_stream(unit, at),
                None => self.add_ready(TaskId::new(unit, Part::List), at),
            }
            opened
                .extend(self.plan.streamed_readers(unit).filter(|&reader| self.graph.satisfy(reader, Mark::default())));
        }
    }

    pub(super) fn open_next_batch(&mut self, unit: UnitId) {
        let batch = self.items.open_next(unit);
        self.add_ready(batch, self.items.listed_at(unit));
        if !self.wants(batch) {
            self.withdraw(batch);
        }
    }

    /// Opening a batch is not journaled, so an entry or a claim may name one that is not open yet.
    /// This opens those up to it, and says whether the run now holds the task.
    pub(crate) fn open_through(&mut self, task: TaskId) -> bool {
        while self.items.is_unopened(task) {
            self.open_next_batch(task.unit);
        }
        self.tasks.get(task).is_some()
    }

    pub(crate) fn start(&mut self, task: TaskId, placement: Placement) {
        self.set_task(task, TaskState::Running(placement.attempt));
        self.note_placement(task, placement);
    }

    /// For a task that has waited its turn at a warm process.
    pub(crate) fn note_begun(&mut self, task: TaskId, started: Micros) {
        if let Some(placement) = self.tasks.get(task).and_then(|task| task.placement.clone()) {
            self.tasks.note_placement(task, Placement { started, ..placement });
        }
    }

    fn note_placement(&mut self, task: TaskId, placement: Placement) {
        if let Part::Batch { .. } = task.part {
            self.items.note_start(task, placement.started);
        }
        self.tasks.note_placement(task, placement);
    }

    fn end_attempt(&mut self, task: TaskId, placement: &Placement, ending: &Ending, at: Micros) {
        self.note_placement(task, placement.clone());
        self.tasks.note_attempt_ended(task, at);
        self.accounts.settle(task.unit, placement);
        match task.part {
            Part::Batch { .. } => self.items.note_attempt_ended(task.unit),
            Part::Judge => self.setbacks.note_attempt_ended(task, placement.attempt),
            _ => {}
        }
        match ending {
            Ending::Completed(result) => {
                if self.is_typical(task) {
                    self.estimates.learn(task.unit, at - placement.started);
                }
                self.models.note_author(task, placement.model.as_ref().map(|model| &model.family));
                self.complete(task, *result, at);
            }
            Ending::Failed(failure) => self.fail(task, failure.clone(), at),
            Ending::Cancelled => self.set_task(task, TaskState::Cancelled),
            Ending::Again(Setback::SentBack(no)) if self.plan[task.unit].is_reviewer() => {
                self.setbacks.note_error(task, &no.message);
                self.send_back(task, no, at);
            }
            Ending::Again(setback) => {
                match (setback, &placement.model) {
                    (Setback::Failed(Failure { kind: FailureKind::Environment, .. }), _) => {
                        self.setbacks.note_failed_builder(task.unit, &placement.worker)
                    }
                    // The members of a model's group share a worker, so none can shun it.
                    (Setback::Failed(failure) | Setback::SentBack(failure), Some(_)) => {
                        self.setbacks.note_error(task, &failure.message)
                    }
                    (Setback::Failed(_), None) => self.setbacks.shun(task, &placement.worker),
                    _ => {}
                }
                self.go_again(task, setback.clone(), at);
            }
        }
    }

    /// Whether the task's time says something about the unit's other tasks.
    fn is_typical(&self, task: TaskId) -> bool {
        match (task.part, self.items(task.unit)) {
            (Part::Batch { count, .. }, Some(items)) => count == self.plan[task.unit].settings.batch.min(items.total),
            (part, _) => part == Part::Whole,
        }
    }

    fn go_again(&mut self, id: TaskId, setback: Setback, at: Micros) {
        let task = &self.tasks[id];
        self.setbacks.add(id, setback, task.placement.as_ref(), task.ended);
        self.make_ready(id, at);
    }

    fn complete(&mut self, task: TaskId, result: Yield, at: Micros) {
        let is_wanted = self.wants(task);
        self.tasks.note_ended(task, at);
        self.set_task(task, TaskState::Completed);
        self.withdraw_offer(task);
        self.ranks.note_done(self.work_of(task));
        let mark = Mark::of(task, result.fingerprint);
        if self.checkpoints.contains_key(&task) && !self.plan.may_be_sent_back(task.unit) {
            self.checkpoints.remove(&task);
        }
        if let Part::Batch { first, .. } = task.part {
            self.items.note_completed(self.tasks.remove(task), mark);
            self.plan.streamed_readers(task.unit).for_each(|reader| self.inflows.add(reader, first, mark));
        }
        let unit = task.unit;
        match task.part {
            _ if !is_wanted => {}
            Part::List => self.take_list(unit, result.items, mark, at),
            Part::Batch { .. } => self.join_or_give_up(unit, at),
            Part::Whole if !self.is_last(task) => self.offer_sub_plan(unit, mark, at),
            Part::Whole | Part::Join | Part::Finish if self.goes_to_judge(unit) => self.send_to_judge(unit, mark, at),
            Part::Whole | Part::Join | Part::Finish => self.release_readers(unit, mark, at),
            Part::Judge => {
                self.tasks.note_ended(self.last_task(unit).id, at);
                self.release_readers(unit, self.graph.before_judge(unit).unwrap_or_default(), at);
            }
        }
    }

    fn release_readers(&mut self, unit: UnitId, result: Mark, at: Micros) {
        let plan = self.plan.clone();
        let parent = plan[unit].parent();
        self.end_review(plan.reviewed_by(unit).collect());
        if plan.reviewer_of(unit).is_some() {
            self.graph.begin_review(unit, result);
        }
        if plan[unit].settings.is_invalidator {
            for task in self.holds.pass(unit, Gate { parent, wave: plan[unit].wave }) {
                self.readmit(task, Wait::Invalidators);
            }
        }
        if let Some(parent) = parent
            && self.sub_plans.note_child_completed(parent, result)
        {
            self.make_ready(TaskId::new(parent, Part::Finish), at);
        }
        for &reader in plan.readers(unit).iter().filter(|&&reader| !plan.streams_from(reader, unit)) {
            if self.graph.satisfy(reader, result) {
                self.open_or_confirm(reader, at);
            } else {
                self.open_if_all_is_offered(reader, at);
            }
        }
    }

    fn fail(&mut self, task: TaskId, failure: Failure, at: Micros) {
        let is_wanted = self.wants(task);
        self.tasks.note_ended(task, at);
        self.set_task(task, TaskState::Failed);
        self.setbacks.fail(task, failure.clone());
        let unit = task.unit;
        if self.is_last(task) {
            self.end_review(self.plan.reviewed_by(unit).collect());
        }
        match task.part {
            Part::Judge if !is_wanted => self.set_task(task, TaskState::Cancelled),
            _ if !is_wanted => {}
            Part::Judge => self.judge_failed(unit, failure, at),
            Part::List => self.fail(TaskId::new(unit, Part::Join), failure, at),
            Part::Batch { .. } if failure.kind == FailureKind::Environment => self.give_up(unit, failure, at),
            Part::Batch { .. } => self.join_or_give_up(unit, at),
            Part::Whole | Part::Join | Part::Finish => match self.plan[unit].parent() {
                Some(parent) => self.child_failed(parent, unit, &failure, at),
                None if self.graph.is_urgent(unit) => self.stop(RunState::Failed),
                None => {}
            },
        }
    }

    fn stop(&mut self, as_state: RunState) {
        if !self.status.is_stopping() {
            self.status.stop(as_state);
            self.plan.ids().for_each(|unit| self.withdraw_unit(unit));
            self.holds.clear();
        }
    }

    fn withdraw_unit(&mut self, unit: UnitId) {
        self.items.close(unit);
        let tasks: smallvec::SmallVec<TaskId, 4> = self.tasks.of_unit(unit).map(|task| task.id).collect();
        tasks.into_iter().for_each(|task| self.withdraw(task));
    }

    pub(crate) fn withdraw(&mut self, task: TaskId) {
        match self.tasks[task].state {
            TaskState::Blocked | TaskState::Ready(_) => self.set_task(task, TaskState::Cancelled),
            TaskState::Running(_) => self.tasks.note_unwanted(task),
            TaskState::Completed | TaskState::Failed | TaskState::Cancelled => {}
        }
    }

    /// The next running task whose result can no longer matter.
    pub(crate) fn pop_unwanted(&mut self) -> Option<TaskId> {
        self.tasks.pop_unwanted()
    }

    pub(super) fn approve(&mut self, unit: UnitId, at: Micros) {
        self.holds.approve(unit);
        if self.has_sub_plan(unit) && self.last_task(unit).state == TaskState::Ready(Wait::Approval) {
            return self.open_sub_plan(unit, at);
        }
        for task in self.tasks.of_unit(unit).map(|task| task.id).collect::<Vec<_>>() {
            self.readmit(task, Wait::Approval);
        }
    }
}
