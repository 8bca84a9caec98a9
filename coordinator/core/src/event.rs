//! What goes into the core, and what comes out.

use fanwave_blobs::Digest;
use fanwave_plan::{Micros, Name, Plan, Spend, UnitId};

use crate::{
    AttemptId, Booking, Division, Entry, Failure, Hold, Holding, Load, Network, Run, RunId, TaskId, Transfer,
    TransferFault, Undivided, WorkerId, WorkerRecord, WorkerSpec, Yield,
};

pub enum Event {
    /// A run whose submission is already durable.
    Submitted(Box<Run>),
    Cancel(RunId),
    /// With no hold, releases the run.
    Hold(RunId, Option<Hold>),
    Prioritise(RunId, i32),
    Approve(RunId, UnitId),
    /// The answer to the question that the unit's agent has asked.
    Answer(RunId, UnitId, String),
    /// Goes on without the unit's item with this index.
    CancelItem(RunId, UnitId, u32),
    /// The answer to [`Effect::LookUp`].
    LookedUp(RunId, TaskId, Reuse),

    /// The answer to [`Effect::Divide`].
    Divided(RunId, UnitId, Division),
    Hello(Box<Hello>),
    /// A heartbeat. It renews the worker's lease.
    Heard(WorkerId, Load),
    /// The worker's devices or totals have changed.
    Remeasured(WorkerId, WorkerSpec),
    Finished(WorkerId, AttemptId, Report),
    Progressed(WorkerId, AttemptId, Progress),
    /// The attempt has saved this archive, which is in the store.
    Checkpointed(AttemptId, Digest),
    /// What a worker now has of these large blobs.
    Holds(WorkerId, Vec<(Digest, Holding)>),
    TransferEnded(WorkerId, AttemptId, Option<TransferFault>),
    /// These large blobs are durable in the store.
    InStore(Vec<Digest>),
    /// The connection ended. The worker keeps its attempts until its lease ends.
    Disconnected(WorkerId),
    /// The worker said goodbye, and holds no attempts.
    Left(WorkerId),
    Drain {
        worker: WorkerId,
        now: bool,
    },
    Resume(WorkerId),
    Forget(WorkerId),

    /// This many [`Effect::Record`], [`Effect::Remember`] and [`Effect::Forget`] are durable.
    Synced(u64),
    /// Sent about once a second, to end leases.
    Tick,
}

#[derive(Clone, Debug, Default)]
pub struct Hello {
    pub spec: WorkerSpec,
    /// Names the worker's state folder, and outlives its process.
    pub home: u64,
    /// Names the worker's process.
    pub session: u64,
    /// Counts the session's connections, so that a delayed hello is known to be out of date.
    pub dial: u64,
    pub load: Load,
    /// Every attempt that the worker has been given and not been released from.
    pub claims: Vec<Claim>,
    /// Absent in an embedded lab.
    pub network: Option<Network>,
    /// All the large blobs that it has.
    pub holdings: Vec<(Digest, Holding)>,
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub attempt: AttemptId,
    pub run: RunId,
    pub task: TaskId,
    pub basis: u64,
    pub booking: Booking,
    pub age: Micros,
    pub report: Option<Report>,
}

#[derive(Clone, Debug)]
pub struct Report {
    pub outcome: Outcome,
    pub took: Micros,
    /// It waited for its environment first, which `took` leaves out.
    pub has_built: bool,
    pub spent: Spend,
    /// The large blobs of its results that are on the worker, and not in the store.
    pub kept: Vec<Digest>,
}

impl Report {
    /// With nothing spent and nothing kept.
    pub fn new(outcome: Outcome, took: Micros) -> Self {
        Self { outcome, took, has_built: false, spent: Spend::NOTHING, kept: Vec::new() }
    }
}

/// The numbers that a task has reported, each by its name.
pub type Metrics = Box<[(Name, f64)]>;

/// What a running task has reported so far.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// From 0 to 1.
    pub done: Option<f64>,
    /// It is building its environment, or waiting for that.
    pub is_building: bool,
    pub metrics: Metrics,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Completed(Yield),
    /// With a sub-plan that has been checked on its own.
    Decomposed(Yield, Box<Plan>),
    Failed(Failure),
    OutOfMemory {
        peak_bytes: u64,
    },
    /// Stopped from outside after its command had started.
    Interrupted,
    /// Handed back before any command started.
    Declined,
    /// Its runner is out of credit or rate-limited, and is best left alone for a while.
    Unavailable {
        why: String,
        rest: Micros,
        /// It is a rate limit, which is over after `rest`.
        passes: bool,
    },
}

#[derive(Clone, Debug)]
pub enum Reuse {
    Miss,
    /// With the family of the model that made it, if one did.
    Hit(Yield, Option<Name>),
    /// A hit that a review may yet send back, with the checkpoint that it would go on from.
    Revisable(Yield, Option<Name>, Digest),
    /// With a sub-plan that has been checked on its own.
    Decomposed(Yield, Box<Plan>),
    /// The earlier run halved this batch, so its halves may be there.
    Halved,
    /// An earlier run left the task unfinished, with this checkpoint.
    Unfinished(Digest),
}

#[derive(Clone, Debug)]
pub enum Effect {
    /// Append to a run's journal.
    Record(RunId, Entry),
    Remember(WorkerRecord),
    Forget(Name),
    /// Work waits for what has been recorded so far: make it durable without delay.
    Sync,
    Start(Start),
    /// A warm process should start ahead of its first task. Its id is that of the process.
    WarmUp(Start),
    /// An attempt, a prefetch, a transfer or a warm process.
    Stop(WorkerId, AttemptId),
    /// The attempt has reported, and its end waits. Meanwhile its results may be the inputs of other tasks.
    Produced {
        run: RunId,
        task: TaskId,
        worker: WorkerId,
        attempt: AttemptId,
    },
    /// Those results will not be recorded.
    Discarded(RunId, TaskId),
    /// The task is likely to start there. Its id is the prefetch's own.
    Prefetch(Start),
    Transfer(WorkerId, AttemptId, Transfer),
    /// The store has these, so the worker may evict them.
    Unpin(WorkerId, Vec<Digest>),
    /// The attempt's result is durable or unwanted, and the worker may drop it.
    Release(WorkerId, AttemptId),
    Disconnect(WorkerId),
    /// Ask whether an earlier result can stand in for this task.
    LookUp(RunId, TaskId),
    /// Ask how these items are to be divided into batches.
    Divide(RunId, UnitId, Undivided),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Start {
    pub worker: WorkerId,
    pub attempt: AttemptId,
    pub run: RunId,
    pub task: TaskId,
    /// 1 for a task's first attempt.
    pub number: u32,
    /// Stands for the digests of the results that the task is built on. A claim must return it.
    pub basis: u64,
    pub booking: Booking,
    /// It and the starts right after it, this many in all, go to one process. 0 in the others.
    pub group_size: u32,
    /// Its large outputs may stay on the worker when it reports.
    pub may_keep: bool,
}

impl Start {
    /// For what a worker does before a task's attempt, and never reports.
    pub fn ahead(worker: WorkerId, id: AttemptId, run: RunId, task: TaskId, booking: Booking) -> Self {
        Self { worker, attempt: id, run, task, number: 1, basis: 0, booking, group_size: 0, may_keep: false }
    }
}
