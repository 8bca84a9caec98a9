//! What an input or output is: one file, or a manifest of a folder's contents.

use std::collections::btree_map::{self, BTreeMap};
use std::collections::{HashMap, HashSet};
use std::io;

use serde::{Deserialize, Serialize};

use crate::{Digest, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Artifact {
    File(Digest),
    Executable(Digest),
    /// The digest of a [`Manifest`].
    Folder(Digest),
}

impl Artifact {
    pub fn file(digest: Digest, executable: bool) -> Self {
        if executable { Self::Executable(digest) } else { Self::File(digest) }
    }

    pub fn digest(self) -> Digest {
        match self {
            Self::File(digest) | Self::Executable(digest) | Self::Folder(digest) => digest,
        }
    }

    /// Every blob that the artifact consists of.
    pub fn blobs(self, source: &dyn Source) -> io::Result<Vec<Digest>> {
        let mut blobs = vec![self.digest()];
        if let Self::Folder(digest) = self {
            blobs.extend(Manifest::decode(&source.bytes(digest)?)?.blobs());
        }
        Ok(blobs)
    }
}

/// A folder's contents, sorted by path. Manifests are stored, so their encoding carries a version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub entries: Vec<Entry>,
    pub packs: Vec<Digest>,
}

const VERSION: u8 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Relative, with `/` between components. File names need not be UTF-8.
    pub path: Vec<u8>,
    pub node: Node,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Node {
    Folder,
    /// A target that stays inside the manifest's folder.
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

/// Two folders that are being merged hold different things at one path.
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

/// Whether a link at `path` stays inside the folder. Its `..` may only lead, where they climb
/// real folders; after another link they could climb anywhere.
pub(crate) fn link_stays_inside(path: &[u8], target: &[u8]) -> bool {
    let parts = || target.split(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b"."));
    let climbs = parts().take_while(|part| part == b"..").count();
    let depth = path.iter().filter(|&&byte| byte == b'/').count();
    !target.is_empty() && !target.starts_with(b"/") && climbs <= depth && parts().skip(climbs).all(|part| part != b"..")
}

impl Manifest {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![VERSION]).expect("a vector grows as needed")
    }

    /// Manifests come from other machines, so one that could write outside its folder is refused.
    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        let manifest: Option<Self> = bytes.strip_prefix(&[VERSION]).and_then(|rest| postcard::from_bytes(rest).ok());
        manifest
            .filter(Self::is_sound)
            .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "a folder's manifest is malformed"))
    }

    fn is_sound(&self) -> bool {
        let mut folders = HashSet::from([&b""[..]]);
        self.entries.is_sorted_by(|a, b| a.path < b.path)
            && self.entries.iter().all(|Entry { path, node }| {
                let cut = path.iter().rposition(|&byte| byte == b'/');
                let (folder, name) = cut.map_or((&b""[..], &path[..]), |cut| (&path[..cut], &path[cut + 1..]));
                let placed = cut != Some(0) && folders.contains(folder) && !matches!(name, b"" | b"." | b"..");
                placed
                    && match node {
                        Node::Folder => folders.insert(path),
                        Node::Link(target) => link_stays_inside(path, target),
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

    /// The entry at `path`, or where it is a link, the one that it leads to.
    pub fn follow(&self, path: &[u8]) -> Option<&Entry> {
        const HOPS: usize = 40;
        let hops = std::iter::successors(self.get(path), |entry| {
            let Node::Link(target) = &entry.node else { return None };
            let mut parts: Vec<&[u8]> = entry.path.split(|&byte| byte == b'/').collect();
            parts.pop();
            for part in target.split(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b".")) {
                if part == b".." {
                    parts.pop();
                } else {
                    parts.push(part);
                }
            }
            self.get(&parts.join(&b'/'))
        });
        hops.take(HOPS).last()
    }

    /// Everything inside the folder at `path`, or everything if `path` is empty.
    pub fn inside(&self, path: &[u8]) -> &[Entry] {
        if path.is_empty() {
            return &self.entries;
        }
        let prefix = [path, b"/"].concat();
        let rest = &self.entries[self.entries.partition_point(|entry| entry.path < prefix)..];
        &rest[..rest.partition_point(|entry| entry.path.starts_with(&prefix))]
    }

    /// One folder that holds the contents of all, with no file's bytes moved. Each comes with a
    /// label, by which a clash names it.
    pub fn merge<T: Copy>(parts: impl IntoIterator<Item = (T, Manifest)>) -> Result<Self, Clash<T>> {
        let (mut merged, mut packs, mut positions) = (BTreeMap::new(), Vec::new(), HashMap::new());
        for (label, part) in parts {
            for Entry { path, mut node } in part.entries {
                match merged.entry(path) {
                    btree_map::Entry::Vacant(free) => {
                        if let Node::File(FileNode { packed: Some((pack, _)), .. }) = &mut node {
                            *pack = *positions.entry(part.packs[*pack as usize]).or_insert_with_key(|digest| {
                                packs.push(*digest);
                                packs.len() as u32 - 1
                            });
                        }
                        free.insert((node, label));
                    }
                    btree_map::Entry::Occupied(taken) if taken.get().0.meaning() == node.meaning() => {}
                    btree_map::Entry::Occupied(taken) => {
                        return Err(Clash {
                            path: String::from_utf8_lossy(taken.key()).into(),
                            first: taken.get().1,
                            second: label,
                        });
                    }
                }
            }
        }
        Ok(Self { entries: merged.into_iter().map(|(path, (node, _))| Entry { path, node }).collect(), packs })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decodes(entries: &[(&str, Node)]) -> bool {
        let entries = entries.iter().map(|(path, node)| Entry { path: path.as_bytes().into(), node: node.clone() });
        Manifest::decode(&Manifest { entries: entries.collect(), packs: Vec::new() }.encode()).is_ok()
    }

    #[test]
    fn a_manifest_that_could_leave_its_folder_is_refused() {
        let link = |target: &str| Node::Link(target.into());
        assert!(decodes(&[("a", Node::Folder), ("a/up", link("../b"))]));
        assert!(!decodes(&[("..", Node::Folder)]));
        assert!(!decodes(&[("/etc", Node::Folder)]));
        assert!(!decodes(&[("a", link("/etc"))]));
        assert!(!decodes(&[("a", link("../b"))]));
        assert!(!decodes(&[("a", link("b")), ("a/through", Node::Folder)]));
        assert!(!decodes(&[("a", Node::Folder), ("a/out", link("up/..")), ("a/up", link(".."))]));
    }
}
