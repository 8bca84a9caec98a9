//! Merging results into the user's folder. Each file appears whole, and nothing is written through a link.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fanwave_blobs::{Layout, Node, Source, Stamp, Thing, at, paths};
use rustix::fs::{CWD, RenameFlags};
use rustix::io::Errno;

use super::history::{Author, Delivery, History};

/// A folder that one run's results go to.
pub struct ResultFolder {
    history: History,
    author: Author,
    /// Whether the files that the run makes replace any that are there.
    overwrite: bool,
    /// The paths at which something of the user's was left alone.
    in_the_way: Vec<Vec<u8>>,
}

/// What became of one path of a result.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    /// It was not there, or it was as fanwave had made it. A folder has come with all that it holds.
    New,
    /// An empty folder was made for it.
    Made,
    Replaced,
    WasThere,
    InTheWay,
}

impl ResultFolder {
    pub fn new(history: History, author: Author, overwrite: bool) -> Self {
        Self { history, author, overwrite, in_the_way: Vec::new() }
    }

    pub fn path(&self) -> &Path {
        self.history.folder()
    }

    pub fn in_the_way(&self) -> &[Vec<u8>] {
        &self.in_the_way
    }

    fn file(&self, path: &[u8]) -> PathBuf {
        paths::under(self.path(), path)
    }

    /// Writes `layout`, which holds the results at the paths `results`.
    pub fn merge(&mut self, layout: &Layout, results: &HashSet<Vec<u8>>, blobs: &dyn Source) -> anyhow::Result<()> {
        let needed = layout.filtered(|path| !layout.get(path).is_some_and(|placed| self.has(path, &placed.thing)));
        fs::create_dir_all(self.path())?;
        let arriving = tempfile::Builder::new().prefix(".fanwave-").tempdir_in(self.path())?;
        needed.write(arriving.path(), blobs)?;
        for result in results {
            let is_still_made = |path: &[u8], old: &Delivery| {
                layout.get(path).is_some_and(|new| matches!(new.thing, Thing::Folder) == (old.node == Node::Folder))
            };
            self.remove_stale(result, |path, old| old.result == *result && !is_still_made(path, old));
        }
        let moved = self.move_in(layout, &needed, results, arriving.path());
        let saved = self.history.save();
        moved?;
        saved
    }

    /// Whether there is no need to write it. A run bit is worth that only where the file may be replaced.
    fn has(&self, path: &[u8], thing: &Thing) -> bool {
        let has_other_run_bit = || {
            let Thing::File(file) = thing else { return false };
            self.file(path).metadata().is_ok_and(|found| (found.permissions().mode() & 0o100 != 0) != file.executable)
        };
        self.history.holds(path, &thing.meaning())
            && !(has_other_run_bit() && (self.overwrite || self.is_of_chain(path)))
    }

    fn is_of_chain(&self, path: &[u8]) -> bool {
        self.history.get(path).is_some_and(|old| old.author.chain == self.author.chain)
    }

    fn move_in(&mut self, layout: &Layout, needed: &Layout, results: &HashSet<Vec<u8>>, from: &Path) -> io::Result<()> {
        let mut folders = HashMap::new();
        for (path, placed) in layout.iter().filter(|(path, _)| !path.is_empty()) {
            let node = placed.thing.meaning();
            let outcome = match folders.get(paths::split(path).0) {
                Some(&outcome @ (Outcome::New | Outcome::InTheWay)) => outcome,
                _ if needed.get(path).is_none() => Outcome::WasThere,
                _ => self.place(path, &node, &paths::under(from, path)).map_err(at(&self.file(path)))?,
            };
            if node == Node::Folder {
                folders.insert(path, outcome);
            }
            let is_new = match outcome {
                Outcome::New | Outcome::Made => true,
                Outcome::Replaced => false,
                Outcome::InTheWay => continue,
                // It stays the user's, unless an earlier run wrote just this.
                Outcome::WasThere => match self.history.get(path).filter(|old| old.node == node) {
                    Some(old) => old.is_new,
                    None => continue,
                },
            };
            let own = [path]
                .into_iter()
                .chain(paths::folders_above(path))
                .chain([&b""[..]])
                .find(|own| results.contains(*own));
            let result = own.unwrap_or(path).to_vec();
            self.history.set(path, Some(Delivery { author: self.author, result, node, is_new }));
        }
        Ok(())
    }

    fn place(&mut self, path: &[u8], node: &Node, arrived: &Path) -> io::Result<Outcome> {
        let target = self.file(path);
        let is_folder = *node == Node::Folder;
        match target.symlink_metadata() {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            Err(_) => match move_to(arrived, &target, RenameFlags::NOREPLACE) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return self.place(path, node, arrived),
                Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                    return fs::create_dir(target).map(|()| Outcome::Made);
                }
                moved => return moved.map(|()| Outcome::New),
            },
            Ok(found) if is_folder && found.is_dir() => return Ok(Outcome::WasThere),
            Ok(found) if is_folder || found.is_dir() => {}
            Ok(_) => {
                let own = self.history.unedited(path);
                if self.overwrite || (own.is_some() && self.is_of_chain(path)) {
                    let outcome = if own.is_some_and(|own| own.is_new) { Outcome::New } else { Outcome::Replaced };
                    return move_to(arrived, &target, RenameFlags::empty()).map(|()| outcome);
                }
            }
        }
        self.in_the_way.push(path.into());
        Ok(Outcome::InTheWay)
    }

    /// Removes what earlier runs of the chain made at or inside `root`, if `is_stale` agrees and it is unedited.
    fn remove_stale(&mut self, root: &[u8], is_stale: impl Fn(&[u8], &Delivery) -> bool) {
        let is_earlier = |old: &Delivery| old.author.chain == self.author.chain && old.author.run != self.author.run;
        let stale =
            self.history.under(root).rev().filter(|(path, old)| old.is_new && is_earlier(old) && is_stale(path, old));
        for path in stale.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            let removed = match self.history.unedited(&path) {
                // This fails if the user has put something there.
                Some(Delivery { node: Node::Folder, .. }) => fs::remove_dir(self.file(&path)),
                Some(_) => fs::remove_file(self.file(&path)),
                None => continue,
            };
            if removed.is_ok() {
                self.history.set(&path, None);
            }
        }
    }

    /// After a completed run: removes the chain's results that it did not make, unless one holds any of `sources`.
    pub fn remove_other_results(&mut self, sources: &[PathBuf]) -> anyhow::Result<()> {
        let folder = self.path().to_owned();
        let is_read = |result: &[u8]| sources.iter().any(|source| source.starts_with(paths::under(&folder, result)));
        self.remove_stale(b"", |_, old| !is_read(&old.result));
        self.history.save()
    }

    /// Notes that the run wrote the result at `result`, as far as that is still there.
    pub fn adopt(&mut self, result: &[u8], layout: &Layout) -> anyhow::Result<()> {
        for (path, placed) in layout.iter().filter(|(path, _)| paths::strip(path, result).is_some()) {
            let node = placed.thing.meaning();
            if self.history.get(path).is_none() && self.history.holds(path, &node) {
                self.history
                    .set(path, Some(Delivery { author: self.author, result: result.into(), node, is_new: true }));
            }
        }
        self.history.save()
    }
}

fn rename(from: &Path, to: &Path, flags: RenameFlags) -> io::Result<()> {
    match rustix::fs::renameat_with(CWD, from, CWD, to, flags) {
        // NFS takes no flags.
        Err(Errno::INVAL | Errno::NOSYS) => fs::rename(from, to),
        renamed => Ok(renamed?),
    }
}

/// A file or a link is copied if `to` is on another disk, as it is where a volume is mounted inside the folder.
fn move_to(from: &Path, to: &Path, flags: RenameFlags) -> io::Result<()> {
    let error = match rename(from, to, flags) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => error,
        renamed => return renamed,
    };
    let found = from.symlink_metadata()?;
    if found.is_dir() {
        return Err(error);
    }
    let beside = tempfile::Builder::new().prefix(".fanwave-").tempdir_in(to.parent().expect("it is in a folder"))?;
    let copy = beside.path().join("copy");
    if found.is_symlink() {
        std::os::unix::fs::symlink(from.read_link()?, &copy)?;
    } else {
        fs::copy(from, &copy)?;
        Stamp::of(&found).apply_to_file(&File::open(&copy)?)?;
    }
    rename(&copy, to, flags)
}
