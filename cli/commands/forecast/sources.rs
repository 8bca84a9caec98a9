//! The sizes of a map's sources, which a forecast counts the time to move.

use std::collections::HashMap;
use std::path::Path;

use fanwave_blobs::Digest;
use fanwave_core::{LargeSources, Links, Run};
use fanwave_plan::{Name, UnitId};

fn size_of(path: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(path).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    entries.filter_map(|entry| entry.metadata().ok()).map(|file| file.len()).sum()
}

/// Tells the run of its sources under `dir`. Their names stand in for their hashes, so no file is read.
pub fn weigh(run: &mut Run, dir: &Path, link_mbit: f64) -> Links {
    let plan = run.plan();
    let mut blobs: HashMap<&Name, Digest> = HashMap::new();
    let mut shared = LargeSources::default();
    let mut per_task: Vec<(UnitId, u64)> = Vec::new();
    for id in plan.ids().filter(|&id| !plan[id].runs_at_submitter()) {
        let (mut whole, mut divided) = (Vec::new(), 0);
        for name in plan[id].sources().filter(|name| !plan[id].takes_named_files_from(name)) {
            let blob = *blobs
                .entry(name)
                .or_insert_with(|| Digest { size: size_of(&dir.join(name)), ..Digest::of(name.as_bytes()) });
            if plan[id].glob_in(name).is_some() {
                divided += blob.size
            } else {
                whole.extend(blob.is_large().then_some(blob))
            }
        }
        shared.extend((!whole.is_empty()).then(|| (id, whole.into())));
        per_task.extend((divided > 0).then(|| (id, divided / u64::from(run.estimates().tasks(id).max(1)))));
    }
    run.set_large_sources(shared);
    Links::new(link_mbit * 1e6 / 8.0, per_task)
}
