//! Keeps the engine's forecast fresh for whoever is looking, at a small share of one core.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::actor::{EngineHandle, Stopped};

/// A forecast stands for this many times as long as it took to make.
const LIFE_PER_COST: u32 = 100;
const LONGEST_LIFE: Duration = Duration::from_secs(30);
/// Even if an order makes it void, the next begins no sooner than this many times its cost after it began.
const GAP_PER_COST: u32 = 4;

#[derive(Default)]
pub struct Forecaster {
    /// Locked while a forecast is being made.
    latest: Mutex<Option<Made>>,
}

#[derive(Clone, Copy)]
struct Made {
    began: Instant,
    cost: Duration,
}

impl Made {
    fn is_young(self) -> bool {
        self.began.elapsed() < self.cost + (self.cost * LIFE_PER_COST).min(LONGEST_LIFE)
    }

    fn gap_left(self) -> Duration {
        (self.cost * GAP_PER_COST).saturating_sub(self.began.elapsed())
    }
}

impl Forecaster {
    /// Blocks until the engine has a forecast that stands, or one has been made since this was called.
    pub fn refresh(&self, engine: &EngineHandle) -> Result<(), Stopped> {
        let asked = Instant::now();
        let mut latest = self.latest.lock().expect("no holder panics");
        if latest.is_some_and(|made| made.began > asked) {
            return Ok(());
        }
        let is_young = latest.is_some_and(Made::is_young);
        if engine
            .ask_blocking(move |engine| engine.core().live_runs().is_empty() || (is_young && engine.has_forecast()))?
        {
            return Ok(());
        }
        std::thread::sleep(latest.map(Made::gap_left).unwrap_or_default());
        let (began, (present, epoch)) = engine.ask_blocking(|engine| (Instant::now(), engine.present()))?;
        let prospects = present.forecast();
        *latest = Some(Made { began, cost: began.elapsed() });
        engine.ask_blocking(move |engine| engine.take_in_forecast(prospects, epoch))
    }
}
