//! What people would be told in the middle of a storm, held against what the machines are really doing.

use std::collections::BTreeSet;

use fanwave_core::{Chain, Part, Presence, Run, TaskId, TaskState, UnitState, Wait};
use fanwave_plan::{Micros, UnitId};

use super::World;
use super::machine::Machine;
use super::oracle::Oracle;
use crate::engine::Engine;
use crate::explain::live::{self, UnitViews};
use crate::run_data::RunData;

/// What a run time may include besides the attempt itself.
const DELIVERY: Micros = Micros::from_secs(1);

impl World {
    pub(super) fn check_answers(&mut self) {
        for (index, lab) in self.labs.iter_mut().enumerate() {
            let Some(engine) = lab.engine_mut().filter(|engine| engine.store_trouble().is_none()) else { continue };
            let (present, epoch) = engine.present();
            engine.take_in_forecast(present.forecast(), epoch);
            // Only of these does the engine know all that there is to know.
            let is_in_touch = |machine: &&Machine| {
                let session = engine.core().lab().id_of(&machine.name()).and_then(|worker| engine.session(worker));
                let is_current = |link| session.is_some_and(|session| session.connection() == Some(link));
                machine.lab() == index
                    && machine.link().is_some_and(|link| is_current(link) && self.context.network.is_quiet(link))
            };
            let in_touch: Vec<&Machine> = self.machines.iter().filter(is_in_touch).collect();
            for run in engine.core().live_runs() {
                let (_, data) = engine.run(run.id()).expect("it is live");
                in_touch.iter().for_each(|machine| check_running(engine, run, machine, &mut self.context.oracle));
                check_words(engine, run, data, &in_touch, &mut self.context.oracle);
                check_path(run, &engine.critical_path(run));
            }
        }
    }
}

fn check_running(engine: &Engine, run: &Run, machine: &Machine, oracle: &mut Oracle) {
    let is_there = |task: &TaskId| {
        run.held_task(*task).and_then(|task| task.placement.as_ref()).is_some_and(|own| own.worker == machine.name())
    };
    let shown: BTreeSet<TaskId> = engine.core().tasks_at_work(run).filter(is_there).collect();
    let real: Vec<_> = machine.at_work().filter(|(claim, _)| claim.run == run.id()).collect();
    // Once all have reported, a recovery waits only for a lookup or two.
    let awaits_a_worker = engine.core().lab().iter().any(|(_, worker)| worker.presence() == Presence::Awaited);
    // An irreversible unit is booked before it is sent.
    for task in shown.iter().filter(|task| !run.plan()[task.unit].starts_once()) {
        assert!(real.iter().any(|(claim, _)| claim.task == *task), "what counts as running is running");
    }
    for (claim, _) in real.iter().filter(|(claim, is_stopped)| !is_stopped && claim.task.part.runs_command()) {
        if !run.is_recovering() {
            let counts = shown.contains(&claim.task) || engine.core().is_lined_up(claim.attempt);
            assert!(counts, "what is running counts as running");
        } else if let Some(task) = run.held_task(claim.task).filter(|task| task.attempts == 0 && awaits_a_worker) {
            let unit = &run.plan()[task.id.unit];
            let is_plain = !unit.split && unit.deps.is_empty() && unit.parent().is_none() && !unit.starts_once();
            assert!(!is_plain || task.state != TaskState::Ready(Wait::Room), "a restart hides no running unit");
            oracle.saw_if(shown.contains(&task.id), "tasks shown as running during a recovery");
        }
    }
}

fn check_words(engine: &Engine, run: &Run, data: &RunData, in_touch: &[&Machine], oracle: &mut Oracle) {
    let summary = live::summary(engine, run, data);
    let mut unit_views = UnitViews::new(engine, run, data);
    let views: Vec<_> = run.plan().ids().map(|unit| unit_views.of(unit)).collect();
    let count = |state: UnitState| views.iter().filter(|view| view.state == state.to_string()).count() as u32;
    assert!(UnitState::ALL.iter().all(|&state| count(state) == run.counts()[state]), "the counts are the units'");
    assert!((0.0..=1.0).contains(&summary.progress()), "progress is a share");
    assert_eq!(summary.eta_seconds.is_some(), summary.eta_doubt.is_none() && !run.is_stopping());
    assert!(summary.eta_seconds.is_none() || !(run.is_held() || run.is_recovering()), "no time left is made up");
    oracle.saw_if(summary.eta_seconds.is_some(), "times left");

    let reasons = views.iter().filter_map(|view| view.waiting_for.as_ref()).chain(&summary.held_up);
    let reasons: Vec<&String> = reasons.chain(summary.eta_doubt.as_ref().map(|doubt| &doubt.detail)).collect();
    oracle.saw_if(reasons.iter().any(|reason| reason.contains("does not answer")), "silent workers named");
    for name in in_touch.iter().map(|machine| machine.name()) {
        let absences =
            [", which does not answer", ", which is offline", ", which has not reported", " to report", " has one"];
        for words in absences.map(|absence| format!("{name}{absence}")) {
            assert!(reasons.iter().all(|reason| !reason.contains(&words)), "a worker in touch is not called absent");
        }
    }
    for (unit, view) in run.plan().ids().zip(&views).filter(|(unit, _)| run.unit_state(*unit) == UnitState::Blocked) {
        let Some(reason) = view.waiting_for.as_ref().filter(|_| run.plan().stream_of(unit).is_none()) else { continue };
        for &dep in &run.plan()[unit].deps {
            let is_named = reason.split([',', ' ']).any(|word| word == run.plan()[dep].id);
            assert_eq!(is_named, run.unit_state(dep) != UnitState::Completed, "a unit waits for what it lacks");
        }
    }
}

/// Each unit follows one that it had to wait for.
fn check_path(run: &Run, path: &Chain) {
    let plan = run.plan();
    for &[before, unit] in path.units().array_windows() {
        let is_awaited = |other: UnitId| plan[unit].deps.contains(&other) || plan[other].settings.is_invalidator;
        let follows = [before].into_iter().chain(plan.ancestors(before)).any(is_awaited);
        let leaves_a_sub_plan = plan.ancestors(before).any(|parent| plan.readers(parent).contains(&unit));
        assert!(follows || leaves_a_sub_plan || plan[unit].parent() == Some(before), "a path has only real edges");
    }
}

/// For a run that has ended.
pub(super) fn check_times(run: &Run, oracle: &Oracle) {
    let path = run.actual_path();
    check_path(run, &path);
    let ended = |unit: UnitId| run.last_task(unit).ended;
    for &[before, unit] in path.units().array_windows() {
        let until = [before].into_iter().chain(run.plan().ancestors(before)).map(ended).max();
        let latest = run.plan()[unit].deps.iter().map(|&dep| ended(dep)).max();
        assert!(until >= latest || run.plan().stream_of(unit).is_some(), "a path follows what ended last");
    }
    for task in run.tasks().filter(|task| task.state == TaskState::Completed && task.id.part == Part::Whole) {
        let Some(placement) = task.placement.filter(|_| !task.reused) else { continue };
        if let Some(took) = oracle.time_of(run.id(), placement.attempt).filter(|&took| took > Micros::ZERO) {
            assert!(task.ended - placement.started <= took + DELIVERY, "an outage is no part of a run time");
        }
    }
}
