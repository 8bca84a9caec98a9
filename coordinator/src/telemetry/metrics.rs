//! The metrics, and the counters behind some. No label holds a unit's id or any other text of a plan's.

use std::collections::BTreeMap;

use fanwave_core::{Ending, Entry, Record, Run};
use fanwave_plan::{Resources, Spend, cores};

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
pub(crate) const BY_RUN: &str = "fanwave.wave.units";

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
        _ if ending.is_failure() => 1,
        Ending::Cancelled => 2,
        _ => 3,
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

    pub fn tally(&self) -> Tally {
        let mut tally = self.rare.clone();
        for (outcome, count) in OUTCOMES.iter().zip(self.attempts) {
            tally.add("fanwave.attempts", &[("outcome", outcome)], count as f64);
        }
        tally.add("fanwave.attempt.queue_seconds", &[], self.waited);
        tally.add("fanwave.attempt.run_seconds", &[], self.ran);
        tally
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
