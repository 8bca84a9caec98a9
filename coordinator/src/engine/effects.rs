//! Carrying out the core's effects, each as a message to the store or to a worker.

use std::collections::BTreeMap;

use fanwave_core::{
    AttemptId, Effect, Ending, Entry, Part, Record, Run, RunId, Start, TaskId, TaskState, Wait, WorkerId,
};
use fanwave_proto::{BLOBS_PER_MESSAGE, v1};

use super::workers::Offered;
use super::{Engine, Order, Output};
use crate::product::Product;
use crate::stored::{Change, Line};
use crate::{timings, views};

/// The changes of one turn, which go to the store together.
#[derive(Default)]
struct Commit {
    changes: Vec<Change>,
    runs: Vec<RunId>,
    is_urgent: bool,
}

impl Engine {
    pub(super) fn carry_out(&mut self) {
        self.carry_out_with(None);
    }

    /// `reused` is the product of the lookup that the core has just been told of.
    pub(super) fn carry_out_with(&mut self, reused: Option<Product>) {
        self.carry_out_in(Commit::default(), reused);
    }

    /// The change becomes durable together with what the core has just recorded.
    pub(super) fn carry_out_along_with(&mut self, change: Change) {
        self.carry_out_in(Commit { changes: vec![change], ..Commit::default() }, None);
    }

    fn carry_out_in(&mut self, mut commit: Commit, mut reused: Option<Product>) {
        let mut effects = Vec::new();
        self.core.take_effects(&mut effects);
        let mut releases: BTreeMap<WorkerId, Vec<AttemptId>> = BTreeMap::new();
        for effect in effects {
            match effect {
                Effect::Record(run, entry) => self.record(run, entry, &mut reused, &mut commit),
                Effect::Remember(record) => commit.changes.push(Change::Worker(Box::new(record))),
                Effect::Forget(name) => commit.changes.push(Change::Forget(name)),
                Effect::Sync => commit.is_urgent = true,
                Effect::Start(start) => self.start(&start),
                Effect::Stop(worker, attempt) => self.send(worker, Order::Stop(attempt)),
                Effect::Produced { run, task, worker, attempt } => self.set_aside(run, task, (worker, attempt)),
                Effect::Discarded(run, task) => _ = self.take_produced(run, task),
                Effect::Prefetch(start) => {
                    let assigned = self.assigner(start.run).expect("the run is live").assignment(&start);
                    self.send(start.worker, Order::Prefetch(Box::new(assigned)));
                }
                Effect::WarmUp(start) => {
                    let assigned = self.assigner(start.run).expect("the run is live").assignment(&start);
                    self.send(start.worker, Order::WarmUp(Box::new(assigned)));
                }
                Effect::Divide(run, unit, items) => {
                    let dividing =
                        self.assigner(run).and_then(|assigner| assigner.dividing(unit, items, self.core.lab()));
                    self.outputs
                        .push(Output::Divide(Box::new(dividing.expect("the core asks only about its own streams"))));
                }
                Effect::Transfer(worker, id, transfer) => self.send(worker, Order::Transfer(id, transfer)),
                Effect::Unpin(worker, blobs) => {
                    blobs.chunks(BLOBS_PER_MESSAGE).for_each(|blobs| self.send(worker, Order::Unpin(blobs.into())))
                }
                Effect::Release(worker, attempt) => {
                    self.offered.remove(&(worker, attempt));
                    releases.entry(worker).or_default().push(attempt);
                }
                Effect::Disconnect(worker) => self.disconnect(worker),
                Effect::LookUp(run, task) => self.lookups.add(run, task),
            }
        }
        for (worker, attempts) in releases {
            self.send(worker, Order::Release(attempts));
        }
        // Only now do the products agree with the core, which applied all the entries before the first came out.
        for id in commit.runs {
            self.runs.note_recorded(self.core.run(id).expect("it was just recorded"), self.core.recorded());
            commit.changes.extend(self.snapshot_if_due(id));
        }
        if commit.is_urgent || !commit.changes.is_empty() {
            self.store(commit.changes, commit.is_urgent);
        }
    }

    pub(super) fn store(&mut self, changes: Vec<Change>, is_urgent: bool) {
        self.outputs.push(Output::Store { changes, records: self.core.recorded(), is_urgent });
    }

    fn start(&mut self, start: &Start) {
        let assigned = self.assigner(start.run).expect("the run is live").assignment(start);
        self.send(start.worker, Order::Start(Box::new(assigned)));
        if let (Some(tracer), Some(run), Some(data)) =
            (&mut self.tracer, self.core.run(start.run), self.runs.get(start.run))
        {
            tracer.started(run, data, start.task.unit, self.now);
        }
    }

    fn record(&mut self, id: RunId, entry: Entry, reused: &mut Option<Product>, commit: &mut Commit) {
        let offered = self.take_offered(id, &entry.record);
        let phases = offered.as_ref().and_then(|offered| offered.phases);
        let product = match entry.record {
            Record::Reused { .. } => reused.take(),
            _ => offered.map(|offered| self.stamped(id, &entry.record, offered.product)),
        };
        let assigner = self.assigner(id).expect("it was just recorded");
        if let Record::Started { task, .. } = entry.record {
            commit.changes.extend(assigner.writes_of(task));
        }
        if let Some((task, product)) =
            entry.record.task().zip(product.as_ref().filter(|product| product.results.is_some()))
        {
            let entries = assigner.cache_entries(task, product);
            commit.changes.extend(entries.into_iter().map(|entry| Change::Cached(Box::new(entry))));
        }

        let run = self.core.run(id).expect("it was just recorded");
        let data = self.runs.get_mut(id).expect("likewise");
        data.apply(run, &entry.record, product.clone());
        self.counters.count(run, &entry);
        if let Some(tracer) = &mut self.tracer {
            tracer.record(run, data, self.core.lab(), &entry, phases);
        }
        log(run, &entry.record);

        let has_ended = matches!(entry.record, Record::Finished);
        commit.changes.push(Change::Line(id, Box::new(Line(entry, product))));
        if !commit.runs.contains(&id) {
            commit.runs.push(id);
        }
        if has_ended {
            if data.earlier().run_count() > 0 {
                self.outputs.push(Output::Discard(Box::new(data.take_earlier())));
            }
            let summary = v1::RunSummary { waves: Vec::new(), ..views::summary(run, data, self.now) };
            commit.changes.push(Change::Ended(id, Box::new(summary)));
            commit.changes.extend(Some(timings::learnt(run)).filter(|learnt| !learnt.is_empty()).map(Change::Timings));
        }
    }

    /// Keeps what an attempt left for as long as its end waits, whatever becomes of its worker.
    fn set_aside(&mut self, run: RunId, task: TaskId, attempt: (WorkerId, AttemptId)) {
        let offered = self.offered.remove(&attempt).expect("it has reported");
        let data = self.runs.get_mut(run).expect("the run is live");
        data.set_produced(task, offered.product.results.clone());
        self.produced.insert((run, task), offered);
    }

    fn take_produced(&mut self, run: RunId, task: TaskId) -> Option<Offered> {
        let offered = self.produced.remove(&(run, task))?;
        self.runs.get_mut(run)?.set_produced(task, None);
        Some(offered)
    }

    /// What the attempt whose end this records left, if its worker has reported.
    fn take_offered(&mut self, run: RunId, record: &Record) -> Option<Offered> {
        let Record::Ended { task, placement, .. } = record else { return None };
        if let Some(produced) = self.take_produced(run, *task) {
            return Some(produced);
        }
        let key = (self.core.lab().id_of(&placement.worker)?, placement.attempt);
        // A worker that has lost an attempt may by now hold another lab's under the same id.
        let is_own = self.offered.get(&key)?.task.is_none_or(|of| of == (run, *task));
        if is_own { self.offered.remove(&key) } else { None }
    }

    /// The product with all that its reuse depends on, or with only its log if the task did not complete.
    fn stamped(&self, run: RunId, record: &Record, mut product: Product) -> Product {
        let Record::Ended { task, placement, ending: Ending::Completed(_) } = record else {
            return Product { results: None, ..product };
        };
        let assigner = self.assigner(run).expect("it was just recorded");
        if let (Part::Batch { first, .. }, Some(model)) = (task.part, &placement.model) {
            product.set_numbered(first);
            product.set_nanodollars(model.spent.filter(|spent| !spent.cost_unknown).map(|spent| spent.nanodollars));
        }
        let lab = self.core.lab();
        let worker = lab.id_of(&placement.worker).filter(|_| task.part.runs_command() && assigner.is_cached(*task));
        Product {
            written_in: assigner.written_in(*task),
            family: placement.model.as_ref().map(|model| Box::new(model.family.clone())),
            surroundings: product.surroundings ^ worker.map_or(0, |worker| lab[worker].spec().surroundings),
            ..product
        }
    }

    fn snapshot_if_due(&mut self, id: RunId) -> Option<Change> {
        let lines = self.runs.get(id)?.lines_since_snapshot();
        if lines < self.settings.lines_per_snapshot
            || lines < self.settings.lines_per_snapshot_record * self.core.run(id)?.snapshot_size()
        {
            return None;
        }
        let pages = self.core.take_changed_pages(id);
        Some(Change::Snapshot(id, Box::new(self.runs.get_mut(id)?.snapshot(self.core.run(id)?, pages))))
    }

    pub(super) fn start_lookups(&mut self) {
        while let Some((id, mut tasks)) = self.lookups.start_batch() {
            for task in tasks.extract_if(.., |&mut task| self.awaits_survey(id, task)).collect::<Vec<_>>() {
                self.lookups.postpone(id, task);
            }
            let mut lookups = Vec::new();
            if let Some((run, assigner)) = self.core.run(id).zip(self.assigner(id)) {
                let is_waiting =
                    |task: &_| run.held_task(*task).is_some_and(|task| task.state == TaskState::Ready(Wait::Lookup));
                lookups.extend(tasks.into_iter().filter(is_waiting).map(|task| assigner.lookup(task, self.core.lab())));
            }
            self.outputs.push(Output::LookUp(lookups));
        }
    }
}

fn log(run: &Run, record: &Record) {
    match record {
        Record::Finished => tracing::info!(run = %run.id(), state = %run.state(), "a run has ended"),
        Record::Ended { task, placement, ending: Ending::Failed(failure) } => {
            tracing::info!(run = %run.id(), unit = %run.plan()[task.unit].id, worker = %placement.worker, kind = %failure.kind, "a task has failed");
        }
        Record::Ended { task, placement, ending } => {
            let outcome = crate::telemetry::metrics::outcome(ending);
            tracing::debug!(run = %run.id(), unit = %run.plan()[task.unit].id, worker = %placement.worker, outcome, "an attempt has ended");
        }
        _ => {}
    }
}
