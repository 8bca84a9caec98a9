//! The sending end of a stream of chunks.

use std::io::{self, Read};

use bytes::Bytes;
use fanwave_blobs::{Cut, Damaged, Digest, Form, Pieces, Source, is_all_zeros};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::{CHUNKS_AHEAD, Rest};
use crate::v1::Chunk;

/// Smaller blobs and outlines are gathered into chunks of about this size.
const CHUNK_BYTES: usize = 256 << 10;

type Sink<'a> = dyn FnMut(Chunk) -> io::Result<()> + 'a;
pub type Served = ReceiverStream<Result<Chunk, Status>>;

/// Streams what `fill` sends from a blocking thread, and then its error if it has one. Call from async code.
pub fn serve(fill: impl FnOnce(&mut Sink<'_>) -> Result<(), Status> + Send + 'static) -> Served {
    let (chunks, stream) = mpsc::channel(CHUNKS_AHEAD);
    tokio::task::spawn_blocking(move || {
        let sent = fill(&mut |chunk| chunks.blocking_send(Ok(chunk)).map_err(|_| io::ErrorKind::BrokenPipe.into()));
        sent.or_else(|status| chunks.blocking_send(Err(status))).ok();
    });
    ReceiverStream::new(stream)
}

/// Sends blobs from `source`, end to end. The receiver checks them.
pub fn send_blobs(source: &dyn Source, blobs: &[Rest], form: Form, send: &mut Sink<'_>) -> io::Result<()> {
    let mut sender = Sender { source, form, send, gathered: Vec::new() };
    for &blob in blobs {
        if blob.digest.is_large() { sender.add_large(blob)? } else { sender.add_lesser(blob)? }
    }
    sender.flush()
}

struct Sender<'a, 's> {
    source: &'a dyn Source,
    form: Form,
    send: &'a mut Sink<'s>,
    gathered: Vec<u8>,
}

impl Sender<'_, '_> {
    fn send_data(&mut self, data: Bytes) -> io::Result<()> {
        (self.send)(Chunk { data, ..Chunk::default() })
    }

    fn flush(&mut self) -> io::Result<()> {
        let gathered = std::mem::take(&mut self.gathered);
        if gathered.is_empty() { Ok(()) } else { self.send_data(gathered.into()) }
    }

    fn add_lesser(&mut self, Rest { digest, offset }: Rest) -> io::Result<()> {
        let start = self.gathered.len();
        self.source.read(&[digest], &mut |_, from| {
            let read = from.take(digest.size).read_to_end(&mut self.gathered)?;
            if read as u64 == digest.size { Ok(()) } else { Err(Damaged(digest).into()) }
        })?;
        self.gathered.drain(start..start + offset as usize);
        if self.gathered.len() >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    fn add_large(&mut self, Rest { digest, offset }: Rest) -> io::Result<()> {
        self.flush()?;
        let mut pieces = None;
        if self.form == Form::Outlined {
            let outline = self.wait_for(digest, &mut pieces, Pieces::outline)?;
            outline.as_bytes().chunks(CHUNK_BYTES).try_for_each(|part| self.send_data(Bytes::copy_from_slice(part)))?;
        }
        let cut = Cut::of(digest);
        for piece in cut.piece_at(offset)..cut.count() {
            let whole = self.wait_for(digest, &mut pieces, |pieces| pieces.piece(piece))?;
            let data = whole.slice(offset.saturating_sub(cut.start(piece)) as usize..);
            if is_all_zeros(&data) {
                (self.send)(Chunk { zeros: data.len() as u64, ..Chunk::default() })?;
            } else {
                self.send_data(data)?;
            }
        }
        Ok(())
    }

    /// After each wait the blob is opened anew, which fails if it is no longer on its way.
    fn wait_for<T>(
        &mut self,
        digest: Digest,
        open: &mut Option<Pieces>,
        take: impl Fn(&Pieces) -> io::Result<Option<T>>,
    ) -> io::Result<T> {
        loop {
            if let Some(pieces) = open {
                if let Some(taken) = take(pieces)? {
                    return Ok(taken);
                }
                (self.send)(Chunk::default())?;
            }
            *open = Some(self.source.pieces(digest, self.form)?);
        }
    }
}
