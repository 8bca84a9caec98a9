//! What has become of each of a unit's items.

use std::sync::Arc;

use fanwave_core::{Part, Run, RunId, Task, TaskId, TaskState};
use fanwave_plan::{Items, Name, Spend, UnitId};
use fanwave_proto::v1::items_request::Choice;
use fanwave_proto::{digest, v1};
use prost::Message;
use tonic::Status;

use super::{Pager, Service};
use crate::engine::Engine;
use crate::product::Results;
use crate::run_data::RunData;

const PAGE_BYTES: usize = 128 << 10;
const MOST_CHOSEN: usize = 10_000;

pub async fn list(
    service: Service,
    id: RunId,
    asked: v1::ItemsRequest,
    pager: Pager<v1::ItemsPage>,
) -> Result<(), Status> {
    let is_all = asked.choice.is_none();
    let start = move |_: &Engine, run: &Run, data: &RunData| {
        let (unit, total, head) = head(run, data, &asked.unit)?;
        let chosen = asked.choice.map(|choice| choose(run, unit, total, choice)).transpose()?;
        Ok((unit, total, v1::ItemsPage { chosen: chosen.unwrap_or_default(), ..head }))
    };
    let (unit, total, head) = service.with_run(id, start).await?;
    let chosen: Arc<[u32]> = head.chosen.as_slice().into();
    pager.send(head).await?;
    let mut next = 0;
    loop {
        let chosen = chosen.clone();
        let first_from = move |from: u32| match is_all {
            true => (from < total).then_some(from),
            false => chosen.get(chosen.partition_point(|&item| item < from)).copied(),
        };
        let page =
            move |engine: &Engine, run: &Run, data: &RunData| Ok(page_from(engine, run, data, unit, next, first_from));
        let batches = service.with_run(id, page).await?;
        let Some(last) = batches.last() else { return Ok(()) };
        next = last.first + last.count;
        pager.send(v1::ItemsPage { batches, ..Default::default() }).await?;
    }
}

/// In ascending order.
fn choose(run: &Run, unit: UnitId, total: u32, choice: Choice) -> Result<Vec<u32>, Status> {
    match choice {
        Choice::Indices(v1::ItemIndices { mut indices }) => {
            indices.retain(|&item| item < total);
            indices.sort_unstable();
            indices.dedup();
            indices.truncate(MOST_CHOSEN);
            Ok(indices)
        }
        Choice::InState(v1::ItemsInState { state, skip, limit }) => {
            let (skip, limit) = (skip as usize, MOST_CHOSEN.min(limit as usize));
            if state.is_empty() {
                return Ok((0..total).skip(skip).take(limit).collect());
            }
            let state = state.parse().map_err(|_| Status::invalid_argument(format!("{state:?} is no state")))?;
            Ok(run.items_in(unit, state).skip(skip).take(limit).collect())
        }
    }
}

/// The unit, how many items it has so far, and the first page.
fn head(run: &Run, data: &RunData, name: &str) -> Result<(UnitId, u32, v1::ItemsPage), Status> {
    let id = run.plan().find(name).map_err(Status::not_found)?;
    let unit = &run.plan()[id];
    if !unit.split {
        let why = if unit.lists_items() { "does all its items in one task" } else { "has no items" };
        return Err(Status::failed_precondition(format!("{name} {why}; `fanwave why {} {name}` shows it", run.id())));
    }
    let items = unit.settings.items.as_ref();
    let page = v1::ItemsPage {
        list: data.results(TaskId::new(id, Part::List)).and_then(Results::items).map(digest::encode),
        glob: run.plan().stream_of(id).and(items).and_then(Items::glob).map(Into::into),
        has_rows: items.is_some_and(Items::has_rows),
        batches: Vec::new(),
        chosen: Vec::new(),
        has_schema: !unit.settings.schemas.is_empty(),
    };
    Ok((id, run.items(id).map_or(0, |items| items.total), page))
}

/// `first_from` gives the first item that is wanted at or after an index.
fn page_from(
    engine: &Engine,
    run: &Run,
    data: &RunData,
    unit: UnitId,
    mut next: u32,
    first_from: impl Fn(u32) -> Option<u32>,
) -> Vec<v1::BatchView> {
    let mut page = Vec::new();
    let mut bytes = 0;
    while bytes < PAGE_BYTES
        && let Some(batch) = first_from(next).and_then(|item| run.batch_of(unit, item))
    {
        next = batch.id.part.items().end;
        let view = view(engine, run, data, &batch);
        bytes += view.encoded_len();
        page.push(view);
    }
    page
}

fn view(engine: &Engine, run: &Run, data: &RunData, batch: &Task) -> v1::BatchView {
    let items = batch.id.part.items();
    let product = data.products().get(batch.id).unwrap_or_default();
    let ended = match batch.state {
        TaskState::Blocked | TaskState::Ready(_) => None,
        TaskState::Running(_) => Some(run.elapsed(engine.now())),
        TaskState::Completed | TaskState::Failed | TaskState::Cancelled => Some(batch.ended),
    };
    let metrics: &[(Name, f64)] = match batch.state {
        TaskState::Running(id) => engine.core().attempt(id).map_or(&[], |attempt| attempt.metrics()),
        _ => product.metrics(),
    };
    let placement = batch.placement.as_ref().filter(|_| ended.is_some());
    let spent = placement.and_then(|placement| placement.model.as_ref()?.spent);
    let made = |results: &Results| v1::Made {
        outputs: results.outputs().iter().map(|&output| output.into()).collect(),
        stdout: results.stdout().map(digest::encode),
        changes: None,
    };
    v1::BatchView {
        first: items.start,
        count: items.len() as u32,
        state: crate::views::task_state(run, batch).to_string(),
        worker: placement.map(|placement| placement.worker.to_string()),
        seconds: placement.zip(ended).map(|(placement, ended)| (ended - placement.started).seconds()),
        error: run.failure_of(batch.id).map(|failure| failure.message.clone()),
        metrics: metrics.iter().map(|(name, value)| v1::Metric { name: name.to_string(), value: *value }).collect(),
        cost_usd: spent
            .map_or_else(|| product.nanodollars().map(Spend::dollars), |spent| v1::Usage::from(spent).cost_usd),
        made: product.results.as_deref().map(made),
        arrived: data.arrived(run, batch.id.unit, items).map(Into::into).collect(),
    }
}
