//! How much of a run is done. Each unit's weight is fixed by its map, so listing a glob takes nothing back.

use std::ops::RangeInclusive;

use fanwave_plan::UnitId;

use super::{Counts, ItemProgress, Run, UnitState};

impl Run {
    /// From 0 to 1, for some waves whose units are counted in `counts`. A unit weighs as much as the items
    /// that its map counts for it.
    pub fn share_done(&self, waves: RangeInclusive<u32>, counts: Counts) -> f64 {
        let mut total = f64::from(counts.total());
        let mut done = f64::from(counts[UnitState::Completed]);
        for &unit in self.items.split_units().iter().filter(|&&unit| waves.contains(&self.plan[unit].wave)) {
            let counted = self.plan[unit].settings.item_count.map_or(1, |count| count as u32);
            let weight = f64::from(self.within_limit(counted).max(1));
            total += weight - 1.0;
            done += match self.unit_state(unit) {
                UnitState::Completed => weight - 1.0,
                _ => weight * self.share_of_items_done(unit),
            };
        }
        done / total.max(1.0)
    }

    /// Whether the run can no longer complete.
    pub fn is_bound_to_fail(&self) -> bool {
        let has_too_many =
            |(unit, items): (UnitId, &ItemProgress)| u64::from(items.failed) > self.plan[unit].settings.allow_failures;
        self.counts()[UnitState::Failed] > 0 || self.all_items().any(has_too_many)
    }

    /// The failures that the unit allows count as done.
    fn share_of_items_done(&self, unit: UnitId) -> f64 {
        let Some(items) = self.items(unit) else { return 0.0 };
        let settings = &self.plan[unit].settings;
        let done = u64::from(items.completed + items.dropped) + settings.allow_failures.min(items.failed.into());
        let to_come = if self.is_growing(unit) { self.estimates.tasks(unit).saturating_mul(settings.batch) } else { 0 };
        done as f64 / f64::from(items.total.max(to_come).max(1))
    }
}
