//! When more machines would end a run sooner, and how large they should be.

use fanwave_plan::{GpuNeed, Micros, Needs, Resources};

use crate::run::{Class, Demand};
use crate::{Core, Part, Presence, Run, TaskId, Worker, WorkerId, WorkerSpec};

/// What a pool can lend.
#[derive(Clone, Debug)]
pub struct Offer {
    pub largest: WorkerSpec,
    /// How long a worker takes to arrive, and how long it may then work.
    pub arrives_in: Micros,
    pub stays_for: Micros,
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

impl Run {
    fn demand_of_task(&self, task: TaskId) -> &Demand {
        let class = self.slot(task).and_then(|slot| self.class_of(slot).ok());
        &self.classes[class.unwrap_or(self.units[task.unit.index()].class as usize)].demand
    }

    /// These may be more than its unit's, after it has run out of memory.
    pub fn needs_of_task(&self, task: TaskId) -> &Needs {
        &self.demand_of_task(task).needs
    }
}

impl Offer {
    /// A worker for `tasks` at once, in whole cores. It gets at least its cores' share of the memory.
    fn sized_for(&self, needs: &Needs, tasks: u64) -> WorkerSpec {
        let (most, sum) = (self.largest.total, crate::groups::summed(needs, tasks as usize));
        let millicores = sum.resources.millicores.max(1).next_multiple_of(1000).min(most.millicores);
        let share = (u128::from(most.ram_bytes) * u128::from(millicores) / u128::from(most.millicores)) as u64;
        let devices = match (needs.gpu, self.largest.gpus.first()) {
            (GpuNeed::Share { vram_bytes }, Some(gpu)) => tasks.div_ceil(gpu.vram_bytes / vram_bytes) as usize,
            _ => sum.gpu.devices() as usize,
        };
        let total =
            Resources { millicores, ram_bytes: sum.resources.ram_bytes.max(share), disk_bytes: most.disk_bytes };
        WorkerSpec { total, gpus: self.largest.gpus[..devices].into(), ..self.largest.clone() }
    }

    /// Why it could not take this task, if it could not.
    pub fn obstacle(&self, run: &Run, task: TaskId) -> Option<String> {
        let mismatch = run.demand_of_task(task).check(&self.largest).err();
        let estimate = run.estimate(task);
        let too_long = (estimate.known && estimate.time > self.stays_for)
            .then(|| format!("lends a worker for {}, and it takes {}", self.stays_for, estimate.time));
        mismatch.map(|mismatch| mismatch.describe(&self.largest).to_string()).or(too_long)
    }
}

impl Core {
    pub fn set_offers(&mut self, offers: impl Iterator<Item = Offer>) {
        self.lab.on_offer = offers.collect();
    }

    /// Each class that has tasks waiting which the pool could take, with the first of them.
    fn waiting_for<'a>(&'a self, offer: &'a Offer) -> impl Iterator<Item = (&'a Run, &'a Class, TaskId)> {
        let classes = self.live.iter().flat_map(|run| run.classes.iter().map(move |class| (run, class)));
        classes.filter_map(|(run, class)| {
            let head = run.tasks[class.queue.last()?.slot.0 as usize].id;
            offer.obstacle(run, head).is_none().then_some((run, class, head))
        })
    }

    /// The waiting needs that a borrowed worker would meet if it were as `asked`, and for each, why
    /// the one that has arrived does not.
    pub fn judge_arrival(&self, offer: &Offer, asked: &WorkerSpec, id: WorkerId) -> Vec<(Needs, Option<String>)> {
        let worker = &self.lab[id];
        let mut verdicts = Vec::new();
        for (run, class, head) in self.waiting_for(offer) {
            if class.demand.check(asked).is_ok() {
                let helps = can_help(worker, &class.demand, run.estimate(head).time);
                verdicts.push((class.demand.needs.clone(), (!helps).then(|| hindrance(worker, &class.demand))));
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
        for (run, class, head) in self.waiting_for(offer) {
            let (needs, fits) = (&class.demand.needs, |spec: &WorkerSpec| class.demand.check(spec).is_ok());
            if needs.resources == Resources::default() && !wanted.is_empty() {
                continue;
            }
            let mut lacking = if run.recovering {
                class.queue.len() as u64
            } else {
                self.places_lacking(run, class, head, offer, now)
            };
            lacking = lacking.min(most_tasks(needs));
            while let Some(position) = coming.iter().position(fits).filter(|_| lacking > 0) {
                lacking = lacking.saturating_sub(places(needs, &coming.remove(position)));
            }
            // The worker that lists a unit's items will be wanted for them next.
            let of_unit = &run.classes[run.units[head.unit.index()].class as usize].demand;
            let needs =
                if head.part == Part::List && of_unit.check(&offer.largest).is_ok() { &of_unit.needs } else { needs };
            while lacking > 0 && wanted.len() < most && !run.recovering {
                let tasks = lacking.min(places(needs, &offer.largest));
                wanted.push(offer.sized_for(needs, tasks));
                lacking -= tasks;
            }
        }
        wanted
    }

    /// How many more of the class's tasks are worth running at once.
    fn places_lacking(&self, run: &Run, class: &Class, head: TaskId, offer: &Offer, now: Micros) -> u64 {
        let (needs, waiting, estimate) = (&class.demand.needs, class.queue.len() as u64, run.estimate(head));
        // With nothing else to go by, a task is taken to last as long as any has so far, and as long again.
        let longest = self
            .attempts
            .values()
            .map(|attempt| now - attempt.started)
            .max()
            .filter(|_| !estimate.known)
            .unwrap_or_default();
        let each = estimate.time.max(longest);
        let workers = || self.lab.iter().map(|(_, worker)| worker);
        let able = || workers().filter(|worker| can_help(worker, &class.demand, estimate.time));
        let at_once: u64 = able().map(|worker| places(needs, worker.spec())).sum();
        // Enough to do them all in the time that a worker takes to come, or that one of them takes.
        let worthwhile =
            (waiting as f64 * each.seconds() / each.max(offer.arrives_in).seconds().max(1e-3)).ceil().max(1.0) as u64;
        let Some(opening) = able().filter_map(|worker| Some((worker.opening(needs, now)?.0 - now).max(longest))).min()
        else {
            return worthwhile;
        };
        let tail = |entry: Option<&crate::run::Queued>| {
            entry
                .map_or(Micros::ZERO, |entry| run.units[run.tasks[entry.slot.0 as usize].id.unit.index()].tail)
                .max(each)
        };
        let after = |entry| if head.part.items().is_empty() { tail(entry) } else { each + run.tail_after(head.unit) };
        let last_starts = opening + each.times(((waiting - 1) / at_once.max(1)) as f64);
        let alone = (opening + after(class.queue.last())).max(last_starts + after(class.queue.first()));
        let other_chain =
            self.front(run, now).filter(|(_, unit)| run.needs(*unit) != needs).map_or(Micros::ZERO, |(chain, _)| chain);
        if alone > (offer.arrives_in + after(class.queue.last())).max(other_chain) { worthwhile } else { 0 }
    }
}
