//! The batches of the units that have items. Only a few hundred wait as tasks at a time: those
//! after them are a count, and those that have completed are packed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fanwave_plan::{Micros, UnitId};
use serde::{Deserialize, Serialize};

use super::graph::Mark;
use super::packed::PackedBatches;
use super::tasks::{Task, TaskState};
use crate::{Part, TaskId};

/// Halving finds a few bad items. While nothing has succeeded the command itself is suspect.
const HALVINGS_WITHOUT_SUCCESS: u64 = 16;
const HALVINGS: u64 = 1000;
const HALVINGS_PER_ALLOWED_FAILURE: u64 = 17;

/// How far a unit's items have come.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ItemProgress {
    /// Zero until the list task completes. For a streamed unit, those that have arrived.
    pub total: u32,
    pub running: u32,
    pub completed: u32,
    pub failed: u32,
    /// Cancelled one by one.
    pub dropped: u32,
    /// Attempts of its batches that have ended.
    pub attempts: u32,
    /// When the first batch started.
    pub started: Option<Micros>,
}

impl ItemProgress {
    pub(super) fn ended(&self) -> u32 {
        self.completed + self.failed + self.dropped
    }

    pub fn waiting(&self) -> u32 {
        self.total - self.running - self.ended()
    }
}

/// How much is known of a unit's items.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Listing {
    #[default]
    Awaited,
    /// They are listed, and it is not known yet where their batches start.
    Undivided,
    Growing,
    /// Their stream has ended without its source completing.
    CutShort,
    Whole,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct OfUnit {
    progress: ItemProgress,
    batch_size: u32,
    listing: Listing,
    /// Batches start at each of these, and every `batch_size` items after.
    starts: Vec<u32>,
    listed_at: Micros,
    /// The first item whose batch has not been opened.
    next: u32,
    ready_batches: u32,
    last_started: Option<Part>,
    last_completed: Option<Part>,
    halvings: u64,
    list: Mark,
    results: Mark,
}

impl OfUnit {
    /// As it is before any halving.
    fn batch_of(&self, item: u32) -> Part {
        let (earlier, later) = self.starts.split_at(self.starts.partition_point(|&start| start <= item));
        let first = item - (item - earlier.last().unwrap_or(&0)) % self.batch_size;
        Part::Batch { first, count: self.batch_size.min(later.first().unwrap_or(&self.progress.total) - first) }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Items {
    units: BTreeMap<UnitId, OfUnit>,
    /// The units that still have batches to open, and those of them that may have room for one now.
    unopened: BTreeSet<UnitId>,
    to_fill: BTreeSet<UnitId>,
    completed: PackedBatches,
    /// Every unit that has items or will have.
    #[serde(skip)]
    split: Vec<UnitId>,
}

impl Items {
    fn of(&mut self, unit: UnitId) -> &mut OfUnit {
        self.units.get_mut(&unit).expect("the unit has a list")
    }

    pub fn note_split(&mut self, unit: UnitId) {
        self.split.push(unit);
    }

    pub fn split_units(&self) -> &[UnitId] {
        &self.split
    }

    /// Those whose batches have not been opened.
    pub fn unopened_items(&self, unit: UnitId) -> Range<u32> {
        self.units.get(&unit).map_or(0..0, |own| own.next..own.progress.total)
    }

    pub fn add(&mut self, unit: UnitId, batch_size: u32) {
        self.units.insert(unit, OfUnit { batch_size, ..OfUnit::default() });
    }

    pub fn note_listed(&mut self, unit: UnitId, total: u32, list: Mark, at: Micros) {
        let own = self.of(unit);
        own.progress.total = total;
        own.list = list;
        own.listed_at = at;
    }

    pub fn listing(&self, unit: UnitId) -> Option<Listing> {
        self.units.get(&unit).map(|own| own.listing)
    }

    pub fn set_listing(&mut self, unit: UnitId, listing: Listing) {
        self.of(unit).listing = listing;
    }

    /// Lets the batches of a whole list be opened.
    pub fn divide(&mut self, unit: UnitId, starts: Vec<u32>) {
        let own = self.of(unit);
        own.starts = starts;
        own.listing = Listing::Whole;
        self.offer(unit);
    }

    /// Adds items to a streamed unit. They start a new batch.
    pub fn append(&mut self, unit: UnitId, count: u32, at: Micros) {
        let own = self.of(unit);
        let first = own.progress.total;
        if !(first - own.starts.last().unwrap_or(&0)).is_multiple_of(own.batch_size) {
            own.starts.push(first);
        }
        if own.next == first {
            own.listed_at = at;
        }
        own.progress.total += count;
        self.offer(unit);
    }

    fn offer(&mut self, unit: UnitId) {
        let own = &self.units[&unit];
        if own.next < own.progress.total {
            self.unopened.insert(unit);
            self.to_fill.insert(unit);
        }
    }

    /// The units that may have too few batches ready.
    pub fn to_fill(&self) -> Vec<UnitId> {
        self.to_fill.iter().copied().collect()
    }

    pub fn note_filled(&mut self, unit: UnitId) {
        self.to_fill.remove(&unit);
    }

    /// Whether it has fewer batches ready than are `wanted`, and more to open.
    pub fn is_short(&self, unit: UnitId, wanted: u32) -> bool {
        self.unopened.contains(&unit) && self.units[&unit].ready_batches < wanted
    }

    /// How many batches would have to be opened to reach this item.
    pub fn batches_before(&self, unit: UnitId, item: u32) -> u32 {
        self.units.get(&unit).map_or(0, |own| item.saturating_sub(own.next) / own.batch_size)
    }

    /// The size of an item's batch before any halving.
    pub fn whole_batch_size(&self, unit: UnitId, item: u32) -> u32 {
        self.units[&unit].batch_of(item).items().len() as u32
    }

    pub fn note_dropped(&mut self, unit: UnitId) {
        self.of(unit).progress.dropped += 1;
    }

    /// Whether the task is one of the batches that have yet to be opened.
    pub fn is_unopened(&self, task: TaskId) -> bool {
        self.listing(task.unit) != Some(Listing::Undivided)
            && self.unopened_batch_of(task.unit, task.part.items().start) == Some(task)
    }

    pub fn unopened_batch_of(&self, unit: UnitId, item: u32) -> Option<TaskId> {
        let own = self.units.get(&unit).filter(|own| (own.next..own.progress.total).contains(&item))?;
        Some(TaskId::new(unit, own.batch_of(item)))
    }

    pub fn open_next(&mut self, unit: UnitId) -> TaskId {
        let own = self.of(unit);
        let part = own.batch_of(own.next);
        own.next = part.items().end;
        if own.next == own.progress.total {
            self.unopened.remove(&unit);
        }
        TaskId::new(unit, part)
    }

    /// No more of the unit's batches are wanted.
    pub fn close(&mut self, unit: UnitId) {
        self.unopened.remove(&unit);
    }

    /// Each unit that has batches to open, with their number.
    pub fn unopened(&self) -> impl Iterator<Item = (UnitId, usize)> {
        self.unopened.iter().map(|unit| {
            let own = &self.units[unit];
            (*unit, (own.progress.total - own.next).div_ceil(own.batch_size) as usize)
        })
    }

    pub fn count_change(&mut self, batch: TaskId, before: TaskState, after: TaskState) {
        let own = self.of(batch.unit);
        let items = batch.part.items().len() as i32;
        for (state, sign) in [(before, -1), (after, 1)] {
            let (count, change) = match state {
                TaskState::Ready(_) => (&mut own.ready_batches, sign),
                TaskState::Running(_) => (&mut own.progress.running, sign * items),
                TaskState::Completed => (&mut own.progress.completed, sign * items),
                TaskState::Failed => (&mut own.progress.failed, sign * items),
                TaskState::Blocked | TaskState::Cancelled => continue,
            };
            *count = count.wrapping_add_signed(change);
        }
        if matches!(before, TaskState::Ready(_))
            && !matches!(after, TaskState::Ready(_))
            && own.next < own.progress.total
        {
            self.to_fill.insert(batch.unit);
        }
    }

    pub fn note_start(&mut self, batch: TaskId, at: Micros) {
        let own = self.of(batch.unit);
        own.progress.started = Some(own.progress.started.map_or(at, |first| first.min(at)));
        own.last_started = Some(batch.part);
    }

    pub fn note_attempt_ended(&mut self, unit: UnitId) {
        self.of(unit).progress.attempts += 1;
    }

    pub fn note_completed(&mut self, batch: Task, result: Mark) {
        let own = self.of(batch.id.unit);
        own.results = own.results.and(result);
        own.last_completed = Some(batch.id.part);
        self.completed.insert(batch);
    }

    /// Whether the unit may halve another failed batch to find the items at fault.
    pub fn may_halve(&self, unit: UnitId, allowed_failures: u64) -> bool {
        let own = &self.units[&unit];
        let usual = if own.progress.completed == 0 { HALVINGS_WITHOUT_SUCCESS } else { HALVINGS };
        own.halvings < usual.saturating_add(allowed_failures.saturating_mul(HALVINGS_PER_ALLOWED_FAILURE))
    }

    pub fn note_halved(&mut self, unit: UnitId) {
        self.of(unit).halvings += 1;
    }

    /// The results within its own unit that a batch or a join is built on.
    pub fn inputs(&self, task: TaskId) -> Mark {
        match task.part {
            Part::Batch { .. } => self.units[&task.unit].list,
            Part::Join => self.units.get(&task.unit).map_or_else(Mark::default, |own| own.list.and(own.results)),
            Part::Whole | Part::List | Part::Judge | Part::Finish => Mark::default(),
        }
    }

    pub fn progress(&self, unit: UnitId) -> Option<&ItemProgress> {
        self.units.get(&unit).map(|own| &own.progress)
    }

    pub fn iter(&self) -> impl Iterator<Item = (UnitId, &ItemProgress)> {
        self.units.iter().map(|(unit, own)| (*unit, &own.progress))
    }

    pub fn listed_at(&self, unit: UnitId) -> Micros {
        self.units[&unit].listed_at
    }

    pub fn last_started(&self, unit: UnitId) -> Option<Part> {
        self.units.get(&unit)?.last_started
    }

    pub fn last_completed(&self, unit: UnitId) -> Option<Part> {
        self.units.get(&unit)?.last_completed
    }

    pub fn completed(&self) -> &PackedBatches {
        &self.completed
    }

    pub fn completed_mut(&mut self) -> &mut PackedBatches {
        &mut self.completed
    }
}
