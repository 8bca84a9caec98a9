//! An attempt from its booking to its result, and what becomes of its task afterwards.

use fanwave_plan::{Micros, Spend, SubPlan, size};

use crate::lab::Tenant;
use crate::machine::Deferred;
use crate::place::Choice;
use crate::run::Slot;
use crate::{
    AttemptId, Booking, Core, Effect, Ending, Failure, FailureKind, Outcome, Part, Placement, Presence, Record, Report,
    Run, RunId, Setback, Start, TaskId, TaskState, WorkerId,
};

/// How often a task is placed again after losing its worker, and after running out of memory.
const REPLACEMENTS: u8 = 3;

/// How often a task moves to another runner, or waits for its own runner's rate limit to pass.
const FALLBACKS: u8 = 20;

#[derive(Clone, Debug)]
pub struct Attempt {
    pub run: RunId,
    pub task: TaskId,
    pub worker: WorkerId,
    pub started: Micros,
    /// False while its start waits to be durable.
    pub(crate) sent: bool,
    /// It has been told to stop, and is told again if its worker reconnects.
    pub(crate) stopping: bool,
}

/// How an attempt came to its end.
pub(crate) enum End {
    Reported(Outcome, Spend),
    WorkerLost,
}

impl End {
    pub const UNSTARTED: Self = Self::Reported(Outcome::Declined, Spend::NOTHING);
}

impl Core {
    pub fn attempt(&self, id: AttemptId) -> Option<&Attempt> {
        self.attempts.get(&id)
    }

    pub fn attempts_of(&self, run: RunId) -> impl Iterator<Item = (AttemptId, &Attempt)> {
        self.attempts.iter().filter(move |(_, attempt)| attempt.run == run).map(|(id, attempt)| (*id, attempt))
    }

    pub(crate) fn start(&mut self, run: usize, slot: Slot, choice: Choice, group_size: u32) {
        let Choice { worker, runner_up, booking } = choice;
        let attempt = self.next_attempt;
        self.next_attempt.0 += 1;
        let name = |id: WorkerId| self.lab[id].spec().name.clone();
        let (task, started) = (&self.live[run].tasks[slot as usize], self.now - self.live[run].submitted_at);
        let model = booking.runner.as_ref().and_then(|_| self.live[run].model_of(task.id)).cloned().map(Box::new);
        let placement = Placement {
            attempt,
            worker: name(worker),
            runner_up: runner_up.map(name),
            started,
            model,
            gpus: self.lab[worker].spec().devices_in(&booking),
        };
        let once = self.live[run].starts_once(task.id);
        let start = Start {
            worker,
            attempt,
            run: self.live[run].id,
            task: task.id,
            number: task.attempts + 1,
            basis: self.live[run].basis(task.id),
            booking: booking.clone(),
            group_size,
        };
        self.track(
            run,
            attempt,
            Attempt { run: start.run, task: start.task, worker, started: self.now, sent: !once, stopping: false },
            booking,
        );
        if once {
            self.record(run, self.now, Record::Started { task: start.task, placement });
            self.when_durable(Deferred::Start(start));
        } else {
            self.live[run].start(slot, placement);
            self.effects.push(Effect::Start(start));
        }
    }

    pub(crate) fn track(&mut self, run: usize, id: AttemptId, attempt: Attempt, booking: Booking) {
        let run = &mut self.live[run];
        run.booked_millicores += booking.resources.millicores;
        let expected_end = attempt.started + run.estimate(attempt.task).time;
        self.lab[attempt.worker].book(Tenant { attempt: id, booking, expected_end });
        self.attempts.insert(id, attempt);
    }

    /// Sends a start that has become durable, unless it is no longer wanted or deliverable.
    pub(crate) fn send(&mut self, start: Start) {
        let Some(attempt) = self.attempts.get_mut(&start.attempt) else { return };
        if self.lab[start.worker].presence == Presence::Online {
            attempt.sent = true;
            self.effects.push(Effect::Start(start));
        } else {
            self.end(start.attempt, End::UNSTARTED, self.now);
        }
    }

    pub(crate) fn stop(&mut self, id: AttemptId) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        attempt.stopping = true;
        match attempt.sent {
            true => self.effects.push(Effect::Stop(attempt.worker, id)),
            false => self.end(id, End::UNSTARTED, self.now),
        }
    }

    pub(crate) fn finished(&mut self, worker: WorkerId, id: AttemptId, report: Report) {
        self.lab[worker].heard_at = self.now;
        self.accept(worker, id, report, self.now);
    }

    /// Takes a report from `worker`, which may be a repeat, or stale, or not its own to make.
    pub(crate) fn accept(&mut self, worker: WorkerId, id: AttemptId, report: Report, at: Micros) {
        match self.attempts.get(&id) {
            Some(attempt) if attempt.worker != worker => return,
            Some(attempt) => {
                if attempt.task.part.runs_command() {
                    self.judge_health(worker, attempt.run, attempt.task, &report);
                }
                // Were this free, a task that is longer than a pool's time limit would be borrowed for without end.
                let has_run_out =
                    self.lab[worker].spec().pool.is_some() && self.lab[worker].load.open_for == Some(Micros::ZERO);
                let is_lost = has_run_out && report.outcome == Outcome::Interrupted;
                self.end(id, if is_lost { End::WorkerLost } else { End::Reported(report.outcome, report.spent) }, at);
            }
            None => {
                self.vacate(worker, id);
                if let Some(claimed) = self.claimed.get_mut(&id).filter(|claimed| claimed.worker == worker) {
                    claimed.claim.report.get_or_insert(report);
                    return;
                }
            }
        }
        self.when_durable(Deferred::Release(worker, id));
    }

    pub(crate) fn vacate(&mut self, worker: WorkerId, id: AttemptId) -> Option<Booking> {
        let tenant = self.lab[worker].unbook(id)?;
        self.lab.gained_room(worker);
        self.stirred = true;
        Some(tenant.booking)
    }

    pub(crate) fn end(&mut self, id: AttemptId, end: End, at: Micros) {
        let Some(attempt) = self.attempts.remove(&id) else { return };
        let booking = self.vacate(attempt.worker, id).unwrap_or_default();
        let run = self.position(attempt.run).expect("a run outlives its attempts");
        self.live[run].booked_millicores -= booking.resources.millicores;
        let end = if attempt.sent { end } else { End::UNSTARTED };
        self.conclude(run, attempt.task, end, at);
    }

    /// Records the end of a running task's attempt.
    pub(crate) fn conclude(&mut self, run: usize, task: TaskId, end: End, at: Micros) {
        let mut placement =
            self.live[run].task(task).and_then(|task| task.placement.clone()).expect("the task is running");
        let outcome = match end {
            End::Reported(outcome, spent) => {
                placement.model.iter_mut().for_each(|model| model.spent = Some(spent));
                Some(outcome)
            }
            End::WorkerLost => None,
        };
        if let (Some(Outcome::Unavailable { why, rest, passes }), Some(model)) = (&outcome, &placement.model) {
            let is_paused = *passes && self.live[run].options.budget.waits_for(*rest);
            self.lab.rest(model.runner.clone(), self.now + *rest, why.clone(), is_paused);
        }
        let outcome = outcome.map(|outcome| match outcome {
            Outcome::Decomposed(result, sub_plan) => {
                self.graft(run, task, sub_plan, at).map_or_else(Outcome::Failed, |()| Outcome::Completed(result))
            }
            other => other,
        });
        let ending = self.ending(&self.live[run], task, &placement, outcome);
        if matches!(ending, Ending::Completed(_)) {
            self.refer_to_judge(run, task, at);
        }
        let halves =
            matches!(&ending, Ending::Failed(failure) if is_of_the_items(failure) && self.live[run].may_halve(task));
        let halves = halves && self.live[run].wants(task);
        let ending = match ending {
            Ending::Failed(failure) if halves => Ending::Again(Setback::Failed(failure)),
            Ending::Again(_) if !self.live[run].wants(task) => Ending::Cancelled,
            other => other,
        };
        self.record(run, at, Record::Ended { task, placement, ending });
        if halves {
            self.record(run, at, Record::Halved { task });
        }
    }

    /// Takes a sub-plan into the run, if it may be. Call before recording that the task has its result.
    pub(crate) fn graft(
        &mut self,
        run: usize,
        task: TaskId,
        sub_plan: Box<SubPlan>,
        at: Micros,
    ) -> Result<(), Failure> {
        self.live[run].lab = self.lab.specs_with_pools().into();
        let refusal = self.live[run].refusal_of(task, &sub_plan);
        refusal.map_or(Ok(()), |why| {
            Err(Failure::new(FailureKind::SubPlan, format!("its sub-plan is refused: {why:.2000}")))
        })?;
        self.record(run, at, Record::Decomposed { unit: task.unit, sub_plan });
        // Until this is durable, a restart could number the new units otherwise and would run them again.
        self.effects.push(Effect::Sync);
        Ok(())
    }

    /// Call before recording that the task has its result.
    pub(crate) fn refer_to_judge(&mut self, run: usize, task: TaskId, at: Micros) {
        let live = &self.live[run];
        if live.is_last(task) && live.wants(task) && live.has_judge_for(task.unit, &self.lab) {
            self.record(run, at, Record::ToJudge { unit: task.unit });
        }
    }

    /// `outcome` is absent if the worker was lost.
    fn ending(&self, run: &Run, id: TaskId, placement: &Placement, outcome: Option<Outcome>) -> Ending {
        let worker = &placement.worker;
        let (task, once) = (run.task(id).expect("the task is running"), run.starts_once(id));
        let failed = |kind, message: String| Ending::Failed(Failure::new(kind, message));
        let unknown = |what: &str| {
            failed(
                FailureKind::OutcomeUnknown,
                format!("outcome unknown: {what} after it started on {worker}, and it never starts twice"),
            )
        };
        let has_fallback =
            || placement.model.as_ref().is_some_and(|model| run.has_fallback(id, &model.runner, &self.lab));
        let is_paused = || placement.model.as_ref().is_some_and(|model| self.lab.paused_by(&model.runner).is_some());
        match outcome {
            Some(Outcome::Unavailable { .. })
                if !once && task.fallbacks < FALLBACKS && (is_paused() || has_fallback()) =>
            {
                Ending::Again(Setback::Unavailable)
            }
            Some(Outcome::Unavailable { why, .. }) => {
                self.ending(run, id, placement, Some(Outcome::Failed(Failure::new(FailureKind::Model, why))))
            }
            Some(Outcome::Failed(failure)) if id.part == Part::Judge && failure.kind == FailureKind::Verdict => {
                failed(FailureKind::Judge, failure.message)
            }
            Some(Outcome::Failed(failure)) if failure.kind == FailureKind::Budget => Ending::Failed(failure),
            Some(Outcome::Completed(result) | Outcome::Decomposed(result, _)) => Ending::Completed(result),
            Some(Outcome::Failed(failure))
                if !once && task.retries_used < run.plan[id.unit].settings.retries && run.wants(id) =>
            {
                Ending::Again(Setback::Failed(failure))
            }
            Some(Outcome::Failed(failure)) => Ending::Failed(failure),
            Some(Outcome::Declined) => Ending::Again(Setback::Moved),
            Some(Outcome::Interrupted) if once && run.wants(id) => unknown("it was stopped"),
            Some(Outcome::Interrupted) => Ending::Again(Setback::Moved),
            Some(Outcome::OutOfMemory { peak_bytes }) => match self.more_memory(run, id, worker, peak_bytes) {
                Some(next_ram_bytes) if !once && task.memory_stops < REPLACEMENTS => {
                    Ending::Again(Setback::OutOfMemory { next_ram_bytes })
                }
                _ => failed(
                    FailureKind::OutOfMemory,
                    format!("out of memory on {worker}, at a peak of {}", size(peak_bytes)),
                ),
            },
            None if once => unknown("its worker was lost"),
            None if task.losses < REPLACEMENTS || !run.wants(id) => Ending::Again(Setback::WorkerLost),
            None => {
                failed(FailureKind::WorkerLost, format!("its worker was lost {} times, last {worker}", task.losses + 1))
            }
        }
    }

    /// Twice the peak, or as much as the roomiest worker has, if that is more than was too little.
    fn more_memory(&self, run: &Run, id: TaskId, worker: &str, peak_bytes: u64) -> Option<u64> {
        let demand = &run.classes[run.units[id.unit.index()].class as usize].demand;
        if !id.part.runs_command() {
            return None;
        }
        let able = self.lab.iter().map(|(_, worker)| worker).filter(|worker| demand.check(worker.spec()).is_ok());
        let on_offer =
            self.lab.on_offer.iter().filter(|offer| offer.obstacle(run, id).is_none()).map(|offer| offer.largest.total);
        let rooms = able.map(|worker| worker.spec().total - worker.load.outside).chain(on_offer);
        let most = rooms.map(|room| room.ram_bytes).max()?;
        let had = run.task(id)?.ram_bytes.max(demand.needs.resources.ram_bytes);
        let too_little = self.lab.too_little_ram(worker, peak_bytes);
        Some(peak_bytes.saturating_mul(2).max(had).min(most)).filter(|&next| next > too_little && next >= had)
    }

    /// Stops the attempts that a run has given up on. One that cannot be reached ends at once.
    pub(crate) fn stop_unwanted(&mut self, run: usize) {
        while let Some(slot) = self.live[run].unwanted.pop() {
            let TaskState::Running(id) = self.live[run].tasks[slot as usize].state else { continue };
            match self.attempts.get(&id) {
                Some(attempt) if self.lab[attempt.worker].is_connected() => self.stop(id),
                Some(_) => self.end(id, End::WorkerLost, self.now),
                None => {}
            }
        }
    }
}

/// Whether a batch's failure could be the doing of some of its items.
fn is_of_the_items(failure: &Failure) -> bool {
    use FailureKind::*;
    matches!(failure.kind, ExitCode | Signal | Timeout | OutOfMemory | Check | Schema | Verdict)
}
