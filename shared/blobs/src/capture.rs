//! Turning a file or folder into an artifact.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::manifest::link_stays_inside;
use crate::parcel::Held;
use crate::{Artifact, Digest, Entry, FileNode, Manifest, Node, Parcel, at, pack};

/// What may be captured.
#[derive(Clone, Copy)]
pub struct Capture<'a> {
    /// A real path. A link that leads out of what is captured is replaced by its target, but only
    /// if that is in here.
    pub boundary: &'a Path,
    /// Is asked about each path in a folder, and whether that is a folder itself.
    pub keeps: &'a dyn Fn(&[u8], bool) -> bool,
}

impl<'a> Capture<'a> {
    pub fn within(boundary: &'a Path) -> Self {
        Self { boundary, keeps: &|_, _| true }
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        let real = path.canonicalize().map_err(at(path))?;
        if !real.starts_with(self.boundary) {
            let message =
                format!("{} leads to {}, outside {}", path.display(), real.display(), self.boundary.display());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(real)
    }
}

/// Describes what is at `path`, and notes its blobs in `parcel`. Large files are not copied, so
/// they must stay as they are until the parcel has been sent.
pub fn capture(path: &Path, rules: Capture<'_>, parcel: &mut Parcel) -> io::Result<Artifact> {
    let real = rules.real_path(path)?;
    let kind = fs::metadata(&real).map_err(at(path))?.file_type();
    if kind.is_file() {
        let (content, executable) = match read_if_within(&real, Digest::SMALL_BYTES, parcel)? {
            (Content::Read(bytes), executable) => (parcel.add_found(bytes, || Held::File(real)), executable),
            (Content::Noted(digest), executable) => (digest, executable),
        };
        return Ok(Artifact::file(content, executable));
    } else if !kind.is_dir() {
        return Err(not_a_file(path));
    }
    let mut found = Vec::new();
    walk(&real, &[], rules, &mut vec![real.clone()], &mut found)?;
    found.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
    let mut packer = Packer { parcel, manifest: Manifest::default(), pack: Vec::new(), members: Vec::new() };
    found.into_iter().try_for_each(|(path, found)| packer.add(path, found))?;
    packer.end_pack();
    Ok(Artifact::Folder(packer.parcel.add(packer.manifest.encode())))
}

fn not_a_file(path: &Path) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("{} is not a file, a folder or a link", path.display()))
}

enum Found {
    Folder,
    Link(Vec<u8>),
    File(PathBuf),
}

/// `entered` holds the folders that links have led into, so that a loop of links ends.
fn walk(
    folder: &Path,
    prefix: &[u8],
    rules: Capture<'_>,
    entered: &mut Vec<PathBuf>,
    found: &mut Vec<(Vec<u8>, Found)>,
) -> io::Result<()> {
    let name_of =
        |path: &Path| [prefix, path.strip_prefix(folder).expect("it was found there").as_os_str().as_bytes()].concat();
    let entries = walkdir::WalkDir::new(folder).min_depth(1).into_iter();
    for entry in entries.filter_entry(|entry| (rules.keeps)(&name_of(entry.path()), entry.file_type().is_dir())) {
        let entry = entry?;
        let (name, kind) = (name_of(entry.path()), entry.file_type());
        if kind.is_symlink() {
            add_link(entry.path(), name, prefix.len(), rules, entered, found)?;
        } else if kind.is_dir() {
            found.push((name, Found::Folder));
        } else if kind.is_file() {
            found.push((name, Found::File(entry.into_path())));
        } else {
            return Err(not_a_file(entry.path()));
        }
    }
    Ok(())
}

fn add_link(
    link: &Path,
    name: Vec<u8>,
    prefix: usize,
    rules: Capture<'_>,
    entered: &mut Vec<PathBuf>,
    found: &mut Vec<(Vec<u8>, Found)>,
) -> io::Result<()> {
    let target = fs::read_link(link).map_err(at(link))?.into_os_string().into_vec();
    let target_is_kept = || {
        link.canonicalize().ok().zip(entered.last()).is_none_or(|(real, root)| {
            let inside = real.strip_prefix(root).map(|rest| [&name[..prefix], rest.as_os_str().as_bytes()].concat());
            inside.map_or(true, |path| (rules.keeps)(&path, real.is_dir()))
        })
    };
    if link_stays_inside(&name[prefix..], &target) && target_is_kept() {
        found.push((name, Found::Link(target)));
        return Ok(());
    }
    let real = rules.real_path(link)?;
    if real.is_file() {
        found.push((name, Found::File(real)));
    } else if !real.is_dir() {
        return Err(not_a_file(link));
    } else if link.starts_with(&real) || entered.iter().any(|folder| folder.starts_with(&real)) {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            format!("{} leads to a folder that holds it", link.display()),
        ));
    } else {
        entered.push(real.clone());
        walk(&real, &[&name[..], b"/"].concat(), rules, entered, found)?;
        entered.pop();
        found.push((name, Found::Folder));
    }
    Ok(())
}

enum Content {
    Read(Vec<u8>),
    Noted(Digest),
}

/// Reads a file of up to `limit` bytes, and notes a larger one in the parcel. Says as well
/// whether it is executable.
fn read_if_within(path: &Path, limit: u64, parcel: &mut Parcel) -> io::Result<(Content, bool)> {
    let mut read = || {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        let content = if metadata.len() <= limit {
            let mut bytes = vec![0; metadata.len() as usize];
            file.read_exact(&mut bytes)?;
            Content::Read(bytes)
        } else {
            let digest = Digest::of_reader(file)?;
            parcel.hold(digest, Held::File(path.into()));
            Content::Noted(digest)
        };
        Ok((content, metadata.permissions().mode() & 0o100 != 0))
    };
    read().map_err(at(path))
}

struct Packer<'p> {
    parcel: &'p mut Parcel,
    manifest: Manifest,
    pack: Vec<u8>,
    members: Vec<(PathBuf, bool)>,
}

impl Packer<'_> {
    fn add(&mut self, path: Vec<u8>, found: Found) -> io::Result<()> {
        let node = match found {
            Found::Folder => Node::Folder,
            Found::Link(target) => Node::Link(target),
            Found::File(real) => Node::File(self.add_file(&path, real)?),
        };
        self.manifest.entries.push(Entry { path, node });
        Ok(())
    }

    fn add_file(&mut self, path: &[u8], real: PathBuf) -> io::Result<FileNode> {
        let (bytes, executable) = match read_if_within(&real, pack::MEMBER_BYTES, self.parcel)? {
            (Content::Noted(content), executable) => return Ok(FileNode { content, executable, packed: None }),
            (Content::Read(bytes), executable) => (bytes, executable),
        };
        let packed = Some((self.manifest.packs.len() as u32, self.members.len() as u32));
        self.pack = pack::append(std::mem::take(&mut self.pack), &pack::Member { executable, content: &bytes });
        self.members.push((real, executable));
        if pack::ends_after(path, bytes.len() as u64, self.pack.len()) {
            self.end_pack();
        }
        Ok(FileNode { content: Digest::of(&bytes), executable, packed })
    }

    fn end_pack(&mut self) {
        if !self.members.is_empty() {
            let members = std::mem::take(&mut self.members);
            let digest = self.parcel.add_found(std::mem::take(&mut self.pack), || Held::Pack(members));
            self.manifest.packs.push(digest);
        }
    }
}
