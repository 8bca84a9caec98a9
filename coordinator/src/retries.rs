//! A run has one retry at most. Two would each redo its unfinished units, the irreversible ones too.

use std::fs::File;

use anyhow::bail;
use fanwave_core::RunId;

use crate::actions::{self, ActionKind, Author};
use crate::stored::RunRow;
use crate::{Journal, Shared};

#[derive(Debug, thiserror::Error)]
#[error("run {earlier} has already been retried, as run {retry}")]
pub struct AlreadyRetried {
    earlier: RunId,
    retry: RunId,
}

/// Records that the new run retries an earlier one. Until the lock that this returns is dropped, no other retry of
/// that can be taken, so add the new run first.
pub fn claim(shared: &Shared, new: &RunRow) -> anyhow::Result<Option<File>> {
    let Some(earlier) = new.submission.retry_of.map(RunId) else { return Ok(None) };
    let claim_in = |journal: &Journal| {
        let lock = journal.lock_folder()?;
        let known = actions::retry(&journal.actions(earlier)?).filter(|&retry| retry != new.id());
        // A crash or `rm` may have left the record without its run.
        if let Some(retry) = known
            && with_journal_of(shared, retry, |journal| journal.run(retry))?.is_some()
        {
            bail!(AlreadyRetried { earlier, retry });
        }
        let author = Author::new(&new.submission.user, &new.ticket);
        journal.add_action(earlier, &author.did(ActionKind::Retried, Some(new.id().to_string()), new.submitted))?;
        Ok(Some(lock))
    };
    with_journal_of(shared, earlier, claim_in)
}

/// `None` for an embedded run that has no journal.
fn with_journal_of<T>(
    shared: &Shared,
    run: RunId,
    read: impl FnOnce(&Journal) -> anyhow::Result<Option<T>>,
) -> anyhow::Result<Option<T>> {
    if !shared.config.embedded {
        return read(&shared.journal);
    }
    shared.config.paths.journal_beside(run).map_or(Ok(None), |journal| read(&journal))
}
