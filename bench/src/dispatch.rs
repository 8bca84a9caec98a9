//! The cost of dispatch itself, with units that do nothing.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Options;
use crate::hyperqueue::HyperQueue;
use crate::lab::{Lab, two_cpu_workers};
use crate::measure::Target::{AtLeast, AtMost};
use crate::measure::{NO_OP, bare_spawns, heading, medians, output, timed, verdict};

const UNITS: usize = 10_000;
const STEPS: usize = 1000;

pub fn no_ops(options: &Options) -> anyhow::Result<()> {
    let units: Vec<Value> = (0..UNITS).map(|n| json!({"id": format!("u{n}"), "run": [NO_OP]})).collect();
    for (workers, target) in [(1, 2.0), (2, 1.5)] {
        let (lab, hq) =
            (Lab::start(options, &two_cpu_workers(workers))?, HyperQueue::start(options, &two_cpu_workers(workers))?);
        lab.write_map("map.json", units.clone())?;
        let [ours, array, file, floor] = medians(
            options.rounds,
            [
                &mut || timed(&mut lab.command("run map.json")),
                &mut || hq.as_ref().map_or(Ok(f64::NAN), |hq| hq.no_ops(UNITS)),
                &mut || hq.as_ref().map_or(Ok(f64::NAN), |hq| hq.run(&units)),
                &mut || bare_spawns(UNITS, 2 * workers),
            ],
        )?
        .map(|seconds| UNITS as f64 / seconds);
        let figures = format!(
            "a second: fanwave {ours:.0}, HyperQueue {array:.0} as an array and {file:.0} from a job file, bare spawns {floor:.0}"
        );
        heading(format_args!("{UNITS} no-op units on {workers} × 2 cpus"), figures);
        verdict("× HyperQueue's better rate", ours / array.max(file), AtLeast(target));
    }
    Ok(())
}

pub fn chain(options: &Options) -> anyhow::Result<()> {
    let lab = Lab::start(options, &two_cpu_workers(1))?;
    let after = |n: usize, name: &str| Vec::from_iter(n.checked_sub(1).map(|before| format!("{name}{before}")));
    lab.write_map(
        "plain.json",
        (0..STEPS).map(|n| json!({"id": format!("u{n}"), "deps": after(n, "u"), "run": [NO_OP]})),
    )?;
    let mut random = fastrand::Rng::with_seed(options.seed);
    std::fs::write(lab.path().join("file0"), std::iter::repeat_with(|| random.u8(..)).take(1024).collect::<Vec<_>>())?;
    let pass_on = |n: usize| {
        let (from, to) = (format!("file{n}"), format!("file{}", n + 1));
        json!({"id": format!("u{n}"), "inputs": [from], "outputs": [to], "run": ["cp", from, to]})
    };
    lab.write_map("file.json", (0..STEPS).map(pass_on))?;
    let dask = |python| {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/dask_chain.py");
        Ok(output(Command::new(python).args([script, &STEPS.to_string(), NO_OP]).current_dir(lab.path()))?
            .trim()
            .parse()?)
    };
    let [plain, file, dask, floor] = medians(
        options.rounds,
        [
            &mut || timed(&mut lab.command("run plain.json")),
            &mut || timed(&mut lab.command("run file.json")),
            &mut || options.python.as_ref().map_or(Ok(f64::NAN), dask),
            &mut || bare_spawns(STEPS, 1),
        ],
    )?
    .map(|seconds| seconds * 1000.0 / STEPS as f64);
    let figures =
        format!("ms a step: fanwave {plain:.3}, with a 1 KB file {file:.3}, Dask {dask:.3}, bare spawns {floor:.3}");
    heading(format_args!("A chain of {STEPS} units on a lab"), figures);
    verdict("× a bare spawn", plain / floor, AtMost(3.0));
    verdict("× faster than Dask", dask / plain, AtLeast(3.0));
    verdict("with the file, × a bare spawn", file / floor, AtMost(5.0));
    Ok(())
}

pub fn embedded(options: &Options) -> anyhow::Result<()> {
    let lab = Lab::embedded(options)?;
    lab.write_map("map.json", [json!({"id": "u", "run": [NO_OP]})])?;
    let [ours, floor] = medians(
        options.rounds * 10,
        [&mut || timed(&mut lab.command("run map.json")), &mut || Ok(bare_spawns(50, 1)? / 50.0)],
    )?;
    heading(
        "One no-op unit, embedded, start to exit",
        format_args!("ms: fanwave {:.1}, a bare spawn {:.3}", ours * 1000.0, floor * 1000.0),
    );
    verdict("× a bare spawn", ours / floor, AtMost(60.0));
    Ok(())
}

pub fn idle(options: &Options) -> anyhow::Result<()> {
    const WATCHED: Duration = Duration::from_secs(20);
    let lab = Lab::start(options, &[json!({"name": "measured"})])?;
    let (worker, before) = (&lab.workers[0], lab.workers[0].cpu_seconds()?);
    std::thread::sleep(WATCHED);
    heading("An idle worker that measures its machine", format_args!("watched for {WATCHED:?}"));
    verdict("MB resident", worker.megabytes("VmRSS").unwrap_or(f64::INFINITY), AtMost(25.0));
    verdict("% of a core", (worker.cpu_seconds()? - before) / WATCHED.as_secs_f64() * 100.0, AtMost(0.5));
    Ok(())
}
