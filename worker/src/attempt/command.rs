//! Running one of a unit's commands, and saying what its exit means.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use fanwave_plan::{CommandLine, Micros};
use fanwave_proto::v1;
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::result::Outcome;
use rustix::process::Signal;

use super::collect::Stdout;
use super::diagnosis::Search;
use super::environment::Step;
use super::stage::Stage;
use super::{Control, Stop, failed, failed_by};
use crate::process::{Ending, Exit, Launch, Launcher, Outputs, Watch};

const CLEANUP_LIMIT: Duration = Duration::from_secs(600);
const CLEANUP_LIMIT_AFTER_STOP: Duration = Duration::from_secs(20);
/// Slurm and a shutdown send SIGTERM to every process, in any order. If the worker gets it too within
/// this time, the unit was interrupted and has not failed.
const WORKER_MAY_FOLLOW: Duration = Duration::from_secs(2);

const WORDS_DIAGNOSED: usize = 8;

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
    pub fn run_command(&self, launcher: &mut Launcher) -> Result<Stdout, Outcome> {
        let mut stdout = Stdout::of(self.spec, self.folders);
        let ran = self.run_step(Step::Run, launcher, &mut stdout);
        match stdout {
            Stdout::Failed(error) => Err(failed_by(Kind::BadOutput)(error)),
            stdout => ran.map(|()| stdout),
        }
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.spec.timeout_micros.map(|micros| Duration::from_micros(micros).saturating_sub(self.start.elapsed()))
    }

    /// Its outputs, as its commands know them.
    pub fn output_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.spec.outputs.iter().map(|output| self.folders.work.join(output))
    }

    fn launch(&self, step: Step, command: &CommandLine<'_>, turn: Range<usize>) -> std::io::Result<Launch> {
        // What `setup` starts in the background, such as a server, lives until the last step has ended.
        let is_last_step = match step {
            Step::Setup => false,
            Step::Run => self.spec.check.is_empty() && self.spec.cleanup.is_empty(),
            Step::Check => self.spec.cleanup.is_empty(),
            Step::Cleanup => true,
        };
        let is_last = is_last_step && turn.end == self.environment.items().len();
        let invocation = self.environment.invocation(command, turn)?;
        let outputs = match step {
            Step::Run => Outputs { paths: self.output_paths().collect(), has_stdout: self.spec.keeps_stdout },
            Step::Setup | Step::Check | Step::Cleanup => Outputs::default(),
        };
        Ok(Launch {
            argv: invocation.argv,
            env: invocation.variables,
            folder: self.environment.folder.clone(),
            has_result: step == Step::Run,
            outputs,
            sweep: is_last && !self.shares_slot,
            ..Launch::default()
        })
    }

    pub fn run_step(&self, step: Step, launcher: &mut Launcher, stdout: &mut Stdout) -> Result<(), Outcome> {
        let Some(command) = self.environment.command(step) else { return Ok(()) };
        for turn in self.environment.turns(step, &command) {
            let first = turn.start;
            let launch = self.launch(step, &command, turn).map_err(failed_by(Kind::CouldNotStart));
            match launch.and_then(|launch| self.run_process(step, launch, launcher, stdout)) {
                Err(Outcome::Failed(failure)) if step == Step::Run && self.spec.items_in_turn > 0 => {
                    return Err(failed(failure.kind(), format!("item {first}: {}", failure.message)));
                }
                ran => ran?,
            }
        }
        Ok(())
    }

    fn run_process(
        &self,
        step: Step,
        launch: Launch,
        launcher: &mut Launcher,
        stdout: &mut Stdout,
    ) -> Result<(), Outcome> {
        let (words, control) = (launch.argv[..launch.argv.len().min(WORDS_DIAGNOSED)].to_vec(), self.attempt.control);
        let ending = launcher.supervisor().and_then(|supervisor| {
            control.enter(supervisor, true);
            supervisor.run(launch, self.time_left(), &mut Watcher { control, stdout, stoppable: true })
        });
        let ending = ending.map_err(failed_by(Kind::CouldNotStart))?;
        if ending.stdout_abandoned {
            self.attempt.remark(
                "a process that it left had its standard output open and had gone quiet, so that was not waited for"
                    .into(),
            );
        }
        self.judge(step, &words, &ending)
    }

    pub fn timed_out(&self) -> Outcome {
        failed(Kind::Timeout, format!("timed out after {}", Micros(self.spec.timeout_micros.unwrap_or(0))))
    }

    /// `words` are the first of the command that has ended.
    pub fn judge(&self, step: Step, words: &[String], ending: &Ending) -> Result<(), Outcome> {
        const KILLED: i32 = Signal::KILL.as_raw();
        const TERMINATED: i32 = Signal::TERM.as_raw();
        let control = self.attempt.control;
        if !ending.timed_out && [Exit::Signal(TERMINATED), Exit::Code(128 + TERMINATED)].contains(&ending.exit) {
            // Counted from the process's end, as each member of a group asks about that one process.
            self.attempt.wait_for(async { tokio::time::sleep_until((ending.at + WORKER_MAY_FOLLOW).into()).await })?;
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
            Exit::Code(126 | 127) | Exit::NotStarted(_) => self.diagnose(words, &ending.exit),
            Exit::Code(code) => (Kind::ExitCode, format!("exit code {code}")),
            Exit::Signal(signal) => {
                let name = signal_hook::low_level::signal_name(*signal).unwrap_or("unknown");
                (Kind::Signal, format!("killed by signal {signal} ({name})"))
            }
        };
        Err(match step {
            Step::Setup => failed(Kind::Setup, format!("setup failed: {what}")),
            Step::Check => failed(Kind::Check, format!("check failed: {what}")),
            Step::Run | Step::Cleanup => failed(kind, what),
        })
    }

    /// For a program that the kernel refused, or an exit code by which a shell or `env` says the same.
    fn diagnose(&self, words: &[String], exit: &Exit) -> (Kind, String) {
        let folder = if self.environment.folder == self.folders.work { self.view() } else { &self.environment.folder };
        let (search, program) = (Search { folder, path: &self.environment.search_path() }, &words[0]);
        let not_started = |why: String| (Kind::CouldNotStart, format!("could not start {program:?}: {why}"));
        match (exit, search.fault_of(program)) {
            (Exit::NotStarted(error), _) => not_started(search.why_refused(program, error)),
            (_, Some(fault)) => not_started(format!("it {fault}")),
            (Exit::Code(code) | Exit::Signal(code), None) => {
                let cause = search.faulty_script(&words[1..]).map(|fault| format!("; {fault}"));
                (Kind::ExitCode, format!("exit code {code}{}", cause.unwrap_or_default()))
            }
        }
    }

    pub fn clean_up(&self, launcher: &mut Launcher) {
        let control = self.attempt.control;
        let mut watcher = Watcher { control, stdout: &mut Stdout::Logged, stoppable: control.stop().is_none() };
        if let Some(command) = self.environment.command(Step::Cleanup) {
            let limit = if watcher.stoppable { CLEANUP_LIMIT } else { CLEANUP_LIMIT_AFTER_STOP };
            for turn in self.environment.turns(Step::Cleanup, &command) {
                let launch = self.launch(Step::Cleanup, &command, turn);
                let ending = launch.and_then(|launch| launcher.supervisor()?.run(launch, Some(limit), &mut watcher));
                if !ending.is_ok_and(|ending| ending.exit == Exit::Code(0)) {
                    self.attempt.remark("its cleanup failed".into());
                }
            }
        }
        let _closed_if_broken =
            launcher.started.as_mut().filter(|_| !self.shares_slot).map(|supervisor| supervisor.sweep(&mut watcher));
        control.leave();
    }
}
