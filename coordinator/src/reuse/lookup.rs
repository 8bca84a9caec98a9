//! Looking for a task's earlier result, among the runs that its run retries and in the cache.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use fanwave_blobs::{Artifact, Digest, paths};
use fanwave_core::{Part, Reuse, RunId, TaskId};
use fanwave_plan::{Name, Unit, UnitId};
use foldhash::{HashMap, HashSet};

use super::key::cache_key;
use super::{KeyRecipe, ReuseStore, Write};
use crate::product::{BatchProducts, Private, Product, Results, ReuseKey};

/// Store format 1 kept this much of a standard output that no unit read, and left out the middle of a longer one.
const ONCE_KEPT_BYTES: u64 = 16 << 20;

/// What the runs before a retry have to offer it. A nearer run's offer stands.
#[derive(Default)]
pub struct Earlier {
    /// The run that is retried, then the one that it retried, and so on.
    chain: Vec<RunId>,
    completed: HashMap<ReuseKey, Product>,
    /// The products of batches stay packed. Each is known by its place in `batches` and its first item.
    completed_batches: HashMap<ReuseKey, (u32, u32)>,
    batches: Vec<(UnitId, BatchProducts)>,
    /// A batch is named by its place alone, as the item that made it fail may since have been mended.
    halved: HashSet<(Name, Part)>,
    /// For each result that was written in place, the first position in `chain` of a run that had it.
    held_in_place: HashMap<ReuseKey, usize>,
    /// If the retry changes nothing, the in-place units that completed, and so will not write again.
    settled_in_place: HashSet<Name>,
    /// Of the tasks that did not complete.
    checkpoints: HashMap<ReuseKey, Digest>,
    /// The batches that the retry is told to do again.
    redone: HashSet<ReuseKey>,
}

impl Earlier {
    /// What is offered next is this run's.
    pub fn add_run(&mut self, run: RunId) {
        self.chain.push(run);
    }

    pub fn run_count(&self) -> usize {
        self.chain.len()
    }

    pub fn offer(&mut self, key: ReuseKey, product: Product) {
        self.note_held(key, &product);
        self.completed.entry(key).or_insert(product);
    }

    /// Offers each of a unit's batches that `key_of` has a key for.
    pub fn offer_batches(
        &mut self,
        unit: UnitId,
        batches: BatchProducts,
        key_of: impl Fn(Range<u32>, &Product) -> Option<ReuseKey>,
    ) {
        let place = self.batches.len() as u32;
        self.batches.push((unit, batches.clone()));
        for (items, product) in batches.unpack() {
            if let Some(key) = key_of(items.clone(), &product) {
                self.note_held(key, &product);
                self.completed_batches.entry(key).or_insert((place, items.start));
            }
        }
    }

    fn note_held(&mut self, key: ReuseKey, product: &Product) {
        if product.written_in.is_some() {
            self.held_in_place.entry(key).or_insert(self.chain.len() - 1);
        }
    }

    fn product(&self, key: ReuseKey) -> Option<Product> {
        let Some(&(place, first)) = self.completed_batches.get(&key) else { return self.completed.get(&key).cloned() };
        let (unit, batches) = &self.batches[place as usize];
        batches.get(*unit, first)
    }

    pub fn offer_checkpoint(&mut self, key: ReuseKey, archive: Digest) {
        self.checkpoints.entry(key).or_insert(archive);
    }

    pub fn note_redone(&mut self, key: ReuseKey) {
        self.redone.insert(key);
    }

    pub fn note_halved(&mut self, unit: Name, batch: Part) {
        self.halved.insert((unit, batch));
    }

    pub fn note_settled_in_place(&mut self, unit: Name) {
        self.settled_in_place.insert(unit);
    }

    fn age_of(&self, run: RunId) -> Option<usize> {
        self.chain.iter().position(|&known| known == run)
    }
}

/// Which of the cache's results a task may have.
pub struct CacheScope {
    /// Those in which it could be run now.
    pub surroundings: BTreeSet<u64>,
    pub cpus: u64,
}

/// A result for the cache.
pub struct CacheEntry {
    pub key: KeyRecipe,
    pub cpus: u64,
    pub product: Product,
}

impl CacheEntry {
    pub fn cache_key(&self, store: &impl ReuseStore) -> Option<ReuseKey> {
        Some(cache_key(self.key.finish(store)?, self.product.surroundings, self.cpus))
    }
}

/// The engine's question about one task.
pub struct Lookup {
    pub run: RunId,
    pub task: TaskId,
    pub unit: Unit,
    pub key: KeyRecipe,
    /// Store formats 1 and 2 know every batch by its position.
    pub former_key: Option<KeyRecipe>,
    pub earlier: Arc<Earlier>,
    /// Present for a unit with `cache`.
    pub cache: Option<CacheScope>,
    /// Present if the result must come from one of these builds of its environment.
    pub builds: Option<BTreeSet<u64>>,
    pub private: Option<Private>,
    /// The paths that the task writes in place.
    pub written_paths: Vec<String>,
    /// Its standard output is kept, and no unit reads it.
    pub has_unread_stdout: bool,
}

pub struct Answer {
    pub run: RunId,
    pub task: TaskId,
    pub reuse: Reuse,
    pub product: Option<Product>,
    /// Its large blobs that the store lacks.
    pub absent: Vec<Digest>,
}

impl Lookup {
    pub fn answer(self, store: &impl ReuseStore) -> Answer {
        let mut keys =
            [Some(&self.key), self.former_key.as_ref()].into_iter().flatten().filter_map(|key| key.finish(store));
        let key = keys.next().filter(|key| !self.earlier.redone.contains(key));
        let found = key.and_then(|key| [key].into_iter().chain(keys).find_map(|key| self.find(key, store)));
        let checkpoint = key.and_then(|key| self.earlier.checkpoints.get(&key).copied());
        let is_there =
            |&archive: &Digest| self.private.is_some() || store.absent(Artifact::bytes(archive)) == Some(Vec::new());
        let (product, absent) = found.unzip();
        let reuse = match product.as_ref().and_then(|product| Some((product.results.as_deref()?, &product.family))) {
            Some((results @ Results::SubPlan(sub_plan), _)) => {
                sub_plan.check().map_or(Reuse::Miss, |plan| Reuse::Decomposed(results.to_yield(), Box::new(plan)))
            }
            Some((results, family))
                if self.unit.is_model()
                    && let Some(archive) = checkpoint.filter(is_there) =>
            {
                Reuse::Revisable(results.to_yield(), family.as_deref().cloned(), archive)
            }
            Some((results, family)) => Reuse::Hit(results.to_yield(), family.as_deref().cloned()),
            None if let Some(archive) = checkpoint.filter(is_there) => Reuse::Unfinished(archive),
            None if self.earlier.halved.contains(&(self.unit.id, self.task.part)) => Reuse::Halved,
            None => Reuse::Miss,
        };
        Answer { run: self.run, task: self.task, reuse, product, absent: absent.unwrap_or_default() }
    }

    pub(super) fn was_any_batch_halved(&self) -> bool {
        self.earlier.halved.iter().any(|(unit, _)| *unit == self.unit.id)
    }

    pub(super) fn has_result(&self, key: ReuseKey, store: &impl ReuseStore) -> bool {
        self.stored(key, store).is_some()
    }

    fn stored(&self, key: ReuseKey, store: &impl ReuseStore) -> Option<Product> {
        let product = self.earlier.product(key);
        let Some(CacheScope { surroundings, cpus }) = &self.cache else {
            return product
                .filter(|product| self.builds.as_ref().is_none_or(|builds| builds.contains(&product.surroundings)));
        };
        let surroundings: Vec<u64> = match &self.builds {
            Some(builds) => surroundings.iter().flat_map(|own| builds.iter().map(move |build| own ^ build)).collect(),
            None => surroundings.iter().copied().collect(),
        };
        let cached = || surroundings.iter().rev().find_map(|&own| store.cached(cache_key(key, own, *cpus)));
        product
            .filter(|product| surroundings.contains(&product.surroundings))
            .or_else(|| Some(cached()?.resolve(&self.unit, self.task.part)))
    }

    /// A model's batch names its files after its position, which may have changed.
    fn renumbered(&self, mut product: Product, store: &impl ReuseStore) -> Option<Product> {
        let first = self.task.part.items().start;
        let Some(before) = product.numbered().filter(|&before| before != first) else { return Some(product) };
        let before = before.to_string();
        let Results::Made { outputs, .. } = Arc::make_mut(product.results.as_mut()?) else { return None };
        for output in outputs {
            let mut manifest = store.folder(*output)?;
            for entry in
                manifest.entries.iter_mut().filter(|entry| paths::without_extension(&entry.path) == before.as_bytes())
            {
                entry.path.splice(..before.len(), first.to_string().bytes());
            }
            manifest.entries.sort_by(|a, b| a.path.cmp(&b.path));
            *output = store.add_folder(&manifest)?;
        }
        product.set_numbered(first);
        Some(product)
    }

    fn find(&self, key: ReuseKey, store: &impl ReuseStore) -> Option<(Product, Vec<Digest>)> {
        let product = self.renumbered(self.stored(key, store)?, store)?;
        let results = product.results.as_deref().filter(|results| results.fits(&self.unit, self.task.part))?;
        let is_in_place = |path: &String| self.is_still_written(path, key, &product, store);
        if self.may_be_cut(results) || !self.written_paths.iter().all(is_in_place) {
            return None;
        }
        let sent = results.sent_artifacts(self.private.as_ref());
        let absent = sent.into_iter().map(|artifact| store.absent(artifact)).collect::<Option<Vec<_>>>()?.concat();
        Some((Product { key: None, ..product }, absent))
    }

    /// Such an output is the kept bytes and a short line in place of the rest.
    fn may_be_cut(&self, results: &Results) -> bool {
        let is_cut = |size: u64| size > ONCE_KEPT_BYTES && size < ONCE_KEPT_BYTES + 64;
        self.has_unread_stdout && results.stdout().is_some_and(|stdout| is_cut(stdout.size))
    }

    /// Whether what an earlier result wrote at `path` can still be there: the last run that started the
    /// unit ended up with this result, and any unit that has written there since will be reused too.
    fn is_still_written(&self, path: &str, key: ReuseKey, product: &Product, store: &impl ReuseStore) -> bool {
        let earlier = &self.earlier;
        let held_at = earlier.held_in_place.get(&key).copied();
        let Some(mut newest_first) = store.writes(path) else { return false };
        newest_first.retain(|write| write.run != self.run);
        let Some(own) = newest_first.iter().position(|write| write.unit == self.unit.id) else {
            return newest_first.is_empty() && held_at == Some(0);
        };
        let last_run = newest_first[own].run;
        let is_held = product.written_in == Some(last_run)
            || held_at.zip(earlier.age_of(last_run)).is_some_and(|(held, last)| held <= last);
        let is_expected =
            |write: &Write| earlier.age_of(write.run).is_some() && earlier.settled_in_place.contains(&write.unit);
        is_held && newest_first[..own].iter().all(is_expected)
    }
}
