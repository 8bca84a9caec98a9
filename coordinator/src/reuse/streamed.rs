//! The marks of a streamed unit's items, which no list task has made.

use std::sync::{Arc, Mutex};

use fanwave_blobs::{Artifact, Digest, Entry, Manifest, Node, paths};
use fanwave_plan::{ItemGlob, Name};
use fanwave_proto::matching_files;

use super::ReuseStore;

pub struct StreamedFiles {
    /// The source's output.
    name: Name,
    glob: Result<ItemGlob, String>,
    /// A folder of many files is asked about once for each of its batches.
    latest: Mutex<Option<(Digest, Arc<[u128]>)>>,
}

impl StreamedFiles {
    pub fn new(name: Name, glob: &str) -> Self {
        Self { name, glob: ItemGlob::new(glob), latest: Mutex::default() }
    }

    /// One for each item in what a task of the source has made.
    pub fn marks(&self, folder: Artifact, store: &impl ReuseStore) -> Result<Arc<[u128]>, String> {
        let latest = || self.latest.lock().expect("no holder panics");
        if let Some((_, marks)) = latest().as_ref().filter(|(known, _)| *known == folder.digest()) {
            return Ok(marks.clone());
        }
        let manifest = store
            .folder(folder)
            .ok_or_else(|| format!("the coordinator cannot read what went into {:?}", self.name))?;
        let files = matching_files(&self.name, &manifest, self.glob.as_ref()?)?;
        let marks: Arc<[u128]> = files.iter().map(|(item, entry)| mark(item, entry, &manifest, folder)).collect();
        *latest() = Some((folder.digest(), marks.clone()));
        Ok(marks)
    }
}

/// Stands for the item, all that it holds, and the files beside it that have its stem. Reuse keys are made from it.
fn mark(item: &str, entry: &Entry, manifest: &Manifest, folder: Artifact) -> u128 {
    let stem = paths::without_extension(&entry.path);
    let alike = manifest.get(stem).into_iter().chain(manifest.starting_with(&[stem, b"."].concat()));
    let mut hasher = blake3::Hasher::new();
    hasher.update(item.as_bytes());
    for Entry { path, node, .. } in [entry].into_iter().chain(manifest.inside(&entry.path)).chain(alike) {
        // A link may lead anywhere in the folder.
        let all = matches!(node, Node::Link(_)).then(|| folder.digest());
        serde_json::to_writer(&mut hasher, &(path, node.meaning(), all)).expect("a hasher takes anything");
    }
    u128::from_le_bytes(*hasher.finalize().as_bytes().first_chunk().expect("a hash is longer"))
}
