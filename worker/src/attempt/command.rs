//! Running one of a unit's commands, and saying what its exit means.

use std::time::Duration;

use fanwave_plan::Micros;
use fanwave_proto::v1;
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::result::Outcome;
use rustix::process::Signal;

use super::collect::Stdout;
use super::environment::Step;
use super::stage::Stage;
use super::{Control, Stop, failed, failed_by};
use crate::process::{Ending, Exit, Launch, Launcher, Watch};

const CLEANUP_LIMIT: Duration = Duration::from_secs(600);
const CLEANUP_LIMIT_AFTER_STOP: Duration = Duration::from_secs(20);
/// Slurm and a shutdown send SIGTERM to every process, in any order. If the worker gets it too within
/// this time, the unit was interrupted and has not failed.
const WORKER_MAY_FOLLOW: Duration = Duration::from_secs(2);

struct Watcher<'a> {
    control: &'a Control,
    stdout: &'a mut Stdout,
    /// A cleanup runs even though the attempt has been stopped.
    stoppable: bool,
}

impl Watch for Watcher<'_> {
    fn output(&mut self, is_stdout: bool, bytes: &[u8]) {
        self.control.log().push(bytes);
        if let Some(Err(error)) = is_stdout.then(|| self.stdout.push(bytes)) {
            *self.stdout = Stdout::Failed(error);
        }
    }

    fn wants_stop(&self) -> Option<Duration> {
        let cannot_write = matches!(self.stdout, Stdout::Failed(_)).then_some(Duration::ZERO);
        self.control.stop().filter(|_| self.stoppable).map(Stop::grace).or(cannot_write)
    }
}

impl Stage<'_> {
    pub fn run_command(&mut self, launcher: &mut Launcher) -> Result<Stdout, Outcome> {
        let mut stdout = Stdout::of(self.spec, self.folders);
        let ran = match self.spec.items_in_turn as usize {
            0 => self.run_step(Step::Run, launcher, &mut stdout),
            each => self.run_in_turn(each, launcher, &mut stdout),
        };
        match stdout {
            Stdout::Failed(error) => Err(failed_by(Kind::BadOutput)(error)),
            stdout => ran.map(|()| stdout),
        }
    }

    /// A writer's items share its worktree, so they go one process after another.
    fn run_in_turn(&mut self, each: usize, launcher: &mut Launcher, stdout: &mut Stdout) -> Result<(), Outcome> {
        let count = self.environment.items().len();
        for first in (0..count).step_by(each) {
            self.environment
                .focus(first..count.min(first + each), self.folders)
                .map_err(failed_by(Kind::CouldNotStart))?;
            self.run_step(Step::Run, launcher, stdout).map_err(|outcome| match outcome {
                Outcome::Failed(failure) => failed(failure.kind(), format!("item {first}: {}", failure.message)),
                other => other,
            })?;
        }
        self.environment.focus(0..count, self.folders).map_err(failed_by(Kind::CouldNotStart))
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.spec.timeout_micros.map(|micros| Duration::from_micros(micros).saturating_sub(self.start.elapsed()))
    }

    fn launch(&self, step: Step) -> Option<Launch> {
        // What `setup` starts in the background, such as a server, lives until the last step has ended.
        let is_last = match step {
            Step::Setup => false,
            Step::Run => self.spec.check.is_empty() && self.spec.cleanup.is_empty() && self.spec.items_in_turn == 0,
            Step::Check => self.spec.cleanup.is_empty(),
            Step::Cleanup => true,
        };
        Some(Launch {
            argv: self.environment.argv(step)?,
            env: self.environment.variables.clone(),
            folder: self.environment.folder.clone(),
            has_result: step == Step::Run,
            sweep: is_last && !self.shares_slot,
            ..Launch::default()
        })
    }

    pub fn run_step(&self, step: Step, launcher: &mut Launcher, stdout: &mut Stdout) -> Result<(), Outcome> {
        let Some(launch) = self.launch(step) else { return Ok(()) };
        let (program, control) = (launch.argv[0].clone(), self.attempt.control);
        let ending = launcher.supervisor().and_then(|supervisor| {
            control.enter(supervisor, true);
            supervisor.run(launch, self.time_left(), &mut Watcher { control, stdout, stoppable: true })
        });
        self.judge(step, &program, &ending.map_err(failed_by(Kind::CouldNotStart))?)
    }

    pub fn timed_out(&self) -> Outcome {
        failed(Kind::Timeout, format!("timed out after {}", Micros(self.spec.timeout_micros.unwrap_or(0))))
    }

    pub fn judge(&self, step: Step, program: &str, ending: &Ending) -> Result<(), Outcome> {
        const KILLED: i32 = Signal::KILL.as_raw();
        const TERMINATED: i32 = Signal::TERM.as_raw();
        let control = self.attempt.control;
        if !ending.timed_out && [Exit::Signal(TERMINATED), Exit::Code(128 + TERMINATED)].contains(&ending.exit) {
            self.attempt.wait_for(async { tokio::time::sleep(WORKER_MAY_FOLLOW).await })?;
        }
        let (kind, what) = match &ending.exit {
            // A command that is asked to stop may exit 0 with its work half done.
            _ if control.stop().is_some() => return Err(Outcome::Interrupted(v1::Nothing {})),
            _ if ending.timed_out => return Err(self.timed_out()),
            Exit::Code(0) => return Ok(()),
            Exit::Signal(KILLED) if self.attempt.kernel_killed_one() => return Err(control.out_of_memory()),
            Exit::Code(code) if *code == 128 + KILLED && self.attempt.kernel_killed_one() => {
                return Err(control.out_of_memory());
            }
            Exit::Code(code) => (Kind::ExitCode, format!("exit code {code}")),
            Exit::Signal(signal) => {
                let name = signal_hook::low_level::signal_name(*signal).unwrap_or("unknown");
                (Kind::Signal, format!("killed by signal {signal} ({name})"))
            }
            Exit::NotStarted(error) => (Kind::CouldNotStart, format!("could not start {program:?}: {error}")),
        };
        Err(match step {
            Step::Setup => failed(Kind::Setup, format!("setup failed: {what}")),
            Step::Check => failed(Kind::Check, format!("check failed: {what}")),
            Step::Run | Step::Cleanup => failed(kind, what),
        })
    }

    pub fn clean_up(&self, launcher: &mut Launcher) {
        let control = self.attempt.control;
        let mut watcher = Watcher { control, stdout: &mut Stdout::Logged, stoppable: control.stop().is_none() };
        if let Some(launch) = self.launch(Step::Cleanup) {
            let limit = if watcher.stoppable { CLEANUP_LIMIT } else { CLEANUP_LIMIT_AFTER_STOP };
            let ending = launcher.supervisor().and_then(|supervisor| supervisor.run(launch, Some(limit), &mut watcher));
            if !ending.is_ok_and(|ending| ending.exit == Exit::Code(0)) {
                self.attempt.note("cleanup failed");
            }
        }
        let _closed_if_broken =
            launcher.started.as_mut().filter(|_| !self.shares_slot).map(|supervisor| supervisor.sweep(&mut watcher));
        control.leave();
    }
}
