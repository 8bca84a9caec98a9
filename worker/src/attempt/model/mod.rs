//! Giving a task, or a group of tasks, to its runner.

mod brief;
mod cut_prompt;
mod process;
mod prompt;
mod purse;
mod reply;
mod request;
mod set_aside;
mod verdict;

use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::result::Outcome;

pub(super) use brief::Task;

use super::collect::Stdout;
use super::environment::Step;
use super::stage::Stage;
use super::{Attempt, Made, failed, failed_by};
use crate::process::{Launcher, Slot};
use crate::runners::Way;

/// Whether each task's runner says that it did the work.
pub(super) fn consult(stages: &[&Stage<'_>], launcher: &mut Launcher) -> Vec<Result<(), Outcome>> {
    let attempt = stages[0].attempt;
    let name = attempt.head().booking.as_ref().and_then(|booking| booking.runner.as_deref()).unwrap_or_default();
    let verdicts = match attempt.site.runners.get(name).map(|runner| (runner, &runner.way)) {
        Some((runner, Way::Process(process))) => process::run(stages, runner, process, launcher),
        Some((runner, Way::Endpoint(endpoint))) => {
            Ok(stages.iter().map(|stage| prompt::send(stage, runner, endpoint)).collect())
        }
        None => Err(failed(Kind::CouldNotStart, format!("this worker has no runner {name:?}"))),
    };
    let mut verdicts = verdicts.unwrap_or_else(|outcome| vec![Err(outcome); stages.len()]);
    for outcome in verdicts.iter_mut().filter_map(|verdict| verdict.as_mut().err()) {
        match outcome {
            Outcome::Failed(failure) => failure.message = attempt.site.runners.keys.hide(&failure.message),
            Outcome::Unavailable(unavailable) => unavailable.why = attempt.site.runners.keys.hide(&unavailable.why),
            _ => {}
        }
    }
    verdicts
}

/// Each member has a folder of its own in the process's folder, and is set up and checked there alone.
/// What they leave running ends when the slot is given back.
pub(super) fn run_group(attempts: &[Attempt<'_>], Slot { folders, launcher }: &mut Slot) -> Vec<Result<Made, Outcome>> {
    let folders: Vec<_> = attempts
        .iter()
        .map(|attempt| folders.for_member(&brief::label(attempt.spec)).map_err(failed_by(Kind::CouldNotStart)))
        .collect();
    let mut members = Vec::new();
    for (attempt, folders) in attempts.iter().zip(&folders) {
        let staged = folders.as_ref().map_err(Clone::clone).and_then(|folders| {
            attempt.with_inputs(|inputs| attempt.stage(attempt.spec, inputs, folders, launcher, None))
        });
        let staged = staged.map(|mut stage| {
            stage.shares_slot = true;
            stage
        });
        members.push(staged.map(|stage| (stage.run_step(Step::Setup, launcher, &mut Stdout::Logged), stage)));
    }
    let ready: Vec<&Stage<'_>> =
        members.iter().flatten().filter(|(set_up, _)| set_up.is_ok()).map(|(_, stage)| stage).collect();
    let mut verdicts = if ready.is_empty() { Vec::new() } else { consult(&ready, launcher) }.into_iter();
    let finish = |member: Result<(Result<(), Outcome>, Stage<'_>), Outcome>| {
        let (set_up, stage) = member?;
        let ran = set_up.and_then(|()| verdicts.next().expect("each that was set up has a verdict"));
        let stdout = ran.map(|()| Stdout::of(stage.spec, stage.folders));
        stage.finish(stdout, launcher)
    };
    members.into_iter().map(finish).collect()
}
