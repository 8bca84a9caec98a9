//! Maps as people write them: YAML or JSON with comments, with a name, defaults and variables.
//!
//! Each is read into one kind of tree and written out as a plain [`UnitMap`], whose problems are then moved
//! back to where their causes were written.

mod defaults;
mod node;
mod plain;
mod spelling;
mod vars;
mod yaml;

pub use vars::Assignment;

use crate::problem::Collector;
use crate::{Links, Plan, Problems, Thresholds, UnitMap, json, limits, size};
use node::{Fault, Node, Room, Value};
use plain::PlainText;
use vars::Vars;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    Json,
    Yaml,
}

/// A map's own file, and what is said of its variables.
pub struct WrittenMap<'a> {
    text: String,
    syntax: Syntax,
    assignments: &'a [Assignment],
}

/// A map that has passed its checks.
pub struct Lowered {
    pub map: UnitMap,
    pub plan: Plan,
    pub name: Option<String>,
}

impl<'a> WrittenMap<'a> {
    /// Of two assignments to one variable, the later holds.
    pub fn new(text: String, syntax: Syntax, assignments: &'a [Assignment]) -> Self {
        Self { text, syntax, assignments }
    }

    pub fn check(mut self, links: Links, thresholds: &Thresholds) -> Result<Lowered, Problems> {
        let is_large = self.text.len() > limits::WRITTEN_BYTES;
        let is_untouched = self.syntax == Syntax::Json && self.assignments.is_empty();
        // Only among items does a sound, plain map have anything to rewrite.
        if is_untouched && (is_large || !self.text.contains("\"items\"")) {
            let map = UnitMap::new(self.text);
            match map.check(links, thresholds) {
                Ok(plan) => return Ok(Lowered { map, plan, name: None }),
                Err(problems) if is_large => return Err(problems),
                Err(_) => self.text = map.into_text(),
            }
        }
        if is_large {
            let limit = size(limits::WRITTEN_BYTES as u64);
            return Err(
                self.problems([Fault::new(0, format!("a map of over {limit} must be plain JSON, with no --set"))])
            );
        }
        let (plain, name) = self.lower()?;
        let map = UnitMap::new(plain.as_ref().map_or(&self.text[..], PlainText::text).to_owned());
        match (map.check(links, thresholds), plain) {
            (Ok(plan), _) => Ok(Lowered { map, plan, name }),
            (Err(problems), None) => Err(problems),
            (Err(problems), Some(plain)) => Err(plain.relocate(problems, &self.text)),
        }
    }

    /// The plain text, unless the file is that already, and the name.
    fn lower(&self) -> Result<(Option<PlainText>, Option<String>), Problems> {
        let (written, is_plain) = self.tree()?;
        let mut map = written.clone();
        let name = rewrite(&mut map, self.assignments).map_err(|faults| self.problems(faults))?;
        Ok(((!is_plain || map != written).then(|| PlainText::of(&map)), name))
    }

    /// Also says whether the text is plain JSON.
    fn tree(&self) -> Result<(Node, bool), Problems> {
        if self.syntax == Syntax::Yaml {
            return yaml::read(&self.text).map(|map| (map, false)).map_err(|fault| self.problems([fault]));
        }
        // Comments become spaces, so every other byte stays in its place.
        let mut bare = self.text.clone();
        let is_stripped = json_strip_comments::strip(&mut bare).is_ok();
        let bare = if is_stripped { &bare } else { &self.text };
        let mut problems = Collector::new(bare);
        match json::top_fields(bare, "a unit map", &mut problems) {
            Some(_) => Ok((Node::of_json(bare), *bare == self.text)),
            None => Err(problems.into_problems().moved(&self.text, |offset| offset)),
        }
    }

    fn problems(&self, faults: impl IntoIterator<Item = Fault>) -> Problems {
        let mut problems = Collector::new(&self.text);
        faults.into_iter().for_each(|fault| fault.add_to(&mut problems));
        problems.into_problems()
    }
}

/// Leaves only what a plain map may have, and returns the name.
fn rewrite(map: &mut Node, assignments: &[Assignment]) -> Result<Option<String>, Vec<Fault>> {
    let mut room = Room::new();
    let vars = Vars::read(map.take("vars"), assignments, &mut room)?;
    if let Some(defaults) = map.take("defaults") {
        defaults::apply(&defaults, map.elements_of("units"), &mut room).map_err(|fault| vec![fault])?;
    }
    map.elements_of("units").iter_mut().for_each(spelling::keep_in_commands);
    if let Some(vars) = vars {
        vars.fill(map, room)?;
    }
    map.elements_of("units").iter_mut().for_each(spelling::keep_in_items);
    let name =
        |node: Node| node.spelling().map(String::from).ok_or_else(|| vec![node.fault("name: expected a string")]);
    map.take("name").filter(|name| name.value != Value::Null).map(name).transpose()
}
