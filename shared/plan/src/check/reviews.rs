//! The rules for `reviews`, and the edges by which the other readers of reviewed work wait for its yes.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::Faults;
use crate::plan::implied_inputs;
use crate::{Unit, UnitId, Worktree};

pub(super) fn link(units: &mut [Unit], faults: &mut Faults<'_>) {
    let reviewers = find_reviewers(units, faults);
    if reviewers.is_empty() {
        return;
    }
    for id in (0..units.len() as u32).map(UnitId) {
        let unit = &units[id.index()];
        let mut awaited = BTreeSet::new();
        for (dep, &review) in unit.deps.iter().filter_map(|dep| Some((dep, reviewers.get(dep)?))) {
            if units[review.index()].deps.contains(&id) {
                let [before, after] = [dep, &id].map(|unit| &units[unit.index()].id);
                let message = format!(
                    "it needs {after}, which waits until {before} has passed this review; \
                     give {before} a review of its own, or make {after} its `check`"
                );
                faults.add(review, &units[review.index()].id, &["reviews", before], message);
            } else if review != id {
                awaited.insert(review);
            }
        }
        unit.deps.iter().for_each(|dep| _ = awaited.remove(dep));
        if !awaited.is_empty() {
            let inputs = unit.inputs.clone().unwrap_or_else(|| implied_inputs(units, &unit.deps).collect());
            let deps = unit.deps.iter().copied().chain(awaited).collect();
            (units[id.index()].inputs, units[id.index()].deps) = (Some(inputs), deps);
        }
    }
}

/// For each unit that is reviewed, its review.
fn find_reviewers(units: &[Unit], faults: &mut Faults<'_>) -> HashMap<UnitId, UnitId> {
    let mut reviewers = HashMap::default();
    for (review, id) in units.iter().zip((0..).map(UnitId)).filter(|(unit, _)| unit.is_reviewer()) {
        if review.run.is_some() || review.settings.items.is_some() {
            faults.add(id, &review.id, &["reviews"], "only a model unit with no items takes `reviews`");
        }
        if !review.paths.is_empty() || review.settings.worktree == Some(Worktree::Write) {
            faults.add(
                id,
                &review.id,
                &["reviews"],
                "a review changes nothing itself, so it is no writer and has no `paths`",
            );
        }
        for &dep in review.deps.iter().filter(|dep| review.reviews(&units[dep.index()])) {
            let work = &units[dep.index()];
            let fault = match reviewers.insert(dep, id) {
                Some(other) => format!("is reviewed by {} too, and a unit has one review", units[other.index()].id),
                None if work.settings.items.is_some() => "has items, so it cannot be reviewed".into(),
                None if work.settings.is_invalidator || work.is_reviewer() => {
                    "is a verdict itself, so it cannot be reviewed".into()
                }
                None => continue,
            };
            faults.add(id, &review.id, &["reviews", &work.id], format_args!("reviews: {} {fault}", work.id));
        }
    }
    reviewers
}
