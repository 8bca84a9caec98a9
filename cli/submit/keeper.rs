//! Keeping a plan directory true while it runs: result files, deeper folders and Status cells.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use fanwave_core::RunState;
use fanwave_plan::{PlanFolder, Row, text};
use fanwave_proto::v1;

use super::Orders;
use super::deliver::{self, Author, Destination, ResultFolder};
use super::repository::History;
use crate::exit::is_unreachable;
use crate::home::Home;
use crate::lab::Handle;
use crate::map_file;
use crate::show::report::Report;

const LOOK_AGAIN: Duration = Duration::from_millis(100);

pub fn history(dir: &Path, folder: &PlanFolder) -> anyhow::Result<History> {
    let all = folder.with_deeper();
    // With no row completed, the plan is being started afresh.
    let has_begun = all.iter().flat_map(|folder| &folder.rows).any(|row| row.is_completed);
    let earlier = Home::find()?.runs().into_iter().rev().filter(|_| has_begun).filter_map(|run| {
        Some((run.id, Orders::load(&run).filter(|orders| orders.is_plan_folder && orders.dir == dir)?.base?))
    });
    Ok(History { runs: earlier.collect(), readmes: all.iter().map(|folder| dir.join(&folder.readme)).collect() })
}

pub struct Keeper {
    dir: PathBuf,
    /// The paths that have been written.
    done: HashSet<String>,
    _lock: File,
}

type Units<'a> = HashMap<&'a str, &'a v1::UnitView>;

impl Keeper {
    pub fn take(dir: &Path) -> anyhow::Result<Self> {
        let lock = File::open(dir)?;
        if lock.try_lock().is_err() {
            bail!("another run is working on {}; `fanwave status` lists the runs", dir.display());
        }
        Ok(Self { dir: dir.into(), done: HashSet::new(), _lock: lock })
    }

    /// Until the run has ended. A fault, such as a readme that is being edited, counts only if it lasts until then.
    pub async fn keep(&mut self, run: Handle) -> anyhow::Result<()> {
        let mut shown = Vec::new();
        loop {
            let report = Report::eventually(&run, true).await?;
            let has_ended = report.state() != RunState::InProgress;
            if report.units != shown || has_ended {
                match self.update(&run, &report).await {
                    Err(error) if is_unreachable(&error) => {}
                    updated if has_ended => return updated,
                    Ok(()) => shown = report.units,
                    Err(_) => {}
                }
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }

    /// A result is there before its row says so.
    async fn update(&mut self, run: &Handle, report: &Report) -> anyhow::Result<()> {
        let units: Units<'_> = report.units.iter().map(|unit| (unit.id.as_str(), unit)).collect();
        while self.write_files(run, &units).await? {}
        for folder in map_file::read_folder(&self.dir)?.with_deeper().into_iter().rev() {
            if let Some(text) =
                folder.with_statuses(|row| status_of(row, folder, &units, report.state() == RunState::InProgress))
            {
                let readme = self.dir.join(&folder.readme);
                replace(&readme, &text).with_context(|| format!("cannot write {}", readme.display()))?;
            }
        }
        Ok(())
    }

    /// Says whether it wrote any, as a new folder has rows of its own. The paths come from the
    /// tables, and never from the lab.
    async fn write_files(&mut self, run: &Handle, units: &Units<'_>) -> anyhow::Result<bool> {
        let (plan, mut outputs, mut results) = (map_file::read_folder(&self.dir)?, Vec::new(), Vec::new());
        for row in plan.with_deeper().into_iter().flat_map(|folder| &folder.rows) {
            let Some(unit) = units.get(row.id().as_str()) else { continue };
            let deeper =
                unit.plan_folder.as_deref().filter(|_| row.deeper.is_none() && !self.done.contains(row.path.as_str()));
            outputs.extend(deeper.map(|folder| v1::Output { name: row.path.to_string(), ..folder.clone() }));
            if unit.state == "completed" && !self.done.contains(row.result().as_str()) {
                let result =
                    deliver::list(run, &row.result()).await?.0.into_iter().next().context("the lab lists no result")?;
                results.push(v1::Output { name: row.result().into(), is_branch: false, ..result });
            }
        }
        let names: Vec<String> = outputs.iter().chain(&results).map(|output| output.name.clone()).collect();
        let author = Author { run: run.id(), chain: run.id() };
        for (files, overwrite) in [(outputs, false), (results, true)] {
            let folder = ResultFolder::new(deliver::History::unsaved(&self.dir), author, overwrite);
            let mut destination = Destination::new(Some(folder), None);
            let write = move |blobs: &dyn fanwave_blobs::Source| {
                destination.write(&files, blobs);
                destination.finish().1.map_or(Ok(()), Err)
            };
            run.with_blobs(write).await?;
        }
        let wrote = !names.is_empty();
        self.done.extend(names);
        Ok(wrote)
    }
}

/// `None` for a row that is not part of the run.
fn status_of(row: &Row, folder: &PlanFolder, units: &Units<'_>, is_live: bool) -> Option<&'static str> {
    let unit = units.get(row.id().as_str())?;
    // A deeper folder that was there from the start is under way while any of its rows is.
    let inner: Vec<&str> = row
        .deeper
        .iter()
        .flat_map(|deeper| deeper.rows.iter().filter_map(|row| status_of(row, deeper, units, is_live)))
        .collect();
    let is_done = |&dep: &usize| is_completed(&folder.rows[dep], units);
    Some(match unit.state.as_str() {
        "completed" => "completed",
        state if state == "failed" || inner.contains(&"failed") => "failed",
        state
            if is_live
                && (state == "in-progress" || inner.contains(&"in-progress") || inner.contains(&"completed")) =>
        {
            "in-progress"
        }
        "blocked" if inner.iter().all(|status| *status == "blocked") => "blocked",
        _ if row.deps.iter().all(is_done) => "pending",
        _ => "blocked",
    })
}

fn is_completed(row: &Row, units: &Units<'_>) -> bool {
    units.get(row.id().as_str()).map_or(row.is_completed, |unit| unit.state == "completed")
}

/// Whole, and with the encoding and the permissions that the file has.
fn replace(file: &Path, text: &str) -> anyhow::Result<()> {
    let file = file.canonicalize()?;
    let mut new =
        tempfile::Builder::new().prefix(".fanwave-").tempfile_in(file.parent().context("it has no folder")?)?;
    new.write_all(&text::encode_like(&fs::read(&file)?, text))?;
    new.as_file().set_permissions(file.metadata()?.permissions())?;
    new.as_file().sync_all()?;
    Ok(new.persist(&file).map(drop)?)
}
