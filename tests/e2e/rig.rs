//! A scratch folder with a fanwave home in it, and the processes that a test starts there.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_fanwave");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        // Many conditions start a process, so a long wait asks less often.
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(200)));
    }
}

pub fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|stat| !stat.contains(") Z "))
}

pub struct Finished {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "stdout: {:.3000}\nstderr: {:.3000}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(
            self.out.contains(words) || self.err.contains(words),
            "no {words:?} in\n{:.3000}\n{:.3000}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out)
            .unwrap_or_else(|_| panic!("stdout: {:.3000}\nstderr: {:.3000}", self.out, self.err))
    }
}

/// A process that is killed when the test ends, unless it has been waited for.
pub struct Process {
    child: Child,
    output: tempfile::TempDir,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let output = tempfile::tempdir().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        Self { child: command.stdout(file("out")).stderr(file("err")).spawn().unwrap(), output }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn printed(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(stream)).unwrap()).into()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// The most that has been resident, for as long as the process lives.
    pub fn peak_mb(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).ok()?;
        Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? / 1024)
    }

    #[track_caller]
    pub fn wait(mut self) -> Finished {
        let start = Instant::now();
        while !self.has_ended() {
            assert!(start.elapsed() < 3 * PATIENCE, "the process did not end: {}", self.printed("err"));
            std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(30)));
        }
        Finished {
            code: self.child.wait().unwrap().code().unwrap_or(-1),
            out: self.printed("out"),
            err: self.printed("err"),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// An HTTP server on loopback, which ends with the test.
pub struct Server {
    pub url: String,
    _runtime_ends: tokio::sync::oneshot::Sender<()>,
}

impl Server {
    pub fn start(routes: axum::Router) -> Self {
        let (listener, (ends, ended)) =
            (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), tokio::sync::oneshot::channel());
        let url = format!("http://{}", listener.local_addr().unwrap());
        listener.set_nonblocking(true).unwrap();
        let serve = async move {
            let routes = routes.layer(axum::extract::DefaultBodyLimit::disable());
            tokio::spawn(axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), routes).into_future());
            ended.await.ok();
        };
        std::thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve)
        });
        Self { url, _runtime_ends: ends }
    }
}

pub struct Rig {
    pub coordinator: Option<Process>,
    pub workers: HashMap<String, Process>,
    pub ticket: Option<String>,
    pub worker_ticket: String,
    /// What every command is run under.
    pub wrapper: Vec<String>,
    /// What every command has in its environment.
    pub env: Vec<(&'static str, String)>,
    program: String,
    coordinator_flags: String,
    worker_flags: HashMap<String, String>,
    root: tempfile::TempDir,
}

impl Rig {
    /// With no lab, so that runs are embedded.
    pub fn new() -> Self {
        let (coordinator, workers, ticket, worker_ticket, wrapper, coordinator_flags, worker_flags) =
            Default::default();
        let rig = Self {
            coordinator,
            workers,
            ticket,
            worker_ticket,
            wrapper,
            env: Vec::new(),
            program: PROGRAM.into(),
            coordinator_flags,
            worker_flags,
            root: tempfile::tempdir().unwrap(),
        };
        fs::create_dir(rig.path("")).unwrap();
        rig
    }

    /// Each worker is its name and then its flags.
    pub fn lab(workers: &[&str]) -> Self {
        Self::lab_with("--listen 127.0.0.1:0", workers)
    }

    pub fn lab_with(flags: &str, workers: &[&str]) -> Self {
        let mut rig = Self::new();
        rig.open_lab(flags);
        workers.iter().for_each(|worker| rig.add_worker(worker));
        rig
    }

    pub fn open_lab(&mut self, flags: &str) {
        self.coordinator_flags = flags.into();
        self.start_coordinator();
        (self.ticket, self.worker_ticket) = (Some(self.invite("client")), self.invite("worker"));
    }

    /// A path in the user's folder, where commands are given.
    pub fn path(&self, name: &str) -> PathBuf {
        self.state("project").join(name)
    }

    /// A state folder: `home`, `lab`, or a worker's name.
    pub fn state(&self, name: &str) -> PathBuf {
        self.root.path().canonicalize().unwrap().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn await_file(&self, name: &str) -> String {
        until(name, || self.read(name).ends_with('\n'));
        self.read(name)
    }

    /// Writes `map.json`. In it `$HERE` is the user's folder, where a unit can leave evidence, and
    /// `$HOLD` waits until the test calls [`Rig::release`] or ends.
    pub fn map(&self, units: impl Into<Value>) -> &Self {
        let text = json!({"units": units.into()})
            .to_string()
            .replace("$HOLD", "while [ -d $HERE -a ! -e $HERE/released ]; do sleep 0.05; done");
        self.write("map.json", text.replace("$HERE", self.state("project").to_str().unwrap()));
        self
    }

    /// Sets the runners of embedded runs, and of the workers that start from now on. Confined units
    /// may leave evidence in the user's folder.
    pub fn configure(&self, toml: &str) {
        self.configure_as_is(&format!("write = [{:?}]\n{toml}", self.state("project")));
    }

    pub fn configure_as_is(&self, toml: &str) {
        self.write("../home/.config/fanwave/fanwave.toml", toml);
    }

    /// The table of the stand-in agent, `tests/data/agent.sh`.
    pub fn agent(&self, name: &str, more: &str) -> String {
        format!("[agent.{name}]\ncommand = [\"{ROOT}/tests/data/agent.sh\", {:?}]\n{more}\n", self.state("project"))
    }

    /// Runs a script in the user's folder, and returns what it printed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(self.path(""))
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .envs(self.env.clone());
        let names = ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];
        Process::start(command.envs(names.map(|name| (name, "test")))).wait().exits(0).out
    }

    /// As root: gives the rig's folders to a user with no privileges, who runs each command from now on.
    pub fn become_ordinary_user(&mut self) {
        // The user may be unable to reach the build folder.
        self.program = self.state("fanwave").display().to_string();
        self.sh(&format!("cp {PROGRAM} {}; chown -hR 65534:65534 ..", self.program));
        self.env.push(("PATH", "/usr/local/bin:/usr/bin:/bin".into()));
        self.wrapper = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"].map(String::from).into();
    }

    pub fn release(&self) {
        self.write("released", "");
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        self.command_under(&[], line)
    }

    pub fn command_under(&self, wrapper: &[&str], line: &str) -> Command {
        let wrappers = self.wrapper.iter().map(String::as_str).chain(wrapper.iter().copied());
        let words: Vec<&str> = wrappers.chain([self.program.as_str()]).chain(line.split_whitespace()).collect();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(self.path("")).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.state("home"))
            .env("FANWAVE_HOME", self.state("home"));
        command.envs(self.env.clone());
        command.envs(self.ticket.iter().map(|ticket| ("FANWAVE_TICKET", ticket)));
        command
    }

    pub fn start(&self, line: &str) -> Process {
        Process::start(&mut self.command(line))
    }

    #[track_caller]
    pub fn call(&self, line: &str) -> Finished {
        self.start(line).wait()
    }

    /// Runs `map.json` into `out`, and returns its report.
    #[track_caller]
    pub fn run(&self, flags: &str, code: i32) -> Value {
        self.call(&format!("run map.json --json --out out {flags}")).exits(code).json()
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.call("status last --json").out).unwrap_or_default()
    }

    pub fn await_unit(&self, unit: &str, state: &str) {
        until(&format!("{unit} is {state}"), || self.status()["units"][unit]["state"] == state);
    }

    pub fn start_coordinator(&mut self) {
        self.coordinator = None;
        let mut coordinator = self.start(&format!("coordinator --state ../lab {}", self.coordinator_flags));
        until("the coordinator listens", || {
            coordinator.printed("err").contains("listening") || coordinator.has_ended()
        });
        assert!(!coordinator.has_ended(), "{}", coordinator.printed("err"));
        self.coordinator = Some(coordinator);
    }

    pub fn invite(&self, role: &str) -> String {
        self.call(&format!("invite {role} --state ../lab")).exits(0).out.trim().into()
    }

    pub fn worker_command(&self, wrapper: &[&str], name: &str, flags: &str) -> Command {
        let mut command = self.command_under(wrapper, &format!("worker --state ../{name} --name {name} {flags}"));
        command.env("FANWAVE_TICKET", &self.worker_ticket);
        command
    }

    pub fn add_worker(&mut self, line: &str) {
        let (name, flags) = line.split_once(' ').unwrap_or((line, "--cpu 2"));
        self.worker_flags.insert(name.into(), flags.into());
        self.workers.remove(name);
        self.join(name, &mut self.worker_command(&[], name, flags));
    }

    pub fn join(&mut self, name: &str, command: &mut Command) {
        let mut worker = Process::start(command);
        until("the worker joins", || worker.printed("err").contains("has joined") || worker.has_ended());
        assert!(!worker.has_ended(), "{}", worker.printed("err"));
        self.workers.insert(name.into(), worker);
    }

    /// SIGKILL, then a new process on the same state folder.
    pub fn restart_worker(&mut self, name: &str) {
        self.add_worker(&format!("{name} {}", self.worker_flags[name]));
    }

    pub fn worker(&self, name: &str) -> Value {
        let workers = self.call("workers --json").exits(0).json();
        workers["workers"].as_array().unwrap().iter().find(|worker| worker["name"] == name).cloned().unwrap_or_default()
    }
}

/// One request. Returns the status, the headers and the body.
pub fn http(method: &str, url: &str, headers: &[(&str, &str)]) -> (u16, reqwest::header::HeaderMap, String) {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let request = headers
        .iter()
        .fold(client.request(method.parse().unwrap(), url), |request, (name, value)| request.header(*name, *value));
    let exchange = async {
        let Ok(response) = request.send().await else { return Default::default() };
        (response.status().as_u16(), response.headers().clone(), response.text().await.unwrap())
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(exchange)
}

/// A port on loopback for a program that cannot choose its own.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Every file under `folder`.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

pub fn any_file_holds(folder: &Path, text: &str) -> bool {
    files(folder)
        .iter()
        .any(|file| fs::read(file).is_ok_and(|bytes| bytes.windows(text.len()).any(|window| window == text.as_bytes())))
}

pub fn many(count: usize, unit: impl Fn(usize) -> Value) -> Vec<Value> {
    (0..count).map(unit).collect()
}
