//! Workers as Slurm jobs, through `sbatch`, `squeue` and `scancel`.

use fanwave_core::WorkerSpec;
use fanwave_proto::Ticket;
use tokio::process::Command;

use super::{Job, Pool, call, note_of};

const ENDED: [&str; 9] =
    ["BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"];

/// A job inherits the environment of `sbatch`, so that holds none of the coordinator's secrets.
fn command(program: &str) -> Command {
    let is_passed = |name: &str| {
        ["PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER"]
            .contains(&name)
            || name.starts_with("SBATCH_")
    };
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_passed)));
    command
}

pub async fn list(prefix: &str) -> anyhow::Result<Vec<Job>> {
    let mut squeue = command("squeue");
    squeue.args(["--me", "--all", "--noheader", "--states=all", "--format=%j|%k|%T|%r"]);
    let job = |line: &str| {
        let [name, note, state, reason] = line.trim().splitn(4, '|').collect::<Vec<_>>().try_into().ok()?;
        let ending = ENDED.contains(&state).then(|| format!("{state}, for the reason {reason}"));
        name.starts_with(prefix).then(|| Job { name: name.into(), note: note.into(), ending })
    };
    Ok(call(squeue, "").await?.lines().filter_map(job).collect())
}

/// The owner's `args` come after the defaults that they may replace, and before those that they may not.
pub async fn create(pool: &Pool, worker: &WorkerSpec, ticket: &Ticket) -> anyhow::Result<()> {
    let mut sbatch = command("sbatch");
    sbatch.env("FANWAVE_TICKET", ticket.reveal()).args(["--output=/dev/null", "--chdir=/", "--no-requeue"]);
    sbatch.args([
        format!("--mem={}M", worker.total.ram_bytes.div_ceil(1 << 20)),
        format!("--cpus-per-task={}", worker.total.millicores / 1000),
    ]);
    sbatch.args((!worker.gpus.is_empty()).then(|| format!("--gres=gpu:{}", worker.gpus.len()))).args(&pool.args);
    sbatch.args(["--nodes=1", "--ntasks=1", "--export=ALL"]);
    sbatch.args([
        format!("--job-name={}", worker.name),
        format!("--comment={}", note_of(worker)),
        format!("--time={}", pool.minutes),
    ]);
    let program =
        pool.program.clone().map_or_else(|| std::env::current_exe().map(|own| own.display().to_string()), Ok)?;
    let words: Vec<String> = [program].into_iter().chain(pool.worker_arguments(worker)).collect();
    // Where Slurm does not fence off devices, a job that asked for none would see them all.
    let mask = if worker.gpus.is_empty() { "export CUDA_VISIBLE_DEVICES=\n" } else { "" };
    call(sbatch, &format!("#!/bin/sh\n{mask}exec {}\n", shlex::try_join(words.iter().map(String::as_str))?))
        .await
        .map(drop)
}

pub async fn remove(names: &[String]) -> anyhow::Result<()> {
    for name in names {
        let mut scancel = command("scancel");
        scancel.arg(format!("--name={name}"));
        call(scancel, "").await?;
    }
    Ok(())
}
