//! Sentences about units, each said once for all the units that it applies to.

use fanwave_plan::Name;

/// How many units a sentence names before it counts the rest.
const NAMED: usize = 3;
pub(super) const SENTENCES: usize = 20;

struct Remark {
    sentence: String,
    named: Vec<Name>,
    more: usize,
}

#[derive(Default)]
pub(super) struct Remarks(Vec<Remark>);

impl Remarks {
    pub fn add(&mut self, sentence: &str, unit: impl FnOnce() -> Name) {
        let is_full = self.is_full();
        match self.0.iter_mut().find(|remark| remark.sentence == sentence) {
            Some(remark) if remark.named.len() < NAMED => remark.named.push(unit()),
            Some(remark) => remark.more += 1,
            None if is_full => {}
            None => self.0.push(Remark { sentence: sentence.to_owned(), named: vec![unit()], more: 0 }),
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= SENTENCES
    }

    pub fn into_lines(self) -> Vec<String> {
        let line = |Remark { sentence, named, more }| match more {
            0 => format!("{}: {sentence}", named.join(", ")),
            _ => format!("{} and {more} more: {sentence}", named.join(", ")),
        };
        self.0.into_iter().map(line).collect()
    }
}
