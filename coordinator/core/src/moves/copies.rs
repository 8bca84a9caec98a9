//! Which workers have each large blob, as they have told it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use fanwave_blobs::Digest;
use foldhash::HashMap;
use smallvec::SmallVec;

use crate::{Lab, WorkerId};

/// What a worker has of a blob.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holding {
    Gone,
    /// It may evict it.
    Cached,
    /// It is pinned, but a power cut could still take it.
    Syncing,
    /// It is pinned, and on the disk.
    Kept,
}

impl Holding {
    /// A worker pins a blob until it is told that the store has it.
    pub fn is_pinned(self) -> bool {
        matches!(self, Self::Syncing | Self::Kept)
    }
}

#[derive(Default)]
struct Held {
    all: BTreeSet<Digest>,
    pinned: BTreeSet<Digest>,
}

#[derive(Default)]
pub(crate) struct Copies {
    by_blob: HashMap<Digest, SmallVec<(WorkerId, Holding), 2>>,
    by_worker: BTreeMap<WorkerId, Held>,
}

impl Copies {
    pub fn set(&mut self, worker: WorkerId, blob: Digest, holding: Holding) {
        let held = self.by_worker.entry(worker).or_default();
        let holders = self.by_blob.entry(blob).or_default();
        holders.retain(|(holder, _)| *holder != worker);
        held.all.remove(&blob);
        held.pinned.remove(&blob);
        if holding != Holding::Gone {
            holders.push((worker, holding));
            held.all.insert(blob);
            held.pinned.extend(holding.is_pinned().then_some(blob));
        } else if holders.is_empty() {
            self.by_blob.remove(&blob);
        }
    }

    pub fn forget(&mut self, worker: WorkerId) {
        let Some(held) = self.by_worker.remove(&worker) else { return };
        held.all.into_iter().for_each(|blob| self.set(worker, blob, Holding::Gone));
        self.by_worker.remove(&worker);
    }

    pub fn holders(&self, blob: Digest) -> impl Iterator<Item = (WorkerId, Holding)> {
        self.by_blob.get(&blob).into_iter().flatten().copied()
    }

    pub fn exists(&self, blob: Digest) -> bool {
        self.by_blob.contains_key(&blob)
    }

    pub fn is_on(&self, worker: WorkerId, blob: Digest) -> bool {
        self.by_worker.get(&worker).is_some_and(|held| held.all.contains(&blob))
    }

    pub fn pinned_on(&self, worker: WorkerId) -> impl Iterator<Item = Digest> {
        self.by_worker.get(&worker).into_iter().flat_map(|held| held.pinned.iter().copied())
    }

    /// The workers that keep something which the store lacks.
    pub fn keepers(&self) -> impl Iterator<Item = WorkerId> {
        self.by_worker.iter().filter(|(_, held)| !held.pinned.is_empty()).map(|(worker, _)| *worker)
    }

    /// Whether two of the lab's own machines keep it.
    pub fn is_safe(&self, blob: Digest, lab: &Lab) -> bool {
        let keepers = self.holders(blob).filter(|(_, holding)| *holding == Holding::Kept);
        are_two(keepers.filter_map(|(worker, _)| lab[worker].keeping_machine()))
    }
}

pub(crate) fn are_two(mut machines: impl Iterator<Item = IpAddr>) -> bool {
    machines.next().is_some_and(|first| machines.any(|other| other != first))
}
