//! The batches that have completed, in about 20 bytes each.

use fanwave_plan::{Micros, Name, UnitId};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::tasks::{Task, TaskState};
use crate::{AttemptId, ModelUse, Page, Pages, Part, Placement, TaskId};

/// Small numbers pack into fewer bytes, so each time and id is a distance from another.
#[derive(Clone, Serialize, Deserialize)]
struct PackedBatch {
    count: u32,
    attempts: u32,
    reused: bool,
    ready_at: Micros,
    ended_after: i64,
    placement: Option<PackedPlacement>,
}

#[derive(Clone, Serialize, Deserialize)]
struct PackedPlacement {
    attempt_after_first: i64,
    worker: u32,
    runner_up: Option<u32>,
    ran: i64,
    model: Option<Box<ModelUse>>,
    gpus: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct PackedBatches {
    workers: Vec<Name>,
    worker_numbers: HashMap<Name, u32>,
    first_attempt: Option<AttemptId>,
    #[serde(skip)]
    pages: Pages<PackedBatch>,
}

impl PackedBatches {
    fn number_of(&mut self, worker: Name) -> u32 {
        *self.worker_numbers.entry(worker).or_insert_with_key(|worker| {
            self.workers.push(worker.clone());
            self.workers.len() as u32 - 1
        })
    }

    pub fn insert(&mut self, task: Task) {
        let distance = |from: u64, to: u64| to.wrapping_sub(from).cast_signed();
        let placement = task.placement.map(|placement| PackedPlacement {
            attempt_after_first: distance(self.first_attempt.get_or_insert(placement.attempt).0, placement.attempt.0),
            worker: self.number_of(placement.worker),
            runner_up: placement.runner_up.map(|worker| self.number_of(worker)),
            ran: distance(placement.started.0, task.ended.0),
            model: placement.model,
            gpus: placement.gpus,
        });
        let items = task.id.part.items();
        let packed = PackedBatch {
            count: items.len() as u32,
            attempts: task.attempts,
            reused: task.reused,
            ready_at: task.ready_at,
            ended_after: distance(task.ready_at.0, task.ended.0),
            placement,
        };
        self.pages.insert(task.id.unit, items.start, &packed);
    }

    fn unpack(&self, unit: UnitId, first: u32, packed: PackedBatch) -> Task {
        let id = TaskId::new(unit, Part::Batch { first, count: packed.count });
        let mut task = Task::new(id, TaskState::Completed, packed.ready_at);
        task.ended = Micros(packed.ready_at.0.wrapping_add_signed(packed.ended_after));
        task.attempts = packed.attempts;
        task.reused = packed.reused;
        task.placement = packed.placement.map(|placed| Placement {
            attempt: AttemptId(
                self.first_attempt.unwrap_or_default().0.wrapping_add_signed(placed.attempt_after_first),
            ),
            worker: self.workers[placed.worker as usize].clone(),
            runner_up: placed.runner_up.map(|worker| self.workers[worker as usize].clone()),
            started: Micros(task.ended.0.wrapping_sub_signed(placed.ran)),
            model: placed.model,
            gpus: placed.gpus,
        });
        task
    }

    pub fn batch_of(&self, unit: UnitId, item: u32) -> Option<Task> {
        let (first, packed) = self.pages.at_or_before(unit, item)?;
        (item - first < packed.count).then(|| self.unpack(unit, first, packed))
    }

    /// In item order.
    pub fn of_unit(&self, unit: UnitId) -> impl Iterator<Item = Task> {
        self.pages.of_unit(unit).map(move |(first, packed)| self.unpack(unit, first, packed))
    }

    pub fn iter(&self) -> impl Iterator<Item = Task> {
        self.pages.iter().map(|(unit, first, packed)| self.unpack(unit, first, packed))
    }

    pub fn take_changed(&mut self) -> Vec<Page> {
        self.pages.take_changed()
    }

    pub fn restore(&mut self, pages: Vec<Page>) {
        self.pages.restore(pages);
    }
}
