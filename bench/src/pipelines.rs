//! Streams and warm units.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::Options;
use crate::lab::{Lab, two_cpu_workers};
use crate::measure::Target::{AtLeast, AtMost};
use crate::measure::{NO_OP, heading, medians, output, timed, verdict};

const HERE: &str = env!("CARGO_MANIFEST_DIR");
const PICTURES: usize = 2000;
const NO_OPS: usize = 10_000;
const PIPELINE_ITEMS: u32 = 400;
/// The model loads for 3 s and takes 25 ms an item on two GPUs. The last item is then written, in 50 ms.
const PIPELINE_FLOOR: f64 = 3.0 + PIPELINE_ITEMS as f64 * 0.025 / 2.0 + 0.05;

fn with_scripts(lab: Lab) -> anyhow::Result<Lab> {
    let vision = ["warm.py", "label.py", "download.py"].map(|name| format!("{HERE}/../examples/vision/{name}"));
    let own = ["stand_in_model.py", "plain_loop.py"].map(|name| format!("{HERE}/{name}"));
    output(Command::new("cp").args(vision).args(own).arg(lab.path()))?;
    Ok(lab)
}

fn stand_in(id: &str, items: Value, arguments: &str, needs: Value) -> Value {
    let outputs = Vec::from_iter(arguments.split(' ').nth(2));
    let run = format!("exec python3 stand_in_model.py {arguments}");
    json!({"id": id, "inputs": ["stand_in_model.py", "warm.py"], "items": items, "outputs": outputs, "run": run, "warm": true, "needs": needs})
}

fn from(glob: &str) -> Value {
    json!({"glob": glob, "stream": true})
}

pub fn pipeline(options: &Options) -> anyhow::Result<()> {
    // The half core is the two models', so decoding and writing have eight, as they do under Ray.
    let worker = json!({"name": "w", "cpu": 8.5, "gpus": [{"vram_gb": 24}, {"vram_gb": 24}]});
    let lab = with_scripts(Lab::start(options, &[worker])?)?;
    let units = [
        json!({"id": "decode", "items": {"range": [1, PIPELINE_ITEMS]}, "outputs": ["raw"], "run": "sleep 0.1; echo {item} > raw/{item}"}),
        stand_in("model", from("raw/*"), "3 0.025 scores", json!({"gpu": true, "cpu": 0.25})),
        json!({"id": "write", "items": from("scores/*"), "run": ["sleep", "0.05"]}),
    ];
    lab.write_map("map.json", units)?;
    let mut ray_data = || crate::moves::ray_data(&options.moves, PIPELINE_ITEMS);
    let [ours, ray] = medians(options.rounds, [&mut || timed(&mut lab.command("run map.json")), &mut ray_data])?;
    let figures = format!("seconds: fanwave {ours:.2}, Ray Data {ray:.2}, the floor {PIPELINE_FLOOR:.2}");
    heading(format_args!("{PIPELINE_ITEMS} items through three stages"), figures);
    verdict("× the floor", ours / PIPELINE_FLOOR, AtMost(1.15));
    verdict("of Ray Data's time above the floor", (ours - PIPELINE_FLOOR) / (ray - PIPELINE_FLOOR), AtMost(1.0 / 3.0));
    Ok(())
}

pub fn warm_no_ops(options: &Options) -> anyhow::Result<()> {
    let lab = Lab::start(options, &two_cpu_workers(1))?;
    let serve = r#"exec sed -u 's/,.*/, "ok": true}/' >&3"#;
    lab.write_map("warm.json", [json!({"id": "u", "item_count": NO_OPS, "warm": true, "run": serve})])?;
    lab.write_map("cold.json", [json!({"id": "u", "item_count": NO_OPS, "run": [NO_OP]})])?;
    let run = |map: &str| timed(&mut lab.command(&format!("run {map}.json"))).map(|seconds| NO_OPS as f64 / seconds);
    let [warm, cold] = medians(options.rounds, [&mut || run("warm"), &mut || run("cold")])?;
    heading(
        format_args!("{NO_OPS} no-op items, one a task"),
        format!("a second: warm {warm:.0}, a process each {cold:.0}"),
    );
    verdict("× a process each", warm / cold, AtLeast(2.0));
    Ok(())
}

pub fn vision(options: &Options) -> anyhow::Result<()> {
    let Some(python) = options.vision_python.as_deref().map(std::path::absolute).transpose()? else { return Ok(()) };
    let lab = with_scripts(Lab::start(options, &two_cpu_workers(1))?)?;
    let script = |line: &str| {
        let mut command = Command::new(&python);
        timed(command.args(line.split(' ')).current_dir(lab.path()).env("FANWAVE_CPUS", "2"))
    };
    script("download.py timm/resnet18.a1_in1k model.safetensors")?;
    script(&format!("plain_loop.py pictures {PICTURES}"))?;
    for cpu in [1, 2] {
        let unit = json!({"id": "label", "inputs": ["model.safetensors", "label.py", "warm.py"], "items": {"glob": "small/*"},
            "outputs": ["scores"], "run": [python, "label.py"], "warm": true, "needs": {"cpu": cpu}});
        lab.write_map(&format!("{cpu}.json"), [unit])?;
    }
    let run = |cpu: u32| timed(&mut lab.command(&format!("run {cpu}.json")));
    let [two, one, plain] =
        medians(options.rounds, [&mut || run(1), &mut || run(2), &mut || script("plain_loop.py label")])?;
    let figures = format!(
        "seconds: a plain loop on two threads {plain:.1}; warm, one such process {one:.1}, two of one thread {two:.1}"
    );
    heading(format_args!("ResNet-18 on {PICTURES} pictures"), figures);
    verdict("× the plain loop, as two processes", two / plain, AtMost(1.1));
    verdict("× the plain loop, as one", one / plain, AtMost(1.1));
    Ok(())
}

pub fn backlog(options: &Options) -> anyhow::Result<()> {
    let count = options.streamed_items;
    let lab = with_scripts(Lab::start(options, &[json!({"name": "w", "cpu": 3, "gpus": [{"vram_gb": 24}]})])?)?;
    let fast = stand_in("fast", json!({"range": [1, count]}), "0 0 raw", json!({}));
    lab.write_map("map.json", [fast, stand_in("slow", from("raw/*"), "0 0.001", json!({"gpu": true}))])?;
    let start = Instant::now();
    output(&mut lab.command("run map.json --detach"))?;
    let mut most_waiting = 0;
    let state = loop {
        let status = lab.json("status last")?;
        let completed = |unit: &str| status["units"][unit]["items"]["completed"].as_u64().unwrap_or(0);
        most_waiting = most_waiting.max(completed("fast").saturating_sub(completed("slow")));
        if status["state"] != "in-progress" {
            break status["state"].clone();
        }
        std::thread::sleep(Duration::from_millis(250));
    };
    ensure!(state == "completed", "the run ended as {state}");
    let worker = lab.workers[0].megabytes("VmHWM").context("the worker has ended")?;
    let figures = format!(
        "{:.0} s; at most {most_waiting} files waited; peak MB: the coordinator {:.0}, the worker {worker:.0}",
        start.elapsed().as_secs_f64(),
        lab.coordinator_peak_megabytes()?
    );
    heading(format_args!("A fast stage feeds a slow one, {count} items"), figures);
    Ok(())
}
