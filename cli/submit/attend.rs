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

use super::deliver::Written;
use super::follow::{Duties, follow};
use super::keeper::Keeper;
use super::orders::{self, Orders};
use super::{background, deliver};
use crate::exit::{self, Exit};
use crate::home::RunFolder;
use crate::lab::{Handle, Lab};
use crate::show::report::Report;
use crate::show::{self, note};
use crate::views;

pub struct Submitter {
    pub run: Handle,
    pub orders: Orders,
    worker: Option<JoinHandle<anyhow::Result<()>>>,
    keeper: Option<Keeper>,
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
        let keeper = orders.is_plan_folder.then(|| Keeper::take(&orders)).transpose()?;
        let (run, leave) = (Handle { lab, folder: folder.clone() }, CancellationToken::new());
        let has_work = embedded || orders.has_local_units;
        let worker =
            OptionFuture::from(has_work.then(|| start_worker(&run, &orders, idle, leave.clone()))).await.transpose()?;
        Ok(Self { run, orders, worker, keeper, leave, _lock: lock })
    }

    pub async fn stop(self) -> anyhow::Result<()> {
        self.leave.cancel();
        OptionFuture::from(self.worker).await.transpose()?.transpose()?;
        self.run.lab.close().await
    }

    pub async fn attend(mut self, json: bool, interrupt: &CancellationToken) -> anyhow::Result<Exit> {
        let (id, folder) = (self.run.id(), self.run.folder.clone());
        let place = if self.run.lab.embedded.is_some() { "this machine" } else { "the lab" };
        if self.orders.each_allows.is_none() {
            note(format_args!("Run {id} on {place}"));
        }
        let (results, to_write) = mpsc::unbounded_channel();
        let mut destination = self.orders.destination(&folder);
        let writing = tokio::spawn(self.run.with_blobs(move |blobs| {
            destination.write_as_they_come(to_write, blobs);
            Ok(destination)
        }));
        let cancelling = cancel_on(interrupt.clone(), self.run.client(), self.run.run());
        let (shared, needed) = (self.run.share(), CancellationToken::new());
        let keeping = OptionFuture::from(self.keeper.as_mut().map(|keeper| keeper.keep(self.run.share())));
        let following = futures_util::future::join(
            follow(&mut self.run, Some(Duties { results, needed: needed.clone() })),
            keeping,
        );
        // A sub-plan may bring the first unit that only this machine can run.
        let joining = async {
            needed.cancelled().await;
            if self.worker.is_none() {
                self.worker = Some(start_worker(&shared, &self.orders, false, self.leave.clone()).await?);
            }
            std::future::pending::<anyhow::Result<Exit>>().await
        };
        let kept = tokio::select! { (followed, kept) = following => followed.map(|()| kept)?,
        failed = joining => return failed,
                    error = cancelling => {
                        note(format_args!("error: run {id} could not be cancelled, and goes on: {}", fanwave_proto::describe(&error)));
                        return Ok(Exit::Interrupted); } };
        let mut destination = writing.await??;
        let is_retry = !self.orders.author(id).starts_chain(id);
        if is_retry && Report::eventually(&self.run, false).await?.state == RunState::Completed {
            let remove = move |blobs: &dyn fanwave_blobs::Source| {
                destination.remove_other_results(blobs);
                Ok(destination)
            };
            destination = self.run.with_blobs(remove).await?;
        }
        let (written, trouble) = destination.finish();
        let trouble = trouble.or(kept.and_then(Result::err));
        let closed = close(&self.run, &self.orders, written, trouble.is_none(), json).await;
        self.stop().await?;
        fanwave_worker::remove_tree(&folder.path.join("worker")).ok();
        match trouble {
            Some(error) => {
                bail!("{}\nNothing is lost: `fanwave fetch {id} --out DIR` writes the results.", exit::message(&error))
            }
            None if interrupt.is_cancelled() => closed.map(|_| Exit::Interrupted),
            None => closed,
        }
    }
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

/// Ends only if the run could not be cancelled.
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
async fn close(run: &Handle, orders: &Orders, written: Written, all_written: bool, json: bool) -> anyhow::Result<Exit> {
    // In the background nobody sees a standard output, so `each` has not delivered its result.
    let is_unseen = background::is_this_process() && (orders.each_allows.is_some() || written.is_empty());
    let report = Report::eventually(run, json).await?;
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
    OptionFuture::from(marking).await.transpose()?.transpose()?;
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
    // The run's outcome matters more than a reader that has left.
    printed.or_else(|error| if exit == Exit::Done { Err(error) } else { Ok(()) }).map(|()| exit)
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
