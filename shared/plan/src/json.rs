//! Looking into JSON without losing places: every value is a slice of the text that it came from.

use std::fmt;

use foldhash::HashSet;
use serde::de::{self, DeserializeOwned, MapAccess, SeqAccess};
use serde::{Deserializer as _, Serialize};
use serde_json::Deserializer;
use serde_json::value::RawValue;

use crate::problem::Collector;
use crate::{Name, limits, names};

pub struct Field<'t> {
    pub name: Name,
    pub key: &'t str,
    pub value: &'t str,
}

/// The fields of an object in order, repeats included. Stops past [`limits::UNITS`] of them.
pub fn fields(object: &str) -> serde_json::Result<Vec<Field<'_>>> {
    struct Visitor;
    impl<'t> de::Visitor<'t> for Visitor {
        type Value = Vec<Field<'t>>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'t>>(self, mut object: A) -> Result<Self::Value, A::Error> {
            let mut fields = Vec::new();
            while let Some((key, value)) = object.next_entry::<&RawValue, &RawValue>()? {
                let name = serde_json::from_str(key.get()).map_err(de::Error::custom)?;
                fields.push(Field { name, key: key.get(), value: value.get() });
                within_limit(fields.len())?;
            }
            Ok(fields)
        }
    }
    let mut deserializer = Deserializer::from_str(object);
    let fields = deserializer.deserialize_map(Visitor)?;
    deserializer.end().map(|()| fields)
}

/// The elements of a list. Stops past [`limits::UNITS`] of them.
pub fn elements(list: &str) -> serde_json::Result<Vec<&str>> {
    struct Visitor;
    impl<'t> de::Visitor<'t> for Visitor {
        type Value = Vec<&'t str>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'t>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let mut elements = Vec::new();
            while let Some(element) = list.next_element::<&RawValue>()? {
                elements.push(element.get());
                within_limit(elements.len())?;
            }
            Ok(elements)
        }
    }
    let mut deserializer = Deserializer::from_str(list);
    let elements = deserializer.deserialize_seq(Visitor)?;
    deserializer.end().map(|()| elements)
}

fn within_limit<E: de::Error>(count: usize) -> Result<(), E> {
    match count > limits::UNITS {
        true => Err(E::custom(format!("there are more entries than the limit of {}", limits::UNITS))),
        false => Ok(()),
    }
}

/// The value at `path` in `value`, or as near to it as exists. A step is a field's name, or the
/// text of an element.
pub fn locate<'t>(mut value: &'t str, path: &[&str]) -> &'t str {
    for step in path {
        let field = || fields(value).ok()?.into_iter().find(|field| field.name == step).map(|field| field.value);
        let is_step = |element: &&str| parse::<Name>(element).is_ok_and(|name| name == step);
        match field().or_else(|| elements(value).ok()?.into_iter().find(is_step)) {
            Some(inner) => value = inner,
            None => break,
        }
    }
    value
}

pub fn parse<T: DeserializeOwned>(value: &str) -> Result<T, String> {
    serde_json::from_str(value).map_err(|error| describe(&error))
}

pub fn to_string(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plan types have string keys and finite numbers")
}

/// The message in a map's words, without a position that counts from the start of a slice.
pub fn describe(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let message = message.rsplit_once(" at line ").map_or(message.as_str(), |(message, _)| message);
    match message.strip_prefix("invalid type: ").or_else(|| message.strip_prefix("invalid value: ")) {
        Some(mismatch) => {
            let (found, expected) = mismatch.rsplit_once(", expected ").unwrap_or((mismatch, "something else"));
            let plain = |words: &'_ str| match words {
                "sequence" | "a sequence" => "a list".to_owned(),
                "map" | "a map" => "an object".to_owned(),
                "a boolean" => "true or false".to_owned(),
                "i64" => "a whole number".to_owned(),
                other => other.to_owned(),
            };
            format!("expected {}, found {}", plain(expected), plain(found))
        }
        None => message.to_owned(),
    }
}

/// The fields of a whole file, or its syntax error.
pub fn top_fields<'t>(text: &'t str, what: &str, problems: &mut Collector<'t>) -> Option<Vec<Field<'t>>> {
    fields(text).map_err(|error| report_syntax(text, &error, what, problems)).ok()
}

pub fn report_syntax<'t>(text: &'t str, error: &serde_json::Error, what: &str, problems: &mut Collector<'t>) {
    let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let offset = text.floor_char_boundary(line_start + error.column().saturating_sub(1));
    let message = match error.is_data() {
        true => format!("this is not {what}: {}", describe(error)),
        false => format!("this is not valid JSON: {}", describe(error)),
    };
    problems.add(None, &text[offset..text.ceil_char_boundary(offset + 1)], message);
}

/// Reports repeated and unknown names, and returns the other fields that are not null.
pub fn known_fields<'t>(
    fields: Vec<Field<'t>>,
    known: &[&str],
    unit: Option<&str>,
    problems: &mut Collector<'t>,
) -> Vec<Field<'t>> {
    let mut seen = HashSet::default();
    let keep = |field: &Field<'t>| {
        let name = &field.name;
        let message = if !seen.insert(name.clone()) {
            format!("the field {name:?} is given twice")
        } else if known.contains(&name.as_str()) {
            return field.value != "null";
        } else if let Some(near) = names::closest(name, known.iter().copied()) {
            format!("unknown field {name:?}; did you mean {near:?}?")
        } else if known.len() <= 12 {
            format!("unknown field {name:?}; the fields here are {}", known.join(", "))
        } else {
            format!("unknown field {name:?}")
        };
        problems.add(unit, field.key, message);
        false
    };
    fields.into_iter().filter(keep).collect()
}

/// Reports repeated keys and too much nesting anywhere in a free-form value.
pub fn check_nested<'t>(value: &'t str, unit: Option<&str>, problems: &mut Collector<'t>) {
    let mut open = vec![(value, 1)];
    while let Some((value, depth)) = open.pop() {
        if depth > limits::NESTING {
            return problems.add(unit, value, format!("this is nested deeper than the limit of {}", limits::NESTING));
        }
        let mut inner = elements(value).unwrap_or_default();
        let mut seen = HashSet::default();
        for field in fields(value).unwrap_or_default() {
            if !seen.insert(field.name.clone()) {
                problems.add(unit, field.key, format!("the key {:?} is given twice", field.name));
            }
            inner.push(field.value);
        }
        open.extend(inner.into_iter().filter(|inner| inner.starts_with(['{', '['])).map(|inner| (inner, depth + 1)));
    }
}
