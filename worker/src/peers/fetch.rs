//! Fetching large blobs from wherever the coordinator says, with a stream from each source at once.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, mpsc};
use std::thread::Scope;
use std::time::{Duration, Instant};

use fanwave_blobs::{Arrival, Damaged, Digest, OutOfStep, Source, Store};
use fanwave_proto::transfer::{Remote, Rest, Suspicion, status_in};
use fanwave_proto::{Malformed, is_transient, v1};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Code, Status};

use super::Traffic;
use super::stream::{Origin, Stream};
use crate::cache::Fetch;

/// How many blobs are asked for at a time.
const WINDOW: usize = 256;
/// How often the coordinator is told how far the blobs are, and asked whether there are better sources.
const REVIEW: Duration = Duration::from_secs(1);
const AFTER_A_BREAK: Duration = Duration::from_millis(200);

/// What all of a worker's transfers share.
pub struct Dialer {
    name: String,
    session: u64,
    /// A connection of its own, so that no question waits behind a large transfer.
    control: Remote,
    receiving: Traffic,
    sending: Traffic,
}

impl Dialer {
    pub fn new(name: String, session: u64, control: Remote) -> Self {
        Self { name, session, control, receiving: Traffic::default(), sending: Traffic::default() }
    }

    pub(super) fn control(&self) -> &Remote {
        &self.control
    }

    pub fn receiving(&self) -> &Traffic {
        &self.receiving
    }

    pub fn sending(&self) -> &Traffic {
        &self.sending
    }

    pub(super) async fn vouch(&self, request: v1::PeerRequest) -> Result<(), Status> {
        let asked = v1::VouchRequest { name: self.name.clone(), session: self.session, request: Some(request) };
        self.control.client.clone().vouch(asked).await.map(drop)
    }
}

/// Fetches for one attempt, prefetch or transfer.
pub struct Fetcher<'a> {
    dialer: &'a Dialer,
    /// The coordinator's store, as that attempt may read it.
    store: &'a Remote,
    /// The blobs that never leave the submitter, and that nobody is asked for.
    vault: Option<&'a Store>,
    priority: v1::Priority,
}

impl<'a> Fetcher<'a> {
    pub fn new(dialer: &'a Dialer, store: &'a Remote, vault: Option<&'a Store>, priority: v1::Priority) -> Self {
        Self { dialer, store, vault, priority }
    }
}

impl Fetch for Fetcher<'_> {
    fn is_for(&self, digest: Digest) -> bool {
        !self.vault.is_some_and(|vault| vault.has(digest))
    }

    fn fetch(
        &self,
        mut arrivals: Vec<Arc<Arrival>>,
        arrived: &mut dyn FnMut(&Arrival, bool) -> io::Result<()>,
    ) -> io::Result<()> {
        // All workers take blobs in one order, so two that relay to each other never wait for each other.
        arrivals.sort_by_key(|arrival| arrival.digest());
        while !arrivals.is_empty() {
            let _flow = self.dialer.receiving.begin(self.priority);
            let left =
                arrivals.drain(..arrivals.len().min(WINDOW)).map(|arrival| (arrival.digest(), arrival)).collect();
            std::thread::scope(|scope| Window::new(self, scope, left).fetch(arrived))?;
        }
        Ok(())
    }
}

enum Event {
    Arrived(Digest),
    /// With the stream's number.
    Broke(usize, io::Error),
}

struct Open {
    number: usize,
    /// Absent for the coordinator.
    peer: Option<v1::Pass>,
    blobs: BTreeSet<Digest>,
    _ends: DropGuard,
}

struct Window<'scope, 'env> {
    fetcher: &'env Fetcher<'env>,
    scope: &'scope Scope<'scope, 'env>,
    left: BTreeMap<Digest, Arc<Arrival>>,
    to_pin: BTreeSet<Digest>,
    streams: Vec<Open>,
    streams_opened: usize,
    events: (mpsc::Sender<Event>, mpsc::Receiver<Event>),
    /// The next request, with the peers that have let this worker down since the last.
    complaints: v1::LocateRequest,
    suspicion: Suspicion,
}

impl<'scope, 'env> Window<'scope, 'env> {
    fn new(
        fetcher: &'env Fetcher<'env>,
        scope: &'scope Scope<'scope, 'env>,
        left: BTreeMap<Digest, Arc<Arrival>>,
    ) -> Self {
        Self {
            fetcher,
            scope,
            left,
            to_pin: BTreeSet::new(),
            streams: Vec::new(),
            streams_opened: 0,
            events: mpsc::channel(),
            complaints: v1::LocateRequest::default(),
            suspicion: Suspicion::default(),
        }
    }

    fn fetch(mut self, arrived: &mut dyn FnMut(&Arrival, bool) -> io::Result<()>) -> io::Result<()> {
        let mut review_at = Instant::now();
        while !self.left.is_empty() {
            match self.events.1.recv_timeout(review_at.saturating_duration_since(Instant::now())) {
                Ok(Event::Arrived(digest)) => {
                    self.streams.iter_mut().for_each(|stream| _ = stream.blobs.remove(&digest));
                    self.streams.retain(|stream| !stream.blobs.is_empty());
                    if let Some(arrival) = self.left.remove(&digest) {
                        arrived(&arrival, self.to_pin.contains(&digest))?;
                    }
                }
                Ok(Event::Broke(number, error)) => {
                    if let Some(position) = self.streams.iter().position(|stream| stream.number == number) {
                        let stream = self.streams.swap_remove(position);
                        review_at = review_at.min(Instant::now() + self.note_break(stream.peer, error)?);
                    }
                }
                Err(_) => review_at = Instant::now() + self.review()?,
            }
        }
        Ok(())
    }

    /// Returns how long to wait before asking for another source, or the error if none would help.
    fn note_break(&mut self, peer: Option<v1::Pass>, error: io::Error) -> io::Result<Duration> {
        let status = status_in(&error);
        if OutOfStep::is_in(&error) {
            return Ok(Duration::ZERO);
        }
        let Some(peer) = peer else {
            return if status.is_some_and(is_transient) {
                Ok(AFTER_A_BREAK)
            } else {
                self.suspicion.consider(error).map(|()| Duration::ZERO)
            };
        };
        let is_this_workers = status.is_none() && Damaged::in_error(&error).is_none();
        if is_this_workers || self.fetcher.store.cancel.is_cancelled() {
            return Err(error);
        }
        if status.is_some_and(|status| matches!(status.code(), Code::NotFound | Code::PermissionDenied)) {
            tracing::debug!("the peer {} has declined: {error}", peer.name);
            self.complaints.declined.push(peer.name);
        } else {
            tracing::warn!("the peer {} is passed over for a while: {error}", peer.name);
            self.complaints.failed.push(peer.name);
        }
        Ok(Duration::ZERO)
    }

    /// Asks where each blob is to come from, and opens and closes streams to match. Returns when to ask again.
    fn review(&mut self) -> io::Result<Duration> {
        let store = self.fetcher.store;
        let blobs =
            self.left.values().map(|arrival| Rest { digest: arrival.digest(), offset: arrival.offset() }).collect();
        let request = v1::LocateRequest { attempt: store.attempt, blobs: Some(blobs), ..self.complaints.clone() };
        let routes = match store.call(self.fetcher.dialer.control.client.clone().locate(request)) {
            Ok(routes) => routes.into_inner(),
            // The streams from peers go on meanwhile.
            Err(error) if status_in(&error).is_some_and(is_transient) => return Ok(AFTER_A_BREAK),
            Err(error) => return Err(error),
        };
        self.complaints = v1::LocateRequest::default();
        let mut by_source: BTreeMap<Option<u32>, BTreeSet<Digest>> = BTreeMap::new();
        for (&digest, route) in self.left.keys().zip(routes.routes) {
            by_source.entry(route.peer).or_default().insert(digest);
            self.to_pin.extend(route.keeps.then_some(digest));
        }
        let mut earlier = std::mem::take(&mut self.streams);
        for (position, blobs) in by_source {
            let peer = position
                .map(|position| routes.peers.get(position as usize).cloned().ok_or(Malformed("route")))
                .transpose()?;
            let goes_on = earlier.extract_if(.., |stream| stream.peer == peer && stream.blobs == blobs).next();
            let stream = goes_on.unwrap_or_else(|| self.open(peer, blobs));
            self.streams.push(stream);
        }
        Ok(REVIEW)
    }

    fn open(&mut self, peer: Option<v1::Pass>, blobs: BTreeSet<Digest>) -> Open {
        let Fetcher { dialer, store, priority, .. } = self.fetcher;
        let cancel: CancellationToken = store.cancel.child_token();
        let stream = Stream {
            remote: Remote { cancel: cancel.clone(), ..Remote::clone(store) },
            origin: peer.clone().map_or(Origin::Coordinator { is_suspect: self.suspicion.is_raised() }, Origin::Peer),
            name: dialer.name.clone(),
            priority: *priority,
            arrivals: blobs.iter().map(|digest| self.left[digest].clone()).collect(),
        };
        self.streams_opened += 1;
        let (number, events) = (self.streams_opened, self.events.0.clone());
        self.scope.spawn(move || {
            if let Err(error) = stream.receive(|digest| _ = events.send(Event::Arrived(digest))) {
                events.send(Event::Broke(number, error)).ok();
            }
        });
        Open { number, peer, blobs, _ends: cancel.drop_guard() }
    }
}
