//! What the worker's main loop can see of a running attempt, and how it stops one.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use rustix::process::Pid;
use tokio_util::sync::CancellationToken;

use crate::process::{Capped, LOG_KEEPS, ProcessTree};
use crate::progress::Progress;
use crate::task::Incomplete;
use crate::worktree::TreeWatch;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    Asked,
    OutOfMemory,
}

impl Stop {
    pub fn grace(self) -> Duration {
        match self {
            Self::Asked => Duration::from_secs(5),
            Self::OutOfMemory => Duration::from_millis(200),
        }
    }
}

pub struct Control {
    stop: OnceLock<Stop>,
    stopped: CancellationToken,
    /// Present while it runs commands.
    processes: Mutex<Option<Processes>>,
    has_started: AtomicBool,
    peak_bytes: AtomicU64,
    log: Mutex<Capped>,
    progress: Mutex<Progress>,
    /// Present while it has a worktree that it may change.
    tree: Mutex<Option<TreeWatch>>,
}

struct Processes {
    tree: ProcessTree,
    /// Several attempts may share a process. Its memory then counts for one of them.
    counts_memory: bool,
}

impl Default for Control {
    fn default() -> Self {
        Self {
            stop: OnceLock::new(),
            stopped: CancellationToken::new(),
            processes: Mutex::default(),
            has_started: AtomicBool::default(),
            peak_bytes: AtomicU64::default(),
            log: Mutex::new(Capped::new(LOG_KEEPS)),
            progress: Mutex::default(),
            tree: Mutex::default(),
        }
    }
}

impl Control {
    pub fn request_stop(&self, why: Stop) {
        if self.stop.set(why).is_ok() {
            self.stopped.cancel();
            if let Some(processes) = &*self.processes() {
                processes.tree.wake();
            }
        }
    }

    pub fn stop(&self) -> Option<Stop> {
        self.stop.get().copied()
    }

    /// Is cancelled by a stop, which thus ends the attempt's transfers and waits.
    pub fn stopped(&self) -> &CancellationToken {
        &self.stopped
    }

    pub fn log(&self) -> MutexGuard<'_, Capped> {
        self.log.lock().expect("no holder panics")
    }

    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().expect("no holder panics")
    }

    /// It is held while a patch is made, so the worktree is not removed meanwhile.
    pub fn tree(&self) -> MutexGuard<'_, Option<TreeWatch>> {
        self.tree.lock().expect("no holder panics")
    }

    /// The process whose descendants' memory is this attempt's.
    pub fn root_process(&self) -> Option<Pid> {
        self.processes().as_ref().filter(|processes| processes.counts_memory).map(|processes| processes.tree.root())
    }

    pub fn record_memory(&self, bytes: u64) {
        self.peak_bytes.fetch_max(bytes, Ordering::Relaxed);
    }

    fn processes(&self) -> MutexGuard<'_, Option<Processes>> {
        self.processes.lock().expect("no holder panics")
    }

    /// From now on a stop interrupts the attempt, which before that is only declined.
    pub fn mark_started(&self) {
        self.has_started.store(true, Ordering::Relaxed);
    }

    pub fn attach(&self, tree: &ProcessTree, counts_memory: bool) {
        *self.processes() = Some(Processes { tree: tree.clone(), counts_memory });
    }

    pub fn detach(&self) {
        *self.processes() = None;
    }

    pub fn out_of_memory(&self) -> Incomplete {
        Incomplete::OutOfMemory { peak_bytes: self.peak_bytes.load(Ordering::Relaxed) }
    }

    /// What to report. Anything that goes wrong after a stop is put down to the stop.
    pub fn explain(&self, incomplete: Incomplete) -> Incomplete {
        match self.stop() {
            None => incomplete,
            Some(Stop::OutOfMemory) => self.out_of_memory(),
            Some(Stop::Asked) if self.has_started.load(Ordering::Relaxed) => Incomplete::Interrupted,
            Some(Stop::Asked) => Incomplete::Declined,
        }
    }
}
