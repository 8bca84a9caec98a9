//! How good the schedules are: a workload's time divided by its lower bound.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Context;
use serde_json::Value;

use crate::Options;
use crate::hyperqueue::HyperQueue;
use crate::lab::Lab;
use crate::measure::Target::AtMost;
use crate::measure::{heading, timed, verdict};

pub struct Workload {
    pub name: String,
    pub units: Vec<Value>,
    pub workers: Vec<Value>,
    bound: f64,
    /// This and the other figures are multiples of `bound`.
    forecast: f64,
    /// Longest chain first on the smallest fit, with no reservations.
    baseline: f64,
}

fn read(path: &Path) -> anyhow::Result<Value> {
    Ok(serde_json::from_slice(&std::fs::read(path).with_context(|| path.display().to_string())?)?)
}

pub fn workloads(options: &Options) -> anyhow::Result<Vec<Workload>> {
    let Some(folder) = &options.workloads else { return Ok(Vec::new()) };
    let (folder, lab) = (folder.canonicalize()?, Lab::embedded(options)?);
    let baselines = read(&folder.join("baselines.json")).unwrap_or_default();
    let mut files: Vec<PathBuf> = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<anyhow::Result<_>>()?;
    files.sort();
    let load = |(name, lab_file): (&str, &PathBuf)| {
        let (map, list) = (folder.join(format!("{name}.json")), |value: Value, key: &str| {
            value[key].as_array().cloned().unwrap_or_default()
        });
        let forecast = lab.json(&format!("forecast {} --lab {}", map.display(), lab_file.display()))?;
        let number = |value: &Value| value.as_f64().unwrap_or(f64::NAN);
        let bound = baselines[name]["lower_bound_s"].as_f64().unwrap_or(number(&forecast["lower_bound_seconds"]));
        let (units, workers, baseline) = (
            list(read(&map)?, "units"),
            list(read(lab_file)?, "workers"),
            number(&baselines[name]["longest_tail_smallest_fit"]),
        );
        Ok(Workload {
            name: name.into(),
            units,
            workers,
            bound,
            forecast: number(&forecast["seconds"]) / bound,
            baseline,
        })
    };
    files
        .iter()
        .filter_map(|file| Some((file.file_name()?.to_str()?.strip_suffix(".lab.json")?, file)))
        .map(load)
        .collect()
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let logs: Vec<f64> = values.map(f64::ln).collect();
    (logs.iter().sum::<f64>() / logs.len() as f64).exp()
}

fn print_verdicts(figures: &[(&Workload, f64)], target: f64) {
    verdict("geometric mean", mean(figures.iter().map(|(_, figure)| *figure)), AtMost(target));
    let with_gpus =
        figures.iter().filter(|(workload, _)| workload.units.iter().any(|unit| unit["needs"]["gpu"] == true));
    verdict("of those with GPU units", mean(with_gpus.map(|(_, figure)| *figure)), AtMost(1.06));
    verdict(
        "the worst, × its baseline",
        figures.iter().map(|(workload, figure)| figure / workload.baseline).fold(f64::NAN, f64::max),
        AtMost(1.03),
    );
}

pub fn forecasts(options: &Options) -> anyhow::Result<()> {
    let workloads = workloads(options)?;
    let rows: Vec<_> =
        workloads.iter().map(|one| format!("{:.3}     {:.3}     {}", one.forecast, one.baseline, one.name)).collect();
    heading("Workloads in forecast, ÷ lower bound", format_args!("forecast  baseline\n  {}", rows.join("\n  ")));
    print_verdicts(&workloads.iter().map(|workload| (workload, workload.forecast)).collect::<Vec<_>>(), 1.07);
    Ok(())
}

/// From the client's start to its exit: with right estimates, with wrong ones, and on HyperQueue.
fn run_live(options: &Options, workload: &Workload, seed: u64) -> anyhow::Result<[f64; 3]> {
    let ours = |units: Vec<Value>| {
        // A new lab each time, or it would remember the true times.
        let lab = Lab::start(options, &workload.workers)?;
        lab.write_map("map.json", units).and_then(|()| timed(&mut lab.command("run map.json")))
    };
    let (mut wrong, mut random) = (workload.units.clone(), fastrand::Rng::with_seed(seed));
    for minutes in wrong.iter_mut().map(|unit| &mut unit["needs"]["minutes"]) {
        *minutes = minutes.as_f64().map(|right| right * (random.f64() * 2.0 - 1.0).exp2()).into();
    }
    let (right, wrong) = (ours(workload.units.clone())?, ours(wrong)?);
    let theirs = HyperQueue::start(options, &workload.workers)?.map(|hq| hq.run(&workload.units)).transpose();
    let theirs = theirs.inspect_err(|error| eprintln!("HyperQueue on {}: {error}", workload.name)).ok().flatten();
    Ok([right, wrong, theirs.unwrap_or(f64::NAN)].map(|seconds| seconds / workload.bound))
}

/// Measures `--parallel` workloads at a time, each with a seed of its own.
pub fn in_parallel<'a, T: Send>(
    options: &Options,
    workloads: Vec<&'a Workload>,
    measure: impl Fn(&Workload, u64) -> anyhow::Result<T> + Sync,
) -> anyhow::Result<Vec<(&'a Workload, T)>> {
    let (left, done) = (Mutex::new(workloads.into_iter().zip(options.seed..)), Mutex::new(Vec::new()));
    let work = || {
        while let Some((workload, seed)) = { left.lock().map(|mut left| left.next()).ok().flatten() } {
            let figures = measure(workload, seed)?;
            done.lock().expect("no holder panics").push((workload, figures));
        }
        anyhow::Ok(())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..options.parallel).map(|_| scope.spawn(work)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
    })?;
    let mut done = done.into_inner().expect("no holder panics");
    done.sort_by_key(|(workload, _)| &workload.name);
    Ok(done)
}

pub fn live(options: &Options) -> anyhow::Result<()> {
    let workloads = workloads(options)?;
    let done = in_parallel(options, workloads.iter().collect(), |workload, seed| run_live(options, workload, seed))?;
    let rows: Vec<_> = done
        .iter()
        .map(|(one, [right, wrong, hq])| {
            format!("{:.3}     {right:.3}  {wrong:.3}            {hq:.3}       {}", one.forecast, one.name)
        })
        .collect();
    heading(
        "Workloads live, ÷ lower bound, one run each",
        format_args!("forecast  live   wrong estimates  HyperQueue\n  {}", rows.join("\n  ")),
    );
    print_verdicts(&done.iter().map(|(workload, figures)| (*workload, figures[0])).collect::<Vec<_>>(), 1.09);
    let misses = done.iter().map(|(workload, figures)| (figures[0] / workload.forecast - 1.0).abs() * 100.0);
    verdict("% between a live run and its forecast, at worst", misses.fold(f64::NAN, f64::max), AtMost(3.0));
    verdict("geometric mean with wrong estimates", mean(done.iter().map(|(_, figures)| figures[1])), AtMost(1.16));
    let excess = |column: usize| {
        mean(done.iter().filter(|(_, figures)| !figures[2].is_nan()).map(|(_, figures)| figures[column])) - 1.0
    };
    verdict(&format!("time above the bound, × HyperQueue's {:.3}", excess(2)), excess(0) / excess(2), AtMost(0.5));
    Ok(())
}
