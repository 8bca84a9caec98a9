//! What a file has besides its bytes.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT};
use serde::{Deserialize, Serialize};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

fn nanos(seconds: i64, nanos: i64) -> i64 {
    seconds.saturating_mul(NANOS_PER_SECOND).saturating_add(nanos)
}

/// A modification time and permission bits. Stamps are stored, and are no part of what a file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    modified_nanos: i64,
    mode: u16,
}

impl Stamp {
    pub fn new(modified_nanos: i64, mode: u32) -> Self {
        Self { modified_nanos, mode: (mode & 0o777) as u16 }
    }

    /// Since 1970.
    pub fn modified_nanos(self) -> i64 {
        self.modified_nanos
    }

    pub fn mode(self) -> u32 {
        self.mode.into()
    }

    pub fn of(metadata: &Metadata) -> Self {
        Self::new(nanos(metadata.mtime(), metadata.mtime_nsec()), metadata.mode())
    }

    /// Whether the file is as [`Stamp::apply_to_file`] would leave it.
    pub fn is_on_file(self, metadata: &Metadata) -> bool {
        let found = Self::of(metadata);
        found.modified_nanos == self.modified_nanos && found.mode == self.mode | 0o600
    }

    fn times(self) -> Timestamps {
        Timestamps {
            last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
            last_modification: Timespec {
                tv_sec: self.modified_nanos.div_euclid(NANOS_PER_SECOND),
                tv_nsec: self.modified_nanos.rem_euclid(NANOS_PER_SECOND),
            },
        }
    }

    fn permissions(self, for_owner: u16) -> fs::Permissions {
        PermissionsExt::from_mode(u32::from(self.mode & 0o777 | for_owner))
    }

    /// The file's owner can always read and write it.
    pub fn apply_to_file(self, file: &File) -> io::Result<()> {
        rustix::fs::futimens(file, &self.times())?;
        ignoring_unsupported(file.set_permissions(self.permissions(0o600)))
    }

    pub fn apply_to_folder(self, folder: &Path) -> io::Result<()> {
        self.apply_time(folder)?;
        ignoring_unsupported(fs::set_permissions(folder, self.permissions(0o700)))
    }

    /// Never follows a link.
    pub fn apply_time(self, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::utimensat(CWD, path, &self.times(), AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

/// A memory stick or a Windows share has no permission bits, and results must still arrive there.
fn ignoring_unsupported(set: io::Result<()>) -> io::Result<()> {
    match set {
        Err(error) if matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported) => Ok(()),
        other => other,
    }
}

/// Differs after any change to a file on this machine, as no program can set the time of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    inode: u64,
    size: u64,
    changed_nanos: i64,
}

impl Signature {
    pub fn of(metadata: &Metadata) -> Self {
        let changed_nanos = nanos(metadata.ctime(), metadata.ctime_nsec());
        Self { inode: metadata.ino(), size: metadata.len(), changed_nanos }
    }

    /// When the file was last changed, in nanoseconds since 1970.
    pub fn changed_nanos(self) -> i64 {
        self.changed_nanos
    }

    /// Whether its file system may keep only whole seconds, so that a quick change would not show.
    pub fn is_coarse(self) -> bool {
        self.changed_nanos % NANOS_PER_SECOND == 0
    }
}
