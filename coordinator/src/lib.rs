//! The coordinator: the engine, with a store beneath it and gRPC around it.

mod access;
mod actions;
mod actor;
mod assign;
mod clock;
mod connections;
mod convert;
mod engine;
mod explain;
mod forecaster;
mod gauges;
mod gc;
mod input;
mod intake;
mod lending;
pub mod listing;
mod load;
mod lowering;
mod pictures;
mod pools;
mod preview;
mod product;
mod retries;
mod reuse;
mod run_data;
mod server;
mod service;
#[cfg(test)]
mod simulator;
mod store;
mod stored;
pub mod telemetry;
pub mod timings;
pub mod views;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use fanwave_core::{AttemptId, Core, WorkerSpec};
use fanwave_proto::Address;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;
use tonic_health::ServingStatus;

pub use access::{Issued, LabHome};
pub use actions::Author;
pub use convert::with_capacity;
pub use gc::{Policy, Selection, collect, measure};
pub use pools::Pool;
pub use preview::preview;
pub use product::read_sources;
pub use store::{Journal, Library, Paths};
pub use stored::RunRow;

use actor::{EngineHandle, Surroundings};
use clock::Clock;
use connections::Connections;
use engine::{Engine, Message};
use load::Loader;
use store::{Blobs, Purpose, Writer};

const TICK: Duration = Duration::from_millis(500);
/// A restart replays about this many lines of a run of items, which takes a fraction of a second.
const LINES_PER_SNAPSHOT: usize = 50_000;
const LINES_PER_SNAPSHOT_RECORD: usize = 4;

pub struct Config {
    pub paths: Paths,
    pub lease: Duration,
    /// A clock that goes on during suspend.
    pub uptime: fn() -> Duration,
    /// The lab is the user's own machine.
    pub embedded: bool,
    /// Only show what is stored: take no lock, and start nothing.
    pub read_only: bool,
    /// Tells it from other coordinators in telemetry.
    pub instance: String,
    /// Where workers may be borrowed.
    pub pools: Vec<Pool>,
}

/// What the services share.
struct Shared {
    engine: EngineHandle,
    connections: Arc<Connections>,
    journal: Arc<Journal>,
    blobs: Arc<Blobs>,
    writer: Arc<Writer>,
    grants: service::Grants,
    forecaster: Arc<forecaster::Forecaster>,
    health: tonic_health::server::HealthReporter,
    clock: Clock,
    config: Config,
    stopping: CancellationToken,
}

impl Shared {
    fn loader<'a>(&'a self, lab: &'a [WorkerSpec]) -> Loader<'a> {
        Loader { config: &self.config, journal: &self.journal, blobs: &self.blobs, lab }
    }

    /// An engine with the workers and the unfinished runs of earlier boots.
    fn restore_engine(&self, first_attempt: AttemptId) -> anyhow::Result<Engine> {
        let workers = self.journal.workers()?;
        let offers = || self.config.pools.iter().map(Pool::offer);
        let lab: Vec<WorkerSpec> =
            workers.iter().map(|worker| worker.spec.clone()).chain(offers().map(|offer| offer.largest)).collect();
        let mut runs = Vec::new();
        for row in self.journal.unfinished_runs()?.into_iter().rev() {
            let id = row.id();
            // One damaged run must not keep the lab from serving the others. It stays in the store.
            match self.loader(&lab).load(row).with_context(|| format!("run {id} cannot be taken up")) {
                Err(error) if !self.config.embedded => tracing::error!("{error:#}"),
                loaded => runs.push(loaded?),
            }
        }
        // Leases start now, however long the runs took to load.
        let now = self.clock.now();
        let mut core = Core::new(fanwave_core::Config { lease: self.config.lease.into() }, first_attempt, now);
        core.set_offers(offers());
        workers.into_iter().for_each(|worker| core.restore_worker(worker));
        let settings = engine::Settings {
            embedded: self.config.embedded,
            lines_per_snapshot: LINES_PER_SNAPSHOT,
            lines_per_snapshot_record: LINES_PER_SNAPSHOT_RECORD,
        };
        let mut engine = Engine::new(settings, core, self.config.pools.iter().map(pools::Standing::new).collect(), now);
        runs.into_iter().for_each(|run| engine.handle(Message::Restored(Box::new(run))));
        engine.handle(Message::Tick { is_short_of_disk: self.blobs.reserve.is_spent() });
        Ok(engine)
    }

    /// Tells the engine of the time and the disk, and the health service of the engine.
    async fn keep_time(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut reported = ServingStatus::Serving;
        loop {
            ticks.tick().await;
            self.blobs.reserve.refill();
            self.engine.tell(Message::Tick { is_short_of_disk: self.blobs.reserve.is_spent() });
            let shared = self.clone();
            let is_well = self.engine.ask(move |engine| {
                shared.grants.retain(|attempt| engine.core().fetcher(attempt).is_some());
                engine.store_trouble().is_none()
            });
            let health =
                if is_well.await.unwrap_or(false) { ServingStatus::Serving } else { ServingStatus::NotServing };
            if std::mem::replace(&mut reported, health) != health {
                self.health.set_service_status("", health).await;
            }
        }
    }
}

pub struct Coordinator {
    shared: Arc<Shared>,
    exporter: Option<telemetry::Exporter>,
    _lock: Option<File>,
}

/// Another process is serving from this store.
#[derive(Debug, thiserror::Error)]
#[error("another coordinator is using this state")]
pub struct InUse;

impl Coordinator {
    /// Opens the store and takes up its unfinished runs. Call from async code.
    pub fn open(config: Config) -> anyhow::Result<Self> {
        let lock = (!config.read_only).then(|| lock(&config.paths)).transpose()?;
        let journal = Arc::new(Journal::new(config.paths.journal.clone()));
        let blobs = Arc::new(Blobs::new(&config.paths));
        if !config.embedded {
            blobs.reserve.spend_on(Purpose::Recovery, || blobs.library.open())?;
        }
        let clock = Clock::new(config.uptime);
        let next_boot = || blobs.reserve.spend_on(Purpose::Recovery, || journal.next_boot(clock.now()));
        let first_attempt =
            if config.read_only { AttemptId::default() } else { next_boot().inspect(|_| blobs.reserve.refill())? };
        let (handle, inbox) = EngineHandle::new();
        let to_engine = handle.clone();
        let shared = Arc::new(Shared {
            engine: handle,
            connections: Arc::default(),
            writer: Writer::start(journal.clone(), blobs.clone(), move |state| to_engine.tell(Message::Stored(state))),
            journal,
            blobs,
            grants: Default::default(),
            forecaster: Arc::default(),
            health: Default::default(),
            clock,
            config,
            stopping: CancellationToken::new(),
        });
        let mut engine = shared.restore_engine(first_attempt)?;

        let is_live = !shared.config.read_only;
        let role = if shared.config.embedded { "embedded" } else { "coordinator" };
        let instance = shared.config.instance.clone();
        let start = || telemetry::Exporter::start(role, instance, telemetry::metrics::COORDINATOR, sampler(&shared));
        let exporter = is_live.then(start).flatten();
        engine.set_tracer(exporter.as_ref().and_then(telemetry::Exporter::spans).map(telemetry::Tracer::new));
        let around = Surroundings {
            writer: shared.writer.clone(),
            blobs: shared.blobs.clone(),
            connections: shared.connections.clone(),
            clock,
            runtime: tokio::runtime::Handle::current(),
        };
        inbox.serve(engine, around, is_live)?;
        if is_live {
            tokio::spawn(shared.stopping.clone().run_until_cancelled_owned(shared.clone().keep_time()));
        }
        Ok(Self { shared, exporter, _lock: lock })
    }

    /// Serves ticket holders over TLS, and borrows workers that will dial in that way.
    pub fn serve_tcp(&self, listener: tokio::net::TcpListener, home: LabHome) -> anyhow::Result<()> {
        lending::start(&self.shared, &home)?;
        server::serve_tcp(self.shared.clone(), listener, home)
    }

    /// Serves whoever can reach the socket, as the owner.
    pub fn serve_socket(&self, listener: tokio::net::UnixListener) {
        server::serve_socket(self.shared.clone(), listener);
    }

    /// An address for this process's own worker and client.
    pub fn in_process(&self) -> Address {
        server::serve_in_process(self.shared.clone())
    }

    /// Stops serving, and makes everything recorded durable.
    pub async fn close(self) -> anyhow::Result<()> {
        self.shared.stopping.cancel();
        // Its answer means that the writer has all that it has recorded.
        self.shared.engine.ask(|_| ()).await?;
        let closed = self.shared.writer.close().await;
        if let Some(exporter) = self.exporter {
            exporter.close().await;
        }
        self.shared.engine.stop();
        closed
    }

    pub fn serve_metrics(&self, listener: tokio::net::TcpListener) {
        telemetry::serve_prometheus(listener, telemetry::metrics::COORDINATOR, sampler(&self.shared));
    }
}

fn sampler(shared: &Arc<Shared>) -> telemetry::Sampler {
    let engine = shared.engine.clone();
    let forecaster = shared.forecaster.clone();
    Arc::new(move || {
        let samples = forecaster.refresh(&engine).and_then(|()| engine.ask_blocking(|engine| gauges::samples(engine)));
        samples.unwrap_or_default()
    })
}

fn lock(paths: &Paths) -> anyhow::Result<File> {
    let path = paths.journal.with_extension("lock");
    let file = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
    if file.try_lock().is_err() {
        bail!(InUse);
    }
    Ok(file)
}
