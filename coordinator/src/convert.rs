//! Between the worker's messages and the core's types.

use fanwave_core::{
    AttemptId, Booking, Claim, Failure, FailureKind, Gpu, GpuBooking, GpuKind, Load, Outcome, Part, Report, RunId,
    Start, TaskId, WorkerSpec,
};
use fanwave_plan::{Micros, SubPlan, Unit, UnitId};
use fanwave_proto::v1::completed::Results as WireResults;
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::result::Outcome as Wire;
use fanwave_proto::{Malformed, digest, v1};

use crate::product::{Product, Results, SubPlanResults};
use crate::store::Positional;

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

/// What the core is told of a result, and what the shell keeps of it. `task` is absent if the
/// attempt is not known, or its unit is in a sub-plan that has yet to be grafted again.
pub fn report(result: &v1::Result, task: Option<(&Unit, Part)>) -> Result<(Report, Product), Malformed> {
    let mut product =
        Product { log: digest::decode(&result.log)?, notes: result.notes[..].into(), ..Product::default() };
    let outcome = match result.outcome.as_ref().ok_or(Malformed("result"))? {
        Wire::Completed(completed) => {
            product.results = results(completed, task)?.map(Results::shared);
            match product.results.as_deref() {
                Some(results @ Results::SubPlan(sub_plan)) => {
                    Outcome::Decomposed(results.to_yield(), Box::new(SubPlan::new(sub_plan.map.clone())))
                }
                Some(results) => Outcome::Completed(results.to_yield()),
                // Results by position cannot be read without their unit, so the task runs again.
                None if task.is_none() => Outcome::Interrupted,
                None => Outcome::Failed(Failure::new(
                    FailureKind::BadOutput,
                    "its worker reported other results than it has",
                )),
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

/// `None` if they are not what the task yields.
fn results(completed: &v1::Completed, task: Option<(&Unit, Part)>) -> Result<Option<Results>, Malformed> {
    let Some(named) = &completed.results else {
        let positional = Positional::of_message(completed)?;
        return Ok(task.and_then(|(unit, part)| positional.into_results(unit, part)));
    };
    let results = match named {
        WireResults::Made(made) => Results::Made {
            outputs: v1::Artifact::read_all(&made.outputs)?.into(),
            stdout: made.stdout.as_deref().map(digest::decode).transpose()?,
            changes: made.changes.as_deref().map(digest::decode).transpose()?,
        },
        WireResults::Listed(listed) => Results::Listed {
            items: digest::decode(&listed.items)?,
            marks: digest::decode(&listed.marks)?,
            count: listed.count,
        },
        WireResults::Joined(joined) => Results::Joined {
            outputs: v1::Artifact::read_all(&joined.outputs)?.into(),
            stdout: digest::decode(&joined.stdout)?,
            failed_items: digest::decode(&joined.failed_items)?,
        },
        WireResults::SubPlan(sub_plan) => Results::SubPlan(Box::new(SubPlanResults {
            map: sub_plan.map.clone(),
            sources: sub_plan.sources.as_ref().ok_or(Malformed("sub-plan"))?.read()?,
            changes: sub_plan.changes.as_deref().map(digest::decode).transpose()?,
        })),
        WireResults::Judged(_) => Results::Judged,
    };
    Ok(task.is_none_or(|(unit, part)| results.fits(unit, part)).then_some(results))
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
