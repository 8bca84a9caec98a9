//! Which needs a device can meet, by its kind and size.

use fanwave_plan::GpuNeed;
use serde::{Deserialize, Serialize};

use super::{Gpu, WorkerSpec};

/// A desktop holds some of its card. Up to this share, or 1 GB, the device still counts as idle.
const IDLE_VRAM_SHARE: u64 = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum GpuKind {
    #[default]
    Card,
    /// A MIG slice. Slices cannot work together as cards do, and older drivers show a process only one.
    Slice,
    /// Its memory is the machine's RAM.
    Integrated,
}

impl Gpu {
    /// Whether it could be one of the devices for `need`, if nobody were using it.
    pub(super) fn suits(&self, need: GpuNeed) -> bool {
        let is_enough = self.vram_bytes >= need.vram_bytes();
        is_enough && (need.devices() == 1 || self.kind != GpuKind::Slice)
    }

    /// The RAM that a booking for `need` takes through this device.
    pub(super) fn ram_bytes_for(&self, need: GpuNeed) -> u64 {
        if self.kind == GpuKind::Integrated { need.vram_bytes() } else { 0 }
    }

    pub(super) fn is_idle_with(&self, outside_bytes: u64) -> bool {
        outside_bytes <= (self.vram_bytes / IDLE_VRAM_SHARE).max(1 << 30).min(self.vram_bytes / 2)
    }
}

impl WorkerSpec {
    /// Tasks that may each be given a slice cannot share one process.
    pub(crate) fn has_slice_for(&self, need: GpuNeed) -> bool {
        self.gpus.iter().any(|gpu| gpu.kind == GpuKind::Slice && gpu.suits(need))
    }

    /// As in "2 GPUs of 24 GB and 1 GPU of 8 GB".
    pub(crate) fn describe_gpus(&self) -> String {
        let mut groups: Vec<(&Gpu, u32)> = Vec::new();
        for gpu in &self.gpus {
            match groups.iter_mut().find(|(like, _)| like.kind == gpu.kind && like.vram_bytes == gpu.vram_bytes) {
                Some((_, count)) => *count += 1,
                None => groups.push((gpu, 1)),
            }
        }
        let describe = |(gpu, count): (&Gpu, u32)| {
            let devices = GpuNeed::Whole { count, vram_bytes: gpu.vram_bytes };
            match gpu.kind {
                GpuKind::Slice => format!("{devices} (MIG slices, which go only to a unit that wants one GPU)"),
                _ if gpu.vram_bytes == 0 => format!("{devices} of unknown size"),
                _ => devices.to_string(),
            }
        };
        let described: Vec<String> = groups.into_iter().map(describe).collect();
        if described.is_empty() { GpuNeed::None.to_string() } else { described.join(" and ") }
    }
}
