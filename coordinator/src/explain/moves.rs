//! What has been sent to the workers for a run, and what is on its way.

use fanwave_core::{Move, Run};
use fanwave_plan::UnitId;
use fanwave_proto::v1;

use super::{SHOWN, finding};
use crate::engine::Engine;
use crate::run_data::RunData;

fn view(moved: &Move, total_bytes: Option<u64>) -> v1::MoveView {
    v1::MoveView {
        from: moved.from.as_ref().map(ToString::to_string),
        to: moved.to.to_string(),
        bytes: moved.bytes,
        bytes_per_second: moved.bytes_per_second().round(),
        total_bytes,
    }
}

pub fn of_run(engine: &Engine, run: &Run, data: &RunData) -> Option<v1::MovedView> {
    let under_way = engine.core().moves_under_way(run.id(), |_| true).take(SHOWN);
    let moved = v1::MovedView {
        from_workers: data.moves().bytes_from_workers(),
        from_coordinator: data.moves().bytes_from_coordinator(),
        under_way: under_way.map(|(moved, total)| view(&moved, Some(total))).collect(),
    };
    (moved != v1::MovedView::default()).then_some(moved)
}

/// Those that are on their way come first.
pub fn of_unit(engine: &Engine, run: &Run, data: &RunData, unit: UnitId) -> Vec<v1::MoveView> {
    let (core, mut views) = (engine.core(), Vec::new());
    if run.held_tasks(unit).any(|task| matches!(task.state, fanwave_core::TaskState::Running(_))) {
        let under_way = core.moves_under_way(run.id(), |task| task.unit == unit);
        views.extend(under_way.take(SHOWN).map(|(moved, total)| view(&moved, Some(total))));
        let arrived =
            run.held_tasks(unit).flat_map(|task| core.moves_for(run.id(), task.id)).map(|moved| view(moved, None));
        let is_new =
            |arrived: &v1::MoveView| views.iter().all(|shown| (&shown.from, &shown.to) != (&arrived.from, &arrived.to));
        views.extend(arrived.filter(is_new).take(SHOWN).collect::<Vec<_>>());
    }
    views.extend(data.moves().of(unit).iter().map(|moved| view(moved, None)));
    views
}

pub(super) fn findings(moves: &[v1::MoveView]) -> Vec<v1::Finding> {
    let kind = |moved: &v1::MoveView| if moved.total_bytes.is_some() { "receiving" } else { "received" };
    moves.iter().map(|moved| finding(&moved.to, kind(moved), moved)).collect()
}

pub(super) fn findings_of_run(engine: &Engine, run: &Run, data: &RunData) -> Vec<v1::Finding> {
    let Some(moved) = of_run(engine, run, data) else { return Vec::new() };
    let total = moved.has_any().then(|| finding("all tasks", "total", &moved));
    total.into_iter().chain(findings(&moved.under_way)).collect()
}
