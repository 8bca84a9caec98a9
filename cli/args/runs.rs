//! The arguments of the commands that look at runs and tidy them.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use fanwave_coordinator::listing::HELD;
use jiff::Timestamp;

use super::{RUNS_LISTED, duration};

#[derive(Args)]
pub struct RunName {
    /// A run's id, the start of one, or `last`
    pub run: String,
}

#[derive(Args)]
pub struct Status {
    #[arg(conflicts_with_all = ["name", "user", "state", "since"])]
    pub run: Option<String>,
    /// List the runs that have this in their name or their map's
    #[arg(long, value_name = "TEXT")]
    pub name: Option<String>,
    /// List this user's runs
    #[arg(long)]
    pub user: Option<String>,
    /// List the runs in this state
    #[arg(long, ignore_case = true, value_parser = ["in-progress", HELD, "completed", "failed", "cancelled"])]
    pub state: Option<String>,
    /// List the runs submitted since then: 2h, 3days, 2026-03-01 or "2026-03-01 14:00"
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub since: Option<Timestamp>,
    /// How many of the newest runs to list. Older ones that are live are listed too
    #[arg(long, value_name = "N", default_value_t = RUNS_LISTED, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub limit: u32,
    /// In the JSON, list only the first units in each state
    #[arg(long)]
    pub brief: bool,
}

/// A time with no offset is in this machine's zone.
fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = duration(text).ok().and_then(|ago| Timestamp::now().saturating_sub(ago).ok());
    let local = || text.parse::<jiff::civil::DateTime>().ok()?.to_zoned_datetime(jiff::tz::TimeZone::system()).ok();
    let moment = ago.or_else(|| text.parse().ok()).or_else(|| Some(local()?.timestamp()));
    moment.ok_or("expected a span such as 2h or 3days, or a date such as 2026-03-01")
}

/// `UNIT`, or `UNIT[7]` for one of its items.
#[derive(Clone, Default)]
pub struct TaskName {
    pub unit: String,
    pub item: Option<u32>,
}

fn task_name(text: &str) -> Result<TaskName, String> {
    let Some((unit, item)) = text.strip_suffix(']').and_then(|rest| rest.split_once('[')) else {
        return Ok(TaskName { unit: text.into(), item: None });
    };
    Ok(TaskName { unit: unit.into(), item: Some(item.parse().map_err(|_| "an item is named by its index, from 0")?) })
}

#[derive(Args)]
pub struct Logs {
    pub run: String,
    /// A unit, or UNIT[7] for one of its items
    #[arg(value_parser = task_name)]
    pub unit: TaskName,
    /// Keep printing until the unit has ended
    #[arg(short, long)]
    pub follow: bool,
    /// The log of an earlier attempt, counted from 1
    #[arg(long, value_name = "N", conflicts_with = "follow")]
    pub attempt: Option<u32>,
}

#[derive(Args)]
pub struct Items {
    pub run: String,
    pub unit: String,
    /// Only those that have failed
    #[arg(long)]
    pub failed: bool,
    /// Lowest first, or with a minus before the name highest first. `seconds` and `cost` work too
    #[arg(long, value_name = "METRIC", allow_hyphen_values = true)]
    pub sort: Option<String>,
    /// Print CSV, with a column for each field and metric
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
}

#[derive(Args)]
pub struct Cancel {
    pub run: String,
    /// UNIT[7] stops only that item, and its unit goes on without it
    #[arg(value_parser = task_name)]
    pub item: Option<TaskName>,
}

#[derive(Args)]
pub struct Why {
    pub run: String,
    /// A unit, or UNIT[7] for one of its items
    #[arg(value_parser = task_name)]
    pub unit: Option<TaskName>,
    #[arg(long, value_name = "N", conflicts_with = "unit")]
    pub wave: Option<u32>,
}

#[derive(Args)]
pub struct Fetch {
    pub run: String,
    /// An output's name, a path inside an output, or a unit's id [default: the outputs that no unit reads]
    pub name: Option<String>,
    /// Also what an unfinished unit has made: its finished items' files, or what its model has left
    #[arg(long)]
    pub partial: bool,
    /// Print the run's map as it was submitted, or with --out write it there as map.json
    #[arg(long, conflicts_with_all = ["name", "partial", "repo"])]
    pub map: bool,
    /// Where to write, or `-` for standard output [default: fanwave-out/RUN]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replace different files that are already there
    #[arg(long)]
    pub overwrite: bool,
    /// The repository that branches go to [default: the one that was submitted, or this folder's]
    #[arg(long, value_name = "DIR")]
    pub repo: Option<PathBuf>,
}

#[derive(Args)]
pub struct Land {
    pub run: String,
    /// Make one commit of it all, in your name
    #[arg(long)]
    pub squash: bool,
    /// [default: the repository that was submitted, or this folder's]
    #[arg(long, value_name = "DIR")]
    pub repo: Option<PathBuf>,
}

#[derive(Args)]
pub struct Report {
    pub run: String,
    #[arg(long, value_enum, ignore_case = true, default_value_t = ReportFormat::Html)]
    pub format: ReportFormat,
    /// The file, or `-` for standard output [default: fanwave-RUN.html or fanwave-RUN.json]
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Replace a file that is already there
    #[arg(long)]
    pub overwrite: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ReportFormat {
    Html,
    Perfetto,
}

#[derive(Args)]
pub struct Debug {
    pub run: String,
    /// A unit, or UNIT[7] for one of its items
    #[arg(value_parser = task_name)]
    pub unit: TaskName,
    /// A new folder to lay it out in [default: fanwave-out/RUN-debug-UNIT]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

#[derive(Args)]
pub struct Gc {
    /// Only say what would go
    #[arg(long)]
    pub dry_run: bool,
    /// Keep runs and cached results that are newer than this
    #[arg(long, value_name = "TIME", default_value = "7days", value_parser = duration)]
    pub older_than: Duration,
    /// Also remove runs whose results nobody has fetched
    #[arg(long)]
    pub unfetched: bool,
    /// Also have each worker give up the cached inputs and environments that it is not using
    #[arg(long)]
    pub workers: bool,
}
