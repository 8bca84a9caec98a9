//! Fetching the inputs of the task that is likely to come next to a worker. It is done only where
//! the task before it had large inputs to fetch, so tasks without any cost nothing more.

use std::collections::BTreeMap;

use super::Core;
use crate::run::Queued;
use crate::{AttemptId, Booking, Effect, RunId, Start, TaskId, TaskState, Wait, WorkerId};

/// How far into a queue a task is looked for that no other worker is fetching for.
const LOOKED_AT: usize = 1024;

pub(super) struct Prefetch {
    pub worker: WorkerId,
    pub run: RunId,
    pub task: TaskId,
    has_fetched: bool,
}

#[derive(Default)]
pub(super) struct Prefetches {
    by_id: BTreeMap<AttemptId, Prefetch>,
    by_task: BTreeMap<(RunId, TaskId), AttemptId>,
}

impl Prefetches {
    pub fn get(&self, id: AttemptId) -> Option<&Prefetch> {
        self.by_id.get(&id)
    }

    fn add(&mut self, id: AttemptId, prefetch: Prefetch) {
        self.by_task.insert((prefetch.run, prefetch.task), id);
        self.by_id.insert(id, prefetch);
    }

    fn take(&mut self, run: RunId, task: TaskId) -> Option<(AttemptId, Prefetch)> {
        let id = self.by_task.remove(&(run, task))?;
        self.by_id.remove_entry(&id)
    }

    pub fn forget(&mut self, worker: WorkerId) {
        self.by_id.retain(|_, prefetch| prefetch.worker != worker);
        self.by_task.retain(|_, id| self.by_id.contains_key(id));
    }
}

impl Core {
    /// An attempt or a prefetch has large inputs to fetch.
    pub(super) fn note_fetching(&mut self, id: AttemptId) {
        if let Some(attempt) = self.running.get_mut(id) {
            attempt.has_fetched = true;
        }
        match self.prefetches.by_id.get_mut(&id) {
            Some(prefetch) => prefetch.has_fetched = true,
            None => self.prefetch_after(id),
        }
    }

    /// Call before a task's start is sent. Says whether a prefetch has been of use to it.
    pub(super) fn end_prefetch(&mut self, run: RunId, task: TaskId, starts_on: Option<WorkerId>) -> bool {
        let Some((id, prefetch)) = self.prefetches.take(run, task) else { return false };
        self.outbox.push(Effect::Stop(prefetch.worker, id));
        prefetch.has_fetched && starts_on == Some(prefetch.worker)
    }

    /// Has the attempt's worker fetch for one more task like it.
    pub(super) fn prefetch_after(&mut self, id: AttemptId) {
        let Some(attempt) = self.running.get_mut(id) else { return };
        let (run_id, task, worker) = (attempt.run, attempt.task, attempt.worker);
        let is_first_time = !std::mem::replace(&mut attempt.has_prefetched, true);
        if !is_first_time || !task.part.runs_command() || !self.lab[worker].prefetches() {
            return;
        }
        let run = self.run(run_id).expect("a run outlives its attempts");
        // A warm process is given its next task ahead of time in any case.
        if run.plan()[task.unit].settings.warm || run.is_held() {
            return;
        }
        let Some(queue) = run.queues().position_of(run.demand_of(task)) else { return };
        let is_open = |entry: &&Queued| {
            entry.task.0.part.runs_command()
                && !self.prefetches.by_task.contains_key(&(run_id, entry.task.0))
                && run.demand(entry.demand).check(self.lab[worker].spec()).is_ok()
        };
        let Some(next) = run.queues().get(queue).tasks().iter().rev().take(LOOKED_AT).find(is_open) else { return };
        let (task, attempt) = (next.task.0, self.running.new_id());
        self.prefetches.add(attempt, Prefetch { worker, run: run_id, task, has_fetched: false });
        self.outbox.push(Effect::Prefetch(Start::ahead(worker, attempt, run_id, task, Booking::default())));
    }

    /// The task to start on a worker in the turn of `entry`: one that is as pressing and whose inputs
    /// have been fetched there, if there is such a task.
    pub(super) fn prefetched_in_place_of(&self, run: usize, entry: Queued, worker: WorkerId) -> TaskId {
        let run = &self.live[run];
        let own =
            self.prefetches.by_id.values().filter(|prefetch| (prefetch.worker, prefetch.run) == (worker, run.id()));
        let mut equals = own.map(|prefetch| prefetch.task).filter(|&task| run.is_queued_like(task, entry));
        equals.next().unwrap_or(entry.task.0)
    }

    /// Stops those whose tasks no longer wait for a worker.
    pub(super) fn drop_needless_prefetches(&mut self) {
        let waits = |&(run, task): &(RunId, TaskId)| {
            self.run(run).filter(|run| !run.is_held()).and_then(|run| run.state_of(task))
                == Some(TaskState::Ready(Wait::Room))
        };
        for (run, task) in self.prefetches.by_task.keys().copied().filter(|key| !waits(key)).collect::<Vec<_>>() {
            self.end_prefetch(run, task, None);
        }
    }
}
