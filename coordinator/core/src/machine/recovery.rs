//! After a restart: adopting what the workers still hold, and fencing what is stale.
//!
//! The journal may lack its last records, but the workers keep every attempt until its end is
//! durable. So a restored run places nothing until all of them have reported, and then takes their
//! claims in the order of the attempts' ids, which puts each after those that it was built on.

use fanwave_plan::Micros;

use super::attempts::End;
use super::{Attempt, Core, Deferred};
use crate::lab::Booked;
use crate::{
    AttemptId, Claim, Effect, ModelUse, Placement, Presence, Record, Run, RunId, RunState, TaskId, TaskState, Wait,
    Worker, WorkerId, WorkerRecord,
};

pub(super) struct Claimed {
    started: Micros,
    pub claim: Claim,
}

impl Claimed {
    pub fn is_of(&self, claim: &Claim) -> bool {
        (self.claim.run, self.claim.task, self.claim.basis) == (claim.run, claim.task, claim.basis)
    }
}

impl Core {
    pub fn restore_worker(&mut self, record: WorkerRecord) {
        let presence = if record.leased { Presence::Awaited } else { Presence::Offline };
        self.lab.add(Worker::new(record, presence, self.now));
    }

    /// Takes a run whose journal has been replayed.
    pub fn restore_run(&mut self, mut run: Run) {
        if run.state() == RunState::InProgress {
            run.set_recovering(true);
            self.live.push(run);
            self.passes.ask();
        } else {
            self.finished.insert(run.id(), run);
        }
    }

    pub(super) fn take_claim(&mut self, worker: WorkerId, mut claim: Claim) {
        let id = claim.attempt;
        let report = claim.report.take();
        self.running.avoid(id);
        claim.booking.process.into_iter().for_each(|process| self.running.avoid(process));
        if let Some(attempt) = self.running.claimed_by(worker, &claim) {
            match report {
                Some(report) => {
                    let ended = (attempt.started + report.took).min(self.now);
                    self.accept(worker, id, report, ended);
                }
                None if attempt.stopping => self.outbox.push(Effect::Stop(worker, id)),
                None => {}
            }
            return;
        }
        // Wanted or not, a process that still runs takes up room.
        if !self.lab[worker].attempts().any(|(booked, _)| booked == id) {
            self.lab[worker].book(Booked { attempt: id, booking: claim.booking.clone(), expected_end: self.now });
        }
        if self.run(claim.run).is_some_and(Run::is_recovering) {
            self.claimed.entry((id, worker)).or_insert(Claimed { started: self.now - claim.age, claim });
        } else if report.is_none() {
            self.outbox.push(Effect::Stop(worker, id));
        }
        if let Some(report) = report {
            self.accept(worker, id, report, self.now);
        }
    }

    /// A worker that reconnects while a release waits for the store claims that result again. The
    /// release discards it, so it can no longer be adopted.
    pub(super) fn release(&mut self, worker: WorkerId, id: AttemptId) {
        if self.claimed.get(&(id, worker)).is_some_and(|claimed| claimed.claim.report.is_some()) {
            self.claimed.remove(&(id, worker));
        }
        self.outbox.push(Effect::Release(worker, id));
    }

    /// Carries a run's recovery as far as it can go.
    pub(super) fn recover(&mut self, run: usize) {
        let id = self.live[run].id();
        let matters = |worker: &Worker| worker.spec().shared || worker.spec().submitter_of == Some(id);
        self.take_back_presumed(run);
        if self.lab.iter().any(|(_, worker)| worker.presence == Presence::Awaited && matters(worker)) {
            return self.presume_claims(run);
        }
        let claims = self.claimed.iter().filter(|(_, claimed)| claimed.claim.run == id);
        for key in claims.map(|(key, _)| *key).collect::<Vec<_>>() {
            // The claim may be built on a result that was safe, and whose end had not become durable.
            self.settle_produced();
            let Some(claimed) = self.claimed.get(&key) else { continue };
            self.live[run].open_through(claimed.claim.task);
            self.admit_tasks(run);
            if self.live[run].awaits_lookups() {
                // A result that was reused, and not yet durable, may be what the claim is built on.
                return;
            }
            let claimed = self.claimed.remove(&key).expect("it was listed above");
            self.adopt(run, key.1, claimed);
        }
        let is_adopted = |state| match state {
            TaskState::Running(attempt) => self.running.get(attempt).is_some_and(|attempt| attempt.run == id),
            _ => false,
        };
        let lost: Vec<_> =
            self.live[run].running_tasks().filter(|task| !is_adopted(task.state)).map(|task| task.id).collect();
        lost.into_iter().for_each(|task| self.conclude(run, task, End::WorkerLost, self.now));
        self.live[run].set_recovering(false);
        self.stop_if_held(run);
    }

    /// Lets the claimed tasks count as running, which they are, so that people see them so. Nothing is recorded.
    fn presume_claims(&mut self, run: usize) {
        let id = self.live[run].id();
        let claims = self.claimed.iter().filter(|(_, claimed)| claimed.claim.run == id);
        let claims: Vec<_> =
            claims.map(|((_, worker), claimed)| (*worker, claimed.started, claimed.claim.clone())).collect();
        claims.iter().for_each(|(.., claim)| _ = self.live[run].open_through(claim.task));
        self.admit_tasks(run);
        for (worker, started, claim) in claims {
            let live = &self.live[run];
            let is_queued = live.state_of(claim.task) == Some(TaskState::Ready(Wait::Room));
            if is_queued && !live.starts_once(claim.task) && self.is_current(live, worker, &claim) {
                let placement = self.placement_of(&claim, worker, started - live.submitted_at());
                self.live[run].start(claim.task, placement);
                self.presumed.push((id, claim.task));
            }
        }
    }

    pub(super) fn take_back_presumed(&mut self, run: usize) {
        let run = &mut self.live[run];
        let id = run.id();
        self.presumed.extract_if(.., |(of, _)| *of == id).for_each(|(_, task)| run.forget_attempt(task));
    }

    /// The tasks that workers have claimed for a run that is recovering, and are still at work on.
    pub(super) fn claimed_tasks<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = TaskId> {
        let claims = self.claimed.values().map(|claimed| &claimed.claim);
        let own = claims.filter(|claim| claim.run == run.id() && claim.report.is_none());
        own.filter(|claim| run.state_of(claim.task) == Some(TaskState::Running(claim.attempt))).map(|claim| claim.task)
    }

    /// Whose an attempt is that a worker has booked, unless it is no longer wanted.
    pub fn task_of_booking(&self, worker: WorkerId, id: AttemptId) -> Option<(RunId, TaskId)> {
        let claimed = self.claimed.get(&(id, worker)).map(|claimed| (claimed.claim.run, claimed.claim.task));
        self.running.on(worker, id).map(|attempt| (attempt.run, attempt.task)).or(claimed)
    }

    /// Whether the run as it stands would give this very task, with these inputs, to a worker.
    fn is_current(&self, run: &Run, worker: WorkerId, claim: &Claim) -> bool {
        let Some(task) = run.held_task(claim.task) else { return false };
        let is_next = run.repeats(claim.task).last_attempt < claim.attempt;
        let is_open = match task.state {
            TaskState::Running(started) => {
                let on = task.placement.as_ref().map(|placement| &placement.worker);
                started == claim.attempt && on == Some(&self.lab[worker].spec().name)
            }
            TaskState::Ready(Wait::Room) => is_next,
            // Only a store that has been put back to an older copy lacks the approval of a started task.
            TaskState::Ready(Wait::Approval) => is_next && run.starts_once(claim.task),
            _ => false,
        };
        is_open && run.basis(claim.task) == claim.basis && self.running.get(claim.attempt).is_none()
    }

    fn adopt(&mut self, run: usize, worker: WorkerId, Claimed { started, claim }: Claimed) {
        let Claim { attempt: id, task, basis, .. } = claim;
        let live = &self.live[run];
        if !self.is_current(live, worker, &claim) {
            return match claim.report {
                Some(_) => self.when_durable(Deferred::Release(worker, id)),
                None => self.outbox.push(Effect::Stop(worker, id)),
            };
        }
        let placement = self.placement_of(&claim, worker, started - live.submitted_at());
        if live.state_of(task) == Some(TaskState::Running(id)) {
            if !live.wants(task) {
                self.live[run].withdraw(task);
            }
            // The journal has the time of its booking, which may have been long before.
            self.live[run].note_begun(task, placement.started);
        } else if live.starts_once(task) {
            if live.awaits_approval(task.unit) {
                self.record(run, self.now, Record::Approved { unit: task.unit });
            }
            self.record(run, self.now, Record::Started { task, placement });
            self.outbox.push(Effect::Sync);
        } else {
            self.live[run].start(task, placement);
        }
        self.lab[worker].unbook(id);
        let attempt = Attempt::new(claim.run, task, worker, started, basis);
        self.track(run, id, attempt, claim.booking);
        if let Some(report) = claim.report {
            let ended = (started + report.took).min(self.now);
            self.accept(worker, id, report, ended);
        }
    }

    fn placement_of(&self, claim: &Claim, worker: WorkerId, started: Micros) -> Placement {
        let spec = self.lab[worker].spec();
        let model = claim.booking.runner.as_ref().map(|name| {
            let family = spec.runner(name).map(|runner| runner.family.clone()).unwrap_or_default();
            Box::new(ModelUse { runner: name.clone(), family, ..Default::default() })
        });
        let gpus = spec.devices_in(&claim.booking);
        Placement { attempt: claim.attempt, worker: spec.name.clone(), runner_up: None, started, model, gpus }
    }
}
