//! Which units review which.

use super::{Plan, Unit, UnitId};

impl Unit {
    pub fn is_reviewer(&self) -> bool {
        !self.settings.reviews.is_empty()
    }

    pub(crate) fn reviews(&self, other: &Self) -> bool {
        self.settings.reviews.contains(&other.id)
    }

    /// Whether another attempt could act on a review's reasons.
    pub fn takes_feedback(&self) -> bool {
        self.is_model() && !self.starts_once()
    }
}

impl Plan {
    pub fn reviewed_by(&self, review: UnitId) -> impl Iterator<Item = UnitId> {
        let deps = if self[review].is_reviewer() { &self[review].deps[..] } else { &[] };
        deps.iter().copied().filter(move |&dep| self[review].reviews(&self[dep]))
    }

    pub fn reviewer_of(&self, unit: UnitId) -> Option<UnitId> {
        if self[unit].split {
            return None;
        }
        self.readers(unit).iter().copied().find(|&reader| self[reader].reviews(&self[unit]))
    }

    /// Whether it is a review, or is reviewed.
    pub fn has_review(&self, unit: UnitId) -> bool {
        self[unit].is_reviewer() || self.reviewer_of(unit).is_some()
    }

    /// Whether a review or a judge may have it done again after it has succeeded.
    pub fn may_be_sent_back(&self, id: UnitId) -> bool {
        let unit = &self[id];
        let is_judged = unit.settings.verify.is_some() && unit.settings.retries > 0 && !unit.split;
        unit.takes_feedback() && (is_judged || self.reviewer_of(id).is_some())
    }
}
