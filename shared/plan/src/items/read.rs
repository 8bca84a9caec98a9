//! Reading `items` as a map spells it.

use serde::de::{self, MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::Items;
use crate::Name;

const FIELDS: &[&str] = &["range", "glob", "lines", "csv", "jsonl", "grid", "from", "stream", "files"];

impl<'de> Deserialize<'de> for Items {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ItemsVisitor)
    }
}

struct ItemsVisitor;

impl<'de> de::Visitor<'de> for ItemsVisitor {
    type Value = Items;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list, or an object with one of `range`, `glob`, `lines`, `csv`, `jsonl` and `grid`")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Items, A::Error> {
        let mut strings = Vec::new();
        let mut values: Vec<Value> = Vec::new();
        while let Some(item) = list.next_element()? {
            match item {
                Value::String(text) if values.is_empty() => strings.push(text),
                Value::Null | Value::Bool(_) | Value::Array(_) => {
                    return Err(de::Error::custom(format!(
                        "an item is a string, a number or an object, and {item:.40} is not"
                    )));
                }
                other => values.extend(strings.drain(..).map(Value::String).chain([other])),
            }
            Items::check_count((strings.len() + values.len()) as u64).map_err(de::Error::custom)?;
        }
        if values.iter().any(|item| item.is_object() != values[0].is_object()) {
            return Err(de::Error::custom("if one item is an object, all must be"));
        }
        Ok(if values.is_empty() { Items::List(strings) } else { Items::Values(values) })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Items, A::Error> {
        let mut items = None;
        let mut from = None;
        let mut stream = false;
        let mut files = Vec::new();
        while let Some(key) = object.next_key::<Name>()? {
            match key.as_str() {
                "from" => from = object.next_value()?,
                "stream" => stream = object.next_value()?,
                "files" => files = object.next_value()?,
                other if !FIELDS.contains(&other) => return Err(de::Error::unknown_field(other, FIELDS)),
                _ if items.is_some() => return Err(de::Error::invalid_length(2, &self)),
                "range" => items = Some(Items::Range { range: object.next_value()? }),
                "glob" => items = Some(Items::Glob { glob: object.next_value()?, from: None, stream: false }),
                "lines" => items = Some(Items::Lines { lines: object.next_value()? }),
                "csv" => items = Some(Items::Csv { csv: object.next_value()?, files: Vec::new() }),
                "jsonl" => items = Some(Items::Jsonl { jsonl: object.next_value()?, files: Vec::new() }),
                _ => items = Some(Items::Grid { grid: object.next_value()? }),
            }
        }
        let items = items.ok_or_else(|| de::Error::invalid_length(0, &self))?;
        if !matches!(items, Items::Glob { .. }) && (from.is_some() || stream) {
            return Err(de::Error::custom(format!("only a `glob` has a `{}`", if stream { "stream" } else { "from" })));
        }
        match items {
            Items::Csv { csv, .. } => Ok(Items::Csv { csv, files }),
            Items::Jsonl { jsonl, .. } => Ok(Items::Jsonl { jsonl, files }),
            _ if !files.is_empty() => Err(de::Error::custom("only a `csv` or a `jsonl` has `files`")),
            Items::Glob { glob, .. } => Ok(Items::Glob { glob, from, stream }),
            other => Ok(other),
        }
    }
}
