//! The scheduler, as a synchronous state machine: an [`Event`] and the time go in, [`Effect`]s
//! come out. It has no sockets, disk, clock or locks, so the coordinator's engine and [`forecast`]
//! drive the same [`Core`].

mod batching;
mod estimates;
mod event;
mod forecast;
mod ids;
mod lab;
mod lookahead;
mod machine;
mod moves;
mod options;
mod pages;
mod place;
mod record;
mod resolve;
mod run;

pub use batching::{Arrival, Backlog, Division, Piece, Undivided, Window, batch_starts};
pub use estimates::{Estimate, Estimates};
pub use event::{Claim, Effect, Event, Hello, Metrics, Outcome, Progress, Report, Reuse, Start};
pub use forecast::{Doubt, Forecast, Links, Present, Prospect, Prospects, forecast, forecast_over, simulate};
pub use ids::{AttemptId, Part, RunId, TaskId, WorkerId};
pub use lab::{
    Booking, Gpu, GpuBooking, GpuKind, Lab, Load, Mismatch, Network, Offer, Presence, Serving, Shortage, Worker,
    WorkerRecord, WorkerSpec,
};
pub use lookahead::look_ahead;
pub use machine::{Attempt, Config, Core, Direction, Fetcher, Refused, Scarcity, Whereabouts, Wish};
pub use moves::{Holding, Move, Node, Priority, Transfer, TransferFault};
pub use options::RunOptions;
pub use pages::{Page, Pages};
pub use place::Obstacle;
pub use record::{Checkpoint, Ending, Entry, Failure, FailureKind, Hold, ModelUse, Placement, Record, Setback, Yield};
pub use resolve::Resolved;
pub use run::{
    BLOBS_WEIGHED, Bound, Call, Chain, Counts, EarlierAttempt, Exchange, Grant, ItemProgress, LargeSources, Limit, Run,
    RunState, Task, TaskState, UnitState, Wait, Waiting,
};

use ids::QueueId;
