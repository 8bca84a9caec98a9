//! A task that answers with a sub-plan: a unit map or a plan folder, and the files that its units read.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fanwave_blobs::{Artifact, Listing, Parcel, capture, paths};
use fanwave_plan::{Age, Items, Name, PlanFolder, RESULT_SUFFIX, SubPlan, Unit, limits, names, size, text};
use fanwave_proto::v1;
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::result::Outcome;

use super::environment::SUB_PLAN;
use super::stage::Stage;
use super::{Made, failed, failed_by};

/// Its key among the sources, which no input can have.
const FOLDER_KEY: &str = "\0folder";

impl Stage<'_> {
    pub fn has_sub_plan(&self) -> bool {
        self.spec.may_decompose && self.view().join(SUB_PLAN).symlink_metadata().is_ok()
    }

    pub fn collect_sub_plan(&self) -> Result<Made, Outcome> {
        let mut made = Made::default();
        let parcel = if self.spec.keep_log { &mut made.kept } else { &mut made.sent };
        let (map, sources) = self
            .read_sub_plan(parcel)
            .map_err(|why| failed(Kind::SubPlan, format!("its sub-plan is refused: {why}")))?;
        made.results =
            [Artifact::bytes(parcel.add(map.clone()))].into_iter().chain(sources.values().copied()).collect();
        if let Some(bundle) = self.commit_changes()? {
            // A private writer's changes go no further than its sub-plan's units do.
            made.results.push(capture(&bundle, parcel).map_err(failed_by(Kind::BadOutput))?);
        }
        let folder = sources.contains_key(FOLDER_KEY).then(|| FOLDER_KEY.into());
        made.sub_plan =
            Some(Box::new(v1::SubPlan { map, sources: sources.into_keys().map(Into::into).collect(), folder }));
        Ok(made)
    }

    fn read_sub_plan(&self, parcel: &mut Parcel) -> Result<(String, BTreeMap<Name, Artifact>), String> {
        let (work, mut sources) = (self.view(), BTreeMap::new());
        let (path, is_writer) =
            (work.join(SUB_PLAN), self.spec.worktree.as_ref().is_some_and(|tree| tree.yields_changes));
        let found = path.symlink_metadata().map_err(|error| error.to_string())?;
        let map = if found.is_dir() {
            let (map, folder) = self.lower_folder(&path, is_writer)?;
            sources.insert(FOLDER_KEY.into(), self.capture_source(folder, false, parcel)?);
            map
        } else if found.is_file() && found.len() <= limits::SUB_PLAN_BYTES {
            text::read(&path).map_err(|error| error.to_string())?
        } else {
            return Err(format!("it is not a file of at most {}", size(limits::SUB_PLAN_BYTES)));
        };
        if self.keys().is_some_and(|keys| keys.hide(&map) != map) {
            return Err("it holds a key".into());
        }
        for unit in &SubPlan::check(&map, Age::New, is_writer)?.units {
            for name in unit.sources().filter(|name| !sources.contains_key(&unit.source_key(name))).collect::<Vec<_>>()
            {
                sources.extend(self.source_for(unit, name, parcel)?.map(|artifact| (unit.source_key(name), artifact)));
            }
            if let Some(Items::List(items)) = &unit.settings.items {
                sources.insert(SubPlan::items_key(&unit.id), Artifact::bytes(parcel.add(Items::encode(items))));
            }
        }
        match sources.len() > limits::SUB_PLAN_SOURCES || map.len() as u64 > limits::SUB_PLAN_BYTES {
            true => Err(format!(
                "it is larger than the limits of {} and {} sources",
                size(limits::SUB_PLAN_BYTES),
                limits::SUB_PLAN_SOURCES
            )),
            false => Ok((map, sources)),
        }
    }

    /// Moves the folder to where it will be in the user's plan directory. Returns the map and that path.
    fn lower_folder(&self, written: &Path, is_writer: bool) -> Result<(String, &str), String> {
        let path = self
            .spec
            .outputs
            .first()
            .and_then(|output| output.strip_suffix(RESULT_SUFFIX))
            .ok_or("only a unit of a plan directory can answer with a folder")?;
        let is_foreign = |entry: &walkdir::DirEntry| {
            !(entry.file_type().is_dir()
                || (entry.file_type().is_file() && entry.path().extension().is_some_and(|end| end == "md")))
                || entry.file_name().as_bytes().starts_with(b".")
        };
        if let Some(entry) = walkdir::WalkDir::new(written).into_iter().flatten().find(is_foreign) {
            return Err(format!("a plan folder holds only Markdown files, and it has {:?}", entry.file_name()));
        }
        std::fs::rename(written, self.view().join(path))
            .map_err(|error| format!("it cannot become the folder {path:?}: {error}"))?;
        let folder = PlanFolder::read(self.view(), path)
            .map_err(|error| error.problems.to_string().trim_end().replace('\n', "; "))?;
        if folder.rows.is_empty() {
            return Err("its readme lists no sub-plans".into());
        }
        let given: Vec<Name> = self.inputs.iter().map(|(name, _)| name.as_str().into()).collect();
        Ok((folder.lower_as_sub_plan(path, &given, is_writer).into_text(), path))
    }

    /// A sub-plan's sources are in its parent's folder, as the parent left that. `None` for a model's input that is only words.
    fn source_for(&self, unit: &Unit, name: &str, parcel: &mut Parcel) -> Result<Option<Artifact>, String> {
        let path = names::staged_source(name);
        if self.view().join(&path).symlink_metadata().is_ok() {
            self.capture_source(&path, unit.is_model(), parcel).map(Some)
        } else if unit.is_model() && names::is_description(name) {
            Ok(None)
        } else {
            Err(format!(
                "{} reads {name:?}, which none of its units makes and its parent's folder does not hold",
                unit.id
            ))
        }
    }

    fn capture_source(&self, name: &str, for_model: bool, parcel: &mut Parcel) -> Result<Artifact, String> {
        let about = |error: std::io::Error| format!("{name:?}: {error}");
        let is_dotted =
            |path: &[u8]| path != b"." && path.split(|&byte| byte == b'/').any(|part| part.starts_with(b"."));
        let real = self.boundary().resolve(name.as_bytes()).map_err(about)?;
        if for_model && (is_dotted(name.as_bytes()) || is_dotted(&real)) {
            return Err(format!("{name:?} is a dotfile, which is not sent to a model"));
        }
        let is_shown =
            |within: &[u8], _| !(for_model && is_dotted(within)) && paths::join(&real, within) != SUB_PLAN.as_bytes();
        let listing = Listing::read(self.boundary(), name.as_bytes(), is_shown).map_err(about)?;
        if self.keys().is_some_and(|keys| listing.files().any(|file| keys.are_in_file(&listing.file(file)))) {
            return Err(format!("{name:?} holds a key"));
        }
        listing.notes().into_iter().for_each(|note| self.attempt.remark(note));
        listing.capture(parcel).map_err(about)
    }
}
