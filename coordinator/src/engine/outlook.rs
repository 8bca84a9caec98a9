//! The latest forecast of the live runs. It is made on another thread, and only while somebody is looking.

use std::sync::Arc;

use fanwave_core::{Chain, Present, Prospect, Prospects, Run, RunId, RunState};
use fanwave_plan::Micros;

use super::Engine;

/// A forecast from before this is not shown, even while the next is being made.
const OLDEST_SHOWN: Micros = Micros::from_millis(45_000);

#[derive(Default)]
pub(super) struct Outlook {
    prospects: Option<Prospects>,
    made: Micros,
    /// Counts the orders and the submissions. A forecast that began before one of them is of no use.
    epoch: Epoch,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Epoch(u64);

impl Outlook {
    pub fn discard(&mut self) {
        self.prospects = None;
        self.epoch.0 += 1;
    }
}

impl Engine {
    pub fn has_forecast(&self) -> bool {
        self.outlook.prospects.is_some()
    }

    pub fn present(&self) -> (Present, Epoch) {
        (Present::of(&self.core, self.now), self.outlook.epoch)
    }

    pub fn take_in_forecast(&mut self, prospects: Prospects, epoch: Epoch) {
        if epoch == self.outlook.epoch {
            self.outlook.prospects = Some(prospects);
            self.outlook.made = self.now;
        }
    }

    pub fn prospect(&self, run: RunId) -> Option<&Prospect> {
        self.outlook.prospects.as_ref().filter(|_| self.now - self.outlook.made < OLDEST_SHOWN)?.get(&run)
    }

    /// The one critical path that every view shows.
    pub fn critical_path(&self, run: &Run) -> Arc<Chain> {
        let prospect = self.prospect(run.id()).filter(|_| run.state() == RunState::InProgress);
        let forecast = prospect.and_then(Prospect::critical_path).cloned();
        forecast.unwrap_or_else(|| Arc::new(self.core.longest_path(run, self.now)))
    }
}
