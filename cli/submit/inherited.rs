//! The variables that units on this machine inherit, remembered so that a retry can tell which have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use fanwave_plan::{Unit, variables};
use serde::{Deserialize, Serialize};

/// A hash of each value, which may be a secret.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Inherited(BTreeMap<String, String>);

impl Inherited {
    pub fn of_this_process() -> &'static Self {
        static HASHED: LazyLock<Inherited> = LazyLock::new(Inherited::hash_variables);
        &HASHED
    }

    fn hash_variables() -> Self {
        let mut hashes = BTreeMap::new();
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            if fanwave_worker::can_change_results(&name) && !name.starts_with("FANWAVE_") {
                hashes.insert(name.into_owned(), blake3::hash(value.as_encoded_bytes()).to_hex()[..16].to_owned());
            }
        }
        Self(hashes)
    }

    /// The names of those that were set, changed or unset since `earlier`. None if that was not recorded.
    pub fn changed_since<'a>(&'a self, earlier: &'a Self) -> BTreeSet<&'a str> {
        if earlier.0.is_empty() {
            return BTreeSet::new();
        }
        let names = self.0.keys().chain(earlier.0.keys());
        names.filter(|&name| self.0.get(name) != earlier.0.get(name)).map(String::as_str).collect()
    }
}

/// Whether a unit's commands or its `env` name a variable.
pub fn is_named_by(unit: &Unit, name: &str) -> bool {
    let words = unit.commands().into_iter().flatten().flat_map(|command| command.argv());
    words.chain(unit.settings.env.values().map(String::as_str)).any(|text| variables::mentions(text, name))
}
