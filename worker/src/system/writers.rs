//! What another process is writing to.

use std::path::PathBuf;

use procfs::process::{FDPermissions, FDTarget, MMPermissions, MMapPath, Process};
use rustix::process::Pid;

#[derive(PartialEq)]
pub(crate) enum Opened {
    File(PathBuf),
    /// The pipe that is this process's standard output.
    OurStdout,
}

/// Through a descriptor or a shared mapping.
pub(crate) fn opened_for_writing(pid: Pid) -> Vec<Opened> {
    let Ok(process) = Process::new(pid.as_raw_pid()) else { return Vec::new() };
    let stdout = rustix::fs::fstat(std::io::stdout()).map(|pipe| pipe.st_ino).ok();
    let is_stdout = |path: &PathBuf| std::fs::read_link("/proc/self/fd/1").is_ok_and(|own| own == *path);
    let mut opened = Vec::new();
    for descriptor in process.fd().into_iter().flatten().flatten() {
        match descriptor.target {
            _ if !descriptor.mode().contains(FDPermissions::WRITE) => {}
            // For a container it is a named pipe.
            FDTarget::Path(path) if is_stdout(&path) => opened.push(Opened::OurStdout),
            FDTarget::Path(path) => opened.push(Opened::File(path)),
            FDTarget::Pipe(inode) if Some(inode) == stdout => opened.push(Opened::OurStdout),
            _ => {}
        }
    }
    for map in process.maps().into_iter().flatten() {
        if let MMapPath::Path(path) = map.pathname
            && map.perms.contains(MMPermissions::WRITE | MMPermissions::SHARED)
        {
            opened.push(Opened::File(path));
        }
    }
    opened
}

/// By these processes and the children that they have waited for, to any file or pipe.
pub(crate) fn bytes_written(pids: &[Pid]) -> u64 {
    pids.iter().filter_map(|pid| Some(Process::new(pid.as_raw_pid()).ok()?.io().ok()?.wchar)).sum()
}

pub(crate) fn name_of(pid: Pid) -> Option<String> {
    Some(Process::new(pid.as_raw_pid()).ok()?.stat().ok()?.comm)
}
