//! The core's effects. Those that must not happen before a record is durable wait here for it.

use std::collections::VecDeque;

use crate::{AttemptId, Effect, Start, WorkerId};

/// What waits for the records before it to be durable.
pub(super) enum Deferred {
    Start(Start),
    Release(WorkerId, AttemptId),
    Admit(WorkerId),
}

#[derive(Default)]
pub(super) struct Outbox {
    effects: Vec<Effect>,
    /// How many effects were for the store, and how many of those are durable.
    recorded: u64,
    synced: u64,
    deferred: VecDeque<(u64, Deferred)>,
}

impl Outbox {
    pub fn push(&mut self, effect: Effect) {
        self.recorded += u64::from(matches!(effect, Effect::Record(..) | Effect::Remember(_) | Effect::Forget(_)));
        self.effects.push(effect);
    }

    pub fn take(&mut self, into: &mut Vec<Effect>) {
        into.append(&mut self.effects);
    }

    pub fn recorded(&self) -> u64 {
        self.recorded
    }

    pub fn defer(&mut self, action: Deferred) {
        // A worker can keep a result for a while, and nothing else waits for its release.
        if !matches!(action, Deferred::Release(..)) {
            self.effects.push(Effect::Sync);
        }
        self.deferred.push_back((self.recorded, action));
    }

    pub fn note_synced(&mut self, records: u64) {
        self.synced = self.synced.max(records);
    }

    pub fn pop_due(&mut self) -> Option<Deferred> {
        self.deferred.pop_front_if(|(after, _)| *after <= self.synced).map(|(_, action)| action)
    }

    pub fn will_admit(&self, worker: WorkerId) -> bool {
        self.deferred.iter().any(|(_, action)| matches!(action, Deferred::Admit(later) if *later == worker))
    }
}
