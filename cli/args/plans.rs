//! The arguments of the commands that check and start plans.

use std::path::PathBuf;

use clap::Args;
use fanwave_plan::{Budget, Numbers, Spend};

use super::{Capacity, id, positive};

#[derive(Args)]
pub struct MapFile {
    /// A unit map, a step plan, a task card, a list of contracts or a plan directory. - is standard input
    pub file: PathBuf,
    /// Apply a reviewer's patch first
    #[arg(long, value_name = "PATCH")]
    pub apply_patch: Option<PathBuf>,
    /// Give one of the map's vars another value
    #[arg(long, value_name = "NAME=VALUE")]
    pub set: Vec<fanwave_plan::Assignment>,
}

#[derive(Args)]
pub struct Init {
    pub kind: Starter,
    /// A file that does not exist yet, or - for standard output
    #[arg(default_value = "map.yaml")]
    pub file: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Starter {
    Render,
    Pipeline,
    Sweep,
    Agent,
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
    /// Print only what an agent would be told for this unit
    #[arg(long, value_name = "UNIT", conflicts_with_all = ["waves", "json"], allow_hyphen_values = true)]
    pub brief: Option<String>,
    /// With --brief, the repository that writers work on [default: the one that holds the map]
    #[arg(long, value_name = "DIR", requires = "brief")]
    pub repo: Option<PathBuf>,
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
    /// Open the map in $VISUAL or $EDITOR before it is saved or run
    #[arg(long)]
    pub edit: bool,
    /// Show the model nothing of the git repository that holds --dir
    #[arg(long)]
    pub no_repo: bool,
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

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Models")]
pub struct Models {
    /// The only runner that the run uses. On this machine claude, codex, gemini and opencode need no configuration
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
            wait_micros: None,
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
    /// The speed of each worker's link, over which sources come
    #[arg(long, value_name = "N", default_value_t = 1000.0, value_parser = positive)]
    pub link_mbit: f64,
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
    /// What to call the run in lists
    #[arg(long, value_name = "TEXT", value_parser = run_name)]
    pub name: Option<String>,
    /// A shell command to run here once the run has ended and its results are written. It gets FANWAVE_RUN, FANWAVE_NAME and FANWAVE_STATE
    #[arg(long, value_name = "COMMAND")]
    pub on_end: Option<String>,
    /// Where results are written [default: fanwave-out/RUN]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replace files that are in the way of the run's own, and no others
    #[arg(long)]
    pub overwrite: bool,
    /// The folder that inputs are in [default: the map's]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// Return once the run has been accepted
    #[arg(long)]
    pub detach: bool,
    /// With --detach and --json, list only the first units in each state
    #[arg(long)]
    pub brief: bool,
    /// Runs with a higher number go first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub priority: Option<i32>,
    /// Try only the first N items of each unit; `fanwave retry` then does the rest
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: Option<u32>,
    /// Approve a unit in advance
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    pub approve: Vec<String>,
    /// Queue units that no known worker could run, where they would be refused
    #[arg(long)]
    pub wait_for_workers: bool,
    /// Confine every unit, as an agent is. One that writes `paths` in place then waits for approval
    #[arg(long)]
    pub confine: bool,
    /// A variable that units on this machine get though it holds a runner's key, or they have an image
    #[arg(long, value_name = "NAME")]
    pub pass_env: Vec<String>,
}

#[derive(Args)]
pub struct Each {
    #[command(flatten)]
    pub items: EachItems,
    /// A file or folder that the command reads
    #[arg(long, value_name = "PATH")]
    pub input: Vec<String>,
    /// A field of --csv or --jsonl that names a file, which goes to that row's task
    #[arg(long, value_name = "FIELD", conflicts_with_all = ["glob", "lines", "range"])]
    pub files: Vec<String>,
    /// A folder that the command writes into; all items' files arrive in it [default: whatever it creates or changes goes to --out]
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
    #[command(flatten)]
    pub environment: EachEnvironment,
    /// The program and its arguments, in which `{item}` or `{}` is replaced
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
    /// Whole numbers, both ends included: 1-600, or with padding and a step 0001-0009,0020-0600x10
    #[arg(long, value_name = "FIRST-LAST", allow_hyphen_values = true)]
    pub range: Option<Numbers>,
    /// The rows of a CSV file with a header; `{item.FIELD}` gives a cell
    #[arg(long, value_name = "FILE")]
    pub csv: Option<String>,
    /// The rows of a file with a JSON object on each line
    #[arg(long, value_name = "FILE")]
    pub jsonl: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "What the command runs with", group = clap::ArgGroup::new("method").args(["python", "setup", "image"]))]
pub struct EachEnvironment {
    /// A requirements file, or a pyproject.toml with its uv.lock, that uv installs on each worker
    #[arg(long, value_name = "FILE")]
    pub python: Option<String>,
    /// A shell command that fills $FANWAVE_ENV, once on each worker
    #[arg(long, value_name = "COMMAND")]
    pub setup: Option<String>,
    /// A container image
    #[arg(long, value_name = "REFERENCE")]
    pub image: Option<String>,
    /// Another file or folder that --python or --setup reads
    #[arg(long, value_name = "PATH", requires = "method", conflicts_with = "image")]
    pub setup_file: Vec<String>,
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

#[derive(Args)]
pub struct Retry {
    pub run: String,
    /// An edited map to run in place of the original
    #[arg(long, value_name = "FILE")]
    pub map: Option<PathBuf>,
    /// With --map, give one of its vars another value. The others keep those that they were given
    #[arg(long, value_name = "NAME=VALUE", requires = "map")]
    pub set: Vec<fanwave_plan::Assignment>,
    /// Run this unit again even though it completed
    #[arg(long, value_name = "UNIT", allow_hyphen_values = true)]
    pub redo: Vec<String>,
    /// With --redo, only these of its items, by value: 5-9,20 or raw/a.png or FIELD=VALUE
    #[arg(long, value_name = "ITEMS", requires = "redo", allow_hyphen_values = true)]
    pub items: Vec<String>,
    /// For the dashboard: a second press gives the same retry, and results go where the earlier run's did
    #[arg(long, hide = true)]
    pub as_button: bool,
    #[command(flatten)]
    pub submit: Submit,
    #[command(flatten)]
    pub reads: Reads,
    #[command(flatten)]
    pub models: Models,
    #[command(flatten)]
    pub capacity: Capacity,
}

fn run_name(text: &str) -> Result<String, String> {
    fanwave_plan::names::check_run_name(text).map(|()| text.to_owned())
}
