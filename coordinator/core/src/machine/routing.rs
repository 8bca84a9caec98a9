//! Which worker fetches a large blob from whom. Each goes to the source that is sending to the fewest
//! others, and a worker is a source as soon as it has begun to fetch. Workers that want one blob at
//! once thus form a chain, which takes hardly longer than a single transfer.

use std::collections::BTreeMap;

use fanwave_blobs::Digest;
use fanwave_plan::Micros;

use super::Core;
use crate::moves::{Route, are_two};
use crate::{AttemptId, Move, Node, RunId, TaskId, Transfer, WorkerId};

/// A route is not given up for a better one before it is this old.
const SETTLES_IN: Micros = Micros::from_secs(1);

/// A fetcher asks again each second. One that has not for this long has failed, or is busy with other things.
const LAPSES_IN: Micros = Micros::from_secs(5);

/// What may fetch blobs, and what it may fetch.
#[derive(Clone, Copy)]
pub enum Fetcher<'a> {
    /// An attempt or a prefetch, which may have the task's inputs.
    Task(RunId, TaskId),
    Copy(&'a [Digest]),
}

/// A blob that a worker is entitled to, and asks for.
#[derive(Clone, Copy)]
pub struct Wish {
    pub blob: Digest,
    pub is_stored: bool,
    pub arrived: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Direction {
    pub from: Node,
    /// The worker must pin its copy.
    pub keeps: bool,
}

/// The least is the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    /// It is still getting the blob, and over a much slower link.
    would_hold_up: bool,
    other_receivers: usize,
    needs_a_new_stream: bool,
    is_arriving: bool,
    node: Node,
}

impl Source {
    fn is_ideal(self) -> bool {
        !self.would_hold_up && self.other_receivers == 0
    }
}

impl Core {
    pub fn fetcher(&self, id: AttemptId) -> Option<(WorkerId, Fetcher<'_>)> {
        if let Some(attempt) = self.running.get(id).filter(|_| !self.produced.contains(id)) {
            return Some((attempt.worker, Fetcher::Task(attempt.run, attempt.task)));
        }
        if let Some((worker, Transfer::Copy { blobs, .. })) = self.moves.transfers.get(id) {
            return Some((*worker, Fetcher::Copy(blobs)));
        }
        if let Some(process) = self.processes.get(id) {
            return Some((process.worker, Fetcher::Task(process.run, super::warm::start_of(process.unit))));
        }
        self.prefetches.get(id).map(|prefetch| (prefetch.worker, Fetcher::Task(prefetch.run, prefetch.task)))
    }

    /// `from` could not be reached, has stalled or has sent bad bytes.
    pub fn note_peer_failed(&mut self, to: WorkerId, from: WorkerId) {
        if self.lab[from].is_connected() {
            self.moves.reach.note_failure(to, from, self.now);
        } else {
            self.note_peer_declined(to, from);
        }
    }

    pub fn note_peer_declined(&mut self, to: WorkerId, from: WorkerId) {
        self.moves.reach.note_declined(to, from, self.now);
    }

    /// Answers a fetcher that begins, or that asks again whether its sources still stand.
    pub fn locate(&mut self, now: Micros, id: AttemptId, wishes: &[Wish]) -> Option<Vec<Direction>> {
        self.advance(now);
        let (to, _) = self.fetcher(id)?;
        let mut previous = None;
        let mut directions = Vec::new();
        for &wish in wishes {
            let route = self.route(id, to, wish, previous);
            previous = Some(route.from);
            self.moves.routes.insert(wish.blob, to, route);
            if route.from == Node::Store && !wish.is_stored {
                self.want(wish.blob);
            }
            directions.push(Direction { from: route.from, keeps: route.keeps });
        }
        self.note_fetching(id);
        Some(directions)
    }

    /// `previous` is where the worker's blob before this one comes from.
    fn route(&mut self, by: AttemptId, to: WorkerId, wish: Wish, previous: Option<Node>) -> Route {
        let arrived = (wish.arrived, self.now);
        let known = self.moves.routes.get(wish.blob, to).copied().filter(|known| known.by == by);
        if let Some(known) = known.filter(|known| self.stands(known, to, wish)) {
            return Route { arrived, ..known };
        }
        self.end_route(wish.blob, to, wish.arrived);
        let from = self.best_source(to, wish, previous);
        let is_copy = matches!(self.fetcher(by), Some((_, Fetcher::Copy(_))));
        let keeps = !wish.is_stored && (is_copy || self.would_make_safe(to, wish.blob));
        Route { from, by, keeps, since: self.now, offset: wish.arrived, arrived }
    }

    fn best_source(&self, to: WorkerId, wish: Wish, previous: Option<Node>) -> Node {
        let routes = &self.moves.routes;
        let is_relay = routes.receivers(Node::Worker(to)).next().is_some();
        let is_ahead = |source: &Source| !matches!(source.node, Node::Worker(from) if is_relay && routes.passes_through(wish.blob, from, to));
        let as_before = previous.and_then(|node| self.source(node, to, wish));
        if let Some(source) = as_before.filter(|source| source.is_ideal() && is_ahead(source)) {
            return source.node;
        }
        let relays = routes.of(wish.blob).filter_map(|(relay, _)| self.source(Node::Worker(relay), to, wish));
        let mut sources: Vec<Source> = self.whole_sources(to, wish).chain(relays).collect();
        sources.sort_unstable();
        sources.into_iter().find(is_ahead).map_or(Node::Store, |source| source.node)
    }

    /// A relay is left for a source that has all of the blob and is idle, so that a slow link in a
    /// chain holds up those behind it only for a while.
    fn stands(&self, route: &Route, to: WorkerId, wish: Wish) -> bool {
        let has_a_better = || self.whole_sources(to, wish).any(Source::is_ideal);
        match self.source(route.from, to, wish) {
            Some(source) => !source.is_arriving || self.now < route.since + SETTLES_IN || !has_a_better(),
            None => route.from == Node::Store && self.whole_sources(to, wish).next().is_none(),
        }
    }

    /// Those that have all of the blob.
    fn whole_sources(&self, to: WorkerId, wish: Wish) -> impl Iterator<Item = Source> {
        let holders = self.moves.copies.holders(wish.blob).map(|(worker, _)| Node::Worker(worker));
        holders.chain([Node::Store]).filter_map(move |node| self.source(node, to, wish))
    }

    /// `None` if the worker cannot get the blob there. The coordinator's relaying is only a last resort.
    fn source(&self, node: Node, to: WorkerId, wish: Wish) -> Option<Source> {
        let (routes, blob) = (&self.moves.routes, wish.blob);
        let mut source = Source {
            would_hold_up: false,
            other_receivers: routes.receivers(node).filter(|&other| other != to).count(),
            needs_a_new_stream: !routes.is_sending(node, to),
            is_arriving: false,
            node,
        };
        let Node::Worker(from) = node else { return wish.is_stored.then_some(source) };
        if !self.may_fetch(to, from) {
            return None;
        }
        if !self.moves.copies.is_on(from, blob) {
            routes.get(blob, from).filter(|route| self.fetcher(route.by).is_some())?;
            source.is_arriving = true;
            source.would_hold_up = self.moves.tally.is_much_slower(from, to);
        }
        Some(source)
    }

    pub(super) fn may_fetch(&self, to: WorkerId, from: WorkerId) -> bool {
        to != from && self.lab[from].serves(&self.lab[to]) && self.moves.reach.may_fetch(to, from)
    }

    fn would_make_safe(&self, worker: WorkerId, blob: Digest) -> bool {
        self.lab[worker]
            .keeping_machine()
            .is_some_and(|own| !self.will_be_safe(blob) && self.keeping_machines(blob).all(|other| other != own))
    }

    /// Whether it is safe once the copies that are on their way have arrived and been synced.
    pub(super) fn will_be_safe(&self, blob: Digest) -> bool {
        are_two(self.keeping_machines(blob))
    }

    fn keeping_machines(&self, blob: Digest) -> impl Iterator<Item = std::net::IpAddr> {
        let pinned =
            self.moves.copies.holders(blob).filter(|(_, holding)| holding.is_pinned()).map(|(worker, _)| worker);
        let coming = self.moves.routes.of(blob).filter(|(_, route)| route.keeps).map(|(worker, _)| worker);
        pinned.chain(coming).filter_map(|worker| self.lab[worker].keeping_machine())
    }

    /// Counts what came that way for its task. In an embedded lab nothing leaves the machine.
    pub(super) fn end_route(&mut self, blob: Digest, to: WorkerId, arrived: u64) {
        let Some(route) = self.moves.routes.remove(blob, to) else { return };
        let moved = self.move_of(&route, to, (arrived, self.now));
        if let Some((_, Fetcher::Task(run, task))) =
            self.fetcher(route.by).filter(|_| moved.bytes > 0 && self.lab[to].network.is_some())
        {
            self.moves.tally.add((run, task), to, moved, self.now);
        }
    }

    fn move_of(&self, route: &Route, to: WorkerId, (arrived, at): (u64, Micros)) -> Move {
        let name = |worker: WorkerId| self.lab[worker].spec().name.clone();
        let from = if let Node::Worker(from) = route.from { Some(name(from)) } else { None };
        Move { from, to: name(to), bytes: arrived.saturating_sub(route.offset), took: at - route.since }
    }

    pub(super) fn drop_ended_routes(&mut self) {
        let mut routes = std::mem::take(&mut self.moves.routes);
        routes.keep_only(|_, route| self.fetcher(route.by).is_some() && self.now < route.arrived.1 + LAPSES_IN);
        self.moves.routes = routes;
    }

    /// Whether `to` has been sent to `from` for each of these.
    pub fn vouches(&self, from: WorkerId, to: WorkerId, mut blobs: impl Iterator<Item = Digest>) -> bool {
        let is_sent = |blob| self.moves.routes.get(blob, to).is_some_and(|route| route.from == Node::Worker(from));
        self.lab[to].is_connected() && blobs.all(is_sent)
    }

    /// What is on its way for the tasks of a run that `is_meant` picks, each with how many bytes it will have been in all.
    pub fn moves_under_way(&self, run: RunId, is_meant: impl Fn(TaskId) -> bool) -> impl Iterator<Item = (Move, u64)> {
        let of_task = move |(to, by, routes)| match self.fetcher(by) {
            Some((_, Fetcher::Task(of, task))) if of == run && is_meant(task) => {
                Some(self.sum_by_source((run, task), to, routes))
            }
            _ => None,
        };
        self.moves.routes.by_fetcher().filter(|(to, ..)| self.lab[*to].network.is_some()).filter_map(of_task).flatten()
    }

    fn sum_by_source<'a>(
        &self,
        task: (RunId, TaskId),
        to: WorkerId,
        routes: impl Iterator<Item = (Digest, &'a Route)>,
    ) -> Vec<(Move, u64)> {
        let mut sums: BTreeMap<Node, (Move, u64)> = BTreeMap::new();
        for (blob, route) in routes {
            let moved = self.move_of(route, to, route.arrived);
            let (sum, total) = sums.entry(route.from).or_insert_with(|| {
                let arrived = self.moves.tally.of(task).find(|done| done.is_between_the_same(&moved)).cloned();
                let arrived = arrived.unwrap_or(Move { bytes: 0, took: Micros::ZERO, ..moved.clone() });
                (arrived.clone(), arrived.bytes)
            });
            sum.bytes += moved.bytes;
            sum.took = sum.took.max(moved.took);
            *total += blob.size - route.offset;
        }
        sums.into_values().collect()
    }

    /// What has arrived for a task that has not ended.
    pub fn moves_for(&self, run: RunId, task: TaskId) -> impl Iterator<Item = &Move> {
        self.moves.tally.of((run, task))
    }
}
