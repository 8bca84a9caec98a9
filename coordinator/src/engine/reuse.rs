//! When an earlier result may stand in for a task: same definition, same input digests.

use std::collections::VecDeque;
use std::io::BufWriter;

use bytes::Bytes;
use fanwave_blobs::Source;
use fanwave_core::{Effect, Event, Part, Reuse, RunId, TaskId};
use fanwave_plan::{Tree, UnitId};
use fanwave_proto::{MARK_BYTES, v1};
use serde::Serialize;

use super::{Assigner, Engine};
use crate::convert;
use crate::store::{Product, ReuseKey};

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
        self.add(&(input.role, &input.name, input.content().ok(), &input.within, input.slot, input.first, input.count));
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
            Part::List => key.add(&settings.items),
            Part::Join | Part::Judge => {}
            Part::Finish => key.add(&(&settings.setup, &settings.check, &settings.env)),
            Part::Whole | Part::Batch { .. } => {
                key.add(&(&unit.run, &settings.setup, &settings.check, &settings.cleanup, &settings.env, &unit.paths));
                key.add(&(
                    &settings.machine,
                    &settings.needs.capabilities,
                    settings.needs.gpu.devices(),
                    self.stdout(task.unit) as i32,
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
        // What a dependency wrote in place is in no digest, so each time that it runs counts as a change.
        for &writer in unit.deps.iter().filter(|&&dep| !plan[dep].paths.is_empty()) {
            key.add(&self.data.product(self.run, self.run.last_task(writer).id).map(|product| product.written_in));
        }
        key.finish()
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

    fn earlier_result(self, task: TaskId) -> Option<Product> {
        let key = self.reuse_key(task);
        let cached = || self.blobs.library.cached(key).ok()?;
        let product =
            self.data.earlier.completed.get(&key).cloned().or_else(|| self.is_cached(task).then(cached)?)?;
        let kept = self.kept_results(task);
        let is_all_kept = self.is_private(task.unit) && self.data.earlier.sub_plans.contains_key(&key);
        let is_whole = is_all_kept
            || (0..).zip(&product.results).all(|(slot, &result)| kept.contains(&slot) || self.blobs.has_all(result));
        is_whole.then_some(product)
    }
}

impl Engine {
    /// Answers the core. Its record of the answer goes to the back of `effects`.
    pub(super) fn look_up(&mut self, run: RunId, task: TaskId, effects: &mut VecDeque<Effect>) {
        let Some(assigner) = self.assigner(run) else { return };
        let found = assigner.earlier_result(task);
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
