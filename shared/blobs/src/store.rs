//! A folder of blobs, each in a file named by its digest.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use crate::streamed::Streamed;
use crate::{Arrival, Arrivals, Caching, Digest, Form, Outline, Pieces, Receive, Source, SparseWriter, at};

const INCOMING: &str = "incoming-";
/// The extension of the file beside a blob that has its outline. It is made again if it is missing or damaged.
const OUTLINE: &str = "outline";
/// A lesser blob is hashed again in a few milliseconds.
const OUTLINE_SAVED_FROM: u64 = 8 << 20;

#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
    arrivals: Arc<Arrivals>,
}

pub(crate) fn missing(digest: Digest) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, format!("blob {digest} is not in the store"))
}

pub(crate) fn buffer_for(digest: Digest) -> usize {
    digest.size.clamp(1, 256 << 10) as usize
}

impl Store {
    /// The folder is made when the first blob is.
    pub fn new(root: PathBuf) -> Self {
        Self { arrivals: Arc::new(Arrivals::new(root.join("arriving"), Caching::LetGo)), root }
    }

    pub fn path(&self, digest: Digest) -> PathBuf {
        self.root.join(format!("{:02x}/{digest}", digest.hash[0]))
    }

    /// Takes a blob from the front of `from`. It is checked and synced before it gets its name,
    /// so a crash or a full disk leaves nothing under that name.
    pub fn insert(&self, digest: Digest, from: &mut dyn BufRead) -> io::Result<()> {
        let mut write = || {
            let file = tempfile::Builder::new().prefix(INCOMING).tempfile_in(self.make_shard(digest)?)?;
            digest.copy(from, &mut SparseWriter::new(file.as_file()))?;
            self.name(digest, file.as_file(), file.path())
        };
        write().map_err(at(&self.root))
    }

    /// What has come of a large blob so far.
    pub fn arrival(&self, digest: Digest) -> Arc<Arrival> {
        self.arrivals.of(digest)
    }

    /// Like [`Store::insert`], for a large blob that comes as [`Arrival::receive`] takes it.
    pub fn receive(&self, digest: Digest, offset: u64, from: &mut dyn BufRead) -> io::Result<()> {
        let arrival = self.arrival(digest);
        arrival.receive(offset, from)?;
        let outline = arrival.place(|file, path| self.name(digest, file, path)).map_err(at(&self.root))?;
        self.save(&outline);
        Ok(())
    }

    fn make_shard(&self, digest: Digest) -> io::Result<PathBuf> {
        let shard = self.path(digest).parent().expect("a blob is in a shard").to_owned();
        if !shard.exists() {
            fs::create_dir_all(&shard)?;
            File::open(&self.root)?.sync_all()?;
        }
        Ok(shard)
    }

    /// Makes a file that has been checked the blob's, durably.
    fn name(&self, digest: Digest, file: &File, path: &Path) -> io::Result<()> {
        let shard = self.make_shard(digest)?;
        file.sync_data()?;
        fs::rename(path, self.path(digest))?;
        File::open(shard)?.sync_all()
    }

    fn save(&self, outline: &Outline) {
        if outline.digest().size >= OUTLINE_SAVED_FROM {
            fs::write(self.path(outline.digest()).with_added_extension(OUTLINE), outline.as_bytes()).ok();
        }
    }

    fn outline(&self, digest: Digest) -> io::Result<Option<Outline>> {
        let saved = fs::read(self.path(digest).with_added_extension(OUTLINE))
            .and_then(|bytes| Outline::read(digest, &mut &bytes[..]));
        match saved {
            Ok(outline) => Ok(Some(outline)),
            Err(_) => {
                Ok(Pieces::of_file(digest, self.open(digest)?, None).outline()?.inspect(|outline| self.save(outline)))
            }
        }
    }

    /// Whether the blob is there. If so it counts as new, which keeps a sweep from taking it.
    pub fn renew(&self, digest: Digest) -> bool {
        let whole = |file: &File| file.metadata().is_ok_and(|metadata| metadata.len() == digest.size);
        File::open(self.path(digest))
            .ok()
            .filter(whole)
            .is_some_and(|file| file.set_modified(SystemTime::now()).is_ok())
    }

    pub fn remove(&self, digest: Digest) -> io::Result<()> {
        Self::remove_file(&self.path(digest))
    }

    /// For one of [`Store::files`].
    pub fn remove_file(path: &Path) -> io::Result<()> {
        fs::remove_file(path.with_added_extension(OUTLINE)).ok();
        fs::remove_file(path)
    }

    /// Every file but the outlines, with its size and when it was last written or renewed. One with no digest is
    /// arriving, or was left by a crash.
    pub fn files(&self) -> impl Iterator<Item = (Option<Digest>, PathBuf, u64, SystemTime)> {
        walkdir::WalkDir::new(&self.root).min_depth(2).into_iter().flatten().filter_map(|entry| {
            let metadata = entry.metadata().ok().filter(|_| entry.path().extension() != Some(OUTLINE.as_ref()))?;
            let digest = entry.file_name().to_str()?.parse().ok();
            Some((digest, entry.into_path(), metadata.len(), metadata.modified().ok()?))
        })
    }

    fn open(&self, digest: Digest) -> io::Result<File> {
        let path = self.path(digest);
        File::open(&path)
            .map_err(|error| if error.kind() == io::ErrorKind::NotFound { missing(digest) } else { at(&path)(error) })
    }
}

impl Source for Store {
    fn has(&self, digest: Digest) -> bool {
        self.path(digest).exists()
    }

    fn read(&self, digests: &[Digest], receive: &mut Receive<'_>) -> io::Result<()> {
        digests.iter().try_for_each(|&digest| {
            receive(
                digest,
                &mut BufReader::with_capacity(buffer_for(digest), Streamed::new(self.open(digest)?, digest)),
            )
        })
    }

    fn pieces(&self, digest: Digest, form: Form) -> io::Result<Pieces> {
        let outline = if form == Form::Outlined { self.outline(digest)? } else { None };
        Ok(Pieces::of_file(digest, self.open(digest)?, outline))
    }
}
