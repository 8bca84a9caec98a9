//! What the runs before a retry have to offer it.

use std::sync::Arc;

use fanwave_blobs::Source;
use fanwave_core::{Ending, FailureKind, Part, Record, RunId};
use fanwave_plan::UnitId;
use fanwave_proto::{digest, v1};
use foldhash::HashMap;

use crate::Shared;
use crate::engine::Earlier;
use crate::store::{Journal, Line, read_sources};

/// How many runs of a chain have their results read, and how many are known to belong to it.
const RETRIES_READ: usize = 10;
const RETRIES_FOLLOWED: usize = 100;

/// What the run that this one retries has completed, and so on back through its own earlier runs,
/// as one that ended early may not have taken over all that they offered.
pub fn earlier(shared: &Shared, submission: &v1::Submission) -> anyhow::Result<Earlier> {
    let (mut earlier, mut next, mut offers) = (Earlier::default(), submission.retry_of.map(RunId), true);
    while let Some(id) = next.filter(|_| earlier.chain.len() < RETRIES_FOLLOWED) {
        let journal = if shared.config.embedded {
            shared.config.paths.journal_beside(id).map(Arc::new)
        } else {
            Some(shared.journal.clone())
        };
        let Some(journal) = journal else { break };
        if offers && earlier.chain.len() < RETRIES_READ {
            read_results(&journal, id, &mut earlier)?;
        }
        earlier.chain.push(id);
        let Some(row) = journal.run(id)? else { break };
        if earlier.chain.len() == 1
            && !earlier.settled_in_place.is_empty()
            && !is_unchanged(shared, &row.submission, submission)
        {
            earlier.settled_in_place.clear();
        }
        // What a run was told to redo must not come back from the one before it.
        offers &= row.submission.redo.is_empty();
        next = row.submission.retry_of.map(RunId);
    }
    Ok(earlier)
}

/// The same sources may be stored in two formats, so their digests alone do not settle it.
fn is_unchanged(shared: &Shared, before: &v1::Submission, now: &v1::Submission) -> bool {
    let sources = |table: &[u8]| read_sources(&shared.blobs.bytes(digest::decode(table).ok()?).ok()?).ok();
    let has_same_sources = || sources(&before.sources).is_some_and(|before| Some(before) == sources(&now.sources));
    before.map == now.map && now.redo.is_empty() && (before.sources == now.sources || has_same_sources())
}

fn read_results(journal: &Journal, run: RunId, earlier: &mut Earlier) -> anyhow::Result<()> {
    let (mut to_judge, mut sub_plan) = (HashMap::<UnitId, Vec<_>>::default(), None);
    journal.replay(run, |Line(entry, product)| {
        match (entry.record, product) {
            (Record::Halved { .. }, Some(product)) => _ = earlier.halved.insert(product.key),
            (Record::Decomposed { sub_plan: next, .. }, _) => sub_plan = Some(next),
            (Record::ToJudge { unit }, _) => _ = to_judge.insert(unit, Vec::new()),
            // What a judge has turned down is made again.
            (Record::Ended { task, ending: Ending::Failed(failure), .. }, _) if failure.kind == FailureKind::Judge => {
                to_judge.remove(&task.unit).into_iter().flatten().for_each(|key| _ = earlier.completed.remove(&key));
            }
            (record, Some(product)) => {
                if let Some(keys) = record.task().and_then(|task| to_judge.get_mut(&task.unit)) {
                    keys.push(product.key);
                }
                if product.written_in.is_some() {
                    let last = record
                        .task()
                        .filter(|task| earlier.chain.is_empty() && matches!(task.part, Part::Whole | Part::Join));
                    earlier.settled_in_place.extend(last.map(|task| task.unit));
                    earlier.held_in_place.entry(product.key).or_insert(earlier.chain.len());
                }
                let product = product.with_sub_plan(sub_plan.take().as_deref());
                earlier.completed.entry(product.key).or_insert(product);
            }
            (_, None) => {}
        }
        Ok(())
    })
}
