//! `vars`, and what `--set` gives them.

mod fill;
mod text;

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::node::{Entry, Fault, Node, Room, Value};
use super::yaml;
use crate::{Template, names};

/// `NAME=VALUE`
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    name: String,
    value: String,
    /// It was given for an earlier version of the map, which may since have dropped the variable.
    #[serde(skip)]
    is_inherited: bool,
}

impl Assignment {
    pub fn inherited(self) -> Self {
        Self { is_inherited: true, ..self }
    }

    /// It is of the kind that the map declares, so a string stays one whatever it looks like.
    fn value_like(&self, declared: &Node) -> Result<Value, Fault> {
        let mut structure = yaml::read(&self.value).ok().filter(|given| given.height() > 0);
        structure.iter_mut().for_each(|given| move_to(given, declared.at));
        let expected = match (&declared.value, yaml::plain_scalar(&self.value)) {
            (Value::Literal { .. } | Value::Null, literal @ Value::Literal { .. }) => return Ok(literal),
            (Value::Null, _) if structure.is_some() && self.value.starts_with('[') => "a list",
            (Value::List(_), _) => "a list such as [a, b]",
            (Value::Object(_), _) => "an object such as {a: b}",
            _ => return Ok(Value::Text(self.value.clone())),
        };
        structure
            .map(|given| given.value)
            .ok_or_else(|| declared.fault(format!("--set {}: expected {expected}", self.name)))
    }
}

fn move_to(node: &mut Node, at: usize) {
    node.at = at;
    node.entries().iter_mut().for_each(|entry| entry.key_at = at);
    node.children().into_iter().for_each(|child| move_to(child, at));
}

impl FromStr for Assignment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
        Ok(Self { name: name.into(), value: value.into(), is_inherited: false })
    }
}

#[derive(Default)]
pub struct Vars(BTreeMap<String, Node>);

impl Vars {
    /// `None` for a map without any, in which `{var.x}` is plain text.
    pub fn read(
        declared: Option<Node>,
        assignments: &[Assignment],
        room: &mut Room,
    ) -> Result<Option<Self>, Vec<Fault>> {
        let (at, entries) = match declared {
            Some(Node { at, value: Value::Object(entries) }) => (at, Some(entries)),
            None | Some(Node { value: Value::Null, .. }) => (0, None),
            Some(other) => return Err(vec![other.fault("vars: expected an object")]),
        };
        let has_vars = entries.is_some();
        let mut vars = Self::default();
        let mut faults = Vec::new();
        for entry in entries.into_iter().flatten() {
            faults.extend(vars.declare(entry, assignments, room).err());
        }
        let unknown =
            assignments.iter().filter(|given| !given.is_inherited).filter_map(|given| vars.get(&given.name).err());
        faults.extend(unknown.map(|why| Fault::new(at, format!("--set: {why}"))));
        if faults.is_empty() { Ok(has_vars.then_some(vars)) } else { Err(faults) }
    }

    fn declare(&mut self, entry: Entry, assignments: &[Assignment], room: &mut Room) -> Result<(), Fault> {
        let Entry { key: name, key_at, mut node } = entry;
        let refuse = |why: String| Err(Fault::new(key_at, format!("vars: {why}")));
        if self.0.contains_key(&name) {
            return refuse(format!("{name:?} is given twice"));
        }
        let settled = match assignments.iter().rfind(|given| given.name == name) {
            _ if !text::is_name(&name) => refuse(format!("{name:?} is no name; use letters, digits and `_`")),
            Some(given) => given.value_like(&node).map(|value| node.value = value),
            None if node.value == Value::Null => {
                refuse(format!("{name} has no value; give one with --set {name}=VALUE"))
            }
            None if node.spelling().is_some_and(|text| Template::parse(text).names_item()) => {
                refuse(format!("{name} has a placeholder for an item, which a var would keep as plain text"))
            }
            None => self.fill_value(&mut node, room),
        };
        self.0.insert(name, node);
        settled
    }

    fn get(&self, name: &str) -> Result<&Node, String> {
        self.0.get(name).ok_or_else(|| match names::closest(name, self.0.keys().map(String::as_str)) {
            Some(near) => format!("the map has no var {name:?}; did you mean {near:?}?"),
            None => format!("the map has no var {name:?}"),
        })
    }

    fn text_of(&self, name: &str) -> Result<&str, String> {
        self.get(name)?
            .spelling()
            .ok_or_else(|| format!("the var {name} is a list or an object, and cannot stand in text"))
    }
}
