//! The arguments of the commands that look at runs and tidy them.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::duration;

#[derive(Args)]
pub struct RunName {
    /// A run's id, the start of one, or `last`
    pub run: String,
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
}
