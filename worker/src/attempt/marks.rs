//! Sixteen bytes for each item, which change if it or anything staged for it does. A change to one
//! item's file thus spares the results of the others.

use std::collections::HashMap;
use std::io;

use fanwave_blobs::{Manifest, Node, paths};
use fanwave_plan::Name;
use fanwave_proto::{MARK_BYTES, v1};

use super::division::{Division, locate};
use super::inputs::{Inputs, Staged};
use super::parts::is_only_the_list;

fn add(hasher: &mut blake3::Hasher, value: &impl serde::Serialize) {
    hasher.update(&postcard::to_vec(value).expect("a vector grows as needed"));
}

fn add_whole(hasher: &mut blake3::Hasher, input: &Staged) {
    add(hasher, &(&input.name, input.artifact.content(), &input.within));
}

pub fn marks(spec: &v1::Assignment, inputs: &Inputs<'_>, staged: &[Staged], items: &[Name]) -> io::Result<Vec<u8>> {
    let (mut common, mut folders) = (blake3::Hasher::new(), Vec::new());
    for input in staged.iter().filter(|input| !is_only_the_list(input, spec)) {
        let Some(manifest) = inputs.manifest(input)? else {
            add_whole(&mut common, input);
            continue;
        };
        let division = Division::of(input, manifest, items);
        if input.is_declared && division.holds_items() {
            add_rest(&mut common, input, manifest, &division);
        }
        folders.push((input, manifest, division, HashMap::new()));
    }
    let common = common.finalize();
    let mark = |item: &Name| {
        let mut hasher = blake3::Hasher::new();
        add(&mut hasher, &(common.as_bytes(), item));
        for (input, manifest, division, by_stem) in &mut folders {
            if !division.holds_items() {
                add_whole(&mut hasher, input);
            } else if let Some(inside) = locate(item, input, manifest) {
                add_file(&mut hasher, input, manifest, &inside);
                let companions = division.companions_of(&inside);
                if !companions.is_empty() {
                    let known = by_stem.entry(paths::without_extension(&inside).to_vec());
                    hasher.update(known.or_insert_with(|| hash_of_files(input, manifest, companions)).as_bytes());
                }
            }
        }
        *hasher.finalize().as_bytes().first_chunk::<MARK_BYTES>().expect("a hash is longer")
    };
    Ok(items.iter().flat_map(mark).collect())
}

fn hash_of_files(input: &Staged, manifest: &Manifest, files: &[Vec<u8>]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    files.iter().for_each(|path| add_file(&mut hasher, input, manifest, path));
    hasher.finalize()
}

/// Leaves out the items' own folders, so that an item in a new one redoes no other.
fn add_rest(hasher: &mut blake3::Hasher, input: &Staged, manifest: &Manifest, division: &Division) {
    let (rest, folders) = (division.rest_of(manifest), division.folders());
    let entries = rest.inside(input.root(manifest).unwrap_or_default());
    for entry in entries.iter().filter(|entry| !folders.contains(&entry.path[..])) {
        let target = manifest.follow(&entry.path).filter(|target| target.path != entry.path);
        add(hasher, &(&entry.path, entry.node.meaning(), target.map(|target| target.node.meaning())));
    }
}

fn add_file(hasher: &mut blake3::Hasher, input: &Staged, manifest: &Manifest, path: &[u8]) {
    let found = manifest.follow(path).expect("it has been located");
    let inside = manifest.inside(&found.path);
    // A link may lead anywhere in the folder.
    if inside.iter().any(|entry| matches!(entry.node, Node::Link(_))) {
        return add_whole(hasher, input);
    }
    [found].into_iter().chain(inside).for_each(|entry| add(hasher, &(&entry.path, entry.node.meaning())));
}
