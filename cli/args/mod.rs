//! The command line.

mod lab;
mod plans;
mod runs;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use fanwave_plan::{limits, names};

pub use lab::*;
pub use plans::*;
pub use runs::*;

pub const RUNS_LISTED: u32 = 30;

const AFTER_HELP: &str = "\
A ticket comes from --ticket-file, FANWAVE_TICKET or `fanwave login`. With none, runs are embedded:
they use this machine alone, and are kept under FANWAVE_HOME.

Exit status: 0 done; 1 a unit failed, the run was cancelled or a file was in a result's way; 2 bad input or refused; 3 no recipe for a card; 4 lab unreachable; 130 interrupted.";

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
    /// This machine's runners and pools [default: fanwave/fanwave.toml in the user's configuration folder]
    #[arg(long, global = true, value_name = "FILE", env = "FANWAVE_CONFIG")]
    pub config: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a short map to start from
    Init(Init),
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
    Status(Status),
    /// Follow a run to its end, resuming its submitter if that has stopped
    Watch(RunName),
    /// Print a unit's log
    Logs(Logs),
    /// Print what a writer has changed, also while it works
    Diff { run: String, unit: String },
    /// List a unit's items, each with its state, its metrics and its result
    Items(Items),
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
    /// Stop a run, or one item
    Cancel(Cancel),
    /// Start nothing more of a run until it is released
    Hold {
        run: String,
        /// Also stop what is running, at no cost in retries. What must not start twice goes on
        #[arg(long)]
        now: bool,
    },
    /// Let a held run go on
    Release(RunName),
    /// Change a live run's priority. Runs with a higher number go first
    Priority {
        run: String,
        #[arg(allow_negative_numbers = true)]
        priority: i32,
    },
    /// Keep a run from `gc` and `rm`
    Pin(RunName),
    /// Undo `pin`
    Unpin(RunName),
    /// Remove a run that has ended, and the data that only it used
    Rm(RunName),
    /// Start a new run that redoes only what failed or has changed
    Retry(Retry),
    /// Let an irreversible unit start, or commands that a model wrote
    Approve { run: String, unit: String },
    /// Let a unit go on whose agent has asked a question
    Answer {
        run: String,
        unit: String,
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Merge a run's result into the current branch, and remove the run's branches
    Land(Land),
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
        /// Return once it runs nothing, and its outputs are safe elsewhere
        #[arg(long)]
        wait: bool,
    },
    /// Let a drained or set-aside worker take work again
    Resume { name: String },
    /// Remove old runs, and the data that only they used
    Gc(Gc),
    /// Show how much of the store each run takes
    Du {
        /// How many of the largest runs to list. The JSON has all
        #[arg(long, value_name = "N", default_value_t = RUNS_LISTED)]
        limit: u32,
    },
    /// Print a starter fanwave.toml, which names a machine's agents, endpoints and programs
    Config,
    /// Check the ticket, the lab, this machine and its runners, and say how to mend what is wrong
    Doctor(Doctor),
    /// Serve a coding agent over MCP, on standard input and output
    Mcp,
    /// Print the JSON Schema of a unit map, for editors
    Schema,
    /// Print a script that completes commands in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Write the manual pages into a folder
    Man { folder: PathBuf },
    /// Be a run's submitter, in the background
    #[command(hide = true)]
    Attend(RunName),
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

fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|error| error.to_string())
}
