//! HyperQueue at its fastest: no journal, no logs, no task folders, and no hardware polling.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use serde_json::Value;

use crate::Options;
use crate::measure::{NO_OP, Process, output, timed, until};

pub struct HyperQueue {
    processes: Vec<Process>,
    program: PathBuf,
    folder: tempfile::TempDir,
}

fn mebibytes(gb: &Value) -> Option<u64> {
    gb.as_f64().map(|gb| (gb * 1024.0) as u64).filter(|&size| size > 0)
}

impl HyperQueue {
    pub fn start(options: &Options, workers: &[Value]) -> anyhow::Result<Option<Self>> {
        let Some(program) = &options.hq else { return Ok(None) };
        let mut hq = Self { processes: Vec::new(), program: program.canonicalize()?, folder: tempfile::tempdir()? };
        hq.processes.push(Process::start(&mut hq.command("server start --host 127.0.0.1"))?);
        until(|| output(&mut hq.command("server info")).is_ok())?;
        for worker in workers {
            let mut command = hq.command(&format!(
                "worker start --cpus {} --detect-resources none --overview-interval 0s",
                worker["cpu"]
            ));
            command.args(mebibytes(&worker["ram_gb"]).map(|size| format!("--resource=mem=sum({size})")));
            let gpus = worker["gpus"].as_array().map(Vec::len).filter(|&count| count > 0);
            command.args(gpus.map(|count| format!("--resource=gpus/nvidia=range(0-{})", count - 1)));
            hq.processes.push(Process::start(&mut command)?);
        }
        until(|| {
            output(&mut hq.command("worker list")).is_ok_and(|table| table.matches("RUNNING").count() == workers.len())
        })?;
        Ok(Some(hq))
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(line.split(' ')).current_dir(self.folder.path()).env("HQ_SERVER_DIR", self.folder.path());
        command
    }

    /// Seconds for an array job, which is its quickest way to run like tasks.
    pub fn no_ops(&self, count: usize) -> anyhow::Result<f64> {
        timed(&mut self.command(&format!("submit --array 1-{count} --stdout none --stderr none --wait {NO_OP}")))
    }

    /// Seconds for short-form units, from submission to the end of the wait.
    pub fn run(&self, units: &[Value]) -> anyhow::Result<f64> {
        let numbers: HashMap<&Value, usize> = units.iter().map(|unit| &unit["id"]).zip(0..).collect();
        let mut job = String::new();
        for (number, unit) in units.iter().enumerate() {
            let (deps, needs) = (
                unit["deps"].as_array().into_iter().flatten().map(|dep| numbers[dep]).collect::<Vec<_>>(),
                &unit["needs"],
            );
            writeln!(
                job,
                "[[task]]\nid = {number}\ncommand = {}\nstdout = \"none\"\nstderr = \"none\"\ndeps = {deps:?}",
                unit["run"]
            )?;
            let memory = mebibytes(&needs["ram_gb"]).map(|size| format!(", mem = {size}")).unwrap_or_default();
            let gpu = if needs["gpu"] == true { ", \"gpus/nvidia\" = 1" } else { "" };
            writeln!(
                job,
                "[[task.request]]\nresources = {{ cpus = \"{}\"{memory}{gpu} }}",
                needs["cpu"].as_f64().unwrap_or(1.0)
            )?;
        }
        std::fs::write(self.folder.path().join("job.toml"), job)?;
        let start = Instant::now();
        output(&mut self.command("job submit-file job.toml"))?;
        output(&mut self.command("job wait last"))?;
        Ok(start.elapsed().as_secs_f64())
    }
}
