//! A draft: what a model or a writer leaves for its next attempt, and for the run's owner if there is none.
//! It is saved as the task's checkpoint. Repair, review, questions and resolving a merge all go on from one.

mod open;
mod save;

use std::cell::{Ref, RefCell, RefMut};
use std::io;
use std::path::{Path, PathBuf};

use fanwave_plan::RunnerKind;
use serde::{Deserialize, Serialize};

pub use open::OpenDraft;
pub use save::save;

use super::context::Attempt;
use super::inputs::Inputs;
use super::model::Transcript;
use crate::process::Folders;
use crate::system::copy_tree;
use crate::task::{Exchange, Job};

/// What a draft holds besides files.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// Why the work was not accepted. Empty if it was, or was only stopped.
    pub why: String,
    /// What its `check` printed, if that failed.
    pub printed: String,
    /// For a writer's commit.
    pub message: Option<String>,
    pub exchanges: Vec<Exchange>,
    pub transcript: Option<Transcript>,
}

/// The draft that a job goes on from, and its notes as they now stand.
#[derive(Default)]
pub struct Draft {
    earlier: Option<OpenDraft>,
    notes: RefCell<Notes>,
}

impl Draft {
    /// Unpacks what the job's last attempt left, and puts its outputs in `view`.
    pub fn restore(
        attempt: &Attempt<'_>,
        job: Job<'_>,
        inputs: Inputs<'_>,
        folders: &Folders,
        view: &Path,
    ) -> io::Result<Self> {
        let Some(brief) = job.brief().filter(|_| job.leaves_a_draft()) else { return Ok(Self::default()) };
        // A program, like a command, cannot be told that it starts from earlier work.
        let takes_one = attempt.runner().is_some_and(|runner| runner.facts.kind != RunnerKind::Program);
        let archive = inputs.list().checkpoint.filter(|_| takes_one);
        let unpack = |archive| OpenDraft::unpack(archive, inputs.source(), folders.aside("earlier"));
        let earlier = archive.map(unpack).transpose()?;
        let mut notes = earlier.as_ref().map(OpenDraft::notes).transpose()?.unwrap_or_default();
        if let Some(earlier) = &earlier {
            attempt.log("it goes on from what its last attempt left");
            if earlier.outputs().exists() {
                copy_tree(&earlier.outputs(), view)?;
            }
            if let Some(transcript) = &notes.transcript {
                copy_tree(&earlier.transcript(), &transcript.file(folders))?;
            }
        }
        // The lab has only a stand-in for a private unit's error.
        let knows_better = job.assignment.private.details && !notes.why.is_empty();
        if !brief.last_error.is_empty() && !knows_better {
            notes.why = brief.last_error.clone();
        }
        let known = notes.exchanges.clone();
        notes.exchanges.extend(brief.exchanges.iter().filter(|exchange| !known.contains(exchange)).cloned());
        Ok(Self { earlier, notes: RefCell::new(notes) })
    }

    /// The bundle with the changes that the last attempt made.
    pub fn changes(&self) -> Option<PathBuf> {
        self.earlier.as_ref()?.changes()
    }

    /// Whether the job starts with files of its last attempt's.
    pub fn has_files(&self) -> bool {
        self.changes().is_some() || self.earlier.as_ref().is_some_and(|earlier| earlier.outputs().exists())
    }

    pub fn notes(&self) -> Ref<'_, Notes> {
        self.notes.borrow()
    }

    pub fn notes_mut(&self) -> RefMut<'_, Notes> {
        self.notes.borrow_mut()
    }
}
