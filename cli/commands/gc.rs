//! `gc`: in the lab if there is a ticket, and otherwise among the embedded runs.

use anyhow::Context;
use fanwave_coordinator::{Policy, collect};
use fanwave_plan::size;
use fanwave_proto::v1;

use crate::args::{Gc, Global};
use crate::home::Home;
use crate::lab::Lab;
use crate::show::{self, count, some};
use crate::submit::deliver::History;

pub async fn gc(global: &Global, Gc { dry_run, older_than, unfetched }: Gc) -> anyhow::Result<()> {
    let home = Home::find()?;
    let collected = match home.ticket(global, false)? {
        Some(ticket) => Lab::remote(ticket)
            .client
            .gc(v1::GcRequest { dry_run, older_than_seconds: older_than.as_secs(), unfetched })
            .await?
            .into_inner(),
        None => embedded(&home, &Policy { dry_run, older_than, unfetched })?,
    };
    for run in collected.removed_runs.iter().filter(|_| !dry_run).filter_map(|run| run.parse().ok()) {
        fanwave_worker::remove_tree(&home.run(run).path)?;
    }
    if !dry_run {
        History::prune(&home)?;
    }
    if global.json {
        return Ok(show::print_json(&collected)?);
    }
    let (verb, runs, spared) =
        (if dry_run { "Would remove" } else { "Removed" }, &collected.removed_runs, &collected.spared_runs);
    show::print(format_args!(
        "{verb} {} and {} ({}). {}",
        count(runs.len(), "run"),
        count(collected.blobs, "blob"),
        size(collected.bytes),
        some(runs, runs.len())
    ))?;
    if !spared.is_empty() {
        show::print(format_args!(
            "Spared, as nobody has fetched their results: {}. --unfetched removes those too.",
            some(spared, spared.len())
        ))?;
    }
    Ok(())
}

fn embedded(home: &Home, policy: &Policy) -> anyhow::Result<v1::Collected> {
    let paths = home.run(fanwave_core::RunId(0)).store();
    if !paths.library.exists() {
        return Ok(v1::Collected::default());
    }
    let journals = home.journals().context("nothing was removed, as the runs could not be listed")?;
    collect(&journals, &paths, policy)
}
