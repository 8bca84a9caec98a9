//! The views that take the engine to make: a run and its units as they are just now.

use fanwave_blobs::Artifact;
use fanwave_core::{Part, Run, RunState, TaskState, UnitState, Waiting};
use fanwave_plan::{Micros, UnitId};
use fanwave_proto::{digest, v1};

use super::outlook;
use super::waits::Waits;
use crate::engine::Engine;
use crate::run_data::RunData;
use crate::views::{self, results};

/// Shows an end only once it is durable.
pub fn summary(engine: &Engine, run: &Run, data: &RunData) -> v1::RunSummary {
    let has_ended = engine.durable(run.id()).has_ended;
    let state = if has_ended { run.state() } else { RunState::InProgress };
    let held_up = engine.store_trouble().map(String::from).or_else(|| Waits::new(engine, run).held_up());
    let mut summary = v1::RunSummary {
        state: state.to_string(),
        held_up: held_up.filter(|_| !has_ended),
        will_fail: (!has_ended && run.is_bound_to_fail()).then_some(true),
        stopping: run.is_stopping() && !has_ended,
        moved: super::moves::of_run(engine, run, data),
        ..views::summary(run, data, engine.now())
    };
    for task in engine.core().tasks_at_work(run) {
        summary.running += 1;
        if let Some(wave) = summary.waves.iter_mut().find(|wave| wave.wave == run.plan()[task.unit].wave) {
            wave.running += 1;
        }
    }
    outlook::add_to(&mut summary, engine, run);
    summary
}

/// Makes the views of one run's units.
pub struct UnitViews<'a> {
    engine: &'a Engine,
    run: &'a Run,
    data: &'a RunData,
    waits: Waits<'a>,
}

impl<'a> UnitViews<'a> {
    pub fn new(engine: &'a Engine, run: &'a Run, data: &'a RunData) -> Self {
        Self { engine, run, data, waits: Waits::new(engine, run) }
    }

    pub fn of(&mut self, id: UnitId) -> v1::UnitView {
        let Self { engine, run, data, .. } = *self;
        let mut view = v1::UnitView { moves: super::moves::of_unit(engine, run, data, id), ..views::unit(run, id) };
        match run.unit_state(id) {
            UnitState::Completed => view.results = results(run, data, id).flatten().collect(),
            UnitState::Failed | UnitState::Cancelled => view.results.extend(views::drafted_branch(run, id)),
            UnitState::Blocked | UnitState::Pending | UnitState::InProgress => self.add_activity(id, &mut view),
        }
        let log = run.failures_of(id).find_map(|(task, _)| data.products().held(*task)).map(|product| product.log);
        if let Some(sub_plan) = data.sub_plan(id)
            && let Some(folder) = sub_plan.sources.plan_folder
        {
            let unnamed =
                |artifact: Artifact| Box::new(v1::Output { artifact: Some(artifact.into()), ..Default::default() });
            view.plan_folder = Some(unnamed(folder));
            view.changes_before_sub_plan = sub_plan.changes.map(Artifact::bytes).map(unnamed);
        }
        v1::UnitView { log: log.filter(|log| log.size > 0).map(digest::encode), ..view }
    }

    /// A live unit's phase, and what it waits for.
    fn add_activity(&mut self, id: UnitId, view: &mut v1::UnitView) {
        let (core, run) = (self.engine.core(), self.run);
        let running = run.items(id).filter(|items| items.running > 0).and_then(|_| run.first_running_batch(id));
        let task = running.unwrap_or_else(|| run.next_task(id));
        let waiting = run.waiting(task);
        let phase = match (&waiting, task.id.part, task.state) {
            (None, _, TaskState::Completed) => "judging",
            (Some(Waiting::Room), ..) => "queued",
            (Some(Waiting::Review(_)), ..) => "in-review",
            (Some(Waiting::Dependencies(_)), Part::Finish, _) => "decomposed",
            (Some(_), ..) => "waiting",
            (None, ..) if super::is_produced(core, task) => "securing",
            (None, ..) if super::unanswering_worker(core, task).is_some() => "unreachable",
            (None, _, TaskState::Running(attempt)) if core.attempt(attempt).is_none() => "recovering",
            (None, ..) if super::is_building(core, task) => "building",
            (None, Part::Join, TaskState::Blocked) => "listing",
            (None, Part::Join, _) => "joining",
            (None, ..) => "running",
        };
        view.phase = (run.state() == RunState::InProgress).then(|| phase.to_owned());
        if let Some(waiting) = waiting {
            view.waiting_for = Some(self.waits.words(task, &waiting));
            view.starts_in_seconds = outlook::starts_in(self.engine, run, id).map(Micros::seconds);
        }
    }
}
