//! Units with their files, and how a run of them is judged.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use serde_json::Value;

use super::data::Data;
use crate::measure::Target::{AtLeast, AtMost};
use crate::measure::{heading, output, verdict};

pub enum Goal {
    /// A run takes at most `target` times the floor.
    Time { floor_seconds: f64, target: f64 },
    /// A command is running for `target_percent` of a run. Each adds a line with its start and end to `clock`.
    BusyGpu { clock: PathBuf, target_percent: f64 },
}

pub struct Workload {
    title: String,
    data: Data,
    units: Vec<Value>,
    units_without_items: Option<Vec<Value>>,
    /// What one worker's units read.
    bytes_per_worker: usize,
    goal: Goal,
}

impl Workload {
    pub fn new(title: String, data: Data, units: Vec<Value>, bytes_per_worker: usize, goal: Goal) -> Self {
        Self { title, data, units, units_without_items: None, bytes_per_worker, goal }
    }

    /// The peers have no items, and run these units instead.
    pub fn or_without_items(self, units: Vec<Value>) -> Self {
        Self { units_without_items: Some(units), ..self }
    }

    pub fn workers(&self) -> usize {
        self.units.iter().map(|unit| &unit["machine"]).collect::<HashSet<_>>().len()
    }

    pub fn gpus_per_worker(&self) -> usize {
        usize::from(matches!(self.goal, Goal::BusyGpu { .. }))
    }

    pub fn bytes_per_worker(&self) -> usize {
        self.bytes_per_worker
    }

    pub fn sources(&self) -> PathBuf {
        self.data.sources()
    }

    /// Each comes after those that make its inputs.
    pub fn units(&self) -> &[Value] {
        &self.units
    }

    pub fn units_without_items(&self) -> &[Value] {
        self.units_without_items.as_deref().unwrap_or(&self.units)
    }

    /// Turns the seconds that `run` returns into this workload's figure.
    pub fn measure(&self, run: impl FnOnce() -> anyhow::Result<f64>) -> anyhow::Result<f64> {
        // Otherwise this trial would wait for the disk to write what the last one left.
        output(Command::new("sync").arg("--file-system").arg(self.sources()))?;
        match &self.goal {
            Goal::Time { .. } => run(),
            Goal::BusyGpu { clock, .. } => {
                std::fs::write(clock, "")?;
                let seconds = run()?;
                Ok(busy_seconds(clock)? / seconds * 100.0)
            }
        }
    }

    pub fn print(&self, figures: &str, ours: f64) {
        match self.goal {
            Goal::Time { floor_seconds, target } => {
                heading(&self.title, format_args!("seconds: {figures}, the floor {floor_seconds:.2}"));
                verdict("× the floor", ours / floor_seconds, AtMost(target));
            }
            Goal::BusyGpu { target_percent, .. } => {
                heading(&self.title, format_args!("% of the run with a command running: {figures}"));
                verdict("% of the run", ours, AtLeast(target_percent));
            }
        }
    }
}

fn busy_seconds(clock: &Path) -> anyhow::Result<f64> {
    let mut seconds = 0.0;
    for line in std::fs::read_to_string(clock)?.lines() {
        let (start, end) = line.split_once(' ').context("a command noted no end")?;
        seconds += end.parse::<f64>()? - start.parse::<f64>()?;
    }
    Ok(seconds)
}
