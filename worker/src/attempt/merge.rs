//! The merge task: every writer's changes in one tree, and each writer's `check` on that.

use fanwave_blobs::{Digest, capture};

use super::command;
use super::context::Attempt;
use super::deliver::{Collected, Parcels};
use super::inputs::Inputs;
use super::invoker::Step;
use super::stage::{CheckedOut, StagedJob, Tree};
use crate::process::{Folders, Launcher};
use crate::task::{Check, FailureKind, Incomplete, InputList, Job, Results, WorktreeSpec, failed, failed_by};
use crate::worktree::Worktree;

pub fn merge(
    attempt: &Attempt<'_>,
    spec: &WorktreeSpec,
    folders: &Folders,
    launcher: &mut dyn Launcher,
) -> Result<Collected, Incomplete> {
    let list = attempt.list_inputs(|_| Ok(()))?;
    attempt.with_inputs(&list, |inputs| {
        let merged = CheckedOut::new(attempt, spec, inputs, folders)?;
        let bundle = merged.worktree().bundle().map_err(failed_by(FailureKind::Merge))?;
        let checks = attempt.coordinator().list_checks().map_err(failed_by(FailureKind::CouldNotStart))?;
        let no_inputs = InputList::default();
        for (position, check) in checks.iter().enumerate() {
            let own =
                Inputs::new(list.for_checks.get(&check.writer).unwrap_or(&no_inputs), inputs.source(), inputs.memo());
            let folders = folders.for_member(&position.to_string()).map_err(failed_by(FailureKind::CouldNotStart))?;
            run_check(attempt, check, own, &folders, merged.worktree(), launcher).map_err(
                |incomplete| match incomplete {
                    Incomplete::Failed(failure) if failure.kind() != FailureKind::Environment => failed(
                        FailureKind::Merge,
                        format!("on the merged tree, {}: {}", check.writer, failure.message()),
                    ),
                    other => other,
                },
            )?;
        }
        merged.release(attempt, launcher);
        let mut parcels = Parcels::default();
        let parcel = parcels.choose(attempt.assignment().private.changes);
        let changes = capture(&bundle, parcel).map_err(failed_by(FailureKind::BadOutput))?.digest();
        let results = Results::Made { outputs: Vec::new(), stdout: Some(Digest::empty()), changes: Some(changes) };
        Ok(Collected::new(results, parcels))
    })
}

fn run_check(
    attempt: &Attempt<'_>,
    check: &Check,
    inputs: Inputs<'_>,
    folders: &Folders,
    tree: &Worktree,
    launcher: &mut dyn Launcher,
) -> Result<(), Incomplete> {
    attempt.log(format_args!("the check of {}", check.writer));
    let job = Job::check_only(attempt.assignment(), &check.writer, &check.procedure);
    let staged = StagedJob::new(attempt, job, inputs, folders, launcher, Tree::Merged(tree))?;
    let checked =
        [Step::Setup, Step::Check].into_iter().try_for_each(|step| command::run_step(&staged, step, launcher));
    command::clean_up(&staged, launcher);
    checked.map_err(|incomplete| staged.enclosure().explain(attempt, incomplete))
}
