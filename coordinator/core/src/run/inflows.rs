//! For each streamed unit: what its source has made and it has not taken, and where each of its items came from.

use std::collections::BTreeMap;
use std::ops::Range;

use fanwave_plan::UnitId;
use serde::{Deserialize, Serialize};

use super::graph::Mark;
use crate::{Arrival, Piece};

#[derive(Clone, Serialize, Deserialize)]
struct Untaken {
    pieces: Vec<Piece>,
    result: Mark,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Taken {
    /// The streamed unit's index for its first file.
    first: u32,
    piece: Piece,
    result: Mark,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Inflow {
    /// By the first item of the source's batch.
    untaken: BTreeMap<u32, Untaken>,
    taken: Vec<Taken>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Inflows(BTreeMap<UnitId, Inflow>);

impl Inflows {
    pub fn add(&mut self, unit: UnitId, batch: u32, result: Mark) {
        let pieces = vec![Piece { batch, skip: 0, count: u32::MAX }];
        self.0.entry(unit).or_default().untaken.insert(batch, Untaken { pieces, result });
    }

    /// For each of the source's batches, in their order.
    pub fn untaken(&self, unit: UnitId) -> impl Iterator<Item = &[Piece]> {
        self.0.get(&unit).into_iter().flat_map(|inflow| inflow.untaken.values()).map(|batch| &batch.pieces[..])
    }

    /// `None` if the arrival names a batch that has nothing to give, as in a damaged journal.
    pub fn take(&mut self, unit: UnitId, arrival: &Arrival) -> Option<()> {
        let Inflow { untaken, taken } = self.0.entry(unit).or_default();
        for &piece in arrival.sections.iter().flatten() {
            let first = taken.last().map_or(0, |last| last.first + last.piece.count);
            taken.push(Taken { first, piece, result: untaken.get(&piece.batch)?.result });
        }
        for pieces in arrival.rest.chunk_by(|a, b| a.batch == b.batch) {
            untaken.get_mut(&pieces[0].batch)?.pieces = pieces.into();
        }
        arrival.emptied.iter().try_for_each(|batch| untaken.remove(batch).map(drop))
    }

    fn parts(&self, unit: UnitId, items: Range<u32>) -> impl Iterator<Item = Taken> {
        let taken = self.0.get(&unit).map_or(&[][..], |inflow| &inflow.taken);
        let from = taken.partition_point(|own| own.first + own.piece.count <= items.start);
        taken[from..].iter().take_while(move |own| own.first < items.end).map(move |own| {
            let first = own.first.max(items.start);
            let count = (own.first + own.piece.count).min(items.end) - first;
            Taken { first, piece: Piece { skip: own.piece.skip + first - own.first, count, ..own.piece }, ..*own }
        })
    }

    /// Where these items came from, in order.
    pub fn pieces(&self, unit: UnitId, items: Range<u32>) -> impl Iterator<Item = Piece> {
        self.parts(unit, items).map(|taken| taken.piece)
    }

    /// Stands for these items' files.
    pub fn mark(&self, unit: UnitId, items: Range<u32>) -> Mark {
        let of_part = |Taken { first, piece, result }| result.at(first, piece.skip).at(first, piece.count);
        self.parts(unit, items).map(of_part).fold(Mark::default(), Mark::and)
    }

    pub fn len(&self) -> usize {
        self.0.values().map(|inflow| inflow.untaken.len() + inflow.taken.len()).sum()
    }
}
