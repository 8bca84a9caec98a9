//! Moving blobs. Both ends see a transfer as one stream of bytes, the blobs end to end, and do
//! their hashing and file work on blocking threads, so none of this may be called from async code.

use std::io::{self, BufRead, Read};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use fanwave_blobs::{Damaged, Digest, Receive, Source};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status, Streaming};

use crate::v1::{AttemptRef, Chunk, Digests, GetRequest};
use crate::{Client, describe, digest, is_transient};

const CHUNK_BYTES: usize = 256 << 10;
/// How many chunks wait between a file and the network.
pub const CHUNKS_AHEAD: usize = 8;
const DIGESTS_PER_CALL: usize = 20_000;
/// A call that lasted this long outlived every timeout, so it had reached the coordinator. Patience then starts anew.
const GOT_THROUGH: Duration = Duration::from_secs(25);
const PAUSE: Duration = Duration::from_millis(200);
/// How often a blob that arrives damaged, or is being sent to the store again, is asked for.
const TRIES_WHEN_DAMAGED: u32 = 10;

/// Reads the data of a stream of chunks.
pub struct ChunkReader {
    runtime: Handle,
    chunks: Streaming<Chunk>,
    cancel: CancellationToken,
    left: Bytes,
}

impl ChunkReader {
    pub fn new(runtime: Handle, chunks: Streaming<Chunk>, cancel: CancellationToken) -> Self {
        Self { runtime, chunks, cancel, left: Bytes::new() }
    }
}

impl BufRead for ChunkReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.left.is_empty() {
            let chunk = wait(&self.runtime, &self.cancel, self.chunks.message())?;
            self.left =
                chunk.ok_or_else(|| io::Error::other(CallError(Status::unavailable("the transfer ended early"))))?.data;
        }
        Ok(&self.left)
    }

    fn consume(&mut self, bytes: usize) {
        self.left.advance(bytes);
    }
}

impl Read for ChunkReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(into)?;
        self.consume(read);
        Ok(read)
    }
}

/// Sends `digests` from `source` as chunks. The receiver checks them.
pub fn send_blobs(
    source: &dyn Source,
    digests: &[Digest],
    mut send: impl FnMut(Chunk) -> io::Result<()>,
) -> io::Result<()> {
    let mut data = Vec::new();
    let mut flush = |data: &mut Vec<u8>| send(Chunk { digests: Vec::new(), data: std::mem::take(data).into() });
    let mut append = |digest: Digest, from: &mut dyn BufRead| {
        let mut left = digest.size;
        while left > 0 {
            let available = from.fill_buf()?;
            let taken = available.len().min(CHUNK_BYTES - data.len()).min(left.try_into().unwrap_or(usize::MAX));
            if taken == 0 {
                return Err(Damaged(digest).into());
            }
            data.extend_from_slice(&available[..taken]);
            from.consume(taken);
            left -= taken as u64;
            if data.len() == CHUNK_BYTES {
                flush(&mut data)?;
            }
        }
        Ok(())
    };
    // One at a time, as a source may hand over several in any order.
    digests.iter().try_for_each(|&digest| source.read(&[digest], &mut append))?;
    flush(&mut data)
}

fn wait<T>(
    runtime: &Handle,
    cancel: &CancellationToken,
    call: impl Future<Output = Result<T, Status>>,
) -> io::Result<T> {
    let answer =
        runtime.block_on(cancel.run_until_cancelled(call)).unwrap_or_else(|| Err(Status::aborted("it was stopped")));
    answer.map_err(|status| match status.code() {
        Code::ResourceExhausted => io::Error::new(io::ErrorKind::StorageFull, status.message()),
        _ => io::Error::other(CallError(status)),
    })
}

/// Shows a status as its message.
#[derive(Debug, thiserror::Error)]
#[error("{}", describe(.0))]
struct CallError(Status);

/// The status behind an error of a transfer.
pub fn status_in(error: &io::Error) -> Option<&Status> {
    error.get_ref()?.downcast_ref().map(|CallError(status)| status)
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
}

impl Remote {
    /// Call from async code.
    pub fn new(client: Client, patience: Duration) -> Self {
        Self { client, runtime: Handle::current(), attempt: None, cancel: CancellationToken::new(), patience }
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
                }
                done => return done,
            }
        }
    }

    /// Sends those of `digests` that the store lacks.
    pub fn upload(&self, source: &dyn Source, digests: &[Digest]) -> io::Result<()> {
        digests.chunks(DIGESTS_PER_CALL).try_for_each(|digests| self.persist(|| self.upload_once(source, digests)))
    }

    fn upload_once(&self, source: &dyn Source, digests: &[Digest]) -> io::Result<()> {
        let mut client = self.client.clone();
        let missing =
            self.call(client.find_missing(Digests { digests: digest::encode_all(digests) }))?.into_inner().digests;
        if missing.is_empty() {
            return Ok(());
        }
        let digests = digest::decode_all(&missing)?;
        let (chunks, stream) = mpsc::channel(CHUNKS_AHEAD);
        let stored = self.runtime.spawn(async move { client.put(ReceiverStream::new(stream)).await });
        let send = |chunk| {
            self.call(async { Ok(chunks.send(chunk).await) })?.map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe))
        };
        let sent =
            send(Chunk { digests: missing, data: Bytes::new() }).and_then(|()| send_blobs(source, &digests, send));
        drop(chunks);
        let stored = self.call(async { stored.await.unwrap_or_else(|error| Err(Status::from_error(error.into()))) });
        match sent {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
            _ => stored.map(drop),
        }
    }

    /// Hands over the blobs of `left`, taking each off its front once it has been received.
    fn download_once(&self, left: &mut &[Digest], suspect: bool, receive: &mut Receive<'_>) -> io::Result<()> {
        let request = GetRequest { digests: digest::encode_all(left), attempt: self.attempt, suspect };
        let chunks = self.call(self.client.clone().get(request))?.into_inner();
        let mut reader = ChunkReader::new(self.runtime.clone(), chunks, self.cancel.clone());
        while let Some((&digest, rest)) = left.split_first() {
            receive(digest, &mut reader)?;
            *left = rest;
        }
        Ok(())
    }
}

impl Source for Remote {
    fn has(&self, _: Digest) -> bool {
        true
    }

    fn read(&self, digests: &[Digest], receive: &mut Receive<'_>) -> io::Result<()> {
        for mut left in digests.chunks(DIGESTS_PER_CALL) {
            let mut tries = 0;
            while let Err(error) = self.persist(|| self.download_once(&mut left, tries > 0, receive)) {
                let is_lost = status_in(&error).is_some_and(|status| status.code() == Code::DataLoss);
                tries += 1;
                if tries == TRIES_WHEN_DAMAGED || !(is_lost || Damaged::in_error(&error).is_some()) {
                    return Err(error);
                }
                std::thread::sleep(PAUSE * (tries - 1));
            }
        }
        Ok(())
    }
}
