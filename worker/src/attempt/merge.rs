//! The merge task: every writer's changes in one tree, and each writer's `check` on that.

use fanwave_blobs::{Digest, capture};

use super::context::Attempt;
use super::deliver::{Collected, Parcels};
use super::inputs::Inputs;
use super::invoker::Step;
use super::stage::{StagedJob, Tree};
use super::{command, model, tree_commands};
use crate::process::{Folders, Launcher};
use crate::task::{Check, FailureKind, Incomplete, InputList, Job, Results, failed, failed_by};
use crate::worktree::Worktree;

/// If the job has a brief, its tree has conflicts and its agent resolves them first.
pub fn merge(staged: &StagedJob<'_>, launcher: &mut dyn Launcher) -> Result<Collected, Incomplete> {
    let attempt = staged.attempt();
    let tree = staged.worktree().ok_or_else(|| failed(FailureKind::CouldNotStart, "the merge has no worktree"))?;
    if staged.job().brief().is_some() && !tree.conflicts().is_empty() {
        let conflicts = tree.conflicts().iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
        let resolved = model::consult(&[staged], launcher).remove(0);
        resolved.map_err(|incomplete| incomplete.map_message(|message| format!("{conflicts}, and {message}")))?;
        command::sweep_if_confined(staged, launcher);
    }
    tree_commands::run(staged, launcher).map_err(|incomplete| as_the_merges(incomplete, ""))?;
    let keys = staged.keys();
    let committed = staged.enclosure().within(staged.folders(), || tree.commit_merge(keys));
    let bundle = committed.map_err(failed_by(FailureKind::Merge))?.map_err(|fault| as_the_merges(fault.into(), ""))?;
    run_checks(staged, tree, launcher)?;
    let mut parcels = Parcels::default();
    let parcel = parcels.choose(attempt.assignment().private.changes);
    let changes = capture(&bundle, parcel).map_err(failed_by(FailureKind::BadOutput))?.digest();
    let results = Results::Made { outputs: Vec::new(), stdout: Some(Digest::empty()), changes: Some(changes) };
    Ok(Collected::new(results, parcels))
}

fn as_the_merges(incomplete: Incomplete, prefix: &str) -> Incomplete {
    match incomplete {
        Incomplete::Failed(failure) if !matches!(failure.kind(), FailureKind::Environment | FailureKind::DiskFull) => {
            failed(FailureKind::Merge, format!("{prefix}{}", failure.message()))
        }
        other => other,
    }
}

fn run_checks(staged: &StagedJob<'_>, tree: &Worktree, launcher: &mut dyn Launcher) -> Result<(), Incomplete> {
    let attempt = staged.attempt();
    let not_started = failed_by(FailureKind::CouldNotStart);
    let checks = attempt.coordinator().list_checks().map_err(&not_started)?;
    let list = attempt.list_inputs(|_| Ok(()))?;
    let no_inputs = InputList::default();
    attempt.with_inputs(&list, |inputs| {
        for (position, check) in checks.iter().enumerate() {
            let own =
                Inputs::new(list.for_checks.get(&check.writer).unwrap_or(&no_inputs), inputs.source(), inputs.memo());
            let folders = staged.folders().for_member(&position.to_string()).map_err(&not_started)?;
            let prefix = format!("on the merged tree, {}: ", check.writer);
            run_check(attempt, check, own, &folders, tree, launcher)
                .map_err(|incomplete| as_the_merges(incomplete, &prefix))?;
        }
        Ok(())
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
