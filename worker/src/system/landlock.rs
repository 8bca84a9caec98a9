//! Holding a thread, and all that it starts, to some paths with Landlock.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, LandlockStatus, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetStatus, Scope,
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
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
        let handled = AccessFs::from_all(NEWEST);
        held_to([layer(handled, self.grants().map(|(path, right)| (path, right.flags())))?], work)
    }
}

/// Starts confined processes. Landlock allows only what every layer of rules allows, so reading gets a layer of
/// its own. That has most of the rules, and is used again for as long as they mean the same.
#[derive(Default)]
pub struct Confiner {
    reading: Option<ReadingLayer>,
}

struct ReadingLayer {
    access: Access,
    /// A rule is about a file and not its name, so it is out of date once an entry of its folder has been replaced.
    folders: Vec<(PathBuf, Option<SystemTime>)>,
    rules: RulesetCreated,
}

impl Confiner {
    /// Like [`Access::within`], for work that starts a process. Landlock lets that process trace the
    /// thread which started it, and with that it could write to this process's memory.
    pub fn start<T: Send>(&mut self, access: &Access, start: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let reading = match self.reading.take().filter(|known| known.is_current_for(access)) {
            Some(known) => known,
            None => ReadingLayer::new(access)?,
        };
        let reading = self.reading.insert(reading).rules.try_clone()?;
        let others = AccessFs::from_all(NEWEST) & !AccessFs::from_read(NEWEST);
        let grants = access.grants().map(|(path, right)| (path, right.flags() & others));
        let writing = layer(others, grants.filter(|(_, flags)| !flags.is_empty()))?;

        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        // Each layer copies the rules of those before it, so the large one comes last.
        let started = held_to([writing, reading], start);
        rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        started
    }
}

impl ReadingLayer {
    fn new(access: &Access) -> io::Result<Self> {
        // An attempt's own folders are new each time, but lie in a workspace that it may read anyway.
        let readable: HashSet<&Path> =
            access.grants().filter(|(_, right)| *right >= Right::Read).map(|(path, _)| path).collect();
        let is_covered = |path: &Path| path.ancestors().skip(1).any(|folder| readable.contains(folder));
        let grants: Vec<_> =
            access.grants().filter(|(path, right)| *right != Right::Connect && !is_covered(path)).collect();
        let folders: HashSet<&Path> = grants.iter().filter_map(|(path, _)| path.parent()).collect();
        let folders = folders.into_iter().map(|folder| (folder.to_owned(), modified(folder))).collect();

        // A layer that is silent about moving files between folders forbids it. The other layer decides that.
        let handled = AccessFs::from_read(NEWEST) | AccessFs::Refer;
        let flags = |right: Right| (right.flags() & handled) | AccessFs::Refer;
        let rules = layer(handled, grants.into_iter().map(|(path, right)| (path, flags(right))))?;
        Ok(Self { access: access.clone(), folders, rules })
    }

    fn is_current_for(&self, access: &Access) -> bool {
        self.access == *access && self.folders.iter().all(|(folder, time)| modified(folder) == *time)
    }
}

fn modified(folder: &Path) -> Option<SystemTime> {
    folder.metadata().and_then(|found| found.modified()).ok()
}

/// Rules that forbid all of `handled`, except where it is granted.
fn layer<'a>(
    handled: BitFlags<AccessFs>,
    grants: impl Iterator<Item = (&'a Path, BitFlags<AccessFs>)>,
) -> io::Result<RulesetCreated> {
    let ruleset = Ruleset::default().handle_access(handled);
    let ruleset = ruleset.and_then(|ruleset| ruleset.scope(Scope::from_all(NEWEST))?.create());
    let mut ruleset = ruleset.map_err(io::Error::other)?;
    for (path, flags) in grants {
        let opened = match open(path).map_err(io::Error::from) {
            Ok(opened) => opened,
            Err(error) if super::is_shortage(&error) => return Err(error),
            // A path that has gone, or that has become a link, gives nothing.
            Err(_) => continue,
        };
        ruleset = ruleset.add_rule(PathBeneath::new(opened, flags)).map_err(io::Error::other)?;
    }
    Ok(ruleset)
}

fn held_to<T: Send, const N: usize>(
    layers: [RulesetCreated; N],
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let confined = || restrict_this_thread(layers).and_then(|()| work());
    std::thread::scope(|threads| {
        std::thread::Builder::new().spawn_scoped(threads, confined)?.join().expect("the work does not panic")
    })
}

fn restrict_this_thread(layers: impl IntoIterator<Item = RulesetCreated>) -> io::Result<()> {
    for layer in layers {
        if layer.restrict_self().map_err(io::Error::other)?.ruleset == RulesetStatus::NotEnforced {
            return Err(io::Error::other("this machine has no Landlock to confine it with"));
        }
    }
    let mut capabilities = rustix::thread::capabilities(None)?;
    capabilities.effective &= KEPT_BY_ROOT;
    capabilities.permitted &= KEPT_BY_ROOT;
    capabilities.inheritable = CapabilitySet::empty();
    Ok(rustix::thread::set_capabilities(None, capabilities)?)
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
