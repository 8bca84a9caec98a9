//! What is wrong with a plan, and where.

use std::fmt;

use serde::Serialize;

use crate::limits;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Place {
    pub line: usize,
    pub column: usize,
    #[serde(skip)]
    pub offset: usize,
    #[serde(skip)]
    pub len: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Problem {
    pub unit: Option<String>,
    pub message: String,
    #[serde(flatten)]
    pub place: Option<Place>,
}

/// Every problem in one file, in the file's order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, thiserror::Error)]
pub struct Problems {
    pub errors: Vec<Problem>,
    /// How many more there are than [`limits::PROBLEMS`].
    pub omitted: usize,
}

impl Problem {
    /// The unit and the message, without the place.
    pub fn sentence(&self) -> String {
        match &self.unit {
            Some(unit) => format!("unit {unit}: {}", self.message),
            None => self.message.clone(),
        }
    }
}

impl Problems {
    /// The same problems in another text, where `origin` says that each offset came from.
    pub(crate) fn moved(self, text: &str, origin: impl Fn(usize) -> usize) -> Self {
        let mut moved = Collector::new(text);
        for Problem { unit, message, place } in self.errors {
            moved.add_at(unit.as_deref(), origin(place.map_or(0, |place| place.offset)), message);
        }
        Self { omitted: self.omitted, ..moved.into_problems() }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for problem in &self.errors {
            if let Some(Place { line, column, .. }) = problem.place {
                write!(f, "{line}:{column}: ")?;
            }
            writeln!(f, "{}", problem.sentence())?;
        }
        if self.omitted > 0 {
            writeln!(f, "and {} more", self.omitted)?;
        }
        Ok(())
    }
}

/// Collects the problems of one text. A place is given as a slice of that text.
pub(crate) struct Collector<'t> {
    text: &'t str,
    found: Problems,
}

impl<'t> Collector<'t> {
    pub fn new(text: &'t str) -> Self {
        Self { text, found: Problems::default() }
    }

    pub fn count(&self) -> usize {
        self.found.errors.len() + self.found.omitted
    }

    /// Past the limit a problem is only counted, so the work of describing it can be skipped.
    pub fn is_full(&self) -> bool {
        self.count() >= limits::PROBLEMS
    }

    pub fn add(&mut self, unit: Option<&str>, at: &'t str, message: impl fmt::Display) {
        if self.is_full() {
            self.found.omitted += 1;
            return;
        }
        let offset = at.as_ptr().addr() - self.text.as_ptr().addr();
        let place = Some(Place { line: 0, column: 0, offset, len: at.len() });
        self.found.errors.push(Problem { unit: unit.map(Into::into), message: message.to_string(), place });
    }

    pub fn add_at(&mut self, unit: Option<&str>, offset: usize, message: impl fmt::Display) {
        let start = self.text.floor_char_boundary(offset);
        self.add(unit, &self.text[start..self.text.ceil_char_boundary(start + 1)], message);
    }

    pub fn finish(self) -> Result<(), Problems> {
        if self.count() == 0 { Ok(()) } else { Err(self.into_problems()) }
    }

    pub fn into_problems(mut self) -> Problems {
        self.found.errors.sort_by_key(|problem| problem.place.map(|place| place.offset));
        let (mut line, mut column, mut counted) = (1, 1, 0);
        for place in self.found.errors.iter_mut().filter_map(|problem| problem.place.as_mut()) {
            for character in self.text[counted..place.offset].chars() {
                (line, column) = if character == '\n' { (line + 1, 1) } else { (line, column + 1) };
            }
            (place.line, place.column, counted) = (line, column, place.offset);
        }
        self.found
    }
}
