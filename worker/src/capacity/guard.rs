//! Stopping an attempt before the kernel kills the whole container.
//!
//! Kubernetes sets `memory.oom.group`, so reaching a container's limit kills every process in it,
//! the worker too. A unit can fill the last of its memory between two of the worker's ticks, so a
//! thread watches the limit, and checks more often as the limit gets nearer.

use std::sync::{Arc, Mutex, Weak};
use std::thread::Thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use super::cgroup::ControlGroups;
use super::memory::{Usage, furthest_over};
use crate::control::{Control, Stop};
use crate::suspect::SuspectFile;
use crate::system::{self, Processes};
use crate::wire::Header;

/// It acts with this much room left, or earlier if the rest would be gone within [`REACTION`].
const LAST_ROOM: u64 = 32 << 20;
const REACTION: Duration = Duration::from_millis(50);
/// The same for an attempt that is within its booking, and so may well stop growing by itself.
const LAST_MOMENT: Duration = Duration::from_millis(15);
/// When the limit is this near, the guard writes down which attempt is filling the memory.
const WARNING: Duration = Duration::from_millis(300);
/// It withdraws that once the limit has not been near for this long.
const CALM: Duration = Duration::from_secs(3);
/// The guard checks again before the room could have been filled at this rate.
const FASTEST_BYTES_PER_SECOND: f64 = 32e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const IDLE_PAUSE: Duration = Duration::from_secs(5);
/// How long the other attempts are held for the memory of a killed one to come free.
const LONGEST_HOLD: Duration = Duration::from_secs(2);

type Attempts = Mutex<Vec<(Header, Weak<Control>)>>;

pub struct MemoryGuard {
    attempts: Arc<Attempts>,
    thread: Thread,
}

impl MemoryGuard {
    /// `None` where the kernel kills one process at a time.
    pub fn start(suspect: SuspectFile) -> Option<Self> {
        let groups = ControlGroups(system::control_groups());
        if !groups.is_killed_together() {
            return None;
        }
        let attempts = Arc::default();
        let watcher = Watcher { attempts: Arc::downgrade(&attempts), groups, suspect, before: None, warned_at: None };
        Some(Self { attempts, thread: std::thread::spawn(|| watcher.run()).thread().clone() })
    }

    /// It is watched for as long as its `control` lives.
    pub fn watch(&self, header: &Header, control: &Arc<Control>) {
        let mut attempts = self.attempts.lock().expect("no holder panics");
        attempts.push((header.clone(), Arc::downgrade(control)));
        if attempts.len() == 1 {
            self.thread.unpark();
        }
    }
}

struct Watcher {
    attempts: Weak<Attempts>,
    groups: ControlGroups,
    suspect: SuspectFile,
    /// The time of the last look, and the room then.
    before: Option<(Instant, u64)>,
    warned_at: Option<Instant>,
}

/// An attempt that has a command running.
struct Running {
    header: Header,
    control: Arc<Control>,
    pids: Vec<Pid>,
}

impl Running {
    fn signal(&self, signal: Signal) {
        for &pid in &self.pids {
            let _may_have_ended = rustix::process::kill_process(pid, signal);
        }
    }
}

impl Watcher {
    fn run(mut self) {
        while let Some(attempts) = self.attempts.upgrade() {
            let is_idle = {
                let mut attempts = attempts.lock().expect("no holder panics");
                attempts.retain(|(_, control)| control.strong_count() > 0);
                attempts.is_empty()
            };
            let pause = if is_idle { IDLE_PAUSE } else { self.look(&attempts) };
            if self.warned_at.take_if(|at| is_idle || at.elapsed() > CALM).is_some() {
                self.suspect.clear();
            }
            std::thread::park_timeout(pause);
        }
    }

    fn room(&self) -> u64 {
        self.groups.memory().map_or(u64::MAX, |(_, room)| room)
    }

    /// Returns how long to wait before the next look.
    fn look(&mut self, attempts: &Attempts) -> Duration {
        let room = self.room();
        let bytes_per_second = match self.before.replace((Instant::now(), room)) {
            Some((then, room_then)) => {
                room_then.saturating_sub(room) as f64 / then.elapsed().max(SHORTEST_PAUSE).as_secs_f64()
            }
            None => 0.0,
        };
        if runs_out(room, bytes_per_second, REACTION) {
            self.stop_one(attempts, bytes_per_second);
            return SHORTEST_PAUSE;
        }
        if runs_out(room, bytes_per_second, WARNING) && self.warned_at.replace(Instant::now()).is_none() {
            let processes = Processes::scan();
            self.record_suspect(&running(attempts, &processes), &processes);
        }
        Duration::from_secs_f64(room as f64 / FASTEST_BYTES_PER_SECOND).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    /// Measuring takes time, so all attempts are held still meanwhile. There is no time for a grace.
    fn stop_one(&mut self, attempts: &Attempts, bytes_per_second: f64) {
        let processes = Processes::scan();
        let running = running(attempts, &processes);
        running.iter().for_each(|attempt| attempt.signal(Signal::STOP));
        if let Some((suspect, is_over)) = self.record_suspect(&running, &processes) {
            self.warned_at = Some(Instant::now());
            if is_over || runs_out(self.room(), bytes_per_second, LAST_MOMENT) {
                self.kill(suspect);
            }
        }
        self.before = Some((Instant::now(), self.room()));
        running.iter().for_each(|attempt| attempt.signal(Signal::CONT));
    }

    fn kill(&self, suspect: &Running) {
        suspect.control.request_stop(Stop::OutOfMemory);
        suspect.signal(Signal::KILL);
        let start = Instant::now();
        while self.room() < 2 * LAST_ROOM && start.elapsed() < LONGEST_HOLD {
            std::thread::sleep(SHORTEST_PAUSE);
        }
    }

    /// Picks the attempt that is furthest over its booking, or else the largest, and writes it down.
    /// Also says whether it is over.
    fn record_suspect<'a>(&self, running: &'a [Running], processes: &Processes) -> Option<(&'a Running, bool)> {
        let measure = |attempt: &Running| Usage::measure(&attempt.header, &attempt.control, Some(processes));
        let usages: Vec<Usage> = running.iter().map(measure).collect();
        let over = furthest_over(&usages);
        let usage = over.or(usages.iter().max_by_key(|usage| usage.used_bytes()))?;
        let suspect = running.iter().find(|attempt| attempt.header.attempt() == usage.attempt())?;
        self.suspect.write(&suspect.header, usage.used_bytes().saturating_add(self.room()));
        Some((suspect, over.is_some()))
    }
}

fn runs_out(room: u64, bytes_per_second: f64, within: Duration) -> bool {
    (room as f64) < LAST_ROOM as f64 + bytes_per_second * within.as_secs_f64()
}

fn running(attempts: &Attempts, processes: &Processes) -> Vec<Running> {
    let attempts = attempts.lock().expect("no holder panics");
    let running = attempts.iter().filter_map(|(header, control)| {
        let control = control.upgrade()?;
        let pids = processes.descendants(control.root_process()?);
        (!pids.is_empty()).then(|| Running { header: header.clone(), control, pids })
    });
    running.collect()
}
