//! Following a run's progress over a connection that may break.

use fanwave_core::RunState;
use fanwave_proto::v1;
use tokio::sync::mpsc;

use super::background;
use crate::exit::is_unreachable;
use crate::lab::{Handle, REDIAL};
use crate::show::progress::Progress;
use crate::views;

/// What a run's submitter is told.
pub struct Duties {
    /// Each result as it appears.
    pub results: mpsc::UnboundedSender<v1::Output>,
    /// Is cancelled once a unit waits for this machine.
    pub needed: tokio_util::sync::CancellationToken,
}

/// Shows progress until the run has ended.
pub async fn follow(run: &mut Handle, duties: Option<Duties>) -> anyhow::Result<()> {
    Follower { progress: Some(Progress::start()), duties, ..Follower::default() }.follow(run).await
}

pub async fn await_end(run: &mut Handle) -> anyhow::Result<()> {
    Follower::default().follow(run).await
}

/// Likewise, in the run's own submitter.
pub async fn await_end_here(run: &mut Handle) -> anyhow::Result<()> {
    Follower {
        duties: Some(Duties { results: mpsc::unbounded_channel().0, needed: Default::default() }),
        ..Follower::default()
    }
    .follow(run)
    .await
}

#[derive(Default)]
struct Follower {
    progress: Option<Progress>,
    /// Present in the submitter.
    duties: Option<Duties>,
    seen: u64,
    /// Whether losing the connection would be news.
    connected: bool,
}

impl Follower {
    /// Outlasts any absence of the coordinator's.
    async fn follow(mut self, run: &mut Handle) -> anyhow::Result<()> {
        loop {
            match self.stream(run).await {
                Ok(true) => return Ok(()),
                Err(error) if !is_unreachable(&error) => return Err(error),
                Err(_) if std::mem::take(&mut self.connected) => {
                    let line = "Lost the coordinator; the run goes on, and so will this.";
                    self.progress.iter().for_each(|progress| progress.say(line.into()));
                }
                Err(_) => tokio::time::sleep(REDIAL).await,
                Ok(false) => tokio::time::sleep(REDIAL / 4).await,
            }
            if self.duties.is_none() && run.lab.embedded.is_some() {
                background::resume(&run.folder, &run.lab.address).await?;
                run.reopen().await?;
            }
        }
    }

    /// Says whether the run has ended.
    async fn stream(&mut self, run: &Handle) -> anyhow::Result<bool> {
        let request = v1::WatchRequest { run: Some(run.run()), seen: self.seen };
        let mut updates = run.client().watch(request).await?.into_inner();
        while let Some(update) = updates.message().await? {
            (self.seen, self.connected) = (update.seen, run.lab.embedded.is_none());
            if let Some(Duties { results, needed }) = &self.duties {
                update.summary.iter().filter(|summary| summary.needs_submitter).for_each(|_| needed.cancel());
                update
                    .settled
                    .iter()
                    .flat_map(|unit| &unit.results)
                    .for_each(|result| _ = results.send(result.clone()));
            }
            let state = update.summary.as_ref().map(views::run_state);
            // Without a submitter in this process, a hosted lab is only the store of a stopped run.
            let is_stopped = self.duties.is_none() && run.lab.is_hosted();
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
