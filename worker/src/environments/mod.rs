//! The environments that a worker has built or pulled, and how each kind is made.

mod engine;
mod shelf;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use fanwave_plan::environment::{CONTAINERS, Method, UV};

pub(crate) use engine::{Engine, Image, Mount};
pub(crate) use shelf::{Building, InUse, Shelf};

use crate::config::Config;
use crate::process::is_runnable;
use crate::task::{Incomplete, Recipe};

/// How many runs' images and failures are remembered.
const REMEMBERED: usize = 1000;

/// Where a build writes what it has really installed.
pub const PACKAGES: &str = "packages";

const FROM_REQUIREMENTS: &str = r#"set -e
uv venv --no-project "$FANWAVE_ENV"
uv pip install --python "$FANWAVE_ENV" --requirements "./$1"
{ "$FANWAVE_ENV/bin/python" -V; uv pip freeze --quiet --python "$FANWAVE_ENV"; } > "$FANWAVE_ENV/../packages""#;
const FROM_PROJECT: &str =
    r#"UV_PROJECT_ENVIRONMENT=$FANWAVE_ENV exec uv sync --locked --no-install-workspace --project "./$1""#;

/// An environment that is ready for a task.
#[derive(Clone)]
pub enum Ready {
    Folder(Arc<InUse>),
    Image(Arc<Image>),
}

impl Ready {
    /// Stands for what was really built or pulled.
    pub fn fingerprint(&self) -> u64 {
        match self {
            Self::Folder(folder) => folder.fingerprint(),
            Self::Image(image) => fingerprint(image.id()),
        }
    }
}

/// The image that a run's tasks get, or why its build has failed.
type Outcome = Result<Arc<Image>, Incomplete>;

pub struct Environments {
    shelf: Shelf,
    engine: Option<Engine>,
    /// By the run and the environment's name. A run's tasks on one worker all get one image, and its build fails only once.
    settled: Mutex<HashMap<(u64, String), Outcome>>,
}

impl Environments {
    pub fn open(config: &Config) -> Self {
        Self {
            shelf: Shelf::open(config.environments.clone(), config.cache_bytes),
            engine: Engine::find(&config.containers),
            settled: Mutex::default(),
        }
    }

    pub fn shelf(&self) -> &Shelf {
        &self.shelf
    }

    pub fn engine(&self) -> io::Result<&Engine> {
        self.engine.as_ref().ok_or_else(|| io::Error::other("this worker has neither Podman nor Docker"))
    }

    fn settled(&self) -> MutexGuard<'_, HashMap<(u64, String), Outcome>> {
        self.settled.lock().expect("no holder panics")
    }

    pub fn outcome_in(&self, run: u64, name: String) -> Option<Outcome> {
        self.settled().get(&(run, name)).cloned()
    }

    pub fn settle(&self, run: u64, name: String, outcome: Outcome) {
        let mut settled = self.settled();
        if settled.len() >= REMEMBERED {
            settled.clear();
        }
        settled.insert((run, name), outcome);
    }

    /// The image that the recipe's name stands for on this machine now, if there is one.
    pub fn look_for_image(&self, recipe: &Recipe) -> Option<Arc<Image>> {
        let Method::Image(reference) = &recipe.method else { return None };
        let image = self.engine.as_ref()?.inspect(reference).ok();
        self.shelf.note_image(recipe.id, image.as_ref().map(|image| fingerprint(image.id())));
        image.map(Arc::new)
    }
}

pub fn fingerprint(text: &str) -> u64 {
    fanwave_blobs::short_hash(text.as_bytes())
}

/// The command that fills `$FANWAVE_ENV`, in a folder with the environment's files. An image has none.
pub fn build_command(method: &Method) -> Option<Vec<String>> {
    let words = match method {
        Method::Requirements(file) => vec!["sh", "-c", FROM_REQUIREMENTS, "uv", file],
        Method::Project(folder) => vec!["sh", "-c", FROM_PROJECT, "uv", folder],
        Method::Setup(command) => command.argv(),
        Method::Image(_) => return None,
    };
    Some(words.into_iter().map(String::from).collect())
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| is_runnable(Path::new(file)))
}

/// What a worker declares: its owner's capabilities, its system, its architecture and its tools.
pub fn capabilities(config: &Config) -> Vec<String> {
    let mut found = vec![std::env::consts::OS, std::env::consts::ARCH];
    found.extend([UV, "git", "python3"].into_iter().filter(|tool| find_program(tool).is_some()));
    if let Some(engine) = Engine::find(&config.containers) {
        found.extend([CONTAINERS, engine.name()]);
    }
    found.retain(|name| !config.capabilities.iter().any(|own| own == name));
    config.capabilities.iter().cloned().chain(found.into_iter().map(String::from)).collect()
}
