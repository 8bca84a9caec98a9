//! Group commit: the engine hands over changes without waiting, and learns later what is durable.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::bail;
use bytes::Bytes;
use fanwave_blobs::Digest;
use fanwave_core::{RunId, WorkerRecord};
use fanwave_plan::{Micros, Name};
use fanwave_proto::v1;
use tokio::sync::watch;

use super::{Blobs, Journal, Line, Purpose, Write, is_disk_full};
use crate::product::{Product, ReuseKey};

/// How long changes that nothing waits for are gathered. Workers keep their results meanwhile.
const GATHER: Duration = Duration::from_millis(50);
const TRY_AGAIN: Duration = Duration::from_millis(500);

pub enum Change {
    Line(RunId, Line),
    Ended(RunId, Box<v1::RunSummary>),
    Worker(Box<WorkerRecord>),
    Forget(Name),
    Blob(Digest, Bytes),
    Cached(ReuseKey, Product),
    Wrote(String, Write),
    Timings(Vec<(u64, Micros)>),
}

impl Change {
    fn is_for_library(&self) -> bool {
        matches!(self, Self::Blob(..) | Self::Cached(..) | Self::Timings(_) | Self::Wrote(..))
    }
}

#[derive(Clone, Default)]
pub struct Durable {
    /// How many of the core's records are on disk.
    pub records: u64,
    /// Why nothing can be written just now.
    pub error: Option<String>,
    closed: bool,
}

#[derive(Default)]
struct Queue {
    changes: Vec<Change>,
    records: u64,
    urgent: bool,
    closing: bool,
}

#[derive(Default)]
pub struct Writer {
    queue: Mutex<Queue>,
    filled: Condvar,
    durable: watch::Sender<Durable>,
}

impl Writer {
    pub fn start(journal: Arc<Journal>, blobs: Arc<Blobs>) -> Arc<Self> {
        let writer = Arc::new(Self::default());
        let own = writer.clone();
        std::thread::spawn(move || {
            own.run(&journal, &blobs);
            own.durable.send_modify(|durable| durable.closed = true);
        });
        writer
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().expect("no holder panics")
    }

    /// `records` is how many the core has emitted, these changes included.
    pub fn push(&self, changes: &mut Vec<Change>, records: u64, urgent: bool) {
        let mut queue = self.queue();
        let was_empty = queue.changes.is_empty();
        queue.changes.append(changes);
        (queue.records, queue.urgent) = (records, !queue.changes.is_empty() && (queue.urgent || urgent));
        if !queue.changes.is_empty() && (was_empty || urgent) {
            self.filled.notify_one();
        }
    }

    pub fn durable(&self) -> watch::Receiver<Durable> {
        self.durable.subscribe()
    }

    /// Waits until this many of the core's records are durable.
    pub async fn flush(&self, records: u64) -> anyhow::Result<()> {
        let pushed = self.queue().records;
        self.push(&mut Vec::new(), pushed, true);
        self.wait(|durable| durable.records >= records).await
    }

    pub async fn close(&self) -> anyhow::Result<()> {
        self.queue().closing = true;
        self.filled.notify_one();
        self.wait(|durable| durable.closed).await
    }

    async fn wait(&self, done: impl Fn(&Durable) -> bool) -> anyhow::Result<()> {
        match &self.durable().wait_for(|durable| done(durable) || durable.error.is_some()).await?.error {
            Some(error) => bail!("{error}"),
            None => Ok(()),
        }
    }

    fn run(&self, journal: &Journal, blobs: &Blobs) {
        loop {
            let idle = |queue: &mut Queue| queue.changes.is_empty() && !queue.closing;
            let queue = self.filled.wait_while(self.queue(), idle).expect("no holder panics");
            let waited = self.filled.wait_timeout_while(queue, GATHER, |queue| !queue.urgent && !queue.closing);
            let (mut queue, _) = waited.expect("no holder panics");
            let (changes, records) = (std::mem::take(&mut queue.changes), queue.records);
            queue.urgent = false;
            drop(queue);
            if changes.is_empty() {
                return;
            }
            while let Err(error) = commit(&changes, journal, blobs) {
                let cause = if is_disk_full(&error) {
                    "the coordinator's disk is full"
                } else {
                    "the coordinator cannot write its state"
                };
                let message = format!("{cause} ({error:#}); work goes on once it can");
                if self.durable.borrow().error.is_none() {
                    tracing::error!("{message}");
                }
                self.durable.send_modify(|durable| durable.error = Some(message));
                std::thread::sleep(TRY_AGAIN);
            }
            self.durable.send_replace(Durable { records, error: None, closed: false });
        }
    }
}

/// The library goes first, so that no entry names a blob that is not on disk.
fn commit(changes: &[Change], journal: &Journal, blobs: &Blobs) -> anyhow::Result<()> {
    if changes.iter().any(Change::is_for_library) {
        blobs.reserve.spend_on(Purpose::Records, || blobs.library.commit(changes))?;
    }
    if !changes.iter().all(Change::is_for_library) {
        blobs.reserve.spend_on(Purpose::Records, || journal.commit(changes))?;
    }
    for change in changes {
        if let Change::Blob(digest, _) = change {
            blobs.unwritten.remove(digest);
        }
    }
    Ok(())
}
