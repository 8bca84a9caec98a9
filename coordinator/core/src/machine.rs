//! The state machine's state, and the door that every event comes in by.

use std::collections::{BTreeMap, VecDeque};

use fanwave_plan::{Micros, UnitId};
use foldhash::HashMap;

use crate::attempts::Attempt;
use crate::recovery::Claimed;
use crate::{
    AttemptId, Effect, Entry, Event, Lab, Record, Reuse, Run, RunId, RunState, Start, TaskId, TaskState, Wait, WorkerId,
};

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

/// What must not happen until the records before it are durable.
pub(crate) enum Deferred {
    Start(Start),
    Release(WorkerId, AttemptId),
    Admit(WorkerId),
}

pub struct Core {
    pub(crate) config: Config,
    pub(crate) now: Micros,
    pub(crate) last_tick: Micros,
    pub(crate) lab: Lab,
    /// Runs in progress, oldest first.
    pub(crate) live: Vec<Run>,
    pub(crate) finished: HashMap<RunId, Run>,
    pub(crate) attempts: HashMap<AttemptId, Attempt>,
    /// Attempts of an earlier boot that wait for their run's recovery.
    pub(crate) claimed: BTreeMap<AttemptId, Claimed>,
    pub(crate) next_attempt: AttemptId,
    pub(crate) recorded: u64,
    pub(crate) synced: u64,
    pub(crate) deferred: VecDeque<(u64, Deferred)>,
    pub(crate) effects: Vec<Effect>,
    pub(crate) pass: u64,
    /// Whether anything has happened that could let a task start.
    pub(crate) stirred: bool,
    pub(crate) is_paused: bool,
}

impl Core {
    /// `boot` must be greater than that of any earlier core with the same store.
    pub fn new(config: Config, boot: u32, now: Micros) -> Self {
        Self {
            config,
            now,
            last_tick: now,
            lab: Lab::default(),
            live: Vec::new(),
            finished: HashMap::default(),
            attempts: HashMap::default(),
            claimed: BTreeMap::new(),
            next_attempt: AttemptId::first_of_boot(boot),
            recorded: 0,
            synced: 0,
            deferred: VecDeque::new(),
            effects: Vec::new(),
            pass: 0,
            stirred: false,
            is_paused: false,
        }
    }

    /// Takes in one event. Nothing is placed until [`Core::schedule`].
    pub fn handle(&mut self, now: Micros, event: Event) -> Result<(), Refused> {
        self.advance(now);
        self.stirred |= !matches!(event, Event::Heard(..) | Event::Synced(_));
        match event {
            Event::Submitted(run) => self.live.push(*run),
            Event::Cancel(run) => self.cancel(run)?,
            Event::Approve(run, unit) => self.approve(run, unit)?,
            Event::LookedUp(run, task, reuse) => self.looked_up(run, task, reuse),
            Event::Hello(hello) => self.hello(*hello)?,
            Event::Heard(worker, load) => self.heard(worker, load),
            Event::Remeasured(worker, spec) => self.remeasured(worker, spec),
            Event::Finished(worker, attempt, report) => self.finished(worker, attempt, report),
            Event::Disconnected(worker) => self.disconnected(worker),
            Event::Left(worker) => self.left(worker),
            Event::Drain { worker, now } => self.drain(worker, now),
            Event::Resume(worker) => self.resume(worker),
            Event::Forget(worker) => self.forget(worker)?,
            Event::Synced(records) => self.synced(records),
            Event::Tick => self.tick(),
        }
        Ok(())
    }

    pub(crate) fn advance(&mut self, now: Micros) {
        self.now = self.now.max(now);
    }

    /// Moves the effects so far to the end of `into`.
    pub fn take_effects(&mut self, into: &mut Vec<Effect>) {
        into.append(&mut self.effects);
    }

    pub fn config(&self) -> Config {
        self.config
    }

    pub fn lab(&self) -> &Lab {
        &self.lab
    }

    /// How many records have been emitted. See [`Event::Synced`].
    pub fn recorded(&self) -> u64 {
        self.recorded
    }

    pub fn live_runs(&self) -> &[Run] {
        &self.live
    }

    pub fn run(&self, id: RunId) -> Option<&Run> {
        self.live.iter().find(|run| run.id == id).or_else(|| self.finished.get(&id))
    }

    /// Takes a finished run out of memory.
    pub fn evict(&mut self, id: RunId) -> Option<Run> {
        self.finished.remove(&id)
    }

    pub(crate) fn position(&self, id: RunId) -> Option<usize> {
        self.live.iter().position(|run| run.id == id)
    }

    /// Journals `record` as having happened at `at`, and applies it to the live run at `run`.
    pub(crate) fn record(&mut self, run: usize, at: Micros, record: Record) {
        let run = &mut self.live[run];
        let entry = Entry { at: at - run.submitted_at, record };
        run.apply(&entry).expect("the core records only tasks that exist");
        self.effects.push(Effect::Record(run.id, entry));
        self.recorded += 1;
    }

    pub(crate) fn when_durable(&mut self, action: Deferred) {
        if !matches!(action, Deferred::Release(..)) {
            self.effects.push(Effect::Sync);
        }
        self.deferred.push_back((self.recorded, action));
        self.synced(self.synced);
    }

    fn synced(&mut self, records: u64) {
        self.synced = self.synced.max(records);
        while let Some((_, action)) = self.deferred.pop_front_if(|(after, _)| *after <= self.synced) {
            match action {
                Deferred::Start(start) => self.send(start),
                Deferred::Release(worker, attempt) => self.effects.push(Effect::Release(worker, attempt)),
                Deferred::Admit(worker) => self.admit(worker),
            }
        }
    }

    fn in_progress(&self, id: RunId) -> Result<usize, Refused> {
        self.position(id).ok_or_else(|| match self.finished.get(&id) {
            Some(run) => Refused(format!("run {id} has already ended as {}", run.state)),
            None => Refused(format!("there is no run {id}")),
        })
    }

    fn cancel(&mut self, id: RunId) -> Result<(), Refused> {
        if self.run(id).is_some_and(|run| run.state == RunState::Cancelled || run.stopping.is_some()) {
            return Ok(());
        }
        let run = self.in_progress(id)?;
        self.record(run, self.now, Record::Cancelled);
        Ok(())
    }

    fn approve(&mut self, id: RunId, unit: UnitId) -> Result<(), Refused> {
        let run = self.in_progress(id)?;
        let plan = &self.live[run].plan;
        if !self.live[run].takes_approval(unit) {
            return Err(Refused(format!("{} is not irreversible, and needs no approval", plan[unit].id)));
        }
        self.record(run, self.now, Record::Approved { unit });
        Ok(())
    }

    fn looked_up(&mut self, id: RunId, task: TaskId, reuse: Reuse) {
        let Some((run, slot)) = self.position(id).and_then(|run| Some((run, self.live[run].slot(task)?))) else {
            return;
        };
        if self.live[run].tasks[slot as usize].state != TaskState::Ready(Wait::Lookup) {
            return;
        }
        let reuse = match reuse {
            Reuse::Decomposed(result, sub_plan) => {
                self.graft(run, task, sub_plan, self.now).map_or(Reuse::Miss, |()| Reuse::Hit(result, None))
            }
            other => other,
        };
        match reuse {
            Reuse::Hit(result, family) => {
                self.refer_to_judge(run, task, self.now);
                self.record(run, self.now, Record::Reused { task, result, family });
            }
            Reuse::Halved if task.part.items().len() > 1 => self.record(run, self.now, Record::Halved { task }),
            Reuse::Miss | Reuse::Halved | Reuse::Decomposed(..) => {
                self.live[run].tasks[slot as usize].looked_up = true;
                self.live[run].readmit(slot, Wait::Lookup);
            }
        }
    }
}
