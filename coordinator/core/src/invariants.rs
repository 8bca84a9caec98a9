//! What must be true of the core between any two events. Every test of the core checks it.

use crate::lab::Usage;
use crate::{Core, Counts, Part, Presence, Run, TaskState, UnitState, Wait};

impl Core {
    /// Panics, naming the rule, if the state breaks one. Reads everything, so it is for tests.
    pub fn assert_invariants(&self) {
        self.assert_bookings();
        for (id, attempt) in &self.attempts {
            let run = &self.live[self.position(attempt.run).expect("an attempt's run is live")];
            assert_eq!(
                run.task(attempt.task).map(|task| task.state),
                Some(TaskState::Running(*id)),
                "an attempt's task runs"
            );
            assert!(self.lab[attempt.worker].attempts().any(|(booked, _)| booked == *id), "an attempt is booked");
        }
        for run in &self.live {
            self.assert_tasks(run);
            run.assert_counts();
            run.assert_queues();
        }
        for run in self.finished.values() {
            assert_eq!(run.open, 0, "a finished run has nothing ready or running");
            run.assert_counts();
        }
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
                worker.presence != Presence::Offline || worker.tenants.is_empty(),
                "{name} holds nothing while offline"
            );
        }
    }

    fn assert_tasks(&self, run: &Run) {
        for task in &run.tasks {
            let unit = &run.plan[task.id.unit];
            let has_started = matches!(task.state, TaskState::Running(_) | TaskState::Completed | TaskState::Failed);
            if has_started || task.state.is_open() {
                let done = |&dep| run.unit_state(dep) == UnitState::Completed;
                assert!(unit.deps.iter().all(done), "{} waits for its dependencies", unit.id);
            }
            if has_started {
                assert_eq!(run.gate(task.id.unit), None, "{} waits for the invalidators", unit.id);
            }
            if let TaskState::Running(attempt) = task.state {
                assert!(run.recovering || self.attempts.contains_key(&attempt), "{} has its attempt", unit.id);
                assert!(!task.id.part.runs_command() || !run.awaits_approval(task.id.unit), "{} was approved", unit.id);
            }
        }
        let booked = self.lab.iter().flat_map(|(_, worker)| worker.attempts());
        let own = booked.filter(|(id, _)| self.attempts.get(id).is_some_and(|attempt| attempt.run == run.id));
        assert_eq!(
            run.booked_millicores,
            own.map(|(_, booking)| booking.resources.millicores).sum::<u64>(),
            "the share adds up"
        );
    }
}

impl Run {
    fn assert_counts(&self) {
        let (mut counts, mut waves) = (Counts::default(), vec![Counts::default(); self.waves.len()]);
        for unit in self.plan.ids() {
            counts[self.unit_state(unit)] += 1;
            waves[self.plan[unit].wave as usize][self.unit_state(unit)] += 1;
        }
        assert_eq!((counts, &waves), (self.counts, &self.waves), "the counts add up");
        assert_eq!(self.open, self.tasks.iter().filter(|task| task.state.is_open()).count(), "the open tasks add up");
        for (&unit, items) in &self.items {
            let covered = self.batches(unit).try_fold(0, |next, task| match task.id.part {
                Part::Batch { first, count } if first == next => Some(first + count),
                _ => None,
            });
            assert_eq!(covered, Some(items.total), "the batches hold each item once");
        }
    }

    fn assert_queues(&self) {
        let mut queued: Vec<u32> =
            self.classes.iter().flat_map(|class| class.queue.iter()).map(|entry| entry.slot.0).collect();
        queued.sort_unstable();
        let waiting = (0..).zip(&self.tasks).filter(|(_, task)| task.state == TaskState::Ready(Wait::Room));
        let waiting: Vec<u32> = waiting.map(|(slot, _)| slot).collect();
        assert_eq!(queued, waiting, "the queues hold the tasks that wait for room");
    }
}
