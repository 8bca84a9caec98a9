//! Taking branches and outputs out of what a unit that did not complete has left.

use fanwave_blobs::Source;
use fanwave_proto::v1;
use fanwave_worker::OpenDraft;
use tempfile::{NamedTempFile, TempDir};

/// The draft lasts as long as the folder.
pub(super) fn open(output: &v1::Output, blobs: &dyn Source) -> anyhow::Result<(OpenDraft, TempDir)> {
    let folder = tempfile::tempdir()?;
    Ok((OpenDraft::unpack(output.content()?.digest(), blobs, folder.path().join("draft"))?, folder))
}

/// A branch's commits. `None` for the draft of a writer that changed nothing.
pub fn bundle_of(branch: &v1::Output, blobs: &dyn Source) -> anyhow::Result<Option<NamedTempFile>> {
    let mut bundle = NamedTempFile::new()?;
    if !branch.is_draft {
        super::copy_whole(branch, blobs, bundle.as_file_mut())?;
        return Ok(Some(bundle));
    }
    let (draft, _folder) = open(branch, blobs)?;
    let copied = draft.changes().map(|changes| std::fs::copy(changes, bundle.path())).transpose()?;
    Ok(copied.map(|_| bundle))
}
