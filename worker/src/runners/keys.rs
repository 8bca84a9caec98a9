//! Keeping the runners' keys from other runners and units, and out of logs, messages and results.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use aho_corasick::{AhoCorasick, MatchKind};

/// A shorter value, such as the `none` that local servers take, is no secret and is common text.
const SHORTEST: usize = 8;

/// A variable of the worker's, unless it is blank.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The worker's variables that hold some runner's key.
#[derive(Clone, Default)]
pub struct KeyVariables {
    names: HashSet<String>,
    values: HashSet<String>,
}

impl KeyVariables {
    pub fn add(&mut self, name: &str) {
        self.names.insert(name.to_owned());
        self.values.extend(variable(name).filter(|value| value.len() >= SHORTEST));
    }

    /// A copy of a key under another name is that key too.
    pub fn include(&self, name: &str, value: &str) -> bool {
        self.names.contains(name) || self.values.contains(value)
    }
}

#[derive(Clone, Default)]
pub struct Keys(Option<AhoCorasick>);

impl Keys {
    pub fn new(values: Vec<String>) -> Self {
        let mut secrets: Vec<&str> =
            values.iter().map(|value| value.trim()).filter(|value| value.len() >= SHORTEST).collect();
        secrets.sort_unstable();
        secrets.dedup();
        Self(
            (!secrets.is_empty()).then(|| {
                AhoCorasick::builder().match_kind(MatchKind::Standard).build(secrets).expect("keys are short")
            }),
        )
    }

    /// Whether a variable or a header with this name is likely to hold a secret.
    pub fn is_name_of_one(name: &str) -> bool {
        let name = name.to_uppercase();
        ["KEY", "TOKEN", "SECRET", "PASSWORD", "AUTHORIZATION", "TOKEN_BEDROCK"].iter().any(|end| name.ends_with(end))
    }

    pub fn hide(&self, text: &str) -> String {
        self.0
            .as_ref()
            .map_or_else(|| text.to_owned(), |keys| keys.replace_all(text, &vec!["[key]"; keys.patterns_len()]))
    }

    /// For a log, whose readers keep their place by its length.
    pub fn blot_out(&self, mut log: Vec<u8>) -> Vec<u8> {
        let found: Vec<_> = self.0.iter().flat_map(|keys| keys.find_iter(&log)).collect();
        for key in found {
            log[key.range()].fill(b'*');
        }
        log
    }

    pub fn are_in_file(&self, path: &Path) -> bool {
        let keys = self.0.as_ref().filter(|_| path.is_file());
        keys.zip(keys.and_then(|_| File::open(path).ok()))
            .is_some_and(|(keys, file)| keys.stream_find_iter(file).next().is_some_and(|found| found.is_ok()))
    }
}
