//! A run's standing in the lab's queue: holding it, releasing it, and its priority.

use super::{Core, Refused};
use crate::{AttemptId, Hold, Record, RunId};

impl Core {
    pub(super) fn hold(&mut self, id: RunId, hold: Option<Hold>) -> Result<(), Refused> {
        let run = self.in_progress(id)?;
        if self.live[run].is_stopping() {
            return Err(Refused(format!("run {id} is already stopping")));
        }
        if self.live[run].ordered_hold() != hold {
            self.record(run, self.now, Record::Held { hold });
        }
        if hold.is_some() {
            self.unreserve_all(run);
        }
        self.stop_if_held(run);
        Ok(())
    }

    /// It spares an attempt that must not start twice, and one that has already made its results.
    pub(super) fn stop_if_held(&mut self, run: usize) {
        let live = &self.live[run];
        if live.ordered_hold() != Some(Hold::StopRunning) {
            return;
        }
        let movable = self
            .attempts_of(live.id())
            .filter(|(id, attempt)| !attempt.stopping && !live.starts_once(attempt.task) && !self.is_produced(*id));
        let movable: Vec<AttemptId> = movable.map(|(id, _)| id).collect();
        for attempt in movable {
            self.stop(attempt);
        }
    }

    pub(super) fn prioritise(&mut self, id: RunId, priority: i32) -> Result<(), Refused> {
        let run = self.in_progress(id)?;
        if self.live[run].options().priority != priority {
            self.record(run, self.now, Record::Prioritised { priority });
        }
        Ok(())
    }
}
