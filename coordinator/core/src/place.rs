//! Placement: the one test of a worker for a task, and the choice among those that pass.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use fanwave_plan::{GpuNeed, Micros, Needs, Resources};
use smallvec::SmallVec;

use crate::lab::{Aversion, Candidates, Demand, Devices, Reservation};
use crate::{Booking, Estimate, Lab, Mismatch, Presence, QueueId, RunId, Shortage, Worker, WorkerId};

/// Up to this size, a lab is tested afresh wherever the answer depends on what else is waiting.
/// In a larger one such a worker is tested again when its attempts or its reservation change.
const SMALL_LAB: usize = 64;

/// Why a worker does not take a task now.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    Never(Mismatch),
    SetAside,
    /// The task, or others of its run, failed there, and another worker fits.
    FailedThere,
    Offline,
    Drained,
    Paused,
    /// It would not fit beside other people's load even if fanwave had nothing there.
    Outside(Shortage),
    Busy(Shortage),
    /// It would still be running when the worker's hours end, this long from now.
    Closing(Micros),
    /// It would delay the waiting task that has reserved this worker, and expects it this long from now.
    Reserved(Micros),
    /// It would take the cores or RAM that waiting GPU units need there.
    KeptForGpus,
}

/// One task's question.
pub(crate) struct Ask<'a> {
    /// The queue that it is at the head of, whose reservation is its own.
    pub heads: Option<QueueId>,
    pub demand: &'a Demand,
    /// The other tasks of its queue ask for no less, so a worker without room for it has none for them.
    pub is_least: bool,
    /// Present if its queue has not already left out the workers that the task would rather avoid.
    pub most_aversion: Option<(RunId, Aversion)>,
    pub estimate: Estimate,
    /// It has been passed over for too long, and nothing is kept from it.
    pub overdue: bool,
    /// Workers that made its inputs.
    pub holders: SmallVec<WorkerId, 4>,
    /// How much of its large inputs each worker has.
    pub bytes_held: BTreeMap<WorkerId, u64>,
    /// That of its environment.
    pub recipe: Option<u64>,
    /// The worker that the rest of its group has gone to.
    pub only: Option<WorkerId>,
}

/// A queue whose tasks want a GPU.
pub(crate) struct GpuQueue {
    pub id: QueueId,
    pub demand: Arc<Demand>,
    pub waiting: usize,
}

pub(crate) struct Placer<'a> {
    pub lab: &'a Lab,
    pub now: Micros,
    pub pass: u64,
    pub gpu_queues: &'a [GpuQueue],
}

/// No worker takes the task. One might take a task like it that is no longer than this.
pub(crate) struct Gap(pub Option<Micros>);

#[derive(Clone)]
pub(crate) struct Choice {
    pub worker: WorkerId,
    pub runner_up: Option<WorkerId>,
    pub booking: Booking,
}

impl Placer<'_> {
    /// Tests a worker that could run the task if it were idle and online.
    pub fn fit(&self, worker: &Worker, ask: &Ask<'_>) -> Result<Devices, Obstacle> {
        let needs = &ask.demand.needs;
        self.is_available(worker)?;
        let devices = worker.fit(needs).map_err(Obstacle::Busy)?;
        let overruns =
            |left: &Micros| (ask.estimate.known || worker.spec().pool.is_some()) && ask.estimate.time > *left;
        if let Some(left) = worker.load.open_for.map(|left| worker.heard_at + left - self.now).filter(overruns) {
            return Err(Obstacle::Closing(left));
        }
        if needs.resources == Resources::default() {
            return Ok(devices);
        }
        if needs.gpu == GpuNeed::None && !ask.overdue && !self.leaves_room_for_gpus(worker, needs) {
            return Err(Obstacle::KeptForGpus);
        }
        let binding =
            worker.reservation.as_ref().filter(|held| held.pass == self.pass && Some(held.holder) != ask.heads);
        if let Some(opening) = binding.and_then(|reservation| self.delayed_opening(worker, reservation, ask, &devices))
        {
            return Err(Obstacle::Reserved(opening - self.now));
        }
        Ok(devices)
    }

    fn is_available(&self, worker: &Worker) -> Result<(), Obstacle> {
        if worker.presence != Presence::Online {
            Err(Obstacle::Offline)
        } else if worker.record.drained {
            Err(Obstacle::Drained)
        } else if worker.load.paused.is_some() {
            Err(Obstacle::Paused)
        } else {
            Ok(())
        }
    }

    /// When the reservation's holder expects to start, if the task would make that later.
    fn delayed_opening(
        &self,
        worker: &Worker,
        reservation: &Reservation,
        ask: &Ask<'_>,
        devices: &Devices,
    ) -> Option<Micros> {
        let (opening, mut usage) = worker.opening(&reservation.demand.needs, self.now)?;
        if ask.estimate.known && self.now + ask.estimate.time <= opening {
            return None;
        }
        usage.add(worker.spec(), &Booking::new(worker.spec(), &ask.demand.needs, devices));
        usage.fit(worker.spec(), &worker.load, &reservation.demand.needs).is_err().then_some(opening)
    }

    /// Whether every GPU here could still be fed after `needs` is booked. What running GPU units
    /// hold counts towards that, as their successors will have it.
    fn leaves_room_for_gpus(&self, worker: &Worker, needs: &Needs) -> bool {
        let spec = worker.spec();
        if spec.gpus.is_empty() || self.gpu_queues.is_empty() {
            return true;
        }
        let running = worker.booked_attempts.iter().filter(|booked| !booked.booking.gpus.is_empty()).count();
        let mut kept = Resources::default();
        for GpuQueue { demand, waiting, .. } in self.gpu_queues.iter().filter(|queue| queue.waiting > 0) {
            if demand.check(spec).is_err() || worker.fit_when_idle(&demand.needs).is_err() {
                continue;
            }
            let units = spec.places_on_gpus(demand.needs.gpu).min((waiting + running) as u64);
            kept = kept.zip(demand.needs.resources, |most, each| most.max(each.saturating_mul(units)));
        }
        let spare = spec.total - kept - (worker.usage.booked - worker.usage.beside_gpus);
        needs.resources.millicores <= spare.millicores && needs.resources.ram_bytes <= spare.ram_bytes
    }

    /// The smallest worker that takes the task, or with `scale_up` the largest, and the next best.
    pub fn choose(&self, candidates: &mut Candidates, ask: &Ask<'_>) -> Result<Choice, Gap> {
        let (needs, mut gap) = (&ask.demand.needs, None);
        let mut best: SmallVec<(Preference, WorkerId, Devices), 3> = SmallVec::new();
        let mut ruled_out: SmallVec<usize, 16> = SmallVec::new();
        for rank in candidates.maybe.ones() {
            let id = self.lab.at_rank(rank);
            let worker = &self.lab[id];
            let is_avoided = ask.most_aversion.is_some_and(|(run, most)| worker.aversion(ask.demand, run) > most);
            if is_avoided || ask.only.is_some_and(|only| only != id) {
                continue;
            }
            let preference = Preference::of(id, worker, ask);
            if let Some((second, ..)) = best.get(1).filter(|(second, ..)| *second < preference) {
                // Ranks ascend by size, so without `scale_up` only worse ones are left.
                if !needs.scale_up && second.size < preference.size {
                    break;
                }
                continue;
            }
            match self.fit(worker, ask) {
                Ok(devices) => {
                    best.insert(best.partition_point(|(other, ..)| *other < preference), (preference, id, devices));
                    best.truncate(2);
                }
                Err(Obstacle::Closing(left)) => gap = gap.max(Some(left)),
                Err(Obstacle::Reserved(left)) if self.lab.len() <= SMALL_LAB => gap = gap.max(Some(left)),
                // No attempt would end there to bring it back.
                Err(Obstacle::KeptForGpus) if self.lab.len() <= SMALL_LAB || worker.booked_attempts.is_empty() => {}
                Err(_) if ask.is_least => ruled_out.push(rank),
                Err(_) => {}
            }
        }
        ruled_out.into_iter().for_each(|rank| candidates.maybe.remove(rank));
        let (_, worker, devices) = best.first().ok_or(Gap(gap))?;
        let booking = Booking::new(self.lab[*worker].spec(), needs, devices);
        Ok(Choice { worker: *worker, runner_up: best.get(1).map(|(_, id, _)| *id), booking })
    }
}

/// The least is the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Preference {
    size: (bool, u64, u64, u64),
    lacks_environment: bool,
    bytes_held: Reverse<u64>,
    booked_millicores: u64,
    lacks_inputs: bool,
    /// Among workers of one size, ranks follow names.
    rank: u32,
}

impl Preference {
    fn of(id: WorkerId, worker: &Worker, ask: &Ask<'_>) -> Self {
        let needs = &ask.demand.needs;
        let (is_borrowed, vram, cores, ram) = worker.size;
        let size = match (needs.scale_up, needs.gpu) {
            (false, _) => worker.size,
            (true, GpuNeed::None) => (is_borrowed, 0, !cores, !ram),
            (true, _) => (is_borrowed, !vram, !cores, !ram),
        };
        Self {
            size,
            lacks_environment: ask.recipe.is_some_and(|recipe| !worker.load.environments.contains_key(&recipe)),
            bytes_held: Reverse(ask.bytes_held.get(&id).copied().unwrap_or(0)),
            booked_millicores: worker.usage.booked.millicores,
            lacks_inputs: !ask.holders.contains(&id),
            rank: worker.rank,
        }
    }
}
