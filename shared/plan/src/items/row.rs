//! The fields of an item that is a row.

use std::borrow::Cow;

use crate::json::{self, Field};
use crate::names;

pub struct Row<'t>(Vec<Field<'t>>);

/// A field's name in capitals, with `_` for all but letters and digits. `First name` and `first_name` give the same.
pub(super) fn plain_name(field: &str) -> String {
    field.trim().replace(|c: char| !c.is_alphanumeric(), "_").to_uppercase()
}

/// Where `wanted` is among `fields`, as it is spelt or else nearly so.
pub(super) fn position<'a>(wanted: &str, fields: impl Iterator<Item = &'a str> + Clone) -> Result<usize, String> {
    let exact = fields.clone().position(|field| field == wanted);
    exact.or_else(|| fields.clone().position(|field| plain_name(field) == plain_name(wanted))).ok_or_else(|| {
        match names::closest(wanted, fields.clone()) {
            Some(near) => format!("there is no field {wanted:?}; did you mean {near:?}?"),
            None => {
                let known = names::some(fields.clone().map(|field| format!("{field:.40?}")), fields.count(), 12);
                format!("there is no field {wanted:?}; the fields are {known}")
            }
        }
    })
}

/// A string without its quotes, nothing for `null`, and anything else as it was written.
fn text_of(value: &str) -> Cow<'_, str> {
    match value {
        "null" => "".into(),
        _ if value.starts_with('"') => serde_json::from_str::<String>(value).map_or(value.into(), Cow::from),
        _ => value.into(),
    }
}

impl<'t> Row<'t> {
    /// `None` unless the text is a JSON object.
    pub fn parse(text: &'t str) -> Option<Self> {
        json::fields(text).ok().map(Self)
    }

    pub fn get(&self, field: &str) -> Result<Cow<'t, str>, String> {
        let found = position(field, self.0.iter().map(|own| own.name.as_str()))?;
        Ok(text_of(self.0[found].value))
    }

    /// Each field's name and text.
    pub fn fields(&self) -> impl Iterator<Item = (&str, Cow<'t, str>)> {
        self.0.iter().map(|field| (field.name.as_str(), text_of(field.value)))
    }

    /// A variable for each field. A shell reads only ASCII names, and one that is taken gets another `_`.
    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let mut taken = foldhash::HashSet::default();
        self.fields().map(move |(field, value)| {
            let mut name = format!("FANWAVE_FIELD_{}", plain_name(&field.replace(|c: char| !c.is_ascii(), "_")));
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            (name, value.into())
        })
    }
}
