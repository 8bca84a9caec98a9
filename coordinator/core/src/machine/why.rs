//! Questions about a live run that take the lab to answer: why a task has not started, by the same
//! test that would place it, and what holds the run up.

use std::collections::BTreeSet;

use fanwave_plan::{Micros, Name, UnitId};

use super::Core;
use super::schedule::ask_of;
use crate::place::Placer;
use crate::run::Underway;
use crate::{Chain, Obstacle, Part, Presence, Run, RunId, Shortage, TaskId, Worker, WorkerId};

pub struct Scarcity {
    pub shortage: Shortage,
    /// The one worker that the unit may run on.
    pub pin: Option<Name>,
    /// The workers that could take it, and take no work just now.
    pub away: Vec<WorkerId>,
    /// The other runs that hold room where it could run.
    pub rivals: Vec<RunId>,
}

impl Core {
    /// Each worker's answer to a task now: `None` where it would be taken when its turn came.
    pub fn obstacles(&self, run: &Run, task: TaskId, now: Micros) -> Vec<(WorkerId, Option<Obstacle>)> {
        let demand = run.demand_of(task);
        let is_head = |&position: &usize| run.queues().get(position).head().is_some_and(|head| head.task.0 == task);
        let ask = ask_of(run, task, demand, run.queues().position_of(demand).filter(is_head), &self.lab);
        let gpu_queues = self.gpu_queues();
        let placer = Placer { lab: &self.lab, now, pass: self.passes.count(), gpu_queues: &gpu_queues };
        let least_aversion = self.lab.least_aversion(ask.demand, run.id());
        let obstacle = |worker: &Worker| {
            if let Err(mismatch) = ask.demand.check(worker.spec()) {
                return Some(Obstacle::Never(mismatch));
            }
            if worker.aversion(ask.demand, run.id()) > least_aversion {
                return Some(if worker.set_aside_for().is_some() { Obstacle::SetAside } else { Obstacle::FailedThere });
            }
            match (placer.fit(worker, &ask), worker.fit_when_idle(&ask.demand.needs)) {
                (Err(Obstacle::Busy(_)), Err(short)) => Some(Obstacle::Outside(short)),
                (fit, _) => fit.err(),
            }
        };
        let relevant =
            self.lab.iter().filter(|(_, worker)| worker.spec().shared || worker.spec().submitter_of == Some(run.id()));
        relevant.map(|(id, worker)| (id, obstacle(worker))).collect()
    }

    /// The unit for which a worker is reserved.
    pub fn reserved_for(&self, worker: WorkerId) -> Option<(&Run, UnitId)> {
        let holder = self.lab[worker].reservation.as_ref()?.holder;
        let run = self.run(holder.run)?;
        Some((run, run.queues().get(holder.position).head()?.task.0.unit))
    }

    /// The run's running tasks.
    pub(super) fn ages(&self, run: &Run, now: Micros) -> Vec<Underway> {
        let underway = |attempt: &super::Attempt| Underway {
            task: attempt.task,
            ran: now - attempt.started,
            left: attempt.expected_end().map(|end| end - now),
        };
        self.attempts_of(run.id()).map(|(_, attempt)| underway(attempt)).collect()
    }

    /// The tasks of a run that are being worked on. A list or a join is not counted, being fanwave's own.
    pub fn tasks_at_work<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = TaskId> {
        let attempts =
            self.attempts_of(run.id()).filter(|(id, attempt)| !attempt.has_reported && !self.is_lined_up(*id));
        let tasks = attempts.map(|(_, attempt)| attempt.task).chain(self.claimed_tasks(run));
        tasks.filter(|task| !matches!(task.part, Part::List | Part::Join))
    }

    /// A time that no schedule of a live run can beat, by the current estimates.
    pub(crate) fn least_time_left(&self, run: &Run, now: Micros) -> Option<Micros> {
        run.least_time_left(&self.ages(run, now), self.lab.total())
    }

    /// The critical path of a run that has ended, or of a live one that has no forecast.
    pub fn longest_path(&self, run: &Run, now: Micros) -> Chain {
        run.longest_path(&self.ages(run, now), self.lab.total(), now)
    }

    /// What keeps more of a unit's tasks from running at once.
    pub fn scarcity(&self, run: &Run, unit: UnitId) -> Scarcity {
        let demand = run.demand_of_unit(unit);
        let able = self.lab.iter().filter(|(_, worker)| run.could_run_on(unit, worker.spec()));
        let (at_hand, away): (Vec<_>, Vec<_>) = able
            .filter(|(_, worker)| worker.presence() != Presence::Offline)
            .partition(|(_, worker)| worker.is_sound());
        let roomiest =
            at_hand.iter().map(|(_, worker)| worker.places_for(&demand.needs)).max_by_key(|(places, _)| *places);
        let booked = at_hand.iter().flat_map(|(_, worker)| worker.attempts());
        let holders: BTreeSet<RunId> = booked.filter_map(|(id, _)| Some(self.attempt(id)?.run)).collect();
        Scarcity {
            shortage: roomiest.map_or(Shortage::Cpu, |(_, shortage)| shortage),
            pin: demand.pin.clone(),
            away: away.into_iter().map(|(id, _)| id).collect(),
            rivals: holders.into_iter().filter(|&other| other != run.id()).collect(),
        }
    }
}
