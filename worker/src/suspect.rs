//! The attempt that was filling the container's memory, written down in case the kernel acts first.
//!
//! The next worker process reports it as out of memory. Otherwise it would count as lost with its
//! worker, and go on to kill the next one.

use std::fs;
use std::path::{Path, PathBuf};

use fanwave_proto::v1;
use prost::Message;

use crate::task::{Incomplete, Report};
use crate::wire::{Header, write_report};

pub struct SuspectFile(PathBuf);

impl SuspectFile {
    pub fn within(state: &Path) -> Self {
        Self(state.join("filling-memory"))
    }

    /// `peak_bytes` is what it will hold if it takes all the room that is left.
    pub fn write(&self, header: &Header, peak_bytes: u64) {
        let result = write_report(Report::new(header.attempt(), Err(Incomplete::OutOfMemory { peak_bytes })));
        let claim = v1::Claim { attempt: Some(header.message().clone()), age_micros: 0, result: Some(result) };
        if let Err(error) = fs::write(&self.0, claim.encode_to_vec()) {
            tracing::warn!("cannot write {}: {error}", self.0.display());
        }
    }

    pub fn clear(&self) {
        fs::remove_file(&self.0).ok();
    }

    /// What an earlier process left.
    pub fn take(&self) -> Option<(Header, v1::Result)> {
        let bytes = fs::read(&self.0).ok()?;
        self.clear();
        let claim = v1::Claim::decode(&bytes[..]).ok()?;
        claim.attempt.map(Header::new).zip(claim.result)
    }
}
