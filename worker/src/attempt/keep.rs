//! Taking a job's outputs into the worker's cache: pinned there in place of an upload, or after one,
//! for the units that will read them here.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use fanwave_blobs::{Digest, Parcel};

use super::stage::StagedJob;
use crate::cache::{Blob, Cache};
use crate::task::Results;

/// A report names each blob that is kept.
const MOST_KEPT: usize = 100_000;

pub struct Outputs<'a> {
    staged: &'a StagedJob<'a>,
    /// No command will touch the outputs again, so their files can be moved.
    are_final: bool,
}

impl<'a> Outputs<'a> {
    pub fn new(staged: &'a StagedJob<'a>, are_final: bool) -> Self {
        Self { staged, are_final }
    }

    fn cache(&self) -> &Cache {
        self.staged.attempt().site().stager().cache()
    }

    /// Pins the large blobs that only readers need, and returns those. The coordinator reads
    /// manifests itself, and a join reads its batches' standard outputs through it.
    pub fn pin(&self, results: &Results, parcel: &Parcel) -> Vec<Digest> {
        let Results::Made { outputs, stdout, changes } = results else { return Vec::new() };
        let assignment = self.staged.job().assignment;
        let mut large = parcel.digests();
        large.retain(|digest| digest.is_large());
        if !assignment.may_keep || large.is_empty() {
            return Vec::new();
        }
        let manifests = outputs.iter().filter(|output| output.is_folder()).flat_map(|folder| folder.own_blobs());
        let not_an_output = stdout.filter(|_| !outputs.is_empty() || !assignment.batch.is_empty());
        let for_the_store: HashSet<Digest> = manifests.chain(*changes).chain(not_an_output).collect();
        large.retain(|digest| !for_the_store.contains(digest));
        large.truncate(MOST_KEPT);
        let is_pinned = |&digest: &Digest| {
            let pin = || self.take_in(parcel, digest).and_then(|blob| self.cache().holdings().pin(&blob));
            self.cache().has_room_to_pin(digest.size) && pin().is_ok()
        };
        large.retain(is_pinned);
        large
    }

    fn take_in(&self, parcel: &Parcel, digest: Digest) -> io::Result<Arc<Blob>> {
        self.move_in(parcel, digest).map_or_else(|| self.cache().copy_from(parcel, digest), Ok)
    }

    fn move_in(&self, parcel: &Parcel, digest: Digest) -> Option<Arc<Blob>> {
        let (path, outline) = parcel.file(digest).filter(|_| self.are_final)?;
        self.cache().adopt(digest, outline, &self.staged.real_path(path)).ok()?
    }

    /// What cannot be moved is fetched again by whoever reads it.
    pub fn cache_uploaded(&self, parcel: &Parcel, uploaded: &[Digest]) {
        for &digest in uploaded.iter().filter(|digest| !digest.is_small()) {
            self.move_in(parcel, digest);
        }
    }
}
