//! The coordinator: the core, with a store beneath it and gRPC around it.

mod access;
mod clock;
mod convert;
mod earlier;
mod engine;
mod explain;
mod gc;
mod intake;
mod pictures;
mod pools;
mod product;
mod server;
mod service;
mod store;
pub mod telemetry;
pub mod timings;
pub mod views;

use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, bail};
use fanwave_core::Core;
use fanwave_proto::Address;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use access::{Issued, LabHome};
pub use convert::with_capacity;
pub use gc::{Policy, collect};
pub use pools::Pool;

pub use store::{Journal, Library, Paths, RunRow, read_sources};

use clock::Clock;
use engine::Engine;
use store::{Blobs, Purpose, Writer};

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

/// What the services and the engine's tasks share.
struct Shared {
    engine: Mutex<Engine>,
    /// Tells the engine that events have come in.
    stirred: Notify,
    journal: Arc<Journal>,
    blobs: Arc<Blobs>,
    writer: Arc<Writer>,
    grants: service::Grants,
    health: tonic_health::server::HealthReporter,
    clock: Clock,
    config: Config,
    stopping: CancellationToken,
}

impl Shared {
    fn engine(&self) -> MutexGuard<'_, Engine> {
        self.engine.lock().expect("no holder panics")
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
        let next_boot = || blobs.reserve.spend_on(Purpose::Recovery, || journal.next_boot());
        let boot = if config.read_only { 0 } else { next_boot().inspect(|_| blobs.reserve.refill())? };
        let mut core = Core::new(fanwave_core::Config { lease: config.lease.into() }, boot, clock.now());
        core.set_offers(config.pools.iter().map(|pool| pool.offer()));
        let writer = Writer::start(journal.clone(), blobs.clone());
        let engine = Mutex::new(Engine::new(core, writer.clone(), blobs.clone(), clock, config.embedded));
        let (stirred, grants, health, stopping) = Default::default();
        let shared =
            Arc::new(Shared { engine, stirred, journal, blobs, writer, grants, health, clock, config, stopping });
        let (role, instance) =
            (if shared.config.embedded { "embedded" } else { "coordinator" }, shared.config.instance.clone());
        let start = || telemetry::Exporter::start(role, instance, telemetry::metrics::COORDINATOR, sampler(&shared));
        let exporter = (!shared.config.read_only).then(start).flatten();
        shared.engine().tracer = exporter.as_ref().and_then(telemetry::Exporter::spans).map(telemetry::Tracer::new);
        intake::restore(&shared)?;
        if !shared.config.read_only {
            tokio::spawn(engine::drive(shared.clone()));
        }
        Ok(Self { shared, exporter, _lock: lock })
    }

    /// Serves ticket holders over TLS, and borrows workers that will dial in that way.
    pub fn serve_tcp(&self, listener: tokio::net::TcpListener, home: LabHome) -> anyhow::Result<()> {
        pools::start(&self.shared, &home)?;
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
        let closed = self.shared.writer.close().await;
        if let Some(exporter) = self.exporter {
            exporter.close().await;
        }
        closed
    }

    pub fn serve_metrics(&self, listener: tokio::net::TcpListener) {
        telemetry::serve_prometheus(listener, telemetry::metrics::COORDINATOR, sampler(&self.shared));
    }
}

fn sampler(shared: &Arc<Shared>) -> telemetry::Sampler {
    let shared = shared.clone();
    Arc::new(move || shared.engine().samples())
}

fn lock(paths: &Paths) -> anyhow::Result<File> {
    let path = paths.journal.with_extension("lock");
    let file = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
    if file.try_lock().is_err() {
        bail!(InUse);
    }
    Ok(file)
}
