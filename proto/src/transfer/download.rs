//! Reading blobs from a coordinator's store, across broken connections.

use std::io::{self, BufRead, Read};

use fanwave_blobs::{Damaged, Digest, Form, Receive, Source};
use tonic::Code;

use super::reader::read_buffered;
use super::remote::{DIGESTS_PER_CALL, PAUSE};
use super::{ChunkReader, Remote, Rest, status_in};

/// How often a blob that arrives damaged, or is being sent to the store again, is asked for.
const TRIES_WHEN_DAMAGED: u32 = 10;

/// Whether the store's copy of a blob is in doubt, and for how long it has been.
#[derive(Default)]
pub struct Suspicion {
    tries: u32,
}

impl Suspicion {
    pub fn is_raised(&self) -> bool {
        self.tries > 0
    }

    /// Waits before another try, or gives the error back if that would not help.
    pub fn consider(&mut self, error: io::Error) -> io::Result<()> {
        let is_lost = status_in(&error).is_some_and(|status| status.code() == Code::DataLoss);
        self.tries += 1;
        if self.tries == TRIES_WHEN_DAMAGED || !(is_lost || Damaged::in_error(&error).is_some()) {
            return Err(error);
        }
        std::thread::sleep(PAUSE * (self.tries - 1));
        Ok(())
    }
}

/// Blobs end to end. After a break it asks for the bytes that it has not had.
struct Download<'a> {
    remote: &'a Remote,
    left: &'a [Digest],
    /// In the first of those.
    offset: u64,
    is_suspect: bool,
    reader: Option<ChunkReader>,
}

impl Download<'_> {
    fn await_data(&mut self) -> io::Result<()> {
        let mut reader = match self.reader.take() {
            Some(reader) => reader,
            None => {
                let mut blobs: Vec<Rest> = self.left.iter().copied().map(Rest::whole).collect();
                blobs.iter_mut().take(1).for_each(|first| first.offset = self.offset);
                self.remote.get(&blobs, Form::Plain, self.is_suspect)?
            }
        };
        reader.fill_buf()?;
        self.reader = Some(reader);
        Ok(())
    }
}

impl BufRead for Download<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.remote.persist(|| self.await_data())?;
        self.reader.as_mut().expect("it has data").fill_buf()
    }

    fn consume(&mut self, bytes: usize) {
        self.reader.iter_mut().for_each(|reader| reader.consume(bytes));
        self.remote.tally.add_done(bytes as u64);
        self.offset += bytes as u64;
        while let Some((first, others)) = self.left.split_first().filter(|(first, _)| self.offset >= first.size) {
            self.offset -= first.size;
            self.left = others;
        }
    }
}

impl Read for Download<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        read_buffered(self, into)
    }
}

impl Remote {
    /// Hands over the blobs of `left`, taking each off its front once it has been received.
    fn download(&self, left: &mut &[Digest], is_suspect: bool, receive: &mut Receive<'_>) -> io::Result<()> {
        let mut download = Download { remote: self, left, offset: 0, is_suspect, reader: None };
        while let Some((&digest, others)) = left.split_first() {
            receive(digest, &mut download)?;
            *left = others;
        }
        Ok(())
    }
}

impl Source for Remote {
    fn has(&self, _: Digest) -> bool {
        true
    }

    fn read(&self, digests: &[Digest], receive: &mut Receive<'_>) -> io::Result<()> {
        self.tally.add_expected(digests.iter().map(|digest| digest.size).sum());
        for mut left in digests.chunks(DIGESTS_PER_CALL) {
            let mut suspicion = Suspicion::default();
            while let Err(error) = self.download(&mut left, suspicion.is_raised(), receive) {
                suspicion.consider(error)?;
            }
        }
        Ok(())
    }
}
