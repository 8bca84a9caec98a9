//! One stream of large blobs, from a peer or from the coordinator.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fanwave_blobs::{Arrival, Digest, Form};
use fanwave_proto::transfer::{ChunkReader, Impatience, Remote, Rest};
use fanwave_proto::{Fingerprint, Malformed, peer_client, v1};
use tonic::Status;

/// A peer that is waiting for a piece itself says so twice a second, and one that gives way sends something each second.
const WITH_PEERS: Impatience = Impatience { silent_for: Duration::from_secs(4), waiting_for: Duration::from_secs(20) };

#[derive(Clone, PartialEq)]
pub enum Origin {
    Peer(v1::Pass),
    Coordinator { is_suspect: bool },
}

pub struct Stream {
    /// It is cancelled to end the stream.
    pub remote: Remote,
    pub origin: Origin,
    /// This worker's.
    pub name: String,
    pub priority: v1::Priority,
    pub arrivals: Vec<Arc<Arrival>>,
}

impl Stream {
    /// Calls `arrived` for each blob, in order.
    pub fn receive(&self, arrived: impl Fn(Digest)) -> io::Result<()> {
        let blobs: Vec<Rest> =
            self.arrivals.iter().map(|arrival| Rest { digest: arrival.digest(), offset: arrival.offset() }).collect();
        let mut reader = match &self.origin {
            Origin::Peer(pass) => self.ask_peer(pass, &blobs)?,
            Origin::Coordinator { is_suspect } => self.remote.get(&blobs, Form::Outlined, *is_suspect)?,
        };
        for (arrival, blob) in self.arrivals.iter().zip(blobs) {
            arrival.receive(blob.offset, &mut reader)?;
            arrived(blob.digest);
        }
        Ok(())
    }

    fn ask_peer(&self, pass: &v1::Pass, blobs: &[Rest]) -> io::Result<ChunkReader> {
        let request = v1::PeerRequest {
            name: self.name.clone(),
            secret: pass.secret.clone(),
            blobs: Some(blobs.iter().copied().collect()),
            priority: self.priority.into(),
        };
        let ask = async {
            let at = pass.address.as_ref();
            let at = at.and_then(|at| at.address.parse().ok().zip(Fingerprint::from_bytes(&at.fingerprint)));
            let (address, fingerprint) = at.ok_or(Malformed("address of a peer"))?;
            let answer =
                tokio::time::timeout(WITH_PEERS.silent_for, peer_client(address, fingerprint).get(request)).await;
            answer.map_err(|_| Status::unavailable("it does not answer"))?
        };
        let chunks = self.remote.call(ask)?.into_inner();
        Ok(ChunkReader::new(self.remote.runtime.clone(), chunks, self.remote.cancel.clone()).with(WITH_PEERS))
    }
}
