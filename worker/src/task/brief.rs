//! The facts that a model's brief is written from.

use std::collections::HashMap;

use fanwave_plan::{Effort, UnitType};
use serde::{Deserialize, Serialize};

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
    /// The unit that made each input, by the name that it is staged under.
    pub makers: HashMap<String, String>,
    /// The units whose work it passes or sends back.
    pub reviews: Vec<String>,
    /// It may end with a question.
    pub may_ask: bool,
    pub exchanges: Vec<Exchange>,
    /// A review or a judge may have it done again.
    pub may_be_sent_back: bool,
    /// For a review or a merge: what each of its units was to do.
    pub purposes: Vec<String>,
}

/// A question of an agent's that has been answered.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    pub question: String,
    pub answer: String,
}

impl Brief {
    /// Whether its verdict is its whole purpose, so that nothing can stand in for that.
    pub fn is_a_verdict(&self) -> bool {
        self.is_invalidator || !self.reviews.is_empty() || self.unit_type == Some(UnitType::Review)
    }

    /// Empty if the unit has no type.
    pub fn type_name(&self) -> String {
        self.unit_type.map(|unit_type| unit_type.to_string()).unwrap_or_default()
    }
}
