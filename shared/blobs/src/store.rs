//! A folder of blobs, each in a file named by its digest.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::streamed::Streamed;
use crate::{Digest, Receive, Source, at};

const INCOMING: &str = "incoming-";

#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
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
        Self { root }
    }

    pub fn path(&self, digest: Digest) -> PathBuf {
        self.root.join(format!("{:02x}/{digest}", digest.hash[0]))
    }

    /// Takes a blob from the front of `from`. It is checked and synced before it gets its name,
    /// so a crash or a full disk leaves nothing under that name.
    pub fn insert(&self, digest: Digest, from: &mut dyn BufRead) -> io::Result<()> {
        let path = self.path(digest);
        let shard = path.parent().expect("a blob is in a shard");
        let write = |from: &mut dyn BufRead| {
            if !shard.exists() {
                fs::create_dir_all(shard)?;
                File::open(&self.root)?.sync_all()?;
            }
            let file = tempfile::Builder::new().prefix(INCOMING).tempfile_in(shard)?;
            digest.copy(from, &mut Streamed::new(file.as_file(), digest))?;
            file.as_file().sync_data()?;
            file.persist(&path)?;
            File::open(shard)?.sync_all()
        };
        write(from).map_err(at(&self.root))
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
        fs::remove_file(self.path(digest))
    }

    /// Every file with its size and when it was last written or renewed. One with no digest is
    /// arriving, or was left by a crash.
    pub fn files(&self) -> impl Iterator<Item = (Option<Digest>, PathBuf, u64, SystemTime)> {
        walkdir::WalkDir::new(&self.root).min_depth(2).into_iter().flatten().filter_map(|entry| {
            let metadata = entry.metadata().ok()?;
            let digest = entry.file_name().to_str()?.parse().ok();
            Some((digest, entry.into_path(), metadata.len(), metadata.modified().ok()?))
        })
    }

    fn open(path: &Path, digest: Digest) -> io::Result<BufReader<Streamed<File>>> {
        match File::open(path) {
            Ok(file) => Ok(BufReader::with_capacity(buffer_for(digest), Streamed::new(file, digest))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(missing(digest)),
            Err(error) => Err(at(path)(error)),
        }
    }
}

impl Source for Store {
    fn has(&self, digest: Digest) -> bool {
        self.path(digest).exists()
    }

    fn read(&self, digests: &[Digest], receive: &mut Receive<'_>) -> io::Result<()> {
        digests.iter().try_for_each(|&digest| receive(digest, &mut Self::open(&self.path(digest), digest)?))
    }
}
