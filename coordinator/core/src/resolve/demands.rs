//! The distinct demands of a run, and which of them each unit has.

use std::ops::Index;
use std::sync::Arc;

use fanwave_plan::UnitId;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::remarks::SENTENCES;
use crate::lab::Demand;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct DemandId(u32);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Demands {
    all: Vec<Arc<Demand>>,
    of_units: Vec<DemandId>,
    /// What the report says of the decisions behind them.
    notes: Vec<String>,
    #[serde(skip)]
    ids: HashMap<Arc<Demand>, DemandId>,
}

impl Demands {
    /// Equal demands have the same id.
    pub fn intern(&mut self, demand: Demand) -> DemandId {
        if self.ids.is_empty() {
            self.ids = self.all.iter().cloned().zip((0..).map(DemandId)).collect();
        }
        if let Some(&id) = self.ids.get(&demand) {
            return id;
        }
        let id = DemandId(self.all.len() as u32);
        let demand = Arc::new(demand);
        self.all.push(demand.clone());
        self.ids.insert(demand, id);
        id
    }

    pub(super) fn add_unit(&mut self, demand: DemandId) {
        self.of_units.push(demand);
    }

    pub(super) fn add_notes(&mut self, notes: impl IntoIterator<Item = String>) {
        self.notes.extend(notes);
        self.notes.truncate(SENTENCES);
    }

    /// Adds the units of a sub-plan.
    pub fn append(&mut self, other: &Self) {
        let ids: Vec<DemandId> = other.all.iter().map(|demand| self.intern(Demand::clone(demand))).collect();
        self.of_units.extend(other.of_units.iter().map(|id| ids[id.0 as usize]));
        self.add_notes(other.notes.iter().cloned());
    }

    /// For a model unit, this names no runner.
    pub fn of_unit(&self, unit: UnitId) -> DemandId {
        self.of_units[unit.index()]
    }

    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

impl Index<DemandId> for Demands {
    type Output = Arc<Demand>;

    fn index(&self, id: DemandId) -> &Arc<Demand> {
        &self.all[id.0 as usize]
    }
}
