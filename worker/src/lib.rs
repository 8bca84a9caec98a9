//! The worker: it measures its machine, and runs the attempts that a coordinator sends it.

mod attempt;
mod cache;
mod capacity;
mod config;
pub mod git;
mod ledger;
mod link;
mod process;
mod runners;
mod staging;
pub mod system;
pub mod worktree;

pub use attempt::{is_replaced, lay_out};
pub use capacity::{Hours, LIST_EGL_DEVICES, list_egl_devices, measure};
pub use config::{Config, Declared, DeclaredGpu, Inherit, Loan};
pub use link::{Joined, Vitals, Worker};
pub use process::{SUPERVISE, gap_in_log, remove_tree, supervise};
pub use runners::{Runners, STARTER};
pub use staging::{Preference, Way};
