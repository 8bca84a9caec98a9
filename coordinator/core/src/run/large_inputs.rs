//! The large blobs that each unit reads and its environment, as far as they are known. They only help to
//! choose among equal workers.

use std::sync::Arc;

use fanwave_blobs::Digest;
use fanwave_plan::UnitId;
use foldhash::HashMap;

use super::Run;

/// Of a unit's sources, and of its outputs, this many stand for all.
pub const BLOBS_WEIGHED: usize = 64;
const DEPS_WEIGHED: usize = 16;

/// By unit. Units with the same sources share them.
pub type LargeSources = HashMap<UnitId, Arc<[Digest]>>;

#[derive(Clone, Default)]
pub(super) struct LargeInputs {
    sources: Arc<LargeSources>,
    outputs: HashMap<UnitId, Vec<Digest>>,
    recipes: Arc<HashMap<UnitId, u64>>,
}

impl Run {
    pub fn set_large_sources(&mut self, sources: LargeSources) {
        self.large_inputs.sources = Arc::new(sources);
    }

    pub fn set_recipes(&mut self, recipes: HashMap<UnitId, u64>) {
        self.large_inputs.recipes = Arc::new(recipes);
    }

    /// That of the unit's environment.
    pub(crate) fn recipe(&self, unit: UnitId) -> Option<u64> {
        self.large_inputs.recipes.get(&unit).copied()
    }

    pub(crate) fn note_large_outputs(&mut self, unit: UnitId, blobs: &[Digest]) {
        if !blobs.is_empty() && !self.plan.readers(unit).is_empty() {
            let known = self.large_inputs.outputs.entry(unit).or_default();
            known.extend(blobs.iter().take(BLOBS_WEIGHED - known.len()));
        }
    }

    pub(crate) fn large_sources(&self, unit: UnitId) -> &[Digest] {
        self.large_inputs.sources.get(&unit).map_or(&[], |blobs| blobs)
    }

    pub(crate) fn large_inputs(&self, unit: UnitId) -> impl Iterator<Item = Digest> {
        let deps = self.plan[unit].deps.iter().take(DEPS_WEIGHED);
        self.large_sources(unit)
            .iter()
            .chain(deps.filter_map(|dep| self.large_inputs.outputs.get(dep)).flatten())
            .copied()
    }
}
