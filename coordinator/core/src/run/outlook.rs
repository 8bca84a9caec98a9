//! How much of a run is left, and which chain of units decides its end.

use fanwave_plan::{GpuNeed, Micros, Resources, UnitId};
use foldhash::HashMap;

use super::{Run, TaskState, UnitState};
use crate::{Core, RunState, TaskId, WorkerSpec};

/// Resources multiplied by the seconds for which they are booked.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work {
    millicores: f64,
    ram_bytes: f64,
    gpus: f64,
}

impl Work {
    pub fn add(&mut self, other: Self) {
        (self.millicores, self.ram_bytes, self.gpus) =
            (self.millicores + other.millicores, self.ram_bytes + other.ram_bytes, self.gpus + other.gpus);
    }

    pub fn done(&mut self, other: Self) {
        self.add(other.times(-1.0));
    }

    fn times(self, factor: f64) -> Self {
        Self { millicores: self.millicores * factor, ram_bytes: self.ram_bytes * factor, gpus: self.gpus * factor }
    }
}

/// A time that no schedule can beat.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bound {
    pub time: Micros,
    pub limit: Limit,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Limit {
    CriticalPath,
    Cpu,
    Ram,
    Gpu,
}

impl Run {
    fn work_of_one(&self, unit: UnitId) -> Work {
        let needs = self.needs(unit);
        let gpus = if let GpuNeed::Whole { count, .. } = needs.gpu { count.into() } else { 0.0 };
        let Resources { millicores, ram_bytes, .. } = needs.resources;
        Work { millicores: millicores as f64, ram_bytes: ram_bytes as f64, gpus }
            .times(self.estimates.per_task(unit).time.seconds())
    }

    pub(super) fn work_of(&self, task: TaskId) -> Work {
        let share = match task.part.items().len() {
            0 => f64::from(u8::from(task.part.runs_command())),
            items => items as f64 / f64::from(self.plan[task.unit].settings.batch),
        };
        self.work_of_one(task.unit).times(share)
    }

    pub(super) fn work_of_unit(&self, unit: UnitId) -> Work {
        self.work_of_one(unit).times(self.tasks_left(unit).into())
    }

    /// For a run that has not started.
    pub fn lower_bound(&self, lab: &[WorkerSpec]) -> Bound {
        let chain = self.units.iter().map(|unit| unit.tail).max().unwrap_or_default();
        self.bound(chain, self.work_left, WorkerSpec::sum(lab.iter()))
    }

    fn bound(&self, chain: Micros, work: Work, (total, gpus): (Resources, u64)) -> Bound {
        let spread =
            |work: f64, over: u64| if over == 0 { Micros::ZERO } else { Micros::from_seconds(work / over as f64) };
        let bounds = [
            (spread(work.gpus, gpus), Limit::Gpu),
            (spread(work.ram_bytes, total.ram_bytes), Limit::Ram),
            (spread(work.millicores, total.millicores), Limit::Cpu),
            (chain, Limit::CriticalPath),
        ];
        let (time, limit) = bounds.into_iter().max_by_key(|(time, _)| *time).expect("there are four");
        Bound { time, limit }
    }

    /// The chain that the run waited for: from the unit that ended last, back through the
    /// dependency of each that ended last.
    pub fn actual_path(&self) -> Vec<UnitId> {
        self.settled.last().map_or_else(Vec::new, |&last| self.path_to(last))
    }

    fn path_to(&self, last: UnitId) -> Vec<UnitId> {
        let latest_dep =
            |unit: &UnitId| self.plan[*unit].deps.iter().copied().max_by_key(|&dep| self.last_task(dep).ended);
        let mut path: Vec<_> = std::iter::successors(Some(last), latest_dep).collect();
        path.reverse();
        path
    }

    /// How long the units of a path ran, without their waits.
    pub fn time_on(&self, path: &[UnitId]) -> Micros {
        let ran = |&unit: &UnitId| Some(self.last_task(unit).ended - self.unit_started(unit)?);
        path.iter().filter_map(ran).fold(Micros::ZERO, |sum, time| sum + time)
    }
}

impl Core {
    /// The ready or running unit with the longest chain left, and that chain's length.
    pub(crate) fn front(&self, run: &Run, now: Micros) -> Option<(Micros, UnitId)> {
        let mut least_spent: HashMap<UnitId, Micros> = HashMap::default();
        for (_, attempt) in self.attempts_of(run.id) {
            let spent = (now - attempt.started).min(run.estimates.per_task(attempt.task.unit).time);
            least_spent.entry(attempt.task.unit).and_modify(|least| *least = spent.min(*least)).or_insert(spent);
        }
        // A unit's rank is from when chains were last ranked, and items have ended since.
        let (total, gpus) = self.lab.total();
        let tail = |unit: UnitId| match run.items(unit) {
            Some(_) => run.span(unit, total, gpus) + run.tail_after(unit),
            None => run.units[unit.index()].tail,
        };
        let queued = run.classes.iter().filter_map(|class| Some(class.queue.last()?.slot.0));
        let held = run.gated.values().flatten().copied().take(10_000);
        let waiting = queued.chain(held).map(|slot| run.tasks[slot as usize].id.unit);
        let running = least_spent.iter().map(|(&unit, &spent)| (tail(unit) - spent, unit));
        running.chain(waiting.filter(|unit| !least_spent.contains_key(unit)).map(|unit| (tail(unit), unit))).max()
    }

    /// The least time that a live run still needs, by the current estimates.
    pub fn time_left(&self, run: &Run, now: Micros) -> Option<Bound> {
        let (chain, _) = self.front(run, now).filter(|_| run.state == RunState::InProgress)?;
        let mut work = run.work_left;
        for (_, attempt) in self.attempts_of(run.id) {
            let expected = run.estimates.per_task(attempt.task.unit).time.seconds().max(1e-6);
            work.done(run.work_of(attempt.task).times(((now - attempt.started).seconds() / expected).min(1.0)));
        }
        let has_grounds = run.counts[UnitState::Completed] > 0
            || self.attempts_of(run.id).any(|(_, attempt)| run.estimates.per_task(attempt.task.unit).known);
        has_grounds.then(|| run.bound(chain, work, self.lab.total()))
    }

    /// The critical path as it stands: what has run, then the longest chain that is left. Gives
    /// its length as well.
    pub fn critical_path(&self, run: &Run, now: Micros) -> (Vec<UnitId>, Micros) {
        let Some((left, front)) = self.front(run, now).filter(|_| run.state == RunState::InProgress) else {
            let path = run.actual_path();
            return (path.clone(), run.time_on(&path));
        };
        let mut path = run.path_to(front);
        let running = matches!(run.last_task(front).state, TaskState::Running(_)) || run.items(front).is_some();
        let so_far =
            run.unit_started(front).filter(|_| running).map_or(Micros::ZERO, |started| run.elapsed(now) - started);
        let length = run.time_on(&path[..path.len() - 1]) + so_far + left;
        let next =
            |unit: &UnitId| run.plan.readers(*unit).iter().copied().max_by_key(|reader| run.units[reader.index()].tail);
        path.extend(std::iter::successors(next(&front), next));
        (path, length)
    }
}
