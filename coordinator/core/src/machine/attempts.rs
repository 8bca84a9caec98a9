//! An attempt from its booking to the record of its end.

use fanwave_plan::{Micros, Plan, Spend};

use super::ending::{ending, is_of_the_items};
use super::processes::Process;
use super::{Attempt, Core, Deferred};
use crate::lab::Booked;
use crate::place::Choice;
use crate::{
    AttemptId, Booking, Effect, Ending, Failure, Outcome, Part, Placement, Presence, Record, Report, RunId, Setback,
    Start, TaskId, TaskState, WorkerId,
};

/// A report that comes this long after its attempt has ended was held up by an outage, which is no part of its time.
const HELD_UP: Micros = Micros::from_secs(1);

/// How an attempt came to its end.
pub(super) enum End {
    Reported(Outcome, Spend),
    WorkerLost,
}

impl End {
    pub const UNSTARTED: Self = Self::Reported(Outcome::Declined, Spend::NOTHING);
    pub const INTERRUPTED: Self = Self::Reported(Outcome::Interrupted, Spend::NOTHING);

    /// Whether it says nothing of the task or its inputs.
    pub fn is_no_doing_of_the_tasks(&self) -> bool {
        matches!(self, Self::WorkerLost | Self::Reported(Outcome::Declined | Outcome::Interrupted, _))
    }
}

impl Core {
    pub fn attempt(&self, id: AttemptId) -> Option<&Attempt> {
        self.running.get(id)
    }

    pub fn attempts_of(&self, run: RunId) -> impl Iterator<Item = (AttemptId, &Attempt)> {
        self.running.iter().filter(move |(_, attempt)| attempt.run == run)
    }

    pub(super) fn start(&mut self, run: usize, task: TaskId, choice: Choice, group_size: u32) {
        let Choice { worker, runner_up, booking } = choice;
        let booking = self.claim_room(run, task, worker, booking);
        let id = self.running.new_id();
        let live = &self.live[run];
        let held = live.held_task(task).expect("it is queued");
        let name = |id: WorkerId| self.lab[id].spec().name.clone();
        let placement = Placement {
            attempt: id,
            worker: name(worker),
            runner_up: runner_up.map(name),
            started: self.now - live.submitted_at(),
            model: booking.runner.as_ref().and_then(|_| live.model_of(held)).cloned().map(Box::new),
            gpus: self.lab[worker].spec().devices_in(&booking),
        };
        let once = live.starts_once(task);
        let basis = live.basis(task);
        let mut attempt = Attempt::new(live.id(), task, worker, self.now, basis);
        attempt.sent = !once;
        let number = held.attempts + 1;
        // What cannot be made again, or has been paid for, goes straight to the store.
        let may_keep =
            !once && booking.runner.is_none() && self.lab[worker].may_keep_outputs() && self.produced.has_room();
        let start = Start {
            worker,
            attempt: id,
            run: live.id(),
            task,
            number,
            basis,
            booking: booking.clone(),
            group_size,
            may_keep,
        };
        let was_prefetched = self.end_prefetch(start.run, task, Some(worker));
        self.track(run, id, attempt, booking);
        if once {
            self.record(run, self.now, Record::Started { task, placement });
            self.when_durable(Deferred::Start(start));
        } else {
            self.live[run].start(task, placement);
            self.outbox.push(Effect::Start(start));
        }
        if was_prefetched {
            self.prefetch_after(id);
        }
    }

    pub(super) fn track(&mut self, run: usize, id: AttemptId, attempt: Attempt, booking: Booking) {
        let run = &mut self.live[run];
        run.queues_mut().note_booked(id, booking.resources.millicores);
        if let Some(process) = booking.process {
            self.processes
                .add(process, Process::new(attempt.worker, run.id(), attempt.task.unit, booking.clone(), self.now));
            self.processes.give(process, id, self.now);
        }
        let expected_end = attempt.started + run.estimate(attempt.task).time;
        self.lab[attempt.worker].book(Booked { attempt: id, booking, expected_end });
        self.running.insert(id, attempt);
    }

    /// Sends a start that has become durable, unless it is no longer wanted or deliverable.
    pub(super) fn send(&mut self, start: Start) {
        let Some(attempt) = self.running.get_mut(start.attempt) else { return };
        if self.lab[start.worker].presence == Presence::Online {
            attempt.sent = true;
            self.outbox.push(Effect::Start(start));
        } else {
            self.end(start.attempt, End::UNSTARTED, self.now);
        }
    }

    pub(super) fn stop(&mut self, id: AttemptId) {
        if self.produced.contains(id) {
            return self.discard(id, End::INTERRUPTED);
        }
        let Some(attempt) = self.running.get_mut(id) else { return };
        attempt.stopping = true;
        match attempt.sent {
            true => self.outbox.push(Effect::Stop(attempt.worker, id)),
            false => self.end(id, End::UNSTARTED, self.now),
        }
    }

    pub(super) fn finished(&mut self, worker: WorkerId, id: AttemptId, report: Report) {
        self.lab[worker].heard_at = self.now;
        let is_timed = report.took > Micros::ZERO && !report.has_built;
        let by_its_worker = self.running.on(worker, id).map(|attempt| attempt.started + report.took);
        let ended = by_its_worker.filter(|&ended| is_timed && ended + HELD_UP < self.now).unwrap_or(self.now);
        self.accept(worker, id, report, ended);
    }

    /// Takes a report from `worker`, which may be a repeat, or stale, or not its own to make.
    pub(super) fn accept(&mut self, worker: WorkerId, id: AttemptId, report: Report, at: Micros) {
        if let Some(attempt) = self.running.on(worker, id) {
            if self.produced.contains(id) {
                return;
            }
            let Attempt { run, task, .. } = *attempt;
            if task.part.runs_command() {
                self.update_health(worker, run, task, &report);
            }
            if report.has_built
                && let Some(run) = self.live.iter_mut().find(|live| live.id() == run)
            {
                run.note_begun(task, at - report.took - run.submitted_at());
            }
            // A borrowed worker that runs out of time counts as lost, which a task survives only a few times.
            // Otherwise a task that is longer than the pool's time limit would borrow workers for ever.
            let has_run_out =
                self.lab[worker].spec().pool.is_some() && self.lab[worker].load.open_for == Some(Micros::ZERO);
            let is_lost = has_run_out && matches!(report.outcome, Outcome::Interrupted);
            let end = if is_lost { End::WorkerLost } else { End::Reported(report.outcome, report.spent) };
            if !self.end_or_wait(id, end, report.kept, at) {
                return;
            }
        } else {
            self.unbook(worker, id);
            if let Some(claimed) = self.claimed.get_mut(&(id, worker)) {
                claimed.claim.report.get_or_insert(report);
                return;
            }
        }
        self.when_durable(Deferred::Release(worker, id));
    }

    pub(super) fn unbook(&mut self, worker: WorkerId, id: AttemptId) -> Option<Booking> {
        let booked = self.lab[worker].unbook(id)?;
        self.lab.gained_room(worker);
        if let Some(process) = booked.booking.process {
            self.leave_process(worker, process, id);
        }
        self.passes.ask();
        Some(booked.booking)
    }

    pub(super) fn end(&mut self, id: AttemptId, end: End, at: Micros) {
        let Some(attempt) = self.running.remove(id) else { return };
        let run = self.position(attempt.run).expect("a run outlives its attempts");
        self.give_back_booking(run, attempt.worker, id);
        let end = if attempt.sent { end } else { End::UNSTARTED };
        self.conclude(run, attempt.task, end, at);
    }

    pub(super) fn give_back_booking(&mut self, run: usize, worker: WorkerId, id: AttemptId) {
        let booking = self.unbook(worker, id).unwrap_or_default();
        self.live[run].queues_mut().note_unbooked(booking.resources.millicores);
    }

    /// Gives up on an early task's attempt at once. It keeps its room on the worker until it has stopped.
    pub(super) fn abandon(&mut self, id: AttemptId) {
        let Some(Attempt { run, task, worker, .. }) = self.running.remove(id) else { return };
        let run = self.position(run).expect("a run outlives its attempts");
        let booked = self.lab[worker].attempts().find(|(booked, _)| *booked == id);
        self.live[run].queues_mut().note_unbooked(booked.map_or(0, |(_, booking)| booking.resources.millicores));
        self.live[run].forget_attempt(task);
        self.outbox.push(Effect::Stop(worker, id));
    }

    /// Records the end of a running task's attempt.
    pub(super) fn conclude(&mut self, run: usize, task: TaskId, end: End, at: Micros) {
        if self.live[run].is_early(task) {
            return self.live[run].forget_attempt(task);
        }
        if let Some(moves) = self.moves.tally.take((self.live[run].id(), task)) {
            self.record(run, at, Record::Moved { unit: task.unit, moves });
        }
        let mut placement =
            self.live[run].held_task(task).and_then(|task| task.placement.clone()).expect("the task is running");
        let outcome = match end {
            End::Reported(outcome, spent) => {
                placement.model.iter_mut().for_each(|model| model.spent = Some(spent));
                Some(outcome)
            }
            End::WorkerLost => None,
        };
        if let (Some(Outcome::Unavailable { why, rest, passes }), Some(model)) = (&outcome, &placement.model) {
            let is_paused = *passes && self.live[run].options().budget.waits_for(*rest);
            self.lab.rest(model.runner.clone(), self.now + *rest, why.clone(), is_paused);
        }
        let outcome = outcome.map(|outcome| match outcome {
            Outcome::Decomposed(result, sub_plan) => {
                self.graft(run, task, *sub_plan, at).map_or_else(Outcome::Failed, |()| Outcome::Completed(result))
            }
            other => other,
        });
        let ending = ending(&self.lab, &self.live[run], task, &placement, outcome);
        if matches!(ending, Ending::Completed(_)) {
            self.refer_to_judge(run, task, at);
        }
        let halves =
            matches!(&ending, Ending::Failed(failure) if is_of_the_items(failure) && self.live[run].may_halve(task));
        let halves = halves && self.live[run].wants(task);
        let cancelled = self.take_cancelled_items(self.live[run].id(), task);
        let is_dropped = matches!(ending, Ending::Again(_))
            && !cancelled.is_empty()
            && task.part.items().len() == 1
            && self.live[run].wants(task);
        let ending = match ending {
            Ending::Failed(failure) if halves => Ending::Again(Setback::Failed(failure)),
            Ending::Again(_) if is_dropped || !self.live[run].wants(task) => Ending::Cancelled,
            other => other,
        };
        self.record(run, at, Record::Ended { task, placement, ending });
        if halves {
            self.record(run, at, Record::Halved { task });
        } else if is_dropped {
            self.record(run, at, Record::Dropped { task });
        }
        cancelled.into_iter().for_each(|item| self.drop_item(run, task.unit, item));
    }

    /// Takes a sub-plan into the run, if it may be. Call before recording that the task has its result.
    pub(super) fn graft(&mut self, run: usize, task: TaskId, sub_plan: Plan, at: Micros) -> Result<(), Failure> {
        let live = &self.live[run];
        if task.part != Part::Whole || !live.wants(task) {
            return Err(Failure::of_sub_plan("the task is not one that can have it"));
        }
        let lab = self.lab.specs_with_pools();
        let record = live.resolve_sub_plan(task.unit, sub_plan, &lab).map_err(|why| Failure::of_sub_plan(&why))?;
        if let Record::Grafted { sub_plan, .. } = &record
            && let Some(why) = live.refusal_of(sub_plan, &lab)
        {
            return Err(Failure::of_sub_plan(&why));
        }
        self.record(run, at, record);
        // Until this is durable, a restart could number the new units otherwise and would run them again.
        self.outbox.push(Effect::Sync);
        Ok(())
    }

    /// Call before recording that the task has its result.
    pub(super) fn refer_to_judge(&mut self, run: usize, task: TaskId, at: Micros) {
        let live = &self.live[run];
        if live.is_last(task) && live.wants(task) && live.has_judge_for(task.unit, &self.lab) {
            self.record(run, at, Record::ToJudge { unit: task.unit });
        }
    }

    /// Stops the attempts that a run has given up on. One that cannot be reached ends at once.
    pub(super) fn stop_unwanted(&mut self, run: usize) {
        while let Some(task) = self.live[run].pop_unwanted() {
            let Some(TaskState::Running(id)) = self.live[run].state_of(task) else { continue };
            match self.running.get(id) {
                Some(attempt) if self.lab[attempt.worker].is_connected() || self.produced.contains(id) => self.stop(id),
                Some(_) => self.end(id, End::WorkerLost, self.now),
                None => {}
            }
        }
    }
}
