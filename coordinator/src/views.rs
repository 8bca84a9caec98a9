//! The core's state as clients are shown it.

use fanwave_blobs::Artifact;
use fanwave_core::{Core, Counts, ItemProgress, Part, Presence, Run, RunState, TaskState, UnitState, Waiting, Worker};
use fanwave_plan::{CriticalPath, Measure, Micros, Plan, Resources, UnitId, cores, gb};
use fanwave_proto::{WorkerState, digest, v1};

use crate::engine::{Engine, RunData};
use crate::store::RunRow;

const WAVES_SHOWN: usize = 12;
const FAILED_INDICES_SHOWN: usize = 10_000;

pub fn counts(counts: Counts) -> v1::Counts {
    v1::Counts {
        blocked: counts[UnitState::Blocked],
        pending: counts[UnitState::Pending],
        in_progress: counts[UnitState::InProgress],
        completed: counts[UnitState::Completed],
        failed: counts[UnitState::Failed],
        cancelled: counts[UnitState::Cancelled],
    }
}

pub(crate) fn sum_items<'a>(units: impl Iterator<Item = &'a ItemProgress>) -> Option<v1::ItemsView> {
    units.fold(None, |sum, items| {
        let sum: v1::ItemsView = sum.unwrap_or_default();
        let [total, completed, running, failed] =
            [items.total, items.completed, items.running, items.failed].map(u64::from);
        Some(v1::ItemsView {
            total: sum.total + total,
            completed: sum.completed + completed,
            running: sum.running + running,
            failed: sum.failed + failed,
            ..sum
        })
    })
}

/// What is known of a run before it has been loaded.
pub fn stored_summary(row: &RunRow) -> v1::RunSummary {
    row.summary.clone().unwrap_or_else(|| v1::RunSummary {
        run: row.id().to_string(),
        state: RunState::InProgress.to_string(),
        title: row.submission.title.clone(),
        user: row.submission.user.clone(),
        submitted: row.submitted.seconds(),
        ..Default::default()
    })
}

pub(crate) fn summary(run: &Run, data: &RunData, now: Micros) -> v1::RunSummary {
    let v1::RunSummary { run: id, title, user, submitted, .. } = stored_summary(&data.row);
    v1::RunSummary { run: id, title, user, submitted, notes: data.notes(run), ..progress(run, now) }
}

/// The part of a summary that the core knows.
pub fn progress(run: &Run, now: Micros) -> v1::RunSummary {
    let waves = run.waves();
    let under_way = || {
        waves
            .iter()
            .position(|wave| wave.active() > 0)
            .or_else(|| waves.iter().position(|wave| wave[UnitState::Failed] > 0))
    };
    let first = under_way().unwrap_or(waves.len()).saturating_sub(2).min(waves.len().saturating_sub(WAVES_SHOWN));
    let wave = |(wave, &of): (u32, &Counts)| {
        let items = run.all_items().filter(|(unit, _)| run.plan[*unit].wave == wave).map(|(_, items)| items);
        v1::WaveView { wave, counts: Some(counts(of)), items: sum_items(items) }
    };
    v1::RunSummary {
        state: run.state().to_string(),
        seconds: run.elapsed(now).seconds(),
        counts: Some(counts(run.counts())),
        wave_count: waves.len() as u32,
        waves: (first as u32..).zip(&waves[first..]).take(WAVES_SHOWN).map(wave).collect(),
        items: sum_items(run.all_items().map(|(_, items)| items)),
        notes: run.notes.clone(),
        usage: run.spent().map(Into::into),
        needs_submitter: run.waits_for_submitter(),
        ..Default::default()
    }
}

/// A unit as the core knows it.
pub fn unit(run: &Run, id: UnitId) -> v1::UnitView {
    let (unit, state, task) = (&run.plan[id], run.unit_state(id), run.shown_task(id));
    let failure = run.failures_of(id).next_back().filter(|_| state == UnitState::Failed).map(|(_, failure)| failure);
    let items = run.items(id).and_then(|items| sum_items([items].into_iter())).map(|items| v1::ItemsView {
        failed_indices: run.failed_items(id).flatten().take(FAILED_INDICES_SHOWN).collect(),
        first_error: run.failures_of(id).next().map(|(_, failure)| failure.message.clone()).unwrap_or_default(),
        ..items
    });
    let (started, last) = (run.unit_started(id), run.last_task(id));
    let model = unit.is_model().then(|| run.model_of(task.id)).flatten();
    v1::UnitView {
        id: unit.id.to_string(),
        state: state.to_string(),
        wave: unit.wave,
        shape: unit.shape.to_string(),
        worker: task.placement.as_ref().map(|placement| placement.worker.to_string()),
        runner_up: task.placement.as_ref().and_then(|placement| Some(placement.runner_up.as_ref()?.to_string())),
        attempts: run.items(id).map_or(task.attempts_made(), |items| items.attempts + u32::from(items.running > 0)),
        started: started.or(last.reused.then_some(last.ended)).map(Micros::seconds),
        ended: (state.is_final() && last.ended > Micros::ZERO).then_some(last.ended.seconds()),
        error: failure.map(|failure| failure.message.clone()),
        failure: failure.map(|failure| failure.kind.to_string()),
        items,
        reused: last.reused && started.is_none(),
        unverified: state == UnitState::Completed
            && unit.settings.verify.is_some()
            && unit.settings.check.is_none()
            && !run.is_verified(id),
        model: model.map(|model| model.runner.to_string()),
        model_runner_up: model.and_then(|model| Some(model.runner_up.as_ref()?.to_string())),
        parent: unit.parent().map(|parent| run.plan[parent].id.to_string()),
        effort: unit.is_model().then(|| unit.effort().to_string()),
        usage: run.spent_on(id).map(|spent| Box::new(spent.into())),
        judged_by: run
            .judge_of(id)
            .and_then(|judge| Some(judge.placement.as_ref()?.model.as_ref()?.runner.to_string())),
        ..Default::default()
    }
}

pub fn names(plan: &Plan, units: &[UnitId]) -> Vec<String> {
    units.iter().map(|&unit| plan[unit].id.to_string()).collect()
}

pub fn planned_seconds(path: &CriticalPath) -> Option<f64> {
    matches!(path.measure, Measure::Minutes { .. }).then_some(path.length * 60.0)
}

impl Engine {
    /// Shows an end only once it is durable.
    pub(crate) fn summary(&self, run: &Run, data: &RunData) -> v1::RunSummary {
        let now = self.clock.now();
        let left = self.core.time_left(run, now);
        let state = if data.has_ended() { run.state() } else { RunState::InProgress };
        v1::RunSummary {
            state: state.to_string(),
            eta_seconds: left.map(|left| left.time.seconds()),
            limited_by: left.map(|left| left.limit.to_string()),
            held_up: self
                .store_trouble()
                .map(String::from)
                .or_else(|| crate::explain::held_up(self, run))
                .filter(|_| !data.has_ended()),
            ..summary(run, data, now)
        }
    }

    pub(crate) fn unit(&self, run: &Run, data: &RunData, id: UnitId) -> v1::UnitView {
        let mut view = unit(run, id);
        match run.unit_state(id) {
            UnitState::Completed => view.results = results(run, data, id).flatten().collect(),
            UnitState::Failed | UnitState::Cancelled => {}
            UnitState::Blocked | UnitState::Pending | UnitState::InProgress => {
                (view.phase, view.waiting_for) = activity(&self.core, run, id)
            }
        }
        let log = run.failures_of(id).find_map(|(task, _)| data.product(run, *task)).map(|product| product.log);
        if let Some(sub_plan) = data.sub_plan(run, id)
            && let Some(folder) = sub_plan.sources.plan_folder
        {
            let unnamed =
                |artifact: Artifact| Box::new(v1::Output { artifact: Some(artifact.into()), ..Default::default() });
            view.plan_folder = Some(unnamed(folder));
            view.changes_before_sub_plan = sub_plan.changes.map(Artifact::bytes).map(unnamed);
        }
        v1::UnitView { log: log.filter(|log| log.size > 0).map(digest::encode), ..view }
    }

    pub(crate) fn workers(&self) -> Vec<v1::WorkerView> {
        let view = |(id, worker): (_, &Worker)| {
            let (spec, session, (state, reason)) = (worker.spec(), self.sessions.get(id), worker_state(worker));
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
                version: session.map(|session| session.version.clone()).unwrap_or_default(),
                free: Some(amounts(if worker.presence() == Presence::Offline {
                    Resources::default()
                } else {
                    worker.free()
                })),
                booked: Some(amounts(worker.booked())),
                outside: Some(amounts(worker.load().outside)),
                running: worker.attempts().count() as u32,
                warning: session.and_then(|session| session.warning.clone()),
            }
        };
        let mut workers: Vec<_> = self.core.lab().iter().filter(|(_, worker)| worker.spec().shared).map(view).collect();
        workers.sort_by(|a, b| a.name.cmp(&b.name));
        workers
    }
}

/// One output of a unit that has completed. The slot after the declared ones is its standard output.
pub(crate) fn output(run: &Run, data: &RunData, unit: UnitId, slot: u32) -> Option<v1::Output> {
    let declared = run.plan[unit].outputs.get(slot as usize);
    let name = declared
        .map_or_else(|| fanwave_plan::names::staged(&run.plan[unit].id), |name| run.plan[unit].output_path(name))
        .into();
    let artifact = data.output(run, unit, slot as usize).filter(|_| run.unit_state(unit) == UnitState::Completed)?;
    Some(v1::Output { name, artifact: Some(artifact.into()), declared: declared.is_some(), is_branch: false })
}

/// What a unit gives the run's owner: its unread outputs and its branch. `None` for each that does not exist.
pub(crate) fn results<'a>(
    run: &'a Run,
    data: &'a RunData,
    id: UnitId,
) -> impl Iterator<Item = Option<v1::Output>> + 'a {
    let unit = &run.plan[id];
    let branch = unit.yields_changes().then(|| {
        let artifact =
            data.changes(run, id).map(Artifact::bytes).filter(|_| run.unit_state(id) == UnitState::Completed)?;
        let name = fanwave_plan::names::branch(run.id, (!unit.is_merge()).then_some(&unit.id));
        Some(v1::Output { name, artifact: Some(artifact.into()), declared: false, is_branch: true })
    });
    // An empty standard output is no result, and one that does not exist yet may turn out empty.
    let is_result = move |&slot: &u32| {
        let is_certain = !unit.outputs.is_empty() && !unit.collects_changes();
        is_certain
            || (run.unit_state(id) == UnitState::Completed
                && data.output(run, id, slot as usize).is_some_and(|made| made.digest().size > 0))
    };
    run.plan
        .results(id)
        .map(|(slot, _)| slot)
        .filter(is_result)
        .map(move |slot| output(run, data, id, slot))
        .chain(branch)
}

/// A live unit's phase, and what it waits for.
fn activity(core: &Core, run: &Run, id: UnitId) -> (Option<String>, Option<String>) {
    let is_running = run.items(id).is_some_and(|items| items.running > 0);
    let task = if is_running { run.shown_task(id) } else { run.next_task(id) };
    let waiting = run.waiting(task).filter(|_| !is_running);
    let phase = match (&waiting, task.id.part, task.state) {
        (None, _, TaskState::Completed) => "judging",
        (Some(Waiting::Room), ..) => "queued",
        (Some(Waiting::Dependencies(_)), Part::Finish, _) => "decomposed",
        (Some(_), ..) => "waiting",
        (None, _, TaskState::Running(attempt)) if core.attempt(attempt).is_none() => "recovering",
        (None, Part::Join, TaskState::Blocked) if !is_running => "listing",
        (None, Part::Join, _) => "joining",
        (None, ..) => "running",
    };
    let is_live = run.state() == RunState::InProgress;
    (is_live.then(|| phase.to_owned()), waiting.map(|waiting| crate::explain::waiting_for(run, id, &waiting)))
}

fn amounts(resources: Resources) -> v1::Amounts {
    v1::Amounts { cpu: cores(resources.millicores), ram_gb: gb(resources.ram_bytes), disk_gb: gb(resources.disk_bytes) }
}

/// With the reason why it takes no work, where there is one to give.
pub(crate) fn worker_state(worker: &Worker) -> (WorkerState, Option<&str>) {
    match worker.presence() {
        Presence::Offline => return (WorkerState::Offline, None),
        Presence::Silent | Presence::Awaited => {
            return (WorkerState::Unreachable, Some("it keeps its units until its lease ends"));
        }
        Presence::Online | Presence::Joining => {}
    }
    if worker.is_drained() {
        let is_busy = worker.attempts().next().is_some();
        (if is_busy { WorkerState::Draining } else { WorkerState::Drained }, None)
    } else if let Some(why) = worker.set_aside_for() {
        (WorkerState::SetAside, Some(why))
    } else if let Some(why) = &worker.load().paused {
        (WorkerState::Paused, Some(why))
    } else {
        (WorkerState::Online, None)
    }
}
