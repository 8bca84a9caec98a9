//! A runner's shortages. One attempt that meets a rate limit holds back all of them, so that the
//! limit does not use up everyone's tries at once.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use fanwave_proto::v1;
use fanwave_proto::v1::result::Outcome;

#[derive(Default)]
pub struct Gate(Mutex<Option<Instant>>);

impl Gate {
    pub fn close_for(&self, pause: Duration) {
        let mut opens = self.0.lock().expect("no holder panics");
        *opens = (*opens).max(Some(Instant::now() + pause));
    }

    /// Each waiter adds a little of its own, so that they do not all come back in one moment.
    pub async fn opened(&self) {
        let left = || (*self.0.lock().expect("no holder panics"))?.checked_duration_since(Instant::now());
        while let Some(left) = left() {
            tokio::time::sleep(left + left.min(Duration::from_secs(1)).mul_f64(fastrand::f64() / 4.0)).await;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortage {
    /// It passes by itself.
    Rate,
    /// Credit, a quota or a login, which only a person can renew.
    Credit,
}

impl Shortage {
    /// Providers and agents have no common code for these, so their words are all there is to go by.
    pub fn named_in(error: &str) -> Option<Self> {
        const CREDIT: &[&str] = &[
            "credit",
            "insufficient_quota",
            "current quota",
            "usage limit",
            "spend",
            "billing",
            "/login",
            "api key",
            "unauthorized",
        ];
        const RATE: &[&str] =
            &["rate limit", "rate_limit", "too many requests", "overloaded", "resource_exhausted", "429", "529"];
        let error = error.to_lowercase();
        let kinds = [(CREDIT, Self::Credit), (RATE, Self::Rate)];
        kinds.into_iter().find(|(words, _)| words.iter().any(|word| error.contains(word))).map(|(_, shortage)| shortage)
    }

    pub fn outcome(self, why: String) -> Outcome {
        let rest = Duration::from_secs(if self == Self::Credit { 900 } else { 60 });
        Outcome::Unavailable(v1::Unavailable { why, for_micros: rest.as_micros() as u64 })
    }
}
