//! Starting a command's first process, as a shell would.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::fs::{Access, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::Pid;

use super::launcher::Launch;
use crate::system::Confiner;

/// How long a refusal that passes by itself is waited out.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Spawner {
    /// Where each program was found, so that `PATH` is not searched for each command.
    programs: HashMap<String, PathBuf>,
    confiner: Confiner,
}

/// The start of a file, which says what kind of program it is.
pub fn first_bytes(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(file)?.take(512).read_to_end(&mut bytes).map(|_| bytes)
}

pub fn is_runnable(file: &Path) -> bool {
    file.is_file() && rustix::fs::access(file, Access::EXEC_OK).is_ok()
}

impl Spawner {
    pub fn spawn(&mut self, launch: &Launch) -> io::Result<Pid> {
        // The pipes outlive each command, and some programs leave them non-blocking.
        rustix::fs::fcntl_setfl(io::stdout(), OFlags::empty())?;
        rustix::fs::fcntl_setfl(io::stderr(), OFlags::empty())?;
        let name = &launch.argv[0];
        if let Some(answers) = &launch.answers {
            // The standard library passes on only three descriptors, and a shell can open a fourth.
            return self
                .start(Command::new("/bin/sh").args(["-c", r#"exec "$@" 3>"$0""#]).arg(answers).arg(name), launch);
        }
        let has_own_path = launch.env.iter().any(|(variable, _)| variable == "PATH");
        let program = if has_own_path { name.into() } else { self.resolve(name) };
        let is_text = || first_bytes(&launch.folder.join(&program)).is_ok_and(|bytes| !bytes.contains(&0));
        let spawned = match self.start(Command::new(&program).arg0(name), launch) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOEXEC) && is_text() => {
                self.start(Command::new("/bin/sh").arg(&program), launch)
            }
            spawned => spawned,
        };
        spawned.inspect_err(|_| self.programs.clear())
    }

    fn resolve(&mut self, name: &str) -> PathBuf {
        if let Some(known) = self.programs.get(name) {
            return known.clone();
        }
        let path = std::env::var_os("PATH").filter(|_| !name.contains('/')).unwrap_or_default();
        let mut candidates =
            std::env::split_paths(&path).take_while(|folder| folder.is_absolute()).map(|folder| folder.join(name));
        let found = candidates.find(|file| is_runnable(file));
        found.inspect(|file| drop(self.programs.insert(name.into(), file.clone()))).unwrap_or_else(|| name.into())
    }

    fn start(&mut self, command: &mut Command, launch: &Launch) -> io::Result<Pid> {
        if launch.isolated {
            command.env_clear();
        }
        if let Some(file) = &launch.stdin {
            // Opening a named pipe would otherwise wait for a writer, which may have gone.
            let file = rustix::fs::open(file, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
            rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
            command.stdin(file);
        }
        command.args(&launch.argv[1..]).envs(launch.env.iter().map(|(name, value)| (name, value)));
        command.current_dir(&launch.folder).process_group(0);
        if !launch.has_result {
            command.stdout(io::stderr());
        }
        // A program's file is busy if the worker was starting a supervisor just as it wrote that file,
        // and the limit on processes passes as others end.
        let passes =
            |error: &io::Error| matches!(error.kind(), io::ErrorKind::ExecutableFileBusy | io::ErrorKind::WouldBlock);
        let deadline = Instant::now() + PATIENCE;
        loop {
            let spawned = match &launch.access {
                Some(access) => self.confiner.start(access, || command.spawn()),
                None => command.spawn(),
            };
            match spawned {
                Err(error) if passes(&error) && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(5))
                }
                spawned => return spawned.map(|child| Pid::from_child(&child)),
            }
        }
    }
}
