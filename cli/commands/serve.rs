//! `coordinator` and `worker`: the two commands that run until they are told to stop.

use std::net::SocketAddr;

use anyhow::Context;
use fanwave_coordinator::telemetry::{Exporter, metrics};
use fanwave_coordinator::{Config, Coordinator, LabHome, Paths};
use fanwave_plan::bytes_from_gb;
use fanwave_proto::Address;
use fanwave_worker::{Inherit, Settings, Worker, system};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::args::{self, Global};
use crate::home::{self, Home};
use crate::submit::interrupts;

/// Sets up a long-running process, and returns what SIGTERM and SIGINT cancel.
fn become_service(global: &Global) -> anyhow::Result<CancellationToken> {
    let level = std::env::var("FANWAVE_LOG").map_or(Ok(Level::INFO), |level| level.parse()).context("FANWAVE_LOG")?;
    // The libraries' own details would bury fanwave's, and may quote what is sent.
    let filter = Targets::new().with_default(Level::WARN).with_target("fanwave", level);
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry()
        .with(if global.json { lines.json().flatten_event(true).boxed() } else { lines.boxed() })
        .with(filter)
        .init();
    system::allow_many_files();
    let (stop, mut terminate) = (interrupts()?, signal(SignalKind::terminate())?);
    let on_terminate = stop.clone();
    tokio::spawn(async move {
        terminate.recv().await;
        on_terminate.cancel();
    });
    Ok(stop)
}

pub async fn coordinator(global: &Global, args: args::Coordinator) -> anyhow::Result<()> {
    let (stop, state) = (become_service(global)?, &args.state.state);
    let home = LabHome::create(state)?;
    let config = Config {
        paths: Paths::new(state, state),
        lease: args.lease,
        uptime: system::uptime,
        embedded: false,
        read_only: false,
        pools: home::config_file(global)?
            .map(|file| fanwave_coordinator::Pool::load(&file))
            .transpose()?
            .unwrap_or_default(),
        instance: home::host(),
    };
    let coordinator = Coordinator::open(config).with_context(|| format!("cannot serve from {}", state.display()))?;
    let listener = listen(&args.listen, &home).await.with_context(|| format!("cannot listen on {}", args.listen))?;
    let bound = listener.local_addr()?;
    let by_name =
        || if bound.ip().is_unspecified() { format!("{}:{}", home::host(), bound.port()) } else { bound.to_string() };
    let advertised = args.advertise.unwrap_or_else(by_name);
    home.advertise(&advertised)?;
    if let Some(address) = &args.metrics {
        let listener =
            TcpListener::bind(address).await.with_context(|| format!("cannot serve metrics on {address}"))?;
        tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
        coordinator.serve_metrics(listener);
    }
    coordinator.serve_tcp(listener, home)?;
    tracing::info!("listening on {bound}; tickets name {advertised}");
    stop.cancelled().await;
    coordinator.close().await
}

/// For port 0, the port of the last start is tried first, as tickets carry it.
async fn listen(address: &str, home: &LabHome) -> anyhow::Result<TcpListener> {
    let asked = tokio::net::lookup_host(address).await?.next().context("it names no address")?;
    let last_port = home.address().and_then(|last| last.rsplit_once(':')?.1.parse().ok()).filter(|_| asked.port() == 0);
    match TcpListener::bind(SocketAddr::new(asked.ip(), last_port.unwrap_or(asked.port()))).await {
        Err(_) if last_port.is_some() => Ok(TcpListener::bind(asked).await?),
        bound => Ok(bound?),
    }
}

pub async fn worker(global: &Global, args: args::Worker) -> anyhow::Result<()> {
    let (stop, home) = (become_service(global)?, Home::find()?);
    let ticket = if args.attached { Some(super::ssh::attach(stop.clone()).await?) } else { home.ticket(global, true)? };
    let ticket =
        ticket.context("a worker needs a ticket; set FANWAVE_TICKET to what `fanwave invite worker` prints")?;
    if let Some(hosts) = &args.ssh {
        return super::ssh::start_workers(hosts, &args, &ticket, &stop).await;
    }
    for name in args.pass_env.iter().filter(|name| fanwave_worker::is_replaced(name)) {
        tracing::warn!("--pass-env {name} {}", fanwave_plan::variables::why_overridden(name));
    }
    let name = args.name.unwrap_or_else(home::host);
    // A borrowed machine is left as it was found.
    let scratch = args
        .pool
        .as_ref()
        .filter(|_| args.state.is_none())
        .map(|_| tempfile::Builder::new().prefix("fanwave-").tempdir())
        .transpose()?;
    let state = args
        .state
        .or(scratch.as_ref().map(|folder| folder.path().into()))
        .unwrap_or_else(|| home.path().join(format!("worker-{name}")));
    let config_file = home::config_file(global)?;
    let settings = Settings::load(config_file.as_deref())?;
    let secrets = [state.clone(), home.path().into()].into_iter().chain(global.ticket_file.clone()).collect();
    let config = fanwave_worker::Config {
        name,
        declared: args.capacity.declared(),
        capabilities: args.capacity.capability,
        runners: home::runners(config_file.as_deref(), None)?,
        hours: args.hours,
        loan: fanwave_worker::Loan { pool: args.pool, time_limit: args.time_limit, idle_limit: args.idle_limit },
        shared: true,
        submitter_of: None,
        paused: None,
        inherit: Inherit::Listed(args.pass_env),
        cache_bytes: bytes_from_gb(args.cache_gb),
        unit_cache: state.join("cache"),
        gpu_locks: None,
        peer_listen: args.peer_listen.unwrap_or_default(),
        environments: state.join("environments"),
        containers: settings.containers(),
        confinement: settings.confinement(args.confine, std::path::absolute(state.join("confined"))?, secrets),
        state,
    };
    let (name, worker) = (config.name.clone(), Worker::open(config, Address::Lab(ticket))?);
    let vitals = worker.vitals();
    let exporter =
        Exporter::start("worker", name, metrics::WORKER, std::sync::Arc::new(move || samples(&vitals.borrow())));
    let ended = worker.run(stop).await;
    futures_util::future::OptionFuture::from(exporter.map(Exporter::close)).await;
    ended
}

fn samples(vitals: &fanwave_worker::Vitals) -> Vec<metrics::Sample> {
    let mut tally = metrics::Tally::default();
    tally.add("fanwave.worker.connected", &[], u8::from(vitals.is_connected).into());
    tally.add("fanwave.worker.attempts", &[], vitals.running as f64);
    tally.add_resources("fanwave.worker.capacity", "total", vitals.total);
    tally.add_resources("fanwave.worker.capacity", "outside", vitals.outside);
    tally.into_samples()
}
