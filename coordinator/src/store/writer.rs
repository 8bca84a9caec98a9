//! Group commit: the engine hands over changes without waiting, and learns later what is durable.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::bail;
use tokio::sync::watch;

use super::{Blobs, Journal, Purpose, is_disk_full};
use crate::engine::StoreState;
use crate::stored::Change;

/// How long changes that nothing waits for are gathered. Workers keep their results meanwhile.
const GATHER: Duration = Duration::from_millis(50);
const TRY_AGAIN: Duration = Duration::from_millis(500);

fn is_for_library(change: &Change) -> bool {
    matches!(change, Change::Blob(..) | Change::Cached(_) | Change::Timings(_) | Change::Wrote(..))
}

#[derive(Clone, Default)]
struct Durable {
    state: StoreState,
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
    /// `report` is called after each commit, and after each failure.
    pub fn start(journal: Arc<Journal>, blobs: Arc<Blobs>, report: impl Fn(StoreState) + Send + 'static) -> Arc<Self> {
        let writer = Arc::new(Self::default());
        let own = writer.clone();
        std::thread::spawn(move || {
            own.run(&journal, &blobs, report);
            own.durable.send_modify(|durable| durable.closed = true);
        });
        writer
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().expect("no holder panics")
    }

    /// `records` is how many the core has emitted, these changes included.
    pub fn push(&self, changes: Vec<Change>, records: u64, urgent: bool) {
        let mut queue = self.queue();
        let was_empty = queue.changes.is_empty();
        queue.changes.extend(changes);
        queue.records = queue.records.max(records);
        queue.urgent = !queue.changes.is_empty() && (queue.urgent || urgent);
        if !queue.changes.is_empty() && (was_empty || urgent) {
            self.filled.notify_one();
        }
    }

    /// Waits until this many of the core's records are durable.
    pub async fn wait_for(&self, records: u64) -> anyhow::Result<()> {
        self.wait(|durable| durable.state.records >= records).await
    }

    pub async fn close(&self) -> anyhow::Result<()> {
        self.queue().closing = true;
        self.filled.notify_one();
        self.wait(|durable| durable.closed).await
    }

    async fn wait(&self, done: impl Fn(&Durable) -> bool) -> anyhow::Result<()> {
        match &self
            .durable
            .subscribe()
            .wait_for(|durable| done(durable) || durable.state.error.is_some())
            .await?
            .state
            .error
        {
            Some(error) => bail!("{error}"),
            None => Ok(()),
        }
    }

    fn run(&self, journal: &Journal, blobs: &Blobs, report: impl Fn(StoreState)) {
        let publish = |records: u64, error: Option<String>| {
            let state = StoreState { records, error, is_short_of_disk: blobs.reserve.is_spent() };
            report(state.clone());
            self.durable.send_replace(Durable { state, closed: false });
        };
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
                let before = self.durable.borrow().state.clone();
                if before.error.is_none() {
                    tracing::error!("{message}");
                }
                publish(before.records, Some(message));
                std::thread::sleep(TRY_AGAIN);
            }
            publish(records, None);
        }
    }
}

/// The library goes first, so that no entry names a blob that is not on disk.
fn commit<'a>(changes: &'a [Change], journal: &Journal, blobs: &Blobs) -> anyhow::Result<()> {
    if changes.iter().any(is_for_library) {
        let with_key = |change: &'a Change| {
            let Change::Cached(entry) = change else { return None };
            Some((entry.cache_key(blobs)?, &entry.product))
        };
        let results: Vec<_> = changes.iter().filter_map(with_key).collect();
        blobs.reserve.spend_on(Purpose::Records, || blobs.library.commit(changes, &results))?;
    }
    if !changes.iter().all(is_for_library) {
        blobs.reserve.spend_on(Purpose::Records, || journal.commit(changes))?;
    }
    for change in changes {
        if let Change::Blob(digest, _) = change {
            blobs.unwritten.remove(digest);
        }
    }
    Ok(())
}
