//! What each task of a run left. The products of completed batches are packed.

use std::ops::Range;
use std::sync::Arc;

use fanwave_blobs::{Artifact, Content, Digest, Stamp, Stamps};
use fanwave_core::{Page, Pages, Part, RunId, TaskId};
use fanwave_plan::{Name, UnitId};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Details, Product, Results, ReuseKey};

/// How many of a unit's batches are remembered for having notes.
const NOTED_BATCHES: usize = 10;

#[derive(Default, Serialize, Deserialize)]
pub struct Products {
    /// By unit: that of its whole task or its join.
    own: Vec<Option<Product>>,
    /// Of lists, judges, the tasks that finish sub-plans, and batches that have not completed.
    others: HashMap<TaskId, Product>,
    noted_batches: HashMap<UnitId, Vec<TaskId>>,
    #[serde(skip)]
    batches: Pages<PackedProduct>,
}

impl Products {
    /// Replaces what an earlier attempt of the task left.
    pub fn set(&mut self, task: TaskId, product: Product) {
        match task.part {
            Part::Whole | Part::Join => {
                self.own.resize(self.own.len().max(task.unit.index() + 1), None);
                self.own[task.unit.index()] = Some(product);
            }
            Part::Batch { first, count } => {
                if !product.notes.is_empty() {
                    let noted = self.noted_batches.entry(task.unit).or_default();
                    if noted.len() < NOTED_BATCHES && !noted.contains(&task) {
                        noted.push(task);
                    }
                }
                if product.results.is_some() {
                    self.others.remove(&task);
                    self.batches.insert(task.unit, first, &PackedProduct::of(count, product));
                } else {
                    self.others.insert(task, product);
                }
            }
            Part::List | Part::Judge | Part::Finish => _ = self.others.insert(task, product),
        }
    }

    /// That of any task but a completed batch.
    pub fn held(&self, task: TaskId) -> Option<&Product> {
        match task.part {
            Part::Whole | Part::Join => self.own.get(task.unit.index())?.as_ref(),
            _ => self.others.get(&task),
        }
    }

    pub fn get(&self, task: TaskId) -> Option<Product> {
        self.held(task).cloned().or_else(|| {
            let Part::Batch { first, count } = task.part else { return None };
            self.batches.get(task.unit, first).filter(|packed| packed.count == count).map(PackedProduct::unpack)
        })
    }

    /// Of the completed batch that starts with this item.
    pub fn of_batch(&self, unit: UnitId, first: u32) -> Option<Product> {
        self.batches.get(unit, first).map(PackedProduct::unpack)
    }

    /// Keeps the log of a task whose results a judge has turned down.
    pub fn reject(&mut self, task: TaskId) {
        if let Some(product) = self.held(task).cloned() {
            self.set(task, Product { results: None, ..product });
        }
    }

    /// The first few that have notes.
    pub fn noted_batches(&self, unit: UnitId) -> &[TaskId] {
        self.noted_batches.get(&unit).map_or(&[], Vec::as_slice)
    }

    pub fn completed_batches(&self, unit: UnitId) -> BatchProducts {
        BatchProducts(self.batches.only(unit))
    }

    pub fn take_changed_pages(&mut self) -> Vec<Page> {
        self.batches.take_changed()
    }

    /// Makes a deserialized snapshot whole.
    pub fn resume(&mut self, pages: Vec<Page>) {
        self.batches.restore(pages);
        for product in self.own.iter_mut().flatten() {
            product.results = product.results.take().map(|results| Arc::unwrap_or_clone(results).shared());
        }
    }
}

/// The products of one unit's completed batches. It is cheap to make and borrows nothing, so that
/// reading through it can be left to another thread.
#[derive(Clone)]
pub struct BatchProducts(Pages<PackedProduct>);

impl BatchProducts {
    pub fn get(&self, unit: UnitId, first: u32) -> Option<Product> {
        self.0.get(unit, first).map(PackedProduct::unpack)
    }

    /// In item order, each with its batch's items.
    pub fn unpack(self) -> impl Iterator<Item = (Range<u32>, Product)> {
        self.0.into_records().map(|(first, packed)| (first..first + packed.count, packed.unpack()))
    }
}

/// An empty blob takes one byte, and so does all that few products have.
#[derive(Clone, Serialize, Deserialize)]
struct PackedProduct {
    count: u32,
    outputs: Vec<(Content, PackedStamps)>,
    stdout: Option<Digest>,
    log: PackedLog,
    rest: Option<Rest>,
}

#[derive(Clone, Serialize, Deserialize)]
enum PackedLog {
    Empty,
    Own(Digest),
    /// The command printed nothing but its standard output.
    AsStdout,
}

#[derive(Clone, Serialize, Deserialize)]
enum PackedStamps {
    None,
    OfFile(Stamp),
    OfFolder(Digest),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Rest {
    key: Option<[u8; 16]>,
    written_in: Option<RunId>,
    family: Option<Box<Name>>,
    surroundings: u64,
    notes: Box<[String]>,
    details: Option<Box<Details>>,
}

impl PackedProduct {
    fn of(count: u32, product: Product) -> Self {
        let Product { results, log, key, written_in, family, surroundings, notes, details } = product;
        let pack = |output: &Artifact| {
            let stamps = match output.stamps() {
                Stamps::None => PackedStamps::None,
                Stamps::OfFile(stamp) => PackedStamps::OfFile(stamp),
                Stamps::OfFolder(list) => PackedStamps::OfFolder(list),
            };
            (output.content(), stamps)
        };
        let rest = Rest { key: key.map(|key| key.0), written_in, family, surroundings, notes, details };
        let stdout = results.as_ref().and_then(|results| results.stdout()).filter(|stdout| stdout.size > 0);
        let log = match log {
            _ if log.size == 0 => PackedLog::Empty,
            _ if stdout == Some(log) => PackedLog::AsStdout,
            _ => PackedLog::Own(log),
        };
        Self {
            count,
            outputs: results.iter().flat_map(|results| results.outputs()).map(pack).collect(),
            stdout,
            log,
            rest: Some(rest).filter(|rest| *rest != Rest::default()),
        }
    }

    fn unpack(self) -> Product {
        let unpack = |(content, stamps)| {
            let stamps = match stamps {
                PackedStamps::None => Stamps::None,
                PackedStamps::OfFile(stamp) => Stamps::OfFile(stamp),
                PackedStamps::OfFolder(list) => Stamps::OfFolder(list),
            };
            Artifact::new(content, stamps)
        };
        let outputs = self.outputs.into_iter().map(unpack).collect();
        let stdout = self.stdout.unwrap_or_else(Digest::empty);
        let results = Results::Made { outputs, stdout: Some(stdout), changes: None };
        let Rest { key, written_in, family, surroundings, notes, details } = self.rest.unwrap_or_default();
        let log = match self.log {
            PackedLog::Empty => Digest::empty(),
            PackedLog::Own(log) => log,
            PackedLog::AsStdout => stdout,
        };
        Product {
            results: Some(results.shared()),
            log,
            key: key.map(ReuseKey),
            written_in,
            family,
            surroundings,
            notes,
            details,
        }
    }
}
