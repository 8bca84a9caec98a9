//! Telling workers where to fetch large blobs, and vouching for them to each other.

use fanwave_blobs::Digest;
use fanwave_core::{AttemptId, Direction, Node, Wish, WorkerId};
use fanwave_proto::v1;

use super::Engine;

impl Engine {
    /// `None` if nothing fetches under that id. `failed` and `declined` name peers.
    pub fn locate(
        &mut self,
        id: AttemptId,
        wishes: &[Wish],
        failed: &[String],
        declined: &[String],
    ) -> Option<v1::Routes> {
        let (worker, _) = self.core.fetcher(id)?;
        let ids = |names: &[String]| names.iter().filter_map(|name| self.core.lab().id_of(name)).collect::<Vec<_>>();
        let (failed, declined) = (ids(failed), ids(declined));
        failed.into_iter().for_each(|peer| self.core.note_peer_failed(worker, peer));
        declined.into_iter().for_each(|peer| self.core.note_peer_declined(worker, peer));

        let mut peers = Vec::new();
        let mut routes = Vec::new();
        for Direction { from, keeps } in self.core.locate(self.now, id, wishes)? {
            let peer = if let Node::Worker(peer) = from { Some(position_in(&mut peers, peer)) } else { None };
            routes.push(v1::Route { peer, keeps });
        }
        self.carry_out();
        Some(v1::Routes {
            routes,
            peers: peers.into_iter().map(|peer| self.pass(worker, peer)).collect::<Option<_>>()?,
        })
    }

    fn pass(&self, worker: WorkerId, peer: WorkerId) -> Option<v1::Pass> {
        let (own, theirs) = self.sessions.get(worker).zip(self.sessions.get(peer))?;
        Some(v1::Pass {
            name: self.core.lab()[peer].spec().name.to_string(),
            address: theirs.peer_address().cloned(),
            secret: own.secret_for(theirs).as_bytes().to_vec().into(),
        })
    }

    /// Whether the request comes from a worker that has been sent to the one that asks, for these blobs.
    pub fn vouches(&self, asked: &v1::VouchRequest, blobs: &[Digest]) -> bool {
        let session_of = |name: &str| self.core.lab().id_of(name).and_then(|id| Some((id, self.sessions.get(id)?)));
        let Some(request) = &asked.request else { return false };
        let Some(((peer, theirs), (worker, own))) = session_of(&asked.name).zip(session_of(&request.name)) else {
            return false;
        };
        theirs.is_of(asked.session)
            && own.secret_for(theirs) == request.secret[..]
            && self.core.vouches(peer, worker, blobs.iter().copied())
    }

    /// Has the workers send the store these blobs, which it lacks. Returns one that none of them has.
    pub fn want(&mut self, blobs: &[Digest]) -> Option<Digest> {
        blobs.iter().copied().find(|&blob| !self.core.want(blob))
    }
}

fn position_in(peers: &mut Vec<WorkerId>, peer: WorkerId) -> u32 {
    if !peers.contains(&peer) {
        peers.push(peer);
    }
    peers.iter().position(|&known| known == peer).expect("it is there") as u32
}
