//! Reading the metrics off the engine.

use fanwave_core::{Presence, Run, RunState, UnitState};

use crate::engine::Engine;
use crate::telemetry::metrics::{BY_RUN, Sample, Tally};
use crate::views;

/// Later waves share one label.
const WAVES: usize = 20;
/// How many runs have gauges of their own.
const RUNS: usize = 20;

pub fn samples(engine: &Engine) -> Vec<Sample> {
    let mut tally = engine.counters().tally();
    let live = engine.core().live_runs();
    tally.add("fanwave.runs.live", &[], live.len() as f64);
    let left =
        live.iter().filter_map(|run| engine.prospect(run.id())).map(|prospect| prospect.end() - engine.now()).max();
    tally.add("fanwave.eta_seconds", &[], left.unwrap_or_default().seconds());
    live.iter().for_each(|run| add_waves(&mut tally, "fanwave.units", None, run));
    let ended = engine.runs_in_memory().filter(|run| run.state() != RunState::InProgress);
    live.iter().chain(ended).take(RUNS).for_each(|run| add_waves(&mut tally, BY_RUN, Some(&run.id().to_string()), run));
    for (id, worker) in engine.core().lab().iter().filter(|(_, worker)| worker.spec().shared) {
        tally.add("fanwave.workers", &[("state", views::worker_state(engine.core(), id).0.into())], 1.0);
        if worker.presence() == Presence::Online {
            let (name, load) = ("fanwave.lab.capacity", worker.load());
            let uses = [("booked", worker.booked()), ("outside", load.outside), ("free", worker.free())];
            uses.into_iter().for_each(|(usage, amounts)| tally.add_resources(name, usage, amounts));
            for device in 0..worker.spec().gpus.len() {
                let uses = [
                    ("booked", worker.booked_vram_bytes(device)),
                    ("outside", worker.outside_vram_bytes(device)),
                    ("free", worker.free_vram_bytes(device)),
                ];
                uses.into_iter().for_each(|(usage, bytes)| {
                    tally.add(name, &[("resource", "vram_bytes"), ("use", usage)], bytes as f64)
                });
            }
        }
    }
    tally.into_samples()
}

fn add_waves(tally: &mut Tally, name: &'static str, id: Option<&str>, run: &Run) {
    let own = run
        .waves()
        .iter()
        .take(WAVES)
        .enumerate()
        .map(|(wave, counts)| (wave.to_string(), UnitState::ALL.map(|state| counts[state])));
    let early = |state| run.waves().iter().take(WAVES).map(|counts| counts[state]).sum::<u32>();
    let later = (run.waves().len() > WAVES)
        .then(|| (format!("{WAVES}+"), UnitState::ALL.map(|state| run.counts()[state] - early(state))));
    for (wave, counts) in own.chain(later) {
        for (state, count) in UnitState::ALL.into_iter().zip(counts) {
            let labels: Vec<_> = id
                .map(|id| ("run", id))
                .into_iter()
                .chain([("wave", wave.as_str()), ("state", state.into())])
                .collect();
            tally.add(name, &labels, count.into());
        }
    }
}
