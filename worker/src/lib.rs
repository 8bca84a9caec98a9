//! The worker: it measures its machine, and runs the attempts that a coordinator sends it.
//!
//! Imports point one way: `link` → `attempt`, `capacity` → `peers`, `wire`, `worktree`, `staging`, `runners`,
//! `environments`, `confine`
//! → `task`, `process`, `cache` → `system`.

mod attempt;
mod cache;
mod capacity;
mod config;
mod confine;
mod control;
mod environments;
pub mod git;
mod hours;
mod ledger;
mod link;
mod peers;
mod process;
mod progress;
mod runners;
mod staging;
mod suspect;
pub mod system;
mod task;
mod trial;
mod variables;
mod wire;
pub mod worktree;

pub use attempt::OpenDraft;
pub use capacity::{LIST_EGL_DEVICES, list_egl_devices};
pub use config::{Config, Confine, Declared, DeclaredGpu, Inherit, Loan, PeerListen, Settings};
pub use environments::{capabilities, find_program};
pub use hours::Hours;
pub use link::{Joined, Vitals, Worker, lay_out, measure, preview_brief};
pub use process::{SUPERVISE, gap_in_log, supervise};
pub use runners::{Runners, STARTER};
pub use staging::{Preference, Way};
pub use system::remove_tree;
pub use trial::{try_confinement, try_environments};
pub use variables::{can_change_results, is_replaced};
