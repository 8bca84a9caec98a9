//! Where a number stands for its text, so that `0010` and `3.10` arrive as they were written.

use super::node::{Node, Value};

pub const COMMANDS: [&str; 4] = ["setup", "run", "check", "cleanup"];

pub fn keep_in_commands(unit: &mut Node) {
    for field in unit.entries().iter_mut().filter(|field| field.key == "env" || COMMANDS.contains(&field.key.as_str()))
    {
        keep(&mut field.node);
        field.node.children().into_iter().for_each(keep);
    }
}

pub fn keep_in_items(unit: &mut Node) {
    let Some(items) = unit.field("items") else { return };
    for item in items.elements() {
        if as_printed(item).is_some_and(|printed| item.spelling() != Some(&printed)) {
            keep(item);
        }
        item.children().into_iter().for_each(keep_in_row);
    }
    for values in items.field("grid").map(Node::children).unwrap_or_default() {
        keep_in_row(values);
        values.elements().iter_mut().for_each(keep_in_row);
    }
}

fn keep(node: &mut Node) {
    if let Value::Literal { spelling, .. } = &mut node.value {
        node.value = Value::Text(std::mem::take(spelling));
    }
}

/// A program may read its row as JSON, so a number there stays one if only its exponent would change.
fn keep_in_row(value: &mut Node) {
    let has_exponent = |text: &str| text.contains(['e', 'E']) && !text.starts_with("0x");
    if let (Some(printed), Some(spelling)) = (as_printed(value), value.spelling())
        && printed != spelling
        && !(has_exponent(&printed) && spelling.contains('.'))
        && !has_exponent(spelling)
    {
        keep(value);
    }
}

/// How a number is printed once it has been read.
fn as_printed(node: &Node) -> Option<String> {
    let Value::Literal { json, .. } = &node.value else { return None };
    serde_json::from_str::<serde_json::Number>(json).ok().map(|number| number.to_string())
}
