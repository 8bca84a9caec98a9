//! The states of runs, units and tasks, and the one place where each is changed.

use std::ops::{Index, IndexMut};

use fanwave_plan::{Micros, UnitId};
use serde::{Deserialize, Serialize};

use super::{Run, Slot};
use crate::{AttemptId, Part, Placement, TaskId};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum RunState {
    InProgress,
    Completed,
    Failed,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum UnitState {
    Blocked,
    Pending,
    InProgress,
    Completed,
    Failed,
    Cancelled,
}

impl UnitState {
    pub const ALL: [Self; 6] =
        [Self::Blocked, Self::Pending, Self::InProgress, Self::Completed, Self::Failed, Self::Cancelled];

    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaskState {
    Blocked,
    Ready(Wait),
    Running(AttemptId),
    Completed,
    Failed,
    Cancelled,
    /// A batch that gave way to its halves.
    Halved,
}

/// What a ready task waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    Admission,
    Invalidators,
    Lookup,
    Approval,
    Room,
}

impl TaskState {
    pub(crate) fn is_open(self) -> bool {
        matches!(self, Self::Ready(_) | Self::Running(_))
    }
}

#[derive(Clone, Debug, PartialEq)]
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
    pub(crate) retries_used: u32,
    pub(crate) losses: u8,
    pub(crate) memory_stops: u8,
    pub(crate) fallbacks: u8,
    pub(crate) looked_up: bool,
    /// Replaces the unit's RAM after it ran out of memory.
    pub(crate) ram_bytes: u64,
}

impl Task {
    pub(super) fn new(id: TaskId) -> Self {
        Self {
            id,
            state: TaskState::Blocked,
            placement: None,
            ready_at: Micros::ZERO,
            ended: Micros::ZERO,
            attempts: 0,
            reused: false,
            retries_used: 0,
            losses: 0,
            memory_stops: 0,
            fallbacks: 0,
            looked_up: false,
            ram_bytes: 0,
        }
    }

    pub fn started(&self) -> Option<Micros> {
        self.placement.as_ref().map(|placement| placement.started)
    }

    /// Attempts so far, a running one included.
    pub fn attempts_made(&self) -> u32 {
        self.attempts + u32::from(matches!(self.state, TaskState::Running(_)))
    }
}

/// A task knows only its latest attempt.
#[derive(Clone, Debug)]
pub struct EarlierAttempt {
    pub task: TaskId,
    pub placement: Placement,
    pub ended: Micros,
    pub setback: crate::Setback,
}

/// How many units are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts([u32; 6]);

impl Counts {
    pub fn total(self) -> u32 {
        self.0.iter().sum()
    }

    pub fn active(self) -> u32 {
        self[UnitState::Pending] + self[UnitState::InProgress]
    }
}

impl Index<UnitState> for Counts {
    type Output = u32;
    fn index(&self, state: UnitState) -> &u32 {
        &self.0[state as usize]
    }
}

impl IndexMut<UnitState> for Counts {
    fn index_mut(&mut self, state: UnitState) -> &mut u32 {
        &mut self.0[state as usize]
    }
}

impl Run {
    pub(crate) fn set_task(&mut self, slot: Slot, state: TaskState) {
        let task = &mut self.tasks[slot as usize];
        let (id, before) = (task.id, std::mem::replace(&mut task.state, state));
        self.open = self.open + usize::from(state.is_open()) - usize::from(before.is_open());
        self.lookups += usize::from(state == TaskState::Ready(Wait::Lookup));
        self.lookups -= usize::from(before == TaskState::Ready(Wait::Lookup));
        if before == TaskState::Ready(Wait::Room) {
            self.dequeue(slot);
        }
        match state {
            TaskState::Ready(Wait::Admission) => self.fresh.push(slot),
            TaskState::Ready(Wait::Room) => self.enqueue(slot),
            _ => {}
        }
        if !state.is_open() && !self.failed_on.is_empty() {
            self.failed_on.remove(&id);
        }
        if let Part::Batch { count, .. } = id.part {
            self.items.get_mut(&id.unit).expect("a batch has a list").count_change(count, before, state);
        }
        let (is_last, is_judge) = (self.last_slot(id.unit) == slot, id.part == Part::Judge);
        let unit_state = match state {
            TaskState::Completed if is_last => self.state_after_last(id.unit),
            TaskState::Completed if is_judge => UnitState::Completed,
            TaskState::Completed if id.part == Part::Whole => UnitState::InProgress,
            TaskState::Failed if is_last => UnitState::Failed,
            TaskState::Cancelled if is_last || is_judge => UnitState::Cancelled,
            TaskState::Ready(_) if matches!(id.part, Part::Whole | Part::List) => UnitState::Pending,
            TaskState::Running(_) if id.part != Part::List => UnitState::InProgress,
            _ => return,
        };
        self.set_unit(id.unit, unit_state);
    }

    fn set_unit(&mut self, unit: UnitId, state: UnitState) {
        let before = std::mem::replace(&mut self.unit_states[unit.index()], state);
        if before == state {
            return;
        }
        for counts in [&mut self.counts, &mut self.waves[self.plan[unit].wave as usize]] {
            counts[before] -= 1;
            counts[state] += 1;
        }
        if matches!(state, UnitState::Completed | UnitState::Failed) {
            self.settled.push(unit);
        }
    }
}
