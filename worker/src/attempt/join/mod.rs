//! The join task: one result for each of a unit's outputs, from those of its batches. Folders are
//! merged by their manifests, so their files do not move.

mod concatenate;

use std::collections::HashMap;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use fanwave_blobs::{Artifact, Clash, Digest, Manifest, Node, Parcel, capture};
use fanwave_plan::names;

use super::arrived;
use super::context::Attempt;
use super::deliver::{Collected, Parcels};
use super::inputs::Inputs;
use super::item_list::ItemList;
use super::spool::Spool;
use crate::process::Folders;
use crate::task::{Batch, FailureKind, Incomplete, Join, Results, failed, failed_by};
use concatenate::Pieces;

/// How many manifests are fetched at a time.
const MANIFESTS_AT_ONCE: usize = 10_000;

/// The different folders that batches made for one output, each with the first item of the first batch that made it.
type Versions = HashMap<Digest, (usize, Artifact)>;

/// What a join needs to know of its batches. A batch that wrote no file takes no memory here.
struct Batches {
    outputs: Vec<Versions>,
    stdouts: Pieces,
    /// A streamed unit's standard outputs, each with its first item, until their order is known.
    unordered: Option<Vec<(usize, Digest)>>,
    /// The items before `end` that no batch completed.
    gaps: Vec<Range<usize>>,
    end: usize,
}

impl Batches {
    fn add(&mut self, batch: Batch) -> io::Result<()> {
        for (versions, folder) in self.outputs.iter_mut().zip(batch.outputs) {
            versions.entry(folder.digest()).or_insert((batch.items.start, folder));
        }
        if batch.items.start > self.end {
            self.gaps.push(self.end..batch.items.start);
        }
        self.end = batch.items.end;
        match &mut self.unordered {
            Some(unordered) => unordered.push((batch.items.start, batch.stdout)),
            None => self.stdouts.push(batch.stdout)?,
        }
        Ok(())
    }
}

/// The order in which a unit's results are put together.
struct Order {
    items: Arc<ItemList>,
    /// A streamed unit's indices differ from run to run, and its result must not.
    is_by_name: bool,
}

impl Order {
    fn sort<T>(&self, parts: &mut [(usize, T)]) {
        parts.sort_by_cached_key(|&(first, _)| {
            (self.items.range(first..first + 1).next().filter(|_| self.is_by_name), first)
        });
    }
}

pub fn join(attempt: &Attempt<'_>, work: &Join, folders: &Folders) -> Result<Collected, Incomplete> {
    let names = &work.outputs;
    let mut batches = Batches {
        outputs: vec![Versions::new(); names.len()],
        stdouts: Pieces::create(&folders.aside("pieces")).map_err(failed_by(FailureKind::CouldNotStart))?,
        unordered: work.stream.as_ref().map(|_| Vec::new()),
        gaps: Vec::new(),
        end: 0,
    };
    let list = attempt.list_inputs(|batch| batches.add(batch))?;
    attempt.with_inputs(&list, |inputs| {
        let private = &attempt.assignment().private;
        let bad_output = failed_by(FailureKind::BadOutput);
        let items = work
            .stream
            .as_ref()
            .map_or_else(|| inputs.items(), |source| arrived::all_items(source, inputs).map(Arc::new));
        let order = Order { items: items.map_err(&bad_output)?, is_by_name: work.stream.is_some() };
        let mut parcels = Parcels::default();
        let mut outputs = Vec::new();
        for (name, versions) in names.iter().zip(batches.outputs) {
            let merged = merge(attempt, name, load(versions, &order, inputs).map_err(&bad_output)?)?;
            outputs.push(merged.store(parcels.choose(private.outputs.contains(name))));
        }
        let mut unordered = batches.unordered.unwrap_or_default();
        order.sort(&mut unordered);
        unordered.into_iter().try_for_each(|(_, stdout)| batches.stdouts.push(stdout)).map_err(&bad_output)?;
        let path = folders.aside("stdout");
        batches.stdouts.concatenate(inputs.source(), &path).map_err(&bad_output)?;
        let stdout = capture(&path, parcels.choose(private.stdout)).map_err(&bad_output)?.digest();
        batches.gaps.push(batches.end..work.item_limit.unwrap_or(usize::MAX));
        let failed_items =
            failed_items(&batches.gaps, &order, folders, parcels.choose(private.failed_items)).map_err(&bad_output)?;
        Ok(Collected::new(Results::Joined { outputs, stdout, failed_items }, parcels))
    })
}

/// In the order of their items.
fn load(versions: Versions, order: &Order, inputs: Inputs<'_>) -> io::Result<Vec<(usize, Manifest)>> {
    let mut versions: Vec<_> = versions.into_values().collect();
    order.sort(&mut versions);
    let mut folders = Vec::with_capacity(versions.len());
    for some in versions.chunks(MANIFESTS_AT_ONCE) {
        let blobs: Vec<_> = some.iter().flat_map(|(_, folder)| folder.own_blobs()).collect();
        let at_hand = Parcel::fetch(inputs.source(), &blobs)?;
        for &(first, folder) in some {
            folders.push((first, Manifest::load(folder, &at_hand)?));
        }
    }
    Ok(folders)
}

fn merge(attempt: &Attempt<'_>, output: &str, mut folders: Vec<(usize, Manifest)>) -> Result<Manifest, Incomplete> {
    if output == names::WHOLE_FOLDER
        && let Some(note) = keep_apart(&mut folders)
    {
        attempt.note(&note);
    }
    if let Some((_, Clash { path, first, second })) = Manifest::clashes(&folders).pop_first() {
        let unit = &attempt.assignment().unit;
        let message = format!("{unit}[{first}] and {unit}[{second}] wrote different bytes to \"{output}/{path}\"");
        return Err(failed(FailureKind::BadOutput, message));
    }
    Ok(Manifest::merge(folders.into_iter().map(|(_, folder)| folder)))
}

/// Tasks that were given no folder to write into may each have a scratch file of the same name.
/// Every version is kept, named after its item. Returns what to say of that.
fn keep_apart(folders: &mut [(usize, Manifest)]) -> Option<String> {
    let clashes = Manifest::clashes(folders);
    for (first, folder) in folders {
        for entry in folder.entries.iter_mut().filter(|entry| entry.node != Node::Folder) {
            if clashes.contains_key(&entry.path) {
                entry.path.extend(format!(".item-{first}").bytes());
            }
        }
    }
    let (_, Clash { path, first, .. }) = clashes.first_key_value()?;
    Some(format!(
        "several items wrote {path:?}, so each version is named after its item, as in \"{path}.item-{first}\""
    ))
}

/// The items in the gaps, one to a line.
fn failed_items(gaps: &[Range<usize>], order: &Order, folders: &Folders, parcel: &mut Parcel) -> io::Result<Digest> {
    let mut items: Vec<&str> = gaps.iter().flat_map(|gap| order.items.range(gap.clone())).collect();
    if order.is_by_name {
        items.sort_unstable();
    }
    Spool::fill(folders.aside("failed-items"), parcel, |out| items.iter().try_for_each(|item| writeln!(out, "{item}")))
}
