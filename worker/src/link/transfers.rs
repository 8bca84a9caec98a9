//! The uploads, copies, prefetches and early starts that the coordinator orders. They end with the connection.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use fanwave_blobs::Digest;
use fanwave_proto::transfer::{Remote, status_in};
use fanwave_proto::v1::transfer::Kind;
use fanwave_proto::{digest, v1};
use tokio::sync::mpsc;
use tonic::Code;

use super::executor::{Executor, Starter};
use crate::attempt::{self, Attempt, Site};
use crate::cache::Supply;
use crate::capacity::GpuClaim;
use crate::control::{Control, Stop};
use crate::peers::Fetcher;
use crate::task::{Assignment, MESSAGE_BYTES_KEPT, shorten};

pub struct Transfers {
    under_way: HashMap<u64, Arc<Control>>,
    ended: (mpsc::UnboundedSender<v1::TransferEnded>, mpsc::UnboundedReceiver<v1::TransferEnded>),
    /// How many have failed since one last succeeded.
    failures: usize,
}

impl Transfers {
    pub fn new() -> Self {
        Self { under_way: HashMap::new(), ended: mpsc::unbounded_channel(), failures: 0 }
    }

    fn add(&mut self, id: u64) -> Arc<Control> {
        self.under_way.entry(id).or_default().clone()
    }

    pub fn start(&mut self, executor: &Executor, order: v1::Transfer) {
        let (control, ended) = (self.add(order.id), self.ended.0.clone());
        executor.on_a_thread(move |starter| {
            let coordinator = starter.coordinator(order.id, &control);
            let carry_out = |blobs: Vec<Digest>| match order.kind() {
                Kind::Upload => upload(starter.site(), coordinator.store(), &blobs, order.priority()),
                Kind::Copy => copy(starter.site(), coordinator.store(), &blobs, order.priority()),
            };
            let error = digest::decode_all(&order.blobs).map_err(io::Error::from).and_then(carry_out).err();
            let is_disk_full = error.as_ref().is_some_and(|error| error.kind() == io::ErrorKind::StorageFull);
            let error = error.map(|error| shorten(error.to_string(), MESSAGE_BYTES_KEPT));
            ended.send(v1::TransferEnded { id: order.id, error, is_disk_full }).ok();
        });
    }

    /// The coordinator stops each prefetch when its task is placed, and is told nothing of it.
    pub fn prefetch(&mut self, executor: &Executor, assignment: Assignment) {
        let control = self.add(assignment.attempt);
        executor.on_a_thread(move |starter: &Starter| {
            let coordinator = starter.coordinator(assignment.attempt, &control);
            attempt::prefetch(&Attempt::new(starter.site(), assignment, control, &coordinator, Vec::new())).ok();
        });
    }

    /// Starts a warm process ahead of its first task. The coordinator is told nothing of that either.
    pub fn warm_up(&mut self, executor: &Executor, assignment: Assignment, gpus: GpuClaim) {
        let control = self.add(assignment.attempt);
        let seat = executor.site().warm().seat(&assignment.booking, &gpus);
        executor.on_a_thread(move |starter: &Starter| {
            let coordinator = starter.coordinator(assignment.attempt, &control);
            attempt::warm_up(
                &Attempt::new(starter.site(), assignment, control, &coordinator, gpus.devices().into()).seated(seat),
            );
        });
    }

    /// Loses nothing if it is cancelled. A transfer that was stopped is not reported.
    pub async fn next_ended(&mut self) -> v1::TransferEnded {
        loop {
            let ended = self.ended.1.recv().await.expect("it holds a sender");
            if self.under_way.remove(&ended.id).is_some() {
                self.failures = if ended.error.is_some() { self.failures + 1 } else { 0 };
                return ended;
            }
        }
    }

    pub fn failures_in_a_row(&self) -> usize {
        self.failures
    }

    pub fn forget_failures(&mut self) {
        self.failures = 0;
    }

    pub fn stop(&mut self, id: u64) {
        if let Some(control) = self.under_way.remove(&id) {
            control.request_stop(Stop::Asked);
        }
    }

    pub fn stop_all(&mut self) {
        self.under_way.drain().for_each(|(_, control)| control.request_stop(Stop::Asked));
    }
}

fn upload(site: &Site, store: &Remote, blobs: &[Digest], priority: v1::Priority) -> io::Result<()> {
    let cache = site.stager().cache();
    let flow = site.sending().begin(priority);
    // The coordinator orders it again, perhaps of another worker.
    let store = Remote { patience: Duration::ZERO, ..store.clone() };
    store.upload_paced(cache, blobs, &|| flow.give_way()).inspect_err(|error| {
        if status_in(error).is_some_and(|status| status.code() == Code::DataLoss) {
            cache.check_thoroughly(blobs);
        }
    })
}

fn copy(site: &Site, store: &Remote, blobs: &[Digest], priority: v1::Priority) -> io::Result<()> {
    let cache = site.stager().cache();
    if !cache.has_room_to_pin(blobs.iter().map(|blob| blob.size).sum()) {
        return Err(io::Error::other("its cache is full of outputs that it keeps"));
    }
    let supply =
        Supply { source: store, lab: &Fetcher::new(site.dialer(), store, None, priority), stop: &store.cancel };
    cache.hold(blobs.iter().copied(), supply, &mut |blob| cache.holdings().pin(blob))
}
