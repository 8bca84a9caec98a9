//! Keeping the runners' keys out of logs, messages and results.

use std::fs::File;
use std::path::Path;

use aho_corasick::{AhoCorasick, MatchKind};

/// A shorter value, such as the `none` that local servers take, is no secret and is common text.
const SHORTEST: usize = 8;

#[derive(Clone, Default)]
pub struct Keys(Option<AhoCorasick>);

impl Keys {
    pub fn new(values: Vec<String>) -> Self {
        let secrets: Vec<&str> =
            values.iter().map(|value| value.trim()).filter(|value| value.len() >= SHORTEST).collect();
        Self(
            (!secrets.is_empty()).then(|| {
                AhoCorasick::builder().match_kind(MatchKind::Standard).build(secrets).expect("keys are short")
            }),
        )
    }

    pub fn is_name_of_one(variable: &str) -> bool {
        ["KEY", "TOKEN", "SECRET", "PASSWORD"].iter().any(|end| variable.ends_with(end))
    }

    pub fn hide(&self, text: &str) -> String {
        self.0
            .as_ref()
            .map_or_else(|| text.to_owned(), |keys| keys.replace_all(text, &vec!["[key]"; keys.patterns_len()]))
    }

    pub fn are_in_file(&self, path: &Path) -> bool {
        let keys = self.0.as_ref().filter(|_| path.is_file());
        keys.zip(keys.and_then(|_| File::open(path).ok()))
            .is_some_and(|(keys, file)| keys.stream_find_iter(file).next().is_some_and(|found| found.is_ok()))
    }
}
