//! Where a run is in its life. It stops once and ends once.

use fanwave_plan::Micros;
use serde::{Deserialize, Serialize};

use crate::Hold;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum RunState {
    InProgress,
    Completed,
    Failed,
    Cancelled,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Status {
    submitted_at: Micros,
    /// What the run will end as, once it has been told to stop.
    stopping: Option<RunState>,
    ended: Option<(RunState, Micros)>,
    #[serde(default)]
    hold: Option<Hold>,
    /// Restored from the store, and waiting to hear what the workers still hold.
    #[serde(skip)]
    is_recovering: bool,
}

impl Status {
    pub fn submitted_at(&self) -> Micros {
        self.submitted_at
    }

    pub fn set_submitted_at(&mut self, at: Micros) {
        self.submitted_at = at;
    }

    pub fn state(&self) -> RunState {
        self.ended.map_or(RunState::InProgress, |(state, _)| state)
    }

    pub fn elapsed(&self, now: Micros) -> Micros {
        self.ended.map_or(now - self.submitted_at, |(_, took)| took)
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_some()
    }

    /// The first reason to stop stands.
    pub fn stop(&mut self, as_state: RunState) {
        self.stopping.get_or_insert(as_state);
    }

    pub fn end(&mut self, has_completed_all: bool, at: Micros) {
        let state = if has_completed_all { RunState::Completed } else { self.stopping.unwrap_or(RunState::Failed) };
        self.ended = Some((state, at));
    }

    /// A run that stops or has ended is no longer held.
    pub fn hold(&self) -> Option<Hold> {
        self.hold.filter(|_| self.stopping.is_none() && self.ended.is_none())
    }

    pub fn set_hold(&mut self, hold: Option<Hold>) {
        self.hold = hold;
    }

    pub fn is_recovering(&self) -> bool {
        self.is_recovering
    }

    pub fn set_recovering(&mut self, is_recovering: bool) {
        self.is_recovering = is_recovering;
    }
}
