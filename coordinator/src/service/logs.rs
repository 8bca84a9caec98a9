//! A task's log: from its worker while it runs, and from the store afterwards.

use std::time::Duration;

use fanwave_core::{AttemptId, Run, RunState, Task, TaskState};
use fanwave_plan::UnitId;
use fanwave_proto::{digest, v1};
use tonic::Status;

use super::{Service, find_own_task};
use crate::engine::{ConnectionId, Engine};
use crate::product::BatchProducts;
use crate::run_data::RunData;

const WORKER_ANSWERS_IN: Duration = Duration::from_secs(3);
/// How many of a unit's batches are offered when its log is asked for as a whole.
const BATCHES_OFFERED: usize = 200;

/// What the engine knows of a log, and where the rest is.
enum Found {
    Whole(v1::LogPiece),
    /// With the connection of its worker, if that has one.
    Running(v1::LogPiece, Option<ConnectionId>),
    /// The piece names the failed batches.
    Batches {
        piece: v1::LogPiece,
        incomplete: Vec<u32>,
        completed: BatchProducts,
    },
}

pub async fn read(service: &Service, request: v1::LogRequest) -> Result<v1::LogPiece, Status> {
    let asked = request.task.unwrap_or_default();
    let id = service.open(asked.run.as_ref()).await?;
    let find = move |engine: &Engine, run: &Run, data: &RunData| {
        let task = find_own_task(run, &asked)?;
        if let Some(number) = request.number {
            return of_attempt(run, data, &task, number);
        }
        let is_one_task = task.id.part.runs_command() && (asked.item.is_some() || run.items(task.id.unit).is_none());
        Ok(if is_one_task { of_task(engine, run, data, &task) } else { of_items(run, data, task.id.unit) })
    };
    match service.with_run(id, find).await? {
        Found::Whole(piece) => Ok(piece),
        Found::Running(piece, connection) => {
            let offset = if request.attempt == piece.attempt { request.offset } else { 0 };
            let Some(connection) = connection else { return Ok(v1::LogPiece { offset, is_unanswered: true, ..piece }) };
            let answer = service
                .0
                .connections
                .read_log(connection, v1::LogQuery { attempt: piece.attempt, offset, ..Default::default() });
            Ok(match tokio::time::timeout(WORKER_ANSWERS_IN, answer).await {
                Ok(Ok(log)) => v1::LogPiece { data: log.data, offset: log.offset, ..piece },
                _ => v1::LogPiece { offset, is_unanswered: true, ..piece },
            })
        }
        Found::Batches { piece, .. }
            if request.one_item && (piece.running_item.is_some() || !piece.items.is_empty()) =>
        {
            Ok(piece)
        }
        Found::Batches { piece, incomplete, completed } => {
            service.blocking(move |_| Ok(with_other_batches(piece, incomplete, completed))).await
        }
    }
}

/// That of the worker that runs the attempt. Nothing private passes through the coordinator, even on its way to its owner.
pub(super) fn connection_for(engine: &Engine, run: &Run, attempt: AttemptId) -> Option<ConnectionId> {
    let attempt = engine.core().attempt(attempt)?;
    let is_private = engine.assigner(run.id())?.is_private(attempt.task.unit);
    engine.session(attempt.worker).filter(|_| !is_private)?.connection()
}

fn of_attempt(run: &Run, data: &RunData, task: &Task, number: u32) -> Result<Found, Status> {
    let latest = || data.products().get(task.id).filter(|_| number == task.attempts).map(|product| product.log);
    let log = data.log_of_attempt(task.id, number).or_else(latest).ok_or_else(|| {
        Status::not_found(format!(
            "{} has no log of an attempt {number}; {} have ended",
            run.name_of(task.id),
            task.attempts
        ))
    })?;
    let state = crate::views::task_state(run, task).to_string();
    Ok(Found::Whole(v1::LogPiece { blob: Some(digest::encode(log)), r#final: true, state, ..Default::default() }))
}

fn of_task(engine: &Engine, run: &Run, data: &RunData, task: &Task) -> Found {
    let attempt = task.placement.as_ref().map_or(0, |placement| placement.attempt.0);
    let mut piece =
        v1::LogPiece { attempt, state: crate::views::task_state(run, task).to_string(), ..Default::default() };
    if let TaskState::Running(attempt) = task.state {
        return Found::Running(piece, connection_for(engine, run, attempt));
    }
    piece.blob = data.products().get(task.id).map(|product| digest::encode(product.log));
    piece.r#final =
        !matches!(task.state, TaskState::Blocked | TaskState::Ready(_)) || run.state() != RunState::InProgress;
    Found::Whole(piece)
}

fn of_items(run: &Run, data: &RunData, unit: UnitId) -> Found {
    let state = run.unit_state(unit);
    let has_log = |batch: &&Task| {
        matches!(batch.state, TaskState::Running(_))
            || data.products().held(batch.id).is_some_and(|product| product.log.size > 0)
    };
    let first_item = |batch: &Task| batch.id.part.items().start;
    let failed = run.incomplete_batches(unit).filter(|batch| batch.state == TaskState::Failed);
    let others = run.incomplete_batches(unit).filter(|batch| batch.state != TaskState::Failed).filter(has_log);
    let piece = v1::LogPiece {
        items: failed.take(BATCHES_OFFERED).map(first_item).collect(),
        running_item: run.first_running_batch(unit).map(first_item),
        r#final: state.is_final() || run.state() != RunState::InProgress,
        state: state.to_string(),
        ..Default::default()
    };
    let incomplete = others.take(BATCHES_OFFERED).map(first_item).collect();
    Found::Batches { piece, incomplete, completed: data.products().completed_batches(unit) }
}

/// Adds the first batches that have a log and have not failed.
fn with_other_batches(mut piece: v1::LogPiece, mut others: Vec<u32>, completed: BatchProducts) -> v1::LogPiece {
    let with_logs = completed.unpack().filter(|(_, product)| product.log.size > 0);
    others.extend(with_logs.take(BATCHES_OFFERED).map(|(items, _)| items.start));
    others.sort_unstable();
    piece.items.extend(others);
    piece.items.truncate(BATCHES_OFFERED);
    v1::LogPiece { more_items: piece.items.len() == BATCHES_OFFERED, ..piece }
}
