//! A scheduling pass: which ready task is offered a place next, and what one that fits nowhere reserves.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fanwave_plan::{GpuNeed, Importance, Micros, Resources};

use crate::lab::Reservation;
use crate::place::{Ask, Gap, GpuQueue, Placer};
use crate::run::{Class, Queued, Slot};
use crate::{Core, Effect, Lab, Record, Run, RunId, WorkerId};

/// A task goes first once smaller ones have filled the whole lab this many times ahead of it.
const OVERTAKINGS: u64 = 4;

/// How many workers are compared for one reservation. A larger lab is sampled.
const COMPARED: usize = 24;

/// How far behind a task that is too long for a gap a shorter one is looked for.
const BACKFILL_DEPTH: usize = 200;

/// How many of a unit's dependencies are asked where they ran.
const HOLDERS: usize = 4;

/// A queue's claim to the next turn within its run. The greatest goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    urgent: bool,
    overdue: bool,
    rank: Micros,
    importance: Importance,
    /// Among equals the widest goes first, as it is the hardest to fit in later.
    width: (u32, u64, u64),
    slot: Reverse<Slot>,
    class: usize,
    /// Otherwise it is a shorter task from further back, which may fit where the head would not.
    is_head: bool,
}

impl Turn {
    fn of(index: usize, class: &Class, lab: &Lab) -> Option<Self> {
        let Queued { urgent, rank, importance, slot } = *class.queue.last()?;
        let needs = &class.demand.needs;
        let width = (needs.gpu.devices(), needs.resources.millicores, needs.resources.ram_bytes);
        Some(Self {
            urgent,
            overdue: is_overdue(class, lab),
            rank,
            importance,
            width,
            slot,
            class: index,
            is_head: true,
        })
    }

    /// The turn of the next task in the same queue that would end `within` this time.
    fn of_shorter(self, run: &Run, within: Micros) -> Option<Self> {
        let own = Queued { urgent: self.urgent, rank: self.rank, importance: self.importance, slot: self.slot };
        let is_short = |entry: &&Queued| {
            let estimate = run.estimate(run.tasks[entry.slot.0 as usize].id);
            estimate.known && estimate.time <= within
        };
        let &Queued { urgent, rank, importance, slot } =
            run.classes[self.class].queue.range(..own).rev().take(BACKFILL_DEPTH).find(is_short)?;
        Some(Self { urgent, overdue: false, rank, importance, slot, is_head: false, ..self })
    }
}

fn is_overdue(class: &Class, lab: &Lab) -> bool {
    class.overtaken_by > OVERTAKINGS * lab.total().0.millicores
}

impl Run {
    pub(crate) fn ask(&self, class: usize, slot: Slot, is_head: bool, lab: &Lab) -> Ask<'_> {
        let task = self.tasks[slot as usize].id;
        Ask {
            heads: is_head.then_some((self.id, class)),
            demand: &self.classes[class].demand,
            estimate: self.estimate(task),
            overdue: is_head && is_overdue(&self.classes[class], lab),
            holders: Default::default(),
            only: None,
        }
    }

    fn holders(&self, slot: Slot, lab: &Lab) -> impl Iterator<Item = WorkerId> {
        let deps = self.plan[self.tasks[slot as usize].id.unit].deps.iter().take(HOLDERS);
        deps.filter_map(|&dep| lab.id_of(&self.last_task(dep).placement.as_ref()?.worker))
    }
}

impl Core {
    /// Starts whatever can start. Call it when no more events are waiting.
    pub fn schedule(&mut self, now: Micros) {
        self.advance(now);
        while std::mem::take(&mut self.stirred) {
            self.lab.rank();
            for run in (0..self.live.len()).rev() {
                self.settle(run);
            }
            self.lab.rank();
            if !self.is_paused {
                self.place_all();
            }
        }
    }

    /// While it is paused, runs go on to their ends as far as they can, and nothing starts.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.stirred |= std::mem::replace(&mut self.is_paused, is_paused) != is_paused;
    }

    fn settle(&mut self, run: usize) {
        if self.live[run].recovering {
            self.recover(run);
        }
        self.stop_unwanted(run);
        let live = &mut self.live[run];
        if live.estimates.are_due_for_ranking(live.tasks.len()) {
            if live.estimates.were_misjudged() {
                // The order that was searched for assumed other times.
                live.ranks = Vec::new();
            }
            live.rerank(self.lab.total());
        }
        self.admit_tasks(run);
        let live = &self.live[run];
        if live.open == 0 && !live.recovering {
            self.record(run, self.now, Record::Finished);
            self.effects.push(Effect::Sync);
            (0..self.live[run].classes.len()).for_each(|class| self.unreserve(run, class));
            let run = self.live.remove(run);
            self.finished.insert(run.id, run);
        }
    }

    pub(crate) fn gpu_queue(&self) -> GpuQueue {
        let classes = self.live.iter().flat_map(|run| &run.classes);
        let waiting = classes.filter(|class| class.demand.needs.gpu != GpuNeed::None && !class.queue.is_empty());
        waiting.map(|class| (class.demand.clone(), class.queue.len())).collect()
    }

    fn place_all(&mut self) {
        self.pass += 1;
        let classes = |(index, run): (usize, &Run)| {
            (0..if run.recovering { 0 } else { run.classes.len() }).map(move |class| (index, class))
        };
        let mut hopeful: Vec<(usize, usize)> = self.live.iter().enumerate().flat_map(classes).collect();
        if !self.any_has_room(&mut hopeful) {
            return;
        }
        let mut gpu_queue = self.gpu_queue();
        let turns_of = |run: &Run| -> BinaryHeap<Turn> {
            let classes = run.classes.iter().enumerate().filter(|_| !run.recovering);
            let mut turns = Vec::with_capacity(run.classes.len());
            turns.extend(classes.filter_map(|(index, class)| Turn::of(index, class, &self.lab)));
            turns.into()
        };
        let mut turns: Vec<_> = self.live.iter().map(turns_of).collect();
        while let Some(run) = self.next_run(&turns) {
            let turn = turns[run].pop().expect("the run has a turn");
            let next = match self.place(run, &turn, &mut gpu_queue) {
                Ok(()) if turn.is_head => Turn::of(turn.class, &self.live[run].classes[turn.class], &self.lab),
                Ok(()) => turn.of_shorter(&self.live[run], Micros::NEVER),
                Err(Gap(longest)) => {
                    if turn.is_head {
                        self.reserve(run, turn.class);
                    }
                    longest.and_then(|within| turn.of_shorter(&self.live[run], within))
                }
            };
            turns[run].extend(next);
            // Reservations only keep later tasks out, so the pass is over once none could start.
            if !self.any_has_room(&mut hopeful) {
                return;
            }
        }
    }

    /// Takes off the end of `classes` those that cannot start a task in this pass.
    fn any_has_room(&mut self, classes: &mut Vec<(usize, usize)>) -> bool {
        while classes.pop_if(|&mut (run, class)| !self.live[run].classes[class].has_room(&self.lab)).is_some() {}
        !classes.is_empty()
    }

    /// Runs of equal priority share the lab: the one that holds the least goes next.
    fn next_run(&self, turns: &[BinaryHeap<Turn>]) -> Option<usize> {
        let waiting = turns.iter().zip(&self.live).enumerate().filter_map(|(index, (turns, run))| {
            let waited = Reverse(run.last_started);
            Some(((run.options.priority, turns.peek()?.overdue, Reverse(run.booked_millicores), waited), index))
        });
        waiting.max().map(|(_, index)| index)
    }

    fn place(&mut self, run: usize, turn: &Turn, gpu_queue: &mut GpuQueue) -> Result<(), Gap> {
        let (class, slot) = (turn.class, turn.slot.0);
        if !self.live[run].classes[class].has_room(&self.lab) {
            return Err(Gap(None));
        }
        let placer = Placer { lab: &self.lab, now: self.now, pass: self.pass, gpu_queue };
        let mut candidates = std::mem::take(&mut self.live[run].classes[class].candidates);
        let mut ask = self.live[run].ask(class, slot, turn.is_head, &self.lab);
        // Holders only break ties, and in a full lab one worker at a time has room.
        if candidates.maybe.ones().nth(1).is_some() {
            ask.holders = self.live[run].holders(slot, &self.lab).collect();
        }
        let group = self.live[run].group_of(class, slot);
        let choice = match group {
            Some(group) => self.live[run].choose_for_group(&placer, &mut candidates, ask, group, slot),
            None => placer.choose(&mut candidates, &ask).map(|choice| (choice, Vec::new())),
        };
        let taken = &mut self.live[run].classes[class];
        taken.candidates = candidates;
        let (choice, others) = choice?;
        if let Some((_, waiting)) =
            gpu_queue.iter_mut().find(|(demand, _)| std::sync::Arc::ptr_eq(demand, &taken.demand))
        {
            *waiting = waiting.saturating_sub(1 + others.len());
            // What was kept for this task may now go to tasks that have had their turn.
            self.stirred |= *waiting < self.lab[choice.worker].spec().gpus.len();
        }
        if turn.is_head {
            taken.overtaken_by = 0;
            self.unreserve(run, class);
        }
        // A reservation that did not bind this task was made on expectations that no longer hold.
        self.lab[choice.worker].reservation.take_if(|reservation| reservation.pass != self.pass);
        self.count_overtaking(choice.worker, choice.booking.resources);
        self.live[run].last_started = self.next_attempt;
        let Some(group) = group else {
            self.start(run, slot, choice, 0);
            return Ok(());
        };
        self.live[run].settle_home(group.0, choice.worker);
        self.start(run, slot, choice.clone(), if others.is_empty() { 0 } else { 1 + others.len() as u32 });
        others.into_iter().for_each(|other| self.start_along(run, other, group, &choice));
        Ok(())
    }

    fn count_overtaking(&mut self, worker: WorkerId, by: Resources) {
        let rank = self.lab[worker].rank as usize;
        for class in self.live.iter_mut().flat_map(|run| &mut run.classes).filter(|class| !class.queue.is_empty()) {
            let wider = class.demand.needs.resources;
            if by.fits_in(wider) && by != wider && class.candidates.eligible.contains(rank) {
                class.overtaken_by += by.millicores;
            }
        }
    }

    fn holds(&self, worker: WorkerId, holder: (RunId, usize)) -> bool {
        self.lab[worker].reservation.as_ref().is_some_and(|held| (held.run, held.class) == holder)
    }

    fn unreserve(&mut self, run: usize, class: usize) {
        let reserved = self.live[run].classes[class].reserved.take();
        if let Some(worker) = reserved.filter(|&worker| self.holds(worker, (self.live[run].id, class))) {
            self.lab[worker].reservation = None;
            self.lab.gained_room(worker);
        }
    }

    /// Keeps for the head of a class the worker where it will fit soonest.
    fn reserve(&mut self, run: usize, class: usize) {
        let (id, waiting) = (self.live[run].id, &self.live[run].classes[class]);
        let needs = &waiting.demand.needs;
        let can_wait_for = |worker: WorkerId| {
            let worker = &self.lab[worker];
            // One that is kept out by other people's load, or by anything but fanwave's attempts, holds nothing.
            worker.is_sound() && worker.fit(needs).is_err() && worker.fit_when_idle(needs).is_ok()
        };
        if let Some(worker) = waiting.reserved.filter(|&worker| self.holds(worker, (id, class)) && can_wait_for(worker))
        {
            self.lab[worker].reservation.as_mut().expect("it is held").pass = self.pass;
            return;
        }
        let eligible = &waiting.candidates.eligible;
        let from = if self.lab.len() > COMPARED {
            (self.pass as usize + class).wrapping_mul(7919) % self.lab.len()
        } else {
            0
        };
        let ranks = (from..self.lab.len()).chain(0..from).filter(|&rank| eligible.contains(rank)).take(COMPARED);
        let unheld =
            |worker: &WorkerId| self.lab[*worker].reservation.as_ref().is_none_or(|held| held.pass != self.pass);
        let mut soonest: Option<(Micros, u32, WorkerId)> = None;
        for id in ranks.map(|rank| self.lab.at_rank(rank)).filter(unheld) {
            let worker = &self.lab[id];
            // No room opens there before its first attempt ends.
            let first_end = worker.tenants.first().map(|tenant| tenant.expected_end);
            if soonest.zip(first_end).is_some_and(|((best, ..), first_end)| best < first_end) || !can_wait_for(id) {
                continue;
            }
            let own = worker.opening(needs, self.now).map(|(at, _)| (at, worker.rank, id));
            soonest = soonest.into_iter().chain(own).min();
        }
        let demand = waiting.demand.clone();
        self.unreserve(run, class);
        if let Some((.., worker)) = soonest {
            self.lab[worker].reservation = Some(Reservation { run: id, class, demand, pass: self.pass });
            self.live[run].classes[class].reserved = Some(worker);
        }
    }
}
