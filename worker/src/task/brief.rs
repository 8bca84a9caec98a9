//! The facts that a model's brief is written from.

use std::collections::HashMap;

use fanwave_plan::{Effort, UnitType};

pub struct Brief {
    pub ask: String,
    pub clauses: Vec<String>,
    pub unit_type: Option<UnitType>,
    pub prompt: String,
    pub note: String,
    pub verify: String,
    /// Inputs that are words about something, and no file.
    pub described: Vec<String>,
    /// The map's name for each input or output that is staged under another.
    pub true_names: HashMap<String, String>,
    /// The unit's bare `item_count`, if that is above 1.
    pub item_count: Option<u64>,
    pub effort: Effort,
    pub capabilities: Vec<String>,
    /// Why its previous attempt failed.
    pub last_error: String,
    /// Each call must first be reserved from the run's budget.
    pub is_budgeted: bool,
    pub has_dollar_budget: bool,
    pub tools_allowed: Option<Vec<String>>,
    pub tools_denied: Vec<String>,
    pub is_invalidator: bool,
}

impl Brief {
    /// Empty if the unit has no type.
    pub fn type_name(&self) -> String {
        self.unit_type.map(|unit_type| unit_type.to_string()).unwrap_or_default()
    }
}
