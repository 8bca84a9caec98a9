//! Ordering uploads and copies: first of what is waited for, then of what is not safe, and when
//! nothing else needs the links, of all that the store lacks.

use std::collections::{BTreeMap, BTreeSet};

use fanwave_blobs::Digest;

use super::Core;
use crate::{AttemptId, Effect, Failure, FailureKind, Holding, Node, Priority, Transfer, TransferFault, WorkerId};

/// One order has at most this many blobs, and no more are added once it has this many bytes.
const BLOBS_PER_ORDER: usize = 256;
const BYTES_PER_ORDER: u64 = 256 << 20;
const URGENT_UPLOADS_PER_WORKER: usize = 4;
/// These share the coordinator's link, so more at once would only make each slower.
const SAFETY_UPLOADS: usize = 4;
const BACKGROUND_UPLOADS: usize = 2;

/// As many of the blobs, from the first, as go into one order.
fn one_order(blobs: impl IntoIterator<Item = Digest>) -> Vec<Digest> {
    let mut bytes = 0;
    let has_room = |blob: &Digest| {
        let before = bytes;
        bytes += blob.size;
        before < BYTES_PER_ORDER
    };
    blobs.into_iter().take(BLOBS_PER_ORDER).take_while(has_room).collect()
}

impl Core {
    pub(super) fn order_transfers(&mut self) {
        self.upload_what_is_wanted();
        self.secure_what_is_produced();
        if self.uploads(Priority::Urgent).chain(self.uploads(Priority::Safety)).next().is_none() {
            return self.upload_in_the_background();
        }
        // They go on later from where they are now.
        for (id, _) in self.uploads(Priority::Background).collect::<Vec<_>>() {
            self.stop_transfer(id);
        }
    }

    fn uploads(&self, of: Priority) -> impl Iterator<Item = (AttemptId, WorkerId)> {
        let uploads =
            self.moves.transfers.iter().filter(move |(.., transfer)| transfer.is_upload() && transfer.priority() == of);
        uploads.map(|(id, worker, _)| (id, worker))
    }

    fn can_upload(&self, worker: WorkerId) -> bool {
        self.lab[worker].is_connected() && self.moves.transfers.may_upload(worker, self.now)
    }

    /// Sorts blobs by the worker that is to send each. One that has it pinned is preferred.
    fn by_sender(&self, blobs: impl Iterator<Item = Digest>) -> BTreeMap<WorkerId, BTreeSet<Digest>> {
        let mut by_sender: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for blob in blobs {
            let able = self.moves.copies.holders(blob).filter(|(worker, _)| self.can_upload(*worker));
            if let Some((worker, _)) = able.min_by_key(|(_, holding)| !holding.is_pinned()) {
                by_sender.entry(worker).or_default().insert(blob);
            }
        }
        by_sender
    }

    fn upload_what_is_wanted(&mut self) {
        let handing_over: Vec<_> =
            self.moves.copies.keepers().filter(|&worker| self.lab[worker].is_handing_over()).collect();
        handing_over.into_iter().for_each(|worker| self.want_what_it_keeps(worker));
        let transfers = &self.moves.transfers;
        let hurries = |transfer: &Transfer| transfer.is_upload() && transfer.priority() != Priority::Background;
        for (worker, blobs) in self.by_sender(transfers.wanted().filter(|&blob| !transfers.with(blob).any(hurries))) {
            if self.uploads(Priority::Urgent).filter(|(_, of)| *of == worker).count() < URGENT_UPLOADS_PER_WORKER {
                self.order(worker, Transfer::Upload { blobs: one_order(blobs), priority: Priority::Urgent });
            }
        }
    }

    /// The store is where they end up anyway, so it takes them if its link is free.
    fn secure_what_is_produced(&mut self) {
        let transfers = &self.moves.transfers;
        let mut securing = BTreeSet::new();
        for (_, worker, transfer) in transfers.iter().filter(|(.., transfer)| transfer.priority() == Priority::Safety) {
            securing.insert(if let Transfer::Copy { holder, .. } = transfer { *holder } else { worker });
        }
        let is_at_risk = |&blob: &Digest| {
            transfers.with(blob).all(|transfer| transfer.priority() == Priority::Background) && !self.will_be_safe(blob)
        };
        let due = self.due_for_securing().filter(|(worker, _)| !securing.contains(worker));
        let at_risk = due.flat_map(|(_, blobs)| blobs.iter().copied().filter(is_at_risk).take(BLOBS_PER_ORDER));
        for (holder, blobs) in self.by_sender(at_risk) {
            if securing.contains(&holder) {
                continue;
            }
            let blobs = one_order(blobs);
            let uploads = self.uploads(Priority::Safety).count();
            let is_link_busy = uploads > 0 || self.uploads(Priority::Urgent).next().is_some();
            match is_link_busy.then(|| self.second_keeper(holder, &blobs)).flatten() {
                Some(keeper) => self.order(keeper, Transfer::Copy { blobs, holder }),
                None if uploads < SAFETY_UPLOADS => {
                    self.order(holder, Transfer::Upload { blobs, priority: Priority::Safety })
                }
                None => {}
            }
        }
    }

    /// A worker whose link is free, and with whose copy the blobs would be safe.
    fn second_keeper(&self, holder: WorkerId, blobs: &[Digest]) -> Option<WorkerId> {
        let is_pinned =
            |&blob: &Digest| self.moves.copies.holders(blob).any(|(on, holding)| on == holder && holding.is_pinned());
        let first_machine = self.lab[holder].keeping_machine().filter(|_| blobs.iter().all(is_pinned))?;
        let bytes: u64 = blobs.iter().map(|blob| blob.size).sum();
        let transfers = &self.moves.transfers;
        let copying: BTreeSet<_> =
            transfers.iter().filter(|(.., transfer)| !transfer.is_upload()).map(|(_, worker, _)| worker).collect();
        let suits = |&id: &WorkerId| {
            let worker = &self.lab[id];
            worker.keeping_machine().is_some_and(|machine| machine != first_machine)
                && worker.is_sound()
                && worker.free().disk_bytes >= bytes
                && transfers.may_copy(id, self.now)
                && self.may_fetch(id, holder)
                && !copying.contains(&id)
                && !self.moves.routes.is_receiving(id)
        };
        // Each holder starts with the worker after it, so that they choose different ones.
        let workers = || self.lab.iter().map(|(id, _)| id);
        workers().filter(|&id| id > holder).chain(workers().filter(|&id| id < holder)).find(suits)
    }

    fn upload_in_the_background(&mut self) {
        let mut uploading: BTreeSet<WorkerId> = self.uploads(Priority::Background).map(|(_, worker)| worker).collect();
        let producers: BTreeSet<WorkerId> = self.produced.workers().collect();
        for worker in self.moves.copies.keepers().collect::<Vec<_>>() {
            if uploading.len() >= BACKGROUND_UPLOADS {
                return;
            }
            let is_serving = self.moves.routes.receivers(Node::Worker(worker)).next().is_some();
            if is_serving || producers.contains(&worker) || uploading.contains(&worker) || !self.can_upload(worker) {
                continue;
            }
            let is_idle = |&blob: &Digest| self.moves.transfers.with(blob).next().is_none();
            // One that is still syncing may belong to a result that is about to be reported, and then read.
            let is_synced =
                |&blob: &Digest| self.moves.copies.holders(blob).any(|copy| copy == (worker, Holding::Kept));
            let blobs = one_order(self.moves.copies.pinned_on(worker).filter(is_idle).filter(is_synced));
            if !blobs.is_empty() {
                uploading.insert(worker);
                self.order(worker, Transfer::Upload { blobs, priority: Priority::Background });
            }
        }
    }

    fn order(&mut self, worker: WorkerId, transfer: Transfer) {
        let id = self.running.new_id();
        self.outbox.push(Effect::Transfer(worker, id, transfer.clone()));
        self.moves.transfers.add(id, worker, transfer);
    }

    pub(super) fn stop_transfer(&mut self, id: AttemptId) {
        if let Some((worker, _)) = self.moves.transfers.remove(id) {
            self.outbox.push(Effect::Stop(worker, id));
        }
    }

    pub(super) fn transfer_ended(&mut self, worker: WorkerId, id: AttemptId, fault: Option<TransferFault>) {
        if self.moves.transfers.get(id).is_none_or(|(of, _)| *of != worker) {
            return;
        }
        let (_, transfer) = self.moves.transfers.remove(id).expect("it is there");
        self.moves.transfers.note_end(worker, &transfer, fault.as_ref(), self.now);
        self.produced.note_change();
        let failure = match fault.filter(|_| transfer.is_upload()) {
            Some(TransferFault { message, is_disk_full: true }) => {
                Failure::new(FailureKind::DiskFull, format!("the disk is full: {message}"))
            }
            Some(TransferFault { message, .. }) if self.moves.transfers.keeps_failing(worker) => {
                Failure::new(FailureKind::BadOutput, format!("its outputs cannot be stored: {message}"))
            }
            _ => return,
        };
        self.do_without_the_store(worker, transfer.blobs(), &failure);
    }

    /// Another worker keeps the blobs if one can. Otherwise the tasks that made them fail.
    fn do_without_the_store(&mut self, holder: WorkerId, blobs: &[Digest], failure: &Failure) {
        let blobs: Vec<Digest> = blobs
            .iter()
            .copied()
            .filter(|&blob| !self.will_be_safe(blob) && self.moves.transfers.with(blob).all(Transfer::is_upload))
            .collect();
        match self.second_keeper(holder, &blobs).filter(|_| !blobs.is_empty()) {
            Some(keeper) => self.order(keeper, Transfer::Copy { blobs, holder }),
            None => self.fail_makers_of(&blobs, failure),
        }
    }
}
