//! The launcher whose commands are ordinary processes of the worker's user.

use std::ffi::OsString;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::launcher::{Ending, Launch, Launcher, Watch};
use super::overlay::Overlay;
use super::supervised::Supervised;
use crate::system;

pub struct PlainLauncher {
    inherited: Arc<[(OsString, OsString)]>,
    link: Option<PathBuf>,
    /// It is started on first use, as a prompt or a join needs none.
    supervisor: Option<Supervised>,
}

impl PlainLauncher {
    /// Its commands inherit these variables. Its supervisor removes `link` when it ends.
    pub fn new(inherited: Arc<[(OsString, OsString)]>, link: Option<PathBuf>) -> Self {
        Self { inherited, link, supervisor: None }
    }

    fn supervisor(&mut self) -> io::Result<&mut Supervised> {
        if self.supervisor.is_none() {
            self.supervisor = Some(Supervised::start(&self.inherited, self.link.clone())?);
        }
        Ok(self.supervisor.as_mut().expect("it has just been started"))
    }
}

impl Launcher for PlainLauncher {
    fn start(&mut self, launch: Launch, watch: &mut dyn Watch) -> io::Result<()> {
        self.supervisor()?.launch(launch, watch)
    }

    fn attend(
        &mut self,
        awaited: BorrowedFd<'_>,
        at_most: Option<Duration>,
        watch: &mut dyn Watch,
    ) -> io::Result<Option<Ending>> {
        self.supervisor()?.attend(awaited, at_most, watch)
    }

    fn finish(&mut self, limit: Option<Duration>, watch: &mut dyn Watch) -> io::Result<Ending> {
        self.supervisor()?.finish(limit, watch)
    }

    fn mount(&mut self, overlay: Overlay, path: &Path) -> io::Result<PathBuf> {
        let supervisor = self.supervisor()?;
        supervisor.mount(overlay)?;
        Ok(system::as_seen_by(supervisor.pid(), path))
    }

    fn sweep(&mut self, watch: &mut dyn Watch) {
        if let Some(supervisor) = &mut self.supervisor {
            let _not_reusable_if_broken = supervisor.sweep(watch);
        }
    }

    fn is_swept(&self) -> bool {
        self.supervisor.as_ref().is_none_or(Supervised::is_swept)
    }

    fn is_reusable(&mut self) -> bool {
        self.supervisor.as_mut().is_none_or(Supervised::is_reusable)
    }

    fn close(self: Box<Self>) {
        if let Some(supervisor) = self.supervisor {
            supervisor.close();
        }
    }
}
