//! What an agent's session has said so far. A method that returns text returns what the log should say.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::runners::Shortage;

#[derive(Default)]
pub struct Session {
    /// Its latest message, which ends with the verdict.
    answer: String,
    failure: Option<Failure>,
    /// A shortage that it has announced, which may yet end it.
    expected: Option<Shortage>,
    id: Option<String>,
    /// In and out.
    tokens: Option<(u64, u64)>,
    dollars: Option<f64>,
    /// What the session had used before it was resumed.
    earlier: Totals,
    /// Its figures are for the whole session, and so include that.
    counts_earlier: bool,
    /// The tokens of each reply so far, for an agent that gives its totals only at its end.
    replies: HashMap<String, (u64, u64)>,
    denials: Vec<String>,
    has_settings: bool,
    has_acted: bool,
}

/// What an agent has said that a session has used.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Totals {
    tokens: (u64, u64),
    dollars: f64,
}

impl Totals {
    pub(super) fn dollars(self) -> f64 {
        self.dollars
    }
}

/// The fields in which tools name what they act on.
const SUBJECTS: [&str; 9] =
    ["command", "cmd", "file_path", "filePath", "pattern", "path", "url", "query", "description"];
const SUBJECT_CHARS: usize = 300;

pub struct Failure {
    pub why: String,
    pub cause: Cause,
}

#[derive(Clone, Copy)]
pub enum Cause {
    Shortage(Shortage),
    /// It stopped at the cost that it was told.
    Budget,
    Other,
}

impl From<Option<Shortage>> for Cause {
    fn from(shortage: Option<Shortage>) -> Self {
        shortage.map_or(Self::Other, Self::Shortage)
    }
}

pub(super) fn words(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn sum(usage: &Value, fields: &[&str]) -> u64 {
    fields.iter().filter_map(|field| usage.pointer(field)?.as_u64()).sum()
}

impl Session {
    pub fn answer(&self) -> &str {
        &self.answer
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    pub fn after(earlier: Totals) -> Self {
        Self { earlier, ..Self::default() }
    }

    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// What it has been refused, and has not been ended by.
    pub fn denials(&self) -> &[String] {
        &self.denials
    }

    /// What to leave out of its figures. Figures that are below the earlier ones cannot include them.
    fn counted_before(&self) -> Totals {
        let includes_them = self.counts_earlier && self.tokens.is_some_and(|(input, _)| input >= self.earlier.tokens.0);
        if includes_them { self.earlier } else { Totals::default() }
    }

    /// Since it was started or resumed, like the next two.
    pub fn tokens(&self) -> Option<(u64, u64)> {
        let before = self.counted_before().tokens;
        self.tokens.map(|(input, output)| (input - before.0, output.saturating_sub(before.1)))
    }

    pub fn dollars(&self) -> Option<f64> {
        self.dollars.map(|dollars| (dollars - self.counted_before().dollars).max(0.0))
    }

    pub fn tokens_so_far(&self) -> Option<(u64, u64)> {
        self.tokens().or_else(|| self.replies.values().copied().reduce(|sum, more| (sum.0 + more.0, sum.1 + more.1)))
    }

    /// For the next time that it is resumed.
    pub fn totals(&self) -> Totals {
        self.tokens.map_or(self.earlier, |tokens| Totals { tokens, dollars: self.dollars.unwrap_or_default() })
    }

    pub fn was_never_answered(&self) -> bool {
        !self.has_acted && self.tokens().unwrap_or_default() == (0, 0)
    }

    /// Whether it is past the point at which it reads the settings in its folder.
    pub fn is_under_way(&self) -> bool {
        self.has_settings || self.has_acted
    }

    /// Whether a shortage ended it before the model had answered once, so that it cost nothing.
    pub fn was_turned_away(&self) -> bool {
        let is_short = matches!(self.failure, Some(Failure { cause: Cause::Shortage(_), .. }));
        is_short && self.was_never_answered()
    }

    /// For a command that is no preset: all that it prints is its answer, of which the end is kept.
    pub fn prints(&mut self, text: &str) {
        const KEPT_BYTES: usize = 64 << 10;
        self.answer.push_str(text);
        if self.answer.len() > 2 * KEPT_BYTES {
            self.answer.drain(..self.answer.floor_char_boundary(self.answer.len() - KEPT_BYTES));
        }
    }

    /// The id goes into a file's name and a command line.
    pub(super) fn is_named(&mut self, id: &Value) {
        let is_plain = |id: &&str| {
            id.starts_with(char::is_alphanumeric) && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        if self.id.is_none() {
            self.id = id.as_str().filter(is_plain).map(String::from);
        }
    }

    pub(super) fn counts_earlier(&mut self) {
        self.counts_earlier = true;
    }

    pub(super) fn notes_reply(&mut self, id: &Value, usage: &Value, input: &[&str], output: &[&str]) {
        if usage.is_object() {
            self.replies.insert(words(id).into(), (sum(usage, input), sum(usage, output)));
        }
    }

    pub(super) fn has_read_settings(&mut self) -> String {
        self.has_settings = true;
        String::new()
    }

    pub(super) fn says(&mut self, message: &Value) -> String {
        self.forget_message();
        self.goes_on(words(message)) + "\n"
    }

    pub(super) fn forget_message(&mut self) {
        self.answer.clear();
    }

    /// Takes a piece of a message.
    pub(super) fn goes_on(&mut self, piece: &str) -> String {
        self.has_acted = true;
        self.answer.push_str(piece);
        piece.to_owned()
    }

    pub(super) fn uses(&mut self, tool: &Value, input: &Value) -> String {
        self.has_acted = true;
        let subject = input.as_str().or_else(|| SUBJECTS.iter().find_map(|field| input[field].as_str()));
        let subject = subject.map_or_else(|| input.to_string(), |subject| subject.replace('\n', "; "));
        format!("> {} {subject:.SUBJECT_CHARS$}\n", words(tool))
    }

    /// Takes a new account of the whole session, whose tokens are then counted afresh.
    pub(super) fn restate(&mut self, answer: &str, dollars: Option<f64>) {
        self.answer = answer.to_owned();
        self.dollars = dollars;
        self.tokens = None;
    }

    /// `input` and `output` point at the numbers in `usage` that add up to each.
    pub(super) fn count(&mut self, usage: &Value, input: &[&str], output: &[&str]) {
        if usage.is_object() {
            self.add_tokens(sum(usage, input), sum(usage, output));
        }
    }

    pub(super) fn add_tokens(&mut self, input: u64, output: u64) {
        let (earlier_input, earlier_output) = self.tokens.unwrap_or_default();
        self.tokens = Some((earlier_input + input, earlier_output + output));
    }

    pub(super) fn add_dollars(&mut self, dollars: f64) {
        *self.dollars.get_or_insert(0.0) += dollars;
    }

    pub(super) fn expects(&mut self, shortage: Option<Shortage>) {
        self.expected = shortage;
    }

    pub(super) fn expected(&self) -> Option<Shortage> {
        self.expected
    }

    pub(super) fn is_denied(&mut self, what: &str) -> String {
        self.has_acted = true;
        self.denials.push(what.into());
        String::new()
    }

    pub(super) fn fails(&mut self, why: &str, cause: Cause) -> String {
        self.failure = Some(Failure { why: why.to_owned(), cause });
        format!("{why}\n")
    }
}
