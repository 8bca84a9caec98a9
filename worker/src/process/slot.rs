//! The worker's end of a supervisor, with the folders that its attempts run in.

use std::ffi::OsString;
use std::fs;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, UNIX_EPOCH};

use fanwave_blobs::at;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::process::{Pid, Signal};

use super::{Exit, Launch, Request, SUPERVISE, receive, remove_tree, send};
use crate::system::{self, Processes};

/// The modification time of an empty folder, in 2001.
const UNTOUCHED: Duration = Duration::from_secs(987_654_322);

const KEPT_IDLE: Duration = Duration::from_secs(10);

/// The folders of one attempt.
pub struct Folders {
    root: PathBuf,
    /// Where its commands run.
    pub work: PathBuf,
    pub tmp: PathBuf,
}

impl Folders {
    pub fn create(root: PathBuf) -> io::Result<Self> {
        let folders = Self { work: root.join("work"), tmp: root.join("tmp"), root };
        for folder in [&folders.work, &folders.tmp] {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(at(folder))?;
        }
        Ok(folders)
    }

    /// A file of fanwave's own, such as the list of items, out of the command's way.
    pub fn aside(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Leaves them as they were made. A folder that still has its stamp has not been touched, which
    /// takes one call to find out where reading it takes five.
    fn empty(&self) -> io::Result<()> {
        for folder in [&self.work, &self.tmp, &self.root] {
            let metadata = folder.symlink_metadata()?;
            if !metadata.is_dir() || metadata.mode() & 0o777 != 0o700 {
                return Err(io::ErrorKind::InvalidData.into());
            } else if metadata.modified()? == UNIX_EPOCH + UNTOUCHED {
                continue;
            }
            for entry in folder.read_dir()? {
                let entry = entry?;
                match (entry.file_type()?.is_dir(), entry.path()) {
                    (true, path) if path == self.work || path == self.tmp => {}
                    (true, path) => remove_tree(&path)?,
                    (false, path) => fs::remove_file(path)?,
                }
            }
            fs::File::open(folder)?.set_modified(UNIX_EPOCH + UNTOUCHED)?;
        }
        Ok(())
    }
}

/// Whoever waits for a command.
pub trait Watch {
    fn output(&mut self, is_stdout: bool, bytes: &[u8]);

    /// The grace to stop the command with, once it should be stopped.
    fn wants_stop(&self) -> Option<Duration>;
}

pub struct Ending {
    pub exit: Exit,
    pub timed_out: bool,
}

pub struct Slot {
    supervisor: Child,
    control: UnixStream,
    /// Standard output, then standard error.
    pipes: [PipeReader; 2],
    woken: UnixStream,
    /// A byte written here makes the slot ask [`Watch::wants_stop`].
    pub waker: Arc<UnixStream>,
    pub folders: Folders,
    buffer: Box<[u8]>,
    /// A command may have left processes running.
    unswept: bool,
    broken: bool,
}

impl Slot {
    fn start(root: PathBuf, env: &[(OsString, OsString)]) -> io::Result<Self> {
        let folders = Folders::create(root)?;
        let ((control, theirs), (woken, waker)) = (UnixStream::pair()?, UnixStream::pair()?);
        let ((stdout, stdout_end), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
        for pipe in [&stdout, &stderr] {
            rustix::fs::fcntl_setfl(pipe, OFlags::NONBLOCK)?;
        }
        waker.set_nonblocking(true)?;
        let mut command = Command::new(system::own_program());
        command.arg0("unit-supervisor").arg(SUPERVISE).env_clear().envs(env.iter().map(|(name, value)| (name, value)));
        let supervisor = command.stdin(OwnedFd::from(theirs)).stdout(stdout_end).stderr(stderr_end).spawn()?;
        let (pipes, waker, buffer) = ([stdout, stderr], Arc::new(waker), vec![0; 64 << 10].into());
        Ok(Self { supervisor, control, pipes, woken, waker, folders, buffer, unswept: false, broken: false })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.supervisor)
    }

    pub fn run(&mut self, launch: Launch, limit: Option<Duration>, watch: &mut dyn Watch) -> io::Result<Ending> {
        self.unswept = !launch.sweep;
        self.exchange(&Request::Run(launch), limit, watch)
    }

    pub fn sweep(&mut self, watch: &mut dyn Watch) -> io::Result<()> {
        if std::mem::take(&mut self.unswept) {
            self.exchange(&Request::Sweep, None, watch)?;
        }
        Ok(())
    }

    fn exchange(&mut self, request: &Request, limit: Option<Duration>, watch: &mut dyn Watch) -> io::Result<Ending> {
        let ending = send(&self.control, request).and_then(|()| self.follow(limit, watch));
        self.broken = ending.is_err();
        if self.broken {
            // Its orphans have gone to init, but all that have not left its session can still be found.
            Processes::scan()
                .in_session(self.pid())
                .for_each(|pid| _ = rustix::process::kill_process(pid, Signal::KILL));
        }
        ending.map_err(|error| io::Error::new(error.kind(), format!("its supervisor ended: {error}")))
    }

    /// Passes on output until the supervisor answers. `limit` is on a clock that stops during
    /// suspend, as the command does.
    fn follow(&mut self, limit: Option<Duration>, watch: &mut dyn Watch) -> io::Result<Ending> {
        const GRACE: Duration = Duration::from_secs(5);
        let (start, mut stopped, mut timed_out) = (Instant::now(), false, false);
        loop {
            let left = limit.filter(|_| !stopped).map(|limit| limit.saturating_sub(start.elapsed()));
            timed_out |= left == Some(Duration::ZERO);
            if let Some(grace) = watch.wants_stop().or(timed_out.then_some(GRACE)).filter(|_| !stopped) {
                send(&self.control, &Request::Stop(grace.as_millis() as u64))?;
                stopped = true;
                continue;
            }
            let [stdout, stderr] = &self.pipes;

            // The answer is looked for first, so whatever was written before it is seen in the pipes.
            let mut waited = [self.control.as_fd(), stdout.as_fd(), stderr.as_fd(), self.woken.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let _interrupted = poll(&mut waited, left.and_then(|time| Timespec::try_from(time).ok()).as_ref());
            let [answered, out, err, woken] = waited.map(|fd| !fd.revents().is_empty());
            if woken {
                let _wakes = self.woken.read(&mut self.buffer)?;
            }
            // A pipe holds at most 1 MB, and something left in the background may never stop writing.
            let reads = if answered { 16 } else { 1 };
            for (pipe, ready) in [out, err].into_iter().enumerate() {
                (0..reads).take_while(|_| ready && self.pass_on(pipe, watch)).for_each(drop);
            }
            if answered {
                return Ok(Ending { exit: receive(&self.control)?, timed_out });
            }
        }
    }

    fn pass_on(&mut self, pipe: usize, watch: &mut dyn Watch) -> bool {
        let read = self.pipes[pipe].read(&mut self.buffer).unwrap_or(0);
        if read > 0 {
            watch.output(pipe == 0, &self.buffer[..read]);
        }
        read > 0
    }

    /// Ends the supervisor, and waits until it has stopped everything below it.
    fn close(mut self) {
        self.control.shutdown(std::net::Shutdown::Both).ok();
        self.supervisor.wait().ok();
        remove_tree(&self.folders.root).ok();
    }
}

/// The slots that no attempt is using.
pub struct Slots {
    root: PathBuf,
    env: Vec<(OsString, OsString)>,
    made: AtomicU64,
    idle: Mutex<Vec<(Slot, Instant)>>,
}

impl Slots {
    pub fn new(root: &Path, env: Vec<(OsString, OsString)>) -> Self {
        Self { root: root.into(), env, made: AtomicU64::new(0), idle: Mutex::default() }
    }

    pub fn take(&self) -> io::Result<Slot> {
        loop {
            let idle = self.idle.lock().expect("no holder panics").pop();
            let Some((mut slot, _)) = idle else {
                return Slot::start(self.root.join(self.made.fetch_add(1, Ordering::Relaxed).to_string()), &self.env);
            };
            match slot.supervisor.try_wait()? {
                Some(_) => slot.close(),
                None => return Ok(slot),
            }
        }
    }

    pub fn give_back(&self, slot: Slot) {
        match slot.broken || slot.unswept || slot.folders.empty().is_err() {
            true => slot.close(),
            false => self.idle.lock().expect("no holder panics").push((slot, Instant::now())),
        }
    }

    /// Closes the slots that have long been idle, or all idle ones.
    pub fn retire(&self, all: bool) {
        let mut idle = self.idle.lock().expect("no holder panics");
        let retired: Vec<_> = idle.extract_if(.., |(_, since)| all || since.elapsed() > KEPT_IDLE).collect();
        drop(idle);
        retired.into_iter().for_each(|(slot, _)| slot.close());
    }
}
