//! Telling a broken worker from a broken command. A worker is blamed only for what succeeds elsewhere.

use std::hash::BuildHasher;

use fanwave_plan::{Micros, UnitId};

use super::Core;
use crate::lab::{Likeness, Strike};
use crate::{Outcome, Report, RunId, TaskId, WorkerId};

const QUICK: Micros = Micros::from_secs(10);

impl Core {
    fn likeness(&self, run: RunId, unit: UnitId) -> Option<Likeness> {
        let unit = &self.run(run)?.plan()[unit];
        let what = (unit.commands(), &unit.settings.env, &unit.settings.prompt);
        Some(Likeness(run, foldhash::fast::FixedState::default().hash_one(what)))
    }

    fn has_succeeded_at(&self, worker: WorkerId, likeness: Likeness) -> bool {
        let success = self.lab[worker].health.last_success().filter(|(run, _)| *run == likeness.0);
        success.is_some_and(|(run, unit)| self.likeness(run, unit) == Some(likeness))
    }

    /// Whether a success on `other` shows that `worker` is at fault for failing the like. If either has
    /// both succeeded and failed at it, the items or the inputs decide the outcome.
    fn shows_fault(&self, other: WorkerId, worker: WorkerId, likeness: Likeness) -> bool {
        !self.lab[other].health.last_failed_at(likeness) && !self.has_succeeded_at(worker, likeness)
    }

    pub(super) fn update_health(&mut self, worker: WorkerId, run: RunId, task: TaskId, report: &Report) {
        match &report.outcome {
            Outcome::Failed(failure) if report.took < QUICK && failure.kind.may_be_the_workers() => {
                self.note_failure(worker, run, task, &failure.message)
            }
            Outcome::Completed(_) | Outcome::Decomposed(..) => self.note_success(worker, run, task),
            _ => {}
        }
    }

    fn note_failure(&mut self, worker: WorkerId, run: RunId, task: TaskId, message: &str) {
        let Some(likeness) = self.likeness(run, task.unit) else { return };
        let others: Vec<WorkerId> = self.lab.iter().map(|(id, _)| id).filter(|&id| id != worker).collect();
        let succeeded_on = others
            .iter()
            .copied()
            .find(|&other| self.has_succeeded_at(other, likeness) && self.shows_fault(other, worker, likeness));
        self.lab[worker].health.note_failure(Strike { task, likeness, message: message.into(), succeeded_on });
        self.lab.suspects.insert(worker);

        let failed_too: Vec<WorkerId> =
            others.into_iter().filter(|&other| self.lab[other].health.last_failed_at(likeness)).collect();
        for &other in &failed_too {
            if self.lab[other].health.end_doubt(likeness) {
                self.lab.changed();
            }
        }
        if failed_too.is_empty() && self.lab[worker].health.doubt(likeness, self.now) {
            self.lab.changed();
        }
        self.set_aside_if_at_fault(worker);
    }

    fn note_success(&mut self, worker: WorkerId, run: RunId, task: TaskId) {
        if self.lab[worker].health.note_success(run, task.unit) {
            self.lab.changed();
        }
        self.lab.suspects.remove(&worker);
        if self.lab.suspects.is_empty() {
            return;
        }
        let Some(likeness) = self.likeness(run, task.unit) else { return };
        for suspect in self.lab.suspects.clone() {
            let shows_fault = self.shows_fault(worker, suspect, likeness);
            let counts = |strike: &Strike| strike.likeness == likeness && (shows_fault || strike.task == task);
            self.lab[suspect].health.note_success_elsewhere(worker, counts);
            self.set_aside_if_at_fault(suspect);
        }
    }

    /// A worker that fails everything at once would otherwise use up the whole queue.
    fn set_aside_if_at_fault(&mut self, worker: WorkerId) {
        let Some((count, Strike { succeeded_on: Some(other), message, .. })) = self.lab[worker].health.proof_of_fault()
        else {
            return;
        };
        let other = &self.lab[*other].spec().name;
        let why =
            format!("{count} units in a row failed at once, and the same succeeds on {other}; the last: {message}");
        self.lab[worker].health.set_aside(why, self.now);
        self.lab.changed();
    }
}
