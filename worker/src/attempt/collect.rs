//! From what a task left in its folder to its results: outputs, schemas, changes and `check`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fanwave_blobs::{Artifact, Capture, Digest, Manifest, Node, Source, at, capture};
use fanwave_plan::{Schema, names, text};
use fanwave_proto::v1;
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::result::Outcome;

use super::environment::Step;
use super::stage::Stage;
use super::{Made, failed, failed_by, merge};
use crate::process::{Capped, Folders, Launcher};

/// A standard output that no unit reads keeps this much of its start, and of its end.
const UNREAD_STDOUT_KEEPS: usize = 8 << 20;

/// Where `run`'s standard output goes, besides the log.
pub(super) enum Stdout {
    Logged,
    Capped(Capped),
    Small(Vec<u8>, PathBuf),
    Large(File, PathBuf),
    Failed(io::Error),
}

impl Stdout {
    pub fn of(spec: &v1::Assignment, folders: &Folders) -> Self {
        match spec.stdout() {
            v1::Stdout::Logged => Self::Logged,
            v1::Stdout::Capped => Self::Capped(Capped::new(UNREAD_STDOUT_KEEPS)),
            v1::Stdout::Whole => Self::Small(Vec::new(), folders.aside("stdout")),
        }
    }

    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Logged | Self::Failed(_) => {}
            Self::Capped(capped) => capped.push(bytes),
            Self::Small(held, _) if (held.len() + bytes.len()) as u64 <= Digest::SMALL_BYTES => held.extend(bytes),
            Self::Small(held, path) => {
                let mut file = File::create(&path)?;
                file.write_all(&[held, bytes].concat())?;
                *self = Self::Large(file, std::mem::take(path));
            }
            Self::Large(file, _) => file.write_all(bytes)?,
        }
        Ok(())
    }
}

/// Every file at or under `path`.
pub(super) fn files_in(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = walkdir::WalkDir::new(path).sort_by_file_name().into_iter().flatten();
    entries.map(walkdir::DirEntry::into_path).filter(|path| path.is_file())
}

impl Made {
    pub(super) fn add_path(&mut self, spec: &v1::Assignment, path: &Path, boundary: &Path) -> Result<(), Outcome> {
        let artifact =
            capture(path, Capture::within(boundary), self.parcel(spec)).map_err(failed_by(Kind::BadOutput))?;
        self.results.push(artifact);
        Ok(())
    }
}

impl Stage<'_> {
    pub fn collect(&self, stdout: Stdout, launcher: &mut Launcher) -> Result<Made, Outcome> {
        let (spec, work) = (self.spec, &self.folders.work);
        self.require_outputs()?;
        // Before `check`, so that what that leaves in the tree is not the writer's change.
        let changes = self.commit_changes()?;
        if !spec.check.is_empty() || !spec.schemas.is_empty() {
            self.show_stdout(&stdout).map_err(failed_by(Kind::Check))?;
            let checked = spec.schemas.iter().try_for_each(|(output, schema)| self.check_schema(output, schema));
            let checked = checked.and_then(|()| self.run_step(Step::Check, launcher, &mut Stdout::Logged));
            self.attempt.passed(|phases| &mut phases.verified);
            checked?;
        }
        let mut made = Made::default();
        spec.outputs.iter().try_for_each(|output| made.add_path(spec, &work.join(output), work))?;
        if !self.environment.items().is_empty() && !spec.outputs.is_empty() {
            require_files(&spec.outputs, &made)?;
        }
        match &stdout {
            Stdout::Capped(capped) => made.add_bytes(spec, capped.since(0)),
            Stdout::Small(bytes, _) => made.add_bytes(spec, bytes.clone()),
            Stdout::Large(_, path) => made.add_path(spec, path, path)?,
            Stdout::Logged | Stdout::Failed(_) => {}
        }
        changes.iter().try_for_each(|bundle| made.add_path(spec, bundle, bundle))?;
        Ok(made)
    }

    /// A writer's bundle.
    pub fn commit_changes(&self) -> Result<Option<PathBuf>, Outcome> {
        let writes = self.worktree.as_ref().zip(self.spec.worktree.as_ref()).filter(|(_, tree)| tree.yields_changes);
        writes
            .map(|(tree, may)| tree.commit(&self.spec.unit, &may.paths, self.keys()))
            .transpose()
            .map_err(merge::failure)
    }

    fn require_outputs(&self) -> Result<(), Outcome> {
        for output in &self.spec.outputs {
            let path = self.folders.work.join(output);
            if !path.exists() {
                let place = if self.worktree.is_some() { " under $FANWAVE_IO" } else { "" };
                return Err(failed(Kind::MissingOutput, format!("it did not write its output {output:?}{place}")));
            } else if self.keys().is_some_and(|keys| files_in(&path).any(|file| keys.are_in_file(&file))) {
                return Err(failed(Kind::BadOutput, format!("its output {output:?} holds a key, and is not kept")));
            }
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
        files_in(&self.folders.work.join(output)).try_for_each(|file| {
            let read = text::read(&file).map_err(|error| error.to_string());
            let value =
                read.and_then(|text| serde_json::from_str(&text).map_err(|error| format!("it is not JSON: {error}")));
            let name = file.strip_prefix(&self.folders.work).unwrap_or(&file);
            value
                .and_then(|value| schema.check(&value))
                .map_err(|why| failed(Kind::Schema, format!("{name:?} breaks its schema: {why}")))
        })
    }

    /// Lets `check` read an implicit output under its name, as it can a declared one.
    fn show_stdout(&self, stdout: &Stdout) -> io::Result<()> {
        let path = self.folders.work.join(&*names::staged(if self.spec.own_name.is_empty() {
            &self.spec.unit
        } else {
            &self.spec.own_name
        }));
        match stdout {
            _ if !self.spec.outputs.is_empty() || path.symlink_metadata().is_ok() => Ok(()),
            Stdout::Capped(capped) => fs::write(&path, capped.since(0)),
            Stdout::Small(bytes, _) => fs::write(&path, bytes),
            Stdout::Large(_, file) => fs::copy(file, &path).map(drop),
            Stdout::Logged | Stdout::Failed(_) => Ok(()),
        }
        .map_err(at(&path))
    }
}

/// The outputs of a task with items are folders, and it must put something in at least one.
fn require_files(outputs: &[String], made: &Made) -> Result<(), Outcome> {
    let mut wrote = false;
    for (name, artifact) in outputs.iter().zip(&made.results) {
        let Artifact::Folder(digest) = *artifact else {
            return Err(failed(
                Kind::BadOutput,
                format!("it replaced the folder {name:?} with a file; write each item's files into it"),
            ));
        };
        let bytes = made.sent.bytes(digest).or_else(|_| made.kept.bytes(digest));
        let manifest = bytes.and_then(|bytes| Manifest::decode(&bytes)).map_err(failed_by(Kind::BadOutput))?;
        wrote |= manifest.entries.iter().any(|entry| entry.node != Node::Folder);
    }
    wrote.then_some(()).ok_or_else(|| failed(Kind::MissingOutput, format!("it wrote no file into {:?}", outputs[0])))
}
