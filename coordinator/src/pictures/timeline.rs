//! Attempts in time, in a lane for each worker and each GPU.

use fanwave_core::{Ending, Placement, Run, TaskId, TaskState};
use fanwave_plan::Micros;
use fanwave_proto::v1;
use foldhash::HashMap;

/// With more attempts than this, lanes show their load.
const BARS: usize = 1500;
const SLICES: usize = 240;
const LANES: usize = 64;
/// Of the attempts that failed or are critical, in a lane that shows its load.
const MARKED: usize = 40;
const DETAIL_CHARS: usize = 300;

/// One attempt, as far as the run remembers it.
pub struct Stint<'a> {
    pub task: TaskId,
    pub placement: &'a Placement,
    pub outcome: &'static str,
    ended: Option<Micros>,
    detail: &'a str,
}

/// Those after which a task went again, and then each task's latest.
pub fn stints(run: &Run) -> impl Iterator<Item = Stint<'_>> {
    let earlier = run.earlier_attempts().iter().map(|attempt| Stint {
        task: attempt.task,
        placement: &attempt.placement,
        outcome: crate::telemetry::metrics::outcome(&Ending::Again(attempt.setback.clone())),
        ended: Some(attempt.ended),
        detail: attempt.setback.words(),
    });
    let latest = run.tasks().iter().filter_map(|task| {
        let outcome = match task.state {
            TaskState::Running(_) => "in-progress",
            TaskState::Completed => "completed",
            TaskState::Failed => "failed",
            TaskState::Cancelled if task.ready_at < task.ended => "cancelled",
            _ => return None,
        };
        let failure = (outcome == "failed").then(|| run.failure_of(task.id)).flatten();
        let (ended, detail) =
            ((outcome != "in-progress").then_some(task.ended), failure.map_or("", |failure| &failure.message));
        Some(Stint { task: task.id, placement: task.placement.as_ref()?, outcome, ended, detail })
    });
    earlier.chain(latest)
}

impl Stint<'_> {
    pub fn view(&self, run: &Run, critical: bool) -> v1::AttemptView {
        v1::AttemptView {
            unit: run.plan[self.task.unit].id.to_string(),
            item: self.task.part.items().next(),
            part: self.task.part.word().into(),
            worker: self.placement.worker.to_string(),
            gpus: self.placement.devices().collect(),
            started: self.placement.started.seconds(),
            ended: self.ended.map(Micros::seconds),
            outcome: self.outcome.into(),
            detail: format!("{:.DETAIL_CHARS$}", self.detail),
            critical,
            wave: run.plan[self.task.unit].wave,
        }
    }
}

pub fn timeline(run: &Run, is_critical: &[bool], now: Micros) -> v1::Timeline {
    let (seconds, is_large) = (run.elapsed(now).seconds().max(1e-3), stints(run).nth(BARS).is_some());
    let mut lanes: HashMap<(&str, Option<u32>), (v1::Lane, f64)> = HashMap::default();
    for stint in stints(run).filter(|stint| {
        stint.task.part.runs_command() || stint.outcome == "failed" || stint.task.part == fanwave_core::Part::Judge
    }) {
        let (start, end) = (stint.placement.started.seconds(), stint.ended.map_or(seconds, Micros::seconds));
        let critical = is_critical[stint.task.unit.index()] && stint.task.part.items().is_empty();
        for gpu in stint.placement.devices().map(Some).chain((stint.placement.gpus == 0).then_some(None)) {
            let new = || v1::Lane {
                worker: stint.placement.worker.to_string(),
                gpu,
                attempts: Vec::new(),
                load: vec![0.0; if is_large { SLICES } else { 0 }],
            };
            let (lane, busy) = lanes.entry((&stint.placement.worker, gpu)).or_insert_with(|| (new(), 0.0));
            *busy += end - start;
            spread(&mut lane.load, start / seconds, end / seconds);
            if !is_large
                || ((stint.outcome == "failed" || (critical && lane.attempts.len() < MARKED / 2))
                    && lane.attempts.len() < MARKED)
            {
                lane.attempts.push(stint.view(run, critical));
            }
        }
    }
    let mut lanes: Vec<(v1::Lane, f64)> = lanes.into_values().collect();
    lanes.sort_by(|a, b| b.1.total_cmp(&a.1));
    let lanes_left_out = lanes.len().saturating_sub(LANES) as u32;
    let mut lanes: Vec<v1::Lane> = lanes.into_iter().take(LANES).map(|(lane, _)| lane).collect();
    lanes.sort_by(|a, b| (&a.worker, a.gpu).cmp(&(&b.worker, b.gpu)));
    v1::Timeline { seconds, lanes, lanes_left_out }
}

/// Adds to each slice the share of it that lies between two fractions of the whole.
fn spread(load: &mut [f64], from: f64, to: f64) {
    let (from, to) = (from * load.len() as f64, to * load.len() as f64);
    for (slice, load) in load.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
        *load += to.min(slice as f64 + 1.0) - from.max(slice as f64);
    }
}
