//! The one interface through which an attempt starts a process.

use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::container::ContainerSpec;
use super::leftovers::Outputs;
use super::overlay::Overlay;
use crate::system::Access;

/// Starts the commands of one attempt at a time, and answers for every process that they start.
pub trait Launcher: Send {
    /// Runs a command to its end. It is stopped after `limit`, or when `watch` wants that. An error
    /// is a fault of the launcher's own; a program that cannot be started is an [`Exit::NotStarted`].
    fn run(&mut self, launch: Launch, limit: Option<Duration>, watch: &mut dyn Watch) -> io::Result<Ending> {
        self.start(launch, watch)?;
        self.finish(limit, watch)
    }

    /// The first half of [`Launcher::run`].
    fn start(&mut self, launch: Launch, watch: &mut dyn Watch) -> io::Result<()>;

    /// Between the halves: waits until the command prints or ends, `awaited` can be read, the watcher
    /// is woken, or `at_most` has passed. All that was printed before `awaited` was written is passed on.
    fn attend(
        &mut self,
        awaited: BorrowedFd<'_>,
        at_most: Option<Duration>,
        watch: &mut dyn Watch,
    ) -> io::Result<Option<Ending>>;

    /// The second half.
    fn finish(&mut self, limit: Option<Duration>, watch: &mut dyn Watch) -> io::Result<Ending>;

    /// Gives later commands an overlay. Returns where the worker finds what they have at `path`.
    fn mount(&mut self, overlay: Overlay, path: &Path) -> io::Result<PathBuf>;

    /// Stops whatever earlier commands left running. If that fails, the launcher is no longer reusable.
    fn sweep(&mut self, watch: &mut dyn Watch);

    /// Whether nothing that its commands started is left.
    fn is_swept(&self) -> bool;

    /// Whether it could serve another attempt, which would find no trace of earlier ones.
    fn is_reusable(&mut self) -> bool;

    /// Stops every process of its own, and waits until they have gone.
    fn close(self: Box<Self>);
}

#[derive(Default, Serialize, Deserialize)]
pub struct Launch {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    /// It gets `env` alone, and none of the supervisor's own variables.
    pub isolated: bool,
    pub folder: PathBuf,
    pub stdin: Option<PathBuf>,
    /// What its descriptor 3 writes to.
    pub answers: Option<PathBuf>,
    /// Otherwise its standard output goes to the log alone, as does that of what it leaves running.
    pub has_result: bool,
    pub outputs: Outputs,
    /// Whether to sweep before answering.
    pub sweep: bool,
    /// All that it may reach, if it is confined.
    pub access: Option<Access>,
    #[serde(skip)]
    pub container: Option<Arc<ContainerSpec>>,
    /// A command that asks it to stop, where SIGTERM to its process would not reach it.
    pub stop_with: Vec<String>,
    /// The process that adopts what it leaves running, if that is not its supervisor.
    pub orphans_go_to: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    NotStarted(String),
}

pub struct Ending {
    pub exit: Exit,
    pub timed_out: bool,
    pub at: Instant,
    /// Some process that the command left still had the standard output open.
    pub stdout_abandoned: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Whoever waits for a command.
pub trait Watch {
    /// Called before the command starts.
    fn starting(&mut self, tree: &ProcessTree);

    fn output(&mut self, stream: Stream, bytes: &[u8]);

    /// The grace to stop the command with, once it should be stopped.
    fn wants_stop(&self) -> Option<Duration>;

    /// Called just before the command is told to stop.
    fn stopping(&mut self) {}
}

/// For a command whose output nobody reads.
pub struct Unwatched;

impl Watch for Unwatched {
    fn starting(&mut self, _: &ProcessTree) {}

    fn output(&mut self, _: Stream, _: &[u8]) {}

    fn wants_stop(&self) -> Option<Duration> {
        None
    }
}

/// What other threads may know of a launcher's processes.
#[derive(Clone)]
pub struct ProcessTree {
    root: Pid,
    waker: Arc<UnixStream>,
}

impl ProcessTree {
    /// The launcher listens at the other end of `waker`, which must not block.
    pub(super) fn new(root: Pid, waker: UnixStream) -> Self {
        Self { root, waker: Arc::new(waker) }
    }

    pub(super) fn below(&self, root: Pid) -> Self {
        Self { root, waker: self.waker.clone() }
    }

    /// Every process of the launcher's descends from this one.
    pub fn root(&self) -> Pid {
        self.root
    }

    /// Makes the launcher ask [`Watch::wants_stop`].
    pub fn wake(&self) {
        let _already_full = self.waker.as_ref().write(&[0]);
    }
}
