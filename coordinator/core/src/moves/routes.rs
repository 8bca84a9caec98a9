//! The fetches that are under way: for each blob and each worker that wants it, where it comes from.

use std::collections::{BTreeMap, BTreeSet};

use fanwave_blobs::Digest;
use fanwave_plan::Micros;

use crate::{AttemptId, WorkerId};

/// Somewhere that a blob can come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    Worker(WorkerId),
    Store,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub from: Node,
    /// The attempt, prefetch or transfer that fetches it.
    pub by: AttemptId,
    /// The copy will be pinned.
    pub keeps: bool,
    pub since: Micros,
    /// How much had arrived when the route was chosen.
    pub offset: u64,
    /// How much had arrived when the worker last asked, and when that was.
    pub arrived: (u64, Micros),
}

const ALL_WORKERS: [WorkerId; 2] = [WorkerId(0), WorkerId(u32::MAX)];

#[derive(Default)]
pub(crate) struct Routes {
    routes: BTreeMap<(Digest, WorkerId), Route>,
    /// How many blobs each node is sending to each worker.
    streams: BTreeMap<(Node, WorkerId), usize>,
    /// The blobs of each worker's fetchers.
    fetchers: BTreeMap<(WorkerId, AttemptId), BTreeSet<Digest>>,
}

impl Routes {
    pub fn get(&self, blob: Digest, to: WorkerId) -> Option<&Route> {
        self.routes.get(&(blob, to))
    }

    pub fn insert(&mut self, blob: Digest, to: WorkerId, route: Route) {
        self.remove(blob, to);
        *self.streams.entry((route.from, to)).or_default() += 1;
        self.fetchers.entry((to, route.by)).or_default().insert(blob);
        self.routes.insert((blob, to), route);
    }

    pub fn remove(&mut self, blob: Digest, to: WorkerId) -> Option<Route> {
        let route = self.routes.remove(&(blob, to))?;
        let blobs = self.streams.get_mut(&(route.from, to)).expect("each route is counted");
        *blobs -= 1;
        if *blobs == 0 {
            self.streams.remove(&(route.from, to));
        }
        let of_fetcher = self.fetchers.get_mut(&(to, route.by)).expect("each route has its fetcher");
        of_fetcher.remove(&blob);
        if of_fetcher.is_empty() {
            self.fetchers.remove(&(to, route.by));
        }
        Some(route)
    }

    pub fn keep_only(&mut self, stays: impl Fn(WorkerId, &Route) -> bool) {
        let ended: Vec<_> =
            self.routes.iter().filter(|((_, to), route)| !stays(*to, route)).map(|(key, _)| *key).collect();
        for (blob, to) in ended {
            self.remove(blob, to);
        }
    }

    /// Each fetcher, with its worker and its routes.
    pub fn by_fetcher(&self) -> impl Iterator<Item = (WorkerId, AttemptId, impl Iterator<Item = (Digest, &Route)>)> {
        self.fetchers
            .iter()
            .map(move |(&(to, by), blobs)| (to, by, blobs.iter().map(move |&blob| (blob, &self.routes[&(blob, to)]))))
    }

    /// The workers that are fetching the blob.
    pub fn of(&self, blob: Digest) -> impl Iterator<Item = (WorkerId, &Route)> {
        self.routes.range((blob, ALL_WORKERS[0])..=(blob, ALL_WORKERS[1])).map(|(&(_, to), route)| (to, route))
    }

    /// The workers that a node is sending to.
    pub fn receivers(&self, from: Node) -> impl Iterator<Item = WorkerId> {
        self.streams.range((from, ALL_WORKERS[0])..=(from, ALL_WORKERS[1])).map(|(&(_, to), _)| to)
    }

    pub fn is_sending(&self, from: Node, to: WorkerId) -> bool {
        self.streams.contains_key(&(from, to))
    }

    pub fn is_receiving(&self, worker: WorkerId) -> bool {
        self.fetchers.range((worker, AttemptId(0))..=(worker, AttemptId(u64::MAX))).next().is_some()
    }

    /// Whether the blob reaches `worker` by way of `relay`.
    pub fn passes_through(&self, blob: Digest, mut worker: WorkerId, relay: WorkerId) -> bool {
        while let Some(Route { from: Node::Worker(from), .. }) = self.get(blob, worker) {
            if *from == relay {
                return true;
            }
            worker = *from;
        }
        false
    }
}
