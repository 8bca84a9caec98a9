//! What the worker's main loop can see of a running attempt, and how it stops one.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use fanwave_proto::v1::Nothing;
use fanwave_proto::v1::result::Outcome;
use rustix::process::Pid;
use tokio_util::sync::CancellationToken;

use crate::process::{Capped, LOG_KEEPS, Supervised};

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
    /// Ends the attempt's transfers.
    pub transfers: CancellationToken,
    /// Its supervisor, and the way to wake its thread, while it runs commands.
    running_in: Mutex<Option<(Option<Pid>, Arc<UnixStream>)>>,
    has_started: AtomicBool,
    peak_bytes: AtomicU64,
    log: Mutex<Capped>,
}

impl Default for Control {
    fn default() -> Self {
        let (stop, transfers, running_in, has_started, peak_bytes) = Default::default();
        Self { stop, transfers, running_in, has_started, peak_bytes, log: Mutex::new(Capped::new(LOG_KEEPS)) }
    }
}

impl Control {
    pub fn request_stop(&self, why: Stop) {
        if self.stop.set(why).is_ok() {
            self.transfers.cancel();
            if let Some((_, waker)) = &*self.running_in() {
                let _already_full = waker.as_ref().write(&[0]);
            }
        }
    }

    pub fn stop(&self) -> Option<Stop> {
        self.stop.get().copied()
    }

    pub fn log(&self) -> MutexGuard<'_, Capped> {
        self.log.lock().expect("no holder panics")
    }

    pub fn supervisor(&self) -> Option<Pid> {
        self.running_in().as_ref().and_then(|(pid, _)| *pid)
    }

    pub fn note_memory(&self, bytes: u64) {
        self.peak_bytes.fetch_max(bytes, Ordering::Relaxed);
    }

    fn running_in(&self) -> MutexGuard<'_, Option<(Option<Pid>, Arc<UnixStream>)>> {
        self.running_in.lock().expect("no holder panics")
    }

    pub(super) fn begin(&self) {
        self.has_started.store(true, Ordering::Relaxed);
    }

    /// Of the attempts that share a supervisor, one answers for its memory.
    pub(super) fn enter(&self, supervisor: &Supervised, answers_for_it: bool) {
        *self.running_in() = Some((answers_for_it.then(|| supervisor.pid()), supervisor.waker.clone()));
    }

    pub(super) fn leave(&self) {
        *self.running_in() = None;
    }

    pub(super) fn out_of_memory(&self) -> Outcome {
        Outcome::OutOfMemory(self.peak_bytes.load(Ordering::Relaxed))
    }

    /// Whatever went wrong after a stop is the stop's doing.
    pub(super) fn explain(&self, outcome: Outcome) -> Outcome {
        match self.stop() {
            None => outcome,
            Some(Stop::OutOfMemory) => self.out_of_memory(),
            Some(Stop::Asked) if self.has_started.load(Ordering::Relaxed) => Outcome::Interrupted(Nothing {}),
            Some(Stop::Asked) => Outcome::Declined(Nothing {}),
        }
    }
}
