//! Turning a listed file or folder into an artifact.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::parcel::Held;
use crate::{
    Artifact, Boundary, Content, Digest, Entry, FileNode, Found, Kind, Listing, Manifest, Node, Outline, Parcel, Stamp,
    Stamps, at, pack,
};

/// Captures all of a file or folder of fanwave's own.
pub fn capture(path: &Path, parcel: &mut Parcel) -> io::Result<Artifact> {
    Listing::read(Boundary::new(&path.canonicalize().map_err(at(path))?), b"", |_, _| true)?.capture(parcel)
}

impl Listing {
    /// Describes what was listed, and notes its blobs in `parcel`. Large files are not copied, so
    /// they must stay as they are until the parcel has been sent.
    pub fn capture(&self, parcel: &mut Parcel) -> io::Result<Artifact> {
        match &self.kind {
            Kind::Folder => Ok(self.manifest(parcel)?.store(parcel)),
            Kind::File => {
                let file = ReadFile::read(&self.root, Digest::SMALL_BYTES, parcel)?;
                let digest = match file.data {
                    Data::Read(bytes) => parcel.add_found(bytes, || Held::File(self.root.clone(), None)),
                    Data::Noted(digest) => digest,
                };
                Ok(Artifact::new(Content::file(digest, file.executable), Stamps::OfFile(file.stamp)))
            }
            Kind::Link(target) => {
                let stamps = Stamps::OfFile(stamp_of(&self.root)?);
                Ok(Artifact::new(Content::Link(parcel.add(target.clone())), stamps))
            }
            Kind::Special => {
                let message = "it is a socket, a pipe or a device, and not a file or a folder";
                Err(io::Error::new(io::ErrorKind::InvalidInput, message))
            }
        }
    }

    /// Of a listed folder.
    pub fn manifest(&self, parcel: &mut Parcel) -> io::Result<Manifest> {
        let manifest = Manifest { stamp: Some(stamp_of(&self.root)?), ..Manifest::default() };
        let mut packer = Packer { parcel, manifest, pack: Vec::new(), members: Vec::new() };
        for found in &self.found {
            packer.add(found, self.file(&found.path))?;
        }
        packer.end_pack();
        Ok(packer.manifest)
    }
}

fn stamp_of(path: &Path) -> io::Result<Stamp> {
    Ok(Stamp::of(&path.symlink_metadata().map_err(at(path))?))
}

enum Data {
    Read(Vec<u8>),
    Noted(Digest),
}

struct ReadFile {
    data: Data,
    executable: bool,
    stamp: Stamp,
}

impl ReadFile {
    /// Reads a file of up to `limit` bytes, and notes a larger one in the parcel.
    fn read(path: &Path, limit: u64, parcel: &mut Parcel) -> io::Result<Self> {
        let mut read = || {
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let mut file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
            let metadata = file.metadata()?;
            let data = if metadata.len() <= limit {
                let mut bytes = vec![0; metadata.len() as usize];
                file.read_exact(&mut bytes)?;
                Data::Read(bytes)
            } else if metadata.len() >= Digest::LARGE_BYTES {
                let outline = Outline::of_file(&file, metadata.len())?;
                let digest = outline.digest();
                parcel.hold(digest, Held::File(path.into(), Some(outline)));
                Data::Noted(digest)
            } else {
                let digest = Digest::of_reader(file)?;
                parcel.hold(digest, Held::File(path.into(), None));
                Data::Noted(digest)
            };
            Ok(Self { data, executable: metadata.permissions().mode() & 0o100 != 0, stamp: Stamp::of(&metadata) })
        };
        read().map_err(at(path))
    }
}

struct Packer<'p> {
    parcel: &'p mut Parcel,
    manifest: Manifest,
    pack: Vec<u8>,
    members: Vec<(PathBuf, bool)>,
}

impl Packer<'_> {
    fn add(&mut self, found: &Found, file: PathBuf) -> io::Result<()> {
        let (node, stamp) = match &found.kind {
            Kind::Special => return Ok(()),
            Kind::Folder => (Node::Folder, stamp_of(&file)?),
            Kind::Link(target) => (Node::Link(target.clone()), stamp_of(&file)?),
            Kind::File => {
                let ReadFile { data, executable, stamp } = ReadFile::read(&file, pack::MEMBER_BYTES, self.parcel)?;
                let node = match data {
                    Data::Noted(content) => FileNode { content, executable, packed: None },
                    Data::Read(bytes) => self.add_member(&found.path, file, &bytes, executable),
                };
                (Node::File(node), stamp)
            }
        };
        self.manifest.entries.push(Entry { path: found.path.clone(), node, stamp: Some(stamp) });
        Ok(())
    }

    fn add_member(&mut self, path: &[u8], file: PathBuf, bytes: &[u8], executable: bool) -> FileNode {
        let packed = Some((self.manifest.packs.len() as u32, self.members.len() as u32));
        pack::append(&mut self.pack, &pack::Member { executable, content: bytes });
        self.members.push((file, executable));
        if pack::ends_after(path, bytes.len() as u64, self.pack.len()) {
            self.end_pack();
        }
        FileNode { content: Digest::of(bytes), executable, packed }
    }

    fn end_pack(&mut self) {
        if !self.members.is_empty() {
            let members = std::mem::take(&mut self.members);
            let digest = self.parcel.add_found(std::mem::take(&mut self.pack), || Held::Pack(members));
            self.manifest.packs.push(digest);
        }
    }
}
