//! The attempt that was filling the container's memory, written down in case the kernel acts first.
//!
//! The next worker process reports it as out of memory. Otherwise it would count as lost with its
//! worker, and go on to kill the next one.

use std::fs;
use std::path::{Path, PathBuf};

use fanwave_proto::v1;
use fanwave_proto::v1::result::Outcome;
use prost::Message;

pub struct SuspectFile(PathBuf);

impl SuspectFile {
    pub fn within(state: &Path) -> Self {
        Self(state.join("filling-memory"))
    }

    /// `peak_bytes` is what it will hold if it takes all the room that is left.
    pub(super) fn write(&self, head: &v1::Attempt, peak_bytes: u64) {
        let outcome = Some(Outcome::OutOfMemory(peak_bytes));
        let result = v1::Result { attempt: head.id, outcome, ..Default::default() };
        let claim = v1::Claim { attempt: Some(head.clone()), age_micros: 0, result: Some(result) };
        if let Err(error) = fs::write(&self.0, claim.encode_to_vec()) {
            tracing::warn!("cannot write {}: {error}", self.0.display());
        }
    }

    pub(super) fn clear(&self) {
        fs::remove_file(&self.0).ok();
    }

    /// What an earlier process left.
    pub fn take(&self) -> Option<(v1::Attempt, v1::Result)> {
        let bytes = fs::read(&self.0).ok()?;
        self.clear();
        let claim = v1::Claim::decode(&bytes[..]).ok()?;
        claim.attempt.zip(claim.result)
    }
}
