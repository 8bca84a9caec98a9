//! What a run was sent of the user's files, looked up by where they are on this machine.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::path::{Path, PathBuf};

use fanwave_blobs::{Artifact, Content, Digest, FileNode, Manifest, Node, Source, paths};
use fanwave_plan::{Name, names, real_path};
use fanwave_proto::Sources;

/// Reads nothing until it is asked, as few runs write where their sources are.
pub struct SentSources {
    dir: PathBuf,
    table: Digest,
    by_place: Option<HashMap<PathBuf, Vec<Artifact>>>,
    manifests: HashMap<Digest, Manifest>,
}

/// Where a source is, relative to the folder of the sources.
pub fn path_of(name: &str, dir: &Path) -> Option<Name> {
    let absolute = || names::relative_path(real_path(Path::new(name)).strip_prefix(dir).ok()?.to_str()?);
    if name.starts_with('/') { absolute() } else { names::relative_path(name) }
}

pub fn read_table(table: Digest, blobs: &dyn Source) -> io::Result<Sources> {
    Ok(fanwave_coordinator::read_sources(&blobs.bytes(table)?)?)
}

impl SentSources {
    pub fn new(dir: &Path, table: Digest) -> Self {
        Self { dir: dir.into(), table, by_place: None, manifests: HashMap::new() }
    }

    fn places(&self, blobs: &dyn Source) -> io::Result<HashMap<PathBuf, Vec<Artifact>>> {
        let mut by_place = HashMap::<_, Vec<_>>::new();
        for (key, artifact) in read_table(self.table, blobs)?.files {
            // The key of a model's source starts with a slash.
            if let Some(path) = path_of(key.strip_prefix('/').unwrap_or(&key), &self.dir) {
                by_place.entry(real_path(&self.dir.join(path))).or_default().push(artifact);
            }
        }
        Ok(by_place)
    }

    /// What was sent of the file at this real path, if anything was.
    pub fn node_at(&mut self, file: &Path, blobs: &dyn Source) -> io::Result<Option<Node>> {
        if self.by_place.is_none() {
            self.by_place = Some(self.places(blobs)?);
        }
        for place in file.ancestors() {
            let within = paths::relative(file, place).unwrap_or_default();
            for artifact in self.by_place.iter().filter_map(|by_place| by_place.get(place)).flatten() {
                let node = match artifact.content() {
                    Content::Folder(_) if within.is_empty() => Some(Node::Folder),
                    Content::Folder(digest) => {
                        let manifest = match self.manifests.entry(digest) {
                            Entry::Occupied(known) => known.into_mut(),
                            Entry::Vacant(new) => new.insert(Manifest::decode(&blobs.bytes(digest)?)?),
                        };
                        manifest.get(within).map(|entry| entry.node.meaning())
                    }
                    _ if !within.is_empty() => None,
                    Content::Link(target) => Some(Node::Link(blobs.bytes(target)?)),
                    Content::File(content) | Content::Executable(content) => {
                        Some(Node::File(FileNode { content, executable: false, packed: None }))
                    }
                };
                if node.is_some() {
                    return Ok(node);
                }
            }
        }
        Ok(None)
    }
}
