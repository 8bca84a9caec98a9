//! Giving way on a worker's link: a transfer holds back while a more pressing one uses the same direction.

use std::cell::Cell;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use fanwave_proto::v1::Priority;

/// A sender that gives way still sends a chunk this often, so its receiver does not take it for stalled.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// A run may come to wait for a copy that makes an output safe, so that gives way only for this long in all.
const SAFETY_WAITS: Duration = Duration::from_secs(3);

/// One direction of the link.
#[derive(Default)]
pub struct Traffic {
    /// By priority, the most pressing first.
    under_way: Mutex<[usize; 3]>,
    ended: Condvar,
}

/// A transfer that is under way.
pub struct Flow<'a> {
    traffic: &'a Traffic,
    priority: Priority,
    waited: Cell<Duration>,
}
impl Traffic {
    fn under_way(&self) -> MutexGuard<'_, [usize; 3]> {
        self.under_way.lock().expect("no holder panics")
    }

    pub fn begin(&self, priority: Priority) -> Flow<'_> {
        self.under_way()[priority as usize] += 1;
        Flow { traffic: self, priority, waited: Cell::default() }
    }

    /// Waits a while for all more pressing transfers to end, and says whether they have.
    pub fn await_turn(&self, priority: Priority) -> bool {
        let must_wait = |under_way: &mut [usize; 3]| under_way[..priority as usize].iter().any(|&count| count > 0);
        let (_under_way, waited) =
            self.ended.wait_timeout_while(self.under_way(), LONGEST_WAIT, must_wait).expect("no holder panics");
        !waited.timed_out()
    }
}

impl Flow<'_> {
    /// Call before each chunk.
    pub fn give_way(&self) {
        if self.priority != Priority::Safety || self.waited.get() < SAFETY_WAITS {
            let start = Instant::now();
            self.traffic.await_turn(self.priority);
            self.waited.update(|waited| waited + start.elapsed());
        }
    }
}

impl Drop for Flow<'_> {
    fn drop(&mut self) {
        self.traffic.under_way()[self.priority as usize] -= 1;
        self.traffic.ended.notify_all();
    }
}
