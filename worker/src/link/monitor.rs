//! What the worker keeps track of by the clock: its load, its attempts' memory, and how long it has been idle.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::attempt::WarmPool;
use crate::capacity::{Capacity, GpuClaim, Load, MemoryGuard, Meter, Usage, furthest_over};
use crate::config::{Config, Loan};
use crate::control::{Control, Stop};
use crate::ledger::Ledger;
use crate::suspect::SuspectFile;
use crate::system::{self, Processes};
use crate::task::GpuBooking;
use crate::wire::Header;

pub const TICK: Duration = Duration::from_millis(200);
const HEARTBEAT: Duration = Duration::from_millis(900);
/// For how long after its last attempt a worker still has processes and memory to give up.
const WINDING_DOWN: Duration = Duration::from_secs(15);

/// An idle worker on loan waits this long for a coordinator that is restarting.
const AWAITS_COORDINATOR: Duration = Duration::from_secs(180);

/// How often the cache is swept for what broken transfers have left.
const SWEEP: Duration = Duration::from_secs(60);

pub struct Monitor {
    meter: Meter,
    capacity: Capacity,
    load: Load,
    measured_at: Instant,
    swept_at: Instant,
    /// When it last ran an attempt. Absent once it has wound down.
    worked_at: Option<Instant>,
    loan: Loan,
    /// On the clock of [`system::uptime`], like the next.
    started: Duration,
    /// When it last held an attempt, or was welcomed.
    needed_at: Duration,
    guard: Option<MemoryGuard>,
}

/// What the worker can give up just now.
pub struct Chores {
    pub has_workspaces: bool,
    pub has_wound_down: bool,
    pub is_short_of_disk: bool,
    pub is_sweep_due: bool,
}

impl Monitor {
    pub fn new(config: &Config, suspect: SuspectFile) -> anyhow::Result<Self> {
        let mut meter = Meter::new(config)?;
        let (capacity, load) = meter.measure(None, &[]);
        Ok(Self {
            meter,
            capacity,
            load,
            measured_at: Instant::now(),
            swept_at: Instant::now(),
            worked_at: None,
            loan: config.loan.clone(),
            started: system::uptime(),
            needed_at: system::uptime(),
            guard: MemoryGuard::start(suspect),
        })
    }

    pub fn capacity(&self) -> &Capacity {
        &self.capacity
    }

    /// As last measured, and open for no longer than its loan lasts.
    pub fn load(&self) -> Load {
        let open_for = self.load.open_for.into_iter().chain(self.time_left()).min();
        Load { open_for, ..self.load.clone() }
    }

    /// Whether it is outside its hours.
    pub fn is_closed(&self) -> bool {
        self.meter.is_closed()
    }

    pub fn claim_gpus(&mut self, booked: &[GpuBooking]) -> Option<GpuClaim> {
        self.meter.claim_gpus(booked)
    }

    pub fn watch_memory(&self, header: &Header, control: &Arc<Control>) {
        if let Some(guard) = &self.guard {
            guard.watch(header, control);
        }
    }

    pub fn mark_working(&mut self) {
        self.worked_at = Some(Instant::now());
        self.mark_needed();
    }

    pub fn mark_needed(&mut self) {
        self.needed_at = system::uptime();
    }

    fn time_left(&self) -> Option<Duration> {
        self.loan.time_limit.map(|limit| (self.started + limit).saturating_sub(system::uptime()))
    }

    /// Why a worker on loan should leave now, if it should.
    pub fn reason_to_leave(&self, ledger: &Ledger, is_welcomed: bool) -> Option<&'static str> {
        if self.time_left() == Some(Duration::ZERO) {
            return Some("its time is up");
        }
        let limit = self.loan.idle_limit?;
        let limit = if is_welcomed { limit } else { limit.max(AWAITS_COORDINATOR) };
        (ledger.is_empty() && system::uptime() > self.needed_at + limit).then_some("it has had nothing to do")
    }

    pub fn is_heartbeat_due(&self) -> bool {
        self.measured_at.elapsed() >= HEARTBEAT
    }

    /// Stops an attempt if memory is short. Scanning the processes is slow, so that is done only if
    /// memory could be short or a heartbeat needs the scan, which is then returned.
    pub fn check_memory(&mut self, ledger: &Ledger, for_heartbeat: bool) -> Option<Processes> {
        if ledger.running().next().is_some() {
            self.mark_working();
        }
        let has_long_attempts = ledger.running().any(|held| held.age() > TICK / 2);
        let memory = has_long_attempts.then(|| self.meter.memory());
        let could_be_short =
            memory.as_ref().is_some_and(|memory| self.meter.declared_ram_bytes().is_some() || memory.is_half_used());
        let needs_scan = could_be_short || (for_heartbeat && self.worked_at.is_some());
        let processes = needs_scan.then(Processes::scan)?;
        if let Some(memory) = memory {
            self.relieve_memory(ledger, &usages(ledger, Some(&processes)), memory.is_short());
        }
        Some(processes)
    }

    /// Stops one attempt, so that its neighbours and the machine's owner are not the ones to suffer.
    fn relieve_memory(&self, ledger: &Ledger, usages: &[Usage], machine_is_short: bool) {
        let used: u64 = usages.iter().map(Usage::used_bytes).sum();
        let is_short = machine_is_short || self.meter.declared_ram_bytes().is_some_and(|declared| used > declared);
        let is_stopping_one = ledger.running().any(|held| held.control().stop() == Some(Stop::OutOfMemory));
        if is_short
            && !is_stopping_one
            && let Some(held) = furthest_over(usages).and_then(|over| ledger.get(over.attempt()))
        {
            held.control().request_stop(Stop::OutOfMemory);
        }
    }

    /// Says whether the capacity has changed.
    pub fn measure(&mut self, ledger: &Ledger, warm: &WarmPool, processes: Option<&Processes>) -> bool {
        let mut ours = usages(ledger, processes);
        ours.extend(warm.idle_usages(&ledger.warm_processes(), processes));
        let (capacity, load) = self.meter.measure(processes, &ours);
        let has_changed = capacity != self.capacity;
        self.capacity = capacity;
        self.load = load;
        self.measured_at = Instant::now();
        has_changed
    }

    pub fn take_chores(&mut self) -> Chores {
        let has_workspaces = self.worked_at.is_some();
        let has_wound_down = self.worked_at.take_if(|at| at.elapsed() > WINDING_DOWN).is_some();
        let is_sweep_due = self.swept_at.elapsed() > SWEEP;
        if is_sweep_due {
            self.swept_at = Instant::now();
        }
        Chores { has_workspaces, has_wound_down, is_sweep_due, is_short_of_disk: self.meter.is_short_of_disk() }
    }
}

fn usages(ledger: &Ledger, processes: Option<&Processes>) -> Vec<Usage> {
    ledger.running().map(|held| Usage::measure(held.header(), held.control(), processes)).collect()
}
