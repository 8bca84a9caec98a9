//! Making the files of a layout.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::{Digest, Layout, Source, SparseWriter, Stamp, StoredFile, Thing, at, pack, paths, sparse};

/// One file to make from a blob.
#[derive(Clone, Debug)]
pub struct Target {
    path: PathBuf,
    file: StoredFile,
    stamp: Option<Stamp>,
}

impl Target {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its position in the blob, if that is a pack.
    pub fn member(&self) -> Option<usize> {
        self.file.packed.map(|(_, member)| member as usize)
    }

    /// Makes the file, with the bytes that `fill` writes.
    pub fn create(&self, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        let mut file = create_file(&self.path, self.file.executable)?;
        let filled = fill(&mut file).and_then(|()| self.stamp.map_or(Ok(()), |stamp| stamp.apply_to_file(&file)));
        filled.map_err(at(&self.path))
    }

    /// Gives a file that was made for something else this one's time and permissions.
    pub fn dress(&self, file: &File) -> io::Result<()> {
        file.set_permissions(PermissionsExt::from_mode(if self.file.executable { 0o755 } else { 0o644 }))?;
        self.stamp.map_or(Ok(()), |stamp| stamp.apply_to_file(file))
    }

    /// Makes it a copy of another file, which shares its blocks where the file system can do that.
    pub fn copy_from(&self, original: &mut File) -> io::Result<()> {
        self.create(|file| sparse::copy(original, file))
    }
}

impl Layout {
    /// Makes the folders and links under `root`, and has `fill` make the files. What is already
    /// there stays, unless it is a file or a link at one of the layout's paths.
    pub fn create(
        &self,
        root: &Path,
        fill: impl FnOnce(HashMap<Digest, Vec<Target>>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut files = HashMap::<_, Vec<_>>::new();
        for (path, placed) in self.iter().filter(|(path, _)| !path.is_empty()) {
            let (path, stamp) = (paths::under(root, path), placed.stamp);
            match &placed.thing {
                Thing::Folder => create_folder(&path).map_err(at(&path))?,
                Thing::Link(target) => create_link(&path, target, stamp).map_err(at(&path))?,
                Thing::File(file) => files.entry(file.blob()).or_default().push(Target { path, file: *file, stamp }),
            }
        }
        fill(files)?;
        for (path, placed) in self.iter() {
            let (Thing::Folder, Some(stamp)) = (&placed.thing, placed.stamp) else { continue };
            let folder = paths::under(root, path);
            // The root is its maker's, and keeps its permissions.
            if path.is_empty() { stamp.apply_time(&folder) } else { stamp.apply_to_folder(&folder) }
                .map_err(at(&folder))?;
        }
        Ok(())
    }

    /// Writes ordinary files under `root`.
    pub fn write(&self, root: &Path, source: &dyn Source) -> io::Result<()> {
        self.create(root, |files| Self::fill(&files, source))
    }

    /// Makes each target a file of its own.
    pub fn fill(files: &HashMap<Digest, Vec<Target>>, source: &dyn Source) -> io::Result<()> {
        let digests: Vec<Digest> = files.keys().copied().collect();
        source.read(&digests, &mut |digest, from| write_targets(digest, from, &files[&digest]))
    }
}

/// Makes something at `path`, in place of a file or a link that is there.
fn replacing<T>(path: &Path, make: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match make() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => fs::remove_file(path).and_then(|()| make()),
        made => made,
    }
}

fn create_folder(path: &Path) -> io::Result<()> {
    let is_folder = || path.symlink_metadata().is_ok_and(|found| found.is_dir());
    replacing(path, || fs::create_dir(path).or_else(|error| if is_folder() { Ok(()) } else { Err(error) }))
}

fn create_link(path: &Path, target: &[u8], stamp: Option<Stamp>) -> io::Result<()> {
    replacing(path, || std::os::unix::fs::symlink(OsStr::from_bytes(target), path))?;
    stamp.map_or(Ok(()), |stamp| stamp.apply_time(path))
}

/// Creates a file, or replaces what an interrupted transfer left.
pub fn create_file(path: &Path, executable: bool) -> io::Result<File> {
    let mode = if executable { 0o777 } else { 0o666 };
    replacing(path, || File::options().write(true).create_new(true).mode(mode).open(path)).map_err(at(path))
}

fn write_targets(digest: Digest, from: &mut dyn BufRead, targets: &[Target]) -> io::Result<()> {
    let is_pack = targets.iter().any(|target| target.member().is_some());
    if !digest.is_small() && !is_pack {
        targets[0].create(|file| digest.copy(from, &mut SparseWriter::new(file)))?;
        return targets[1..].iter().try_for_each(|other| other.copy_from(&mut File::open(&targets[0].path)?));
    }
    let bytes = digest.read(from)?;
    let members = if is_pack { pack::members(&bytes)? } else { Vec::new() };
    targets.iter().try_for_each(|target| {
        let content = match target.member() {
            Some(member) => members.get(member).ok_or_else(pack::lacks_a_file)?.clone(),
            None => 0..bytes.len(),
        };
        target.create(|file| file.write_all(&bytes[content]))
    })
}
