//! A task's log: from its worker while it runs, and from the store afterwards.

use std::time::Duration;

use fanwave_core::{AttemptId, Part, Run, RunState, Task, TaskState, WorkerId};
use fanwave_proto::{digest, v1};
use tonic::Status;

use super::{Service, find_task};
use crate::engine::{Engine, RunData};

const WORKER_ANSWERS_IN: Duration = Duration::from_secs(3);

/// How many of a unit's batches are offered when its log is asked for as a whole.
const BATCHES_OFFERED: usize = 200;

pub async fn read(service: &Service, request: v1::LogRequest) -> Result<v1::LogPiece, Status> {
    let asked = request.task.unwrap_or_default();
    let id = service.open(asked.run.as_ref()).await?;
    let (piece, running_on) = service.with_run(id, |engine, run, data| {
        let task = find_task(run, &asked)?;
        let task = if task.id.part == Part::Judge { run.last_task(task.id.unit) } else { task };
        let task = if task.id.part == Part::Finish { run.shown_task(task.id.unit) } else { task };
        Ok(if task.id.part.runs_command() && (asked.item.is_some() || run.items(task.id.unit).is_none()) {
            of_task(engine, run, data, task)
        } else {
            (of_items(run, data, task), None)
        })
    })?;
    let Some(worker) = running_on else { return Ok(piece) };
    let offset = if request.attempt == piece.attempt { request.offset } else { 0 };
    let answer = service.0.engine().sessions.read_log(worker, AttemptId(piece.attempt), offset);
    Ok(match tokio::time::timeout(WORKER_ANSWERS_IN, answer).await {
        Ok(Ok(log)) => v1::LogPiece { data: log.data, offset: log.offset, ..piece },
        _ => v1::LogPiece { offset, ..piece },
    })
}

fn of_task(engine: &Engine, run: &Run, data: &RunData, task: &Task) -> (v1::LogPiece, Option<WorkerId>) {
    let attempt = task.placement.as_ref().map_or(0, |placement| placement.attempt.0);
    let mut piece = v1::LogPiece { attempt, state: run.unit_state(task.id.unit).to_string(), ..Default::default() };
    if let TaskState::Running(attempt) = task.state {
        // A private log does not pass through the coordinator, even on its way to its owner.
        let is_private = engine.assigner(run.id).is_some_and(|assigner| assigner.is_private(task.id.unit));
        return (piece, engine.core.attempt(attempt).filter(|_| !is_private).map(|attempt| attempt.worker));
    }
    piece.blob = data.product(run, task.id).map(|product| digest::encode(product.log));
    piece.r#final =
        !matches!(task.state, TaskState::Blocked | TaskState::Ready(_)) || run.state() != RunState::InProgress;
    (piece, None)
}

fn of_items(run: &Run, data: &RunData, task: &Task) -> v1::LogPiece {
    let (unit, state) = (task.id.unit, run.unit_state(task.id.unit));
    let has_log = |batch: &&Task| {
        matches!(batch.state, TaskState::Running(_))
            || data.product(run, batch.id).is_some_and(|product| product.log.size > 0)
    };
    let failed = run.batches(unit).filter(|batch| batch.state == TaskState::Failed);
    let others = run.batches(unit).filter(|batch| batch.state != TaskState::Failed).filter(has_log);
    let items: Vec<u32> = failed.chain(others).take(BATCHES_OFFERED).map(|batch| batch.id.part.items().start).collect();
    v1::LogPiece {
        more_items: items.len() == BATCHES_OFFERED,
        items,
        r#final: state.is_final() || run.state() != RunState::InProgress,
        state: state.to_string(),
        ..Default::default()
    }
}
