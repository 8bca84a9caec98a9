//! A fanwave lab with its defaults, in a scratch folder.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use fanwave_proto::WorkerState;
use serde_json::{Value, json};

use crate::Options;
use crate::measure::{Process, output, until};
use crate::network::{Host, Network};

pub struct Lab {
    /// Is first, so that the hosts' processes end before their folder is removed.
    network: Option<Network>,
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
        Ok(Self { network: None, workers: Vec::new(), coordinator: None, program, ticket: String::new(), folder })
    }

    pub fn start(options: &Options, workers: &[Value]) -> anyhow::Result<Self> {
        Self::start_processes(Self::embedded(options)?, workers)
    }

    /// Each worker runs on a host of its own, and clients run on the coordinator's.
    pub fn start_on(network: Network, options: &Options, workers: &[Value]) -> anyhow::Result<Self> {
        Self::start_processes(Self { network: Some(network), ..Self::embedded(options)? }, workers)
    }

    fn start_processes(mut lab: Self, workers: &[Value]) -> anyhow::Result<Self> {
        lab.restart_coordinator()?;
        let ticket = lab.invite("worker")?;
        lab.ticket = lab.invite("client")?;
        for (index, worker) in workers.iter().enumerate() {
            let host = lab.network.as_ref().map(|network| &network.workers()[index]);
            let name = worker["name"].as_str().unwrap_or_default();
            let mut command = lab.command_on(host, &format!("worker --state {name} --name {name}"));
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
        let address = self.coordinator_host().map_or(Ipv4Addr::LOCALHOST, Host::address);
        let mut command = self.command(&format!("coordinator --state lab --listen {address}:0"));
        self.coordinator = Some(Process::start(&mut command)?);
        Ok(())
    }

    fn coordinator_host(&self) -> Option<&Host> {
        self.network.as_ref().map(Network::coordinator)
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
        self.command_on(self.coordinator_host(), line)
    }

    fn command_on(&self, host: Option<&Host>, line: &str) -> Command {
        let mut command = match host {
            Some(host) => host.command(&self.program, self.path()),
            None => Command::new(&self.program),
        };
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
