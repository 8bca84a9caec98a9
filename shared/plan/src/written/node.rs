//! A written map as a tree, in which each value knows where it was written and how it was spelled.

use crate::problem::Collector;
use crate::{json, limits, size};

/// About what one node takes in memory.
const NODE_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// The offset of its first byte in the file.
    pub at: usize,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    /// A number, `true` or `false`.
    Literal {
        json: String,
        spelling: String,
    },
    Text(String),
    List(Vec<Node>),
    /// In order, and with any repeats, which the checks report.
    Object(Vec<Entry>),
    /// JSON that is passed on unread, for the checks to refuse.
    Unread(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    pub key_at: usize,
    pub node: Node,
}

impl Node {
    /// `file` is sound JSON.
    pub fn of_json(file: &str) -> Self {
        Self::of_slice(file, file.trim(), 0)
    }

    fn of_slice(file: &str, text: &str, depth: usize) -> Self {
        let offset = |slice: &str| slice.as_ptr().addr() - file.as_ptr().addr();
        let inner = |slice| Self::of_slice(file, slice, depth + 1);
        let entry = |field: json::Field<'_>| Entry {
            key: field.name.into(),
            key_at: offset(field.key),
            node: Self::of_slice(file, field.value, depth + 1),
        };
        let value = match text.as_bytes()[0] {
            _ if depth > limits::WRITTEN_NESTING => None,
            b'{' => json::fields(text).ok().map(|fields| Value::Object(fields.into_iter().map(entry).collect())),
            b'[' => json::elements(text).ok().map(|elements| Value::List(elements.into_iter().map(inner).collect())),
            b'"' => json::parse(text).ok().map(Value::Text),
            b'n' => Some(Value::Null),
            _ => Some(Value::Literal { json: text.into(), spelling: text.into() }),
        };
        Self { at: offset(text), value: value.unwrap_or_else(|| Value::Unread(text.into())) }
    }

    /// Of a string, a number, `true` or `false`.
    pub fn spelling(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) | Value::Literal { spelling: text, .. } => Some(text),
            _ => None,
        }
    }

    /// None unless it is an object.
    pub fn entries(&mut self) -> &mut [Entry] {
        if let Value::Object(entries) = &mut self.value { entries } else { &mut [] }
    }

    /// None unless it is a list.
    pub fn elements(&mut self) -> &mut [Self] {
        if let Value::List(elements) = &mut self.value { elements } else { &mut [] }
    }

    /// Its elements, or the values of its entries.
    pub fn children(&mut self) -> Vec<&mut Self> {
        match &mut self.value {
            Value::List(elements) => elements.iter_mut().collect(),
            Value::Object(entries) => entries.iter_mut().map(|entry| &mut entry.node).collect(),
            _ => Vec::new(),
        }
    }

    pub fn field(&mut self, key: &str) -> Option<&mut Self> {
        self.entries().iter_mut().find(|entry| entry.key == key).map(|entry| &mut entry.node)
    }

    pub fn elements_of(&mut self, key: &str) -> &mut [Self] {
        self.field(key).map(Self::elements).unwrap_or_default()
    }

    pub fn add(&mut self, entry: Entry) {
        if let Value::Object(entries) = &mut self.value {
            entries.push(entry);
        }
    }

    pub fn take(&mut self, key: &str) -> Option<Self> {
        let Value::Object(entries) = &mut self.value else { return None };
        let position = entries.iter().position(|entry| entry.key == key)?;
        Some(entries.remove(position).node)
    }

    pub fn fault(&self, message: impl Into<String>) -> Fault {
        Fault::new(self.at, message)
    }

    pub fn bytes(&self) -> usize {
        let own = match &self.value {
            Value::Null => 0,
            Value::Text(text) | Value::Unread(text) | Value::Literal { spelling: text, .. } => text.len(),
            Value::List(elements) => elements.iter().map(Self::bytes).sum(),
            Value::Object(entries) => entries.iter().map(|entry| entry.key.len() + entry.node.bytes()).sum(),
        };
        NODE_BYTES + own
    }

    /// How many lists and objects are inside one another here.
    pub fn height(&self) -> usize {
        match &self.value {
            Value::List(elements) => 1 + elements.iter().map(Self::height).max().unwrap_or(0),
            Value::Object(entries) => 1 + entries.iter().map(|entry| entry.node.height()).max().unwrap_or(0),
            _ => 0,
        }
    }
}

/// A problem at an offset in the file.
#[derive(Debug)]
pub struct Fault {
    at: usize,
    message: String,
}

impl Fault {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into() }
    }

    pub fn add_to(self, problems: &mut Collector<'_>) {
        problems.add_at(None, self.at, self.message);
    }
}

/// How much more the copies in a tree may take.
pub struct Room(usize);

impl Room {
    pub fn new() -> Self {
        Self(limits::COPIED_BYTES)
    }

    pub fn is_used_up(&self) -> bool {
        self.0 == 0
    }

    pub fn take(&mut self, bytes: usize, at: usize) -> Result<(), Fault> {
        self.0 = self.0.saturating_sub(bytes);
        if self.is_used_up() {
            let limit = size(limits::COPIED_BYTES as u64);
            return Err(Fault::new(
                at,
                format!("aliases, defaults or vars make the map grow past the limit of {limit}"),
            ));
        }
        Ok(())
    }

    pub fn copy(&mut self, node: &Node, at: usize) -> Result<Node, Fault> {
        self.take(node.bytes(), at).map(|()| node.clone())
    }
}
