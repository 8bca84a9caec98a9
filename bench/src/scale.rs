//! A million units: checking them, placing them, and holding them in a coordinator.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use fanwave_core::{Estimates, Gpu, Run, RunId, RunOptions, RunState, WorkerSpec, forecast};
use fanwave_plan::{Links, Resources, Thresholds, UnitMap};
use fanwave_proto::v1;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::Options;
use crate::lab::Lab;
use crate::measure::Target::{AtLeast, AtMost};
use crate::measure::{NO_OP, heading, median, medians, output, timed, timed_with_memory, until, verdict};
use crate::stand_in::{self, Answer, Redial, Script};

const MILLION: usize = 1_000_000;
const WAVE: usize = 20_000;

/// Waves of units that each depend on three of the wave before, with what `add` adds to each.
fn layered(count: usize, seed: u64, mut add: impl FnMut(usize, &mut Value, &mut Rng)) -> impl Iterator<Item = Value> {
    let mut random = Rng::with_seed(seed);
    (0..count).map(move |n| {
        let before = (n / WAVE).checked_sub(1).map(|wave| wave * WAVE..(wave + 1) * WAVE);
        let deps: Vec<_> =
            before.iter().flat_map(|wave| [(); 3].map(|()| format!("u{}", random.usize(wave.clone())))).collect();
        let mut unit = json!({"id": format!("u{n}"), "deps": deps, "run": [NO_OP]});
        add(n, &mut unit, &mut random);
        unit
    })
}

pub fn parse_only(_: &Options) -> anyhow::Result<()> {
    std::mem::forget(serde_json::from_str::<Value>(&std::fs::read_to_string("map.json")?)?);
    Ok(())
}

pub fn plan(options: &Options) -> anyhow::Result<()> {
    let lab = Lab::embedded(options)?;
    let mut parse = Command::new(std::env::current_exe()?);
    parse.args(["parse-only", "--fanwave=-"]).current_dir(lab.path());
    for (count, with_paths) in [(MILLION / 10, false), (MILLION, false), (MILLION / 10, true), (MILLION, true)] {
        let add = |n, unit: &mut Value, _: &mut Rng| {
            unit.as_object_mut()
                .into_iter()
                .filter(|_| with_paths)
                .for_each(|unit| _ = unit.insert("paths".into(), json!([format!("/srv/results/{}/u{n}", n % 1000)])))
        };
        lab.write_map("map.json", layered(count, options.seed, add))?;
        let (mut our_mb, mut floor_mb) = (0.0, 0.0);
        let [ours, floor] = medians(
            options.rounds,
            [
                &mut || {
                    timed_with_memory(&mut lab.command("plan map.json --json"))
                        .inspect(|(_, peak)| our_mb = *peak)
                        .map(|(seconds, _)| seconds)
                },
                &mut || timed_with_memory(&mut parse).inspect(|(_, peak)| floor_mb = *peak).map(|(seconds, _)| seconds),
            ],
        )?;
        let figures =
            format!("fanwave {ours:.2} s and {our_mb:.0} MB, a plain parse {floor:.2} s and {floor_mb:.0} MB");
        heading(
            format_args!("plan --json of {count} units{}", if with_paths { ", each with a write path" } else { "" }),
            figures,
        );
        verdict("× the parse's time", ours / floor, AtMost(3.0));
        verdict("× its memory", our_mb / floor_mb, AtMost(1.0));
    }
    Ok(())
}

fn unlike_workers(random: &mut Rng) -> Vec<WorkerSpec> {
    let worker = |n: usize| {
        let (cores, gpus) = (random.u64(2..=48), if random.u8(..8) == 0 { random.usize(1..=4) } else { 0 });
        let total =
            Resources { millicores: cores * 1000, ram_bytes: (cores * random.u64(2..=8)) << 30, disk_bytes: 500 << 30 };
        let gpus = (0..gpus)
            .map(|gpu| Gpu {
                id: gpu.to_string().into(),
                name: "gpu".into(),
                vram_bytes: 24 << 30,
                kind: Default::default(),
            })
            .collect();
        WorkerSpec {
            runners: Vec::new(),
            name: format!("w{n}").into(),
            total,
            gpus,
            capabilities: vec![format!("tool{}", n % 3)],
            shared: true,
            submitter_of: None,
            pool: None,
            surroundings: 0,
        }
    };
    (0..1000).map(worker).collect()
}

pub fn core(options: &Options) -> anyhow::Result<()> {
    let (scratch, lab) = (Lab::embedded(options)?, unlike_workers(&mut Rng::with_seed(options.seed)));
    let prepare = |count| {
        let add = |_, unit: &mut Value, random: &mut Rng| {
            let kind = random.usize(..50);
            let capabilities = Vec::from_iter((kind % 10 == 3).then_some("tool1"));
            unit["needs"] = json!({"cpu": 1 + kind % 8, "ram_gb": 1 + kind / 2, "gpu": kind == 0, "capabilities": capabilities, "minutes": 0.1 + random.f64()});
        };
        scratch.write_map("map.json", layered(count, options.seed, add))?;
        anyhow::Ok(Arc::new(
            UnitMap::new(std::fs::read_to_string(scratch.path().join("map.json"))?)
                .check(Links::Ignore, &Thresholds::default())?,
        ))
    };
    let rate = |plan: &Arc<fanwave_plan::Plan>| {
        let start = Instant::now();
        let ended = forecast(Run::new(RunId(1), plan.clone(), RunOptions::default(), Estimates::new(plan), &lab), &lab);
        ensure!(ended.run.state() == RunState::Completed, "the run did not complete");
        Ok(plan.units.len() as f64 / start.elapsed().as_secs_f64())
    };
    let (small, large) = (prepare(MILLION / 10)?, prepare(MILLION)?);
    let [small, large] = medians(options.rounds, [&mut || rate(&small), &mut || rate(&large)])?;
    heading(
        "The core alone: 1,000 unlike workers, 50 kinds of needs, a pass after every result",
        format_args!("placements a second: {large:.0} at a million units, {small:.0} at 100,000"),
    );
    verdict("placements a second", large, AtLeast(100_000.0));
    verdict("× the cost of a unit at 100,000", small / large, AtMost(1.5));
    Ok(())
}

/// Completes every unit with no output.
struct Silent;

impl Script for Silent {
    fn answer(&self, _: &v1::Assignment) -> Answer {
        stand_in::printed(Vec::new())
    }
}

pub fn million(options: &Options) -> anyhow::Result<()> {
    const WORKERS: u64 = 500;
    let mut lab = Lab::start(options, &[])?;
    // The last unit waits for an approval that never comes, so the run is still live at the restart.
    lab.write_map(
        "map.json",
        layered(MILLION, options.seed, |_, _, _| ())
            .chain([json!({"id": "hold", "irreversible": true, "run": [NO_OP]})]),
    )?;
    let _stand_ins = stand_in::start(&lab, WORKERS, Arc::new(Silent), Redial::Never)?;
    lab.await_workers(WORKERS as usize)?;
    let submitted = timed(&mut lab.command("run map.json --detach"))?;
    let start = Instant::now();
    let mut answers = Vec::new();
    let id = lab.json("status")?["runs"][0]["run"].as_str().context("no run is listed")?.to_owned();
    loop {
        let asked = Instant::now();
        let status = output(&mut lab.command(&format!("status {id}")))?;
        answers.push(asked.elapsed().as_secs_f64() * 1000.0);
        if status.contains(&format!("{MILLION}/")) {
            break;
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    let took = start.elapsed().as_secs_f64();
    let peak = lab.coordinator_peak_megabytes()?;
    let start = Instant::now();
    lab.restart_coordinator()?;
    until(|| {
        output(&mut lab.command(&format!("status {id}"))).is_ok_and(|status| status.contains(&format!("{MILLION}/")))
    })?;
    let figures = format!(
        "submitted in {submitted:.1} s, run in {took:.1} s; status took {:.0} ms at the median of {}",
        median(answers.clone()),
        answers.len()
    );
    heading(format_args!("A coordinator with a million units and {WORKERS} workers that skip execution"), figures);
    verdict("MB resident at the peak", peak, AtMost(800.0));
    verdict("ms for the slowest status", answers.into_iter().fold(0.0, f64::max), AtMost(100.0));
    verdict("seconds to serve again after SIGKILL", start.elapsed().as_secs_f64(), AtMost(10.0));
    Ok(())
}
