//! What Linux knows about files, beyond their bytes and modes.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

const TMPFS: u64 = 0x0102_1994;
const HUGETLBFS: u64 = 0x9584_58f6;

pub(crate) fn reflink(original: &File, clone: &File) -> io::Result<()> {
    Ok(rustix::fs::ioctl_ficlone(clone, original)?)
}

/// Whether a file or folder has nothing but what this process would have given it: no other owner, and no attribute.
pub(crate) fn is_plain(path: &Path, found: &Metadata) -> bool {
    let mut names = [0; 64];
    let has_attributes = match rustix::fs::llistxattr(path, &mut names[..]) {
        Ok(length) => !matches!(&names[..length], b"" | b"security.selinux\0"),
        Err(error) => error != rustix::io::Errno::NOTSUP,
    };
    let is_ours =
        found.uid() == rustix::process::geteuid().as_raw() && found.gid() == rustix::process::getegid().as_raw();
    is_ours && !has_attributes
}

/// Whether the bytes of the files at `path` are memory.
pub(crate) fn is_in_memory(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|system| [TMPFS, HUGETLBFS].contains(&(system.f_type as u64)))
}

/// Whether a write through a memory mapping moves the times of a file at `path`.
pub(crate) fn dates_mapped_writes(path: &Path) -> bool {
    !is_in_memory(path)
}

/// The earliest time that a file changed from now on can get, in nanoseconds since 1970.
pub(crate) fn file_time_nanos() -> i64 {
    let now = clock_gettime(ClockId::RealtimeCoarse);
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}

/// Waits for the next tick, if need be. A time further ahead is from a file server's own clock.
pub(crate) fn await_file_time_after(nanos: i64) {
    const LONGEST_TICK: i64 = 20_000_000;
    while (0..LONGEST_TICK).contains(&(nanos - file_time_nanos())) {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Removes whatever is at `path`, even if a unit has made parts of it read-only.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(_) => return Ok(()),
        Ok(found) if !found.is_dir() => return std::fs::remove_file(path),
        Ok(_) if std::fs::remove_dir_all(path).is_ok() => return Ok(()),
        Ok(_) => {}
    }
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o700))?;
        let entries = folder.read_dir()?.flatten();
        folders.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
    }
    std::fs::remove_dir_all(path)
}

/// Copies a file or a folder to `to`, in place of any file or link that is in its way. Links stay links.
pub fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fanwave_blobs::walk(from).follow_root_links(false) {
        let entry = entry?;
        let inner = entry.path().strip_prefix(from).map_err(io::Error::other)?;
        let target = if inner.is_empty() { to.to_owned() } else { to.join(inner) };
        let kind = entry.file_type();
        if kind.is_dir() && target.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            continue;
        }
        remove_tree(&target)?;
        std::fs::create_dir_all(target.parent().unwrap_or(to))?;
        if kind.is_dir() {
            std::fs::create_dir(&target)?;
        } else if kind.is_symlink() {
            std::os::unix::fs::symlink(entry.path().read_link()?, &target)?;
        } else if kind.is_file() {
            std::fs::copy(entry.path(), &target).map_err(fanwave_blobs::at(entry.path()))?;
        }
    }
    Ok(())
}
