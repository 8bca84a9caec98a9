//! The runs that are in memory, and how far each is durable. Clients are told only what is.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};

use fanwave_core::{Run, RunId, RunState};
use fanwave_plan::Micros;
use tokio::sync::watch;

use crate::run_data::RunData;

/// How long a finished run stays in memory after anyone last asked about it.
const KEPT: Micros = Micros::from_secs(60);

/// How far a run has come.
#[derive(Clone, Copy, Default)]
pub struct Durable {
    /// How many of its units have settled.
    pub settled: usize,
    pub has_ended: bool,
}

impl Durable {
    fn once_stored(run: &Run) -> Self {
        Self { settled: run.settled().len(), has_ended: run.state() != RunState::InProgress }
    }
}

struct Held {
    data: RunData,
    durable: Durable,
    ended: watch::Sender<bool>,
    asked_at: Cell<Micros>,
}

#[derive(Default)]
pub(super) struct Runs {
    held: BTreeMap<RunId, Held>,
    /// How far a run will be once this many of the core's records are durable.
    undurable: VecDeque<(u64, RunId, Durable)>,
}

impl Runs {
    /// All that `run` has done is in the store.
    pub fn insert(&mut self, run: &Run, data: RunData, now: Micros) {
        let durable = Durable::once_stored(run);
        let ended = watch::Sender::new(durable.has_ended);
        self.held.insert(run.id(), Held { data, durable, ended, asked_at: Cell::new(now) });
    }

    pub fn remove(&mut self, id: RunId) -> Option<RunData> {
        self.held.remove(&id).map(|held| held.data)
    }

    pub fn ids(&self) -> impl Iterator<Item = RunId> {
        self.held.keys().copied()
    }

    pub fn get(&self, id: RunId) -> Option<&RunData> {
        self.held.get(&id).map(|held| &held.data)
    }

    pub fn get_mut(&mut self, id: RunId) -> Option<&mut RunData> {
        self.held.get_mut(&id).map(|held| &mut held.data)
    }

    pub fn keep_longer(&self, id: RunId, now: Micros) {
        if let Some(held) = self.held.get(&id) {
            held.asked_at.set(now);
        }
    }

    /// The finished runs that nobody has asked about for a while.
    pub fn unasked(&self, now: Micros) -> Vec<RunId> {
        let unasked = self.held.iter().filter(|(_, held)| held.durable.has_ended && now - held.asked_at.get() > KEPT);
        unasked.map(|(id, _)| *id).collect()
    }

    /// `run` is as the core's first `records` have left it.
    pub fn note_recorded(&mut self, run: &Run, records: u64) {
        self.undurable.pop_back_if(|&mut (after, id, _)| (after, id) == (records, run.id()));
        self.undurable.push_back((records, run.id(), Durable::once_stored(run)));
    }

    pub fn note_durable(&mut self, records: u64, now: Micros) {
        while let Some((_, id, durable)) = self.undurable.pop_front_if(|(after, ..)| *after <= records) {
            let Some(held) = self.held.get_mut(&id) else { continue };
            held.durable = durable;
            if durable.has_ended {
                held.asked_at.set(now);
                held.ended.send_replace(true);
            }
        }
    }

    pub fn durable(&self, id: RunId) -> Durable {
        self.held.get(&id).map(|held| held.durable).unwrap_or_default()
    }

    pub fn ending(&self, id: RunId) -> Option<watch::Receiver<bool>> {
        self.held.get(&id).map(|held| held.ended.subscribe())
    }
}
