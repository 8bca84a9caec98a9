//! Taking an attempt, or a group that shares one process, through its stages.

use super::context::Attempt;
use super::deliver::{Collected, Delivered, conclude, deliver};
use super::invoker::Step;
use super::keep::Outputs;
use super::stage::{StagedJob, Tree};
use super::stdout::Stdout;
use super::{collect, command, draft, items, join, merge, model, sub_plan, tree_commands, warm};
use crate::process::{Folders, Launcher, Workspace};
use crate::task::{FailureKind, Incomplete, Job, Phase, Report, Work, failed, failed_by};

type Ended = Result<Delivered, Incomplete>;

/// Runs attempts that share one process, or usually just one attempt. Reports each before it tidies up.
pub fn run_together(attempts: &[Attempt<'_>], mut report: impl FnMut(Report)) {
    let first = &attempts[0];
    let workspaces = first.site().workspaces();
    let mut workspace =
        workspaces.take(first.assignment().booking.process).map_err(failed_by(FailureKind::CouldNotStart));
    let ended = match (workspace.as_mut().map(Workspace::parts), attempts) {
        (Err(incomplete), _) => attempts.iter().map(|_| Err(incomplete.clone())).collect(),
        (Ok((folders, launcher)), [only]) => vec![run_alone(only, folders, launcher)],
        (Ok((folders, launcher)), group) => run_group(group, folders, launcher),
    };
    // The first attempt holds the group's part of the budget, so it is reported last.
    for (position, (attempt, ended)) in attempts.iter().zip(ended).enumerate().rev() {
        warm::give_up_seat(attempt);
        let spent = attempt.assignment().work.brief().map(|_| first.spent().share(position, attempts.len()));
        report(Report { spent, ..conclude(attempt, ended) });
    }
    if let Ok(workspace) = workspace {
        workspaces.give_back(workspace);
    }
}

fn run_alone(attempt: &Attempt<'_>, folders: &Folders, launcher: &mut dyn Launcher) -> Ended {
    let collected = match &attempt.assignment().work {
        Work::List { source, tells_repeats_apart } => {
            items::list(attempt, source.as_ref(), *tells_repeats_apart, folders)?
        }
        Work::Join(work) => join::join(attempt, work, folders)?,
        Work::Merge { .. } => {
            let staged = stage(attempt, folders, launcher)?;
            let merged = merge::merge(&staged, launcher);
            return wind_up(staged, merged, launcher);
        }
        Work::Command { .. } | Work::Model { .. } | Work::Judge { .. } | Work::Finish { .. } => {
            let staged = stage(attempt, folders, launcher)?;
            let ran = match staged.checkpoint() {
                Some(checkpoint) => checkpoint.saving_during(|| execute(&staged, launcher)),
                None => execute(&staged, launcher),
            };
            return finish(staged, ran, launcher);
        }
    };
    deliver(attempt, collected, None)
}

fn stage<'a>(
    attempt: &'a Attempt<'a>,
    folders: &'a Folders,
    launcher: &mut dyn Launcher,
) -> Result<StagedJob<'a>, Incomplete> {
    let job = Job::of(attempt.assignment());
    let job = job.ok_or_else(|| failed(FailureKind::CouldNotStart, "this kind of task cannot be in a group"))?;
    warm::await_room(attempt)?;
    let list = attempt.list_inputs(|_| Ok(()))?;
    attempt.with_inputs(&list, |inputs| StagedJob::new(attempt, job, inputs, folders, launcher, Tree::Own))
}

fn execute(staged: &StagedJob<'_>, launcher: &mut dyn Launcher) -> Result<Stdout, Incomplete> {
    if staged.job().is_warm_task() {
        return warm::serve(staged);
    }
    if staged.job().brief().is_none() {
        set_up(staged, launcher)?;
        staged.begin();
        return command::run_main(staged, launcher);
    }
    if staged.job().resolves_conflicts() && staged.worktree().is_some_and(|tree| !tree.conflicts().is_empty()) {
        // A manifest with the markers of a conflict in it would fail the setup.
        model::consult(&[staged], launcher).remove(0)?;
        command::sweep_if_confined(staged, launcher);
        set_up(staged, launcher)?;
    } else {
        set_up(staged, launcher)?;
        model::consult(&[staged], launcher).remove(0)?;
    }
    Ok(Stdout::of(staged.procedure(), staged.folders()))
}

fn set_up(staged: &StagedJob<'_>, launcher: &mut dyn Launcher) -> Result<(), Incomplete> {
    tree_commands::run(staged, launcher)?;
    command::run_step(staged, Step::Setup, launcher)
}

/// Everything after the unit's own work: collecting, delivering and cleaning up.
fn finish(staged: StagedJob<'_>, ran: Result<Stdout, Incomplete>, launcher: &mut dyn Launcher) -> Ended {
    staged.attempt().end_phase(Phase::Executing);
    let collected = match ran {
        Ok(_) if sub_plan::is_written(&staged) => {
            command::sweep_if_confined(&staged, launcher);
            sub_plan::collect(&staged)
        }
        Ok(stdout) => collect::collect(&staged, &stdout, launcher),
        Err(incomplete) => Err(incomplete),
    };
    wind_up(staged, collected, launcher)
}

fn wind_up(staged: StagedJob<'_>, collected: Result<Collected, Incomplete>, launcher: &mut dyn Launcher) -> Ended {
    let attempt = staged.attempt();
    let collected = collected.map_err(|incomplete| staged.enclosure().explain(attempt, incomplete));
    // Delivering may move the outputs away.
    draft::save(&staged, collected.as_ref().err(), launcher);
    let outputs = Outputs::new(&staged, launcher.is_swept() && staged.procedure().cleanup.is_empty());
    let delivered = collected.and_then(|collected| deliver(attempt, collected, Some(&outputs)));
    if let Some(checkpoint) = staged.checkpoint().filter(|_| delivered.is_err()) {
        checkpoint.save_last(attempt);
    }
    command::clean_up(&staged, launcher);
    staged.release(launcher);
    delivered
}

/// One of a group's jobs, and how its `setup` ended.
struct Member<'a> {
    staged: StagedJob<'a>,
    setup: Result<(), Incomplete>,
}

impl<'a> Member<'a> {
    fn set_up(
        attempt: &'a Attempt<'a>,
        folders: &'a Folders,
        has_setups: bool,
        launcher: &mut dyn Launcher,
    ) -> Result<Self, Incomplete> {
        let staged = stage(attempt, folders, launcher)?.beside_setups(has_setups);
        let setup = command::run_step(&staged, Step::Setup, launcher);
        Ok(Self { staged, setup })
    }
}

/// Each member has a folder of its own in the process's folder, and is set up and checked there alone.
/// What they leave running ends when the workspace is given back.
fn run_group(attempts: &[Attempt<'_>], folders: &Folders, launcher: &mut dyn Launcher) -> Vec<Ended> {
    let folders_of = |attempt: &Attempt<'_>| {
        folders.for_member(&model::label(attempt.assignment())).map_err(failed_by(FailureKind::CouldNotStart))
    };
    let own_folders: Vec<_> = attempts.iter().map(folders_of).collect();
    let has_setups =
        attempts.iter().filter_map(|attempt| Job::of(attempt.assignment())).any(|job| !job.procedure.setup.is_empty());
    let mut members = Vec::new();
    for (attempt, folders) in attempts.iter().zip(&own_folders) {
        members.push(match folders {
            Ok(folders) => Member::set_up(attempt, folders, has_setups, launcher),
            Err(incomplete) => Err(incomplete.clone()),
        });
    }
    let ready: Vec<_> =
        members.iter().flatten().filter(|member| member.setup.is_ok()).map(|member| &member.staged).collect();
    let verdicts = if ready.is_empty() { Vec::new() } else { model::consult(&ready, launcher) };
    let mut verdicts = verdicts.into_iter();
    let finish_member = |member: Result<Member<'_>, Incomplete>| {
        let Member { staged, setup } = member?;
        let verdict = setup.and_then(|()| verdicts.next().expect("each that was set up has a verdict"));
        let ran = verdict.map(|()| Stdout::of(staged.procedure(), staged.folders()));
        finish(staged, ran, launcher)
    };
    members.into_iter().map(finish_member).collect()
}
