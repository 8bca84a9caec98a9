//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use fanwave_plan::{Budget, Spend, bytes_from_gb, limits, millicores_from_cores, names};
use fanwave_proto::Role;
use fanwave_worker::{Declared, DeclaredGpu, Hours};

const AFTER_HELP: &str = "\
A ticket comes from --ticket-file, FANWAVE_TICKET or `fanwave login`. With none, runs are embedded:
they use this machine alone, and are kept under FANWAVE_HOME.

Exit status: 0 done; 1 a unit failed or the run was cancelled; 2 bad input or refused; 3 no recipe for a card; 4 lab unreachable; 130 interrupted.";

/// Runs a map of small units of work on a lab of unlike machines.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Read the lab's ticket from this file
    #[arg(long, global = true, value_name = "FILE")]
    pub ticket_file: Option<PathBuf>,
    /// Use this machine, even with a ticket
    #[arg(long, global = true)]
    pub local: bool,
    /// This machine's runners [default: fanwave/fanwave.toml in the user's configuration folder]
    #[arg(long, global = true, value_name = "FILE", env = "FANWAVE_CONFIG")]
    pub config: Option<PathBuf>,
    /// In the JSON of `status` and `run --detach`, list only the first units in each state
    #[arg(long, global = true)]
    pub brief: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Check a plan, and show its waves, shapes and critical path
    Plan(Plan),
    /// Simulate a plan on a lab: where each unit would run, and when all would end
    Forecast(Forecast),
    /// Run a plan
    Run(Run),
    /// Run a command once for each item, and print the outputs in order
    Each(Each),
    /// Have a model write a unit map for a goal
    Decompose(Decompose),
    /// Show a run, or list the runs
    Status { run: Option<String> },
    /// Follow a run to its end, resuming its submitter if that has stopped
    Watch(RunName),
    /// Print a unit's log
    Logs(Logs),
    /// Explain why a unit waits, or where a run's time has gone
    Why(Why),
    /// Serve a live dashboard on this machine's loopback
    Ui {
        /// [default: any free one]
        #[arg(long, default_value_t = 0, hide_default_value = true)]
        port: u16,
    },
    /// Write a run's dashboard as one HTML file, or its attempts for Perfetto
    Report(Report),
    /// Write a run's results, or one output, to a folder
    Fetch(Fetch),
    /// Stop a run
    Cancel(RunName),
    /// Start a new run that redoes only what failed or has changed
    Retry(Retry),
    /// Let an irreversible unit start, or commands that a model wrote
    Approve { run: String, unit: String },
    /// Lay out a unit's inputs, environment and commands here, to run by hand
    Debug(Debug),
    /// Serve a lab
    Coordinator(Coordinator),
    /// Print a new ticket for a worker, a client or a viewer
    Invite(Invite),
    /// Withdraw tickets, and cut their connections
    Revoke(Revoke),
    /// Save a ticket for this user, from standard input, --ticket-file or FANWAVE_TICKET
    Login {
        /// Remove the saved tickets
        #[arg(long)]
        forget: bool,
    },
    /// Join a lab and run its units
    Worker(Worker),
    /// List a lab's workers
    Workers,
    /// Give a machine back to its owner: it starts nothing new
    Drain {
        name: String,
        /// Also move what it is running
        #[arg(long)]
        now: bool,
    },
    /// Let a drained or set-aside worker take work again
    Resume { name: String },
    /// Remove old runs, and the data that only they used
    Gc(Gc),
    /// Print a starter fanwave.toml, which names a machine's agents, endpoints and programs
    Config,
    /// Try each of this machine's runners with one small unit
    Doctor(Doctor),
    /// Serve a coding agent over MCP, on standard input and output
    Mcp,
    /// Print the JSON Schema of a unit map, for editors
    Schema,
    /// Be a run's submitter, in the background
    #[command(hide = true)]
    Attend(RunName),
}

#[derive(Args)]
pub struct RunName {
    /// A run's id, the start of one, or `last`
    pub run: String,
}

#[derive(Args)]
pub struct MapFile {
    /// A unit map, a step plan, a task card, a list of contracts or a plan directory
    pub file: PathBuf,
    /// Apply a reviewer's patch first
    #[arg(long, value_name = "PATCH")]
    pub apply_patch: Option<PathBuf>,
}

#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    pub map: MapFile,
    /// Have a model review the map, and apply its patch
    #[arg(long, conflicts_with = "apply_patch")]
    pub review: bool,
    /// Print only the waves, as JSON: whole steps for a step plan or a card, and otherwise ids
    #[arg(long)]
    pub waves: bool,
    /// Add a step plan's or a card's steps to the recipe store
    #[arg(long, value_name = "NAME")]
    pub save_recipe: Option<String>,
    #[command(flatten)]
    pub models: Models,
}

#[derive(Args)]
pub struct Decompose {
    /// What is to be achieved, in words
    pub goal: String,
    /// Write the map to this new file, and print its table
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    /// Run the map too. Each unit with commands waits for `fanwave approve`
    #[arg(long)]
    pub run: bool,
    /// With --run, have a model review the map if the advisor asks for that
    #[arg(long, requires = "run")]
    pub review: bool,
    /// A file or folder that the map's units may read
    #[arg(long, value_name = "PATH")]
    pub input: Vec<String>,
    /// How often a faulty map is sent back
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(..=10))]
    pub repairs: u8,
    #[command(flatten)]
    pub submit: Submit,
    #[command(flatten)]
    pub models: Models,
    #[command(flatten)]
    pub capacity: Capacity,
}

#[derive(Args)]
pub struct Doctor {
    /// Also try this preset
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Models")]
pub struct Models {
    /// The runner for model units. On this machine claude, codex, gemini and opencode need no configuration
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// The most model calls that the whole run makes. An agent's session is one
    #[arg(long, value_name = "N")]
    pub max_calls: Option<u64>,
    /// Likewise for tokens, in and out
    #[arg(long, value_name = "N")]
    pub max_tokens: Option<u64>,
    /// Likewise for dollars
    #[arg(long, value_name = "N", value_parser = positive)]
    pub max_usd: Option<f64>,
    /// Let local_only units go to models that are not on this machine
    #[arg(long)]
    pub allow_remote_models: bool,
}

impl Models {
    pub fn budget(&self) -> Budget {
        Budget {
            calls: self.max_calls,
            tokens: self.max_tokens,
            nanodollars: self.max_usd.map(Spend::nanodollars_from),
        }
    }
}

#[derive(Args)]
pub struct Forecast {
    #[command(flatten)]
    pub map: MapFile,
    /// A lab as `fanwave workers --json` prints it [default: the live lab, or this machine]
    #[arg(long, value_name = "LAB.json")]
    pub lab: Option<PathBuf>,
    /// The folder that inputs are in [default: the map's]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// The runner for model units
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    #[command(flatten)]
    pub capacity: Capacity,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub map: MapFile,
    /// Say that the map has had the review that the advisor asks for
    #[arg(long)]
    pub reviewed: bool,
    /// Have a model review the map first, and run it with that model's patch
    #[arg(long, conflicts_with_all = ["apply_patch", "reviewed"])]
    pub review: bool,
    #[command(flatten)]
    pub submit: Submit,
    #[command(flatten)]
    pub reads: Reads,
    #[command(flatten)]
    pub models: Models,
    #[command(flatten)]
    pub capacity: Capacity,
}

#[derive(Args, Clone, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Reads {
    /// The repository that writers work on [default: the one that holds --dir]
    #[arg(long, value_name = "DIR")]
    pub repo: Option<PathBuf>,
    /// A dotfile or dot folder that model units may be sent
    #[arg(long, value_name = "PATH")]
    pub include: Vec<String>,
    /// An input of a model unit's that is words for its brief, and no file
    #[arg(long, value_name = "INPUT", allow_hyphen_values = true)]
    pub describe: Vec<String>,
}

#[derive(Args, Default)]
pub struct Submit {
    /// Where results are written [default: fanwave-out/RUN]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replace results that are already there
    #[arg(long)]
    pub overwrite: bool,
    /// The folder that inputs are in [default: the map's]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// Return once the run has been accepted
    #[arg(long)]
    pub detach: bool,
    /// Runs with a higher number go first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub priority: Option<i32>,
    /// Approve a unit in advance
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    pub approve: Vec<String>,
    /// Queue units that no known worker could run, where they would be refused
    #[arg(long)]
    pub wait_for_workers: bool,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "This machine's capacity, where it is not to be measured")]
pub struct Capacity {
    /// Cores
    #[arg(long, value_name = "N", value_parser = positive)]
    pub cpu: Option<f64>,
    #[arg(long, value_name = "N", value_parser = positive)]
    pub ram_gb: Option<f64>,
    #[arg(long, value_name = "N", value_parser = positive)]
    pub disk_gb: Option<f64>,
    /// A GPU; give it once for each
    #[arg(long, value_name = "NAME:VRAM_GB")]
    pub gpu: Vec<DeclaredGpu>,
    /// Something that units may ask for in needs.capabilities
    #[arg(long, value_name = "NAME", value_parser = id)]
    pub capability: Vec<String>,
}

impl Capacity {
    pub fn declared(&self) -> Declared {
        Declared {
            millicores: self.cpu.map(millicores_from_cores),
            ram_bytes: self.ram_gb.map(bytes_from_gb),
            disk_bytes: self.disk_gb.map(bytes_from_gb),
            gpus: self.gpu.clone(),
        }
    }
}

#[derive(Args)]
pub struct Each {
    #[command(flatten)]
    pub items: EachItems,
    /// A file or folder that the command reads
    #[arg(long, value_name = "PATH")]
    pub input: Vec<String>,
    /// A folder that the command writes into; all items' files arrive in it
    #[arg(long, value_name = "DIR")]
    pub output: Option<String>,
    /// Items for each process; `{item}` then gives one argument for each
    #[arg(long, value_name = "N")]
    pub batch: Option<u64>,
    #[arg(long, value_name = "N")]
    pub retries: Option<u64>,
    #[arg(long, value_name = "N", value_parser = positive)]
    pub timeout_minutes: Option<f64>,
    /// Exit 0 even if this many items fail
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub allow_failures: u64,
    /// Stop once this many items have failed
    #[arg(long, value_name = "N")]
    pub max_failures: Option<u64>,
    #[command(flatten)]
    pub submit: Submit,
    #[command(flatten)]
    pub needs: EachNeeds,
    /// The program and its arguments, in which `{item}` is replaced
    #[arg(last = true, required = true, value_name = "CMD")]
    pub command: Vec<String>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct EachItems {
    /// The files that match; each task is sent its own
    #[arg(long, value_name = "PATTERN")]
    pub glob: Option<String>,
    /// The lines of a file, or of standard input for `-`
    #[arg(long, value_name = "FILE")]
    pub lines: Option<PathBuf>,
    /// Whole numbers, both ends included
    #[arg(long, value_name = "FIRST-LAST", value_parser = range, allow_hyphen_values = true)]
    pub range: Option<(i64, i64)>,
}

#[derive(Args)]
#[command(next_help_heading = "What each task needs")]
pub struct EachNeeds {
    #[arg(long, value_name = "N", value_parser = positive)]
    pub cpu: Option<f64>,
    #[arg(long, value_name = "N", value_parser = positive)]
    pub ram_gb: Option<f64>,
    #[arg(long, value_name = "N", value_parser = positive)]
    pub disk_gb: Option<f64>,
    #[arg(long, value_name = "N", value_parser = positive)]
    pub minutes: Option<f64>,
    /// One whole GPU
    #[arg(long)]
    pub gpu: bool,
    #[arg(long, value_name = "N")]
    pub gpus: Option<u64>,
    #[arg(long, value_name = "N", value_parser = positive)]
    pub vram_gb: Option<f64>,
    #[arg(long, value_name = "NAME", value_parser = id)]
    pub capability: Vec<String>,
    /// Prefer the largest worker
    #[arg(long)]
    pub scale_up: bool,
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
    /// An output's name or a unit's id [default: the outputs that no unit reads]
    pub name: Option<String>,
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
pub struct Retry {
    pub run: String,
    /// An edited map to run in place of the original
    #[arg(long, value_name = "FILE")]
    pub map: Option<PathBuf>,
    /// Run this unit again even though it completed
    #[arg(long, value_name = "UNIT", allow_hyphen_values = true)]
    pub redo: Vec<String>,
    #[command(flatten)]
    pub submit: Submit,
    #[command(flatten)]
    pub reads: Reads,
    #[command(flatten)]
    pub models: Models,
    #[command(flatten)]
    pub capacity: Capacity,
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
pub struct State {
    /// The coordinator's state folder
    #[arg(long, value_name = "DIR")]
    pub state: PathBuf,
}

#[derive(Args)]
pub struct Coordinator {
    #[command(flatten)]
    pub state: State,
    /// The address to serve on, such as 0.0.0.0:7420
    #[arg(long, value_name = "ADDR")]
    pub listen: String,
    /// The address that tickets carry [default: --listen, with this machine's name for 0.0.0.0]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub advertise: Option<String>,
    /// How long a silent worker keeps its units before they move
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = lease)]
    pub lease: Duration,
    /// Serve Prometheus metrics here, over plain HTTP and to anyone
    #[arg(long, value_name = "ADDR")]
    pub metrics: Option<String>,
}

#[derive(Args)]
pub struct Invite {
    /// worker, client or viewer
    #[arg(value_parser = |role: &str| role.parse::<Role>().map_err(|_| "expected worker, client or viewer"))]
    pub role: Role,
    #[command(flatten)]
    pub state: State,
}

#[derive(Args)]
pub struct Revoke {
    /// The id that `invite` printed, or a role for all of its tickets [default: the ticket in
    /// --ticket-file or FANWAVE_TICKET]
    pub which: Option<String>,
    /// Only list the tickets
    #[arg(long, conflicts_with = "which")]
    pub list: bool,
    #[command(flatten)]
    pub state: State,
}

#[derive(Args)]
pub struct Worker {
    /// The worker's own folder [default: under FANWAVE_HOME]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// [default: this machine's name]
    #[arg(long, value_parser = id)]
    pub name: Option<String>,
    /// When it takes work, in local time, such as "mon-fri 18:00-08:00, sat-sun"
    #[arg(long, value_name = "SPEC")]
    pub hours: Option<Hours>,
    /// A variable of the worker's own that units get too
    #[arg(long, value_name = "NAME")]
    pub pass_env: Vec<String>,
    /// The most that its cache of inputs holds
    #[arg(long, value_name = "N", default_value_t = DEFAULT_CACHE_GB, value_parser = positive)]
    pub cache_gb: f64,
    #[command(flatten)]
    pub capacity: Capacity,
}

pub const DEFAULT_CACHE_GB: f64 = 20.0;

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

fn positive(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|number| *number > 0.0 && *number <= limits::AMOUNT)
        .ok_or_else(|| "expected a number above 0".to_owned())
}

fn id(text: &str) -> Result<String, &'static str> {
    names::is_id(text).then(|| text.to_owned()).ok_or("expected letters, digits, `_`, `.` and `-`")
}

fn range(text: &str) -> Result<(i64, i64), &'static str> {
    let cut = text.char_indices().skip(1).find(|(_, character)| *character == '-').map(|(at, _)| at);
    cut.and_then(|cut| text[..cut].parse().ok().zip(text[cut + 1..].parse().ok()))
        .ok_or("expected two whole numbers, such as 1-600")
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    let is_valid = text.len() <= 260
        && text.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    is_valid.then(|| text.to_owned()).ok_or("expected HOST:PORT")
}

fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|error| error.to_string())
}

fn lease(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|lease| lease.as_secs() >= 2).ok_or_else(|| "a lease is at least 2s".to_owned())
}
