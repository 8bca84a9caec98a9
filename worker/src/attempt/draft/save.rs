//! Saving a job's draft at its end.

use std::io;
use std::path::{Path, PathBuf};

use super::{Notes, OpenDraft};
use crate::attempt::collect::{commit_message, files_in};
use crate::attempt::stage::StagedJob;
use crate::attempt::{checkpoint, command, model};
use crate::process::Launcher;
use crate::runners::Keys;
use crate::system::copy_tree;
use crate::task::{FailureKind, Incomplete, shorten};

/// How much of a check's output the next attempt is shown.
const PRINTED_BYTES: usize = 12 << 10;

/// `incomplete` is absent if the job has its results.
pub fn save(staged: &StagedJob<'_>, incomplete: Option<&Incomplete>, launcher: &mut dyn Launcher) {
    let job = staged.job();
    let is_wanted = incomplete.is_some() || job.brief().is_some_and(|brief| brief.may_be_sent_back);
    if !job.leaves_a_draft() || !is_wanted || !staged.has_begun() {
        return;
    }
    command::sweep_if_confined(staged, launcher);
    model::export_transcript(staged, launcher);
    let attempt = staged.attempt();
    let saved = gather(staged, notes_after(staged, incomplete))
        .and_then(|archive| archive.map_or(Ok(()), |archive| checkpoint::save_at_end(attempt, &archive)));
    if let Err(error) = saved {
        attempt.note(&format!("its work was not kept for a further attempt: {error}"));
    }
}

/// What says nothing about the work leaves the earlier feedback standing.
fn notes_after(staged: &StagedJob<'_>, incomplete: Option<&Incomplete>) -> Notes {
    let notes = staged.draft().notes().clone();
    let failure = match incomplete {
        None => return Notes { why: String::new(), printed: String::new(), ..notes },
        Some(Incomplete::Failed(failure)) => failure,
        Some(_) => return notes,
    };
    let printed = shorten(staged.attempt().printed_by_check(), PRINTED_BYTES);
    match failure.kind() {
        FailureKind::Budget | FailureKind::Model | FailureKind::Question => notes,

        FailureKind::Check | FailureKind::Merge => Notes { why: failure.message().into(), printed, ..notes },
        _ => Notes { why: failure.message().into(), printed: String::new(), ..notes },
    }
}

/// Returns the archive, unless there is nothing to go on from.
fn gather(staged: &StagedJob<'_>, mut notes: Notes) -> io::Result<Option<PathBuf>> {
    let (job, folders, view) = (staged.job(), staged.folders(), staged.view());
    let draft = OpenDraft::create(folders.aside("draft"))?;
    let keys = staged.attempt().site().keys();
    let tree = staged.worktree().filter(|_| job.procedure.is_writer() || job.is_merge());
    let message = if tree.is_some() { commit_message(staged)? } else { String::new() };
    notes.message = tree.map(|_| keys.hide(&message));
    notes.why = keys.hide(&notes.why);
    let transcript = notes.transcript.as_ref().map(|transcript| transcript.file(folders));
    let outputs = &job.procedure.outputs;
    let copy = || {
        if let Some(bundle) =
            tree.map(|tree| tree.commit_draft(&message, Some(keys))).transpose().map_err(io::Error::other)?.flatten()
        {
            std::fs::copy(bundle, draft.place_of_changes())?;
        }
        outputs.iter().try_for_each(|output| copy_output(view, output, &draft.outputs(), keys))?;
        if let Some(file) = transcript.filter(|file| file.is_file() && !file.is_symlink()) {
            std::fs::write(draft.transcript(), keys.blot_out(std::fs::read(file)?))?;
        }
        io::Result::Ok(())
    };
    staged.enclosure().within(folders, copy)??;
    notes.transcript = notes.transcript.filter(|_| draft.transcript().exists());
    if draft.changes().is_none() && !draft.outputs().exists() && notes.transcript.is_none() {
        return Ok(None);
    }
    draft.write_notes(&notes)?;
    draft.pack(job.assignment.run).map(Some)
}

/// Only its files are kept, and none that holds a key.
fn copy_output(view: &Path, output: &str, to: &Path, keys: &Keys) -> io::Result<()> {
    let path = view.join(output);
    if path.ancestors().take_while(|folder| *folder != view).any(Path::is_symlink) {
        return Ok(());
    }
    for file in files_in(&path).filter(|file| !keys.are_in_file(file)) {
        copy_tree(&file, &to.join(file.strip_prefix(view).map_err(io::Error::other)?))?;
    }
    Ok(())
}
