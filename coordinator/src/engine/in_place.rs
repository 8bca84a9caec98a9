//! Reuse around units that write in place. What they write is in no digest, so each time that one
//! runs counts as a change for all that comes after it.

use fanwave_core::{Part, RunId, TaskId, TaskState};
use fanwave_plan::{UnitId, names};

use super::Assigner;
use crate::product::Product;
use crate::store::{Change, Write};

impl Assigner<'_> {
    fn is_in_place(self, unit: UnitId) -> bool {
        !self.run.plan[unit].paths.is_empty()
    }

    /// Stands for each writing in place that a task comes after, however indirectly.
    pub(super) fn writes_before(self, task: TaskId) -> Vec<RunId> {
        let (run, data, unit) = (self.run, self.data, task.unit);
        let whole = |unit| data.product(run, TaskId { unit, part: Part::Whole });
        let mut products: Vec<&Product> =
            run.plan[unit].deps.iter().filter_map(|&dep| data.last_product(run, dep)).collect();
        products.extend(run.plan[unit].parent().and_then(whole));
        match task.part {
            Part::Join if self.is_in_place(unit) => {
                let completed = run.batches(unit).filter(|batch| batch.state == TaskState::Completed);
                products.extend(completed.filter_map(|batch| data.product(run, batch.id)));
            }
            Part::Finish => products.extend(run.children(unit).filter_map(|child| data.last_product(run, child))),
            Part::Judge => products.extend(data.last_product(run, unit).filter(|_| self.is_in_place(unit))),
            _ => {}
        }
        products.into_iter().filter_map(|product| product.written_in).collect()
    }

    /// See [`Product::written_in`].
    pub(super) fn written_in(self, task: TaskId) -> Option<RunId> {
        if self.is_in_place(task.unit) && !matches!(task.part, Part::List | Part::Judge) {
            return Some(self.run.id);
        }
        let before = self.writes_before(task);
        let ids: Vec<u8> = before.iter().flat_map(|run| run.0.to_le_bytes()).collect();
        let mixed =
            || RunId(u64::from_le_bytes(*blake3::hash(&ids).as_bytes().first_chunk().expect("a hash is longer")));
        (!before.is_empty()).then(mixed)
    }

    fn written_paths(self, unit: UnitId) -> impl Iterator<Item = String> {
        let plain = |path: &str| names::relative_path(path.trim_start_matches('/')).unwrap_or_else(|| path.into());
        self.run.plan[unit].paths.iter().map(move |path| format!("/{}", plain(path)))
    }

    /// What to store before a task starts.
    pub(super) fn writes_of(self, task: TaskId) -> impl Iterator<Item = Change> {
        let (unit, run) = (&self.run.plan[task.unit].id, self.run.id);
        self.written_paths(task.unit).map(move |path| Change::Wrote(path, Write { unit: unit.clone(), run }))
    }

    /// Whether what an earlier result of the task wrote in place can still be there: the last run that
    /// started the unit ended up with this result, and any unit that has written there since will be reused too.
    pub(super) fn is_latest(self, task: TaskId, product: &Product) -> bool {
        if !self.is_in_place(task.unit) || !task.part.runs_command() {
            return true;
        }
        let (plan, earlier) = (&self.run.plan, &self.data.earlier);
        let age_of = |run: RunId| earlier.chain.iter().position(|&known| known == run);
        let held_at = earlier.held_in_place.get(&product.key).copied();
        self.written_paths(task.unit).all(|path| {
            let Ok(writes) = self.blobs.library.writes(&path) else { return false };
            let newest_first: Vec<Write> = writes.into_iter().filter(|write| write.run != self.run.id).collect();
            let Some(own) = newest_first.iter().position(|write| write.unit == plan[task.unit].id) else {
                return newest_first.is_empty() && held_at == Some(0);
            };
            let last_run = newest_first[own].run;
            let is_held = product.written_in == Some(last_run)
                || held_at.zip(age_of(last_run)).is_some_and(|(held, last)| held <= last);
            let is_expected = |write: &Write| {
                age_of(write.run).is_some()
                    && plan.find(&write.unit).is_ok_and(|unit| earlier.settled_in_place.contains(&unit))
            };
            is_held && newest_first[..own].iter().all(is_expected)
        })
    }
}
