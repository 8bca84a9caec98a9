//! A place for one attempt at a time: its folders, and what starts its processes.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::container::ContainerLauncher;
use super::folders::Folders;
use super::launcher::Launcher;
use super::plain::PlainLauncher;

const KEPT_IDLE: Duration = Duration::from_secs(10);

pub struct Workspace {
    folders: Folders,
    launcher: Box<dyn Launcher>,
    /// The warm process whose tasks it is for.
    process: Option<u64>,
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

    /// The folder that holds the workspaces of a warm process's tasks, and no others.
    pub fn folder_of_tasks(&self, process: u64) -> PathBuf {
        self.root.join(format!("warm-{process}"))
    }

    /// `process` is the warm process that will work in it, if one will.
    pub fn take(&self, process: Option<u64>) -> io::Result<Workspace> {
        loop {
            let latest = {
                let mut idle = self.idle();
                idle.iter()
                    .rposition(|(workspace, _)| workspace.process == process)
                    .map(|position| idle.remove(position))
            };
            let Some((mut workspace, _)) = latest else { return self.create(process) };
            // Its supervisor may have been killed while it was idle.
            if workspace.launcher.is_reusable() {
                return Ok(workspace);
            }
            workspace.close();
        }
    }

    fn create(&self, process: Option<u64>) -> io::Result<Workspace> {
        let number = self.made.fetch_add(1, Ordering::Relaxed);
        let parent = process.map_or_else(|| self.root.clone(), |process| self.folder_of_tasks(process));
        let folders = Folders::create(parent.join(number.to_string()))?;
        let outside = PlainLauncher::new(self.inherited.clone(), folders.link().map(Into::into));
        Ok(Workspace { folders, launcher: Box::new(ContainerLauncher::new(outside)), process })
    }

    pub fn give_back(&self, mut workspace: Workspace) {
        if workspace.launcher.is_reusable() && workspace.folders.empty().is_ok() {
            self.idle().push((workspace, Instant::now()));
        } else {
            workspace.close();
        }
    }

    /// For a warm process that has gone for good.
    pub fn close_those_of(&self, process: u64) {
        let own: Vec<_> = self.idle().extract_if(.., |(workspace, _)| workspace.process == Some(process)).collect();
        own.into_iter().for_each(|(workspace, _)| workspace.close());
        let _a_task_may_still_be_tidying = std::fs::remove_dir(self.folder_of_tasks(process));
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
