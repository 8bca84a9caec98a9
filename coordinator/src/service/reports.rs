//! The answers that come in pages.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwave_core::{AttemptId, Booking, GpuBooking, Part, Run, RunId, RunState, Start, TaskState, UnitState, WorkerId};
use fanwave_plan::UnitId;
use fanwave_proto::v1;
use tokio::task::JoinHandle;
use tonic::Status;

use super::{Pager, Service, find_own_task};
use crate::engine::Engine;
use crate::explain::live::{self, UnitViews};
use crate::run_data::RunData;
use crate::{pictures, views};

const PAGE: usize = 2000;
const SMALL_RUN: usize = 200;
const UPDATE_EVERY: Duration = Duration::from_millis(100);
const BRIEF: Duration = Duration::from_secs(1);

/// A short report has this many units of each state, and this many from each end of a path.
const SHOWN: usize = 20;

/// Keeps a page small even if each unit has thousands of outputs or failed items.
fn page_of(units: impl Iterator<Item = Option<v1::UnitView>>) -> (Vec<v1::UnitView>, usize) {
    let (mut page, mut weight, mut taken) = (Vec::new(), 0, 0);
    for view in units {
        taken += 1;
        weight += view.as_ref().map_or(1, |view| {
            20 * (1 + view.results.len()) + view.items.as_ref().map_or(0, |items| items.failed_indices.len())
        });
        page.extend(view);
        if weight >= 20 * PAGE {
            break;
        }
    }
    (page, taken)
}

pub async fn watch(
    service: Service,
    id: RunId,
    request: v1::WatchRequest,
    pager: Pager<v1::Update>,
) -> Result<(), Status> {
    let mut seen = request.seen as usize;
    let mut ending = service.with_run(id, move |engine, _, _| Ok(engine.ending(id).expect("it is in memory"))).await?;
    let age = service.with_run(id, |engine, run, _| Ok(Duration::from(run.elapsed(engine.now())))).await?;
    let forecasts_from = Instant::now() + BRIEF.saturating_sub(age);
    if age > BRIEF {
        service.forecast().await;
    }
    let mut forecasting: Option<JoinHandle<()>> = None;
    loop {
        // Results do not wait for a forecast, and a brief run needs none.
        if forecasts_from < Instant::now() && forecasting.as_ref().is_none_or(JoinHandle::is_finished) {
            forecasting = Some(service.start_forecast());
        }
        let next_update = move |engine: &Engine, run: &Run, data: &RunData| {
            let durable = engine.durable(id);
            let unseen = run.settled().get(seen..durable.settled).unwrap_or_default();
            let has_every_unit = run.plan().units.len() <= SMALL_RUN;
            let is_plain =
                |unit| run.unit_state(unit) == UnitState::Completed && views::results(run, data, unit).next().is_none();
            let mut unit_views = UnitViews::new(engine, run, data);
            let (settled, taken) =
                page_of(unseen.iter().map(|&unit| (has_every_unit || !is_plain(unit)).then(|| unit_views.of(unit))));

            // The summary tells of the end, so it waits for the last page.
            let summary = (taken == unseen.len()).then(|| live::summary(engine, run, data));
            Ok((
                v1::Update { summary, settled, seen: (seen + taken) as u64, has_every_unit },
                taken < unseen.len(),
                durable.has_ended,
            ))
        };
        let (update, is_behind, has_ended) = service.with_run(id, next_update).await?;
        seen = update.seen as usize;
        pager.send(update).await?;
        match (is_behind, has_ended) {
            (true, _) => {}
            (false, true) => return Ok(()),
            (false, false) => _ = tokio::time::timeout(UPDATE_EVERY, ending.wait_for(|&ended| ended)).await,
        }
    }
}

pub async fn report(service: Service, id: RunId, everything: bool, pager: Pager<v1::ReportPage>) -> Result<(), Status> {
    let outline = move |engine: &Engine, run: &Run, data: &RunData| {
        let actual = engine.critical_path(run);
        let front = run.front_of(&actual).filter(|_| run.state() == RunState::InProgress);
        let head =
            |units: &[UnitId], seconds| Some(v1::Path { units: Vec::new(), seconds, length: units.len() as u32 });
        let first = v1::ReportPage {
            summary: Some(v1::RunSummary {
                front: front.map(|unit| run.plan()[unit].id.to_string()),
                ..live::summary(engine, run, data)
            }),
            critical_path: head(actual.units(), Some(actual.length().seconds())),
            planned_path: head(&data.planned().units, views::planned_seconds(data.planned())),
            units: Vec::new(),
        };
        let shown = |path: &[UnitId]| match path.len() {
            length if everything || length <= 2 * SHOWN => path.to_vec(),
            length => [&path[..SHOWN], &path[length - SHOWN..]].concat(),
        };
        let units = if everything { run.plan().order().to_vec() } else { of_interest(run, front) };
        let names = |path: &[UnitId]| views::names(run.plan(), &shown(path));
        Ok((first, names(actual.units()), names(&data.planned().units), units))
    };
    let (mut first, actual, planned, units) = service.with_run(id, outline).await?;
    if let Some(summary) = &mut first.summary {
        let actions = service.blocking(move |shared| shared.journal.actions(id)).await?;
        crate::actions::add_to(summary, &actions);
        summary.actions = actions;
    }
    pager.send(first).await?;
    let path = |names: &[String]| Some(v1::Path { units: names.into(), ..Default::default() });
    for page in actual.chunks(PAGE) {
        pager.send(v1::ReportPage { critical_path: path(page), ..Default::default() }).await?;
    }
    for page in planned.chunks(PAGE) {
        pager.send(v1::ReportPage { planned_path: path(page), ..Default::default() }).await?;
    }
    let all: Arc<[UnitId]> = units.into();
    let mut sent = 0;
    while sent < all.len() {
        let all = all.clone();
        let next_page = move |engine: &Engine, run: &Run, data: &RunData| {
            let mut unit_views = UnitViews::new(engine, run, data);
            Ok(page_of(all[sent..].iter().map(|&unit| Some(unit_views.of(unit)))))
        };
        let (units, taken) = service.with_run(id, next_page).await?;
        sent += taken;
        pager.send(v1::ReportPage { units, ..Default::default() }).await?;
    }
    Ok(())
}

/// The first few units in each state and the `front` of the critical path, or all the units of a small run.
fn of_interest(run: &Run, front: Option<UnitId>) -> Vec<UnitId> {
    if run.plan().units.len() <= 2 * SHOWN {
        return run.plan().order().to_vec();
    }
    let states =
        [UnitState::InProgress, UnitState::Failed, UnitState::Pending, UnitState::Blocked, UnitState::Cancelled];
    let first_in = |state| {
        run.plan()
            .ids()
            .filter(move |&unit| run.unit_state(unit) == state)
            .take(SHOWN.min(run.counts()[state] as usize))
    };
    let lenient =
        run.all_items().filter(|(unit, items)| items.failed > 0 && run.unit_state(*unit) == UnitState::Completed);
    let mut units: Vec<UnitId> =
        states.into_iter().flat_map(first_in).chain(lenient.map(|(unit, _)| unit).take(SHOWN)).collect();
    units.extend(front.filter(|front| !units.contains(front)));
    units.sort_by_key(|&unit| run.plan()[unit].wave);
    units
}

pub async fn describe(
    service: Service,
    id: RunId,
    asked: v1::TaskRef,
    pager: Pager<v1::Description>,
) -> Result<(), Status> {
    let describe = move |engine: &Engine, run: &Run, _: &RunData| {
        let found = find_own_task(run, &asked)?;
        let unit = found.id.unit;
        let failed = || run.incomplete_batches(unit).find(|batch| batch.state == TaskState::Failed).cloned();
        let is_meant = found.id.part == Part::Whole || asked.item.is_some();
        let task = if is_meant { Some(found) } else { failed().or_else(|| run.batch_of(unit, 0)) };
        let has_inputs = run.plan()[unit]
            .deps
            .iter()
            .all(|&dep| run.unit_state(dep) == UnitState::Completed || run.plan().streams_from(unit, dep));
        let task = task
            .filter(|_| has_inputs)
            .ok_or_else(|| Status::failed_precondition(format!("the inputs of {} do not exist yet", asked.unit)))?;
        let needs = run.needs(unit);
        let gpus = vec![GpuBooking { id: Default::default(), share_bytes: None }; needs.gpu.devices().min(64) as usize];
        let start = Start {
            worker: WorkerId(0),
            attempt: task.placement.as_ref().map_or(AttemptId(1), |placement| placement.attempt),
            run: id,
            task: task.id,
            number: task.attempts_made().max(1),
            basis: 0,
            booking: Booking { resources: needs.resources, gpus, ..Default::default() },
            group_size: 0,
            may_keep: false,
        };
        let assigner = engine.assigner(id).expect("the run is in memory");
        Ok((assigner.without_inputs(&start), assigner.detached_inputs(task.id)))
    };
    let (assignment, inputs) = service.with_run(id, describe).await?;
    pager.send(v1::Description { assignment: Some(assignment), inputs: Vec::new() }).await?;
    for page in crate::input::pages(inputs) {
        pager.send(v1::Description { assignment: None, inputs: page }).await?;
    }
    Ok(())
}

pub async fn attempts(service: Service, id: RunId, pager: Pager<v1::Attempts>) -> Result<(), Status> {
    let course = service.with_run(id, |engine, run, _| Ok(pictures::Course::of(engine, run))).await?;
    let send_all = move |_: &_| {
        let mut views = course.attempts().peekable();
        while views.peek().is_some()
            && pager.send_blocking(v1::Attempts { attempts: views.by_ref().take(PAGE).collect() })
        {}
        Ok(())
    };
    service.blocking(send_all).await
}
