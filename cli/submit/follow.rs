//! Following a run's progress over a connection that may break.

use fanwave_core::RunState;
use fanwave_proto::v1;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::background;
use crate::exit::is_unreachable;
use crate::lab::{Handle, REDIAL};
use crate::show::progress::Progress;
use crate::views;

/// What a run's submitter must act on.
pub struct SubmitterEvents {
    /// Each result as it appears.
    pub results: mpsc::UnboundedSender<v1::Output>,
    /// Is cancelled once a unit waits for this machine.
    pub needs_worker: CancellationToken,
}

impl SubmitterEvents {
    fn send(&self, update: &v1::Update) {
        if update.summary.as_ref().is_some_and(|summary| summary.needs_submitter) {
            self.needs_worker.cancel();
        }
        for result in update.settled.iter().flat_map(|unit| &unit.results) {
            self.results.send(result.clone()).ok();
        }
    }
}

/// Shows progress until the run has ended.
pub async fn follow(run: &mut Handle, events: Option<SubmitterEvents>) -> anyhow::Result<()> {
    Follower { progress: Some(Progress::start()), events, ..Follower::default() }.follow(run).await
}

pub async fn await_end(run: &mut Handle) -> anyhow::Result<()> {
    Follower::default().follow(run).await
}

/// Likewise, in the run's own submitter.
pub async fn await_end_as_submitter(run: &mut Handle) -> anyhow::Result<()> {
    let events = SubmitterEvents { results: mpsc::unbounded_channel().0, needs_worker: CancellationToken::new() };
    Follower { events: Some(events), ..Follower::default() }.follow(run).await
}

#[derive(Default)]
struct Follower {
    progress: Option<Progress>,
    /// Present in the submitter.
    events: Option<SubmitterEvents>,
    seen: u64,
    /// Whether a lab has answered since the user was last told that it was lost.
    connected: bool,
}

impl Follower {
    /// Dials again for as long as the coordinator is away.
    async fn follow(mut self, run: &mut Handle) -> anyhow::Result<()> {
        loop {
            match self.stream(run).await {
                Ok(true) => return Ok(()),
                Err(error) if !is_unreachable(&error) => return Err(error),
                Err(_) if std::mem::take(&mut self.connected) => {
                    let line = "Lost the coordinator; the run goes on, and so will this.";
                    if let Some(progress) = &self.progress {
                        progress.say(line.into());
                    }
                }
                Err(_) => tokio::time::sleep(REDIAL).await,
                Ok(false) => tokio::time::sleep(REDIAL / 4).await,
            }
            if self.events.is_none() && run.lab.embedded.is_some() {
                background::resume(&run.folder, &run.lab.address).await?;
                run.reopen().await?;
            }
        }
    }

    /// Returns whether the run has ended.
    async fn stream(&mut self, run: &Handle) -> anyhow::Result<bool> {
        let request = v1::WatchRequest { run: Some(run.run()), seen: self.seen };
        let mut updates = run.client().watch(request).await?.into_inner();
        while let Some(update) = updates.message().await? {
            self.seen = update.seen;
            self.connected = run.lab.embedded.is_none();
            if let Some(events) = &self.events {
                events.send(&update);
            }
            let state = update.summary.as_ref().map(views::run_state);
            // Without a submitter in this process, a hosted lab is only the store of a stopped run.
            let is_stopped = self.events.is_none() && run.lab.is_hosted();
            if let Some(progress) = &self.progress {
                progress.show(v1::Update { summary: update.summary.filter(|_| !is_stopped), ..update });
            }
            match state {
                Some(RunState::InProgress) if is_stopped => break,
                Some(RunState::InProgress) | None => {}
                Some(_) => return Ok(true),
            }
        }
        Ok(false)
    }
}
