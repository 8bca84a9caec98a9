//! Why a unit has not started, from the same judgement that would place it.

use fanwave_plan::{Micros, UnitId};

use crate::place::Placer;
use crate::{Core, Obstacle, Run, Task, TaskState, UnitState, Wait, WorkerId};

/// What one task waits for.
#[derive(Debug, PartialEq)]
pub enum Waiting {
    Dependencies(Vec<UnitId>),
    Invalidators(Vec<UnitId>),
    Approval,
    /// The coordinator has restarted, and not every worker has reported.
    Recovery,
    Room,
}

/// How many of the units that one waits for are named.
const NAMED: usize = 5;

impl Run {
    /// The first of a unit's tasks that is ready, or else its last.
    pub fn next_task(&self, unit: UnitId) -> &Task {
        let mut tasks = self.slots_of(unit).map(|slot| &self.tasks[slot as usize]);
        tasks.find(|task| matches!(task.state, TaskState::Ready(_))).unwrap_or(self.last_task(unit))
    }

    pub fn awaiting_approval(&self) -> Option<UnitId> {
        self.unapproved.first().copied().filter(|_| self.stopping.is_none())
    }

    /// Whether a task that only the submitter may take is waiting for room.
    pub fn waits_for_submitter(&self) -> bool {
        self.classes.iter().any(|class| class.demand.submitter_of.is_some() && !class.queue.is_empty())
    }

    /// The task whose turn is next.
    pub fn first_queued(&self) -> Option<&Task> {
        Some(&self.tasks[self.classes.iter().filter_map(|class| class.queue.last()).max()?.slot.0 as usize])
    }

    pub fn waiting(&self, task: &Task) -> Option<Waiting> {
        let unit = task.id.unit;
        let unfinished = |unit: &&UnitId| self.unit_state(**unit) != UnitState::Completed;
        match task.state {
            TaskState::Blocked if self.unit_state(unit) == UnitState::Blocked => Some(Waiting::Dependencies(
                self.plan[unit].deps.iter().filter(unfinished).take(NAMED).copied().collect(),
            )),
            TaskState::Blocked if task.id.part == crate::Part::Finish => {
                Some(Waiting::Dependencies(self.children(unit).filter(|unit| unfinished(&unit)).take(NAMED).collect()))
            }
            TaskState::Ready(_) if self.recovering => Some(Waiting::Recovery),
            TaskState::Ready(Wait::Invalidators) => {
                Some(Waiting::Invalidators(self.invalidators_before(self.gate(unit)?).take(NAMED).collect()))
            }
            TaskState::Ready(Wait::Approval) => Some(Waiting::Approval),
            TaskState::Ready(_) => Some(Waiting::Room),
            _ => None,
        }
    }
}

impl Core {
    /// Each worker's answer to a task now: `None` where it would be taken when its turn came.
    pub fn obstacles(&self, run: &Run, task: &Task, now: Micros) -> Vec<(WorkerId, Option<Obstacle>)> {
        let slot = run.slot(task.id).unwrap_or(run.last_slot(task.id.unit));
        let own = run.units[task.id.unit.index()].class as usize;
        let class = run.class_of(slot).ok().filter(|_| task.state != TaskState::Blocked).unwrap_or(own);
        let (ask, gpu_queue) = (
            run.ask(class, slot, run.classes[class].queue.last().is_some_and(|head| head.slot.0 == slot), &self.lab),
            self.gpu_queue(),
        );
        let placer = Placer { lab: &self.lab, now, pass: self.pass, gpu_queue: &gpu_queue };
        let able = |worker: &crate::Worker| ask.demand.check(worker.spec());
        let least = self.lab.least_aversion(ask.demand, run.id);
        let relevant =
            self.lab.iter().filter(|(_, worker)| worker.spec().shared || worker.spec().submitter_of == Some(run.id));
        let judged = relevant.map(|(id, worker)| {
            let obstacle = match (able(worker), placer.judge(worker, &ask)) {
                (Err(mismatch), _) => Some(Obstacle::Never(mismatch)),
                _ if worker.aversion(ask.demand, run.id) > least => {
                    Some(if worker.set_aside_for().is_some() { Obstacle::SetAside } else { Obstacle::FailedThere })
                }
                (_, Err(Obstacle::Busy(short))) => Some(
                    worker.fit_when_idle(&ask.demand.needs).map_or_else(Obstacle::Outside, |_| Obstacle::Busy(short)),
                ),
                (_, verdict) => verdict.err(),
            };
            (id, obstacle)
        });
        judged.collect()
    }

    /// The unit for which a worker is reserved.
    pub fn reserved_for(&self, worker: WorkerId) -> Option<(&Run, UnitId)> {
        let reservation = self.lab[worker].reservation.as_ref()?;
        let run = self.run(reservation.run)?;
        Some((run, run.tasks[run.classes[reservation.class].queue.last()?.slot.0 as usize].id.unit))
    }
}
