//! What TaskVine and Ray share: a network like fanwave's, a time limit, and a driver that runs the same commands.
//!
//! A driver times itself, from its first look at a source to the end of the last unit. Python's start, and a first
//! no-op on each worker, count as the lab's start.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, bail};

use super::Settings;
use super::workload::Workload;
use crate::measure::output;
use crate::network::{COORDINATOR_ADDRESS, Host, Network};

/// Where a peer's coordinator listens.
pub const PORT: u16 = 9000;

/// Starts a peer in the lab, and returns the seconds that the workload takes.
type Run = fn(&PeerLab, &Workload) -> anyhow::Result<f64>;

pub struct Peer<'a> {
    name: &'static str,
    python: Option<&'a Path>,
    run: Run,
    has_failed: bool,
}

impl<'a> Peer<'a> {
    pub fn new(name: &'static str, python: Option<&'a Path>, run: Run) -> Self {
        Self { name, python, run, has_failed: false }
    }

    /// The figure is not a number if the peer was not given or has failed. One that has failed is not tried again.
    pub fn measure(&mut self, settings: &Settings, workload: &Workload) -> f64 {
        let Some(python) = self.python.filter(|_| !self.has_failed) else { return f64::NAN };
        let figure = workload.measure(|| (self.run)(&PeerLab::start(python, settings, workload.workers())?, workload));
        figure.unwrap_or_else(|error| {
            eprintln!("\n{}: {error:#}", self.name);
            self.has_failed = true;
            f64::NAN
        })
    }

    pub fn describe(&self, figure: f64) -> Option<String> {
        let figure = if self.has_failed { "failed or timed out".to_owned() } else { format!("{figure:.2}") };
        self.python.map(|_| format!("{} {figure}", self.name))
    }
}

pub struct PeerLab {
    /// Is first, so that the hosts' processes end before their folder is removed.
    network: Network,
    folder: tempfile::TempDir,
    python: PathBuf,
    limit_seconds: u64,
}

impl PeerLab {
    pub fn start(python: &Path, settings: &Settings, workers: usize) -> anyhow::Result<Self> {
        Ok(Self {
            network: Network::start(workers, settings.link_mbit)?,
            folder: tempfile::tempdir()?,
            // Following its link would lead out of a virtual environment.
            python: std::path::absolute(python)?,
            limit_seconds: settings.peer_seconds,
        })
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn beside_python(&self, program: &str) -> PathBuf {
        self.python.with_file_name(program)
    }

    /// Has the lab's folder as its home and for temporary files, and none of the user's variables but `PATH`.
    pub fn command(&self, host: &Host, program: impl AsRef<OsStr>) -> Command {
        let mut command = host.command(program, self.path());
        command.env_clear().env("HOME", self.path()).env("TMPDIR", self.path());
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
    }

    /// Runs a program to its end or to the time limit, and returns what it printed.
    pub fn output(&self, host: &Host, program: &Path, arguments: &[String]) -> anyhow::Result<String> {
        let start = Instant::now();
        let mut command = self.command(host, "timeout");
        command.arg("--kill-after=5").arg(self.limit_seconds.to_string()).arg(program).args(arguments);
        let printed = output(&mut command);
        if printed.is_err() && start.elapsed().as_secs() >= self.limit_seconds {
            bail!("timed out after {} s; --peer-seconds gives it longer", self.limit_seconds);
        }
        printed
    }

    /// Runs a driver beside the peer's coordinator, and returns the seconds on its last line.
    pub fn drive(&self, driver: &str, workload: &Workload) -> anyhow::Result<f64> {
        std::fs::write(self.path().join("units.json"), serde_json::to_vec(workload.units_without_items())?)?;
        let arguments = [
            format!("{}/{driver}", env!("CARGO_MANIFEST_DIR")),
            "units.json".to_owned(),
            workload.sources().display().to_string(),
            format!("{COORDINATOR_ADDRESS}:{PORT}"),
        ];
        self.seconds_of(&arguments)
    }

    /// The first argument is the driver.
    pub fn seconds_of(&self, arguments: &[String]) -> anyhow::Result<f64> {
        let printed = self.output(self.network.coordinator(), &self.python, arguments)?;
        printed
            .lines()
            .last()
            .and_then(|line| line.parse().ok())
            .with_context(|| format!("{} printed no time", arguments[0]))
    }
}
