//! A live run's forecast in words: the time left, why that is not known, and what decides it.

use fanwave_core::{Doubt, Limit, Part, Run, RunId, RunState, Scarcity, Shortage, TaskId};
use fanwave_plan::{Micros, UnitId, names};
use fanwave_proto::v1;

use super::waits::{Waits, whose_runs};
use crate::engine::Engine;
use crate::views::worker_state;

const WORKERS_NAMED: usize = 3;

/// Fills in what a summary says of the future.
pub fn add_to(summary: &mut v1::RunSummary, engine: &Engine, run: &Run) {
    if run.state() != RunState::InProgress || run.is_stopping() {
        return;
    }
    let unknown =
        |kind: &str, detail: &str| v1::EtaDoubt { kind: kind.into(), detail: detail.into(), least_seconds: 0.0 };
    if let Some(trouble) = engine.store_trouble() {
        summary.eta_doubt = Some(unknown("stopped", trouble));
        return;
    }
    let Some(prospect) = engine.prospect(run.id()) else {
        summary.eta_doubt = Some(unknown("not-ready", "it is being worked out"));
        return;
    };
    let left = (prospect.end() - engine.now()).seconds();
    match prospect.doubt() {
        Some(doubt) => {
            let (kind, detail) = describe(engine, run, doubt);
            summary.eta_doubt = Some(v1::EtaDoubt { least_seconds: left, ..unknown(kind, &detail) });
        }
        None => summary.eta_seconds = Some(left),
    }
    if let Some(unit) = prospect.crowded() {
        let scarcity = engine.core().scarcity(run, unit);
        summary.limited_by = Some(scarcity.shortage.to_string().to_lowercase());
        summary.limit_detail = Some(limit(engine, &scarcity));
    } else if prospect.doubt().is_none() {
        summary.limited_by = Some(Limit::CriticalPath.to_string());
    }
}

pub fn starts_in(engine: &Engine, run: &Run, unit: UnitId) -> Option<Micros> {
    let start = engine.prospect(run.id())?.start_of(unit)?;
    (start > engine.now()).then(|| start - engine.now())
}

fn limit(engine: &Engine, scarcity: &Scarcity) -> String {
    let what = match scarcity.shortage {
        Shortage::Cpu => "CPUs",
        Shortage::Ram => "RAM",
        Shortage::Disk => "disk space",
        Shortage::Gpu => "GPUs",
        Shortage::Runner => "places for that model",
    };
    let mut words = match &scarcity.pin {
        Some(worker) => format!("the {what} of {worker}, which its units are pinned to"),
        None => format!("the lab's {what}"),
    };
    if !scarcity.rivals.is_empty() {
        words += &format!(", shared with {}", whose_runs(engine, &scarcity.rivals));
    }
    if !scarcity.away.is_empty() {
        let core = engine.core();
        let with_state = |&id: &_| format!("{} ({})", core.lab()[id].spec().name, worker_state(core, id).0);
        let away = names::some(scarcity.away.iter().map(with_state), scarcity.away.len(), WORKERS_NAMED);
        words += &format!(", without {away}");
    }
    words
}

fn describe(engine: &Engine, run: &Run, doubt: &Doubt) -> (&'static str, String) {
    let name = |of: RunId, task: TaskId| match engine.core().run(of) {
        Some(other) if of != run.id() => format!("{} of {}", other.name_of(task), whose_runs(engine, &[of])),
        Some(_) => run.name_of(task),
        None => "another run's task".to_owned(),
    };
    let whole = |unit: UnitId| TaskId::new(unit, Part::Whole);
    let id = |unit: UnitId| &run.plan()[unit].id;
    match *doubt {
        Doubt::Overdue(of, task, by) => ("overdue", format!("{} has taken {by} longer than expected", name(of, task))),
        Doubt::Untimed(of, task) if task.part == Part::Judge => {
            ("untimed", format!("{} has yet to be judged", name(of, task)))
        }
        Doubt::Untimed(of, task) => {
            ("untimed", format!("{} states no minutes, and nothing like it has run", name(of, whole(task.unit))))
        }
        Doubt::Uncounted(of, unit) => ("uncounted", format!("{} has yet to list its items", name(of, whole(unit)))),
        Doubt::Unreachable(ref worker) => {
            ("unreachable", format!("{worker} has one of the tasks, and does not answer"))
        }
        Doubt::Unplaced(unit) => {
            ("unplaced", format!("{} needs {}", id(unit), Waits::new(engine, run).room(run.next_task(unit))))
        }
        Doubt::Approval(unit) => ("approval", format!("{} needs approval", id(unit))),
        Doubt::Question(unit) => ("question", format!("{} waits for an answer", id(unit))),
        Doubt::Held => ("held", "the run is held".to_owned()),
        Doubt::Recovering => ("recovering", "not every worker has reported since the restart".to_owned()),
        Doubt::TooLarge => ("too-large", "the lab has too much work to forecast".to_owned()),
    }
}
