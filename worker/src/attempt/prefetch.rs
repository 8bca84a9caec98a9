//! Fetching a task's inputs into the cache before the task has been placed.

use std::collections::BTreeSet;

use fanwave_blobs::Layout;
use fanwave_proto::v1::Priority;

use super::context::Attempt;
use super::inputs::Inputs;
use super::{items, parts};
use crate::task::{FailureKind, Incomplete, Job, failed_by};

/// The attempt is never started or reported. Whatever goes wrong here is left for the real one to find.
pub fn prefetch(attempt: &Attempt<'_>) -> Result<(), Incomplete> {
    // A whole task that lists its own items would need a folder for that.
    let Some(job) = Job::of(attempt.assignment()).filter(|job| job.procedure.items_in_turn.is_none()) else {
        return Ok(());
    };
    while !attempt.site().dialer().receiving().await_turn(Priority::Background) {
        if attempt.control().stop().is_some() {
            return Ok(());
        }
    }
    attempt.with_inputs(&attempt.list_inputs(|_| Ok(()))?, |inputs| fetch_files(attempt, job, inputs))
}

fn fetch_files(attempt: &Attempt<'_>, job: Job<'_>, inputs: Inputs<'_>) -> Result<(), Incomplete> {
    let not_fetched = failed_by(FailureKind::CouldNotStart);
    let stager = attempt.site().stager();
    let staged = inputs.staged().map_err(&not_fetched)?;
    let items = items::of_batch(job, inputs)?;
    let wanted = parts::wanted(job.procedure, inputs, &staged, &items).map_err(&not_fetched)?;
    let mut blobs = BTreeSet::new();
    let mut add =
        |layout: &Layout| blobs.extend(layout.files().map(|file| file.blob()).filter(|blob| !blob.is_small()));
    add(&wanted.own);
    for part in wanted.shared.iter().filter(|part| !stager.has_staged(part)) {
        add(&(part.layout)().map_err(&not_fetched)?);
    }
    // More would evict what the running tasks' successors need.
    if blobs.iter().map(|blob| blob.size).sum::<u64>() > stager.cache().shelf().limit_bytes() / 2 {
        return Ok(());
    }
    stager.cache().hold(blobs.into_iter(), attempt.supply(inputs), &mut |_| Ok(())).map_err(not_fetched)
}
