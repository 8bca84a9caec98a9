//! The calls that an attempt makes to the coordinator. Each blocks, and waits out a lost connection.

use std::io;
use std::time::Duration;

use fanwave_blobs::Digest;
use fanwave_plan::Spend;
use fanwave_proto::transfer::Remote;
use fanwave_proto::{digest, v1};
use tokio_util::sync::CancellationToken;

use super::assignment::read_check;
use super::input::read_input;
use crate::task::{Check, Input};

/// The coordinator, as one attempt sees it.
pub struct Coordinator {
    remote: Remote,
    attempt: v1::AttemptRef,
}

/// The answer to a reservation from the run's budget.
pub enum Grant {
    Granted(Spend),
    Refused(String),
    /// Calls that are in flight may yet leave enough.
    Wait,
}

impl Coordinator {
    /// Its calls and transfers end when `cancel` is cancelled.
    pub fn new(remote: &Remote, attempt: u64, session: u64, cancel: CancellationToken) -> Self {
        let attempt = v1::AttemptRef { attempt, session };
        Self {
            remote: Remote { attempt: Some(attempt), cancel, outage: Default::default(), ..remote.clone() },
            attempt,
        }
    }

    /// Its blobs.
    pub fn store(&self) -> &Remote {
        &self.remote
    }

    /// Hands over each input once, in order, and holds only a page of them at a time. `take` must not
    /// call the coordinator, whose unread pages could fill the connection.
    pub fn list_inputs(&self, mut take: impl FnMut(Input) -> io::Result<()>) -> io::Result<()> {
        let remote = &self.remote;
        let mut taken = 0;
        remote.persist(|| {
            let mut pages = remote.call(remote.client.clone().list_inputs(self.attempt))?.into_inner();
            let mut seen = 0;
            while let Some(page) = remote.call(pages.message())? {
                for input in page.inputs {
                    seen += 1;
                    // A call that is made again starts from the beginning.
                    if seen > taken {
                        take(read_input(input)?)?;
                        taken = seen;
                    }
                }
            }
            Ok(())
        })
    }

    pub fn list_checks(&self) -> io::Result<Vec<Check>> {
        let checks = self.remote.gather(async |mut client| client.list_checks(self.attempt).await)?;
        Ok(checks.into_iter().map(read_check).collect::<Result<_, _>>()?)
    }

    /// The same, for calls that end when `cancel` is cancelled or the coordinator has been away for this long.
    /// They go on beside the command, so their waits are not taken off its time.
    pub fn with_limits(&self, cancel: CancellationToken, patience: Duration) -> Self {
        let remote = Remote { cancel, patience, outage: Default::default(), ..self.remote.clone() };
        Self { remote, attempt: self.attempt }
    }

    pub fn save_checkpoint(&self, archive: Digest) -> io::Result<()> {
        let remote = &self.remote;
        let saved = v1::SavedCheckpoint { attempt: Some(self.attempt), archive: digest::encode(archive) };
        remote.persist(|| remote.call(remote.client.clone().save_checkpoint(saved.clone()))).map(drop)
    }

    /// `spent` is all that the attempt has spent so far, and `call` the most that its next call can.
    pub fn reserve(&self, spent: Spend, call: Spend, can_be_capped: bool) -> io::Result<Grant> {
        let remote = &self.remote;
        let request = v1::Reservation {
            attempt: Some(self.attempt),
            spent: Some(spent.into()),
            call: Some(call.into()),
            can_be_capped,
        };
        let grant = remote.persist(|| remote.call(remote.client.clone().reserve(request)))?;
        Ok(match grant.into_inner() {
            v1::Grant { granted: Some(granted), .. } => Grant::Granted(granted.into()),
            v1::Grant { refused: Some(why), .. } => Grant::Refused(why),
            _ => Grant::Wait,
        })
    }
}
