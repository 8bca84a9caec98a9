//! The packages and tools that a unit runs with.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Command, Name, names};

/// The capability of a worker that has uv.
pub const UV: &str = "uv";
/// The capability of a worker that has Podman or Docker.
pub const CONTAINERS: &str = "containers";

const PROJECT_FILE: &str = "pyproject.toml";
const LOCK_FILE: &str = "uv.lock";
const IMAGE_BYTES: usize = 512;
/// Podman reads a reference that starts with one of these as a path on the worker.
const TRANSPORTS: [&str; 7] =
    ["dir", "oci", "oci-archive", "docker-archive", "docker-daemon", "containers-storage", "tarball"];

/// What a unit runs with: one of `python`, `setup` and `image`. Each worker builds it once.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `python`, `setup` or `image`")]
#[schemars(rename = "Environment")]
pub struct EnvironmentSpec {
    /// A requirements file, or a pyproject.toml with a uv.lock beside it.
    pub python: Option<String>,
    /// A command that fills the folder $FANWAVE_ENV.
    pub setup: Option<Command>,
    /// A container image.
    pub image: Option<String>,
    /// Other files and folders that the build reads.
    pub files: Option<Vec<String>>,
}

/// It is stored, and is part of reuse keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Environment {
    method: Method,
    files: Vec<Name>,
}

/// How an environment is built.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// The path of a requirements file.
    Requirements(Name),
    /// The folder of a `pyproject.toml` and its lock.
    Project(Name),
    Setup(Command),
    Image(String),
}

impl Method {
    /// Whether its files settle what is built. Otherwise that depends on when and where it is built.
    pub fn is_pinned(&self) -> bool {
        match self {
            Self::Requirements(_) => false,
            Self::Project(_) | Self::Setup(_) => true,
            Self::Image(reference) => reference.contains("@sha256:"),
        }
    }
}

impl Environment {
    pub fn method(&self) -> &Method {
        &self.method
    }

    /// All that the build reads.
    pub fn files(&self) -> &[Name] {
        &self.files
    }

    /// What a worker must have to build it.
    pub fn capability(&self) -> Option<&'static str> {
        match self.method {
            Method::Requirements(_) | Method::Project(_) => Some(UV),
            Method::Setup(_) => None,
            Method::Image(_) => Some(CONTAINERS),
        }
    }
}

/// What gives a worker one of the capabilities that environments ask for.
pub fn what_to_install(capability: &str) -> Option<&'static str> {
    match capability {
        UV => Some("uv (`pip install uv`)"),
        CONTAINERS => Some("Podman or Docker"),
        _ => None,
    }
}

impl TryFrom<EnvironmentSpec> for Environment {
    type Error = String;

    fn try_from(spec: EnvironmentSpec) -> Result<Self, String> {
        let mut files = spec.files.iter().flatten().map(|file| path(file)).collect::<Result<Vec<_>, _>>()?;
        let method = match (spec.python, spec.setup, spec.image) {
            (Some(file), None, None) => python(path(&file)?, &mut files),
            (None, Some(command), None) => setup(command)?,
            (None, None, Some(_)) if !files.is_empty() => return Err("an `image` takes no `files`".into()),
            (None, None, Some(reference)) => image(reference.trim())?,
            _ => return Err("give exactly one of `python`, `setup` and `image`".into()),
        };
        files.sort_unstable();
        files.dedup();
        Ok(Self { method, files })
    }
}

fn path(name: &str) -> Result<Name, String> {
    let path = names::relative_path(name).filter(|_| !name.trim().is_empty());
    path.ok_or_else(|| format!("{name:?} must be a relative path that stays inside the map's folder"))
}

fn python(file: Name, files: &mut Vec<Name>) -> Method {
    files.push(file.clone());
    let (folder, name) = file.rsplit_once('/').unwrap_or((names::WHOLE_FOLDER, &file));
    let Some(position) = [PROJECT_FILE, LOCK_FILE].iter().position(|own| *own == name) else {
        return Method::Requirements(file);
    };
    let other = [LOCK_FILE, PROJECT_FILE][position];
    files.extend(names::relative_path(&format!("{folder}/{other}")));
    Method::Project(folder.into())
}

fn setup(command: Command) -> Result<Method, String> {
    if command.argv().iter().all(|word| word.trim().is_empty()) || command == Command::Shell("".into()) {
        return Err("`setup` is empty".into());
    }
    if command.contains("\0") {
        return Err("`setup` holds a NUL, which no command can be given".into());
    }
    if command.contains("{item") {
        return Err("`setup` cannot name an item, as one environment serves all of them".into());
    }
    Ok(Method::Setup(command))
}

fn image(reference: &str) -> Result<Method, String> {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "._-/:@".contains(character);
    let names_a_path = reference.split_once(':').is_some_and(|(start, _)| TRANSPORTS.contains(&start));
    let is_valid = reference.starts_with(|first: char| first.is_ascii_alphanumeric())
        && reference.len() <= IMAGE_BYTES
        && reference.chars().all(is_plain)
        && !names_a_path;
    if !is_valid {
        return Err(format!("{reference:.100?} is not an image's name, such as docker.io/library/debian:13"));
    }
    Ok(Method::Image(reference.into()))
}
