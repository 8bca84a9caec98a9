//! Moves of data in words, which the coordinator and the command line both show.

use std::fmt;

use fanwave_plan::size;

use crate::v1;

/// `12 MiB of 50 MiB from w1, at 11 MiB/s`.
impl fmt::Display for v1::MoveView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", size(self.bytes))?;
        if let Some(total) = self.total_bytes {
            write!(f, " of {}", size(total))?;
        }
        write!(f, " from {}", self.from.as_deref().unwrap_or("the coordinator"))?;
        if self.bytes > 0 {
            write!(f, ", at {}/s", size(self.bytes_per_second as u64))?;
        }
        Ok(())
    }
}

impl v1::MovedView {
    pub fn has_any(&self) -> bool {
        self.from_workers + self.from_coordinator > 0
    }
}

impl fmt::Display for v1::MovedView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} between workers, {} from the coordinator", size(self.from_workers), size(self.from_coordinator))
    }
}
