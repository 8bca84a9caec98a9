//! How an input that holds a unit's items is divided among its tasks.

use std::collections::{HashMap, HashSet};

use fanwave_blobs::{Entry, Manifest, Node, paths};
use fanwave_plan::names;

use super::inputs::StagedInput;

/// Its paths are those of the input's manifest.
#[derive(Default)]
pub struct Division {
    items: HashSet<Vec<u8>>,
    /// By the stem of an item: the files beside it that share that stem, and are not items.
    companions: HashMap<Vec<u8>, Vec<Vec<u8>>>,
    /// The paths of the items that lie in no other item.
    outermost: Vec<Vec<u8>>,
}

/// The path in an input's manifest of what an item names, if it names something inside that input.
pub fn locate(item: &str, input: &StagedInput, manifest: &Manifest) -> Option<Vec<u8>> {
    input.locate(manifest, names::relative_path(item)?.as_bytes())
}

impl Division {
    pub fn of(input: &StagedInput, manifest: &Manifest, all_items: impl Iterator<Item = impl AsRef<str>>) -> Self {
        let items: HashSet<Vec<u8>> = all_items.filter_map(|item| locate(item.as_ref(), input, manifest)).collect();
        let is_file = |entry: &&Entry| entry.node != Node::Folder;
        let files = items.iter().filter_map(|item| manifest.get(item)).filter(is_file);
        let mut companions: HashMap<_, _> =
            files.map(|file| (paths::without_extension(&file.path).to_vec(), Vec::new())).collect();
        if !companions.is_empty() {
            for other in manifest.entries.iter().filter(is_file).filter(|entry| !items.contains(&entry.path)) {
                for stem in paths::stems(&other.path) {
                    if let Some(of_stem) = companions.get_mut(stem) {
                        of_stem.push(other.path.clone());
                    }
                }
            }
        }
        let is_outermost = |item: &&Vec<u8>| !paths::folders_above(item).any(|folder| items.contains(folder));
        Self { outermost: items.iter().filter(is_outermost).cloned().collect(), items, companions }
    }

    pub fn holds_items(&self) -> bool {
        !self.items.is_empty()
    }

    /// The files that go with the item at `path`. Items with one stem have the same ones.
    pub fn companions_of(&self, path: &[u8]) -> &[Vec<u8>] {
        self.companions.get(paths::without_extension(path)).map_or(&[], Vec::as_slice)
    }

    /// The manifest without the items.
    pub fn rest_of(&self, manifest: &Manifest) -> Manifest {
        let is_in_item = |path: &[u8]| paths::is_at_or_inside(path, |own| self.items.contains(own));
        let entries = manifest.entries.iter().filter(|entry| !is_in_item(&entry.path)).cloned().collect();
        Manifest { entries, packs: manifest.packs.clone(), stamp: manifest.stamp }
    }

    /// The folders that items are in, at any depth.
    pub fn folders(&self) -> HashSet<&[u8]> {
        self.outermost.iter().flat_map(|item| paths::folders_above(item)).collect()
    }
}
