//! Random labs and plans. The invariant checker covers bookings, devices, dependencies and
//! invalidators at every step; these add what it cannot see in one state.

use fanwave_core::*;
use fanwave_plan::{Micros, UnitId};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::story::*;

fn labs() -> impl Strategy<Value = Vec<WorkerSpec>> {
    let one = (1..9u64, 1..17u64, prop::collection::vec(prop::sample::select(vec![8.0, 24.0]), 0..3), any::<bool>());
    // The larger size passes the point where the scheduler starts to remember its refusals.
    prop_oneof![4 => prop::collection::vec(one.clone(), 1..5), 1 => prop::collection::vec(one, 65..70)].prop_map(
        |workers| {
            let spec = |(n, (cpu, ram, gpus, able)): (usize, (_, _, Vec<f64>, bool))| WorkerSpec {
                capabilities: able.then(|| "x".to_owned()).into_iter().collect(),
                ..with_gpus(worker(&format!("w{n}"), cpu, ram), &gpus)
            };
            workers.into_iter().enumerate().map(spec).collect()
        },
    )
}

fn needs() -> impl Strategy<Value = Value> {
    let gpu = prop::sample::select(vec![
        json!({}),
        json!({}),
        json!({}),
        json!({"gpu": true}),
        json!({"gpus": 2}),
        json!({"vram_gb": 6}),
        json!({"capabilities": ["x"]}),
    ]);
    (gpu, 1..17u32, 0..12u32, prop::option::of(1..60u32), prop::bool::weighted(0.2)).prop_map(
        |(mut needs, half_cores, ram, minutes, scale_up)| {
            (needs["cpu"], needs["ram_gb"], needs["minutes"], needs["scale_up"]) =
                (json!(f64::from(half_cores) / 2.0), json!(ram), json!(minutes), json!(scale_up));
            needs
        },
    )
}

fn plans() -> impl Strategy<Value = Vec<Value>> {
    let one = (needs(), prop::collection::vec(any::<prop::sample::Index>(), 0..3), prop::bool::weighted(0.08));
    prop::collection::vec(one, 1..40).prop_map(|units| {
        let unit = |(n, (needs, deps, gate)): (usize, (Value, Vec<prop::sample::Index>, bool))| {
            let deps: Vec<_> = deps.iter().filter(|_| n > 0).map(|dep| format!("u{}", dep.index(n))).collect();
            json!({"id": format!("u{n}"), "needs": needs, "deps": deps, "is_invalidator": gate})
        };
        units.into_iter().enumerate().map(unit).collect()
    })
}

/// Gives the units that fit no worker the default needs.
fn made_to_fit(mut units: Vec<Value>, lab: &[WorkerSpec]) -> Vec<Value> {
    for unit in &mut units {
        let alone = plan(json!([{"id": "u", "needs": unit["needs"]}]));
        if !new_run(RunId(0), &alone, RunOptions::default(), lab).refusals(lab).is_empty() {
            unit["needs"] = json!({});
        }
    }
    units
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn everything_that_fits_finishes_in_whatever_order_tasks_end(lab in labs(), plans in prop::collection::vec(plans(), 1..4), seed: u64) {
        let (mut story, mut random) = (Story::on(lab.clone()), fastrand::Rng::with_seed(seed));
        let runs: Vec<_> = plans.into_iter().map(|units| story.submit(made_to_fit(units, &lab))).collect();
        while !story.running.is_empty() {
            let start = story.running.swap_remove(random.usize(..story.running.len()));
            story.now += Micros::from_secs(random.u64(..600));
            story.tell(Event::Finished(start.worker, start.attempt, Report::new(completed(), Micros::ZERO)));
        }
        for run in runs {
            prop_assert_eq!(story.run(run).state(), RunState::Completed);
        }
    }

    #[test]
    fn a_lone_unit_goes_to_the_smallest_worker_that_fits(lab in labs(), mut needs in needs()) {
        needs["scale_up"] = json!(false);
        let units = made_to_fit(many("u", 1, needs), &lab);
        let size = |spec: &WorkerSpec| (spec.gpus.iter().map(|gpu| gpu.vram_bytes).sum::<u64>(), spec.total.millicores, spec.total.ram_bytes);
        let fits = |spec: &&WorkerSpec| {
            let alone = std::slice::from_ref(*spec);
            new_run(RunId(0), &plan(units.clone().into()), RunOptions::default(), alone).refusals(alone).is_empty()
        };
        let mut story = Story::on(lab.clone());
        story.submit(units.clone());
        prop_assert_eq!(Some(size(story.core.lab()[story.running[0].worker].spec())), lab.iter().filter(fits).map(size).min());
    }

    #[test]
    fn a_forecast_respects_its_bound_and_looking_ahead_never_lengthens_it(lab in labs(), units in plans()) {
        let mut run = new_run(RunId(1), &plan(made_to_fit(units, &lab).into()), RunOptions::default(), &lab);
        let plain = forecast(run.clone(), &lab);
        look_ahead(&mut run, &lab);
        let searched = forecast(run, &lab);
        prop_assert_eq!(searched.run.state(), RunState::Completed);
        prop_assert!(searched.finish <= plain.finish && searched.finish + Micros(100) >= searched.bound.time);
        for (unit, task) in (0..).map(UnitId).zip(searched.run.tasks()) {
            prop_assert!(searched.run.plan()[unit].deps.iter().all(|&dep| Some(searched.run.last_task(dep).ended) <= task.started()));
        }
    }
}
