//! How an attempt ends. Every text here is bounded when it is made.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use fanwave_blobs::{Artifact, Digest};
use fanwave_plan::Spend;
use fanwave_proto::Sources;

use super::text::{MESSAGE_BYTES_KEPT, shorten};

pub struct Report {
    pub attempt: u64,
    pub outcome: Result<Results, Incomplete>,
    pub took: Duration,
    pub log: Digest,
    /// Small blobs that travel with it.
    pub inline: Vec<Bytes>,
    /// Its blobs that are pinned in the cache.
    pub kept: Vec<Digest>,
    /// Present if it had a model.
    pub spent: Option<Spend>,
    pub phases: Option<Phases>,
    /// What the run's owner must be told.
    pub notes: Vec<String>,
    pub metrics: Vec<(String, f64)>,
    /// For a batch, its item in a few words.
    pub item: Option<String>,
    /// What its environment really was. 0 if it had none, or one that its recipe settles.
    pub built: u64,
}

impl Report {
    /// With no log, no time and no notes.
    pub fn new(attempt: u64, outcome: Result<Results, Incomplete>) -> Self {
        Self {
            attempt,
            outcome,
            took: Duration::ZERO,
            log: Digest::empty(),
            inline: Vec::new(),
            kept: Vec::new(),
            spent: None,
            phases: None,
            notes: Vec::new(),
            metrics: Vec::new(),
            item: None,
            built: 0,
        }
    }
}

/// What a completed attempt yields. `outputs` are in the order in which the unit declares them, and
/// `changes` is a git bundle.
pub enum Results {
    Made { outputs: Vec<Artifact>, stdout: Option<Digest>, changes: Option<Digest> },
    Listed { items: Digest, marks: Digest, count: u32 },
    Joined { outputs: Vec<Artifact>, stdout: Digest, failed_items: Digest },
    SubPlan { map: String, sources: Box<Sources>, changes: Option<Digest> },
    Judged,
}

/// When each phase ended, from the attempt's start. Zero if it did not.
#[derive(Clone, Copy, Default)]
pub struct Phases {
    pub staged: Duration,
    pub executed: Duration,
    pub verified: Duration,
    /// How long it built or awaited its environment. That is in none of the other times.
    pub building: Duration,
}

#[derive(Clone, Copy)]
pub enum Phase {
    Staging,
    Executing,
    Verifying,
}

/// Why an attempt has no results.
#[derive(Clone, Debug)]
pub enum Incomplete {
    Failed(Failure),
    OutOfMemory {
        peak_bytes: u64,
    },
    /// It was stopped after a command had started.
    Interrupted,
    /// It was handed back before any command started.
    Declined,
    Unavailable(Unavailable),
}

#[derive(Clone, Debug)]
pub struct Failure {
    kind: FailureKind,
    message: String,
    /// For a review's no and a merge's conflict: the units whose work it is about.
    units: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    CouldNotStart,
    Setup,
    ExitCode,
    Signal,
    Timeout,
    MissingOutput,
    BadOutput,
    Check,
    DiskFull,
    Items,
    Schema,
    Verdict,
    Model,
    Budget,
    Paths,
    Merge,
    SubPlan,
    Environment,
    /// The message is the question.
    Question,
}

/// Its runner is out of credit or rate-limited, and another may take the task.
#[derive(Clone, Debug)]
pub struct Unavailable {
    why: String,
    rest: Duration,
    passes: bool,
}

/// A report has only the ends of a long message. The log gets this much of it.
const MESSAGE_BYTES_LOGGED: usize = 256 << 10;

pub fn failed(kind: FailureKind, message: impl Into<String>) -> Incomplete {
    Incomplete::Failed(Failure { kind, message: shorten(message.into(), MESSAGE_BYTES_LOGGED), units: Vec::new() })
}

/// A failure of this kind, unless the cause is a full disk.
pub fn failed_by(kind: FailureKind) -> impl Fn(io::Error) -> Incomplete {
    move |error| match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            failed(FailureKind::DiskFull, format!("the disk is full: {error}"))
        }
        _ => failed(kind, error.to_string()),
    }
}

impl Incomplete {
    /// Says whose work a failure is about.
    pub fn about(self, units: Vec<String>) -> Self {
        match self {
            Self::Failed(failure) => Self::Failed(Failure { units, ..failure }),
            other => other,
        }
    }

    /// Replaces its message, if it has one.
    pub fn map_message(self, change: impl FnOnce(&str) -> String) -> Self {
        match self {
            Self::Failed(failure) => failed(failure.kind, change(&failure.message)).about(failure.units),
            Self::Unavailable(Unavailable { why, rest, passes }) => {
                Self::Unavailable(Unavailable::new(change(&why), rest, passes))
            }
            Self::OutOfMemory { .. } | Self::Interrupted | Self::Declined => self,
        }
    }
}

impl Failure {
    /// Whether its words are for another agent or for the run's owner to act on, and tell of no fault.
    pub fn is_a_message(&self) -> bool {
        self.kind == FailureKind::Question || !self.units.is_empty()
    }

    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    pub fn units(&self) -> &[String] {
        &self.units
    }

    pub fn message(&self) -> &str {
        &self.message
    }
}

impl Unavailable {
    /// With `passes` it is a rate limit, which is over after `rest`.
    pub fn new(why: String, rest: Duration, passes: bool) -> Self {
        Self { why: shorten(why, MESSAGE_BYTES_KEPT), rest, passes }
    }

    pub fn why(&self) -> &str {
        &self.why
    }

    /// For how long the runner is best left alone.
    pub fn rest(&self) -> Duration {
        self.rest
    }

    pub fn passes(&self) -> bool {
        self.passes
    }
}
