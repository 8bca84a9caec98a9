//! The lookups that the core has asked for. Only a few batches are under way at a time, so a run of a
//! million tasks to look up holds nothing else up, and runs take turns.

use std::collections::VecDeque;

use fanwave_core::{RunId, TaskId};

const BATCH: usize = 256;
const BATCHES_AT_ONCE: usize = 2;

#[derive(Default)]
pub(super) struct Lookups {
    waiting: VecDeque<(RunId, VecDeque<TaskId>)>,
    under_way: usize,
    /// They are made again after the next tick.
    postponed: Vec<(RunId, TaskId)>,
}

impl Lookups {
    pub fn add(&mut self, run: RunId, task: TaskId) {
        match self.waiting.iter_mut().find(|(known, _)| *known == run) {
            Some((_, tasks)) => tasks.push_back(task),
            None => self.waiting.push_back((run, [task].into())),
        }
    }

    pub fn postpone(&mut self, run: RunId, task: TaskId) {
        self.postponed.push((run, task));
    }

    pub fn resume_postponed(&mut self) {
        std::mem::take(&mut self.postponed).into_iter().for_each(|(run, task)| self.add(run, task));
    }

    /// The next batch, if one may start. It counts as under way until [`Lookups::note_answered`].
    pub fn start_batch(&mut self) -> Option<(RunId, Vec<TaskId>)> {
        let (run, mut tasks) = self.waiting.pop_front_if(|_| self.under_way < BATCHES_AT_ONCE)?;
        let batch = tasks.drain(..tasks.len().min(BATCH)).collect();
        if !tasks.is_empty() {
            self.waiting.push_back((run, tasks));
        }
        self.under_way += 1;
        Some((run, batch))
    }

    pub fn note_answered(&mut self) {
        self.under_way -= 1;
    }
}
