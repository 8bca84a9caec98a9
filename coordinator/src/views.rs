//! The core's state as clients are shown it.

use fanwave_blobs::Artifact;
use fanwave_core::{
    Core, Counts, ItemProgress, Part, Presence, Run, RunId, RunState, Task, TaskId, UnitState, WorkerId,
};
use fanwave_plan::{CriticalPath, Measure, Micros, Plan, UnitId};
use fanwave_proto::{WorkerState, v1};

use crate::run_data::RunData;
use crate::stored::RunRow;

const WAVES_SHOWN: usize = 12;
const FAILED_INDICES_SHOWN: usize = 10_000;
const FAILED_NAMES_SHOWN: usize = 8;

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

pub(crate) fn sum_items<'a>(
    run: &Run,
    units: impl Iterator<Item = (UnitId, &'a ItemProgress)>,
) -> Option<v1::ItemsView> {
    let is_live = run.state() == RunState::InProgress;
    units.fold(None, |sum, (unit, items)| {
        let sum: v1::ItemsView = sum.unwrap_or_default();
        let [total, completed, running, failed] =
            [items.total, items.completed, items.running, items.failed].map(u64::from);
        Some(v1::ItemsView {
            total: sum.total + total,
            completed: sum.completed + completed,
            running: sum.running + running,
            failed: sum.failed + failed,
            cancelled: Some(sum.cancelled() + u64::from(items.dropped)).filter(|&count| count > 0),
            growing: sum.growing.or((is_live && run.is_growing(unit)).then_some(true)),
            ..sum
        })
    })
}

/// What is known of a run before it has been loaded.
pub fn stored_summary(row: &RunRow) -> v1::RunSummary {
    let mut summary = row.summary.clone().unwrap_or_else(|| v1::RunSummary {
        run: row.id().to_string(),
        state: RunState::InProgress.to_string(),
        title: row.submission.title.clone(),
        user: row.submission.user.clone(),
        submitted: row.submitted.seconds(),
        name: row.submission.name.clone(),
        priority: row.submission.priority,
        ..Default::default()
    });
    summary.retry_of = row.submission.retry_of.map(|id| RunId(id).to_string());
    // An earlier release stored only the counts.
    let by_counts = |counts: v1::Counts| f64::from(counts.completed) / f64::from(counts.total().max(1));
    summary.progress = summary.progress.or(summary.counts.map(by_counts));
    summary
}

pub(crate) fn summary(run: &Run, data: &RunData, now: Micros) -> v1::RunSummary {
    let v1::RunSummary { run: id, title, user, submitted, name, retry_of, .. } = stored_summary(&data.sent().row);
    v1::RunSummary { run: id, title, user, submitted, name, retry_of, notes: data.notes(run), ..progress(run, now) }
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
        let items = run.all_items().filter(|(unit, _)| run.plan()[*unit].wave == wave);
        v1::WaveView {
            wave,
            counts: Some(counts(of)),
            items: sum_items(run, items),
            progress: run.share_done(wave..=wave, of),
            running: 0,
        }
    };
    v1::RunSummary {
        state: run.state().to_string(),
        seconds: run.elapsed(now).seconds(),
        counts: Some(counts(run.counts())),
        progress: Some(run.share_done(0..=u32::MAX, run.counts())),
        wave_count: waves.len() as u32,
        waves: (first as u32..).zip(&waves[first..]).take(WAVES_SHOWN).map(wave).collect(),
        items: sum_items(run, run.all_items()),
        notes: run.notes().to_vec(),
        usage: run.spent().map(Into::into),
        needs_submitter: run.waits_for_submitter(),
        priority: run.options().priority,
        held: run.is_held(),
        ..Default::default()
    }
}

/// A batch has a state of its own, and any other task has its unit's.
pub(crate) fn task_state(run: &Run, task: &Task) -> UnitState {
    if matches!(task.id.part, Part::Batch { .. }) { task.state.of_items() } else { run.unit_state(task.id.unit) }
}

/// Only the first item of a failed batch is known by its value.
fn failed_names(run: &Run, unit: UnitId) -> impl Iterator<Item = String> {
    run.failures_of(unit).flat_map(move |(&task, _)| {
        let name = move |index| {
            if index == task.part.items().start {
                run.name_of(task)
            } else {
                format!("{}[{index}]", run.plan()[unit].id)
            }
        };
        task.part.items().map(name)
    })
}

/// A unit as the core knows it.
pub fn unit(run: &Run, id: UnitId) -> v1::UnitView {
    let (unit, state, task) = (&run.plan()[id], run.unit_state(id), run.shown_task(id));
    let failure = run.failures_of(id).next_back().filter(|_| state == UnitState::Failed).map(|(_, failure)| failure);
    let items = run.items(id).and_then(|items| sum_items(run, [(id, items)].into_iter())).map(|items| v1::ItemsView {
        failed_indices: run.failed_items(id).flatten().take(FAILED_INDICES_SHOWN).collect(),
        failed_names: failed_names(run, id).take(FAILED_NAMES_SHOWN).collect(),
        first_error: run.failures_of(id).next().map(|(_, failure)| failure.message.clone()).unwrap_or_default(),
        ..items
    });
    let (started, last) = (run.unit_started(id), run.last_task(id));
    let model = (unit.is_model() || run.needs_model(task.id)).then(|| run.model_of(&task)).flatten();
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
        parent: unit.parent().map(|parent| run.plan()[parent].id.to_string()),
        rounds: Some(run.rounds_of(task.id)).filter(|&rounds| rounds > 0),
        question: run.question_of(task.id).map(String::from),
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

/// One of a unit's outputs, without its content. The one after the declared ones is its standard output.
pub(crate) fn output_name(run: &Run, unit: UnitId, index: u32) -> v1::Output {
    let unit = &run.plan()[unit];
    let declared = unit.outputs.get(index as usize);
    let name = declared.map_or_else(|| fanwave_plan::names::staged(&unit.id), |name| unit.output_path(name)).into();
    v1::Output { name, declared: declared.is_some(), ..Default::default() }
}

/// The same with its content, once the unit has completed.
pub(crate) fn output(run: &Run, data: &RunData, unit: UnitId, index: u32) -> Option<v1::Output> {
    let artifact = data.output(run, unit, index as usize).filter(|_| run.unit_state(unit) == UnitState::Completed)?;
    Some(v1::Output { artifact: Some(artifact.into()), ..output_name(run, unit, index) })
}

/// What a unit gives the run's owner: its unread outputs and its branch. `None` for each that does not exist.
pub(crate) fn results<'a>(
    run: &'a Run,
    data: &'a RunData,
    id: UnitId,
) -> impl Iterator<Item = Option<v1::Output>> + 'a {
    let unit = &run.plan()[id];
    let branch = unit.yields_changes().then(|| {
        let artifact =
            data.changes(run, id).map(Artifact::bytes).filter(|_| run.unit_state(id) == UnitState::Completed)?;
        let name = fanwave_plan::names::branch(run.id(), (!unit.is_merge()).then_some(&unit.id));
        Some(v1::Output { name, artifact: Some(artifact.into()), is_branch: true, ..Default::default() })
    });
    // An empty standard output is no result, and one that does not exist yet may turn out empty.
    let is_result = move |&index: &u32| {
        let is_certain = !unit.outputs.is_empty() && !unit.collects_changes();
        is_certain
            || (run.unit_state(id) == UnitState::Completed
                && data.output(run, id, index as usize).is_some_and(|made| made.digest().size > 0))
    };
    run.plan()
        .results(id)
        .map(|(index, _)| index)
        .filter(is_result)
        .map(move |index| output(run, data, id, index))
        .chain(branch)
}

/// What the unit's model, or its writer, has left for a further attempt.
pub(crate) fn draft(run: &Run, unit: UnitId) -> Option<Artifact> {
    let saved = run.checkpoint_of(TaskId::new(unit, Part::Whole))?;
    run.plan()[unit].settings.checkpoint.is_none().then(|| Artifact::bytes(saved.archive))
}

/// The branch that a writer's draft arrives as, if the writer does not complete.
pub(crate) fn drafted_branch(run: &Run, id: UnitId) -> Option<v1::Output> {
    let unit = &run.plan()[id];
    let draft = draft(run, id).filter(|_| unit.yields_changes())?;
    let name = fanwave_plan::names::branch(run.id(), Some(&(unit.id.clone() + "-failed")));
    Some(v1::Output { name, artifact: Some(draft.into()), is_branch: true, is_draft: true, ..Default::default() })
}

/// With the reason why it takes no work, where there is one to give.
pub(crate) fn worker_state(core: &Core, id: WorkerId) -> (WorkerState, Option<&str>) {
    let worker = &core.lab()[id];
    match worker.presence() {
        Presence::Offline => return (WorkerState::Offline, None),
        Presence::Silent => return (WorkerState::Unreachable, Some("it keeps its units until its lease ends")),
        Presence::Awaited => return (WorkerState::Unreachable, Some("it has not reported since the restart")),
        Presence::Online | Presence::Joining => {}
    }
    if worker.is_drained() {
        let is_busy = worker.attempts().next().is_some() || core.kept_bytes(id) > 0;
        (if is_busy { WorkerState::Draining } else { WorkerState::Drained }, None)
    } else if let Some(why) = worker.set_aside_for() {
        (WorkerState::SetAside, Some(why))
    } else if let Some(why) = &worker.load().paused {
        (WorkerState::Paused, Some(why))
    } else {
        (WorkerState::Online, None)
    }
}
