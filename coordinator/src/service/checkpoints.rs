//! Recording a task's checkpoint, and removing the one that it replaces.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use fanwave_blobs::{Digest, Store};
use fanwave_core::{AttemptId, Event, Refused, RunId};
use fanwave_proto::{digest, v1};
use tonic::Status;

use super::{Service, status, task_of};
use crate::engine::Engine;

pub async fn save(service: &Service, saved: v1::SavedCheckpoint) -> Result<(), Status> {
    let attempt = saved.attempt.unwrap_or_default();
    let archive = digest::decode(&saved.archive)?;
    let record = move |engine: &mut Engine| {
        let (run, task) = task_of(engine, attempt)?;
        let previous = engine.core().run(run).and_then(|run| run.checkpoint_of(task));
        let records = engine.obey(Event::Checkpointed(AttemptId(attempt.attempt), archive));
        Ok((run, previous, records.map_err(|Refused(why)| Status::failed_precondition(why))?))
    };
    let (run, previous, records) = service.ask(record).await?;
    service.0.writer.wait_for(records).await.map_err(status)?;
    // A long task saves hundreds, which would fill the disk before any `gc`.
    if let Some(replaced) = previous.filter(|previous| !previous.is_inherited && previous.archive != archive) {
        service.blocking(move |shared| Ok(remove(&shared.blobs.files, replaced.archive, run).ok())).await?;
    }
    Ok(())
}

/// Only the run's own archives end with its id, so no worker can have another blob removed.
fn remove(files: &Store, archive: Digest, run: RunId) -> io::Result<()> {
    let mut end = [0; 8];
    File::open(files.path(archive))?.read_exact_at(&mut end, archive.size.saturating_sub(8))?;
    if end == run.0.to_le_bytes() { files.remove(archive) } else { Ok(()) }
}
