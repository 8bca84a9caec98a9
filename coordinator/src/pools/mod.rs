//! Borrowing workers from Slurm or Kubernetes. The cluster's own list of jobs is the only record of
//! what has been asked for, so a restarted coordinator asks for nothing twice.

mod config;
mod kubernetes;
mod shortfalls;
mod slurm;
mod standing;

use std::collections::{HashMap, HashSet};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use fanwave_core::{Offer, WorkerSpec};
use fanwave_plan::{Micros, PoolKind, Resources};
use fanwave_proto::Ticket;
use tokio::io::AsyncWriteExt;

pub use config::Pool;
pub(crate) use standing::Standing;

use crate::{LabHome, Shared};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// While it has jobs, the cluster is asked this often, unless its workers are quick to come.
const ASK_EVERY: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const ANSWERS_WITHIN: Duration = Duration::from_secs(60);

fn pause_after(failures: u32) -> Duration {
    (FIRST_PAUSE * 2u32.pow(failures.clamp(1, 10) - 1)).min(LONGEST_PAUSE)
}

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
        shared.engine().pools.push(Standing::new(pool));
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
            if !has_jobs && self.decide(1).0.is_empty() {
                tokio::time::sleep(LOOK_EVERY).await;
                continue;
            }
            let pause = match self.round().await {
                Ok(jobs) => (has_jobs = jobs > 0, pause).1,
                Err(error) => {
                    tracing::warn!(pool = self.pool.name, "no worker could be borrowed: {error:#}");
                    self.shared.engine().pools[self.position].set_error(Some(format!("{error:#}")));
                    self.failures += 1;
                    pause_after(self.failures)
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// The workers to ask for, and those that are coming and not needed. An earlier pool that still
    /// has room and is not failing goes first.
    fn decide(&self, room: usize) -> (Vec<WorkerSpec>, Vec<WorkerSpec>) {
        let engine = self.shared.engine();
        let (now, own) = (engine.clock.now(), &engine.pools[self.position]);
        let mut coming: Vec<WorkerSpec> = engine.pools.iter().flat_map(|pool| pool.coming().to_vec()).collect();
        for earlier in &engine.pools[..self.position] {
            coming.extend(earlier.wanted(&engine.core, &mut coming.clone(), earlier.room(), now));
        }
        let wanted = own.wanted(&engine.core, &mut coming, room, now);
        coming.retain(|worker| worker.pool == own.offer().largest.pool);
        (wanted, coming)
    }

    /// Returns how many jobs there are.
    async fn round(&mut self) -> anyhow::Result<usize> {
        let (ended, live): (Vec<Job>, Vec<Job>) = self.list().await?.into_iter().partition(|job| job.ending.is_some());
        self.take_stock(&live);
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
        let (wanted, spare) = self.decide(room.min(self.pool.max_workers.saturating_sub(live.len())));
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
            self.shared.engine().pools[self.position].expect(worker.clone());
            self.create(&worker, &ticket)
                .await
                .inspect_err(|_| self.shared.engine().pools[self.position].give_up_on(&worker))?;
            tracing::info!(pool = self.pool.name, worker = %worker.name, "asked for a worker");
            self.awaited.insert(worker.name.to_string());
        }
        Ok(count)
    }

    fn take_stock(&mut self, live: &[Job]) {
        let engine = &mut *self.shared.engine();
        let own = &mut engine.pools[self.position];
        let has_news = self.awaited.extract_if(|name| own.has_joined(name)).count() > 0;
        if has_news || self.failures == 0 {
            self.failures = 0;
            own.set_error(None);
        }
        let listed = live.iter().map(|job| job.worker(own.offer())).collect();
        own.take_stock(&engine.core, listed);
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
