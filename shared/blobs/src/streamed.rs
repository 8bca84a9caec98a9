//! Reading or writing a very large blob without filling the page cache with it.

use std::fs::File;
use std::io::{self, Read};
use std::num::NonZero;
use std::ops::Range;

use crate::Digest;

/// A smaller blob stays cached for its next reader.
const VERY_LARGE: u64 = 256 << 20;
const WINDOW: u64 = 16 << 20;

/// Call for each part of the blob's file that has been read or written, in order. For a writer this
/// also starts the pages on their way to the disk, so the sync at the end has little left to do.
pub(crate) fn let_go(file: &File, blob: Digest, done: Range<u64>) {
    if blob.size >= VERY_LARGE && done.start / WINDOW != done.end / WINDOW {
        let _only_advice = rustix::fs::fadvise(file, 0, NonZero::new(done.end), rustix::fs::Advice::DontNeed);
    }
}

/// A reader that lets go of the pages behind it.
pub struct Streamed {
    file: File,
    blob: Digest,
    position: u64,
}

impl Streamed {
    pub fn new(file: File, blob: Digest) -> Self {
        Self { file, blob, position: 0 }
    }
}

impl Read for Streamed {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (start, bytes) = (self.position, self.file.read(into)?);
        self.position += bytes as u64;
        let_go(&self.file, self.blob, start..self.position);
        Ok(bytes)
    }
}
