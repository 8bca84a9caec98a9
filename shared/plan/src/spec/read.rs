//! Reading one unit. A sound unit takes one pass; a faulty one is gone through field by field, so
//! that all of its faults are reported and its sound fields still take part in the other checks.

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::json::{self, Field};
use crate::problem::Collector;
use crate::{Name, NeedsSpec, UnitSpec, limits};

pub struct ReadUnit {
    pub spec: UnitSpec,
    /// Fields that were given but could not be read.
    pub faulty: Vec<Name>,
}

static UNIT_FIELDS: LazyLock<Vec<String>> = LazyLock::new(field_names::<UnitSpec>);
static NEEDS_FIELDS: LazyLock<Vec<String>> = LazyLock::new(field_names::<NeedsSpec>);

fn field_names<T: JsonSchema>() -> Vec<String> {
    let schema = schemars::schema_for!(T);
    let properties = schema.get("properties").and_then(|properties| properties.as_object());
    properties.into_iter().flat_map(|properties| properties.keys().cloned()).collect()
}

pub fn unit<'t>(object: &'t str, problems: &mut Collector<'t>) -> Option<ReadUnit> {
    if !object.starts_with('{') {
        problems.add(None, object, "a unit must be an object");
        return None;
    }
    let unit = match serde_json::from_str(object) {
        Ok(spec) => ReadUnit { spec, faulty: Vec::new() },
        Err(_) if problems.is_full() => {
            problems.add(None, object, "the unit has faulty fields");
            return None;
        }
        Err(_) => salvage(object, problems),
    };
    for (field, given) in [("env", unit.spec.env.is_some()), ("schemas", unit.spec.schemas.is_some())] {
        if given {
            json::check_nested(json::locate(object, &[field]), unit.spec.id.as_deref(), problems);
        }
    }
    Some(unit)
}

pub fn needs<'t>(object: &'t str, unit: Option<&str>, problems: &mut Collector<'t>) -> NeedsSpec {
    let fields = fields_of(object, &NEEDS_FIELDS, "needs: ", unit, problems);
    sound_fields(&fields, "needs.", unit, problems).0
}

fn salvage<'t>(object: &'t str, problems: &mut Collector<'t>) -> ReadUnit {
    let id = json::parse::<Name>(json::locate(object, &["id"])).ok();
    let id = id.as_deref();
    let mut fields = fields_of(object, &UNIT_FIELDS, "", id, problems);
    let needs = fields.extract_if(.., |field| field.name == "needs").next();
    let (spec, faulty): (UnitSpec, _) = sound_fields(&fields, "", id, problems);
    ReadUnit { spec: UnitSpec { needs: needs.map(|field| self::needs(field.value, id, problems)), ..spec }, faulty }
}

fn fields_of<'t>(
    object: &'t str,
    known: &[String],
    label: &str,
    unit: Option<&str>,
    problems: &mut Collector<'t>,
) -> Vec<Field<'t>> {
    let fields = json::fields(object).unwrap_or_else(|error| {
        problems.add(unit, object, format!("{label}{}", json::describe(&error)));
        Vec::new()
    });
    json::known_fields(fields, &known.iter().map(String::as_str).collect::<Vec<_>>(), unit, problems)
}

/// `T` from the fields that it accepts one at a time, and the names of the others.
fn sound_fields<'t, T: DeserializeOwned + Default>(
    fields: &[Field<'t>],
    prefix: &str,
    unit: Option<&str>,
    problems: &mut Collector<'t>,
) -> (T, Vec<Name>) {
    let (mut sound, mut faulty) = (Vec::new(), Vec::new());
    for Field { name, key, value } in fields {
        let entry = format!("{key}:{value}");
        let too_deep = || format!("this is nested deeper than the limit of {}", limits::NESTING);
        // The JSON library has a limit of its own, which is not the one to name.
        match json::parse::<T>(&format!("{{{entry}}}"))
            .map_err(|message| if message.starts_with("recursion limit") { too_deep() } else { message })
        {
            Ok(_) => sound.push(entry),
            Err(message) => {
                problems.add(unit, value, format!("{prefix}{name}: {message}"));
                faulty.push(name.clone());
            }
        }
    }
    (json::parse(&format!("{{{}}}", sound.join(","))).unwrap_or_default(), faulty)
}
