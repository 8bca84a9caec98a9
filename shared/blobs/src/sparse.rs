//! Writing and copying files so that their holes stay holes.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::SeekFrom;
use rustix::io::Errno;

const BLOCK_BYTES: usize = 4096;

pub fn is_all_zeros(bytes: &[u8]) -> bool {
    bytes.chunks(BLOCK_BYTES).all(|block| block == &[0; BLOCK_BYTES][..block.len()])
}

/// Adds `bytes` to a file that ends at `offset`, and leaves a hole for each block of zeros.
pub(crate) fn append_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    // The data from here on has not been written yet.
    let mut unwritten = 0;
    for (start, block) in (0..).step_by(BLOCK_BYTES).zip(bytes.chunks(BLOCK_BYTES)) {
        if is_all_zeros(block) {
            file.write_all_at(&bytes[unwritten..start], offset + unwritten as u64)?;
            unwritten = start + block.len();
        }
    }
    if unwritten == bytes.len() {
        file.set_len(offset + bytes.len() as u64)
    } else {
        file.write_all_at(&bytes[unwritten..], offset + unwritten as u64)
    }
}

/// Fills an empty file in that way.
pub struct SparseWriter<'a> {
    file: &'a File,
    written: u64,
}

impl<'a> SparseWriter<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { file, written: 0 }
    }
}

impl Write for SparseWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        append_at(self.file, self.written, bytes)?;
        self.written += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Copies a file into an empty one. They share blocks where the file system can do that.
pub(crate) fn copy(from: &mut File, to: &mut File) -> io::Result<()> {
    let metadata = from.metadata()?;
    if metadata.blocks() * 512 >= metadata.len() {
        return io::copy(from, to).map(drop);
    }
    let mut end = 0;
    loop {
        let start = match rustix::fs::seek(&*from, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return to.set_len(metadata.len()),
            found => found?,
        };
        end = rustix::fs::seek(&*from, SeekFrom::Hole(start))?;
        from.seek(io::SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut Read::by_ref(from).take(end - start), to)?;
    }
}
