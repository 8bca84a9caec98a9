//! The worker's own types for a task: what it is asked to do, what it is given, and how it ends.

mod assignment;
mod brief;
mod input;
mod item_source;
mod job;
mod outcome;
mod text;

pub use assignment::{
    Assignment, Booking, Check, GpuBooking, Join, Private, Procedure, Recipe, Regenerated, Work, WorktreeSpec,
};
pub use brief::{Brief, Exchange};
pub use input::{Batch, Changes, Input, InputFile, InputList, Role};
pub use item_source::{ItemSource, paths_of};
pub use job::Job;
pub use outcome::{FailureKind, Incomplete, Phase, Phases, Report, Results, Unavailable, failed, failed_by};
pub use text::{MESSAGE_BYTES_KEPT, shorten};
