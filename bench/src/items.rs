//! One unit with millions of items, on a coordinator that is killed near the end.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use fanwave_blobs::{Digest, Parcel};
use fanwave_proto::transfer::Remote;
use fanwave_proto::v1::assignment::Work;
use fanwave_proto::v1::completed::Results;
use fanwave_proto::{MARK_BYTES, digest, v1};
use serde_json::json;

use crate::Options;
use crate::lab::Lab;
use crate::measure::Target::AtMost;
use crate::measure::{NO_OP, heading, percentile, until, verdict};
use crate::stand_in::{self, Answer, Redial, Script};

const WORKERS: u64 = 100;
const BETWEEN_STATUSES: Duration = Duration::from_millis(100);

/// The unit's items are the numbers below `count`.
#[derive(Clone, Copy)]
struct Unit {
    count: u32,
    is_silent: bool,
}

impl Unit {
    fn stdout_of(self, item: u32) -> Vec<u8> {
        if self.is_silent { Vec::new() } else { format!("item {item}\n").into() }
    }

    fn list(self, remote: &Remote) -> anyhow::Result<Results> {
        let mut items = Vec::new();
        let mut marks = Vec::new();
        for item in (0..self.count).map(|number| format!("{number}\0")) {
            items.extend(item.as_bytes());
            marks.extend(&Digest::of(item.as_bytes()).hash[..MARK_BYTES]);
        }
        let items = digest::encode(upload(remote, items)?);
        let marks = digest::encode(upload(remote, marks)?);
        Ok(Results::Listed(v1::Listed { items, marks, count: self.count }))
    }

    /// `inputs` are absent if the coordinator must be asked for them.
    fn join(self, inputs: Option<Vec<v1::Input>>, remote: &Remote) -> anyhow::Result<Results> {
        let joined = match inputs {
            Some(inputs) => self.check_page(&inputs, 0)?,
            None => remote.persist(|| self.check_pages(remote))?,
        };
        ensure!(joined == self.count, "the join was given {joined} items of {}", self.count);
        let stdout = upload(remote, (0..self.count).flat_map(|item| self.stdout_of(item)).collect())?;
        Ok(Results::Joined(v1::Joined { stdout: digest::encode(stdout), ..Default::default() }))
    }

    fn check_pages(self, remote: &Remote) -> io::Result<u32> {
        let mut pages =
            remote.call(remote.client.clone().list_inputs(remote.attempt.unwrap_or_default()))?.into_inner();
        let mut next = 0;
        while let Some(page) = remote.call(pages.message())? {
            next = self.check_page(&page.inputs, next).map_err(io::Error::other)?;
        }
        Ok(next)
    }

    /// Checks that its batches are the items from `next` on, each with its own output. Returns the item after them.
    fn check_page(self, inputs: &[v1::Input], mut next: u32) -> anyhow::Result<u32> {
        for input in inputs {
            let Some(v1::input::Kind::Batch(batch)) = &input.kind else { continue };
            ensure!(batch.first == next && batch.count == 1, "the join was given {batch:?} in place of item {next}");
            ensure!(
                digest::decode(&batch.stdout)? == Digest::of(&self.stdout_of(next)),
                "item {next} has another's output"
            );
            next += 1;
        }
        Ok(next)
    }
}

fn upload(remote: &Remote, bytes: Vec<u8>) -> io::Result<Digest> {
    let mut parcel = Parcel::default();
    let blob = parcel.add(bytes);
    remote.upload(&parcel, &parcel.digests())?;
    Ok(blob)
}

struct Progress {
    unit: Unit,
    batches_answered: AtomicU64,
    has_resumed: AtomicBool,
    was_asked_to_join: AtomicBool,
}

impl Progress {
    fn of(unit: Unit) -> Arc<Self> {
        Arc::new(Self { unit, batches_answered: 0.into(), has_resumed: false.into(), was_asked_to_join: false.into() })
    }
}

/// Workers that skip execution, for a unit of so many items that print nothing.
pub fn start_workers(lab: &Lab, count: u32) -> anyhow::Result<stand_in::Running> {
    start_stand_ins(lab, Progress::of(Unit { count, is_silent: true }))
}

fn start_stand_ins(lab: &Lab, progress: Arc<Progress>) -> anyhow::Result<stand_in::Running> {
    let running = stand_in::start(lab, WORKERS, progress, Redial::Always)?;
    lab.await_workers(WORKERS as usize)?;
    Ok(running)
}

impl Script for Progress {
    fn answer(&self, assignment: &v1::Assignment) -> Answer {
        let unit = self.unit;
        match assignment.work {
            Some(Work::List(_)) => Answer::After(Box::new(move |remote| unit.list(remote))),
            Some(Work::Join(_)) => {
                self.was_asked_to_join.store(true, Ordering::Relaxed);
                let inputs = (!assignment.more_inputs).then(|| assignment.inputs.clone());
                Answer::After(Box::new(move |remote| unit.join(inputs, remote)))
            }
            _ => {
                self.batches_answered.fetch_add(1, Ordering::Relaxed);
                let item = assignment.attempt.as_ref().map_or(0, |attempt| attempt.first);
                stand_in::printed(unit.stdout_of(item))
            }
        }
    }

    fn started_after_redial(&self) {
        self.has_resumed.store(true, Ordering::Relaxed);
    }
}

/// Asks for a run's status again and again, and keeps how long each answer took.
struct Watcher {
    command: String,
    milliseconds: Vec<f64>,
}

impl Watcher {
    /// Returns when the run has completed, or `is_enough` holds. Fails if the run does.
    fn watch(&mut self, lab: &Lab, is_enough: impl Fn() -> bool) -> anyhow::Result<()> {
        loop {
            let asked = Instant::now();
            let status = lab.json(&self.command)?;
            self.milliseconds.push(asked.elapsed().as_secs_f64() * 1000.0);
            match status["state"].as_str() {
                Some("completed") => return Ok(()),
                Some("in-progress") => {}
                _ => anyhow::bail!("the run did not complete: {status}"),
            }
            let answered = Instant::now();
            while answered.elapsed() < BETWEEN_STATUSES {
                if is_enough() {
                    return Ok(());
                }
                std::thread::sleep(Duration::from_millis(2));
            }
        }
    }
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let unit = Unit { count: options.items, is_silent: options.silent_items };
    let progress = Progress::of(unit);
    let answered = || progress.batches_answered.load(Ordering::Relaxed);
    let mut lab = Lab::start(options, &[])?;
    lab.write_map(
        "map.json",
        [json!({"id": "each", "items": {"range": [0, unit.count - 1]}, "batch": 1, "run": [NO_OP]})],
    )?;
    let _stand_ins = start_stand_ins(&lab, progress.clone())?;

    let start = Instant::now();
    let submitted = lab.json("run map.json --detach")?;
    let command = format!("status {}", submitted["run"].as_str().context("the run has no id")?);
    let mut watcher = Watcher { command, milliseconds: Vec::new() };
    watcher.watch(&lab, || answered() >= u64::from(unit.count) * 9 / 10)?;
    let peak_before = lab.coordinator_peak_megabytes()?;

    let killed = Instant::now();
    lab.restart_coordinator()?;
    ensure!(
        answered() < u64::from(unit.count),
        "every item had been run before the coordinator was killed; give more --items"
    );
    until(|| lab.json(&watcher.command).is_ok())?;
    let answering = killed.elapsed().as_secs_f64();
    until(|| progress.has_resumed.load(Ordering::Relaxed))?;
    let resumed = killed.elapsed().as_secs_f64();

    watcher.watch(&lab, || false)?;
    ensure!(progress.was_asked_to_join.load(Ordering::Relaxed), "the run completed without its join");
    let peak_after = lab.coordinator_peak_megabytes()?;
    let outputs = if unit.is_silent { "no output" } else { "an output of its own" };
    heading(
        format_args!("One unit of {} items, each with {outputs}, on {WORKERS} workers that skip execution", unit.count),
        format_args!(
            "completed in {:.1} s with {} batches run; {peak_before:.0} MB before the restart and {peak_after:.0} MB after\n  \
             status took {:.0} ms at the median of {} and {:.0} ms at most, and answered {answering:.1} s after SIGKILL",
            start.elapsed().as_secs_f64(),
            answered(),
            percentile(watcher.milliseconds.clone(), 50),
            watcher.milliseconds.len(),
            percentile(watcher.milliseconds.clone(), 100),
        ),
    );
    verdict("MB resident at the peak", peak_before.max(peak_after), AtMost(1000.0));
    verdict("ms for status at the 99th percentile", percentile(watcher.milliseconds, 99), AtMost(100.0));
    verdict("seconds to answer and start tasks again after SIGKILL", resumed, AtMost(10.0));
    Ok(())
}
