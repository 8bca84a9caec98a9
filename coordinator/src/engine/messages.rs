//! What goes into the engine, and what comes out.

use fanwave_blobs::Digest;
use fanwave_core::{AttemptId, Division, RunId, Transfer};
use fanwave_plan::{Micros, UnitId};

use crate::assign::Assigned;
use crate::convert::Note;
use crate::reuse::{Answer, Dividing, Lookup};
use crate::run_data::LoadedRun;
use crate::stored::Change;

/// One stream from a worker. The network never gives a number twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

pub enum Message {
    Heard(ConnectionId, Note),
    HungUp(ConnectionId),
    /// A new run, whose submission is durable.
    Submitted(Box<LoadedRun>),
    /// A run from the store.
    Restored(Box<LoadedRun>),
    /// The store's answer to [`Output::Store`].
    Stored(StoreState),
    /// The answer to one [`Output::LookUp`].
    LookedUp(Vec<Answer>),
    /// The answer to [`Output::Divide`].
    Divided(RunId, UnitId, Division),
    /// These large blobs are durable in the store.
    InStore(Vec<Digest>),
    /// About twice a second.
    Tick {
        is_short_of_disk: bool,
    },
}

#[derive(Clone, Default)]
pub struct StoreState {
    /// How many of the core's records are on disk.
    pub records: u64,
    /// Why nothing can be written just now.
    pub error: Option<String>,
    /// It can be written only by giving up space that was set aside.
    pub is_short_of_disk: bool,
}

pub enum Output {
    Send(ConnectionId, Order),
    Close(ConnectionId),
    /// With these changes, the core has made this many `records`.
    Store {
        changes: Vec<Change>,
        records: u64,
        is_urgent: bool,
    },
    LookUp(Vec<Lookup>),
    Divide(Box<Dividing>),
    /// Freeing a million units takes a noticeable time.
    Discard(Box<dyn Send>),
}

/// What a worker is told.
pub enum Order {
    Welcome { protocol: u32, patience: Micros },
    Start(Box<Assigned>),
    Prefetch(Box<Assigned>),
    WarmUp(Box<Assigned>),
    Transfer(AttemptId, Transfer),
    Unpin(Vec<Digest>),
    Stop(AttemptId),
    Release(Vec<AttemptId>),
    Survey(fanwave_proto::v1::Survey),
    Trim,
    Ping,
}
