//! Moving a file that has arrived to its place, in one step.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use fanwave_blobs::Stamp;
use rustix::fs::{CWD, RenameFlags};
use rustix::io::Errno;

/// Fails if something is at `to`.
pub fn move_new(from: &Path, to: &Path) -> io::Result<()> {
    move_to(from, to, RenameFlags::NOREPLACE)
}

pub fn move_over(from: &Path, to: &Path) -> io::Result<()> {
    move_to(from, to, RenameFlags::empty())
}

fn rename(from: &Path, to: &Path, flags: RenameFlags) -> io::Result<()> {
    match rustix::fs::renameat_with(CWD, from, CWD, to, flags) {
        // NFS takes no flags.
        Err(Errno::INVAL | Errno::NOSYS) => fs::rename(from, to),
        renamed => Ok(renamed?),
    }
}

/// A file or a link is copied if `to` is on another disk, as it is where a volume is mounted inside the folder.
fn move_to(from: &Path, to: &Path, flags: RenameFlags) -> io::Result<()> {
    let error = match rename(from, to, flags) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => error,
        renamed => return renamed,
    };
    let found = from.symlink_metadata()?;
    if found.is_dir() {
        return Err(error);
    }
    let beside = tempfile::Builder::new().prefix(".fanwave-").tempdir_in(to.parent().expect("it is in a folder"))?;
    let copy = beside.path().join("copy");
    if found.is_symlink() {
        std::os::unix::fs::symlink(from.read_link()?, &copy)?;
    } else {
        fs::copy(from, &copy)?;
        Stamp::of(&found).apply_to_file(&File::open(&copy)?)?;
    }
    rename(&copy, to, flags)
}
