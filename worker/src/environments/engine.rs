//! Podman or Docker: finding one, asking it about an image, and the flags for a unit's container.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use fanwave_plan::{Resources, cores};
use serde_json::Value;

use super::find_program;
use crate::config::Containers;
use crate::process::Client;

/// For `/dev/shm`, whose usual 64 MB is too little for a data loader. Only what is used takes memory.
const SHARED_MEMORY_BYTES: u64 = 16 << 30;
/// An engine refuses a lower limit.
const LEAST_MEMORY_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Podman,
    Docker,
}

pub struct Engine {
    kind: Kind,
    client: Client,
    own_flags: Vec<String>,
    /// It takes a call to the engine, so it is asked for when the first container starts.
    abilities: OnceLock<Abilities>,
}

#[derive(Clone, Copy)]
struct Abilities {
    limits_cpu: bool,
    limits_memory: bool,
    is_rootless: bool,
}

pub struct Image {
    id: String,
    variables: Vec<(OsString, OsString)>,
}

impl Image {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Those that the image sets.
    pub fn variables(&self) -> &[(OsString, OsString)] {
        &self.variables
    }
}

/// A folder or a file of the worker's, as a container has it.
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub is_writable: bool,
}

impl Engine {
    /// It starts no process, as every embedded run asks.
    pub fn find(settings: &Containers) -> Option<Self> {
        let command = match &settings.command {
            Some(command) => command.clone(),
            None if find_program("podman").is_some() => vec!["podman".to_owned()],
            None if find_program("docker").is_some() && has_docker_daemon() => vec!["docker".to_owned()],
            None => return None,
        };
        let is_docker = command.iter().any(|word: &String| Path::new(word).ends_with("docker"));
        let variables = std::env::vars_os().filter(|(name, _)| name != "FANWAVE_TICKET").collect();
        Some(Self {
            kind: if is_docker { Kind::Docker } else { Kind::Podman },
            client: Client::new(command, variables),
            own_flags: settings.flags.clone(),
            abilities: OnceLock::new(),
        })
    }

    pub fn name(&self) -> &'static str {
        if self.has_daemon() { "docker" } else { "podman" }
    }

    pub fn has_daemon(&self) -> bool {
        self.kind == Kind::Docker
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    fn ask(&self, args: &[&str]) -> io::Result<Value> {
        Ok(serde_json::from_str(&self.client.call(args)?)?)
    }

    /// Fails if the machine does not have it.
    pub fn inspect(&self, reference: &str) -> io::Result<Image> {
        let answer = self.ask(&["image", "inspect", reference])?;
        let id = answer[0]["Id"].as_str().ok_or_else(|| io::Error::other("the image has no id"))?;
        let lines = answer[0]["Config"]["Env"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mut variables: Vec<(OsString, OsString)> =
            lines.filter_map(|line| line.split_once('=')).map(|(name, value)| (name.into(), value.into())).collect();
        if variables.iter().all(|(name, _)| name != "PATH") {
            variables.push(("PATH".into(), "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin".into()));
        }
        Ok(Image { id: id.trim_start_matches("sha256:").into(), variables })
    }

    fn abilities(&self) -> io::Result<Abilities> {
        if let Some(known) = self.abilities.get() {
            return Ok(*known);
        }
        let info = self.ask(&["info", "--format={{json .}}"])?;
        let lists = |list: &Value, word: &str| list.as_array().into_iter().flatten().any(|entry| entry == word);
        let found = match self.kind {
            Kind::Podman => Abilities {
                limits_cpu: lists(&info["host"]["cgroupControllers"], "cpu"),
                limits_memory: lists(&info["host"]["cgroupControllers"], "memory"),
                is_rootless: info["host"]["security"]["rootless"] == true,
            },
            Kind::Docker => Abilities {
                limits_cpu: info["CpuCfsQuota"] == true,
                limits_memory: info["MemoryLimit"] == true,
                is_rootless: lists(&info["SecurityOptions"], "name=rootless"),
            },
        };
        Ok(*self.abilities.get_or_init(|| found))
    }

    /// Whether the engine answers.
    pub fn check(&self) -> io::Result<()> {
        self.abilities().map(drop)
    }

    /// `gpus` are the UUIDs or the numbers of NVIDIA devices.
    pub fn flags(&self, booked: Resources, gpus: &[&str], mounts: &[Mount]) -> io::Result<Vec<String>> {
        let abilities = self.abilities()?;
        // With SELinux's labels the container could not use the worker's folders.
        let mut flags: Vec<String> =
            ["--network=host", "--security-opt=label=disable", "--security-opt=no-new-privileges", "--label=fanwave"]
                .map(String::from)
                .into();
        flags.push(format!("--shm-size={SHARED_MEMORY_BYTES}"));
        let user = format!("--user={}:{}", rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        match (self.kind, abilities.is_rootless) {
            (Kind::Podman, true) => flags.extend(["--userns=keep-id".into(), user]),
            // There the container's root is the worker's user.
            (Kind::Docker, true) => flags.push("--user=0:0".into()),
            (_, false) => flags.push(user),
        }
        // An engine refuses more cores than its machine has, which a worker may have been declared with.
        let millicores = booked.millicores.min(crate::system::allowed_cpus() * 1000);
        if abilities.limits_cpu && millicores > 0 {
            flags.push(format!("--cpus={}", cores(millicores)));
        }
        if abilities.limits_memory && booked.ram_bytes > 0 {
            flags.push(format!("--memory={}", booked.ram_bytes.max(LEAST_MEMORY_BYTES)));
        }
        match self.kind {
            Kind::Podman => flags.extend(gpus.iter().map(|gpu| format!("--device=nvidia.com/gpu={gpu}"))),
            Kind::Docker => flags.extend((!gpus.is_empty()).then(|| format!("--gpus=\"device={}\"", gpus.join(",")))),
        }
        flags.extend(mounts.iter().map(mount_flag));
        flags.extend_from_slice(&self.own_flags);
        Ok(flags)
    }
}

/// Its value is a line of CSV.
fn mount_flag(mount: &Mount) -> String {
    let field = |name: &str, path: &Path| format!("\"{name}={}\"", path.display().to_string().replace('"', "\"\""));
    let mode = if mount.is_writable { "" } else { ",readonly" };
    format!("--mount=type=bind,{},{}{mode}", field("source", &mount.source), field("target", &mount.target))
}

/// Many machines have Docker's client and no engine.
fn has_docker_daemon() -> bool {
    let own = std::env::var_os("XDG_RUNTIME_DIR").map(|folder| Path::new(&folder).join("docker.sock"));
    let is_usable = |socket: PathBuf| rustix::fs::access(&socket, rustix::fs::Access::WRITE_OK).is_ok();
    std::env::var_os("DOCKER_HOST").is_some() || own.into_iter().chain(["/var/run/docker.sock".into()]).any(is_usable)
}
