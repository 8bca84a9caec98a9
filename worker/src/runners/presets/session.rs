//! What an agent's session has said so far. A method that returns text returns what the log should say.

use serde_json::Value;

use crate::runners::Shortage;

#[derive(Default)]
pub struct Session {
    /// Its latest message, which ends with the verdict.
    answer: String,
    failure: Option<Failure>,
    /// A shortage that it has announced, which may yet end it.
    expected: Option<Shortage>,
    /// In and out.
    tokens: Option<(u64, u64)>,
    dollars: Option<f64>,
    has_settings: bool,
    has_acted: bool,
}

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

impl Session {
    pub fn answer(&self) -> &str {
        &self.answer
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    pub fn tokens(&self) -> Option<(u64, u64)> {
        self.tokens
    }

    pub fn dollars(&self) -> Option<f64> {
        self.dollars
    }

    /// Whether it is past the point at which it reads the settings in its folder.
    pub fn is_under_way(&self) -> bool {
        self.has_settings || self.has_acted
    }

    /// Whether a shortage ended it before the model had answered once, so that it cost nothing.
    pub fn was_turned_away(&self) -> bool {
        let is_short = matches!(self.failure, Some(Failure { cause: Cause::Shortage(_), .. }));
        is_short && !self.has_acted && self.tokens.unwrap_or_default() == (0, 0)
    }

    /// For a command that is no preset: all that it prints is its answer, of which the end is kept.
    pub fn prints(&mut self, text: &str) {
        const KEPT_BYTES: usize = 64 << 10;
        self.answer.push_str(text);
        if self.answer.len() > 2 * KEPT_BYTES {
            self.answer.drain(..self.answer.floor_char_boundary(self.answer.len() - KEPT_BYTES));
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
        format!("> {} {:.200}\n", words(tool), input.to_string())
    }

    /// Takes a new account of the whole session, whose tokens are then counted afresh.
    pub(super) fn restate(&mut self, answer: &str, dollars: Option<f64>) {
        self.answer = answer.to_owned();
        self.dollars = dollars;
        self.tokens = None;
    }

    /// `input` and `output` point at the numbers in `usage` that add up to each.
    pub(super) fn count(&mut self, usage: &Value, input: &[&str], output: &[&str]) {
        let sum = |fields: &[&str]| fields.iter().filter_map(|field| usage.pointer(field)?.as_u64()).sum();
        if usage.is_object() {
            self.add_tokens(sum(input), sum(output));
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
        self.fails(&format!("it was denied {what}"), Cause::Other)
    }

    pub(super) fn fails(&mut self, why: &str, cause: Cause) -> String {
        self.failure = Some(Failure { why: why.to_owned(), cause });
        format!("{why}\n")
    }
}
