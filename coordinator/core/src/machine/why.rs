//! Questions about a live run that take the lab to answer: why a task has not started, by the same
//! test that would place it, and how long the run still needs.

use fanwave_plan::{Micros, UnitId};

use super::Core;
use super::schedule::ask_of;
use crate::place::Placer;
use crate::run::Underway;
use crate::{Bound, Obstacle, Run, TaskId, Worker, WorkerId};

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

    /// The least time that a live run still needs, by the current estimates.
    pub fn time_left(&self, run: &Run, now: Micros) -> Option<Bound> {
        run.time_left(&self.ages(run, now), self.lab.total())
    }

    /// The critical path as it stands: what has run, then the longest chain that is left. Gives
    /// its length as well.
    pub fn critical_path(&self, run: &Run, now: Micros) -> (Vec<UnitId>, Micros) {
        run.critical_path(&self.ages(run, now), self.lab.total(), now)
    }
}
