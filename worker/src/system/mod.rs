//! Every call that only Linux has.

mod files;
mod landlock;
mod memory;
mod writers;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use procfs::CurrentSI;
use rustix::io::Errno;
use rustix::process::{Pid, Resource};

pub(crate) use self::landlock::{Access, Confiner, Right, landlock_version};
pub(crate) use files::{await_file_time_after, dates_mapped_writes, file_time_nanos, is_plain, reflink};
pub use files::{copy_tree, remove_tree};
pub(crate) use writers::{Opened, bytes_written, name_of, opened_for_writing};

static USERS_FILE_LIMIT: OnceLock<Option<u64>> = OnceLock::new();

/// Time since the machine started, counting the time that it was suspended.
pub fn uptime() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Boottime).try_into().unwrap_or_default()
}

/// This program, even if its file has since been replaced by a newer one.
pub fn own_program() -> &'static Path {
    Path::new("/proc/self/exe")
}

/// A short path to `name` in an open folder. A socket's path may be only about 100 bytes long.
pub fn short_path(folder: &File, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into()
}

/// Each attempt and each connection holds a few files, and the usual soft limit is 1,024.
pub fn allow_many_files() {
    let most = rustix::process::getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    limit_files(most.min(1 << 16).max(users_file_limit().unwrap_or(0)));
}

/// The soft limit on open files that this process was started with, which its units get.
pub(crate) fn users_file_limit() -> Option<u64> {
    *USERS_FILE_LIMIT.get_or_init(|| rustix::process::getrlimit(Resource::Nofile).current)
}

pub(crate) fn limit_files(files: u64) {
    let limit = rustix::process::Rlimit { current: Some(files), ..rustix::process::getrlimit(Resource::Nofile) };
    rustix::process::setrlimit(Resource::Nofile, limit).ok();
}

/// Whether an error is about what this process lacks at the moment, and says nothing about the file.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM))
}

/// Each of a worker's threads touches a little memory of its own, and huge pages would round all of that up.
/// Processes inherit this setting, so a supervisor turns them back on for its commands.
pub(crate) fn use_huge_pages(allowed: bool) {
    rustix::thread::disable_transparent_huge_pages(!allowed).ok();
}

pub(crate) fn file_in_memory() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("fanwave", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

pub(crate) fn parent_of(pid: Pid) -> Option<Pid> {
    Pid::from_raw(procfs::process::Process::new(pid.as_raw_pid()).ok()?.stat().ok()?.ppid)
}

/// How much one exec takes: its arguments and variables, each with a NUL and a pointer.
pub(crate) fn exec_bytes() -> usize {
    let stack = rustix::process::getrlimit(Resource::Stack).current.unwrap_or(u64::MAX);
    (stack / 4).clamp(128 << 10, 6 << 20) as usize
}

/// Where this process finds what another, in a mount namespace of its own, has at `path`.
pub(crate) fn as_seen_by(pid: Pid, path: &Path) -> PathBuf {
    Path::new(&format!("/proc/{}/root", pid.as_raw_pid())).join(path.strip_prefix("/").unwrap_or(path))
}

/// Makes this process the parent of any descendant whose own parent dies, and names it so that
/// killing every `fanwave` leaves it to clean up.
pub(crate) fn adopt_orphans() -> io::Result<()> {
    rustix::thread::set_name(c"unit-supervisor")?;
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// A view of all processes at one moment.
pub(crate) struct Processes {
    children: HashMap<i32, Vec<i32>>,
    /// Each one's cpu ticks, with those of the children that it has waited for.
    ticks: HashMap<i32, u64>,
    sessions: Vec<(i32, i32)>,
}

impl Processes {
    pub fn scan() -> Self {
        let mut processes = Self { children: HashMap::new(), ticks: HashMap::new(), sessions: Vec::new() };
        for stat in
            procfs::process::all_processes().into_iter().flatten().flatten().filter_map(|process| process.stat().ok())
        {
            processes.sessions.push((stat.pid, stat.session));
            processes.children.entry(stat.ppid).or_default().push(stat.pid);
            processes.ticks.insert(stat.pid, stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64);
        }
        processes
    }

    pub fn descendants(&self, root: Pid) -> Vec<Pid> {
        let mut found = vec![root.as_raw_pid()];
        let mut next = 0;
        while let Some(pid) = found.get(next).filter(|_| next <= self.ticks.len()) {
            found.extend(self.children.get(pid).into_iter().flatten());
            next += 1;
        }
        found[1..].iter().filter_map(|&pid| Pid::from_raw(pid)).collect()
    }

    pub fn in_session(&self, leader: Pid) -> impl Iterator<Item = Pid> {
        self.sessions
            .iter()
            .filter(move |(_, session)| *session == leader.as_raw_pid())
            .filter_map(|&(pid, _)| Pid::from_raw(pid))
    }

    /// All the cpu time that `root` and its descendants, living or dead, have used.
    pub fn cpu_time(&self, root: Pid) -> Duration {
        let family = self.descendants(root).into_iter().chain([root]);
        from_ticks(family.filter_map(|pid| self.ticks.get(&pid.as_raw_pid())).sum())
    }

    /// The memory of `root`'s descendants that the kernel cannot simply drop.
    pub fn memory_bytes(&self, root: Pid) -> u64 {
        memory::held_by(&self.descendants(root))
    }
}

fn from_ticks(ticks: u64) -> Duration {
    Duration::from_secs_f64(ticks as f64 / procfs::ticks_per_second() as f64)
}

/// How many cpus this process may run on.
pub(crate) fn allowed_cpus() -> u64 {
    rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count().into())
}

/// The time for which those cpus have been busy. Niced work is left out, as it gives way.
pub(crate) fn busy_time() -> Duration {
    let (Ok(allowed), Ok(stats)) = (rustix::thread::sched_getaffinity(None), procfs::KernelStats::current()) else {
        return Duration::ZERO;
    };
    let cpus = stats.cpu_time.iter().enumerate().filter(|(cpu, _)| allowed.is_set(*cpu));
    from_ticks(cpus.map(|(_, time)| time.user + time.system).sum())
}

/// How many processes the kernel has killed for memory.
pub(crate) fn oom_kills() -> i64 {
    procfs::vmstat().ok().and_then(|counters| counters.get("oom_kill").copied()).unwrap_or(0)
}

/// The folders of this process's control groups, each with the mount that it is under.
pub(crate) fn control_groups() -> Vec<(PathBuf, PathBuf)> {
    let groups = procfs::process::Process::myself().and_then(|process| process.cgroups());
    let relevant = groups.into_iter().flatten().filter_map(|group| {
        let controller =
            ["memory", "cpu"].into_iter().find(|name| group.controllers.iter().any(|listed| listed == name));
        let mount = Path::new("/sys/fs/cgroup").join(controller.or((group.hierarchy == 0).then_some(""))?);
        Some((mount.join(group.pathname.trim_start_matches('/')), mount))
    });
    relevant.collect()
}

/// Whether one is on the bus, with or without a driver.
pub(crate) fn has_nvidia_card() -> bool {
    let mut devices = std::fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten();
    devices.any(|device| {
        std::fs::read_to_string(device.path().join("vendor")).is_ok_and(|vendor| vendor.trim() == "0x10de")
    })
}
