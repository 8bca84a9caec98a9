//! The list task: finding a unit's items.

use std::collections::BTreeSet;
use std::io;

use fanwave_blobs::{Layout, Placed, Thing, paths};
use fanwave_plan::{ItemGlob, Items, Name, names, text};
use fanwave_proto::v1;
use fanwave_proto::v1::assignment::Items as Listing;
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::result::Outcome;

use super::inputs::{Inputs, Staged};
use super::marks::marks;
use super::{Made, failed, failed_by};
use crate::process::Folders;

pub(super) fn list(spec: &v1::Assignment, inputs: &Inputs<'_>, folders: &Folders) -> Result<Made, Outcome> {
    let staged = inputs.staged().map_err(failed_by(Kind::CouldNotStart))?;
    let items = find(spec, &staged, inputs, folders)?;
    let mut made = Made { items: items.len() as u32, ..Made::default() };
    made.add_bytes(spec, Items::encode(&items));
    made.add_bytes(spec, marks(spec, inputs, &staged, &items).map_err(failed_by(Kind::CouldNotStart))?);
    Ok(made)
}

/// The items of a task that runs commands. A whole task has no list task before it, and finds its own.
pub(super) fn of_task(
    spec: &v1::Assignment,
    staged: &[Staged],
    inputs: &Inputs<'_>,
    folders: &Folders,
) -> Result<Vec<Name>, Outcome> {
    if spec.items_in_turn > 0 {
        return find(spec, staged, inputs, folders);
    }
    let (first, count) = spec.attempt.as_ref().map_or((0, 0), |head| (head.first as usize, head.count as usize));
    let all = inputs.items().map_err(failed_by(Kind::CouldNotStart))?;
    all.get(first..first + count)
        .map(<[Name]>::to_vec)
        .ok_or_else(|| failed(Kind::Items, "its batch is not in its list"))
}

fn find(
    spec: &v1::Assignment,
    staged: &[Staged],
    inputs: &Inputs<'_>,
    folders: &Folders,
) -> Result<Vec<Name>, Outcome> {
    let items: Vec<Name> = match &spec.items {
        Some(Listing::Range(range)) => Ok((range.first..=range.last).map(|number| number.to_string().into()).collect()),
        Some(Listing::Glob(pattern)) => matches(pattern, staged, inputs),
        Some(Listing::Lines(path)) => lines(path, staged, inputs, folders),
        None => inputs.items().map(|items| items.to_vec()),
    }
    .map_err(failed_by(Kind::Items))?;
    let checked =
        Items::check_count(items.len() as u64).and_then(|()| items.iter().try_for_each(|item| Items::check_item(item)));
    checked.map(|()| items).map_err(|message| failed(Kind::Items, message))
}

fn matches(pattern: &str, staged: &[Staged], inputs: &Inputs<'_>) -> io::Result<Vec<Name>> {
    let glob = ItemGlob::new(pattern).map_err(io::Error::other)?;
    let mut found = BTreeSet::new();
    for input in staged {
        if input.name != names::WHOLE_FOLDER && glob.matches(&input.name) {
            found.insert(input.name.clone());
        }
        let Some(manifest) = inputs.manifest(input)? else { continue };
        let Some(folder) = input.root(manifest) else { continue };
        for path in manifest.inside(folder).iter().filter_map(|entry| input.place_of(manifest, &entry.path)) {
            let shown = String::from_utf8_lossy(&path);
            if glob.matches(&shown) {
                let name = str::from_utf8(&path)
                    .map_err(|_| io::Error::other(format!("the name of {shown:?} is not UTF-8")))?;
                found.insert(name.into());
            }
        }
    }
    if found.is_empty() {
        return Err(io::Error::other(format!("the glob {pattern:?} matches nothing among the inputs")));
    }
    // A command would take such a name for an option.
    Ok(found.into_iter().map(|name| if name.starts_with('-') { format!("./{name}").into() } else { name }).collect())
}

fn lines(path: &str, staged: &[Staged], inputs: &Inputs<'_>, folders: &Folders) -> io::Result<Vec<Name>> {
    let path = names::relative_path(path).unwrap_or_default();
    let absent = |why: &str| io::Error::other(format!("the list {path:?} {why}"));
    let input = staged.iter().rfind(|input| paths::strip(path.as_bytes(), input.path()).is_some());
    let input = input.ok_or_else(|| absent("is not among the inputs"))?;
    let mut layout = Layout::default();
    match inputs.manifest(input)?.and_then(|manifest| Some((manifest, input.locate(manifest, path.as_bytes())?))) {
        Some((manifest, inside)) => _ = layout.add_from(path.as_bytes(), manifest, &inside),
        None if input.name == path => layout = inputs.layout(input)?,
        None => return Err(absent("is not among the inputs")),
    }
    if !matches!(layout.get(path.as_bytes()), Some(Placed { thing: Thing::File(_), .. })) {
        return Err(absent("is a folder, or a link that leads out of its own"));
    }
    let aside = folders.aside("list");
    std::fs::create_dir_all(&aside)?;
    layout.write(&aside, inputs.source)?;
    let list =
        text::read(&aside.join(&path)).map_err(|error| io::Error::new(error.kind(), format!("{path}: {error}")))?;
    Ok(text::lines(&list).map(Name::from).collect())
}
