//! The journal: the one ordered stream of what happened in a run. Replaying it rebuilds the run.
//! These types are stored, so a change to them needs a store migration.

use std::sync::Arc;

use fanwave_blobs::Digest;
use fanwave_plan::{Micros, Name, Spend, UnitId};
use serde::{Deserialize, Serialize};

use crate::{Arrival, AttemptId, Move, Resolved, TaskId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Since the run's submission, like every time in a record.
    pub at: Micros,
    pub record: Record,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// Only for a task that must not start twice. Other starts are learnt again from the workers.
    Started {
        task: TaskId,
        placement: Placement,
    },
    Ended {
        task: TaskId,
        placement: Placement,
        ending: Ending,
    },
    Reused {
        task: TaskId,
        result: Yield,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        family: Option<Name>,
    },
    /// A batch gives way to its two halves.
    Halved {
        task: TaskId,
    },
    /// Where the unit's batches start. See [`crate::batch_starts`].
    Cut {
        unit: UnitId,
        starts: Vec<u32>,
    },
    /// A streamed unit has more items.
    Arrived {
        unit: UnitId,
        arrival: Arrival,
    },
    /// A streamed unit fails, as what its source has made cannot be its items.
    StreamFailed {
        unit: UnitId,
        why: String,
    },
    /// The run's owner has cancelled the one item of this batch. Its unit goes on without it.
    Dropped {
        task: TaskId,
    },
    Checkpointed {
        task: TaskId,
        checkpoint: Checkpoint,
    },
    Approved {
        unit: UnitId,
    },
    /// The run's owner has answered the question that the task waits on.
    Answered {
        task: TaskId,
        text: String,
    },
    /// A join fails without running, as the budget stopped some of its items.
    OverBudget {
        task: TaskId,
    },
    /// The result that the unit is about to get goes to a judge.
    ToJudge {
        unit: UnitId,
    },
    /// The result that the unit is about to get is a sub-plan.
    Grafted {
        unit: UnitId,
        sub_plan: Arc<Resolved>,
        /// What in it needs approval.
        exceeds: Option<String>,
    },
    /// All that an attempt may spend, counting what it has.
    Reserved {
        attempt: AttemptId,
        allowance: Spend,
    },
    /// The large inputs that were sent for the attempt whose end comes next.
    Moved {
        unit: UnitId,
        moves: Vec<Move>,
    },
    /// With no hold, the run is released.
    Held {
        hold: Option<Hold>,
    },
    Prioritised {
        priority: i32,
    },
    Cancelled,
    Finished,
}

/// While a run is held, none of its tasks starts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    LetFinish,
    StopRunning,
}

impl Record {
    pub fn task(&self) -> Option<TaskId> {
        match self {
            Self::Started { task, .. }
            | Self::Ended { task, .. }
            | Self::Reused { task, .. }
            | Self::OverBudget { task }
            | Self::Dropped { task }
            | Self::Answered { task, .. }
            | Self::Checkpointed { task, .. }
            | Self::Halved { task } => Some(*task),
            Self::Approved { .. }
            | Self::ToJudge { .. }
            | Self::Cut { .. }
            | Self::Arrived { .. }
            | Self::StreamFailed { .. }
            | Self::Grafted { .. }
            | Self::Reserved { .. }
            | Self::Moved { .. }
            | Self::Held { .. }
            | Self::Prioritised { .. }
            | Self::Cancelled
            | Self::Finished => None,
        }
    }
}

/// What a task's next attempt starts with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub archive: Digest,
    /// An earlier run saved it.
    pub is_inherited: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub attempt: AttemptId,
    pub worker: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runner_up: Option<Name>,
    pub started: Micros,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<Box<ModelUse>>,
    /// A bit for each of the worker's first 64 devices that it booked.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub gpus: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelUse {
    pub runner: Name,
    pub runner_up: Option<Name>,
    pub family: Name,
    /// Absent until the attempt has reported, as a lost one never does.
    pub spent: Option<Spend>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Completed(Yield),
    Failed(Failure),
    Cancelled,
    /// The task is ready again.
    Again(Setback),
}

impl Ending {
    /// Whether the attempt failed, whatever becomes of its task.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_)) || matches!(self, Self::Again(setback) if setback.is_failure())
    }
}

/// What the core knows of a result. The outputs themselves are the engine's business.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Yield {
    /// Derived from the outputs' digests.
    pub fingerprint: u64,
    /// How many items a list task found.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub items: u32,
}

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

impl Placement {
    /// Positions among the worker's devices.
    pub fn devices(&self) -> impl Iterator<Item = u32> + use<> {
        let gpus = self.gpus;
        (0..u64::BITS - gpus.leading_zeros()).filter(move |device| gpus >> device & 1 == 1)
    }
}

impl Setback {
    /// Whether the attempt failed, as one that was moved or lost did not.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::OutOfMemory { .. })
    }

    /// What became of the attempt.
    pub fn words(&self) -> &str {
        match self {
            Self::Failed(failure) | Self::SentBack(failure) => &failure.message,
            Self::Asked(_) => "it asked a question",
            Self::WorkerLost => "its worker was lost",
            Self::OutOfMemory { .. } => "it ran out of memory",
            Self::Unavailable => "its runner could not be used",
            Self::Moved => "it was handed back",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setback {
    /// Uses one of the unit's `retries`.
    Failed(Failure),
    /// Uses a round: a review has said no, or a merge has met a conflict.
    SentBack(Failure),
    /// It waits for the answer to this.
    Asked(String),
    WorkerLost,
    OutOfMemory {
        next_ram_bytes: u64,
    },
    /// Its runner could not be used, and the task goes to another.
    Unavailable,
    /// Drained or handed back, which costs the task nothing. Store format 1 has another cause of that kind.
    #[serde(alias = "input_changed")]
    Moved,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// For a batch: its item as a message names it, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<Name>,
    /// For a review's no and a merge's conflict: the units whose work it is about.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub units: Box<[Name]>,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), item: None, units: Box::default() }
    }

    pub fn of_sub_plan(why_refused: &str) -> Self {
        Self::new(FailureKind::SubPlan, format!("its sub-plan is refused: {why_refused:.2000}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "kebab-case")]
pub enum FailureKind {
    CouldNotStart,
    Setup,
    ExitCode,
    Signal,
    Timeout,
    OutOfMemory,
    MissingOutput,
    /// An output exists but cannot be kept: a socket, say, or two items' files that clash.
    BadOutput,
    Check,
    DiskFull,
    Items,
    WorkerLost,
    OutcomeUnknown,
    Schema,
    /// The unit's own model said that it had not done the work, or gave no verdict.
    Verdict,
    /// The judge found that the unit's `verify` does not hold.
    Judge,
    /// The model could not be reached, or gave no usable answer.
    Model,
    Budget,
    /// A writer changed something outside its `paths`.
    Paths,
    Merge,
    /// Its sub-plan was refused, or a unit of that has failed.
    SubPlan,
    /// Its environment could not be built or pulled.
    Environment,
    /// Its agent asked one, and the task could not wait for the answer.
    Question,
}

impl FailureKind {
    /// Whether a fault of the machine's could cause it, as it cannot what a model or a budget decides.
    pub(crate) fn may_be_the_workers(self) -> bool {
        !matches!(
            self,
            Self::Schema
                | Self::Verdict
                | Self::Judge
                | Self::Model
                | Self::Budget
                | Self::Paths
                | Self::Merge
                | Self::SubPlan
                | Self::Question
        )
    }
}
