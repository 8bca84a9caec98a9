//! A runner's rate limit. One attempt that meets a rate limit holds back all of them, so that the
//! limit does not use up everyone's tries at once.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

const FIRST_REST: Duration = Duration::from_secs(5);
const LONGEST_REST: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Gate {
    opens: Mutex<Option<Instant>>,
    /// How many sessions in a row have met a limit that stated no delay.
    limited: AtomicU32,
}

impl Gate {
    pub fn close_for(&self, pause: Duration) {
        let mut opens = self.opens.lock().expect("no holder panics");
        *opens = (*opens).max(Some(Instant::now() + pause));
    }

    /// Each waiter adds a random delay, so that they do not all come back at the same moment.
    pub async fn opened(&self) {
        let left = || (*self.opens.lock().expect("no holder panics"))?.checked_duration_since(Instant::now());
        while let Some(left) = left() {
            tokio::time::sleep(left + left.min(Duration::from_secs(1)).mul_f64(fastrand::f64() / 4.0)).await;
        }
    }

    /// How long to rest after a limit that states no delay. It doubles until a session gets through.
    pub fn next_rest(&self) -> Duration {
        let doublings = self.limited.fetch_add(1, Ordering::Relaxed).min(10);
        (FIRST_REST * 2u32.pow(doublings)).min(LONGEST_REST)
    }

    pub fn note_success(&self) {
        self.limited.store(0, Ordering::Relaxed);
    }
}
