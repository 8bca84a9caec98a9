//! A session of an agent, or one run of a local program.

use std::time::Duration;

use fanwave_plan::{RunnerKind, Spend};

use super::brief::{self, Briefing};
use super::budget;
use super::launch::{Opening, folder_of, launch};
use super::listener::Listener;
use super::transcript::Keeper;
use super::verdict::{self, Verdict};
use crate::attempt::command::require_success;
use crate::attempt::invoker::Step;
use crate::attempt::stage::StagedJob;
use crate::process::{Ending, Exit, Launcher};
use crate::runners::presets::{Cause, Failure, Session};
use crate::runners::{Configured, Process, Shortage};
use crate::task::{FailureKind, Incomplete, failed, failed_by};

/// A runner, and the jobs that it is given together.
struct Sitting<'a> {
    jobs: &'a [&'a StagedJob<'a>],
    runner: &'a Configured,
    process: &'a Process,
}

/// How one process of the runner has ended.
struct Heard {
    session: Session,
    /// A program's verdicts, the last first.
    lines: Vec<Verdict>,
    ending: Ending,
    /// It was to go on from a transcript, and ended before it had called its model.
    could_not_resume: bool,
    was_resumed: bool,
}

pub fn run<'a>(
    jobs: &'a [&'a StagedJob<'a>],
    runner: &'a Configured,
    process: &'a Process,
    launcher: &mut dyn Launcher,
) -> Result<Vec<Result<(), Incomplete>>, Incomplete> {
    let sitting = Sitting { jobs, runner, process };
    let first = jobs[0];
    let mut heard = sitting.hold(sitting.input(), launcher)?;
    if heard.could_not_resume {
        first.attempt().log("its session could not be resumed, so a new one starts");
        heard = sitting.hold(sitting.input(), launcher)?;
    }
    if sitting.lacks_only_its_verdict(&heard) {
        first.attempt().log("it gave no verdict, and is asked for one");
        match sitting.hold(Briefing::of(first).asking_for_verdict(), launcher) {
            Ok(again) if again.was_resumed && again.has_ended_well() => heard = again,
            Err(Incomplete::Interrupted) => return Err(Incomplete::Interrupted),
            Ok(_) | Err(_) => {}
        }
    }
    sitting.conclude(&heard)
}

impl Heard {
    fn has_ended_well(&self) -> bool {
        self.ending.exit == Exit::Code(0) && !self.ending.timed_out && self.session.failure().is_none()
    }
}

impl Sitting<'_> {
    fn input(&self) -> String {
        let tasks: Vec<_> = self.jobs.iter().map(|staged| Briefing::of(staged)).collect();
        match (self.runner.facts.kind, &tasks[..]) {
            (RunnerKind::Program, _) => tasks.iter().map(|task| format!("{}\n", task.for_program())).collect(),
            (_, [only]) => only.for_agent(folder_of(self.jobs)),
            (_, group) => brief::for_group(group, folder_of(self.jobs)),
        }
    }

    fn keeper(&self) -> Option<Keeper<'_>> {
        if let [only] = self.jobs { Keeper::new(only, self.process) } else { None }
    }

    fn lacks_only_its_verdict(&self, heard: &Heard) -> bool {
        let answer = heard.session.answer();
        let has_ending = !Verdict::ending(answer).is_empty() || verdict::question(self.jobs[0], answer).is_some();
        heard.has_ended_well() && !has_ending && self.keeper().and_then(|keeper| keeper.transcript()).is_some()
    }

    /// Runs one process, which goes on from the job's transcript if it has one.
    fn hold(&self, input: String, launcher: &mut dyn Launcher) -> Result<Heard, Incomplete> {
        let Self { jobs, runner, process } = *self;
        let (first, facts) = (jobs[0].attempt(), &runner.facts);
        let is_capped = facts.caps_cost && facts.price.is_none_or(fanwave_plan::Price::is_by_token);
        let call = budget::priced(facts, (0, 0));
        let most = if is_capped { Spend { nanodollars: process.session_nanodollars, ..call } } else { call };
        let reserved = budget::reserve(first, most, is_capped)?;
        let cap = (is_capped && Briefing::of(jobs[0]).brief().has_dollar_budget).then_some(reserved.nanodollars);

        let keeper = self.keeper();
        let earlier = keeper.as_ref().and_then(|keeper| keeper.offer(launcher));
        let resumed = earlier.as_ref().map(|transcript| transcript.resumed(jobs[0].folders()));
        let session = resumed.as_ref().map(|resumed| Session::after(resumed.totals)).unwrap_or_default();
        let opening = Opening { input, nanodollars: cap, resumed };
        let (launch, set_aside) =
            launch(jobs, runner, process, opening).map_err(failed_by(FailureKind::CouldNotStart))?;
        let mut listener = Listener::new(jobs, facts, process.preset, session, set_aside);
        let limit =
            jobs.iter().map(|staged| staged.time_left()).try_fold(Duration::ZERO, |sum, left| Some(sum + left?));
        let ending = launcher.run(launch, limit, &mut listener);
        let (session, lines, put_back) = listener.finish();
        let ending = ending.map_err(failed_by(FailureKind::CouldNotStart))?;

        let is_stopped = jobs.iter().any(|staged| staged.attempt().control().stop().is_some());
        let could_not_resume = earlier.is_some()
            && session.was_never_answered()
            && !session.was_turned_away()
            && !ending.timed_out
            && !is_stopped;
        if !matches!(ending.exit, Exit::NotStarted(_)) && !session.was_turned_away() {
            jobs.iter().for_each(|staged| staged.begin());
            let reserved = if cap.is_some() { reserved } else { call };
            let tokens = session.tokens().or((facts.kind == RunnerKind::Program).then_some((0, 0)));
            if !could_not_resume {
                first.pay(budget::settled(facts, reserved, tokens, session.dollars()));
            }
        }
        if let Some(keeper) = keeper {
            keeper.take_back(&session);
            if could_not_resume {
                keeper.forget();
            }
        }
        session
            .denials()
            .iter()
            .for_each(|what| first.note(&first.site().keys().hide(&format!("its agent was denied {what}"))));
        if is_stopped {
            return Err(Incomplete::Interrupted);
        }
        put_back.map_err(failed_by(FailureKind::BadOutput))?;
        Ok(Heard { session, lines, ending, could_not_resume, was_resumed: earlier.is_some() })
    }

    /// An agent's exit status alone shows nothing, as some exit 0 whatever happened.
    fn conclude(&self, heard: &Heard) -> Result<Vec<Result<(), Incomplete>>, Incomplete> {
        let Self { jobs, runner, process } = *self;
        let Heard { session, lines, ending, .. } = heard;
        let name = &runner.facts.name;
        if let Some(Failure { why, cause }) = session.failure().filter(|_| !ending.timed_out) {
            let why = format!("{name}: {:.1000}", jobs[0].attempt().site().keys().hide(why));
            return Err(match *cause {
                Cause::Budget => {
                    failed(FailureKind::Budget, format!("{name} stopped at its share of the run's budget"))
                }
                Cause::Shortage(Shortage::Rate(None)) => Shortage::Rate(Some(runner.gate.next_rest())).outcome(why),
                Cause::Shortage(shortage) => shortage.outcome(why),
                Cause::Other => failed(FailureKind::Model, why),
            });
        }
        runner.gate.note_success();
        let closing = Verdict::ending(session.answer());
        let of = |staged: &&StagedJob<'_>| {
            let label = brief::label(staged.job().assignment);
            let exit = require_success(staged, Step::Run, &process.command[..1], ending);
            if runner.facts.kind == RunnerKind::Program {
                // A verdict that a program has printed counts, even if the program crashes on a later task.
                return Verdict::about(&label, lines).map_or(exit, |given| verdict::decide(staged, Some(given), name));
            }
            exit?;
            if jobs.len() > 1 {
                verdict::decide(staged, Verdict::about(&label, &closing), name)
            } else if let Some(question) = verdict::question(staged, session.answer()) {
                Err(failed(FailureKind::Question, question))
            } else {
                verdict::decide(staged, closing.first(), name)
            }
        };
        Ok(jobs.iter().map(of).collect())
    }
}
