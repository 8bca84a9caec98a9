//! A folder's contents.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use serde::{Deserialize, Serialize};

use crate::links::{HOPS, lexical_target};
use crate::{Artifact, Content, Digest, Parcel, Source, Stamp, Stamps, paths};

/// Sorted by path. Manifests are stored, so their encoding carries a version. Stamps are a blob of their own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub entries: Vec<Entry>,
    pub packs: Vec<Digest>,
    /// Of the folder itself.
    #[serde(skip)]
    pub stamp: Option<Stamp>,
}

const VERSION: u8 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Relative, with `/` between components. File names need not be UTF-8.
    pub path: Vec<u8>,
    pub node: Node,
    #[serde(skip)]
    pub stamp: Option<Stamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Node {
    Folder,
    /// Its target may be anywhere, so a link is never read or written through.
    Link(Vec<u8>),
    File(FileNode),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileNode {
    pub content: Digest,
    pub executable: bool,
    /// A position in [`Manifest::packs`], and one in that pack. Absent if `content` is a blob.
    pub packed: Option<(u32, u32)>,
}

/// Folders that are being merged hold different things at one path.
#[derive(Debug)]
pub struct Clash<T> {
    pub path: String,
    pub first: T,
    pub second: T,
}

impl Node {
    /// The node without where its bytes are kept.
    pub fn meaning(&self) -> Self {
        match self {
            Self::File(file) => Self::File(FileNode { packed: None, ..*file }),
            other => other.clone(),
        }
    }
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a folder's manifest is malformed")
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(&(VERSION, value)).expect("a vector grows as needed")
}

fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    bytes.strip_prefix(&[VERSION]).and_then(|rest| postcard::from_bytes(rest).ok()).ok_or_else(malformed)
}

impl Manifest {
    /// An empty folder with no stamp is the empty blob, which costs nothing to store.
    pub fn store(&self, parcel: &mut Parcel) -> Artifact {
        let stamps: Vec<Option<Stamp>> =
            [self.stamp].into_iter().chain(self.entries.iter().map(|entry| entry.stamp)).collect();
        if stamps == [None] {
            return Artifact::new(Content::Folder(Digest::empty()), Stamps::None);
        }
        Artifact::new(Content::Folder(parcel.add(encode(self))), Stamps::OfFolder(parcel.add(encode(&stamps))))
    }

    /// The manifest of a folder's artifact, with its stamps.
    pub fn load(folder: Artifact, source: &dyn Source) -> io::Result<Self> {
        let mut manifest = Self::decode(&source.bytes(folder.digest())?)?;
        if let Stamps::OfFolder(list) = folder.stamps() {
            let stamps: Vec<Option<Stamp>> = decode(&source.bytes(list)?)?;
            if stamps.len() != 1 + manifest.entries.len() {
                return Err(malformed());
            }
            manifest.stamp = stamps[0];
            manifest.entries.iter_mut().zip(&stamps[1..]).for_each(|(entry, stamp)| entry.stamp = *stamp);
        }
        Ok(manifest)
    }

    /// Manifests come from other machines, so one that could write outside its folder is refused.
    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        Some(decode(bytes)?).filter(Self::is_sound).ok_or_else(malformed)
    }

    fn is_sound(&self) -> bool {
        let mut folders = HashSet::from([&b""[..]]);
        self.entries.is_sorted_by(|a, b| a.path < b.path)
            && self.entries.iter().all(|Entry { path, node, .. }| {
                let (folder, name) = paths::split(path);
                let is_placed =
                    !path.starts_with(b"/") && folders.contains(folder) && !matches!(name, b"" | b"." | b"..");
                is_placed
                    && match node {
                        Node::Folder => folders.insert(path),
                        Node::Link(target) => !target.is_empty(),
                        Node::File(file) => file.packed.is_none_or(|(pack, _)| (pack as usize) < self.packs.len()),
                    }
            })
    }

    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        let loose = self.entries.iter().filter_map(|entry| match &entry.node {
            Node::File(file) if file.packed.is_none() => Some(file.content),
            _ => None,
        });
        self.packs.iter().copied().chain(loose)
    }

    pub fn get(&self, path: &[u8]) -> Option<&Entry> {
        self.entries.binary_search_by(|entry| entry.path[..].cmp(path)).ok().map(|at| &self.entries[at])
    }

    /// The entry at `path`. For a link it is the one that the link leads to, if this folder has that.
    pub fn follow(&self, path: &[u8]) -> Option<&Entry> {
        let first = self.get(path)?;
        let hops = std::iter::successors(Some(first), |entry| {
            let Node::Link(target) = &entry.node else { return None };
            self.get(&lexical_target(&entry.path, target)?)
        });
        hops.take(HOPS).find(|entry| !matches!(entry.node, Node::Link(_))).or(Some(first))
    }

    /// Everything inside the folder at `path`, or everything if `path` is empty.
    pub fn inside(&self, path: &[u8]) -> &[Entry] {
        if path.is_empty() { &self.entries } else { self.starting_with(&[path, b"/"].concat()) }
    }

    pub fn starting_with(&self, prefix: &[u8]) -> &[Entry] {
        let rest = &self.entries[self.entries.partition_point(|entry| entry.path[..] < *prefix)..];
        &rest[..rest.partition_point(|entry| entry.path.starts_with(prefix))]
    }

    /// The paths at which the folders hold different things. Each folder comes with a label, by
    /// which a clash names it.
    pub fn clashes<T: Copy>(parts: &[(T, Manifest)]) -> BTreeMap<Vec<u8>, Clash<T>> {
        let (mut firsts, mut clashes) = (HashMap::new(), BTreeMap::new());
        for (label, part) in parts {
            for Entry { path, node, .. } in &part.entries {
                let (first, known) = *firsts.entry(path).or_insert((*label, node));
                if known.meaning() != node.meaning() && !clashes.contains_key(path) {
                    let clash = Clash { path: String::from_utf8_lossy(path).into(), first, second: *label };
                    clashes.insert(path.clone(), clash);
                }
            }
        }
        clashes
    }

    /// One folder that holds the contents of all, with no file's bytes moved. They must not clash.
    pub fn merge(parts: impl IntoIterator<Item = Manifest>) -> Self {
        let (mut merged, mut entries, mut positions) = (Self::default(), BTreeMap::new(), HashMap::new());
        for part in parts {
            merged.stamp = part.stamp.or(merged.stamp);
            for mut entry in part.entries {
                if entries.contains_key(&entry.path) {
                    continue;
                }
                if let Node::File(FileNode { packed: Some((pack, _)), .. }) = &mut entry.node {
                    *pack = *positions.entry(part.packs[*pack as usize]).or_insert_with_key(|digest| {
                        merged.packs.push(*digest);
                        merged.packs.len() as u32 - 1
                    });
                }
                entries.insert(entry.path.clone(), entry);
            }
        }
        Self { entries: entries.into_values().collect(), ..merged }
    }
}

impl Artifact {
    /// Every blob that the artifact consists of.
    pub fn blobs(self, source: &dyn Source) -> io::Result<Vec<Digest>> {
        let mut blobs: Vec<Digest> = self.own_blobs().collect();
        if self.is_folder() {
            blobs.extend(Manifest::decode(&source.bytes(self.digest())?)?.blobs());
        }
        Ok(blobs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decodes(entries: &[(&str, Node)]) -> bool {
        let entry =
            |(path, node): &(&str, Node)| Entry { path: path.as_bytes().into(), node: node.clone(), stamp: None };
        Manifest::decode(&encode(&Manifest { entries: entries.iter().map(entry).collect(), ..Default::default() }))
            .is_ok()
    }

    #[test]
    fn a_manifest_that_could_write_outside_its_folder_is_refused() {
        let link = |target: &str| Node::Link(target.into());
        assert!(decodes(&[("a", Node::Folder), ("a/up", link("../b")), ("out", link("/etc"))]));
        assert!(!decodes(&[("..", Node::Folder)]));
        assert!(!decodes(&[("/etc", Node::Folder)]));
        assert!(!decodes(&[("a", link("/etc")), ("a/through", Node::Folder)]));
    }
}
