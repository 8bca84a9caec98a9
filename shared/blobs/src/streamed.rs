//! Reading or writing a very large blob without filling the page cache with it.

use std::io::{self, Read, Write};
use std::num::NonZero;
use std::os::fd::AsFd;

use crate::Digest;

/// A smaller blob stays cached for its next reader.
const VERY_LARGE: u64 = 256 << 20;
const WINDOW: u64 = 16 << 20;

/// Lets go of the pages behind it. For a writer that also starts them on their way to the disk, so
/// the sync at the end has little left to do.
pub struct Streamed<F> {
    file: F,
    position: u64,
    lets_go: bool,
}

impl<F: AsFd> Streamed<F> {
    pub fn new(file: F, blob: Digest) -> Self {
        Self { file, position: 0, lets_go: blob.size >= VERY_LARGE }
    }

    fn advance(&mut self, bytes: usize) -> usize {
        let before = self.position;
        self.position += bytes as u64;
        if self.lets_go && before / WINDOW != self.position / WINDOW {
            let _only_advice =
                rustix::fs::fadvise(&self.file, 0, NonZero::new(self.position), rustix::fs::Advice::DontNeed);
        }
        bytes
    }
}

impl<F: AsFd + Read> Read for Streamed<F> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.file.read(into).map(|bytes| self.advance(bytes))
    }
}

impl<F: AsFd + Write> Write for Streamed<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map(|bytes| self.advance(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
