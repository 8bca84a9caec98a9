//! The main loop: what the worker does on each message, each report and each tick.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use fanwave_plan::{Resources, size};
use fanwave_proto::transfer::Remote;
use fanwave_proto::v1::from_worker::Message;
use fanwave_proto::v1::to_worker::Message as Order;
use fanwave_proto::{Address, describe, digest, is_transient, v1};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Event};
use super::executor::{Accepted, Executor};
use super::hello::{self, write_capacity, write_load};
use super::home::Home;
use super::monitor::{Chores, Monitor, TICK};
use super::sharing::Sharing;
use super::surveys::Surveys;
use super::transfers::Transfers;
use crate::attempt::Site;
use crate::cache::Cache;
use crate::config::Config;
use crate::control::Stop;
use crate::ledger::Ledger;
use crate::peers::Dialer;
use crate::suspect::SuspectFile;
use crate::system::{self, Processes};
use crate::task::{FailureKind, Incomplete, Report, failed};
use crate::variables::surroundings;
use crate::wire::{self, Header};

/// A worker that is leaving gives up on handing over its outputs after this many failures. They stay on its disk.
const HANDOVER_TRIES: usize = 3;
/// How much of an attempt's report is read at each heartbeat.
const PROGRESS_BYTES: u64 = 1 << 20;

/// Becomes true when the coordinator first welcomes the worker.
pub type Joined = watch::Receiver<bool>;

/// A worker as of its last heartbeat.
#[derive(Clone, Default)]
pub struct Vitals {
    pub is_connected: bool,
    pub running: usize,
    pub total: Resources,
    pub outside: Resources,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Working,
    /// It takes nothing more, and is handing back what it holds.
    Leaving,
    SaidGoodbye,
}

pub struct Worker {
    /// What it says of itself in every hello.
    hello: v1::Hello,
    /// Why its owner has it take no work.
    paused: Option<String>,
    home: Home,
    connection: Connection,
    ledger: Ledger,
    executor: Executor,
    monitor: Monitor,
    sharing: Sharing,
    transfers: Transfers,
    surveys: Surveys,
    /// The assignments of a group, until all have arrived.
    gathering: Vec<v1::Assignment>,
    status: Status,
    joined: watch::Sender<bool>,
    vitals: watch::Sender<Vitals>,
}

impl Worker {
    /// Takes the state folder, which no other worker may be using. Call from async code.
    pub fn open(mut config: Config, address: Address) -> anyhow::Result<Self> {
        system::use_huge_pages(false);
        let home = Home::take(&mut config)?;
        let lab = if let Address::Lab(ticket) = &address { ticket.fingerprint.to_string() } else { "embedded".into() };
        let cache = Arc::new(Cache::open(&config.state, &lab, config.cache_bytes));
        let dialer =
            Arc::new(Dialer::new(config.name.clone(), home.session(), Remote::new(address.client(), Duration::ZERO)));
        let site = Site::open(&config, home.work(), cache.clone(), dialer.clone())?;
        let hello = hello::fixed_part(&config, &home, surroundings(site.workspaces().inherited()))?;
        let mut ledger = Ledger::open(config.state.join("results"));
        let suspect = SuspectFile::within(&config.state);
        // The first hello then reports the attempt that got the last process killed.
        if let Some((header, result)) = suspect.take()
            && ledger.add(header).is_some()
        {
            ledger.finish(result);
            ledger.save_results();
        }
        let monitor = Monitor::new(&config, suspect)?;
        // With two at least, one long join does not hold up every list.
        let cores = (monitor.capacity().total.millicores / 1000).min(system::allowed_cpus()).max(2);
        let remote = Remote::new(address.client(), Duration::MAX);
        let sharing = Sharing::new(cache, dialer, &config, &address);
        Ok(Self {
            hello,
            paused: config.paused,
            sharing,
            transfers: Transfers::new(),
            surveys: Surveys::new(),
            connection: Connection::new(address),
            ledger,
            executor: Executor::new(site, remote, home.session(), cores as usize),
            monitor,
            home,
            gathering: Vec::new(),
            status: Status::Working,
            joined: watch::Sender::new(false),
            vitals: watch::Sender::default(),
        })
    }

    pub fn joined(&self) -> Joined {
        self.joined.subscribe()
    }

    pub fn vitals(&self) -> watch::Receiver<Vitals> {
        self.vitals.subscribe()
    }

    /// Works until `leave` is cancelled, and then hands its attempts back. Fails if the
    /// coordinator turns it away. Either way, it leaves no process behind.
    pub async fn run(mut self, leave: CancellationToken) -> anyhow::Result<()> {
        let served = self.serve(&leave).await;
        self.stop_all();
        self.transfers.stop_all();
        self.executor.dismiss_all_but(&BTreeSet::new());
        for report in self.executor.finish().await {
            self.ledger.finish(wire::write_report(report));
        }
        self.ledger.save_results();
        self.executor.site().workspaces().close_idle();
        system::remove_tree(self.home.work()).ok();
        served
    }

    async fn serve(&mut self, leave: &CancellationToken) -> anyhow::Result<()> {
        let mut ticks = tokio::time::interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut told_to_leave = std::pin::pin!(leave.cancelled());
        self.sharing.listen().await?;
        self.dial();
        while !self.has_left() {
            tokio::select! {
                biased;
                Some(report) = self.executor.next_report() => self.report(report),
                () = &mut told_to_leave, if self.status == Status::Working => self.start_leaving(),
                event = self.connection.next_event() => self.handle(event)?,
                _ = ticks.tick() => self.tick(),
                () = self.sharing.changed() => self.tell_holdings(),
                ended = self.transfers.next_ended() => self.report_transfer(ended),
                id = self.surveys.next_ended() => self.answer_survey(id),
            }
        }
        Ok(())
    }

    fn handle(&mut self, event: Event) -> anyhow::Result<()> {
        match event {
            Event::Received(v1::ToWorker { message: Some(order) }) => self.carry_out(order),
            // It comes from a newer build.
            Event::Received(v1::ToWorker { message: None }) => {}
            Event::Ended(Some(status)) if is_transient(&status) => self.hang_up(&describe(&status)),
            Event::Ended(Some(status)) => bail!("the lab refused this worker: {}", describe(&status)),
            Event::Ended(None) => self.hang_up("the coordinator closed the connection"),
            Event::TimeToDial => self.dial(),
        }
        Ok(())
    }

    fn dial(&mut self) {
        let capacity = Some(write_capacity(self.monitor.capacity()));
        let hello =
            v1::Hello { capacity, load: Some(self.load()), peer_address: self.sharing.address(), ..self.hello.clone() };
        self.connection.dial(hello, self.ledger.claims(), self.sharing.take_all());
    }

    fn hang_up(&mut self, why: &str) {
        if self.status == Status::Working && (self.connection.is_welcomed() || self.connection.is_first_dial()) {
            tracing::warn!("no connection to the coordinator ({why}); dialling until there is one");
        }
        self.connection.hang_up();
        self.transfers.stop_all();
        self.executor.dismiss_all_but(&self.ledger.warm_processes());
        self.sharing.follow_the_route();
        // The next hello claims none of them, so the coordinator takes them back.
        self.gathering.clear();
        self.ledger.save_results();
    }

    fn carry_out(&mut self, order: Order) {
        match order {
            Order::Welcome(welcome) => {
                self.connection.mark_welcomed(Duration::from_micros(welcome.patience_micros));
                self.joined.send_replace(true);
                self.monitor.mark_needed();
                tracing::info!("{} has joined the lab", self.hello.name);
            }
            Order::Start(assignment) => self.gather(*assignment),
            Order::Prefetch(message) => {
                if let Ok(assignment) = wire::read_assignment(*message) {
                    self.transfers.prefetch(&self.executor, assignment);
                }
            }
            Order::WarmUp(message) => {
                if let Ok(assignment) = wire::read_assignment(*message)
                    && self.status == Status::Working
                    && let Some(gpus) = self.monitor.claim_gpus(&assignment.booking.gpus)
                {
                    self.monitor.mark_working();
                    self.transfers.warm_up(&self.executor, assignment, gpus);
                }
            }
            // A submitter's cache holds private inputs.
            Order::Transfer(_) | Order::Resupply(_) if !self.hello.shared => {}
            Order::Transfer(order) => self.transfers.start(&self.executor, order),
            Order::Unpin(stored) => self.sharing.unpin(&stored),
            Order::Stop(attempt) => {
                self.transfers.stop(attempt);
                self.executor.dismiss(attempt);
                if let Some(held) = self.ledger.get(attempt) {
                    held.control().request_stop(Stop::Asked);
                }
            }
            Order::Release(release) => release.attempts.into_iter().for_each(|attempt| self.ledger.release(attempt)),
            Order::ReadLog(query) if query.wants_diff => self.send_patch(query),
            Order::ReadLog(query) => self.connection.send(Message::Log(self.read_log(query))),
            Order::Resupply(blob) => {
                if let Ok(wanted) = digest::decode(&blob) {
                    self.executor.resupply(wanted);
                }
            }
            Order::Survey(survey) => self.surveys.start(&self.executor, survey),
            Order::Trim(_) => self.executor.on_a_thread(|starter| starter.site().give_up_caches()),
            Order::Ping(_) => {}
        }
    }

    fn gather(&mut self, assignment: v1::Assignment) {
        self.gathering.push(assignment);
        if self.gathering.len() >= wire::group_size(&self.gathering[0]) {
            let group = std::mem::take(&mut self.gathering).into_iter().filter_map(|one| self.accept(one)).collect();
            self.executor.start(group);
        }
    }

    /// Enters an assignment in the ledger. One that cannot be started is reported at once.
    fn accept(&mut self, message: v1::Assignment) -> Option<Accepted> {
        // After a goodbye the coordinator takes it that no start arrived.
        if self.status == Status::SaidGoodbye {
            return None;
        }
        let header = Header::new(message.attempt.clone()?);
        let control = self.ledger.add(header.clone())?;
        let assignment = match wire::read_assignment(message) {
            Ok(assignment) => assignment,
            Err(malformed) => {
                self.report(Report::new(
                    header.attempt(),
                    Err(failed(FailureKind::CouldNotStart, malformed.to_string())),
                ));
                return None;
            }
        };
        let takes_work = self.status == Status::Working && !self.monitor.is_closed();
        let Some(gpus) = self.monitor.claim_gpus(&assignment.booking.gpus).filter(|_| takes_work) else {
            // The coordinator learns the reason first, so that it does not send the task straight back.
            self.heartbeat(None);
            self.report(Report::new(header.attempt(), Err(Incomplete::Declined)));
            return None;
        };
        self.monitor.watch_memory(&header, &control);
        self.monitor.mark_working();
        let seat = self.executor.site().warm().seat(&assignment.booking, &gpus);
        Some(Accepted { assignment, control, gpus, seat })
    }

    fn tell_holdings(&self) {
        self.sharing.take_untold().into_iter().for_each(|page| self.connection.send(Message::Holdings(page)));
    }

    fn report_transfer(&self, ended: v1::TransferEnded) {
        if let Some(error) = &ended.error {
            tracing::warn!("a transfer has failed: {error}");
        }
        self.tell_holdings();
        self.connection.send(Message::TransferEnded(ended));
    }

    fn answer_survey(&self, id: u64) {
        self.connection.send(Message::Load(self.load()));
        self.connection.send(Message::Surveyed(id));
    }

    fn report(&mut self, report: Report) {
        // The next run may be looked up before the next heartbeat.
        if report.phases.is_some_and(|phases| !phases.building.is_zero()) {
            self.connection.send(Message::Load(self.load()));
        }
        self.tell_holdings();
        if let Some(result) = self.ledger.finish(wire::write_report(report)) {
            self.connection.send(Message::Result(result.clone()));
        }
        if !self.connection.is_welcomed() {
            self.ledger.save_results();
        }
    }

    /// A log keeps only its head and its tail, so any part of one fits in a message.
    fn read_log(&self, query: v1::LogQuery) -> v1::LogData {
        let log = self.ledger.get(query.attempt).map(|held| held.control().log());
        let (data, offset) = log.map_or((Vec::new(), query.offset), |log| (log.since(query.offset), log.total()));
        v1::LogData { query: query.query, data: self.executor.site().keys().blot_out(data).into(), offset }
    }

    fn send_patch(&self, query: v1::LogQuery) {
        let control = self.ledger.get(query.attempt).map(|held| held.control().clone());
        let answer = self.connection.answerer();
        self.executor.on_a_thread(move |starter| {
            let patch = control.and_then(|control| control.tree().as_ref()?.patch().ok());
            let offset = patch.is_some().into();
            let data = starter.site().keys().blot_out(patch.unwrap_or_default()).into();
            answer(Message::Log(v1::LogData { query: query.query, data, offset }));
        });
    }

    fn tick(&mut self) {
        if self.status == Status::Working
            && let Some(why) = self.monitor.reason_to_leave(&self.ledger, self.connection.is_welcomed())
        {
            tracing::info!("{} is leaving, as {why}", self.hello.name);
            self.start_leaving();
        }
        if self.connection.has_gone_silent() {
            self.hang_up("it has gone silent");
        }
        if !self.executor.site().warm().ids().is_empty() {
            self.monitor.mark_working();
        }
        let is_heartbeat_due = self.monitor.is_heartbeat_due();
        let processes = self.monitor.check_memory(&self.ledger, is_heartbeat_due);
        if is_heartbeat_due {
            self.heartbeat(processes.as_ref());
            self.tell_progress();
            self.keep_hours();
            self.tidy();
        }
    }

    fn load(&self) -> v1::Load {
        let mut load = self.monitor.load();
        if self.status != Status::Working {
            load.paused = Some("it is shutting down".into());
        } else if let Some(why) = &self.paused {
            load.paused = Some(why.clone());
        }
        let environments = self.executor.site().environments().shelf().held().into_iter().collect();
        v1::Load { is_leaving: self.status != Status::Working, environments, ..write_load(load) }
    }

    fn heartbeat(&mut self, processes: Option<&Processes>) {
        if self.monitor.measure(&self.ledger, self.executor.site().warm(), processes) {
            self.connection.send(Message::Remeasured(write_capacity(self.monitor.capacity())));
        }
        self.vitals.send_replace(Vitals {
            is_connected: self.connection.is_welcomed(),
            running: self.ledger.running().count(),
            total: self.monitor.capacity().total,
            outside: self.monitor.load().outside,
        });
        self.connection.send(Message::Load(self.load()));
    }

    fn tell_progress(&self) {
        for held in self.ledger.running() {
            let mut progress = held.control().progress();
            if progress.read(PROGRESS_BYTES) {
                let metrics = wire::write_metrics(progress.metrics());
                self.connection.send(Message::Progress(v1::Progress {
                    attempt: held.header().attempt(),
                    done: progress.done(),
                    is_building: progress.is_building(),
                    metrics,
                }));
            }
        }
    }

    fn keep_hours(&self) {
        if self.monitor.is_closed() {
            for held in self.ledger.running().filter(|held| !held.header().starts_once()) {
                held.control().request_stop(Stop::Asked);
            }
        }
    }

    fn tidy(&mut self) {
        self.executor.site().refresh_oom_kills();
        let Chores { has_workspaces, has_wound_down, is_short_of_disk, is_sweep_due } = self.monitor.take_chores();
        if has_workspaces || is_short_of_disk || is_sweep_due {
            self.executor.on_a_thread(move |starter| {
                let site = starter.site();
                site.workspaces().close_long_idle();
                if has_wound_down {
                    site.memo().clear();
                }
                if is_short_of_disk {
                    site.give_up_caches();
                } else if is_sweep_due {
                    site.stager().cache().remove_abandoned();
                }
            });
        }
    }

    fn stop_all(&self) {
        self.ledger.running().for_each(|held| held.control().request_stop(Stop::Asked));
    }

    fn start_leaving(&mut self) {
        self.status = Status::Leaving;
        self.transfers.forget_failures();
        if let kept @ 1.. = self.sharing.kept_bytes() {
            tracing::info!("{} is handing over {} of outputs before it leaves", self.hello.name, size(kept));
        }
        self.connection.send(Message::Load(self.load()));
        self.stop_all();
    }

    /// Says goodbye once it holds nothing, and is done when the coordinator has hung up.
    fn has_left(&mut self) -> bool {
        let has_handed_over = || self.sharing.kept_bytes() == 0 || self.transfers.failures_in_a_row() >= HANDOVER_TRIES;
        if self.status == Status::Leaving && self.ledger.is_empty() && has_handed_over() {
            self.status = Status::SaidGoodbye;
            self.connection.send(Message::Goodbye(v1::Nothing {}));
        }
        self.status != Status::Working && !self.connection.is_welcomed()
    }
}
