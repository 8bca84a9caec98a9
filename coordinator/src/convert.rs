//! Between the worker's messages and the core's types.

use fanwave_blobs::{Artifact, Content, Digest};
use fanwave_core::{
    AttemptId, Booking, Claim, Failure, FailureKind, Gpu, GpuBooking, GpuKind, Load, Outcome, Part, Report, RunId,
    Start, TaskId, WorkerSpec, Yield,
};
use fanwave_plan::{Micros, SubPlan, UnitId};
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::result::Outcome as Wire;
use fanwave_proto::{Malformed, digest, v1};

use crate::store::{Product, share_results};

pub fn with_capacity(spec: WorkerSpec, capacity: v1::Capacity) -> WorkerSpec {
    let gpus = capacity.gpus.into_iter().map(|gpu| {
        let kind = match gpu.kind() {
            v1::gpu::Kind::Card => GpuKind::Card,
            v1::gpu::Kind::Slice => GpuKind::Slice,
            v1::gpu::Kind::Integrated => GpuKind::Integrated,
        };
        Gpu { id: gpu.id.into(), name: gpu.name, vram_bytes: gpu.vram_bytes, kind }
    });
    WorkerSpec { total: capacity.total.unwrap_or_default().into(), gpus: gpus.collect(), ..spec }
}

pub fn spec(hello: &v1::Hello) -> WorkerSpec {
    let (name, capabilities) = (hello.name.as_str().into(), hello.capabilities.clone());
    let spec = WorkerSpec {
        name,
        capabilities,
        runners: hello.runners.iter().filter_map(v1::Runner::read).collect(),
        shared: hello.shared,
        pool: hello.pool.as_deref().map(Into::into),
        surroundings: hello.surroundings,
        submitter_of: hello.submitter_of.map(RunId),
        ..Default::default()
    };
    with_capacity(spec, hello.capacity.clone().unwrap_or_default())
}

pub fn load(load: v1::Load) -> Load {
    let (outside, open_for) = (load.outside.unwrap_or_default().into(), load.open_for_micros.map(Micros));
    Load { outside, outside_vram_bytes: load.outside_vram_bytes, paused: load.paused, open_for }
}

pub fn head(start: &Start) -> v1::Attempt {
    let part = match start.task.part {
        Part::Whole => v1::Part::Whole,
        Part::List => v1::Part::List,
        Part::Batch { .. } => v1::Part::Batch,
        Part::Join => v1::Part::Join,
        Part::Judge => v1::Part::Judge,
        Part::Finish => v1::Part::Finish,
    };
    let gpus =
        start.booking.gpus.iter().map(|gpu| v1::GpuBooking { id: gpu.id.to_string(), share_bytes: gpu.share_bytes });
    let items = start.task.part.items();
    v1::Attempt {
        id: start.attempt.0,
        run: start.run.0,
        unit: start.task.unit.0,
        part: part.into(),
        first: items.start,
        count: items.len() as u32,
        basis: start.basis,
        booking: Some(v1::Booking {
            resources: Some(start.booking.resources.into()),
            gpus: gpus.collect(),
            runner: start.booking.runner.as_ref().map(ToString::to_string),
            rides_along: start.booking.rides_along,
        }),
        starts_once: false,
    }
}

/// The claim, without its report.
pub fn claim(head: v1::Attempt, age_micros: u64) -> Claim {
    let part = match head.part() {
        v1::Part::Whole => Part::Whole,
        v1::Part::List => Part::List,
        v1::Part::Batch => Part::Batch { first: head.first, count: head.count },
        v1::Part::Join => Part::Join,
        v1::Part::Judge => Part::Judge,
        v1::Part::Finish => Part::Finish,
    };
    let booking = head.booking.unwrap_or_default();
    let gpus = booking.gpus.into_iter().map(|gpu| GpuBooking { id: gpu.id.into(), share_bytes: gpu.share_bytes });
    Claim {
        attempt: AttemptId(head.id),
        run: RunId(head.run),
        task: TaskId { unit: UnitId(head.unit), part },
        basis: head.basis,
        booking: Booking {
            resources: booking.resources.unwrap_or_default().into(),
            gpus: gpus.collect(),
            runner: booking.runner.map(Into::into),
            rides_along: booking.rides_along,
        },
        age: Micros(age_micros),
        report: None,
    }
}

/// What the core is told of a result, and what the shell keeps of it.
pub fn report(result: &v1::Result) -> Result<(Report, Product), Malformed> {
    let mut product =
        Product { log: digest::decode(&result.log)?, notes: result.notes[..].into(), ..Product::default() };
    let outcome = match result.outcome.as_ref().ok_or(Malformed("result"))? {
        Wire::Completed(completed) => {
            product.results =
                share_results(completed.results.iter().map(v1::Artifact::read).collect::<Result<_, _>>()?);
            product.items = completed.items;
            match completed.sub_plan.as_deref().cloned() {
                Some(v1::SubPlan { map, sources, folder }) => {
                    let sub_plan = SubPlan {
                        map,
                        sources: sources.into_iter().map(Into::into).collect(),
                        folder: folder.map(Into::into),
                    };
                    Outcome::Decomposed(yield_of(&product), Box::new(sub_plan))
                }
                None => Outcome::Completed(yield_of(&product)),
            }
        }
        Wire::Failed(failed) => Outcome::Failed(Failure::new(failure_kind(failed.kind()), &failed.message)),
        Wire::OutOfMemory(peak_bytes) => Outcome::OutOfMemory { peak_bytes: *peak_bytes },
        Wire::Interrupted(_) => Outcome::Interrupted,
        Wire::Declined(_) => Outcome::Declined,
        Wire::Unavailable(short) => {
            Outcome::Unavailable { why: short.why.clone(), rest: Micros(short.for_micros), passes: short.passes }
        }
    };
    Ok((Report { outcome, took: Micros(result.took_micros), spent: result.spent.unwrap_or_default().into() }, product))
}

pub fn yield_of(product: &Product) -> Yield {
    let word = |Digest { hash, .. }| u64::from_le_bytes(*hash.first_chunk().expect("a hash is longer"));
    let fold = |sum: u64, result: &Artifact| {
        sum.rotate_left(7) ^ word(result.digest()) ^ u64::from(matches!(result.content(), Content::Executable(_)))
    };
    Yield { fingerprint: product.results.iter().fold(0, fold), items: product.items }
}

fn failure_kind(kind: Kind) -> FailureKind {
    match kind {
        Kind::CouldNotStart => FailureKind::CouldNotStart,
        Kind::Setup => FailureKind::Setup,
        Kind::ExitCode => FailureKind::ExitCode,
        Kind::Signal => FailureKind::Signal,
        Kind::Timeout => FailureKind::Timeout,
        Kind::MissingOutput => FailureKind::MissingOutput,
        Kind::BadOutput => FailureKind::BadOutput,
        Kind::Check => FailureKind::Check,
        Kind::DiskFull => FailureKind::DiskFull,
        Kind::Items => FailureKind::Items,
        Kind::Schema => FailureKind::Schema,
        Kind::Verdict => FailureKind::Verdict,
        Kind::Model => FailureKind::Model,
        Kind::Budget => FailureKind::Budget,
        Kind::Paths => FailureKind::Paths,
        Kind::Merge => FailureKind::Merge,
        Kind::SubPlan => FailureKind::SubPlan,
    }
}
