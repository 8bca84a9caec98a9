//! Dividing a unit's items into batches, which takes reading their marks and looking for earlier results.

use std::sync::Arc;

use fanwave_blobs::{Artifact, Digest};
use fanwave_core::{Backlog, Division, RunId, Window, batch_starts};
use fanwave_plan::UnitId;
use foldhash::HashMap;

use super::key::read_marks;
use super::{Lookup, ReuseStore, StreamedFiles};

pub enum ToDivide {
    /// A private unit's marks are not here.
    List { marks: Option<Digest>, count: u32, batch_size: u32 },
    /// With the folder that each of the backlog's batches made.
    Stream { backlog: Backlog, folders: HashMap<u32, Artifact>, files: Arc<StreamedFiles> },
}

pub struct Dividing {
    pub run: RunId,
    pub unit: UnitId,
    pub items: ToDivide,
    /// For any of the unit's batches. Absent if earlier results do not matter to how it is divided.
    pub lookup: Option<Lookup>,
}

impl Dividing {
    pub fn answer(&self, store: &impl ReuseStore) -> Division {
        let lookup = self.lookup.as_ref().and_then(|lookup| Some((lookup, lookup.key.stem(store)?)));
        let is_known =
            |window: Window| lookup.is_some_and(|(lookup, stem)| lookup.has_result(stem.with(window), store));
        match &self.items {
            &ToDivide::List { marks, count, batch_size } => {
                let marks = marks.and_then(|marks| read_marks(marks, 0..count, store)).unwrap_or_default();
                // A batch that was halved is found by its place, so it must not be cut where a half begins.
                let has_halves = lookup.is_some_and(|(lookup, _)| lookup.was_any_batch_halved());
                let may_match = |window: Window| !has_halves || window.item_count() == batch_size as usize;
                Division::Starts(batch_starts(&marks, batch_size, &|window| may_match(window) && is_known(window)))
            }
            ToDivide::Stream { backlog, folders, files } => {
                let marks_of = |batch| {
                    Ok(files.marks(*folders.get(&batch).ok_or("a result of its source is missing")?, store)?.to_vec())
                };
                Division::Arrived(backlog.divide(marks_of, lookup.map(|_| &is_known as &dyn Fn(Window) -> bool)))
            }
        }
    }
}
