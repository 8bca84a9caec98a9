//! Looking ahead: trying other orders in virtual time, and keeping the one that ends soonest.
//!
//! The longest chain first is a good order until the lab is full. Then the time that a unit's
//! descendants wait for room matters as well. Packing a schedule backwards from its end measures
//! that, and gives each unit a rank that the real scheduler then tries.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fanwave_plan::{Micros, Resources, UnitId};
use fastrand::Rng;

use crate::forecast::{Forecast, forecast, simulate};
use crate::lab::LabSize;
use crate::{Run, RunState, WorkerSpec};

/// The search may simulate one task for this much of the run's expected length, which keeps it to
/// about a two-hundredth of that length. It counts tasks, not time, so its result is repeatable.
const RUN_TIME_PER_TASK: Micros = Micros(500);
const MOST_TASKS: u64 = 200_000;
/// What the plain order alone takes.
const FEWEST_TRIES: u64 = 1 + DELAYED_TRIES;
const MOST_TRIES: u64 = 300;

/// An order this close to the lower bound is left alone, and so is one that gains less than this.
const WORTHWHILE: f64 = 0.004;

/// How far ranks are shaken, as a share of the unit's own time, to leave a schedule that packing
/// no longer improves.
const SHAKE: f64 = 0.5;

/// A promising order is tried so many more times, with tasks late by this share on average.
const DELAYED_TRIES: u64 = 3;
const DELAY: f64 = 0.02;

/// Gives `run`, which has not started, a better order for `lab` if it finds one.
pub fn look_ahead(run: &mut Run, lab: &[WorkerSpec]) {
    let tasks: u64 = run.plan().ids().map(|unit| u64::from(run.estimates().tasks(unit))).sum();
    let tries = (run.lower_bound(lab).time.0 / RUN_TIME_PER_TASK.0).min(MOST_TASKS) / tasks.max(1);
    if tries <= FEWEST_TRIES || !run.plan().ids().all(|unit| run.estimates().per_task(unit).known) {
        return;
    }
    let plain = forecast(run.clone(), lab);
    let good_enough = plain.bound.time.times(1.0 + WORTHWHILE);
    if plain.run.state() != RunState::Completed || plain.finish <= good_enough {
        return;
    }
    let (mut random, mut tries) = (Rng::with_seed(0), tries.min(MOST_TRIES) - FEWEST_TRIES);
    let mut least = with_delays(run, plain.finish, lab);
    let (to_beat, mut ranks, mut shortest) = (least.times(1.0 - WORTHWHILE), Vec::new(), plain);
    while tries > 0 && least > good_enough.times(1.0 + DELAY) {
        let mut candidate = run.clone();
        let packed = pack_backwards(&shortest, lab, &mut random);
        candidate.set_order(packed.clone());
        let tried = forecast(candidate.clone(), lab);
        tries -= 1;
        if tried.finish.times(1.0 + DELAY) < least {
            let expected = with_delays(&candidate, tried.finish, lab);
            tries = tries.saturating_sub(DELAYED_TRIES);
            if expected < least {
                (least, ranks) = (expected, packed);
            }
        }
        if tried.finish <= shortest.finish {
            shortest = tried;
        }
    }
    if least < to_beat {
        run.set_order(ranks);
    }
}

/// The mean finish when tasks take a little longer than estimated. An order that is short only if
/// tasks end in exactly the expected sequence does badly here, as it would live.
fn with_delays(run: &Run, on_time: Micros, lab: &[WorkerSpec]) -> Micros {
    let finish = |seed| {
        let delayed = |unit: UnitId| {
            let share = Rng::with_seed(seed << 32 | u64::from(unit.0)).f64();
            run.estimates().per_task(unit).time.times(1.0 + 2.0 * DELAY * share)
        };
        simulate(run.clone(), lab, delayed).finish
    };
    let sum = (0..DELAYED_TRIES).map(finish).fold(on_time.times(1.0 + DELAY), |sum, finish| sum + finish);
    sum.times(1.0 / (DELAYED_TRIES + 1) as f64)
}

/// How long before the end each unit starts, if the schedule is packed from its end into the
/// lab's pooled resources, latest units first.
fn pack_backwards(schedule: &Forecast, lab: &[WorkerSpec], random: &mut Rng) -> Vec<Micros> {
    let (run, plan) = (&schedule.run, schedule.run.plan());
    let took = |unit: UnitId| run.last_task(unit).ended - run.unit_started(unit).unwrap_or_default();
    let shake = SHAKE * random.f64();
    let mut turn = |unit: UnitId| (run.last_task(unit).ended + took(unit).times(shake * random.f64()), unit);
    let LabSize { resources: mut free, gpus: mut free_gpus } = WorkerSpec::sum(lab.iter());
    let mut readers_left: Vec<usize> = plan.ids().map(|unit| plan.readers(unit).len()).collect();
    let mut ready: BinaryHeap<_> = plan.ids().filter(|unit| readers_left[unit.index()] == 0).map(&mut turn).collect();
    let (mut ranks, mut running, mut now) = (vec![Micros::ZERO; plan.units.len()], BinaryHeap::new(), Micros::ZERO);
    let demand =
        |unit: UnitId| -> (Resources, u64) { (run.needs(unit).resources, run.needs(unit).gpu.devices().into()) };
    loop {
        while let Some(&(_, unit)) = ready.peek() {
            let (resources, gpus) = demand(unit);
            if !(running.is_empty() || resources.fits_in(free) && gpus <= free_gpus) {
                break;
            }
            ready.pop();
            (free, free_gpus, ranks[unit.index()]) =
                (free - resources, free_gpus.saturating_sub(gpus), now + took(unit));
            running.push(Reverse((ranks[unit.index()], unit)));
        }
        let Some(Reverse((end, unit))) = running.pop() else { return ranks };
        (now, free, free_gpus) = (end, free + demand(unit).0, free_gpus + demand(unit).1);
        for &dep in &plan[unit].deps {
            readers_left[dep.index()] -= 1;
            if readers_left[dep.index()] == 0 {
                ready.push(turn(dep));
            }
        }
    }
}
