//! Units with items: a list task, then the batches that it calls for, then a join.
//!
//! A batch that fails is halved and run again until the items at fault stand alone, so that one
//! bad item is named by its index and costs the unit no others.

use std::collections::BTreeMap;
use std::ops::Range;

use fanwave_plan::{Micros, UnitId};

use super::{Run, Slot, Task, TaskState};
use crate::{Failure, FailureKind, Part, TaskId};

/// Halving finds a few bad items. While nothing has succeeded the command itself is suspect.
const HALVINGS_WITHOUT_SUCCESS: u64 = 16;
const HALVINGS: u64 = 1000;
const HALVINGS_PER_ALLOWED_FAILURE: u64 = 17;

#[derive(Clone, Debug, Default)]
pub struct ItemProgress {
    /// Zero until the list task completes.
    pub total: u32,
    pub running: u32,
    pub completed: u32,
    pub failed: u32,
    /// Attempts of its batches that have ended.
    pub attempts: u32,
    /// When the first batch started.
    pub started: Option<Micros>,
    pub(super) list: Slot,
    /// The batches that have not been halved, by their first item.
    pub(super) batches: BTreeMap<u32, Slot>,
    latest: Option<Slot>,
    halvings: u64,
    list_mark: u64,
    batch_marks: u64,
}

impl ItemProgress {
    pub(super) fn count_change(&mut self, items: u32, before: TaskState, after: TaskState) {
        for (state, change) in [(before, items.wrapping_neg()), (after, items)] {
            let count = match state {
                TaskState::Running(_) => &mut self.running,
                TaskState::Completed => &mut self.completed,
                TaskState::Failed => &mut self.failed,
                _ => continue,
            };
            *count = count.wrapping_add(change);
        }
    }

    pub(super) fn note_start(&mut self, slot: Slot, at: Micros) {
        self.started = Some(self.started.map_or(at, |first| first.min(at)));
        self.latest = Some(slot);
    }

    pub(super) fn basis(&self, part: Part) -> u64 {
        match part {
            Part::Whole | Part::List | Part::Judge | Part::Finish => 0,
            Part::Batch { .. } => self.list_mark,
            Part::Join => self.list_mark.wrapping_add(self.batch_marks),
        }
    }
}

impl Run {
    pub fn items(&self, unit: UnitId) -> Option<&ItemProgress> {
        self.items.get(&unit)
    }

    pub fn all_items(&self) -> impl Iterator<Item = (UnitId, &ItemProgress)> {
        self.items.iter().map(|(unit, items)| (*unit, items))
    }

    /// A unit's batches in item order.
    pub fn batches(&self, unit: UnitId) -> impl Iterator<Item = &Task> {
        self.items
            .get(&unit)
            .into_iter()
            .flat_map(|items| items.batches.values())
            .map(|&slot| &self.tasks[slot as usize])
    }

    pub fn batch_of(&self, unit: UnitId, item: u32) -> Option<&Task> {
        let (_, &slot) = self.items.get(&unit)?.batches.range(..=item).next_back()?;
        Some(&self.tasks[slot as usize]).filter(|task| task.id.part.items().contains(&item))
    }

    pub fn failed_items(&self, unit: UnitId) -> impl Iterator<Item = Range<u32>> {
        self.failures_of(unit).map(|(task, _)| task.part.items()).filter(|items| !items.is_empty())
    }

    /// The task that says best where a unit ran: its whole task, or its latest batch.
    pub fn shown_task(&self, unit: UnitId) -> &Task {
        &self.tasks
            [self.items.get(&unit).and_then(|items| items.latest).unwrap_or_else(|| self.own_slot(unit)) as usize]
    }

    pub fn unit_started(&self, unit: UnitId) -> Option<Micros> {
        self.items.get(&unit).map_or_else(|| self.shown_task(unit).started(), |items| items.started)
    }

    pub fn unit_ready(&self, unit: UnitId) -> Micros {
        self.tasks[self.items.get(&unit).map_or_else(|| self.own_slot(unit), |items| items.list) as usize].ready_at
    }

    pub(crate) fn slots_of(&self, unit: UnitId) -> impl Iterator<Item = Slot> {
        let items = self.items.get(&unit).into_iter();
        items
            .flat_map(|items| [items.list].into_iter().chain(items.batches.values().copied()))
            .chain([self.last_slot(unit)])
            .chain(self.judged.get(&unit).and_then(|judging| judging.slot))
    }

    pub(super) fn append(&mut self, unit: UnitId, part: Part) -> Slot {
        self.tasks.push(Task::new(TaskId { unit, part }));
        (self.tasks.len() - 1) as Slot
    }

    fn progress_of(&mut self, unit: UnitId) -> &mut ItemProgress {
        self.items.get_mut(&unit).expect("the unit has been opened")
    }

    pub(super) fn add_list(&mut self, unit: UnitId) -> Slot {
        let list = self.append(unit, Part::List);
        self.items.insert(unit, ItemProgress { list, ..ItemProgress::default() });
        list
    }

    pub(super) fn add_batches(&mut self, unit: UnitId, total: u32, mark: u64, at: Micros) {
        let items = self.progress_of(unit);
        (items.total, items.list_mark) = (total, mark);
        let size = self.plan[unit].settings.batch;
        for first in (0..total).step_by(size as usize) {
            self.add_batch(unit, first, size.min(total - first), at);
        }
        self.estimates.count_items(unit, total.div_ceil(size));
        self.batch_ended(unit, 0, at);
    }

    fn add_batch(&mut self, unit: UnitId, first: u32, count: u32, at: Micros) {
        let slot = self.append(unit, Part::Batch { first, count });
        self.progress_of(unit).batches.insert(first, slot);
        self.make_ready(slot, at);
    }

    /// Whether the task's time says something about the unit's other tasks.
    pub(super) fn is_full_size(&self, task: TaskId) -> bool {
        let Part::Batch { count, .. } = task.part else { return true };
        count == self.plan[task.unit].settings.batch.min(self.items[&task.unit].total)
    }

    pub(crate) fn may_halve(&self, task: TaskId) -> bool {
        let Some(items) = self.items.get(&task.unit).filter(|_| task.part.items().len() > 1) else { return false };
        let allowed = self.plan[task.unit].settings.allow_failures.saturating_mul(HALVINGS_PER_ALLOWED_FAILURE);
        let budget = if items.completed == 0 { HALVINGS_WITHOUT_SUCCESS } else { HALVINGS };
        items.halvings < budget.saturating_add(allowed) && !self.starts_once(task)
    }

    pub(super) fn halve(&mut self, slot: Slot, at: Micros) {
        let TaskId { unit, part } = self.tasks[slot as usize].id;
        let Part::Batch { first, count } = part else { return };
        self.set_task(slot, TaskState::Halved);
        self.progress_of(unit).halvings += 1;
        self.add_batch(unit, first, count / 2, at);
        self.add_batch(unit, first + count / 2, count - count / 2, at);
    }

    pub(super) fn batch_ended(&mut self, unit: UnitId, mark: u64, at: Micros) {
        let items = self.progress_of(unit);
        items.batch_marks = items.batch_marks.wrapping_add(mark);
        let (failed, total, all_ended) =
            (u64::from(items.failed), items.total, items.completed + items.failed == items.total);
        let settings = &self.plan[unit].settings;
        let gives_up = settings.max_failures.is_some_and(|most| failed >= most);
        if gives_up || (all_ended && failed > settings.allow_failures) {
            let rest = if all_ended { "" } else { ", and max_failures stopped the rest" };
            let budget = self.stopped_by_budget(unit).map(|stop| format!("; {}", stop.message)).unwrap_or_default();
            let first = self.failures_of(unit).next().map(|(task, failure)| {
                format!("; {}[{}]: {}", self.plan[unit].id, task.part.items().start, failure.message)
            });
            let message = format!("{failed} of {total} items failed{rest}{budget}{}", first.unwrap_or_default());
            self.fail(self.last_slot(unit), Failure::new(FailureKind::Items, message), at);
            self.slots_of(unit).collect::<Vec<_>>().into_iter().for_each(|slot| self.withdraw(slot));
        } else if all_ended {
            self.make_ready(self.last_slot(unit), at);
        }
    }
}
