//! Sixteen bytes for each item, which change if it or anything staged for it does. A change to one
//! item's file thus spares the results of the others. Stored reuse keys are made from these bytes, so
//! they must stay the same from one release to the next.

use std::collections::HashMap;
use std::io::{self, Write};

use fanwave_blobs::{Manifest, Node, paths};

use fanwave_proto::MARK_BYTES;

use super::division::{Division, locate};
use super::inputs::{Inputs, StagedInput};
use super::item_list::ItemList;
use crate::task::{ItemSource, paths_of};

fn add(hasher: &mut blake3::Hasher, value: &impl serde::Serialize) {
    hasher.update(&postcard::to_vec(value).expect("a vector grows as needed"));
}

fn mark_of(hasher: &blake3::Hasher) -> [u8; MARK_BYTES] {
    *hasher.finalize().as_bytes().first_chunk().expect("a hash is longer")
}

fn add_whole(hasher: &mut blake3::Hasher, input: &StagedInput) {
    add(hasher, &(input.name(), input.artifact().content(), input.within()));
}

/// An input that is a folder, which may hold items.
struct Folder<'a> {
    input: &'a StagedInput,
    manifest: &'a Manifest,
    division: Division,
    companions_by_stem: HashMap<Vec<u8>, blake3::Hash>,
}

impl Folder<'_> {
    /// Adds what this folder gives the task of an item that names `path`.
    fn add_share(&mut self, hasher: &mut blake3::Hasher, path: &str) {
        let Self { input, manifest, division, companions_by_stem } = self;
        let Some(inside) = locate(path, input, manifest) else { return };
        add_file(hasher, input, manifest, &inside);
        let companions = division.companions_of(&inside);
        if !companions.is_empty() {
            let known = companions_by_stem.entry(paths::without_extension(&inside).to_vec());
            hasher.update(known.or_insert_with(|| hash_of_files(input, manifest, companions)).as_bytes());
        }
    }
}

pub fn write_marks(
    inputs: Inputs<'_>,
    staged: &[StagedInput],
    source: Option<&ItemSource>,
    items: &ItemList,
    tells_repeats_apart: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    let list_file = source.and_then(ItemSource::list_file);
    let mut common = blake3::Hasher::new();
    let mut folders = Vec::new();
    for input in staged.iter().filter(|input| !input.is_only_the_list(list_file.as_deref())) {
        let Some(manifest) = inputs.manifest(input)? else {
            add_whole(&mut common, input);
            continue;
        };
        let division = Division::of(input, manifest, items.iter().flat_map(|item| paths_of(source, item)));
        if input.is_declared() && division.holds_items() {
            add_rest(&mut common, input, manifest, &division);
        }
        folders.push(Folder { input, manifest, division, companions_by_stem: HashMap::new() });
    }
    let common = common.finalize();
    let mut repeats: HashMap<[u8; MARK_BYTES], u32> = HashMap::new();
    for item in items.iter() {
        let mut hasher = blake3::Hasher::new();
        add(&mut hasher, &(common.as_bytes(), item));
        for folder in &mut folders {
            if folder.division.holds_items() {
                paths_of(source, item).for_each(|path| folder.add_share(&mut hasher, &path));
            } else {
                add_whole(&mut hasher, folder.input);
            }
        }
        // Five samples of one prompt are five results, and one must not be reused for them all.
        if tells_repeats_apart
            && let repeat @ 1.. = *repeats.entry(mark_of(&hasher)).and_modify(|count| *count += 1).or_default()
        {
            add(&mut hasher, &repeat);
        }
        out.write_all(&mark_of(&hasher))?;
    }
    Ok(())
}

fn hash_of_files(input: &StagedInput, manifest: &Manifest, files: &[Vec<u8>]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    files.iter().for_each(|path| add_file(&mut hasher, input, manifest, path));
    hasher.finalize()
}

/// Leaves out the folders that hold items, so that adding an item in a new folder changes no other item's mark.
fn add_rest(hasher: &mut blake3::Hasher, input: &StagedInput, manifest: &Manifest, division: &Division) {
    let rest = division.rest_of(manifest);
    let folders = division.folders();
    let entries = rest.inside(input.root(manifest).unwrap_or_default());
    for entry in entries.iter().filter(|entry| !folders.contains(&entry.path[..])) {
        let target = manifest.follow(&entry.path).filter(|target| target.path != entry.path);
        add(hasher, &(&entry.path, entry.node.meaning(), target.map(|target| target.node.meaning())));
    }
}

fn add_file(hasher: &mut blake3::Hasher, input: &StagedInput, manifest: &Manifest, path: &[u8]) {
    let found = manifest.follow(path).expect("it has been located");
    let inside = manifest.inside(&found.path);
    // A link may lead anywhere in the folder.
    if inside.iter().any(|entry| matches!(entry.node, Node::Link(_))) {
        return add_whole(hasher, input);
    }
    [found].into_iter().chain(inside).for_each(|entry| add(hasher, &(&entry.path, entry.node.meaning())));
}
