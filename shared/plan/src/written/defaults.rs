//! `defaults`: the fields that every unit has unless it gives its own.

use foldhash::HashSet;

use super::node::{Entry, Fault, Node, Room, Value};

/// A unit's own add to these key by key. Any other field of its own replaces the default whole.
const MERGED: [&str; 2] = ["needs", "env"];

pub fn apply(defaults: &Node, units: &mut [Node], room: &mut Room) -> Result<(), Fault> {
    let fields = match &defaults.value {
        Value::Object(fields) => fields,
        Value::Null => return Ok(()),
        _ => return Err(defaults.fault("defaults: expected an object with fields of a unit")),
    };
    for unit in units {
        room.take(defaults.bytes(), defaults.at)?;
        for default in fields.iter().filter(|field| MERGED.contains(&field.key.as_str())) {
            if let (Some(own), Value::Object(entries)) = (unit.field(&default.key), &default.node.value) {
                add_missing(own, entries);
            }
        }
        add_missing(unit, fields);
    }
    Ok(())
}

fn add_missing(object: &mut Node, defaults: &[Entry]) {
    let Value::Object(own) = &mut object.value else { return };
    let given: HashSet<String> = own.iter().map(|entry| entry.key.clone()).collect();
    own.extend(defaults.iter().filter(|default| !given.contains(&default.key)).cloned());
}
