//! From a submission's map and choices to its resolved plan. This is the only place where the
//! coordinator parses a run's map.

use std::sync::Arc;

use anyhow::bail;
use fanwave_blobs::Source;
use fanwave_core::{Resolved, RunOptions, WorkerSpec};
use fanwave_plan::{Links, Thresholds, UnitId, UnitMap, limits};
use fanwave_proto::digest;

use crate::product::read_sources;
use crate::run_data::Sent;
use crate::store::Blobs;
use crate::stored::{RunRow, StoredPlan};

/// A run that is turned down for what it is, and not for a fault of the lab's.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct Refusal(pub Vec<String>);

pub fn refuse<T>(reason: impl Into<String>) -> anyhow::Result<T> {
    bail!(Refusal(vec![reason.into()]))
}

fn read_blob(blobs: &Blobs, name: &[u8]) -> anyhow::Result<Vec<u8>> {
    match digest::decode(name)? {
        digest if digest.size > 4 * limits::MAP_BYTES => refuse("the submission is larger than any map's"),
        digest => Ok(blobs.bytes(digest)?),
    }
}

pub fn read_sent(blobs: &Blobs, row: RunRow) -> anyhow::Result<Sent> {
    let sources = read_sources(&read_blob(blobs, &row.submission.sources)?)?;
    let checkout = sources.checkout.map(|json| read_blob(blobs, &digest::encode(json))).transpose()?;
    let checkout = checkout.map(|json| serde_json::from_slice(&json)).transpose()?;
    Ok(Sent { row, sources, checkout })
}

pub fn lower(blobs: &Blobs, sent: &Sent, lab: &[WorkerSpec], embedded: bool) -> anyhow::Result<StoredPlan> {
    let submission = &sent.row.submission;
    let map = UnitMap::new(String::from_utf8(read_blob(blobs, &submission.map)?)?);
    let thresholds = if submission.plan_defaults.is_empty() {
        Thresholds::default()
    } else {
        serde_json::from_str(&submission.plan_defaults)?
    };
    let mut plan =
        map.check_as(sent.row.age, Links::Ignore, &thresholds).or_else(|problems| refuse(problems.to_string()))?;
    drop(map);

    if let Some(checkout) = &sent.checkout {
        plan.bind(checkout);
    }
    let units =
        |ids: &[String]| ids.iter().map(|id| plan.find(id).or_else(refuse)).collect::<anyhow::Result<Vec<UnitId>>>();
    let options = RunOptions {
        priority: submission.priority,
        by_a_model: submission.by_a_model,
        confined: submission.confined || submission.by_a_model,
        approved: units(&submission.approved)?,
        wait_for_workers: submission.wait_for_workers,
        cap_cpu: embedded,
        reuse_all: submission.retry_of.is_some(),
        redo: units(&submission.redo)?,
        agent: submission.agent.clone(),
        allow_remote_models: submission.allow_remote_models,
        budget: submission.budget.unwrap_or_default().into(),
        limit: submission.limit,
    };
    Ok(StoredPlan { resolved: Resolved::new(sent.row.id(), Arc::new(plan), &options, lab), options })
}
