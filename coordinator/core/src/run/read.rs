//! What others may ask of a run.

use std::ops::Range;
use std::sync::Arc;

use fanwave_plan::{Micros, Needs, Plan, Spend, UnitId};

use super::graph::Mark;
use super::setbacks::Repeats;
use super::{Counts, EarlierAttempt, ItemProgress, Run, RunState, Task, TaskState, UnitState, Wait};
use crate::lab::Demand;
use crate::resolve::DemandId;
use crate::{
    Checkpoint, Estimates, Failure, FailureKind, Mismatch, ModelUse, Offer, Part, RunId, RunOptions, TaskId, WorkerSpec,
};

/// What one task waits for.
#[derive(Debug, PartialEq)]
pub enum Waiting {
    Dependencies(Vec<UnitId>),
    /// The first of those that have yet to pass.
    Invalidator(UnitId),
    /// This unit, which streams from it, is far behind.
    Reader(UnitId),
    Approval,
    /// Its agent has asked this.
    Answer(String),
    /// Its work is done, and this unit has yet to pass it.
    Review(UnitId),
    /// The coordinator has restarted, and not every worker has reported.
    Recovery,
    /// Its run is held.
    Release,
    Room,
}

/// The run as a whole.
impl Run {
    pub fn id(&self) -> RunId {
        self.id
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn options(&self) -> &RunOptions {
        &self.options
    }

    /// Decisions that the report mentions.
    pub fn notes(&self) -> &[String] {
        self.demands.notes()
    }

    pub fn submitted_at(&self) -> Micros {
        self.status.submitted_at()
    }

    pub fn state(&self) -> RunState {
        self.status.state()
    }

    pub(crate) fn ordered_hold(&self) -> Option<crate::Hold> {
        self.status.hold()
    }

    pub fn is_held(&self) -> bool {
        self.ordered_hold().is_some()
    }

    /// Whether its queued tasks are offered places.
    pub(crate) fn takes_turns(&self) -> bool {
        !self.is_recovering() && !self.is_held()
    }

    pub fn is_recovering(&self) -> bool {
        self.status.is_recovering()
    }

    pub fn is_stopping(&self) -> bool {
        self.status.is_stopping()
    }

    /// How long the run took, or has taken at `now`.
    pub fn elapsed(&self, now: Micros) -> Micros {
        self.status.elapsed(now)
    }

    pub fn counts(&self) -> Counts {
        self.units.counts()
    }

    pub fn waves(&self) -> &[Counts] {
        self.units.waves()
    }

    /// Units in the order in which they completed or failed.
    pub fn settled(&self) -> &[UnitId] {
        self.units.settled()
    }

    pub fn estimates(&self) -> &Estimates {
        &self.estimates
    }

    /// What its ended attempts have spent, if any was a model's.
    pub fn spent(&self) -> Option<Spend> {
        self.accounts.spent()
    }

    /// The first attempts after which their task was made ready again.
    pub fn earlier_attempts(&self) -> &[EarlierAttempt] {
        self.setbacks.earlier()
    }

    /// Every task but the batches that have not been opened. This unpacks each completed batch.
    pub fn tasks(&self) -> impl Iterator<Item = Task> {
        self.tasks.iter().cloned().chain(self.items.completed().iter())
    }

    pub(crate) fn running_tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(|task| matches!(task.state, TaskState::Running(_)))
    }

    pub fn all_items(&self) -> impl Iterator<Item = (UnitId, &ItemProgress)> {
        self.items.iter()
    }

    /// Whether any task is ready or running. Once none is after admission, the run is over.
    pub(crate) fn has_open_tasks(&self) -> bool {
        self.tasks.open() > 0 || self.questions.are_open()
    }

    pub(crate) fn awaits_lookups(&self) -> bool {
        self.tasks.lookups() > 0 || self.questions.are_open()
    }

    pub(crate) fn shuns_any_worker(&self) -> bool {
        self.setbacks.shuns_any_worker()
    }

    pub fn awaiting_approval(&self) -> Option<UnitId> {
        self.holds.first_unapproved()
    }

    /// Whether a task that only the submitter may take is waiting for room.
    pub fn waits_for_submitter(&self) -> bool {
        self.queues.waiting().any(|(_, queue, _)| queue.least().submitter_of.is_some())
    }

    /// The task whose turn is next.
    pub fn first_queued(&self) -> Option<&Task> {
        Some(&self.tasks[self.queues.waiting().map(|(.., head)| head).max()?.task.0])
    }

    pub(crate) fn demand(&self, id: DemandId) -> &Arc<Demand> {
        &self.demands[id]
    }
}

/// A unit.
impl Run {
    pub fn unit_state(&self, unit: UnitId) -> UnitState {
        self.units.get(unit)
    }

    pub(crate) fn demand_of_unit(&self, unit: UnitId) -> &Demand {
        self.demand(self.unit_demand(unit))
    }

    pub fn needs(&self, unit: UnitId) -> &Needs {
        &self.demand_of_unit(unit).needs
    }

    /// The one worker that it may run on.
    pub fn pin_of(&self, unit: UnitId) -> Option<&str> {
        self.demand_of_unit(unit).pin.as_deref()
    }

    /// Whichever runner is picked for it.
    pub fn needs_without_runner(&self, unit: UnitId) -> &Needs {
        &self.demand(self.demands.of_unit(unit)).needs
    }

    /// Whether a worker could be given the unit's work. A model unit's runner is left out of that.
    pub fn could_run_on(&self, unit: UnitId, spec: &WorkerSpec) -> bool {
        matches!(self.demand_of_unit(unit).check(spec), Ok(()) | Err(Mismatch::NoRunner(_)))
    }

    /// The workers that could not build the unit's environment.
    pub(crate) fn failed_builders(&self, unit: UnitId) -> &[fanwave_plan::Name] {
        self.setbacks.failed_builders(unit)
    }

    /// The task whose result is the unit's: its whole task, its join, or the one that finishes its sub-plan.
    pub fn last_task(&self, unit: UnitId) -> &Task {
        self.tasks.last(unit)
    }

    /// The task that says best where a unit ran: its whole task, or its latest batch.
    pub fn shown_task(&self, unit: UnitId) -> Task {
        let latest = self.items.last_started(unit).and_then(|part| self.batch_of(unit, part.items().start));
        latest.unwrap_or_else(|| self.tasks.own(unit).clone())
    }

    /// The first of a unit's tasks that is ready, or else its last.
    pub fn next_task(&self, unit: UnitId) -> &Task {
        self.tasks.of_unit(unit).find(|task| matches!(task.state, TaskState::Ready(_))).unwrap_or(self.last_task(unit))
    }

    pub fn unit_started(&self, unit: UnitId) -> Option<Micros> {
        self.items(unit).map_or_else(|| self.tasks.own(unit).started(), |items| items.started)
    }

    pub fn unit_ready(&self, unit: UnitId) -> Micros {
        self.tasks.get(TaskId::new(unit, Part::List)).unwrap_or(self.tasks.own(unit)).ready_at
    }

    pub fn items(&self, unit: UnitId) -> Option<&ItemProgress> {
        self.items.progress(unit)
    }

    /// A unit's tasks, but for its completed and unopened batches.
    pub fn held_tasks(&self, unit: UnitId) -> impl Iterator<Item = &Task> {
        self.tasks.of_unit(unit)
    }

    /// A unit's batches that have been opened and have not completed, in item order.
    pub fn incomplete_batches(&self, unit: UnitId) -> impl Iterator<Item = &Task> {
        self.tasks.batches(unit)
    }

    /// In item order.
    pub fn completed_batches(&self, unit: UnitId) -> impl Iterator<Item = Task> {
        self.items.completed().of_unit(unit)
    }

    pub fn first_running_batch(&self, unit: UnitId) -> Option<&Task> {
        self.incomplete_batches(unit).find(|batch| matches!(batch.state, TaskState::Running(_)))
    }

    pub fn last_completed_batch(&self, unit: UnitId) -> Option<Task> {
        self.task(TaskId::new(unit, self.items.last_completed(unit)?))
    }

    pub fn batch_of(&self, unit: UnitId, item: u32) -> Option<Task> {
        if let Some(batch) = self.items.unopened_batch_of(unit, item) {
            let state = if self.wants(batch) { TaskState::Ready(Wait::Admission) } else { TaskState::Cancelled };
            return Some(Task::new(batch, state, self.items.listed_at(unit)));
        }
        self.tasks.batch_of(unit, item).cloned().or_else(|| self.items.completed().batch_of(unit, item))
    }

    /// The unit's items that are in this state, in order.
    pub fn items_in(&self, unit: UnitId, state: UnitState) -> impl Iterator<Item = u32> {
        let completed = (state == UnitState::Completed).then(|| self.completed_batches(unit));
        let held = self.incomplete_batches(unit).filter(move |batch| batch.state.of_items() == state);
        let unopened = Some(self.items.unopened_items(unit)).filter(|items| {
            self.batch_of(unit, items.start).is_some_and(|batch| !items.is_empty() && batch.state.of_items() == state)
        });
        let batches = completed.into_iter().flatten().map(|batch| batch.id).chain(held.map(|batch| batch.id));
        batches.map(|batch| batch.part.items()).chain(unopened).flatten()
    }

    pub fn failed_items(&self, unit: UnitId) -> impl Iterator<Item = Range<u32>> {
        self.failures_of(unit).map(|(task, _)| task.part.items()).filter(|items| !items.is_empty())
    }

    /// The failures of one unit's tasks. The last is the unit's own.
    pub fn failures_of(&self, unit: UnitId) -> impl DoubleEndedIterator<Item = (&TaskId, &Failure)> {
        self.setbacks.failures_of(unit)
    }

    pub fn spent_on(&self, unit: UnitId) -> Option<Spend> {
        self.accounts.spent_on(unit)
    }

    /// The unit's failure if the budget stopped any of its items. `allow_failures` is for items that
    /// are at fault themselves, and does not cover these.
    pub(super) fn stopped_by_budget(&self, unit: UnitId) -> Option<Failure> {
        let stopped = || self.failures_of(unit).filter(|(_, failure)| failure.kind == FailureKind::Budget);
        let (_, first) = stopped().next()?;
        let count: usize = stopped().map(|(task, _)| task.part.items().len()).sum();
        Some(Failure::new(FailureKind::Budget, format!("the budget stopped {count} of its items: {}", first.message)))
    }

    pub fn goes_to_judge(&self, unit: UnitId) -> bool {
        self.graph.before_judge(unit).is_some()
    }

    pub fn judge_of(&self, unit: UnitId) -> Option<&Task> {
        self.tasks.get(TaskId::new(unit, Part::Judge))
    }

    /// Whether a judge found the unit's `verify` to hold.
    pub fn is_verified(&self, unit: UnitId) -> bool {
        self.judge_of(unit).is_some_and(|judge| judge.state == TaskState::Completed)
    }

    pub fn has_sub_plan(&self, unit: UnitId) -> bool {
        self.sub_plans.contains(unit)
    }

    /// What in the unit's sub-plan needs approval.
    pub fn sub_plan_exceeds(&self, unit: UnitId) -> Option<&str> {
        self.sub_plans.exceeds(unit)
    }

    /// The units of its sub-plan, if it has one.
    pub fn children(&self, unit: UnitId) -> impl Iterator<Item = UnitId> + use<> {
        self.sub_plans.children(unit)
    }
}

/// A task.
impl Run {
    pub fn task(&self, id: TaskId) -> Option<Task> {
        match id.part {
            Part::Batch { first, .. } => self.batch_of(id.unit, first).filter(|batch| batch.id == id),
            _ => self.tasks.get(id).cloned(),
        }
    }

    /// Any task but a batch that has completed or has not been opened.
    pub fn held_task(&self, id: TaskId) -> Option<&Task> {
        self.tasks.get(id)
    }

    pub(crate) fn state_of(&self, id: TaskId) -> Option<TaskState> {
        self.held_task(id).map(|task| task.state)
    }

    /// Whether the task's result is its unit's.
    pub fn is_last(&self, task: TaskId) -> bool {
        matches!(task.part, Part::Whole | Part::Join | Part::Finish) && self.last_task(task.unit).id == task
    }

    /// Whether a task's result can still matter.
    pub(crate) fn wants(&self, task: TaskId) -> bool {
        self.wants_unit(task.unit)
    }

    pub(crate) fn wants_unit(&self, unit: UnitId) -> bool {
        !self.is_stopping() && !self.unit_state(unit).is_final() && !self.graph.is_abandoned(unit)
    }

    pub fn checkpoint_of(&self, task: TaskId) -> Option<Checkpoint> {
        self.checkpoints.get(&task).copied()
    }

    pub fn checkpoints(&self) -> impl Iterator<Item = (TaskId, Checkpoint)> {
        self.checkpoints.iter().map(|(task, checkpoint)| (*task, *checkpoint))
    }

    /// How many batches would have to be opened to reach this item.
    pub(crate) fn batches_before(&self, unit: UnitId, item: u32) -> u32 {
        self.items.batches_before(unit, item)
    }

    /// `render[3]`, and its item too if that is known and says more.
    pub fn name_of(&self, task: TaskId) -> String {
        let unit = &self.plan[task.unit].id;
        let Part::Batch { first, .. } = task.part else { return unit.to_string() };
        match self.failure_of(task).and_then(|failure| failure.item.as_ref()) {
            Some(item) if *item != first.to_string() => format!("{unit}[{first}] ({item})"),
            _ => format!("{unit}[{first}]"),
        }
    }

    pub(crate) fn starts_once(&self, task: TaskId) -> bool {
        task.part.runs_command() && self.plan[task.unit].starts_once()
    }

    pub(crate) fn may_halve(&self, task: TaskId) -> bool {
        task.part.items().len() > 1
            && self.items.may_halve(task.unit, self.plan[task.unit].settings.allow_failures)
            && !self.starts_once(task)
    }

    /// Stands for the results that a ready task is built on.
    pub(crate) fn basis(&self, task: TaskId) -> u64 {
        let within_unit: Mark = match task.part {
            Part::Judge => self.graph.before_judge(task.unit).unwrap_or_default(),
            Part::Finish => self.sub_plans.results(task.unit),
            Part::Whole | Part::List | Part::Batch { .. } | Part::Join => self.items.inputs(task),
        };
        self.inputs_of(task.unit).and(within_unit).and(self.inflows.mark(task.unit, task.part.items())).number()
    }

    /// What a queued task asks for. Any other is taken to ask for what its unit does.
    pub(crate) fn demand_of(&self, id: TaskId) -> DemandId {
        let queued = self.held_task(id).filter(|task| task.state == TaskState::Ready(Wait::Room));
        queued.map_or(self.unit_demand(id.unit), Task::queued_demand)
    }

    /// Whether two queued tasks ask the same of a worker.
    pub fn ask_the_same(&self, one: TaskId, other: TaskId) -> bool {
        self.demand_of(one) == self.demand_of(other)
    }

    /// These may be more than its unit's, after it has run out of memory.
    pub fn needs_of_task(&self, task: TaskId) -> &Needs {
        &self.demand(self.demand_of(task)).needs
    }

    /// Why a pool could not take the task, if it could not.
    pub fn obstacle_to_borrowing(&self, task: TaskId, offer: &Offer) -> Option<String> {
        if let Err(mismatch) = self.demand(self.demand_of(task)).check(&offer.largest) {
            return Some(mismatch.describe(&offer.largest).to_string());
        }
        let estimate = self.estimate(task);
        let is_too_long = estimate.known && estimate.time > offer.stays_for;
        is_too_long.then(|| format!("lends a worker for {}, and it takes {}", offer.stays_for, estimate.time))
    }

    pub(crate) fn repeats(&self, task: TaskId) -> Repeats {
        self.setbacks.repeats(task).unwrap_or_default()
    }

    pub fn failure_of(&self, task: TaskId) -> Option<&Failure> {
        self.setbacks.failure(task)
    }

    pub fn last_error(&self, task: TaskId) -> Option<&str> {
        self.setbacks.last_error(task)
    }

    pub fn needs_model(&self, task: TaskId) -> bool {
        task.part == Part::Judge
            || (task.part.runs_command() && self.plan[task.unit].is_model())
            || self.is_resolving(task)
    }

    /// The runner that a task has been given, or that its latest attempt had.
    pub fn model_of<'a>(&'a self, task: &'a Task) -> Option<&'a ModelUse> {
        let placement = task.placement.as_ref().filter(|_| !matches!(task.state, TaskState::Ready(_)));
        let ran = placement.and_then(|placement| placement.model.as_deref());
        ran.or_else(|| self.models.picked(task.id).map(|pick| &pick.chosen))
    }

    pub fn waiting(&self, task: &Task) -> Option<Waiting> {
        let unit = task.id.unit;
        let is_incomplete = |&unit: &UnitId| self.unit_state(unit) != UnitState::Completed;
        Some(match task.state {
            TaskState::Blocked if self.unit_state(unit) == UnitState::Blocked => {
                Waiting::Dependencies(self.incomplete_deps(unit).collect())
            }
            TaskState::Blocked | TaskState::Ready(Wait::Admission) if let Some(reader) = self.lagging_reader(unit) => {
                Waiting::Reader(reader)
            }
            TaskState::Blocked if self.is_growing(unit) => Waiting::Dependencies(self.incomplete_deps(unit).collect()),
            TaskState::Blocked if task.id.part == Part::Finish => {
                Waiting::Dependencies(self.children(unit).filter(is_incomplete).collect())
            }
            TaskState::Completed if self.is_in_review(unit) => Waiting::Review(self.plan.reviewer_of(unit)?),
            TaskState::Ready(_) if let Some(question) = self.question_of(task.id) => Waiting::Answer(question.into()),
            TaskState::Ready(_) if self.is_recovering() => Waiting::Recovery,
            TaskState::Ready(Wait::Invalidators) => {
                Waiting::Invalidator(self.holds.invalidators_at(self.gate(unit)?).next()?)
            }
            TaskState::Ready(Wait::Approval) => Waiting::Approval,
            TaskState::Ready(Wait::Admission) if task.id.part.runs_command() && self.awaits_approval(unit) => {
                Waiting::Approval
            }
            TaskState::Ready(_) if self.is_held() => Waiting::Release,
            TaskState::Ready(_) => Waiting::Room,
            _ => return None,
        })
    }
}
