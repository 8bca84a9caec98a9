//! One warm process, from its start to its end.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::line::{self, Answer, Pipe};
use crate::attempt::Site;
use crate::attempt::command::{self, WORDS_DIAGNOSED, Watcher};
use crate::attempt::context::Attempt;
use crate::attempt::invoker::{REPORT, Step};
use crate::attempt::stage::{StagedJob, Tree};
use crate::attempt::stdout::Stdout;
use crate::environments::InUse;
use crate::process::{Ending, Launch, Unwatched, Watch, Workspace};
use crate::staging::StagedFiles;
use crate::system::Right;
use crate::task::{FailureKind, Incomplete, Job, failed, failed_by};

/// A task's timeout starts once the process is reading. It may take this many times as long to get there.
const TIMEOUTS_TO_LOAD: u32 = 10;
const LEAST_TIME_TO_LOAD: Duration = Duration::from_secs(30);
/// Nothing tells when a pipe has been read, so that is looked for this often.
const LOOK_AGAIN: Duration = Duration::from_millis(2);
/// Between the end of its input and SIGTERM.
const TIME_TO_LEAVE: Duration = Duration::from_secs(5);

pub struct WarmProcess {
    workspace: Workspace,
    started: Started,
    /// The first words of its command.
    words: Vec<String>,
    has_read: bool,
    is_alive: bool,
    /// How much of its report is earlier tasks'.
    reported_bytes: u64,
}

struct Started {
    files: StagedFiles,
    tasks: Pipe,
    answers: Pipe,
    cleanup: Option<Launch>,
    _environment: Option<Arc<InUse>>,
}

pub enum Served {
    Ended(Result<Stdout, Incomplete>),
    /// Through no fault of the task's. It completes a sentence about the process.
    NotTaken(&'static str),
}

/// Why the process was not waited for any longer.
enum Cut {
    Ended(Ending),
    /// A stop or a timeout.
    Stopped,
    Broken(std::io::Error),
}

impl WarmProcess {
    /// Stages the unit's whole inputs, runs its `setup`, and starts its `run`.
    pub fn start(attempt: &Attempt<'_>, job: Job<'_>) -> Result<Self, Incomplete> {
        let mut workspace = attempt.site().workspaces().take(None).map_err(failed_by(FailureKind::CouldNotStart))?;
        match Self::launch(attempt, job, &mut workspace) {
            Ok(started) => {
                let words = job.command().iter().take(WORDS_DIAGNOSED).cloned().collect();
                Ok(Self { workspace, started, words, has_read: false, is_alive: true, reported_bytes: 0 })
            }
            Err(incomplete) => {
                workspace.close();
                Err(incomplete)
            }
        }
    }

    fn launch(attempt: &Attempt<'_>, job: Job<'_>, workspace: &mut Workspace) -> Result<Started, Incomplete> {
        let not_started = failed_by(FailureKind::CouldNotStart);
        let (folders, launcher) = workspace.parts();
        let list = attempt.list_inputs(|_| Ok(()))?;
        let staged =
            attempt.with_inputs(&list, |inputs| StagedJob::new(attempt, job, inputs, folders, launcher, Tree::Own))?;
        if let Err(incomplete) = command::run_step(&staged, Step::Setup, launcher) {
            command::clean_up(&staged, launcher);
            return Err(staged.enclosure().explain(attempt, incomplete));
        }
        let launch_of = |step| {
            let command = staged.invoker().command(step);
            command.map(|command| command::launch(&staged, step, &command, 0..0)).transpose().map_err(&not_started)
        };
        let mut run = launch_of(Step::Run)?.ok_or_else(|| failed(FailureKind::CouldNotStart, "it has no command"))?;
        let cleanup = launch_of(Step::Cleanup)?;
        let [stdin, descriptor] = ["tasks", "answers"].map(|name| folders.aside(name));
        let tasks = Pipe::create(&stdin).map_err(&not_started)?;
        let answers = Pipe::create(&descriptor).map_err(&not_started)?;

        if let Some(access) = &mut run.access {
            access.allow(&descriptor, Right::Write);
        }
        let run = Launch { stdin: Some(stdin), answers: Some(descriptor), outputs: Default::default(), ..run };
        launcher.start(run, &mut Watcher::new(&staged, Stdout::default())).map_err(&not_started)?;
        let _environment = staged.enclosure().hold_environment();
        Ok(Started { files: staged.into_files(), tasks, answers, cleanup, _environment })
    }

    pub fn is_alive(&self) -> bool {
        self.is_alive
    }

    /// `is_new` says that it was started for this task, which then answers for its start too.
    pub fn serve(&mut self, staged: &StagedJob<'_>, is_new: bool) -> Served {
        if !is_new && self.started.answers.has_unread() {
            self.stop(&mut Unwatched);
            return Served::NotTaken("has answered when it had no task");
        }
        let attempt = staged.attempt();
        attempt.follow_progress(self.workspace.parts().0.aside(REPORT), self.reported_bytes);
        let mut watcher = Watcher::new(staged, Stdout::of(staged.procedure(), staged.folders()));
        let ran = match self.exchange(staged, &mut watcher) {
            Ok(Answer::Done) => Ok(()),
            Ok(Answer::Failed(reason)) => Err(failed(FailureKind::Verdict, reason)),
            Ok(Answer::Unusable(why)) => {
                self.stop(&mut watcher);
                Err(failed(FailureKind::Verdict, why))
            }
            Err(Cut::Ended(_) | Cut::Broken(_)) if !is_new && self.started.tasks.has_unread() => {
                self.is_alive = false;
                return Served::NotTaken("has ended between two tasks");
            }
            Err(cut) => Err(self.explain(cut, staged, &mut watcher)),
        };
        self.reported_bytes = attempt.control().progress().finish().max(self.reported_bytes);
        Served::Ended(watcher.into_stdout(ran))
    }

    fn exchange(&mut self, staged: &StagedJob<'_>, watcher: &mut Watcher<'_>) -> Result<Answer, Cut> {
        let request = line::request(staged);
        let mut unsent = &request[..];
        if !self.has_read {
            self.await_first_read(staged, &unsent[..1])?;
            unsent = &unsent[1..];
        }
        staged.restart_clock();
        let mut heard = Vec::new();
        loop {
            unsent = self.started.tasks.write(unsent);
            let left = staged.time_left();
            let attended = self.attend(left, (!unsent.is_empty()).then_some(LOOK_AGAIN), watcher);
            if !matches!(attended, Err(Cut::Stopped))
                && let Some(line) = self.started.answers.read_line(&mut heard)
            {
                let answer = line::answer(line, staged);
                // The answer may have come since the last look, and so may what was printed before it.
                self.is_alive = attended.is_ok()
                    && !matches!(self.attend(None, Some(Duration::ZERO), watcher), Err(Cut::Ended(_) | Cut::Broken(_)));
                return Ok(answer);
            }
            attended?;
        }
    }

    /// Gives it the first byte of its first line. What it prints before it has read that is about its
    /// start, and goes only to the log.
    fn await_first_read(&mut self, staged: &StagedJob<'_>, first_byte: &[u8]) -> Result<(), Cut> {
        let mut watcher = Watcher::new(staged, Stdout::default());
        let allowed =
            staged.procedure().timeout.map(|timeout| timeout.saturating_mul(TIMEOUTS_TO_LOAD).max(LEAST_TIME_TO_LOAD));
        let start = Instant::now();
        self.started.tasks.write(first_byte);
        while self.started.tasks.has_unread() && !self.started.answers.has_unread() {
            self.attend(allowed.map(|time| time.saturating_sub(start.elapsed())), Some(LOOK_AGAIN), &mut watcher)?;
        }
        self.has_read = true;
        self.attend(None, Some(Duration::ZERO), &mut watcher)
    }

    fn attend(&mut self, left: Option<Duration>, at_most: Option<Duration>, watch: &mut dyn Watch) -> Result<(), Cut> {
        if left == Some(Duration::ZERO) || watch.wants_stop().is_some() {
            return Err(Cut::Stopped);
        }
        let wait = left.into_iter().chain(at_most).min();
        let ending = self.workspace.parts().1.attend(self.started.answers.as_fd(), wait, watch);
        ending.map_err(Cut::Broken)?.map_or(Ok(()), |ending| Err(Cut::Ended(ending)))
    }

    fn stop(&mut self, watch: &mut dyn Watch) -> Option<Ending> {
        let is_running = std::mem::replace(&mut self.is_alive, false);
        is_running.then(|| self.workspace.parts().1.finish(Some(Duration::ZERO), watch).ok())?
    }

    fn explain(&mut self, cut: Cut, staged: &StagedJob<'_>, watcher: &mut Watcher<'_>) -> Incomplete {
        let ending = match cut {
            Cut::Ended(ending) => Ok(ending),
            Cut::Stopped => self.stop(watcher).ok_or_else(|| std::io::Error::other("its supervisor has ended")),
            Cut::Broken(error) => Err(error),
        };
        self.is_alive = false;
        let ending = match ending {
            Ok(ending) => ending,
            Err(error) => return command::lost_supervisor(staged, error),
        };
        let when = if self.has_read { "without answering on descriptor 3" } else { "before it read its first task" };
        match command::require_success(staged, Step::Run, &self.words, &ending) {
            Ok(()) => failed(FailureKind::ExitCode, format!("its warm process ended {when}")),
            Err(incomplete) if ending.timed_out && !self.has_read => {
                incomplete.map_message(|_| "its warm process took too long to read its first task".into())
            }
            Err(incomplete) if ending.timed_out => incomplete.map_message(|what| format!("{what} {when}")),
            Err(incomplete) => incomplete.map_message(|what| format!("its warm process ended {when}: {what}")),
        }
    }

    /// Ends its input, which tells it to leave, and then runs the unit's `cleanup`.
    pub fn close(self, site: &Site, cleanup_limit: Duration) {
        let Self { mut workspace, started: Started { files, tasks, answers, cleanup, _environment }, is_alive, .. } =
            self;
        let (_, launcher) = workspace.parts();
        drop(tasks);
        if is_alive {
            let _nobody_is_told = launcher.finish(Some(TIME_TO_LEAVE), &mut Unwatched);
        }
        drop(answers);
        if let Some(cleanup) = cleanup {
            let _nobody_is_told = launcher.run(cleanup, Some(cleanup_limit), &mut Unwatched);
        }
        launcher.sweep(&mut Unwatched);
        if launcher.is_swept() {
            site.stager().release(files);
        }
        site.workspaces().give_back(workspace);
    }
}
