//! Anthropic's Messages.

use fanwave_plan::Effort;
use serde_json::{Value, json};

use super::chat::{Answer, Attachment, Chat, Content, text_of};
use super::dialect::Dialect;

pub const VERSION: &str = "2023-06-01";
/// The API refuses a smaller budget.
const LEAST_THINKING_TOKENS: u32 = 1024;

pub fn request(chat: &Chat, output_tokens: u32, effort: Option<Effort>, dialect: Dialect) -> Value {
    let mut body = json!({"messages": chat.messages(part), "max_tokens": output_tokens});
    let Some(effort) = effort else { return body };
    if !dialect.takes_thinking_budget() {
        body["thinking"] = json!({"type": "adaptive"});
        body["output_config"] = json!({"effort": effort.to_string()});
    } else if let Some(budget) = thinking_budget(effort, output_tokens) {
        body["thinking"] = json!({"type": "enabled", "budget_tokens": budget});
    }
    body
}

/// Thinking is part of `max_tokens`, so it gets half at most and the reply has the rest.
fn thinking_budget(effort: Effort, output_tokens: u32) -> Option<u32> {
    let wanted = match effort {
        Effort::Low => LEAST_THINKING_TOKENS,
        Effort::Medium => 8_000,
        _ => 24_000,
    };
    Some(wanted.min(output_tokens / 2)).filter(|&budget| budget >= LEAST_THINKING_TOKENS)
}

fn part(attachment: &Attachment) -> Value {
    json!({"type": if attachment.is_image() { "image" } else { "document" }, "source": attachment.source()})
}

pub fn answer(body: &Value) -> Option<Answer> {
    let call = body["content"].as_array()?.iter().find(|block| block["type"] == "tool_use");
    let content = match (body["stop_reason"].as_str(), call) {
        (Some("max_tokens" | "model_context_window_exceeded"), _) => Content::CutOff,
        (Some("refusal"), _) => Content::Declined,
        (_, Some(call)) => Content::ToolCall {
            name: call["name"].as_str().unwrap_or_default().into(),
            arguments: call["input"].clone(),
        },
        (_, None) => Content::Text(text_of(&body["content"])),
    };
    Some(Answer { content, tokens: tokens(&body["usage"]), is_from_ollama: false })
}

/// `input_tokens` leaves out what was read from the cache or written to it.
fn tokens(usage: &Value) -> Option<(u64, u64)> {
    let counts = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
    let input = counts.iter().filter_map(|count| usage[count].as_u64()).fold(0, u64::saturating_add);
    usage["output_tokens"].as_u64().filter(|_| input > 0).map(|output| (input, output))
}
