//! When an earlier result may stand in for a task: same definition, same input digests.

use std::collections::{BTreeSet, VecDeque};
use std::io::BufWriter;

use bytes::Bytes;
use fanwave_blobs::{Artifact, Source};
use fanwave_core::{Effect, Ending, Event, Lab, Part, Record, Reuse, RunId, TaskId};
use fanwave_plan::{SubPlan, Tree, UnitId};
use fanwave_proto::MARK_BYTES;
use serde::Serialize;

use super::{Assigner, Engine, Input};
use crate::product::{Product, Results, ReuseKey};
use crate::store::Change;

/// Store format 1 kept this much of a standard output that no unit read, and left out the middle of a longer one.
const ONCE_KEPT_BYTES: u64 = 16 << 20;

/// It is part of a key, so the numbers stay.
#[derive(PartialEq)]
enum StdoutUse {
    Logged = 0,
    Unread = 1,
    Read = 2,
}

/// What an input is for. It is part of a key, so the numbers stay.
#[derive(Clone, Copy)]
enum InputUse {
    Staged = 0,
    Items = 1,
    FailedItems = 2,
    BatchResult = 3,
    Changes = 5,
    ToCheck = 6,
}

/// Keys are stored, so they are hashes of JSON, which does not change with the build.
struct KeyHasher(BufWriter<blake3::Hasher>);

impl KeyHasher {
    fn of(value: &impl Serialize) -> Self {
        let mut hasher = Self(BufWriter::with_capacity(512, blake3::Hasher::new()));
        hasher.add(value);
        hasher
    }

    fn add(&mut self, value: &impl Serialize) {
        serde_json::to_writer(&mut self.0, value).expect("hashing cannot fail");
    }

    /// Each artifact is written as its use, its name, its content and the part of it that is meant,
    /// and then for a batch its number among the batch's results, the first item and the count of items.
    fn add_input(&mut self, input: &Input) {
        let mut add = |usage: InputUse, name: &str, artifact: Artifact, within: &str| {
            self.add(&(usage as i32, name, artifact.content(), within, 0, 0, 0));
        };
        match input {
            Input::Staged(file) => add(InputUse::Staged, &file.name, file.artifact, &file.within),
            Input::ToCheck(file) => add(InputUse::ToCheck, &file.name, file.artifact, &file.within),
            Input::Items(list) => add(InputUse::Items, "", Artifact::bytes(*list), ""),
            Input::FailedItems(list) => add(InputUse::FailedItems, "", Artifact::bytes(*list), ""),
            Input::Changes { writer, bundle } => add(InputUse::Changes, writer, Artifact::bytes(*bundle), ""),
            Input::Batch { items, results } => {
                for (number, result) in results.artifacts().enumerate() {
                    self.add(&(
                        InputUse::BatchResult as i32,
                        "",
                        result.content(),
                        "",
                        number,
                        items.start,
                        items.len(),
                    ));
                }
            }
            Input::ForCheck { input, .. } => self.add_input(input),
            // The same commit may be packed in many ways, and is in the key by its id.
            Input::Repository(_) => {}
        }
    }

    fn finish(self) -> ReuseKey {
        let hash = self.0.into_inner().expect("hashing cannot fail").finalize();
        ReuseKey(*hash.as_bytes().first_chunk().expect("a hash is longer"))
    }
}

impl Assigner<'_> {
    /// Leaves out what cannot change a result, such as `minutes`, `ram_gb` and `retries`, so that
    /// raising one of them in an edited map redoes nothing that has completed.
    pub(super) fn reuse_key(self, task: TaskId) -> ReuseKey {
        let plan = &self.run.plan;
        let (unit, settings) = (&plan[task.unit], &plan[task.unit].settings);
        let mut key = KeyHasher::of(&(&unit.id, task.part, &unit.outputs, self.private_numbers(task)));
        match task.part {
            Part::List => {
                let is_declared = |input| matches!(input, Input::Staged(file) if file.is_declared);
                key.add(&(&settings.items, self.inputs(task).map(is_declared).collect::<Vec<_>>()));
            }
            Part::Join | Part::Judge => {}
            Part::Finish => key.add(&(&settings.setup, &settings.check, &settings.env)),
            Part::Whole | Part::Batch { .. } => {
                key.add(&(&unit.run, &settings.setup, &settings.check, &settings.cleanup, &settings.env, &unit.paths));
                key.add(&(
                    &settings.machine,
                    &settings.needs.capabilities,
                    settings.needs.gpu.devices(),
                    self.use_of_stdout(task.unit) as i32,
                ));
            }
        }
        if self.run.needs_model(task) {
            let told = self.statement(task);
            key.add(&(told.ask, told.clauses, told.unit_type, told.prompt, told.note, told.verify, told.described));
            key.add(&(told.item_count, &settings.model, &settings.tools_allowed, &settings.tools_denied));
        }
        if !settings.schemas.is_empty() {
            key.add(&settings.schemas);
        }
        if task.part == Part::Whole && unit.lists_items() {
            key.add(&(&settings.items, settings.batch));
        }
        if let Some((tree, checkout)) = unit.tree.as_deref().zip(self.data.checkout.as_ref()) {
            key.add(&(&checkout.base, if let Tree::Writes(paths) = tree { &paths[..] } else { &[] }));
            unit.deps.iter().filter(|_| unit.is_merge()).for_each(|&writer| key.add(&plan[writer].commands()));
        }
        let items = task.part.items();
        match self
            .marks(task)
            .get(items.start as usize * MARK_BYTES..items.end as usize * MARK_BYTES)
            .filter(|marks| !marks.is_empty())
        {
            Some(marks) => {
                key.add(&blake3::hash(marks).as_bytes());
                self.failed_items(task.unit).chain(self.worktree_inputs(task)).for_each(|input| key.add_input(&input));
            }
            None => self.inputs(task).for_each(|input| key.add_input(&input)),
        }
        self.writes_before(task).iter().for_each(|run| key.add(run));
        key.finish()
    }

    /// The results that stay with the submitter, as a key writes them: each by its number in [`Results::artifacts`].
    fn private_numbers(self, task: TaskId) -> Vec<u32> {
        let Some(private) = self.private(task) else { return Vec::new() };
        if private.items {
            return vec![0, 1];
        }
        let unit = &self.run.plan[task.unit];
        let declared = unit.outputs.len() as u32;
        let mut numbers = private.outputs;
        if private.stdout {
            numbers.push(declared);
        }
        if private.changes || private.failed_items {
            numbers.push(declared + u32::from(unit.keeps_stdout()));
        }
        numbers
    }

    fn use_of_stdout(self, id: UnitId) -> StdoutUse {
        let unit = &self.run.plan[id];
        let is_read = unit.settings.items.is_some() || unit.graft.is_some() || !self.run.plan.readers(id).is_empty();
        match unit.keeps_stdout() {
            false => StdoutUse::Logged,
            true if is_read && unit.outputs.is_empty() => StdoutUse::Read,
            true => StdoutUse::Unread,
        }
    }

    /// Where the cache has a result that was made in these surroundings.
    fn cache_key(self, unit: UnitId, key: ReuseKey, surroundings: u64) -> ReuseKey {
        let cpus = self.run.needs(unit).resources.millicores.div_ceil(1000);
        if surroundings == 0 { key } else { KeyHasher::of(&(key, surroundings, cpus)).finish() }
    }

    /// The surroundings in which a cached task could be run now. None are recorded for a task that runs
    /// no command, nor in store format 1, where on a lab they were a worker's few basic variables.
    fn possible_surroundings(self, task: TaskId, lab: &Lab) -> BTreeSet<u64> {
        let specs = lab.iter().map(|(_, worker)| worker.spec()).chain(lab.offers());
        let able = specs.filter(|spec| task.part.runs_command() && self.run.could_run_on(task.unit, spec));
        able.map(|spec| spec.surroundings).chain((!task.part.runs_command() || !self.embedded).then_some(0)).collect()
    }

    /// Names a batch by its place alone, as the item that made it fail may since have been mended.
    pub(super) fn halving_key(self, task: TaskId) -> ReuseKey {
        KeyHasher::of(&("halved", &self.run.plan[task.unit].id, task.part)).finish()
    }

    pub(super) fn is_cached(self, task: TaskId) -> bool {
        self.run.plan[task.unit].settings.cache && !self.is_private(task.unit)
    }

    fn marks(self, task: TaskId) -> Bytes {
        let read = |unit: UnitId| self.blobs.bytes(self.listed(unit)?.marks()?).ok();
        match task.part {
            Part::Batch { .. } => self
                .data
                .marks
                .borrow_mut()
                .entry(task.unit)
                .or_insert_with(|| read(task.unit).unwrap_or_default().into())
                .clone(),
            _ => Bytes::new(),
        }
    }

    fn earlier_result(self, task: TaskId, lab: &Lab) -> Option<Product> {
        let key = self.reuse_key(task);
        let mut product = self.data.earlier.completed.get(&key).cloned();
        if self.is_cached(task) {
            let possible = self.possible_surroundings(task, lab);
            let cached =
                |&surroundings: &u64| self.blobs.library.cached(self.cache_key(task.unit, key, surroundings)).ok()?;
            product = product
                .filter(|product| possible.contains(&product.surroundings))
                .or_else(|| possible.iter().rev().find_map(cached));
        }
        let product = product?.resolve(&self.run.plan[task.unit], task.part);
        let results = product.results.as_deref()?;
        if !self.is_latest(task, &product) || self.may_be_cut(task, results) {
            return None;
        }
        let sent = results.sent_artifacts(self.private(task).as_ref());
        sent.into_iter().all(|artifact| self.blobs.has_all(artifact)).then_some(product)
    }

    /// Such an output is the kept bytes and a short line in place of the rest.
    fn may_be_cut(self, task: TaskId, results: &Results) -> bool {
        self.use_of_stdout(task.unit) == StdoutUse::Unread
            && results
                .stdout()
                .is_some_and(|stdout| stdout.size > ONCE_KEPT_BYTES && stdout.size < ONCE_KEPT_BYTES + 64)
    }

    /// The entries that a completed task adds to the cache.
    fn cache_entries(self, task: TaskId, product: &Product) -> Vec<Change> {
        if !self.is_cached(task) || (task.part == Part::Whole && !self.run.is_last(task)) {
            return Vec::new();
        }
        // A result that goes to a judge is worth keeping only once that has passed it.
        let judged = (task.part == Part::Judge).then(|| self.data.last_product(self.run, task.unit)).flatten();
        let is_final = task.part == Part::Judge || !self.run.goes_to_judge(task.unit);
        let mut kept: Vec<_> = judged.into_iter().chain(is_final.then_some(product)).cloned().collect();
        // A unit with a sub-plan is cached as if its whole task had made the result.
        if let Some(result) = kept.first_mut().filter(|_| self.run.sub_plan(task.unit).is_some()) {
            let whole = TaskId { part: Part::Whole, ..task };
            result.key = self.reuse_key(whole);
            result.surroundings = self.data.product(self.run, whole).map_or(0, |product| product.surroundings);
        }
        let entry = |kept: Product| Change::Cached(self.cache_key(task.unit, kept.key, kept.surroundings), kept);
        kept.into_iter().map(entry).collect()
    }
}

impl Engine {
    /// What a record's attempt left, with all that its reuse depends on.
    pub(super) fn product_of(&mut self, id: RunId, record: &Record) -> Option<Product> {
        let (task, product) = match record {
            Record::Started { task, .. } => {
                let writes: Vec<Change> = self.assigner(id)?.writes_of(*task).collect();
                self.changes.extend(writes);
                return None;
            }
            Record::Ended { task, placement, ending: Ending::Completed(_) } => {
                let (product, assigner, lab) =
                    (self.offered.remove(&placement.attempt)?, self.assigner(id)?, self.core.lab());
                let worker =
                    lab.id_of(&placement.worker).filter(|_| task.part.runs_command() && assigner.is_cached(*task));
                let surroundings = worker.map_or(0, |worker| lab[worker].spec().surroundings);
                let family = placement.model.as_ref().map(|model| Box::new(model.family.clone()));
                (*task, Product { written_in: assigner.written_in(*task), family, surroundings, ..product })
            }
            Record::Ended { placement, .. } => {
                return Some(Product { results: None, ..self.offered.remove(&placement.attempt)? });
            }
            Record::Reused { task, .. } => (*task, self.reusing.remove(&(id, *task))?),
            Record::Halved { task } => {
                return Some(Product { key: self.assigner(id)?.halving_key(*task), ..Product::default() });
            }
            _ => return None,
        };
        let assigner = self.assigner(id)?;
        let product = Product { key: assigner.reuse_key(task), ..product };
        let cached = assigner.cache_entries(task, &product);
        self.changes.extend(cached);
        Some(product)
    }

    /// Answers the core. Its record of the answer goes to the back of `effects`.
    pub(super) fn look_up(&mut self, run: RunId, task: TaskId, effects: &mut VecDeque<Effect>) {
        let Some(assigner) = self.assigner(run) else { return };
        let found = assigner.earlier_result(task, self.core.lab());
        let reuse = match found.as_ref().and_then(|product| Some((product.results.as_deref()?, &product.family))) {
            Some((results @ Results::SubPlan(sub_plan), _)) => {
                Reuse::Decomposed(results.to_yield(), Box::new(SubPlan::new(sub_plan.map.clone())))
            }
            Some((results, family)) => Reuse::Hit(results.to_yield(), family.as_deref().cloned()),
            None if assigner.data.earlier.halved.contains(&assigner.halving_key(task)) => Reuse::Halved,
            None => Reuse::Miss,
        };
        self.reusing.extend(found.map(|product| ((run, task), product)));
        self.core.handle(self.clock.now(), Event::LookedUp(run, task, reuse)).expect("an answer is never refused");
        let mut further = Vec::new();
        self.core.take_effects(&mut further);
        effects.extend(further);
    }
}
