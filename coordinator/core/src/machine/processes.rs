//! The books on warm processes: whose each is, and which attempts it serves.

use std::collections::{BTreeMap, BTreeSet};

use fanwave_plan::{Micros, UnitId};

use crate::{AttemptId, Booking, RunId, WorkerId};

/// A process keeps its booking for at least this long before other work is considered, or for this many
/// times what its first task took, which includes its start.
const SHORTEST_TURN: Micros = Micros::from_secs(2);
const STARTS_PER_TURN: f64 = 5.0;

#[derive(Clone)]
pub(super) struct Process {
    pub worker: WorkerId,
    pub run: RunId,
    pub unit: UnitId,
    /// While it is idle none of this is booked, but it still holds the memory and the devices.
    pub booking: Booking,
    /// The one in hand, and then the one that waits for it.
    attempts: Vec<AttemptId>,
    /// When it last became busy, or idle.
    since: Micros,
    first_task_took: Option<Micros>,
}

impl Process {
    pub fn new(worker: WorkerId, run: RunId, unit: UnitId, booking: Booking, now: Micros) -> Self {
        Self { worker, run, unit, booking, attempts: Vec::new(), since: now, first_task_took: None }
    }

    pub fn in_hand(&self) -> Option<AttemptId> {
        self.attempts.first().copied()
    }

    pub fn since(&self) -> Micros {
        self.since
    }

    pub fn has_had_its_turn(&self, now: Micros) -> bool {
        self.first_task_took.is_some_and(|took| now - self.since > SHORTEST_TURN.max(took.times(STARTS_PER_TURN)))
    }

    /// Whether other work could make it leave, so that it would have to start again.
    pub fn can_be_displaced(&self) -> bool {
        !self.booking.gpus.is_empty() || self.booking.resources.ram_bytes > 0
    }
}

#[derive(Clone, Default)]
pub(super) struct Processes {
    all: BTreeMap<AttemptId, Process>,
    /// The process of each attempt that has one.
    serving: BTreeMap<AttemptId, AttemptId>,
    /// Those with no attempt, and those with one.
    idle: BTreeSet<AttemptId>,
    unfollowed: BTreeSet<AttemptId>,
}

impl Processes {
    pub fn get(&self, id: AttemptId) -> Option<&Process> {
        self.all.get(&id)
    }

    pub fn serving(&self, attempt: AttemptId) -> Option<AttemptId> {
        self.serving.get(&attempt).copied()
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// Oldest first.
    pub fn idle(&self) -> impl Iterator<Item = (AttemptId, &Process)> {
        self.idle.iter().map(|id| (*id, &self.all[id]))
    }

    pub fn idle_on(&self, worker: WorkerId) -> impl Iterator<Item = (AttemptId, &Process)> {
        self.idle().filter(move |(_, process)| process.worker == worker)
    }

    pub fn unfollowed(&self) -> Vec<AttemptId> {
        self.unfollowed.iter().copied().collect()
    }

    /// One that is known already stays as it is.
    pub fn add(&mut self, id: AttemptId, process: Process) {
        self.all.entry(id).or_insert(process);
        self.sort(id);
    }

    pub fn remove_idle(&mut self, id: AttemptId) -> Process {
        self.idle.remove(&id);
        self.all.remove(&id).expect("it is idle")
    }

    pub fn give(&mut self, id: AttemptId, attempt: AttemptId, now: Micros) {
        let process = self.all.get_mut(&id).expect("it has been added");
        if process.attempts.is_empty() {
            process.since = now;
        }
        process.attempts.push(attempt);
        self.serving.insert(attempt, id);
        self.sort(id);
    }

    /// Returns the attempt whose turn has come through this.
    pub fn take_back(&mut self, id: AttemptId, attempt: AttemptId, now: Micros) -> Option<AttemptId> {
        let process = self.all.get_mut(&id)?;
        let position = process.attempts.iter().position(|own| *own == attempt)?;
        process.attempts.remove(position);
        self.serving.remove(&attempt);
        process.first_task_took.get_or_insert(now - process.since);
        if process.attempts.is_empty() {
            process.since = now;
        }
        let next = process.in_hand().filter(|_| position == 0);
        self.sort(id);
        next
    }

    fn sort(&mut self, id: AttemptId) {
        let attempts = self.all[&id].attempts.len();
        for (set, count) in [(&mut self.idle, 0), (&mut self.unfollowed, 1)] {
            if attempts == count {
                set.insert(id);
            } else {
                set.remove(&id);
            }
        }
    }
}
