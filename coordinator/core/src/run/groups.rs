//! The model units that are dispatched together, and which of their tasks are waiting.

use std::collections::BTreeSet;

use fanwave_plan::{Plan, RunnerKind, Shape, UnitId};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::resolve::DemandId;
use crate::{TaskId, WorkerId};

/// How a group's tasks reach their runner.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Grouping {
    /// A request for each, all from one worker.
    Requests,
    /// One process of a local program, which needs what one task does.
    OneProgram,
    /// One agent, whose delegates each need what their task does.
    Delegates,
}

impl Grouping {
    pub fn of(shape: Shape, runner: RunnerKind) -> Option<Self> {
        match (shape, runner) {
            (Shape::BulkPrompt, RunnerKind::Endpoint) => Some(Self::Requests),
            (Shape::BulkPrompt, RunnerKind::Program) => Some(Self::OneProgram),
            (Shape::Subagents, RunnerKind::Agent) => Some(Self::Delegates),
            _ => None,
        }
    }
}

/// The tasks of one step in one wave that have the same demand.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct GroupKey {
    first_unit: UnitId,
    demand: DemandId,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Groups {
    /// The first unit of its step in its wave, for each unit of a step that is dispatched as a group.
    first_units: HashMap<UnitId, UnitId>,
    #[serde(skip)]
    queued: HashMap<GroupKey, BTreeSet<TaskId>>,
    /// The worker that each group's requests go from.
    #[serde(skip)]
    homes: HashMap<GroupKey, WorkerId>,
}

impl Groups {
    /// Finds the groups among the units from `first` on.
    pub(super) fn grow(&mut self, plan: &Plan, first: usize) {
        let mut firsts = HashMap::default();
        for (id, unit) in (first as u32..).map(UnitId).zip(&plan.units[first..]) {
            if matches!(unit.shape, Shape::BulkPrompt | Shape::Subagents) && unit.is_model() && !unit.goes_alone() {
                let terms = (&unit.settings.env, &unit.settings.tools_allowed, &unit.settings.tools_denied);
                let step = if unit.split { &unit.id } else { unit.step() };
                self.first_units.insert(id, *firsts.entry((unit.wave, step, unit.shape, terms)).or_insert(id));
            }
        }
    }

    pub(super) fn first_unit(&self, unit: UnitId) -> Option<UnitId> {
        self.first_units.get(&unit).copied()
    }

    pub(super) fn key(&self, task: TaskId, demand: DemandId) -> Option<GroupKey> {
        let first_unit = self.first_unit(task.unit).filter(|_| task.part.runs_command())?;
        Some(GroupKey { first_unit, demand })
    }

    pub(super) fn note_queued(&mut self, task: TaskId, demand: DemandId) {
        if let Some(key) = self.key(task, demand) {
            self.queued.entry(key).or_default().insert(task);
        }
    }

    pub(super) fn note_dequeued(&mut self, task: TaskId, demand: DemandId) {
        if let Some(members) = self.key(task, demand).and_then(|key| self.queued.get_mut(&key)) {
            members.remove(&task);
        }
    }

    pub fn queued_in(&self, group: GroupKey) -> impl Iterator<Item = TaskId> {
        self.queued.get(&group).into_iter().flatten().copied()
    }

    pub fn home_of(&self, group: GroupKey) -> Option<WorkerId> {
        self.homes.get(&group).copied()
    }

    pub fn set_home(&mut self, group: GroupKey, worker: WorkerId) {
        self.homes.insert(group, worker);
    }
}
