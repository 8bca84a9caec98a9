//! The collecting stage: from what a job left in its folder to its results, by way of its schemas and its `check`.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use fanwave_blobs::{Artifact, Digest, Kind as FileKind, Listing, Manifest, Parcel, capture, paths};
use fanwave_plan::{Schema, names, text};

use super::command;
use super::deliver::{Collected, Parcels};
use super::invoker::Step;
use super::stage::StagedJob;
use super::stdout::Stdout;
use crate::process::Launcher;
use crate::system::remove_tree;
use crate::task::{FailureKind, Incomplete, Phase, Results, failed, failed_by};

/// Python fills it beside any module that it imports, differently in each task.
const PYTHONS_CACHE: &[u8] = b"__pycache__";

/// Every regular file at or under `path`. No link is followed.
pub fn files_in(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fanwave_blobs::walk(path).follow_root_links(false).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path)
}

pub fn collect(staged: &StagedJob<'_>, stdout: &Stdout, launcher: &mut dyn Launcher) -> Result<Collected, Incomplete> {
    let mut parcels = Parcels::default();
    if staged.job().is_judge() {
        return Ok(Collected::new(Results::Judged, parcels));
    }
    let private = &staged.job().assignment.private;
    // What `setup` has started may be for the `check`.
    if staged.job().brief().is_some() && staged.procedure().setup.is_empty() {
        command::sweep_if_confined(staged, launcher);
    }
    staged.procedure().outputs.iter().try_for_each(|output| require(staged, output))?;
    // The commit comes first, so that files which `check` leaves in the tree are not taken for the writer's.
    let changes = commit_changes(staged, parcels.choose(private.changes))?;
    verify(staged, stdout, launcher)?;
    command::sweep_if_confined(staged, launcher);
    let outputs = capture_outputs(staged, &mut parcels)?;
    let stdout = stdout.add_to(parcels.choose(private.stdout)).map_err(failed_by(FailureKind::BadOutput))?;
    Ok(Collected::new(Results::Made { outputs, stdout, changes }, parcels))
}

/// For a writer, commits its changes and adds their bundle to the parcel.
pub fn commit_changes(staged: &StagedJob<'_>, parcel: &mut Parcel) -> Result<Option<Digest>, Incomplete> {
    let may_change = staged.procedure().worktree.as_ref().and_then(|spec| spec.may_change.as_ref());
    let Some((tree, may_change)) = staged.worktree().zip(may_change) else { return Ok(None) };
    let message = commit_message(staged).map_err(failed_by(FailureKind::BadOutput))?;
    let keys = staged.keys();
    let committed = staged.enclosure().within(staged.folders(), || tree.commit(&message, may_change, keys));
    let bundle = committed.map_err(failed_by(FailureKind::BadOutput))??;
    if staged.job().brief().is_some()
        && staged.procedure().outputs.is_empty()
        && !tree.has_committed_changes().map_err(failed_by(FailureKind::BadOutput))?
    {
        staged.attempt().note("its agent has changed nothing");
    }
    Ok(Some(capture(&bundle, parcel).map_err(failed_by(FailureKind::BadOutput))?.digest()))
}

/// That of the unit's own commits, or else the one that its agent last gave.
pub fn commit_message(staged: &StagedJob<'_>) -> io::Result<String> {
    let tree = staged.worktree();
    let own = staged.enclosure().within(staged.folders(), || tree?.own_messages())?;
    let given = || staged.draft().notes().message.clone();
    Ok(own.or_else(given).unwrap_or_else(|| format!("Make the changes of {}", staged.job().unit)))
}

fn verify(staged: &StagedJob<'_>, stdout: &Stdout, launcher: &mut dyn Launcher) -> Result<(), Incomplete> {
    let procedure = staged.procedure();
    if procedure.check.is_empty() && procedure.schemas.is_empty() {
        return Ok(());
    }
    show_stdout(staged, stdout).map_err(failed_by(FailureKind::Check))?;
    let checked = procedure.schemas.iter().try_for_each(|(output, schema)| check_schema(staged, output, schema));
    let checked = checked.and_then(|()| command::run_step(staged, Step::Check, launcher));
    staged.attempt().end_phase(Phase::Verifying);
    checked
}

fn capture_outputs(staged: &StagedJob<'_>, parcels: &mut Parcels) -> Result<Vec<Artifact>, Incomplete> {
    let mut outputs = Vec::new();
    let mut wrote_a_file = false;
    let has_items = !staged.invoker().items().is_empty();
    for output in &staged.procedure().outputs {
        let about = |error: io::Error| {
            failed_by(FailureKind::BadOutput)(io::Error::new(error.kind(), format!("its output {output:?}: {error}")))
        };
        let listing = list(staged, output).map_err(about)?;
        if has_items && *listing.kind() != FileKind::Folder {
            let message = format!("it replaced the folder {output:?} with a file; write each item's files into it");
            return Err(failed(FailureKind::BadOutput, message));
        }
        wrote_a_file |=
            output == names::WHOLE_FOLDER || listing.found().iter().any(|found| found.kind != FileKind::Folder);
        listing.notes().iter().for_each(|note| staged.attempt().note(note));
        let parcel = parcels.choose(staged.job().assignment.private.outputs.contains(output));
        let artifact = match output.as_str() {
            // This output is delivered into the user's own folder, whose time must not change.
            names::WHOLE_FOLDER => listing.manifest(parcel).map(|all| Manifest { stamp: None, ..all }.store(parcel)),
            _ => listing.capture(parcel),
        };
        outputs.push(artifact.map_err(about)?);
    }
    note_deleted_companions(staged);
    match staged.procedure().outputs.first() {
        Some(first) if has_items && !wrote_a_file => {
            Err(failed(FailureKind::MissingOutput, format!("it wrote no file into {first:?}")))
        }
        _ => Ok(outputs),
    }
}

/// The user's copy of a deleted companion stays. It may no longer match the item, as with a database's journal.
fn note_deleted_companions(staged: &StagedJob<'_>) {
    for path in staged.companions().iter().filter(|path| paths::under(staged.view(), path).symlink_metadata().is_err())
    {
        let ending = String::from_utf8_lossy(&path[paths::without_extension(path).len()..]);
        staged
            .attempt()
            .note(&format!("it deleted the *{ending} beside its item; yours stays, so remove it if it is out of date"));
    }
}

/// Of the output `.`, and of a folder that items' files are merged into, only what the task created or changed.
fn list(staged: &StagedJob<'_>, output: &str) -> io::Result<Listing> {
    let originals = staged.originals();
    let name = paths::of_name(output);
    let file_at = |path: &[u8]| paths::under(staged.view(), path);
    if originals.is_empty() || (staged.invoker().items().is_empty() && !name.is_empty()) {
        if !file_at(name).is_dir() && originals.is_as_given(name, &file_at(name), false) {
            staged.attempt().note(&format!("its output {output:?} came with an input, and was left as it was"));
        }
        return Listing::read(staged.boundary(), name, |_, _| true);
    }
    // Renaming a folder does not change the times of its files, so the bytes of those are compared.
    let mut moved_folders = HashSet::new();
    let may_have_changed = |within: &[u8], is_folder: bool| {
        let path = paths::join(name, within);
        if name.is_empty() && paths::split(&path).1 == PYTHONS_CACHE {
            return false;
        }
        let has_moved = moved_folders.contains(paths::split(&path).0);
        if is_folder && (has_moved || originals.may_have_been_renamed(&file_at(&path))) {
            moved_folders.insert(path.clone());
        }
        // In an overlay only what has been written can have changed, so a large input need not be walked.
        let is_written = || paths::under(staged.folders().work(), &path).symlink_metadata().is_ok();
        !staged.is_overlay() || has_moved || is_written() || !originals.has_its_time(&path, &file_at(&path))
    };
    let mut listing = Listing::read(staged.boundary(), name, may_have_changed)?;
    listing.retain(|found| {
        let path = paths::join(name, &found.path);
        !originals.is_as_given(&path, &file_at(&path), moved_folders.contains(paths::split(&path).0))
    });
    Ok(listing)
}

/// Where an output is. One that is a link to elsewhere in the attempt's folder is what it leads to.
fn real_path(staged: &StagedJob<'_>, output: &str) -> io::Result<PathBuf> {
    Ok(paths::under(staged.view(), &staged.boundary().resolve(output.as_bytes())?))
}

fn require(staged: &StagedJob<'_>, output: &str) -> Result<(), Incomplete> {
    if staged.view().join(output).symlink_metadata().is_err() {
        let place = if staged.worktree().is_some() { " under $FANWAVE_IO" } else { "" };
        return Err(failed(FailureKind::MissingOutput, format!("it did not write its output {output:?}{place}")));
    }
    let Some(keys) = staged.keys() else { return Ok(()) };
    if files_in(&real_path(staged, output).map_err(failed_by(FailureKind::BadOutput))?)
        .any(|file| keys.are_in_file(&file))
    {
        return Err(failed(FailureKind::BadOutput, format!("its output {output:?} holds a key, and is not kept")));
    }
    Ok(())
}

/// The schema of a folder is for each file in it.
fn check_schema(staged: &StagedJob<'_>, output: &str, schema: &str) -> Result<(), Incomplete> {
    let schema =
        serde_json::from_str(schema).map_err(|error| error.to_string()).and_then(|schema| Schema::new(&schema));
    let schema = schema.map_err(|why| failed(FailureKind::Schema, why))?;
    let path = real_path(staged, output).map_err(failed_by(FailureKind::Schema))?;
    if path.is_symlink() {
        return Err(failed(FailureKind::Schema, format!("{output:?} is a link that leads out of the unit's folder")));
    }
    files_in(&path).try_for_each(|file| {
        let read = text::read(&file).map_err(|error| error.to_string());
        let value =
            read.and_then(|text| serde_json::from_str(&text).map_err(|error| format!("it is not JSON: {error}")));
        let name = file.strip_prefix(staged.view()).unwrap_or(&file);
        value
            .and_then(|value| schema.check(&value))
            .map_err(|why| failed(FailureKind::Schema, format!("{name:?} breaks its schema: {why}")))
    })
}

/// Lets `check` read an implicit output under its name, as it can a declared one.
fn show_stdout(staged: &StagedJob<'_>, stdout: &Stdout) -> io::Result<()> {
    let name = staged.procedure().own_name.as_deref().unwrap_or(staged.job().unit);
    let path = staged.view().join(&*names::staged(name));
    if !staged.procedure().outputs.is_empty() || path.is_dir() && !path.is_symlink() {
        return Ok(());
    }
    remove_tree(&path)?;
    stdout.copy_to(&path)
}
