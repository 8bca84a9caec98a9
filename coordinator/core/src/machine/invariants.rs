//! What must be true of the core between any two events. Every test of the core checks it.

use super::Core;
use crate::lab::Usage;
use crate::{Presence, Run, TaskState};

impl Core {
    /// Panics, naming the rule, if the state breaks one. Reads everything, so it is for tests.
    pub fn assert_invariants(&self) {
        self.assert_bookings();
        for (id, attempt) in self.running.iter() {
            let run = &self.live[self.position(attempt.run).expect("an attempt's run is live")];
            assert_eq!(run.state_of(attempt.task), Some(TaskState::Running(id)), "an attempt's task runs");
            let is_booked = self.lab[attempt.worker].attempts().any(|(booked, _)| booked == id);
            assert_ne!(is_booked, self.produced.contains(id), "an attempt is booked until it has reported");
        }
        for run in &self.live {
            self.assert_attempts(run);
            run.assert_invariants();
        }
        assert!(!self.finished.values().any(Run::has_open_tasks), "a finished run has nothing ready or running");
    }

    fn assert_bookings(&self) {
        for (_, worker) in self.lab.iter() {
            let (spec, name) = (worker.spec(), &worker.spec().name);
            assert_eq!(
                worker.usage,
                Usage::of(spec, worker.attempts().map(|(_, booking)| booking)),
                "{name}'s books add up"
            );
            assert!(worker.usage.booked.fits_in(spec.total), "{name} is not overbooked");
            for runner in &spec.runners {
                let places = worker
                    .attempts()
                    .filter(|(_, booking)| booking.runner.as_ref() == Some(&runner.name) && !booking.rides_along);
                assert!(places.count() <= runner.parallel as usize, "{} keeps its parallel limit", runner.name);
            }
            for (device, gpu) in spec.gpus.iter().enumerate() {
                assert!(
                    worker.usage.booked_vram_bytes(device) <= gpu.vram_bytes.max(1),
                    "{} is not double-booked",
                    gpu.id
                );
            }
            assert!(
                worker.presence != Presence::Offline || worker.booked_attempts.is_empty(),
                "{name} holds nothing while offline"
            );
        }
    }

    fn assert_attempts(&self, run: &Run) {
        let attempts = self.attempts_of(run.id()).count();
        assert!(run.is_recovering() || attempts == run.running_tasks().count(), "each running task has its attempt");
        let mut millicores = 0;
        for (worker_id, worker) in self.lab.iter() {
            for (id, booking) in worker.attempts() {
                if self.running.on(worker_id, id).is_some_and(|attempt| attempt.run == run.id()) {
                    millicores += booking.resources.millicores;
                }
            }
        }
        assert_eq!(run.queues().booked_millicores(), millicores, "the share adds up");
    }
}
