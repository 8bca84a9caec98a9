//! The worker's end of a supervisor.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::{Pid, Signal};

use super::launcher::{Ending, Exit, Launch, ProcessTree, Stream, Unwatched, Watch};
use super::messages::{Answer, Greeting, Request, SUPERVISE, receive, send};
use super::overlay::Overlay;
use crate::system::{self, Processes};

/// For the standard output and the standard error.
pub const PIPE_NAMES: [&str; 2] = ["stdout", "stderr"];

fn named_pipe(path: &Path) -> io::Result<(PipeReader, PipeWriter)> {
    rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
    let open = |flags| rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty());
    Ok((open(OFlags::RDONLY | OFlags::NONBLOCK)?.into(), open(OFlags::WRONLY)?.into()))
}

pub struct Supervised {
    supervisor: Child,
    control: UnixStream,
    stdout: PipeReader,
    stderr: PipeReader,
    /// Where [`ProcessTree::wake`] is heard.
    woken: UnixStream,
    tree: ProcessTree,
    buffer: Box<[u8]>,
    /// A command may have left processes running.
    unswept: bool,
    broken: bool,
    /// It has a mount namespace of its own, which only its end takes away.
    has_mounts: bool,
}

impl Supervised {
    pub fn start(env: &[(OsString, OsString)], link: Option<PathBuf>) -> io::Result<Self> {
        Self::with_pipes(env, link, [io::pipe()?, io::pipe()?])
    }

    /// Other processes can write to its commands' output too, at [`PIPE_NAMES`] in `folder`.
    pub fn with_named_pipes(env: &[(OsString, OsString)], folder: &Path) -> io::Result<Self> {
        let [stdout, stderr] = PIPE_NAMES.map(|name| named_pipe(&folder.join(name)));
        Self::with_pipes(env, None, [stdout?, stderr?])
    }

    fn with_pipes(
        env: &[(OsString, OsString)],
        link: Option<PathBuf>,
        [(stdout, stdout_end), (stderr, stderr_end)]: [(PipeReader, PipeWriter); 2],
    ) -> io::Result<Self> {
        let (control, theirs) = UnixStream::pair()?;
        let (woken, waker) = UnixStream::pair()?;
        for pipe in [&stdout, &stderr] {
            rustix::fs::fcntl_setfl(pipe, OFlags::NONBLOCK)?;
        }
        waker.set_nonblocking(true)?;
        let mut command = Command::new(system::own_program());
        command.arg0("unit-supervisor").arg(SUPERVISE).env_clear().envs(env.iter().map(|(name, value)| (name, value)));
        let supervisor = command.stdin(OwnedFd::from(theirs)).stdout(stdout_end).stderr(stderr_end).spawn()?;
        send(&control, &Greeting { file_limit: system::users_file_limit(), link })?;
        Ok(Self {
            tree: ProcessTree::new(Pid::from_child(&supervisor), waker),
            supervisor,
            control,
            stdout,
            stderr,
            woken,
            buffer: vec![0; 64 << 10].into(),
            unswept: false,
            broken: false,
            has_mounts: false,
        })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.supervisor)
    }

    /// For commands whose real work is done by the descendants of another process.
    pub fn measure_below(&mut self, root: Pid) {
        self.tree = self.tree.below(root);
    }

    pub fn launch(&mut self, launch: Launch, watch: &mut dyn Watch) -> io::Result<()> {
        watch.starting(&self.tree);
        self.unswept = !launch.sweep;
        let sent = send(&self.control, &Request::Run(launch));
        self.unless_broken(sent)
    }

    pub fn attend(
        &mut self,
        awaited: BorrowedFd<'_>,
        at_most: Option<Duration>,
        watch: &mut dyn Watch,
    ) -> io::Result<Option<Ending>> {
        watch.starting(&self.tree);
        let ending = self.pass_time(Some(awaited), at_most, watch);
        self.unless_broken(ending)
    }

    pub fn finish(&mut self, limit: Option<Duration>, watch: &mut dyn Watch) -> io::Result<Ending> {
        let ending = self.follow(limit, watch);
        self.unless_broken(ending)
    }

    pub fn mount(&mut self, overlay: Overlay) -> io::Result<()> {
        self.has_mounts = true;
        match self.exchange(&Request::Mount(overlay), &mut Unwatched)?.exit {
            Exit::NotStarted(why) => Err(io::Error::other(format!("its inputs could not be mounted: {why}"))),
            _ => Ok(()),
        }
    }

    pub fn sweep(&mut self, watch: &mut dyn Watch) -> io::Result<()> {
        if std::mem::take(&mut self.unswept) {
            self.exchange(&Request::Sweep, watch)?;
        }
        Ok(())
    }

    fn exchange(&mut self, request: &Request, watch: &mut dyn Watch) -> io::Result<Ending> {
        let ending = send(&self.control, request).and_then(|()| self.follow(None, watch));
        self.unless_broken(ending)
    }

    fn unless_broken<T>(&mut self, outcome: io::Result<T>) -> io::Result<T> {
        self.broken = outcome.is_err();
        if self.broken {
            // Its orphans have gone to init, but all that have not left its session can still be found.
            Processes::scan()
                .in_session(self.pid())
                .for_each(|pid| _ = rustix::process::kill_process(pid, Signal::KILL));
        }
        outcome.map_err(|error| io::Error::new(error.kind(), format!("its supervisor ended: {error}")))
    }

    /// Passes on output until the supervisor answers. `limit` is on a clock that stops during
    /// suspend, as the command does.
    fn follow(&mut self, limit: Option<Duration>, watch: &mut dyn Watch) -> io::Result<Ending> {
        const GRACE: Duration = Duration::from_secs(5);
        let start = Instant::now();
        let mut stopped = false;
        let mut timed_out = false;
        loop {
            let left = limit.filter(|_| !stopped).map(|limit| limit.saturating_sub(start.elapsed()));
            timed_out |= left == Some(Duration::ZERO);
            if let Some(grace) = watch.wants_stop().or(timed_out.then_some(GRACE)).filter(|_| !stopped) {
                watch.stopping();
                send(&self.control, &Request::Stop(grace.as_millis() as u64))?;
                stopped = true;
                continue;
            }
            if let Some(ending) = self.pass_time(None, left, watch)? {
                return Ok(Ending { timed_out, ..ending });
            }
        }
    }

    /// Waits once for something to happen, and passes on the output that there is.
    fn pass_time(
        &mut self,
        awaited: Option<BorrowedFd<'_>>,
        at_most: Option<Duration>,
        watch: &mut dyn Watch,
    ) -> io::Result<Option<Ending>> {
        // The answers are looked for first, so whatever was written before them is seen in the pipes.
        let control = self.control.as_fd();
        let mut waited =
            [control, awaited.unwrap_or(control), self.stdout.as_fd(), self.stderr.as_fd(), self.woken.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let _interrupted = poll(&mut waited, at_most.and_then(|time| Timespec::try_from(time).ok()).as_ref());
        let [answered, has_come, out, err, woken] = waited.map(|fd| !fd.revents().is_empty());
        if woken {
            let _wakes = self.woken.read(&mut self.buffer)?;
        }
        // A pipe holds at most 1 MB, and something left in the background may never stop writing.
        let reads = if answered || has_come { 16 } else { 1 };
        if out {
            self.pass_on(Stream::Stdout, reads, watch);
        }
        if err {
            self.pass_on(Stream::Stderr, reads, watch);
        }
        if !answered {
            return Ok(None);
        }
        let Answer { exit, stdout_abandoned } = receive(&self.control)?;
        Ok(Some(Ending { exit, timed_out: false, at: Instant::now(), stdout_abandoned }))
    }

    fn pass_on(&mut self, stream: Stream, most_reads: usize, watch: &mut dyn Watch) {
        let pipe = if stream == Stream::Stdout { &mut self.stdout } else { &mut self.stderr };
        for _ in 0..most_reads {
            match pipe.read(&mut self.buffer) {
                Ok(read @ 1..) => watch.output(stream, &self.buffer[..read]),
                _ => return,
            }
        }
    }

    /// Whether nothing that its commands started is left.
    pub fn is_swept(&self) -> bool {
        !self.broken && !self.unswept
    }

    pub fn is_reusable(&mut self) -> bool {
        self.is_swept() && !self.has_mounts && matches!(self.supervisor.try_wait(), Ok(None))
    }

    /// Ends the supervisor, and waits until it has stopped everything below it.
    pub fn close(mut self) {
        self.control.shutdown(std::net::Shutdown::Both).ok();
        self.supervisor.wait().ok();
    }
}
