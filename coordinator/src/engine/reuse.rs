//! When an earlier result may stand in for a task: same definition, same input digests.

use std::collections::{BTreeSet, VecDeque};
use std::io::BufWriter;

use bytes::Bytes;
use fanwave_blobs::{Artifact, Source};
use fanwave_core::{Effect, Ending, Event, Lab, Part, Record, Reuse, RunId, TaskId};
use fanwave_plan::{Tree, UnitId};
use fanwave_proto::{MARK_BYTES, v1};
use serde::Serialize;

use super::{Assigner, Engine};
use crate::convert;
use crate::store::{Change, Product, ReuseKey};

/// Store format 1 kept this much of a standard output that no unit read, and left out the middle of a longer one.
const ONCE_KEPT_BYTES: u64 = 16 << 20;

/// It is part of a key, so the numbers stay.
#[derive(PartialEq)]
enum StdoutUse {
    Logged = 0,
    Unread = 1,
    Read = 2,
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

    fn add_input(&mut self, input: v1::Input) {
        // The same commit may be packed in many ways, and is in the key by its id.
        if input.role() == v1::input::Role::Repository {
            return;
        }
        let content = input.content().ok().map(Artifact::content);
        self.add(&(input.role, &input.name, content, &input.within, input.slot, input.first, input.count));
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
        let mut key = KeyHasher::of(&(&unit.id, task.part, &unit.outputs, self.kept_results(task)));
        match task.part {
            Part::List => {
                key.add(&(&settings.items, self.inputs(task).map(|input| input.declared).collect::<Vec<_>>()))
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
        if let Some(brief) = self.brief(task) {
            key.add(&(brief.ask, brief.clauses, brief.r#type, brief.prompt, brief.note, brief.verify, brief.described));
            key.add(&(brief.item_count, &settings.model, &settings.tools_allowed, &settings.tools_denied));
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
                self.failed_items(task.unit).chain(self.of_worktree(task)).for_each(|input| key.add_input(input));
            }
            None => self.inputs(task).for_each(|input| key.add_input(input)),
        }
        self.writes_before(task).iter().for_each(|run| key.add(run));
        key.finish()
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
        let read = |unit: UnitId| self.blobs.bytes(self.listed(unit, 1)?.digest()).ok();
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
        let product = product.filter(|product| self.is_latest(task, product) && !self.may_be_cut(task, product))?;
        let kept = self.kept_results(task);
        let is_all_kept = self.is_private(task.unit) && self.data.earlier.sub_plans.contains_key(&key);
        let is_whole = is_all_kept
            || (0..)
                .zip(product.results.iter())
                .all(|(slot, &result)| kept.contains(&slot) || self.blobs.has_all(result));
        is_whole.then_some(product)
    }

    /// Such an output is the kept bytes and a short line in place of the rest.
    fn may_be_cut(self, task: TaskId, product: &Product) -> bool {
        let stdout = product.results.get(self.run.plan[task.unit].outputs.len()).map(|stdout| stdout.digest().size);
        self.use_of_stdout(task.unit) == StdoutUse::Unread
            && stdout.is_some_and(|size| size > ONCE_KEPT_BYTES && size < ONCE_KEPT_BYTES + 64)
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
            Record::Ended { placement, .. } => return self.offered.remove(&placement.attempt),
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
        let reuse = match &found {
            Some(product) => match assigner.data.earlier.sub_plans.get(&product.key) {
                Some(sub_plan) => Reuse::Decomposed(convert::yield_of(product), sub_plan.clone()),
                None => Reuse::Hit(convert::yield_of(product), product.family.as_deref().cloned()),
            },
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
