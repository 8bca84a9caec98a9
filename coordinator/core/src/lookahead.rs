//! Looking ahead: trying other orders in virtual time, and keeping the one that ends soonest.
//!
//! The longest chain first is a good order until the lab is full. Then the time that a unit's
//! descendants wait for room matters as well. Packing a schedule backwards from its end measures
//! that, and gives each unit a rank that the real scheduler then tries.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fanwave_plan::{Micros, Resources, UnitId};
use fastrand::Rng;

use crate::forecast::{Forecast, forecast};
use crate::{Run, RunState, WorkerSpec};

/// The search may simulate one task for this much of the run's expected length, which keeps it to
/// about a two-hundredth of that length. It counts tasks, not time, so its result is repeatable.
const RUN_TIME_PER_TASK: Micros = Micros(500);
const MOST_TASKS: u64 = 200_000;
const FEWEST_TRIES: u64 = 4;
const MOST_TRIES: u64 = 300;

/// An order this close to the lower bound is left alone, and so is one that gains less than this.
const WORTHWHILE: f64 = 0.004;

/// How far ranks are shaken, as a share of the unit's own time, to leave a schedule that packing
/// no longer improves.
const SHAKE: f64 = 0.5;

/// Gives `run`, which has not started, a better order for `lab` if it finds one.
pub fn look_ahead(run: &mut Run, lab: &[WorkerSpec]) {
    let tasks: u64 = run.plan.ids().map(|unit| u64::from(run.estimates.tasks(unit))).sum();
    let tries = (run.lower_bound(lab).time.0 / RUN_TIME_PER_TASK.0).min(MOST_TASKS) / tasks.max(1);
    if tries < FEWEST_TRIES || !run.plan.ids().all(|unit| run.estimates.per_task(unit).known) {
        return;
    }
    let plain = forecast(run.clone(), lab);
    let good_enough = plain.bound.time.times(1.0 + WORTHWHILE);
    if plain.run.state() != RunState::Completed || plain.finish <= good_enough {
        return;
    }
    let (to_beat, mut random) = (plain.finish.times(1.0 - WORTHWHILE), Rng::with_seed(0));
    let mut best = plain;
    for _ in 1..tries.min(MOST_TRIES) {
        let mut candidate = run.clone();
        candidate.ranks = pack_backwards(&best, lab, &mut random);
        let tried = forecast(candidate, lab);
        if tried.finish <= best.finish {
            best = tried;
        }
        if best.finish <= good_enough {
            break;
        }
    }
    if best.finish < to_beat {
        run.ranks = best.run.ranks;
        run.requeue();
    }
}

/// How long before the end each unit starts, if the schedule is packed from its end into the
/// lab's pooled resources, latest units first.
fn pack_backwards(schedule: &Forecast, lab: &[WorkerSpec], random: &mut Rng) -> Vec<Micros> {
    let (run, plan) = (&schedule.run, &schedule.run.plan);
    let took = |unit: UnitId| run.last_task(unit).ended - run.unit_started(unit).unwrap_or_default();
    let shake = SHAKE * random.f64();
    let mut turn = |unit: UnitId| (run.last_task(unit).ended + took(unit).times(shake * random.f64()), unit);
    let (mut free, mut free_gpus) = WorkerSpec::sum(lab.iter());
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
