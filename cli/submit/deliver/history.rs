//! What fanwave has written into one folder of results, so that it can tell its own files from the user's.
//!
//! The history is a file under `FANWAVE_HOME`, which changes are appended to. Losing any of it is
//! safe: a file that it does not list counts as the user's.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fanwave_blobs::{Digest, Node, Signature, paths};
use fanwave_core::RunId;
use fanwave_plan::real_path;
use serde::{Deserialize, Serialize};

use crate::home::{self, Home};

const VERSION: u8 = 1;

/// A run, and its place in a chain of retries.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Author {
    /// The first run of the chain.
    chain: RunId,
    /// When it was submitted, in microseconds since 1970. 0 for a run of which this machine has no record.
    submitted: u64,
}

impl Author {
    /// Of a run that is not known to be a retry.
    pub fn unknown(run: RunId) -> Self {
        Self { chain: run, submitted: 0 }
    }

    /// Of a run that retries this one, or that starts the chain. It is later even if the clock has been put back.
    pub fn next(self) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        Self { submitted: now.max(self.submitted + 1), ..self }
    }

    pub fn starts_chain(self, run: RunId) -> bool {
        self.chain == run
    }

    /// Whether it is a later run of the other's chain.
    pub fn follows(self, other: Self) -> bool {
        self.chain == other.chain && self.submitted > other.submitted
    }
}

/// One file, link or folder that a run wrote.
#[derive(Clone, Serialize, Deserialize)]
pub struct Delivery {
    pub author: Author,
    /// The path of the result that it is part of.
    pub result: Vec<u8>,
    pub node: Node,
    /// It is an edit of a file that the run was sent. It may be the user's only copy, and so is never removed.
    pub is_edit: bool,
}

#[derive(Serialize, Deserialize)]
struct Header {
    version: u8,
    folder: Vec<u8>,
}

/// A path, and what is there now.
type Change = (Vec<u8>, Option<Delivery>);

pub struct History {
    folder: PathBuf,
    /// Absent for a folder that no later run writes to.
    file: Option<PathBuf>,
    by_path: BTreeMap<Vec<u8>, Delivery>,
    unsaved: Vec<u8>,
}

fn encode(value: &impl Serialize, mut to: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, &mut to).expect("a vector grows as needed");
    to
}

fn after_header(bytes: &[u8]) -> Option<(Header, &[u8])> {
    postcard::take_from_bytes::<Header>(bytes).ok().filter(|(header, _)| header.version == VERSION)
}

impl History {
    pub fn unsaved(folder: &Path) -> Self {
        Self { folder: real_path(folder), file: None, by_path: BTreeMap::new(), unsaved: Vec::new() }
    }

    pub fn open(home: &Home, folder: &Path) -> Self {
        let mut history = Self::unsaved(folder);
        let name = blake3::hash(history.folder.as_os_str().as_bytes()).to_hex();
        history.file = Some(home.histories().join(&name[..32]));
        history.load().ok();
        history
    }

    /// Writes the file anew if most of it is out of date, or if its end was cut off.
    fn load(&mut self) -> io::Result<()> {
        let Some(path) = &self.file else { return Ok(()) };
        let mut file = File::options().read(true).append(true).open(path)?;
        file.lock()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let mut rest = after_header(&bytes).map_or(&bytes[..], |(_, rest)| rest);
        let mut changes = 0;
        while let Ok(((path, delivery), next)) = postcard::take_from_bytes::<Change>(rest) {
            match delivery {
                Some(delivery) => self.by_path.insert(path, delivery),
                None => self.by_path.remove(&path),
            };
            rest = next;
            changes += 1;
        }
        if rest.is_empty() && changes <= 2 * self.by_path.len() {
            return Ok(());
        }
        let current =
            self.by_path.iter().fold(self.header(), |to, (path, delivery)| encode(&(path, Some(delivery)), to));
        file.set_len(0)?;
        file.write_all(&current)
    }

    fn header(&self) -> Vec<u8> {
        encode(&Header { version: VERSION, folder: self.folder.as_os_str().as_bytes().into() }, Vec::new())
    }

    pub fn save(&mut self) -> anyhow::Result<()> {
        let changes = std::mem::take(&mut self.unsaved);
        let Some(path) = self.file.as_ref().filter(|_| !changes.is_empty()) else { return Ok(()) };
        home::private_folder(path.parent().expect("it is in a folder"))?;
        let mut file = File::options().create(true).append(true).open(path)?;
        file.lock()?;
        if file.metadata()?.len() == 0 {
            file.write_all(&self.header())?;
        }
        Ok(file.write_all(&changes)?)
    }

    /// Removes the histories of folders that are gone.
    pub fn prune(home: &Home) -> io::Result<()> {
        for entry in home.histories().read_dir().into_iter().flatten() {
            let file = entry?.path();
            let folder =
                after_header(&fs::read(&file)?).map(|(header, _)| paths::under(Path::new("/"), &header.folder));
            if folder.is_some_and(|folder| matches!(folder.try_exists(), Ok(false))) {
                fs::remove_file(file)?;
            }
        }
        Ok(())
    }

    /// The real path of the folder of results.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn set(&mut self, path: &[u8], delivery: Option<Delivery>) {
        self.unsaved = encode(&(path, &delivery), std::mem::take(&mut self.unsaved));
        match delivery {
            Some(delivery) => self.by_path.insert(path.into(), delivery),
            None => self.by_path.remove(path),
        };
    }

    pub fn get(&self, path: &[u8]) -> Option<&Delivery> {
        self.by_path.get(path)
    }

    /// What a run wrote at `path`, if that is still there as it was written.
    pub fn unedited(&self, path: &[u8]) -> Option<&Delivery> {
        self.get(path).filter(|delivery| self.holds(path, &delivery.node))
    }

    /// All that was written at `path` or inside it. A folder comes before what it holds.
    pub fn under(&self, path: &[u8]) -> impl DoubleEndedIterator<Item = (&Vec<u8>, &Delivery)> {
        let inside = if path.is_empty() {
            self.by_path.range::<Vec<u8>, _>(..)
        } else {
            self.by_path.range(paths::inside(path))
        };
        self.by_path.get_key_value(path).into_iter().chain(inside)
    }

    /// Whether `node` is at `path`, with no link on the way there. Run bits are not compared, as some disks have none.
    pub fn holds(&self, path: &[u8], node: &Node) -> bool {
        let file = paths::under(&self.folder, path);
        let Ok(found) = file.symlink_metadata() else { return false };
        let is_folder = |path| paths::under(&self.folder, path).symlink_metadata().is_ok_and(|found| found.is_dir());
        paths::folders_above(path).all(is_folder)
            && match node {
                Node::Folder => found.is_dir(),
                Node::Link(target) => file.read_link().is_ok_and(|found| found.as_os_str().as_bytes() == target),
                Node::File(node) => {
                    found.is_file()
                        && found.len() == node.content.size
                        && File::open(&file).and_then(Digest::of_reader).is_ok_and(|digest| digest == node.content)
                        // It may have been edited while it was being read.
                        && file.symlink_metadata().is_ok_and(|now| Signature::of(&now) == Signature::of(&found))
                }
            }
    }
}
