//! From what a task left in its folder to its results: outputs, schemas, changes and `check`.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use fanwave_blobs::{Boundary, Kind as FileKind, Listing, Manifest, capture, paths};
use fanwave_plan::{Schema, names, text};
use fanwave_proto::v1;
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::result::Outcome;

use super::environment::Step;
use super::stage::Stage;
pub(super) use super::stdout::Stdout;
use super::{Made, failed, failed_by, merge};
use crate::process::Launcher;

/// Python fills it beside any module that it imports, differently in each task.
const PYTHONS_CACHE: &[u8] = b"__pycache__";

/// Every regular file at or under `path`. No link is followed.
pub(super) fn files_in(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = walkdir::WalkDir::new(path).follow_root_links(false).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path)
}

impl Made {
    /// Adds a file of fanwave's own.
    pub(super) fn add_file(&mut self, spec: &v1::Assignment, path: &Path) -> Result<(), Outcome> {
        let artifact = capture(path, self.parcel(spec)).map_err(failed_by(Kind::BadOutput))?;
        self.results.push(artifact);
        Ok(())
    }
}

impl Stage<'_> {
    pub fn collect(&self, stdout: Stdout, launcher: &mut Launcher) -> Result<Made, Outcome> {
        let spec = self.spec;
        spec.outputs.iter().try_for_each(|output| self.require(output))?;
        // Before `check`, so that what that leaves in the tree is not the writer's change.
        let changes = self.commit_changes()?;
        if !spec.check.is_empty() || !spec.schemas.is_empty() {
            self.show_stdout(&stdout).map_err(failed_by(Kind::Check))?;
            let checked = spec.schemas.iter().try_for_each(|(output, schema)| self.check_schema(output, schema));
            let checked = checked.and_then(|()| self.run_step(Step::Check, launcher, &mut Stdout::Logged));
            self.attempt.passed(|phases| &mut phases.verified);
            checked?;
        }
        let mut made = self.capture_outputs()?;
        let stdout = stdout.capture(made.parcel(spec)).map_err(failed_by(Kind::BadOutput))?;
        made.results.extend(stdout);
        changes.iter().try_for_each(|bundle| made.add_file(spec, bundle))?;
        Ok(made)
    }

    /// The attempt's folder, outside which nothing is collected.
    pub fn boundary(&self) -> Boundary<'_> {
        Boundary::new(self.view()).known_as(&self.folders.work)
    }

    fn capture_outputs(&self) -> Result<Made, Outcome> {
        let (mut made, mut wrote_a_file) = (Made::default(), false);
        let has_items = !self.environment.items().is_empty();
        for output in &self.spec.outputs {
            let about = |error: io::Error| {
                failed_by(Kind::BadOutput)(io::Error::new(error.kind(), format!("its output {output:?}: {error}")))
            };
            let listing = self.list(output).map_err(about)?;
            if has_items && *listing.kind() != FileKind::Folder {
                let message = format!("it replaced the folder {output:?} with a file; write each item's files into it");
                return Err(failed(Kind::BadOutput, message));
            }
            wrote_a_file |=
                output == names::WHOLE_FOLDER || listing.found().iter().any(|found| found.kind != FileKind::Folder);
            listing.notes().into_iter().for_each(|note| self.attempt.remark(note));
            let parcel = made.parcel(self.spec);
            let artifact = match output.as_str() {
                // The folder itself stands for the user's own, whose time is not the task's to set.
                names::WHOLE_FOLDER => {
                    listing.manifest(parcel).map(|all| Manifest { stamp: None, ..all }.store(parcel))
                }
                _ => listing.capture(parcel),
            };
            made.results.push(artifact.map_err(about)?);
        }
        self.note_deleted_companions();
        match self.spec.outputs.first() {
            Some(first) if has_items && !wrote_a_file => {
                Err(failed(Kind::MissingOutput, format!("it wrote no file into {first:?}")))
            }
            _ => Ok(made),
        }
    }

    /// The user's own stays, and may not fit the changed item, as a database's journal would not.
    fn note_deleted_companions(&self) {
        for path in self.companions.iter().filter(|path| paths::under(self.view(), path).symlink_metadata().is_err()) {
            let ending = String::from_utf8_lossy(&path[paths::without_extension(path).len()..]);
            self.attempt.remark(format!(
                "it deleted the *{ending} beside its item; yours stays, so remove it if it is out of date"
            ));
        }
    }

    /// Of the output `.`, and of a folder that items' files are merged into, only what the task created or changed.
    fn list(&self, output: &str) -> io::Result<Listing> {
        let (originals, name) = (&self.originals, if output == names::WHOLE_FOLDER { b"" } else { output.as_bytes() });
        let file_at = |path: &[u8]| paths::under(self.view(), path);
        if originals.is_empty() || (self.environment.items().is_empty() && !name.is_empty()) {
            if !file_at(name).is_dir() && originals.is_as_given(name, &file_at(name), false) {
                self.attempt.remark(format!("its output {output:?} came with an input, and was left as it was"));
            }
            return Listing::read(self.boundary(), name, |_, _| true);
        }
        // A file in a folder that was renamed is as untouched as before, and is in another's place.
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
            // What an overlay has not written, it has not changed, so a large input need not be walked.
            let is_written = || paths::under(&self.folders.work, &path).symlink_metadata().is_ok();
            !self.is_overlay() || has_moved || is_written() || !originals.has_its_time(&path, &file_at(&path))
        };
        let mut listing = Listing::read(self.boundary(), name, may_have_changed)?;
        listing.retain(|found| {
            let path = paths::join(name, &found.path);
            !originals.is_as_given(&path, &file_at(&path), moved_folders.contains(paths::split(&path).0))
        });
        Ok(listing)
    }

    /// A writer's bundle.
    pub fn commit_changes(&self) -> Result<Option<PathBuf>, Outcome> {
        let writes = self.worktree.as_ref().zip(self.spec.worktree.as_ref()).filter(|(_, tree)| tree.yields_changes);
        writes
            .map(|(tree, may)| tree.commit(&self.spec.unit, &may.paths, self.keys()))
            .transpose()
            .map_err(merge::failure)
    }

    /// Where an output is. One that is a link to elsewhere in the attempt's folder is what it leads to.
    fn real_path(&self, output: &str) -> io::Result<PathBuf> {
        Ok(paths::under(self.view(), &self.boundary().resolve(output.as_bytes())?))
    }

    fn require(&self, output: &str) -> Result<(), Outcome> {
        if self.view().join(output).symlink_metadata().is_err() {
            let place = if self.worktree.is_some() { " under $FANWAVE_IO" } else { "" };
            return Err(failed(Kind::MissingOutput, format!("it did not write its output {output:?}{place}")));
        }
        let Some(keys) = self.keys() else { return Ok(()) };
        if files_in(&self.real_path(output).map_err(failed_by(Kind::BadOutput))?).any(|file| keys.are_in_file(&file)) {
            return Err(failed(Kind::BadOutput, format!("its output {output:?} holds a key, and is not kept")));
        }
        Ok(())
    }

    /// The keys that a model might have written down.
    pub fn keys(&self) -> Option<&crate::runners::Keys> {
        self.spec.brief.as_ref().map(|_| &self.attempt.site.runners.keys)
    }

    /// The schema of a folder is for each file in it.
    fn check_schema(&self, output: &str, schema: &str) -> Result<(), Outcome> {
        let schema =
            serde_json::from_str(schema).map_err(|error| error.to_string()).and_then(|schema| Schema::new(&schema));
        let schema = schema.map_err(|why| failed(Kind::Schema, why))?;
        let path = self.real_path(output).map_err(failed_by(Kind::Schema))?;
        if path.is_symlink() {
            return Err(failed(Kind::Schema, format!("{output:?} is a link that leads out of the unit's folder")));
        }
        files_in(&path).try_for_each(|file| {
            let read = text::read(&file).map_err(|error| error.to_string());
            let value =
                read.and_then(|text| serde_json::from_str(&text).map_err(|error| format!("it is not JSON: {error}")));
            let name = file.strip_prefix(self.view()).unwrap_or(&file);
            value
                .and_then(|value| schema.check(&value))
                .map_err(|why| failed(Kind::Schema, format!("{name:?} breaks its schema: {why}")))
        })
    }

    /// Lets `check` read an implicit output under its name, as it can a declared one.
    fn show_stdout(&self, stdout: &Stdout) -> io::Result<()> {
        let name = if self.spec.own_name.is_empty() { &self.spec.unit } else { &self.spec.own_name };
        let path = self.view().join(&*names::staged(name));
        if !self.spec.outputs.is_empty() || path.is_dir() && !path.is_symlink() {
            return Ok(());
        }
        crate::remove_tree(&path).and_then(|()| stdout.copy_to(&path))
    }
}
