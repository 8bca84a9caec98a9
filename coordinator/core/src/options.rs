//! What a run's submitter chose, beside its plan.

use fanwave_plan::{Budget, UnitId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunOptions {
    pub priority: i32,
    /// Irreversible units that need no further approval.
    pub approved: Vec<UnitId>,
    /// Queue units that fit no known worker, where they would be refused.
    pub wait_for_workers: bool,
    /// Cap each unit's cpu at the largest worker's.
    pub cap_cpu: bool,
    /// Look for an earlier result of every task, not only of units with `cache`.
    pub reuse_all: bool,
    /// Units for which no earlier result may stand in.
    pub redo: Vec<UnitId>,
    /// The only runner that model units and judges go to.
    pub agent: Option<String>,
    /// Let `local_only` units go to runners that are not local.
    pub allow_remote_models: bool,
    pub budget: Budget,
    /// A model wrote the plan, so its commands wait for approval.
    pub by_a_model: bool,
    /// Every unit is confined.
    pub confined: bool,
    /// Each unit does only this many of its items, from the first.
    pub limit: Option<u32>,
}
