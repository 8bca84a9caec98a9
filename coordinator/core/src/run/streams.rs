//! Asking for a unit's items to be divided, and keeping a stream's source from running far ahead.

use std::collections::BTreeSet;

use fanwave_plan::{UnitId, limits};

use super::items::Listing;
use super::{Run, RunState};
use crate::{Backlog, Piece, Undivided};

/// How many of a unit's batches are ready at once. It is more than go to one process as a group.
const READY_BATCHES: u32 = 512;
/// The same for a stream's source, whose ready batches start however far behind its reader is.
const READY_SOURCE_BATCHES: u32 = 32;
/// A source pauses while this many items wait for a reader, or this many of the reader's batches if that is more.
const WAITING_ITEMS: u32 = 512;
const WAITING_BATCHES: u32 = 16;
/// How many of a source's batches are looked into at once, beyond two of the reader's.
const LOOKED_INTO: usize = 4096;

/// None of this is stored. A restart asks again.
#[derive(Clone, Default)]
pub(super) struct Questions {
    due: BTreeSet<UnitId>,
    asked: BTreeSet<UnitId>,
    /// Streamed warm units, until their first items are on their way.
    to_warm_up: BTreeSet<UnitId>,
}

impl Questions {
    pub fn raise(&mut self, unit: UnitId) {
        self.due.insert(unit);
    }

    pub fn expect_warm_up(&mut self, unit: UnitId) {
        self.to_warm_up.insert(unit);
    }

    pub fn ask_again(&mut self) {
        self.due.append(&mut self.asked);
    }

    pub fn are_open(&self) -> bool {
        !self.due.is_empty() || !self.asked.is_empty()
    }
}

impl Run {
    /// Each unit has one question under way at a time.
    pub(crate) fn take_questions(&mut self) -> Vec<(UnitId, Undivided)> {
        let Questions { due, asked, .. } = &mut self.questions;
        let units: Vec<UnitId> = due.extract_if(.., |unit| !asked.contains(unit)).collect();
        let questions: Vec<_> = units.into_iter().filter_map(|unit| Some((unit, self.undivided(unit)?))).collect();
        self.questions.asked.extend(questions.iter().map(|(unit, _)| *unit));
        questions
    }

    /// Says whether the answer is still wanted.
    pub(crate) fn note_answered(&mut self, unit: UnitId) -> bool {
        self.questions.asked.remove(&unit) && self.wants_unit(unit)
    }

    fn undivided(&self, unit: UnitId) -> Option<Undivided> {
        match self.items.listing(unit).filter(|_| self.state() == RunState::InProgress && self.wants_unit(unit))? {
            Listing::Undivided => Some(Undivided::List(self.items(unit)?.total)),
            Listing::Growing => self.backlog(unit).map(Undivided::Stream),
            Listing::Awaited | Listing::CutShort | Listing::Whole => None,
        }
    }

    fn backlog(&self, unit: UnitId) -> Option<Backlog> {
        let source = self.plan.stream_of(unit)?.source;
        let batch_size = self.plan[unit].settings.batch;
        let has_ended = self.unit_state(source).is_final() || self.has_run_dry(source);
        let mut untaken = self.inflows.untaken(unit);
        let mut stretches: Vec<Vec<Piece>> = Vec::new();
        for pieces in untaken.by_ref().take(LOOKED_INTO + 2 * batch_size as usize) {
            let follows = |stretch: &&mut Vec<Piece>| {
                let between = stretch[stretch.len() - 1].batch..pieces[0].batch;
                has_ended || batch_size == 1 || !self.tasks.has_open_batch_in(source, between)
            };
            match stretches.last_mut().filter(follows) {
                Some(stretch) => stretch.extend(pieces),
                None => stretches.push(pieces.into()),
            }
        }
        // One item past the limit is let in, so that the limit is noticed.
        let most = self.options.limit.unwrap_or(limits::ITEMS_PER_UNIT as u32 + 1);
        let is_last = has_ended && untaken.next().is_none();
        let backlog = Backlog { stretches, batch_size, room: most - self.items(unit)?.total, is_last };
        (is_last || !backlog.stretches.is_empty()).then_some(backlog)
    }

    /// Whether the unit's own source has failed, and it has done all that came from there.
    fn has_run_dry(&self, unit: UnitId) -> bool {
        self.items.listing(unit) == Some(Listing::CutShort)
            && self.items(unit).is_some_and(|items| items.ended() == items.total)
    }

    /// Call when one of the source's batches has ended, or the source itself.
    pub(super) fn tell_streamed_readers(&mut self, source: UnitId) {
        self.questions.due.extend(self.plan.streamed_readers(source));
    }

    /// The streamed unit that is so far behind that `source` starts nothing new.
    pub(super) fn lagging_reader(&self, source: UnitId) -> Option<UnitId> {
        self.plan.streamed_readers(source).find(|&reader| {
            let most = WAITING_ITEMS.max(WAITING_BATCHES * self.plan[reader].settings.batch);
            // An invalidator that the reader waits for may itself wait for the source.
            self.items(reader).is_some_and(|items| items.waiting() >= most)
                && self.wants_unit(reader)
                && self.gate(reader).is_none()
        })
    }

    /// How many of the unit's batches should be ready now.
    pub(super) fn ready_batches_wanted(&self, unit: UnitId) -> u32 {
        match self.plan.streamed_readers(unit).next() {
            None => READY_BATCHES,
            Some(_) if self.lagging_reader(unit).is_some() => 0,
            Some(_) => READY_SOURCE_BATCHES,
        }
    }

    /// Whether more items may yet arrive.
    pub fn is_growing(&self, unit: UnitId) -> bool {
        self.items.listing(unit) == Some(Listing::Growing)
    }

    /// For a streamed unit: where these items came from, in order.
    pub fn pieces(&self, unit: UnitId, items: std::ops::Range<u32>) -> impl Iterator<Item = Piece> {
        self.inflows.pieces(unit, items)
    }

    /// The streamed warm units whose first items are now on their way. Each is given once.
    pub(crate) fn take_units_to_warm_up(&mut self) -> Vec<UnitId> {
        let mut units = std::mem::take(&mut self.questions.to_warm_up);
        units.retain(|&unit| self.wants_unit(unit) && self.items(unit).is_some_and(|items| items.total == 0));
        let is_due = |&unit: &UnitId| {
            let source = self.plan.stream_of(unit).and_then(|stream| self.items(stream.source));
            source.is_some_and(|items| items.running > 0) && self.gate(unit).is_none() && !self.awaits_approval(unit)
        };
        let due = units.extract_if(.., is_due).collect();
        self.questions.to_warm_up = units;
        due
    }
}
