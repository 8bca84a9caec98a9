//! Turning artifacts back into files: which paths to make, and which blob fills each.

use std::collections::BTreeMap;
use std::io;

use serde::Serialize;

use crate::links::lexical_target;
use crate::{Artifact, Content, Digest, Entry, FileNode, Manifest, Node, Source, Stamp, Stamps, paths};

/// A file's bytes, and where they are kept.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct StoredFile {
    pub content: Digest,
    pub executable: bool,
    /// The pack that holds it, and its position there. Absent if `content` is a blob.
    pub packed: Option<(Digest, u32)>,
}

impl StoredFile {
    /// Its content, in memory.
    pub fn bytes(&self, source: &dyn Source) -> io::Result<Vec<u8>> {
        let blob = source.bytes(self.blob())?;
        let Some((_, member)) = self.packed else { return Ok(blob) };
        let range =
            crate::pack::members(&blob)?.into_iter().nth(member as usize).ok_or_else(crate::pack::lacks_a_file)?;
        Ok(blob[range].into())
    }

    pub fn blob(&self) -> Digest {
        self.packed.map_or(self.content, |(pack, _)| pack)
    }
}

#[derive(Clone, Debug, Serialize)]
pub enum Thing {
    Folder,
    Link(Vec<u8>),
    File(StoredFile),
}

impl Thing {
    /// What it is, without where its bytes are kept.
    pub fn meaning(&self) -> Node {
        match self {
            Self::Folder => Node::Folder,
            Self::Link(target) => Node::Link(target.clone()),
            Self::File(file) => {
                Node::File(FileNode { content: file.content, executable: file.executable, packed: None })
            }
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Placed {
    pub thing: Thing,
    pub stamp: Option<Stamp>,
}

/// Paths are relative to the folder that the layout is written into, which the empty path stands
/// for. Each path's folders are in the layout as folders, so nothing is ever written through a link.
#[derive(Clone, Default, Serialize)]
pub struct Layout(BTreeMap<Vec<u8>, Placed>);

impl Layout {
    /// Each folder comes before what it holds.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&[u8], &Placed)> {
        self.0.iter().map(|(path, placed)| (&path[..], placed))
    }

    pub fn get(&self, path: &[u8]) -> Option<&Placed> {
        self.0.get(path)
    }

    pub fn files(&self) -> impl Iterator<Item = &StoredFile> {
        self.0.values().filter_map(|placed| if let Thing::File(file) = &placed.thing { Some(file) } else { None })
    }

    /// Equal for layouts that give the same files with the same stamps.
    pub fn fingerprint(&self) -> Digest {
        Digest::of(&postcard::to_vec(self).expect("a vector grows as needed"))
    }

    /// Puts something at `path`, in place of what was there. Folders are merged.
    pub fn put(&mut self, path: &[u8], placed: Placed) {
        for folder in paths::folders_above(path) {
            if matches!(self.0.get(folder), Some(Placed { thing: Thing::Folder, .. })) {
                break;
            }
            self.0.insert(folder.into(), Placed { thing: Thing::Folder, stamp: None });
        }
        match (self.0.get_mut(path), &placed.thing) {
            (Some(Placed { thing: Thing::Folder, stamp }), Thing::Folder) => *stamp = placed.stamp.or(*stamp),
            (known, _) => {
                if known.is_some() {
                    self.remove(path);
                }
                self.0.insert(path.into(), placed);
            }
        }
    }

    pub fn add_folder(&mut self, path: &[u8]) {
        if !path.is_empty() {
            self.put(path, Placed { thing: Thing::Folder, stamp: None });
        }
    }

    /// Puts all of `artifact` at `path`.
    pub fn add(&mut self, path: &[u8], artifact: Artifact, source: &dyn Source) -> io::Result<()> {
        let thing = match artifact.content() {
            Content::Folder(_) => {
                self.add_from(path, &Manifest::load(artifact, source)?, b"");
                return Ok(());
            }
            Content::Link(target) => Thing::Link(source.bytes(target)?),
            Content::File(content) => Thing::File(StoredFile { content, executable: false, packed: None }),
            Content::Executable(content) => Thing::File(StoredFile { content, executable: true, packed: None }),
        };
        let stamp = if let Stamps::OfFile(stamp) = artifact.stamps() { Some(stamp) } else { None };
        self.put(path, Placed { thing, stamp });
        Ok(())
    }

    /// Puts at `path` what `manifest` has at `within`, or all of it if `within` is empty. Says
    /// whether there is such a thing.
    pub fn add_from(&mut self, path: &[u8], manifest: &Manifest, within: &[u8]) -> bool {
        let folder = match manifest.follow(within) {
            _ if within.is_empty() => {
                self.put(path, Placed { thing: Thing::Folder, stamp: manifest.stamp });
                within
            }
            None => return false,
            Some(entry) => {
                self.put(path, Placed::of(entry, manifest));
                &entry.path
            }
        };
        for entry in manifest.inside(folder) {
            let name = paths::strip(&entry.path, folder).expect("it is inside the folder");
            let leaves_the_part = matches!(&entry.node, Node::Link(target) if lexical_target(name, target).is_none());
            // A link to a file in the rest of the manifest would lose its target, so that file takes its place.
            let target = leaves_the_part.then(|| manifest.follow(&entry.path)).flatten();
            let shown = target.filter(|target| matches!(target.node, Node::File(_))).unwrap_or(entry);
            self.put(&paths::join(path, name), Placed::of(shown, manifest));
        }
        true
    }

    /// Adds all of another layout, which wins where the two differ.
    pub fn extend(&mut self, other: Self) {
        if self.0.is_empty() {
            *self = other;
        } else {
            other.0.into_iter().for_each(|(path, placed)| self.put(&path, placed));
        }
    }

    /// Takes out whatever is at `path` or inside it.
    pub fn remove(&mut self, path: &[u8]) {
        self.0.remove(path);
        self.0.extract_if(paths::inside(path), |_, _| true).for_each(drop);
    }

    /// All of its folders, and those of its files and links that `keeps` wants.
    pub fn filtered(&self, mut keeps: impl FnMut(&[u8]) -> bool) -> Self {
        let kept = self.0.iter().filter(|(path, placed)| matches!(placed.thing, Thing::Folder) || keeps(path));
        Self(kept.map(|(path, placed)| (path.clone(), placed.clone())).collect())
    }
}

impl Placed {
    fn of(entry: &Entry, manifest: &Manifest) -> Self {
        let thing = match &entry.node {
            Node::Folder => Thing::Folder,
            Node::Link(target) => Thing::Link(target.clone()),
            Node::File(FileNode { content, executable, packed }) => {
                let packed = packed.filter(|_| content.size > 0);
                let packed = packed.map(|(pack, member)| (manifest.packs[pack as usize], member));
                Thing::File(StoredFile { content: *content, executable: *executable, packed })
            }
        };
        Self { thing, stamp: entry.stamp }
    }
}
