//! Keeping a run's trace within the size that a backend takes.
//!
//! Tempo drops what arrives after 5 MB of one trace, and the run's own span is sent last. Nobody
//! knows beforehand how many attempts a run will make, so each kind of span has an allowance that is
//! released ever more slowly and never runs out. What has been released follows from the state of
//! the run, so a restarted coordinator stays within the limit without any record of what was sent.

use fanwave_core::{Run, TaskState};
use fanwave_plan::Micros;
use opentelemetry::{Array, Value};
use opentelemetry_sdk::trace::SpanData;

const VARIABLE: &str = "FANWAVE_TRACE_MB";
const DEFAULT_MB: f64 = 5.0;

/// The attempts of later waves hang from the run.
const WAVES: f64 = 500.0;
/// Lets the first few spans of a kind through, whatever their size.
const HEAD_START: f64 = 4.0;
/// What a request repeats about the coordinator. At worst each group of spans has a request to itself.
const RESOURCE_BYTES: usize = 300;

#[derive(Clone, Copy)]
pub enum Purpose {
    Attempt,
    Failure,
    Critical,
    Progress,
    /// The attempts that turn out to have been critical, at the end.
    ActualPath,
}

impl Purpose {
    /// Its bytes in all, and after how many attempts or seconds half of them are released. With the
    /// waves' spans these add up to 4.3 MB, which leaves some for the spans that units send.
    fn terms(self) -> (f64, f64) {
        match self {
            Self::Attempt => (2_400_000.0, 800.0),
            Self::Failure => (500_000.0, 170.0),
            Self::Critical => (300_000.0, 100.0),
            Self::Progress => (400_000.0, 600.0),
            Self::ActualPath => (200_000.0, 0.0),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Limit {
    /// As a multiple of the default.
    scale: f64,
    resource_bytes: usize,
}

impl Limit {
    pub fn from_environment() -> Self {
        let megabytes = std::env::var(VARIABLE).ok().and_then(|text| {
            let megabytes = text.trim().parse().ok().filter(|megabytes| (1.0..=1e6).contains(megabytes));
            if megabytes.is_none() {
                eprintln!("warning: {VARIABLE} must be a number from 1 to 1000000, so {DEFAULT_MB} is used");
            }
            megabytes
        });
        let given = ["OTEL_RESOURCE_ATTRIBUTES", "OTEL_SERVICE_NAME"].into_iter().filter_map(std::env::var_os);
        let resource_bytes = RESOURCE_BYTES + given.map(|text| 2 * text.len()).sum::<usize>();
        Self { scale: megabytes.unwrap_or(DEFAULT_MB) / DEFAULT_MB, resource_bytes }
    }

    /// How many of a run's waves have spans.
    pub fn waves(self) -> usize {
        (WAVES * self.scale) as usize
    }
}

#[derive(Clone, Copy, Default)]
struct Allowance {
    /// Attempts or seconds so far.
    count: u64,
    spent_bytes: f64,
}

pub struct Budget {
    limit: Limit,
    /// By purpose.
    allowances: [Allowance; 5],
}

impl Budget {
    /// Whatever the run has released so far counts as spent by an earlier process.
    pub fn new(limit: Limit, run: &Run, is_critical: impl Fn(fanwave_core::TaskId) -> bool, elapsed: Micros) -> Self {
        let mut budget = Self { limit, allowances: Default::default() };
        for (unit, items) in run.all_items() {
            let completed_batches = items.completed.div_ceil(run.plan()[unit].settings.batch);
            budget.count(Purpose::Attempt, items.attempts.into());
            budget.count(Purpose::Failure, items.attempts.saturating_sub(completed_batches).into());
        }
        let tasks = run.plan().ids().flat_map(|unit| run.held_tasks(unit));
        for task in tasks.filter(|task| task.attempts > 0 && task.id.part.items().is_empty()) {
            let attempts = u64::from(task.attempts);
            budget.count(Purpose::Attempt, attempts);
            budget.count(Purpose::Failure, attempts - u64::from(task.state == TaskState::Completed));
            budget.count(Purpose::Critical, if is_critical(task.id) { attempts } else { 0 });
        }
        budget.set_time(elapsed);
        for purpose in [Purpose::Attempt, Purpose::Failure, Purpose::Critical, Purpose::Progress] {
            if budget.allowances[purpose as usize].count > 0 {
                budget.allowances[purpose as usize].spent_bytes = budget.released_bytes(purpose);
            }
        }
        budget
    }

    pub fn count(&mut self, purpose: Purpose, attempts: u64) {
        self.allowances[purpose as usize].count += attempts;
    }

    pub fn set_time(&mut self, elapsed: Micros) {
        self.allowances[Purpose::Progress as usize].count = elapsed.seconds() as u64;
    }

    fn released_bytes(&self, purpose: Purpose) -> f64 {
        let (bytes, half_at) = purpose.terms();
        let count = self.allowances[purpose as usize].count as f64 + HEAD_START;
        bytes * self.limit.scale * count / (count + half_at * self.limit.scale)
    }

    fn covers(&self, purpose: Purpose, bytes: usize) -> bool {
        self.allowances[purpose as usize].spent_bytes + bytes as f64 <= self.released_bytes(purpose)
    }

    /// Whether it is worth making spans to offer to [`Self::spend`].
    pub fn has_some(&self, purpose: Purpose) -> bool {
        self.covers(purpose, 3 * self.limit.resource_bytes)
    }

    /// Charges for spans that go together, if there is enough for all of them.
    pub fn spend(&mut self, purpose: Purpose, spans: &[SpanData]) -> bool {
        let bytes = self.limit.resource_bytes + spans.iter().map(encoded_size).sum::<usize>();
        let is_covered = self.covers(purpose, bytes);
        if is_covered {
            self.allowances[purpose as usize].spent_bytes += bytes as f64;
        }
        is_covered
    }
}

/// A little more than the span takes in OTLP's protobuf.
fn encoded_size(span: &SpanData) -> usize {
    const IDS_AND_TIMES: usize = 76;
    const STATUS: usize = 24;
    const LINK: usize = 36;
    /// The tags and lengths around a key or a value.
    const FRAME: usize = 4;
    const NUMBER: usize = 9;
    let value_size = |value: &Value| match value {
        Value::String(text) => text.as_str().len(),
        Value::Array(Array::String(texts)) => texts.iter().map(|text| 2 * FRAME + text.as_str().len()).sum(),
        Value::Array(Array::I64(numbers)) => numbers.len() * NUMBER,
        _ => NUMBER,
    };
    let attributes = span.attributes.iter().map(|pair| 2 * FRAME + pair.key.as_str().len() + value_size(&pair.value));
    let status = if span.status == opentelemetry::trace::Status::Unset { 0 } else { STATUS };
    IDS_AND_TIMES + status + span.name.len() + span.links.len() * LINK + attributes.sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_long_a_run_is_its_allowances_stay_within_the_limit() {
        let limit = Limit { scale: 1.0, resource_bytes: RESOURCE_BYTES };
        let mut budget = Budget { limit, allowances: Default::default() };
        let purposes = [Purpose::Attempt, Purpose::Failure, Purpose::Critical, Purpose::Progress, Purpose::ActualPath];
        let mut bytes = 0;
        for _ in 0..1_000_000 {
            for purpose in purposes {
                budget.count(purpose, 1);
                bytes += usize::from(budget.spend(purpose, &[])) * RESOURCE_BYTES;
            }
        }
        assert!((3_700_000..=3_800_000).contains(&bytes), "{bytes}");
    }
}
