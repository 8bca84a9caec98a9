//! Blobs in and out, and which of them a worker may read.

use std::io;
use std::sync::Arc;

use dashmap::DashMap;
use fanwave_blobs::{Artifact, Digest, Source};
use fanwave_core::AttemptId;
use fanwave_proto::transfer::{CHUNKS_AHEAD, ChunkReader, send_blobs};
use fanwave_proto::v1::to_worker::Message;
use fanwave_proto::{digest, v1};
use foldhash::HashSet;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::{Pages, Service};
use crate::Shared;
use crate::engine::{Engine, Input};

/// An attempt may read its inputs' own blobs, and those that their manifests name.
#[derive(Default)]
struct Entitlement {
    blobs: HashSet<Digest>,
    folders: HashSet<Artifact>,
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
        self.folders.retain(|&folder, _| self.inputs.iter().any(|inputs| inputs.blobs.contains(&folder)));
    }

    fn allow(&self, shared: &Shared, inputs: &Entitlement, digests: &[Digest]) -> bool {
        let mut unproven: HashSet<Digest> =
            digests.iter().copied().filter(|digest| !inputs.blobs.contains(digest)).collect();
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

pub fn attempt_of(engine: &Engine, asked: v1::AttemptRef) -> Result<&fanwave_core::Attempt, Status> {
    match engine.core.attempt(AttemptId(asked.attempt)) {
        Some(attempt) if engine.sessions.is_of(attempt.worker, asked.session) => Ok(attempt),
        Some(_) => Err(Status::permission_denied("the attempt is another worker's")),
        // After a restart it may yet be adopted. If it is not, its worker is told to stop it.
        None => Err(Status::unavailable("the attempt is not known")),
    }
}

pub fn inputs_of(engine: &Engine, asked: v1::AttemptRef) -> Result<Vec<Input>, Status> {
    let attempt = attempt_of(engine, asked)?;
    Ok(engine.assigner(attempt.run).expect("an attempt's run is live").inputs(attempt.task).collect())
}

pub async fn put(service: &Service, mut chunks: Streaming<v1::Chunk>) -> Result<(), Status> {
    let digests = digest::decode_all(&chunks.message().await?.unwrap_or_default().digests)?;
    let mut reader = ChunkReader::new(Handle::current(), chunks, service.0.stopping.clone());
    service.blocking(move |shared| shared.blobs.insert(&digests, &mut reader)).await
}

pub async fn get(service: &Service, is_worker: bool, request: v1::GetRequest) -> Result<Pages<v1::Chunk>, Status> {
    let digests = digest::decode_all(&request.digests)?;
    let inputs = is_worker.then(|| entitlement(&service.0, request.attempt)).transpose()?;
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

fn entitlement(shared: &Shared, asked: Option<v1::AttemptRef>) -> Result<Arc<Entitlement>, Status> {
    let asked = asked.ok_or_else(|| Status::permission_denied("a worker reads only the inputs of its own attempts"))?;
    let engine = shared.engine();
    let attempt = attempt_of(&engine, asked)?;
    let of_inputs = || {
        let inputs = engine.assigner(attempt.run).expect("an attempt's run is live").inputs(attempt.task);
        let mut entitlement = Entitlement::default();
        for artifact in inputs.flat_map(|input| input.artifacts()) {
            entitlement.blobs.extend(artifact.own_blobs());
            if artifact.is_folder() {
                entitlement.folders.insert(artifact);
            }
        }
        Arc::new(entitlement)
    };
    Ok(shared.grants.inputs.entry(AttemptId(asked.attempt)).or_insert_with(of_inputs).clone())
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
        shared.engine().sessions.broadcast(&Message::Resupply(digest::encode(digest)));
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
