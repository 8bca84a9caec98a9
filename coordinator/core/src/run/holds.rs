//! What holds ready tasks back from their queues: invalidators that have yet to pass, and approvals.

use std::collections::{BTreeMap, BTreeSet};

use fanwave_plan::UnitId;
use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use crate::TaskId;

/// It keeps the search for a critical path linear, in a plan with an invalidator in each of thousands of waves.
const WAVES_COMPARED: usize = 64;

/// The invalidators of one plan, up to and including those of a wave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Gate {
    /// The unit whose sub-plan it is, or none for the run's own plan.
    pub parent: Option<UnitId>,
    pub wave: u32,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Holds {
    /// Ready tasks that have not been checked for holds yet.
    #[serde(skip)]
    unchecked: Vec<TaskId>,
    /// The invalidators of each wave that have yet to complete.
    invalidators: BTreeMap<Gate, BTreeSet<UnitId>>,
    /// Of each wave's, the last that has completed.
    #[serde(default)]
    passed: BTreeMap<Gate, UnitId>,
    #[serde(skip)]
    gated: BTreeMap<Gate, Vec<TaskId>>,
    approved: HashSet<UnitId>,
    /// Units that have become ready without the approval that they need.
    unapproved: BTreeSet<UnitId>,
}

impl Holds {
    pub fn add_unchecked(&mut self, task: TaskId) {
        self.unchecked.push(task);
    }

    pub fn unchecked(&self) -> &[TaskId] {
        &self.unchecked
    }

    pub fn take_unchecked(&mut self) -> Vec<TaskId> {
        std::mem::take(&mut self.unchecked)
    }

    pub fn add_invalidator(&mut self, unit: UnitId, own: Gate) {
        self.invalidators.entry(own).or_default().insert(unit);
    }

    pub fn has_invalidators(&self) -> bool {
        !self.invalidators.is_empty()
    }

    /// The invalidators that keep a gate shut.
    pub fn invalidators_at(&self, gate: Gate) -> impl Iterator<Item = UnitId> {
        self.invalidators.range(Gate { wave: 0, ..gate }..=gate).flat_map(|(_, units)| units).copied()
    }

    /// Those among which is the last to open a gate: one that keeps it shut, and the last of each of its latest waves.
    pub fn last_invalidators_at(&self, gate: Gate) -> impl Iterator<Item = UnitId> {
        let passed = self.passed.range(Gate { wave: 0, ..gate }..=gate).rev().take(WAVES_COMPARED);
        passed.map(|(_, unit)| *unit).chain(self.invalidators_at(gate).take(1))
    }

    pub fn is_shut(&self, gate: Gate) -> bool {
        self.invalidators_at(gate).next().is_some()
    }

    pub fn hold_at(&mut self, gate: Gate, task: TaskId) {
        self.gated.entry(gate).or_default().push(task);
    }

    pub fn gated(&self) -> impl Iterator<Item = TaskId> {
        self.gated.values().flatten().copied()
    }

    /// Notes that an invalidator has completed, and returns the tasks at the gates that this opens.
    pub fn pass(&mut self, unit: UnitId, own: Gate) -> Vec<TaskId> {
        let left = self.invalidators.get_mut(&own).expect("each invalidator completes once");
        left.remove(&unit);
        self.passed.insert(own, unit);
        if !left.is_empty() {
            return Vec::new();
        }
        self.invalidators.remove(&own);
        let gates = self.gated.range(Gate { wave: 0, ..own }..=Gate { wave: u32::MAX, ..own }).map(|(gate, _)| *gate);
        let opened: Vec<Gate> = gates.take_while(|&gate| !self.is_shut(gate)).collect();
        opened.iter().filter_map(|gate| self.gated.remove(gate)).flatten().collect()
    }

    pub fn approve(&mut self, unit: UnitId) {
        self.approved.insert(unit);
        self.unapproved.remove(&unit);
    }

    pub fn is_approved(&self, unit: UnitId) -> bool {
        self.approved.contains(&unit)
    }

    pub fn ask_approval(&mut self, unit: UnitId) {
        self.unapproved.insert(unit);
    }

    pub fn withdraw_request(&mut self, unit: UnitId) {
        self.unapproved.remove(&unit);
    }

    pub fn first_unapproved(&self) -> Option<UnitId> {
        self.unapproved.first().copied()
    }

    /// For a run that stops.
    pub fn clear(&mut self) {
        self.gated.clear();
        self.unapproved.clear();
    }
}
