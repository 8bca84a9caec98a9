//! A fanwave lab with its defaults, in a scratch folder.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use fanwave_proto::WorkerState;
use serde_json::{Value, json};

use crate::Options;
use crate::measure::{Process, output, until};

pub struct Lab {
    pub workers: Vec<Process>,
    pub coordinator: Option<Process>,
    program: PathBuf,
    ticket: String,
    folder: tempfile::TempDir,
}

/// Workers as `fanwave workers --json` describes them.
pub fn two_cpu_workers(count: usize) -> Vec<Value> {
    (0..count).map(|n| json!({"name": format!("w{n}"), "cpu": 2})).collect()
}

impl Lab {
    /// With no coordinator, so that runs are embedded.
    pub fn embedded(options: &Options) -> anyhow::Result<Self> {
        let (program, folder) = (options.fanwave.canonicalize()?, tempfile::tempdir()?);
        Ok(Self { workers: Vec::new(), coordinator: None, program, ticket: String::new(), folder })
    }

    pub fn start(options: &Options, workers: &[Value]) -> anyhow::Result<Self> {
        let mut lab = Self::embedded(options)?;
        lab.restart_coordinator()?;
        let ticket = lab.invite("worker")?;
        lab.ticket = lab.invite("client")?;
        for worker in workers {
            let mut command =
                lab.command(&format!("worker --state {0} --name {0}", worker["name"].as_str().unwrap_or_default()));
            for (flag, key) in [("--cpu", "cpu"), ("--ram-gb", "ram_gb"), ("--disk-gb", "disk_gb")]
                .into_iter()
                .filter(|(_, key)| worker[key].is_number())
            {
                command.arg(flag).arg(worker[key].to_string());
            }
            command.args(
                worker["gpus"].as_array().into_iter().flatten().map(|gpu| format!("--gpu=gpu:{}", gpu["vram_gb"])),
            );
            lab.workers.push(Process::start(command.env("FANWAVE_TICKET", &ticket))?);
        }
        lab.await_workers(workers.len())?;
        Ok(lab)
    }

    pub fn restart_coordinator(&mut self) -> anyhow::Result<()> {
        self.coordinator = None;
        self.coordinator = Some(Process::start(&mut self.command("coordinator --state lab --listen 127.0.0.1:0"))?);
        Ok(())
    }

    pub fn coordinator_peak_megabytes(&self) -> anyhow::Result<f64> {
        self.coordinator
            .as_ref()
            .and_then(|coordinator| coordinator.megabytes("VmHWM"))
            .context("the coordinator has ended")
    }

    pub fn invite(&self, role: &str) -> anyhow::Result<String> {
        output(&mut self.command(&format!("invite {role} --state lab")))
    }

    pub fn await_workers(&self, count: usize) -> anyhow::Result<()> {
        until(|| self.online_workers().is_ok_and(|online| online == count))
    }

    fn online_workers(&self) -> anyhow::Result<usize> {
        let listed = self.json("workers")?;
        let workers = listed["workers"].as_array().context("no workers are listed")?;
        let states = workers.iter().filter_map(|worker| worker["state"].as_str()?.parse::<WorkerState>().ok());
        Ok(states.filter(|&state| state == WorkerState::Online).count())
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write_map(&self, name: &str, units: impl IntoIterator<Item = Value>) -> anyhow::Result<()> {
        let units: Vec<String> = units.into_iter().map(|unit| unit.to_string()).collect();
        Ok(std::fs::write(self.path().join(name), format!("{{\"units\":[\n{}\n]}}", units.join(",\n")))?)
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args(line.split(' '))
            .current_dir(self.path())
            .env("FANWAVE_HOME", self.path().join("home"))
            .env("FANWAVE_TICKET", &self.ticket);
        command
    }

    pub fn json(&self, line: &str) -> anyhow::Result<Value> {
        Ok(serde_json::from_str(&output(self.command(line).arg("--json"))?)?)
    }
}
