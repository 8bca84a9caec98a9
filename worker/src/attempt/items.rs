//! Finding a unit's items: for its list task, and for a task that runs commands on some of them.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use fanwave_blobs::{Layout, Placed, Thing, paths};
use fanwave_plan::{Items, Name, names, text};

use super::arrived;
use super::context::Attempt;
use super::deliver::{Collected, Parcels};
use super::division::locate;
use super::inputs::{Inputs, StagedInput};
use super::item_list::ItemList;
use super::marks::write_marks;
use super::spool::Spool;
use crate::process::Folders;
use crate::task::{FailureKind, Incomplete, ItemSource, Job, Results, failed, failed_by};

/// A task's own items.
#[derive(Default)]
pub struct OwnItems {
    pub names: Vec<Name>,
    /// For a streamed unit, the folder that holds them.
    pub arrived: Option<StagedInput>,
}

pub fn list(
    attempt: &Attempt<'_>,
    source: Option<&ItemSource>,
    tells_repeats_apart: bool,
    folders: &Folders,
) -> Result<Collected, Incomplete> {
    attempt.with_inputs(&attempt.list_inputs(|_| Ok(()))?, |inputs| {
        let staged = inputs.staged().map_err(failed_by(FailureKind::CouldNotStart))?;
        let list = find(source, &staged, inputs, folders)?;

        let mut parcels = Parcels::default();
        let parcel = parcels.choose(attempt.assignment().private.items);
        let marks = Spool::fill(folders.aside("marks"), parcel, |out| {
            write_marks(inputs, &staged, source, &list, tells_repeats_apart, out)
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
) -> Result<OwnItems, Incomplete> {
    if job.procedure.items_in_turn.is_some() {
        let all = find(job.procedure.item_source.as_ref(), staged, inputs, folders)?;
        let names = all.iter().take(job.procedure.item_limit.unwrap_or(usize::MAX)).map(Name::from).collect();
        return Ok(OwnItems { names, arrived: None });
    }
    of_batch(job, inputs)
}

/// Empty unless the job is a batch.
pub fn of_batch(job: Job<'_>, inputs: Inputs<'_>) -> Result<OwnItems, Incomplete> {
    let streamed = arrived::of_batch(job.procedure.item_source.as_ref(), inputs);
    if let Some((names, folder)) = streamed.map_err(failed_by(FailureKind::CouldNotStart))? {
        return Ok(OwnItems { names, arrived: Some(folder) });
    }
    let all = inputs.items().map_err(failed_by(FailureKind::CouldNotStart))?;
    let batch = job.assignment.batch.clone();
    if batch.end > all.count() {
        return Err(failed(FailureKind::Items, "its batch is not in its list"));
    }
    Ok(OwnItems { names: all.range(batch).map(Name::from).collect(), arrived: None })
}

fn find(
    source: Option<&ItemSource>,
    staged: &[StagedInput],
    inputs: Inputs<'_>,
    folders: &Folders,
) -> Result<Arc<ItemList>, Incomplete> {
    let found = match source {
        None => inputs.items(),
        Some(source) if let Some(known) = source.items().known() => ItemList::new(known).map(Arc::new),
        Some(source) if let Some(path) = source.list_file() => {
            listed_in(&path, source, staged, inputs, folders).map(Arc::new)
        }
        Some(source) => matches(source, staged, inputs).map(Arc::new),
    };
    found.map_err(failed_by(FailureKind::Items))
}

fn matches(source: &ItemSource, staged: &[StagedInput], inputs: Inputs<'_>) -> io::Result<ItemList> {
    let glob = source.glob()?;
    let mut found = BTreeSet::<Name>::new();
    for input in staged {
        if input.name() != names::WHOLE_FOLDER {
            found.extend(glob.item_at(input.path()).map_err(io::Error::other)?);
        }
        let Some(manifest) = inputs.manifest(input)? else { continue };
        let Some(folder) = input.root(manifest) else { continue };
        for path in manifest.inside(folder).iter().filter_map(|entry| input.place_of(manifest, &entry.path)) {
            found.extend(glob.item_at(&path).map_err(io::Error::other)?);
        }
    }
    if found.is_empty() {
        let pattern = source.items().glob().unwrap_or_default();
        return Err(io::Error::other(format!("the glob {pattern:?} matches nothing among the inputs")));
    }
    let mut found = Vec::from_iter(found);
    found.sort_by(|a, b| a.trim_start_matches("./").cmp(b.trim_start_matches("./")));
    ItemList::new(found)
}

fn listed_in(
    path: &str,
    source: &ItemSource,
    staged: &[StagedInput],
    inputs: Inputs<'_>,
    folders: &Folders,
) -> io::Result<ItemList> {
    let text = read_list(path, staged, inputs, folders)?;
    let fault = |why| io::Error::other(format!("{path}: {why}"));
    let items = source.items().in_text(&text, source.named_fields()).map_err(fault)?;
    if !source.items().file_fields().is_empty() {
        staged.iter().try_for_each(|input| inputs.manifest(input).map(drop))?;
        check_files(source.items(), &items, staged).map_err(fault)?;
    }
    ItemList::new(items)
}

/// The manifests of `staged` must have been loaded.
fn check_files(table: &Items, rows: &[std::borrow::Cow<'_, str>], staged: &[StagedInput]) -> Result<(), String> {
    let holds = |input: &StagedInput, file: &str| {
        names::same(input.name(), file)
            || input.loaded_manifest().is_some_and(|manifest| locate(file, input, manifest).is_some())
    };
    for (row, number) in rows.iter().zip(1..) {
        if let Some(file) = table.files_of(row).into_iter().find(|file| !staged.iter().any(|input| holds(input, file)))
        {
            return Err(format!("row {number} names {file:?}, which is not among the unit's inputs"));
        }
    }
    Ok(())
}

fn read_list(path: &str, staged: &[StagedInput], inputs: Inputs<'_>, folders: &Folders) -> io::Result<String> {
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
    text::read(&aside.join(path)).map_err(|error| io::Error::new(error.kind(), format!("{path}: {error}")))
}
