//! What has been sent for the tasks that have not ended yet, and how fast each worker has received.

use std::collections::BTreeMap;

use fanwave_plan::{Micros, Name};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::{RunId, TaskId, WorkerId};

/// A shorter transfer says little about a link.
const MEASURED_FROM: Micros = Micros::from_millis(500);
/// A worker that receives this many times slower than another would hold that one up as its relay.
const MUCH_SLOWER: f64 = 3.0;

/// Large inputs that went from one place to a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    /// Absent for the coordinator.
    pub from: Option<Name>,
    pub to: Name,
    pub bytes: u64,
    pub took: Micros,
}

impl Move {
    pub fn is_between_the_same(&self, other: &Self) -> bool {
        (&self.from, &self.to) == (&other.from, &other.to)
    }

    pub fn bytes_per_second(&self) -> f64 {
        self.bytes as f64 / self.took.max(Micros(1)).seconds()
    }
}

#[derive(Default)]
pub(crate) struct Tally {
    /// Each with when it last grew.
    by_task: BTreeMap<(RunId, TaskId), Vec<(Move, Micros)>>,
    best_rates: HashMap<WorkerId, f64>,
}

impl Tally {
    /// Blobs that came one after another were asked for together, so no time is counted twice.
    pub fn add(&mut self, task: (RunId, TaskId), worker: WorkerId, moved: Move, now: Micros) {
        let moves = self.by_task.entry(task).or_default();
        let position = moves.iter().position(|(known, _)| known.is_between_the_same(&moved));
        let sum = match position {
            Some(position) => {
                let (known, grew_at) = &mut moves[position];
                known.bytes += moved.bytes;
                known.took += moved.took.min(now - std::mem::replace(grew_at, now));
                known
            }
            None => &mut moves.push_mut((moved, now)).0,
        };
        if sum.took >= MEASURED_FROM {
            let best = self.best_rates.entry(worker).or_default();
            *best = best.max(sum.bytes_per_second());
        }
    }

    pub fn of(&self, task: (RunId, TaskId)) -> impl Iterator<Item = &Move> {
        self.by_task.get(&task).into_iter().flatten().map(|(moved, _)| moved)
    }

    pub fn take(&mut self, task: (RunId, TaskId)) -> Option<Vec<Move>> {
        Some(self.by_task.remove(&task)?.into_iter().map(|(moved, _)| moved).collect())
    }

    pub fn forget_run(&mut self, run: RunId) {
        self.by_task.retain(|(of, _), _| *of != run);
    }

    pub fn forget_worker(&mut self, worker: WorkerId) {
        self.best_rates.remove(&worker);
    }

    pub fn is_much_slower(&self, worker: WorkerId, than: WorkerId) -> bool {
        let rates = self.best_rates.get(&worker).zip(self.best_rates.get(&than));
        rates.is_some_and(|(own, other)| own * MUCH_SLOWER < *other)
    }
}
