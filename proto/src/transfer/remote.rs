//! Calls to a coordinator that wait out a lost connection, and uploads to its store.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use fanwave_blobs::{Digest, Form, Source};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use super::calls::wait;
use super::{CHUNKS_AHEAD, ChunkReader, Rest, send_blobs, status_in};
use crate::v1::{AttemptRef, Chunk, Digests, GetRequest};
use crate::{Client, is_transient};

pub(super) const DIGESTS_PER_CALL: usize = 20_000;
/// A call that lasted this long outlived every timeout, so it had reached the coordinator. Patience then starts anew.
const GOT_THROUGH: Duration = Duration::from_secs(25);
pub(super) const PAUSE: Duration = Duration::from_millis(200);

/// The bytes of all the uploads and downloads so far, for a progress bar.
#[derive(Default)]
pub struct Tally {
    expected: AtomicU64,
    done: AtomicU64,
}

impl Tally {
    pub fn expected(&self) -> u64 {
        self.expected.load(Ordering::Relaxed)
    }

    pub fn done(&self) -> u64 {
        self.done.load(Ordering::Relaxed)
    }

    pub(super) fn add_expected(&self, bytes: u64) {
        self.expected.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(super) fn add_done(&self, bytes: u64) {
        self.done.fetch_add(bytes, Ordering::Relaxed);
    }

    /// What is expected and not done will not be.
    fn drop_the_rest(&self) {
        self.expected.store(self.done(), Ordering::Relaxed);
    }
}

/// A coordinator's store, seen from elsewhere.
#[derive(Clone)]
pub struct Remote {
    pub client: Client,
    pub runtime: Handle,
    /// What entitles a worker to read.
    pub attempt: Option<AttemptRef>,
    pub cancel: CancellationToken,
    /// How long a coordinator that is away is waited for.
    pub patience: Duration,
    pub tally: Arc<Tally>,
    pub outage: Arc<Outage>,
}

/// How long calls have waited for a coordinator that was away.
#[derive(Default)]
pub struct Outage {
    micros: AtomicU64,
}

impl Outage {
    pub fn time(&self) -> Duration {
        Duration::from_micros(self.micros.load(Ordering::Relaxed))
    }

    fn add(&self, time: Duration) {
        self.micros.fetch_add(time.as_micros() as u64, Ordering::Relaxed);
    }
}

impl Remote {
    /// Call from async code.
    pub fn new(client: Client, patience: Duration) -> Self {
        Self {
            client,
            runtime: Handle::current(),
            attempt: None,
            cancel: CancellationToken::new(),
            patience,
            tally: Arc::default(),
            outage: Arc::default(),
        }
    }

    /// Waits for one call.
    pub fn call<T>(&self, call: impl Future<Output = Result<T, Status>>) -> io::Result<T> {
        wait(&self.runtime, &self.cancel, call)
    }

    /// All the messages of a streamed answer.
    pub fn gather<T>(
        &self,
        ask: impl AsyncFn(Client) -> Result<tonic::Response<Streaming<T>>, Status>,
    ) -> io::Result<Vec<T>> {
        self.persist(|| {
            let mut messages = self.call(ask(self.client.clone()))?.into_inner();
            std::iter::from_fn(|| self.call(messages.message()).transpose()).collect()
        })
    }

    /// Repeats `work` for as long as it fails on the way.
    pub fn persist<T>(&self, mut work: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let mut first_failure = None;
        loop {
            let started = Instant::now();
            match work() {
                Err(error) if status_in(&error).is_some_and(is_transient) => {
                    first_failure.take_if(|_| started.elapsed() > GOT_THROUGH);
                    if first_failure.get_or_insert_with(Instant::now).elapsed() >= self.patience {
                        return Err(error);
                    }
                    std::thread::sleep(PAUSE);
                    // A try that lasted longer was at work for the rest of that time.
                    self.outage.add(started.elapsed().min(GOT_THROUGH));
                }
                done => return done,
            }
        }
    }

    /// One try at reading blobs.
    pub fn get(&self, blobs: &[Rest], form: Form, suspect: bool) -> io::Result<ChunkReader> {
        let blobs = Some(blobs.iter().copied().collect());
        let request = GetRequest { blobs, attempt: self.attempt, suspect, outlined: form == Form::Outlined };
        let chunks = self.call(self.client.clone().get(request))?.into_inner();
        Ok(ChunkReader::new(self.runtime.clone(), chunks, self.cancel.clone()))
    }

    /// Sends what the store lacks of `digests`.
    pub fn upload(&self, source: &dyn Source, digests: &[Digest]) -> io::Result<()> {
        self.upload_paced(source, digests, &|| {})
    }

    /// Likewise, with a call of `await_turn` before each chunk.
    pub fn upload_paced(&self, source: &dyn Source, digests: &[Digest], await_turn: &dyn Fn()) -> io::Result<()> {
        let once = |digests| self.upload_once(source, digests, await_turn).inspect_err(|_| self.tally.drop_the_rest());
        digests.chunks(DIGESTS_PER_CALL).try_for_each(|digests| self.persist(|| once(digests)))
    }

    fn upload_once(&self, source: &dyn Source, digests: &[Digest], await_turn: &dyn Fn()) -> io::Result<()> {
        let mut client = self.client.clone();
        let missing = self.call(client.find_missing(Digests::of(digests)))?.into_inner();
        let blobs = missing.read()?;
        if blobs.is_empty() {
            return Ok(());
        }
        self.tally.add_expected(blobs.iter().map(|blob| blob.bytes()).sum());
        let (chunks, stream) = mpsc::channel(CHUNKS_AHEAD);
        let stored = self.runtime.spawn(async move { client.put(ReceiverStream::new(stream)).await });
        let mut send = |chunk: Chunk| {
            await_turn();
            self.tally.add_done(chunk.data.len() as u64 + chunk.zeros);
            self.call(async { Ok(chunks.send(chunk).await) })?.map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe))
        };
        let sent = send(Chunk { blobs: Some(missing), ..Chunk::default() })
            .and_then(|()| send_blobs(source, &blobs, Form::Outlined, &mut send));
        drop(chunks);
        let stored = self.call(async { stored.await.unwrap_or_else(|error| Err(Status::from_error(error.into()))) });
        match sent {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
            _ => stored.map(drop),
        }
    }
}
