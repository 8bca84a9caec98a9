//! The answers that come in pages.

use std::time::Duration;

use fanwave_core::{AttemptId, Booking, GpuBooking, Part, Run, RunId, Start, TaskState, UnitState, WorkerId};
use fanwave_plan::{UnitId, names};
use fanwave_proto::v1;
use tonic::Status;

use super::{Pager, Service, find_task};
use crate::engine::RunData;
use crate::views;

const PAGE: usize = 2000;
const SMALL_RUN: usize = 200;
const UPDATE_EVERY: Duration = Duration::from_millis(100);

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
    let (mut seen, mut ending) = (request.seen as usize, service.with_run(id, |_, _, data| Ok(data.ending()))?);
    loop {
        let (update, is_behind, has_ended) = service.with_run(id, |engine, run, data| {
            let unseen = run.settled().get(seen..data.durably_settled()).unwrap_or_default();
            let has_every_unit = run.plan.units.len() <= SMALL_RUN;
            let is_plain =
                |unit| run.unit_state(unit) == UnitState::Completed && views::results(run, data, unit).next().is_none();
            let (settled, taken) = page_of(
                unseen.iter().map(|&unit| (has_every_unit || !is_plain(unit)).then(|| engine.unit(run, data, unit))),
            );
            seen += taken;
            // The summary tells of the end, so it waits for the last page.
            let summary = (taken == unseen.len()).then(|| engine.summary(run, data));
            Ok((
                v1::Update { summary, settled, seen: seen as u64, has_every_unit },
                taken < unseen.len(),
                data.has_ended(),
            ))
        })?;
        pager.send(update).await?;
        match (is_behind, has_ended) {
            (true, _) => {}
            (false, true) => return Ok(()),
            (false, false) => _ = tokio::time::timeout(UPDATE_EVERY, ending.wait_for(|&ended| ended)).await,
        }
    }
}

pub async fn report(service: Service, id: RunId, everything: bool, pager: Pager<v1::ReportPage>) -> Result<(), Status> {
    let (first, plan, paths, units) = service.with_run(id, |engine, run, data| {
        let (actual, length) = engine.core.critical_path(run, engine.clock.now());
        let head =
            |units: &[UnitId], seconds| Some(v1::Path { units: Vec::new(), seconds, length: units.len() as u32 });
        let first = v1::ReportPage {
            summary: Some(engine.summary(run, data)),
            critical_path: head(&actual, Some(length.seconds())),
            planned_path: head(&data.planned.units, views::planned_seconds(&data.planned)),
            units: Vec::new(),
        };
        let shown = |path: &[UnitId]| match path.len() {
            length if everything || length <= 2 * SHOWN => path.to_vec(),
            length => [&path[..SHOWN], &path[length - SHOWN..]].concat(),
        };
        let units = if everything { run.plan.order().to_vec() } else { of_interest(run) };
        Ok((first, run.plan.clone(), [shown(&actual), shown(&data.planned.units)], units))
    })?;
    pager.send(first).await?;
    for (is_planned, page) in [false, true]
        .into_iter()
        .zip(&paths)
        .flat_map(|(which, path)| path.chunks(PAGE).map(move |page| (which, page)))
        .collect::<Vec<_>>()
    {
        let path = Some(v1::Path { units: views::names(&plan, page), ..Default::default() });
        let (critical_path, planned_path) = if is_planned { (None, path) } else { (path, None) };
        pager.send(v1::ReportPage { critical_path, planned_path, ..Default::default() }).await?;
    }
    let mut left = &units[..];
    while !left.is_empty() {
        let (units, taken) = service.with_run(id, |engine, run, data| {
            Ok(page_of(left.iter().map(|&unit| Some(engine.unit(run, data, unit)))))
        })?;
        left = &left[taken..];
        pager.send(v1::ReportPage { units, ..Default::default() }).await?;
    }
    Ok(())
}

/// The first few units in each state, or all the units of a small run.
fn of_interest(run: &Run) -> Vec<UnitId> {
    if run.plan.units.len() <= 2 * SHOWN {
        return run.plan.order().to_vec();
    }
    let states =
        [UnitState::InProgress, UnitState::Failed, UnitState::Pending, UnitState::Blocked, UnitState::Cancelled];
    let first_in = |state| {
        run.plan.ids().filter(move |&unit| run.unit_state(unit) == state).take(SHOWN.min(run.counts()[state] as usize))
    };
    let lenient =
        run.all_items().filter(|(unit, items)| items.failed > 0 && run.unit_state(*unit) == UnitState::Completed);
    let mut units: Vec<UnitId> =
        states.into_iter().flat_map(first_in).chain(lenient.map(|(unit, _)| unit).take(SHOWN)).collect();
    units.sort_by_key(|&unit| run.plan[unit].wave);
    units
}

pub async fn outputs(service: Service, id: RunId, name: String, pager: Pager<v1::Outputs>) -> Result<(), Status> {
    let (outputs, unfinished) = service.with_run(id, |_, run, data| {
        if name.is_empty() { Ok(results(run, data)) } else { named(run, data, &name).map(|found| (found, 0)) }
    })?;
    pager.send(v1::Outputs { outputs: Vec::new(), unfinished }).await?;
    for page in outputs.chunks(PAGE) {
        pager.send(v1::Outputs { outputs: page.into(), unfinished: 0 }).await?;
    }
    Ok(())
}

fn results(run: &Run, data: &RunData) -> (Vec<v1::Output>, u32) {
    let (made, unmade): (Vec<_>, Vec<_>) =
        run.plan.ids().flat_map(|unit| views::results(run, data, unit)).partition(Option::is_some);
    (made.into_iter().flatten().collect(), unmade.len() as u32)
}

/// The output with this name, or else all that the unit with this id has made.
fn named(run: &Run, data: &RunData, name: &str) -> Result<Vec<v1::Output>, Status> {
    let (plan, path) = (&run.plan, names::relative_path(name).unwrap_or_default());
    let output = plan
        .ids()
        .find_map(|unit| Some((unit, plan[unit].outputs.iter().position(|output| *output == path || output == name)?)));
    let (unit, slots) = match output {
        Some((unit, slot)) => (unit, slot..slot + 1),
        None => {
            let unit = plan.find(name).map_err(|_| {
                let near = names::closest(
                    name,
                    plan.units.iter().flat_map(|unit| unit.outputs.iter().chain([&unit.id])).map(|name| name.as_str()),
                );
                Status::not_found(format!(
                    "the run has no output or unit {name:?}{}",
                    near.map(|near| format!("; did you mean {near:?}?")).unwrap_or_default()
                ))
            })?;
            (unit, 0..plan[unit].outputs.len() + usize::from(plan[unit].keeps_stdout()))
        }
    };
    let found = slots.map(|slot| views::output(run, data, unit, slot as u32)).collect::<Option<_>>();
    found.ok_or_else(|| {
        Status::failed_precondition(format!("{} is {}, so it has no outputs", plan[unit].id, run.unit_state(unit)))
    })
}

pub async fn describe(
    service: Service,
    id: RunId,
    asked: v1::TaskRef,
    pager: Pager<v1::Description>,
) -> Result<(), Status> {
    let (assignment, inputs) = service.with_run(id, |engine, run, _| {
        let found = find_task(run, &asked)?;
        let found = if found.id.part == Part::Judge { run.last_task(found.id.unit) } else { found };
        let found = if found.id.part == Part::Finish { run.shown_task(found.id.unit) } else { found };
        let unit = found.id.unit;
        let first_failed =
            || run.batches(unit).find(|batch| batch.state == TaskState::Failed).or(run.batches(unit).next());
        let task = if found.id.part == Part::Whole || asked.item.is_some() { Some(found) } else { first_failed() };
        let has_inputs = run.plan[unit].deps.iter().all(|&dep| run.unit_state(dep) == UnitState::Completed);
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
        };
        let assigner = engine.assigner(id).expect("the run is in memory");
        Ok((assigner.without_inputs(&start), assigner.inputs(task.id).collect::<Vec<_>>()))
    })?;
    pager.send(v1::Description { assignment: Some(assignment), inputs: Vec::new() }).await?;
    for page in crate::engine::pages(inputs) {
        pager.send(v1::Description { assignment: None, inputs: page }).await?;
    }
    Ok(())
}

pub async fn attempts(service: Service, id: RunId, pager: Pager<v1::Attempts>) -> Result<(), Status> {
    let attempts: Vec<v1::AttemptView> = service.with_run(id, |engine, run, _| {
        let is_critical = crate::pictures::critical_units(engine, run);
        Ok(crate::pictures::stints(run).map(|stint| stint.view(run, is_critical[stint.task.unit.index()])).collect())
    })?;
    for page in attempts.chunks(PAGE) {
        pager.send(v1::Attempts { attempts: page.into() }).await?;
    }
    Ok(())
}
