//! A blob that is being written: in memory while it is small, and in a file after that.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use fanwave_blobs::{Digest, Parcel, at, capture};

pub struct Spool {
    path: PathBuf,
    content: Content,
}

enum Content {
    Small(Vec<u8>),
    Large(File),
}

impl Spool {
    /// If it grows large it is written to `path`.
    pub fn new(path: PathBuf) -> Self {
        Self { path, content: Content::Small(Vec::new()) }
    }

    /// Adds to the parcel all that `write` writes.
    pub fn fill(
        path: PathBuf,
        parcel: &mut Parcel,
        write: impl FnOnce(&mut BufWriter<Self>) -> io::Result<()>,
    ) -> io::Result<Digest> {
        let mut writer = BufWriter::with_capacity(64 << 10, Self::new(path));
        write(&mut writer)?;
        writer.into_inner()?.add_to(parcel)
    }

    /// Nothing may be at `path`, not even a link.
    pub fn copy_to(&self, path: &Path) -> io::Result<()> {
        let mut copy = File::create_new(path).map_err(at(path))?;
        let copied = match &self.content {
            Content::Small(bytes) => copy.write_all(bytes),
            Content::Large(_) => io::copy(&mut File::open(&self.path)?, &mut copy).map(drop),
        };
        copied.map_err(at(path))
    }

    pub fn add_to(&self, parcel: &mut Parcel) -> io::Result<Digest> {
        Ok(match &self.content {
            Content::Small(bytes) => parcel.add(bytes.clone()),
            Content::Large(_) => capture(&self.path, parcel)?.digest(),
        })
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.content {
            Content::Small(held) if (held.len() + bytes.len()) as u64 <= Digest::SMALL_BYTES => held.extend(bytes),
            Content::Small(held) => {
                let mut file = File::create(&self.path)?;
                file.write_all(&[held, bytes].concat())?;
                self.content = Content::Large(file);
            }
            Content::Large(file) => file.write_all(bytes)?,
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
