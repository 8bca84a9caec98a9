//! What `fanwave.toml` says about confinement and containers.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use fanwave_plan::text;
use serde::Deserialize;

/// Which units are confined.
#[derive(Clone, Copy, Debug, Default, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Confine {
    /// Agents, and the commands that may be a model's work.
    #[default]
    Models,
    All,
    #[strum(serialize = "none")]
    Nothing,
}

/// What a worker's owner lets confined commands reach.
#[derive(Clone, Default)]
pub struct Widening {
    pub(crate) read: Vec<PathBuf>,
    pub(crate) write: Vec<PathBuf>,
}

impl Widening {
    pub(crate) fn new(read: Vec<PathBuf>, write: Vec<PathBuf>) -> anyhow::Result<Self> {
        if let Some(path) = read.iter().chain(&write).find(|path| path.is_relative() && !path.starts_with("~")) {
            bail!("`read` and `write` take paths that start with / or ~/, and {path:?} does not");
        }
        Ok(Self { read, write })
    }
}

#[derive(Clone)]
pub struct Confinement {
    pub(crate) scope: Confine,
    pub(crate) widening: Widening,
    /// Where confined commands have their caches.
    pub(crate) folder: PathBuf,
    /// The worker's state, tickets and keys.
    pub(crate) secrets: Vec<PathBuf>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Containers {
    /// The engine, with any flags that go before its subcommands.
    pub(crate) command: Option<Vec<String>>,
    /// More flags for its `run`.
    pub(crate) flags: Vec<String>,
}

/// The rest of the file is the runners' and the pools'.
#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    confine: Option<bool>,
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    containers: Containers,
}

pub struct Settings {
    scope: Confine,
    widening: Widening,
    containers: Containers,
    file: Option<PathBuf>,
}

impl Settings {
    /// Reads the file, if there is one.
    pub fn load(path: Option<&Path>) -> anyhow::Result<Self> {
        let file: File = path.map(text::read_toml).transpose().map_err(anyhow::Error::msg)?.unwrap_or_default();
        let place = || path.unwrap_or("".as_ref()).display().to_string();
        ensure!(
            file.containers.command.as_ref().is_none_or(|words| !words.is_empty()),
            "{}: `command` is empty",
            place()
        );
        Ok(Self {
            scope: if file.confine == Some(false) { Confine::Nothing } else { Confine::Models },
            widening: Widening::new(file.read, file.write).with_context(place)?,
            containers: file.containers,
            file: path.map(PathBuf::from),
        })
    }

    pub fn containers(&self) -> Containers {
        self.containers.clone()
    }

    /// `scope` replaces the file's. No confined command reads `secrets`, whatever folder they are in.
    pub fn confinement(&self, scope: Option<Confine>, folder: PathBuf, mut secrets: Vec<PathBuf>) -> Confinement {
        secrets.extend(self.file.clone());
        Confinement { scope: scope.unwrap_or(self.scope), widening: self.widening.clone(), folder, secrets }
    }
}
