//! What each unit still waits for, and what it is built on. Units are only ever added.

use std::collections::BTreeMap;

use fanwave_plan::{Plan, UnitId};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::TaskId;

/// Stands for a set of results. An attempt carries the mark of its inputs, so that after a restart it
/// is adopted only if those are still the run's.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Mark(u64);

impl Mark {
    /// Workers hand marks back to newer builds too, so the mix is spelled out. It takes in the task, so
    /// that two dependencies which swap their results give another sum.
    pub fn of(task: TaskId, fingerprint: u64) -> Self {
        Self(fingerprint).at(task.unit.0, task.part.items().start)
    }

    /// Another mark for each place.
    pub fn at(self, major: u32, minor: u32) -> Self {
        let place = u64::from(major) << 32 | u64::from(minor);
        let mixed = (self.0 ^ place.wrapping_mul(0x9e37_79b9_7f4a_7c15)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        Self(mixed ^ mixed >> 29)
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }

    pub fn number(self) -> u64 {
        self.0
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Node {
    /// Dependencies that have not completed.
    waiting: u32,
    /// The results of those that have.
    inputs: Mark,
    /// An invalidator, or what one depends on.
    is_urgent: bool,
    /// An invalidator of its sub-plan has failed.
    is_abandoned: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Graph {
    nodes: Vec<Node>,
    /// For each unit whose readers wait for a judge as well, the result that is being judged.
    judged: HashMap<UnitId, Mark>,
    /// The results that readers have been given, and that a review may yet take back.
    #[serde(default)]
    in_review: BTreeMap<UnitId, Mark>,
}

impl Graph {
    /// Adds the plan's newest units. `order` has each after its dependencies.
    pub fn grow(&mut self, plan: &Plan, order: &[UnitId]) {
        let node = |unit: &fanwave_plan::Unit| Node {
            waiting: unit.deps.len() as u32,
            is_urgent: unit.settings.is_invalidator,
            ..Node::default()
        };
        self.nodes.extend(plan.units[self.nodes.len()..].iter().map(node));
        for &unit in order.iter().rev() {
            if self.is_urgent(unit) {
                plan[unit].deps.iter().for_each(|dep| self.nodes[dep.index()].is_urgent = true);
            }
        }
    }

    /// Gives a unit the result of one dependency, and says whether it now has them all.
    pub fn satisfy(&mut self, unit: UnitId, result: Mark) -> bool {
        let node = &mut self.nodes[unit.index()];
        node.waiting -= 1;
        node.inputs = node.inputs.and(result);
        node.waiting == 0
    }

    /// The units of a sub-plan are built on the result that it came with.
    pub fn build_on(&mut self, children: impl Iterator<Item = UnitId>, result: Mark) {
        for (child, position) in children.zip(0..) {
            self.nodes[child.index()].inputs = result.and(Mark(position));
        }
    }

    /// How many of its dependencies have not completed.
    pub fn waiting(&self, unit: UnitId) -> u32 {
        self.nodes[unit.index()].waiting
    }

    pub fn inputs(&self, unit: UnitId) -> Mark {
        self.nodes[unit.index()].inputs
    }

    pub fn is_urgent(&self, unit: UnitId) -> bool {
        self.nodes[unit.index()].is_urgent
    }

    pub fn is_abandoned(&self, unit: UnitId) -> bool {
        self.nodes[unit.index()].is_abandoned
    }

    pub fn abandon(&mut self, unit: UnitId) {
        self.nodes[unit.index()].is_abandoned = true;
    }

    pub fn begin_review(&mut self, unit: UnitId, result: Mark) {
        self.in_review.insert(unit, result);
    }

    /// Says whether it was in review.
    pub fn end_review(&mut self, unit: UnitId) -> bool {
        self.in_review.remove(&unit).is_some()
    }

    pub fn is_in_review(&self, unit: UnitId) -> bool {
        self.in_review.contains_key(&unit)
    }

    pub fn all_in_review(&self) -> Vec<UnitId> {
        self.in_review.keys().copied().collect()
    }

    /// The readers of a unit in review wait for its result again.
    pub fn take_back(&mut self, unit: UnitId, readers: &[UnitId]) {
        let result = self.in_review.remove(&unit).expect("its review has started");
        for reader in readers {
            let node = &mut self.nodes[reader.index()];
            node.waiting += 1;
            node.inputs = Mark(node.inputs.0.wrapping_sub(result.0));
        }
    }

    pub fn refer_to_judge(&mut self, unit: UnitId, result: Mark) {
        self.judged.insert(unit, result);
    }

    pub fn before_judge(&self, unit: UnitId) -> Option<Mark> {
        self.judged.get(&unit).copied()
    }
}
