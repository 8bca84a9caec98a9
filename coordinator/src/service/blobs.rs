//! Blobs in and out, and where workers find the large ones.

use std::io;

use fanwave_blobs::{Damaged, Digest, Form, Pieces, Receive, Source};
use fanwave_core::{AttemptId, Wish};
use fanwave_proto::transfer::{self, ChunkReader, Rest, Served, send_blobs};
use fanwave_proto::{Malformed, v1};
use tokio::runtime::Handle;
use tonic::{Status, Streaming};

use super::{Service, grants};
use crate::Shared;
use crate::engine::{Engine, Message};

fn read(blobs: Option<&v1::Digests>) -> Result<Vec<Rest>, Malformed> {
    blobs.map_or(Ok(Vec::new()), v1::Digests::read)
}

fn digests(blobs: &[Rest]) -> Vec<Digest> {
    blobs.iter().map(|blob| blob.digest).collect()
}

pub async fn find_missing(service: &Service, asked: v1::Digests) -> Result<v1::Digests, Status> {
    let asked = digests(&asked.read()?);
    let find = move |shared: &Shared| {
        let files = &shared.blobs.files;
        let (mut missing, mut stored) = (Vec::new(), Vec::new());
        for digest in asked.into_iter().filter(|digest| digest.size > 0) {
            // A small blob costs less to send again than to renew.
            if digest.is_small() || !files.renew(digest) {
                missing
                    .push(Rest { digest, offset: if digest.is_large() { files.arrival(digest).offset() } else { 0 } });
            } else if digest.is_large() {
                stored.push(digest);
            }
        }
        if !stored.is_empty() {
            shared.engine.tell(Message::InStore(stored));
        }
        Ok(missing.into_iter().collect())
    };
    service.blocking(find).await
}

pub async fn put(service: &Service, mut chunks: Streaming<v1::Chunk>) -> Result<(), Status> {
    let blobs = read(chunks.message().await?.unwrap_or_default().blobs.as_ref())?;
    let mut reader = ChunkReader::new(Handle::current(), chunks, service.0.stopping.clone());
    let receive = move |shared: &Shared| {
        shared.blobs.receive(&blobs, &mut reader, |stored| shared.engine.tell(Message::InStore(vec![stored])))
    };
    service.blocking(receive).await
}

pub async fn get(service: &Service, is_worker: bool, request: v1::GetRequest) -> Result<Served, Status> {
    let blobs = read(request.blobs.as_ref())?;
    if is_worker {
        grants::check(service, request.attempt, digests(&blobs)).await?;
    }
    let shared = service.0.clone();
    let form = if request.outlined { Form::Outlined } else { Form::Plain };
    Ok(transfer::serve(move |send| {
        let relay = Relay(&shared);
        if let Some(first) = blobs.first().filter(|_| request.suspect) {
            shared.blobs.verify(first.digest);
        }
        // The workers can send the later ones while the first is passed on.
        relay.want(&digests(&blobs));
        send_blobs(&relay, &blobs, form, send).map_err(|error| relay.explain(&error, &blobs))
    }))
}

/// The store, and the large blobs that are on their way to it from the workers.
struct Relay<'a>(&'a Shared);

impl Relay<'_> {
    /// Returns a large blob that neither the store nor any worker has.
    fn want(&self, blobs: &[Digest]) -> Option<Digest> {
        let absent: Vec<Digest> = blobs.iter().copied().filter(|&blob| blob.is_large() && !self.has(blob)).collect();
        let first = *absent.first()?;
        self.0.engine.ask_blocking(move |engine| engine.want(&absent)).unwrap_or(Some(first))
    }

    fn explain(&self, error: &io::Error, blobs: &[Rest]) -> Status {
        let damaged = Damaged::in_error(error).filter(|&digest| !self.0.blobs.verify(digest));
        let absent = || {
            let lesser = blobs.iter().map(|blob| blob.digest).find(|&digest| !digest.is_large() && !self.has(digest));
            lesser.or_else(|| self.want(&digests(blobs)))
        };
        if self.0.stopping.is_cancelled() {
            return Status::unavailable("the coordinator is stopping");
        }
        let Some(digest) = damaged.or_else(absent) else { return Status::internal(error.to_string()) };
        let trouble =
            self.0.engine.ask_blocking(|engine| engine.core().upload_trouble().map(String::from)).ok().flatten();
        if let Some(trouble) = trouble.filter(|_| damaged.is_none() && digest.is_large()) {
            return Status::data_loss(format!("blob {digest} cannot be had from the workers: {trouble}"));
        }
        let message = format!(
            "the coordinator has no sound copy of blob {digest}, and no worker that is online has one; `fanwave retry` makes it again"
        );
        // Workers keep no small blobs, so there is nothing to wait for.
        if digest.is_small() {
            return Status::not_found(message);
        }
        self.0.connections.ask_for(digest);
        Status::data_loss(message)
    }
}

impl Source for Relay<'_> {
    fn has(&self, digest: Digest) -> bool {
        self.0.blobs.has(digest)
    }

    fn read(&self, digests: &[Digest], receive: &mut Receive<'_>) -> io::Result<()> {
        self.0.blobs.read(digests, receive)
    }

    fn pieces(&self, digest: Digest, form: Form) -> io::Result<Pieces> {
        let files = &self.0.blobs.files;
        // It is taken first, so that a blob which is stored in between is not waited for.
        let arrival = files.arrival(digest);
        let is_lost = self.want(&[digest]).is_some();
        if is_lost || self.has(digest) { files.pieces(digest, form) } else { Ok(Pieces::arriving(arrival)) }
    }
}

pub async fn locate(service: &Service, request: v1::LocateRequest) -> Result<v1::Routes, Status> {
    let blobs = read(request.blobs.as_ref())?;
    if !blobs.iter().all(|blob| blob.digest.is_large()) {
        return Err(Malformed("size of a blob").into());
    }
    grants::check(service, request.attempt, digests(&blobs)).await?;
    let wishes = move |shared: &Shared| {
        let wish =
            |blob: &Rest| Wish { blob: blob.digest, is_stored: shared.blobs.has(blob.digest), arrived: blob.offset };
        Ok(blobs.iter().map(wish).collect::<Vec<_>>())
    };
    let wishes = service.blocking(wishes).await?;
    let id = AttemptId(request.attempt.unwrap_or_default().attempt);
    let locate = move |engine: &mut Engine| {
        let routes = engine.locate(id, &wishes, &request.failed, &request.declined);
        routes.ok_or_else(|| Status::unavailable("the attempt is not known"))
    };
    service.ask(locate).await
}

pub async fn vouch(service: &Service, asked: v1::VouchRequest) -> Result<(), Status> {
    let blobs = digests(&read(asked.request.as_ref().and_then(|request| request.blobs.as_ref()))?);
    let vouch = move |engine: &mut Engine| match engine.vouches(&asked, &blobs) {
        true => Ok(()),
        false => Err(Status::permission_denied("the caller is no worker of this lab with a task that reads that blob")),
    };
    service.ask(vouch).await
}
