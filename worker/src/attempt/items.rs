//! The list task: finding a unit's items, and marking each with what it reads.

use std::collections::BTreeSet;
use std::io;

use fanwave_blobs::{Layout, Node};
use fanwave_plan::{ItemGlob, Items, Name, names, text};
use fanwave_proto::v1;
use fanwave_proto::v1::assignment::Items as Listing;
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::result::Outcome;

use super::inputs::{Inputs, Staged};
use super::{Made, failed, failed_by};
use crate::process::Folders;

pub(super) fn list(spec: &v1::Assignment, inputs: &Inputs<'_>, folders: &Folders) -> Result<Made, Outcome> {
    let staged = inputs.staged().map_err(failed_by(Kind::CouldNotStart))?;
    let items = find(spec, &staged, inputs, folders)?;
    let mut made = Made { items: items.len() as u32, ..Made::default() };
    made.add_bytes(spec, Items::encode(&items));
    made.add_bytes(spec, marks(&items, &staged));
    Ok(made)
}

/// The items of a whole task that has no list task before it.
pub(super) fn in_turn(
    spec: &v1::Assignment,
    inputs: &Inputs<'_>,
    folders: &Folders,
) -> Result<Option<Vec<Name>>, Outcome> {
    let own = || find(spec, &inputs.staged().map_err(failed_by(Kind::CouldNotStart))?, inputs, folders);
    (spec.items_in_turn > 0).then(own).transpose()
}

fn find(
    spec: &v1::Assignment,
    staged: &[Staged<'_>],
    inputs: &Inputs<'_>,
    folders: &Folders,
) -> Result<Vec<Name>, Outcome> {
    let items: Vec<Name> = match &spec.items {
        Some(Listing::Range(range)) => Ok((range.first..=range.last).map(|number| number.to_string().into()).collect()),
        Some(Listing::Glob(pattern)) => matches(pattern, staged),
        Some(Listing::Lines(path)) => lines(path, staged, inputs, folders),
        None => inputs.items().map(|items| items.to_vec()),
    }
    .map_err(failed_by(Kind::Items))?;
    let checked =
        Items::check_count(items.len() as u64).and_then(|()| items.iter().try_for_each(|item| Items::check_item(item)));
    checked.map(|()| items).map_err(|message| failed(Kind::Items, message))
}

fn matches(pattern: &str, staged: &[Staged<'_>]) -> io::Result<Vec<Name>> {
    let glob = ItemGlob::new(pattern).map_err(io::Error::other)?;
    let mut found = BTreeSet::new();
    for input in staged {
        found
            .extend(Some(input.name).filter(|name| *name != names::WHOLE_FOLDER && glob.matches(name)).map(Name::from));
        let Some(manifest) = &input.manifest else { continue };
        let Some(folder) = input.root() else { continue };
        for entry in manifest.inside(folder) {
            let rest = &entry.path[folder.len() + usize::from(!folder.is_empty())..];
            let path = [input.path().as_bytes(), if input.path().is_empty() { b"" } else { b"/" }, rest].concat();
            let shown = String::from_utf8_lossy(&path);
            if glob.matches(&shown) {
                let name = str::from_utf8(&path)
                    .map_err(|_| io::Error::other(format!("the name of {shown:?} is not UTF-8")))?;
                found.insert(name.into());
            }
        }
    }
    match found.is_empty() {
        true => Err(io::Error::other(format!("the glob {pattern:?} matches nothing among the inputs"))),
        // A command would take such a name for an option.
        false => Ok(found
            .into_iter()
            .map(|name| if name.starts_with('-') { format!("./{name}").into() } else { name })
            .collect()),
    }
}

fn lines(path: &str, staged: &[Staged<'_>], inputs: &Inputs<'_>, folders: &Folders) -> io::Result<Vec<Name>> {
    const LIST: &[u8] = b"lines";
    let path = names::relative_path(path).unwrap_or_default();
    let mut layout = Layout::default();
    let add = |input: &Staged<'_>| match (&input.manifest, input.locate(&path)) {
        (Some(manifest), Some((_, inside))) => layout.add_from(LIST, manifest, &inside),
        (Some(manifest), None) => input.name == path && layout.add_from(LIST, manifest, input.within.as_bytes()),
        (None, _) => (input.name == path).then(|| layout.add_file(LIST, input.artifact)).is_some(),
    };
    if !staged.iter().rev().any(add) {
        return Err(io::Error::other(format!("the list {path:?} is not among the inputs")));
    }
    let aside = folders.aside("list");
    std::fs::create_dir_all(&aside)?;
    layout.write(&aside, inputs.source)?;
    let list =
        text::read(&aside.join("lines")).map_err(|error| io::Error::new(error.kind(), format!("{path}: {error}")))?;
    Ok(text::lines(&list).map(Name::from).collect())
}

/// Sixteen bytes for each item, which change if it or anything staged for it does. A change to
/// one file of a folder thus spares the results of the items that name the others.
fn marks(items: &[Name], staged: &[Staged<'_>]) -> Vec<u8> {
    let add_whole =
        |hasher: &mut blake3::Hasher, input: &Staged<'_>| add(hasher, &(input.name, input.artifact, input.within));
    let (folders, files): (Vec<_>, Vec<_>) = staged.iter().partition(|input| input.manifest.is_some());
    let mut common = blake3::Hasher::new();
    files.iter().for_each(|input| add_whole(&mut common, input));
    let common = common.finalize();
    let mark = |item: &Name| {
        let mut hasher = blake3::Hasher::new();
        add(&mut hasher, &(common.as_bytes(), item));
        for (input, manifest) in folders.iter().filter_map(|input| Some((input, input.manifest.as_ref()?))) {
            let found = input.locate(item).and_then(|(_, inside)| manifest.follow(&inside));
            let entries = found.map(|found| [std::slice::from_ref(found), manifest.inside(&found.path)]);
            // A link may lead anywhere in the folder.
            match entries.filter(|[_, inside]| !inside.iter().any(|entry| matches!(entry.node, Node::Link(_)))) {
                Some(entries) => entries
                    .into_iter()
                    .flatten()
                    .for_each(|entry| add(&mut hasher, &(&entry.path, entry.node.meaning()))),
                None => add_whole(&mut hasher, input),
            }
        }
        *hasher.finalize().as_bytes().first_chunk::<{ fanwave_proto::MARK_BYTES }>().expect("a hash is longer")
    };
    items.iter().flat_map(mark).collect()
}

fn add(hasher: &mut blake3::Hasher, value: &impl serde::Serialize) {
    hasher.update(&postcard::to_stdvec(value).expect("a vector grows as needed"));
}
