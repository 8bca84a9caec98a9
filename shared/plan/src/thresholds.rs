//! The numbers that shapes, importance and the advisor gate turn on.

/// A recipe store can set each of them in its `plan_defaults`.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Thresholds {
    pub agent_fanout_min: u64,
    pub bulk_prompt_min: u64,
    pub subagents_min: u64,
    pub high_importance_readers: usize,
    pub advisor_max_steps: usize,
    pub advisor_min_units: usize,
    pub advisor_serial_min_steps: usize,
    pub advisor_serial_ratio: f64,
    pub advisor_min_readers: usize,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            agent_fanout_min: 10,
            bulk_prompt_min: 2,
            subagents_min: 4,
            high_importance_readers: 3,
            advisor_max_steps: 5,
            advisor_min_units: 12,
            advisor_serial_min_steps: 4,
            advisor_serial_ratio: 0.75,
            advisor_min_readers: 3,
        }
    }
}
