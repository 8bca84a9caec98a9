//! Merging results into the user's folder. Each file appears whole, and nothing is written through a link.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fanwave_blobs::{Layout, Node, Placed, Source, Thing, at, paths};

use super::arriving::Arriving;
use super::history::{Author, Delivery, History};
use super::rename::{move_new, move_over};
use crate::submit::sent::SentSources;

/// Which of the user's files a result may replace.
#[derive(Clone, Copy, PartialEq)]
pub enum Overwrite {
    None,
    /// Any but a source that has been edited since it was sent.
    UnlessEditedMeanwhile,
    Any,
}

/// What became of the files that were in the folder.
#[derive(Default)]
pub struct Displaced {
    /// The user's, which were left alone.
    pub in_the_way: Vec<Vec<u8>>,
    /// The user's, which `--overwrite` replaced.
    pub replaced: Vec<Vec<u8>>,
    /// Earlier results, which this run does not make.
    pub removed: Vec<Vec<u8>>,
}

/// A folder that one run's results go to.
pub struct ResultFolder {
    history: History,
    author: Author,
    overwrite: Overwrite,
    /// Absent if it is not known what the run was sent. Any file may then have been.
    sources: Option<SentSources>,
    displaced: Displaced,
    removes_stale: bool,
}

/// What became of one path of a result.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    /// Nothing was there. A folder has come with all that it holds.
    New,
    /// An empty folder was made for it.
    Made,
    Replaced,
    WasThere,
    InTheWay,
}

impl ResultFolder {
    pub fn new(history: History, author: Author, overwrite: Overwrite, sources: Option<SentSources>) -> Self {
        Self { history, author, overwrite, sources, displaced: Displaced::default(), removes_stale: true }
    }

    /// For a run that makes only some of the results.
    pub fn removing_nothing(self) -> Self {
        Self { removes_stale: false, ..self }
    }

    pub fn path(&self) -> &Path {
        self.history.folder()
    }

    pub fn displaced(&self) -> &Displaced {
        &self.displaced
    }

    fn file(&self, path: &[u8]) -> PathBuf {
        paths::under(self.path(), path)
    }

    fn sent(&mut self, path: &[u8], blobs: &dyn Source) -> io::Result<Option<Node>> {
        let file = self.file(path);
        self.sources.as_mut().map_or(Ok(None), |sources| sources.node_at(&file, blobs))
    }

    fn may_have_been_sent(&mut self, path: &[u8], blobs: &dyn Source) -> io::Result<bool> {
        Ok(self.sources.is_none() || self.sent(path, blobs)?.is_some())
    }

    /// Writes `layout`, which holds the results at the paths `results`. Nothing is removed from those that are `unfinished`.
    pub fn merge(
        &mut self,
        layout: &Layout,
        results: &HashSet<Vec<u8>>,
        unfinished: &HashSet<Vec<u8>>,
        blobs: &dyn Source,
    ) -> anyhow::Result<()> {
        let needed = layout.filtered(|path| !layout.get(path).is_some_and(|placed| self.has(path, placed)));
        fs::create_dir_all(self.path())?;
        let arriving = Arriving::within(self.path())?;
        needed.write(arriving.path(), blobs)?;
        let is_still_made = |path: &[u8], old: &Delivery| {
            layout.get(path).is_some_and(|new| matches!(new.thing, Thing::Folder) == (old.node == Node::Folder))
        };
        for result in results.difference(unfinished) {
            self.remove_stale(result, |path, old| old.result == *result && !is_still_made(path, old), blobs)?;
        }
        let moved = self.move_in(layout, &needed, results, arriving.path(), blobs);
        let saved = self.history.save();
        moved?;
        saved
    }

    /// Whether there is no need to write it. Another time or mode is worth that only where the file may be replaced.
    fn has(&self, path: &[u8], placed: &Placed) -> bool {
        let may_replace = self.overwrite != Overwrite::None || self.is_earlier_result(path);
        let has_other_stamp = || {
            let stamp = placed.stamp.filter(|_| matches!(placed.thing, Thing::File(_)));
            stamp.zip(self.file(path).symlink_metadata().ok()).is_some_and(|(stamp, found)| !stamp.is_on_file(&found))
        };
        !(may_replace && has_other_stamp()) && self.history.holds(path, &placed.thing.meaning())
    }

    fn is_earlier_result(&self, path: &[u8]) -> bool {
        self.history.get(path).is_some_and(|old| self.author.follows(old.author))
    }

    fn move_in(
        &mut self,
        layout: &Layout,
        needed: &Layout,
        results: &HashSet<Vec<u8>>,
        arriving: &Path,
        blobs: &dyn Source,
    ) -> io::Result<()> {
        let mut folders = HashMap::new();
        for (path, placed) in layout.iter().filter(|(path, _)| !path.is_empty()) {
            let node = placed.thing.meaning();
            let outcome = match folders.get(paths::split(path).0) {
                Some(&outcome @ (Outcome::New | Outcome::InTheWay)) => outcome,
                _ if needed.get(path).is_none() => Outcome::WasThere,
                _ => self.place(path, &node, &paths::under(arriving, path), blobs).map_err(at(&self.file(path)))?,
            };
            if node == Node::Folder {
                folders.insert(path, outcome);
            }
            let is_edit = match outcome {
                Outcome::InTheWay => continue,
                Outcome::WasThere if !self.takes_over(path, &node) => continue,
                Outcome::New | Outcome::Made => false,
                Outcome::WasThere | Outcome::Replaced => self.may_have_been_sent(path, blobs)?,
            };
            let mut around = [path].into_iter().chain(paths::folders_above(path)).chain([&b""[..]]);
            let result = around.find(|own| results.contains(*own)).unwrap_or(path).to_vec();
            self.history.set(path, Some(Delivery { author: self.author, result, node, is_edit }));
        }
        Ok(())
    }

    /// Whether a file that is there already counts as this run's from now on. One of the user's stays the user's.
    fn takes_over(&self, path: &[u8], node: &Node) -> bool {
        self.history.get(path).is_some_and(|old| is_same(&old.node, node) && !old.author.follows(self.author))
    }

    fn place(&mut self, path: &[u8], node: &Node, arrived: &Path, blobs: &dyn Source) -> io::Result<Outcome> {
        let target = self.file(path);
        let is_folder = *node == Node::Folder;
        match target.symlink_metadata() {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            Err(_) => match move_new(arrived, &target) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => self.place(path, node, arrived, blobs),
                Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                    fs::create_dir(target).map(|()| Outcome::Made)
                }
                moved => moved.map(|()| Outcome::New),
            },
            Ok(found) if is_folder && found.is_dir() => Ok(Outcome::WasThere),
            Ok(found) if is_folder || found.is_dir() => Ok(self.leave_alone(path)),
            Ok(found) => self.replace(path, node, arrived, &found, blobs),
        }
    }

    fn replace(
        &mut self,
        path: &[u8],
        node: &Node,
        arrived: &Path,
        found: &Metadata,
        blobs: &dyn Source,
    ) -> io::Result<Outcome> {
        let is_fanwaves = self.history.unedited(path).is_some();
        let is_allowed = match self.overwrite {
            _ if is_fanwaves && self.is_earlier_result(path) => true,
            Overwrite::None => false,
            Overwrite::UnlessEditedMeanwhile => {
                self.sent(path, blobs)?.is_none_or(|sent| self.history.holds(path, &sent))
            }
            Overwrite::Any => true,
        };
        if !is_allowed {
            return Ok(if self.history.holds(path, node) { Outcome::WasThere } else { self.leave_alone(path) });
        }
        // As with `sed -i`, a file that root edits stays its owner's.
        let _only_root_can = std::os::unix::fs::lchown(arrived, Some(found.uid()), Some(found.gid()));
        move_over(arrived, &self.file(path))?;
        self.displaced.replaced.extend((!is_fanwaves).then(|| path.into()));
        Ok(Outcome::Replaced)
    }

    fn leave_alone(&mut self, path: &[u8]) -> Outcome {
        self.displaced.in_the_way.push(path.into());
        Outcome::InTheWay
    }

    /// Removes what earlier runs of the chain made at or inside `root`, if `is_stale` agrees, it is
    /// unedited, and this run has not been sent it.
    fn remove_stale(
        &mut self,
        root: &[u8],
        is_stale: impl Fn(&[u8], &Delivery) -> bool,
        blobs: &dyn Source,
    ) -> io::Result<()> {
        if !self.removes_stale {
            return Ok(());
        }
        let earlier = self.history.under(root).rev().filter(|(_, old)| !old.is_edit && self.author.follows(old.author));
        let stale: Vec<Vec<u8>> =
            earlier.filter(|(path, old)| is_stale(path, old)).map(|(path, _)| path.clone()).collect();
        for path in stale {
            if self.may_have_been_sent(&path, blobs)? {
                continue;
            }
            match self.history.unedited(&path) {
                None => continue,
                // This fails if the user has put something there.
                Some(Delivery { node: Node::Folder, .. }) if fs::remove_dir(self.file(&path)).is_err() => continue,
                Some(Delivery { node: Node::Folder, .. }) => {}
                Some(_) => {
                    fs::remove_file(self.file(&path)).map_err(at(&self.file(&path)))?;
                    self.displaced.removed.push(path.clone());
                }
            }
            self.history.set(&path, None);
        }
        Ok(())
    }

    /// Call once all the results of a completed run are written: removes those of the chain's that it did not make.
    pub fn remove_other_results(&mut self, blobs: &dyn Source) -> anyhow::Result<()> {
        self.remove_stale(b"", |_, _| true, blobs)?;
        self.history.save()
    }

    /// Notes that the run wrote the result at `result`, as far as that is still there.
    pub fn adopt(&mut self, result: &[u8], layout: &Layout, blobs: &dyn Source) -> anyhow::Result<()> {
        for (path, placed) in layout.iter().filter(|(path, _)| paths::strip(path, result).is_some()) {
            let node = placed.thing.meaning();
            if self.history.get(path).is_none() && self.history.holds(path, &node) {
                let is_edit = self.may_have_been_sent(path, blobs)?;
                self.history.set(path, Some(Delivery { author: self.author, result: result.into(), node, is_edit }));
            }
        }
        self.history.save()
    }
}

/// Whatever their run bits.
fn is_same(a: &Node, b: &Node) -> bool {
    match (a, b) {
        (Node::File(a), Node::File(b)) => a.content == b.content,
        _ => a == b,
    }
}
