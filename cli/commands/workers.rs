//! `workers`, `drain` and `resume`.

use anyhow::bail;
use fanwave_core::GpuKind;
use fanwave_proto::{WorkerState, v1};

use crate::args::Global;
use crate::exit::is_unreachable;
use crate::lab::Lab;
use crate::show::{self, table};
use crate::views;

const BETWEEN_LOOKS: std::time::Duration = std::time::Duration::from_millis(250);

pub async fn list(global: &Global) -> anyhow::Result<()> {
    print(global, Lab::required(global)?, None).await
}

pub async fn drain(global: &Global, worker: String, now: bool, wait: bool) -> anyhow::Result<()> {
    let mut lab = Lab::required(global)?;
    lab.client.drain(v1::DrainRequest { worker: worker.clone(), now }).await?;
    while wait && !is_drained(&mut lab, &worker).await? {
        tokio::time::sleep(BETWEEN_LOOKS).await;
    }
    print(global, lab, Some(&worker)).await
}

/// It waits out a restart of the coordinator, and fails if the worker never will be.
async fn is_drained(lab: &mut Lab, name: &str) -> anyhow::Result<bool> {
    let workers = match lab.client.list_workers(v1::WorkersRequest::default()).await.map_err(anyhow::Error::from) {
        Err(error) if is_unreachable(&error) => return Ok(false),
        listed => listed?.into_inner().workers,
    };
    match workers.iter().find(|worker| worker.name == name).and_then(|worker| worker.state.parse().ok()) {
        Some(WorkerState::Drained) => Ok(true),
        Some(WorkerState::Draining | WorkerState::Unreachable) => Ok(false),
        Some(WorkerState::Offline) | None => bail!("{name} is offline, so it cannot hand over what it may still keep"),
        Some(_) => bail!("{name} has been resumed"),
    }
}

pub async fn resume(global: &Global, worker: String) -> anyhow::Result<()> {
    let mut lab = Lab::required(global)?;
    lab.client.resume(v1::DrainRequest { worker: worker.clone(), now: false }).await?;
    print(global, lab, Some(&worker)).await
}

async fn print(global: &Global, mut lab: Lab, only: Option<&str>) -> anyhow::Result<()> {
    let mut listed = lab.client.list_workers(v1::WorkersRequest::default()).await?.into_inner();
    listed.workers.retain(|worker| only.is_none_or(|name| worker.name == name));
    let header = [
        "NAME",
        "STATE",
        "RUNNING",
        "CPU FREE",
        "RAM GB FREE",
        "DISK GB FREE",
        "GPU GB FREE",
        "CAPABILITIES",
        "RUNNERS",
        "VERSION",
        "",
    ];
    Ok(match global.json {
        true => show::print_json(&listed),
        false if listed.workers.is_empty() => {
            show::print("No workers yet. `fanwave invite worker` prints a ticket for one.")
        }
        false => show::print(table(header, listed.workers.into_iter().map(row))),
    }?)
}

fn row(worker: v1::WorkerView) -> [String; 11] {
    let tenths = |amount: f64| (amount * 10.0).round() / 10.0;
    let of = |free: Option<f64>, total: f64| match free {
        Some(free) => format!("{}/{}", tenths(free), tenths(total)),
        None => format!("?/{}", tenths(total)),
    };
    let free = worker.free;
    let seen = worker.last_seen.map(|time| format!("last seen {}", show::ago(time)));
    let keeps = (worker.kept_bytes > 0)
        .then(|| format!("keeps {} that the coordinator lacks", fanwave_plan::size(worker.kept_bytes)));
    let gpus = worker.gpus.iter().map(|gpu| match views::gpu_kind(gpu) {
        _ if gpu.vram_gb == 0.0 => format!("{} of unknown size", gpu.name),
        Some(GpuKind::Integrated) => {
            format!(
                "{} {} of RAM",
                gpu.name,
                of(gpu.free_vram_gb.zip(free).map(|(vram, free)| vram.min(free.ram_gb)), gpu.vram_gb)
            )
        }
        _ => format!("{} {}", gpu.name, of(gpu.free_vram_gb, gpu.vram_gb)),
    });
    [
        worker.name,
        worker.state,
        worker.running.map_or("?".into(), |running| running.to_string()),
        of(free.map(|free| free.cpu), worker.cpu),
        of(free.map(|free| free.ram_gb), worker.ram_gb),
        of(free.map(|free| free.disk_gb), worker.disk_gb),
        gpus.chain(worker.warning.map(|warning| format!("({warning})"))).collect::<Vec<_>>().join(", "),
        worker.capabilities.join(", "),
        worker.runners.iter().map(|runner| runner.name.as_str()).collect::<Vec<_>>().join(", "),
        worker.version,
        worker.reason.into_iter().chain(seen).chain(keeps).collect::<Vec<_>>().join("; "),
    ]
}
