//! Writing an attempt's report as a message that can be sent.

use std::time::Duration;

use fanwave_blobs::{Artifact, Digest};
use fanwave_plan::size;
use fanwave_proto::v1::completed::Results as ResultsMessage;
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::result::Outcome;
use fanwave_proto::{MESSAGE_BYTES, digest, v1};
use prost::Message;

use super::header::Header;
use crate::task::{FailureKind, Incomplete, MESSAGE_BYTES_KEPT, Report, Results, failed, shorten};

/// More than a claim's age and all the framing around its header and its result.
const FRAMING_BYTES: usize = 64;

pub fn write_report(report: Report) -> v1::Result {
    let outcome = match report.outcome {
        Ok(results) => {
            Outcome::Completed(v1::Completed { results: Some(write_results(results)), ..Default::default() })
        }
        Err(incomplete) => write_incomplete(incomplete, report.item),
    };
    let phases = report.phases.map(|phases| v1::Phases {
        staged: micros(phases.staged),
        executed: micros(phases.executed),
        verified: micros(phases.verified),
        building: micros(phases.building),
    });
    v1::Result {
        attempt: report.attempt,
        took_micros: micros(report.took),
        outcome: Some(outcome),
        log: digest::encode(report.log),
        inline: report.inline,
        spent: report.spent.map(Into::into),
        phases,
        notes: report.notes,
        kept: digest::encode_all(&report.kept),
        metrics: write_metrics(report.metrics),
        built: report.built,
    }
}

pub fn write_metrics(metrics: Vec<(String, f64)>) -> Vec<v1::Metric> {
    metrics.into_iter().map(|(name, value)| v1::Metric { name, value }).collect()
}

/// The last guard against a message that the coordinator would refuse, taking the connection with it.
/// A result that does not fit in a claim becomes a failure of its unit.
pub fn fit(mut result: v1::Result, header: &Header) -> v1::Result {
    // An earlier version may have saved it, and bounded none of its texts.
    if let Some(
        Outcome::Failed(v1::Failed { message: text, .. }) | Outcome::Unavailable(v1::Unavailable { why: text, .. }),
    ) = &mut result.outcome
    {
        *text = shorten(std::mem::take(text), MESSAGE_BYTES_KEPT);
    }
    let bytes = header.message().encoded_len() + result.encoded_len() + FRAMING_BYTES;
    if bytes <= MESSAGE_BYTES {
        return result;
    }
    let why =
        format!("its report has {}, and a message holds at most {}", size(bytes as u64), size(MESSAGE_BYTES as u64));
    let log = digest::decode(&result.log).ok().filter(|log| log.is_small());
    let inline_log = result.inline.iter().find(|blob| Some(Digest::of(blob)) == log).cloned();
    v1::Result {
        outcome: Some(write_incomplete(failed(FailureKind::BadOutput, why), None)),
        inline: inline_log.into_iter().collect(),
        notes: Vec::new(),
        kept: Vec::new(),
        ..result
    }
}

/// The coordinator adds it to times, so it is kept far from overflowing.
fn micros(time: Duration) -> u64 {
    time.as_micros().min(i64::MAX as u128 / 2) as u64
}

fn write_results(results: Results) -> ResultsMessage {
    let all = |outputs: Vec<Artifact>| outputs.into_iter().map(Into::into).collect();
    match results {
        Results::Made { outputs, stdout, changes } => ResultsMessage::Made(v1::Made {
            outputs: all(outputs),
            stdout: stdout.map(digest::encode),
            changes: changes.map(digest::encode),
        }),
        Results::Listed { items, marks, count } => {
            ResultsMessage::Listed(v1::Listed { items: digest::encode(items), marks: digest::encode(marks), count })
        }
        Results::Joined { outputs, stdout, failed_items } => ResultsMessage::Joined(v1::Joined {
            outputs: all(outputs),
            stdout: digest::encode(stdout),
            failed_items: digest::encode(failed_items),
        }),
        Results::SubPlan { map, sources, changes } => ResultsMessage::SubPlan(Box::new(v1::SubPlan {
            map,
            sources: Some((*sources).into()),
            changes: changes.map(digest::encode),
        })),
        Results::Judged => ResultsMessage::Judged(v1::Nothing {}),
    }
}

fn write_incomplete(incomplete: Incomplete, item: Option<String>) -> Outcome {
    match incomplete {
        Incomplete::Failed(failure) => Outcome::Failed(v1::Failed {
            kind: write_kind(failure.kind()).into(),
            message: failure.message().into(),
            units: failure.units().into(),
            item,
        }),
        Incomplete::OutOfMemory { peak_bytes } => Outcome::OutOfMemory(peak_bytes),
        Incomplete::Interrupted => Outcome::Interrupted(v1::Nothing {}),
        Incomplete::Declined => Outcome::Declined(v1::Nothing {}),
        Incomplete::Unavailable(unavailable) => Outcome::Unavailable(v1::Unavailable {
            why: unavailable.why().into(),
            for_micros: micros(unavailable.rest()),
            passes: unavailable.passes(),
        }),
    }
}

fn write_kind(kind: FailureKind) -> Kind {
    match kind {
        FailureKind::CouldNotStart => Kind::CouldNotStart,
        FailureKind::Setup => Kind::Setup,
        FailureKind::ExitCode => Kind::ExitCode,
        FailureKind::Signal => Kind::Signal,
        FailureKind::Timeout => Kind::Timeout,
        FailureKind::MissingOutput => Kind::MissingOutput,
        FailureKind::BadOutput => Kind::BadOutput,
        FailureKind::Check => Kind::Check,
        FailureKind::DiskFull => Kind::DiskFull,
        FailureKind::Items => Kind::Items,
        FailureKind::Schema => Kind::Schema,
        FailureKind::Verdict => Kind::Verdict,
        FailureKind::Model => Kind::Model,
        FailureKind::Budget => Kind::Budget,
        FailureKind::Paths => Kind::Paths,
        FailureKind::Merge => Kind::Merge,
        FailureKind::SubPlan => Kind::SubPlan,
        FailureKind::Environment => Kind::Environment,
        FailureKind::Question => Kind::Question,
    }
}

#[cfg(test)]
mod tests {
    use fanwave_proto::v1::from_worker;

    use super::*;

    #[test]
    fn a_result_is_kept_for_as_long_as_its_claim_fits() {
        let header = Header::new(v1::Attempt { id: u64::MAX, basis: 1, ..Default::default() });
        let mut kept = Vec::new();
        for room in [0, 32, 64, 96, 128] {
            let map = "x".repeat(MESSAGE_BYTES - room);
            let results = Results::SubPlan { map, sources: Box::default(), changes: None };
            let result = fit(write_report(Report::new(u64::MAX, Ok(results))), &header);
            kept.push(matches!(result.outcome, Some(Outcome::Completed(_))));
            let claim =
                v1::Claim { attempt: Some(header.message().clone()), age_micros: u64::MAX, result: Some(result) };
            assert!(
                v1::FromWorker { message: Some(from_worker::Message::Claim(claim)) }.encoded_len() <= MESSAGE_BYTES
            );
        }
        assert_eq!(kept, [false, false, false, false, true]);
    }
}
