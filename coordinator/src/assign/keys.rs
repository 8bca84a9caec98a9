//! What goes into a task's reuse key, and what the engine asks and tells the cache.

use std::collections::BTreeSet;

use fanwave_blobs::Digest;
use fanwave_core::{Lab, Part, TaskId, Undivided};
use fanwave_plan::{Items, Tree, UnitId};

use super::{Assigner, tells_repeats_apart};
use crate::input::Input;
use crate::product::{Product, Results};
use crate::reuse::{CacheEntry, CacheScope, Dividing, ItemMarks, KeyRecipe, Lookup, ToDivide};

/// It is part of a key, so the numbers stay.
#[derive(PartialEq)]
enum StdoutUse {
    Logged = 0,
    Unread = 1,
    Read = 2,
}

impl Assigner<'_> {
    /// Leaves out what cannot change a result, such as `minutes`, `ram_gb` and `retries`, so that
    /// raising one of them in an edited map redoes nothing that has completed.
    pub fn reuse_key(self, task: TaskId) -> KeyRecipe {
        self.key(task, self.is_known_by_value(task))
    }

    /// A private unit's marks stay with its submitter.
    fn marks(self, unit: UnitId) -> Option<Digest> {
        self.listed(unit).and_then(Results::marks).filter(|_| !self.is_private(unit))
    }

    fn is_known_by_value(self, task: TaskId) -> bool {
        let plan = self.run.plan();
        let has_marks = || self.marks(task.unit).is_some() || plan.stream_of(task.unit).is_some();
        matches!(task.part, Part::Batch { .. }) && plan[task.unit].settings.reuses_by_value && has_marks()
    }

    fn key(self, task: TaskId, by_value: bool) -> KeyRecipe {
        let plan = self.run.plan();
        let (unit, settings) = (&plan[task.unit], &plan[task.unit].settings);
        let mut key = KeyRecipe::default();
        key.add(&(&unit.id, (!by_value).then_some(task.part), &unit.outputs, self.private_numbers(task)));
        let has_rows = settings.items.as_ref().is_some_and(Items::has_rows);
        if settings.warm || has_rows {
            key.add(&(settings.warm, has_rows));
        }
        if let Some(limit) =
            self.run.options().limit.filter(|_| unit.lists_items() && matches!(task.part, Part::Whole | Part::Join))
        {
            key.add(&limit);
        }
        match task.part {
            Part::List => {
                let is_declared = |input| matches!(input, Input::Staged(file) if file.is_declared);
                key.add(&(&settings.items, self.inputs(task).map(is_declared).collect::<Vec<_>>()));
                if has_rows || tells_repeats_apart(unit) {
                    key.add(&(unit.named_fields(), tells_repeats_apart(unit)));
                }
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
        let own_environment = self.uses_environment(task).then_some(task.unit);
        for recipe in
            own_environment.into_iter().chain(self.checked_writers(task.unit)).filter_map(|unit| self.recipe(unit))
        {
            key.add(&recipe);
        }
        if unit.is_reviewer() {
            key.add(&settings.reviews);
        }
        if self.run.needs_model(task) && !unit.is_merge() {
            let told = self.statement(task);
            key.add(&(told.ask, told.clauses, told.unit_type, told.prompt, told.note, told.verify, told.described));
            // A model is told the count only if its items are nothing but numbers up to that.
            let item_count = if by_value && !settings.minutes_cover_all { 0 } else { told.item_count };
            key.add(&(item_count, &settings.model, &settings.tools_allowed, &settings.tools_denied));
        }
        if !settings.schemas.is_empty() {
            key.add(&settings.schemas);
        }
        if task.part == Part::Whole && unit.lists_items() {
            key.add(&(&settings.items, settings.batch));
        }
        if let Some((tree, checkout)) = unit.tree.as_deref().zip(self.data.sent().checkout.as_ref()) {
            key.add(&(&checkout.base, if let Tree::Writes(paths) = tree { &paths[..] } else { &[] }));
            plan.merged_by(task.unit).for_each(|writer| key.add(&plan[writer].commands()));
            if !plan.tree_rules.is_empty() {
                key.add(&(&plan.tree_rules, &checkout.copied));
            }
        }
        self.add_inputs(task, by_value, &mut key);
        key
    }

    fn add_inputs(self, task: TaskId, by_value: bool, key: &mut KeyRecipe) {
        let batches = || self.data.products().completed_batches(task.unit);
        if let (Part::Batch { .. }, Some(marks)) = (task.part, self.marks(task.unit)) {
            if by_value {
                key.set_items(ItemMarks::Listed { marks, items: task.part.items() });
            } else {
                key.add_marks(marks, task.part.items());
            }
            self.failed_items(task.unit).chain(self.worktree_inputs(task)).for_each(|input| key.add_input(&input));
        } else {
            if task.part == Part::Join {
                key.add_batch_results(batches());
            }
            self.other_inputs(task).for_each(|input| key.add_input(&input));
        }
        match (task.part, self.data.streamed_files(self.run, task.unit)) {
            (Part::Batch { .. }, Some(files)) => key.set_items(ItemMarks::Streamed {
                files,
                arrived: self.data.arrived(self.run, task.unit, task.part.items()).collect(),
            }),
            (Part::Join, Some(_)) => key.add_arrived(self.data.all_arrived(self.run, task.unit)),
            _ => {}
        }
        self.writes_before(task).iter().for_each(|run| key.add(run));
        if task.part == Part::Join && self.is_in_place(task.unit) {
            key.add_batch_writes(batches());
        }
    }

    /// The results that stay with the submitter, as a key writes them: each by its number in [`Results::artifacts`].
    fn private_numbers(self, task: TaskId) -> Vec<u32> {
        let Some(private) = self.private(task) else { return Vec::new() };
        if private.items {
            return vec![0, 1];
        }
        let unit = &self.run.plan()[task.unit];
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
        let unit = &self.run.plan()[id];
        let is_read = unit.settings.items.is_some() || unit.graft.is_some() || !self.run.plan().readers(id).is_empty();
        match unit.keeps_stdout() {
            false => StdoutUse::Logged,
            true if is_read && unit.outputs.is_empty() => StdoutUse::Read,
            true => StdoutUse::Unread,
        }
    }

    fn cpus(self, unit: UnitId) -> u64 {
        self.run.needs_without_runner(unit).resources.millicores.div_ceil(1000)
    }

    /// The surroundings in which a cached task could be run now. None are recorded for a task that runs
    /// no command, nor in store format 1, where on a lab they were a worker's few basic variables.
    fn possible_surroundings(self, task: TaskId, lab: &Lab) -> BTreeSet<u64> {
        let specs = lab.iter().map(|(_, worker)| worker.spec()).chain(lab.offers());
        let able = specs.filter(|spec| task.part.runs_command() && self.run.could_run_on(task.unit, spec));
        able.map(|spec| spec.surroundings).chain((!task.part.runs_command() || !self.embedded).then_some(0)).collect()
    }

    pub fn is_cached(self, task: TaskId) -> bool {
        self.run.plan()[task.unit].settings.cache && !self.is_private(task.unit)
    }

    pub fn lookup(self, task: TaskId, lab: &Lab) -> Lookup {
        let scope = || CacheScope { surroundings: self.possible_surroundings(task, lab), cpus: self.cpus(task.unit) };
        let settings = &self.run.plan()[task.unit].settings;
        let is_of_an_earlier_format = !settings.warm && settings.items.as_ref().is_some_and(Items::always_has_index);
        Lookup {
            run: self.run.id(),
            task,
            unit: self.run.plan()[task.unit].clone(),
            key: self.reuse_key(task),
            former_key: (is_of_an_earlier_format && self.is_known_by_value(task)).then(|| self.key(task, false)),
            earlier: self.data.earlier().clone(),
            cache: self.is_cached(task).then(scope),
            builds: self.possible_builds(task, lab),
            private: self.private(task),
            written_paths: self.written_paths(task.unit).filter(|_| task.part.runs_command()).collect(),
            has_unread_stdout: self.use_of_stdout(task.unit) == StdoutUse::Unread,
        }
    }

    pub fn dividing(self, unit: UnitId, items: Undivided, lab: &Lab) -> Option<Dividing> {
        let batch_size = self.run.plan()[unit].settings.batch;
        let items = match items {
            Undivided::List(count) => ToDivide::List { marks: self.marks(unit), count, batch_size },
            Undivided::Stream(backlog) => {
                let stream = self.run.plan().stream_of(unit)?;
                let folders = backlog
                    .batches()
                    .filter_map(|batch| Some((batch, self.data.streamed_folder(stream, batch)?)))
                    .collect();
                ToDivide::Stream { backlog, folders, files: self.data.streamed_files(self.run, unit)? }
            }
        };
        let any = TaskId::new(unit, Part::Batch { first: 0, count: 0 });
        let looks_back = batch_size > 1 && self.run.may_reuse(any) && self.is_known_by_value(any);
        Some(Dividing { run: self.run.id(), unit, items, lookup: looks_back.then(|| self.lookup(any, lab)) })
    }

    /// The entries that a task adds to the cache by completing with this product.
    pub fn cache_entries(self, task: TaskId, product: &Product) -> Vec<CacheEntry> {
        let unit = task.unit;
        let mut entries = Vec::new();
        if !self.is_cached(task)
            || self.has_unpinned_children(unit)
            || self.run.plan().reviewer_of(unit).is_some()
            || (task.part == Part::Whole && !self.run.is_last(task))
        {
            return entries;
        }
        // A result that goes to a judge is worth keeping only once that has passed it.
        if task.part == Part::Judge {
            let judged = self.data.last_product(self.run, unit);
            entries.extend(judged.map(|judged| self.cache_entry(self.run.last_task(unit).id, judged)));
        }
        if task.part == Part::Judge || !self.run.goes_to_judge(unit) {
            entries.push(self.cache_entry(task, product));
        }
        entries
    }

    /// A unit with a sub-plan is cached as if its whole task had made the result.
    fn cache_entry(self, mut task: TaskId, product: &Product) -> CacheEntry {
        let mut product = product.clone();
        if task.part == Part::Finish {
            task.part = Part::Whole;
            product.surroundings = self.data.products().held(task).map_or(0, |whole| whole.surroundings);
        }
        CacheEntry { key: self.reuse_key(task), cpus: self.cpus(task.unit), product }
    }
}
