//! The runs that this user can see: the lab's and the embedded ones.

use fanwave_coordinator::{Journal, views};
use fanwave_core::RunState;
use fanwave_proto::v1;

use crate::args::Global;
use crate::home::{Home, RunFolder};
use crate::lab::Lab;
use crate::submit::background;
use crate::views::run_state;

/// The newest `limit` of the lab's runs and this user's embedded ones.
pub async fn newest(global: &Global, limit: u32) -> anyhow::Result<v1::Runs> {
    let home = Home::find()?;
    let request = v1::ListRunsRequest { limit };
    let mut has_more = false;
    let mut runs = Vec::new();
    if let Some(ticket) = home.ticket(global, false)? {
        v1::Runs { runs, has_more } = Lab::remote(ticket).client.list_runs(request).await?.into_inner();
    }
    for run in home.runs().into_iter().filter(RunFolder::is_embedded).take(limit as usize + 1) {
        let live =
            async { Lab::visit(&run).await.ok()??.client.list_runs(request).await.ok()?.into_inner().runs.pop() };
        let summary = match live.await {
            Some(summary) => Some(summary),
            None => Journal::new(run.store().journal).runs(1)?.first().map(views::stored_summary),
        };
        if let Some(mut summary) = summary {
            mark_if_stopped(&run, &mut summary);
            runs.push(summary);
        }
    }
    runs.sort_by(|a, b| b.submitted.total_cmp(&a.submitted));
    has_more |= runs.len() > limit as usize;
    runs.truncate(limit as usize);
    Ok(v1::Runs { runs, has_more })
}

/// Says in the summary of a live embedded run that no process is running it, if none is.
pub fn mark_if_stopped(run: &RunFolder, summary: &mut v1::RunSummary) {
    if run_state(summary) == RunState::InProgress && run.is_embedded() && !background::is_attended(run) {
        summary.held_up = Some(format!("its process has stopped; `fanwave watch {}` resumes it", run.id));
        summary.eta_seconds = None;
    }
}
