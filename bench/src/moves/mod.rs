//! Moving files between machines whose links are slow. Each trial has a new lab, whose start is not timed.

mod data;
mod patterns;
mod peer;
pub mod plain_tcp;
mod ray;
mod taskvine;
mod workload;

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde_json::json;

use self::patterns::Pattern;
use self::peer::Peer;
pub use self::ray::ray_data;
use self::workload::Workload;
use crate::Options;
use crate::lab::Lab;
use crate::measure::{heading, medians, timed};
use crate::network::{MOST_WORKERS, Network, worker_name};

/// What each worker offers, under fanwave and its peers alike.
const WORKER_CPUS: u32 = 2;

#[derive(Args)]
#[command(next_help_heading = "For `moves`")]
pub struct Settings {
    /// The workloads to run [default: all]
    #[arg(long, value_name = "WORKLOAD", value_delimiter = ',')]
    only: Vec<Pattern>,
    /// The rate of each machine's link, in each direction
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    link_mbit: u32,
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u8).range(2..=i64::from(MOST_WORKERS)))]
    workers: u8,
    /// Multiplies the sizes of files, and in `folder` their number. The targets are meant for 1
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    scale: f64,
    /// A Python that has `ndcctools`, with `vine_worker` beside it
    #[arg(long, value_name = "PYTHON")]
    taskvine: Option<PathBuf>,
    /// A Python that has `ray`, with that program beside it. `pipeline` uses it too, and needs `ray[data]`
    #[arg(long, value_name = "PYTHON")]
    ray: Option<PathBuf>,
    /// How long a peer may take over one workload, or to start one node
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u64).range(1..))]
    peer_seconds: u64,
}

impl Settings {
    fn workers(&self) -> usize {
        self.workers.into()
    }

    fn link_bytes_per_second(&self) -> f64 {
        f64::from(self.link_mbit) * 1e6 / 8.0
    }

    fn scaled(&self, amount: f64) -> usize {
        (amount * self.scale).ceil() as usize
    }
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0).ok_or("expected a number above 0")
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let settings = &options.moves;
    let mbit = plain_tcp::mbit_per_second(&Network::start(1, settings.link_mbit)?)?;
    heading(
        format_args!("Moving files over links of {} Mbit/s", settings.link_mbit),
        format_args!("plain TCP on one link: {mbit:.1} Mbit/s"),
    );
    for pattern in if settings.only.is_empty() { Pattern::value_variants() } else { &settings.only } {
        compare(options, &pattern.prepare(settings, options.seed)?)?;
    }
    Ok(())
}

fn compare(options: &Options, workload: &Workload) -> anyhow::Result<()> {
    let settings = &options.moves;
    let mut taskvine = Peer::new("TaskVine", settings.taskvine.as_deref(), taskvine::run);
    let mut ray = Peer::new("Ray", settings.ray.as_deref(), ray::run);
    let [ours, on_taskvine, on_ray] = medians(
        options.rounds,
        [
            &mut || workload.measure(|| run_fanwave(options, workload)),
            &mut || Ok(taskvine.measure(settings, workload)),
            &mut || Ok(ray.measure(settings, workload)),
        ],
    )?;
    let figures = [Some(format!("fanwave {ours:.2}")), taskvine.describe(on_taskvine), ray.describe(on_ray)];
    workload.print(&figures.into_iter().flatten().collect::<Vec<_>>().join(", "), ours);
    Ok(())
}

/// Seconds from the client's start to its exit.
fn run_fanwave(options: &Options, workload: &Workload) -> anyhow::Result<f64> {
    let gpus = vec![json!({"vram_gb": 24}); workload.gpus_per_worker()];
    let workers: Vec<_> =
        (0..workload.workers()).map(|n| json!({"name": worker_name(n), "cpu": WORKER_CPUS, "gpus": gpus})).collect();
    let lab = Lab::start_on(Network::start(workers.len(), options.moves.link_mbit)?, options, &workers)?;
    lab.write_map("map.json", workload.units().iter().cloned())?;
    timed(lab.command("run map.json --dir").arg(workload.sources()))
}
