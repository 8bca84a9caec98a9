//! The launcher whose commands run in a container, if they ask for one.
//!
//! An attempt has one container, and each of its commands is executed in that. The container's first
//! process only reads a pipe that the worker holds open, so it ends when the worker does, however that ends.
//! Commands write straight to the worker's pipes, which keeps a warm process's output in step with its answers.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use fanwave_blobs::at;
use rustix::fs::{CWD, Mode};
use rustix::process::Pid;

use super::launcher::{Ending, Launch, Launcher, Watch};
use super::overlay::Overlay;
use super::plain::PlainLauncher;
use super::supervised::{PIPE_NAMES, Supervised};
use crate::system;

const SHELL: &str = "/bin/sh";
const LIFELINE: &str = "lifeline";
/// Opens the pipe without waiting for a writer, which may have gone already, and reads to its end.
const AWAIT_THE_END: &str = r#"exec 3<>"$0" 4<"$0" 3>&-; read -r line <&4"#;

/// Podman or Docker, as the worker's owner calls it.
#[derive(Clone)]
pub struct Client {
    command: Vec<String>,
    variables: Vec<(OsString, OsString)>,
}

impl Client {
    pub fn new(command: Vec<String>, variables: Vec<(OsString, OsString)>) -> Self {
        Self { command, variables }
    }

    pub fn argv(&self, args: &[&str]) -> Vec<String> {
        self.command.iter().cloned().chain(args.iter().map(|&word| word.into())).collect()
    }

    pub fn variables(&self) -> &[(OsString, OsString)] {
        &self.variables
    }

    /// Returns what it printed.
    pub fn call(&self, args: &[&str]) -> io::Result<String> {
        let program = &self.command[0];
        let mut command = Command::new(program);
        command.args(&self.command[1..]).args(args).env_clear().envs(self.variables.iter().cloned());
        let output = command.stdin(Stdio::null()).process_group(0).output().map_err(at(Path::new(program)))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(io::Error::other(format!("{program} {}: {:.2000}", args[0], said.trim())));
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }
}

/// The container that a launch asks for.
pub struct ContainerSpec {
    pub client: Client,
    /// For the engine's `run`.
    pub flags: Vec<String>,
    pub image: String,
    /// A path for its pipes and scripts, which it sees at the same place.
    pub folder: PathBuf,
    /// Its commands are children of the engine's daemon, and not of their supervisor.
    pub has_daemon: bool,
}

struct Container {
    spec: Arc<ContainerSpec>,
    name: String,
    first_process: Option<Pid>,
    /// Runs the engine's client for each command.
    supervisor: Supervised,
    lifeline: File,
}

impl Container {
    fn start(spec: Arc<ContainerSpec>) -> io::Result<Self> {
        system::remove_tree(&spec.folder)?;
        fs::create_dir_all(&spec.folder)?;
        let pipe = spec.folder.join(LIFELINE);
        rustix::fs::mkfifoat(CWD, &pipe, Mode::RUSR | Mode::WUSR)?;
        let lifeline = File::options().read(true).write(true).open(&pipe)?;
        let supervisor = Supervised::with_named_pipes(spec.client.variables(), &spec.folder)?;
        let name = format!("fanwave-{:016x}", fastrand::u64(..));
        let mut container = Self { spec, name, first_process: None, supervisor, lifeline };
        match container.run_first_process(&pipe) {
            Ok(()) => Ok(container),
            Err(error) => {
                container.remove();
                Err(io::Error::other(format!("its container did not start: {error}")))
            }
        }
    }

    fn run_first_process(&mut self, lifeline: &Path) -> io::Result<()> {
        let ContainerSpec { client, flags, image, has_daemon, .. } = &*self.spec;
        let mut args = vec!["run", "--detach", "--rm", "--pull=never", "--name", &self.name, "--entrypoint", SHELL];
        args.extend(flags.iter().map(String::as_str));
        let lifeline = lifeline.to_string_lossy();
        args.extend([image, "-c", AWAIT_THE_END, &lifeline]);
        client.call(&args)?;
        let pid = client.call(&["inspect", "--format={{.State.Pid}}", &self.name])?;
        self.first_process = pid.parse().ok().and_then(Pid::from_raw);
        if let Some(shim) = self.first_process.filter(|_| *has_daemon).and_then(system::parent_of) {
            self.supervisor.measure_below(shim);
        }
        Ok(())
    }

    fn launch(&mut self, launch: Launch, watch: &mut dyn Watch) -> io::Result<()> {
        let script = self.spec.folder.join("command.sh");
        fs::write(&script, self.script(&launch).map_err(io::Error::other)?)?;
        let client = &self.spec.client;
        let outside = Launch {
            argv: client.argv(&["exec", &self.name, SHELL, &script.to_string_lossy()]),
            folder: self.spec.folder.clone(),
            stop_with: client.argv(&["exec", &self.name, SHELL, "-c", "kill -s TERM -- -1"]),
            orphans_go_to: self.first_process.map(Pid::as_raw_pid),
            outputs: launch.outputs,
            ..Launch::default()
        };
        self.supervisor.launch(outside, watch)
    }

    /// The variables are in a script, as on the client's command line every user could read them.
    fn script(&self, launch: &Launch) -> Result<String, shlex::QuoteError> {
        let quoted = |path: &Path| shlex::try_quote(&path.to_string_lossy()).map(String::from);
        let [stdout, stderr] = PIPE_NAMES.map(|name| self.spec.folder.join(name));
        let mut script =
            format!("exec >{} 2>{}", quoted(if launch.has_result { &stdout } else { &stderr })?, quoted(&stderr)?);
        script += &format!(" <{}", quoted(launch.stdin.as_deref().unwrap_or("/dev/null".as_ref()))?);
        if let Some(answers) = &launch.answers {
            script += &format!(" 3>{}", quoted(answers)?);
        }
        script += &format!("\ncd {} || exit\n", quoted(&launch.folder)?);
        let mut words = Vec::new();
        for (name, value) in &launch.env {
            if is_shell_name(name) {
                script += &format!("export {name}={}\n", shlex::try_quote(value)?);
            } else {
                words.push(format!("{name}={value}"));
            }
        }
        let program = if words.is_empty() { "exec" } else { "exec env --" };
        words.extend_from_slice(&launch.argv);
        Ok(format!("{script}{program} {}\n", shlex::try_join(words.iter().map(String::as_str))?))
    }

    /// Returns once all that ran in it has ended.
    fn remove(self) {
        drop(self.lifeline);
        let _it_may_have_removed_itself = self.spec.client.call(&["rm", "--force", &self.name]);
        self.supervisor.close();
    }
}

fn is_shell_name(name: &str) -> bool {
    !name.starts_with(|first: char| first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

pub struct ContainerLauncher {
    /// For the commands that ask for no container.
    outside: PlainLauncher,
    container: Option<Container>,
    is_last_command: bool,
}

impl ContainerLauncher {
    pub fn new(outside: PlainLauncher) -> Self {
        Self { outside, container: None, is_last_command: false }
    }

    fn remove_container(&mut self) {
        self.container.take().into_iter().for_each(Container::remove);
    }
}

impl Launcher for ContainerLauncher {
    fn start(&mut self, launch: Launch, watch: &mut dyn Watch) -> io::Result<()> {
        let is_wanted =
            |container: &Container| launch.container.as_ref().is_some_and(|spec| Arc::ptr_eq(spec, &container.spec));
        if !self.container.as_ref().is_some_and(is_wanted) {
            self.remove_container();
            self.container = launch.container.clone().map(Container::start).transpose()?;
        }
        self.is_last_command = launch.sweep;
        match &mut self.container {
            Some(container) => container.launch(launch, watch),
            None => self.outside.start(launch, watch),
        }
    }

    fn attend(
        &mut self,
        awaited: BorrowedFd<'_>,
        at_most: Option<Duration>,
        watch: &mut dyn Watch,
    ) -> io::Result<Option<Ending>> {
        match &mut self.container {
            Some(container) => container.supervisor.attend(awaited, at_most, watch),
            None => self.outside.attend(awaited, at_most, watch),
        }
    }

    fn finish(&mut self, limit: Option<Duration>, watch: &mut dyn Watch) -> io::Result<Ending> {
        let Some(container) = &mut self.container else { return self.outside.finish(limit, watch) };
        let ending = container.supervisor.finish(limit, watch);
        if self.is_last_command || ending.is_err() {
            self.remove_container();
        }
        ending
    }

    fn mount(&mut self, overlay: Overlay, path: &Path) -> io::Result<PathBuf> {
        self.outside.mount(overlay, path)
    }

    fn sweep(&mut self, watch: &mut dyn Watch) {
        self.remove_container();
        self.outside.sweep(watch);
    }

    fn is_swept(&self) -> bool {
        self.container.is_none() && self.outside.is_swept()
    }

    fn is_reusable(&mut self) -> bool {
        self.container.is_none() && self.outside.is_reusable()
    }

    fn close(mut self: Box<Self>) {
        self.remove_container();
        Box::new(self.outside).close();
    }
}
