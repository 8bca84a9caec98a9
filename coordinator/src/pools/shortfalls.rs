//! The needs for which a pool's workers have come and been of no use, most often because they are
//! smaller than the pool declares. Without a pause, each would leave idle and another be asked for.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fanwave_plan::Needs;

use super::pause_after;

const FORGOTTEN_AFTER: Duration = Duration::from_secs(24 * 3600);

struct Shortfall {
    error: String,
    /// How many tries in a row have ended so.
    failures: u32,
    paused_until: Instant,
}

#[derive(Default)]
pub struct Shortfalls(HashMap<Needs, Shortfall>);

impl Shortfalls {
    pub fn add(&mut self, needs: Needs, error: String, now: Instant) {
        self.0.retain(|_, known| now < known.paused_until + FORGOTTEN_AFTER);
        let known = self.0.entry(needs).or_insert(Shortfall { error: String::new(), failures: 0, paused_until: now });
        known.error = error;
        // Workers that were asked for together count as one try.
        if now >= known.paused_until {
            known.failures += 1;
            known.paused_until = now + pause_after(known.failures);
        }
    }

    pub fn remove(&mut self, needs: &Needs) {
        self.0.remove(needs);
    }

    pub fn error(&self, needs: &Needs) -> Option<&str> {
        self.0.get(needs).map(|known| known.error.as_str())
    }

    /// For how many such tasks the pool may be asked. After a pause, one is tried.
    pub fn most_tasks(&self, needs: &Needs, now: Instant) -> u64 {
        self.0.get(needs).map_or(u64::MAX, |known| u64::from(now >= known.paused_until))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_with_each_try_and_ends_with_a_worker_that_fits() {
        let mut shortfalls = Shortfalls::default();
        let needs = Needs::default();
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        shortfalls.add(needs.clone(), "small".into(), at(0));
        shortfalls.add(needs.clone(), "small".into(), at(1));
        assert_eq!([4, 5].map(|seconds| shortfalls.most_tasks(&needs, at(seconds))), [0, 1]);
        shortfalls.add(needs.clone(), "small".into(), at(6));
        assert_eq!([15, 16].map(|seconds| shortfalls.most_tasks(&needs, at(seconds))), [0, 1]);
        shortfalls.remove(&needs);
        assert_eq!((shortfalls.most_tasks(&needs, at(7)), shortfalls.error(&needs)), (u64::MAX, None));
    }
}
