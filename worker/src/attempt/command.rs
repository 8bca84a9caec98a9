//! The running stage for commands: starting each step's processes, and saying what an exit means.

use std::io;
use std::ops::Range;
use std::time::Duration;

use fanwave_plan::CommandLine;
use rustix::process::Signal;

use super::checkpoint::Checkpoint;
use super::context::Attempt;
use super::diagnosis::Search;
use super::enclosure::Enclosure;
use super::invoker::Step;
use super::stage::StagedJob;
use super::stdout::Stdout;
use crate::control::{Control, Stop};
use crate::process::{Ending, Exit, Launch, Launcher, Outputs, ProcessTree, Stream, Watch};
use crate::task::{FailureKind, Incomplete, failed, failed_by};

pub const CLEANUP_LIMIT: Duration = Duration::from_secs(600);
pub const CLEANUP_LIMIT_AFTER_STOP: Duration = Duration::from_secs(20);
/// Slurm and a shutdown send SIGTERM to every process, in any order. If the worker gets it too within
/// this time, the unit was interrupted and has not failed.
const WORKER_MAY_FOLLOW: Duration = Duration::from_secs(2);

pub const WORDS_DIAGNOSED: usize = 8;

pub struct Watcher<'a> {
    control: &'a Control,
    enclosure: &'a Enclosure,
    checkpoint: Option<&'a Checkpoint<'a>>,
    stdout: Stdout,
    /// Why the standard output could not be kept.
    write_error: Option<io::Error>,
    /// A cleanup runs even though the attempt has been stopped.
    is_stoppable: bool,
}

impl<'a> Watcher<'a> {
    pub fn new(staged: &'a StagedJob<'_>, stdout: Stdout) -> Self {
        Self {
            control: staged.attempt().control(),
            enclosure: staged.enclosure(),
            checkpoint: staged.checkpoint(),
            stdout,
            write_error: None,
            is_stoppable: true,
        }
    }

    /// The standard output of a command that has ended as `ran` says.
    pub fn into_stdout(self, ran: Result<(), Incomplete>) -> Result<Stdout, Incomplete> {
        match self.write_error {
            Some(error) => Err(failed_by(FailureKind::BadOutput)(error)),
            None => ran.map(|()| self.stdout),
        }
    }
}

impl Watch for Watcher<'_> {
    fn starting(&mut self, tree: &ProcessTree) {
        self.control.attach(tree, true);
    }

    fn output(&mut self, stream: Stream, bytes: &[u8]) {
        self.control.log().push(bytes);
        self.enclosure.hear(bytes);
        if stream == Stream::Stdout && self.write_error.is_none() {
            self.write_error = self.stdout.push(bytes).err();
        }
    }

    fn wants_stop(&self) -> Option<Duration> {
        let cannot_write = self.write_error.is_some().then_some(Duration::ZERO);
        self.control.stop().filter(|_| self.is_stoppable).map(Stop::grace).or(cannot_write)
    }

    fn stopping(&mut self) {
        self.checkpoint.into_iter().for_each(Checkpoint::note_stopping);
    }
}

/// Runs the unit's own command.
pub fn run_main(staged: &StagedJob<'_>, launcher: &mut dyn Launcher) -> Result<Stdout, Incomplete> {
    let mut watcher = Watcher::new(staged, Stdout::of(staged.procedure(), staged.folders()));
    let ran = run_turns(staged, Step::Run, launcher, &mut watcher);
    watcher.into_stdout(ran)
}

/// Runs a `setup` or a `check`, if the unit has one.
pub fn run_step(staged: &StagedJob<'_>, step: Step, launcher: &mut dyn Launcher) -> Result<(), Incomplete> {
    if step == Step::Check {
        staged.attempt().note_check_begins();
    }
    run_turns(staged, step, launcher, &mut Watcher::new(staged, Stdout::default()))
}

/// Runs a command that is the map's and not the unit's, as if it were a `setup`.
pub fn run_as_setup(staged: &StagedJob<'_>, words: &[String], launcher: &mut dyn Launcher) -> Result<(), Incomplete> {
    let command = CommandLine::parse(&words.iter().map(String::as_str).collect::<Vec<_>>());
    let launch = launch(staged, Step::Setup, &command, 0..0).map_err(failed_by(FailureKind::CouldNotStart))?;
    run_process(staged, Step::Setup, launch, launcher, &mut Watcher::new(staged, Stdout::default()))
}

/// Runs the unit's `cleanup`, and stops whatever is left running.
pub fn clean_up(staged: &StagedJob<'_>, launcher: &mut dyn Launcher) {
    let control = staged.attempt().control();
    let mut watcher = Watcher { is_stoppable: control.stop().is_none(), ..Watcher::new(staged, Stdout::default()) };
    if let Some(command) = staged.invoker().command(Step::Cleanup) {
        let limit = if watcher.is_stoppable { CLEANUP_LIMIT } else { CLEANUP_LIMIT_AFTER_STOP };
        for turn in staged.invoker().turns(Step::Cleanup, &command) {
            let ending = launch(staged, Step::Cleanup, &command, turn)
                .and_then(|launch| launcher.run(launch, Some(limit), &mut watcher));
            if !ending.is_ok_and(|ending| ending.exit == Exit::Code(0)) {
                staged.attempt().note("its cleanup failed");
            }
        }
    }
    if !staged.is_beside_setups() {
        launcher.sweep(&mut watcher);
    }
    control.detach();
}

/// Call before the worker reads a job's files. A process that is still running could put a link in the place of one.
pub fn sweep_if_confined(staged: &StagedJob<'_>, launcher: &mut dyn Launcher) {
    if staged.enclosure().has_landlock() && !staged.is_beside_setups() {
        launcher.sweep(&mut Watcher::new(staged, Stdout::default()));
    }
}

fn run_turns(
    staged: &StagedJob<'_>,
    step: Step,
    launcher: &mut dyn Launcher,
    watcher: &mut Watcher<'_>,
) -> Result<(), Incomplete> {
    let Some(command) = staged.invoker().command(step) else { return Ok(()) };
    for turn in staged.invoker().turns(step, &command) {
        let first = turn.start;
        let launch = launch(staged, step, &command, turn).map_err(failed_by(FailureKind::CouldNotStart));
        let ran = launch.and_then(|launch| run_process(staged, step, launch, launcher, watcher));
        if step == Step::Run && staged.procedure().items_in_turn.is_some() {
            ran.map_err(|incomplete| incomplete.map_message(|message| format!("item {first}: {message}")))?;
        } else {
            ran?;
        }
    }
    Ok(())
}

pub fn launch(staged: &StagedJob<'_>, step: Step, command: &CommandLine<'_>, turn: Range<usize>) -> io::Result<Launch> {
    let procedure = staged.procedure();
    let invoker = staged.invoker();
    // What `setup` starts in the background, such as a server, lives until the last step has ended.
    let is_last_step = match step {
        Step::Setup => false,
        Step::Run => procedure.check.is_empty() && procedure.cleanup.is_empty(),
        Step::Check => procedure.cleanup.is_empty(),
        Step::Cleanup => true,
    };
    let is_last = is_last_step && turn.end == invoker.items().len();
    let invocation = invoker.invocation(command, turn)?;
    let outputs = match step {
        Step::Run => Outputs { paths: invoker.output_paths().collect(), has_stdout: procedure.keeps_stdout },
        Step::Setup | Step::Check | Step::Cleanup => Outputs::default(),
    };
    let mut launch = Launch {
        argv: invocation.argv,
        env: invocation.variables,
        folder: invoker.folder().into(),
        has_result: step == Step::Run,
        outputs,
        sweep: is_last && !staged.is_beside_setups(),
        ..Launch::default()
    };
    staged.enclosure().apply(&mut launch)?;
    Ok(launch)
}

fn run_process(
    staged: &StagedJob<'_>,
    step: Step,
    launch: Launch,
    launcher: &mut dyn Launcher,
    watcher: &mut Watcher<'_>,
) -> Result<(), Incomplete> {
    let words: Vec<_> = launch.argv.iter().take(WORDS_DIAGNOSED).cloned().collect();
    let ending = launcher.run(launch, staged.time_left(), watcher).map_err(|error| lost_supervisor(staged, error))?;
    if ending.stdout_abandoned {
        staged
            .attempt()
            .note("a process that it left had its standard output open and had gone quiet, so that was not waited for");
    }
    require_success(staged, step, &words, &ending)
}

/// The process that runs the command has failed, and has taken that with it.
pub fn lost_supervisor(staged: &StagedJob<'_>, error: std::io::Error) -> Incomplete {
    if let Some(checkpoint) = staged.checkpoint() {
        checkpoint.note_killed();
    }
    failed_by(FailureKind::CouldNotStart)(error)
}

/// `words` are the first of the command that has ended.
pub fn require_success(
    staged: &StagedJob<'_>,
    step: Step,
    words: &[String],
    ending: &Ending,
) -> Result<(), Incomplete> {
    if let Some(checkpoint) = staged.checkpoint() {
        checkpoint.note_exit(ending.exit.clone());
    }
    require_undisturbed(staged.attempt(), ending)?;
    if ending.timed_out {
        return Err(staged.timed_out());
    }
    let (kind, what) = match &ending.exit {
        Exit::Code(0) => return Ok(()),
        // The worker cannot look for a program in an image.
        Exit::Code(126 | 127) if !staged.enclosure().is_container() => diagnose(staged, words, &ending.exit),
        Exit::NotStarted(_) => diagnose(staged, words, &ending.exit),
        Exit::Code(code) => (FailureKind::ExitCode, format!("exit code {code}")),
        Exit::Signal(signal) => {
            let name = signal_hook::low_level::signal_name(*signal).unwrap_or("unknown");
            (FailureKind::Signal, format!("killed by signal {signal} ({name})"))
        }
    };
    Err(match step {
        Step::Setup => failed(FailureKind::Setup, format!("setup failed: {what}")),
        Step::Check => failed(FailureKind::Check, format!("check failed: {what}")),
        Step::Run | Step::Cleanup => failed(kind, what),
    })
}

/// Fails if the command's end was the doing of a stop, a shutdown or a lack of memory, and not its own.
pub fn require_undisturbed(attempt: &Attempt<'_>, ending: &Ending) -> Result<(), Incomplete> {
    let ended_by = |signal: Signal| {
        !ending.timed_out && [Exit::Signal(signal.as_raw()), Exit::Code(128 + signal.as_raw())].contains(&ending.exit)
    };
    if ended_by(Signal::TERM) {
        // The wait is counted from the process's end, so the members of a group do not each wait in turn.
        attempt.wait_for(async { tokio::time::sleep_until((ending.at + WORKER_MAY_FOLLOW).into()).await })?;
    }
    // A command that is asked to stop may exit 0 with its work half done.
    if attempt.control().stop().is_some() {
        return Err(Incomplete::Interrupted);
    }
    if ended_by(Signal::KILL) && attempt.kernel_killed_one() {
        return Err(attempt.control().out_of_memory());
    }
    Ok(())
}

/// For a program that the kernel refused, or an exit code by which a shell or `env` says the same.
fn diagnose(staged: &StagedJob<'_>, words: &[String], exit: &Exit) -> (FailureKind, String) {
    let invoker = staged.invoker();
    let folder = if invoker.folder() == staged.folders().work() { staged.view() } else { invoker.folder() };
    let search = Search::new(folder, invoker.search_path());
    let program = &words[0];
    let not_started = |why: String| (FailureKind::CouldNotStart, format!("could not start {program:?}: {why}"));
    match (exit, search.fault_of(program)) {
        (Exit::NotStarted(error), _) => not_started(search.why_refused(program, error)),
        (_, Some(fault)) => not_started(format!("it {fault}")),
        (Exit::Code(code) | Exit::Signal(code), None) => {
            let cause = search.faulty_script(&words[1..]).map(|fault| format!("; {fault}"));
            (FailureKind::ExitCode, format!("exit code {code}{}", cause.unwrap_or_default()))
        }
    }
}
