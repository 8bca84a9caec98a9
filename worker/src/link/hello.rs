//! What a worker says about itself, as messages of bounded size.

use anyhow::ensure;
use fanwave_plan::size;
use fanwave_proto::{PROTOCOLS, VERSION, v1};
use prost::Message;

use super::home::Home;
use crate::capacity::{Capacity, Gpu, GpuKind, Load, Meter};
use crate::config::Config;
use crate::task::{MESSAGE_BYTES_KEPT, shorten};

const GPU_NAME_BYTES: usize = 200;

/// The most that a worker's name, capabilities and runners take together.
const DESCRIPTION_BYTES: u64 = 1 << 20;

/// What a worker with this configuration would offer.
pub fn measure(config: &Config) -> anyhow::Result<(v1::Capacity, v1::Load)> {
    let (capacity, load) = Meter::new(config)?.measure(None, &[]);
    Ok((write_capacity(&capacity), write_load(load)))
}

/// The part of a hello that is the same for every dial. Nothing in it can be shortened without
/// changing what the worker offers, so one that is too large is refused.
pub fn fixed_part(config: &Config, home: &Home, surroundings: u64) -> anyhow::Result<v1::Hello> {
    let hello = v1::Hello {
        oldest_protocol: *PROTOCOLS.start(),
        newest_protocol: *PROTOCOLS.end(),
        version: VERSION.into(),
        name: config.name.clone(),
        capabilities: crate::environments::capabilities(config),
        runners: config.runners.facts().map(Into::into).collect(),
        shared: config.shared,
        pool: config.loan.pool.clone(),
        submitter_of: config.submitter_of.as_ref().map(|(run, _)| *run),
        home: home.id(),
        session: home.session(),
        surroundings,
        ..Default::default()
    };
    let bytes = hello.encoded_len() as u64;
    ensure!(
        bytes <= DESCRIPTION_BYTES,
        "this worker's capabilities and runners take {} to describe, and the limit is {}; give it fewer",
        size(bytes),
        size(DESCRIPTION_BYTES)
    );
    Ok(hello)
}

pub fn write_capacity(capacity: &Capacity) -> v1::Capacity {
    v1::Capacity { total: Some(capacity.total.into()), gpus: capacity.gpus.iter().map(write_gpu).collect() }
}

fn write_gpu(gpu: &Gpu) -> v1::Gpu {
    let kind = match gpu.kind {
        GpuKind::Card => v1::gpu::Kind::Card,
        GpuKind::Slice => v1::gpu::Kind::Slice,
        GpuKind::Integrated => v1::gpu::Kind::Integrated,
    };
    let name = shorten(gpu.name.clone(), GPU_NAME_BYTES);
    v1::Gpu { id: gpu.id.clone(), name, vram_bytes: gpu.vram_bytes, kind: kind.into() }
}

pub fn write_load(load: Load) -> v1::Load {
    v1::Load {
        outside: Some(load.outside.into()),
        outside_vram_bytes: load.outside_vram_bytes,
        paused: load.paused.map(|why| shorten(why, MESSAGE_BYTES_KEPT)),
        open_for_micros: load.open_for.map(|left| left.as_micros() as u64),
        warning: load.warning.map(|warning| shorten(warning, MESSAGE_BYTES_KEPT)),
        ..Default::default()
    }
}
