//! Where a worker is on the network, and what follows for the blobs that it has.

use std::net::IpAddr;

use super::Worker;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Network {
    /// The address that the coordinator sees it at. Workers at one address are one machine.
    pub machine: IpAddr,
    pub serving: Serving,
}

/// Whom a worker listens for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Serving {
    Nobody,
    /// It listens on loopback.
    ItsMachine,
    Everybody,
}

impl Worker {
    fn machine(&self) -> Option<IpAddr> {
        self.network.filter(|_| self.spec().shared).map(|network| network.machine)
    }

    /// Whether its large outputs may stay with it for a while. A submitter's, and an embedded lab's, go straight to the store.
    pub(crate) fn may_keep_outputs(&self) -> bool {
        self.machine().is_some()
    }

    pub(crate) fn prefetches(&self) -> bool {
        self.machine().is_some() && self.is_sound()
    }

    pub(crate) fn is_handing_over(&self) -> bool {
        self.record.drained || self.load.is_leaving
    }

    /// Its machine, if a copy there counts towards a blob's safety.
    pub(crate) fn keeping_machine(&self) -> Option<IpAddr> {
        self.machine().filter(|_| self.is_connected() && self.spec().pool.is_none() && !self.is_handing_over())
    }

    pub(crate) fn serves(&self, other: &Self) -> bool {
        let listens = match self.network.map_or(Serving::Nobody, |network| network.serving) {
            Serving::Nobody => false,
            Serving::ItsMachine => self.machine() == other.machine(),
            Serving::Everybody => true,
        };
        listens && self.is_connected() && self.machine().is_some() && other.machine().is_some()
    }
}
