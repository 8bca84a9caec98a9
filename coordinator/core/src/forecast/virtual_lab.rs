//! A core in virtual time, whose workers complete every task.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fanwave_plan::{Micros, UnitId};
use foldhash::HashMap;

use crate::{
    AttemptId, Core, Division, Effect, Event, Holding, Outcome, Part, Report, Reuse, Run, Start, Undivided, WorkerId,
    Yield,
};

pub(super) struct VirtualLab {
    core: Core,
    now: Micros,
    events: Vec<Event>,
    ends: BinaryHeap<Reverse<(Micros, AttemptId)>>,
    /// When each warm process will have done the tasks that it has been given.
    free_at: HashMap<AttemptId, Micros>,
}

impl VirtualLab {
    pub fn new(core: Core, now: Micros) -> Self {
        Self { core, now, events: Vec::new(), ends: BinaryHeap::new(), free_at: HashMap::default() }
    }

    pub fn core(&self) -> &Core {
        &self.core
    }

    pub fn into_core(self) -> Core {
        self.core
    }

    pub fn now(&self) -> Micros {
        self.now
    }

    pub fn tell(&mut self, event: Event) {
        self.events.push(event);
    }

    /// The attempt needs this much more time, once the tasks before it at its warm `process` are done.
    pub fn expect_end(&mut self, attempt: AttemptId, process: Option<AttemptId>, takes: Micros) {
        let mut end = self.now + takes;
        if let Some(free_at) = process.map(|process| self.free_at.entry(process).or_default()) {
            end = self.now.max(*free_at) + takes;
            *free_at = end;
        }
        self.ends.push(Reverse((end, attempt)));
    }

    /// Starts whatever can start now. `takes` is also given the time.
    pub fn start_all(&mut self, mut takes: impl FnMut(&Run, &Start, Micros) -> Micros) {
        let mut effects = Vec::new();
        loop {
            for event in self.events.drain(..) {
                self.core.handle(self.now, event).expect("only people's requests are refused");
            }
            self.core.schedule(self.now);
            self.core.take_effects(&mut effects);
            for effect in effects.drain(..) {
                self.carry_out(effect, &mut takes);
            }
            if self.events.is_empty() {
                return;
            }
        }
    }

    fn carry_out(&mut self, effect: Effect, takes: &mut impl FnMut(&Run, &Start, Micros) -> Micros) {
        match effect {
            Effect::Start(start) => {
                let run = self.core.run(start.run).expect("it is live");
                let took = takes(run, &start, self.now);
                let fetched: Vec<_> =
                    run.large_sources(start.task.unit).iter().map(|&blob| (blob, Holding::Cached)).collect();
                self.events.extend((!fetched.is_empty()).then_some(Event::Holds(start.worker, fetched)));
                self.expect_end(start.attempt, start.booking.process, took);
            }
            Effect::LookUp(run, task) => self.events.push(Event::LookedUp(run, task, Reuse::Miss)),
            Effect::Divide(run, unit, items) => {
                let division = divide(self.core.run(run).expect("it is live"), unit, &items);
                self.events.push(Event::Divided(run, unit, division));
            }
            Effect::Sync => self.events.push(Event::Synced(u64::MAX)),
            _ => {}
        }
    }

    /// Moves on to the next end. There is one at a time, as a live coordinator sees them.
    pub fn end_next(&mut self) -> Option<(AttemptId, WorkerId)> {
        let (id, attempt) = loop {
            let Reverse((end, id)) = self.ends.pop()?;
            if let Some(attempt) = self.core.attempt(id) {
                self.now = end;
                break (id, attempt);
            }
        };
        let run = self.core.run(attempt.run).expect("a run outlives its attempts");
        let items = if attempt.task.part == Part::List { expected_items(run, attempt.task.unit) } else { 0 };
        let outcome = match attempt.is_stopping() {
            true => Outcome::Interrupted,
            false => Outcome::Completed(Yield { fingerprint: 0, items }),
        };
        self.events.push(Event::Finished(attempt.worker, id, Report::new(outcome, Micros::ZERO)));
        Some((id, attempt.worker))
    }
}

fn expected_items(run: &Run, unit: UnitId) -> u32 {
    let settings = &run.plan()[unit].settings;
    settings.item_count.map_or(run.estimates().tasks(unit).saturating_mul(settings.batch), |count| count as u32)
}

/// Each of a source's items gives its share of the streamed unit's `item_count`. Without one it gives as many
/// files as those before it have, and at least one.
fn divide(run: &Run, unit: UnitId, items: &Undivided) -> Division {
    let (Undivided::Stream(backlog), Some(stream)) = (items, run.plan().stream_of(unit)) else {
        return Division::Starts(Vec::new());
    };
    let of_source = u64::from(expected_items(run, stream.source)).max(1);
    let arrived = run.items(unit).map_or(0, |items| items.total);
    let taken = run.items(stream.source).map_or(0, |items| items.completed).max(1);
    let files_each = (f64::from(arrived) / f64::from(taken)).round().max(1.0) as u64;
    let files = run.plan()[unit].settings.item_count.unwrap_or(of_source * files_each);
    let files_before = |item: u32| u64::from(item) * files / of_source;
    let marks_of = |first| {
        let items = run.batch_of(stream.source, first).map_or(0..0, |batch| batch.id.part.items());
        Ok(vec![0; (files_before(items.end) - files_before(items.start)) as usize])
    };
    Division::Arrived(backlog.divide(marks_of, None))
}
