//! Attempts in time, in a lane for each worker and each GPU.

use fanwave_core::{EarlierAttempt, Placement, Run, Task, TaskId, TaskState};
use fanwave_plan::{Micros, Name, UnitId};
use fanwave_proto::v1;
use foldhash::HashMap;

use crate::engine::Engine;

/// With more attempts than this, lanes show their load.
const BARS: usize = 1500;
const SLICES: usize = 240;
const LANES: usize = 64;
/// Of the attempts that failed or are critical, in a lane that shows its load.
const MARKED: usize = 40;
const DETAIL_CHARS: usize = 300;

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
enum SpanOutcome {
    InProgress,
    Completed,
    Failed,
    Cancelled,
    /// It was moved or lost.
    Interrupted,
}

/// One attempt, as far as the run remembers it.
struct AttemptSpan<'a> {
    task: TaskId,
    placement: Placement,
    outcome: SpanOutcome,
    ended: Option<Micros>,
    detail: &'a str,
}

/// A copy of a run with its critical path, whose attempts can be read away from the engine.
pub struct Course {
    run: Run,
    now: Micros,
    /// Each unit on the path, with the task by which it is there.
    critical: HashMap<UnitId, TaskId>,
}

/// The first `most` of a unit's or of one item's, with those that did not complete first.
pub fn attempts_of(run: &Run, unit: UnitId, item: Option<u32>, most: usize) -> Vec<v1::AttemptView> {
    let is_meant = |task: TaskId| task.unit == unit && item.is_none_or(|item| task.part.items().contains(&item));
    let earlier = run.earlier_attempts().iter().filter(|attempt| is_meant(attempt.task)).take(most);
    let tasks: Vec<Task> = match item {
        Some(item) => run.batch_of(unit, item).into_iter().collect(),
        None => {
            let held = run.held_tasks(unit).filter(|task| task.placement.is_some()).take(most).cloned();
            held.chain(run.completed_batches(unit).take(most)).collect()
        }
    };
    let latest = tasks.into_iter().filter_map(|task| AttemptSpan::of_latest(run, task));
    let mut spans: Vec<_> = earlier.map(AttemptSpan::of_earlier).chain(latest).collect();
    spans.sort_by_key(|span| (span.outcome == SpanOutcome::Completed, span.placement.attempt));
    spans.iter().take(most).map(|span| span.view(run, false)).collect()
}

impl<'a> AttemptSpan<'a> {
    fn of_earlier(attempt: &'a EarlierAttempt) -> Self {
        let outcome = if attempt.setback.is_failure() { SpanOutcome::Failed } else { SpanOutcome::Interrupted };
        let detail = attempt.setback.words();
        Self { task: attempt.task, placement: attempt.placement.clone(), outcome, ended: Some(attempt.ended), detail }
    }

    fn of_latest(run: &'a Run, task: Task) -> Option<Self> {
        let outcome = match task.state {
            TaskState::Running(_) => SpanOutcome::InProgress,
            TaskState::Completed => SpanOutcome::Completed,
            TaskState::Failed => SpanOutcome::Failed,
            TaskState::Cancelled if task.ready_at < task.ended => SpanOutcome::Cancelled,
            _ => return None,
        };
        let failure = if outcome == SpanOutcome::Failed { run.failure_of(task.id) } else { None };
        let detail = failure.map_or("", |failure| &failure.message);
        let ended = (outcome != SpanOutcome::InProgress).then_some(task.ended);
        Some(Self { task: task.id, placement: task.placement?, outcome, ended, detail })
    }

    fn view(&self, run: &Run, critical: bool) -> v1::AttemptView {
        v1::AttemptView {
            unit: run.plan()[self.task.unit].id.to_string(),
            item: self.task.part.items().next(),
            part: self.task.part.word().into(),
            worker: self.placement.worker.to_string(),
            gpus: self.placement.devices().collect(),
            started: self.placement.started.seconds(),
            ended: self.ended.map(Micros::seconds),
            outcome: self.outcome.to_string(),
            detail: super::units::shortened(self.detail, DETAIL_CHARS),
            critical,
            wave: run.plan()[self.task.unit].wave,
        }
    }
}

impl Course {
    pub fn of(engine: &Engine, run: &Run) -> Self {
        let critical =
            engine.critical_path(run).units().iter().map(|&unit| (unit, run.deciding_task(unit).id)).collect();
        Self { run: run.clone(), now: engine.now(), critical }
    }

    /// Those after which a task went again, and then each task's latest.
    fn spans(&self) -> impl Iterator<Item = AttemptSpan<'_>> {
        let earlier = self.run.earlier_attempts().iter().map(AttemptSpan::of_earlier);
        earlier.chain(self.run.tasks().filter_map(|task| AttemptSpan::of_latest(&self.run, task)))
    }

    /// Of a unit's batches, those that are running decide its end, and otherwise the last that has completed.
    fn is_critical(&self, span: &AttemptSpan<'_>) -> bool {
        let Some(&deciding) = self.critical.get(&span.task.unit) else { return false };
        match self.run.items(span.task.unit).filter(|_| !span.task.part.items().is_empty()) {
            Some(items) if items.running > 0 => span.outcome == SpanOutcome::InProgress,
            Some(_) => span.task == deciding,
            None => true,
        }
    }

    pub fn attempts(&self) -> impl Iterator<Item = v1::AttemptView> {
        self.spans().map(|span| span.view(&self.run, self.is_critical(&span)))
    }

    pub fn timeline(&self) -> v1::Timeline {
        let run = &self.run;
        let seconds = run.elapsed(self.now).seconds().max(1e-3);
        let is_large = self.spans().nth(BARS).is_some();
        let mut lanes: HashMap<(Name, Option<u32>), (v1::Lane, f64)> = HashMap::default();
        for span in self.spans().filter(|span| {
            span.task.part.runs_command()
                || span.outcome == SpanOutcome::Failed
                || span.task.part == fanwave_core::Part::Judge
        }) {
            let (start, end) = (span.placement.started.seconds(), span.ended.map_or(seconds, Micros::seconds));
            let critical = self.is_critical(&span);
            for gpu in span.placement.devices().map(Some).chain((span.placement.gpus == 0).then_some(None)) {
                let new = || v1::Lane {
                    worker: span.placement.worker.to_string(),
                    gpu,
                    attempts: Vec::new(),
                    load: vec![0.0; if is_large { SLICES } else { 0 }],
                };
                let (lane, busy) = lanes.entry((span.placement.worker.clone(), gpu)).or_insert_with(|| (new(), 0.0));
                *busy += end - start;
                spread(&mut lane.load, start / seconds, end / seconds);
                if !is_large
                    || ((span.outcome == SpanOutcome::Failed || (critical && lane.attempts.len() < MARKED / 2))
                        && lane.attempts.len() < MARKED)
                {
                    lane.attempts.push(span.view(run, critical));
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
}

/// Adds to each slice the share of it that lies between two fractions of the whole.
fn spread(load: &mut [f64], from: f64, to: f64) {
    let (from, to) = (from * load.len() as f64, to * load.len() as f64);
    for (slice, load) in load.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
        *load += to.min(slice as f64 + 1.0) - from.max(slice as f64);
    }
}
