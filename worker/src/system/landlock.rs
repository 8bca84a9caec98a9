//! Holding a thread, and all that it starts, to some paths with Landlock.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, LandlockStatus, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope,
};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::process::DumpableBehavior;
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

/// An older kernel enforces the part of this that it knows.
const NEWEST: ABI = ABI::V9;

/// What root keeps, as compilers and `tar` expect it. With the rest it could read other processes' memory or load a module.
const KEPT_BY_ROOT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETGID);

/// What may be done with a file, or with all that is in a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Right {
    /// Seeing the names in a folder.
    List,
    /// Calling the sockets in a folder.
    Connect,
    /// Reading, and running programs.
    Read,
    /// Writing too, but making no link and moving nothing between folders, which could bring one in.
    /// The worker can therefore trust a path there.
    WriteFiles,
    Write,
}

impl Right {
    fn flags(self) -> BitFlags<AccessFs> {
        let write = AccessFs::from_all(NEWEST) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
        match self {
            Self::List => AccessFs::ReadDir.into(),
            Self::Connect => AccessFs::ResolveUnix.into(),
            Self::Read => AccessFs::from_read(NEWEST),
            Self::WriteFiles => write & !(AccessFs::MakeSym | AccessFs::Refer),
            Self::Write => write,
        }
    }
}

/// All that a confined process may reach. Each path is a real one, with no link in it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Access(Vec<(PathBuf, Right)>);

impl Access {
    pub fn allow(&mut self, path: impl Into<PathBuf>, right: Right) {
        self.0.push((path.into(), right));
    }

    pub fn add(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    pub fn grants(&self) -> impl Iterator<Item = (&Path, Right)> {
        self.0.iter().map(|(path, right)| (path.as_path(), *right))
    }

    /// The most that it allows there.
    pub fn right_to(&self, path: &Path) -> Option<Right> {
        self.grants().filter(|(granted, _)| path.starts_with(granted)).map(|(_, right)| right).max()
    }

    /// Does `work` on a thread that is held to these paths.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let confined = || self.restrict_this_thread().and_then(|()| work());
        std::thread::scope(|threads| {
            std::thread::Builder::new().spawn_scoped(threads, confined)?.join().expect("the work does not panic")
        })
    }

    /// Like [`Access::within`], for work that starts a process. Landlock lets that process trace the
    /// thread which started it, and with that it could write to this process's memory.
    pub fn starting<T: Send>(&self, start: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        let started = self.within(start);
        rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        started
    }

    fn restrict_this_thread(&self) -> io::Result<()> {
        let ruleset = Ruleset::default().handle_access(AccessFs::from_all(NEWEST));
        let ruleset = ruleset.and_then(|ruleset| ruleset.scope(Scope::from_all(NEWEST))?.create());
        let mut ruleset = ruleset.map_err(io::Error::other)?;
        for (path, right) in self.grants() {
            // A path that has gone, or that has become a link, gives nothing.
            let Ok(opened) = open(path) else { continue };
            ruleset = ruleset.add_rule(PathBeneath::new(opened, right.flags())).map_err(io::Error::other)?;
        }
        if ruleset.restrict_self().map_err(io::Error::other)?.ruleset == RulesetStatus::NotEnforced {
            return Err(io::Error::other("this machine has no Landlock to confine it with"));
        }
        let mut capabilities = rustix::thread::capabilities(None)?;
        capabilities.effective &= KEPT_BY_ROOT;
        capabilities.permitted &= KEPT_BY_ROOT;
        capabilities.inheritable = CapabilitySet::empty();
        Ok(rustix::thread::set_capabilities(None, capabilities)?)
    }
}

fn open(path: &Path) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// The version of Landlock that is in force, if this kernel has one.
pub fn landlock_version() -> Option<u8> {
    static VERSION: LazyLock<Option<u8>> = LazyLock::new(|| {
        let try_it = || Ruleset::default().handle_access(AccessFs::Execute)?.create()?.restrict_self();
        match std::thread::spawn(try_it).join().ok()?.ok()?.landlock {
            LandlockStatus::Available { effective_abi, .. } => Some(effective_abi as u8),
            _ => None,
        }
    });
    *VERSION
}
