//! What a unit books while it runs, in whole numbers.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

use crate::Name;

const GB: f64 = (1u64 << 30) as f64;

pub fn bytes_from_gb(gb: f64) -> u64 {
    (gb * GB) as u64
}

pub fn gb(bytes: u64) -> f64 {
    (bytes as f64 / GB * 1000.0).round() / 1000.0
}

pub fn millicores_from_cores(cores: f64) -> u64 {
    (cores * 1000.0).round() as u64
}

pub fn cores(millicores: u64) -> f64 {
    millicores as f64 / 1000.0
}

/// A number of bytes as people read it.
pub fn size(bytes: u64) -> impl fmt::Display {
    bytesize::ByteSize(bytes)
}

/// Amounts that add up on a worker. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resources {
    pub millicores: u64,
    pub ram_bytes: u64,
    pub disk_bytes: u64,
}

impl Resources {
    pub fn fits_in(self, room: Self) -> bool {
        self.millicores <= room.millicores && self.ram_bytes <= room.ram_bytes && self.disk_bytes <= room.disk_bytes
    }

    pub fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            millicores: combine(self.millicores, other.millicores),
            ram_bytes: combine(self.ram_bytes, other.ram_bytes),
            disk_bytes: combine(self.disk_bytes, other.disk_bytes),
        }
    }
}

impl Add for Resources {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sub for Resources {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuNeed {
    #[default]
    None,
    /// Whole devices, each with at least this much memory.
    Whole { count: u32, vram_bytes: u64 },
    /// This much of one device's memory.
    Share { vram_bytes: u64 },
}

impl GpuNeed {
    pub const ONE: Self = Self::Whole { count: 1, vram_bytes: 0 };

    pub fn devices(self) -> u32 {
        match self {
            Self::None => 0,
            Self::Whole { count, .. } => count,
            Self::Share { .. } => 1,
        }
    }

    /// The memory that it asks of each device.
    pub fn vram_bytes(self) -> u64 {
        match self {
            Self::None => 0,
            Self::Whole { vram_bytes, .. } | Self::Share { vram_bytes } => vram_bytes,
        }
    }
}

impl fmt::Display for GpuNeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::None => f.write_str("no GPU"),
            Self::Share { vram_bytes } => write!(f, "{} GB of VRAM", gb(vram_bytes)),
            Self::Whole { count, vram_bytes } => {
                write!(f, "{count} GPU{}", if count == 1 { "" } else { "s" })?;
                if vram_bytes > 0 {
                    write!(f, " of {} GB", gb(vram_bytes))?;
                }
                Ok(())
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    pub resources: Resources,
    pub gpu: GpuNeed,
    /// Sorted, without repeats.
    pub capabilities: Vec<String>,
    pub scale_up: bool,
    /// One of the places of this runner, once a model has been picked.
    pub runner: Option<Name>,
}

impl fmt::Display for Needs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} cpu", cores(self.resources.millicores))?;
        for (bytes, of) in [(self.resources.ram_bytes, "RAM"), (self.resources.disk_bytes, "disk")] {
            if bytes > 0 {
                write!(f, ", {} GB {of}", gb(bytes))?;
            }
        }
        if self.gpu != GpuNeed::None {
            write!(f, ", {}", self.gpu)?;
        }
        self.capabilities.iter().try_for_each(|capability| write!(f, ", {capability}"))?;
        self.runner.iter().try_for_each(|runner| write!(f, ", the runner {runner}"))
    }
}
