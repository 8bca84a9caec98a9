//! Whether needs fit beside what is booked and what others use.

use fanwave_plan::{GpuNeed, Name, Needs, Resources};
use smallvec::SmallVec;

use super::{Lab, Load, WorkerSpec};
use crate::AttemptId;

/// A worker runs no more attempts than this at once, however little each needs.
const MAX_ATTEMPTS: u32 = 2048;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Booking {
    pub resources: Resources,
    pub gpus: Vec<GpuBooking>,
    pub runner: Option<Name>,
    /// It shares another attempt's process, and so takes no place of the runner's.
    pub rides_along: bool,
    /// The warm process that serves it. All the attempts of one process share one booking.
    pub process: Option<AttemptId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GpuBooking {
    pub id: Name,
    /// `None` for the whole device.
    pub share_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Shortage {
    #[strum(to_string = "cpu")]
    Cpu,
    #[strum(to_string = "RAM")]
    Ram,
    #[strum(to_string = "disk")]
    Disk,
    #[strum(to_string = "GPU")]
    Gpu,
    #[strum(to_string = "runner")]
    Runner,
}

/// Positions in a worker's list of GPUs.
pub(crate) type Devices = SmallVec<u16, 8>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Usage {
    pub booked: Resources,
    /// The part of `booked` that attempts with GPUs hold.
    pub beside_gpus: Resources,
    pub attempts: u32,
    vram_bytes: SmallVec<u64, 4>,
    /// The places taken of each of the worker's runners.
    runner_places: Vec<u64>,
}

impl Booking {
    pub(crate) fn new(spec: &WorkerSpec, needs: &Needs, devices: &Devices) -> Self {
        let share_bytes = match needs.gpu {
            GpuNeed::Share { vram_bytes } => Some(vram_bytes),
            GpuNeed::None | GpuNeed::Whole { .. } => None,
        };
        let gpus = devices.iter().map(|&device| GpuBooking { id: spec.gpus[device as usize].id.clone(), share_bytes });
        let mut resources = needs.resources;
        for &device in devices {
            resources.ram_bytes += spec.gpus[device as usize].ram_bytes_for(needs.gpu);
        }
        Self { resources, gpus: gpus.collect(), runner: needs.runner.clone(), rides_along: false, process: None }
    }
}

impl Lab {
    /// The RAM that has proved too little for an attempt that `worker` has just stopped at this peak.
    ///
    /// A worker stops an attempt a little before its memory is gone. If the attempt was alone there
    /// and had most of it, no worker of that size will do, though each has room for the peak.
    pub(crate) fn too_little_ram(&self, worker: &str, peak_bytes: u64) -> u64 {
        let Some(worker) = self.id_of(worker).map(|id| &self[id]) else { return peak_bytes };
        let total = worker.spec().total.ram_bytes;
        if worker.booked_attempts.is_empty() && peak_bytes > total / 2 { total.max(peak_bytes) } else { peak_bytes }
    }
}

impl Usage {
    pub fn of<'a>(spec: &WorkerSpec, bookings: impl Iterator<Item = &'a Booking>) -> Self {
        let mut usage = Self {
            vram_bytes: spec.gpus.iter().map(|_| 0).collect(),
            runner_places: vec![0; spec.runners.len()],
            ..Self::default()
        };
        let mut processes = foldhash::HashSet::default();
        for booking in bookings.filter(|booking| booking.process.is_none_or(|process| processes.insert(process))) {
            usage.add(spec, booking);
        }
        usage
    }

    pub fn add(&mut self, spec: &WorkerSpec, booking: &Booking) {
        self.attempts += 1;
        self.change(spec, booking, u64::saturating_add);
    }

    pub fn remove(&mut self, spec: &WorkerSpec, booking: &Booking) {
        self.attempts -= 1;
        self.change(spec, booking, u64::saturating_sub);
    }

    fn change(&mut self, spec: &WorkerSpec, booking: &Booking, by: fn(u64, u64) -> u64) {
        self.booked = self.booked.zip(booking.resources, by);
        let runner =
            booking.runner.as_ref().filter(|_| !booking.rides_along).and_then(|name| spec.runner_position(name));
        if let Some(taken) = runner.and_then(|runner| self.runner_places.get_mut(runner)) {
            *taken = by(*taken, 1);
        }
        if booking.gpus.is_empty() {
            return;
        }
        self.beside_gpus = self.beside_gpus.zip(booking.resources, by);
        for (gpu, booked) in spec.gpus.iter().zip(&mut self.vram_bytes) {
            if let Some(held) = booking.gpus.iter().find(|held| held.id == gpu.id) {
                *booked = by(*booked, held.share_bytes.unwrap_or(gpu.vram_bytes.max(1)));
            }
        }
    }

    pub fn booked_vram_bytes(&self, device: usize) -> u64 {
        self.vram_bytes.get(device).copied().unwrap_or(0)
    }

    pub fn free_vram_bytes(&self, spec: &WorkerSpec, load: &Load, device: usize) -> u64 {
        let outside = load.outside_vram_bytes.get(device).copied().unwrap_or(0);
        spec.gpus[device].vram_bytes.saturating_sub(outside).saturating_sub(self.booked_vram_bytes(device))
    }

    #[inline(always)]
    pub fn fit(&self, spec: &WorkerSpec, load: &Load, needs: &Needs) -> Result<Devices, Shortage> {
        let mut free = spec.total - load.outside - self.booked;
        if self.booked.millicores == 0 {
            // Other people's cpu load slows a unit and does not break it, so one always runs.
            free.millicores = spec.total.millicores;
        }
        if needs.resources.millicores > free.millicores || self.attempts >= MAX_ATTEMPTS {
            Err(Shortage::Cpu)
        } else if needs.resources.ram_bytes > free.ram_bytes {
            Err(Shortage::Ram)
        } else if needs.resources.disk_bytes > free.disk_bytes {
            Err(Shortage::Disk)
        } else if needs.runner.as_ref().is_some_and(|name| !self.has_place(spec, name)) {
            Err(Shortage::Runner)
        } else if needs.gpu == GpuNeed::None {
            Ok(Devices::new())
        } else {
            self.devices(spec, load, needs.gpu, free.ram_bytes - needs.resources.ram_bytes).ok_or(Shortage::Gpu)
        }
    }

    pub fn has_place(&self, spec: &WorkerSpec, runner: &str) -> bool {
        let taken = |position: usize| self.runner_places.get(position).copied().unwrap_or(0);
        spec.runner_position(runner).is_some_and(|position| taken(position) < spec.runners[position].parallel.into())
    }

    /// The devices with the least to spare, which leaves the roomiest for those that need them.
    fn devices(&self, spec: &WorkerSpec, load: &Load, need: GpuNeed, spare_ram_bytes: u64) -> Option<Devices> {
        let free = |device: u16| self.free_vram_bytes(spec, load, device.into());
        let suits = |&device: &u16| {
            let gpu = &spec.gpus[device as usize];
            let outside = load.outside_vram_bytes.get(device as usize).copied().unwrap_or(0);
            let is_idle = self.booked_vram_bytes(device.into()) == 0 && gpu.is_idle_with(outside);
            let has_share = matches!(need, GpuNeed::Share { vram_bytes } if free(device) >= vram_bytes);
            let has_ram = gpu.ram_bytes_for(need).saturating_mul(need.devices().into()) <= spare_ram_bytes;
            gpu.suits(need) && (is_idle || has_share) && has_ram
        };
        let mut devices: Devices = (0..spec.gpus.len() as u16).filter(suits).collect();
        devices.sort_by_key(|&device| free(device));
        devices.truncate(need.devices() as usize);
        devices.sort_unstable();
        (devices.len() == need.devices() as usize).then_some(devices)
    }
}
