//! What is at a path, found without reading any file or following any link.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::links::lexical_target;
use crate::{Boundary, at, paths};

/// How many paths a note names.
const NAMED: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Folder,
    File,
    Link(Vec<u8>),
    /// A socket, a pipe or a device, which is left out.
    Special,
}

#[derive(Debug)]
pub struct Found {
    /// Relative to what was listed.
    pub path: Vec<u8>,
    pub kind: Kind,
}

pub struct Listing {
    name: Vec<u8>,
    pub(crate) root: PathBuf,
    pub(crate) kind: Kind,
    /// What a folder holds, sorted by path.
    pub(crate) found: Vec<Found>,
}

/// Linux takes no longer path.
const PATH_MAX: usize = 4096;

/// A walk that holds few descriptors, and ends at the depth that no path can pass.
pub fn walk(root: &Path) -> walkdir::WalkDir {
    walkdir::WalkDir::new(root).max_open(16).max_depth(PATH_MAX / 2)
}

fn with_cause(error: walkdir::Error) -> io::Error {
    let path = error.path().map(PathBuf::from).unwrap_or_default();
    error.into_io_error().map_or_else(|| io::ErrorKind::InvalidData.into(), at(&path))
}

fn kind_of(file: &Path, kind: walkdir::FileType) -> io::Result<Kind> {
    Ok(if kind.is_symlink() {
        Kind::Link(fs::read_link(file).map_err(at(file))?.into_os_string().into_vec())
    } else if kind.is_dir() {
        Kind::Folder
    } else if kind.is_file() {
        Kind::File
    } else {
        Kind::Special
    })
}

impl Listing {
    /// Lists what `name` stands for. `keeps` is asked about each path inside it, and whether that is a folder.
    pub fn read(boundary: Boundary<'_>, name: &[u8], mut keeps: impl FnMut(&[u8], bool) -> bool) -> io::Result<Self> {
        let real = boundary.resolve(name)?;
        let root = paths::under(boundary.folder(), &real);
        let metadata = if real.is_empty() { walkdir::metadata(&root) } else { walkdir::symlink_metadata(&root) };
        let kind = kind_of(&root, metadata.map_err(at(&root))?.file_type())?;
        let path_of = |entry: &walkdir::DirEntry| paths::relative(entry.path(), &root).unwrap_or_default().to_vec();
        let mut found = Vec::new();
        if kind == Kind::Folder {
            let entries = walk(&root).min_depth(1).into_iter();
            for entry in entries.filter_entry(|entry| keeps(&path_of(entry), entry.file_type().is_dir())) {
                let entry = entry.map_err(with_cause)?;
                if entry.path().as_os_str().len() >= PATH_MAX {
                    return Err(at(&root)(rustix::io::Errno::NAMETOOLONG.into()));
                }
                let (path, mut kind) = (path_of(&entry), kind_of(entry.path(), entry.file_type())?);
                // An absolute link to the folder's own contents would lead back here from every copy.
                if let Kind::Link(target) = &kind
                    && let Some(inner) = boundary.inner_path(target).and_then(|inner| paths::strip(inner, &real))
                {
                    let climb = b"../".repeat(paths::folders_above(&path).count());
                    kind = Kind::Link([&climb[..], if inner.is_empty() { &b"."[..] } else { inner }].concat());
                }
                found.push(Found { path, kind });
            }
        }
        found.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(Self { name: if name == b"." { Vec::new() } else { name.into() }, root, kind, found })
    }

    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    pub fn found(&self) -> &[Found] {
        &self.found
    }

    /// Where this process finds a path of the listing.
    pub fn file(&self, path: &[u8]) -> PathBuf {
        paths::under(&self.root, path)
    }

    /// The regular files: the listed one, or those inside the listed folder.
    pub fn files(&self) -> impl Iterator<Item = &[u8]> {
        let inside = self.found.iter().filter(|found| found.kind == Kind::File).map(|found| &found.path[..]);
        (self.kind == Kind::File).then_some(&b""[..]).into_iter().chain(inside)
    }

    /// Where a link of the listing leads, if that is inside what was listed.
    pub fn target_of(found: &Found) -> Option<Vec<u8>> {
        let Kind::Link(target) = &found.kind else { return None };
        lexical_target(&found.path, target)
    }

    /// Keeps what `keeps` wants, and the folders that hold it.
    pub fn retain(&mut self, mut keeps: impl FnMut(&Found) -> bool) {
        let mut needed_folders = HashSet::new();
        self.found.reverse();
        self.found.retain(|found| {
            let is_kept = needed_folders.contains(&found.path) || keeps(found);
            if is_kept {
                needed_folders.insert(paths::split(&found.path).0.to_vec());
            }
            is_kept
        });
        self.found.reverse();
    }

    /// What its owner must be told about the way that it is captured.
    pub fn notes(&self) -> Vec<String> {
        let mut links = Vec::new();
        let mut specials = Vec::new();
        if let Kind::Link(_) = self.kind {
            links.push(&b""[..]);
        }
        for found in &self.found {
            match found.kind {
                Kind::Link(_) if Self::target_of(found).is_none() => links.push(&found.path),
                Kind::Special => specials.push(&found.path[..]),
                _ => {}
            }
        }
        let links = self.note("kept as a link, without what it leads to outside its folder", &links);
        links.into_iter().chain(self.note("left out, as a socket, a pipe or a device", &specials)).collect()
    }

    /// A sentence about some paths of the listing, if there are any.
    pub fn note(&self, what: &str, about: &[impl AsRef<[u8]>]) -> Option<String> {
        let shown = |path: &_| {
            let path = paths::join(&self.name, AsRef::as_ref(path));
            format!("{:?}", String::from_utf8_lossy(&path))
        };
        let named: Vec<String> = about.iter().take(NAMED).map(shown).collect();
        match about.len() - named.len() {
            _ if named.is_empty() => None,
            0 => Some(format!("{what}: {}", named.join(", "))),
            more => Some(format!("{what}: {} and {more} more", named.join(", "))),
        }
    }
}
