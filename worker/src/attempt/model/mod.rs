//! Giving a task, or a group of tasks, to its runner.

mod brief;
mod budget;
mod cut_prompt;
mod launch;
mod listener;
mod process;
mod prompt;
mod reply;
mod request;
mod set_aside;
mod transcript;
mod verdict;

pub use brief::{Briefing, label, preview_brief};
pub use transcript::{Transcript, export_transcript};

use super::stage::StagedJob;
use crate::process::Launcher;
use crate::runners::Access;
use crate::task::{FailureKind, Incomplete, failed};

/// Whether each job's runner says that it did the work.
pub fn consult(group: &[&StagedJob<'_>], launcher: &mut dyn Launcher) -> Vec<Result<(), Incomplete>> {
    let attempt = group[0].attempt();
    let name = attempt.assignment().booking.runner.as_deref().unwrap_or_default();
    let verdicts = match attempt.runner() {
        Some(runner) => match &runner.access {
            Access::Process(process) => process::run(group, runner, process, launcher),
            Access::Endpoint(endpoint) => {
                Ok(group.iter().map(|staged| prompt::send(staged, runner, endpoint)).collect())
            }
        },
        None => Err(failed(FailureKind::CouldNotStart, format!("this worker has no runner {name:?}"))),
    };
    let verdicts = verdicts.unwrap_or_else(|incomplete| vec![Err(incomplete); group.len()]);
    let hide_keys = |incomplete: Incomplete| incomplete.map_message(|message| attempt.site().keys().hide(message));
    verdicts.into_iter().map(|verdict| verdict.map_err(hide_keys)).collect()
}
