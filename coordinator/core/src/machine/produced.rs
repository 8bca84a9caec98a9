//! Attempts that have reported, but whose ends cannot be recorded yet: their outputs are not safe,
//! or they were built on outputs that are not. Until then the journal knows nothing of them, and their
//! workers keep them. After a restart they are claimed like any other, and wait again.

use std::collections::{BTreeMap, BTreeSet};

use fanwave_blobs::Digest;
use fanwave_plan::{Micros, UnitId};
use foldhash::HashSet;

use super::attempts::End;
use super::{Attempt, Core, Deferred};
use crate::{AttemptId, Effect, Failure, Outcome, Priority, Run, TaskState, WorkerId};

/// While this many wait, new attempts upload their outputs before they report, and so are held back.
const MOST_WAITING: usize = 1000;
/// An output is left this long to its readers, whose own copies or results may make a further one needless.
const LEFT_TO_READERS: Micros = Micros::from_millis(250);

/// And this long to one that has started on another worker and has yet to ask for it. A further copy that
/// began meanwhile would share the maker's link with that reader's.
const LEFT_TO_SLOW_READERS: Micros = Micros::from_millis(1500);

struct Waiting {
    worker: WorkerId,
    end: End,
    ended: Micros,
    /// Its large blobs that the store lacks, in the order in which they are sent.
    blobs: BTreeSet<Digest>,
    secured_from: Micros,
}

impl Waiting {
    fn is_completed(&self) -> bool {
        matches!(self.end, End::Reported(Outcome::Completed(_), _))
    }
}

#[derive(Default)]
pub(super) struct Produced {
    waiting: BTreeMap<AttemptId, Waiting>,
    /// Since the last look, some blob may have become safe.
    has_progressed: bool,
    /// Or something has happened that may call for a transfer.
    has_changed: bool,
    /// Or a copy has gone.
    has_lost: bool,
}

impl Produced {
    pub fn contains(&self, id: AttemptId) -> bool {
        self.waiting.contains_key(&id)
    }

    pub fn has_room(&self) -> bool {
        self.waiting.len() < MOST_WAITING
    }

    pub fn note_progress(&mut self) {
        self.has_progressed = true;
    }

    pub fn note_change(&mut self) {
        self.has_changed = true;
    }

    pub fn note_loss(&mut self) {
        self.has_changed = true;
        self.has_lost = true;
    }

    pub fn note_stored(&mut self, stored: &[Digest]) {
        for waiting in self.waiting.values_mut() {
            stored.iter().for_each(|blob| _ = waiting.blobs.remove(blob));
        }
        self.has_progressed = true;
    }

    /// The workers whose outputs wait.
    pub fn workers(&self) -> impl Iterator<Item = WorkerId> {
        self.waiting.values().filter(|waiting| !waiting.blobs.is_empty()).map(|waiting| waiting.worker)
    }

    fn with_any(&self, is_meant: impl Fn(Digest) -> bool) -> Vec<AttemptId> {
        let meant = self.waiting.iter().filter(|(_, waiting)| waiting.blobs.iter().any(|&blob| is_meant(blob)));
        meant.map(|(id, _)| *id).collect()
    }
}

impl Core {
    /// Whether the attempt has reported, and its end waits for outputs to be safe.
    pub fn is_produced(&self, id: AttemptId) -> bool {
        self.produced.contains(id)
    }

    /// Each attempt's blobs, with the worker that made them.
    pub(super) fn due_for_securing(&self) -> impl Iterator<Item = (WorkerId, &BTreeSet<Digest>)> {
        let is_due = |(id, waiting): &(&AttemptId, &Waiting)| {
            waiting.secured_from <= self.now
                && (waiting.ended + LEFT_TO_SLOW_READERS <= self.now || !self.has_slow_reader(**id))
        };
        self.produced.waiting.iter().filter(is_due).map(|(_, waiting)| (waiting.worker, &waiting.blobs))
    }

    fn has_slow_reader(&self, id: AttemptId) -> bool {
        let (maker, run) = self.attempt_and_run(id);
        let run = &self.live[run];
        let mut readers =
            run.plan().readers(maker.task.unit).iter().filter_map(|&unit| self.running.get(attempt_of(run, unit)?));
        readers.any(|reader| reader.worker != maker.worker && !reader.has_fetched)
    }

    fn attempt_and_run(&self, id: AttemptId) -> (&Attempt, usize) {
        let attempt = self.running.get(id).expect("it has not ended");
        (attempt, self.position(attempt.run).expect("a run outlives its attempts"))
    }

    /// Ends an attempt that has reported, or makes it wait. Says whether it has ended.
    pub(super) fn end_or_wait(&mut self, id: AttemptId, end: End, blobs: Vec<Digest>, at: Micros) -> bool {
        let (&Attempt { task, worker, sent, .. }, run) = self.attempt_and_run(id);
        let live = &self.live[run];
        let has_unsafe_outputs = !blobs.is_empty() && matches!(end, End::Reported(Outcome::Completed(_), _));
        let has_unsafe_inputs = live.is_early(task) && !end.is_no_doing_of_the_tasks();
        if !sent || !(has_unsafe_outputs || has_unsafe_inputs) {
            self.end(id, end, at);
            return true;
        }
        if !live.wants(task) {
            self.end(id, End::INTERRUPTED, at);
            return true;
        }
        self.give_back_booking(run, worker, id);
        self.running.get_mut(id).expect("it has not ended").has_reported = true;
        self.outbox.push(Effect::Produced { run: self.live[run].id(), task, worker, attempt: id });
        let mut secured_from = self.now;
        if let End::Reported(Outcome::Completed(result), _) = &end {
            self.live[run].note_large_outputs(task.unit, &blobs);
            if self.live[run].offer_early(task, *result, at) {
                secured_from += LEFT_TO_READERS;
            }
        }

        self.produced.has_lost |= !blobs.iter().all(|&blob| self.moves.copies.exists(blob));
        self.produced
            .waiting
            .insert(id, Waiting { worker, end, ended: at, blobs: blobs.into_iter().collect(), secured_from });
        self.produced.note_change();
        false
    }

    /// Ends the attempts that need wait no longer, and orders what the others wait for.
    pub(super) fn settle_produced(&mut self) {
        let has_changed = std::mem::take(&mut self.produced.has_changed);
        if !std::mem::take(&mut self.produced.has_progressed) && !has_changed {
            return;
        }
        if std::mem::take(&mut self.produced.has_lost) {
            let copies = &self.moves.copies;
            self.moves.transfers.keep_wanting(|blob| copies.exists(blob));
            for id in self.produced.with_any(|blob| !copies.exists(blob)) {
                self.discard(id, End::WorkerLost);
            }
        }
        // A failure can stop the run, which must not come between a result and the readers that stand in for its outputs.
        let (completed, others): (Vec<_>, Vec<_>) =
            self.ready_to_end().into_iter().partition(|id| self.produced.waiting[id].is_completed());
        self.end_in_order(completed);
        self.end_in_order(others);
        if has_changed {
            self.order_transfers();
        }
    }

    /// The largest set of waiting attempts in which each has safe outputs, or readers that are all in
    /// the set, and in which each is built only on completed units and on others in the set.
    fn ready_to_end(&self) -> BTreeSet<AttemptId> {
        let mut ready = BTreeSet::new();
        let mut not_safe = HashSet::default();
        for (&id, waiting) in &self.produced.waiting {
            let (attempt, run) = self.attempt_and_run(id);
            ready.extend(self.live[run].wants(attempt.task).then_some(id));
            not_safe.extend(
                waiting.blobs.iter().rev().any(|&blob| !self.moves.copies.is_safe(blob, &self.lab)).then_some(id),
            );
        }
        let mut in_doubt: Vec<AttemptId> = ready.iter().copied().collect();
        while let Some(id) = in_doubt.pop() {
            let (attempt, run) = self.attempt_and_run(id);
            let (run, task) = (&self.live[run], attempt.task);
            let completes = |unit: UnitId| {
                attempt_of(run, unit).is_some_and(|id| ready.contains(&id) && self.produced.waiting[&id].is_completed())
            };
            let has_inputs = !run.is_early(task) || run.incomplete_deps(task.unit).all(completes);
            let is_read_out =
                || run.is_needed_only_by_readers(task) && run.plan().readers(task.unit).iter().copied().all(completes);
            if (!has_inputs || (not_safe.contains(&id) && !is_read_out())) && ready.remove(&id) && run.is_last(task) {
                let neighbours = run.plan()[task.unit].deps.iter().chain(run.plan().readers(task.unit));
                in_doubt.extend(neighbours.filter_map(|&unit| attempt_of(run, unit)).filter(|id| ready.contains(id)));
            }
        }
        ready
    }

    /// Each ends after those that it is built on.
    fn end_in_order(&mut self, mut ids: Vec<AttemptId>) {
        ids.sort_by_key(|&id| {
            let (attempt, run) = self.attempt_and_run(id);
            self.live[run].plan()[attempt.task.unit].wave
        });
        for id in ids {
            let waiting = self.produced.waiting.remove(&id).expect("it is waiting");
            self.end(id, waiting.end, waiting.ended);
            self.when_durable(Deferred::Release(waiting.worker, id));
        }
    }

    /// Ends a waiting attempt without its result, and takes back all that was built on that.
    pub(super) fn discard(&mut self, id: AttemptId, end: End) {
        if !self.produced.contains(id) {
            return;
        }
        let mut discarded = vec![(id, end)];
        let mut blocked = Vec::new();
        let (_, run) = self.attempt_and_run(id);
        while let Some((id, end)) = discarded.pop() {
            let Some(&Attempt { run: run_id, task, worker, .. }) = self.running.get(id) else { continue };
            let has_reported = self.produced.waiting.remove(&id).is_some();
            for reader in self.live[run].withdraw_offer(task) {
                discarded.extend(attempt_of(&self.live[run], reader).map(|id| (id, End::INTERRUPTED)));
                blocked.push(reader);
            }
            if has_reported {
                self.end(id, end, self.now);
                self.outbox.push(Effect::Discarded(run_id, task));
                self.when_durable(Deferred::Release(worker, id));
            } else {
                self.abandon(id);
            }
        }
        self.stop_needless_securing();
        blocked.into_iter().for_each(|reader| self.live[run].block_again(reader));
        self.produced.note_change();
        self.passes.ask();
    }

    /// A worker secures one lot of outputs at a time, so those of a discarded attempt would hold up the next.
    fn stop_needless_securing(&mut self) {
        let is_awaited = |blob: &Digest| self.produced.waiting.values().any(|waiting| waiting.blobs.contains(blob));
        let securing = self.moves.transfers.iter().filter(|(.., transfer)| transfer.priority() == Priority::Safety);
        let needless = securing.filter(|(.., transfer)| !transfer.blobs().iter().any(is_awaited));
        for id in needless.map(|(id, ..)| id).collect::<Vec<_>>() {
            self.stop_transfer(id);
        }
    }

    pub(super) fn fail_makers_of(&mut self, blobs: &[Digest], failure: &Failure) {
        for id in self.produced.with_any(|blob| blobs.contains(&blob)) {
            self.discard(id, End::Reported(Outcome::Failed(failure.clone()), Default::default()));
        }
    }
}

/// The attempt at the task whose result is the unit's, if one has not ended.
fn attempt_of(run: &Run, unit: UnitId) -> Option<AttemptId> {
    if let TaskState::Running(id) = run.last_task(unit).state { Some(id) } else { None }
}
