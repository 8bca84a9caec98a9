//! Ray's nodes: a head that runs no tasks, and workers that each have their name as a resource.

use super::peer::{PORT, PeerLab};
use super::workload::Workload;
use super::{Settings, WORKER_CPUS};
use crate::network::{COORDINATOR_ADDRESS, Host};

fn prepare_home(lab: &PeerLab) -> std::io::Result<()> {
    // Without this file in its home, the head asks the clouds' metadata servers where it is, even with usage stats off.
    std::fs::write(lab.path().join("ray_bootstrap_config.yaml"), "{}")
}

/// The seconds for the pipeline on one machine. They are not a number if Ray was not given.
pub fn ray_data(settings: &Settings, items: u32) -> anyhow::Result<f64> {
    let Some(python) = &settings.ray else { return Ok(f64::NAN) };
    let lab = PeerLab::start(python, settings, 0)?;
    prepare_home(&lab)?;
    let driver = concat!(env!("CARGO_MANIFEST_DIR"), "/ray_pipeline.py");
    lab.seconds_of(&[driver.into(), items.to_string(), COORDINATOR_ADDRESS.to_string()])
}

pub fn run(lab: &PeerLab, workload: &Workload) -> anyhow::Result<f64> {
    prepare_home(lab)?;
    // The nodes and the driver find the cluster's token in the home that they share.
    let make_token = ["get-auth-token", "--generate"].map(String::from);
    lab.output(lab.network().coordinator(), &lab.beside_python("ray"), &make_token)?;
    let head = format!("--head --port={PORT} --num-cpus=0 --num-gpus=0 --include-dashboard=false");
    start_node(lab, lab.network().coordinator(), workload, &head)?;
    for host in lab.network().workers() {
        let worker = format!(
            r#"--address={COORDINATOR_ADDRESS}:{PORT} --num-cpus={WORKER_CPUS} --num-gpus={} --resources={{"{}":1}}"#,
            workload.gpus_per_worker(),
            host.name()
        );
        start_node(lab, host, workload, &worker)?;
    }
    lab.drive("ray_moves.py", workload)
}

/// `flags` is split at spaces. The node's processes stay until its host ends.
fn start_node(lab: &PeerLab, host: &Host, workload: &Workload, flags: &str) -> anyhow::Result<()> {
    // This holds what a worker makes and reads with room to spare, so nothing spills to the disk.
    let store_bytes = 200_000_000 + 3 * workload.bytes_per_worker();
    let mut arguments = vec![
        "start".to_owned(),
        "--disable-usage-stats".to_owned(),
        format!("--node-ip-address={}", host.address()),
        format!("--object-store-memory={store_bytes}"),
        format!("--temp-dir={}", lab.path().join(host.name()).display()),
    ];
    arguments.extend(flags.split(' ').map(String::from));
    lab.output(host, &lab.beside_python("ray"), &arguments).map(drop)
}
