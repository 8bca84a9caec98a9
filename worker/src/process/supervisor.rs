//! The supervisor process. It is started with a socket to the worker as standard input. Its standard output and
//! error are pipes to the worker, which its commands inherit.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Access, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use super::{Exit, Launch, Request, receive, send};
use crate::system::{self, Processes};

/// For what a command leaves behind, and for everything once the worker is gone.
const SHORT_GRACE: Duration = Duration::from_secs(1);

struct Supervisor {
    worker: UnixStream,
    child_ended: UnixStream,
    programs: HashMap<String, PathBuf>,
    running: Option<Pid>,
    exit: Option<Exit>,
    /// It has had SIGTERM, as every process does when a job is cancelled or the machine shuts down.
    terminated: Arc<AtomicBool>,
}

/// Serves the worker until it closes the socket or dies.
pub fn supervise() -> io::Result<()> {
    // With no terminal, Ctrl-C reaches only fanwave, and a prompt for a password fails at once.
    rustix::process::setsid()?;
    system::adopt_orphans()?;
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
    let mut supervisor =
        Supervisor { worker, child_ended, programs: HashMap::new(), running: None, exit: None, terminated };
    let _closed = supervisor.serve();
    supervisor.stop_all(SHORT_GRACE);
    Ok(())
}

impl Supervisor {
    fn serve(&mut self) -> io::Result<()> {
        loop {
            let exit = match receive(&self.worker)? {
                Request::Run(launch) => self.run(&launch)?,
                Request::Sweep => {
                    self.stop_all(SHORT_GRACE);
                    Exit::Code(0)
                }
                // The command ended as the stop was on its way.
                Request::Stop(_) => continue,
            };
            send(&self.worker, &exit)?;
        }
    }

    fn run(&mut self, launch: &Launch) -> io::Result<Exit> {
        self.running = match self.spawn(launch) {
            Ok(pid) => Some(pid),
            Err(error) => {
                self.exit = Some(Exit::NotStarted(error.to_string()));
                None
            }
        };
        let mut has_children = true;
        while self.exit.is_none() {
            if self.wait(true, None) {
                let Request::Stop(grace) = receive(&self.worker)? else {
                    return Err(io::ErrorKind::InvalidData.into());
                };
                self.stop_all(Duration::from_millis(grace));
            }
            has_children = self.reap();
        }
        if launch.sweep && has_children {
            self.stop_all(SHORT_GRACE);
        }
        let exit = self.exit.take().expect("the loop has ended");
        // The command may have caught the signal, and exited 0 with its work half done.
        Ok(if self.terminated.swap(false, Ordering::Relaxed) { Exit::Signal(SIGTERM) } else { exit })
    }

    fn spawn(&mut self, launch: &Launch) -> io::Result<Pid> {
        // The pipes outlive each command, and some programs leave them non-blocking.
        rustix::fs::fcntl_setfl(io::stdout(), OFlags::empty())?;
        rustix::fs::fcntl_setfl(io::stderr(), OFlags::empty())?;
        let name = &launch.argv[0];
        let own_path = launch.env.iter().any(|(variable, _)| variable == "PATH");
        let mut command = Command::new(if own_path { name.into() } else { self.resolve(name) });
        if launch.isolated {
            command.env_clear();
        }
        if let Some(file) = &launch.stdin {
            command.stdin(File::open(file)?);
        }
        command.arg0(name).args(&launch.argv[1..]).envs(launch.env.iter().map(|(name, value)| (name, value)));
        command.current_dir(&launch.folder).process_group(0);
        if !launch.has_result {
            command.stdout(io::stderr());
        }
        let deadline = Instant::now() + SHORT_GRACE;
        loop {
            match command.spawn() {
                // The worker was starting a supervisor just as it wrote this program's file.
                Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(5));
                }
                spawned => {
                    return spawned.map(|child| Pid::from_child(&child)).inspect_err(|_| self.programs.clear());
                }
            }
        }
    }

    /// Looks through `PATH` once for each program, not once for each command.
    fn resolve(&mut self, name: &str) -> PathBuf {
        if let Some(known) = self.programs.get(name) {
            return known.clone();
        }
        let path = std::env::var_os("PATH").filter(|_| !name.contains('/')).unwrap_or_default();
        let mut candidates =
            std::env::split_paths(&path).take_while(|folder| folder.is_absolute()).map(|folder| folder.join(name));
        let found = candidates.find(|file| file.is_file() && rustix::fs::access(file, Access::EXEC_OK).is_ok());
        found.inspect(|file| drop(self.programs.insert(name.into(), file.clone()))).unwrap_or_else(|| name.into())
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
        const LOOK_AGAIN: Duration = Duration::from_millis(20);
        // A process of another user's, or one stuck in the kernel, cannot be made to end.
        const GIVE_UP: Duration = Duration::from_secs(10);
        let signal_all = |signals: &[Signal]| {
            for pid in Processes::scan().descendants(rustix::process::getpid()) {
                signals.iter().for_each(|&signal| _ = rustix::process::kill_process(pid, signal));
            }
        };
        if !self.reap() {
            return;
        }
        signal_all(&[Signal::TERM, Signal::CONT]);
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
