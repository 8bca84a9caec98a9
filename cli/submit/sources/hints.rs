//! Files that a unit's commands name, that exist here, and that it is not sent. They are mentioned if it fails.

use std::collections::HashMap;

use fanwave_plan::{Items, Name, Plan, Unit, UnitId, names};
use fanwave_proto::v1;

use crate::submit::Orders;

/// Bounds on the work, which is done for every run and is seldom needed.
const UNITS: usize = 1000;
const WORDS_OF_A_UNIT: usize = 200;
const ITEMS_OF_A_UNIT: usize = 3;
const HINTS_OF_A_UNIT: usize = 2;

pub fn unsent_files(plan: &Plan, orders: &Orders) -> Vec<v1::Hint> {
    let mut exists = HashMap::new();
    let mut hints = Vec::new();
    for id in plan.ids().filter(|&id| plan[id].run.is_some() && plan[id].tree.is_none()).take(UNITS) {
        let mut paths: Vec<Name> = words(&plan[id]).filter_map(names::relative_path).collect();
        paths.retain(|path| *exists.entry(path.clone()).or_insert_with(|| orders.dir.join(path).exists()));
        paths.retain(|path| path != names::WHOLE_FOLDER && !has(plan, id, path));
        paths.dedup();
        for path in paths.iter().take(HINTS_OF_A_UNIT) {
            let remedy = match orders.each_allows {
                Some(_) => format!("--input {path:?} sends it"),
                None => "the unit's `inputs` can name it".into(),
            };
            hints.push(v1::Hint {
                unit: plan[id].id.to_string(),
                text: format!("{path:?} exists here and was not sent; {remedy}"),
            });
        }
    }
    hints
}

/// What could be a path in its commands and in its first items.
fn words(unit: &Unit) -> impl Iterator<Item = &str> {
    let items = match &unit.settings.items {
        Some(Items::List(items)) => &items[..items.len().min(ITEMS_OF_A_UNIT)],
        _ => &[],
    };
    let arguments = unit.commands().into_iter().flatten().flat_map(|command| command.argv());
    let with_parts =
        |text| [text].into_iter().chain(str::split(text, |c: char| c.is_whitespace() || ";&|()<>='\"".contains(c)));
    arguments
        .chain(items.iter().map(String::as_str))
        .flat_map(with_parts)
        .filter(|word| word.len() < 256)
        .take(WORDS_OF_A_UNIT)
}

/// Whether the unit reads or makes `path`, or something that holds it or lies in it.
fn has(plan: &Plan, id: UnitId, path: &str) -> bool {
    let overlaps = |own: &str| {
        let own = names::staged_source(own);
        own == path || names::inside(path, &own).or(names::inside(&own, path)).is_some()
    };
    let unit = &plan[id];
    let is_read = |(position, input): (usize, fanwave_plan::Input)| {
        let holds_only_items = !unit.declares_input(position) && unit.glob_in(&input.name).is_some();
        !holds_only_items && overlaps(&input.name)
    };
    plan.inputs(id).enumerate().any(is_read)
        || (!unit.collects_changes() && unit.outputs.iter().any(|output| overlaps(output)))
}
