//! The spans of a run and its waves: progress as it goes, and the whole at its end.

use fanwave_core::{Counts, Ending, Run, RunState, TaskState, UnitState};
use fanwave_plan::{Micros, Spend, UnitId};
use opentelemetry::KeyValue;
use opentelemetry::trace::Status;
use opentelemetry_sdk::trace::SpanData;

use super::{Followed, Kind, NO_PARENT, Purpose, Tracer};
use crate::run_data::RunData;

const PATH_NAMED: usize = 100;

fn of_counts(counts: Counts) -> impl Iterator<Item = KeyValue> {
    UnitState::ALL.into_iter().map(move |state| {
        KeyValue::new(format!("fanwave.units.{}", state.to_string().replace('-', "_")), i64::from(counts[state]))
    })
}

fn of_wave(run: &Run, wave: u32) -> Vec<KeyValue> {
    of_counts(run.waves()[wave as usize]).chain([KeyValue::new("fanwave.wave", i64::from(wave))]).collect()
}

impl Tracer {
    pub fn started(&mut self, run: &Run, data: &RunData, unit: UnitId, now: Micros) {
        let wave = run.plan()[unit].wave;
        let at = run.elapsed(now);
        let has_spans = (wave as usize) < self.limit.waves();
        let waves = &mut self.follow(run, data, at).waves;
        if has_spans && !waves.contains_key(&wave) {
            waves.insert(wave, run.waves()[wave as usize]);
            let ids = (Kind::WaveStarted.id(wave.into()), self.wave_span(wave));
            self.send(self.span(run, "wave.started", ids, (at, at), of_wave(run, wave)));
        }
    }

    /// Tells of the waves whose counts have changed, the latest first, as far as the budget goes.
    pub fn progress(&mut self, run: &Run, data: &RunData, now: Micros) {
        let at = run.elapsed(now);
        let followed = self.follow(run, data, at);
        followed.budget.set_time(at);
        let changed = followed.waves.iter().filter(|(wave, sent)| run.waves()[**wave as usize] != **sent);
        let mut changed: Vec<u32> = changed.map(|(wave, _)| *wave).collect();
        changed.sort_unstable();
        for wave in changed.into_iter().rev() {
            let ids = (Kind::WaveProgress.id(u64::from_le_bytes(fanwave_proto::random())), self.wave_span(wave));
            let span = self.span(run, "wave.progress", ids, (at, at), of_wave(run, wave));
            let followed = self.follow(run, data, at);
            if !followed.budget.spend(Purpose::Progress, std::slice::from_ref(&span)) {
                return;
            }
            followed.waves.insert(wave, run.waves()[wave as usize]);
            self.send(span);
        }
    }

    /// The run's own span goes first, as the queue may not hold all the rest.
    pub(super) fn finish(&mut self, run: &Run, data: &RunData, at: Micros) {
        self.progress(run, data, run.submitted_at() + at);
        let followed = self.runs.remove(&run.id()).expect("it is followed");
        let path = run.actual_path();
        self.send(self.whole_run(run, path.units(), at));
        for wave in 0..run.waves().len().min(self.limit.waves()) {
            self.whole_wave(run, wave as u32, at).into_iter().for_each(|span| self.send(span));
        }
        self.send_rest_of_path(run, path.units(), followed);
    }

    fn whole_run(&self, run: &Run, path: &[UnitId], at: Micros) -> SpanData {
        let named: Vec<opentelemetry::StringValue> =
            path.iter().take(PATH_NAMED).map(|&unit| run.plan()[unit].id.to_string().into()).collect();
        let mut attributes = vec![
            KeyValue::new("fanwave.run", run.id().to_string()),
            KeyValue::new("fanwave.state", run.state().to_string()),
            KeyValue::new("fanwave.critical_path.units", opentelemetry::Value::Array(named.into())),
        ];
        if let Some(spent) = run.spent().filter(|spent| !spent.cost_unknown) {
            attributes.push(KeyValue::new("fanwave.cost_usd", Spend::dollars(spent.nanodollars)));
        }
        attributes.extend(of_counts(run.counts()));
        let status =
            if run.state() == RunState::Completed { Status::Ok } else { Status::error(run.state().to_string()) };
        SpanData { status, ..self.span(run, "run", (Kind::Run.id(1), NO_PARENT), (Micros::ZERO, at), attributes) }
    }

    /// `None` if none of its units began.
    fn whole_wave(&self, run: &Run, wave: u32, at: Micros) -> Option<SpanData> {
        let has_begun = |&unit: &UnitId| run.shown_task(unit).attempts > 0 || run.last_task(unit).ended > Micros::ZERO;
        let begun = || run.plan().wave(wave).iter().copied().filter(has_begun);
        let end = |unit| if run.unit_state(unit) == UnitState::Cancelled { at } else { run.last_task(unit).ended };
        let times = (begun().map(|unit| run.unit_ready(unit)).min()?, begun().map(end).max()?);
        Some(self.span(run, format!("wave {wave}"), (self.wave_span(wave), Kind::Run.id(1)), times, of_wave(run, wave)))
    }

    /// What turned out to be critical, if it was thinned out: each unit's task, or its last batch to end.
    fn send_rest_of_path(&self, run: &Run, path: &[UnitId], mut followed: Followed) {
        for &unit in path {
            let task = run.deciding_task(unit);
            let Some(placement) = &task.placement else { continue };
            let may_have_been_sent = followed.sent.contains(&placement.attempt) || task.ended < followed.since;
            if may_have_been_sent || task.state != TaskState::Completed {
                continue;
            }
            let span = self.attempt(run, task.id, placement, &Ending::Completed(Default::default()), task.ended, true);
            if !followed.budget.spend(Purpose::ActualPath, std::slice::from_ref(&span)) {
                return;
            }
            self.send(span);
        }
    }
}
