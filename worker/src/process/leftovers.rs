//! The processes that a command leaves running, and whether any is still writing one of its outputs.

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use crate::system::{self, Opened, Processes};

/// A process that has just been forked may not have opened its file yet.
const SETTLES_IN: Duration = Duration::from_millis(100);
/// Everything in the background inherits the standard output, a server too. So holding that counts
/// only while something has been written or computed within this time.
const QUIET: Duration = Duration::from_secs(5);
/// More than a process that only polls uses in that time.
const WORKING: Duration = Duration::from_millis(500);
const NAMED: usize = 5;

/// What must be closed before a command counts as ended.
#[derive(Default, Serialize, Deserialize)]
pub struct Outputs {
    pub paths: Vec<PathBuf>,
    pub has_stdout: bool,
}

#[derive(Debug, PartialEq)]
pub enum Activity {
    StillWriting,
    Ended,
    /// Some process has the standard output open, and has gone quiet.
    StdoutAbandoned,
}

pub struct Leftovers<'a> {
    outputs: &'a Outputs,
    /// They descend from this process.
    root: Pid,
    /// What earlier commands, such as `setup`, left running.
    earlier: HashSet<Pid>,
    last_writer_seen: Instant,
    /// When they were last seen to work, and how many bytes and how much cpu time they had come to.
    last_work: (Instant, u64, Duration),
    has_told: bool,
}

/// Adds a line to the attempt's log.
pub fn tell(what: &str, processes: &[Pid]) {
    let mut names: Vec<String> = processes.iter().take(NAMED).filter_map(|&pid| system::name_of(pid)).collect();
    if processes.len() > NAMED {
        names.push(format!("{} more", processes.len() - NAMED));
    }
    let _nobody_reads = std::io::stderr().write_all(format!("[fanwave: {what}: {}]\n", names.join(", ")).as_bytes());
}

impl<'a> Leftovers<'a> {
    /// Call when the command's own process has exited.
    pub fn new(outputs: &'a Outputs, root: Pid, earlier: HashSet<Pid>) -> Self {
        let now = Instant::now();
        Self { outputs, root, earlier, last_writer_seen: now, last_work: (now, 0, Duration::ZERO), has_told: false }
    }

    pub fn look(&mut self) -> Activity {
        let processes = Processes::scan();

        let of_earlier: HashSet<Pid> = self.earlier.iter().flat_map(|&pid| processes.descendants(pid)).collect();
        let mut own = processes.descendants(self.root);
        own.retain(|pid| !self.earlier.contains(pid) && !of_earlier.contains(pid));
        let mut writers = Vec::new();
        let mut holders = Vec::new();
        for &pid in &own {
            let opened = system::opened_for_writing(pid);
            let is_output = |opened: &Opened| matches!(opened, Opened::File(file) if self.outputs.paths.iter().any(|output| file.starts_with(output)));
            if opened.iter().any(is_output) {
                writers.push(pid);
            } else if self.outputs.has_stdout && opened.contains(&Opened::OurStdout) {
                holders.push(pid);
            }
        }
        let is_quiet = self.is_quiet(system::bytes_written(&own), processes.cpu_time(self.root));
        if !writers.is_empty() || (!holders.is_empty() && !is_quiet) {
            self.last_writer_seen = Instant::now();
            if !std::mem::replace(&mut self.has_told, true) {
                tell("waiting for what still has an output open", &[writers, holders].concat());
            }
            Activity::StillWriting
        } else if !holders.is_empty() {
            Activity::StdoutAbandoned
        } else if !own.is_empty() && self.last_writer_seen.elapsed() < SETTLES_IN {
            Activity::StillWriting
        } else {
            Activity::Ended
        }
    }

    fn is_quiet(&mut self, bytes: u64, cpu: Duration) -> bool {
        let (_, bytes_before, cpu_before) = self.last_work;
        if bytes != bytes_before || cpu > cpu_before + WORKING {
            self.last_work = (Instant::now(), bytes, cpu);
        }
        self.last_work.0.elapsed() > QUIET
    }
}
