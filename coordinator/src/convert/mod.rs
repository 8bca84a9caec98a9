//! Between the worker's messages and the core's types.

mod moves;

use std::net::IpAddr;

use fanwave_blobs::Digest;
use fanwave_core::{
    AttemptId, Booking, Claim, Failure, FailureKind, Gpu, GpuBooking, GpuKind, Hello, Holding, Load, Metrics, Outcome,
    Part, Progress, Report, RunId, Start, TaskId, TransferFault, WorkerSpec,
};
use fanwave_plan::{Micros, UnitId};
use fanwave_proto::v1::completed::Results as WireResults;
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::result::Outcome as Wire;
use fanwave_proto::{Malformed, PROTOCOLS, digest, v1};

pub use moves::{holdings, transfer};

use crate::product::{Details, Positional, Product, Results, StoredResults, SubPlanResults};

/// A worker's hello.
pub struct Greeting {
    /// Without its claims.
    pub hello: Hello,
    /// Each without its report, and with its result if it has one.
    pub claims: Vec<(Claim, Option<Returned>)>,
    pub version: String,
    pub protocol: u32,
    pub warning: Option<String>,
    pub peer_address: Option<v1::PeerAddress>,
}

impl Greeting {
    /// Leaves out of the claims' results the blobs that have reached the store since they were made.
    pub fn leave_out_stored(&mut self, is_stored: impl Fn(Digest) -> bool) {
        for result in self.claims.iter_mut().filter_map(|(_, result)| result.as_mut()) {
            result.report.kept.retain(|&blob| !is_stored(blob));
        }
    }
}

/// The messages that a worker's stream opens with.
#[derive(Clone)]
pub struct Opening {
    pub hello: v1::Hello,
    pub claims: Vec<v1::Claim>,
    pub holdings: Vec<v1::Holdings>,
    /// Absent in an embedded lab.
    pub seen_at: Option<IpAddr>,
}

/// What a worker says after its hello.
pub enum Note {
    Result(Box<Returned>),
    Load { load: Load, warning: Option<String> },
    Remeasured(Box<WorkerSpec>),
    Holds(Vec<(Digest, Holding)>),
    TransferEnded(AttemptId, Option<TransferFault>),
    Progress(AttemptId, Progress),
    Surveyed(u64),
    Goodbye,
}

/// A result: what the core is told of it, and what the engine keeps.
pub struct Returned {
    pub attempt: AttemptId,
    pub report: Report,
    pub product: Product<StoredResults>,
    pub phases: Option<v1::Phases>,
}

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

/// This parses any sub-plan among the claims.
pub fn greeting(Opening { hello, claims, holdings: pages, seen_at }: Opening) -> Result<Greeting, Malformed> {
    let read = |held: v1::Claim| {
        let head = held.attempt.ok_or(Malformed("claim"))?;
        let result = held.result.as_ref().map(returned).transpose()?;
        if result.as_ref().is_some_and(|result| result.attempt.0 != head.id) {
            return Err(Malformed("claim"));
        }
        Ok((claim(head, held.age_micros), result))
    };
    let spec = spec(&hello);
    let mut now = hello.load.unwrap_or_default();
    let (network, peer_address) =
        seen_at.map(|seen_at| moves::network(seen_at, hello.peer_address)).transpose()?.unzip();
    let holdings = pages.iter().map(holdings).collect::<Result<Vec<_>, _>>()?.concat();
    Ok(Greeting {
        warning: now.warning.take(),
        peer_address: peer_address.flatten(),
        hello: Hello {
            spec,
            home: hello.home,
            session: hello.session,
            dial: hello.dial,
            load: load(now),
            claims: Vec::new(),
            network,
            holdings,
        },
        claims: claims.into_iter().map(read).collect::<Result<_, _>>()?,
        version: hello.version,
        protocol: hello.newest_protocol.min(*PROTOCOLS.end()),
    })
}

fn spec(hello: &v1::Hello) -> WorkerSpec {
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
    Load {
        outside,
        outside_vram_bytes: load.outside_vram_bytes,
        paused: load.paused,
        open_for,
        is_leaving: load.is_leaving,
        environments: load.environments.into_iter().collect(),
    }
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
            process: start.booking.process.map(|process| process.0),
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
            process: booking.process.map(AttemptId),
        },
        age: Micros(age_micros),
        report: None,
    }
}

pub fn transfer_ended(ended: v1::TransferEnded) -> Note {
    let fault = ended.error.map(|message| TransferFault { message, is_disk_full: ended.is_disk_full });
    Note::TransferEnded(AttemptId(ended.id), fault)
}

/// JSON has no way to store a number that is not finite.
fn metrics(reported: &[v1::Metric]) -> Metrics {
    reported
        .iter()
        .filter(|metric| metric.value.is_finite())
        .map(|metric| (metric.name.as_str().into(), metric.value))
        .collect()
}

pub fn progress(message: &v1::Progress) -> Note {
    Note::Progress(
        AttemptId(message.attempt),
        Progress { done: message.done, is_building: message.is_building, metrics: metrics(&message.metrics) },
    )
}

/// Whether [`returned`] has a map to parse.
pub fn has_sub_plan(result: &v1::Result) -> bool {
    let Some(Wire::Completed(completed)) = &result.outcome else { return false };
    matches!(completed.results, Some(WireResults::SubPlan(_))) || completed.legacy_sub_plan.is_some()
}

pub fn returned(result: &v1::Result) -> Result<Returned, Malformed> {
    let mut stored = StoredResults::Named(None);
    let outcome = match result.outcome.as_ref().ok_or(Malformed("result"))? {
        Wire::Completed(completed) => {
            stored = results(completed)?;
            match &stored {
                StoredResults::Named(Some(results)) => outcome_of(results),
                // Results by position can be read only with their unit. If that is not known, the task runs again.
                _ => Outcome::Interrupted,
            }
        }
        Wire::Failed(failed) => Outcome::Failed(Failure {
            item: failed.item.as_deref().map(Into::into),
            units: failed.units.iter().map(Into::into).collect(),
            ..Failure::new(failure_kind(failed.kind()), &failed.message)
        }),
        Wire::OutOfMemory(peak_bytes) => Outcome::OutOfMemory { peak_bytes: *peak_bytes },
        Wire::Interrupted(_) => Outcome::Interrupted,
        Wire::Declined(_) => Outcome::Declined,
        Wire::Unavailable(short) => {
            Outcome::Unavailable { why: short.why.clone(), rest: Micros(short.for_micros), passes: short.passes }
        }
    };
    let report = Report {
        outcome,
        took: Micros(result.took_micros),
        has_built: result.phases.is_some_and(|phases| phases.building > 0),
        spent: result.spent.unwrap_or_default().into(),
        kept: digest::decode_all(&result.kept)?,
    };
    let details = (!result.metrics.is_empty())
        .then(|| Box::new(Details { metrics: metrics(&result.metrics), ..Details::default() }));
    let product = Product {
        log: digest::decode(&result.log)?,
        details,
        notes: result.notes[..].into(),
        surroundings: result.built,
        ..Product::default()
    };
    let product = product.map_results(|_| stored);
    Ok(Returned { attempt: AttemptId(result.attempt), report, product, phases: result.phases })
}

fn outcome_of(results: &Results) -> Outcome {
    match results.sub_plan().map(SubPlanResults::check) {
        None => Outcome::Completed(results.to_yield()),
        Some(Ok(plan)) => Outcome::Decomposed(results.to_yield(), Box::new(plan)),
        Some(Err(why)) => Outcome::Failed(Failure::of_sub_plan(&why)),
    }
}

fn results(completed: &v1::Completed) -> Result<StoredResults, Malformed> {
    let Some(named) = &completed.results else {
        let positional = Positional::of_message(completed)?;
        return Ok(match positional.as_sub_plan() {
            Some(results) => StoredResults::Named(Some(results.shared())),
            None => StoredResults::Positional(Box::new(positional)),
        });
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
    Ok(StoredResults::Named(Some(results.shared())))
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
        Kind::Environment => FailureKind::Environment,
        Kind::Question => FailureKind::Question,
    }
}
