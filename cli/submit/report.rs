//! A run's report: gathered from its pages, and printed as JSON or for a person.

use std::fmt::Write;

use fanwave_core::{RunState, UnitState};
use fanwave_plan::Micros;
use fanwave_proto::{digest, v1};
use serde::{Serialize, Serializer};

use super::Orders;
use super::deliver::Written;
use crate::exit::{Exit, is_unreachable};
use crate::lab::{Handle, REDIAL};
use crate::show::progress::{headline, wave_lines};
use crate::show::{action, chain, count, moves, some, standing, table, terminal, usage};
use crate::views::{self, ReportedUnit};

const ACTIONS_SHOWN: usize = 10;
const LOGS_SHOWN: usize = 20;
const TAIL_LINES: usize = 10;
/// A progress display may take this much to draw its last few lines.
const RENDERED_BYTES: usize = 50_000;
const TAIL_BYTES: usize = 2000;

#[derive(Serialize)]
pub struct Report {
    #[serde(skip)]
    pub state: RunState,
    #[serde(flatten)]
    pub summary: v1::RunSummary,
    pub critical_path: v1::Path,
    pub planned_critical_path: v1::Path,
    /// The results that have been written, where this process knows of them.
    #[serde(flatten)]
    pub written: Written,
    #[serde(serialize_with = "by_id")]
    pub units: Vec<ReportedUnit>,
    /// The plan directory of a run that failed, which `run` resumes and `retry` does not.
    #[serde(skip)]
    pub plan_folder: Option<std::path::PathBuf>,
}

fn by_id<S: Serializer>(units: &[ReportedUnit], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(units.iter().map(|unit| (&unit.view.id, &unit.view)))
}

impl Report {
    /// A report with no units and no paths.
    pub fn new(summary: v1::RunSummary) -> Self {
        Self {
            state: views::run_state(&summary),
            summary,
            critical_path: v1::Path::default(),
            planned_critical_path: v1::Path::default(),
            written: Written::default(),
            units: Vec::new(),
            plan_folder: None,
        }
    }

    pub async fn of(run: &Handle, everything: bool) -> anyhow::Result<Self> {
        let mut report = Self::without_logs(run, everything).await?;
        report.fetch_log_tails(run).await?;
        Ok(report)
    }

    pub async fn without_logs(run: &Handle, everything: bool) -> anyhow::Result<Self> {
        let mut pages = run.client().report(v1::ReportRequest { run: Some(run.run()), everything }).await?.into_inner();
        let mut report = Self::new(v1::RunSummary::default());
        while let Some(page) = pages.message().await? {
            report.add_page(page);
        }
        if report.state == RunState::Failed {
            report.plan_folder =
                Orders::load(&run.folder).filter(|orders| orders.is_plan_folder).map(|orders| orders.dir);
        }
        Ok(report)
    }

    /// The page with the summary starts the paths, and later pages add to their units.
    fn add_page(&mut self, page: v1::ReportPage) {
        let critical_path = page.critical_path.unwrap_or_default();
        let planned_path = page.planned_path.unwrap_or_default();
        if let Some(summary) = page.summary {
            self.state = views::run_state(&summary);
            self.summary = summary;
            self.critical_path = critical_path;
            self.planned_critical_path = planned_path;
        } else {
            self.critical_path.units.extend(critical_path.units);
            self.planned_critical_path.units.extend(planned_path.units);
        }
        self.units.extend(page.units.into_iter().map(ReportedUnit::from));
    }

    async fn fetch_log_tails(&mut self, run: &Handle) -> anyhow::Result<()> {
        let units = self.units.iter_mut().map(|unit| &mut unit.view);
        for unit in units.filter(|unit| unit.log.is_some()).take(LOGS_SHOWN) {
            let log = digest::decode(&unit.log.take().unwrap_or_default())?;
            // The log of a `local_only` unit is only on the machine that submitted it.
            unit.log_tail = run.with_blobs(move |blobs| Ok(blobs.bytes(log)?)).await.ok().map(|log| tail(&log));
        }
        Ok(())
    }

    /// Waits for a lab that has gone away.
    pub async fn eventually(run: &Handle, everything: bool) -> anyhow::Result<Self> {
        loop {
            match Self::of(run, everything).await {
                Err(error) if is_unreachable(&error) && run.lab.embedded.is_none() => tokio::time::sleep(REDIAL).await,
                report => return report,
            }
        }
    }

    pub fn exit(&self) -> Exit {
        if matches!(self.state, RunState::Failed | RunState::Cancelled) { Exit::Failed } else { Exit::Done }
    }

    pub fn views(&self) -> impl Iterator<Item = &v1::UnitView> {
        self.units.iter().map(|unit| &unit.view)
    }

    fn in_state(&self, state: UnitState) -> impl Iterator<Item = &v1::UnitView> {
        self.units.iter().filter(move |unit| unit.state == Some(state)).map(|unit| &unit.view)
    }

    /// What `status` prints: the waves and the units, then the summary.
    pub fn status(&self) -> String {
        let row = |unit: &v1::UnitView| {
            let took = unit
                .started
                .map(|started| Micros::from_seconds(unit.ended.unwrap_or(self.summary.seconds) - started).to_string());
            let items = unit.items.as_ref().map(|items| match items.failed {
                0 => format!("{}/{} items", items.completed, items.total),
                failed => format!("{}/{} items, {failed} failed", items.completed, items.total),
            });
            let waits = unit.waiting_for.as_ref().map(|what| match unit.starts_in_seconds {
                Some(time) => format!("starts in about {}, and waits for {what}", Micros::from_seconds(time)),
                None => format!("waits for {what}"),
            });
            let phase = match unit.phase.as_deref() {
                Some("securing") => Some("has ended, and waits for a safe copy".to_owned()),
                Some("building") => Some("building its environment".to_owned()),
                Some("unreachable") => Some("not known, as its worker does not answer".to_owned()),
                _ => None,
            };
            let detail = unit.failure.clone().or(waits).or(items).or(unit.reused.then(|| "reused".to_owned()));
            let details: Vec<String> = detail
                .into_iter()
                .chain(unit.rounds.map(|rounds| format!("round {}", rounds + 1)))
                .chain(unit.model.clone())
                .chain(unit.usage.as_deref().map(usage))
                .chain(phase)
                .chain(moves(&unit.moves))
                .collect();
            [
                unit.wave.to_string(),
                unit.id.clone(),
                unit.state.clone(),
                unit.worker.clone().unwrap_or_default(),
                took.unwrap_or_default(),
                details.join(", "),
            ]
        };
        let mut parts = vec![wave_lines(&self.summary).collect::<Vec<_>>().join("\n")];
        if !self.units.is_empty() {
            parts.push(table(["WAVE", "UNIT", "STATE", "WORKER", "TIME", ""], self.views().map(row)));
        }
        parts.push(self.closing());
        parts.join("\n\n")
    }

    /// What `run` and `watch` end with.
    pub fn closing(&self) -> String {
        let mut text = String::new();
        self.write_closing(&mut text).expect("a string takes any text");
        text
    }

    /// What `each` ends with if items failed. Its one unit has completed all the same.
    pub fn failed_items(&self) -> String {
        let mut text = format!("Run {} ended with failures: {}\n", self.summary.run, headline(&self.summary));
        self.views().try_for_each(|unit| write_failure(&mut text, unit)).expect("a string takes any text");
        text + &format!("`fanwave retry {}` redoes only those.", self.summary.run)
    }

    /// A line for each note, and for where the results went.
    pub fn notes_and_outputs(&self) -> String {
        let mut lines: Vec<String> = self.summary.notes.iter().map(|note| format!("Note: {note}\n")).collect();
        let Written { outputs, branches, replaced, removed } = &self.written;
        let of_files = [
            ("Outputs", outputs),
            ("Replaced, by --overwrite", replaced),
            ("Removed, as results of an earlier run that this one does not make", removed),
        ];
        for (label, paths) in of_files.into_iter().filter(|(_, paths)| !paths.is_empty()) {
            lines.push(format!("{label}: {}\n", some(paths.iter().map(|path| path.display()), paths.len())));
        }
        if !branches.is_empty() {
            lines.push(format!("Branches: {}\n", some(branches.iter().rev(), branches.len())));
        }
        lines.concat()
    }

    fn write_closing(&self, out: &mut String) -> std::fmt::Result {
        let summary = &self.summary;
        let counts = summary.counts.unwrap_or_default();
        writeln!(out, "Run {} {}: {}", summary.run, standing(summary), headline(summary))?;
        if let Some(name) = &summary.name {
            writeln!(out, "Name: {}", name.replace('\n', " "))?;
        }
        let (earlier, latest) = summary.actions.split_at(summary.actions.len().saturating_sub(ACTIONS_SHOWN));
        if !earlier.is_empty() {
            writeln!(
                out,
                "`fanwave status {} --json` has {} before these",
                summary.run,
                count(earlier.len(), "order")
            )?;
        }
        latest.iter().try_for_each(|latest| writeln!(out, "Order: {}", action(latest)))?;
        if summary.will_fail() {
            writeln!(out, "It has failures, and will end as failed once what does not depend on them has run.")?;
        }
        if let Some(why) = &summary.held_up {
            writeln!(out, "Held up: {why}")?;
        }
        if let Some(doubt) = summary.eta_doubt.as_ref().filter(|_| summary.held_up.is_none()) {
            writeln!(out, "Time left: not known, as {}", doubt.detail)?;
        }
        if let Some(limit) = &summary.limit_detail {
            writeln!(out, "Limited by {limit}")?;
        }
        if let Some(earlier) = &summary.retry_of {
            writeln!(out, "Retry of: {earlier}")?;
        }
        self.views().try_for_each(|unit| write_failure(out, unit))?;
        if let Some(more @ 1..) = (counts.failed as usize).checked_sub(self.in_state(UnitState::Failed).count()) {
            writeln!(out, "{} more failed; `fanwave status {} --json` has them all", count(more, "unit"), summary.run)?;
        }
        for (label, state, total) in
            [("Blocked", UnitState::Blocked, counts.blocked), ("Cancelled", UnitState::Cancelled, counts.cancelled)]
        {
            if total > 0 && self.state != RunState::InProgress {
                writeln!(out, "{label}: {}", some(self.in_state(state).map(|unit| &unit.id), total as usize))?;
            }
        }
        let unverified: Vec<_> = self.views().filter(|unit| unit.unverified).map(|unit| &unit.id).collect();
        if !unverified.is_empty() {
            writeln!(out, "Unverified, as nothing judged their `verify`: {}", some(&unverified, unverified.len()))?;
        }
        out.push_str(&self.notes_and_outputs());
        if let Some(moved) = summary.moved.as_ref().filter(|moved| moved.has_any()) {
            writeln!(out, "Moved: {moved}")?;
        }
        if let Some(used) = &summary.usage {
            writeln!(out, "Models: {}", usage(used))?;
        }
        let actual = if self.state == RunState::InProgress { "expected" } else { "actual" };
        for (label, path) in [("planned", &self.planned_critical_path), (actual, &self.critical_path)]
            .into_iter()
            .filter(|(_, path)| path.length > 0)
        {
            let length = path
                .seconds
                .map_or_else(|| count(path.length, "unit"), |seconds| Micros::from_seconds(seconds).to_string());
            writeln!(out, "Critical path, {label}: {} ({length})", chain(&path.units, path.length as usize))?;
        }
        let merged = fanwave_plan::names::branch(&summary.run, None);
        if self.state == RunState::Completed && self.written.branches.contains(&merged) {
            writeln!(out, "`fanwave land {}` merges the result into your branch.", summary.run)?;
        }
        if let Some(folder) = &self.plan_folder {
            writeln!(out, "`fanwave run {}` redoes only what did not complete.", folder.display())?;
        } else if self.state == RunState::Failed && summary.retried_by.is_none() {
            writeln!(out, "`fanwave retry {}` redoes only what did not complete.", summary.run)?;
        }
        Ok(())
    }
}

fn write_failure(out: &mut String, unit: &v1::UnitView) -> std::fmt::Result {
    if let Some((error, kind)) = unit.error.as_ref().zip(unit.failure.as_ref()) {
        let on = unit.worker.as_ref().filter(|_| unit.items.is_none()).map(|worker| format!(" on {worker}"));
        writeln!(out, "Failed: {}{} [{kind}] {error}", unit.id, on.unwrap_or_default())?;
    }
    if let Some(items) = unit.items.as_ref().filter(|items| items.failed > 0) {
        let cause = unit.error.is_none().then(|| format!("; the first: {}", items.first_error));
        writeln!(
            out,
            "Failed items: {}{}",
            some(&items.failed_names, items.failed as usize),
            cause.unwrap_or_default()
        )?;
    }
    unit.log_tail.iter().flat_map(|tail| tail.lines()).try_for_each(|line| writeln!(out, "  | {line}"))
}

fn tail(log: &[u8]) -> String {
    let end = terminal::as_shown(&log[log.len().saturating_sub(RENDERED_BYTES)..]);
    let end = &end[end.ceil_char_boundary(end.len().saturating_sub(TAIL_BYTES))..];
    let lines: Vec<&str> = end.lines().collect();
    lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
}
