//! How soon each view of the dashboard paints in a large lab, and what an open page costs a run.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};

use anyhow::Context;
use fanwave_proto::{Address, v1};
use serde_json::json;

use crate::Options;
use crate::lab::{Lab, two_cpu_workers};
use crate::measure::Target::AtMost;
use crate::measure::{NO_OP, Process, heading, median, output, verdict};

const STORED_RUNS: u64 = 10_000;
const ITEMS: u32 = 1_000_000;
const FRAMES: u32 = 10_000;
const DISPATCHED: u32 = 20_000;

/// `fanwave ui`, and a browser on it.
struct Visitor {
    url: String,
    browser: Process,
    answers: BufReader<ChildStdout>,
    _ui: Process,
}

fn start_reading(command: &mut Command) -> anyhow::Result<(Process, BufReader<ChildStdout>)> {
    let mut process = Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    let lines = BufReader::new(process.0.stdout.take().context("it has no output")?);
    Ok((process, lines))
}

fn next_line(lines: &mut impl BufRead) -> anyhow::Result<String> {
    Ok(lines.lines().next().context("the process has ended")??)
}

impl Visitor {
    fn new(lab: &Lab, python: &Path) -> anyhow::Result<Self> {
        let (ui, mut printed) = start_reading(lab.command("ui").stderr(Stdio::null()))?;
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/dashboard_browser.py");
        let (browser, answers) = start_reading(Command::new(python).arg(script))?;
        Ok(Self { url: next_line(&mut printed)?, browser, answers, _ui: ui })
    }

    /// The seconds until the view was whole, and until its pictures were. With no view, it closes the page.
    fn open(&mut self, view: Option<&str>) -> anyhow::Result<Vec<f64>> {
        let address = view.map(|view| format!("{}#{view}", self.url)).unwrap_or_default();
        writeln!(self.browser.0.stdin.as_mut().context("it has no input")?, "{address}")?;
        next_line(&mut self.answers)?.split(' ').map(|seconds| Ok(seconds.parse()?)).collect()
    }

    /// Prints each view's times, and returns the worst.
    fn time_views(&mut self, of: &str, views: &[String]) -> anyhow::Result<f64> {
        let mut worst: f64 = 0.0;
        let mut rows = Vec::new();
        for view in views {
            let times = self.open(Some(view))?;
            worst = worst.max(times[0]);
            rows.push(format!("{:.2} s, with its pictures {:.2} s: #{view}", times[0], times[1]));
        }
        heading(of, rows.join("\n  "));
        self.open(None).map(|_| worst)
    }
}

fn detach(lab: &Lab) -> anyhow::Result<String> {
    Ok(output(&mut lab.command("run map.json --detach"))?.trim().into())
}

fn finish(lab: &Lab, run: &str) -> anyhow::Result<f64> {
    lab.json(&format!("watch {run}"))?["seconds"].as_f64().context("the run has no time")
}

/// Submits one small run again and again, which is quicker than starting a client for each.
fn store_runs(lab: &Lab) -> anyhow::Result<()> {
    lab.write_map("map.json", [json!({"id": "u", "run": [NO_OP]})])?;
    let first = v1::RunRef { run: detach(lab)?, user: String::new() };
    let address = Address::Lab(lab.invite("client")?.parse()?);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut client = address.client();
        let submission = client.get_submission(first).await?.into_inner();
        for run in 1..=STORED_RUNS {
            client.submit(v1::Submission { run, name: Some(format!("night {run}")), ..submission.clone() }).await?;
        }
        anyhow::Ok(())
    })?;
    finish(lab, "last").map(drop)
}

fn views_of(run: &str, unit: &str, more: &[&str]) -> Vec<String> {
    let of_run = ["waves", "graph", "timeline", "units"].map(|view| format!("run={run}&view={view}"));
    let of_unit = [""].iter().chain(more).map(|more| format!("run={run}&unit={unit}{more}"));
    of_run.into_iter().chain(of_unit).collect()
}

fn gallery(options: &Options, python: &Path) -> anyhow::Result<f64> {
    let lab = Lab::start(options, &two_cpu_workers(1))?;
    store_runs(&lab)?;
    let mut visitor = Visitor::new(&lab, python)?;
    let lists = ["", "find=night 77", "state=failed", "view=lab"].map(String::from);
    let of_lists = visitor.time_views(&format!("The dashboard with {STORED_RUNS} stored runs"), &lists)?;

    let ffmpeg = "-v error -f lavfi -i testsrc=size=3840x2160 -frames:v 1 frame.png";
    output(Command::new("ffmpeg").args(ffmpeg.split(' ')).current_dir(lab.path()))?;
    // The last frame fails, so the gallery is put together from each frame's own result.
    let render = format!("test {{item}} != {FRAMES} && (cat frame.png; echo {{item}}) > png/{{item}}.png");
    let frames = json!({"id": "frames", "items": {"range": [1, FRAMES]}, "inputs": ["frame.png"], "outputs": ["png"], "run": render});
    lab.write_map("map.json", [frames])?;
    let run = detach(&lab)?;
    lab.command(&format!("watch {run}")).output()?;
    let views = views_of(&run, "frames", &["&from=9000", "&file=png/5000.png", "&item=5000"]);
    Ok(of_lists.max(visitor.time_views(&format!("With {FRAMES} frames of 4K too"), &views)?))
}

fn many_items(options: &Options, python: &Path) -> anyhow::Result<f64> {
    let lab = Lab::start(options, &[])?;
    let _workers = crate::items::start_workers(&lab, ITEMS)?;
    lab.write_map("map.json", [json!({"id": "each", "items": {"range": [0, ITEMS - 1]}, "batch": 1, "run": [NO_OP]})])?;
    let run = detach(&lab)?;
    finish(&lab, &run)?;
    let views = views_of(&run, "each", &["&skip=999900", "&find=77777", "&state=failed", "&item=765432"]);
    Visitor::new(&lab, python)?.time_views(&format!("With a run of {ITEMS} items"), &views)
}

/// In percent, with the browser on the same cores.
fn slowdown(options: &Options, python: &Path) -> anyhow::Result<f64> {
    let lab = Lab::start(options, &two_cpu_workers(1))?;
    let mut visitor = Visitor::new(&lab, python)?;
    lab.write_map(
        "map.json",
        [json!({"id": "each", "items": {"range": [1, DISPATCHED]}, "batch": 1, "run": [NO_OP]})],
    )?;
    let mut time_with = |is_open: bool| {
        let run = detach(&lab)?;
        visitor.open(is_open.then(|| format!("run={run}")).as_deref())?;
        finish(&lab, &run)
    };
    let rounds = (0..options.rounds).map(|_| Ok((time_with(false)?, time_with(true)?)));
    let (closed, open): (Vec<f64>, Vec<f64>) = rounds.collect::<anyhow::Result<_>>()?;
    heading(
        format_args!("{DISPATCHED} no-op items"),
        format_args!("alone {closed:.1?} s, with the run's page open {open:.1?} s"),
    );
    Ok((median(open) / median(closed) - 1.0) * 100.0)
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let Some(python) = &options.python else { return Ok(()) };
    let worst = gallery(options, python)?.max(many_items(options, python)?);
    verdict("seconds until a view has painted, at worst", worst, AtMost(1.0));
    verdict("% slower with a page open", slowdown(options, python)?, AtMost(3.0));
    Ok(())
}
