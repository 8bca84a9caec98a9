//! `gc`, `rm` and `du`: in the lab if there is a ticket, and otherwise among the embedded runs.

use std::path::PathBuf;

use anyhow::{Context, bail};
use fanwave_coordinator::{Author, Paths, Policy, Selection, collect, measure};
use fanwave_core::RunId;
use fanwave_plan::size;
use fanwave_proto::v1;

use crate::args::{Gc, Global};
use crate::home::{self, Home};
use crate::lab::{Handle, Lab};
use crate::show::{self, count, some, table};
use crate::submit::background;
use crate::submit::deliver::History;

pub async fn gc(global: &Global, Gc { dry_run, older_than, unfetched, workers }: Gc) -> anyhow::Result<()> {
    let home = Home::find()?;
    let collected = match home.ticket(global, false)? {
        Some(ticket) => {
            let older_than_seconds = older_than.as_secs();
            let request = v1::GcRequest { dry_run, older_than_seconds, unfetched, workers, user: home::user() };
            Lab::remote(ticket).client.gc(request).await?.into_inner()
        }
        None if workers => bail!("--workers needs a lab's ticket; set FANWAVE_TICKET, or see `fanwave login --help`"),
        None => collect_embedded(&home, dry_run, Selection::Old { older_than, unfetched })?,
    };
    conclude(global, &home, &collected, dry_run)
}

pub async fn remove(global: &Global, name: &str) -> anyhow::Result<()> {
    let home = Home::find()?;
    let collected = match Handle::find(global, name).await? {
        (folder, _) if background::is_attended(&folder) => {
            bail!(
                "run {0} has not ended, or its results are being written; `fanwave watch {0}` waits for that",
                folder.id
            )
        }
        (folder, Some(mut lab)) => {
            lab.client.remove(v1::RunRef { run: folder.id.to_string(), user: home::user() }).await?.into_inner()
        }
        (folder, None) => collect_embedded(&home, false, Selection::Run(folder.id))?,
    };
    conclude(global, &home, &collected, false)
}

/// Removes what this machine has kept of the runs that have gone, and says what went.
fn conclude(global: &Global, home: &Home, collected: &v1::Collected, dry_run: bool) -> anyhow::Result<()> {
    let v1::Collected { removed_runs, spared_runs, blobs, bytes, workers, waiting_bytes } = collected;
    if !dry_run {
        for run in removed_runs.iter().filter_map(|run| run.parse().ok()) {
            fanwave_worker::remove_tree(&home.run(run).path)?;
        }
        History::prune(home)?;
    }
    if global.json {
        return Ok(show::print_json(collected)?);
    }
    show::print(format_args!(
        "{} {} and {} ({}). {}",
        if dry_run { "Would remove" } else { "Removed" },
        count(removed_runs.len(), "run"),
        count(*blobs, "blob"),
        size(*bytes),
        some(removed_runs, removed_runs.len())
    ))?;
    if *waiting_bytes > 0 {
        let waiting = size(*waiting_bytes);
        show::print(format_args!(
            "{waiting} more stays, as another run may be about to use it. A `gc` a day from now removes that."
        ))?;
    }
    if !spared_runs.is_empty() {
        show::print(format_args!(
            "Spared, as nobody has fetched their results: {}. --unfetched removes those too.",
            some(spared_runs, spared_runs.len())
        ))?;
    }
    if !workers.is_empty() {
        let verb = if dry_run { "Would tell" } else { "Told" };
        show::print(format_args!(
            "{verb} {} to empty the caches of what is not in use.",
            some(workers, workers.len())
        ))?;
    }
    Ok(())
}

pub async fn disk_use(global: &Global, limit: u32) -> anyhow::Result<()> {
    let home = Home::find()?;
    let used = match home.ticket(global, false)? {
        Some(ticket) => Lab::remote(ticket).client.measure_disk(v1::Nothing {}).await?.into_inner(),
        None => match embedded_store(&home)? {
            Some((journals, paths)) => measure(&journals, &paths)?,
            None => v1::DiskUse::default(),
        },
    };
    if global.json {
        return Ok(show::print_json(&used)?);
    }
    let row = |run: &v1::RunDiskUse| {
        let state = if run.pinned { format!("{}, pinned", run.state) } else { run.state.clone() };
        [
            run.run.clone(),
            run.name.clone(),
            run.user.clone(),
            state,
            size(run.bytes).to_string(),
            size(run.own_bytes).to_string(),
        ]
    };
    if !used.runs.is_empty() {
        show::print(table(
            ["RUN", "NAME", "USER", "STATE", "SIZE", "ONLY ITS"],
            used.runs.iter().take(limit as usize).map(row),
        ))?;
    }
    if used.runs.len() > limit as usize {
        show::print(format_args!(
            "These are the largest {limit} of {} runs; a higher --limit lists more.",
            used.runs.len()
        ))?;
    }
    Ok(show::print(format_args!(
        "The store holds {}. Cached results use {} of that.",
        size(used.total_bytes),
        size(used.cached_bytes)
    ))?)
}

/// The journals of the embedded runs and the store that they share, if there has been such a run.
fn embedded_store(home: &Home) -> anyhow::Result<Option<(Vec<PathBuf>, Paths)>> {
    let paths = home.run(RunId(0)).store();
    if !paths.library.exists() {
        return Ok(None);
    }
    Ok(Some((home.journals().context("the runs could not be listed")?, paths)))
}

fn collect_embedded(home: &Home, dry_run: bool, selection: Selection) -> anyhow::Result<v1::Collected> {
    match embedded_store(home).context("nothing was removed")? {
        Some((journals, paths)) => {
            collect(&journals, &paths, &Policy { dry_run, selection, author: Author::new(&home::user(), "owner") })
        }
        None => Ok(v1::Collected::default()),
    }
}
