//! A streamed unit from its opening to its last item.

use fanwave_plan::{Micros, UnitId};

use super::Mark;
use crate::run::items::Listing;
use crate::{Arrival, Failure, FailureKind, Part, Run, TaskId, UnitState};

impl Run {
    /// It has no list task, and starts with no items.
    pub(super) fn open_stream(&mut self, unit: UnitId, at: Micros) {
        self.items.note_listed(unit, 0, Mark::default(), at);
        self.items.set_listing(unit, Listing::Growing);
        self.units.set(unit, self.plan[unit].wave, UnitState::Pending);
        self.tasks.note_ready(TaskId::new(unit, Part::Join), at);
        self.questions.raise(unit);
        if self.plan[unit].settings.warm {
            self.questions.expect_warm_up(unit);
        }
    }

    /// `None` if the unit cannot have had this arrival, as in a damaged journal.
    pub(super) fn take_arrival(&mut self, unit: UnitId, arrival: &Arrival, at: Micros) -> Option<()> {
        let source = self.is_growing(unit).then(|| self.plan.stream_of(unit))??.source;
        self.inflows.take(unit, arrival)?;
        for section in &arrival.sections {
            self.items.append(unit, section.iter().map(|piece| piece.count).sum(), at);
        }
        if !arrival.is_last {
            self.questions.raise(unit);
        } else if self.unit_state(source) != UnitState::Completed {
            self.items.set_listing(unit, Listing::CutShort);
            self.tell_streamed_readers(unit);
        } else if self.items(unit)?.total == 0 {
            let why = format!("its glob matches nothing that {} has made", self.plan[source].id);
            self.give_up(unit, Failure::new(FailureKind::Items, why), at);
        } else {
            self.items.set_listing(unit, Listing::Whole);
            self.join_or_give_up(unit, at);
        }
        self.expect_items(unit, self.expected_items(unit, source));
        Some(())
    }

    /// If each of the source's items goes on giving as many files as they have so far.
    fn expected_items(&self, unit: UnitId, source: UnitId) -> u32 {
        let arrived = self.items(unit).map_or(0, |items| items.total);
        let expected = self.estimates.tasks(unit).saturating_mul(self.plan[unit].settings.batch);
        if !self.is_growing(unit) {
            return arrived;
        }
        let of_source = self.estimates.tasks(source).saturating_mul(self.plan[source].settings.batch);
        let ended = self.items(source).map_or(0, |items| items.ended()).max(1);
        let projected = (u64::from(arrived) * u64::from(of_source) / u64::from(ended)).try_into().unwrap_or(u32::MAX);
        // A change makes the run rank its units again, so a small one is not worth making.
        if arrived > expected || projected / 2 > expected { projected.max(arrived) } else { expected }
    }

    /// Each item is taken to give one file to the units that stream from it, unless they state otherwise.
    pub(in crate::run) fn expect_items(&mut self, unit: UnitId, items: u32) {
        let mut units = vec![unit];
        while let Some(next) = units.pop() {
            self.estimates.count_items(next, items.div_ceil(self.plan[next].settings.batch));
            let is_unknown = |&reader: &UnitId| {
                self.plan[reader].settings.item_count.is_none()
                    && self.items(reader).is_none_or(|items| items.total == 0)
            };
            units.extend(self.plan.streamed_readers(next).filter(is_unknown));
        }
    }

    /// For a run that ends: the streamed units whose sources did not complete are blocked, like any other reader.
    pub(super) fn block_unfinished_streams(&mut self) {
        self.questions = Default::default();
        for (unit, _) in self.items.iter() {
            if self.plan.stream_of(unit).is_some() && !self.units.get(unit).is_final() {
                self.units.set(unit, self.plan[unit].wave, UnitState::Blocked);
            }
        }
    }
}
