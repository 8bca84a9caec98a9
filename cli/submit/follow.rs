//! Following a run's progress over a connection that may break.

use std::time::Duration;

use fanwave_core::RunState;
use fanwave_proto::v1;
use tokio::sync::mpsc;

use super::background;
use crate::exit::{self, is_unreachable};
use crate::lab::Handle;
use crate::show::progress::Progress;

pub const REDIAL: Duration = Duration::from_millis(200);

/// Shows progress until the run has ended. Results are passed to `results` as they appear.
pub async fn follow(run: &mut Handle, results: Option<mpsc::UnboundedSender<v1::Output>>) -> anyhow::Result<()> {
    Follower { progress: Some(Progress::new()), results, ..Follower::default() }.follow(run).await
}

pub async fn await_end(run: &mut Handle) -> anyhow::Result<()> {
    Follower::default().follow(run).await
}

#[derive(Default)]
struct Follower {
    progress: Option<Progress>,
    /// Present in the submitter.
    results: Option<mpsc::UnboundedSender<v1::Output>>,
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
                Err(error) if std::mem::take(&mut self.connected) => {
                    let line =
                        format!("Lost the coordinator ({}); the run goes on, and so will this.", exit::message(&error));
                    self.progress.iter().for_each(|progress| progress.say(&line));
                }
                Err(_) => tokio::time::sleep(REDIAL).await,
                Ok(false) => {}
            }
            if self.results.is_none() && run.lab.embedded.is_some() {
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
            for unit in update.settled {
                self.progress.iter().for_each(|progress| progress.settled(&unit, update.has_every_unit));
                self.results
                    .iter()
                    .for_each(|results| unit.results.iter().for_each(|result| _ = results.send(result.clone())));
            }
            let Some(summary) = update.summary else { continue };
            if summary.state != RunState::InProgress.to_string() {
                return Ok(true);
            } else if self.results.is_none() && run.lab.is_hosted() {
                // This is only the store of an embedded run that nothing is running.
                tokio::time::sleep(REDIAL).await;
                break;
            }
            self.progress.iter_mut().for_each(|progress| progress.update(&summary));
        }
        Ok(false)
    }
}
