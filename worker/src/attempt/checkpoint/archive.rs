//! A checkpoint's folder as one blob.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fanwave_blobs::{Digest, Signature, Source, walk};

use crate::system::remove_tree;

/// What a folder holds, closely enough to tell that it has changed.
#[derive(PartialEq)]
pub struct Contents(Vec<(PathBuf, Signature)>);

impl Contents {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let mut entries = Vec::new();
        for entry in walk(folder).min_depth(1).sort_by_file_name() {
            let entry = entry?;
            let signature = Signature::of(&entry.path().symlink_metadata()?);
            entries.push((entry.path().strip_prefix(folder).map_err(io::Error::other)?.into(), signature));
        }
        Ok(Self(entries))
    }

    /// Whether they differ in anything but the files that `is_log` picks.
    pub fn differs_from(&self, other: &Self, is_log: impl Fn(&Path) -> bool) -> bool {
        let counts = |(path, _): &&(PathBuf, Signature)| !is_log(path);
        self.0.iter().filter(counts).ne(other.0.iter().filter(counts))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// For a command that was killed without warning: whether it may have been in the middle of a file.
pub fn was_just_written(folder: &Path) -> bool {
    const JUST: Duration = Duration::from_secs(2);
    /// Programs write less than this in one piece.
    const BUFFER_BYTES: u64 = 4096;
    walk(folder).into_iter().flatten().filter_map(|entry| entry.path().symlink_metadata().ok()).any(|file| {
        let age = file.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
        file.is_file() && age < JUST && !(1..BUFFER_BYTES).contains(&file.len())
    })
}

/// The archive's end makes it unlike any other blob, so the coordinator can remove it once it is replaced.
pub fn pack(folder: &Path, archive: &Path, run: u64) -> io::Result<()> {
    let mut builder = tar::Builder::new(BufWriter::with_capacity(1 << 20, File::create(archive)?));
    builder.follow_symlinks(false);
    for entry in walk(folder).min_depth(1) {
        let path = entry?.into_path();
        let name = path.strip_prefix(folder).map_err(io::Error::other)?;
        let found = path.symlink_metadata()?;
        if found.is_file() {
            let mut header = tar::Header::new_gnu();
            header.set_metadata(&found);
            // A log may change its length meanwhile, and the archive must have as much as its header says.
            builder.append_data(&mut header, name, File::open(&path)?.chain(io::repeat(0)).take(found.len()))?;
        } else if found.is_dir() || found.is_symlink() {
            builder.append_path_with_name(&path, name)?;
        }
    }
    let mut file = builder.into_inner()?;
    file.write_all(&fanwave_proto::random::<8>())?;
    file.write_all(&run.to_le_bytes())?;
    file.flush()
}

/// Replaces `folder`. The blob passes through the file `scratch`, so that only checked bytes are unpacked.
pub fn unpack(archive: Digest, source: &dyn Source, scratch: &Path, folder: &Path) -> io::Result<()> {
    source.read(&[archive], &mut |digest, from| digest.copy(from, &mut File::create(scratch)?))?;
    remove_tree(folder)?;
    std::fs::create_dir_all(folder)?;
    tar::Archive::new(BufReader::with_capacity(1 << 20, File::open(scratch)?)).unpack(folder)?;
    std::fs::remove_file(scratch)
}
