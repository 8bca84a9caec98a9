//! A copy of the core that a forecast can play through.

use super::{Core, Outbox};
use crate::{AttemptId, Presence};

impl Core {
    /// It has the lab, the live runs and their attempts, and knows nothing of blobs or the store.
    pub(crate) fn copy_for_forecast(&self) -> Self {
        let mut outbox = Outbox::default();
        outbox.note_synced(u64::MAX);
        Self {
            lab: self.lab.clone(),
            live: self.live.clone(),
            running: self.running.clone(),
            processes: self.processes.clone(),
            cancelled_items: self.cancelled_items.clone(),
            outbox,
            passes: self.passes.resumed(),
            ..Self::new(self.config, AttemptId(0), self.now)
        }
    }

    /// Takes as done all that waits only for the store or for a worker's word, and gives every approval.
    pub(crate) fn settle_for_forecast(&mut self) {
        for worker in self.lab.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            if self.lab[worker].presence == Presence::Joining {
                self.lab[worker].presence = Presence::Online;
            }
            let booked = self.lab[worker].attempts().map(|(id, _)| id);
            for stopped in booked.filter(|&id| self.running.on(worker, id).is_none()).collect::<Vec<_>>() {
                self.unbook(worker, stopped);
            }
        }
        self.lab.changed();
        self.running.mark_all_sent();
        for run in &mut self.live {
            run.approve_all(self.now - run.submitted_at());
            run.ask_again();
        }
    }
}
