//! After a restart: adopting what the workers still hold, and fencing what is stale.
//!
//! The journal may lack its last records, but the workers keep every attempt until its end is
//! durable. So a restored run places nothing until all of them have reported, and then takes their
//! claims in the order of the attempts' ids, which puts each after those that it was built on.

use fanwave_plan::Micros;

use crate::attempts::{Attempt, End};
use crate::lab::Tenant;
use crate::machine::Deferred;
use crate::{
    AttemptId, Claim, Core, Effect, ModelUse, Placement, Presence, Run, RunState, TaskState, Wait, Worker, WorkerId,
    WorkerRecord,
};

pub(crate) struct Claimed {
    pub worker: WorkerId,
    pub started: Micros,
    pub claim: Claim,
}

impl Core {
    pub fn restore_worker(&mut self, record: WorkerRecord) {
        let presence = if record.leased { Presence::Awaited } else { Presence::Offline };
        self.lab.add(Worker::new(record, presence, self.now));
    }

    /// Takes a run whose journal has been replayed.
    pub fn restore_run(&mut self, mut run: Run) {
        if run.state == RunState::InProgress {
            run.recovering = true;
            self.live.push(run);
            self.stirred = true;
        } else {
            self.finished.insert(run.id, run);
        }
    }

    pub(crate) fn take_claim(&mut self, worker: WorkerId, mut claim: Claim) {
        let (id, started) = (claim.attempt, self.now - claim.age);
        let report = claim.report.take();
        if let Some(attempt) = self.attempts.get(&id).filter(|attempt| attempt.worker == worker) {
            match report {
                Some(report) => self.accept(worker, id, report.clone(), (attempt.started + report.took).min(self.now)),
                None if attempt.stopping => self.effects.push(Effect::Stop(worker, id)),
                None => {}
            }
            return;
        }
        // Wanted or not, a process that still runs takes up room.
        if !self.lab[worker].attempts().any(|(booked, _)| booked == id) {
            self.lab[worker].book(Tenant { attempt: id, booking: claim.booking.clone(), expected_end: self.now });
        }
        if id.boot() < self.next_attempt.boot() && self.run(claim.run).is_some_and(|run| run.recovering) {
            self.claimed.entry(id).or_insert(Claimed { worker, started, claim });
        } else if report.is_none() {
            self.effects.push(Effect::Stop(worker, id));
        }
        if let Some(report) = report {
            self.accept(worker, id, report, self.now);
        }
    }

    /// Carries a run's recovery as far as it can go.
    pub(crate) fn recover(&mut self, run: usize) {
        let id = self.live[run].id;
        let matters = |worker: &Worker| worker.spec().shared || worker.spec().submitter_of == Some(id);
        if self.lab.iter().any(|(_, worker)| worker.presence == Presence::Awaited && matters(worker)) {
            return;
        }
        let claims: Vec<AttemptId> =
            self.claimed.iter().filter(|(_, held)| held.claim.run == id).map(|(id, _)| *id).collect();
        for attempt in claims {
            self.admit_tasks(run);
            if self.live[run].lookups > 0 {
                // A result that was reused, and not yet durable, may be what the claim is built on.
                return;
            }
            let claimed = self.claimed.remove(&attempt).expect("listed above");
            self.adopt(run, claimed);
        }
        let unaccounted = |state| matches!(state, TaskState::Running(attempt) if !self.attempts.contains_key(&attempt));
        let lost: Vec<_> =
            self.live[run].tasks.iter().filter(|task| unaccounted(task.state)).map(|task| task.id).collect();
        lost.into_iter().for_each(|task| self.conclude(run, task, End::WorkerLost, self.now));

        self.live[run].recovering = false;
    }

    fn adopt(&mut self, run: usize, Claimed { worker, started, claim }: Claimed) {
        let (id, live) = (claim.attempt, &self.live[run]);
        let is_current = |slot: &u32| match &live.tasks[*slot as usize] {
            task if live.starts_once(task.id) => task.state == TaskState::Running(id),
            task => {
                task.state == TaskState::Ready(Wait::Room)
                    && task.placement.as_ref().is_none_or(|ended| ended.attempt < id)
                    && live.basis(task.id) == claim.basis
            }
        };
        let Some(slot) = live.slot(claim.task).filter(is_current) else {
            return match claim.report {
                Some(_) => self.when_durable(Deferred::Release(worker, id)),
                None => self.effects.push(Effect::Stop(worker, id)),
            };
        };
        if !live.starts_once(claim.task) {
            let (spec, started) = (self.lab[worker].spec(), started - live.submitted_at);
            let family = |name| spec.runner(name).map(|runner| runner.family.clone()).unwrap_or_default();
            let model =
                claim.booking.runner.as_ref().map(|name| {
                    Box::new(ModelUse { runner: name.clone(), family: family(name), ..Default::default() })
                });
            let (worker, gpus) = (spec.name.clone(), spec.devices_in(&claim.booking));
            self.live[run].start(slot, Placement { attempt: id, worker, runner_up: None, started, model, gpus });
        } else if !live.wants(claim.task) {
            self.live[run].unwanted.push(slot);
        }
        self.lab[worker].unbook(id);
        self.track(
            run,
            id,
            Attempt { run: claim.run, task: claim.task, worker, started, sent: true, stopping: false },
            claim.booking,
        );
        if let Some(report) = claim.report {
            let ended = (started + report.took).min(self.now);
            self.accept(worker, id, report, ended);
        }
    }
}
