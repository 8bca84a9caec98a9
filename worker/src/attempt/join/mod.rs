//! The join task: one result for each of a unit's outputs, from those of its batches. Folders are
//! merged by their manifests, so their files do not move.

mod concatenate;

use std::collections::HashMap;
use std::io::{self, Write};
use std::ops::Range;

use fanwave_blobs::{Artifact, Clash, Digest, Manifest, Node, Parcel, capture};
use fanwave_plan::names;

use super::context::Attempt;
use super::deliver::{Collected, Parcels};
use super::inputs::Inputs;
use super::spool::Spool;
use crate::process::Folders;
use crate::task::{Batch, FailureKind, Incomplete, Results, failed, failed_by};
use concatenate::Pieces;

/// How many manifests are fetched at a time.
const MANIFESTS_AT_ONCE: usize = 10_000;

/// The different folders that batches made for one output, each with the first item of the first batch that made it.
type Versions = HashMap<Digest, (usize, Artifact)>;

/// What a join needs to know of its batches. A batch that wrote no file takes no memory here.
struct Batches {
    outputs: Vec<Versions>,
    stdouts: Pieces,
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
        self.stdouts.push(batch.stdout)
    }
}

pub fn join(attempt: &Attempt<'_>, names: &[String], folders: &Folders) -> Result<Collected, Incomplete> {
    let mut batches = Batches {
        outputs: vec![Versions::new(); names.len()],
        stdouts: Pieces::create(&folders.aside("pieces")).map_err(failed_by(FailureKind::CouldNotStart))?,
        gaps: Vec::new(),
        end: 0,
    };
    let list = attempt.list_inputs(|batch| batches.add(batch))?;
    attempt.with_inputs(&list, |inputs| {
        let private = &attempt.assignment().private;
        let bad_output = failed_by(FailureKind::BadOutput);
        let mut parcels = Parcels::default();
        let mut outputs = Vec::new();
        for (name, versions) in names.iter().zip(batches.outputs) {
            let merged = merge(attempt, name, load(versions, inputs).map_err(&bad_output)?)?;
            outputs.push(merged.store(parcels.choose(private.outputs.contains(name))));
        }
        let path = folders.aside("stdout");
        batches.stdouts.concatenate(inputs.source(), &path).map_err(&bad_output)?;
        let stdout = capture(&path, parcels.choose(private.stdout)).map_err(&bad_output)?.digest();
        batches.gaps.push(batches.end..usize::MAX);
        let failed_items =
            failed_items(&batches.gaps, inputs, folders, parcels.choose(private.failed_items)).map_err(&bad_output)?;
        Ok(Collected::new(Results::Joined { outputs, stdout, failed_items }, parcels))
    })
}

/// In the order of their items.
fn load(versions: Versions, inputs: Inputs<'_>) -> io::Result<Vec<(usize, Manifest)>> {
    let mut versions: Vec<_> = versions.into_values().collect();
    versions.sort_unstable_by_key(|(first, _)| *first);
    let mut folders = Vec::with_capacity(versions.len());
    for some in versions.chunks(MANIFESTS_AT_ONCE) {
        let blobs: Vec<_> = some.iter().flat_map(|(_, folder)| folder.own_blobs()).collect();
        let at_hand = inputs.fetch(&blobs)?;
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
fn failed_items(
    gaps: &[Range<usize>],
    inputs: Inputs<'_>,
    folders: &Folders,
    parcel: &mut Parcel,
) -> io::Result<Digest> {
    let list = inputs.items()?;
    let mut items = gaps.iter().flat_map(|gap| list.range(gap.clone()));
    Spool::fill(folders.aside("failed-items"), parcel, |out| items.try_for_each(|item| writeln!(out, "{item}")))
}
