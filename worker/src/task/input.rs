//! What a task is given.

use std::collections::HashMap;
use std::ops::Range;

use fanwave_blobs::{Artifact, Digest};
use fanwave_plan::Name;
use fanwave_proto::Arrived;

#[derive(Clone)]
pub enum Input {
    File(InputFile),
    /// What the environment's build reads.
    ForEnvironment(InputFile),
    /// All of the unit's items, each followed by a NUL.
    Items(Digest),
    /// Of a dependency.
    FailedItems(Digest),
    Batch(Batch),
    Arrived(Arrived),
    Checkpoint(Digest),
    /// A folder with the repository's objects.
    Repository(Artifact),
    Changes(Changes),
    /// For a merge: an input of one writer's check.
    ForCheck {
        writer: String,
        input: Box<Input>,
    },
}

/// A file or folder that goes into the task's folder.
#[derive(Clone)]
pub struct InputFile {
    /// A relative path that stays inside that folder.
    pub name: Name,
    pub artifact: Artifact,
    /// The part of a folder that is meant. Empty for all of it.
    pub within: Name,
    /// The unit's author named it, so every task gets all of it but the other tasks' items.
    pub is_declared: bool,
    pub role: Role,
}

impl InputFile {
    /// Whether it is there only because the unit's items are the lines of `list_file`.
    pub fn is_only_the_list(&self, list_file: Option<&str>) -> bool {
        self.role == Role::Read && !self.is_declared && list_file == Some(&self.name)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The task reads it.
    Read,
    /// It is an output of the unit, which the task checks or judges.
    ToCheck,
}

/// What one of a unit's batches made, for its join.
#[derive(Clone)]
pub struct Batch {
    pub items: Range<usize>,
    pub outputs: Vec<Artifact>,
    pub stdout: Digest,
}

/// A writer's commits, to be merged in.
#[derive(Clone)]
pub struct Changes {
    pub writer: String,
    pub bundle: Digest,
}

/// A task's inputs, sorted by kind.
#[derive(Default)]
pub struct InputList {
    pub files: Vec<InputFile>,
    pub for_environment: Vec<InputFile>,
    pub items: Option<Digest>,
    pub failed_items: Vec<Digest>,
    /// For a streamed unit, in the order of its items.
    pub arrived: Vec<Arrived>,
    pub checkpoint: Option<Digest>,
    pub repository: Option<Artifact>,
    pub changes: Vec<Changes>,
    /// For a merge, by the writer.
    pub for_checks: HashMap<String, InputList>,
}

impl InputList {
    /// Hands a batch back, as a join may have too many of them to hold.
    pub fn add(&mut self, input: Input) -> Option<Batch> {
        match input {
            Input::File(file) => self.files.push(file),
            Input::ForEnvironment(file) => self.for_environment.push(file),
            Input::Items(list) => self.items = Some(list),
            Input::FailedItems(list) => self.failed_items.push(list),
            Input::Batch(batch) => return Some(batch),
            Input::Arrived(part) => self.arrived.push(part),
            Input::Checkpoint(archive) => self.checkpoint = Some(archive),
            Input::Repository(objects) => self.repository = Some(objects),
            Input::Changes(changes) => self.changes.push(changes),
            Input::ForCheck { writer, input } => return self.for_checks.entry(writer).or_default().add(*input),
        }
        None
    }
}
