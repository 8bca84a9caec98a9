//! The uploads and copies that workers have been ordered to make.

use std::collections::{BTreeMap, BTreeSet};

use fanwave_blobs::Digest;
use fanwave_plan::Micros;
use foldhash::HashMap;

use crate::{AttemptId, WorkerId};

/// How long a worker gets no order after one has failed. It doubles with each failure in a row, this many times.
const REST_AFTER_UPLOAD: Micros = Micros::from_secs(1);
const DOUBLINGS: u32 = 6;
/// The coordinator or another worker can take the copy instead.
const REST_AFTER_COPY: Micros = Micros::from_secs(30);

/// After this many failures in a row, a worker's uploads are no longer waited for.
const UPLOAD_TRIES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    /// A task or a person waits for it.
    Urgent,
    /// It makes an output safe.
    Safety,
    Background,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Transfer {
    Upload {
        blobs: Vec<Digest>,
        priority: Priority,
    },
    /// Fetch these, which `holder` has, and keep them.
    Copy {
        blobs: Vec<Digest>,
        holder: WorkerId,
    },
}

impl Transfer {
    pub fn blobs(&self) -> &[Digest] {
        let (Self::Upload { blobs, .. } | Self::Copy { blobs, .. }) = self;
        blobs
    }

    pub fn priority(&self) -> Priority {
        match self {
            Self::Upload { priority, .. } => *priority,
            Self::Copy { .. } => Priority::Safety,
        }
    }

    pub fn is_upload(&self) -> bool {
        matches!(self, Self::Upload { .. })
    }
}

#[derive(Clone, Debug)]
pub struct TransferFault {
    pub message: String,
    pub is_disk_full: bool,
}

#[derive(Default)]
pub(crate) struct Transfers {
    ordered: BTreeMap<AttemptId, (WorkerId, Transfer)>,
    by_blob: HashMap<Digest, Vec<AttemptId>>,
    /// Blobs that the store should get at once.
    wanted: BTreeSet<Digest>,
    no_uploads_until: HashMap<WorkerId, Micros>,
    no_copies_until: HashMap<WorkerId, Micros>,
    failed_uploads: HashMap<WorkerId, u32>,
    /// Of the latest upload, if it failed.
    trouble: Option<String>,
}

impl Transfers {
    pub fn add(&mut self, id: AttemptId, worker: WorkerId, transfer: Transfer) {
        transfer.blobs().iter().for_each(|&blob| self.by_blob.entry(blob).or_default().push(id));
        self.ordered.insert(id, (worker, transfer));
    }

    pub fn remove(&mut self, id: AttemptId) -> Option<(WorkerId, Transfer)> {
        let (worker, transfer) = self.ordered.remove(&id)?;
        for blob in transfer.blobs() {
            let mut others = self.by_blob.remove(blob).unwrap_or_default();
            others.retain(|&other| other != id);
            self.by_blob.extend((!others.is_empty()).then_some((*blob, others)));
        }
        Some((worker, transfer))
    }

    pub fn get(&self, id: AttemptId) -> Option<&(WorkerId, Transfer)> {
        self.ordered.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (AttemptId, WorkerId, &Transfer)> {
        self.ordered.iter().map(|(&id, (worker, transfer))| (id, *worker, transfer))
    }

    /// Those that have the blob in them.
    pub fn with(&self, blob: Digest) -> impl Iterator<Item = &Transfer> {
        self.by_blob.get(&blob).into_iter().flatten().map(|id| &self.ordered[id].1)
    }

    /// Says whether it was not wanted before.
    pub fn want(&mut self, blob: Digest) -> bool {
        self.wanted.insert(blob)
    }

    pub fn unwant(&mut self, blob: Digest) {
        self.wanted.remove(&blob);
    }

    pub fn wanted(&self) -> impl Iterator<Item = Digest> {
        self.wanted.iter().copied()
    }

    pub fn keep_wanting(&mut self, exists: impl Fn(Digest) -> bool) {
        self.wanted.retain(|&blob| exists(blob));
    }

    pub fn note_end(&mut self, worker: WorkerId, transfer: &Transfer, fault: Option<&TransferFault>, now: Micros) {
        if transfer.is_upload() {
            self.trouble = fault.map(|fault| fault.message.clone());
            let failed = self.failed_uploads.entry(worker).or_default();
            *failed = if fault.is_some() { *failed + 1 } else { 0 };
            let rest = REST_AFTER_UPLOAD.times(f64::from(1 << failed.saturating_sub(1).min(DOUBLINGS)));
            self.no_uploads_until.extend(fault.map(|_| (worker, now + rest)));
        } else {
            self.no_copies_until.extend(fault.map(|_| (worker, now + REST_AFTER_COPY)));
        }
    }

    pub fn keeps_failing(&self, worker: WorkerId) -> bool {
        self.failed_uploads.get(&worker).is_some_and(|&failed| failed >= UPLOAD_TRIES)
    }

    pub fn may_upload(&self, worker: WorkerId, now: Micros) -> bool {
        self.no_uploads_until.get(&worker).is_none_or(|&until| until <= now)
    }

    pub fn may_copy(&self, worker: WorkerId, now: Micros) -> bool {
        self.no_copies_until.get(&worker).is_none_or(|&until| until <= now)
    }

    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }
}
