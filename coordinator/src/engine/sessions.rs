//! Which connection speaks for which worker. Each worker has one at most.

use std::collections::BTreeMap;

use fanwave_core::{Hello, Lab, WorkerId};
use fanwave_plan::Micros;
use fanwave_proto::v1;
use foldhash::HashMap;

use super::ConnectionId;

/// A worker that is heard this long after another process has asked to take its place was alive at the time.
const OUTLIVES_CHALLENGE: Micros = Micros::from_millis(500);

/// Why a hello is turned down.
pub enum Turnaway {
    /// The worker may dial again.
    NotYet(String),
    Taken(String),
}

pub struct Session {
    connection: Option<ConnectionId>,
    /// Random numbers that name the worker's state folder and its process.
    home: u64,
    process: u64,
    /// When another process with that state folder first asked to join.
    challenged_at: Option<Micros>,
    version: String,
    warning: Option<String>,
    peer_address: Option<v1::PeerAddress>,
}

impl Session {
    pub fn version(&self) -> &str {
        &self.version
    }

    pub fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    pub(super) fn peer_address(&self) -> Option<&v1::PeerAddress> {
        self.peer_address.as_ref()
    }

    /// What this worker shows `peer` to say who it is. Neither can work it out alone, and it gives away neither's number.
    pub(super) fn secret_for(&self, peer: &Self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new_derive_key("fanwave: a worker's pass for a peer");
        hasher.update(&self.process.to_le_bytes()).update(&peer.process.to_le_bytes()).finalize()
    }

    pub fn connection(&self) -> Option<ConnectionId> {
        self.connection
    }

    /// Whether `secret` is the number of the worker's process.
    pub fn is_of(&self, secret: u64) -> bool {
        self.process == secret
    }
}

#[derive(Default)]
pub struct Sessions {
    by_worker: BTreeMap<WorkerId, Session>,
    by_connection: HashMap<ConnectionId, WorkerId>,
}

impl Sessions {
    pub fn get(&self, worker: WorkerId) -> Option<&Session> {
        self.by_worker.get(&worker)
    }

    /// `None` once the connection has been closed or replaced.
    pub(super) fn worker_on(&self, connection: ConnectionId) -> Option<WorkerId> {
        self.by_connection.get(&connection).copied()
    }

    pub(super) fn connections(&self) -> impl Iterator<Item = ConnectionId> {
        self.by_worker.values().filter_map(Session::connection)
    }

    /// Call once the worker's previous connection has been closed.
    pub(super) fn open(
        &mut self,
        worker: WorkerId,
        connection: ConnectionId,
        home: u64,
        process: u64,
        version: String,
        peer_address: Option<v1::PeerAddress>,
    ) {
        let session = Session {
            connection: Some(connection),
            home,
            process,
            challenged_at: None,
            version,
            warning: None,
            peer_address,
        };
        self.by_worker.insert(worker, session);
        self.by_connection.insert(connection, worker);
    }

    /// Returns the connection that the worker had.
    pub(super) fn close(&mut self, worker: WorkerId) -> Option<ConnectionId> {
        let connection = self.by_worker.get_mut(&worker)?.connection.take()?;
        self.by_connection.remove(&connection);
        Some(connection)
    }

    pub(super) fn set_warning(&mut self, worker: WorkerId, warning: Option<String>) {
        if let Some(session) = self.by_worker.get_mut(&worker) {
            session.warning = warning;
        }
    }

    /// Two processes with one state folder are a worker that has restarted, whose old connection is
    /// dead, or a copy of a live one. The newcomer dials again until that is clear.
    pub(super) fn refuse_a_copy(&mut self, hello: &Hello, lab: &Lab, now: Micros) -> Result<(), Turnaway> {
        let is_rival = |session: &Session| {
            session.home == hello.home && session.process != hello.session && session.connection.is_some()
        };
        let Some((&id, rival)) = self.by_worker.iter_mut().find(|(_, session)| is_rival(session)) else {
            return Ok(());
        };
        let name = &lab[id].spec().name;
        if lab[id].heard_at() <= *rival.challenged_at.get_or_insert(now) + OUTLIVES_CHALLENGE {
            return Err(Turnaway::NotYet(format!(
                "the lab still has a connection from {name:?}, with this state folder"
            )));
        }
        rival.challenged_at = None;
        Err(Turnaway::Taken(format!(
            "its state folder is a copy of that of the live worker {name:?}; remove the file worker-id from it, and give it a --name of its own"
        )))
    }
}
