//! When an earlier result may stand in for a task: same definition, same input digests. The engine
//! says what to look for. The hashing and the reading are done here, away from it.

mod division;
mod key;
mod lookup;
mod streamed;

use std::ops::Range;

use fanwave_blobs::{Artifact, Digest, Manifest};
use fanwave_core::RunId;
use fanwave_plan::Name;

pub use division::{Dividing, ToDivide};
pub use key::{ItemMarks, KeyRecipe};
pub use lookup::{Answer, CacheEntry, CacheScope, Earlier, Lookup};
pub use streamed::StreamedFiles;

use crate::product::{ReuseKey, StoredProduct};

/// A unit that has been started, and may write some path in place.
#[derive(Clone)]
pub struct Write {
    pub unit: Name,
    pub run: RunId,
}

/// What reuse reads from a store. What cannot be read counts as absent.
pub trait ReuseStore {
    /// Some of a blob's bytes.
    fn read_range(&self, blob: Digest, range: Range<usize>) -> Option<Vec<u8>>;
    /// Without its stamps.
    fn folder(&self, folder: Artifact) -> Option<Manifest> {
        match folder.digest() {
            empty if empty.size == 0 => Some(Manifest::default()),
            manifest => Manifest::decode(&self.read_range(manifest, 0..manifest.size as usize)?).ok(),
        }
    }

    /// Stores a folder whose files it has.
    fn add_folder(&self, manifest: &Manifest) -> Option<Artifact>;

    fn cached(&self, key: ReuseKey) -> Option<StoredProduct>;
    /// The writes to `path`, to what it holds and to what holds it, newest first.
    fn writes(&self, path: &str) -> Option<Vec<Write>>;
    /// The large blobs of the artifact that it lacks, which workers may have. `None` if it lacks any other.
    fn absent(&self, artifact: Artifact) -> Option<Vec<Digest>>;
}
