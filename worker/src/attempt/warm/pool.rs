//! A worker's warm processes. Each lives until it has been dismissed and no attempt is waiting for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::process::Pid;
use tokio::sync::watch;

use super::process::WarmProcess;
use crate::attempt::Site;
use crate::attempt::command::{CLEANUP_LIMIT, CLEANUP_LIMIT_AFTER_STOP};
use crate::capacity::{GpuClaim, Usage};
use crate::system::Processes;
use crate::task::Booking;

/// The place of one process, which is empty until a task starts it and after it has died.
pub struct Seat {
    booking: Booking,
    _gpus: GpuClaim,
    /// Tasks get it in the order in which they ask.
    process: tokio::sync::Mutex<Option<WarmProcess>>,
    root: Mutex<Option<Pid>>,
}

impl Seat {
    pub(super) async fn turn(&self) -> tokio::sync::MutexGuard<'_, Option<WarmProcess>> {
        self.process.lock().await
    }

    fn root(&self) -> MutexGuard<'_, Option<Pid>> {
        self.root.lock().expect("no holder panics")
    }

    pub(super) fn note_root(&self, root: Option<Pid>) {
        *self.root() = root;
    }
}

/// The last holder of a seat ends its process.
pub(super) fn release(seat: Arc<Seat>, site: &Site) {
    let Some(Seat { process, booking, _gpus, .. }) = Arc::into_inner(seat) else { return };
    if let Some(process) = process.into_inner() {
        process.close(site, CLEANUP_LIMIT_AFTER_STOP);
    }
    booking.process.into_iter().for_each(|id| site.workspaces().close_those_of(id));
}

pub(super) fn holds_memory(booking: &Booking) -> bool {
    !booking.gpus.is_empty() || booking.resources.ram_bytes > 0
}

#[derive(Default)]
pub struct WarmPool {
    seats: Mutex<BTreeMap<u64, Arc<Seat>>>,
    /// How many of the processes that are leaving hold memory or a device.
    leaving: watch::Sender<usize>,
}

/// A process that has been dismissed.
pub struct Leaving(Arc<Seat>);

impl Leaving {
    /// Blocks until it has gone.
    pub fn see_off(self, site: &Site) {
        let counts = holds_memory(&self.0.booking);
        // This waits for a start that is under way, which holds the room too.
        let process = self.0.process.blocking_lock().take();
        process.into_iter().for_each(|process| process.close(site, CLEANUP_LIMIT));
        release(self.0, site);
        site.warm().leaving.send_modify(|count| *count -= usize::from(counts));
    }
}

impl WarmPool {
    fn seats(&self) -> MutexGuard<'_, BTreeMap<u64, Arc<Seat>>> {
        self.seats.lock().expect("no holder panics")
    }

    /// `None` unless the booking is a warm process's.
    pub fn seat(&self, booking: &Booking, gpus: &GpuClaim) -> Option<Arc<Seat>> {
        let id = booking.process?;
        let new = || Seat {
            booking: booking.clone(),
            _gpus: gpus.clone(),
            process: Default::default(),
            root: Mutex::default(),
        };
        Some(self.seats().entry(id).or_insert_with(|| Arc::new(new())).clone())
    }

    pub fn ids(&self) -> BTreeSet<u64> {
        self.seats().keys().copied().collect()
    }

    pub fn dismiss(&self, id: u64) -> Option<Leaving> {
        let seat = self.seats().remove(&id)?;
        self.leaving.send_modify(|count| *count += usize::from(holds_memory(&seat.booking)));
        Some(Leaving(seat))
    }

    pub(super) async fn all_have_left(&self) {
        self.leaving.subscribe().wait_for(|count| *count == 0).await.expect("the pool holds the sender");
    }

    /// What the processes that are not `busy` hold. It would otherwise pass for other people's load.
    pub fn idle_usages(&self, busy: &BTreeSet<u64>, processes: Option<&Processes>) -> Vec<Usage> {
        let seats = self.seats();
        let idle = seats.iter().filter(|(id, _)| !busy.contains(id));
        idle.map(|(&id, seat)| Usage::of_idle(id, seat.booking.clone(), *seat.root(), processes)).collect()
    }
}
