//! Giving attempts an input that their worker already has. `FANWAVE_STAGING`, `TMPDIR` and the user decide the way.

use std::process::Command;

use anyhow::Context;
use serde_json::json;

use crate::Options;
use crate::lab::{Lab, two_cpu_workers};
use crate::measure::Target::AtMost;
use crate::measure::{heading, median, output, timed, verdict};
use crate::random_files::{write_big_file, write_small_files};

const ATTEMPTS: usize = 20;
const FILES: usize = 100_000;
const STEPS: usize = 8;

fn way(lab: &Lab) -> anyhow::Result<String> {
    let report = String::from_utf8(lab.command("doctor --local").output()?.stdout)?;
    Ok(report.split_once("given by ").and_then(|(_, rest)| rest.lines().next()).context("doctor names no way")?.into())
}

/// The other ways have no target.
fn verdict_for_overlays(way: &str, what: &str, figure: f64, most: f64) {
    if way.contains("overlay") {
        verdict(what, figure, AtMost(most));
    }
}

/// Of the disk that the lab is on. A reflink takes no room.
fn gigabytes_used(lab: &Lab) -> anyhow::Result<f64> {
    let used =
        output(Command::new("sh").args(["-c", "sync; df -B1 --output=used . | tail -n1"]).current_dir(lab.path()))?;
    Ok(used.trim().parse::<f64>()? / f64::from(1 << 30))
}

pub fn large_input(options: &Options) -> anyhow::Result<()> {
    let lab = Lab::start(options, &two_cpu_workers(1))?;
    write_big_file(options, &lab.path().join("data"))?;
    lab.write_map("empty.json", [json!({"id": "u", "inputs": ["data"], "run": "true"})])?;
    let read = json!({"id": "u", "inputs": ["data"], "item_count": ATTEMPTS, "run": "tail -c 1 data > /dev/null"});
    lab.write_map("map.json", [read])?;
    // Besides the source, the coordinator and the worker's cache each hold it once.
    let expected = gigabytes_used(&lab)? + 4.0;
    output(&mut lab.command("run empty.json"))?;
    let seconds = lab.json("run map.json")?["seconds"].as_f64().context("the run has no time")?;
    let copies = ((gigabytes_used(&lab)? - expected) / 2.0).max(0.0);
    let way = way(&lab)?;
    let floor = timed(Command::new("cp").args(["-a", "data", "copy"]).current_dir(lab.path()))?;
    heading(
        format_args!("{ATTEMPTS} attempts on one cached input of 2 GB, by {way}"),
        format_args!("seconds: all attempts {seconds:.2}, one cp -a {floor:.2}; copies on the disk: {copies:.1}"),
    );
    verdict_for_overlays(&way, "copies on the disk", copies, 0.05);
    Ok(())
}

/// The time runs from the start of one command to that of the next, so it includes clearing up.
pub fn many_inputs(options: &Options) -> anyhow::Result<()> {
    let lab = Lab::start(options, &two_cpu_workers(1))?;
    write_small_files(options, &lab.path().join("data"), FILES)?;
    let clock = lab.path().join("clock");
    let step = |n: usize| {
        let inputs: Vec<String> =
            ["data".into()].into_iter().chain(n.checked_sub(1).map(|before| format!("u{before}"))).collect();
        json!({"id": format!("u{n}"), "inputs": inputs, "run": format!("date +%s.%N >> {}; test -s data/99/file99", clock.display())})
    };
    lab.write_map("map.json", (0..STEPS).map(step))?;
    output(&mut lab.command("run map.json"))?;
    let starts = std::fs::read_to_string(&clock)?.lines().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    let ours = median(starts.windows(2).map(|pair| pair[1] - pair[0]).collect());
    let way = way(&lab)?;
    let floor = timed(Command::new("cp").args(["-a", "data", "copy"]).current_dir(lab.path()))?;
    heading(
        format_args!("Starting a task with a cached input of {FILES} files, by {way}"),
        format_args!("seconds: fanwave {ours:.3}, cp -a {floor:.2}"),
    );
    verdict_for_overlays(&way, "seconds", ours, 0.1);
    Ok(())
}
