//! Ready tasks, queued by what they demand. If a queue's head fits nowhere, none of it does.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use fanwave_plan::{Importance, Micros, Resources, UnitId};

use super::{Demand, Run, Slot};
use crate::lab::Candidates;
use crate::{Lab, Part, RunId, WorkerId};

#[derive(Clone)]
pub(crate) struct Class {
    run: RunId,
    pub demand: Arc<Demand>,
    pub queue: Queue,
    pub candidates: Candidates,
    pub reserved: Option<WorkerId>,
    /// Millicores of smaller tasks that have started since one of this class did.
    pub overtaken_by: u64,
}

/// The greatest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Queued {
    pub urgent: bool,
    pub rank: Micros,
    pub importance: Importance,
    pub slot: Reverse<Slot>,
}

/// Keeps its head at hand, as every pass looks at that of every queue.
#[derive(Clone, Default)]
pub(crate) struct Queue {
    all: BTreeSet<Queued>,
    head: Option<Queued>,
}

impl Queue {
    pub fn last(&self) -> Option<&Queued> {
        self.head.as_ref()
    }

    fn insert(&mut self, entry: Queued) {
        self.all.insert(entry);
        self.head = self.head.max(Some(entry));
    }

    fn remove(&mut self, entry: &Queued) {
        self.all.remove(entry);
        self.head = self.all.last().copied();
    }
}

impl std::ops::Deref for Queue {
    type Target = BTreeSet<Queued>;
    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

impl Class {
    pub fn new(run: RunId, demand: Demand) -> Self {
        let (queue, candidates) = Default::default();
        Self { run, demand: Arc::new(demand), queue, candidates, reserved: None, overtaken_by: 0 }
    }

    /// Whether a task waits here and some worker has room for it. Drops the full workers that it
    /// comes across, so in a full lab it costs next to nothing.
    pub fn has_room(&mut self, lab: &Lab) -> bool {
        if self.queue.is_empty() || self.demand.needs.runner.as_ref().is_some_and(|name| lab.paused_by(name).is_some())
        {
            return false;
        }
        lab.refresh(&mut self.candidates, &self.demand, self.run);
        if self.candidates.exhausted {
            return false;
        }
        while let Some(rank) = self.candidates.maybe.minimum() {
            if lab[lab.at_rank(rank)].fit(&self.demand.needs).is_ok() {
                return true;
            }
            self.candidates.maybe.remove(rank);
        }
        self.candidates.exhausted = true;
        false
    }
}

impl Run {
    pub(super) fn enqueue(&mut self, slot: Slot) {
        let (class, entry) = (self.class_of(slot).unwrap_or_else(|demand| self.class_for(*demand)), self.queued(slot));
        self.classes[class].queue.insert(entry);
        self.note_queued(class, slot, true);
    }

    pub(super) fn dequeue(&mut self, slot: Slot) {
        let (class, entry) = (self.class_of(slot).expect("a queued task has a class"), self.queued(slot));
        self.classes[class].queue.remove(&entry);
        self.note_queued(class, slot, false);
    }

    /// The class that a task queues in, or the demand for which there is none yet.
    pub(crate) fn class_of(&self, slot: Slot) -> Result<usize, Box<Demand>> {
        let task = &self.tasks[slot as usize];
        let class = self.units[task.id.unit.index()].class as usize;
        let own = &self.classes[class].demand;
        let failed_on = if task.retries_used == 0 { None } else { self.failed_on.get(&task.id) };
        let mut demand = match task.id.part {
            Part::Whole | Part::Batch { .. } if task.ram_bytes == 0 && failed_on.is_none() => return Ok(class),
            Part::Whole | Part::Batch { .. } => Demand::clone(own),
            Part::Judge => {
                return self.judges_class(task.id.unit).map_or_else(|| self.find_class(self.open_demand(task.id)), Ok);
            }
            Part::Finish => self.demand_to_finish(task.id.unit, own),
            Part::List | Part::Join => own.for_bookkeeping(self.plan[task.id.unit].settings.local_only),
        };
        if task.ram_bytes > 0 {
            demand.needs.resources.ram_bytes = task.ram_bytes;
        }
        demand.failed_on = failed_on.cloned().unwrap_or_default();
        self.find_class(demand)
    }

    fn find_class(&self, demand: Demand) -> Result<usize, Box<Demand>> {
        self.classes.iter().rposition(|class| *class.demand == demand).ok_or_else(|| demand.into())
    }

    pub(super) fn class_for(&mut self, demand: Demand) -> usize {
        self.find_class(demand).unwrap_or_else(|demand| {
            self.classes.push(Class::new(self.id, *demand));
            self.classes.len() - 1
        })
    }

    fn queued(&self, slot: Slot) -> Queued {
        let unit = self.tasks[slot as usize].id.unit;
        let progress = &self.units[unit.index()];
        let rank = self.ranks.get(unit.index()).copied().unwrap_or(progress.tail);
        let urgent = progress.urgent || self.plan.ancestors(unit).any(|parent| self.units[parent.index()].urgent);
        Queued { urgent, rank, importance: self.plan[unit].importance, slot: Reverse(slot) }
    }

    /// Works out each unit's longest remaining chain from the current estimates.
    pub(crate) fn rerank(&mut self, (total, gpus): (Resources, u64)) {
        let plan = self.plan.clone();
        self.work_left = Default::default();
        for &unit in plan.order().iter().rev() {
            self.rank(unit, (total, gpus));
        }
        self.estimates.mark_ranked();
        self.requeue();
    }

    pub(super) fn rank(&mut self, unit: UnitId, (total, gpus): (Resources, u64)) {
        if !self.unit_state(unit).is_final() && !self.sub_plans.contains_key(&unit) {
            self.units[unit.index()].tail = self.span(unit, total, gpus) + self.tail_after(unit);
            self.work_left.add(self.work_of_unit(unit));
        }
    }

    pub(crate) fn requeue(&mut self) {
        for class in 0..self.classes.len() {
            let all: BTreeSet<_> = self.classes[class].queue.iter().map(|entry| self.queued(entry.slot.0)).collect();
            self.classes[class].queue = Queue { head: all.last().copied(), all };
        }
    }

    pub(crate) fn tail_after(&self, unit: UnitId) -> Micros {
        let own = self.plan.readers(unit).iter().map(|reader| self.units[reader.index()].tail).max();
        own.or_else(|| Some(self.tail_after(self.plan[unit].parent()?))).unwrap_or_default()
    }

    /// How long a unit takes if it has the lab to itself.
    pub(super) fn span(&self, unit: UnitId, total: Resources, gpus: u64) -> Micros {
        let (each, tasks) = (self.estimates.per_task(unit).time, u64::from(self.tasks_left(unit)));
        if tasks <= 1 {
            return each;
        }
        let needs = self.needs(unit);
        let by_gpus = match needs.gpu {
            fanwave_plan::GpuNeed::Whole { count, .. } => gpus / u64::from(count),
            _ => u64::MAX,
        };
        let at_once = (total.millicores / needs.resources.millicores.max(1)).min(by_gpus).max(1);
        each.times(tasks.div_ceil(at_once) as f64)
    }

    pub(super) fn tasks_left(&self, unit: UnitId) -> u32 {
        let ended = self.items.get(&unit).map_or(0, |items| items.completed + items.failed);
        self.estimates.tasks(unit).saturating_sub(ended / self.plan[unit].settings.batch)
    }
}
