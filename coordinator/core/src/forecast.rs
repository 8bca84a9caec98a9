//! The real core, driven in virtual time by workers on which every estimate comes true.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fanwave_blobs::Digest;
use fanwave_plan::{Micros, UnitId};
use foldhash::{HashMap, HashSet};

use crate::{
    AttemptId, Bound, Config, Core, Division, Effect, Event, Hello, Holding, Outcome, Part, Report, Reuse, Run, Start,
    TaskId, Undivided, WorkerId, WorkerSpec, Yield,
};

/// About how long it takes from placing a task to hearing of its end, beyond its own time.
const START: Micros = Micros::from_millis(2);

pub struct Forecast {
    /// The run as it would end. It is still in progress if some unit fits no worker.
    pub run: Run,
    pub finish: Micros,
    pub bound: Bound,
}

/// The workers' links, over which a run's large sources come. Workers pass those on to each other,
/// so each is held up only by its own link.
pub struct Links {
    bytes_per_second: f64,
    /// For a unit whose items are files, how much each of its tasks has to itself.
    bytes_per_task: HashMap<UnitId, u64>,
    busy_until: HashMap<WorkerId, Micros>,
    held: HashSet<(WorkerId, Digest)>,
}

impl Links {
    pub fn new(bytes_per_second: f64, bytes_per_task: impl IntoIterator<Item = (UnitId, u64)>) -> Self {
        Self {
            bytes_per_second,
            bytes_per_task: bytes_per_task.into_iter().collect(),
            busy_until: HashMap::default(),
            held: HashSet::default(),
        }
    }

    /// How long the task waits for its sources.
    fn wait(&mut self, run: &Run, start: &Start, now: Micros) -> Micros {
        let (unit, worker) = (start.task.unit, start.worker);
        let time = |bytes: u64| Micros::from_seconds(bytes as f64 / self.bytes_per_second);
        let sources = run.large_sources(unit);
        let shared = time(sources.iter().filter(|&&blob| self.held.insert((worker, blob))).map(|blob| blob.size).sum());
        let own = time(self.bytes_per_task.get(&unit).copied().unwrap_or(0));
        if sources.is_empty() && own == Micros::ZERO {
            return Micros::ZERO;
        }
        // A task's own items are fetched while the one before it runs.
        let free_at = self.busy_until.entry(worker).or_insert(now);
        let items_arrive = (*free_at).max(now - run.estimate(start.task).time) + own;
        *free_at = if shared > Micros::ZERO { items_arrive.max(now) + shared } else { items_arrive };
        *free_at - now
    }
}

/// How `run`, which has not started, would go on an idle `lab`. Approvals are taken as given.
pub fn forecast(run: Run, lab: &[WorkerSpec]) -> Forecast {
    let estimates = run.estimates().clone();
    simulate(run, lab, |unit| estimates.per_task(unit).time)
}

/// Likewise, with the time that it takes to start each task and to move its sources.
pub fn forecast_over(run: Run, lab: &[WorkerSpec], mut links: Links) -> Forecast {
    let estimates = run.estimates().clone();
    drive(run, lab, |run, start, now| {
        if !start.task.part.runs_command() {
            return START;
        }
        START + links.wait(run, start, now) + estimates.per_task(start.task.unit).time
    })
}

/// Likewise, if each task of a unit really `takes` this long in all, whatever was estimated.
pub fn simulate(run: Run, lab: &[WorkerSpec], mut takes: impl FnMut(UnitId) -> Micros) -> Forecast {
    drive(run, lab, |_, start, _| if start.task.part.runs_command() { takes(start.task.unit) } else { Micros::ZERO })
}

fn drive(mut run: Run, lab: &[WorkerSpec], mut takes: impl FnMut(&Run, &Start, Micros) -> Micros) -> Forecast {
    let bound = run.lower_bound(lab);
    let id = run.id();
    run.approve_all();
    run.set_submitted_at(Micros::ZERO);
    let mut core = idle_core(lab);
    let mut events = vec![Event::Submitted(Box::new(run))];
    let (mut now, mut running, mut effects) = (Micros::ZERO, BinaryHeap::new(), Vec::new());
    // When each warm process will have done the tasks that it has been given.
    let mut free_at: HashMap<AttemptId, Micros> = HashMap::default();
    while !events.is_empty() {
        events.drain(..).for_each(|event| core.handle(now, event).expect("only people's requests are refused"));
        core.schedule(now);
        core.take_effects(&mut effects);
        for effect in effects.drain(..) {
            match effect {
                Effect::Start(start) => {
                    let run = core.run(id).expect("it is live");
                    let took = takes(run, &start, now);
                    let fetched: Vec<_> =
                        run.large_sources(start.task.unit).iter().map(|&blob| (blob, Holding::Cached)).collect();
                    events.extend((!fetched.is_empty()).then_some(Event::Holds(start.worker, fetched)));
                    let mut end = now + took;
                    if let Some(free_at) = start.booking.process.map(|process| free_at.entry(process).or_default()) {
                        end = now.max(*free_at) + took;
                        *free_at = end;
                    }
                    running.push(Reverse((end, start.attempt, start.worker, start.task, took)));
                }
                Effect::LookUp(run, task) => events.push(Event::LookedUp(run, task, Reuse::Miss)),
                Effect::Divide(run, unit, items) => {
                    events.push(Event::Divided(run, unit, divide(core.run(id).expect("it is live"), unit, &items)))
                }
                Effect::Sync => events.push(Event::Synced(u64::MAX)),
                _ => {}
            }
        }
        // One end at a time, as a live coordinator sees them.
        if let Some(Reverse((end, attempt, worker, TaskId { unit, part }, took))) =
            events.is_empty().then(|| running.pop()).flatten()
        {
            let outcome = Outcome::Completed(Yield {
                fingerprint: 0,
                items: if part == Part::List { expected_items(core.run(id).expect("it is live"), unit) } else { 0 },
            });
            events.push(Event::Finished(worker, attempt, Report::new(outcome, took)));
            now = end;
        }
    }
    Forecast { run: core.into_run(id), finish: now, bound }
}

fn idle_core(lab: &[WorkerSpec]) -> Core {
    let mut core = Core::new(Config { lease: Micros::NEVER }, AttemptId(1), Micros::ZERO);
    core.handle(Micros::ZERO, Event::Synced(u64::MAX)).expect("it is never refused");
    for (spec, home) in lab.iter().zip(0..) {
        let hello = Hello { spec: spec.clone(), home, session: 1, dial: 1, ..Hello::default() };
        // A second worker of one name is left out, as it would be from a live lab.
        core.handle(Micros::ZERO, Event::Hello(Box::new(hello))).ok();
    }
    core
}

fn expected_items(run: &Run, unit: UnitId) -> u32 {
    let settings = &run.plan()[unit].settings;
    settings.item_count.map_or(run.estimates().tasks(unit).saturating_mul(settings.batch), |count| count as u32)
}

/// Each of a source's items gives one file, or its share of the streamed unit's `item_count`.
fn divide(run: &Run, unit: UnitId, items: &Undivided) -> Division {
    let (Undivided::Stream(backlog), Some(stream)) = (items, run.plan().stream_of(unit)) else {
        return Division::Starts(Vec::new());
    };
    let of_source = u64::from(expected_items(run, stream.source)).max(1);
    let files_before =
        |item: u32| u64::from(item) * run.plan()[unit].settings.item_count.unwrap_or(of_source) / of_source;
    let marks_of = |first| {
        let items = run.batch_of(stream.source, first).map_or(0..0, |batch| batch.id.part.items());
        Ok(vec![0; (files_before(items.end) - files_before(items.start)) as usize])
    };
    Division::Arrived(backlog.divide(marks_of, None))
}
