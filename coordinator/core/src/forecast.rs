//! The real core, driven in virtual time by workers on which every estimate comes true.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fanwave_plan::{Micros, UnitId};

use crate::{
    AttemptId, Bound, Config, Core, Effect, Event, Hello, Load, Outcome, Part, Report, Reuse, Run, TaskId, WorkerSpec,
    Yield,
};

pub struct Forecast {
    /// The run as it would end. It is still in progress if some unit fits no worker.
    pub run: Run,
    pub finish: Micros,
    pub bound: Bound,
}

/// How `run`, which has not started, would go on an idle `lab`. Approvals are taken as given.
pub fn forecast(run: Run, lab: &[WorkerSpec]) -> Forecast {
    let estimates = run.estimates().clone();
    simulate(run, lab, |unit| estimates.per_task(unit).time)
}

/// Likewise, if each task of a unit really `takes` this long, whatever was estimated.
pub fn simulate(mut run: Run, lab: &[WorkerSpec], mut takes: impl FnMut(UnitId) -> Micros) -> Forecast {
    let bound = run.lower_bound(lab);
    let id = run.id();
    run.approve_all();
    run.set_submitted_at(Micros::ZERO);
    let mut core = idle_core(lab);
    let mut events = vec![Event::Submitted(Box::new(run))];
    let (mut now, mut running, mut effects) = (Micros::ZERO, BinaryHeap::new(), Vec::new());
    while !events.is_empty() {
        events.drain(..).for_each(|event| core.handle(now, event).expect("only people's requests are refused"));
        core.schedule(now);
        core.take_effects(&mut effects);
        for effect in effects.drain(..) {
            match effect {
                Effect::Start(start) => {
                    let took = if start.task.part.runs_command() { takes(start.task.unit) } else { Micros::ZERO };
                    running.push(Reverse((now + took, start.attempt, start.worker, start.task, took)));
                }
                Effect::LookUp(run, task) => events.push(Event::LookedUp(run, task, Reuse::Miss)),
                Effect::Sync => events.push(Event::Synced(u64::MAX)),
                _ => {}
            }
        }
        // One end at a time, as a live coordinator sees them.
        if let Some(Reverse((end, attempt, worker, TaskId { unit, part }, took))) =
            events.is_empty().then(|| running.pop()).flatten()
        {
            let outcome = Outcome::Completed(Yield {
                fingerprint: 0,
                items: if part == Part::List { expected_items(core.run(id).expect("it is live"), unit) } else { 0 },
            });
            events.push(Event::Finished(worker, attempt, Report { outcome, took, spent: Default::default() }));
            now = end;
        }
    }
    Forecast { run: core.into_run(id), finish: now, bound }
}

fn idle_core(lab: &[WorkerSpec]) -> Core {
    let mut core = Core::new(Config { lease: Micros::NEVER }, AttemptId(1), Micros::ZERO);
    core.handle(Micros::ZERO, Event::Synced(u64::MAX)).expect("it is never refused");
    for (spec, home) in lab.iter().zip(0..) {
        let hello = Hello { spec: spec.clone(), home, session: 1, dial: 1, load: Load::default(), claims: Vec::new() };
        // A second worker of one name is left out, as it would be from a live lab.
        core.handle(Micros::ZERO, Event::Hello(Box::new(hello))).ok();
    }
    core
}

fn expected_items(run: &Run, unit: UnitId) -> u32 {
    let settings = &run.plan()[unit].settings;
    settings.item_count.map_or(run.estimates().tasks(unit).saturating_mul(settings.batch), |count| count as u32)
}
