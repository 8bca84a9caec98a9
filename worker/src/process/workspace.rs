//! A place for one attempt at a time: its folders, and what starts its processes.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::folders::Folders;
use super::launcher::Launcher;
use super::plain::PlainLauncher;

const KEPT_IDLE: Duration = Duration::from_secs(10);

pub struct Workspace {
    folders: Folders,
    launcher: Box<dyn Launcher>,
}

impl Workspace {
    pub fn parts(&mut self) -> (&Folders, &mut dyn Launcher) {
        (&self.folders, self.launcher.as_mut())
    }

    pub fn close(self) {
        self.launcher.close();
        self.folders.remove();
    }
}

/// Makes workspaces, and keeps those that no attempt is using.
pub struct Workspaces {
    root: PathBuf,
    inherited: Arc<[(OsString, OsString)]>,
    made: AtomicU64,
    /// Each with when it was given back.
    idle: Mutex<Vec<(Workspace, Instant)>>,
}

impl Workspaces {
    pub fn new(root: &Path, inherited: Vec<(OsString, OsString)>) -> Self {
        Self { root: root.into(), inherited: inherited.into(), made: AtomicU64::new(0), idle: Mutex::default() }
    }

    /// What every command inherits from the worker.
    pub fn inherited(&self) -> &[(OsString, OsString)] {
        &self.inherited
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Workspace, Instant)>> {
        self.idle.lock().expect("no holder panics")
    }

    pub fn take(&self) -> io::Result<Workspace> {
        loop {
            let latest = self.idle().pop();
            let Some((mut workspace, _)) = latest else { return self.create() };
            // Its supervisor may have been killed while it was idle.
            if workspace.launcher.is_reusable() {
                return Ok(workspace);
            }
            workspace.close();
        }
    }

    fn create(&self) -> io::Result<Workspace> {
        let number = self.made.fetch_add(1, Ordering::Relaxed);
        let folders = Folders::create(self.root.join(number.to_string()))?;
        let launcher = PlainLauncher::new(self.inherited.clone(), folders.link().map(Into::into));
        Ok(Workspace { folders, launcher: Box::new(launcher) })
    }

    pub fn give_back(&self, mut workspace: Workspace) {
        if workspace.launcher.is_reusable() && workspace.folders.empty().is_ok() {
            self.idle().push((workspace, Instant::now()));
        } else {
            workspace.close();
        }
    }

    pub fn close_long_idle(&self) {
        let long_idle: Vec<_> = self.idle().extract_if(.., |(_, since)| since.elapsed() > KEPT_IDLE).collect();
        long_idle.into_iter().for_each(|(workspace, _)| workspace.close());
    }

    pub fn close_idle(&self) {
        let idle = std::mem::take(&mut *self.idle());
        idle.into_iter().for_each(|(workspace, _)| workspace.close());
    }
}
