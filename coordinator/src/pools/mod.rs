//! The pools that workers may be borrowed from: what each offers, and how it stands. `lending` does the borrowing.

mod config;
mod shortfalls;
mod standing;

use std::time::Duration;

pub use config::Pool;
pub(crate) use standing::Standing;

const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

pub(crate) fn pause_after(failures: u32) -> Duration {
    (FIRST_PAUSE * 2u32.pow(failures.clamp(1, 10) - 1)).min(LONGEST_PAUSE)
}
