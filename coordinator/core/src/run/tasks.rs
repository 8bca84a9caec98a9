//! The tasks that are held whole, which is all but the batches that have not been opened and those
//! that have completed. One setter keeps the counts in step with their states.

use std::collections::BTreeMap;
use std::ops::{Index, Range};

use fanwave_plan::{Micros, UnitId};
use serde::{Deserialize, Serialize};

use super::UnitState;
use crate::resolve::DemandId;
use crate::{AttemptId, Part, Placement, TaskId};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TaskState {
    Blocked,
    Ready(Wait),
    Running(AttemptId),
    Completed,
    Failed,
    Cancelled,
}

/// What a ready task waits for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Wait {
    Admission,
    Invalidators,
    Lookup,
    Approval,
    Answer,
    Room,
}

impl TaskState {
    /// The state of a batch's items.
    pub fn of_items(self) -> UnitState {
        match self {
            Self::Blocked | Self::Ready(_) => UnitState::Pending,
            Self::Running(_) => UnitState::InProgress,
            Self::Completed => UnitState::Completed,
            Self::Failed => UnitState::Failed,
            Self::Cancelled => UnitState::Cancelled,
        }
    }

    pub(crate) fn is_open(self) -> bool {
        matches!(self, Self::Ready(_) | Self::Running(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub state: TaskState,
    /// Of the latest attempt.
    pub placement: Option<Placement>,
    pub ready_at: Micros,
    pub ended: Micros,
    /// Attempts that have ended.
    pub attempts: u32,
    pub reused: bool,
    /// No earlier result can stand in for it.
    #[serde(skip)]
    must_run: bool,
    /// While it waits for room, what it asks for.
    #[serde(skip)]
    demand: DemandId,
}

impl Task {
    pub(super) fn new(id: TaskId, state: TaskState, ready_at: Micros) -> Self {
        Self {
            id,
            state,
            placement: None,
            ready_at,
            ended: Micros::ZERO,
            attempts: 0,
            reused: false,
            must_run: false,
            demand: DemandId::default(),
        }
    }

    pub fn started(&self) -> Option<Micros> {
        self.placement.as_ref().map(|placement| placement.started)
    }

    /// Attempts so far, a running one included.
    pub fn attempts_made(&self) -> u32 {
        self.attempts + u32::from(matches!(self.state, TaskState::Running(_)))
    }

    pub(super) fn must_run(&self) -> bool {
        self.must_run
    }

    pub(super) fn queued_demand(&self) -> DemandId {
        self.demand
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Tasks {
    /// By unit: its whole task or its join.
    own: Vec<Task>,
    /// Lists, batches, judges, and the tasks that finish sub-plans.
    added: BTreeMap<TaskId, Task>,
    /// How many are ready or running.
    open: usize,
    /// How many wait for a lookup.
    lookups: usize,
    /// Running tasks whose results can no longer matter.
    #[serde(skip)]
    unwanted: Vec<TaskId>,
}

impl Tasks {
    pub fn reserve(&mut self, units: usize) {
        self.own.reserve(units);
    }

    /// Adds a blocked task. Units get their own tasks in the order of their ids.
    pub fn add(&mut self, id: TaskId) {
        let task = Task::new(id, TaskState::Blocked, Micros::ZERO);
        match id.part {
            Part::Whole | Part::Join => self.own.push(task),
            _ => _ = self.added.insert(id, task),
        }
    }

    /// Takes out a batch that is not open.
    pub fn remove(&mut self, id: TaskId) -> Task {
        self.added.remove(&id).expect("the batch is held")
    }

    pub fn get(&self, id: TaskId) -> Option<&Task> {
        match id.part {
            Part::Whole | Part::Join => self.own.get(id.unit.index()).filter(|task| task.id == id),
            _ => self.added.get(&id),
        }
    }

    fn get_mut(&mut self, id: TaskId) -> &mut Task {
        match id.part {
            Part::Whole | Part::Join => &mut self.own[id.unit.index()],
            _ => self.added.get_mut(&id).expect("the task is held"),
        }
    }

    /// The unit's whole task or its join, whether or not a sub-plan has followed.
    pub fn own(&self, unit: UnitId) -> &Task {
        &self.own[unit.index()]
    }

    /// The task whose result is the unit's.
    pub fn last(&self, unit: UnitId) -> &Task {
        self.added.get(&TaskId::new(unit, Part::Finish)).unwrap_or(self.own(unit))
    }

    pub fn of_unit(&self, unit: UnitId) -> impl Iterator<Item = &Task> {
        self.added.range(TaskId::all_of(unit)).map(|(_, task)| task).chain([self.own(unit)])
    }

    /// In item order.
    pub fn batches(&self, unit: UnitId) -> impl Iterator<Item = &Task> {
        self.of_unit(unit).filter(|task| matches!(task.id.part, Part::Batch { .. }))
    }

    pub fn batch_of(&self, unit: UnitId, item: u32) -> Option<&Task> {
        let (_, task) =
            self.added.range(..=TaskId::new(unit, Part::Batch { first: item, count: u32::MAX })).next_back()?;
        Some(task).filter(|task| task.id.unit == unit && task.id.part.items().contains(&item))
    }

    pub fn has_open_batch_in(&self, unit: UnitId, items: Range<u32>) -> bool {
        let from = |first| TaskId::new(unit, Part::Batch { first, count: 0 });
        self.added.range(from(items.start)..from(items.end)).any(|(_, task)| task.state.is_open())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Task> {
        self.own.iter().chain(self.added.values())
    }

    pub fn len(&self) -> usize {
        self.own.len() + self.added.len()
    }

    pub fn open(&self) -> usize {
        self.open
    }

    pub fn lookups(&self) -> usize {
        self.lookups
    }

    /// Returns the state that it had.
    pub fn set_state(&mut self, id: TaskId, state: TaskState) -> TaskState {
        const LOOKUP: TaskState = TaskState::Ready(Wait::Lookup);
        let before = std::mem::replace(&mut self.get_mut(id).state, state);
        self.open = self.open + usize::from(state.is_open()) - usize::from(before.is_open());
        self.lookups = self.lookups + usize::from(state == LOOKUP) - usize::from(before == LOOKUP);
        before
    }

    pub fn note_ready(&mut self, id: TaskId, at: Micros) {
        let task = self.get_mut(id);
        task.ready_at = at;
        task.reused = false;
    }

    pub fn note_must_run(&mut self, id: TaskId) {
        self.get_mut(id).must_run = true;
    }

    pub fn note_queued(&mut self, id: TaskId, demand: DemandId) {
        self.get_mut(id).demand = demand;
    }

    pub fn note_placement(&mut self, id: TaskId, placement: Placement) {
        self.get_mut(id).placement = Some(placement);
    }

    pub fn forget_placement(&mut self, id: TaskId) {
        let task = self.get_mut(id);
        task.placement = None;
        task.ended = Micros::ZERO;
    }

    pub fn note_attempt_ended(&mut self, id: TaskId, at: Micros) {
        let task = self.get_mut(id);
        task.attempts += 1;
        task.ended = at;
    }

    pub fn note_reused(&mut self, id: TaskId) {
        self.get_mut(id).reused = true;
    }

    pub fn note_ended(&mut self, id: TaskId, at: Micros) {
        self.get_mut(id).ended = at;
    }

    pub fn note_unwanted(&mut self, id: TaskId) {
        self.unwanted.push(id);
    }

    pub fn pop_unwanted(&mut self) -> Option<TaskId> {
        self.unwanted.pop()
    }
}

impl Index<TaskId> for Tasks {
    type Output = Task;

    fn index(&self, id: TaskId) -> &Task {
        self.get(id).expect("the task is held")
    }
}
