//! The runs that this user can see: the lab's and the embedded ones.

use fanwave_coordinator::{Journal, listing};
use fanwave_core::RunState;
use fanwave_proto::v1;

use crate::args::Global;
use crate::home::{Home, RunFolder};
use crate::lab::Lab;
use crate::submit::{self, background};
use crate::views::run_state;

/// What is asked for of the lab's runs and this user's embedded ones.
pub async fn find(global: &Global, asked: v1::ListRunsRequest) -> anyhow::Result<v1::Runs> {
    let home = Home::find()?;
    let of_lab = match home.ticket(global, false)? {
        Some(ticket) => Lab::remote(ticket).client.list_runs(asked.clone()).await?.into_inner(),
        None => v1::Runs::default(),
    };
    let mut runs = Vec::new();
    let mut ended = 0;
    for run in home.runs().into_iter().filter(RunFolder::is_embedded) {
        if (ended <= asked.limit || !submit::is_delivered(&run))
            && let Some(summary) = embedded(&run, &asked).await?
        {
            ended += u32::from(run_state(&summary) != RunState::InProgress);
            runs.push(summary);
        }
    }
    runs.extend(of_lab.runs);
    let chosen = listing::choose(&asked, runs);
    Ok(v1::Runs { has_more: chosen.has_more || of_lab.has_more, ..chosen })
}

/// `None` unless it is asked for.
async fn embedded(run: &RunFolder, asked: &v1::ListRunsRequest) -> anyhow::Result<Option<v1::RunSummary>> {
    let from_its_host = async { Lab::visit(run).await.ok()??.client.list_runs(asked.clone()).await.ok() };
    let mut listed = match from_its_host.await {
        Some(listed) => listed.into_inner(),
        None => listing::choose(asked, listing::candidates(&Journal::new(run.store().journal), asked)?),
    };
    listed.runs.iter_mut().for_each(|summary| mark_if_stopped(run, summary));
    Ok(listed.runs.pop())
}

/// Says in the summary of a live embedded run that no process is running it, if none is.
pub fn mark_if_stopped(run: &RunFolder, summary: &mut v1::RunSummary) {
    if run_state(summary) == RunState::InProgress && run.is_embedded() && !background::is_attended(run) {
        summary.held_up = Some(format!("its process has stopped; `fanwave watch {}` resumes it", run.id));
        summary.eta_seconds = None;
        let detail = "its process has stopped".to_owned();
        summary.eta_doubt = Some(v1::EtaDoubt { kind: "stopped".into(), detail, least_seconds: 0.0 });
    }
}
