//! OpenAI's Chat Completions, as it and the many servers that copy it speak them.

use fanwave_plan::Effort;
use serde_json::{Value, json};

use super::chat::{Answer, Attachment, Chat, Content, text_of};
use super::dialect::Dialect;

pub fn request(chat: &Chat, output_tokens: u32, effort: Option<Effort>, dialect: Dialect) -> Value {
    let mut body = json!({"messages": chat.messages(part), dialect.output_limit_field(): output_tokens});
    if let Some(schema) = &chat.schema {
        body["response_format"] = json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}});
    }
    if let Some(effort) = effort {
        body["reasoning_effort"] = effort.to_string().into();
    }
    body
}

fn part(attachment: &Attachment) -> Value {
    if attachment.is_image() {
        json!({"type": "image_url", "image_url": {"url": attachment.data_url()}})
    } else {
        json!({"type": "file", "file": {"filename": attachment.name(), "file_data": attachment.data_url()}})
    }
}

pub fn answer(body: &Value) -> Option<Answer> {
    let choice = body["choices"].get(0)?;
    let message = &choice["message"];
    let call = &message["tool_calls"][0]["function"];
    let content = match choice["finish_reason"].as_str() {
        Some("length" | "model_length") => Content::CutOff,
        Some("content_filter") => Content::Declined,
        Some("error") => return None,
        _ if message["refusal"].as_str().is_some_and(|words| !words.is_empty()) => Content::Declined,
        _ if call.is_object() => {
            let parsed = call["arguments"].as_str().and_then(|text| serde_json::from_str(text).ok());
            let name = call["name"].as_str().unwrap_or_default().to_owned();
            Content::ToolCall { name, arguments: parsed.unwrap_or_else(|| call["arguments"].clone()) }
        }
        _ => Content::Text(text_of(&message["content"])),
    };
    Some(Answer { content, tokens: tokens(&body["usage"]), is_from_ollama: body["system_fingerprint"] == "fp_ollama" })
}

/// OpenAI counts reasoning within the completion, xAI beside it, and Google only in the total.
/// Some proxies give zeros for what they do not know.
fn tokens(usage: &Value) -> Option<(u64, u64)> {
    let input = usage["prompt_tokens"].as_u64().filter(|&count| count > 0)?;
    let beyond_input = usage["total_tokens"].as_u64().map(|total| total.saturating_sub(input));
    let reasoning = usage["completion_tokens_details"]["reasoning_tokens"].as_u64().unwrap_or(0);
    let completion = usage["completion_tokens"].as_u64().map(|completion| {
        let is_beside = reasoning > completion;
        if is_beside { completion.saturating_add(reasoning) } else { completion }
    });
    Some((input, completion.max(beyond_input)?))
}
