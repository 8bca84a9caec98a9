//! Where a run's or a wave's time has gone, who holds the lab, and the stragglers.

use fanwave_core::{Presence, Run, RunState, Task, TaskState, UnitState};
use fanwave_plan::{Micros, Resources, cores, gb};
use fanwave_proto::v1;
use std::collections::BTreeMap;

use super::obstacles::pools;
use super::waits::Waits;
use super::{SHOWN, explanation, finding, live};
use crate::engine::Engine;
use crate::run_data::RunData;

/// For the whole run, or one wave of it. What takes reading every task is left for [`Progress::finish`],
/// which works on a copy of the run and so need not be called on the engine's thread.
pub struct Progress {
    run: Run,
    wave: Option<u32>,
    elapsed: Micros,
    headline: String,
    critical: Vec<v1::Finding>,
    holders: Vec<v1::Finding>,
    moves: Vec<v1::Finding>,
    notes: Vec<v1::Finding>,
    waiting: Vec<v1::Finding>,
    pools: Vec<v1::Finding>,
}

impl Progress {
    pub fn new(engine: &Engine, run: &Run, data: &RunData, wave: Option<u32>) -> Self {
        let (now, units) = (engine.now(), wave.map_or(run.plan().order(), |wave| run.plan().wave(wave)));
        let counts = wave.map_or(run.counts(), |wave| run.waves()[wave as usize]);
        let subject = wave.map_or_else(
            || format!("run {} is {} after {}", run.id(), run.state(), run.elapsed(now)),
            |wave| format!("wave {wave}"),
        );
        let mut headline = format!("{subject}: {} of {} units completed", counts[UnitState::Completed], counts.total());
        headline += &outlook_words(&live::summary(engine, run, data));
        let mut waits = Waits::new(engine, run);
        let pending = units.iter().filter(|&&unit| run.unit_state(unit) == UnitState::Pending);
        let waiting = pending.take(SHOWN).filter_map(|&unit| {
            let task = run.next_task(unit);
            Some(finding(&run.plan()[unit].id, "waiting", waits.words(task, &run.waiting(task)?)))
        });
        let mut waiting = alike_together(waiting);
        if let Some(more @ 1..) = (counts[UnitState::Pending] as usize).checked_sub(SHOWN) {
            waiting.push(finding(format!("{more} more"), "waiting", "are in the list of units"));
        }
        Self {
            run: run.clone(),
            wave,
            elapsed: run.elapsed(now),
            headline,
            critical: critical_units(engine, run, wave),
            holders: if run.state() == RunState::InProgress { holders(engine) } else { Vec::new() },
            notes: data.notes(run).iter().map(|note| finding(run.id(), "note", note)).collect(),
            waiting,
            moves: super::moves::findings_of_run(engine, run, data),
            pools: run.first_queued().map(|task| pools(engine, run, task)).unwrap_or_default(),
        }
    }

    pub fn finish(mut self) -> v1::Explanation {
        let run = &self.run;
        let is_meant = |task: &Task| {
            task.id.part.runs_command() && self.wave.is_none_or(|wave| run.plan()[task.id.unit].wave == wave)
        };
        let (mut waited, mut ran) = (Micros::ZERO, Micros::ZERO);
        let mut stragglers = Stragglers::default();
        for task in run.tasks().filter(is_meant) {
            let own = waited_and_ran(&task, self.elapsed);
            waited += own.0;
            ran += own.1;
            stragglers.consider(run, task, own.1);
        }
        self.critical.insert(0, finding("all tasks", "total", format!("waited {waited} once ready, ran {ran}")));
        let sections = [
            ("Where the time went", self.critical),
            ("Who holds the lab", self.holders),
            ("Inputs moved", self.moves),
            ("Stragglers", stragglers.findings(run)),
            ("Notes", self.notes),
            ("Waiting", self.waiting),
            ("Pools", self.pools),
        ];
        explanation(self.headline, sections)
    }
}

fn outlook_words(summary: &v1::RunSummary) -> String {
    let mut words = String::from(if summary.will_fail() { "; it has failures, and will end as failed" } else { "" });
    if let Some(left) = summary.eta_seconds {
        words += &format!("; the run needs about {} more", Micros::from_seconds(left));
    }
    words.extend(summary.eta_doubt.iter().map(|doubt| format!("; the time left is not known, as {}", doubt.detail)));
    match (&summary.limit_detail, &summary.limited_by) {
        (Some(limit), _) => words += &format!("; it is limited by {limit}"),
        (None, Some(_)) => words += "; it is limited by its critical path",
        (None, None) => {}
    }
    words.extend(summary.held_up.iter().map(|why| format!("; {why}")));
    words
}

/// One finding for each reason, which names all of its subjects.
fn alike_together(findings: impl Iterator<Item = v1::Finding>) -> Vec<v1::Finding> {
    let mut together: Vec<v1::Finding> = Vec::new();
    for finding in findings {
        match together.iter_mut().find(|earlier| earlier.detail == finding.detail) {
            Some(earlier) => earlier.subject += &format!(", {}", finding.subject),
            None => together.push(finding),
        }
    }
    together
}

/// How long a task waited once it was ready, and how long it ran.
fn waited_and_ran(task: &Task, now: Micros) -> (Micros, Micros) {
    match (task.state, task.started()) {
        (TaskState::Ready(_), _) => (now - task.ready_at, Micros::ZERO),
        (TaskState::Running(_), Some(started)) => (started - task.ready_at, now - started),
        (_, Some(started)) => (started - task.ready_at, task.ended - started),
        (_, None) => (Micros::ZERO, Micros::ZERO),
    }
}

fn critical_units(engine: &Engine, run: &Run, wave: Option<u32>) -> Vec<v1::Finding> {
    let now = run.elapsed(engine.now());
    let path = engine.critical_path(run);
    let times = |unit| {
        let started = run.unit_started(unit)?;
        let ended = if run.unit_state(unit).is_final() { run.last_end_in(unit) } else { now };
        Some((unit, started - run.unit_ready(unit), ended - started))
    };
    let is_meant = |&unit: &_| wave.is_none_or(|wave| run.plan()[unit].wave == wave);
    let mut on_path: Vec<_> = path.units().iter().copied().filter(is_meant).filter_map(times).collect();
    on_path.sort_by_key(|&(_, waited, ran)| std::cmp::Reverse(waited + ran));
    let critical = on_path.into_iter().take(SHOWN).map(|(unit, waited, ran)| {
        // Items may wait between one another, and a streamed unit is never ready as a whole.
        let detail = match (run.plan()[unit].split, run.plan().stream_of(unit)) {
            (false, _) => format!("waited {waited}, ran {ran}"),
            (true, None) => {
                format!("waited {waited}, then took {ran} from its first item on, with any waits between items")
            }
            (true, Some(_)) => format!("took {ran} from its first item on, with any waits between items"),
        };
        finding(&run.plan()[unit].id, "critical-path", detail)
    });
    critical.collect()
}

fn holders(engine: &Engine) -> Vec<v1::Finding> {
    let (mut by_run, mut outside) = (BTreeMap::<_, (Resources, usize)>::new(), Vec::new());
    for (_, worker) in engine.core().lab().iter().filter(|(_, worker)| worker.presence() != Presence::Offline) {
        // The tasks of one warm process share its booking.
        let mut processes = std::collections::HashSet::new();
        let own =
            worker.attempts().filter(|(_, booking)| booking.process.is_none_or(|process| processes.insert(process)));
        for (attempt, booking) in own.filter_map(|(id, booking)| Some((engine.core().attempt(id)?, booking))) {
            let (held, gpus) = by_run.entry(attempt.run).or_default();
            (*held, *gpus) = (*held + booking.resources, *gpus + booking.gpus.len());
        }
        let (load, vram) = (worker.load().outside, worker.load().outside_vram_bytes.iter().sum::<u64>());
        if load.millicores > 0 || load.ram_bytes > worker.spec().total.ram_bytes / 2 || vram > 1 << 30 {
            let detail = format!(
                "others use {} cpu, {} GB of RAM and {} GB of VRAM",
                cores(load.millicores),
                gb(load.ram_bytes),
                gb(vram)
            );
            outside.push(finding(&worker.spec().name, "outside-load", detail));
        }
    }
    let runs = by_run.into_iter().map(|(id, (held, gpus))| {
        let user = engine.run(id).map_or("", |(_, data)| &data.submission().user);
        finding(
            format!("run {id} ({user})"),
            "booked",
            format!("{} cpu, {} GB of RAM, {gpus} GPUs", cores(held.millicores), gb(held.ram_bytes)),
        )
    });
    runs.chain(outside.into_iter().take(SHOWN)).collect()
}

/// The tasks that are furthest past half as long again as like ones run, with how long each ran, worst first.
#[derive(Default)]
struct Stragglers(Vec<(Micros, Task)>);

impl Stragglers {
    fn consider(&mut self, run: &Run, task: Task, ran: Micros) {
        const NOTICED: Micros = Micros::from_millis(200);
        let usual = |task: &Task| run.estimates().per_task(task.id.unit).time;
        if run.estimates().per_task(task.id.unit).known && ran > usual(&task).times(1.5) + NOTICED {
            let position = self.0.partition_point(|(other_ran, other)| *other_ran - usual(other) >= ran - usual(&task));
            self.0.insert(position, (ran, task));
            self.0.truncate(SHOWN);
        }
    }

    fn findings(&self, run: &Run) -> Vec<v1::Finding> {
        let describe = |(ran, task): &(Micros, Task)| {
            let usual = run.estimates().per_task(task.id.unit);
            let worker = task.placement.as_ref().map_or("", |placement| &placement.worker);
            let verb = if matches!(task.state, TaskState::Running(_)) { "has run" } else { "ran" };
            let expected = if usual.known { format!(", where {} was expected", usual.time) } else { String::new() };
            finding(run.name_of(task.id), "straggler", format!("{verb} {ran} on {worker}{expected}"))
        };
        self.0.iter().map(describe).collect()
    }
}
