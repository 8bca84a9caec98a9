//! The attempts that the core answers for, and the ids that it gives them. No id is given that a
//! worker is known to hold already.

use fanwave_plan::Micros;
use foldhash::HashMap;

use crate::{AttemptId, Claim, Metrics, Progress, RunId, TaskId, WorkerId};

#[derive(Clone, Debug)]
pub struct Attempt {
    pub run: RunId,
    pub task: TaskId,
    pub worker: WorkerId,
    pub started: Micros,
    pub(super) basis: u64,
    /// False while its start waits to be durable.
    pub(super) sent: bool,
    /// It has been told to stop, and is told again if its worker reconnects.
    pub(super) stopping: bool,
    /// Its worker has been told to fetch for a task after it.
    pub(super) has_prefetched: bool,
    /// It has asked where a large input is.
    pub(super) has_fetched: bool,
    /// Its end waits for outputs to be safe.
    pub(super) has_reported: bool,
    metrics: Metrics,
    is_building: bool,
    /// When it first reported progress, and how much. A task that goes on from a checkpoint starts above 0.
    first_progress: Option<(Micros, f64)>,
    expected_end: Option<Micros>,
}

impl Attempt {
    pub(super) fn new(run: RunId, task: TaskId, worker: WorkerId, started: Micros, basis: u64) -> Self {
        Self {
            run,
            task,
            worker,
            started,
            basis,
            sent: true,
            stopping: false,
            has_prefetched: false,
            has_fetched: false,
            has_reported: false,
            metrics: Metrics::default(),
            is_building: false,
            first_progress: None,
            expected_end: None,
        }
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub fn is_building(&self) -> bool {
        self.is_building
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping
    }

    pub(crate) fn has_reported(&self) -> bool {
        self.has_reported
    }

    /// By the progress that it has reported.
    pub(crate) fn expected_end(&self) -> Option<Micros> {
        self.expected_end
    }

    /// Returns how long the whole task takes at this pace.
    pub(super) fn note_progress(&mut self, progress: Progress, now: Micros) -> Option<Micros> {
        const LONGEST: Micros = Micros::from_secs(365 * 24 * 3600);
        self.metrics = progress.metrics;
        self.is_building = progress.is_building;
        let done = progress.done.filter(|done| (0.0..=1.0).contains(done))?;
        let first = *self.first_progress.get_or_insert((now, done));
        let (since, done_then) = if done > first.1 { first } else { (self.started, 0.0) };
        let seconds = (now - since).seconds() / (done - done_then);
        let total = (seconds < LONGEST.seconds()).then(|| Micros::from_seconds(seconds))?;
        self.expected_end = Some(now + total.times(1.0 - done));
        Some(total)
    }
}

#[derive(Clone)]
pub(super) struct Running {
    attempts: HashMap<AttemptId, Attempt>,
    first_id: AttemptId,
    next_id: AttemptId,
}

impl Running {
    pub fn new(first_id: AttemptId) -> Self {
        Self { attempts: HashMap::default(), first_id, next_id: first_id }
    }

    pub fn new_id(&mut self) -> AttemptId {
        let id = self.next_id;
        self.next_id.0 += 1;
        id
    }

    /// A worker holds this id, perhaps from another lab. Only one that this boot could reach matters.
    pub fn avoid(&mut self, id: AttemptId) {
        if id >= self.next_id && id.0 - self.first_id.0 < AttemptId::PER_BOOT / 2 {
            self.next_id = AttemptId(id.0 + 1);
        }
    }

    pub fn insert(&mut self, id: AttemptId, attempt: Attempt) {
        self.attempts.insert(id, attempt);
    }

    pub fn remove(&mut self, id: AttemptId) -> Option<Attempt> {
        self.attempts.remove(&id)
    }

    pub fn get(&self, id: AttemptId) -> Option<&Attempt> {
        self.attempts.get(&id)
    }

    pub fn get_mut(&mut self, id: AttemptId) -> Option<&mut Attempt> {
        self.attempts.get_mut(&id)
    }

    /// The attempt with this id, if it is that worker's.
    pub fn on(&self, worker: WorkerId, id: AttemptId) -> Option<&Attempt> {
        self.get(id).filter(|attempt| attempt.worker == worker)
    }

    /// The attempt that a claim is of. An equal id is not enough, as another lab may have given it.
    pub fn claimed_by(&self, worker: WorkerId, claim: &Claim) -> Option<&Attempt> {
        let is_same =
            |attempt: &&Attempt| (attempt.run, attempt.task, attempt.basis) == (claim.run, claim.task, claim.basis);
        self.on(worker, claim.attempt).filter(is_same)
    }

    pub fn mark_all_sent(&mut self) {
        self.attempts.values_mut().for_each(|attempt| attempt.sent = true);
    }

    pub fn iter(&self) -> impl Iterator<Item = (AttemptId, &Attempt)> {
        self.attempts.iter().map(|(id, attempt)| (*id, attempt))
    }
}
