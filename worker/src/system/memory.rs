//! How much memory some processes hold that the kernel cannot simply drop.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use procfs::process::{MMapPath, Process};
use rustix::process::Pid;

use super::files::is_in_memory;

/// Dividing shared pages among their users walks every page, so it is not done for less than this.
const SLIGHT: u64 = 8 << 20;

/// A page counts once, however many of the processes share it. Besides their own and their shared
/// memory, they hold the files in memory that they have open.
pub(super) fn held_by(pids: &[Pid]) -> u64 {
    let processes: Vec<Process> = pids.iter().filter_map(|pid| Process::new(pid.as_raw_pid()).ok()).collect();
    let resident: Vec<u64> = processes.iter().map(resident_bytes).collect();
    let may_share = resident.iter().filter(|&&bytes| bytes > SLIGHT).count() > 1;
    let files: HashMap<u64, u64> = processes.iter().flat_map(open_files_in_memory).collect();
    let mut total = files.values().sum::<u64>();
    let mut shares = Vec::new();
    for (process, resident) in processes.iter().zip(resident) {
        if resident > SLIGHT && (may_share || !files.is_empty()) {
            shares.push((process, share_of(process, &files).unwrap_or(resident)));
        } else {
            total += resident;
        }
    }
    // A process that has ended meanwhile has left its share to those that were read after it.
    total + shares.into_iter().map(|(process, share)| share.min(resident_bytes(process))).sum::<u64>()
}

fn resident_bytes(process: &Process) -> u64 {
    let kibibytes = process.status().map(|status| [status.rssanon, status.rssshmem, status.hugetlbpages]);
    kibibytes.into_iter().flatten().flatten().sum::<u64>() << 10
}

/// Its share of what it maps, less that of `files`, which are counted whole.
fn share_of(process: &Process, files: &HashMap<u64, u64>) -> Option<u64> {
    let rollup = process.smaps_rollup().ok()?.memory_map_rollup.into_iter().next()?.extension.map;
    let huge = ["Private_Hugetlb", "Shared_Hugetlb"].iter().filter_map(|kind| rollup.get(*kind)).sum::<u64>();
    let share = rollup.get("Pss_Anon")? + rollup.get("Pss_Shmem")? + huge;
    if files.is_empty() {
        return Some(share);
    }
    let maps = process.smaps().ok()?.into_iter();
    let of_files = maps.filter(|map| files.contains_key(&map.inode) && matches!(map.pathname, MMapPath::Path(_)));
    Some(share.saturating_sub(of_files.filter_map(|map| map.extension.map.get("Pss").copied()).sum()))
}

/// Each by its inode, with its size: a memfd, POSIX shared memory, or any file on a tmpfs.
fn open_files_in_memory(process: &Process) -> Vec<(u64, u64)> {
    let descriptors = Path::new(&format!("/proc/{}/fd", process.pid)).read_dir().into_iter().flatten().flatten();
    let in_memory = descriptors.filter(|descriptor| is_in_memory(&descriptor.path()));
    let files = in_memory.filter_map(|descriptor| descriptor.path().metadata().ok());
    files.filter(|file| file.is_file() && file.blocks() > 0).map(|file| (file.ino(), file.blocks() * 512)).collect()
}
