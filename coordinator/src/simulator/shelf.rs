//! A machine's large blobs, and the orders that it has for them.

use std::collections::{BTreeMap, BTreeSet};

use fanwave_blobs::Digest;
use fanwave_core::{AttemptId, Holding, Transfer};
use fanwave_proto::{digest, v1};

use super::Context;

/// What it holds for one lab.
#[derive(Default)]
pub struct Shelf {
    held: BTreeMap<Digest, Holding>,
    untold: BTreeSet<Digest>,
    pub transfers: BTreeMap<AttemptId, Transfer>,
    /// The large inputs of each.
    pub prefetches: BTreeMap<AttemptId, Vec<Digest>>,
}

impl Shelf {
    fn set(&mut self, blob: Digest, holding: Holding) {
        self.held.remove(&blob);
        self.held.extend((holding != Holding::Gone).then_some((blob, holding)));
        self.untold.insert(blob);
    }

    pub fn has(&self, blob: Digest) -> bool {
        self.held.contains_key(&blob)
    }

    pub fn add(&mut self, blob: Digest, pins: bool) {
        if !self.held.get(&blob).is_some_and(|holding| holding.is_pinned()) {
            self.set(blob, if pins { Holding::Syncing } else { Holding::Cached });
        }
    }

    pub fn unpin(&mut self, blob: Digest) {
        if self.has(blob) {
            self.set(blob, Holding::Cached);
        }
    }

    /// Those that a power cut would not take, and that it would not evict.
    pub fn kept(&self) -> impl Iterator<Item = Digest> {
        self.held.iter().filter(|(_, holding)| **holding == Holding::Kept).map(|(blob, _)| *blob)
    }

    pub fn keeps(&self, blob: Digest) -> bool {
        self.held.get(&blob) == Some(&Holding::Kept)
    }

    pub fn has_pins(&self) -> bool {
        self.held.values().any(|holding| holding.is_pinned())
    }

    pub fn cut_the_power(&mut self) {
        self.held.retain(|_, holding| *holding == Holding::Kept);
    }

    /// Syncs and evicts.
    pub fn step(&mut self, context: &mut Context) {
        for (blob, holding) in self.held.iter().map(|(blob, holding)| (*blob, *holding)).collect::<Vec<_>>() {
            match holding {
                Holding::Syncing if context.one_in(4) => self.set(blob, Holding::Kept),
                Holding::Cached if context.one_in(40) => self.set(blob, Holding::Gone),
                _ => {}
            }
        }
    }

    pub fn take_untold(&mut self) -> Option<v1::Holdings> {
        let mut message = v1::Holdings::default();
        for blob in std::mem::take(&mut self.untold) {
            let list = match self.held.get(&blob).unwrap_or(&Holding::Gone) {
                Holding::Gone => &mut message.gone,
                Holding::Cached => &mut message.cached,
                Holding::Syncing => &mut message.syncing,
                Holding::Kept => &mut message.kept,
            };
            list.push(digest::encode(blob));
        }
        (message != v1::Holdings::default()).then_some(message)
    }

    /// For a hello. Its orders have ended with the connection before.
    pub fn start_anew(&mut self) -> Option<v1::Holdings> {
        self.transfers.clear();
        self.prefetches.clear();
        self.untold = self.held.keys().copied().collect();
        self.take_untold()
    }
}
