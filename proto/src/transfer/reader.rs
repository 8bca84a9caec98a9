//! The receiving end of a stream of chunks.

use std::io::{self, BufRead, Read};
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use super::calls::wait;
use crate::v1::Chunk;

static ZEROS: [u8; 128 << 10] = [0; _];

/// When a sender is given up on.
#[derive(Clone, Copy)]
pub struct Impatience {
    /// It has sent nothing at all.
    pub silent_for: Duration,
    /// It has said only that it is waiting.
    pub waiting_for: Duration,
}

impl Impatience {
    const NONE: Self = Self { silent_for: Duration::MAX, waiting_for: Duration::MAX };
}

pub struct ChunkReader {
    runtime: Handle,
    chunks: Streaming<Chunk>,
    cancel: CancellationToken,
    impatience: Impatience,
    data: Bytes,
    /// How many zeros follow the data.
    zeros: u64,
}

impl ChunkReader {
    pub fn new(runtime: Handle, chunks: Streaming<Chunk>, cancel: CancellationToken) -> Self {
        Self { runtime, chunks, cancel, impatience: Impatience::NONE, data: Bytes::new(), zeros: 0 }
    }

    pub fn with(self, impatience: Impatience) -> Self {
        Self { impatience, ..self }
    }

    fn next_chunk(&mut self) -> io::Result<Chunk> {
        let Self { runtime, chunks, cancel, impatience, .. } = self;
        let stalled = |_| Status::unavailable("the transfer has stalled");
        let next = async {
            loop {
                let chunk = timeout(impatience.silent_for, chunks.message()).await.map_err(stalled)??;
                let chunk = chunk.ok_or_else(|| Status::unavailable("the transfer ended early"))?;
                if !chunk.data.is_empty() || chunk.zeros > 0 {
                    return Ok(chunk);
                }
            }
        };
        wait(runtime, cancel, async { timeout(impatience.waiting_for, next).await.map_err(stalled)? })
    }
}

impl BufRead for ChunkReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.data.is_empty() && self.zeros == 0 {
            Chunk { data: self.data, zeros: self.zeros, .. } = self.next_chunk()?;
        }
        if self.data.is_empty() {
            self.data = Bytes::from_static(&ZEROS[..self.zeros.min(ZEROS.len() as u64) as usize]);
            self.zeros -= self.data.len() as u64;
        }
        Ok(&self.data)
    }

    fn consume(&mut self, bytes: usize) {
        self.data.advance(bytes);
    }
}

impl Read for ChunkReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        read_buffered(self, into)
    }
}

pub(super) fn read_buffered(from: &mut impl BufRead, into: &mut [u8]) -> io::Result<usize> {
    let read = from.fill_buf()?.read(into)?;
    from.consume(read);
    Ok(read)
}
