//! What the submitter must know to carry on in another process.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Context;
use fanwave_blobs::Digest;
use fanwave_core::RunId;
use fanwave_plan::bytes_from_gb;
use fanwave_worker::{Config, Declared, Inherit, Settings};
use serde::{Deserialize, Serialize};

use super::deliver::{Author, DEFAULT_OUT, Destination, History, Overwrite, ResultFolder};
use super::inherited::Inherited;
use super::on_end::OnEnd;
use super::sent::SentSources;
use crate::args::{Capacity, DEFAULT_CACHE_GB, Reads, Submit};
use crate::home::{self, RunFolder};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Orders {
    /// The real path of the folder that sources are in.
    pub dir: PathBuf,
    /// Where the command was given.
    pub cwd: PathBuf,
    pub out: Option<PathBuf>,
    pub overwrite: bool,
    /// `--limit` has left out items, so what earlier runs made of those stays.
    pub is_limited: bool,
    /// Store format 1 has none, and no history of what was written.
    pub author: Option<Author>,
    /// The digest of the table of the sources that were sent.
    pub sources: Option<Digest>,
    /// This process's variables, if the run's units get them.
    pub inherited: Inherited,
    pub declared: Declared,
    pub capabilities: Vec<String>,
    pub reads: Reads,
    /// The repository that the run's branches go to.
    pub repository: Option<PathBuf>,
    /// This machine's runners, if the run has use for them.
    pub config: Option<PathBuf>,
    /// Confined units are kept from it.
    pub ticket_file: Option<PathBuf>,
    pub agent: Option<String>,
    /// Runners' keys that units on this machine get too.
    pub pass_env: Vec<String>,
    pub has_local_units: bool,
    /// `dir` is a plan directory, whose tables and results the submitter keeps.
    pub is_plan_folder: bool,
    /// The commit that its worktrees start from.
    pub base: Option<String>,
    /// For `each`, which prints its unit's standard output: how many items may fail.
    pub each_allows: Option<u64>,
    pub on_end: Option<OnEnd>,
    /// Its results are written even though it is detached.
    pub delivers: bool,
    /// What `--set` gave the map's vars.
    pub assignments: Vec<fanwave_plan::Assignment>,
}

impl Orders {
    pub fn new(args: &Submit, default_dir: &Path, capacity: &Capacity) -> anyhow::Result<Self> {
        let dir = args.dir.as_deref().unwrap_or(default_dir);
        Ok(Self {
            dir: dir.canonicalize().with_context(|| format!("cannot use the folder {}", dir.display()))?,
            cwd: std::env::current_dir()?,
            out: args.out.as_ref().map(std::path::absolute).transpose()?,
            overwrite: args.overwrite,
            is_limited: args.limit.is_some(),
            pass_env: args.pass_env.clone(),
            on_end: args.on_end.as_deref().map(OnEnd::here).transpose()?,
            declared: capacity.declared(),
            capabilities: capacity.capability.clone(),
            ..Self::default()
        })
    }

    pub fn reading(mut self, more: &Reads) -> anyhow::Result<Self> {
        self.reads.repo = more.repo.as_ref().map(std::path::absolute).transpose()?.or(self.reads.repo);
        self.reads.include.extend_from_slice(&more.include);
        self.reads.describe.extend_from_slice(&more.describe);
        Ok(self)
    }

    pub fn load(run: &RunFolder) -> Option<Self> {
        serde_json::from_slice(&fs::read(run.orders()).ok()?).ok()
    }

    pub fn save(&self, run: &RunFolder) -> anyhow::Result<()> {
        fs::write(run.orders(), serde_json::to_vec(self)?)
            .with_context(|| format!("cannot write {}", run.orders().display()))
    }

    pub fn author(&self, run: RunId) -> Author {
        self.author.unwrap_or(Author::unknown(run))
    }

    pub fn result_folder(&self, run: RunId, history: History, overwrite: Overwrite) -> ResultFolder {
        let sources = self.sources.map(|table| SentSources::new(&self.dir, table));
        let folder = ResultFolder::new(history, self.author(run), overwrite, sources);
        if self.is_limited { folder.removing_nothing() } else { folder }
    }

    pub fn results_path(&self, run: RunId) -> PathBuf {
        self.out.clone().unwrap_or_else(|| self.cwd.join(DEFAULT_OUT).join(run.to_string()))
    }

    /// Of the folder that the run's results go to.
    pub fn history(&self, run: &RunFolder) -> History {
        match &self.out {
            Some(out) => History::open(&run.home, out),
            None => History::unsaved(&self.results_path(run.id)),
        }
    }

    pub fn destination(&self, run: RunId, history: History) -> Destination {
        let takes_files = !self.is_plan_folder || self.out.is_some();
        let overwrite = if self.overwrite { Overwrite::UnlessEditedMeanwhile } else { Overwrite::None };
        let folder = takes_files.then(|| self.result_folder(run, history, overwrite));
        Destination::new(folder, self.repository.clone())
    }

    /// A worker that only measures this machine, and makes no folder.
    pub fn probe(&self, home: &home::Home) -> anyhow::Result<Config> {
        let state = home.path().ancestors().find(|folder| folder.exists()).unwrap_or(home.path()).into();
        Ok(Config { state, gpu_locks: None, ..self.worker(&home.run(RunId(0)), true)? })
    }

    /// The worker in the submitter's process. In an embedded lab it is the only one.
    pub fn worker(&self, run: &RunFolder, embedded: bool) -> anyhow::Result<Config> {
        let settings = Settings::load(self.config.as_deref())?;
        let secrets = [run.home.path().into()].into_iter().chain(self.ticket_file.clone()).collect();
        Ok(Config {
            name: if embedded { home::host() } else { format!("{}-{}", home::host(), run.id) },
            state: run.path.join("worker"),
            declared: self.declared.clone(),
            capabilities: self.capabilities.clone(),
            runners: home::runners(self.config.as_deref(), self.agent.as_deref())?,
            hours: None,
            loan: Default::default(),
            shared: embedded,
            submitter_of: Some((run.id.0, run.vault())),
            paused: None,
            inherit: Inherit::Everything(self.pass_env.clone()),
            cache_bytes: bytes_from_gb(DEFAULT_CACHE_GB),
            unit_cache: run.home.path().join("cache"),
            gpu_locks: Some(run.home.path().join("gpus")),
            peer_listen: fanwave_worker::PeerListen::Off,
            environments: run.home.path().join("environments"),
            containers: settings.containers(),
            confinement: settings.confinement(None, run.home.path().join("confined"), secrets),
        })
    }
}

/// Held by the process that is a run's submitter.
pub fn lock_file(run: &RunFolder) -> std::io::Result<File> {
    File::create(run.path.join("submitter.lock"))
}

/// Whether the run has ended and its submitter has done its part.
pub fn is_delivered(run: &RunFolder) -> bool {
    receipt(run).exists()
}

/// Exists once the run has ended and its submitter has done its part. Lists what that wrote.
pub fn receipt(run: &RunFolder) -> PathBuf {
    run.path.join("written.json")
}
