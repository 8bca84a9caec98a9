//! A streamed unit's items, which lie in the folders that its source's tasks made.

use std::io;
use std::sync::Arc;

use fanwave_blobs::{Entry, Manifest, Node, paths};
use fanwave_plan::{ItemGlob, Name};
use fanwave_proto::{Arrived, matching_files};

use super::division::Division;
use super::inputs::{Inputs, StagedInput};
use super::item_list::ItemList;
use super::memo::key_of;
use crate::task::ItemSource;

/// How many manifests a join holds at a time.
const FOLDERS_AT_ONCE: usize = 10_000;

/// All the items in one folder, each with its path there.
struct Matches {
    items: Vec<(Name, Vec<u8>)>,
    division: Division,
}

fn folders(parts: &[Arrived], inputs: Inputs<'_>) -> io::Result<Vec<StagedInput>> {
    let folders: Vec<_> =
        parts.iter().map(|part| StagedInput::of_folder(part.name.clone(), part.folder, None)).collect();
    inputs.load_small_manifests(&folders)?;
    Ok(folders)
}

fn manifest_of<'i>(folder: &'i StagedInput, inputs: Inputs<'_>) -> io::Result<&'i Manifest> {
    inputs.manifest(folder)?.ok_or_else(|| io::Error::other(format!("{:?} is not a folder", folder.name())))
}

fn matches(folder: &StagedInput, source: &ItemSource, inputs: Inputs<'_>) -> io::Result<Arc<Matches>> {
    let manifest = manifest_of(folder, inputs)?;
    let digest = folder.artifact().digest();
    inputs.memo().get(key_of(&(folder.name(), digest, source.items().glob()), digest.size), || {
        let glob: &ItemGlob = source.glob()?;
        let files = matching_files(folder.name(), manifest, glob).map_err(io::Error::other)?;
        let items: Vec<_> = files.into_iter().map(|(item, entry)| (item, entry.path.clone())).collect();
        Ok(Matches { division: Division::of(folder, manifest, items.iter().map(|(item, _)| item)), items })
    })
}

fn own<'m>(part: &Arrived, all: &'m Matches) -> io::Result<&'m [(Name, Vec<u8>)]> {
    all.items.get(part.files.clone()).ok_or_else(|| io::Error::other("its items are not in what its source made"))
}

/// A batch's items, and a folder with only those and their companions. `None` unless its unit streams.
pub fn of_batch(source: Option<&ItemSource>, inputs: Inputs<'_>) -> io::Result<Option<(Vec<Name>, StagedInput)>> {
    let parts = &inputs.list().arrived;
    let Some((first, source)) = parts.first().zip(source) else { return Ok(None) };
    let mut items = Vec::new();
    let mut shares = Vec::new();
    for (part, folder) in parts.iter().zip(folders(parts, inputs)?) {
        let manifest = manifest_of(&folder, inputs)?;
        let all = matches(&folder, source, inputs)?;
        let mut entries = Vec::new();
        for (item, path) in own(part, &all)? {
            items.push(item.clone());
            entries.extend(paths::folders_above(path).filter_map(|above| manifest.get(above)).cloned());
            for path in [path].into_iter().chain(all.division.companions_of(path)) {
                entries.extend(with_contents(manifest, path));
            }
        }
        shares.push(Manifest { entries, packs: manifest.packs.clone(), stamp: manifest.stamp });
    }
    Ok(Some((items, StagedInput::of_folder(first.name.clone(), first.folder, Some(Manifest::merge(shares))))))
}

/// The entry at `path` and all that it holds. A link to a file comes as that file.
fn with_contents(manifest: &Manifest, path: &[u8]) -> impl Iterator<Item = Entry> {
    let target = manifest.follow(path).filter(|target| target.node != Node::Folder).or(manifest.get(path));
    let itself = target.map(|target| Entry { path: path.into(), ..target.clone() });
    itself.into_iter().chain(manifest.inside(path).iter().cloned())
}

/// For a join.
pub fn all_items(source: &ItemSource, inputs: Inputs<'_>) -> io::Result<ItemList> {
    let mut items = Vec::new();
    for parts in inputs.list().arrived.chunks(FOLDERS_AT_ONCE) {
        for (part, folder) in parts.iter().zip(folders(parts, inputs)?) {
            items.extend(own(part, &*matches(&folder, source, inputs)?)?.iter().map(|(item, _)| item.clone()));
        }
    }
    ItemList::new(items)
}
