//! The reply that an endpoint is asked for, and reading the one that it gives.

use fanwave_plan::Schema;
use serde_json::{Map, Value, json};

use super::brief::Briefing;
use super::verdict::{REVIEW_CHARS, Verdict};
use crate::attempt::invoker::SUB_PLAN;
use crate::task::FailureKind;

/// How models that think in their reply's text begin and end that. Some leave out the beginning.
const THINKING_TAGS: [(&str, &str); 4] =
    [("<think>", "</think>"), ("<thinking>", "</thinking>"), ("<thought>", "</thought>"), ("[THINK]", "[/THINK]")];

/// Each output's name in the reply, with its schema if it is not plain text.
pub type Checks = Vec<(String, Option<Schema>)>;

/// Each path in the task's folder, with its content.
pub type Files = Vec<(String, String)>;

pub fn reply_schema(task: &Briefing<'_>) -> Result<(Value, Checks), String> {
    let mut outputs = Map::new();
    let mut checks = Vec::new();
    for output in &task.procedure().outputs {
        let name = task.true_name(output).to_owned();
        let given = task
            .procedure()
            .schemas
            .get(output)
            .map(|schema| serde_json::from_str::<Value>(schema))
            .transpose()
            .map_err(|error| error.to_string())?;
        checks.push((name.clone(), given.as_ref().map(Schema::new).transpose()?));
        let mut schema = given.unwrap_or_else(|| json!({"type": "string"}));
        move_refs(
            &mut schema,
            &format!("#/properties/outputs/properties/{}", name.replace('~', "~0").replace('/', "~1")),
        );
        outputs.insert(name, schema);
    }
    let object = |properties: Map<String, Value>| json!({"type": "object", "required": properties.keys().collect::<Vec<_>>(), "properties": properties, "additionalProperties": false});
    let outputs = (!outputs.is_empty()).then(|| ("outputs", object(outputs)));
    let reviewed = task.brief().reviews.as_slice();
    let faulted = (reviewed.len() > 1)
        .then(|| ("units", json!({"type": "array", "items": {"type": "string", "enum": reviewed}})));
    let reason = json!({"type": "string", "maxLength": if reviewed.is_empty() { 300 } else { REVIEW_CHARS }});
    let fields =
        outputs.into_iter().chain([("reason", reason)]).chain(faulted).chain([("ok", json!({"type": "boolean"}))]);
    let mut schema = object(fields.map(|(name, schema)| (name.to_owned(), schema)).collect());
    if task.may_reply_with_sub_plan() {
        schema["properties"]["subplan"] = json!({"type": "object"});
        schema["required"] = json!(["reason", "ok"]);
    }
    Ok((schema, checks))
}

/// A schema's references start from its root, which is now `root` in a larger one.
fn move_refs(schema: &mut Value, root: &str) {
    match schema {
        Value::Array(values) => values.iter_mut().for_each(|value| move_refs(value, root)),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(name, value)| match value.as_str().and_then(|path| path.strip_prefix('#')) {
                Some(path) if name == "$ref" => *value = format!("{root}{path}").into(),
                _ => move_refs(value, root),
            })
        }
        _ => {}
    }
}

/// The verdict, and if that is good the files to write. An error is for the model to mend.
pub fn read_reply(
    reply: &str,
    task: &Briefing<'_>,
    checks: &Checks,
) -> Result<(Verdict, Files), (FailureKind, String)> {
    let reply = object_in(reply).map_err(|error| (FailureKind::Verdict, format!("it is not JSON: {error}")))?;
    let verdict: Verdict = serde_json::from_value(reply.clone())
        .map_err(|error| (FailureKind::Verdict, format!("it has no verdict: {error}")))?;
    let content = |(name, schema): &(String, Option<Schema>)| match (reply["outputs"].get(name), schema) {
        (None, _) => Err((FailureKind::MissingOutput, format!("`outputs` lacks {name:?}"))),
        (Some(value), Some(schema)) => schema
            .check(value)
            .map(|()| format!("{value}\n"))
            .map_err(|why| (FailureKind::Schema, format!("{name:?} breaks its schema: {why}"))),
        (Some(Value::String(text)), None) => Ok(text.clone()),
        (Some(other), None) => Ok(format!("{other}\n")),
    };
    if let Some(sub_plan) = reply.get("subplan").filter(|plan| plan.is_object() && task.may_reply_with_sub_plan()) {
        return Ok((verdict, vec![(SUB_PLAN.into(), sub_plan.to_string())]));
    }
    let contents = checks.iter().filter(|_| verdict.ok).map(content).collect::<Result<Vec<_>, _>>()?;
    Ok((verdict, task.procedure().outputs.iter().map(|output| task.output_file(output)).zip(contents).collect()))
}

/// What follows the thinking. Thinking that never ends leaves nothing.
pub fn without_thinking(reply: &str) -> &str {
    for (opening, closing) in THINKING_TAGS {
        match reply.split_once(closing) {
            Some((_, rest)) => return rest,
            None if reply.trim_start().starts_with(opening) => return "",
            None => {}
        }
    }
    reply
}

/// The JSON object that a reply ends with. Thinking and other words before it may hold braces and
/// drafts, and the object's own strings may hold the tags of thinking.
fn object_in(reply: &str) -> serde_json::Result<Value> {
    let is_still_thinking =
        |(opening, closing): &(&str, &str)| reply.trim_start().starts_with(opening) && !reply.contains(closing);
    let mut rest = if THINKING_TAGS.iter().any(is_still_thinking) { "" } else { reply };
    while let Some(start) = rest.find('{') {
        let mut values = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<Value>();
        let Some(Ok(object)) = values.next() else {
            rest = &rest[start + 1..];
            continue;
        };
        rest = &rest[start + values.byte_offset()..];
        let is_last = !rest.contains(['{', '}']) && !THINKING_TAGS.iter().any(|(_, closing)| rest.contains(closing));
        if is_last && object.get("ok").is_some() {
            return Ok(object);
        }
    }
    // No object was found. Parsing the likeliest part gives an error that tells the model what to mend.
    let answer = without_thinking(reply);
    let braced = answer.find('{').zip(answer.rfind('}')).and_then(|(start, end)| answer.get(start..=end));
    serde_json::from_str(braced.unwrap_or(answer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_object_after_the_thinking_is_the_reply() {
        let ok = |reply: &str| object_in(reply).ok().map(|object| object["ok"].clone());
        assert_eq!(ok(r#"<think>a set {1, 2</think>{"ok": true}"#), Some(true.into()));
        assert_eq!(ok("maybe {\"ok\": true}, but no</think>\n```json\n{\"ok\": false}\n```"), Some(false.into()));
        assert_eq!(ok(r#"{"reason": "it ends with </think> and {", "ok": true}"#), Some(true.into()));
        assert_eq!(ok(r#"<think>a draft: {"ok": true}"#), None);
        assert_eq!(ok(r#"a draft: {"ok": true}</think>I cannot."#), None);
        assert_eq!(ok(r#"{"ok": false, "outputs": {"ok": true},}"#), None);
    }
}
