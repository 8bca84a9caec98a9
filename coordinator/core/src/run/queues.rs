//! Ready tasks, queued by what they demand. If nothing has room for a queue's least demand, none of
//! its tasks is looked at.
//!
//! A run's first distinct demands each get a queue. Later ones share queues with those of about
//! their size, so a pass costs no more when every unit states its own amounts.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use fanwave_plan::{Importance, Micros};
use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use crate::lab::{Candidates, Demand};
use crate::resolve::DemandId;
use crate::{AttemptId, Lab, RunId, TaskId, WorkerId};

const EXACT_QUEUES: usize = 64;
/// A task goes first once smaller ones have filled the whole lab this many times ahead of it.
const OVERTAKINGS: u64 = 4;

/// The greatest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Queued {
    pub urgent: bool,
    pub rank: Micros,
    pub importance: Importance,
    /// Whole batches go before halves, so that halving knows whether the command works at all.
    pub halvings: Reverse<u8>,
    pub task: Reverse<TaskId>,
    pub demand: DemandId,
}

/// How hard a demand is to fit in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Width {
    gpus: u32,
    millicores: u32,
    ram_bytes: u64,
}

impl Width {
    pub fn of(demand: &Demand) -> Self {
        let needs = &demand.needs;
        let millicores = needs.resources.millicores.try_into().unwrap_or(u32::MAX);
        Self { gpus: needs.gpu.devices(), millicores, ram_bytes: needs.resources.ram_bytes }
    }

    pub fn wants_gpu(self) -> bool {
        self.gpus > 0
    }
}

#[derive(Clone)]
pub(crate) struct Queue {
    run: RunId,
    /// No task here asks for less.
    least: Arc<Demand>,
    width: Width,
    /// No task here asks for more.
    is_exact: bool,
    tasks: BTreeSet<Queued>,
    /// The greatest of `tasks`, kept at hand as every pass looks at it.
    head: Option<Queued>,
    candidates: Candidates,
    reserved: Option<WorkerId>,
    /// Millicores of smaller tasks that have started since one of this queue did.
    overtaken_by: u64,
}

impl Queue {
    pub fn least(&self) -> &Arc<Demand> {
        &self.least
    }

    /// That of the least demand.
    pub fn width(&self) -> Width {
        self.width
    }

    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    pub fn head(&self) -> Option<Queued> {
        self.head
    }

    pub fn tasks(&self) -> &BTreeSet<Queued> {
        &self.tasks
    }

    /// Whether a task waits here and some worker has room for the least demand. Drops the full
    /// workers that it comes across, so in a full lab it costs next to nothing.
    pub fn has_room(&mut self, lab: &Lab) -> bool {
        let needs = &self.least.needs;
        if self.head.is_none() || needs.runner.as_ref().is_some_and(|name| lab.paused_by(name).is_some()) {
            return false;
        }
        lab.refresh(&mut self.candidates, &self.least, self.is_exact.then_some(self.run));
        if self.candidates.exhausted {
            return false;
        }
        while let Some(rank) = self.candidates.maybe.minimum() {
            if lab[lab.at_rank(rank)].fit(needs).is_ok() {
                return true;
            }
            self.candidates.maybe.remove(rank);
        }
        self.candidates.exhausted = true;
        false
    }

    /// Whether a worker that has room for the least demand has room for this one.
    pub fn has_room_for(&self, demand: &Demand, lab: &Lab) -> bool {
        self.candidates.maybe.ones().any(|rank| lab[lab.at_rank(rank)].fit(&demand.needs).is_ok())
    }

    pub fn candidates(&self) -> &Candidates {
        &self.candidates
    }

    pub fn candidates_mut(&mut self) -> &mut Candidates {
        &mut self.candidates
    }

    pub fn reserved(&self) -> Option<WorkerId> {
        self.reserved
    }

    /// Returns the worker that it had reserved.
    pub fn set_reserved(&mut self, worker: Option<WorkerId>) -> Option<WorkerId> {
        std::mem::replace(&mut self.reserved, worker)
    }

    pub fn is_overdue(&self, lab: &Lab) -> bool {
        self.overtaken_by > OVERTAKINGS * lab.total().resources.millicores
    }

    pub fn note_head_started(&mut self) {
        self.overtaken_by = 0;
    }
}

#[derive(Clone, Default)]
pub(crate) struct Queues {
    all: Vec<Queue>,
    by_demand: HashMap<DemandId, usize>,
    by_rounded_demand: HashMap<Arc<Demand>, usize>,
    /// The positions of the queues that have tasks.
    waiting: FixedBitSet,
    /// The run's share of the lab, which decides its turn among runs.
    booked_millicores: u64,
    last_started: AttemptId,
}

impl Queues {
    fn add(&mut self, run: RunId, least: Arc<Demand>, is_exact: bool) -> usize {
        let (tasks, candidates) = Default::default();
        self.all.push(Queue {
            run,
            width: Width::of(&least),
            least,
            is_exact,
            tasks,
            head: None,
            candidates,
            reserved: None,
            overtaken_by: 0,
        });
        self.waiting.grow(self.all.len());
        self.all.len() - 1
    }

    fn position_for(&mut self, run: RunId, id: DemandId, demand: &Arc<Demand>) -> usize {
        if let Some(&position) = self.by_demand.get(&id) {
            return position;
        }

        let position = if self.all.len() < EXACT_QUEUES {
            self.add(run, demand.clone(), true)
        } else {
            let rounded = Arc::new(demand.rounded_down());
            let known = self.by_rounded_demand.get(&rounded).copied();
            let position = known.unwrap_or_else(|| self.add(run, rounded.clone(), false));
            self.by_rounded_demand.insert(rounded, position);
            position
        };
        self.by_demand.insert(id, position);
        position
    }

    pub(super) fn insert(&mut self, run: RunId, entry: Queued, demand: &Arc<Demand>) {
        let position = self.position_for(run, entry.demand, demand);
        let queue = &mut self.all[position];
        queue.tasks.insert(entry);
        queue.head = queue.head.max(Some(entry));
        self.waiting.insert(position);
    }

    pub(super) fn remove(&mut self, entry: &Queued) {
        let position = self.by_demand[&entry.demand];
        let queue = &mut self.all[position];
        queue.tasks.remove(entry);
        queue.head = queue.tasks.last().copied();
        self.waiting.set(position, queue.head.is_some());
    }

    /// Orders every queue again, after ranks have changed.
    pub(super) fn reorder(&mut self, rank_of: impl Fn(TaskId) -> Micros) {
        for position in self.waiting.ones() {
            let queue = &mut self.all[position];
            queue.tasks = queue.tasks.iter().map(|entry| Queued { rank: rank_of(entry.task.0), ..*entry }).collect();
            queue.head = queue.tasks.last().copied();
        }
    }

    pub fn position_of(&self, demand: DemandId) -> Option<usize> {
        self.by_demand.get(&demand).copied()
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, position: usize) -> &Queue {
        &self.all[position]
    }

    pub fn get_mut(&mut self, position: usize) -> &mut Queue {
        &mut self.all[position]
    }

    pub fn waiting_count(&self) -> usize {
        self.waiting.count_ones(..)
    }

    pub fn waiting_positions(&self) -> impl Iterator<Item = usize> {
        self.waiting.ones()
    }

    /// Each queue that has tasks, with its position and its head.
    pub fn waiting(&self) -> impl Iterator<Item = (usize, &Queue, Queued)> {
        self.waiting.ones().filter_map(|position| Some((position, &self.all[position], self.all[position].head?)))
    }

    /// Notes that a task of any run has booked `taken` on the worker of this rank.
    pub fn count_overtaking(&mut self, rank: usize, taken: fanwave_plan::Resources) {
        for position in self.waiting.ones() {
            let queue = &mut self.all[position];
            let wider = queue.least.needs.resources;
            if taken.fits_in(wider) && taken != wider && queue.candidates.eligible.contains(rank) {
                queue.overtaken_by += taken.millicores;
            }
        }
    }

    pub fn note_booked(&mut self, attempt: AttemptId, millicores: u64) {
        self.booked_millicores += millicores;
        self.last_started = attempt;
    }

    pub fn note_unbooked(&mut self, millicores: u64) {
        self.booked_millicores -= millicores;
    }

    pub fn booked_millicores(&self) -> u64 {
        self.booked_millicores
    }

    pub fn last_started(&self) -> AttemptId {
        self.last_started
    }
}
