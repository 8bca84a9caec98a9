//! How well the time left foretells the end of a live run.

use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};

use crate::Options;
use crate::lab::Lab;
use crate::measure::Target::AtMost;
use crate::measure::{heading, output, verdict};
use crate::schedules::{Workload, in_parallel, workloads};

const ASKED_EVERY: Duration = Duration::from_secs(1);
/// Closer to the end than this, a tenth of the time left is less than what starting a few processes takes.
const LAST_SECONDS_LEFT_OUT: f64 = 5.0;

#[derive(Clone, Copy, Debug)]
enum Setting {
    Plain,
    /// Each unit that takes a GPU takes half of the memory that it asked for, and shares the card.
    Shares,
    /// Every third unit that fits there is pinned to the last worker.
    Pins,
    /// The last worker that no unit depends on is drained.
    Drain,
    SecondRun,
}

fn fits(unit: &Value, worker: &Value) -> bool {
    let needs = &unit["needs"];
    let has = |key: &str| needs[key].as_f64().unwrap_or(0.0) <= worker[key].as_f64().unwrap_or(f64::INFINITY);
    let suits = |gpu: &Value| gpu["vram_gb"].as_f64() >= needs["vram_gb"].as_f64();
    has("cpu")
        && has("ram_gb")
        && (needs["gpu"] != true || worker["gpus"].as_array().is_some_and(|all| all.iter().any(suits)))
}

fn start(lab: &Lab, workload: &Workload, setting: Setting) -> anyhow::Result<String> {
    let mut units = workload.units.clone();
    let last = workload.workers.last().context("the lab has no worker")?;
    match setting {
        Setting::Shares => {
            for needs in units.iter_mut().map(|unit| &mut unit["needs"]).filter(|needs| needs["gpu"] == true) {
                needs["vram_gb"] = json!(needs["vram_gb"].as_f64().unwrap_or(8.0) / 2.0);
                needs.as_object_mut().map(|needs| needs.remove("gpu"));
            }
        }
        Setting::Pins => {
            let pinned = units.iter_mut().step_by(3).filter(|unit| fits(unit, last));
            pinned.for_each(|unit| unit["machine"] = last["name"].clone());
        }
        Setting::Drain => {
            let others = |spare: &Value| workload.workers.iter().filter(|other| *other != spare).collect::<Vec<_>>();
            let is_spare =
                |spare: &&Value| units.iter().all(|unit| others(spare).iter().any(|other| fits(unit, other)));
            if let Some(name) = workload.workers.iter().rfind(is_spare).and_then(|spare| spare["name"].as_str()) {
                lab.json(&format!("drain {name}"))?;
            }
        }
        Setting::Plain | Setting::SecondRun => {}
    }
    lab.write_map("map.json", units)?;
    if matches!(setting, Setting::SecondRun) {
        output(&mut lab.command("run map.json --detach"))?;
    }
    output(&mut lab.command("run map.json --detach"))
}

/// For each time that it was asked: by how many percent the answer was off, if there was one.
fn errors(options: &Options, workload: &Workload, setting: Setting) -> anyhow::Result<Vec<Option<f64>>> {
    let lab = Lab::start(options, &workload.workers)?;
    let run = start(&lab, workload, setting)?;
    let mut answers = Vec::new();
    let end = loop {
        let status = lab.json(&format!("status {} --brief", run.trim()))?;
        let at = status["seconds"].as_f64().context("the run has no time")?;
        if status["state"] != "in-progress" {
            break at;
        }
        answers.push((at, status["eta_seconds"].as_f64()));
        std::thread::sleep(ASKED_EVERY);
    };
    answers.retain(|(at, _)| end - at >= LAST_SECONDS_LEFT_OUT);
    Ok(answers.into_iter().map(|(at, left)| Some((left? / (end - at) - 1.0).abs() * 100.0)).collect())
}

pub fn time_left(options: &Options) -> anyhow::Result<()> {
    let workloads = workloads(options)?;
    for setting in [Setting::Plain, Setting::Shares, Setting::Pins, Setting::Drain, Setting::SecondRun] {
        let has_gpus = |workload: &&Workload| workload.units.iter().any(|unit| unit["needs"]["gpu"] == true);
        let meant = workloads.iter().filter(|one| !matches!(setting, Setting::Shares) || has_gpus(one));
        let all = in_parallel(options, meant.collect(), |workload, _| errors(options, workload, setting))?;
        let asked: usize = all.iter().map(|(_, errors)| errors.len()).sum();
        for (workload, errors) in &all {
            let worst = errors.iter().flatten().copied().fold(0.0, f64::max);
            println!("{}: off by {worst:.1}% at worst", workload.name);
        }
        let mut errors: Vec<f64> = all.into_iter().flat_map(|(_, errors)| errors).flatten().collect();
        errors.sort_by(f64::total_cmp);
        let Some(&worst) = errors.last() else { continue };
        let within = errors.iter().filter(|&&error| error <= 10.0).count();
        heading(
            format!("The time left, {setting:?}"),
            format_args!(
                "asked {asked} times, answered {}, {within} of those within 10%; off by {:.1}% at the median",
                errors.len(),
                errors[errors.len() / 2]
            ),
        );
        verdict("% off, at worst", worst, AtMost(10.0));
    }
    Ok(())
}
