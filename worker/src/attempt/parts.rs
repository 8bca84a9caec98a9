//! Which files a task starts with.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use fanwave_blobs::{Layout, Manifest, Node, Placed, Thing, paths};
use fanwave_plan::Name;

use super::division::{Division, locate};
use super::inputs::{Inputs, StagedInput};
use super::items::OwnItems;
use super::memo::key_of;
use crate::staging::{Part, Wanted};
use crate::task::{Procedure, paths_of};

/// An input that holds some of the unit's items.
struct Divided {
    division: Division,
    /// What every task gets, if the input is declared.
    rest: Option<Manifest>,
}

/// `staged` is as [`Inputs::staged`] gives it.
pub fn wanted<'a>(
    procedure: &Procedure,
    inputs: Inputs<'a>,
    staged: &'a [StagedInput],
    own_items: &OwnItems,
) -> io::Result<Wanted<'a>> {
    let mut wanted = Wanted::default();
    let list_file = procedure.list_file();
    // A streamed unit's items lie in none of its other inputs.
    let items = if own_items.arrived.is_some() { &[] } else { &own_items.names[..] };
    if let Some(arrived) = &own_items.arrived {
        wanted.own = inputs.layout(arrived)?;
    }
    for (position, input) in staged.iter().enumerate() {
        let later = &staged[position + 1..];
        if input.is_only_the_list(list_file.as_deref()) || later.first().is_some_and(|next| next.name() == input.name())
        {
            continue;
        }
        let left_out = left_out(procedure, inputs, input, later)?;
        let divided = if items.is_empty() { None } else { divide(procedure, inputs, input, items)? };
        if let Some((divided, manifest)) = divided.as_ref().zip(input.loaded_manifest()) {
            let mut own =
                share(input, manifest, &divided.division, files_of(procedure, items.iter().map(Name::as_str)));
            left_out.iter().for_each(|path| own.remove(path));
            wanted.own.extend(own);
            if divided.rest.is_none() {
                continue;
            }
        }
        let items_left_out = divided.as_ref().map(|_| inputs.list().items);
        let in_turn = if divided.is_some() && procedure.items_in_turn.is_some() { items } else { &[] };
        let blobs: Vec<_> = input.artifact().own_blobs().collect();
        let stamp =
            if let fanwave_blobs::Stamps::OfFile(stamp) = input.artifact().stamps() { Some(stamp) } else { None };
        let key = key_of(
            &(
                input.name(),
                input.artifact().content(),
                blobs,
                stamp,
                input.within(),
                &left_out,
                items_left_out,
                in_turn,
                file_fields(procedure),
            ),
            0,
        );
        let layout = move || {
            let mut layout = Layout::default();
            match divided.as_ref().and_then(|divided| divided.rest.as_ref()) {
                Some(rest) => _ = layout.add_from(input.path(), rest, input.within().as_bytes()),
                None => layout = inputs.layout(input)?,
            }
            left_out.iter().for_each(|path| layout.remove(path));
            Ok(layout)
        };
        wanted.shared.push(Part { key, layout: Box::new(layout) });
    }
    Ok(wanted)
}

fn files_of<'i>(
    procedure: &Procedure,
    items: impl Iterator<Item = &'i str>,
) -> impl Iterator<Item = std::borrow::Cow<'i, str>> {
    items.flat_map(|item| paths_of(procedure.item_source.as_ref(), item))
}

fn file_fields(procedure: &Procedure) -> &[String] {
    procedure.item_source.as_ref().map_or(&[], |source| source.items().file_fields())
}

/// The paths in a folder that the task does not get: those that other inputs replace, and a list
/// of items that was not declared.
fn left_out(
    procedure: &Procedure,
    inputs: Inputs<'_>,
    input: &StagedInput,
    later: &[StagedInput],
) -> io::Result<Vec<Vec<u8>>> {
    let beginning_alike = later.iter().map(StagedInput::path).take_while(|path| path.starts_with(input.path()));
    let list = procedure.list_file().filter(|_| !input.is_declared());
    let mut left_out = Vec::new();
    for path in beginning_alike.chain(list.as_ref().map(|list| list.as_bytes())) {
        if paths::strip(path, input.path()).is_none() {
            continue;
        }
        let Some(manifest) = inputs.manifest(input)? else { return Ok(vec![input.path().into()]) };
        let node_at = |path: &[u8]| Some(&manifest.get(&input.locate(manifest, path)?)?.node);
        let in_the_way =
            paths::folders_above(path).find(|folder| node_at(folder).is_some_and(|node| *node != Node::Folder));
        left_out.extend(in_the_way.or(node_at(path).map(|_| path)).map(Vec::from));
    }
    Ok(left_out)
}

/// `None` for an input that holds none of the unit's items.
fn divide(
    procedure: &Procedure,
    inputs: Inputs<'_>,
    input: &StagedInput,
    items: &[Name],
) -> io::Result<Option<Arc<Divided>>> {
    let Some(manifest) = inputs.manifest(input)? else { return Ok(None) };
    let with_rest = |division: Division| {
        let rest = (input.is_declared() && division.holds_items()).then(|| division.rest_of(manifest));
        Divided { division, rest }
    };
    let divided = match inputs.list().items.filter(|_| procedure.items_in_turn.is_none()) {
        Some(list) => {
            let blobs: Vec<_> = input.artifact().own_blobs().collect();
            let what = (input.name(), blobs, input.within(), input.is_declared(), list, file_fields(procedure));
            let key = key_of(&what, input.artifact().digest().size + list.size);
            inputs.memo().get(key, || {
                Ok(with_rest(Division::of(input, manifest, files_of(procedure, inputs.items()?.iter()))))
            })?
        }
        None => Arc::new(with_rest(Division::of(input, manifest, files_of(procedure, items.iter().map(Name::as_str))))),
    };
    Ok(Some(divided).filter(|divided| divided.division.holds_items()))
}

/// The task's items in one input, with their companions and the folders that they are in.
fn share(
    input: &StagedInput,
    manifest: &Manifest,
    division: &Division,
    files: impl Iterator<Item = impl AsRef<str>>,
) -> Layout {
    let mut layout = Layout::default();
    let mut stems = HashSet::new();
    for item in files.filter_map(|file| locate(file.as_ref(), input, manifest)) {
        for folder in paths::folders_above(&item).chain([&b""[..]]) {
            let stamp = manifest.get(folder).map_or(manifest.stamp, |entry| entry.stamp);
            if let Some(place) = input.place_of(manifest, folder) {
                layout.put(&place, Placed { thing: Thing::Folder, stamp });
            }
        }
        let is_first_of_stem = stems.insert(paths::without_extension(&item).to_vec());
        let companions = if is_first_of_stem { division.companions_of(&item) } else { &[] };
        for inside in [&item].into_iter().chain(companions) {
            layout.add_from(&input.place_of(manifest, inside).expect("it is beside the item"), manifest, inside);
        }
    }
    layout
}
