//! The patterns in which files move, each with its floor and target. Every unit is pinned, and every reader checks
//! its bytes.

use std::slice;

use clap::ValueEnum;
use serde_json::{Value, json};

use super::Settings;
use super::data::{Data, check_files, check_output, quoted, run_in};
use super::workload::{Goal, Workload};
use crate::network::worker_name;

#[derive(Clone, Copy, ValueEnum)]
pub enum Pattern {
    Broadcast,
    Handover,
    Scratch,
    Folder,
    AllToAll,
    GpuFeed,
}

impl Pattern {
    pub fn prepare(self, settings: &Settings, seed: u64) -> anyhow::Result<Workload> {
        let prepare = match self {
            Self::Broadcast => broadcast,
            Self::Handover => handover,
            Self::Scratch => scratch,
            Self::Folder => folder,
            Self::AllToAll => all_to_all,
            Self::GpuFeed => gpu_feed,
        };
        prepare(settings, Data::new(seed)?)
    }
}

fn maker(name: &str, worker: usize, inputs: &[String], outputs: &[String], run: &str) -> Value {
    let mut unit = reader(name, worker, inputs, run);
    unit["outputs"] = json!(outputs);
    unit
}

fn reader(name: &str, worker: usize, inputs: &[String], run: &str) -> Value {
    let machine = worker_name(worker);
    json!({"id": format!("{name}-on-{machine}"), "machine": machine, "inputs": inputs, "run": run})
}

/// The floor is the time in which one link carries `bytes`.
fn link_goal(settings: &Settings, bytes: usize, target: f64) -> Goal {
    Goal::Time { floor_seconds: bytes as f64 / settings.link_bytes_per_second(), target }
}

/// Takes a second, or longer if `script` does, and fails if that fails.
fn in_one_second(script: &str) -> String {
    format!("sleep 1 & {script} && wait")
}

fn megabytes(bytes: usize) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

fn broadcast(settings: &Settings, mut data: Data) -> anyhow::Result<Workload> {
    let workers = settings.workers();
    let bytes = settings.scaled(50e6);
    let inputs = ["source".to_owned()];
    data.add_source(&inputs[0], bytes)?;
    let check = check_files(&data.sources(), &inputs)?;
    let units = (0..workers).map(|worker| reader("read", worker, &inputs, &check)).collect();
    let title = format!("broadcast: {workers} workers read one source of {}", megabytes(bytes));
    let target = if workers <= 8 { 1.3 } else { 1.5 };
    Ok(Workload::new(title, data, units, bytes, link_goal(settings, bytes, target)))
}

fn handover(settings: &Settings, mut data: Data) -> anyhow::Result<Workload> {
    let workers = settings.workers();
    let bytes = settings.scaled(25e6);
    let mut units = Vec::new();
    for worker in 0..workers {
        let files = [format!("from-{worker}")];
        units.push(maker("make", worker, &[], &files, &data.add_outputs(&files, bytes)?));
        units.push(reader("read", (worker + 1) % workers, &files, &check_files(&data.originals(), &files)?));
    }
    let title = format!("handover: {workers} workers each make {} that the next one reads", megabytes(bytes));
    Ok(Workload::new(title, data, units, bytes, link_goal(settings, bytes, 1.5)))
}

fn scratch(settings: &Settings, mut data: Data) -> anyhow::Result<Workload> {
    const STEPS: usize = 3;
    let workers = settings.workers();
    let bytes = settings.scaled(12e6);
    let originals = data.originals();
    let mut units = Vec::new();
    for worker in 0..workers {
        let mut last = [format!("file-{worker}-1")];
        units.push(maker("step-1", worker, &[], &last, &in_one_second(&data.add_outputs(&last, bytes)?)));
        for step in 2..=STEPS {
            let next = [format!("file-{worker}-{step}")];
            let add_one_to_each_byte = format!(r"LC_ALL=C tr '\000-\377' '\001-\377\000' < {} > {}", last[0], next[0]);
            run_in(&originals, &add_one_to_each_byte)?;
            let run = in_one_second(&format!("{} && {add_one_to_each_byte}", check_files(&originals, &last)?));
            units.push(maker(&format!("step-{step}"), worker, &last, &next, &run));
            last = next;
        }
        units.push(reader("read", worker, &last, &check_files(&originals, &last)?));
    }
    let title = format!(
        "scratch: {workers} workers each run {STEPS} steps of 1 s that make {} from the last",
        megabytes(bytes)
    );
    Ok(Workload::new(title, data, units, STEPS * bytes, Goal::Time { floor_seconds: STEPS as f64, target: 1.25 }))
}

/// If each reader checked every file, the machine's few cores would set the time, and not the links.
fn folder(settings: &Settings, mut data: Data) -> anyhow::Result<Workload> {
    let workers = settings.workers();
    let count = settings.scaled(20_000.0);
    let inputs = ["tree".to_owned()];
    let bytes = data.add_source_folder(&inputs[0], count, 100..4900)?;
    let check_count = check_output(&data.sources(), "find tree/ -type f | wc -l")?;
    let mut units = Vec::new();
    for worker in 0..workers {
        let share = format!("find tree/ -type f | LC_ALL=C sort | sed -n {}~{workers}p", worker + 1);
        let check_share = check_output(&data.sources(), &format!("{share} | xargs -r cksum | cksum"))?;
        units.push(reader("read", worker, &inputs, &format!("{check_count} && {check_share}")));
    }
    let title = format!(
        "folder: {workers} workers read one source of {count} files and {}. \
         Each counts the files, and checks the bytes of a different 1/{workers} of them",
        megabytes(bytes)
    );
    Ok(Workload::new(title, data, units, bytes, link_goal(settings, bytes, 1.5)))
}

fn all_to_all(settings: &Settings, mut data: Data) -> anyhow::Result<Workload> {
    let workers = settings.workers();
    let part_bytes = settings.scaled(4e6);
    let others = |worker: usize| (0..workers).filter(move |&other| other != worker);
    let part = |from: usize, to: usize| format!("from-{from}-to-{to}");
    let mut units = Vec::new();
    for worker in 0..workers {
        let parts: Vec<String> = others(worker).map(|to| part(worker, to)).collect();
        units.push(maker("make", worker, &[], &parts, &data.add_outputs(&parts, part_bytes)?));
    }
    for worker in 0..workers {
        let parts: Vec<String> = others(worker).map(|from| part(from, worker)).collect();
        units.push(reader("read", worker, &parts, &check_files(&data.originals(), &parts)?));
    }
    let title = format!("all-to-all: {workers} workers each make {} for each of the others", megabytes(part_bytes));
    let bytes = (workers - 1) * part_bytes;
    Ok(Workload::new(title, data, units, bytes, link_goal(settings, bytes, 1.6)))
}

fn gpu_feed(settings: &Settings, mut data: Data) -> anyhow::Result<Workload> {
    const TASKS: usize = 30;
    const LINK_SECONDS: f64 = 0.8;
    let bytes = settings.scaled(LINK_SECONDS * settings.link_bytes_per_second());
    let files: Vec<String> = (0..TASKS).map(|n| format!("{n:02}.bin")).collect();
    for file in &files {
        data.add_source(file, bytes)?;
    }
    let sums = data.path("sums");
    std::fs::write(&sums, run_in(&data.sources(), "cksum *.bin")?)?;
    let clock = data.path("clock");
    let gpu_unit = |name: &str, inputs: &[String], file: &str| {
        let work = in_one_second(&format!("cksum {file} | grep -qxFf {}", quoted(&sums)));
        let run = format!("start=$(date +%s.%N); {work} && echo $start $(date +%s.%N) >> {}", quoted(&clock));
        let mut unit = reader(name, 0, inputs, &run);
        unit["needs"] = json!({"gpu": true});
        unit
    };
    let singles = files.iter().map(|file| gpu_unit(file, slice::from_ref(file), file)).collect();
    let mut with_items = gpu_unit("feed", &[], "{item}");
    with_items["items"] = json!({"glob": "*.bin", "from": "."});
    let title = format!("gpu-feed: one GPU runs {TASKS} tasks of 1 s, each on its own source of {}", megabytes(bytes));
    let goal = Goal::BusyGpu { clock, target_percent: 90.0 };
    Ok(Workload::new(title, data, vec![with_items], TASKS * bytes, goal).or_without_items(singles))
}
