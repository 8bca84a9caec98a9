//! One attempt at a task, as the coordinator has assigned it.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use fanwave_plan::environment::Method;
use fanwave_plan::{Name, Resources};

use super::brief::Brief;
use super::input::Input;
use super::item_source::ItemSource;

pub struct Assignment {
    pub attempt: u64,
    pub run: u64,
    pub unit: String,
    /// 1 for a task's first attempt.
    pub number: u32,
    /// The indices of a batch's items. Empty for any other task.
    pub batch: Range<usize>,
    pub booking: Booking,
    /// Absent if there are so many that the coordinator must be asked for them.
    pub inputs: Option<Vec<Input>>,
    /// Small blobs among the inputs.
    pub inline: Vec<Bytes>,
    pub private: Private,
    /// Its large outputs may stay here when it reports.
    pub may_keep: bool,
    pub work: Work,
}

pub enum Work {
    Command {
        procedure: Procedure,
        run: Vec<String>,
        may_decompose: bool,
    },
    Model {
        procedure: Procedure,
        brief: Brief,
        may_decompose: bool,
    },
    /// A model decides the unit's `verify`. The procedure has at most a worktree.
    Judge {
        procedure: Procedure,
        brief: Brief,
    },
    /// Checks what the unit's sub-plan has made. `join_stdout` is a command, or empty.
    Finish {
        procedure: Procedure,
        join_stdout: Vec<String>,
    },
    /// The procedure has a worktree, and no commands. With a brief, an agent resolves the conflicts.
    Merge {
        procedure: Procedure,
        brief: Option<Brief>,
    },
    List {
        /// Absent if the items are among the inputs.
        source: Option<ItemSource>,
        tells_repeats_apart: bool,
    },
    Join(Join),
}

pub struct Join {
    pub outputs: Vec<String>,
    /// Only this many of the items were to be done.
    pub item_limit: Option<usize>,
    /// Present for a streamed unit.
    pub stream: Option<ItemSource>,
}

impl Work {
    /// Whether the coordinator books nothing for it, and so may send any number at once.
    pub fn is_unbooked(&self) -> bool {
        match self {
            Self::List { .. } | Self::Join(_) => true,
            Self::Finish { procedure, .. } => procedure.check.is_empty(),
            Self::Command { .. } | Self::Model { .. } | Self::Judge { .. } | Self::Merge { .. } => false,
        }
    }

    pub fn brief(&self) -> Option<&Brief> {
        match self {
            Self::Model { brief, .. } | Self::Judge { brief, .. } => Some(brief),
            Self::Merge { brief, .. } => brief.as_ref(),
            _ => None,
        }
    }
}

/// What a unit has around its command or its model.
#[derive(Default)]
pub struct Procedure {
    /// Like the next two, a program and its arguments with their placeholders, or empty.
    pub setup: Vec<String>,
    pub check: Vec<String>,
    pub cleanup: Vec<String>,
    pub env: HashMap<String, String>,
    pub timeout: Option<Duration>,
    /// `.` stands for the files that the task creates or changes.
    pub outputs: Vec<String>,
    /// For each output that has one, its JSON Schema.
    pub schemas: HashMap<String, String>,
    /// Its standard output is a result, and not only part of the log.
    pub keeps_stdout: bool,
    /// In a sub-plan, the id that its own map gives the unit.
    pub own_name: Option<String>,
    pub item_source: Option<ItemSource>,
    /// Whether the unit takes several items to a process.
    pub is_batched: bool,
    /// For a whole task that lists its own items: how many go to each process, one after another.
    pub items_in_turn: Option<usize>,
    /// For such a task: it does only this many.
    pub item_limit: Option<usize>,
    /// Its items are JSON objects.
    pub has_rows: bool,
    /// Its result may be reused at another position, so it is not told its own.
    pub hides_index: bool,
    /// The folder that is saved for its next attempt.
    pub checkpoint: Option<Name>,
    pub worktree: Option<WorktreeSpec>,
    pub environment: Option<Recipe>,
    /// Its commands may be a model's work.
    pub is_confined: bool,
    /// The paths on this machine that it writes.
    pub in_place: Vec<String>,
}

/// How a unit's environment is made.
pub struct Recipe {
    /// Stands for the method and the content of its files.
    pub id: u64,
    pub method: Method,
}

impl Procedure {
    pub fn is_writer(&self) -> bool {
        self.worktree.as_ref().is_some_and(|tree| tree.may_change.is_some())
    }

    /// The file that the unit's items are the lines or rows of.
    pub fn list_file(&self) -> Option<Name> {
        self.item_source.as_ref()?.list_file()
    }
}

/// The `check` of one of a merge's writers.
pub struct Check {
    pub writer: String,
    pub procedure: Procedure,
}

#[derive(Clone)]
pub struct WorktreeSpec {
    /// The commit to start from.
    pub base: String,
    /// The commit that the submitter has.
    pub head: String,
    /// For a writer, the paths that it may change.
    pub may_change: Option<Vec<String>>,
    /// Runs at the root before the unit's own commands. Empty if there is none.
    pub setup: Vec<String>,
    pub regenerated: Vec<Regenerated>,
}

/// A file that writers share, and the command that makes it anew after a merge.
#[derive(Clone)]
pub struct Regenerated {
    pub path: String,
    pub command: Vec<String>,
}

/// What stays with the submitter. Nothing does by default.
#[derive(Default)]
pub struct Private {
    /// The log, any message that could quote a file, and all that a sub-plan is sent with.
    pub details: bool,
    pub outputs: HashSet<String>,
    pub stdout: bool,
    pub changes: bool,
    /// The list of items, and their marks.
    pub items: bool,
    pub failed_items: bool,
}

#[derive(Clone, Default)]
pub struct Booking {
    pub resources: Resources,
    pub gpus: Vec<GpuBooking>,
    pub runner: Option<String>,
    /// The warm process that serves the attempt.
    pub process: Option<u64>,
}

#[derive(Clone)]
pub struct GpuBooking {
    pub id: String,
    /// Absent for the whole device.
    pub share_bytes: Option<u64>,
}
