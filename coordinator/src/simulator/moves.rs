//! Large blobs going between machines and stores, as the engine directs and the firewalls allow.

use fanwave_blobs::Digest;
use fanwave_core::{AttemptId, Transfer, Wish};
use fanwave_proto::v1;

use super::World;
use super::network::{Up, name_of};

/// What has become of one try at fetching a blob.
#[derive(PartialEq)]
enum Fetched {
    Yes,
    NotYet,
    /// The engine knows of no copy.
    Never,
}

impl World {
    /// Each machine that the engine can hear may get a little further.
    pub(super) fn move_blobs(&mut self) {
        for machine in 0..self.machines.len() {
            let Some(link) = self.machines[machine].link().filter(|&link| self.context.network.is_open(link)) else {
                continue;
            };
            for (attempt, blob) in self.machines[machine].absent_inputs() {
                if self.context.one_in(3) && self.fetch(machine, attempt, blob) == Fetched::Never {
                    self.machines[machine].give_up_on_inputs(attempt);
                }
            }
            for (id, transfer) in self.machines[machine].shelf().transfers.clone() {
                if self.context.one_in(if self.context.is_stormy { 12 } else { 3 })
                    && let Some(ended) = self.carry_out(machine, id, &transfer)
                {
                    let shelf = self.machines[machine].shelf_mut();
                    shelf.transfers.remove(&id);
                    let said = shelf.take_untold().map(Up::Holds).into_iter().chain([Up::TransferEnded(ended)]);
                    said.for_each(|message| self.context.network.send_up(link, message));
                }
            }
        }
    }

    /// `None` while it goes on.
    fn carry_out(&mut self, machine: usize, id: AttemptId, transfer: &Transfer) -> Option<v1::TransferEnded> {
        let failed =
            |error: &str, is_disk_full| Some(v1::TransferEnded { id: id.0, error: Some(error.into()), is_disk_full });
        for &blob in transfer.blobs() {
            let lab = &mut self.labs[self.machines[machine].lab()];
            let is_here = self.machines[machine].shelf().has(blob);
            if transfer.is_upload() {
                if !is_here && !lab.has_blob(blob) {
                    return failed("it is not here", false);
                }
                if !lab.store_blob(blob, &mut self.context) {
                    return failed("the disk is full", true);
                }
                continue;
            }
            match if is_here { Fetched::Yes } else { self.fetch(machine, id, blob) } {
                Fetched::Yes => self.machines[machine].shelf_mut().add(blob, true),
                Fetched::NotYet => return None,
                Fetched::Never => return failed("it is lost", false),
            }
        }
        self.context.oracle.saw_if(!transfer.is_upload(), "copies made for safety");
        Some(v1::TransferEnded { id: id.0, ..Default::default() })
    }

    fn fetch(&mut self, machine: usize, id: AttemptId, blob: Digest) -> Fetched {
        let (context, lab_index) = (&mut self.context, self.machines[machine].lab());
        let lab = &mut self.labs[lab_index];
        let wish = Wish { blob, is_stored: lab.has_blob(blob), arrived: 0 };
        let name = name_of(machine);
        let Some(v1::Routes { routes, peers }) = lab.locate(&name, id, wish, &[], context) else {
            return Fetched::NotYet;
        };
        // The route stays open for a while, so that others can be sent to this machine.
        if context.random.bool() {
            return Fetched::NotYet;
        }
        if let Some(pass) = peers.first() {
            let peer =
                (0..self.machines.len()).find(|&index| name_of(index) == pass.name).map(|index| &self.machines[index]);
            let peer = peer.expect("a peer is a machine");
            let is_blocked = peer.has_firewall() || self.machines[machine].has_firewall();
            if is_blocked || peer.lab() != lab_index || peer.is_cut_off(context.now) {
                context.oracle.saw_if(is_blocked, "fetches that met a firewall");
                lab.locate(&name, id, wish, std::slice::from_ref(&pass.name), context);
                return Fetched::NotYet;
            }
            if !peer.shelf().has(blob) || !lab.vouches(pass, peer.session(), &name, blob) {
                return Fetched::NotYet;
            }
            context.oracle.saw_if(true, "fetches from a peer");
        } else if !wish.is_stored {
            return if lab.is_lost(blob) { Fetched::Never } else { Fetched::NotYet };
        }
        self.machines[machine].shelf_mut().add(blob, routes[0].keeps);
        Fetched::Yes
    }

    /// Whatever a store credits and its run may still need would outlive the loss of any one machine.
    pub(super) fn assert_outputs_are_safe(&mut self) {
        for (index, lab) in self.labs.iter().enumerate() {
            for blob in lab.credits().needed_blobs().filter(|&blob| !lab.has_blob(blob)) {
                let mut machines = self.machines.iter().filter_map(|machine| machine.own_address_with(index, blob));
                let is_on_two = machines.next().is_some_and(|first| machines.any(|other| other != first));
                assert!(is_on_two, "a completed task's output is in the store, or on two of the lab's own machines");
                self.context.oracle.saw_if(true, "results that were safe on workers alone");
            }
            self.context.oracle.saw_if(
                lab.credits().spared_blobs().any(|blob| !lab.has_blob(blob)),
                "outputs that were not waited for",
            );
        }
    }
}
