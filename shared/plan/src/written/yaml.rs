//! Reading YAML 1.2 with its core schema, in which `NO` and `12:30` are strings.

use foldhash::HashMap;
use saphyr_parser::{Event, Marker, Parser, ScalarStyle, StrInput};

use super::node::{Entry, Fault, Node, Room, Value};
use crate::limits;

pub fn read(text: &str) -> Result<Node, Fault> {
    let mut reader = Reader {
        text,
        events: Parser::new_from_str(text),
        cursor: (0, 0),
        anchors: HashMap::default(),
        room: Room::new(),
    };
    let mut document = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return document.ok_or_else(|| Fault::new(0, "the file is empty")),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, at) => match (reader.node(event, at, 0)?, &document) {
                (node, None) => document = Some(node),
                (Node { value: Value::Null, .. }, _) => {}
                _ => return Err(Fault::new(at, "a map is one YAML document, and this is a second")),
            },
        }
    }
}

struct Reader<'t> {
    text: &'t str,
    events: Parser<'t, StrInput<'t>>,
    /// The latest place, in characters and in bytes. The parser counts characters.
    cursor: (usize, usize),
    anchors: HashMap<usize, Node>,
    room: Room,
}

impl<'t> Reader<'t> {
    fn next(&mut self) -> Result<(Event<'t>, usize), Fault> {
        match self.events.next_event() {
            Some(Ok((event, span))) => Ok((event, self.offset(span.start))),
            Some(Err(error)) => {
                let at = self.offset(*error.marker());
                Err(Fault::new(at, format!("this is not valid YAML: {}{}", error.info(), advice(self.text, at))))
            }
            None => Ok((Event::StreamEnd, self.text.len())),
        }
    }

    fn offset(&mut self, marker: Marker) -> usize {
        let (characters, bytes) = self.cursor;
        let bytes = match marker.index().checked_sub(characters) {
            Some(on) => bytes + self.text[bytes..].chars().take(on).map(char::len_utf8).sum::<usize>(),
            None => {
                let back = self.text[..bytes].chars().rev().take(characters - marker.index());
                bytes - back.map(char::len_utf8).sum::<usize>()
            }
        };
        self.cursor = (marker.index(), bytes);
        bytes
    }

    /// The node that starts with this event.
    fn node(&mut self, event: Event<'t>, at: usize, depth: usize) -> Result<Node, Fault> {
        let too_deep =
            || Fault::new(at, format!("this is nested deeper than the limit of {}", limits::WRITTEN_NESTING));
        let (value, anchor) = match event {
            _ if depth > limits::WRITTEN_NESTING => return Err(too_deep()),
            Event::Alias(anchor) => {
                let named =
                    self.anchors.get(&anchor).ok_or_else(|| Fault::new(at, "this alias is inside its own anchor"))?;
                return if depth + named.height() > limits::WRITTEN_NESTING {
                    Err(too_deep())
                } else {
                    self.room.copy(named, at)
                };
            }
            Event::Scalar(_, _, _, Some(tag))
            | Event::SequenceStart(_, Some(tag))
            | Event::MappingStart(_, Some(tag))
                if !tag.is_yaml_core_schema() || !["str", "seq", "map"].contains(&tag.suffix.as_str()) =>
            {
                return Err(Fault::new(at, "a map has no use for tags; put text that starts with `!` in quotes"));
            }
            Event::Scalar(text, ScalarStyle::Plain, anchor, None) => (plain_scalar(&text), anchor),
            Event::Scalar(text, _, anchor, _) => (Value::Text(text.into()), anchor),
            Event::SequenceStart(anchor, _) => (self.list(depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.object(at, depth)?, anchor),
            _ => return Err(Fault::new(at, "this is not valid YAML: a value is missing")),
        };
        let node = Node { at, value };
        if anchor != 0 {
            self.anchors.insert(anchor, self.room.copy(&node, at)?);
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Value, Fault> {
        let mut elements = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Value::List(elements)),
                (event, at) => elements.push(self.node(event, at, depth + 1)?),
            }
        }
    }

    fn object(&mut self, at: usize, depth: usize) -> Result<Value, Fault> {
        let mut entries = Vec::new();
        loop {
            let key = match self.next()? {
                (Event::MappingEnd, _) => break,
                (event, at) => self.node(event, at, depth + 1)?,
            };
            let name =
                key.spelling().ok_or_else(|| key.fault("a key must be a word; is this text that needs quotes?"))?;
            if name == "<<" {
                return Err(key.fault("YAML 1.2 has no `<<`; put what units share under `defaults`"));
            }
            let (event, value_at) = self.next()?;
            entries.push(Entry { key: name.into(), key_at: key.at, node: self.node(event, value_at, depth + 1)? });
        }
        // To YAML, `{item}` without quotes is an object with one key and no value.
        if let [Entry { key, node: Node { value: Value::Null, .. }, .. }] = &entries[..]
            && ["item", "var"].iter().any(|start| key.starts_with(start))
            && self.text[at..].starts_with(&format!("{{{key}}}"))
        {
            return Ok(Value::Text(format!("{{{key}}}")));
        }
        Ok(Value::Object(entries))
    }
}

/// What is usually behind a syntax error on this line.
fn advice(text: &str, at: usize) -> &'static str {
    let line = text[text[..at].rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or_default();
    if line[..line.len() - line.trim_start().len()].contains('\t') {
        "; indent with spaces, and not with a tab"
    } else if line.contains("{item") || line.contains("{var.") || line.matches(": ").count() > 1 {
        "; text needs quotes if it has `: `, starts with a brace, or has one in a list"
    } else {
        ""
    }
}

/// What text without quotes stands for.
pub fn plain_scalar(text: &str) -> Value {
    let json = match text {
        "" | "~" | "null" | "Null" | "NULL" => return Value::Null,
        "true" | "True" | "TRUE" | "false" | "False" | "FALSE" => Some(text.to_lowercase()),
        _ => number(text).map(|number| number.to_string()),
    };
    json.map_or_else(|| Value::Text(text.into()), |json| Value::Literal { json, spelling: text.into() })
}

fn number(text: &str) -> Option<serde_json::Number> {
    let with_radix = |(prefix, radix)| u64::from_str_radix(text.strip_prefix(prefix)?, radix).ok();
    if let Some(whole) = [("0x", 16), ("0o", 8), ("", 10)].into_iter().find_map(with_radix) {
        return Some(whole.into());
    }
    // This has no infinity, so `inf` and `nan` stay words.
    text.parse::<i64>().map(Into::into).ok().or_else(|| serde_json::Number::from_f64(text.parse().ok()?))
}
