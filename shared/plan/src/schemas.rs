//! The JSON Schemas that outputs must satisfy.

use serde_json::Value;

const ERRORS_SHOWN: usize = 5;
const ERROR_CHARS: usize = 300;

pub struct Schema(jsonschema::Validator);

impl Schema {
    /// A `$ref` to another document is an error, so nothing is fetched.
    pub fn new(schema: &Value) -> Result<Self, String> {
        jsonschema::validator_for(schema)
            .map(Self)
            .map_err(|error| format!("{error:.ERROR_CHARS$}", error = error.to_string()))
    }

    pub fn check(&self, value: &Value) -> Result<(), String> {
        let describe = |error: jsonschema::ValidationError<'_>| {
            let place = error.instance_path().to_string();
            let brief = Some(error.to_string()).filter(|whole| whole.len() <= ERROR_CHARS);
            let message = brief.unwrap_or_else(|| format!("{:.ERROR_CHARS$}", error.masked().to_string()));
            if place.is_empty() { message } else { format!("at {place}: {message}") }
        };
        let errors: Vec<String> = self.0.iter_errors(value).take(ERRORS_SHOWN).map(describe).collect();
        if errors.is_empty() { Ok(()) } else { Err(errors.join("; ")) }
    }
}
