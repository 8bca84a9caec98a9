//! Keeps the engine's forecast fresh for whoever is looking, at a small share of one core.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::actor::{EngineHandle, Stopped};

/// A forecast stands for this many times as long as it took to make.
const LIFE_PER_COST: u32 = 100;
const LONGEST_LIFE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Forecaster {
    /// Locked while a forecast is being made.
    stands_until: Mutex<Option<Instant>>,
}

impl Forecaster {
    /// Blocks until the engine has a forecast that stands.
    pub fn refresh(&self, engine: &EngineHandle) -> Result<(), Stopped> {
        let mut stands_until = self.stands_until.lock().expect("no holder panics");
        let is_young = stands_until.is_some_and(|until| Instant::now() < until);
        let taken = engine.ask_blocking(move |engine| {
            let began = Instant::now();
            let is_needless = engine.core().live_runs().is_empty() || (is_young && engine.has_forecast());
            (!is_needless).then(|| (engine.present(), began.elapsed()))
        })?;
        let Some(((present, epoch), copying)) = taken else { return Ok(()) };
        let began = Instant::now();
        let prospects = present.forecast();
        *stands_until = Some(Instant::now() + ((copying + began.elapsed()) * LIFE_PER_COST).min(LONGEST_LIFE));
        engine.ask_blocking(move |engine| engine.take_in_forecast(prospects, epoch))
    }
}
