//! A writer's changes: from its worker while it runs, and as a bundle afterwards.

use std::time::Duration;

use fanwave_blobs::Artifact;
use fanwave_core::{Run, TaskState};
use fanwave_proto::v1::{self, changes_view::Changes};
use tonic::Status;

use super::{Service, logs};
use crate::engine::{ConnectionId, Engine};
use crate::run_data::RunData;
use crate::views;

const WORKER_ANSWERS_IN: Duration = Duration::from_secs(30);

enum Found {
    Stored(v1::ChangesView),
    Live(ConnectionId, v1::LogQuery),
}

pub async fn read(service: &Service, asked: v1::TaskRef) -> Result<v1::ChangesView, Status> {
    let id = service.open(asked.run.as_ref()).await?;
    match service.with_run(id, move |engine, run, data| find(engine, run, data, &asked.unit)).await? {
        Found::Stored(view) => Ok(view),
        Found::Live(connection, query) => {
            let answer =
                tokio::time::timeout(WORKER_ANSWERS_IN, service.0.connections.read_log(connection, query)).await;
            let answer = answer.ok().and_then(Result::ok).filter(|answer| answer.offset > 0);
            let answer =
                answer.ok_or_else(|| Status::failed_precondition("its worktree cannot be read just now; try again"))?;
            Ok(v1::ChangesView { changes: Some(Changes::Patch(answer.data)), since: String::new() })
        }
    }
}

fn find(engine: &Engine, run: &Run, data: &RunData, name: &str) -> Result<Found, Status> {
    let id = run.plan().find(name).map_err(Status::not_found)?;
    let refused = |why: &str| Status::failed_precondition(format!("{name} {why}"));
    if !run.plan()[id].yields_changes() {
        return Err(refused("is no writer, so it changes nothing in the repository"));
    }
    if let TaskState::Running(attempt) = run.last_task(id).state {
        let connection = logs::connection_for(engine, run, attempt);
        let query = v1::LogQuery { attempt: attempt.0, wants_diff: true, ..Default::default() };
        return Ok(Found::Live(
            connection.ok_or_else(|| refused("is running, and is local_only or out of reach"))?,
            query,
        ));
    }
    let made = data.changes(run, id).map(|bundle| v1::Output {
        artifact: Some(Artifact::bytes(bundle).into()),
        is_branch: true,
        ..Default::default()
    });
    let branch =
        made.or_else(|| views::drafted_branch(run, id)).ok_or_else(|| refused("has changed nothing so far"))?;
    let is_one_commit = !run.plan()[id].is_merge() && !run.has_sub_plan(id);
    let since = data.sent().checkout.as_ref().filter(|_| !is_one_commit).map(|checkout| checkout.base.clone());
    Ok(Found::Stored(v1::ChangesView { changes: Some(Changes::Branch(branch)), since: since.unwrap_or_default() }))
}
