//! A scheduling pass: which ready task is offered a place next, and what one that fits nowhere reserves.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use fanwave_plan::{Importance, Micros};

use super::Core;
use super::groups::choose_for_group;
use crate::lab::{Candidates, Reservation};
use crate::place::{Ask, Gap, GpuQueue, Placer};
use crate::resolve::DemandId;
use crate::run::{Queued, Width};
use crate::{Effect, Lab, QueueId, Record, Run, TaskId, WorkerId};

/// How many workers are compared for one reservation. A larger lab is sampled.
const COMPARED: usize = 24;
/// How far behind a task that does not fit a shorter or smaller one is looked for.
const BACKFILL_DEPTH: usize = 200;
/// How many smaller tasks of one queue are tried in a pass.
const SMALLER_TRIED: u32 = 8;
/// A queue whose tasks differ in size is searched to its end once a tick for each so many of them.
const SEARCHED_PER_TICK: usize = 20_000;
/// How many of a unit's dependencies are asked where they ran.
const HOLDERS: usize = 4;

/// Whether a pass is due, and of what kind.
#[derive(Default)]
pub(super) struct Passes {
    count: u64,
    is_due: bool,
    ticks: usize,
    follows_tick: bool,
    is_paused: bool,
}

impl Passes {
    /// Something has happened that could let a task start.
    pub fn ask(&mut self) {
        self.is_due = true;
    }

    pub fn note_tick(&mut self) {
        self.ticks += 1;
        self.follows_tick = true;
    }

    /// For a copy of the core. Reservations name the pass that made them, so the count goes on.
    pub fn resumed(&self) -> Self {
        Self { count: self.count, is_due: true, ..Self::default() }
    }

    pub fn count(&self) -> u64 {
        self.count
    }
}

/// A queue's claim to the next turn within its run. The greatest goes first. Every pass makes one for
/// each queue, so it is kept small.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    urgent: bool,
    overdue: bool,
    rank: Micros,
    importance: Importance,
    /// Among equals the widest goes first, as it is the hardest to fit in later.
    width: Width,
    halvings: Reverse<u8>,
    task: Reverse<TaskId>,
    demand: DemandId,
    queue: u32,
    /// How many of the queue's tasks have found no place in this pass.
    misses: u32,
}

impl Turn {
    fn new(run: &Run, position: usize, entry: Queued, misses: u32, lab: &Lab) -> Self {
        let Queued { urgent, rank, importance, halvings, task, demand } = entry;
        let queue = run.queues().get(position);
        let width = if queue.is_exact() { queue.width() } else { Width::of(run.demand(demand)) };
        let overdue = misses == 0 && queue.is_overdue(lab);
        Self { urgent, overdue, rank, importance, width, halvings, task, demand, queue: position as u32, misses }
    }

    fn entry(&self) -> Queued {
        let Self { urgent, rank, importance, halvings, task, demand, .. } = *self;
        Queued { urgent, rank, importance, halvings, task, demand }
    }

    fn queue(&self) -> usize {
        self.queue as usize
    }

    fn is_head(&self) -> bool {
        self.misses == 0
    }
}

/// `heads` is the position of the queue that the task is at the head of.
pub(super) fn ask_of<'a>(run: &'a Run, task: TaskId, demand: DemandId, heads: Option<usize>, lab: &Lab) -> Ask<'a> {
    let queues = run.queues();
    let is_least = queues.position_of(demand).is_some_and(|position| queues.get(position).is_exact());
    let demand = run.demand(demand);
    let may_avoid = !is_least && lab.may_be_averse(demand);
    Ask {
        heads: heads.map(|position| QueueId { run: run.id(), position }),
        demand,
        is_least,
        most_aversion: may_avoid.then(|| (run.id(), lab.least_aversion(demand, run.id()))),
        estimate: run.estimate(task),
        overdue: heads.is_some_and(|position| queues.get(position).is_overdue(lab)),
        holders: Default::default(),
        bytes_held: Default::default(),
        recipe: None,
        only: None,
    }
}

/// The workers that made some of the task's inputs.
fn holders(run: &Run, task: TaskId, lab: &Lab) -> impl Iterator<Item = WorkerId> {
    let deps = run.plan()[task.unit].deps.iter().take(HOLDERS);
    deps.filter_map(|&dep| lab.id_of(&run.last_task(dep).placement.as_ref()?.worker))
}

fn ends_within(run: &Run, entry: &Queued, time: Micros) -> bool {
    let estimate = run.estimate(entry.task.0);
    estimate.known && estimate.time <= time
}

impl Core {
    /// Starts whatever can start. Call it when no more events are waiting.
    pub fn schedule(&mut self, now: Micros) {
        self.advance(now);
        while std::mem::take(&mut self.passes.is_due) {
            self.lab.rank();
            self.settle_produced();
            for run in (0..self.live.len()).rev() {
                self.settle(run);
            }
            self.lab.rank();
            if !self.passes.is_paused {
                self.place_all();
                self.tend_processes();
            }
            self.passes.follows_tick = false;
        }
    }

    /// While it is paused, runs go on to their ends as far as they can, and nothing starts.
    pub fn set_paused(&mut self, is_paused: bool) {
        if std::mem::replace(&mut self.passes.is_paused, is_paused) != is_paused {
            self.passes.ask();
        }
    }

    fn settle(&mut self, run: usize) {
        if self.live[run].is_recovering() {
            self.recover(run);
        }
        self.stop_unwanted(run);
        self.live[run].rerank_if_due(self.lab.total());
        self.admit_tasks(run);
        let live = &self.live[run];
        if !live.has_open_tasks() && !live.is_recovering() {
            self.record(run, self.now, Record::Finished);
            self.outbox.push(Effect::Sync);
            self.unreserve_all(run);
            let run = self.live.remove(run);
            self.moves.tally.forget_run(run.id());
            self.finished.insert(run.id(), run);
        }
    }

    /// A join's failure for the budget is recorded and not derived, so that an older journal replays as it ran.
    pub(super) fn admit_tasks(&mut self, run: usize) {
        while let Some(task) = self.live[run].join_over_budget() {
            self.record(run, self.now, Record::OverBudget { task });
        }
        let run = &mut self.live[run];
        for task in run.admit(&self.lab) {
            self.outbox.push(Effect::LookUp(run.id(), task));
        }
        for (unit, items) in run.take_questions() {
            self.outbox.push(Effect::Divide(run.id(), unit, items));
        }
    }

    pub(super) fn gpu_queues(&self) -> Vec<GpuQueue> {
        let mut queues = Vec::new();
        for run in self.live.iter().filter(|run| !run.is_held()) {
            for (position, queue, head) in run.queues().waiting() {
                if queue.width().wants_gpu() {
                    let demand = run.demand(head.demand);
                    let id = QueueId { run: run.id(), position };
                    queues.push(GpuQueue { id, demand: demand.clone(), waiting: run.waiting_in(position) });
                }
            }
        }
        queues
    }

    fn place_all(&mut self) {
        self.passes.count += 1;
        let mut hopeful = Vec::with_capacity(self.live.iter().map(|run| run.queues().waiting_count()).sum());
        for (index, run) in self.live.iter().enumerate().filter(|(_, run)| run.takes_turns()) {
            hopeful.extend(run.queues().waiting_positions().map(|queue| (index, queue)));
        }
        if !self.any_has_room(&mut hopeful) {
            return;
        }
        let mut gpu_queues = self.gpu_queues();
        let turns_of = |run: &Run| -> BinaryHeap<Turn> {
            let waiting = run.queues().waiting().filter(|_| run.takes_turns());
            let mut turns = Vec::with_capacity(run.queues().waiting_count());
            turns.extend(waiting.map(|(queue, _, head)| Turn::new(run, queue, head, 0, &self.lab)));
            turns.into()
        };
        let mut turns: Vec<_> = self.live.iter().map(turns_of).collect();
        while let Some(run) = self.next_run(&turns) {
            let turn = turns[run].pop().expect("the run has a turn");
            let next = match self.place(run, &turn, &mut gpu_queues) {
                Ok(()) => self.turn_after_start(run, &turn),
                Err(gap) => {
                    if turn.is_head() {
                        self.reserve(run, &turn);
                    }
                    self.turn_after_miss(run, &turn, gap)
                }
            };
            turns[run].extend(next);
            // Reservations only keep later tasks out, so the pass is over once none could start.
            if !self.any_has_room(&mut hopeful) {
                return;
            }
        }
    }

    fn turn_after_start(&mut self, run: usize, turn: &Turn) -> Option<Turn> {
        if !turn.task.0.part.items().is_empty() {
            // The unit's next batch takes the place of the one that has started.
            self.admit_tasks(run);
        }
        let live = &self.live[run];
        let queue = live.queues().get(turn.queue());
        let next = if turn.is_head() {
            queue.head()?
        } else {
            let mut behind = queue.tasks().range(..turn.entry()).rev().take(BACKFILL_DEPTH);
            *behind.find(|entry| !queue.is_exact() || ends_within(live, entry, Micros::NEVER))?
        };
        Some(Turn::new(live, turn.queue(), next, turn.misses, &self.lab))
    }

    /// The turn of a task further back in the queue that may fit where this one did not.
    fn turn_after_miss(&mut self, run: usize, turn: &Turn, Gap(gap): Gap) -> Option<Turn> {
        let queue = self.live[run].queues_mut().get_mut(turn.queue());
        let seeks_smaller = !queue.is_exact() && turn.misses < SMALLER_TRIED && queue.has_room(&self.lab);
        if gap.is_none() && !seeks_smaller {
            return None;
        }
        let live = &self.live[run];
        let queue = live.queues().get(turn.queue());
        let may_fit = |entry: &&Queued| {
            let demand = live.demand(entry.demand);
            let is_small_enough =
                || !demand.is_at_least(live.demand(turn.demand)) && queue.has_room_for(demand, &self.lab);
            gap.is_some_and(|gap| ends_within(live, entry, gap)) || (seeks_smaller && is_small_enough())
        };
        let is_due = self.passes.ticks.is_multiple_of(queue.tasks().len().div_ceil(SEARCHED_PER_TICK).max(1));
        let depth = if seeks_smaller && self.passes.follows_tick && is_due { usize::MAX } else { BACKFILL_DEPTH };
        let next = queue.tasks().range(..turn.entry()).rev().take(depth).find(may_fit)?;
        Some(Turn::new(live, turn.queue(), *next, turn.misses + 1, &self.lab))
    }

    /// Takes off the end of `queues` those that cannot start a task in this pass.
    fn any_has_room(&mut self, queues: &mut Vec<(usize, usize)>) -> bool {
        while let Some(&(run, queue)) = queues.last() {
            if self.live[run].queues_mut().get_mut(queue).has_room(&self.lab) {
                return true;
            }
            queues.pop();
        }
        false
    }

    /// Runs of equal priority share the lab: the one that holds the least goes next.
    fn next_run(&self, turns: &[BinaryHeap<Turn>]) -> Option<usize> {
        let waiting = turns.iter().zip(&self.live).enumerate().filter_map(|(index, (turns, run))| {
            let share = Reverse((run.queues().booked_millicores(), run.queues().last_started()));
            Some(((run.options().priority, turns.peek()?.overdue, share), index))
        });
        waiting.max().map(|(_, index)| index)
    }

    fn place(&mut self, run: usize, turn: &Turn, gpu_queues: &mut [GpuQueue]) -> Result<(), Gap> {
        let task = turn.task.0;
        let queue = self.live[run].queues_mut().get_mut(turn.queue());
        if !queue.has_room(&self.lab) {
            return Err(Gap(None));
        }
        let mut candidates = std::mem::take(queue.candidates_mut());
        let live = &self.live[run];
        let placer = Placer { lab: &self.lab, now: self.now, pass: self.passes.count, gpu_queues };
        let mut ask = ask_of(live, task, turn.demand, turn.is_head().then_some(turn.queue()), &self.lab);
        // Holders only break ties, and in a full lab one worker at a time has room.
        if candidates.maybe.ones().nth(1).is_some() {
            ask.holders = holders(live, task, &self.lab).collect();
            ask.bytes_held = self.bytes_held(live, task, &candidates);
            ask.recipe = live.recipe(task.unit);
        }
        let group = live.group_of(turn.entry());
        let choice = match group {
            Some(group) => choose_for_group(live, &placer, &mut candidates, ask, group, task),
            None => {
                let idle = self.choose_idle_process(live, task, &placer, &mut candidates, &mut ask);
                idle.map_or_else(|| placer.choose(&mut candidates, &ask), Ok).map(|choice| (choice, Vec::new()))
            }
        };
        let id = QueueId { run: live.id(), position: turn.queue() };
        *self.live[run].queues_mut().get_mut(turn.queue()).candidates_mut() = candidates;
        let (choice, others) = choice?;

        if let Some(queue) = gpu_queues.iter_mut().find(|queue| queue.id == id) {
            queue.waiting = queue.waiting.saturating_sub(1 + others.len());
            // What was kept for this task may now go to tasks that have had their turn.
            if queue.waiting < self.lab[choice.worker].spec().gpus.len() {
                self.passes.ask();
            }
        }
        if turn.is_head() {
            self.live[run].queues_mut().get_mut(turn.queue()).note_head_started();
            self.unreserve(run, turn.queue());
        }
        // A reservation that did not bind this task was made on expectations that no longer hold.
        self.lab[choice.worker].reservation.take_if(|reservation| reservation.pass != self.passes.count);
        for run in &mut self.live {
            run.queues_mut().count_overtaking(self.lab[choice.worker].rank as usize, choice.booking.resources);
        }
        let Some((key, grouping)) = group else {
            // A warm process serves only its own unit.
            let is_free = choice.booking.process.is_none();
            let task = if is_free { self.prefetched_in_place_of(run, turn.entry(), choice.worker) } else { task };
            self.start(run, task, choice, 0);
            return Ok(());
        };
        self.live[run].groups_mut().set_home(key, choice.worker);
        self.start(run, task, choice.clone(), if others.is_empty() { 0 } else { 1 + others.len() as u32 });
        others.into_iter().for_each(|other| self.start_along(run, other, grouping, &choice));
        Ok(())
    }

    /// How much of the task's large inputs each of the candidates has.
    fn bytes_held(&self, run: &Run, task: TaskId, candidates: &Candidates) -> BTreeMap<WorkerId, u64> {
        let mut held = BTreeMap::new();
        for blob in run.large_inputs(task.unit) {
            let holders = self
                .moves
                .copies
                .holders(blob)
                .filter(|(worker, _)| candidates.maybe.contains(self.lab[*worker].rank as usize));
            holders.for_each(|(worker, _)| *held.entry(worker).or_default() += blob.size);
        }
        held
    }

    fn holds(&self, worker: WorkerId, holder: QueueId) -> bool {
        self.lab[worker].reservation.as_ref().is_some_and(|held| held.holder == holder)
    }

    pub(super) fn unreserve_all(&mut self, run: usize) {
        (0..self.live[run].queues().len()).for_each(|queue| self.unreserve(run, queue));
    }

    fn unreserve(&mut self, run: usize, position: usize) {
        let holder = QueueId { run: self.live[run].id(), position };
        let reserved = self.live[run].queues_mut().get_mut(position).set_reserved(None);
        if let Some(worker) = reserved.filter(|&worker| self.holds(worker, holder)) {
            self.lab[worker].reservation = None;
            self.lab.gained_room(worker);
        }
    }

    /// Keeps for the head of a queue the worker where it will fit soonest.
    fn reserve(&mut self, run: usize, turn: &Turn) {
        let pass = self.passes.count;
        let holder = QueueId { run: self.live[run].id(), position: turn.queue() };
        let queue = self.live[run].queues().get(turn.queue());
        let demand = self.live[run].demand(turn.demand);
        let needs = &demand.needs;
        let can_wait_for = |worker: WorkerId| {
            let worker = &self.lab[worker];
            // One that is kept out by other people's load, or by anything but fanwave's attempts, holds nothing.
            worker.is_sound() && worker.fit(needs).is_err() && worker.fit_when_idle(needs).is_ok()
        };
        if let Some(worker) = queue.reserved().filter(|&worker| self.holds(worker, holder) && can_wait_for(worker)) {
            let held = self.lab[worker].reservation.as_mut().expect("it is held");
            held.pass = pass;
            if !queue.is_exact() {
                held.demand = demand.clone();
            }
            return;
        }
        let eligible = &queue.candidates().eligible;
        let workers = self.lab.len();
        let from = if workers > COMPARED { (pass as usize + turn.queue()).wrapping_mul(7919) % workers } else { 0 };
        let ranks = (from..workers).chain(0..from).filter(|&rank| eligible.contains(rank)).take(COMPARED);
        let unheld = |worker: &WorkerId| self.lab[*worker].reservation.as_ref().is_none_or(|held| held.pass != pass);
        let mut soonest: Option<(Micros, u32, WorkerId)> = None;
        for id in ranks.map(|rank| self.lab.at_rank(rank)).filter(unheld) {
            let worker = &self.lab[id];
            // No room opens there before its first attempt ends.
            let first_end = worker.booked_attempts.first().map(|booked| booked.expected_end);
            if soonest.zip(first_end).is_some_and(|((best, ..), first_end)| best < first_end) || !can_wait_for(id) {
                continue;
            }
            let own = worker.opening(needs, self.now).map(|(at, _)| (at, worker.rank, id));
            soonest = soonest.into_iter().chain(own).min();
        }
        let reservation = soonest.map(|(.., worker)| (worker, Reservation { holder, demand: demand.clone(), pass }));
        self.unreserve(run, turn.queue());
        if let Some((worker, reservation)) = reservation {
            self.lab[worker].reservation = Some(reservation);
            self.live[run].queues_mut().get_mut(turn.queue()).set_reserved(Some(worker));
        }
    }
}
