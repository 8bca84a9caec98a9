//! The real core, driven in virtual time by workers on which every estimate comes true.

mod doubt;
mod live;
mod virtual_lab;

use fanwave_blobs::Digest;
use fanwave_plan::{Micros, UnitId};
use foldhash::{HashMap, HashSet};

pub use doubt::Doubt;
pub use live::{Present, Prospect, Prospects};

use crate::{AttemptId, Bound, Config, Core, Event, Hello, Run, Start, WorkerId, WorkerSpec};
use virtual_lab::VirtualLab;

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
    run.approve_all(Micros::ZERO);
    run.set_submitted_at(Micros::ZERO);
    let mut lab = VirtualLab::new(idle_core(lab), Micros::ZERO);
    lab.tell(Event::Submitted(Box::new(run)));
    lab.start_all(&mut takes);
    while lab.end_next().is_some() {
        lab.start_all(&mut takes);
    }
    Forecast { finish: lab.now(), run: lab.into_core().into_run(id), bound }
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
