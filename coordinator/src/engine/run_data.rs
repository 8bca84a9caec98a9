//! What the shell holds for a run, beside the core's view of it.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use bytes::Bytes;
use fanwave_blobs::{Artifact, Digest};
use fanwave_core::{Record, Run, RunId, TaskId};
use fanwave_plan::{Checkout, CriticalPath, Micros, Plan, UnitId};
use fanwave_proto::Sources;
use foldhash::{HashMap, HashSet};
use tokio::sync::watch;

use super::notes::Notes;
use crate::product::{Product, Results, ReuseKey};
use crate::store::{RunRow, StoredProduct};

/// What an earlier run offers to its retry.
#[derive(Default)]
pub struct Earlier {
    pub completed: HashMap<ReuseKey, StoredProduct>,
    pub halved: HashSet<ReuseKey>,
    /// The run that is retried, then the one that it retried, and so on.
    pub chain: Vec<RunId>,
    /// For each result that was written in place, the first position in `chain` of a run that had it.
    pub held_in_place: HashMap<ReuseKey, usize>,
    /// If the retry changes nothing, the in-place units that completed, and so will not write again.
    pub settled_in_place: HashSet<fanwave_plan::UnitId>,
}

pub struct RunData {
    pub row: RunRow,
    pub sources: Sources,
    pub checkout: Option<Checkout>,
    pub planned: CriticalPath,
    pub earlier: Earlier,
    pub asked_at: Cell<Micros>,
    /// By the task's slot: what its latest attempt left.
    products: Vec<Option<Product>>,
    /// Each listed unit's item marks, once they have been read.
    pub(super) marks: RefCell<HashMap<UnitId, Bytes>>,
    notes: Notes,
    /// How many of the run's settled units are durably so.
    settled: usize,
    ended: watch::Sender<bool>,
}

impl RunData {
    pub fn new(row: RunRow, plan: Arc<Plan>, sources: Sources, checkout: Option<Checkout>, earlier: Earlier) -> Self {
        let (asked_at, marks, ended) = Default::default();
        let products = Vec::with_capacity(plan.units.len());
        Self {
            row,
            sources,
            checkout,
            planned: CriticalPath::of(&plan),
            earlier,
            asked_at,
            products,
            marks,
            notes: Notes::default(),
            settled: 0,
            ended,
        }
    }

    /// Takes in an entry of the journal, with what the attempt of the task at `slot` left.
    pub fn apply(&mut self, run: &Run, record: &Record, slot: Option<u32>, product: Option<Product>) {
        self.notes.observe(run, &self.row.submission, record, product.as_ref());
        slot.zip(product).into_iter().for_each(|(slot, product)| self.set_product(slot, product));
    }

    /// The submitter's, the scheduler's and the units'. Those of a run that has been loaded again hold all three.
    pub fn notes(&self, run: &Run) -> Vec<String> {
        let all = self.row.submission.notes.iter().chain(&run.notes).cloned().chain(self.notes.lines(run));
        let mut seen = HashSet::default();
        all.filter(|note| seen.insert(note.clone())).collect()
    }

    fn set_product(&mut self, slot: u32, product: Product) {
        if self.products.len() <= slot as usize {
            self.products.resize(slot as usize + 1, None);
        }
        self.products[slot as usize] = Some(product);
    }

    pub fn product(&self, run: &Run, task: TaskId) -> Option<&Product> {
        self.products.get(run.slot(task)? as usize)?.as_ref()
    }

    pub fn results(&self, run: &Run, task: TaskId) -> Option<&Arc<Results>> {
        self.product(run, task)?.results.as_ref()
    }

    /// Those of the task whose results are the unit's.
    pub fn last_results(&self, run: &Run, unit: UnitId) -> Option<&Results> {
        self.last_product(run, unit)?.results.as_deref()
    }

    /// One of a unit's outputs. The plan numbers its standard output after the declared ones.
    pub fn output(&self, run: &Run, unit: UnitId, index: usize) -> Option<Artifact> {
        let results = self.last_results(run, unit)?;
        results.outputs().get(index).copied().or_else(|| results.stdout().map(Artifact::bytes))
    }

    /// The bundle of a writer or a merge.
    pub fn changes(&self, run: &Run, unit: UnitId) -> Option<Digest> {
        self.last_results(run, unit)?.changes()
    }

    pub fn last_product(&self, run: &Run, unit: UnitId) -> Option<&Product> {
        self.products.get(run.last_slot(unit) as usize)?.as_ref()
    }

    pub(super) fn publish(&mut self, settled: usize, has_ended: bool) {
        self.settled = settled;
        if has_ended {
            self.ended.send_replace(true);
        }
    }

    pub fn durably_settled(&self) -> usize {
        self.settled
    }

    /// Whether its end is durable.
    pub fn has_ended(&self) -> bool {
        *self.ended.borrow()
    }

    pub fn ending(&self) -> watch::Receiver<bool> {
        self.ended.subscribe()
    }
}
