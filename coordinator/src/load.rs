//! Rebuilding a stored run from its plan, its snapshot and the rest of its journal, and reading what
//! earlier runs have to offer a retry. Both are done away from the engine.

use fanwave_blobs::Source;
use fanwave_core::{Estimates, Part, RunId, TaskId, WorkerSpec};

use fanwave_proto::{digest, v1};

use crate::assign::Assigner;
use crate::lowering::{lower, read_sent};
use crate::product::{Product, read_sources};
use crate::reuse::Earlier;
use crate::run_data::{LoadedRun, Sent};
use crate::store::{Blobs, Journal};
use crate::stored::{RunRow, StoredPlan};
use crate::{Config, timings};

/// How many runs of a chain have their results read, and how many are known to belong to it.
const RETRIES_READ: usize = 10;
const RETRIES_FOLLOWED: usize = 100;

pub struct Loader<'a> {
    pub config: &'a Config,
    pub journal: &'a Journal,
    pub blobs: &'a Blobs,
    /// It orders a run that has not begun, and resolves one of an earlier format.
    pub lab: &'a [WorkerSpec],
}

impl Loader<'_> {
    pub fn load(&self, row: RunRow) -> anyhow::Result<LoadedRun> {
        let is_live = row.summary.is_none();
        let earlier = if is_live && !self.config.read_only { Some(self.earlier(&row.submission)?) } else { None };
        let mut loaded = self.rebuild(self.journal, row)?;
        match earlier {
            Some(earlier) => loaded.prepare(earlier, self.lab),
            None => loaded.prepare(Earlier::default(), &[]),
        }
        if is_live && !self.config.embedded {
            loaded.weigh_sources(self.blobs);
        }
        Ok(loaded)
    }

    fn rebuild(&self, journal: &Journal, row: RunRow) -> anyhow::Result<LoadedRun> {
        let id = row.id();
        let sent = read_sent(self.blobs, row)?;
        let plan = self.plan_of(journal, &sent)?;
        let (mut loaded, position) = match journal.snapshot(id)? {
            None => (self.at_start(sent, plan)?, 0),
            Some((snapshot, position)) => match LoadedRun::from_snapshot(sent, plan, snapshot) {
                Ok(loaded) => (loaded, position),
                Err(given) => (self.at_start(given.0, given.1)?, 0),
            },
        };
        journal.replay(id, position, |line| loaded.replay(line, self.lab))?;
        Ok(loaded)
    }

    fn at_start(&self, sent: Sent, stored: StoredPlan) -> anyhow::Result<LoadedRun> {
        let plan = stored.resolved.plan();
        let estimates = match sent.row.summary {
            None => timings::estimates(plan, |keys| self.blobs.library.timings(keys))?,
            Some(_) => Estimates::new(plan),
        };
        Ok(LoadedRun::new(sent, stored, estimates))
    }

    /// Store formats 1 and 2 have only a run's map, which is lowered once more and then stored.
    fn plan_of(&self, journal: &Journal, sent: &Sent) -> anyhow::Result<StoredPlan> {
        let id = sent.row.id();
        if let Some(bytes) = journal.plan(id)? {
            return StoredPlan::decode(&bytes);
        }
        let plan = lower(self.blobs, sent, self.lab, self.config.embedded)?;
        // A coordinator that only shows runs has no lab to resolve them on.
        if !self.config.read_only
            && let Err(error) = journal.add_plan(id, &plan.encode())
        {
            tracing::warn!("the plan of run {id} is not stored yet: {error:#}");
        }
        Ok(plan)
    }

    /// What the run that this one retries has completed, and so on back through its own earlier runs,
    /// as one that ended early may not have taken over all that they offered.
    pub fn earlier(&self, submission: &v1::Submission) -> anyhow::Result<Earlier> {
        let mut earlier = Earlier::default();
        let mut next = submission.retry_of.map(RunId);
        let mut offers = true;
        while let Some(id) = next.filter(|_| earlier.run_count() < RETRIES_FOLLOWED) {
            let beside = self.config.paths.journal_beside(id).filter(|_| self.config.embedded);
            let Some(journal) = beside.as_ref().or((!self.config.embedded).then_some(self.journal)) else { break };
            earlier.add_run(id);
            let Some(row) = journal.run(id)? else { break };
            next = row.submission.retry_of.map(RunId);
            // What a run was told to redo must not come back from the one before it.
            let has_redone = !row.submission.redo.is_empty() || !row.submission.redone_items.is_empty();
            if offers && earlier.run_count() <= RETRIES_READ {
                let is_same = earlier.run_count() == 1 && self.is_unchanged(&row.submission, submission);
                let loaded = self.rebuild(journal, row)?;
                self.offer(&loaded, is_same, &mut earlier);
                if earlier.run_count() == 1 {
                    self.withhold(&loaded, &submission.redone_items, &mut earlier);
                }
            }
            offers &= !has_redone;
        }
        Ok(earlier)
    }

    /// The same sources may be stored in two formats, so their digests alone do not settle it.
    fn is_unchanged(&self, before: &v1::Submission, now: &v1::Submission) -> bool {
        let sources = |table: &[u8]| read_sources(&self.blobs.bytes(digest::decode(table).ok()?).ok()?).ok();
        let has_same_sources = || sources(&before.sources).is_some_and(|before| Some(before) == sources(&now.sources));
        before.map == now.map
            && now.redo.is_empty()
            && now.redone_items.is_empty()
            && (before.sources == now.sources || has_same_sources())
    }

    /// `is_same` says that the retry has the same map and sources as this run.
    fn offer(&self, loaded: &LoadedRun, is_same: bool, earlier: &mut Earlier) {
        let (run, data) = (loaded.run(), loaded.data());
        let assigner = Assigner::new(run, data, self.config.embedded);
        let key_of =
            |task: TaskId, product: &Product| product.key.or_else(|| assigner.reuse_key(task).finish(self.blobs));
        for unit in run.plan().ids() {
            for task in run.held_tasks(unit) {
                let Some(product) = data.products().held(task.id).filter(|product| product.results.is_some()) else {
                    continue;
                };
                if is_same && product.written_in.is_some() && matches!(task.id.part, Part::Whole | Part::Join) {
                    earlier.note_settled_in_place(run.plan()[unit].id.clone());
                }
                if let Some(key) = key_of(task.id, product) {
                    earlier.offer(key, product.clone());
                }
            }
        }
        for (unit, _) in run.all_items() {
            earlier.offer_batches(unit, data.products().completed_batches(unit), |items, product| {
                key_of(TaskId::new(unit, Part::Batch { first: items.start, count: items.len() as u32 }), product)
            });
        }
        for (task, checkpoint) in run.checkpoints() {
            if let Some(key) = assigner.reuse_key(task).finish(self.blobs) {
                earlier.offer_checkpoint(key, checkpoint.archive);
            }
        }
        for task in data.halved() {
            earlier.note_halved(run.plan()[task.unit].id.clone(), task.part);
        }
    }

    /// Keeps the batches that have these items from being reused, from this run or from anywhere else.
    fn withhold(&self, loaded: &LoadedRun, redone: &[v1::RedoneItems], earlier: &mut Earlier) {
        let run = loaded.run();
        let assigner = Assigner::new(run, loaded.data(), self.config.embedded);
        for own in redone.chunk_by(|a, b| a.unit == b.unit) {
            let Ok(unit) = run.plan().find(&own[0].unit) else { continue };
            for items in own {
                let mut next = items.first;
                while next - items.first < items.count
                    && let Some(batch) = run.batch_of(unit, next)
                {
                    next = batch.id.part.items().end;
                    assigner
                        .reuse_key(batch.id)
                        .finish(self.blobs)
                        .into_iter()
                        .for_each(|key| earlier.note_redone(key));
                }
            }
        }
    }
}
