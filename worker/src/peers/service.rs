//! Serving the cache's large blobs to the workers that the coordinator vouches for.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwave_blobs::Form;
use fanwave_proto::serve::{INTRODUCTION, answer_calls};
use fanwave_proto::transfer::{self, Remote, Rest, Served, send_blobs};
use fanwave_proto::v1::peer_server::{Peer, PeerServer};
use fanwave_proto::{Io, Malformed, describe, is_transient, v1};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};
use tower::ServiceExt;

use super::Dialer;
use crate::cache::Cache;

/// A transfer ends within about this long of its receiver's ticket being revoked.
const VOUCHED_FOR: Duration = Duration::from_secs(3);
/// The coordinator's silence does not hold up a transfer that it has vouched for.
const ANSWERS_IN: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Service {
    cache: Arc<Cache>,

    dialer: Arc<Dialer>,
    /// Of one connection. It is cancelled once a request has been vouched for.
    introduced: CancellationToken,
}

impl Service {
    pub fn new(cache: Arc<Cache>, dialer: Arc<Dialer>) -> Self {
        Self { cache, dialer, introduced: CancellationToken::new() }
    }

    /// Answers one connection.
    pub(super) async fn answer(self, io: impl Io) {
        let introduced = CancellationToken::new();
        let server = PeerServer::new(Self { introduced: introduced.clone(), ..self });
        let stays_a_stranger = async { tokio::time::timeout(INTRODUCTION, introduced.cancelled()).await.is_err() };
        tokio::select! {
            () = answer_calls(io, move |request| server.clone().oneshot(request)) => {}
            true = stays_a_stranger => {}
        }
    }

    /// Asks again in the middle of a transfer, whether the caller is still one of the lab's workers.
    fn is_still_vouched_for(&self, remote: &Remote, request: &v1::PeerRequest) -> bool {
        let asked = v1::PeerRequest { blobs: None, ..request.clone() };
        let answer =
            remote.runtime.block_on(async { tokio::time::timeout(ANSWERS_IN, self.dialer.vouch(asked)).await });
        !matches!(answer, Ok(Err(refusal)) if !is_transient(&refusal))
    }

    fn send(
        &self,
        request: &v1::PeerRequest,
        blobs: &[Rest],
        send: &mut dyn FnMut(v1::Chunk) -> io::Result<()>,
    ) -> io::Result<()> {
        let flow = self.dialer.sending().begin(request.priority());
        let mut vouched_at = Instant::now();
        send_blobs(&*self.cache, blobs, Form::Outlined, &mut |chunk| {
            if vouched_at.elapsed() > VOUCHED_FOR {
                if !self.is_still_vouched_for(self.dialer.control(), request) {
                    return Err(io::Error::other("the coordinator no longer vouches for the caller"));
                }
                vouched_at = Instant::now();
            }
            flow.give_way();
            send(chunk)
        })
    }
}

#[tonic::async_trait]
impl Peer for Service {
    type GetStream = Served;

    async fn get(&self, request: Request<v1::PeerRequest>) -> Result<Response<Served>, Status> {
        let request = request.into_inner();
        let blobs = request.blobs.as_ref().ok_or(Malformed("request"))?.read()?;
        self.dialer.vouch(request.clone()).await.map_err(|status| Status::permission_denied(describe(&status)))?;
        self.introduced.cancel();
        let service = self.clone();
        Ok(Response::new(transfer::serve(move |send| {
            service.send(&request, &blobs, send).map_err(|error| Status::not_found(error.to_string()))
        })))
    }
}
