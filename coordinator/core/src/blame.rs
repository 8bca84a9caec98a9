//! Telling a broken worker from a broken command. A worker is blamed only for what succeeds elsewhere.

use std::hash::BuildHasher;

use fanwave_plan::{Micros, UnitId};

use crate::{Core, Outcome, Report, RunId, TaskId, WorkerId};

/// This many quick failures in a row count against a worker.
const STREAK: usize = 5;
const REMEMBERED: usize = 8 * STREAK;
const QUICK: Micros = Micros::from_secs(10);
const FOR_A_WHILE: Micros = Micros::from_secs(300);

/// Units of one run with the same commands and `env` do the same thing, as do the items of a unit.
#[derive(Clone, Copy, PartialEq)]
struct Likeness(RunId, u64);

struct Strike {
    task: TaskId,
    likeness: Likeness,
    message: String,
    /// The worker on which it has since succeeded.
    succeeded_on: Option<WorkerId>,
}

#[derive(Default)]
enum Standing {
    #[default]
    Sound,
    /// It has failed several of a run's tasks at once. The rest go elsewhere, which shows whose fault that is.
    Doubted {
        likeness: Likeness,
        until: Micros,
    },
    SetAside {
        why: String,
        until: Micros,
    },
}

/// How a worker's latest attempts have gone.
#[derive(Default)]
pub(crate) struct Health {
    standing: Standing,
    /// Its quick failures since its last success.
    strikes: Vec<Strike>,
    last_success: Option<(RunId, UnitId)>,
    last_failure: Option<Likeness>,
}

impl Health {
    pub fn set_aside_for(&self) -> Option<&str> {
        if let Standing::SetAside { why, .. } = &self.standing { Some(why) } else { None }
    }

    pub fn is_doubted_by(&self, run: RunId) -> bool {
        matches!(self.standing, Standing::Doubted { likeness, .. } if likeness.0 == run)
    }

    pub fn is_in_question(&self) -> bool {
        !matches!(self.standing, Standing::Sound)
    }

    /// Gives it another chance once its time is up. One more failure of the kind ends that.
    pub fn pass_time(&mut self, now: Micros) {
        if matches!(self.standing, Standing::Doubted { until, .. } | Standing::SetAside { until, .. } if until <= now) {
            self.standing = Standing::Sound;
            self.strikes.drain(..self.strikes.len().saturating_sub(STREAK - 1));
        }
    }
}

impl Core {
    fn likeness(&self, run: RunId, unit: UnitId) -> Option<Likeness> {
        let unit = &self.run(run)?.plan[unit];
        let what = (unit.commands(), &unit.settings.env, &unit.settings.prompt);
        Some(Likeness(run, foldhash::fast::FixedState::default().hash_one(what)))
    }

    fn has_succeeded_at(&self, worker: WorkerId, likeness: Likeness) -> bool {
        let success = self.lab[worker].health.last_success.filter(|(run, _)| *run == likeness.0);
        success.is_some_and(|(run, unit)| self.likeness(run, unit) == Some(likeness))
    }

    /// Whether a success on `other` shows that `worker` is at fault for failing the like. If either has
    /// both succeeded and failed at it, the items or the inputs decide the outcome.
    fn shows_fault(&self, other: WorkerId, worker: WorkerId, likeness: Likeness) -> bool {
        self.lab[other].health.last_failure != Some(likeness) && !self.has_succeeded_at(worker, likeness)
    }

    pub(crate) fn judge_health(&mut self, worker: WorkerId, run: RunId, task: TaskId, report: &Report) {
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
        let health = &mut self.lab[worker].health;
        health.last_failure = Some(likeness);
        health.strikes.drain(..health.strikes.len().saturating_sub(REMEMBERED - 1));
        health.strikes.push(Strike { task, likeness, message: message.into(), succeeded_on });
        self.lab.suspects.insert(worker);
        let has_failed_too = |other: &WorkerId| self.lab[*other].health.last_failure == Some(likeness);
        let alike: Vec<WorkerId> = others.into_iter().filter(has_failed_too).collect();
        for &other in &alike {
            let health = &mut self.lab[other].health;
            if matches!(health.standing, Standing::Doubted { likeness: doubted, .. } if doubted == likeness) {
                health.standing = Standing::Sound;
                self.lab.changed();
            }
        }
        let health = &mut self.lab[worker].health;
        let streak = health.strikes.iter().filter(|strike| strike.likeness == likeness).count();
        if streak == STREAK && alike.is_empty() && !health.is_in_question() {
            health.standing = Standing::Doubted { likeness, until: self.now + FOR_A_WHILE };
            self.lab.changed();
        }
        self.set_aside_if_at_fault(worker);
    }

    fn note_success(&mut self, worker: WorkerId, run: RunId, task: TaskId) {
        let health = &mut self.lab[worker].health;
        health.last_success = Some((run, task.unit));
        if self.lab.suspects.is_empty() {
            return;
        }
        let health = &mut self.lab[worker].health;
        health.strikes.clear();
        if !matches!(std::mem::take(&mut health.standing), Standing::Sound) {
            self.lab.changed();
        }
        self.lab.suspects.remove(&worker);
        let Some(likeness) = self.likeness(run, task.unit) else { return };
        for suspect in self.lab.suspects.clone() {
            let shows_fault = self.shows_fault(worker, suspect, likeness);
            for strike in self.lab[suspect].health.strikes.iter_mut().filter(|strike| strike.likeness == likeness) {
                if shows_fault || strike.task == task {
                    strike.succeeded_on = Some(worker);
                }
            }
            self.set_aside_if_at_fault(suspect);
        }
    }

    /// A worker that fails everything at once would otherwise eat the whole queue.
    fn set_aside_if_at_fault(&mut self, worker: WorkerId) {
        let health = &self.lab[worker].health;
        let proven: Vec<_> = health.strikes.iter().filter_map(|strike| Some((strike, strike.succeeded_on?))).collect();
        let Some(&(last, other)) = proven.last().filter(|_| proven.len() >= STREAK && health.set_aside_for().is_none())
        else {
            return;
        };
        let (count, other) = (proven.len(), &self.lab[other].spec().name);
        let why = format!(
            "{count} units in a row failed at once, and the same succeeds on {other}; the last: {}",
            last.message
        );
        self.lab[worker].health.standing = Standing::SetAside { why, until: self.now + FOR_A_WHILE };
        self.lab.changed();
    }
}
