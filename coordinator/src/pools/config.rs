//! The `[pool.NAME]` tables of the coordinator's `fanwave.toml`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, ensure};
use fanwave_core::{Gpu, GpuKind, Offer, WorkerSpec};
use fanwave_plan::{Micros, PoolKind, Resources, bytes_from_gb, cores, gb, limits, names, text};
use serde::Deserialize;

/// A worker leaves this long before its job's time limit, or a tenth of the limit if that is less.
const MARGIN: Micros = Micros::from_secs(60);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    #[serde(skip)]
    pub name: String,
    pub(crate) kind: PoolKind,
    pub(crate) max_workers: usize,
    /// The most that one worker has, like the next four.
    cpu: u32,
    ram_gb: f64,
    disk_gb: Option<f64>,
    #[serde(default)]
    gpus: u8,
    vram_gb: Option<f64>,
    #[serde(default)]
    capabilities: Vec<String>,
    #[serde(default = "sixty")]
    pub(crate) minutes: u32,
    #[serde(default = "sixty")]
    idle_seconds: u32,
    #[serde(default = "sixty")]
    start_seconds: u32,
    /// fanwave's path where the workers run.
    pub(crate) program: Option<String>,
    pub(crate) image: Option<String>,
    /// For `sbatch` or `kubectl`.
    #[serde(default)]
    pub(crate) args: Vec<String>,
    /// Added to each Job's pod.
    #[serde(default)]
    pub(crate) pod: serde_json::Map<String, serde_json::Value>,
    #[serde(default)]
    worker_args: Vec<String>,
}

fn sixty() -> u32 {
    60
}

/// The other tables are a worker's.
#[derive(Deserialize)]
struct File {
    #[serde(default)]
    pool: BTreeMap<String, Pool>,
}

impl Pool {
    pub fn load(path: &Path) -> anyhow::Result<Vec<Self>> {
        let file: File = text::read_toml(path).map_err(anyhow::Error::msg)?;
        let named = file.pool.into_iter().map(|(name, pool)| Self { name, ..pool });
        named
            .map(|pool| {
                pool.check().with_context(|| format!("{}: [pool.{}]", path.display(), pool.name)).map(|()| pool)
            })
            .collect()
    }

    fn check(&self) -> anyhow::Result<()> {
        let is_plain = self.name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
        ensure!(
            is_plain && (1..=30).contains(&self.name.len()) && self.name.trim_matches('-') == self.name,
            "a pool's name is up to 30 small letters, digits and inner dashes"
        );
        let amounts = [self.cpu.into(), self.ram_gb, self.minutes.into(), self.idle_seconds.into()]
            .into_iter()
            .chain(self.disk_gb)
            .chain(self.vram_gb);
        ensure!(
            amounts.into_iter().all(|amount: f64| amount > 0.0 && amount <= limits::AMOUNT),
            "its amounts and times must be above 0"
        );
        ensure!((self.gpus > 0) == self.vram_gb.is_some(), "`gpus` and `vram_gb` go together");
        ensure!(
            self.capabilities.iter().all(|name| names::is_id(name)),
            "a capability is letters, digits, `_`, `.` and `-`"
        );
        match self.kind {
            PoolKind::Slurm => {
                ensure!(self.image.is_none() && self.pod.is_empty(), "`image` and `pod` are for Kubernetes")
            }
            PoolKind::Kubernetes => ensure!(self.image.is_some(), "it needs an `image` that has fanwave in it"),
        }
        Ok(())
    }

    pub(crate) fn offer(&self) -> Offer {
        let gpu = |device: u8| Gpu {
            id: device.to_string().into(),
            name: "gpu".into(),
            vram_bytes: bytes_from_gb(self.vram_gb.unwrap_or_default()),
            kind: GpuKind::Card,
        };
        let total = Resources {
            millicores: u64::from(self.cpu) * 1000,
            ram_bytes: bytes_from_gb(self.ram_gb),
            disk_bytes: self.disk_gb.map_or(0, bytes_from_gb),
        };
        let largest = WorkerSpec {
            name: format!("the pool {}", self.name).into(),
            total,
            gpus: (0..self.gpus).map(gpu).collect(),
            capabilities: self.capabilities.clone(),
            shared: true,
            pool: Some(self.name.as_str().into()),
            ..WorkerSpec::default()
        };
        // A worker has used a little of its time when it gets its first task.
        Offer {
            largest,
            arrives_in: Micros::from_secs(self.start_seconds.into()),
            stays_for: self.time_limit() - self.margin().times(2.0),
        }
    }

    fn time_limit(&self) -> Micros {
        Micros::from_minutes(self.minutes.into())
    }

    fn margin(&self) -> Micros {
        MARGIN.min(self.time_limit().times(0.1))
    }

    pub(crate) fn idle(&self) -> Micros {
        Micros::from_secs(self.idle_seconds.into())
    }

    /// What follows the program. Its GPUs are measured, as the job's are not known beforehand.
    pub(crate) fn worker_arguments(&self, worker: &WorkerSpec) -> Vec<String> {
        let own = [
            "worker".to_owned(),
            format!("--name={}", worker.name),
            format!("--pool={}", self.name),
            format!("--cpu={}", cores(worker.total.millicores)),
            format!("--ram-gb={}", gb(worker.total.ram_bytes) + 0.001),
            format!("--time-limit={}s", (self.time_limit() - self.margin()).seconds().floor()),
            format!("--idle-limit={}s", self.idle_seconds),
        ];
        let capabilities = self.capabilities.iter().map(|name| format!("--capability={name}"));
        own.into_iter()
            .chain(self.disk_gb.map(|gb| format!("--disk-gb={gb}")))
            .chain(capabilities)
            .chain(self.worker_args.clone())
            .collect()
    }
}
