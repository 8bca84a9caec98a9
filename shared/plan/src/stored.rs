//! A plan as it is stored: checked and lowered, so that reading it back needs no parser of maps.
//! Settings that units share are written once.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::plan::Readers;
use crate::{Clause, Plan, Settings, TreeRules, Unit, UnitId};

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    ask: Option<Cow<'a, str>>,
    clauses: Cow<'a, [Clause]>,
    #[serde(default)]
    tree_rules: Cow<'a, TreeRules>,
    units: Cow<'a, [Unit]>,
    order: Cow<'a, [UnitId]>,
    settings: Vec<Arc<Settings>>,
    /// For each unit, a position in `settings`.
    settings_of_units: Vec<u32>,
}

impl Serialize for Plan {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut settings = Vec::new();
        let mut positions = HashMap::default();
        let position_of = |unit: &Unit| {
            *positions.entry(Arc::as_ptr(&unit.settings)).or_insert_with(|| {
                settings.push(unit.settings.clone());
                settings.len() as u32 - 1
            })
        };
        let settings_of_units = self.units.iter().map(position_of).collect();
        let stored = Stored {
            ask: self.ask.as_deref().map(Cow::Borrowed),
            clauses: Cow::Borrowed(&self.clauses),
            tree_rules: Cow::Borrowed(&self.tree_rules),
            units: Cow::Borrowed(&self.units),
            order: Cow::Borrowed(&self.order),
            settings,
            settings_of_units,
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Plan {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Stored::deserialize(deserializer)?.into_plan().ok_or_else(|| de::Error::custom("the stored plan is damaged"))
    }
}

impl Stored<'_> {
    fn into_plan(self) -> Option<Plan> {
        let mut units = self.units.into_owned();
        units.shrink_to_fit();
        let count = units.len();
        let mut named = units.iter().flat_map(|unit| &unit.deps).chain(self.order.iter());
        if self.settings_of_units.len() != count || self.order.len() != count || named.any(|id| id.index() >= count) {
            return None;
        }
        for (unit, position) in units.iter_mut().zip(self.settings_of_units) {
            unit.settings = self.settings.get(position as usize)?.clone();
        }
        Some(Plan {
            ask: self.ask.map(Cow::into_owned),
            clauses: self.clauses.into_owned(),
            tree_rules: self.tree_rules.into_owned(),
            readers: Readers::new(count, |unit| &units[unit.index()].deps),
            order: self.order.into_owned(),
            units,
            ..Plan::default()
        })
    }
}
