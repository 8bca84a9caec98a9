//! The last stage: storing an attempt's results and its log, and writing its report.

use std::collections::HashSet;
use std::io;

use std::time::Duration;

use bytes::Bytes;
use fanwave_blobs::{Digest, Layered, Parcel, Source};
use fanwave_proto::INLINE_BYTES;
use fanwave_proto::transfer::Remote;
use fanwave_proto::v1::Priority;
use tokio_util::sync::CancellationToken;

use super::context::Attempt;
use super::keep::Outputs;
use crate::task::{FailureKind, Incomplete, MESSAGE_BYTES_KEPT, Report, Results, failed_by, shorten};

/// The blobs of an attempt's results.
#[derive(Default)]
pub struct Parcels {
    for_coordinator: Parcel,
    /// These stay with the submitter.
    private: Parcel,
}

/// Results whose blobs are still in memory or in the attempt's folders.
pub struct Collected {
    results: Results,
    parcels: Parcels,
}

/// Results whose blobs have been stored or pinned, or will travel in the report.
pub struct Delivered {
    results: Results,
    inline: Vec<Bytes>,
    kept: Vec<Digest>,
}

impl Parcels {
    pub fn choose(&mut self, is_private: bool) -> &mut Parcel {
        if is_private { &mut self.private } else { &mut self.for_coordinator }
    }
}

impl Collected {
    pub fn new(results: Results, parcels: Parcels) -> Self {
        Self { results, parcels }
    }
}

/// `outputs` is present for a job, whose outputs are files in its folder.
pub fn deliver(
    attempt: &Attempt<'_>,
    collected: Collected,
    outputs: Option<&Outputs<'_>>,
) -> Result<Delivered, Incomplete> {
    let Collected { results, parcels: Parcels { for_coordinator: mut parcel, private } } = collected;
    let inline = parcel.take_small(INLINE_BYTES);
    keep_in_vault(attempt, &private).map_err(failed_by(FailureKind::BadOutput))?;
    let kept = outputs.map(|outputs| outputs.pin(&results, &parcel)).unwrap_or_default();
    let is_kept: HashSet<&Digest> = kept.iter().collect();
    let mut others = parcel.digests();
    others.retain(|digest| !is_kept.contains(digest));
    if !others.is_empty() {
        let _flow = attempt.site().sending().begin(Priority::Urgent);
        // An output that could not be pinned may have been moved to the cache already.
        let source = Layered(vec![attempt.site().stager().cache(), &parcel]);
        attempt.coordinator().store().upload(&source, &others).map_err(failed_by(FailureKind::BadOutput))?;
    }
    if let Some(outputs) = outputs {
        outputs.cache_uploaded(&parcel, &others);
    }
    Ok(Delivered { results, inline, kept })
}

fn keep_in_vault(attempt: &Attempt<'_>, parcel: &Parcel) -> io::Result<()> {
    let Some(vault) = attempt.site().vault() else { return Ok(()) };
    parcel.read(&parcel.digests(), &mut |digest, from| vault.insert(digest, from))
}

pub fn conclude(attempt: &Attempt<'_>, ended: Result<Delivered, Incomplete>) -> Report {
    let mut report = match ended {
        Ok(Delivered { results, inline, kept }) => Report { inline, kept, ..attempt.report(Ok(results)) },
        Err(incomplete) => attempt.report(Err(without_private_details(attempt, attempt.control().explain(incomplete)))),
    };
    let assignment = attempt.assignment();
    let run = format_args!("{:010x}", assignment.run);
    match &report.outcome {
        Err(Incomplete::Failed(failure)) => {
            if failure.message().len() > MESSAGE_BYTES_KEPT {
                attempt.log(failure.message());
            }
            let error = shorten(failure.message().into(), MESSAGE_BYTES_KEPT);
            tracing::info!(%run, unit = assignment.unit, attempt = assignment.number, error, "an attempt failed")
        }
        _ => tracing::debug!(%run, unit = assignment.unit, attempt = assignment.number, "an attempt ended"),
    }
    match deliver_log(attempt, &mut report.inline) {
        Ok(log) => report.log = log,
        Err(error) => tracing::warn!(%run, unit = assignment.unit, "its log was not kept: {error}"),
    }
    report
}

/// Moves a private unit's message to its log, as most kinds can quote a file, its name or an item.
fn without_private_details(attempt: &Attempt<'_>, incomplete: Incomplete) -> Incomplete {
    use FailureKind::{Budget, ExitCode, MissingOutput, Signal, Timeout};
    let quotes_nothing = matches!(&incomplete, Incomplete::Failed(failure) if matches!(failure.kind(), ExitCode | Signal | Timeout | MissingOutput | Budget));
    if quotes_nothing || !attempt.assignment().private.details {
        return incomplete;
    }
    incomplete.map_message(|message| {
        attempt.log(message);
        "the details are in its log, on the submitter".into()
    })
}

/// Adds a small log to `inline`.
fn deliver_log(attempt: &Attempt<'_>, inline: &mut Vec<Bytes>) -> io::Result<Digest> {
    let log = attempt.site().keys().blot_out(attempt.control().log().since(0));
    let is_inline_already = inline.iter().any(|blob| *blob == log);
    let mut parcel = Parcel::default();
    let digest = parcel.add(log);
    if attempt.assignment().private.details {
        keep_in_vault(attempt, &parcel)?;
    } else if !is_inline_already {
        inline.extend(parcel.take_small(Digest::SMALL_BYTES));
        let mut store = attempt.coordinator().store();
        let one_try;
        if attempt.control().stop().is_some() {
            // A stop cancels the attempt's transfers, but its log is still wanted.
            one_try = Remote { cancel: CancellationToken::new(), patience: Duration::ZERO, ..store.clone() };
            store = &one_try;
        }
        store.upload(&parcel, &parcel.digests())?;
    }
    Ok(digest)
}
