//! Finding out from a command's output which paths it was denied. The kernel tells that only to its audit log.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use fanwave_plan::real_path;

use super::Policy;
use crate::system::{Access, Right};

/// How far from the words a path is looked for, and how many such places are remembered.
const NEAR_BYTES: usize = 400;
const PLACES_KEPT: usize = 16;
const PATHS_NAMED: usize = 3;

static WORDS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let words = ["permission denied", "EACCES"];
    AhoCorasick::builder().ascii_case_insensitive(true).build(words).expect("the words are short")
});

#[derive(Default)]
pub struct Denials {
    /// The end of what has been heard, as a message may come in pieces.
    recent: Vec<u8>,
    places: VecDeque<String>,
}

impl Denials {
    pub fn hear(&mut self, output: &[u8]) {
        self.recent.extend_from_slice(output);
        for found in WORDS.find_iter(&self.recent) {
            let before = last_words(&self.recent[..found.start()]);
            let after = first_words(&self.recent[found.end()..]);
            self.places
                .push_back(String::from_utf8_lossy(&[before, &self.recent[found.range()], after].concat()).into());
            if self.places.len() > PLACES_KEPT {
                self.places.pop_front();
            }
        }
        self.recent = last_words(&self.recent).into();
    }

    /// What to add to a failure's message. `None` unless the output names a path that `access` keeps from it.
    pub fn advice(&self, access: &Access, policy: &Policy) -> Option<String> {
        let mut denied: Vec<(PathBuf, &str)> = Vec::new();
        for path in self.places.iter().rev().flat_map(|place| paths_in(place)).map(real_path) {
            let is_known = denied.iter().any(|(known, _)| *known == path);
            denied.extend(setting_for(&path, access).filter(|_| !is_known).map(|setting| (path, setting)));
        }
        let sentence =
            |(path, setting): &(PathBuf, &str)| match ways_to_allow(path).find(|allowed| policy.may_suggest(allowed)) {
                Some(allowed) => format!("{}, which `{setting} = [{allowed:?}]` would allow", path.display()),
                None => path.display().to_string(),
            };
        let sentences: Vec<String> = denied.iter().take(PATHS_NAMED).map(sentence).collect();
        let paths = sentences.join(", and ");
        (!denied.is_empty())
            .then(|| format!("it is confined, and was denied {paths}; if it needs that and a model may have it, a setting goes in its worker's fanwave.toml"))
    }
}

fn ends_a_path(character: char) -> bool {
    character.is_whitespace() || "'\"`‘’\\:,()[]".contains(character)
}

fn is_between_words(byte: &u8) -> bool {
    byte.is_ascii() && ends_a_path(char::from(*byte))
}

/// The end of a text. A word that would be cut is left out, as part of a path would be taken for another path.
fn last_words(text: &[u8]) -> &[u8] {
    if text.len() <= NEAR_BYTES {
        return text;
    }
    let end = &text[text.len() - NEAR_BYTES..];
    &end[end.iter().position(is_between_words).unwrap_or(end.len())..]
}

/// Likewise the start of a text, whose last word may not have arrived whole.
fn first_words(text: &[u8]) -> &[u8] {
    let start = &text[..text.len().min(NEAR_BYTES)];
    &start[..start.iter().rposition(is_between_words).unwrap_or(0)]
}

/// Only what exists can be allowed. Failing that, a setting can name a folder that is to be made.
fn ways_to_allow(path: &Path) -> impl Iterator<Item = &Path> {
    let first_missing = path.ancestors().take_while(|path| !path.exists()).last();
    let existing = path.ancestors().find(|path| path.exists());
    existing.into_iter().chain(first_missing.filter(|path| path.extension().is_none()))
}

/// The paths on a line that has the words. An agent's events have their line ends escaped.
fn paths_in(place: &str) -> impl Iterator<Item = &Path> {
    let lines: Vec<&str> = place.split('\n').flat_map(|line| line.split("\\n")).collect();
    // Cargo names the path first, and its cause some lines later.
    let first = lines.iter().position(|line| WORDS.is_match(line)).unwrap_or(0);
    let before = lines[..first].iter().rev().take(3).copied();
    let mut near = lines[first..].iter().copied().filter(|line| WORDS.is_match(line)).collect::<Vec<_>>();
    if !near.iter().any(|line| line.contains('/')) {
        near.extend(before);
    }
    let words = near.into_iter().flat_map(|line| line.split(ends_a_path));
    words.filter(|word| word.len() > 1 && word.starts_with('/') && !word.starts_with("//")).map(Path::new)
}

/// `None` if it has all rights there, or the path is only the name of the program that complains.
fn setting_for(path: &Path, access: &Access) -> Option<&'static str> {
    match access.right_to(path) {
        Some(Right::Write | Right::WriteFiles) => None,
        Some(Right::Read) if crate::process::is_runnable(path) => None,
        Some(Right::Read) => Some("write"),
        _ if path.exists() => Some("read"),
        _ => Some("write"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_path_is_taken_for_a_path_however_the_output_is_cut() {
        let path = "/data/home/user/key";
        let padding = "more output\n".repeat(100);
        let output = format!("{padding}cat: {path}: Permission denied\nEACCES, open {path}\n{padding}");
        for size in 1..50 {
            let mut denials = Denials::default();
            let mut found = Vec::new();
            for piece in output.as_bytes().chunks(size) {
                denials.hear(piece);
                found.extend(denials.places.iter().flat_map(|place| paths_in(place)).map(Path::to_owned));
            }
            found.dedup();
            assert_eq!(found, [Path::new(path)], "in pieces of {size}");
        }
    }
}
