//! The core's time: microseconds since 1970, which never go back and which count suspend.

use std::time::{Duration, SystemTime};

use fanwave_plan::Micros;

#[derive(Clone, Copy)]
pub struct Clock {
    uptime: fn() -> Duration,
    booted: Micros,
}

pub fn wall_time() -> Micros {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().into()
}

impl Clock {
    pub fn new(uptime: fn() -> Duration) -> Self {
        Self { uptime, booted: wall_time() - uptime().into() }
    }

    pub fn now(self) -> Micros {
        self.booted + (self.uptime)().into()
    }
}
