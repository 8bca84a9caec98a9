//! The supervisor process. It is started with a socket to the worker as standard input. Its standard output and
//! error are pipes to the worker, which its commands inherit.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use super::launcher::{Exit, Launch};
use super::leftovers::{Activity, Leftovers, tell};
use super::messages::{Answer, Greeting, Request, receive, send};
use super::overlay::Overlay;
use super::spawn::Spawner;
use crate::system::{self, Processes};

/// For what a command leaves behind, and for everything once the worker is gone.
const SHORT_GRACE: Duration = Duration::from_secs(1);
const LOOK_AGAIN: Duration = Duration::from_millis(20);

struct Supervisor {
    worker: UnixStream,
    child_ended: UnixStream,
    spawner: Spawner,
    has_namespace: bool,
    running: Option<Pid>,
    exit: Option<Exit>,
    /// See [`Launch::stop_with`].
    stop_with: Vec<String>,
    was_stopped: bool,
    /// It has had SIGTERM, as every process does when a job is cancelled or the machine shuts down.
    terminated: Arc<AtomicBool>,
}

/// Serves the worker until it closes the socket or dies.
pub fn supervise() -> io::Result<()> {
    // With no terminal, Ctrl-C reaches only fanwave, and a prompt for a password fails at once.
    rustix::process::setsid()?;
    system::adopt_orphans()?;
    system::use_huge_pages(true);
    let terminated = Arc::default();
    signal_hook::flag::register(SIGTERM, Arc::clone(&terminated))?;
    for signal in [SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    let (child_ended, notifier) = UnixStream::pair()?;
    signal_hook::low_level::pipe::register(SIGCHLD, notifier)?;
    let worker = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // Commands inherit this, which spares opening it for each.
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    let Greeting { file_limit, link } = receive(&worker)?;
    file_limit.into_iter().for_each(system::limit_files);
    let spawner = Spawner::default();
    let mut supervisor = Supervisor {
        worker,
        child_ended,
        spawner,
        has_namespace: false,
        running: None,
        exit: None,
        stop_with: Vec::new(),
        was_stopped: false,
        terminated,
    };
    let _closed = supervisor.serve();
    supervisor.stop_all(SHORT_GRACE);
    if let Some(link) = link {
        std::fs::remove_file(link).ok();
    }
    Ok(())
}

impl Supervisor {
    fn serve(&mut self) -> io::Result<()> {
        loop {
            let done = |exit| Answer { exit, stdout_abandoned: false };
            let answer = match receive(&self.worker)? {
                Request::Run(launch) => self.run(&launch)?,
                Request::Sweep => {
                    self.sweep();
                    done(Exit::Code(0))
                }
                Request::Mount(overlay) => done(
                    self.mount(&overlay).map_or_else(|error| Exit::NotStarted(error.to_string()), |()| Exit::Code(0)),
                ),
                // The command ended as the stop was on its way.
                Request::Stop(_) => continue,
            };
            send(&self.worker, &answer)?;
        }
    }

    fn mount(&mut self, overlay: &Overlay) -> io::Result<()> {
        if !self.has_namespace {
            overlay.enter_namespace()?;
            self.has_namespace = true;
        }
        overlay.mount()
    }

    fn run(&mut self, launch: &Launch) -> io::Result<Answer> {
        let adopter = launch.orphans_go_to.and_then(Pid::from_raw);
        let root = adopter.unwrap_or_else(rustix::process::getpid);
        let may_have_earlier = self.reap() || adopter.is_some();
        let earlier =
            if may_have_earlier { Processes::scan().descendants(root).into_iter().collect() } else { HashSet::new() };
        self.stop_with = launch.stop_with.clone();
        self.was_stopped = false;
        match self.spawner.spawn(launch) {
            Ok(pid) => self.running = Some(pid),
            Err(error) => self.exit = Some(Exit::NotStarted(error.to_string())),
        }
        let mut has_children = true;
        while self.exit.is_none() {
            has_children = self.pass_time(None)?;
        }
        let mut activity = Activity::Ended;
        if (has_children || adopter.is_some()) && self.exit == Some(Exit::Code(0)) {
            let mut leftovers = Leftovers::new(&launch.outputs, root, earlier);
            let start = Instant::now();
            activity = leftovers.look();
            while activity == Activity::StillWriting && !self.was_stopped {
                self.pass_time(Some((start.elapsed() / 20).clamp(LOOK_AGAIN, Duration::from_secs(1))))?;
                activity = leftovers.look();
            }
        }
        if launch.sweep && has_children {
            self.sweep();
        }
        let exit = self.exit.take().expect("the loop has ended");
        // The command may have caught the signal, and exited 0 with its work half done.
        let exit = if self.terminated.swap(false, Ordering::Relaxed) { Exit::Signal(SIGTERM) } else { exit };
        Ok(Answer { exit, stdout_abandoned: activity == Activity::StdoutAbandoned })
    }

    /// Waits for a child to end or for the worker to ask for a stop. Says whether any child is left.
    fn pass_time(&mut self, at_most: Option<Duration>) -> io::Result<bool> {
        if self.wait(true, at_most) {
            let Request::Stop(grace) = receive(&self.worker)? else { return Err(io::ErrorKind::InvalidData.into()) };
            self.was_stopped = true;
            self.stop_all(Duration::from_millis(grace));
        }
        Ok(self.reap())
    }

    fn sweep(&mut self) {
        if self.reap() {
            tell("stopped what was left running", &descendants());
            self.stop_all(SHORT_GRACE);
        }
    }

    /// Sleeps until a child ends or, if asked to listen, the worker speaks. Says whether it did.
    fn wait(&mut self, listen: bool, at_most: Option<Duration>) -> bool {
        let mut waited = [PollFd::new(&self.child_ended, PollFlags::IN), PollFd::new(&self.worker, PollFlags::IN)];
        let timeout = at_most.and_then(|time| Timespec::try_from(time).ok());
        while poll(&mut waited[..1 + usize::from(listen)], timeout.as_ref()) == Err(Errno::INTR) {}
        let [ended, spoke] = waited.map(|fd| !fd.revents().is_empty());
        if ended {
            let _notices = self.child_ended.read(&mut [0; 64]);
        }
        spoke
    }

    /// Collects the children that have ended, and says whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if self.running == Some(pid) => {
                    self.running = None;
                    self.exit = Some(
                        status
                            .terminating_signal()
                            .map_or(Exit::Code(status.exit_status().unwrap_or(-1)), Exit::Signal),
                    );
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    fn stop_all(&mut self, grace: Duration) {
        // A process of another user's, or one stuck in the kernel, cannot be made to end.
        const GIVE_UP: Duration = Duration::from_secs(10);
        let signal_all = |signals: &[Signal]| {
            for pid in descendants() {
                signals.iter().for_each(|&signal| _ = rustix::process::kill_process(pid, signal));
            }
        };
        if !self.reap() {
            return;
        }
        match std::mem::take(&mut self.stop_with).split_first().filter(|_| self.running.is_some()) {
            Some((program, args)) => _ = Command::new(program).args(args).stderr(Stdio::null()).spawn(),
            None => signal_all(&[Signal::TERM, Signal::CONT]),
        }
        let start = Instant::now();
        while self.reap() && start.elapsed() < grace + GIVE_UP {
            if start.elapsed() >= grace {
                signal_all(&[Signal::KILL]);
            }
            self.wait(false, Some(LOOK_AGAIN));
        }
        if self.running.take().is_some() {
            self.exit = Some(Exit::Signal(Signal::KILL.as_raw()));
        }
    }
}

fn descendants() -> Vec<Pid> {
    Processes::scan().descendants(rustix::process::getpid())
}
