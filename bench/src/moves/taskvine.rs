//! TaskVine's workers, each with its name as a feature. The driver is the manager.

use anyhow::Context;

use super::WORKER_CPUS;
use super::peer::{PORT, PeerLab};
use super::workload::Workload;
use crate::measure::Process;
use crate::network::COORDINATOR_ADDRESS;

pub fn run(lab: &PeerLab, workload: &Workload) -> anyhow::Result<f64> {
    let program = lab.beside_python("vine_worker").canonicalize().context("vine_worker is not beside its Python")?;
    let mut workers = Vec::new();
    for host in lab.network().workers() {
        let mut command = lab.command(host, &program);
        command.args([
            format!("--feature={}", host.name()),
            format!("--workspace={}", lab.path().join(host.name()).display()),
            format!("--cores={WORKER_CPUS}"),
            format!("--gpus={}", workload.gpus_per_worker()),
            "--max-backoff=1".to_owned(),
            format!("{COORDINATOR_ADDRESS}:{PORT}"),
        ]);
        workers.push(Process::start(&mut command)?);
    }
    lab.drive("taskvine_moves.py", workload)
}
