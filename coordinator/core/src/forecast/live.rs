//! How the live runs will go on from where they are: a copy of the core, played through in virtual time.

use std::sync::Arc;

use fanwave_plan::{Micros, UnitId};
use foldhash::HashMap;

use super::Doubt;
use super::virtual_lab::VirtualLab;
use crate::{Attempt, AttemptId, Chain, Core, Part, Presence, Run, RunId, RunState, Start, TaskId, WorkerId};

/// A lab whose live runs hold more tasks than this is not copied. Unopened batches do not count.
const MOST_TASKS_COPIED: usize = 200_000;
/// After this many tasks, the rest is taken to go at the same pace.
const MOST_TASKS_PLAYED: usize = 20_000;
/// For a task of unknown length. It keeps the forecast a lower bound, and still orders chains by their length.
const SHORTEST: Micros = Micros::from_millis(1);
/// Room limits a run once its critical path spends this share of the time left waiting for it.
const CROWDED: f64 = 0.2;

/// What is expected of one live run.
#[derive(Clone, Default)]
pub struct Prospect {
    end: Micros,
    doubt: Option<Doubt>,
    critical_path: Option<Arc<Chain>>,
    crowded: Option<UnitId>,
    starts: HashMap<UnitId, Micros>,
}

impl Prospect {
    /// With a doubt, this is the earliest that it can end.
    pub fn end(&self) -> Micros {
        self.end
    }

    pub fn doubt(&self) -> Option<&Doubt> {
        self.doubt.as_ref()
    }

    /// Absent unless the run was played to its end.
    pub fn critical_path(&self) -> Option<&Arc<Chain>> {
        self.critical_path.as_ref()
    }

    /// The unit whose wait for room decides the end, if such a wait does.
    pub fn crowded(&self) -> Option<UnitId> {
        self.crowded
    }

    /// When the unit's next task starts, if that is known.
    pub fn start_of(&self, unit: UnitId) -> Option<Micros> {
        self.starts.get(&unit).copied()
    }

    fn in_doubt(end: Micros, doubt: Doubt) -> Self {
        Self { end, doubt: Some(doubt), ..Self::default() }
    }
}

pub type Prospects = HashMap<RunId, Prospect>;

/// All that a forecast of the live runs needs. It is quick to take, and can be played on any thread.
pub struct Present {
    now: Micros,
    /// Absent if the lab cannot be played through.
    core: Option<Core>,
    prospects: Prospects,
}

impl Present {
    pub fn of(core: &Core, now: Micros) -> Self {
        let runs = core.live_runs();
        let is_recovering = runs.iter().any(Run::is_recovering);
        let is_too_large = runs.iter().map(Run::snapshot_size).sum::<usize>() > MOST_TASKS_COPIED;
        let at_first_sight = |run: &Run| match run.first_question() {
            _ if run.is_held() => Prospect::in_doubt(now, Doubt::Held),
            _ if is_recovering => Prospect::in_doubt(now, Doubt::Recovering),
            _ if is_too_large => {
                Prospect::in_doubt(now + core.least_time_left(run, now).unwrap_or_default(), Doubt::TooLarge)
            }
            Some((unit, _)) => Prospect::in_doubt(now, Doubt::Question(unit)),
            None => Prospect { end: now, doubt: run.awaiting_approval().map(Doubt::Approval), ..Prospect::default() },
        };
        let prospects = runs.iter().map(|run| (run.id(), at_first_sight(run))).collect();
        Self { now, core: (!is_recovering && !is_too_large).then(|| core.copy_for_forecast()), prospects }
    }

    pub fn forecast(self) -> Prospects {
        let Self { now, core, prospects } = self;
        let Some(mut core) = core else { return prospects };
        let mut play = Play::new(&core, now, prospects);
        core.settle_for_forecast();
        let mut lab = VirtualLab::new(core, now);
        play.take_over_attempts(&mut lab);
        for _ in 0..MOST_TASKS_PLAYED {
            lab.start_all(|run, start, now| play.start(run, start, now));
            match lab.end_next() {
                Some((attempt, worker)) => play.note_end(attempt, worker),
                None => return play.conclude(&lab, false),
            }
        }
        play.conclude(&lab, true)
    }
}

/// One of the live runs, as it was when the forecast began.
struct AtFirst {
    /// A copy, as the run goes on to learn from times that are only guesses.
    run: Run,
    least_time_left: Option<Micros>,
}

struct Play {
    began: Micros,
    at_first: HashMap<RunId, AtFirst>,
    prospects: Prospects,
    doubted_attempts: HashMap<AttemptId, Doubt>,
    /// The workers on which such an attempt has ended. It may really still hold its room.
    doubted_workers: HashMap<WorkerId, Option<Doubt>>,
}

impl Play {
    fn new(core: &Core, now: Micros, prospects: Prospects) -> Self {
        let at_first = |run: &Run| AtFirst { run: run.clone(), least_time_left: core.least_time_left(run, now) };
        Self {
            began: now,
            at_first: core.live_runs().iter().map(|run| (run.id(), at_first(run))).collect(),
            prospects,
            doubted_attempts: HashMap::default(),
            doubted_workers: HashMap::default(),
        }
    }

    fn prospect(&mut self, run: RunId) -> &mut Prospect {
        self.prospects.get_mut(&run).expect("no run is submitted in a forecast")
    }

    fn take_over_attempts(&mut self, lab: &mut VirtualLab) {
        let core = lab.core();
        let mut ends = Vec::new();
        for run in core.live_runs() {
            for (id, attempt) in core.attempts_of(run.id()) {
                let (left, doubt) = self.time_left_of(core, run, id, attempt);
                self.note_doubt(run.id(), id, doubt);
                ends.push((id, core.process_of(id), left));
            }
        }
        // A warm process serves its attempts in the order of their ids.
        ends.sort_unstable();
        ends.into_iter().for_each(|(id, process, left)| lab.expect_end(id, process, left));
    }

    fn time_left_of(&self, core: &Core, run: &Run, id: AttemptId, attempt: &Attempt) -> (Micros, Option<Doubt>) {
        let worker = &core.lab()[attempt.worker];
        if attempt.is_stopping() || attempt.has_reported() {
            return (Micros::ZERO, None);
        }
        if worker.presence() != Presence::Online {
            return (Micros::ZERO, Some(Doubt::Unreachable(worker.spec().name.clone())));
        }
        let started = if core.is_lined_up(id) { self.began } else { attempt.started };
        let end = match (attempt.expected_end(), Doubt::of_task(run, attempt.task)) {
            (Some(reported), _) => reported,
            (None, Some(doubt)) => return (SHORTEST, Some(doubt)),
            (None, None) => started + run.estimate(attempt.task).time,
        };
        let overdue = (end < self.began).then(|| Doubt::Overdue(run.id(), attempt.task, self.began - end));
        (end - self.began, overdue)
    }

    fn note_doubt(&mut self, run: RunId, attempt: AttemptId, doubt: Option<Doubt>) {
        if let Some(doubt) = doubt {
            self.doubted_attempts.insert(attempt, doubt.clone());
            doubt.add_to(&mut self.prospect(run).doubt);
        }
    }

    /// Returns how long the task takes.
    fn start(&mut self, run: &Run, start: &Start, now: Micros) -> Micros {
        let (id, task) = (run.id(), start.task);
        let before = &self.at_first[&id].run;
        let own = Doubt::of_task(before, task);
        let takes = if own.is_some() { SHORTEST } else { before.estimate(task).time };
        let approval = before.awaits_approval(task.unit).then_some(Doubt::Approval(task.unit));
        let has_waited = run.held_task(task).is_some_and(|task| run.submitted_at() + task.ready_at < now);
        let of_worker = self.doubted_workers.get(&start.worker).filter(|_| has_waited).cloned().flatten();
        let began = self.began;
        let prospect = self.prospect(id);
        approval.into_iter().chain(of_worker).for_each(|doubt| doubt.add_to(&mut prospect.doubt));
        if task.part.runs_command() && !prospect.doubt.as_ref().is_some_and(|doubt| doubt.matters_within(now - began)) {
            prospect.starts.entry(task.unit).or_insert(now);
        }
        self.note_doubt(id, start.attempt, own);
        takes
    }

    fn note_end(&mut self, attempt: AttemptId, worker: WorkerId) {
        if let Some(doubt) = self.doubted_attempts.remove(&attempt) {
            doubt.add_to(self.doubted_workers.entry(worker).or_default());
        }
    }

    fn conclude(mut self, lab: &VirtualLab, is_cut_short: bool) -> Prospects {
        for (id, prospect) in &mut self.prospects {
            let (run, at_first) = (lab.core().run(*id).expect("it was live"), &self.at_first[id]);
            if run.state() != RunState::InProgress {
                let path = run.actual_path();
                prospect.end = run.submitted_at() + run.elapsed(lab.now());
                prospect.crowded = most_crowded(run, &path, self.began - run.submitted_at());
                prospect.critical_path = Some(Arc::new(path));
            } else if is_cut_short && !run.is_held() {
                let (end, doubt) = extrapolate(lab, run, at_first, self.began);
                prospect.end = end;
                prospect.crowded = run.first_queued().map(|task| task.id.unit);
                doubt.into_iter().for_each(|doubt| doubt.add_to(&mut prospect.doubt));
            } else if let Some(task) = run.first_queued().filter(|_| !run.is_held()) {
                prospect.doubt = Some(Doubt::Unplaced(task.id.unit));
            } else {
                Doubt::TooLarge.add_to(&mut prospect.doubt);
            }
            let left = prospect.end - self.began;
            prospect.doubt.take_if(|doubt| !doubt.matters_within(left));
        }
        self.prospects
    }
}

/// The end of a run that has not ended in the forecast, if its lower bound goes on falling as it has.
fn extrapolate(lab: &VirtualLab, run: &Run, at_first: &AtFirst, began: Micros) -> (Micros, Option<Doubt>) {
    let before = &at_first.run;
    let next_task = |unit: UnitId| match run.plan()[unit].split {
        true if run.items(unit).is_none() && run.plan().stream_of(unit).is_none() => {
            vec![Part::List, Part::Batch { first: 0, count: 1 }]
        }
        true => vec![Part::Batch { first: 0, count: 1 }],
        false => vec![Part::Whole],
    };
    let mut left = run.plan().ids().filter(|&unit| !run.unit_state(unit).is_final());
    let doubt = left.find_map(|unit| {
        let of_task = next_task(unit).into_iter().find_map(|part| Doubt::of_task(before, TaskId::new(unit, part)));
        of_task.or(before.awaits_approval(unit).then_some(Doubt::Approval(unit)))
    });
    match at_first.least_time_left.zip(lab.core().least_time_left(run, lab.now())) {
        Some((first, last)) if last < first && doubt.is_none() => {
            let pace = (lab.now() - began).seconds() / (first - last).seconds();
            (lab.now() + last.times(pace), None)
        }
        _ => (lab.now(), doubt.or(Some(Doubt::TooLarge))),
    }
}

/// Of the units on the path of a run that has ended, the one that waited longest for room after `from`.
fn most_crowded(run: &Run, path: &Chain, from: Micros) -> Option<UnitId> {
    let mut waits = Vec::new();
    let mut free_to_start = from;
    for &unit in path.units() {
        let task = run.deciding_task(unit);
        waits.extend(task.started().map(|started| (started - task.ready_at.max(free_to_start), unit)));
        free_to_start = free_to_start.max(task.ended);
    }
    let waited = waits.iter().fold(Micros::ZERO, |sum, (wait, _)| sum + *wait);
    let (_, unit) = waits.into_iter().max()?;
    (waited > (free_to_start - from).times(CROWDED)).then_some(unit)
}
