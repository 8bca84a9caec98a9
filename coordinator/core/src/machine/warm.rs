//! Warm processes. One that is busy is given its next task ahead of time, on the same booking. One that is
//! idle books nothing, and is told to leave once other work needs its memory or its device.

use fanwave_plan::{GpuNeed, Micros, Needs, UnitId};

use super::Core;
use super::processes::Process;
use crate::lab::Candidates;
use crate::place::{Ask, Choice, Placer};
use crate::{AttemptId, Booking, Effect, Part, Run, RunId, Shortage, Start, TaskId, WorkerId};

/// An idle process leaves after this long, unless items are on their way to it.
const IDLE_LIMIT: Micros = Micros::from_secs(60);
/// A task that is no longer than this loses little by waiting behind another.
const BRIEF: Micros = Micros::from_secs(1);

fn is_warm(run: &Run, task: TaskId) -> bool {
    matches!(task.part, Part::Batch { .. }) && run.plan()[task.unit].settings.warm
}

/// Stands for a process's start, which has its unit's inputs and none of the items.
pub(super) fn start_of(unit: UnitId) -> TaskId {
    TaskId::new(unit, Part::Batch { first: 0, count: 0 })
}

impl Core {
    pub(crate) fn process_of(&self, attempt: AttemptId) -> Option<AttemptId> {
        self.processes.serving(attempt)
    }

    /// Whether the attempt waits for its warm process to finish the one before.
    pub fn is_lined_up(&self, attempt: AttemptId) -> bool {
        let process = self.process_of(attempt).and_then(|id| self.processes.get(id));
        process.is_some_and(|process| process.in_hand() != Some(attempt))
    }

    /// They book nothing, and still hold their memory and their devices.
    pub fn idle_processes(&self, worker: WorkerId) -> impl Iterator<Item = (RunId, UnitId, &Booking)> {
        self.processes.idle_on(worker).map(|(_, process)| (process.run, process.unit, &process.booking))
    }

    /// A place with an idle process of the task's unit, if there is one.
    pub(super) fn choose_idle_process(
        &self,
        run: &Run,
        task: TaskId,
        placer: &Placer<'_>,
        candidates: &mut Candidates,
        ask: &mut Ask<'_>,
    ) -> Option<Choice> {
        if !is_warm(run, task) {
            return None;
        }
        let mut own = self.processes.idle().filter(|(_, process)| (process.run, process.unit) == (run.id(), task.unit));
        let choice = own.find_map(|(_, process)| {
            ask.only = Some(process.worker);
            let choice = placer.choose(candidates, ask).ok()?;
            // A task that has run out of memory asks for more than the process was started with.
            (choice.booking.resources == process.booking.resources)
                .then(|| Choice { booking: process.booking.clone(), ..choice })
        });
        ask.only = None;
        choice
    }

    /// The booking that a queued task starts with, once the idle processes in its way have been told to leave.
    pub(super) fn claim_room(&mut self, run: usize, task: TaskId, worker: WorkerId, mut booking: Booking) -> Booking {
        if booking.process.is_some() || booking.rides_along {
            return booking;
        }
        if self.processes.idle_on(worker).next().is_some() {
            let needs = self.live[run].needs_of_task(task).clone();
            if let Some(beside) = self.displace_for(worker, &needs) {
                booking.gpus = beside.gpus;
            }
        }
        booking.process = is_warm(&self.live[run], task).then(|| self.running.new_id());
        booking
    }

    fn booking_beside_idle(&self, worker: WorkerId, needs: &Needs) -> Result<Booking, Shortage> {
        self.lab[worker].booking_beside(self.processes.idle_on(worker).map(|(_, process)| &process.booking), needs)
    }

    fn displace_for(&mut self, worker: WorkerId, needs: &Needs) -> Option<Booking> {
        loop {
            let shortage = match self.booking_beside_idle(worker, needs) {
                Ok(booking) => return Some(booking),
                Err(shortage) => shortage,
            };
            let holds_it = |booking: &Booking| match shortage {
                Shortage::Gpu => !booking.gpus.is_empty(),
                Shortage::Ram => booking.resources.ram_bytes > 0,
                Shortage::Disk => booking.resources.disk_bytes > 0,
                Shortage::Cpu | Shortage::Runner => true,
            };
            let (id, _) = self.processes.idle_on(worker).find(|(_, process)| holds_it(&process.booking))?;
            self.dismiss(id);
        }
    }

    fn dismiss(&mut self, id: AttemptId) {
        let process = self.processes.remove_idle(id);
        self.outbox.push(Effect::Stop(process.worker, id));
    }

    /// A worker ends its idle processes when its connection ends.
    pub(super) fn forget_idle_processes(&mut self, worker: WorkerId) {
        for id in self.processes.idle_on(worker).map(|(id, _)| id).collect::<Vec<_>>() {
            self.processes.remove_idle(id);
        }
    }

    /// Call once an attempt of the process has been unbooked.
    pub(super) fn leave_process(&mut self, worker: WorkerId, process: AttemptId, attempt: AttemptId) {
        if self.processes.get(process).is_none_or(|known| known.worker != worker) {
            // It is from an earlier boot, and none of its attempts has been adopted so far.
            if !self.lab[worker].attempts().any(|(_, booking)| booking.process == Some(process)) {
                self.outbox.push(Effect::Stop(worker, process));
            }
            return;
        }
        let next = self.processes.take_back(process, attempt, self.now).and_then(|next| self.running.get_mut(next));
        if let Some(next) = next
            && let Some(run) = self.live.iter_mut().find(|run| run.id() == next.run)
        {
            next.started = self.now;
            run.note_begun(next.task, self.now - run.submitted_at());
        }
    }

    /// Call after each pass, so that free room is used before a task is made to wait behind another.
    pub(super) fn tend_processes(&mut self) {
        for id in self.processes.unfollowed() {
            self.line_up(id);
        }
        for run in 0..self.live.len() {
            if self.live[run].is_held() {
                continue;
            }
            for unit in self.live[run].take_units_to_warm_up() {
                self.warm_up(run, unit);
            }
        }
        let needless = self.processes.idle().filter(|(_, process)| !self.is_worth_keeping(process));
        needless.map(|(id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| self.dismiss(id));
    }

    fn is_worth_keeping(&self, process: &Process) -> bool {
        let Some(run) = self.position(process.run).map(|run| &self.live[run]) else { return false };
        let source = run.plan().stream_of(process.unit).and_then(|stream| run.items(stream.source));
        let has_items_coming = source.is_some_and(|items| items.running > 0);
        let has_more = run.is_growing(process.unit) || run.items(process.unit).is_some_and(|items| items.waiting() > 0);
        self.lab[process.worker].takes_work()
            && !run.is_held()
            && run.wants_unit(process.unit)
            && has_more
            && (has_items_coming || self.now - process.since() < IDLE_LIMIT)
    }

    /// Starts the task that the process will take next, so that it is staged meanwhile.
    fn line_up(&mut self, id: AttemptId) {
        let process = self.processes.get(id).expect("it is busy");
        let run = self.position(process.run).expect("a run outlives its attempts");
        let Some(task) = self.live[run].next_queued_batch(process.unit).map(|entry| entry.task.0) else { return };
        if self.may_go_on(process, &self.live[run], task) {
            let choice = Choice { worker: process.worker, runner_up: None, booking: process.booking.clone() };
            self.start(run, task, choice, 0);
            self.admit_tasks(run);
            self.passes.ask();
        }
    }

    /// Whether the process keeps its booking for `task`. Otherwise the next pass decides who gets that.
    fn may_go_on(&self, process: &Process, run: &Run, task: TaskId) -> bool {
        let worker = &self.lab[process.worker];
        let estimate = run.estimate(task);
        let is_stopping = process.in_hand().and_then(|id| self.running.get(id)).is_none_or(|attempt| attempt.stopping);
        let is_closing = worker.load.open_for.is_some_and(|left| left < estimate.time.times(3.0));
        if is_stopping || is_closing || !run.takes_turns() || run.starts_once(task) || !worker.is_sound() {
            return false;
        }
        let is_more_pressing = |other: &Run| {
            other.options().priority > run.options().priority && !other.is_held() && other.first_queued().is_some()
        };
        let is_outranked = run.first_queued().is_some_and(|first| first.id.unit != task.unit);
        let is_due_elsewhere = process.has_had_its_turn(self.now)
            || self.live.iter().any(is_more_pressing)
            || (is_outranked && !process.can_be_displaced());
        // The last few long tasks go to whichever process is free first.
        let waiting = run.items(task.unit).map_or(0, |items| items.waiting()) / run.plan()[task.unit].settings.batch;
        let can_wait = (estimate.known && estimate.time <= BRIEF) || waiting as usize > self.processes.len();
        can_wait && !is_due_elsewhere
    }

    /// Starts a process on each device that is free, or just one if the unit takes no GPU.
    fn warm_up(&mut self, run: usize, unit: UnitId) {
        let live = &self.live[run];
        let run = live.id();
        let demand = live.demand_of_unit(unit).clone();
        let wanted = if demand.needs.gpu == GpuNeed::None { 1 } else { live.estimates().tasks(unit) as usize };
        let workers = (0..self.lab.len()).map(|rank| self.lab.at_rank(rank));
        let able =
            workers.filter(|&worker| self.lab[worker].is_sound() && demand.check(self.lab[worker].spec()).is_ok());
        let places = able.flat_map(|worker| std::iter::repeat_n(worker, self.lab[worker].spec().gpus.len().max(1)));
        let mut started = 0;
        for worker in places.collect::<Vec<_>>() {
            let Some(mut booking) = self.booking_beside_idle(worker, &demand.needs).ok().filter(|_| started < wanted)
            else {
                continue;
            };
            let id = self.running.new_id();
            booking.process = Some(id);
            self.processes.add(id, Process::new(worker, run, unit, booking.clone(), self.now));
            self.outbox.push(Effect::WarmUp(Start::ahead(worker, id, run, start_of(unit), booking)));
            started += 1;
        }
    }
}
