//! What the engine knows of a pool.

use std::collections::HashSet;
use std::time::Instant;

use fanwave_core::{Core, Offer, Run, TaskId, WorkerId, WorkerSpec};
use fanwave_plan::Micros;

use super::Pool;
use super::shortfalls::Shortfalls;

pub(crate) struct Standing {
    offer: Offer,
    most: usize,
    /// The workers that have said hello, for as long as their jobs are listed.
    joined: HashSet<String>,
    /// Asked for, and not yet joined.
    coming: Vec<WorkerSpec>,
    /// Why nothing at all can be borrowed.
    error: Option<String>,
    shortfalls: Shortfalls,
}

impl Standing {
    pub(crate) fn new(pool: &Pool) -> Self {
        Self {
            offer: pool.offer(),
            most: pool.max_workers,
            joined: HashSet::new(),
            coming: Vec::new(),
            error: None,
            shortfalls: Shortfalls::default(),
        }
    }

    pub fn offer(&self) -> &Offer {
        &self.offer
    }

    pub(crate) fn coming(&self) -> &[WorkerSpec] {
        &self.coming
    }

    pub(crate) fn has_joined(&self, worker: &str) -> bool {
        self.joined.contains(worker)
    }

    pub(crate) fn set_error(&mut self, error: Option<String>) {
        self.error = error;
    }

    /// How many more workers it can be counted on for.
    pub(crate) fn room(&self) -> usize {
        if self.error.is_some() { 0 } else { self.most.saturating_sub(self.joined.len() + self.coming.len()) }
    }

    pub(crate) fn expect(&mut self, worker: WorkerSpec) {
        self.coming.push(worker);
    }

    pub(crate) fn give_up_on(&mut self, worker: &WorkerSpec) {
        self.coming.retain(|coming| coming.name != worker.name);
    }

    /// Takes the workers of the cluster's live jobs, as they were asked for.
    pub(crate) fn take_stock(&mut self, core: &Core, listed: Vec<WorkerSpec>) {
        // One that was here before a restart has joined, though not this process.
        let has_joined = |name: &str| self.joined.contains(name) || core.lab().id_of(name).is_some();
        let (joined, coming): (Vec<_>, _) = listed.into_iter().partition(|worker| has_joined(&worker.name));
        self.joined = joined.iter().map(|worker| worker.name.to_string()).collect();
        self.coming = coming;
    }

    /// Call with any worker that has said hello, before it is given work.
    pub fn welcome(&mut self, core: &Core, id: WorkerId) {
        let spec = core.lab()[id].spec();
        if spec.pool != self.offer.largest.pool {
            return;
        }
        self.joined.insert(spec.name.to_string());
        let Some(position) = self.coming.iter().position(|asked| asked.name == spec.name) else { return };
        let asked = self.coming.remove(position);
        for (needs, hindrance) in core.check_arrival(&self.offer, &asked, id) {
            let Some(hindrance) = hindrance else {
                self.shortfalls.remove(&needs);
                continue;
            };
            let error = format!("its worker {} was borrowed for {needs}, and {hindrance}", spec.name);
            tracing::warn!("{} is failing: {error}", self.offer.largest.name);
            self.shortfalls.add(needs, error, Instant::now());
        }
    }

    /// See [`Core::workers_wanted`].
    pub(crate) fn wanted(
        &self,
        core: &Core,
        coming: &mut Vec<WorkerSpec>,
        most: usize,
        now: Micros,
    ) -> Vec<WorkerSpec> {
        let at = Instant::now();
        core.workers_wanted(&self.offer, coming, most, |needs| self.shortfalls.most_tasks(needs, at), now)
    }

    /// What it means for a waiting task: a word, and the rest of a sentence that starts with its name.
    pub fn explain(&self, run: &Run, task: TaskId) -> (&'static str, String) {
        if let Some(why) = run.obstacle_to_borrowing(task, &self.offer) {
            ("never-fits", why)
        } else if let Some(error) = self.error.as_deref().or(self.shortfalls.error(run.needs_of_task(task))) {
            ("failing", format!("is failing, and will be tried again: {error}"))
        } else {
            let (here, coming) = (self.joined.len(), self.coming.len());
            ("lending", format!("has {here} of at most {} workers here, and {coming} on the way", self.most))
        }
    }
}
