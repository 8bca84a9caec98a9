//! How much of a run is expected to be left: each unit's longest chain, and the work of all together.

use fanwave_plan::{GpuNeed, Micros, Needs, Plan, UnitId};
use serde::{Deserialize, Serialize};

use crate::lab::LabSize;

/// Resources multiplied by the seconds for which they are booked.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Work {
    millicores: f64,
    ram_bytes: f64,
    gpus: f64,
}

/// A time that no schedule can beat.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bound {
    pub time: Micros,
    pub limit: Limit,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Limit {
    CriticalPath,
    Cpu,
    Ram,
    Gpu,
}

impl Work {
    pub fn of(needs: &Needs, time: Micros) -> Self {
        let gpus = if let GpuNeed::Whole { count, .. } = needs.gpu { count.into() } else { 0.0 };
        let each_second =
            Self { millicores: needs.resources.millicores as f64, ram_bytes: needs.resources.ram_bytes as f64, gpus };
        each_second.times(time.seconds())
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            millicores: self.millicores + other.millicores,
            ram_bytes: self.ram_bytes + other.ram_bytes,
            gpus: self.gpus + other.gpus,
        }
    }

    pub fn minus(self, other: Self) -> Self {
        self.plus(other.times(-1.0))
    }

    pub fn times(self, factor: f64) -> Self {
        Self { millicores: self.millicores * factor, ram_bytes: self.ram_bytes * factor, gpus: self.gpus * factor }
    }

    /// The least time that this takes on a lab, if its longest chain is `chain`.
    pub fn bound(self, chain: Micros, lab: LabSize) -> Bound {
        let spread =
            |work: f64, over: u64| if over == 0 { Micros::ZERO } else { Micros::from_seconds(work / over as f64) };
        let bounds = [
            (spread(self.gpus, lab.gpus), Limit::Gpu),
            (spread(self.ram_bytes, lab.resources.ram_bytes), Limit::Ram),
            (spread(self.millicores, lab.resources.millicores), Limit::Cpu),
            (chain, Limit::CriticalPath),
        ];
        let (time, limit) = bounds.into_iter().max_by_key(|(time, _)| *time).expect("there are four");
        Bound { time, limit }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Ranks {
    /// By unit: the longest chain that starts with it.
    tails: Vec<Micros>,
    /// From [`crate::look_ahead`]: where given, these order the units in place of their tails.
    searched: Vec<Micros>,
    work_left: Work,
}

impl Ranks {
    pub fn grow(&mut self, units: usize) {
        self.tails.resize(units, Micros::ZERO);
    }

    /// Call before every unit is ranked again.
    pub fn clear_work(&mut self) {
        self.work_left = Work::default();
    }

    pub fn set(&mut self, unit: UnitId, tail: Micros, work: Work) {
        self.tails[unit.index()] = tail;
        self.work_left = self.work_left.plus(work);
    }

    pub fn set_searched(&mut self, ranks: Vec<Micros>) {
        self.searched = ranks;
    }

    pub fn note_done(&mut self, work: Work) {
        self.work_left = self.work_left.minus(work);
    }

    pub fn tail(&self, unit: UnitId) -> Micros {
        self.tails[unit.index()]
    }

    /// What orders the unit's tasks in their queues. A streamed unit goes just ahead of its source.
    pub fn in_queue(&self, plan: &Plan, mut unit: UnitId) -> Micros {
        let mut lead = 0;
        while let Some(stream) = plan.stream_of(unit) {
            unit = stream.source;
            lead += 1;
        }
        self.searched.get(unit.index()).copied().unwrap_or(self.tail(unit)) + Micros(lead)
    }

    pub fn work_left(&self) -> Work {
        self.work_left
    }
}
