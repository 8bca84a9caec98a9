//! How a worker's latest attempts have gone, and whether it is trusted with more.

use fanwave_plan::{Micros, UnitId};

use crate::{RunId, TaskId, WorkerId};

/// This many quick failures in a row count against a worker.
const STREAK: usize = 5;
const REMEMBERED: usize = 8 * STREAK;
const FOR_A_WHILE: Micros = Micros::from_secs(300);

/// Units of one run with the same commands and `env` do the same thing, as do the items of a unit.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Likeness(pub RunId, pub u64);

#[derive(Clone)]
pub(crate) struct Strike {
    pub task: TaskId,
    pub likeness: Likeness,
    pub message: String,
    /// The worker on which it has since succeeded.
    pub succeeded_on: Option<WorkerId>,
}

#[derive(Clone, Default)]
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
#[derive(Clone, Default)]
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

    pub fn last_success(&self) -> Option<(RunId, UnitId)> {
        self.last_success
    }

    pub fn last_failed_at(&self, likeness: Likeness) -> bool {
        self.last_failure == Some(likeness)
    }

    /// Says whether the worker had been in question.
    pub fn note_success(&mut self, run: RunId, unit: UnitId) -> bool {
        self.last_success = Some((run, unit));
        self.strikes.clear();
        !matches!(std::mem::take(&mut self.standing), Standing::Sound)
    }

    pub fn note_failure(&mut self, strike: Strike) {
        self.last_failure = Some(strike.likeness);
        self.strikes.drain(..self.strikes.len().saturating_sub(REMEMBERED - 1));
        self.strikes.push(strike);
    }

    /// Starts to doubt a sound worker that has just completed a streak of like failures. Says whether it did.
    pub fn doubt(&mut self, likeness: Likeness, now: Micros) -> bool {
        let streak = self.strikes.iter().filter(|strike| strike.likeness == likeness).count();
        let starts = streak == STREAK && !self.is_in_question();
        if starts {
            self.standing = Standing::Doubted { likeness, until: now + FOR_A_WHILE };
        }
        starts
    }

    /// Says whether there was such a doubt.
    pub fn end_doubt(&mut self, likeness: Likeness) -> bool {
        let ends = matches!(self.standing, Standing::Doubted { likeness: doubted, .. } if doubted == likeness);
        if ends {
            self.standing = Standing::Sound;
        }
        ends
    }

    /// Notes that the tasks of the strikes which `counts` picks have succeeded on `other`.
    pub fn note_success_elsewhere(&mut self, other: WorkerId, counts: impl Fn(&Strike) -> bool) {
        for strike in self.strikes.iter_mut().filter(|strike| counts(strike)) {
            strike.succeeded_on = Some(other);
        }
    }

    /// If enough of its failures have succeeded elsewhere to set it aside: how many, and the last.
    pub fn proof_of_fault(&self) -> Option<(usize, &Strike)> {
        let proven = || self.strikes.iter().filter(|strike| strike.succeeded_on.is_some());
        let count = proven().count();
        (count >= STREAK && self.set_aside_for().is_none()).then_some((count, proven().next_back()?))
    }

    pub fn set_aside(&mut self, why: String, now: Micros) {
        self.standing = Standing::SetAside { why, until: now + FOR_A_WHILE };
    }
}
