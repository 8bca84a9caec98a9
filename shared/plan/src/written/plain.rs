//! A tree as plain JSON, with the way back from each of its values to the file.

use super::node::{Node, Value};
use crate::{Problems, json};

#[derive(Default)]
pub struct PlainText {
    text: String,
    /// For each key and value, its offsets in `text` and in the file.
    origins: Vec<(usize, usize)>,
}

impl PlainText {
    pub fn of(map: &Node) -> Self {
        let mut plain = Self::default();
        plain.write(map);
        plain
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn relocate(&self, problems: Problems, file: &str) -> Problems {
        problems.moved(file, |offset| self.origins[self.origins.partition_point(|&(own, _)| own <= offset) - 1].1)
    }

    fn write(&mut self, node: &Node) {
        self.origins.push((self.text.len(), node.at));
        match &node.value {
            Value::Null => self.text.push_str("null"),
            Value::Literal { json, .. } | Value::Unread(json) => self.text.push_str(json),
            Value::Text(text) => self.text.push_str(&json::to_string(text)),
            Value::List(elements) => self.write_between(('[', ']'), elements, Self::write),
            Value::Object(entries) => self.write_between(('{', '}'), entries, |plain, entry| {
                plain.origins.push((plain.text.len(), entry.key_at));
                plain.text.push_str(&json::to_string(&entry.key));
                plain.text.push(':');
                plain.write(&entry.node);
            }),
        }
    }

    fn write_between<T>(&mut self, (open, close): (char, char), parts: &[T], write: impl Fn(&mut Self, &T)) {
        self.text.push(open);
        for (position, part) in parts.iter().enumerate() {
            self.text.extend((position > 0).then_some(','));
            write(self, part);
        }
        self.text.push(close);
    }
}
