//! How much of a run is left, by its longest chains and by its work.

use fanwave_plan::{GpuNeed, Micros, UnitId};
use foldhash::HashMap;

use super::ranks::Work;
use super::{Bound, Run, RunState, UnitState};
use crate::lab::LabSize;
use crate::{Estimate, Part, TaskId, WorkerSpec};

/// How many of the tasks that wait for invalidators are searched for the longest chain.
const GATED_SEARCHED: usize = 10_000;

/// A running task.
#[derive(Clone, Copy)]
pub(crate) struct Underway {
    pub task: TaskId,
    pub ran: Micros,
    /// By the progress that it has reported.
    pub left: Option<Micros>,
}

impl Run {
    pub(crate) fn estimate(&self, task: TaskId) -> Estimate {
        match task.part.runs_command() {
            true => self.estimates.per_task(task.unit),
            false => Estimate { time: Micros::ZERO, known: task.part != Part::Judge },
        }
    }

    pub(crate) fn rerank_if_due(&mut self, lab: LabSize) {
        if self.estimates.are_due_for_ranking(self.tasks.len()) {
            if self.estimates.were_misjudged() {
                // The order that was searched for assumed other times.
                self.ranks.set_searched(Vec::new());
            }
            self.rerank(lab);
        }
    }

    /// Works out each unit's longest remaining chain from the current estimates.
    pub(super) fn rerank(&mut self, lab: LabSize) {
        let plan = self.plan.clone();
        self.ranks.clear_work();
        for &unit in plan.order().iter().rev() {
            self.rank(unit, lab);
        }
        self.estimates.mark_ranked();
        self.queues.reorder(|task| self.ranks.in_queue(&self.plan, task.unit));
    }

    pub(super) fn rank(&mut self, unit: UnitId, lab: LabSize) {
        if !self.unit_state(unit).is_final() && !self.has_sub_plan(unit) {
            let work = self.work_of_one(unit).times(self.tasks_left(unit).into());
            self.ranks.set(unit, self.chain_from(unit, lab), work);
        }
    }

    /// Orders the units by these ranks in place of their chains.
    pub(crate) fn set_order(&mut self, ranks: Vec<Micros>) {
        self.ranks.set_searched(ranks);
        self.queues.reorder(|task| self.ranks.in_queue(&self.plan, task.unit));
    }

    pub(crate) fn tail(&self, unit: UnitId) -> Micros {
        self.ranks.tail(unit)
    }

    /// The longest chain among the units that wait for all of this one.
    pub(crate) fn tail_after(&self, unit: UnitId) -> Micros {
        let readers = self.plan.readers(unit).iter().filter(|&&reader| !self.plan.streams_from(reader, unit));
        let own = readers.map(|&reader| self.tail(reader)).max();
        own.or_else(|| Some(self.tail_after(self.plan[unit].parent()?))).unwrap_or_default()
    }

    /// A streamed reader starts after the unit's first task, and ends one task after its last.
    fn chain_from(&self, unit: UnitId, lab: LabSize) -> Micros {
        let each = |unit| self.estimates.per_task(unit).time;
        let span = self.span(unit, lab);
        let through = |reader| (each(unit) + self.tail(reader)).max(span + each(reader) + self.tail_after(reader));
        self.plan.streamed_readers(unit).map(through).fold(span + self.tail_after(unit), Micros::max)
    }

    fn time_left_of(&self, running: &Underway) -> Micros {
        running.left.unwrap_or(self.estimates.per_task(running.task.unit).time - running.ran)
    }

    pub(crate) fn project(&mut self, task: TaskId, total: Micros) {
        self.estimates.project(task.unit, total);
    }

    /// How long a unit takes if it has the lab to itself.
    fn span(&self, unit: UnitId, lab: LabSize) -> Micros {
        let each = self.estimates.per_task(unit).time;
        let tasks = u64::from(self.tasks_left(unit));
        if tasks <= 1 {
            return each;
        }
        let needs = self.needs(unit);
        let by_gpus = match needs.gpu {
            GpuNeed::Whole { count, .. } => lab.gpus / u64::from(count),
            GpuNeed::None | GpuNeed::Share { .. } => u64::MAX,
        };
        let at_once = (lab.resources.millicores / needs.resources.millicores.max(1)).min(by_gpus).max(1);
        each.times(tasks.div_ceil(at_once) as f64)
    }

    fn tasks_left(&self, unit: UnitId) -> u32 {
        let ended = self.items(unit).map_or(0, |items| items.ended());
        self.estimates.tasks(unit).saturating_sub(ended / self.plan[unit].settings.batch)
    }

    fn work_of_one(&self, unit: UnitId) -> Work {
        Work::of(self.needs(unit), self.estimates.per_task(unit).time)
    }

    pub(super) fn work_of(&self, task: TaskId) -> Work {
        let share = match task.part {
            Part::Whole => 1.0,
            Part::Batch { count, .. } => f64::from(count) / f64::from(self.plan[task.unit].settings.batch),
            Part::List | Part::Join | Part::Judge | Part::Finish => 0.0,
        };
        self.work_of_one(task.unit).times(share)
    }

    /// For a run that has not started.
    pub fn lower_bound(&self, lab: &[WorkerSpec]) -> Bound {
        let chain = self.plan.ids().map(|unit| self.tail(unit)).max().unwrap_or_default();
        self.ranks.work_left().bound(chain, WorkerSpec::sum(lab.iter()))
    }

    /// The ready or running unit with the longest chain left, and that chain's length.
    pub(crate) fn front(&self, running: &[Underway], lab: LabSize) -> Option<(Micros, UnitId)> {
        if self.state() != RunState::InProgress {
            return None;
        }
        let mut most_left: HashMap<UnitId, Micros> = HashMap::default();
        for underway in running {
            let most = most_left.entry(underway.task.unit).or_default();
            *most = self.time_left_of(underway).max(*most);
        }
        // A unit's rank is from when chains were last ranked, and items have ended since.
        let tail = |unit: UnitId| match self.items(unit) {
            Some(_) => self.chain_from(unit, lab),
            None => self.tail(unit),
        };
        let queued = self.queues.waiting().map(|(.., head)| head.task.0);
        let waiting = queued.chain(self.holds.gated().take(GATED_SEARCHED)).map(|task| task.unit);
        let running =
            most_left.iter().map(|(&unit, &left)| (tail(unit) + left - self.estimates.per_task(unit).time, unit));
        running.chain(waiting.filter(|unit| !most_left.contains_key(unit)).map(|unit| (tail(unit), unit))).max()
    }

    pub(crate) fn least_time_left(&self, running: &[Underway], lab: LabSize) -> Option<Micros> {
        let (chain, _) = self.front(running, lab)?;
        let mut work = self.ranks.work_left();
        for underway in running {
            let expected = self.estimates.per_task(underway.task.unit).time.seconds().max(1e-6);
            work =
                work.minus(self.work_of(underway.task).times(1.0 - self.time_left_of(underway).seconds() / expected));
        }
        let is_known =
            |underway: &Underway| underway.left.is_some() || self.estimates.per_task(underway.task.unit).known;
        let has_grounds = self.counts()[UnitState::Completed] > 0 || running.iter().any(is_known);
        has_grounds.then(|| work.bound(chain, lab).time)
    }
}
