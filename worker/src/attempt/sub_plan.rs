//! Collecting a sub-plan: a unit map or a plan folder, and the files that its units read.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fanwave_blobs::{Artifact, Listing, Parcel, paths};
use fanwave_plan::{Age, Items, Name, PlanFolder, RESULT_SUFFIX, Unit, check_sub_plan, limits, names, size, text};
use fanwave_proto::Sources;

use super::collect::commit_changes;
use super::deliver::{Collected, Parcels};
use super::invoker::SUB_PLAN;
use super::stage::StagedJob;
use crate::task::{FailureKind, Incomplete, Results, failed};

/// Whether the job has answered with a sub-plan.
pub fn is_written(staged: &StagedJob<'_>) -> bool {
    staged.job().may_decompose && staged.view().join(SUB_PLAN).symlink_metadata().is_ok()
}

pub fn collect(staged: &StagedJob<'_>) -> Result<Collected, Incomplete> {
    let mut parcels = Parcels::default();
    // The units of a private unit's sub-plan are private too, so none of this need leave the submitter.
    let parcel = parcels.choose(staged.job().assignment.private.details);
    let (map, sources) =
        read(staged, parcel).map_err(|why| failed(FailureKind::SubPlan, format!("its sub-plan is refused: {why}")))?;
    let changes = commit_changes(staged, parcel)?;
    Ok(Collected::new(Results::SubPlan { map, sources: Box::new(sources), changes }, parcels))
}

fn read(staged: &StagedJob<'_>, parcel: &mut Parcel) -> Result<(String, Sources), String> {
    let path = staged.view().join(SUB_PLAN);
    let is_writer = staged.procedure().is_writer();
    let mut sources = Sources::default();
    let found = path.symlink_metadata().map_err(|error| error.to_string())?;
    let map = if found.is_dir() {
        let (map, folder) = lower_folder(staged, &path, is_writer)?;
        sources.plan_folder = Some(capture_source(staged, folder, false, parcel)?);
        map
    } else if found.is_file() && found.len() <= limits::SUB_PLAN_BYTES {
        text::read(&path).map_err(|error| error.to_string())?
    } else {
        return Err(format!("it is not a file of at most {}", size(limits::SUB_PLAN_BYTES)));
    };
    if staged.keys().is_some_and(|keys| keys.hide(&map) != map) {
        return Err("it holds a key".into());
    }
    for unit in &check_sub_plan(&map, Age::New, is_writer)?.units {
        for name in unit.sources() {
            let key = unit.source_key(name);
            if !sources.files.contains_key(&key)
                && let Some(artifact) = source_for(staged, unit, name, parcel)?
            {
                sources.files.insert(key, artifact);
            }
        }
        if let Some(list) = unit.settings.items.as_ref().and_then(Items::encode_list) {
            sources.item_lists.insert(unit.id.clone(), parcel.add(list));
        }
    }
    if sources.artifacts().count() > limits::SUB_PLAN_SOURCES || map.len() as u64 > limits::SUB_PLAN_BYTES {
        let most_bytes = size(limits::SUB_PLAN_BYTES);
        return Err(format!("it is larger than the limits of {most_bytes} and {} sources", limits::SUB_PLAN_SOURCES));
    }
    Ok((map, sources))
}

/// Moves the folder to where it will be in the user's plan directory. Returns the map and that path.
fn lower_folder<'a>(staged: &StagedJob<'a>, written: &Path, is_writer: bool) -> Result<(String, &'a str), String> {
    let path = staged
        .procedure()
        .outputs
        .first()
        .and_then(|output| output.strip_suffix(RESULT_SUFFIX))
        .ok_or("only a unit of a plan directory can answer with a folder")?;
    let is_foreign = |entry: &walkdir::DirEntry| {
        !(entry.file_type().is_dir()
            || (entry.file_type().is_file() && entry.path().extension().is_some_and(|end| end == "md")))
            || entry.file_name().as_bytes().starts_with(b".")
    };
    if let Some(entry) = fanwave_blobs::walk(written).into_iter().flatten().find(is_foreign) {
        return Err(format!("a plan folder holds only Markdown files, and it has {:?}", entry.file_name()));
    }
    let above = Path::new(path).parent().unwrap_or("".as_ref());
    if above.ancestors().any(|folder| staged.view().join(folder).is_symlink()) {
        return Err(format!("it cannot become the folder {path:?}, as a link is in the way"));
    }
    std::fs::rename(written, staged.view().join(path))
        .map_err(|error| format!("it cannot become the folder {path:?}: {error}"))?;
    let folder = PlanFolder::read(staged.view(), path)
        .map_err(|error| error.problems.to_string().trim_end().replace('\n', "; "))?;
    if folder.rows.is_empty() {
        return Err("its readme lists no sub-plans".into());
    }
    let given: Vec<Name> = staged.given().iter().map(|(name, _)| name.clone()).collect();
    Ok((folder.lower_as_sub_plan(path, &given, is_writer).into_text(), path))
}

/// A sub-plan's sources are in its parent's folder, as the parent left that. `None` for a model's input that is only words.
fn source_for(
    staged: &StagedJob<'_>,
    unit: &Unit,
    name: &str,
    parcel: &mut Parcel,
) -> Result<Option<Artifact>, String> {
    let path = names::staged_source(name);
    if staged.view().join(&path).symlink_metadata().is_ok() {
        capture_source(staged, &path, unit.is_model(), parcel).map(Some)
    } else if unit.is_model() && names::is_description(name) {
        Ok(None)
    } else {
        Err(format!("{} reads {name:?}, which none of its units makes and its parent's folder does not hold", unit.id))
    }
}

fn capture_source(
    staged: &StagedJob<'_>,
    name: &str,
    for_model: bool,
    parcel: &mut Parcel,
) -> Result<Artifact, String> {
    let about = |error: std::io::Error| format!("{name:?}: {error}");
    let is_dotted = |path: &[u8]| path != b"." && path.split(|&byte| byte == b'/').any(|part| part.starts_with(b"."));
    let real = staged.boundary().resolve(name.as_bytes()).map_err(about)?;
    if for_model && (is_dotted(name.as_bytes()) || is_dotted(&real)) {
        return Err(format!("{name:?} is a dotfile, which is not sent to a model"));
    }
    let is_shown =
        |within: &[u8], _| !(for_model && is_dotted(within)) && paths::join(&real, within) != SUB_PLAN.as_bytes();
    let listing = Listing::read(staged.boundary(), name.as_bytes(), is_shown).map_err(about)?;
    if staged.keys().is_some_and(|keys| listing.files().any(|file| keys.are_in_file(&listing.file(file)))) {
        return Err(format!("{name:?} holds a key"));
    }
    listing.notes().iter().for_each(|note| staged.attempt().note(note));
    listing.capture(parcel).map_err(about)
}
