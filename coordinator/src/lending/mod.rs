//! Borrowing workers from Slurm or Kubernetes. The cluster's own list of jobs is the only record of
//! what has been asked for, so a restarted coordinator asks for nothing twice.

mod kubernetes;

mod slurm;

use std::collections::{HashMap, HashSet};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use fanwave_core::{Core, Offer, WorkerSpec};
use fanwave_plan::{Micros, PoolKind, Resources};
use fanwave_proto::Ticket;
use tokio::io::AsyncWriteExt;

use crate::Shared;
use crate::access::LabHome;
use crate::actor::Stopped;
use crate::engine::Engine;
use crate::pools::{Pool, Standing, pause_after};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// While it has jobs, the cluster is asked this often, unless its workers are quick to come.
const ASK_EVERY: Duration = Duration::from_secs(10);
const ANSWERS_WITHIN: Duration = Duration::from_secs(60);

struct Job {
    /// Its worker's too.
    name: String,
    /// What it was given when it was made. See [`note_of`].
    note: String,
    /// Once it has ended, how.
    ending: Option<String>,
}

fn note_of(worker: &WorkerSpec) -> String {
    format!("{},{},{}", worker.total.millicores, worker.total.ram_bytes, worker.gpus.len())
}

impl Job {
    fn worker(&self, offer: &Offer) -> WorkerSpec {
        let mut numbers = self.note.split(',').map(|number| number.parse().unwrap_or(0));
        let [millicores, ram_bytes, gpus] = [(); 3].map(|()| numbers.next().unwrap_or(0));
        let (total, gpus) = (
            Resources { millicores, ram_bytes, ..offer.largest.total },
            offer.largest.gpus.iter().take(gpus as usize).cloned().collect(),
        );
        WorkerSpec { name: self.name.as_str().into(), total, gpus, ..offer.largest.clone() }
    }
}

/// Runs a cluster's own command, and returns what it printed.
async fn call(mut command: tokio::process::Command, input: &str) -> anyhow::Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;
    let _its_error_says_more = child.stdin.take().expect("it is piped").write_all(input.as_bytes()).await;
    let output = tokio::time::timeout(ANSWERS_WITHIN, child.wait_with_output())
        .await
        .ok()
        .with_context(|| format!("{program} does not answer"))??;
    if !output.status.success() {
        bail!(
            "{:.500}",
            String::from_utf8_lossy(&output.stderr).trim().lines().last().unwrap_or(&format!("{program} failed"))
        );
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

struct Lender {
    shared: Arc<Shared>,
    home: LabHome,
    pool: Pool,
    position: usize,
    /// How the names of its jobs start.
    prefix: String,
    /// The jobs that this process made, until their workers join.
    awaited: HashSet<String>,
    /// Since when each job that is coming has not been needed.
    spare: HashMap<String, Instant>,
    /// Failures since a worker last joined.
    failures: u32,
}

pub(crate) fn start(shared: &Arc<Shared>, home: &LabHome) -> anyhow::Result<()> {
    for (position, pool) in shared.config.pools.iter().enumerate() {
        let prefix = format!("{}-{}", pool.name, home.mark()?);
        let lender = Lender {
            shared: shared.clone(),
            home: home.clone(),
            pool: pool.clone(),
            position,
            prefix,
            awaited: HashSet::new(),
            spare: HashMap::new(),
            failures: 0,
        };
        tokio::spawn(shared.stopping.clone().run_until_cancelled_owned(lender.run()));
    }
    Ok(())
}

impl Lender {
    async fn run(mut self) {
        let (mut has_jobs, pause) =
            (true, Duration::from(self.pool.offer().arrives_in.times(0.2)).clamp(LOOK_EVERY, ASK_EVERY));
        loop {
            if !has_jobs && !self.decide(1).await.is_ok_and(|(wanted, _)| !wanted.is_empty()) {
                tokio::time::sleep(LOOK_EVERY).await;
                continue;
            }
            let pause = match self.round().await {
                Ok(jobs) => {
                    has_jobs = jobs > 0;
                    pause
                }
                Err(error) => {
                    tracing::warn!(pool = self.pool.name, "no worker could be borrowed: {error:#}");
                    self.with_own(move |own, _| own.set_error(Some(format!("{error:#}")))).await.ok();
                    self.failures += 1;
                    pause_after(self.failures)
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// The workers to ask for, and those that are coming and not needed. An earlier pool that still
    /// has room and is not failing goes first.
    async fn decide(&self, room: usize) -> Result<(Vec<WorkerSpec>, Vec<WorkerSpec>), Stopped> {
        let position = self.position;
        let decide = move |engine: &mut Engine| {
            let (core, pools, now) = (engine.core(), engine.pools(), engine.now());
            let mut coming: Vec<WorkerSpec> = pools.iter().flat_map(|pool| pool.coming().to_vec()).collect();
            for earlier in &pools[..position] {
                coming.extend(earlier.wanted(core, &mut coming.clone(), earlier.room(), now));
            }
            let wanted = pools[position].wanted(core, &mut coming, room, now);
            coming.retain(|worker| worker.pool == pools[position].offer().largest.pool);
            (wanted, coming)
        };
        self.shared.engine.ask(decide).await
    }

    /// Reads or changes what the engine knows of this pool.
    async fn with_own<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Standing, &Core) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let position = self.position;
        self.shared
            .engine
            .ask(move |engine| {
                let (own, core) = engine.pool_mut(position);
                call(own, core)
            })
            .await
    }

    /// Returns how many jobs there are.
    async fn round(&mut self) -> anyhow::Result<usize> {
        let (ended, live): (Vec<Job>, Vec<Job>) = self.list().await?.into_iter().partition(|job| job.ending.is_some());
        self.take_stock(&live).await?;
        let stillborn: Vec<String> = self.awaited.extract_if(|name| live.iter().all(|job| job.name != *name)).collect();
        if self.pool.kind == PoolKind::Kubernetes {
            self.remove(ended.iter().map(|job| job.name.clone()).collect()).await?;
        }
        if let Some(name) = stillborn.first() {
            let ending = ended.iter().find(|job| job.name == *name).and_then(|job| job.ending.as_deref());
            bail!("the job {name} ended before its worker had joined ({})", ending.unwrap_or("it is gone"));
        }
        // After a failure, one worker at a time is tried.
        let room = if self.failures > 0 { usize::from(self.awaited.is_empty()) } else { usize::MAX };
        let (wanted, spare) = self.decide(room.min(self.pool.max_workers.saturating_sub(live.len()))).await?;
        self.spare = spare
            .into_iter()
            .map(|worker| {
                (worker.name.to_string(), self.spare.get(worker.name.as_str()).copied().unwrap_or_else(Instant::now))
            })
            .collect();
        let unwanted: Vec<String> = self
            .spare
            .extract_if(|_, since| Micros::from(since.elapsed()) > self.pool.idle())
            .map(|(name, _)| name)
            .collect();
        self.awaited.retain(|name| !unwanted.contains(name));
        self.remove(unwanted).await?;
        let count = live.len() + wanted.len();
        for worker in wanted {
            let worker = WorkerSpec {
                name: format!("{}-{}", self.prefix, hex::encode(fanwave_proto::random::<3>())).into(),
                ..worker
            };
            let ticket = self.home.pool_ticket()?;
            // The worker may say hello before the cluster's command has returned.
            let expected = worker.clone();
            self.with_own(move |own, _| own.expect(expected)).await?;
            if let Err(error) = self.create(&worker, &ticket).await {
                self.with_own(move |own, _| own.give_up_on(&worker)).await?;
                return Err(error);
            }
            tracing::info!(pool = self.pool.name, worker = %worker.name, "asked for a worker");
            self.awaited.insert(worker.name.to_string());
        }
        Ok(count)
    }

    async fn take_stock(&mut self, live: &[Job]) -> Result<(), Stopped> {
        let offer = self.pool.offer();
        let listed = live.iter().map(|job| job.worker(&offer)).collect();
        let awaited = self.awaited.clone();
        let is_failing = self.failures > 0;
        let take_stock = move |own: &mut Standing, core: &Core| {
            let joined: Vec<String> = awaited.into_iter().filter(|name| own.has_joined(name)).collect();
            if !joined.is_empty() || !is_failing {
                own.set_error(None);
            }
            own.take_stock(core, listed);
            joined
        };
        for name in self.with_own(take_stock).await? {
            self.awaited.remove(&name);
            self.failures = 0;
        }
        Ok(())
    }

    async fn list(&self) -> anyhow::Result<Vec<Job>> {
        match self.pool.kind {
            PoolKind::Slurm => slurm::list(&self.prefix).await,
            PoolKind::Kubernetes => kubernetes::list(&self.pool, &self.prefix).await,
        }
    }

    async fn create(&self, worker: &WorkerSpec, ticket: &Ticket) -> anyhow::Result<()> {
        match self.pool.kind {
            PoolKind::Slurm => slurm::create(&self.pool, worker, ticket).await,
            PoolKind::Kubernetes => kubernetes::create(&self.pool, &self.prefix, worker, ticket).await,
        }
    }

    async fn remove(&self, names: Vec<String>) -> anyhow::Result<()> {
        match self.pool.kind {
            _ if names.is_empty() => Ok(()),
            PoolKind::Slurm => slurm::remove(&names).await,
            PoolKind::Kubernetes => kubernetes::remove(&self.pool, &names).await,
        }
    }
}
