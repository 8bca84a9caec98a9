//! Updating a plan directory while it runs: its result files, its deeper folders and its Status cells.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use fanwave_core::{RunState, UnitState};
use fanwave_plan::{PlanFolder, Row};
use fanwave_proto::v1;

use super::deliver::{self, Author, Destination, Overwrite, ResultFolder};
use super::{Orders, Report};
use crate::exit::is_unreachable;
use crate::lab::Handle;
use crate::repository::{Milestone, Repository, RowName};
use crate::views::ReportedUnit;
use crate::{map_file, text_file};

const POLL_EVERY: Duration = Duration::from_millis(100);

/// For a plan directory whose rows are all completed: the branch with their work, if the checkout lacks it.
pub fn branch_of_finished_plan(dir: &Path, repo: Option<&Path>) -> anyhow::Result<Option<String>> {
    let dir = dir.canonicalize()?;
    let Some(repository) = Repository::around(repo.unwrap_or(&dir))? else { return Ok(None) };
    let work = repository.unmerged_work(&dir, &map_file::read_folder(&dir)?)?;
    if work.is_empty() { Ok(None) } else { repository.branch_with(&work).map(Some) }
}

pub struct PlanFolderWriter {
    dir: PathBuf,
    /// The repository, and the commit that the run started from.
    start: Option<(PathBuf, String)>,
    /// The paths that have been written.
    written: HashSet<String>,
    _lock: File,
}

type Units<'a> = HashMap<&'a str, &'a ReportedUnit>;

impl PlanFolderWriter {
    /// Fails if another run is writing to the directory.
    pub fn lock(orders: &Orders) -> anyhow::Result<Self> {
        let dir = &orders.dir;
        let lock = File::open(dir)?;
        if lock.try_lock().is_err() {
            bail!("another run is working on {}; `fanwave status` lists the runs", dir.display());
        }
        let start = orders.repository.clone().zip(orders.base.clone());
        Ok(Self { dir: dir.into(), start, written: HashSet::new(), _lock: lock })
    }

    /// Updates the directory until the run has ended. An update can fail for a passing reason, such as
    /// a readme that is being edited, so only a failure of the last one is returned.
    pub async fn follow(&mut self, run: Handle) -> anyhow::Result<()> {
        let mut shown = Vec::new();
        loop {
            let report = Report::eventually(&run, true).await?;
            let has_ended = report.state != RunState::InProgress;
            if report.units != shown || has_ended {
                match self.update(&run, &report).await {
                    Err(error) if is_unreachable(&error) => {}
                    updated if has_ended => return updated,
                    Ok(()) => shown = report.units,
                    Err(_) => {}
                }
            }
            tokio::time::sleep(POLL_EVERY).await;
        }
    }

    /// Records a row's commits first, then writes its files, and changes its Status cell last, so that
    /// the cell never claims work that a crash has lost.
    async fn update(&mut self, run: &Handle, report: &Report) -> anyhow::Result<()> {
        let units: Units<'_> = report.units.iter().map(|unit| (unit.view.id.as_str(), unit)).collect();
        while self.write_files(run, &units).await? {}
        let is_live = report.state == RunState::InProgress;
        for folder in map_file::read_folder(&self.dir)?.with_deeper().into_iter().rev() {
            if let Some(text) = folder.with_statuses(|row| status_of(row, folder, &units, is_live).map(Into::into)) {
                let readme = self.dir.join(&folder.readme);
                text_file::replace(&readme, &text).with_context(|| format!("cannot write {}", readme.display()))?;
            }
        }
        Ok(())
    }

    /// Returns whether it wrote anything. A new deeper folder has rows of its own, so the caller then
    /// calls it again. Every path comes from the directory's tables, and none from the lab.
    async fn write_files(&mut self, run: &Handle, units: &Units<'_>) -> anyhow::Result<bool> {
        let plan = map_file::read_folder(&self.dir)?;
        let mut folders = Vec::new();
        let mut results = Vec::new();
        for row in plan.with_deeper().into_iter().flat_map(|folder| &folder.rows) {
            let Some(ReportedUnit { state, view: unit }) = units.get(row.id().as_str()) else { continue };
            if let Some(folder) = unit.plan_folder.as_deref()
                && row.deeper.is_none()
                && !self.written.contains(row.path.as_str())
            {
                self.record(run, row, Milestone::Decomposed, unit.changes_before_sub_plan.as_deref()).await?;
                folders.push(v1::Output { name: row.path.to_string(), ..folder.clone() });
            }
            if *state == Some(UnitState::Completed) && !self.written.contains(row.result().as_str()) {
                let branch = unit.results.iter().find(|result| result.is_branch);
                self.record(run, row, Milestone::Completed, branch).await?;
                let (listed, _) = deliver::list(run, &row.result()).await?;
                let result = listed.into_iter().next().context("the lab lists no result")?;
                results.push(v1::Output { name: row.result().into(), is_branch: false, ..result });
            }
        }
        let names: Vec<String> = folders.iter().chain(&results).map(|output| output.name.clone()).collect();
        self.write(run, folders, Overwrite::None).await?;
        self.write(run, results, Overwrite::Any).await?;
        let wrote = !names.is_empty();
        self.written.extend(names);
        Ok(wrote)
    }

    async fn write(&self, run: &Handle, outputs: Vec<v1::Output>, overwrite: Overwrite) -> anyhow::Result<()> {
        let history = deliver::History::unsaved(&self.dir);
        let folder = ResultFolder::new(history, Author::unknown(run.id()), overwrite, None);
        let mut destination = Destination::new(Some(folder), None);
        let write = move |blobs: &dyn fanwave_blobs::Source| {
            destination.write(&outputs, blobs);
            let (_, error) = destination.finish();
            error.map_or(Ok(()), Err)
        };
        run.with_blobs(write).await
    }

    async fn record(
        &self,
        run: &Handle,
        row: &Row,
        milestone: Milestone,
        changes: Option<&v1::Output>,
    ) -> anyhow::Result<()> {
        let Some((root, start)) = self.start.clone() else { return Ok(()) };
        let Some(changes) = changes.cloned() else { return Ok(()) };
        let dir = self.dir.clone();
        let name = RowName::of(&dir, row);
        let recorded = run.with_blobs(move |blobs| {
            let mut bundle = tempfile::NamedTempFile::new()?;
            deliver::copy_whole(&changes, blobs, bundle.as_file_mut())?;
            Repository::at(&root)?.record(&dir, &name, milestone, &start, bundle.path())
        });
        recorded.await.with_context(|| format!("cannot keep the commits of {}", row.path))
    }
}

/// `None` for a row that is not part of the run.
fn status_of(row: &Row, folder: &PlanFolder, units: &Units<'_>, is_live: bool) -> Option<UnitState> {
    use UnitState::{Blocked, Completed, Failed, InProgress, Pending};

    let own = units.get(row.id().as_str())?.state;
    let inner: Vec<UnitState> = match &row.deeper {
        Some(deeper) => deeper.rows.iter().filter_map(|row| status_of(row, deeper, units, is_live)).collect(),
        None => Vec::new(),
    };
    // A deeper folder that was there from the start is under way as soon as any of its rows is.
    let has_started = own == Some(InProgress) || inner.contains(&InProgress) || inner.contains(&Completed);
    Some(if own == Some(Completed) {
        Completed
    } else if own == Some(Failed) || inner.contains(&Failed) {
        Failed
    } else if is_live && has_started {
        InProgress
    } else if own == Some(Blocked) && inner.iter().all(|&status| status == Blocked) {
        Blocked
    } else if row.deps.iter().all(|&dep| is_completed(&folder.rows[dep], units)) {
        Pending
    } else {
        Blocked
    })
}

fn is_completed(row: &Row, units: &Units<'_>) -> bool {
    units.get(row.id().as_str()).map_or(row.is_completed, |unit| unit.state == Some(UnitState::Completed))
}
