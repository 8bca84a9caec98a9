//! What the worker does by the clock: heartbeats, watching memory, keeping its hours, tidying.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use fanwave_proto::v1;
use fanwave_proto::v1::from_worker::Message;

use super::Worker;
use crate::attempt::{Control, Stop};
use crate::capacity::{MemoryGuard, SuspectFile, Tenant, furthest_over};
use crate::system::{self, Processes};

pub const TICK: Duration = Duration::from_millis(200);
const HEARTBEAT: Duration = Duration::from_millis(900);
/// For how long after its last attempt a worker still has processes and memory to give up.
const WINDING_DOWN: Duration = Duration::from_secs(15);

/// An idle worker on loan outlasts a restart that takes this long.
const AWAITS_COORDINATOR: Duration = Duration::from_secs(180);

pub struct Upkeep {
    pub capacity: v1::Capacity,
    load: v1::Load,
    beat_at: Instant,
    worked_at: Option<Instant>,
    /// On the clock of [`system::uptime`], like the next.
    started: Duration,
    /// When it last held an attempt, or was welcomed.
    needed_at: Duration,
    guard: Option<MemoryGuard>,
}

impl Upkeep {
    pub fn new((capacity, load): (v1::Capacity, v1::Load)) -> Self {
        Self {
            capacity,
            load,
            beat_at: Instant::now(),
            worked_at: None,
            started: system::uptime(),
            needed_at: system::uptime(),
            guard: None,
        }
    }

    pub fn watch_memory(&self, head: &v1::Attempt, control: &Arc<Control>) {
        if let Some(guard) = &self.guard {
            guard.watch(head, control);
        }
    }

    pub fn note_work(&mut self) {
        self.worked_at = Some(Instant::now());
        self.note_need();
    }

    pub fn note_need(&mut self) {
        self.needed_at = system::uptime();
    }
}

impl Worker {
    /// Call before the first hello, which then reports the attempt that got the last process killed, if one did.
    pub(super) fn start_memory_guard(&mut self) {
        let suspect = SuspectFile::within(&self.config.state);
        if let Some((head, result)) = suspect.take()
            && self.ledger.add(head).is_some()
        {
            self.report(result);
        }
        self.upkeep.guard = MemoryGuard::start(suspect);
    }

    pub(super) fn load(&self) -> v1::Load {
        let leaving = self.leaving.then(|| "it is shutting down".to_owned());
        v1::Load {
            paused: leaving.or_else(|| self.config.paused.clone()).or_else(|| self.upkeep.load.paused.clone()),
            open_for_micros: self
                .upkeep
                .load
                .open_for_micros
                .into_iter()
                .chain(self.time_left().map(|left| left.as_micros() as u64))
                .min(),
            ..self.upkeep.load.clone()
        }
    }

    fn time_left(&self) -> Option<Duration> {
        self.config.loan.time_limit.map(|limit| (self.upkeep.started + limit).saturating_sub(system::uptime()))
    }

    /// Why a worker on loan should leave now, if it should.
    fn reason_to_leave(&self) -> Option<&'static str> {
        let limit = self
            .config
            .loan
            .idle_limit
            .map(|limit| if self.is_welcomed() { limit } else { limit.max(AWAITS_COORDINATOR) });
        let is_idle =
            self.ledger.is_empty() && limit.is_some_and(|limit| system::uptime() > self.upkeep.needed_at + limit);
        (self.time_left() == Some(Duration::ZERO))
            .then_some("its time is up")
            .or(is_idle.then_some("it has had nothing to do"))
    }

    pub(super) fn tick(&mut self) {
        if let Some(why) = self.reason_to_leave().filter(|_| !self.leaving) {
            tracing::info!("{} is leaving, as {why}", self.config.name);
            self.start_leaving();
        }
        if self.link.as_ref().is_some_and(|link| system::uptime().saturating_sub(link.heard_at) > self.patience) {
            self.hang_up("it has gone silent");
        }
        let has_long_runners = self.ledger.running().any(|held| held.age() > TICK / 2);
        let is_beat = self.upkeep.beat_at.elapsed() >= HEARTBEAT;
        if self.ledger.running().next().is_some() {
            self.upkeep.note_work();
        }
        let memory = has_long_runners.then(|| self.meter.memory());
        let is_tight = memory
            .as_ref()
            .is_some_and(|memory| self.meter.declared_ram_bytes().is_some() || memory.available < memory.total / 2);
        let processes = (is_tight || (is_beat && self.upkeep.worked_at.is_some())).then(Processes::scan);
        if let (Some(processes), Some(memory)) = (&processes, memory) {
            self.relieve_memory(&self.tenants(Some(processes)), memory.is_short());
        }
        if is_beat {
            self.heartbeat(processes.as_ref());
            self.tidy();
        }
    }

    fn tenants(&self, processes: Option<&Processes>) -> Vec<Tenant> {
        self.ledger.running().map(|held| Tenant::measure(&held.head, &held.control, processes)).collect()
    }

    /// Stops one attempt, so that its neighbours and the machine's owner are not the ones to suffer.
    fn relieve_memory(&self, tenants: &[Tenant], machine_is_short: bool) {
        let used: u64 = tenants.iter().map(|tenant| tenant.used_bytes).sum();
        let is_short = machine_is_short || self.meter.declared_ram_bytes().is_some_and(|declared| used > declared);
        let relief_is_coming = self.ledger.running().any(|held| held.control.stop() == Some(Stop::OutOfMemory));
        if let Some(held) = furthest_over(tenants)
            .filter(|_| is_short && !relief_is_coming)
            .and_then(|over| self.ledger.get(over.attempt))
        {
            held.control.request_stop(Stop::OutOfMemory);
        }
    }

    pub(super) fn heartbeat(&mut self, processes: Option<&Processes>) {
        let (capacity, load) = self.meter.measure(processes, &self.tenants(processes));
        if capacity != self.upkeep.capacity {
            self.send(Message::Remeasured(capacity.clone()));
        }
        (self.upkeep.capacity, self.upkeep.load, self.upkeep.beat_at) = (capacity, load, Instant::now());
        let [total, outside] =
            [self.upkeep.capacity.total, self.upkeep.load.outside].map(|amounts| amounts.unwrap_or_default().into());
        self.vitals.send_replace(super::Vitals {
            is_connected: self.is_welcomed(),
            running: self.ledger.running().count(),
            total,
            outside,
        });
        self.send(Message::Load(self.load()));
    }

    fn tidy(&mut self) {
        if self.meter.is_closed() {
            self.ledger
                .running()
                .filter(|held| !held.head.starts_once)
                .for_each(|held| held.control.request_stop(Stop::Asked));
        }
        self.site.oom_kills.store(system::oom_kills(), Ordering::Relaxed);
        let is_wound_down = self.upkeep.worked_at.take_if(|at| at.elapsed() > WINDING_DOWN).is_some();
        let needs_disk = self.meter.is_short_of_disk();
        if self.upkeep.worked_at.is_some() || is_wound_down || needs_disk {
            let site = self.site.clone();
            self.threads.spawn_blocking(move || {
                site.slots.retire(false);
                if is_wound_down {
                    site.memo.clear();
                }
                if needs_disk {
                    site.stager.cache().shelf().trim(0);
                }
            });
        }
    }
}
