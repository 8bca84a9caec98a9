//! A place for one attempt at a time: its folders, and a supervisor once it starts a process.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{Folders, Supervised};

const KEPT_IDLE: Duration = Duration::from_secs(10);

type Variables = Arc<[(OsString, OsString)]>;

pub struct Slot {
    pub folders: Folders,
    pub launcher: Launcher,
}

/// Starts its supervisor on first use, as a prompt or a join needs none.
pub struct Launcher {
    env: Variables,
    link: Option<PathBuf>,
    pub started: Option<Supervised>,
}

impl Launcher {
    /// Whether nothing that its commands started is left.
    pub fn is_swept(&self) -> bool {
        self.started.as_ref().is_none_or(Supervised::is_swept)
    }

    pub fn supervisor(&mut self) -> io::Result<&mut Supervised> {
        if self.started.is_none() {
            self.started = Some(Supervised::start(&self.env, self.link.clone())?);
        }
        Ok(self.started.as_mut().expect("it has just been started"))
    }
}

impl Slot {
    fn close(self) {
        self.launcher.started.into_iter().for_each(Supervised::close);
        self.folders.remove();
    }
}

/// The slots that no attempt is using.
pub struct Slots {
    root: PathBuf,
    env: Variables,
    made: AtomicU64,
    idle: Mutex<Vec<(Slot, Instant)>>,
}

impl Slots {
    pub fn new(root: &Path, env: Vec<(OsString, OsString)>) -> Self {
        Self { root: root.into(), env: env.into(), made: AtomicU64::new(0), idle: Mutex::default() }
    }

    /// What every command inherits from the worker.
    pub fn inherited(&self) -> &[(OsString, OsString)] {
        &self.env
    }

    pub fn take(&self) -> io::Result<Slot> {
        let idle = self.idle.lock().expect("no holder panics").pop();
        let Some((mut slot, _)) = idle else {
            let folders = Folders::create(self.root.join(self.made.fetch_add(1, Ordering::Relaxed).to_string()))?;
            let launcher = Launcher { env: self.env.clone(), link: folders.link().map(Into::into), started: None };
            return Ok(Slot { folders, launcher });
        };
        slot.launcher.started.take_if(Supervised::has_ended);
        Ok(slot)
    }

    pub fn give_back(&self, mut slot: Slot) {
        match slot.launcher.started.as_ref().is_none_or(Supervised::is_reusable) && slot.folders.empty().is_ok() {
            true => self.idle.lock().expect("no holder panics").push((slot, Instant::now())),
            false => slot.close(),
        }
    }

    /// Closes the slots that have long been idle, or all idle ones.
    pub fn retire(&self, all: bool) {
        let mut idle = self.idle.lock().expect("no holder panics");
        let retired: Vec<_> = idle.extract_if(.., |(_, since)| all || since.elapsed() > KEPT_IDLE).collect();
        drop(idle);
        retired.into_iter().for_each(|(slot, _)| slot.close());
    }
}
