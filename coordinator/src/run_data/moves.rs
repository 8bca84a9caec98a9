//! How much has been sent to the workers for a run's tasks.

use fanwave_core::Move;
use fanwave_plan::UnitId;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// How many pairs of a source and a worker are kept for one unit.
const PAIRS: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub struct Moves {
    from_workers: u64,
    from_coordinator: u64,
    by_unit: HashMap<UnitId, Vec<Move>>,
}

impl Moves {
    pub fn add(&mut self, unit: UnitId, moved: &Move) {
        *if moved.from.is_some() { &mut self.from_workers } else { &mut self.from_coordinator } += moved.bytes;
        let pairs = self.by_unit.entry(unit).or_default();
        if let Some(known) = pairs.iter_mut().find(|known| known.is_between_the_same(moved)) {
            known.bytes += moved.bytes;
            known.took += moved.took;
        } else if pairs.len() < PAIRS {
            pairs.push(moved.clone());
        }
    }

    pub fn bytes_from_workers(&self) -> u64 {
        self.from_workers
    }

    pub fn bytes_from_coordinator(&self) -> u64 {
        self.from_coordinator
    }

    pub fn of(&self, unit: UnitId) -> &[Move] {
        self.by_unit.get(&unit).map_or(&[], Vec::as_slice)
    }
}
