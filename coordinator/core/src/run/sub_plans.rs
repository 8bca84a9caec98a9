//! The units that have answered with a sub-plan. Such a unit holds no booking while the sub-plan's
//! units run, and then one more task checks what they made and yields that as the unit's own.

use std::ops::Range;
use std::sync::Arc;

use fanwave_plan::{Plan, UnitId};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::graph::Mark;

#[derive(Clone, Serialize, Deserialize)]
struct OfUnit {
    /// As it was before it was grafted.
    plan: Arc<Plan>,
    children: Range<u32>,
    incomplete: usize,
    /// The result that it came with, and those of the units that have completed.
    results: Mark,
    /// What in it needs approval.
    exceeds: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct SubPlans(HashMap<UnitId, OfUnit>);

impl SubPlans {
    /// Grafts `sub_plan` into the run's `plan`, and returns its units, each after its dependencies.
    pub fn add(
        &mut self,
        plan: &mut Plan,
        parent: UnitId,
        sub_plan: Arc<Plan>,
        exceeds: Option<String>,
    ) -> Vec<UnitId> {
        let children = plan.graft(parent, Plan::clone(&sub_plan));
        let order = sub_plan.order().iter().map(|child| UnitId(child.0 + children.start)).collect();
        let incomplete = children.len();
        self.0.insert(parent, OfUnit { plan: sub_plan, children, incomplete, results: Mark::default(), exceeds });
        order
    }

    /// Grafts them all again, into the plan as it was submitted.
    pub fn graft_into(&self, plan: &mut Arc<Plan>) {
        let mut in_order: Vec<_> = self.0.iter().collect();
        in_order.sort_unstable_by_key(|(_, own)| own.children.start);
        for (&parent, own) in in_order {
            Arc::make_mut(plan).graft(parent, Plan::clone(&own.plan));
        }
    }

    pub fn contains(&self, unit: UnitId) -> bool {
        self.0.contains_key(&unit)
    }

    pub fn children(&self, unit: UnitId) -> impl Iterator<Item = UnitId> + use<> {
        self.0.get(&unit).map_or(0..0, |own| own.children.clone()).map(UnitId)
    }

    pub fn exceeds(&self, unit: UnitId) -> Option<&str> {
        self.0.get(&unit)?.exceeds.as_deref()
    }

    pub fn results(&self, unit: UnitId) -> Mark {
        self.0[&unit].results
    }

    pub fn note_result(&mut self, unit: UnitId, result: Mark) {
        let own = self.0.get_mut(&unit).expect("it has a sub-plan");
        own.results = own.results.and(result);
    }

    /// Says whether all of the parent's units have now completed.
    pub fn note_child_completed(&mut self, parent: UnitId, result: Mark) -> bool {
        self.note_result(parent, result);
        let own = self.0.get_mut(&parent).expect("it has a sub-plan");
        own.incomplete -= 1;
        own.incomplete == 0
    }
}
