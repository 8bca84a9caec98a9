//! How a journal entry changes a run. Live entries and replayed ones take this same path.

use fanwave_plan::{Micros, UnitId};

use super::{Run, RunState, Slot, TaskState, UnitState, Wait};
use crate::{Ending, Entry, Failure, Part, Placement, Record, Setback, TaskId, Yield};

/// How many of the workers on which a task has failed its retry keeps away from.
const WORKERS_SHUNNED: usize = 4;

impl Run {
    /// Fails if the entry names a task that the run does not have, as in a damaged journal.
    pub fn apply(&mut self, entry: &Entry) -> Result<(), TaskId> {
        let at = entry.at;
        match &entry.record {
            Record::Started { task, placement } => self.start(self.slot(*task).ok_or(*task)?, placement.clone()),
            Record::Ended { task, placement, ending } => {
                self.end(self.slot(*task).ok_or(*task)?, placement, ending, at)
            }
            Record::Reused { task, result, family } => {
                let slot = self.slot(*task).ok_or(*task)?;
                self.note_author(*task, family.as_ref());
                self.tasks[slot as usize].reused = true;
                self.complete(slot, *result, at);
            }
            Record::Halved { task } => self.halve(self.slot(*task).ok_or(*task)?, at),
            Record::OverBudget { task } => {
                self.fail(self.slot(*task).ok_or(*task)?, self.stopped_by_budget(task.unit).ok_or(*task)?, at)
            }
            Record::Approved { unit } => self.approve(*unit, at),
            Record::Decomposed { unit, sub_plan } => {
                self.decompose(*unit, sub_plan).ok_or(TaskId { unit: *unit, part: Part::Whole })?
            }
            Record::ToJudge { unit } => _ = self.judged.entry(*unit).or_default(),
            Record::Reserved { attempt, allowance } => self.accounts.reserve(*attempt, *allowance),
            Record::Cancelled => self.stop(RunState::Cancelled),
            Record::Finished => {
                let all_done = self.counts[UnitState::Completed] == self.counts.total();
                self.state = if all_done { RunState::Completed } else { self.stopping.unwrap_or(RunState::Failed) };
                self.ended = Some(at);
            }
        }
        Ok(())
    }

    pub(crate) fn start(&mut self, slot: Slot, placement: Placement) {
        self.set_task(slot, TaskState::Running(placement.attempt));
        self.note_placement(slot, placement);
    }

    fn note_placement(&mut self, slot: Slot, placement: Placement) {
        let task = &mut self.tasks[slot as usize];
        if let Part::Batch { .. } = task.id.part {
            self.items.get_mut(&task.id.unit).expect("a batch has a list").note_start(slot, placement.started);
        }
        task.placement = Some(placement);
    }

    fn end(&mut self, slot: Slot, placement: &Placement, ending: &Ending, at: Micros) {
        self.note_placement(slot, placement.clone());
        let task = &mut self.tasks[slot as usize];
        (task.attempts, task.ended) = (task.attempts + 1, at);
        let id = task.id;
        self.accounts.settle(id.unit, placement);
        if let Some(items) = self.items.get_mut(&id.unit).filter(|_| id.part.runs_command()) {
            items.attempts += 1;
        }
        match ending {
            Ending::Completed(result) => {
                if id.part.runs_command() && self.is_full_size(id) {
                    self.estimates.learn(id.unit, at - placement.started);
                }
                self.note_author(id, placement.model.as_ref().map(|model| &model.family));
                self.complete(slot, *result, at);
            }
            Ending::Failed(failure) => self.fail(slot, failure.clone(), at),
            Ending::Cancelled => self.set_task(slot, TaskState::Cancelled),
            Ending::Again(setback) => {
                match setback {
                    Setback::Failed(failure) => {
                        task.retries_used += 1;
                        // The members of a model's group share a worker, so none can shun it.
                        if placement.model.is_none() {
                            let workers = self.failed_on.entry(id).or_default();
                            workers.retain(|name| *name != placement.worker);
                            workers.drain(..workers.len().saturating_sub(WORKERS_SHUNNED - 1));
                            workers.push(placement.worker.clone());
                        }
                        self.last_errors.extend(placement.model.as_ref().map(|_| (id, failure.message.clone())));
                    }
                    Setback::Unavailable => task.fallbacks += 1,
                    Setback::WorkerLost => task.losses += 1,
                    Setback::OutOfMemory { next_ram_bytes } => {
                        (task.memory_stops, task.ram_bytes) = (task.memory_stops + 1, *next_ram_bytes);
                    }
                    Setback::Moved => {}
                }
                self.go_again(slot, setback.clone(), at);
            }
        }
    }

    pub(super) fn go_again(&mut self, slot: Slot, setback: Setback, at: Micros) {
        const KEPT: usize = 100_000;
        let task = &self.tasks[slot as usize];
        let placement = task.placement.clone().filter(|_| self.earlier.len() < KEPT);
        self.earlier.extend(placement.map(|placement| super::EarlierAttempt {
            task: task.id,
            placement,
            ended: task.ended,
            setback,
        }));
        self.make_ready(slot, at);
    }

    pub(super) fn make_ready(&mut self, slot: Slot, at: Micros) {
        self.tasks[slot as usize].ready_at = at;
        self.set_task(slot, TaskState::Ready(Wait::Admission));
    }

    pub(super) fn open_unit(&mut self, unit: UnitId, at: Micros) {
        let first = if self.last_task(unit).id.part == Part::Join { self.add_list(unit) } else { self.last_slot(unit) };
        self.make_ready(first, at);
    }

    /// Whether a task's result can still matter.
    pub(crate) fn wants(&self, task: TaskId) -> bool {
        self.stopping.is_none() && !self.unit_state(task.unit).is_final() && !self.units[task.unit.index()].abandoned
    }

    fn complete(&mut self, slot: Slot, result: Yield, at: Micros) {
        let id = self.tasks[slot as usize].id;
        self.tasks[slot as usize].ended = at;
        let wanted = self.wants(id);
        self.set_task(slot, TaskState::Completed);
        self.work_left.done(self.work_of(id));
        // Mixed, so that two dependencies that swap their results give another basis.
        let mark = stable_mix(id, result.fingerprint);
        match id.part {
            _ if !wanted => {}
            Part::List => self.add_batches(id.unit, result.items, mark, at),
            Part::Batch { .. } => self.batch_ended(id.unit, mark, at),
            Part::Whole if !self.is_last(id) => self.offer_sub_plan(id.unit, mark, at),
            Part::Whole | Part::Join | Part::Finish if self.judged.contains_key(&id.unit) => {
                self.send_to_judge(id.unit, mark, at)
            }
            Part::Whole | Part::Join | Part::Finish => self.release_readers(id.unit, mark, at),
            Part::Judge => self.judge_passed(id.unit, at),
        }
    }

    pub(super) fn release_readers(&mut self, unit: UnitId, mark: u64, at: Micros) {
        let plan = self.plan.clone();
        if plan[unit].settings.is_invalidator {
            self.pass_invalidator(unit);
        }
        plan[unit].parent().into_iter().for_each(|parent| self.child_completed(parent, mark, at));
        for &reader in plan.readers(unit) {
            let progress = &mut self.units[reader.index()];
            (progress.waiting, progress.basis) = (progress.waiting - 1, progress.basis.wrapping_add(mark));
            if progress.waiting == 0 {
                self.open_unit(reader, at);
            }
        }
    }

    pub(super) fn fail(&mut self, slot: Slot, failure: Failure, at: Micros) {
        let id = self.tasks[slot as usize].id;
        let wanted = self.wants(id);
        self.tasks[slot as usize].ended = at;
        self.set_task(slot, TaskState::Failed);
        self.failures.insert(id, failure.clone());
        match id.part {
            Part::Judge if !wanted => self.set_task(slot, TaskState::Cancelled),
            _ if !wanted => {}
            Part::Judge => self.judge_failed(id.unit, failure, at),
            Part::List => self.fail(self.last_slot(id.unit), failure, at),
            Part::Batch { .. } => self.batch_ended(id.unit, 0, at),
            Part::Whole | Part::Join | Part::Finish => match self.plan[id.unit].parent() {
                Some(parent) => self.child_failed(parent, id.unit, &failure, at),
                None if self.units[id.unit.index()].urgent => self.stop(RunState::Failed),
                None => {}
            },
        }
    }

    fn stop(&mut self, as_state: RunState) {
        if self.stopping.is_none() {
            self.stopping = Some(as_state);
            (0..self.tasks.len() as Slot).for_each(|slot| self.withdraw(slot));

            self.gated.clear();
        }
    }

    pub(super) fn withdraw(&mut self, slot: Slot) {
        match self.tasks[slot as usize].state {
            TaskState::Blocked | TaskState::Ready(_) => self.set_task(slot, TaskState::Cancelled),
            TaskState::Running(_) => self.unwanted.push(slot),
            _ => {}
        }
    }
}

/// Workers hand a basis back after a restart, perhaps to a newer build, so the mix is spelt out.
fn stable_mix(task: TaskId, fingerprint: u64) -> u64 {
    let place = u64::from(task.unit.0) << 32 | u64::from(task.part.items().start);
    let mixed = (fingerprint ^ place.wrapping_mul(0x9e37_79b9_7f4a_7c15)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed ^ mixed >> 29
}
