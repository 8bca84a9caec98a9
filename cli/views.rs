//! The words in the coordinator's views, as enums. A later release may send a word that this one does not know.

use fanwave_core::{FailureKind, GpuKind, RunState, UnitState};
use fanwave_proto::{Role, WorkerState, v1};

/// A unit's view, and the state that it names.
#[derive(Default, PartialEq)]
pub struct ReportedUnit {
    pub state: Option<UnitState>,
    pub view: v1::UnitView,
}

impl From<v1::UnitView> for ReportedUnit {
    fn from(view: v1::UnitView) -> Self {
        Self { state: view.state.parse().ok(), view }
    }
}

/// An unknown state counts as a failure, so that nothing waits for the run or trusts its results.
pub fn run_state(summary: &v1::RunSummary) -> RunState {
    summary.state.parse().unwrap_or(RunState::Failed)
}

pub fn worker_state(worker: &v1::WorkerView) -> Option<WorkerState> {
    worker.state.parse().ok()
}

pub fn role(identity: &v1::Identity) -> Option<Role> {
    identity.role.parse().ok()
}

pub fn failure_kind(unit: &v1::UnitView) -> Option<FailureKind> {
    variant(unit.failure.as_deref()?)
}

pub fn gpu_kind(gpu: &v1::GpuView) -> Option<GpuKind> {
    variant(&gpu.kind)
}

/// A view joins a name's words with `-`, and the stored form with `_`.
fn variant<T: serde::de::DeserializeOwned>(word: &str) -> Option<T> {
    serde_json::from_value(word.replace('-', "_").into()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_are_read_as_the_coordinator_writes_them() {
        for kind in [FailureKind::Budget, FailureKind::Schema, FailureKind::OutOfMemory] {
            let unit = v1::UnitView { failure: Some(kind.to_string()), ..Default::default() };
            assert_eq!(failure_kind(&unit), Some(kind));
        }
        let gpu = |kind: String| gpu_kind(&v1::GpuView { kind, ..Default::default() });
        assert_eq!(gpu(GpuKind::Integrated.to_string()), Some(GpuKind::Integrated));
        assert_eq!(gpu("of-a-later-release".into()), None);
    }
}
