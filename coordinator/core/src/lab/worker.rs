//! One worker: what it has, what others use of it, and what is booked on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use fanwave_plan::{GpuNeed, Micros, Name, Needs, Resources, Runner};
use serde::{Deserialize, Serialize};

use super::{Booking, Demand, Devices, GpuKind, Health, Network, Shortage, Usage};
use crate::{AttemptId, QueueId, RunId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkerSpec {
    pub name: Name,
    pub total: Resources,
    pub gpus: Vec<Gpu>,
    pub capabilities: Vec<String>,
    #[serde(default)]
    pub runners: Vec<Runner>,
    /// Takes any run's work. A submitter that is attached to a lab does not.
    pub shared: bool,
    /// The run whose `local_only` and in-place units it takes.
    pub submitter_of: Option<RunId>,
    /// The pool that it is borrowed from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<Name>,
    /// Stands for its system and the variables that its units inherit.
    #[serde(default)]
    pub surroundings: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// Stays the same when devices come and go: the UUID, where there is one.
    pub id: Name,
    pub name: String,
    pub vram_bytes: u64,
    #[serde(default)]
    pub kind: GpuKind,
}

impl WorkerSpec {
    pub fn runner(&self, name: &str) -> Option<&Runner> {
        self.runner_position(name).map(|position| &self.runners[position])
    }

    pub(crate) fn runner_position(&self, name: &str) -> Option<usize> {
        self.runners.iter().position(|runner| runner.name == name)
    }

    /// How many tasks with this need its devices hold at once.
    pub(crate) fn places_on_gpus(&self, need: GpuNeed) -> u64 {
        match need {
            GpuNeed::None => u64::MAX,
            GpuNeed::Whole { count, .. } => {
                self.gpus.iter().filter(|gpu| gpu.suits(need)).count() as u64 / u64::from(count)
            }
            GpuNeed::Share { vram_bytes } => self.gpus.iter().map(|gpu| gpu.vram_bytes / vram_bytes).sum(),
        }
    }

    /// See [`crate::Placement::gpus`].
    pub(crate) fn devices_in(&self, booking: &Booking) -> u64 {
        let positions =
            booking.gpus.iter().filter_map(|booked| self.gpus.iter().take(64).position(|gpu| gpu.id == booked.id));
        positions.fold(0, |bits, position| bits | 1 << position)
    }

    /// The resources and the number of GPUs of the shared workers among `specs`.
    pub(crate) fn sum<'a>(specs: impl Iterator<Item = &'a Self>) -> LabSize {
        let mut size = LabSize::default();
        for spec in specs.filter(|spec| spec.shared) {
            size.resources = size.resources + spec.total;
            size.gpus += spec.gpus.len() as u64;
        }
        size
    }
}

/// What some workers have together.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LabSize {
    pub resources: Resources,
    pub gpus: u64,
}

/// What keeps fanwave from using all of a worker just now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Load {
    /// Used by other people.
    pub outside: Resources,
    /// Likewise, for each device.
    pub outside_vram_bytes: Vec<u64>,
    /// Why it takes no work at all.
    pub paused: Option<String>,
    /// How long until its hours end.
    pub open_for: Option<Micros>,
    /// It stops once it has handed over what it keeps.
    pub is_leaving: bool,
    /// The environments that it has. For each recipe, what was really built or pulled.
    pub environments: BTreeMap<u64, u64>,
}

/// What outlives the coordinator's process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerRecord {
    pub spec: WorkerSpec,
    pub home: u64,
    pub drained: bool,
    /// It may hold attempts, so a restarted coordinator must hear from it before placing them again.
    pub leased: bool,
    /// Of an offline worker, unless it was lost while the coordinator was down.
    #[serde(default)]
    pub last_seen: Option<Micros>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    /// Connected, and given work once that fact is durable.
    Joining,
    Online,
    /// Not connected, but its lease still runs.
    Silent,
    /// Held a lease before the restart, and has not reported since.
    Awaited,
    Offline,
}

/// An attempt as its worker's books have it.
#[derive(Clone, Debug)]
pub(crate) struct Booked {
    pub attempt: AttemptId,
    pub booking: Booking,
    pub expected_end: Micros,
}

impl Booked {
    fn shares_with(&self, others: &[Self]) -> bool {
        self.booking.process.is_some() && others.iter().any(|other| other.booking.process == self.booking.process)
    }
}

/// A waiting task's claim on the worker's next room.
#[derive(Clone, Debug)]
pub(crate) struct Reservation {
    pub holder: QueueId,
    pub demand: Arc<Demand>,
    /// It binds only the tasks that come after its holder in this pass, so never more urgent ones.
    pub pass: u64,
}

/// Why a task would rather not go to a worker. It goes only to those that it is least averse to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Aversion {
    None,
    Doubted,
    FailedBefore,
    FailedLast,
    SetAside,
}

#[derive(Clone)]
pub struct Worker {
    pub(crate) record: WorkerRecord,
    pub(crate) presence: Presence,
    pub(crate) session: u64,
    pub(crate) dial: u64,
    pub(crate) heard_at: Micros,
    pub(crate) load: Load,
    pub(crate) network: Option<Network>,
    /// The lab's own first. Then total VRAM, cores and RAM.
    pub(crate) size: (bool, u64, u64, u64),
    pub(crate) rank: u32,
    pub(crate) usage: Usage,
    /// Soonest to end first.
    pub(crate) booked_attempts: Vec<Booked>,
    pub(crate) reservation: Option<Reservation>,
    pub(crate) health: Health,
}

impl Worker {
    pub(crate) fn new(record: WorkerRecord, presence: Presence, now: Micros) -> Self {
        let spec = record.spec.clone();
        let mut worker = Self {
            record,
            presence,
            session: 0,
            dial: 0,
            heard_at: now,
            load: Load::default(),
            network: None,
            size: Default::default(),
            rank: 0,
            usage: Usage::default(),
            booked_attempts: Vec::new(),
            reservation: None,
            health: Health::default(),
        };
        worker.set_spec(spec);
        worker
    }

    pub fn spec(&self) -> &WorkerSpec {
        &self.record.spec
    }

    pub fn presence(&self) -> Presence {
        self.presence
    }

    pub fn load(&self) -> &Load {
        &self.load
    }

    pub fn heard_at(&self) -> Micros {
        self.heard_at
    }

    /// Absent if it has not been heard since before a restart, and nothing was stored.
    pub fn last_seen(&self) -> Option<Micros> {
        match self.presence {
            Presence::Awaited | Presence::Offline => self.record.last_seen,
            Presence::Joining | Presence::Online | Presence::Silent => Some(self.heard_at),
        }
    }

    pub fn is_drained(&self) -> bool {
        self.record.drained
    }

    pub fn set_aside_for(&self) -> Option<&str> {
        self.health.set_aside_for()
    }

    pub fn attempts(&self) -> impl Iterator<Item = (AttemptId, &Booking)> {
        self.booked_attempts.iter().map(|booked| (booked.attempt, &booked.booking))
    }

    pub fn booked(&self) -> Resources {
        self.usage.booked
    }

    /// Neither booked nor used by others.
    pub fn free(&self) -> Resources {
        self.spec().total - self.load.outside - self.usage.booked
    }

    pub fn free_vram_bytes(&self, device: usize) -> u64 {
        self.usage.free_vram_bytes(self.spec(), &self.load, device)
    }

    pub fn outside_vram_bytes(&self, device: usize) -> u64 {
        self.load.outside_vram_bytes.get(device).copied().unwrap_or(0)
    }

    /// What fanwave has booked of it. A device that is booked whole has nothing free.
    pub fn booked_vram_bytes(&self, device: usize) -> u64 {
        let taken = self.free_vram_bytes(device) + self.outside_vram_bytes(device);
        self.spec().gpus[device].vram_bytes.saturating_sub(taken)
    }

    pub fn is_connected(&self) -> bool {
        matches!(self.presence, Presence::Joining | Presence::Online)
    }

    pub(crate) fn takes_work(&self) -> bool {
        self.presence == Presence::Online && !self.record.drained && self.load.paused.is_none()
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.takes_work() && self.set_aside_for().is_none()
    }

    pub(crate) fn aversion(&self, demand: &Demand, run: RunId) -> Aversion {
        match demand.failed_on.iter().rev().position(|name| *name == self.spec().name) {
            _ if self.set_aside_for().is_some() => Aversion::SetAside,
            Some(0) => Aversion::FailedLast,
            Some(_) => Aversion::FailedBefore,
            None if self.health.is_doubted_by(run) => Aversion::Doubted,
            None => Aversion::None,
        }
    }

    pub(crate) fn set_spec(&mut self, spec: WorkerSpec) {
        let vram = spec.gpus.iter().map(|gpu| gpu.vram_bytes.max(1)).sum();
        self.size = (spec.pool.is_some(), vram, spec.total.millicores, spec.total.ram_bytes);
        self.record.spec = spec;
        self.usage = Usage::of(self.spec(), self.booked_attempts.iter().map(|booked| &booked.booking));
    }

    pub(crate) fn book(&mut self, booked: Booked) {
        if !booked.shares_with(&self.booked_attempts) {
            self.usage.add(&self.record.spec, &booked.booking);
        }
        let position = self.booked_attempts.partition_point(|other| other.expected_end <= booked.expected_end);
        self.booked_attempts.insert(position, booked);
    }

    pub(crate) fn unbook(&mut self, attempt: AttemptId) -> Option<Booked> {
        let booked =
            self.booked_attempts.remove(self.booked_attempts.iter().position(|booked| booked.attempt == attempt)?);
        if !booked.shares_with(&self.booked_attempts) {
            self.usage.remove(&self.record.spec, &booked.booking);
        }
        Some(booked)
    }

    pub(crate) fn fit(&self, needs: &Needs) -> Result<Devices, Shortage> {
        self.usage.fit(self.spec(), &self.load, needs)
    }

    /// How many tasks with these needs it would hold if fanwave had nothing else here, and what it then runs out of.
    pub(crate) fn places_for(&self, needs: &Needs) -> (u64, Shortage) {
        let (has, each) = (self.spec().total - self.load.outside, needs.resources);
        let fit = |has: u64, each: u64| has.checked_div(each).unwrap_or(u64::MAX);
        let runner = needs.runner.as_ref().and_then(|name| self.spec().runner(name));
        let places = [
            (self.spec().places_on_gpus(needs.gpu), Shortage::Gpu),
            (runner.map_or(u64::MAX, |runner| runner.parallel.into()), Shortage::Runner),
            (fit(has.millicores, each.millicores), Shortage::Cpu),
            (fit(has.ram_bytes, each.ram_bytes), Shortage::Ram),
            (fit(has.disk_bytes, each.disk_bytes), Shortage::Disk),
        ];
        places.into_iter().min_by_key(|(places, _)| *places).expect("there are five")
    }

    pub(crate) fn booking_for(&self, needs: &Needs) -> Option<Booking> {
        self.fit(needs).ok().map(|devices| Booking::new(self.spec(), needs, &devices))
    }

    /// Whether `needs` would fit if fanwave had nothing here.
    pub(crate) fn fit_when_idle(&self, needs: &Needs) -> Result<Devices, Shortage> {
        Usage::default().fit(self.spec(), &self.load, needs)
    }

    /// When `needs` will fit if attempts end as expected, and what is still booked then.
    pub(crate) fn opening(&self, needs: &Needs, now: Micros) -> Option<(Micros, Usage)> {
        let mut at = now;
        let mut usage = self.usage.clone();
        let mut later = &self.booked_attempts[..];
        while usage.fit(self.spec(), &self.load, needs).is_err() {
            at = at.max(later.first()?.expected_end);
            while let Some((ended, rest)) = later.split_first().filter(|(booked, _)| booked.expected_end <= at) {
                later = rest;
                if !ended.shares_with(later) {
                    usage.remove(self.spec(), &ended.booking);
                }
            }
        }
        Some((at, usage))
    }

    /// A booking that leaves the `idle` warm processes their memory and their devices. The cpu is not looked at.
    pub(crate) fn booking_beside<'a>(
        &self,
        idle: impl Iterator<Item = &'a Booking>,
        needs: &Needs,
    ) -> Result<Booking, Shortage> {
        let mut usage = self.usage.clone();
        idle.for_each(|booking| usage.add(self.spec(), booking));
        let without_cpu =
            Needs { resources: Resources { millicores: 0, ..needs.resources }, runner: None, ..needs.clone() };
        usage.fit(self.spec(), &self.load, &without_cpu).map(|devices| Booking::new(self.spec(), needs, &devices))
    }
}
