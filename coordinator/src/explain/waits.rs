//! What a task or a run waits for: the cause, and what can be done about it.

use fanwave_core::{Obstacle, Presence, Run, RunId, RunState, Task, TaskId, TaskState, UnitState, Waiting, WorkerId};
use fanwave_plan::{Micros, UnitId, names};

use super::obstacles::{obstacle_finding, pools};
use crate::engine::Engine;

/// How many units, workers or runs a sentence names.
const NAMED: usize = 5;
/// Every worker is asked about each kind of task, so only so many kinds are looked into.
const KINDS_EXPLAINED: usize = 32;
/// Runs that share a lab take turns, and a shorter wait for one is not worth a mention.
const TURN: Micros = Micros::from_secs(2);

/// Words for the waits of one run's tasks.
pub struct Waits<'a> {
    engine: &'a Engine,
    run: &'a Run,
    /// A task of each kind that waits for room, with what was found for it.
    explained: Vec<(TaskId, String)>,
}

/// Why no worker has taken a task.
enum Lack {
    /// It is about to start, or waits only for tasks of its own run.
    OwnTurn(String),
    OtherRuns(String),
    /// Somebody has to act, or something has to pass.
    Workers(String),
}

impl Lack {
    fn into_words(self) -> String {
        let (Self::OwnTurn(words) | Self::OtherRuns(words) | Self::Workers(words)) = self;
        words
    }
}

impl<'a> Waits<'a> {
    pub fn new(engine: &'a Engine, run: &'a Run) -> Self {
        Self { engine, run, explained: Vec::new() }
    }

    /// They follow "waits for".
    pub fn words(&mut self, task: &Task, waiting: &Waiting) -> String {
        let (run, unit) = (self.run, task.id.unit);
        let id = |unit: UnitId| &run.plan()[unit].id;
        match waiting {
            Waiting::Dependencies(units) if run.is_growing(unit) => format!("more items from {}", self.units(units)),
            Waiting::Dependencies(units) => self.units(units),
            Waiting::Invalidator(invalidator) => format!("the invalidator {}", id(*invalidator)),
            Waiting::Approval => {
                let reason = run.sub_plan_exceeds(unit).map(|what| format!(" of its sub-plan, in which {what}"));
                format!("approval{}: fanwave approve {} {}", reason.unwrap_or_default(), run.id(), id(unit))
            }
            Waiting::Reader(reader) => format!("{} to catch up, so that its files do not pile up", id(*reader)),
            Waiting::Answer(question) => {
                format!("an answer to {question:?}: fanwave answer {} {} TEXT", run.id(), id(unit))
            }
            Waiting::Review(review) => format!("its review, {}", id(*review)),
            Waiting::Release => format!("its run to be released: fanwave release {}", run.id()),
            Waiting::Recovery => match self.awaited_workers() {
                Some(workers) => format!("{workers} to report after a restart; it may be running there"),
                None => "the workers to report after a restart".to_owned(),
            },
            Waiting::Room if run.last_task(unit).state == TaskState::Completed => "a judge".to_owned(),
            Waiting::Room => self.room(task),
        }
    }

    /// What the run waits for, if that is more than its own units' turns.
    pub fn held_up(&mut self) -> Option<String> {
        let (core, run) = (self.engine.core(), self.run);
        if run.is_held() {
            return Some(format!("it is held; `fanwave release {}` lets it go on", run.id()));
        }
        if run.is_recovering() {
            return self.awaited_workers().map(|workers| format!("waiting for {workers} to report after a restart"));
        }
        let approval = run.awaiting_approval().map(|unit| (unit, Waiting::Approval));
        let question = || run.first_question().map(|(unit, question)| (unit, Waiting::Answer(question.into())));
        if let Some((unit, waiting)) = approval.or_else(question) {
            return Some(format!("{} waits for {}", run.plan()[unit].id, self.words(run.next_task(unit), &waiting)));
        }
        let waits_for_safety = || core.attempts_of(run.id()).any(|(id, _)| core.is_produced(id));
        if let Some(trouble) = core.upload_trouble().filter(|_| waits_for_safety()) {
            return Some(format!("outputs wait on the workers, as the coordinator cannot take them: {trouble}"));
        }
        let is_idle = run.state() == RunState::InProgress && core.attempts_of(run.id()).next().is_none();
        let task = run.first_queued().filter(|_| is_idle)?;
        let words = match self.lack(task) {
            Lack::OtherRuns(words) if run.elapsed(self.engine.now()) - task.ready_at > TURN => words,
            Lack::Workers(words) => words,
            Lack::OwnTurn(_) | Lack::OtherRuns(_) => return None,
        };
        Some(format!("{} waits for {words}", run.plan()[task.id.unit].id))
    }

    /// What the task would wait for if it were ready.
    pub fn room(&mut self, task: &Task) -> String {
        if let Some((_, words)) = self.explained.iter().find(|(other, _)| self.run.ask_the_same(*other, task.id)) {
            return words.clone();
        }
        if self.explained.len() == KINDS_EXPLAINED {
            let (run, unit) = (self.run.id(), &self.run.plan()[task.id.unit].id);
            return format!("a worker to take it; `fanwave why {run} {unit}` says why none has");
        }
        let words = self.lack(task).into_words();
        self.explained.push((task.id, words.clone()));
        words
    }

    fn lack(&self, task: &Task) -> Lack {
        let (core, run) = (self.engine.core(), self.run);
        if let Some(why) = run.model_of(task).and_then(|model| core.lab().paused_by(&model.runner)) {
            return Lack::Workers(format!("a rate limit to pass; {why}"));
        }
        let mut busy = Vec::new();
        let mut away = Vec::new();
        for (worker, obstacle) in core.obstacles(run, task.id, self.engine.now()) {
            match obstacle {
                Some(Obstacle::Never(_) | Obstacle::FailedThere) => {}
                Some(Obstacle::Busy(_) | Obstacle::Reserved(_) | Obstacle::KeptForGpus) => busy.push(worker),
                Some(obstacle) if core.lab()[worker].presence() != Presence::Joining => away.push((worker, obstacle)),
                Some(_) | None => return Lack::OwnTurn("its turn".to_owned()),
            }
        }
        if !busy.is_empty() {
            // A worker that has gone for good explains nothing while others could do the work.
            away.retain(|(worker, _)| core.lab()[*worker].presence() != Presence::Offline);
            return self.lack_of_room(task, &busy, &away);
        }
        let pools = pools(self.engine, run, task).into_iter().map(|pool| format!("; {} {}", pool.subject, pool.detail));
        let workers = if away.is_empty() { self.missing_worker(task) } else { self.absent_workers(&away) };
        Lack::Workers(workers + &pools.collect::<String>())
    }

    fn lack_of_room(&self, task: &Task, busy: &[WorkerId], away: &[(WorkerId, Obstacle)]) -> Lack {
        let (core, run) = (self.engine.core(), self.run);
        let booked = busy.iter().flat_map(|&worker| core.lab()[worker].attempts());
        let mut rivals: Vec<RunId> = booked.filter_map(|(id, _)| Some(core.attempt(id)?.run)).collect();
        rivals.retain(|&other| other != run.id());
        rivals.sort_unstable();
        rivals.dedup();
        let workers = names::some(busy.iter().map(|&worker| &core.lab()[worker].spec().name), busy.len(), NAMED);
        let room = format!("room for {} on {workers}", run.needs_of_task(task.id));
        let or_away = if away.is_empty() { String::new() } else { format!("; or for {}", self.absent_workers(away)) };
        let Some(highest) = rivals.iter().filter_map(|&id| core.run(id)).map(|rival| rival.options().priority).max()
        else {
            return Lack::OwnTurn(format!("{room}, behind other tasks of its run{or_away}"));
        };
        let advice = match highest.checked_add(1).filter(|&ahead| ahead > run.options().priority) {
            Some(ahead) => format!("; `fanwave priority {} {ahead}` puts its run ahead", run.id()),
            None => String::new(),
        };
        Lack::OtherRuns(format!("{room}, behind {}{advice}{or_away}", whose_runs(self.engine, &rivals)))
    }

    fn absent_workers(&self, away: &[(WorkerId, Obstacle)]) -> String {
        const DESCRIBED: usize = 2;
        let mut away: Vec<_> = away.iter().collect();
        away.sort_by_key(|(_, obstacle)| *obstacle == Obstacle::Offline);
        let describe = |(worker, obstacle): &&(WorkerId, Obstacle)| {
            let found = obstacle_finding(self.engine, self.run, *worker, obstacle);
            format!("{}, which {}", found.subject, found.detail)
        };
        let mut parts: Vec<String> = away.iter().take(DESCRIBED).map(describe).collect();
        parts.extend((away.len() > DESCRIBED).then(|| format!("{} more that take no work", away.len() - DESCRIBED)));
        parts.join("; or for ")
    }

    fn missing_worker(&self, task: &Task) -> String {
        let (run, unit) = (self.run, task.id.unit);
        let is_known = |name: &&str| self.engine.core().lab().id_of(name).is_some();
        match run.pin_of(unit) {
            _ if run.plan()[unit].runs_at_submitter() => {
                format!("its submitter, which is not connected; `fanwave watch {}` there resumes that", run.id())
            }
            Some(pin) if !is_known(&pin) => format!("the worker {pin}, which it is pinned to and which has not joined"),
            _ => format!("a worker with {}, as the lab has none; add one", run.needs_of_task(task.id)),
        }
    }

    /// Those that have failed come first, as the others no longer matter.
    fn units(&self, units: &[UnitId]) -> String {
        let run = self.run;
        let has_ended = |unit: &&UnitId| run.unit_state(**unit).is_final();
        let name = |&unit: &UnitId| match run.unit_state(unit) {
            state @ (UnitState::Failed | UnitState::Cancelled) => format!("{} ({state})", run.plan()[unit].id),
            _ => run.plan()[unit].id.to_string(),
        };
        let in_order = units.iter().filter(has_ended).chain(units.iter().filter(|unit| !has_ended(unit)));
        names::some(in_order.map(name), units.len(), NAMED)
    }

    fn awaited_workers(&self) -> Option<String> {
        let lab = self.engine.core().lab();
        let awaited = || lab.iter().filter(|(_, worker)| worker.presence() == Presence::Awaited);
        let count = awaited().count();
        (count > 0).then(|| names::some(awaited().map(|(_, worker)| &worker.spec().name), count, NAMED))
    }
}

/// `USER's run ID`, for each.
pub fn whose_runs(engine: &Engine, runs: &[RunId]) -> String {
    let name = |&id: &RunId| {
        let user = engine.run(id).map_or("", |(_, data)| &data.submission().user);
        format!("{user}'s run {id}")
    };
    names::some(runs.iter().map(name), runs.len(), NAMED)
}
