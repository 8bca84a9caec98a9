//! Links between machines and labs. Each keeps order, as TCP does, and what is in it when it is cut is
//! lost. An end notices a cut only by the silence, and an abandoned link may still deliver much later.

use std::collections::{BTreeMap, VecDeque};

use fanwave_plan::Micros;
use fanwave_proto::v1;

use crate::convert::Opening;
use crate::engine::{ConnectionId, Order};

pub fn name_of(machine: usize) -> String {
    format!("w{machine}")
}

pub enum Up {
    Hello(Box<Opening>),
    Holds(v1::Holdings),
    TransferEnded(v1::TransferEnded),
    Load,
    Result(Box<v1::Result>),
}

struct Link {
    machine: usize,
    lab: usize,
    up: VecDeque<Up>,
    down: VecDeque<Order>,
    /// The lab's end is gone. What it had sent may still arrive.
    is_closed: bool,
    stalled_until: Micros,
}

pub struct Delivery {
    pub machine: usize,
    pub lab: usize,
    pub up: Option<Up>,
    pub down: Option<Order>,
}

#[derive(Default)]
pub struct Network {
    links: BTreeMap<ConnectionId, Link>,
    dials: u64,
}

impl Network {
    pub fn dial(&mut self, machine: usize, lab: usize, hello: Up) -> ConnectionId {
        self.dials += 1;
        let link = Link {
            machine,
            lab,
            up: [hello].into(),
            down: VecDeque::new(),
            is_closed: false,
            stalled_until: Micros::ZERO,
        };
        self.links.insert(ConnectionId(self.dials), link);
        ConnectionId(self.dials)
    }

    pub fn ids(&self) -> Vec<ConnectionId> {
        self.links.keys().copied().collect()
    }

    pub fn is_open(&self, id: ConnectionId) -> bool {
        self.links.get(&id).is_some_and(|link| !link.is_closed)
    }

    /// Whether it is open, and all that either end has sent has arrived.
    pub fn is_quiet(&self, id: ConnectionId) -> bool {
        self.links.get(&id).is_some_and(|link| !link.is_closed && link.up.is_empty() && link.down.is_empty())
    }

    pub fn send_up(&mut self, id: ConnectionId, message: Up) {
        if let Some(link) = self.links.get_mut(&id).filter(|link| !link.is_closed) {
            link.up.push_back(message);
        }
    }

    pub fn send_down(&mut self, id: ConnectionId, order: Order) {
        if let Some(link) = self.links.get_mut(&id).filter(|link| !link.is_closed) {
            link.down.push_back(order);
        }
    }

    pub fn close(&mut self, id: ConnectionId) {
        if let Some(link) = self.links.get_mut(&id) {
            link.is_closed = true;
            link.up.clear();
        }
    }

    pub fn cut(&mut self, id: ConnectionId) {
        self.links.remove(&id);
    }

    pub fn cut_all_to(&mut self, lab: usize) {
        self.links.retain(|_, link| link.lab != lab);
    }

    /// The name of the machine at its other end.
    pub fn machine_on(&self, id: ConnectionId) -> Option<String> {
        self.links.get(&id).map(|link| name_of(link.machine))
    }

    pub fn stall(&mut self, id: ConnectionId, until: Micros) {
        if let Some(link) = self.links.get_mut(&id) {
            link.stalled_until = until;
        }
    }

    /// The next message each way, if there is any.
    pub fn next(&mut self, id: ConnectionId, now: Micros) -> Option<Delivery> {
        let link = self.links.get_mut(&id).filter(|link| link.stalled_until <= now)?;
        let delivery =
            Delivery { machine: link.machine, lab: link.lab, up: link.up.pop_front(), down: link.down.pop_front() };
        (delivery.up.is_some() || delivery.down.is_some()).then_some(delivery)
    }

    /// Forgets the links that their machines have left and that have nothing more for their labs.
    pub fn drop_dead_links(&mut self, in_use: impl Fn(usize) -> Option<ConnectionId>) {
        self.links.retain(|&id, link| !link.up.is_empty() || in_use(link.machine) == Some(id));
    }
}
