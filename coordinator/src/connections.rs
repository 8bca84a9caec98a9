//! The streams to the workers, and the questions that wait for a worker's answer.

use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashMap;
use fanwave_blobs::Digest;

use fanwave_proto::v1::to_worker::Message;
use fanwave_proto::{digest, v1};
use tokio::sync::{mpsc, oneshot};

use crate::assign::Assigned;
use crate::convert;
use crate::engine::{ConnectionId, Order};
use crate::store::Blobs;

/// A worker that falls this many messages behind is disconnected, and catches up by its next hello.
const OUTBOX: usize = 8192;

pub enum Outgoing {
    Order(Order),
    ReadLog(v1::LogQuery),
    Resupply(Digest),
}

impl Outgoing {
    /// This reads a start's small inputs.
    pub fn into_message(self, blobs: &Blobs) -> v1::ToWorker {
        let message = match self {
            Self::Order(Order::Welcome { protocol, patience }) => {
                Message::Welcome(v1::Welcome { protocol, patience_micros: patience.0 })
            }
            Self::Order(Order::Start(assigned)) => Message::Start(with_inline(*assigned, blobs)),
            Self::Order(Order::Prefetch(assigned)) => Message::Prefetch(with_inline(*assigned, blobs)),
            Self::Order(Order::WarmUp(assigned)) => Message::WarmUp(with_inline(*assigned, blobs)),
            Self::Order(Order::Transfer(id, transfer)) => Message::Transfer(convert::transfer(id, &transfer)),
            Self::Order(Order::Unpin(stored)) => Message::Unpin(v1::Digests::of(&stored)),
            Self::Order(Order::Stop(attempt)) => Message::Stop(attempt.0),
            Self::Order(Order::Release(attempts)) => {
                Message::Release(v1::Release { attempts: attempts.into_iter().map(|attempt| attempt.0).collect() })
            }
            Self::Order(Order::Survey(survey)) => Message::Survey(survey),
            Self::Order(Order::Trim) => Message::Trim(v1::Nothing {}),
            Self::Order(Order::Ping) => Message::Ping(v1::Nothing {}),
            Self::ReadLog(query) => Message::ReadLog(query),
            Self::Resupply(blob) => Message::Resupply(digest::encode(blob)),
        };
        v1::ToWorker { message: Some(message) }
    }
}

fn with_inline(assigned: Assigned, blobs: &Blobs) -> Box<v1::Assignment> {
    let inline = assigned.inline.iter().filter_map(|&digest| blobs.small(digest)).collect();
    Box::new(v1::Assignment { inline, ..assigned.assignment })
}

#[derive(Default)]
pub struct Connections {
    outboxes: DashMap<ConnectionId, mpsc::Sender<Outgoing>>,
    log_queries: DashMap<(ConnectionId, u64), oneshot::Sender<v1::LogData>>,
    numbers_given: AtomicU64,
}

impl Connections {
    fn new_number(&self) -> u64 {
        self.numbers_given.fetch_add(1, Ordering::Relaxed)
    }

    pub fn open(&self) -> (ConnectionId, mpsc::Receiver<Outgoing>) {
        let id = ConnectionId(self.new_number());
        let (outbox, outgoing) = mpsc::channel(OUTBOX);
        self.outboxes.insert(id, outbox);
        (id, outgoing)
    }

    pub fn is_open(&self, id: ConnectionId) -> bool {
        self.outboxes.contains_key(&id)
    }

    pub fn close(&self, id: ConnectionId) {
        self.outboxes.remove(&id);
    }

    pub fn send(&self, id: ConnectionId, message: Outgoing) {
        self.outboxes.remove_if(&id, |_, outbox| outbox.try_send(message).is_err());
    }

    /// Asks every worker for a blob that the store has lost.
    pub fn ask_for(&self, blob: Digest) {
        self.outboxes.retain(|_, outbox| outbox.try_send(Outgoing::Resupply(blob)).is_ok());
    }

    /// The query is given its number here.
    pub fn read_log(&self, id: ConnectionId, asked: v1::LogQuery) -> oneshot::Receiver<v1::LogData> {
        self.log_queries.retain(|_, asker| !asker.is_closed());
        let query = self.new_number();
        let (answer, answered) = oneshot::channel();
        self.log_queries.insert((id, query), answer);
        self.send(id, Outgoing::ReadLog(v1::LogQuery { query, ..asked }));
        answered
    }

    pub fn answer_log_query(&self, id: ConnectionId, data: v1::LogData) {
        if let Some((_, asker)) = self.log_queries.remove(&(id, data.query)) {
            asker.send(data).ok();
        }
    }
}
