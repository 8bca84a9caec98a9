//! Reuse around units that write in place. What they write is in no digest, so each time that one
//! runs counts as a change for all that comes after it.

use fanwave_core::{Part, RunId, TaskId};
use fanwave_plan::{UnitId, names};

use super::Assigner;
use crate::product::Product;
use crate::reuse::Write;
use crate::stored::Change;

impl Assigner<'_> {
    pub(super) fn is_in_place(self, unit: UnitId) -> bool {
        !self.run.plan()[unit].paths.is_empty()
    }

    /// Stands for each writing in place that a task comes after, however indirectly, but for those of its own batches.
    pub(super) fn writes_before(self, task: TaskId) -> Vec<RunId> {
        let (run, data, unit) = (self.run, self.data, task.unit);
        let whole = |unit| data.products().held(TaskId::new(unit, Part::Whole));
        let mut products: Vec<&Product> =
            run.plan()[unit].deps.iter().filter_map(|&dep| data.last_product(run, dep)).collect();
        products.extend(run.plan()[unit].parent().and_then(whole));
        match task.part {
            Part::Finish => products.extend(run.children(unit).filter_map(|child| data.last_product(run, child))),
            Part::Judge => products.extend(data.last_product(run, unit).filter(|_| self.is_in_place(unit))),
            _ => {}
        }
        products.into_iter().filter_map(|product| product.written_in).collect()
    }

    /// See [`Product::written_in`].
    pub fn written_in(self, task: TaskId) -> Option<RunId> {
        if self.is_in_place(task.unit) && !matches!(task.part, Part::List | Part::Judge) {
            return Some(self.run.id());
        }
        let before = self.writes_before(task);
        let ids: Vec<u8> = before.iter().flat_map(|run| run.0.to_le_bytes()).collect();
        let mixed = || RunId(fanwave_blobs::short_hash(&ids));
        (!before.is_empty()).then(mixed)
    }

    pub(super) fn written_paths(self, unit: UnitId) -> impl Iterator<Item = String> {
        let plain = |path: &str| names::relative_path(path.trim_start_matches('/')).unwrap_or_else(|| path.into());
        self.run.plan()[unit].paths.iter().map(move |path| format!("/{}", plain(path)))
    }

    /// What to store before a task starts.
    pub fn writes_of(self, task: TaskId) -> impl Iterator<Item = Change> {
        let (unit, run) = (&self.run.plan()[task.unit].id, self.run.id());
        self.written_paths(task.unit).map(move |path| Change::Wrote(path, Write { unit: unit.clone(), run }))
    }
}
