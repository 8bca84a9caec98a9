//! The views that take the engine to make: a run and its units as they are just now, and the workers.

use fanwave_blobs::Artifact;
use fanwave_core::{Core, Part, Presence, Run, RunState, TaskState, UnitState, Waiting, Worker};
use fanwave_plan::{Resources, UnitId, cores, gb};
use fanwave_proto::{digest, v1};

use crate::engine::Engine;
use crate::run_data::RunData;
use crate::views::{self, results, worker_state};

/// Shows an end only once it is durable.
pub fn summary(engine: &Engine, run: &Run, data: &RunData) -> v1::RunSummary {
    let now = engine.now();
    let left = engine.core().time_left(run, now).filter(|_| !run.is_held());
    let state = if engine.durable(run.id()).has_ended { run.state() } else { RunState::InProgress };
    v1::RunSummary {
        state: state.to_string(),
        eta_seconds: left.map(|left| left.time.seconds()),
        limited_by: left.map(|left| left.limit.to_string()),
        held_up: engine
            .store_trouble()
            .map(String::from)
            .or_else(|| super::held_up(engine, run))
            .filter(|_| !engine.durable(run.id()).has_ended),
        moved: super::moves::of_run(engine, run, data),
        ..views::summary(run, data, now)
    }
}

pub fn unit(engine: &Engine, run: &Run, data: &RunData, id: UnitId) -> v1::UnitView {
    let mut view = v1::UnitView { moves: super::moves::of_unit(engine, run, data, id), ..views::unit(run, id) };
    match run.unit_state(id) {
        UnitState::Completed => view.results = results(run, data, id).flatten().collect(),
        UnitState::Failed | UnitState::Cancelled => view.results.extend(views::drafted_branch(run, id)),
        UnitState::Blocked | UnitState::Pending | UnitState::InProgress => {
            (view.phase, view.waiting_for) = activity(engine.core(), run, id)
        }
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

pub fn workers(engine: &Engine) -> Vec<v1::WorkerView> {
    let view = |(id, worker): (_, &Worker)| {
        let (spec, session, (state, reason)) = (worker.spec(), engine.session(id), worker_state(engine.core(), id));
        let kept_bytes = engine.core().kept_bytes(id);
        let gpus = spec.gpus.iter().enumerate().map(|(device, gpu)| v1::GpuView {
            name: gpu.name.clone(),
            vram_gb: gb(gpu.vram_bytes),
            free_vram_gb: gb(worker.free_vram_bytes(device)),
            id: gpu.id.to_string(),
            kind: gpu.kind.to_string(),
            outside_vram_gb: gb(worker.load().outside_vram_bytes.get(device).copied().unwrap_or(0)),
        });
        let v1::Amounts { cpu, ram_gb, disk_gb } = amounts(spec.total);
        v1::WorkerView {
            name: spec.name.to_string(),
            cpu,
            ram_gb,
            disk_gb,
            gpus: gpus.collect(),
            capabilities: spec.capabilities.clone(),
            pool: spec.pool.as_ref().map(ToString::to_string),
            runners: spec.runners.iter().map(Into::into).collect(),
            state: state.to_string(),
            reason: reason.map(Into::into),
            version: session.map(|session| session.version().into()).unwrap_or_default(),
            free: Some(amounts(if worker.presence() == Presence::Offline {
                Resources::default()
            } else {
                worker.free()
            })),
            booked: Some(amounts(worker.booked())),
            outside: Some(amounts(worker.load().outside)),
            running: worker.attempts().count() as u32,
            kept_bytes,
            warning: session.and_then(|session| session.warning().map(Into::into)),
        }
    };
    let mut workers: Vec<_> = engine.core().lab().iter().filter(|(_, worker)| worker.spec().shared).map(view).collect();
    workers.sort_by(|a, b| a.name.cmp(&b.name));
    workers
}

/// A live unit's phase, and what it waits for.
fn activity(core: &Core, run: &Run, id: UnitId) -> (Option<String>, Option<String>) {
    let is_running = run.items(id).is_some_and(|items| items.running > 0);
    let task = if is_running { &run.shown_task(id) } else { run.next_task(id) };
    let waiting = run.waiting(task).filter(|_| !is_running);
    let phase = match (&waiting, task.id.part, task.state) {
        (None, _, TaskState::Completed) => "judging",
        (Some(Waiting::Room), ..) => "queued",
        (Some(Waiting::Review(_)), ..) => "in-review",
        (Some(Waiting::Dependencies(_)), Part::Finish, _) => "decomposed",
        (Some(_), ..) => "waiting",
        (None, _, TaskState::Running(attempt)) if core.attempt(attempt).is_none() => "recovering",
        (None, ..) if super::is_produced(core, task) => "securing",
        (None, ..) if super::is_building(core, task) => "building",
        (None, Part::Join, TaskState::Blocked) if !is_running => "listing",
        (None, Part::Join, _) => "joining",
        (None, ..) => "running",
    };
    let is_live = run.state() == RunState::InProgress;
    (is_live.then(|| phase.to_owned()), waiting.map(|waiting| super::waiting_for(run, id, &waiting)))
}

fn amounts(resources: Resources) -> v1::Amounts {
    v1::Amounts { cpu: cores(resources.millicores), ram_gb: gb(resources.ram_bytes), disk_gb: gb(resources.disk_bytes) }
}
