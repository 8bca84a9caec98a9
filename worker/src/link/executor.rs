//! The threads on which attempts and chores run, away from the main loop.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fanwave_blobs::Digest;
use fanwave_proto::transfer::Remote;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::TaskTracker;

use crate::attempt::{self, Attempt, Seat, Site};
use crate::capacity::GpuClaim;
use crate::control::Control;
use crate::task::{Assignment, Incomplete, Report};
use crate::wire::Coordinator;

/// An assignment that is in the ledger, and has its GPUs.
pub struct Accepted {
    pub assignment: Assignment,
    pub control: Arc<Control>,
    pub gpus: GpuClaim,
    /// Of its warm process.
    pub seat: Option<Arc<Seat>>,
}

pub struct Executor {
    starter: Arc<Starter>,
    threads: TaskTracker,
    /// A permit for each task that may run at once of those that book nothing.
    unbooked: Arc<Semaphore>,
    reports: mpsc::UnboundedReceiver<Report>,
}

/// What a thread needs to run attempts and report them.
pub struct Starter {
    site: Site,
    /// A connection of its own, so that a large transfer never delays a heartbeat.
    remote: Remote,
    session: u64,
    reports: mpsc::UnboundedSender<Report>,
}

impl Starter {
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// As an attempt, a prefetch or a transfer sees it.
    pub fn coordinator(&self, id: u64, control: &Control) -> Coordinator {
        Coordinator::new(&self.remote, id, self.session, control.stopped().clone())
    }

    fn run(&self, group: Vec<Accepted>) {
        let coordinators: Vec<_> =
            group.iter().map(|one| self.coordinator(one.assignment.attempt, &one.control)).collect();
        let mut attempts = Vec::new();
        let mut claims = Vec::new();
        for (Accepted { assignment, control, gpus, seat }, coordinator) in group.into_iter().zip(&coordinators) {
            attempts
                .push(Attempt::new(&self.site, assignment, control, coordinator, gpus.devices().into()).seated(seat));
            claims.push(gpus);
        }
        attempt::run_together(&attempts, |report| {
            // The coordinator may book the devices again as soon as it has a report.
            claims.clear();
            self.reports.send(report).ok();
        });
    }
}

impl Executor {
    /// At most `most_unbooked` lists and joins run at once.
    pub fn new(site: Site, remote: Remote, session: u64, most_unbooked: usize) -> Self {
        let (sender, reports) = mpsc::unbounded_channel();
        Self {
            starter: Arc::new(Starter { site, remote, session, reports: sender }),
            threads: TaskTracker::new(),
            unbooked: Arc::new(Semaphore::new(most_unbooked)),
            reports,
        }
    }

    pub fn site(&self) -> &Site {
        &self.starter.site
    }

    /// Starts attempts that share one process, or usually just one attempt.
    pub fn start(&self, group: Vec<Accepted>) {
        let starter = self.starter.clone();
        match &group[..] {
            [] => {}
            [only] if only.assignment.work.is_unbooked() => self.start_in_turn(group),
            _ => _ = self.threads.spawn_blocking(move || starter.run(group)),
        }
    }

    /// The attempt has no thread until it has a permit.
    fn start_in_turn(&self, alone: Vec<Accepted>) {
        let starter = self.starter.clone();
        let permit = self.unbooked.clone().acquire_owned();
        self.threads.spawn(async move {
            let Accepted { assignment, control, .. } = &alone[0];
            match control.stopped().run_until_cancelled(permit).await {
                Some(_permit) => _ = tokio::task::spawn_blocking(move || starter.run(alone)).await,
                None => _ = starter.reports.send(Report::new(assignment.attempt, Err(Incomplete::Declined))),
            }
        });
    }

    pub async fn next_report(&mut self) -> Option<Report> {
        self.reports.recv().await
    }

    /// Sends the coordinator a blob again, if the cache has it.
    pub fn resupply(&self, wanted: Digest) {
        self.on_a_thread(move |starter| {
            let (cache, remote) =
                (starter.site.stager().cache(), Remote { patience: Duration::ZERO, ..starter.remote.clone() });
            if cache.find(wanted).is_some()
                && let Err(error) = remote.upload(cache, &[wanted])
            {
                tracing::warn!("could not send blob {wanted} again: {error}");
            }
        });
    }

    /// Ends a warm process, once it has served the attempts that it has.
    pub fn dismiss(&self, process: u64) {
        if let Some(leaving) = self.site().warm().dismiss(process) {
            self.on_a_thread(move |starter| leaving.see_off(&starter.site));
        }
    }

    /// Likewise for all but `busy`.
    pub fn dismiss_all_but(&self, busy: &BTreeSet<u64>) {
        self.site().warm().ids().difference(busy).for_each(|&process| self.dismiss(process));
    }

    /// Does what may take a while.
    pub fn on_a_thread(&self, work: impl FnOnce(&Starter) + Send + 'static) {
        let starter = self.starter.clone();
        self.threads.spawn_blocking(move || work(&starter));
    }

    /// Waits for every thread, and returns the reports that have not been taken.
    pub async fn finish(&mut self) -> Vec<Report> {
        self.threads.close();
        self.threads.wait().await;
        std::iter::from_fn(|| self.reports.try_recv().ok()).collect()
    }
}
