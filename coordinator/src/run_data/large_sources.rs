//! The largest blobs among each unit's sources, by which it is placed near them.

use std::cmp::Reverse;
use std::sync::Arc;

use fanwave_blobs::{Artifact, Digest, Source};
use fanwave_core::{BLOBS_WEIGHED, LargeSources};
use fanwave_plan::Plan;
use fanwave_proto::Sources;
use foldhash::HashMap;

fn largest(blobs: impl IntoIterator<Item = Digest>) -> Arc<[Digest]> {
    let mut large: Vec<Digest> = blobs.into_iter().filter(|blob| blob.is_large()).collect();
    large.sort_unstable_by_key(|&blob| (Reverse(blob.size), blob));
    large.dedup();
    large.into_iter().take(BLOBS_WEIGHED).collect()
}

pub(super) fn large_sources(plan: &Plan, sources: &Sources, store: &dyn Source) -> LargeSources {
    let mut of_artifacts: HashMap<Artifact, Arc<[Digest]>> = HashMap::default();
    let mut of_units = LargeSources::default();
    for id in plan.ids().filter(|&id| plan[id].graft.is_none()) {
        let artifacts = plan[id].sources().filter_map(|name| sources.files.get(&plan[id].source_key(name)));
        let mut lists = Vec::new();
        for &artifact in artifacts.filter(|artifact| artifact.is_folder() || artifact.digest().is_large()) {
            // The manifest of a private folder is not in the store.
            let list =
                of_artifacts.entry(artifact).or_insert_with(|| largest(artifact.blobs(store).unwrap_or_default()));
            lists.extend((!list.is_empty()).then(|| list.clone()));
        }
        match &lists[..] {
            [] => {}
            [only] => _ = of_units.insert(id, only.clone()),
            several => _ = of_units.insert(id, largest(several.iter().flat_map(|list| list.iter().copied()))),
        }
    }
    of_units
}
