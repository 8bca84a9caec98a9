//! When more machines would end a run sooner, and how large they should be.

use fanwave_plan::{GpuNeed, Micros, Needs, Resources};

use super::Core;
use crate::lab::Demand;
use crate::run::Queued;
use crate::{Offer, Part, Presence, Run, TaskId, Worker, WorkerId, WorkerSpec};

/// How far a queue whose tasks differ in size is searched for those that a pool could take.
const SEARCHED: usize = 10_000;

/// The tasks of one queue, which a pool could take.
struct Backlog<'a> {
    run: &'a Run,
    demand: &'a Demand,
    head: TaskId,
    last: TaskId,
    tasks: u64,
}

impl<'a> Backlog<'a> {
    fn of(run: &'a Run, position: usize, offer: &Offer) -> Option<Self> {
        let queue = run.queues().get(position);
        let searched = queue.tasks().iter().rev().take(if queue.is_exact() { 1 } else { SEARCHED });
        let can_go = |entry: &&Queued| run.obstacle_to_borrowing(entry.task.0, offer).is_none();
        let mut able = searched.filter(can_go);
        let head = able.next()?;
        let tasks = if queue.is_exact() { run.waiting_in(position) } else { 1 + able.count() };
        let last = queue.tasks().first()?.task.0;
        Some(Self { run, demand: run.demand(head.demand), head: head.task.0, last, tasks: tasks as u64 })
    }
}

/// How many tasks with these needs fit on an idle worker at once.
fn places(needs: &Needs, spec: &WorkerSpec) -> u64 {
    let each = spec.total.zip(needs.resources, |has, needs| has.checked_div(needs).unwrap_or(u64::MAX));
    let by_gpus = spec.places_on_gpus(needs.gpu);
    // A list or a join books nothing, and any one worker will do for all of them.
    [each.millicores, each.ram_bytes, each.disk_bytes, by_gpus, u32::MAX.into()].into_iter().min().unwrap_or(0)
}

/// Whether the worker would take such a task once it had nothing else to do.
fn can_help(worker: &Worker, demand: &Demand, takes: Micros) -> bool {
    let has_time = worker.load.open_for.is_none_or(|left| left >= takes);
    let is_usable = worker.is_sound() || (worker.presence == Presence::Joining && worker.load.paused.is_none());
    is_usable && has_time && demand.check(worker.spec()).is_ok() && worker.fit_when_idle(&demand.needs).is_ok()
}

/// Why a worker that has just arrived cannot help. Completes a sentence that starts with its name.
fn hindrance(worker: &Worker, demand: &Demand) -> String {
    if let Err(mismatch) = demand.check(worker.spec()) {
        mismatch.describe(worker.spec()).to_string()
    } else if let Some(why) = &worker.load.paused {
        format!("is paused, as {why}")
    } else if let Err(short) = worker.fit_when_idle(&demand.needs) {
        format!("has its {short} taken by others")
    } else {
        "has too little time left".to_owned()
    }
}

/// A worker for `tasks` at once, in whole cores. It gets at least its cores' share of the memory.
fn sized_for(offer: &Offer, needs: &Needs, tasks: u64) -> WorkerSpec {
    let (most, sum) = (offer.largest.total, super::groups::summed(needs, tasks as usize));
    let millicores = sum.resources.millicores.max(1).next_multiple_of(1000).min(most.millicores);
    let share = (u128::from(most.ram_bytes) * u128::from(millicores) / u128::from(most.millicores)) as u64;
    let devices = match (needs.gpu, offer.largest.gpus.first()) {
        (GpuNeed::Share { vram_bytes }, Some(gpu)) => tasks.div_ceil(gpu.vram_bytes / vram_bytes) as usize,
        _ => sum.gpu.devices() as usize,
    };
    let total = Resources { millicores, ram_bytes: sum.resources.ram_bytes.max(share), disk_bytes: most.disk_bytes };
    WorkerSpec { total, gpus: offer.largest.gpus[..devices].into(), ..offer.largest.clone() }
}

impl Core {
    pub fn set_offers(&mut self, offers: impl Iterator<Item = Offer>) {
        self.lab.on_offer = offers.collect();
    }

    fn backlogs<'a>(&'a self, offer: &'a Offer) -> impl Iterator<Item = Backlog<'a>> {
        self.live.iter().filter(|run| !run.is_held()).flat_map(move |run| {
            run.queues().waiting_positions().filter_map(move |queue| Backlog::of(run, queue, offer))
        })
    }

    /// The waiting needs that a borrowed worker would meet if it were as `asked`, and for each, why
    /// the one that has arrived does not.
    pub fn check_arrival(&self, offer: &Offer, asked: &WorkerSpec, id: WorkerId) -> Vec<(Needs, Option<String>)> {
        let worker = &self.lab[id];
        let mut verdicts = Vec::new();
        for Backlog { run, demand, head, .. } in self.backlogs(offer) {
            if demand.check(asked).is_ok() {
                let helps = can_help(worker, demand, run.estimate(head).time);
                verdicts.push((demand.needs.clone(), (!helps).then(|| hindrance(worker, demand))));
            }
        }
        verdicts
    }

    /// At most `most` further workers to borrow. `coming` are those of any pool that have been asked
    /// for and have not joined; the ones that waiting tasks have a use for are taken out of it.
    /// `most_tasks` says for how many tasks with some needs the pool may be asked.
    pub fn workers_wanted(
        &self,
        offer: &Offer,
        coming: &mut Vec<WorkerSpec>,
        most: usize,
        most_tasks: impl Fn(&Needs) -> u64,
        now: Micros,
    ) -> Vec<WorkerSpec> {
        let mut wanted: Vec<WorkerSpec> = Vec::new();
        for backlog in self.backlogs(offer) {
            let Backlog { run, demand, head, .. } = backlog;
            let needs = &demand.needs;
            let fits = |spec: &WorkerSpec| demand.check(spec).is_ok();
            if needs.resources == Resources::default() && !wanted.is_empty() {
                continue;
            }
            let mut lacking =
                if run.is_recovering() { backlog.tasks } else { self.places_lacking(&backlog, offer, now) };
            lacking = lacking.min(most_tasks(needs));
            while let Some(position) = coming.iter().position(fits).filter(|_| lacking > 0) {
                lacking = lacking.saturating_sub(places(needs, &coming.remove(position)));
            }
            // The worker that lists a unit's items will be wanted for them next.
            let of_unit = run.demand_of_unit(head.unit);
            let needs =
                if head.part == Part::List && of_unit.check(&offer.largest).is_ok() { &of_unit.needs } else { needs };
            while lacking > 0 && wanted.len() < most && !run.is_recovering() {
                let tasks = lacking.min(places(needs, &offer.largest));
                wanted.push(sized_for(offer, needs, tasks));
                lacking -= tasks;
            }
        }
        wanted
    }

    /// How many more of a queue's tasks are worth running at once.
    fn places_lacking(&self, backlog: &Backlog<'_>, offer: &Offer, now: Micros) -> u64 {
        let Backlog { run, demand, head, last, tasks: waiting } = *backlog;
        let needs = &demand.needs;
        let estimate = run.estimate(head);
        // With nothing else to go by, a task is taken to last as long as any has so far, and as long again.
        let longest = self
            .running
            .iter()
            .map(|(_, attempt)| now - attempt.started)
            .max()
            .filter(|_| !estimate.known)
            .unwrap_or_default();
        let each = estimate.time.max(longest);
        let workers = || self.lab.iter().map(|(_, worker)| worker);
        let able = || workers().filter(|worker| can_help(worker, demand, estimate.time));
        let at_once: u64 = able().map(|worker| places(needs, worker.spec())).sum();
        // Enough to do them all in the time that a worker takes to come, or that one of them takes.
        let worthwhile =
            (waiting as f64 * each.seconds() / each.max(offer.arrives_in).seconds().max(1e-3)).ceil().max(1.0) as u64;
        let Some(opening) = able().filter_map(|worker| Some((worker.opening(needs, now)?.0 - now).max(longest))).min()
        else {
            return worthwhile;
        };
        let after = |task: TaskId| match head.part {
            Part::Batch { .. } => each + run.tail_after(head.unit),
            _ => run.tail(task.unit).max(each),
        };
        let last_starts = opening + each.times(((waiting - 1) / at_once.max(1)) as f64);
        let alone = (opening + after(head)).max(last_starts + after(last));
        let other_chain = run
            .front(&self.ages(run, now), self.lab.total())
            .filter(|(_, unit)| run.needs(*unit) != needs)
            .map_or(Micros::ZERO, |(chain, _)| chain);
        if alone > (offer.arrives_in + after(head)).max(other_chain) { worthwhile } else { 0 }
    }
}
