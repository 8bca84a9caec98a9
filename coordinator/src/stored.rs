//! What the engine hands to its store, and what a store gives back.

use std::collections::BTreeMap;

use bytes::Bytes;
use fanwave_blobs::Digest;
use fanwave_core::{Entry, Page, Resolved, RunId, RunOptions, WorkerRecord};
use fanwave_plan::{Age, Micros, Name, UnitId};
use fanwave_proto::v1;
use serde::{Deserialize, Serialize};

use crate::product::{LegacySubPlan, Product, StoredProduct};
use crate::reuse::{CacheEntry, Write};

pub enum Change {
    Line(RunId, Box<Line>),
    /// Of the run as the lines before it have left it.
    Snapshot(RunId, Box<Snapshot>),
    Ended(RunId, Box<v1::RunSummary>),
    Action(RunId, Box<v1::Action>),
    Worker(Box<WorkerRecord>),
    Forget(Name),
    Blob(Digest, Bytes),
    Cached(Box<CacheEntry>),
    Wrote(String, Write),
    Timings(Vec<(u64, Micros)>),
}

#[derive(Clone)]
pub struct RunRow {
    pub submission: v1::Submission,
    pub submitted: Micros,
    /// The id of the ticket that submitted it.
    pub ticket: String,
    /// For each unit whose map lists its items, that list as a blob.
    pub item_lists: BTreeMap<UnitId, Digest>,
    /// Present once the run has ended.
    pub summary: Option<v1::RunSummary>,
    pub fetched: bool,
    /// Of its map, and of the sub-plans that its journal has as text.
    pub age: Age,
}

impl RunRow {
    pub fn id(&self) -> RunId {
        RunId(self.submission.run)
    }
}

/// All that was decided when a run was accepted.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredPlan {
    pub resolved: Resolved,
    pub options: RunOptions,
}

impl StoredPlan {
    /// MessagePack with the fields' names, so that a later release can add fields.
    pub fn encode(&self) -> Vec<u8> {
        rmp_serde::to_vec_named(self).expect("a vector grows as needed")
    }

    pub fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        Ok(rmp_serde::from_slice(bytes)?)
    }
}

/// A run's state, which saves replaying the journal up to it. The journal stays the record: a snapshot
/// that cannot be read is passed over.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub state: Vec<u8>,
    /// From the engine, the pages that have changed. From the store, all of them.
    pub task_pages: Vec<Page>,
    pub product_pages: Vec<Page>,
}

impl Snapshot {
    /// Raise it when a snapshot's pages are packed differently, or a field of its state changes its meaning.
    pub const LAYOUT: u32 = 3;
}

/// An entry, with what its attempt left behind.
#[derive(Serialize, Deserialize)]
pub struct Line<P = Product>(pub Entry, pub Option<P>);

/// A line of a journal in any format.
pub enum StoredLine {
    Entry(Box<Line<StoredProduct>>),
    /// Formats 1 and 2 have a sub-plan as the text of its map.
    SubPlan {
        at: Micros,
        unit: UnitId,
        sub_plan: LegacySubPlan,
    },
}

impl StoredLine {
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct LegacyEntry {
            at: Micros,
            record: LegacyRecord,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum LegacyRecord {
            Decomposed { unit: UnitId, sub_plan: LegacySubPlan },
        }
        serde_json::from_str(json).map(Self::Entry).or_else(|error| {
            let (LegacyEntry { at, record }, ()) = serde_json::from_str(json).map_err(|_| error)?;
            let LegacyRecord::Decomposed { unit, sub_plan } = record;
            Ok(Self::SubPlan { at, unit, sub_plan })
        })
    }
}
