//! Reading `clauses`, which has three spellings.

use std::collections::BTreeMap;

use foldhash::HashSet;
use schemars::JsonSchema;

use crate::problem::Collector;
use crate::{Clause, Name, json, names};

#[derive(JsonSchema)]
#[schemars(untagged, rename = "Clauses")]
#[expect(dead_code, reason = "describes what `read` accepts")]
pub enum ClausesSpec {
    List(Vec<ClauseSpec>),
    TextById(BTreeMap<String, String>),
}

#[derive(JsonSchema)]
#[schemars(untagged, deny_unknown_fields, rename = "Clause")]
#[expect(dead_code, reason = "describes what `read` accepts")]
pub enum ClauseSpec {
    Id(String),
    Full { id: String, text: Option<String> },
}

/// Each clause with its place.
pub fn read<'t>(value: &'t str, problems: &mut Collector<'t>) -> Vec<(Clause, &'t str)> {
    let given: Vec<(&str, Option<&str>)> = if let Ok(fields) = json::fields(value) {
        fields.iter().map(|field| (field.key, Some(field.value))).collect()
    } else if let Ok(elements) = json::elements(value) {
        elements.into_iter().map(|element| id_and_text(element, problems)).collect()
    } else {
        Vec::new()
    };
    if given.is_empty() {
        problems.add(None, value, "clauses: expected a list or an object with at least one clause");
    }
    let mut seen = HashSet::default();
    let mut clauses = Vec::new();
    for (at, text) in given {
        let id = match json::parse::<Name>(at) {
            Ok(id) if !names::is_id(&id) => Err(format!("the clause id {id:?} {}", names::ID_RULE)),
            Ok(id) if !seen.insert(id.clone()) => Err(format!("the clause {id:?} is given twice")),
            Ok(id) => Ok(id),
            Err(_) => Err("a clause needs an id that is a string".to_owned()),
        };
        let Ok(id) = id.map_err(|message| problems.add(None, at, message)) else { continue };
        let text = text.and_then(|text| {
            let read = json::parse::<Option<String>>(text);
            read.map_err(|message| problems.add(None, text, format!("the text of clause {id}: {message}"))).ok()?
        });
        clauses.push((Clause { id, text: text.unwrap_or_default() }, at));
    }
    clauses
}

fn id_and_text<'t>(element: &'t str, problems: &mut Collector<'t>) -> (&'t str, Option<&'t str>) {
    let Ok(fields) = json::fields(element) else { return (element, None) };
    let fields = json::known_fields(fields, &["id", "text"], None, problems);
    let value_of = |name| fields.iter().find(|field| field.name == name).map(|field| field.value);
    (value_of("id").unwrap_or(element), value_of("text"))
}
