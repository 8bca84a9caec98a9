//! What the engine holds for a run beside the core's view of it: what it was sent with, and what its tasks left.

mod estimate;
mod large_sources;
mod loaded;
mod moves;
mod notes;
mod streams;

use std::sync::{Arc, Mutex};

use fanwave_blobs::{Artifact, Digest};
use fanwave_core::{Ending, FailureKind, Page, Part, Record, Run, TaskId};
use fanwave_plan::{Checkout, CriticalPath, UnitId};
use fanwave_proto::{Sources, v1};
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

pub use loaded::LoadedRun;

use crate::product::{Product, Products, Results, SubPlanResults};
use crate::reuse::{Earlier, StreamedFiles};
use crate::stored::{RunRow, Snapshot};

/// What a run was submitted with.
pub struct Sent {
    pub row: RunRow,
    pub sources: Sources,
    pub checkout: Option<Checkout>,
}

/// What follows from the journal, and so belongs in a snapshot.
#[derive(Default, Serialize, Deserialize)]
struct Recorded {
    products: Products,
    notes: notes::Notes,
    halved: Vec<TaskId>,
    #[serde(default)]
    moves: moves::Moves,
    /// The logs of whole tasks' attempts that a later one may replace, each with its attempt's number.
    #[serde(default)]
    logs: HashMap<TaskId, Vec<(u32, Digest)>>,
}

pub struct RunData {
    sent: Sent,
    planned: CriticalPath,
    earlier: Arc<Earlier>,
    recorded: Recorded,
    /// Results that tasks may be given, though they have not been recorded.
    produced: HashMap<TaskId, Arc<Results>>,
    streamed_files: Mutex<HashMap<UnitId, Arc<StreamedFiles>>>,
    lines_since_snapshot: usize,
}

impl RunData {
    /// Takes in an entry of the journal that `run` has applied, with what its attempt left.
    pub fn apply(&mut self, run: &Run, record: &Record, product: Option<Product>) {
        self.lines_since_snapshot += 1;
        let Recorded { products, notes, halved, moves, logs } = &mut self.recorded;
        notes.observe(run, &self.sent.row.submission, record, product.as_ref());
        if let (Record::Ended { task, placement, ending }, Some(product)) = (record, &product)
            && task.part == Part::Whole
            && (placement.model.is_some() || matches!(ending, Ending::Again(_)))
        {
            logs.entry(*task).or_default().extend(run.held_task(*task).map(|task| (task.attempts, product.log)));
        }
        match record {
            Record::Moved { unit, moves: more } => more.iter().for_each(|moved| moves.add(*unit, moved)),
            Record::Halved { task } => return halved.push(*task),
            Record::Ended { task, ending: Ending::Failed(failure), .. } if failure.kind == FailureKind::Judge => {
                products.reject(run.last_task(task.unit).id);
            }

            _ => {}
        }
        if let Some((task, product)) = record.task().zip(product) {
            products.set(task, product);
        }
    }

    /// A sub-plan is not looked at before it is recorded.
    pub fn set_produced(&mut self, task: TaskId, results: Option<Arc<Results>>) {
        self.produced.remove(&task);
        self.produced.extend(results.filter(|results| results.sub_plan().is_none()).map(|results| (task, results)));
    }

    pub fn log_of_attempt(&self, task: TaskId, number: u32) -> Option<Digest> {
        self.recorded.logs.get(&task)?.iter().find(|(own, _)| *own == number).map(|(_, log)| *log)
    }

    pub fn moves(&self) -> &moves::Moves {
        &self.recorded.moves
    }

    pub fn lines_since_snapshot(&self) -> usize {
        self.lines_since_snapshot
    }

    /// `task_pages` are those of `run` that have changed.
    pub fn snapshot(&mut self, run: &Run, task_pages: Vec<Page>) -> Snapshot {
        self.lines_since_snapshot = 0;
        let state = rmp_serde::to_vec_named(&(run, &self.recorded)).expect("a vector grows as needed");
        Snapshot { state, task_pages, product_pages: self.recorded.products.take_changed_pages() }
    }

    pub fn sent(&self) -> &Sent {
        &self.sent
    }

    pub fn submission(&self) -> &v1::Submission {
        &self.sent.row.submission
    }

    pub fn planned(&self) -> &CriticalPath {
        &self.planned
    }

    pub fn earlier(&self) -> &Arc<Earlier> {
        &self.earlier
    }

    /// For a run that has ended.
    pub fn take_earlier(&mut self) -> Arc<Earlier> {
        std::mem::take(&mut self.earlier)
    }

    pub fn halved(&self) -> &[TaskId] {
        &self.recorded.halved
    }

    /// The submitter's, the scheduler's and the units'. The summary of a run that has ended holds all three.
    pub fn notes(&self, run: &Run) -> Vec<String> {
        if let Some(summary) = &self.sent.row.summary {
            return summary.notes.clone();
        }
        let all = self
            .submission()
            .notes
            .iter()
            .chain(run.notes())
            .cloned()
            .chain(self.recorded.notes.lines(run))
            .chain(self.costs_of_the_rest(run));
        let mut seen = HashSet::default();
        all.filter(|note| seen.insert(note.clone())).collect()
    }

    pub fn products(&self) -> &Products {
        &self.recorded.products
    }

    /// Of any task but a batch.
    pub fn results(&self, task: TaskId) -> Option<&Results> {
        self.produced.get(&task).or_else(|| self.products().held(task)?.results.as_ref()).map(Arc::as_ref)
    }

    /// That of the task whose results are the unit's.
    pub fn last_product(&self, run: &Run, unit: UnitId) -> Option<&Product> {
        self.products().held(run.last_task(unit).id)
    }

    pub fn last_results(&self, run: &Run, unit: UnitId) -> Option<&Results> {
        self.results(run.last_task(unit).id)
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

    /// What a unit answered with, if that was a sub-plan.
    pub fn sub_plan(&self, unit: UnitId) -> Option<&SubPlanResults> {
        self.results(TaskId::new(unit, Part::Whole))?.sub_plan()
    }
}
