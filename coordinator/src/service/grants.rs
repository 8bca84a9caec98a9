//! Which blobs a worker may read.

use std::sync::Arc;

use dashmap::DashMap;
use fanwave_blobs::{Artifact, Digest};
use fanwave_core::{AttemptId, Fetcher};
use fanwave_proto::v1;
use foldhash::HashSet;
use tonic::Status;

use super::{Service, fetcher_of};
use crate::Shared;
use crate::engine::Engine;
use crate::input::Input;

/// An attempt may read its inputs' own blobs, and those that their manifests name.
struct Entitlement {
    /// Sorted. A join may have ten million, so each is only the first half of its hash.
    blobs: Vec<u128>,
    folders: HashSet<Artifact>,
}

fn half_hash(digest: Digest) -> u128 {
    u128::from_le_bytes(*digest.hash.first_chunk().expect("a hash is longer"))
}

impl Entitlement {
    fn of(inputs: impl Iterator<Item = Input>) -> Self {
        let mut blobs = Vec::new();
        let mut folders = HashSet::default();
        for input in inputs {
            for artifact in input.artifacts() {
                blobs.extend(artifact.own_blobs().filter(|blob| blob.size > 0).map(half_hash));
                // A join merges folders by their manifests, and reads none of their files.
                if artifact.is_folder() && !matches!(input, Input::Batch { .. }) {
                    folders.insert(artifact);
                }
            }
        }
        blobs.sort_unstable();
        blobs.dedup();
        Self { blobs, folders }
    }

    fn names(&self, digest: Digest) -> bool {
        digest.size == 0 || self.blobs.binary_search(&half_hash(digest)).is_ok()
    }
}

/// What each running attempt and prefetch has been found to be entitled to.
#[derive(Default)]
pub struct Grants {
    inputs: DashMap<AttemptId, Arc<Entitlement>>,
    /// The blobs of large folders, which many attempts share.
    folders: DashMap<Digest, Arc<HashSet<Digest>>>,
}

impl Grants {
    pub fn retain(&self, is_running: impl Fn(AttemptId) -> bool) {
        self.inputs.retain(|&attempt, _| is_running(attempt));
        self.folders.retain(|&folder, _| self.inputs.iter().any(|inputs| inputs.names(folder)));
    }

    fn allow(&self, shared: &Shared, inputs: &Entitlement, digests: &[Digest]) -> bool {
        let mut unproven: HashSet<Digest> = digests.iter().copied().filter(|&digest| !inputs.names(digest)).collect();
        for &folder in &inputs.folders {
            if unproven.is_empty() {
                break;
            }
            let known = self.folders.get(&folder.digest()).map(|blobs| blobs.clone());
            let blobs = known
                .unwrap_or_else(|| Arc::new(folder.blobs(&*shared.blobs).unwrap_or_default().into_iter().collect()));
            if folder.digest().is_small() {
                blobs.iter().for_each(|blob| _ = unproven.remove(blob));
            } else {
                unproven.retain(|digest| !blobs.contains(digest));
                self.folders.insert(folder.digest(), blobs);
            }
        }
        unproven.is_empty()
    }
}

/// Fails unless the caller's attempt, prefetch or transfer may read all of these.
pub async fn check(service: &Service, asked: Option<v1::AttemptRef>, digests: Vec<Digest>) -> Result<(), Status> {
    let asked = asked.ok_or_else(|| Status::permission_denied("a worker reads only the inputs of its own attempts"))?;
    let to_copy = move |engine: &mut Engine| {
        Ok(if let Fetcher::Copy(blobs) = fetcher_of(engine, asked)? { Some(blobs.to_vec()) } else { None })
    };
    let is_allowed = match service.ask(to_copy).await? {
        Some(blobs) => digests.iter().all(|digest| blobs.contains(digest)),
        None => {
            let inputs = entitlement(service, asked).await?;
            service.blocking(move |shared| Ok(shared.grants.allow(shared, &inputs, &digests))).await?
        }
    };
    if is_allowed { Ok(()) } else { Err(Status::permission_denied("a blob is no input of that attempt")) }
}

async fn entitlement(service: &Service, asked: v1::AttemptRef) -> Result<Arc<Entitlement>, Status> {
    let id = AttemptId(asked.attempt);
    if let Some(known) = service.0.grants.inputs.get(&id) {
        return Ok(known.clone());
    }
    let inputs = service.inputs_of(asked).await?;
    let entitlement = service.blocking(move |_| Ok(Arc::new(Entitlement::of(inputs)))).await?;
    service.0.grants.inputs.insert(id, entitlement.clone());
    Ok(entitlement)
}
