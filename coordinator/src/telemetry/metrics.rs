//! The metrics, and reading them off the engine. No label holds a unit's id or any other text of a plan's.

use std::collections::BTreeMap;

use fanwave_core::{Ending, Entry, Presence, Record, Run, Setback, UnitState};
use fanwave_plan::{Resources, Spend, cores};

use crate::engine::Engine;
use crate::views;

/// Later waves share one label.
const WAVES: usize = 20;
/// How many runs have gauges of their own.
const RUNS: usize = 20;

pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
    pub is_counter: bool,
}

pub struct Sample {
    pub name: &'static str,
    pub labels: Labels,
    pub value: f64,
}

type Labels = Vec<(&'static str, String)>;

const fn gauge(name: &'static str, help: &'static str) -> Metric {
    Metric { name, help, is_counter: false }
}

const fn counter(name: &'static str, help: &'static str) -> Metric {
    Metric { name, help, is_counter: true }
}

/// Run ids are without bound, so Prometheus is not given this one.
pub(super) const BY_RUN: &str = "fanwave.wave.units";

pub const COORDINATOR: &[Metric] = &[
    gauge("fanwave.runs.live", "Runs in progress"),
    gauge("fanwave.eta_seconds", "The least time until the live runs have ended"),
    gauge("fanwave.units", "The live runs' units, by wave and state"),
    gauge(BY_RUN, "A recent run's units, by wave and state"),
    gauge("fanwave.workers", "Workers, by state"),
    gauge(
        "fanwave.lab.capacity",
        "What the connected workers have, by resource, and whether it is booked, used by others or free",
    ),
    counter("fanwave.runs.ended", "Runs that have ended, by state"),
    counter("fanwave.attempts", "Attempts that have ended, by outcome"),
    counter("fanwave.attempt.queue_seconds", "Time that tasks have waited once ready"),
    counter("fanwave.attempt.run_seconds", "Time that attempts have run"),
    counter("fanwave.model.calls", "Model calls"),
    counter("fanwave.model.tokens", "Tokens that models have reported, by direction"),
    counter("fanwave.model.cost_usd", "The cost of the model calls whose cost is known"),
];

pub const WORKER: &[Metric] = &[
    gauge("fanwave.worker.connected", "1 while it has a coordinator"),
    gauge("fanwave.worker.attempts", "Attempts that it is running"),
    gauge("fanwave.worker.capacity", "What it has, and what others use of that, by resource"),
];

/// Sums the values that have the same name and labels.
#[derive(Clone, Default)]
pub struct Tally(BTreeMap<(&'static str, Labels), f64>);

impl Tally {
    pub fn add(&mut self, name: &'static str, labels: &[(&'static str, &str)], value: f64) {
        *self.0.entry((name, labels.iter().map(|(key, value)| (*key, (*value).to_owned())).collect())).or_default() +=
            value;
    }

    pub fn add_resources(&mut self, name: &'static str, usage: &str, amounts: Resources) {
        for (resource, value) in [
            ("cpu", cores(amounts.millicores)),
            ("ram_bytes", amounts.ram_bytes as f64),
            ("disk_bytes", amounts.disk_bytes as f64),
        ] {
            self.add(name, &[("resource", resource), ("use", usage)], value);
        }
    }

    pub fn into_samples(self) -> Vec<Sample> {
        self.0.into_iter().map(|((name, labels), value)| Sample { name, labels, value }).collect()
    }
}

const OUTCOMES: [&str; 4] = ["completed", "failed", "cancelled", "interrupted"];

pub(crate) fn outcome(ending: &Ending) -> &'static str {
    OUTCOMES[position_of(ending)]
}

fn position_of(ending: &Ending) -> usize {
    match ending {
        Ending::Completed(_) => 0,
        Ending::Failed(_) | Ending::Again(Setback::Failed(_) | Setback::OutOfMemory { .. }) => 1,
        Ending::Cancelled => 2,
        Ending::Again(_) => 3,
    }
}

/// Since the process started.
#[derive(Default)]
pub(crate) struct Counters {
    attempts: [u64; 4],
    waited: f64,
    ran: f64,
    rare: Tally,
}

impl Counters {
    pub fn count(&mut self, run: &Run, entry: &Entry) {
        match &entry.record {
            Record::Finished => self.rare.add("fanwave.runs.ended", &[("state", &run.state().to_string())], 1.0),
            Record::Ended { task, placement, ending } => {
                self.attempts[position_of(ending)] += 1;
                self.waited += run.task(*task).map_or(0.0, |task| (placement.started - task.ready_at).seconds());
                self.ran += (entry.at - placement.started).seconds();
                placement.model.iter().filter_map(|model| model.spent).for_each(|spent| self.count_spend(spent));
            }
            _ => {}
        }
    }

    fn count_spend(&mut self, spent: Spend) {
        self.rare.add("fanwave.model.calls", &[], spent.calls as f64);
        self.rare.add(
            "fanwave.model.cost_usd",
            &[],
            if spent.cost_unknown { 0.0 } else { Spend::dollars(spent.nanodollars) },
        );
        for (direction, tokens) in [("input", spent.input_tokens), ("output", spent.output_tokens)] {
            self.rare.add(
                "fanwave.model.tokens",
                &[("direction", direction)],
                if spent.tokens_unknown { 0.0 } else { tokens as f64 },
            );
        }
    }
}

impl Engine {
    pub(crate) fn samples(&self) -> Vec<Sample> {
        let (mut tally, live) = (self.counters.rare.clone(), self.core.live_runs());
        OUTCOMES
            .iter()
            .zip(self.counters.attempts)
            .for_each(|(outcome, count)| tally.add("fanwave.attempts", &[("outcome", outcome)], count as f64));
        tally.add("fanwave.attempt.queue_seconds", &[], self.counters.waited);
        tally.add("fanwave.attempt.run_seconds", &[], self.counters.ran);
        tally.add("fanwave.runs.live", &[], live.len() as f64);
        let left = live.iter().filter_map(|run| self.core.time_left(run, self.clock.now())).map(|left| left.time).max();
        tally.add("fanwave.eta_seconds", &[], left.unwrap_or_default().seconds());
        live.iter().for_each(|run| add_waves(&mut tally, "fanwave.units", None, run));
        let ended = self
            .runs
            .keys()
            .filter_map(|&id| self.core.run(id))
            .filter(|run| live.iter().all(|other| other.id != run.id));
        live.iter()
            .chain(ended)
            .take(RUNS)
            .for_each(|run| add_waves(&mut tally, BY_RUN, Some(&run.id.to_string()), run));
        for (_, worker) in self.core.lab().iter().filter(|(_, worker)| worker.spec().shared) {
            tally.add("fanwave.workers", &[("state", views::worker_state(worker).0.into())], 1.0);
            if worker.presence() == Presence::Online {
                let (name, load) = ("fanwave.lab.capacity", worker.load());
                let uses = [("booked", worker.booked()), ("outside", load.outside), ("free", worker.free())];
                uses.into_iter().for_each(|(usage, amounts)| tally.add_resources(name, usage, amounts));
                for (device, gpu) in worker.spec().gpus.iter().enumerate() {
                    let (free, outside) =
                        (worker.free_vram_bytes(device), load.outside_vram_bytes.get(device).copied().unwrap_or(0));
                    let uses = [
                        ("booked", gpu.vram_bytes.saturating_sub(free + outside)),
                        ("outside", outside),
                        ("free", free),
                    ];
                    uses.into_iter().for_each(|(usage, bytes)| {
                        tally.add(name, &[("resource", "vram_bytes"), ("use", usage)], bytes as f64)
                    });
                }
            }
        }
        tally.into_samples()
    }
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
