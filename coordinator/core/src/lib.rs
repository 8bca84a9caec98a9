//! The scheduler, as a synchronous state machine: an [`Event`] and the time go in, [`Effect`]s
//! come out. It has no sockets, disk, clock or locks, so the coordinator, [`forecast`] and the
//! fault simulator all drive the same [`Core`].

mod attempts;
mod blame;
mod borrowing;
mod budget;
mod event;
mod forecast;
mod groups;
mod ids;
mod invariants;
mod lab;
mod lookahead;
mod machine;
mod membership;
mod place;
mod record;
mod recovery;
mod run;
mod schedule;
mod why;

pub use attempts::Attempt;
pub use borrowing::Offer;
pub use budget::Grant;
pub use event::{Claim, Effect, Event, Hello, Outcome, Report, Reuse, Start};
pub use forecast::{Forecast, forecast, simulate};
pub use ids::{AttemptId, Part, RunId, TaskId, WorkerId};
pub use lab::{Booking, Gpu, GpuBooking, GpuKind, Lab, Load, Presence, Shortage, Worker, WorkerRecord, WorkerSpec};
pub use lookahead::look_ahead;
pub use machine::{Config, Core, Refused};
pub use place::Obstacle;
pub use record::{Ending, Entry, Failure, FailureKind, ModelUse, Placement, Record, Setback, Yield};
pub use run::{
    Bound, Counts, EarlierAttempt, Estimate, Estimates, ItemProgress, Limit, Mismatch, Run, RunOptions, RunState, Task,
    TaskState, UnitState, Wait,
};
pub use why::Waiting;
