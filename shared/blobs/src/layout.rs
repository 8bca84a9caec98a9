//! Turning artifacts back into files: which paths to make, and which blob fills each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::{Artifact, Digest, Entry, Manifest, Node, Source, at, pack};

/// One file to make from a blob.
#[derive(Clone, Debug)]
pub struct Target {
    pub path: PathBuf,
    pub executable: bool,
    pub size: u64,
    /// Its position in the blob, if that is a pack.
    pub member: Option<u32>,
}

enum Leaf {
    Link(Vec<u8>),
    File { blob: Digest, size: u64, executable: bool, member: Option<u32> },
}

/// Paths are relative to the folder that the layout is written into.
#[derive(Default)]
pub struct Layout {
    folders: BTreeSet<Vec<u8>>,
    leaves: BTreeMap<Vec<u8>, Leaf>,
}

fn joined(folder: &[u8], name: &[u8]) -> Vec<u8> {
    [folder, if folder.is_empty() || name.is_empty() { b"" } else { b"/" }, name].concat()
}

impl Layout {
    /// Puts all of `artifact` at `path`.
    pub fn add(&mut self, path: &[u8], artifact: Artifact, source: &dyn Source) -> io::Result<()> {
        match artifact {
            Artifact::Folder(digest) => _ = self.add_from(path, &Manifest::decode(&source.bytes(digest)?)?, b""),
            file => self.add_file(path, file),
        }
        Ok(())
    }

    /// Takes out whatever is at `path` or inside it.
    pub fn remove(&mut self, path: &[u8]) {
        let inside = [path, b"/"].concat()..[path, &[b'/' + 1]].concat();
        self.leaves.remove(path);
        self.leaves.extract_if(inside.clone(), |_, _| true).for_each(drop);
        self.folders.remove(path);
        self.folders.extract_if(inside, |_| true).for_each(drop);
    }

    pub fn add_file(&mut self, path: &[u8], file: Artifact) {
        self.add_folders_above(path);
        let executable = matches!(file, Artifact::Executable(_));
        self.leaves.insert(
            path.into(),
            Leaf::File { blob: file.digest(), size: file.digest().size, executable, member: None },
        );
    }

    pub fn add_folder(&mut self, path: &[u8]) {
        self.add_folders_above(&joined(path, b"."));
    }

    pub fn add_folders_above(&mut self, path: &[u8]) {
        for cut in (0..path.len()).rev().filter(|&at| path[at] == b'/') {
            if !self.folders.insert(path[..cut].into()) {
                break;
            }
        }
    }

    /// Puts at `path` what `manifest` has at `within`, or all of it if `within` is empty. Says
    /// whether there is such a thing.
    pub fn add_from(&mut self, path: &[u8], manifest: &Manifest, within: &[u8]) -> bool {
        let found = match manifest.follow(within) {
            _ if within.is_empty() => &[][..],
            None | Some(Entry { node: Node::Link(_), .. }) => return false,
            Some(Entry { node: Node::Folder, path }) => path,
            Some(Entry { node, .. }) => {
                self.add_folders_above(path);
                self.add_node(path.into(), node, manifest);
                return true;
            }
        };
        self.add_folder(path);
        let skipped = found.len() + usize::from(!found.is_empty());
        for entry in manifest.inside(found) {
            let (name, path) = (&entry.path[skipped..], joined(path, &entry.path[skipped..]));
            match &entry.node {
                // A link to a part of the folder that is left out is replaced by the file that it leads to.
                Node::Link(target) if !crate::manifest::link_stays_inside(name, target) => {
                    if let Some(Entry { node: node @ Node::File(_), .. }) = manifest.follow(&entry.path) {
                        self.add_node(path, node, manifest);
                    }
                }
                node => self.add_node(path, node, manifest),
            }
        }
        true
    }

    fn add_node(&mut self, path: Vec<u8>, node: &Node, manifest: &Manifest) {
        let leaf = match node {
            Node::Folder => {
                self.folders.insert(path);
                return;
            }
            Node::Link(target) => Leaf::Link(target.clone()),
            Node::File(file) => {
                let packed = file.packed.filter(|_| file.content.size > 0);
                let blob = packed.map_or(file.content, |(pack, _)| manifest.packs[pack as usize]);
                Leaf::File {
                    blob,
                    size: file.content.size,
                    executable: file.executable,
                    member: packed.map(|(_, member)| member),
                }
            }
        };
        self.leaves.insert(path, leaf);
    }

    /// Makes the folders under `root`, has `fill` make the files, and makes the links last, so
    /// that nothing is ever written through one.
    pub fn create(
        self,
        root: &Path,
        fill: impl FnOnce(HashMap<Digest, Vec<Target>>) -> io::Result<()>,
    ) -> io::Result<()> {
        let under_root = |path: &[u8]| root.join(OsStr::from_bytes(path));
        for folder in self.folders.iter().map(|folder| under_root(folder)) {
            fs::create_dir(&folder).map_err(at(&folder))?;
        }
        let (mut files, mut links) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (path, leaf) in self.leaves {
            match leaf {
                Leaf::Link(target) => links.push((target, under_root(&path))),
                Leaf::File { blob, size, executable, member } => {
                    files.entry(blob).or_default().push(Target { path: under_root(&path), size, executable, member });
                }
            }
        }
        fill(files)?;
        links.iter().try_for_each(|(target, path)| {
            std::os::unix::fs::symlink(OsStr::from_bytes(target), path).map_err(at(path))
        })
    }

    /// Writes ordinary files under `root`.
    pub fn write(self, root: &Path, source: &dyn Source) -> io::Result<()> {
        self.create(root, |files| Self::fill(&files, source, true))
    }

    /// Makes each target a file of its own.
    pub fn fill(files: &HashMap<Digest, Vec<Target>>, source: &dyn Source, writable: bool) -> io::Result<()> {
        let digests: Vec<Digest> = files.keys().copied().collect();
        source.read(&digests, &mut |digest, from| write_targets(digest, from, &files[&digest], writable))
    }
}

/// Creates a file, or replaces what an interrupted transfer left.
pub fn create_file(path: &Path, executable: bool, writable: bool) -> io::Result<File> {
    let mode = 0o444 | if executable { 0o111 } else { 0 } | if writable { 0o222 } else { 0 };
    let create = || File::options().write(true).create_new(true).mode(mode).open(path);
    match create() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => fs::remove_file(path).and_then(|()| create()),
        other => other,
    }
    .map_err(at(path))
}

fn write_targets(digest: Digest, from: &mut dyn BufRead, targets: &[Target], writable: bool) -> io::Result<()> {
    let create = |target: &Target| create_file(&target.path, target.executable, writable);
    if !digest.is_small() && targets.iter().all(|target| target.member.is_none()) {
        digest.copy(from, &mut create(&targets[0])?).map_err(at(&targets[0].path))?;
        return targets[1..].iter().try_for_each(|other| {
            io::copy(&mut File::open(&targets[0].path)?, &mut create(other)?).map(drop).map_err(at(&other.path))
        });
    }
    let bytes = digest.read(from)?;
    let members =
        if targets.iter().any(|target| target.member.is_some()) { pack::members(&bytes)? } else { Vec::new() };
    targets.iter().try_for_each(|target| {
        let content = match target.member {
            Some(member) => {
                members.get(member as usize).ok_or_else(|| io::Error::other("a pack lacks a file"))?.content
            }
            None => &bytes,
        };
        create(target)?.write_all(content).map_err(at(&target.path))
    })
}
