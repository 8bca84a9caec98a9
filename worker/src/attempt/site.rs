//! What all the attempts on a worker share.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use fanwave_blobs::Store;

use super::invoker::Host;
use super::memo::Memo;
use super::warm::WarmPool;
use crate::cache::Cache;

use crate::config::Config;
use crate::confine::Policy;
use crate::environments::Environments;
use crate::peers::{Dialer, Traffic};
use crate::process::Workspaces;
use crate::runners::{Keys, Runners};
use crate::staging::{Preference, Stager};
use crate::system;

pub struct Site {
    name: String,
    unit_cache: PathBuf,
    workspaces: Workspaces,
    stager: Stager,
    dialer: Arc<Dialer>,
    memo: Memo,
    warm: WarmPool,
    runners: Runners,
    environments: Environments,
    policy: Policy,
    /// The variables that the owner has passed by name.
    passed: Vec<(String, String)>,
    vault: Option<Store>,
    oom_kills: AtomicI64,
}

impl Site {
    /// Attempts will run in folders under `work`.
    pub fn open(config: &Config, work: &Path, cache: Arc<Cache>, dialer: Arc<Dialer>) -> anyhow::Result<Self> {
        let inherited = config.inherit.variables(&config.runners);
        Ok(Self {
            name: config.name.clone(),
            unit_cache: config.unit_cache.clone(),
            workspaces: Workspaces::new(work, inherited.clone()),
            stager: Stager::new(cache, Preference::of_this_process()?),
            dialer,
            memo: Memo::default(),
            warm: WarmPool::default(),
            runners: config.runners.clone(),
            environments: Environments::open(config),
            policy: Policy::new(config.confinement.clone(), inherited.clone()),
            passed: config.inherit.passed_by_name(),
            vault: config.submitter_of.as_ref().map(|(_, vault)| vault.clone()),
            oom_kills: system::oom_kills().into(),
        })
    }

    pub fn workspaces(&self) -> &Workspaces {
        &self.workspaces
    }

    pub fn stager(&self) -> &Stager {
        &self.stager
    }

    pub fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    pub fn sending(&self) -> &Traffic {
        self.dialer.sending()
    }

    pub fn memo(&self) -> &Memo {
        &self.memo
    }

    pub fn warm(&self) -> &WarmPool {
        &self.warm
    }

    pub fn keys(&self) -> &Keys {
        self.runners.keys()
    }

    pub(super) fn runners(&self) -> &Runners {
        &self.runners
    }

    /// The blobs that never leave the submitter.
    pub(super) fn vault(&self) -> Option<&Store> {
        self.vault.as_ref()
    }

    pub fn environments(&self) -> &Environments {
        &self.environments
    }

    /// Removes the inputs and the environments that no attempt is using.
    pub fn give_up_caches(&self) {
        self.stager().cache().clear();
        self.environments().shelf().shrink_to(0);
    }

    pub(super) fn policy(&self) -> &Policy {
        &self.policy
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn unit_cache(&self) -> &Path {
        &self.unit_cache
    }

    pub(super) fn passed_variables(&self) -> &[(String, String)] {
        &self.passed
    }

    pub(super) fn host(&self) -> Host<'_> {
        Host { worker: &self.name, inherited: self.workspaces.inherited() }
    }

    /// How many processes the kernel had killed for memory at the last refresh.
    pub(super) fn oom_kills(&self) -> i64 {
        self.oom_kills.load(Ordering::Relaxed)
    }

    pub fn refresh_oom_kills(&self) {
        self.oom_kills.store(system::oom_kills(), Ordering::Relaxed);
    }
}
