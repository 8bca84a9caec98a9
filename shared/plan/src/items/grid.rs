//! Every combination of some fields' values.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::limits;

/// A list of values for each field. The last field changes fastest.
#[derive(Clone, Debug, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Grid(#[schemars(with = "std::collections::BTreeMap<String, Vec<Value>>")] Map<String, Value>);

/// The order of the fields decides that of the rows, and a `Map` ignores it.
impl PartialEq for Grid {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().eq(&other.0)
    }
}

impl std::hash::Hash for Grid {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl Grid {
    /// A single value counts as a list of one.
    fn axes(&self) -> impl DoubleEndedIterator<Item = (&String, &[Value])> {
        self.0
            .iter()
            .map(|(field, values)| (field, values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice)))
    }

    pub(super) fn count(&self) -> u64 {
        self.axes().map(|(_, values)| values.len() as u64).fold(1, u64::saturating_mul)
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = String> {
        (0..self.count() as usize).map(|mut position| {
            let mut fields = Vec::new();
            for (field, values) in self.axes().rev() {
                fields.push((field.clone(), values[position % values.len()].clone()));
                position /= values.len();
            }
            Value::Object(fields.into_iter().rev().collect()).to_string()
        })
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if let Some((field, _)) = self.axes().find(|(_, values)| values.is_empty()) {
            Err(format!("the grid has no values for {field:?}"))
        } else if self.0.is_empty() {
            Err("the grid has no fields".into())
        } else if crate::json::to_string(self).len() > limits::ITEM_BYTES {
            Err(format!("the grid is longer than the limit of {} bytes; put its rows in a `jsonl`", limits::ITEM_BYTES))
        } else {
            Ok(())
        }
    }
}
