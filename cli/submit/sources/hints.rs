//! Files that a unit's commands name, that exist here, and that it is not sent.

use std::collections::HashMap;

use fanwave_plan::{ItemGlob, Items, Name, Plan, Unit, UnitId, names};
use fanwave_proto::v1;

use crate::submit::Orders;

/// Bounds on the work, which is done for every run and is seldom needed.
const UNITS: usize = 1000;
const WORDS_OF_A_UNIT: usize = 200;
const ITEMS_OF_A_UNIT: usize = 3;
const HINTS_OF_A_UNIT: usize = 2;

#[derive(Default)]
pub struct Unsent {
    /// About files. A command in a pipe can miss one and still exit 0, so these are always told.
    pub notes: Vec<String>,
    /// About folders, whose names are often ordinary words. These are told if the unit fails.
    pub hints: Vec<v1::Hint>,
}

impl Unsent {
    pub fn of(plan: &Plan, orders: &Orders) -> Self {
        let (mut exists, mut unsent) = (HashMap::new(), Self::default());
        for id in plan.ids().filter(|&id| plan[id].run.is_some() && plan[id].tree.is_none()).take(UNITS) {
            let mut paths: Vec<Name> = words(&plan[id]).filter_map(names::relative_path).collect();
            paths.retain(|path| *exists.entry(path.clone()).or_insert_with(|| orders.dir.join(path).exists()));
            paths.retain(|path| path != names::WHOLE_FOLDER && !has(plan, id, path));
            paths.dedup();
            paths.iter().take(HINTS_OF_A_UNIT).for_each(|path| unsent.add(&plan[id], path, orders));
        }
        unsent
    }

    fn add(&mut self, unit: &Unit, path: &str, orders: &Orders) {
        let is_item =
            matches!(&unit.settings.items, Some(Items::List(items)) if items.iter().any(|item| item.ends_with(path)));
        let remedy = match orders.each_allows {
            Some(_) if is_item => "--input with the items' folder sends each task its own".into(),
            Some(_) => format!("--input {path:?} sends it"),
            None => "the unit's `inputs` can name it".into(),
        };
        let text = format!("{path:?} exists here and was not sent; {remedy}");
        if orders.dir.join(path).is_file() {
            self.notes.push(format!("{}: {text}", unit.id));
        } else {
            self.hints.push(v1::Hint { unit: unit.id.to_string(), text });
        }
    }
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
    let is_read = |(position, input): (usize, fanwave_plan::Input)| match unit
        .glob_in(&input.name)
        .filter(|_| !unit.declares_input(position))
        .and_then(|glob| ItemGlob::new(glob).ok())
    {
        Some(glob) => glob.selects(path) || glob.may_be_inside(path),
        None => overlaps(&input.name),
    };
    plan.inputs(id).enumerate().any(is_read)
        || (!unit.collects_changes() && unit.outputs.iter().any(|output| overlaps(output)))
}
