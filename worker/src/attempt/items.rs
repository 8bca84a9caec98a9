//! Finding a unit's items: for its list task, and for a task that runs commands on some of them.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use fanwave_blobs::{Layout, Placed, Thing, paths};
use fanwave_plan::{ItemGlob, Name, names, text};

use super::context::Attempt;
use super::deliver::{Collected, Parcels};
use super::inputs::{Inputs, StagedInput};
use super::item_list::ItemList;
use super::marks::write_marks;
use super::spool::Spool;
use crate::process::Folders;
use crate::task::{FailureKind, Incomplete, ItemSource, Job, Results, failed, failed_by};

pub fn list(attempt: &Attempt<'_>, source: Option<&ItemSource>, folders: &Folders) -> Result<Collected, Incomplete> {
    attempt.with_inputs(&attempt.list_inputs(|_| Ok(()))?, |inputs| {
        let staged = inputs.staged().map_err(failed_by(FailureKind::CouldNotStart))?;
        let list = find(source, &staged, inputs, folders)?;
        let list_file = source.and_then(ItemSource::list_file);
        let mut parcels = Parcels::default();
        let parcel = parcels.choose(attempt.assignment().private.items);
        let marks = Spool::fill(folders.aside("marks"), parcel, |out| {
            write_marks(inputs, &staged, list_file.as_deref(), &list, out)
        });
        let marks = marks.map_err(failed_by(FailureKind::CouldNotStart))?;
        let count = list.count() as u32;
        let items = parcel.add(Arc::unwrap_or_clone(list).into_bytes());
        Ok(Collected::new(Results::Listed { items, marks, count }, parcels))
    })
}

/// The items of a task that runs commands. A whole task has no list task before it, and finds its own.
pub fn of_job(
    job: Job<'_>,
    staged: &[StagedInput],
    inputs: Inputs<'_>,
    folders: &Folders,
) -> Result<Vec<Name>, Incomplete> {
    if job.procedure.items_in_turn.is_some() {
        let all = find(job.procedure.item_source.as_ref(), staged, inputs, folders)?;
        return Ok(all.iter().map(Name::from).collect());
    }
    of_batch(job, inputs)
}

/// Empty unless the job is a batch.
pub fn of_batch(job: Job<'_>, inputs: Inputs<'_>) -> Result<Vec<Name>, Incomplete> {
    let all = inputs.items().map_err(failed_by(FailureKind::CouldNotStart))?;
    let batch = job.assignment.batch.clone();
    if batch.end > all.count() {
        return Err(failed(FailureKind::Items, "its batch is not in its list"));
    }
    Ok(all.range(batch).map(Name::from).collect())
}

fn find(
    source: Option<&ItemSource>,
    staged: &[StagedInput],
    inputs: Inputs<'_>,
    folders: &Folders,
) -> Result<Arc<ItemList>, Incomplete> {
    let found = match source {
        Some(ItemSource::Range(range)) => ItemList::new(range.clone().map(|number| number.to_string())).map(Arc::new),
        Some(ItemSource::Glob(pattern)) => matches(pattern, staged, inputs).map(Arc::new),
        Some(ItemSource::Lines(path)) => lines(path, staged, inputs, folders).map(Arc::new),
        None => inputs.items(),
    };
    found.map_err(failed_by(FailureKind::Items))
}

fn matches(pattern: &str, staged: &[StagedInput], inputs: Inputs<'_>) -> io::Result<ItemList> {
    let glob = ItemGlob::new(pattern).map_err(io::Error::other)?;
    let mut found = BTreeSet::<Name>::new();
    for input in staged {
        if input.name() != names::WHOLE_FOLDER && glob.matches(input.name()) {
            found.insert(input.name().clone());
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
    ItemList::new(found.into_iter().map(|name| if name.starts_with('-') { format!("./{name}").into() } else { name }))
}

fn lines(path: &str, staged: &[StagedInput], inputs: Inputs<'_>, folders: &Folders) -> io::Result<ItemList> {
    let path = names::relative_path(path).unwrap_or_default();
    let absent = |why: &str| io::Error::other(format!("the list {path:?} {why}"));
    let input = staged.iter().rfind(|input| paths::strip(path.as_bytes(), input.path()).is_some());
    let input = input.ok_or_else(|| absent("is not among the inputs"))?;
    let mut layout = Layout::default();
    match inputs.manifest(input)?.and_then(|manifest| Some((manifest, input.locate(manifest, path.as_bytes())?))) {
        Some((manifest, inside)) => _ = layout.add_from(path.as_bytes(), manifest, &inside),
        None if input.name() == path => layout = inputs.layout(input)?,
        None => return Err(absent("is not among the inputs")),
    }
    if !matches!(layout.get(path.as_bytes()), Some(Placed { thing: Thing::File(_), .. })) {
        return Err(absent("is a folder, or a link that leads out of its own"));
    }
    let aside = folders.aside("list");
    std::fs::create_dir_all(&aside)?;
    layout.write(&aside, inputs.source())?;
    let list =
        text::read(&aside.join(&path)).map_err(|error| io::Error::new(error.kind(), format!("{path}: {error}")))?;
    ItemList::new(text::lines(&list))
}
