//! Blobs in and out, and which of them a worker may read.

use std::io;
use std::sync::Arc;

use dashmap::DashMap;
use fanwave_blobs::{Artifact, Digest, Source};
use fanwave_core::AttemptId;
use fanwave_proto::transfer::{CHUNKS_AHEAD, ChunkReader, send_blobs};

use fanwave_proto::{digest, v1};
use foldhash::HashSet;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::{Pages, Service, attempt_of};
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

/// What each running attempt has been found to be entitled to.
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

pub async fn put(service: &Service, mut chunks: Streaming<v1::Chunk>) -> Result<(), Status> {
    let digests = digest::decode_all(&chunks.message().await?.unwrap_or_default().digests)?;
    let mut reader = ChunkReader::new(Handle::current(), chunks, service.0.stopping.clone());
    service.blocking(move |shared| shared.blobs.insert(&digests, &mut reader)).await
}

pub async fn get(service: &Service, is_worker: bool, request: v1::GetRequest) -> Result<Pages<v1::Chunk>, Status> {
    let digests = digest::decode_all(&request.digests)?;
    let inputs = if is_worker { Some(entitlement(service, request.attempt).await?) } else { None };
    let (chunks, stream) = mpsc::channel(CHUNKS_AHEAD);
    let shared = service.0.clone();
    tokio::task::spawn_blocking(move || {
        let sent = match inputs {
            Some(inputs) if !shared.grants.allow(&shared, &inputs, &digests) => {
                Err(Status::permission_denied("a blob is no input of that attempt"))
            }
            _ => send(&shared, &digests, request.suspect, |chunk| {
                chunks.blocking_send(Ok(chunk)).map_err(|_| io::ErrorKind::BrokenPipe.into())
            }),
        };
        sent.or_else(|status| chunks.blocking_send(Err(status))).ok();
    });
    Ok(ReceiverStream::new(stream))
}

async fn entitlement(service: &Service, asked: Option<v1::AttemptRef>) -> Result<Arc<Entitlement>, Status> {
    let asked = asked.ok_or_else(|| Status::permission_denied("a worker reads only the inputs of its own attempts"))?;
    let id = AttemptId(asked.attempt);
    service.ask(move |engine: &mut Engine| attempt_of(engine, asked).map(drop)).await?;
    if let Some(known) = service.0.grants.inputs.get(&id) {
        return Ok(known.clone());
    }
    let inputs = service.inputs_of(asked).await?;
    let entitlement = service.blocking(move |_| Ok(Arc::new(Entitlement::of(inputs)))).await?;
    service.0.grants.inputs.insert(id, entitlement.clone());
    Ok(entitlement)
}

fn send(
    shared: &Shared,
    digests: &[Digest],
    suspect: bool,
    send: impl FnMut(v1::Chunk) -> io::Result<()>,
) -> Result<(), Status> {
    let lost = |digest: Digest| {
        let message =
            format!("the coordinator's copy of blob {digest} is damaged or gone; `fanwave retry` makes it again");
        // Workers keep no small blobs, so there is nothing to wait for.
        if digest.is_small() {
            return Status::not_found(message);
        }
        shared.connections.ask_for(digest);
        Status::data_loss(message)
    };
    if let Some(&first) = digests.first().filter(|&&first| suspect && !shared.blobs.verify(first)) {
        return Err(lost(first));
    }
    send_blobs(&*shared.blobs, digests, send).map_err(|error| {
        let absent = || digests.iter().copied().find(|&digest| !shared.blobs.has(digest));
        let damaged = fanwave_blobs::Damaged::in_error(&error).filter(|&digest| !shared.blobs.verify(digest));
        damaged.or_else(absent).map_or_else(|| Status::internal(error.to_string()), lost)
    })
}
