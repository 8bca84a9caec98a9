//! Measuring the machine's capacity and its load.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use fanwave_plan::{Resources, size};
use sysinfo::{MemoryRefreshKind, System};

use super::cgroup::ControlGroups;
use super::gpu::{Gpu, GpuClaim, Gpus};
use super::memory::Usage;
use crate::config::{Config, Declared};
use crate::hours::Hours;
use crate::system::{self, Processes};
use crate::task::GpuBooking;

/// With less free disk than this, the worker takes no work.
const DISK_RESERVE: u64 = 128 << 20;

/// Loads are rounded to steps, so that noise does not make the coordinator place tasks again.
const RAM_STEP: u64 = 32 << 20;
const DISK_STEP: u64 = 64 << 20;

/// Others' cpu load counts as a core once it reaches this share of one.
const NOTICED_LOAD: f64 = 0.75;

/// What the worker offers.
#[derive(Clone, PartialEq)]
pub struct Capacity {
    pub total: Resources,
    pub gpus: Vec<Gpu>,
}

#[derive(Clone)]
pub struct Load {
    /// What others use.
    pub outside: Resources,
    /// The same for each GPU's memory.
    pub outside_vram_bytes: Vec<u64>,
    /// Why it takes no work at all.
    pub paused: Option<String>,
    /// For how much longer it takes work, if that ends.
    pub open_for: Option<Duration>,
    /// A probe that is failing.
    pub warning: Option<String>,
}

pub struct Meter {
    declared: Declared,
    hours: Option<Hours>,
    disk: PathBuf,
    system: System,
    groups: ControlGroups,
    gpus: Gpus,
    /// When cpu time was last sampled, how busy the cpus had been, and how much of that was ours.
    cpu_sample: (Instant, Duration, Duration),
    outside_cores: f64,
}

pub struct Memory {
    total: u64,
    available: u64,
}

impl Memory {
    pub fn is_half_used(&self) -> bool {
        self.available < self.total / 2
    }

    pub fn is_short(&self) -> bool {
        self.available < (self.total / 20).clamp(32 << 20, 512 << 20)
    }
}

impl Meter {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        Ok(Self {
            declared: config.declared.clone(),
            hours: config.hours.clone(),
            disk: config.state.clone(),
            system: System::new()?,
            groups: ControlGroups(system::control_groups()),
            gpus: Gpus::new(config),
            cpu_sample: (Instant::now(), system::busy_time(), Duration::ZERO),
            outside_cores: 0.0,
        })
    }

    pub fn declared_ram_bytes(&self) -> Option<u64> {
        self.declared.ram_bytes
    }

    /// The machine's memory, within the control group's limit.
    pub fn memory(&mut self) -> Memory {
        self.system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let total = self.system.total_memory();
        let available = self.system.available_memory();
        let (limit, room) = self.groups.memory().unwrap_or((total, available));
        Memory { total: total.min(limit), available: available.min(room) }
    }

    /// `processes` is absent when nothing of ours has run since the last measurement.
    pub fn measure(&mut self, processes: Option<&Processes>, attempts: &[Usage]) -> (Capacity, Load) {
        let (cpu, outside_cpu) = self.declared.millicores.map_or_else(|| self.cpu(processes), |declared| (declared, 0));
        let memory = self.memory();
        let within_bookings: u64 = attempts.iter().map(Usage::bytes_within_booking).sum();
        let outside_ram = (memory.total - memory.available).saturating_sub(within_bookings) / RAM_STEP * RAM_STEP;
        let (ram, outside_ram) = self.declared.ram_bytes.map_or((memory.total, outside_ram), |declared| (declared, 0));
        let (disk, free_disk) =
            rustix::fs::statvfs(&self.disk).map_or((0, 0), |fs| (fs.f_blocks * fs.f_frsize, fs.f_bavail * fs.f_frsize));
        let outside_disk = disk.saturating_sub(free_disk / DISK_STEP * DISK_STEP);
        let (disk, outside_disk) = self.declared.disk_bytes.map_or((disk, outside_disk), |declared| (declared, 0));
        let open_for = self.hours.as_ref().and_then(Hours::open_for);
        let paused = if open_for == Some(Duration::ZERO) {
            Some("it is outside its hours".to_owned())
        } else if free_disk < DISK_RESERVE && self.declared.disk_bytes.is_none() {
            Some(format!("its disk has less than {} free", size(DISK_RESERVE)))
        } else {
            (memory.is_short() && self.declared.ram_bytes.is_none()).then(|| "its memory is nearly used up".to_owned())
        };
        let booked_gpus: Vec<_> = attempts.iter().flat_map(Usage::gpus).collect();
        let (gpus, outside_vram_bytes, warning) = self.gpus.measure(&booked_gpus, ram);
        let total = Resources { millicores: cpu, ram_bytes: ram, disk_bytes: disk };
        let outside = Resources { millicores: outside_cpu, ram_bytes: outside_ram, disk_bytes: outside_disk };
        (Capacity { total, gpus }, Load { outside, outside_vram_bytes, paused, open_for, warning })
    }

    /// Claims the booked devices, unless one has gone or another worker has just taken it.
    pub fn claim_gpus(&mut self, booked: &[GpuBooking]) -> Option<GpuClaim> {
        self.gpus.claim(booked)
    }

    pub fn is_closed(&self) -> bool {
        self.hours.as_ref().and_then(Hours::open_for) == Some(Duration::ZERO)
    }

    pub fn is_short_of_disk(&self) -> bool {
        rustix::fs::statvfs(&self.disk).is_ok_and(|fs| fs.f_bavail * fs.f_frsize < DISK_RESERVE)
    }

    /// The machine's millicores, and how many of them other programs are using.
    fn cpu(&mut self, processes: Option<&Processes>) -> (u64, u64) {
        let allowed = system::allowed_cpus() * 1000;
        let total = self.groups.millicores().map_or(allowed, |quota| quota.min(allowed));
        let (then, busy_then, own_then) = self.cpu_sample;
        if then.elapsed() >= Duration::from_millis(500) {
            let busy = system::busy_time();
            let own = processes.map_or(own_then, |all| all.cpu_time(rustix::process::getpid()));
            let others = busy.saturating_sub(busy_then).saturating_sub(own.saturating_sub(own_then));
            self.outside_cores = (self.outside_cores + 2.0 * others.div_duration_f64(then.elapsed())) / 3.0;
            self.cpu_sample = (Instant::now(), busy, own);
        }
        let outside = (self.outside_cores + 1.0 - NOTICED_LOAD) as u64 * 1000;
        // Under a quota, others' load matters only once the cpus beyond the quota are full.
        (total, total.saturating_sub(allowed.saturating_sub(outside)))
    }
}
