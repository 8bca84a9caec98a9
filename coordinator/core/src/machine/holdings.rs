//! Keeping the books on large blobs in step with the workers and the store.

use std::collections::BTreeMap;

use fanwave_blobs::Digest;

use super::Core;
use crate::{Effect, Holding, Presence, Transfer, WorkerId};

/// Where some blobs are that the store lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Whereabouts {
    /// On two of the lab's own machines.
    Safe,
    /// On some worker, or perhaps on one that has yet to report.
    OnAWorker,
    Lost,
}

impl Core {
    pub(super) fn holds_blobs(&mut self, worker: WorkerId, holdings: Vec<(Digest, Holding)>) {
        // Nobody fetches from a submitter, whose cache has private inputs.
        let is_shared = self.lab[worker].spec().shared;
        for (blob, holding) in holdings {
            if is_shared {
                self.moves.copies.set(worker, blob, holding);
            }
            if holding == Holding::Gone {
                self.produced.note_loss();
            } else {
                self.end_route(blob, worker, blob.size);
            }
        }
        self.produced.note_progress();
    }

    pub(super) fn in_store(&mut self, blobs: Vec<Digest>) {
        let mut pins: BTreeMap<WorkerId, Vec<Digest>> = BTreeMap::new();
        for &blob in &blobs {
            self.moves.transfers.unwant(blob);
            for (worker, _) in self.moves.copies.holders(blob).filter(|(_, holding)| holding.is_pinned()) {
                pins.entry(worker).or_default().push(blob);
            }
        }
        for (worker, blobs) in pins {
            blobs.iter().for_each(|&blob| self.moves.copies.set(worker, blob, Holding::Cached));
            self.outbox.push(Effect::Unpin(worker, blobs));
        }
        self.produced.note_stored(&blobs);
        let copies = &self.moves.copies;
        let is_unstored = |&blob: &Digest| copies.holders(blob).any(|(_, holding)| holding.is_pinned());
        let is_needless = |transfer: &Transfer| !transfer.is_upload() && !transfer.blobs().iter().any(is_unstored);
        let needless = self.moves.transfers.iter().filter(|(.., transfer)| is_needless(transfer));
        for id in needless.map(|(id, ..)| id).collect::<Vec<_>>() {
            self.stop_transfer(id);
        }
    }

    /// Its transfers and prefetches have ended with its connection.
    pub(super) fn forget_transfers_of(&mut self, worker: WorkerId) {
        let own = self.moves.transfers.iter().filter(|(_, of, _)| *of == worker);
        for id in own.map(|(id, ..)| id).collect::<Vec<_>>() {
            self.moves.transfers.remove(id);
        }
        self.prefetches.forget(worker);
        self.forget_idle_processes(worker);
        self.moves.routes.keep_only(|to, _| to != worker);
        self.moves.reach.forget(worker);
        self.produced.note_change();
    }

    /// What it keeps may now have one copy too few.
    pub(super) fn want_what_it_keeps(&mut self, worker: WorkerId) {
        for blob in self.moves.copies.pinned_on(worker) {
            self.moves.transfers.want(blob);
        }
    }

    /// Nothing tells what a worker had that has not come back after a restart.
    pub(super) fn want_all_that_is_not_safe(&mut self) {
        let copies = &self.moves.copies;
        for blob in copies
            .keepers()
            .flat_map(|worker| copies.pinned_on(worker))
            .filter(|&blob| !copies.is_safe(blob, &self.lab))
        {
            self.moves.transfers.want(blob);
        }
    }

    pub(super) fn forget_holdings_of(&mut self, worker: WorkerId) {
        self.forget_transfers_of(worker);
        self.moves.copies.forget(worker);
        self.moves.tally.forget_worker(worker);
        self.produced.note_loss();
    }

    /// For blobs that the store lacks, the worst that is true of any. The store is sent those that exist and are not safe.
    pub fn find(&mut self, blobs: &[Digest]) -> Whereabouts {
        let mut worst = Whereabouts::Safe;
        for &blob in blobs {
            if !self.moves.copies.is_safe(blob, &self.lab) {
                worst = worst.max(if self.want(blob) { Whereabouts::OnAWorker } else { Whereabouts::Lost });
            }
        }
        worst
    }

    /// Has the store sent a blob that it lacks, and says whether there is hope of that.
    pub fn want(&mut self, blob: Digest) -> bool {
        if !self.moves.copies.exists(blob) {
            return self.expects_workers();
        }
        if self.moves.transfers.want(blob) {
            self.produced.note_change();
            self.passes.ask();
        }
        self.moves.copies.holders(blob).any(|(worker, _)| !self.moves.transfers.keeps_failing(worker))
    }

    /// After a restart, or a fault of the network, the workers come back one by one.
    fn expects_workers(&self) -> bool {
        let is_gathering = self.last_return.is_some_and(|at| self.now < at + self.config.patience());
        self.lab.iter().any(|(_, worker)| match worker.presence {
            Presence::Awaited => true,
            Presence::Offline => is_gathering,
            Presence::Joining | Presence::Online | Presence::Silent => false,
        })
    }

    /// Of the outputs that a worker keeps until the store has them.
    pub fn kept_bytes(&self, worker: WorkerId) -> u64 {
        self.moves.copies.pinned_on(worker).map(|blob| blob.size).sum()
    }

    /// Why the store is not getting those, if it is not.
    pub fn upload_trouble(&self) -> Option<&str> {
        self.moves.transfers.trouble().filter(|_| self.moves.copies.keepers().next().is_some())
    }
}
