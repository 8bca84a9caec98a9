//! What happens to single tasks between their start and their end: new items, cancelled ones, answers, checkpoints and progress.

use fanwave_blobs::Digest;
use fanwave_plan::{Items, UnitId};

use super::{Core, Refused};
use crate::{AttemptId, Checkpoint, Division, Part, Progress, Record, RunId, TaskId, TaskState, WorkerId};

/// Cancelling an item opens every batch before it.
const MOST_BATCHES_OPENED: u32 = 100_000;

impl Core {
    pub(super) fn divided(&mut self, id: RunId, unit: UnitId, division: Division) {
        let Some(run) = self.position(id) else { return };
        if !self.live[run].note_answered(unit) {
            return;
        }
        let total = self.live[run].items(unit).map_or(0, |items| u64::from(items.total));
        let record = match division {
            Division::Starts(starts) => Record::Cut { unit, starts },
            Division::Arrived(Ok(arrival)) if arrival.is_empty() => return,
            Division::Arrived(Ok(arrival)) => match Items::check_count(total + arrival.item_count()) {
                Ok(()) => Record::Arrived { unit, arrival },
                Err(why) => Record::StreamFailed { unit, why },
            },
            Division::Arrived(Err(why)) => Record::StreamFailed { unit, why },
        };
        self.record(run, self.now, record);
    }

    pub(super) fn cancel_item(&mut self, id: RunId, unit: UnitId, item: u32) -> Result<(), Refused> {
        let run = self.in_progress(id)?;
        self.take_back_presumed(run);
        let live = &mut self.live[run];
        let name = format!("{}[{item}]", live.plan()[unit].id);
        let Some(batch) = live.batch_of(unit, item).filter(|batch| batch.state.is_open() && live.wants(batch.id))
        else {
            return Err(Refused(format!("{name} has already ended")));
        };
        if live.batches_before(unit, item) > MOST_BATCHES_OPENED || !live.open_through(batch.id) {
            return Err(Refused(format!("{name} is too far from its turn; cancel it once that is nearer")));
        }
        match batch.state {
            TaskState::Running(_) if live.starts_once(batch.id) => {
                return Err(Refused(format!(
                    "{name} has started what cannot be undone; let it end, or cancel the run"
                )));
            }
            TaskState::Running(attempt) => {
                self.cancelled_items.insert((id, unit, item));
                self.stop(attempt);
            }
            _ => self.drop_item(run, unit, item),
        }
        Ok(())
    }

    /// The items of a running batch that were cancelled meanwhile.
    pub(super) fn take_cancelled_items(&mut self, run: RunId, batch: TaskId) -> Vec<u32> {
        let items = batch.part.items();
        let own = (run, batch.unit, items.start)..(run, batch.unit, items.end);
        self.cancelled_items.extract_if(own, |_| true).map(|(.., item)| item).collect()
    }

    /// Halves the item's batch until it stands alone, if that batch waits to start.
    pub(super) fn drop_item(&mut self, run: usize, unit: UnitId, item: u32) {
        while let Some(batch) =
            self.live[run].batch_of(unit, item).filter(|batch| matches!(batch.state, TaskState::Ready(_)))
        {
            let task = batch.id;
            let record = if task.part.items().len() > 1 { Record::Halved { task } } else { Record::Dropped { task } };
            self.record(run, self.now, record);
        }
    }

    pub(super) fn answer(&mut self, id: RunId, unit: UnitId, text: String) -> Result<(), Refused> {
        let run = self.in_progress(id)?;
        let task = TaskId::new(unit, Part::Whole);
        if self.live[run].question_of(task).is_none() {
            return Err(Refused(format!("{} waits for no answer", self.live[run].plan()[unit].id)));
        }
        self.record(run, self.now, Record::Answered { task, text });
        Ok(())
    }

    /// After a restart the task is looked up again, and may by then have a later checkpoint of its own.
    pub(super) fn inherit_checkpoint(&mut self, run: usize, task: TaskId, archive: Digest) {
        if self.live[run].checkpoint_of(task).is_none() {
            let checkpoint = Checkpoint { archive, is_inherited: true };
            self.record(run, self.now, Record::Checkpointed { task, checkpoint });
        }
    }

    pub(super) fn checkpointed(&mut self, id: AttemptId, archive: Digest) -> Result<(), Refused> {
        let attempt = self.running.get(id).ok_or_else(|| Refused("the attempt has ended".into()))?;
        let record =
            Record::Checkpointed { task: attempt.task, checkpoint: Checkpoint { archive, is_inherited: false } };
        self.record(self.in_progress(attempt.run)?, self.now, record);
        Ok(())
    }

    pub(super) fn progressed(&mut self, worker: WorkerId, id: AttemptId, progress: Progress) {
        let Some(attempt) = self.running.get_mut(id).filter(|attempt| attempt.worker == worker) else { return };
        let Some(run) = self.live.iter_mut().find(|run| run.id() == attempt.run) else { return };
        if attempt.is_building() && !progress.is_building {
            attempt.started = self.now;
            run.note_begun(attempt.task, self.now - run.submitted_at());
        }
        if let Some(total) = attempt.note_progress(progress, self.now) {
            run.project(attempt.task, total);
        }
    }
}
