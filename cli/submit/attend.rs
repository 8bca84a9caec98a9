//! Seeing a run through: running its local units, writing its results, and closing with its report.

use std::fs::File;
use std::io::{self, Write};

use anyhow::{Context, bail};
use fanwave_core::RunState;
use fanwave_proto::{Role, Ticket, v1};
use fanwave_worker::{Worker, system};
use futures_util::future::OptionFuture;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::deliver::{History, Written};
use super::follow::{SubmitterEvents, follow};
use super::orders::{self, Orders};
use super::plan_folder::PlanFolderWriter;
use super::{Report, background, deliver};
use crate::args::Global;
use crate::exit::{self, Exit};
use crate::home::{Home, RunFolder};
use crate::lab::{Handle, Lab};
use crate::show::{self, note};
use crate::views;

pub struct Submitter {
    pub run: Handle,
    pub orders: Orders,
    worker: Option<JoinHandle<anyhow::Result<()>>>,
    plan_folder: Option<PlanFolderWriter>,
    leave: CancellationToken,
    _lock: File,
}

impl Submitter {
    /// With no ticket, starts the run's embedded lab. With `idle` its worker takes no work.
    pub async fn start(folder: &RunFolder, ticket: Option<Ticket>, orders: Orders, idle: bool) -> anyhow::Result<Self> {
        let lock = orders::lock_file(folder)?;
        lock.lock()?;
        let embedded = ticket.is_none();
        let mut lab = ticket.map_or_else(|| Lab::host(folder, false), |ticket| Ok(Lab::remote(ticket)))?;
        if !embedded && !folder.orders().exists() {
            let identity = lab.client.identify(v1::Nothing {}).await?.into_inner();
            if views::role(&identity) != Some(Role::Client) {
                bail!("a {} ticket cannot submit runs; that needs one from `fanwave invite client`", identity.role);
            }
        }
        let plan_folder = orders.is_plan_folder.then(|| PlanFolderWriter::lock(&orders)).transpose()?;
        let run = Handle { lab, folder: folder.clone() };
        let leave = CancellationToken::new();
        let mut worker = None;
        if embedded || orders.has_local_units {
            worker = Some(start_worker(&run, &orders, idle, leave.clone()).await?);
        }
        Ok(Self { run, orders, worker, plan_folder, leave, _lock: lock })
    }

    pub async fn stop(self) -> anyhow::Result<()> {
        self.leave.cancel();
        if let Some(worker) = self.worker {
            worker.await??;
        }
        self.run.lab.close().await
    }

    /// `history` is that of the folder that the results go to.
    pub async fn attend(mut self, history: History, json: bool, interrupt: &CancellationToken) -> anyhow::Result<Exit> {
        let id = self.run.id();
        let folder = self.run.folder.clone();
        let place = if self.run.lab.embedded.is_some() { "this machine" } else { "the lab" };
        if self.orders.each_allows.is_none() {
            note(format_args!("Run {id} on {place}"));
        }
        let (results, to_write) = mpsc::unbounded_channel();
        let mut destination = self.orders.destination(id, history);
        let writing = tokio::spawn(self.run.with_blobs(move |blobs| {
            destination.write_as_they_come(to_write, blobs);
            Ok(destination)
        }));
        let cancelling = cancel_on(interrupt.clone(), self.run.client(), self.run.run());
        let shared = self.run.share();
        let needs_worker = CancellationToken::new();
        let updating = OptionFuture::from(self.plan_folder.as_mut().map(|writer| writer.follow(self.run.share())));
        let events = SubmitterEvents { results, needs_worker: needs_worker.clone() };
        let following = futures_util::future::join(follow(&mut self.run, Some(events)), updating);
        // A sub-plan may bring the first unit that only this machine can run.
        let starting_worker = async {
            needs_worker.cancelled().await;
            if self.worker.is_none() {
                self.worker = Some(start_worker(&shared, &self.orders, false, self.leave.clone()).await?);
            }
            std::future::pending::<anyhow::Result<Exit>>().await
        };
        let plan_folder_error = tokio::select! {
            (followed, updated) = following => {
                followed?;
                updated.and_then(Result::err)
            }
            failed = starting_worker => return failed,
            status = cancelling => {
                let why = fanwave_proto::describe(&status);
                note(format_args!("error: run {id} could not be cancelled, and goes on: {why}"));
                return Ok(Exit::Interrupted);
            }
        };
        // Once the run has ended there is nothing left to cancel, so Ctrl-C leaves at once.
        let was_cancelled = interrupt.is_cancelled();
        let mut destination = tokio::select! {
            written = writing => written??,
            () = interrupt.cancelled(), if !was_cancelled => {
                note(format_args!("\nRun {id} has ended; `fanwave fetch {id}` writes its results."));
                std::process::exit(Exit::Interrupted as i32)
            }
        };
        let report = Report::eventually(&self.run, json).await?;
        let is_retry = !self.orders.author(id).starts_chain(id);
        if is_retry && report.state == RunState::Completed {
            let remove = move |blobs: &dyn fanwave_blobs::Source| {
                destination.remove_other_results(blobs);
                Ok(destination)
            };
            destination = self.run.with_blobs(remove).await?;
        }
        let (written, write_error) = destination.finish();
        let write_error = write_error.or(plan_folder_error);
        let ended = report.summary.clone();
        let on_end = self.orders.on_end.clone();
        let closed = close(&self.run, report, &self.orders, written, write_error.is_none(), json).await;
        let stopped = self.stop().await;
        fanwave_worker::remove_tree(&folder.path.join("worker")).ok();
        // No further submitter is started for a run that is delivered, so this happens once.
        if let Some(on_end) = on_end.filter(|_| orders::is_delivered(&folder)) {
            on_end.run(&ended).await;
        }
        stopped?;
        match write_error {
            Some(error) => {
                bail!("{}\nNothing is lost: `fanwave fetch {id} --out DIR` writes the results.", exit::message(&error))
            }
            None if interrupt.is_cancelled() => closed.map(|_| Exit::Interrupted),
            None => closed,
        }
    }
}

/// All that a background submitter does.
pub async fn attend_in_background(global: &Global, id: &str) -> anyhow::Result<Exit> {
    background::enter();
    let home = Home::find()?;
    let run = home.run(id.parse().map_err(anyhow::Error::msg)?);
    let orders = Orders::load(&run).context("the run was not submitted from here")?;
    let submitter = Submitter::start(&run, home.ticket(global, false)?, orders, false).await?;
    let history = submitter.orders.history(&run);
    submitter.attend(history, false, &CancellationToken::new()).await
}

/// Returns once the worker has joined the lab.
async fn start_worker(
    run: &Handle,
    orders: &Orders,
    idle: bool,
    leave: CancellationToken,
) -> anyhow::Result<JoinHandle<anyhow::Result<()>>> {
    system::allow_many_files();
    let paused = idle.then(|| "its submitter is moving to the background".to_owned());
    let config = fanwave_worker::Config { paused, ..orders.worker(&run.folder, run.lab.embedded.is_some())? };
    let opened = Worker::open(config, run.lab.address.clone())?;
    let mut joined = opened.joined();
    let running = tokio::spawn(opened.run(leave));
    match joined.wait_for(|&joined| joined).await {
        Ok(_) => Ok(running),
        Err(_) => Err(running.await?.err().context("the local worker ended")?),
    }
}

/// Cancels the run on Ctrl-C. Returns only if the lab did not take that request.
pub(super) async fn cancel_on(
    interrupt: CancellationToken,
    mut client: fanwave_proto::Client,
    run: v1::RunRef,
) -> tonic::Status {
    interrupt.cancelled().await;
    note("\nCancelling. Ctrl-C again leaves at once.");
    match client.cancel(run).await {
        Err(status) if status.code() != tonic::Code::FailedPrecondition => status,
        _ => std::future::pending().await,
    }
}

/// Notes that the submitter's part is done, and prints the report.
async fn close(
    run: &Handle,
    report: Report,
    orders: &Orders,
    written: Written,
    all_written: bool,
    json: bool,
) -> anyhow::Result<Exit> {
    // In the background nobody sees a standard output, so `each` has not delivered its result.
    let is_unseen = background::is_this_process() && (orders.each_allows.is_some() || written.is_empty());
    // A retry would take over what the models have answered, so `gc` must spare it.
    let holds_paid_work = report.state != RunState::Completed && report.summary.usage.is_some();
    let remote = run.lab.blobs();
    let marking = (all_written && !is_unseen && !holds_paid_work).then(|| {
        let asked = run.run();
        tokio::task::spawn_blocking(move || {
            remote.persist(|| remote.call(remote.client.clone().mark_fetched(asked.clone())))
        })
    });
    if all_written {
        std::fs::write(orders::receipt(&run.folder), serde_json::to_vec(&written)?)?;
    }
    let exit = print_closing(run, report, Some(orders), written, json).await;
    if let Some(marking) = marking {
        marking.await??;
    }
    exit
}

pub async fn print_closing(
    run: &Handle,
    mut report: Report,
    orders: Option<&Orders>,
    written: Written,
    json: bool,
) -> anyhow::Result<Exit> {
    report.written = if json { written } else { written.seen_from_here() };
    let each_allows = orders.and_then(|orders| orders.each_allows);
    let failed_items = report.summary.items.as_ref().map_or(0, |items| items.failed);
    let exit = if each_allows.is_some_and(|allowed| failed_items > allowed) { Exit::Failed } else { report.exit() };
    let printed = match each_allows {
        _ if json => show::print_json(&report).map_err(Into::into),
        None => show::print(report.closing()).map_err(Into::into),
        Some(_) => print_each(run, &report, failed_items > 0).await,
    };
    match printed {
        Err(error) if exit == Exit::Done => Err(error),
        // A failed run exits with its own status, even if its report could not be printed.
        _ => Ok(exit),
    }
}

async fn print_each(run: &Handle, report: &Report, has_failures: bool) -> anyhow::Result<()> {
    let printed = async {
        if report.state == RunState::Completed && !background::is_this_process() {
            let (outputs, _) =
                deliver::list(run, &report.units.first().context("the run has no unit")?.view.id).await?;
            let stdout = outputs.into_iter().filter(|output| !output.declared).collect();
            run.with_blobs(move |blobs| deliver::to_stdout(stdout, blobs)).await?;
        }
        anyhow::Ok(io::stdout().flush()?)
    };
    let printed = printed.await;
    if has_failures && report.state == RunState::Completed {
        note(report.failed_items());
    } else if report.state != RunState::Completed {
        note(report.closing().trim_end());
        return printed;
    }
    report.notes_and_outputs().lines().for_each(note);
    printed
}
