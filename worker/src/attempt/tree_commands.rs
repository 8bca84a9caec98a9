//! The commands of the map's `worktree`, which make a job's tree ready for work.

use super::command;
use super::stage::StagedJob;
use crate::process::Launcher;
use crate::task::Incomplete;

/// Shared files come first, as a `setup` may install from one.
pub fn run(staged: &StagedJob<'_>, launcher: &mut dyn Launcher) -> Result<(), Incomplete> {
    let Some((tree, spec)) = staged.worktree().zip(staged.procedure().worktree.as_ref()) else { return Ok(()) };
    let regenerating = tree.stale().iter().map(|file| (format!("regenerating {}", file.path), &file.command));
    for (purpose, words) in regenerating.chain([("preparing the worktree".into(), &spec.setup)]) {
        if !words.is_empty() {
            staged.attempt().log(&purpose);
            staged.attempt().note_check_begins();
            let ran = command::run_as_setup(staged, words, launcher);
            ran.map_err(|incomplete| incomplete.map_message(|message| format!("{purpose}: {message}")))?;
        }
    }
    Ok(())
}
