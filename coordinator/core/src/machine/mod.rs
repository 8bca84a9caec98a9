//! The state machine's state, and the one function that every event comes in by.

mod attempts;
mod backups;
mod blame;
mod borrowing;
mod copy;
mod ending;
mod groups;
mod holdings;
mod invariants;
mod membership;
mod outbox;
mod prefetch;
mod processes;
mod produced;
mod queueing;
mod recovery;
mod routing;
mod running;
mod schedule;
mod steering;
mod warm;
mod why;

use std::collections::{BTreeMap, BTreeSet};

use fanwave_plan::{Micros, UnitId};
use foldhash::HashMap;

pub use holdings::Whereabouts;
pub use routing::{Direction, Fetcher, Wish};
pub use running::Attempt;
pub use why::Scarcity;

use crate::moves::Moves;
use crate::{
    AttemptId, Call, Effect, Entry, Event, Grant, Lab, Record, Reuse, Run, RunId, RunState, TaskId, TaskState, Wait,
    WorkerId,
};
use outbox::{Deferred, Outbox};

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// How long a silent worker keeps its attempts.
    pub lease: Micros,
}

impl Config {
    /// How long either end waits for a word before it gives up on a connection.
    pub fn patience(self) -> Micros {
        self.lease.times(0.5).clamp(Micros::from_millis(1500), Micros::from_secs(10))
    }
}

impl Default for Config {
    fn default() -> Self {
        Self { lease: Micros::from_secs(30) }
    }
}

/// Why an event was turned down, in words for the person who caused it.
#[derive(Clone, Debug, PartialEq)]
pub struct Refused(pub String);

pub struct Core {
    config: Config,
    now: Micros,
    last_tick: Micros,
    /// When a worker whose lease had ended last came back.
    last_return: Option<Micros>,
    lab: Lab,
    /// Runs in progress, oldest first.
    live: Vec<Run>,
    finished: HashMap<RunId, Run>,
    running: running::Running,
    /// Attempts of an earlier boot that wait for their run's recovery.
    claimed: BTreeMap<(AttemptId, WorkerId), recovery::Claimed>,
    /// The claimed tasks that count as running meanwhile.
    presumed: Vec<(RunId, TaskId)>,
    produced: produced::Produced,
    moves: Moves,
    prefetches: prefetch::Prefetches,
    processes: processes::Processes,
    /// Cancelled while they run, and dropped once their attempts have ended.
    cancelled_items: BTreeSet<(RunId, UnitId, u32)>,
    outbox: Outbox,
    passes: schedule::Passes,
}

impl Core {
    /// See [`AttemptId::first_of_boot`].
    pub fn new(config: Config, first_attempt: AttemptId, now: Micros) -> Self {
        Self {
            config,
            now,
            last_tick: now,
            last_return: None,
            lab: Lab::default(),
            live: Vec::new(),
            finished: HashMap::default(),
            running: running::Running::new(first_attempt),
            claimed: BTreeMap::new(),
            presumed: Vec::new(),
            produced: Default::default(),
            moves: Moves::default(),
            prefetches: Default::default(),
            processes: Default::default(),
            cancelled_items: BTreeSet::new(),
            outbox: Outbox::default(),
            passes: Default::default(),
        }
    }

    /// Takes in one event. Nothing is placed until [`Core::schedule`].
    pub fn handle(&mut self, now: Micros, event: Event) -> Result<(), Refused> {
        self.advance(now);
        if !matches!(event, Event::Heard(..) | Event::Progressed(..) | Event::Synced(_)) {
            self.passes.ask();
        }
        match event {
            Event::Submitted(run) => self.live.push(*run),
            Event::Cancel(run) => self.cancel(run)?,
            Event::Hold(run, hold) => self.hold(run, hold)?,
            Event::Prioritise(run, priority) => self.prioritise(run, priority)?,
            Event::Approve(run, unit) => self.approve(run, unit)?,
            Event::Answer(run, unit, text) => self.answer(run, unit, text)?,
            Event::LookedUp(run, task, reuse) => self.looked_up(run, task, reuse),
            Event::CancelItem(run, unit, item) => self.cancel_item(run, unit, item)?,
            Event::Divided(run, unit, division) => self.divided(run, unit, division),
            Event::Progressed(worker, attempt, progress) => self.progressed(worker, attempt, progress),
            Event::Checkpointed(attempt, archive) => self.checkpointed(attempt, archive)?,
            Event::Hello(hello) => self.hello(*hello)?,
            Event::Heard(worker, load) => self.heard(worker, load),
            Event::Remeasured(worker, spec) => self.remeasured(worker, spec),
            Event::Finished(worker, attempt, report) => self.finished(worker, attempt, report),
            Event::Holds(worker, holdings) => self.holds_blobs(worker, holdings),
            Event::TransferEnded(worker, id, fault) => self.transfer_ended(worker, id, fault),
            Event::InStore(blobs) => self.in_store(blobs),
            Event::Disconnected(worker) => self.disconnected(worker),
            Event::Left(worker) => self.left(worker),
            Event::Drain { worker, now } => self.drain(worker, now),
            Event::Resume(worker) => self.resume(worker),
            Event::Forget(worker) => self.forget(worker)?,
            Event::Synced(records) => self.synced(records),
            Event::Tick => {
                self.tick();
                self.tend_moves();
            }
        }
        Ok(())
    }

    fn tend_moves(&mut self) {
        self.moves.reach.pass_time(self.now);
        self.drop_needless_prefetches();
        self.drop_ended_routes();
        self.produced.note_change();
    }

    fn advance(&mut self, now: Micros) {
        self.now = self.now.max(now);
    }

    /// Moves the effects so far to the end of `into`.
    pub fn take_effects(&mut self, into: &mut Vec<Effect>) {
        self.outbox.take(into);
    }

    pub fn config(&self) -> Config {
        self.config
    }

    pub fn lab(&self) -> &Lab {
        &self.lab
    }

    /// How many records have been emitted. See [`Event::Synced`].
    pub fn recorded(&self) -> u64 {
        self.outbox.recorded()
    }

    pub fn live_runs(&self) -> &[Run] {
        &self.live
    }

    pub fn run(&self, id: RunId) -> Option<&Run> {
        self.live.iter().find(|run| run.id() == id).or_else(|| self.finished.get(&id))
    }

    /// For a snapshot. See [`Run::take_changed_pages`].
    pub fn take_changed_pages(&mut self, id: RunId) -> Vec<crate::Page> {
        let run = self.live.iter_mut().find(|run| run.id() == id).or_else(|| self.finished.get_mut(&id));
        run.map(Run::take_changed_pages).unwrap_or_default()
    }

    pub(crate) fn into_run(mut self, id: RunId) -> Run {
        self.position(id).map(|run| self.live.remove(run)).or_else(|| self.evict(id)).expect("the run was submitted")
    }

    /// Takes a finished run out of memory.
    pub fn evict(&mut self, id: RunId) -> Option<Run> {
        self.finished.remove(&id)
    }

    fn position(&self, id: RunId) -> Option<usize> {
        self.live.iter().position(|run| run.id() == id)
    }

    /// Journals `record` as having happened at `at`, and applies it to the live run at `run`.
    fn record(&mut self, run: usize, at: Micros, record: Record) {
        let run = &mut self.live[run];
        let entry = Entry { at: at - run.submitted_at(), record };
        run.apply(&entry).expect("the core records only tasks that exist");
        self.outbox.push(Effect::Record(run.id(), entry));
    }

    fn when_durable(&mut self, action: Deferred) {
        self.outbox.defer(action);
        self.synced(0);
    }

    fn synced(&mut self, records: u64) {
        self.outbox.note_synced(records);
        while let Some(action) = self.outbox.pop_due() {
            match action {
                Deferred::Start(start) => self.send(start),
                Deferred::Release(worker, attempt) => self.release(worker, attempt),
                Deferred::Admit(worker) => self.admit(worker),
            }
        }
    }

    fn in_progress(&self, id: RunId) -> Result<usize, Refused> {
        self.position(id).ok_or_else(|| match self.finished.get(&id) {
            Some(run) => Refused(format!("run {id} has already ended as {}", run.state())),
            None => Refused(format!("there is no run {id}")),
        })
    }

    fn cancel(&mut self, id: RunId) -> Result<(), Refused> {
        if self.run(id).is_some_and(|run| run.state() == RunState::Cancelled || run.is_stopping()) {
            return Ok(());
        }
        let run = self.in_progress(id)?;
        self.record(run, self.now, Record::Cancelled);
        Ok(())
    }

    fn approve(&mut self, id: RunId, unit: UnitId) -> Result<(), Refused> {
        let run = self.in_progress(id)?;
        let plan = self.live[run].plan();
        if !self.live[run].takes_approval(unit) {
            return Err(Refused(format!("{} is not irreversible, and needs no approval", plan[unit].id)));
        }
        self.record(run, self.now, Record::Approved { unit });
        Ok(())
    }

    fn looked_up(&mut self, id: RunId, task: TaskId, reuse: Reuse) {
        let Some(run) = self.position(id) else { return };
        if self.live[run].state_of(task) != Some(TaskState::Ready(Wait::Lookup)) {
            return;
        }
        let reuse = match reuse {
            Reuse::Decomposed(..) if self.live[run].plan().has_review(task.unit) => Reuse::Miss,
            Reuse::Decomposed(result, sub_plan) => {
                self.graft(run, task, *sub_plan, self.now).map_or(Reuse::Miss, |()| Reuse::Hit(result, None))
            }
            Reuse::Revisable(result, family, archive) => {
                self.inherit_checkpoint(run, task, archive);
                Reuse::Hit(result, family)
            }
            other => other,
        };
        match reuse {
            Reuse::Hit(result, family) => {
                self.refer_to_judge(run, task, self.now);
                self.record(run, self.now, Record::Reused { task, result, family });
            }
            Reuse::Halved if task.part.items().len() > 1 => self.record(run, self.now, Record::Halved { task }),
            Reuse::Unfinished(archive) => {
                self.inherit_checkpoint(run, task, archive);
                self.live[run].note_miss(task);
            }
            Reuse::Miss | Reuse::Halved | Reuse::Decomposed(..) | Reuse::Revisable(..) => {
                self.live[run].note_miss(task)
            }
        }
    }

    /// Answers an attempt that wants to make another model call. `None` if it is not running.
    pub fn reserve_call(&mut self, id: AttemptId, call: Call) -> Option<Grant> {
        let run = self.position(self.running.get(id)?.run)?;
        let grant = self.live[run].decide_call(id, call, |other| self.running.get(other).is_some());
        if let Grant::Granted(most) = grant {
            self.record(run, self.now, Record::Reserved { attempt: id, allowance: call.spent + most });
            self.outbox.push(Effect::Sync);
        }
        Some(grant)
    }
}
