//! What has gone wrong: the failures that stand, and what each retried task has used up.

use std::collections::BTreeMap;

use fanwave_plan::{Micros, Name, UnitId};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::{AttemptId, Failure, FailureKind, Part, Placement, Setback, TaskId};

/// How many of the workers on which a task has failed its retry keeps away from.
const WORKERS_SHUNNED: usize = 4;
const EARLIER_ATTEMPTS_KEPT: usize = 100_000;

/// An attempt after which its task was made ready again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EarlierAttempt {
    pub task: TaskId,
    pub placement: Placement,
    pub ended: Micros,
    pub setback: Setback,
}

/// A question that an agent has asked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exchange {
    pub question: String,
    pub answer: Option<String>,
}

/// How often a task has gone again, by cause.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Repeats {
    pub retries: u32,
    #[serde(default)]
    pub rounds: u32,
    pub losses: u8,
    pub memory_stops: u8,
    pub fallbacks: u8,
    /// Replaces the unit's RAM after it ran out of memory.
    pub ram_bytes: u64,
    /// The latest of its attempts that have ended.
    pub last_attempt: AttemptId,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Setbacks {
    failures: BTreeMap<TaskId, Failure>,
    repeats: HashMap<TaskId, Repeats>,
    /// Why the previous attempt failed, for each task of a model's that is being retried.
    last_errors: HashMap<TaskId, String>,
    /// For each task that is being retried, the last few workers on which it failed.
    failed_on: HashMap<TaskId, Vec<Name>>,
    earlier: Vec<EarlierAttempt>,
    /// For each unit, the workers that could not build its environment.
    #[serde(default)]
    failed_builders: HashMap<UnitId, Vec<Name>>,
    #[serde(default)]
    exchanges: BTreeMap<TaskId, Vec<Exchange>>,
}

impl Setbacks {
    /// Notes why a task goes again. `placement` is absent if what it had was an earlier run's result.
    pub fn add(&mut self, task: TaskId, setback: Setback, placement: Option<&Placement>, ended: Micros) {
        let repeats = self.repeats.entry(task).or_default();
        match &setback {
            Setback::SentBack(_) => repeats.rounds += 1,
            Setback::Asked(question) => {
                self.exchanges.entry(task).or_default().push(Exchange { question: question.clone(), answer: None });
            }
            Setback::Failed(Failure { kind: FailureKind::Environment, .. }) => repeats.fallbacks += 1,
            Setback::Failed(_) => repeats.retries += 1,
            Setback::Unavailable => repeats.fallbacks += 1,
            Setback::WorkerLost => repeats.losses += 1,
            Setback::OutOfMemory { next_ram_bytes } => {
                repeats.memory_stops += 1;
                repeats.ram_bytes = *next_ram_bytes;
            }
            Setback::Moved => {}
        }
        let Some(placement) = placement else { return };
        repeats.last_attempt = placement.attempt;
        if self.earlier.len() < EARLIER_ATTEMPTS_KEPT {
            self.earlier.push(EarlierAttempt { task, placement: placement.clone(), ended, setback });
        }
    }

    /// For a judge, which goes again without a setback of its own if it has sent a result back.
    pub fn note_attempt_ended(&mut self, task: TaskId, attempt: AttemptId) {
        self.repeats.entry(task).or_default().last_attempt = attempt;
    }

    pub fn shun(&mut self, task: TaskId, worker: &Name) {
        let workers = self.failed_on.entry(task).or_default();
        workers.retain(|name| name != worker);
        workers.drain(..workers.len().saturating_sub(WORKERS_SHUNNED - 1));
        workers.push(worker.clone());
    }

    pub fn note_failed_builder(&mut self, unit: UnitId, worker: &Name) {
        let workers = self.failed_builders.entry(unit).or_default();
        if !workers.contains(worker) {
            workers.push(worker.clone());
        }
    }

    pub fn failed_builders(&self, unit: UnitId) -> &[Name] {
        self.failed_builders.get(&unit).map_or(&[], Vec::as_slice)
    }

    pub fn note_answer(&mut self, task: TaskId, text: &str) {
        if let Some(last) = self.exchanges.get_mut(&task).and_then(|exchanges| exchanges.last_mut()) {
            last.answer = Some(text.into());
        }
    }

    pub fn exchanges_of(&self, task: TaskId) -> &[Exchange] {
        self.exchanges.get(&task).map_or(&[], Vec::as_slice)
    }

    pub fn askers(&self) -> impl Iterator<Item = TaskId> {
        self.exchanges.keys().copied()
    }

    pub fn note_error(&mut self, task: TaskId, message: &str) {
        self.last_errors.insert(task, message.into());
    }

    /// Forgets what only mattered while the task was open. A judge may yet send a whole task back.
    pub fn close(&mut self, task: TaskId) {
        self.failed_on.remove(&task);
        if matches!(task.part, Part::Batch { .. }) {
            self.repeats.remove(&task);
        }
    }

    pub fn fail(&mut self, task: TaskId, failure: Failure) {
        self.failures.insert(task, failure);
    }

    pub fn forget_failure(&mut self, task: TaskId) {
        self.failures.remove(&task);
    }

    pub fn failure(&self, task: TaskId) -> Option<&Failure> {
        self.failures.get(&task)
    }

    pub fn failures_of(&self, unit: UnitId) -> impl DoubleEndedIterator<Item = (&TaskId, &Failure)> {
        self.failures.range(TaskId::all_of(unit))
    }

    pub fn repeats(&self, task: TaskId) -> Option<Repeats> {
        self.repeats.get(&task).copied()
    }

    pub fn last_error(&self, task: TaskId) -> Option<&str> {
        self.last_errors.get(&task).map(String::as_str)
    }

    pub fn failed_on(&self, task: TaskId) -> &[Name] {
        self.failed_on.get(&task).map_or(&[], Vec::as_slice)
    }

    pub fn shuns_any_worker(&self) -> bool {
        !self.failed_on.is_empty() || !self.failed_builders.is_empty()
    }

    pub fn earlier(&self) -> &[EarlierAttempt] {
        &self.earlier
    }
}
