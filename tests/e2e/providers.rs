//! What the real model services refuse, and the replies in which they say so.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use serde_json::{Value, json};

use crate::scripted::{Call, Reply};

/// The refusal that the real service would give to a request, whatever it asks for.
pub fn objection(call: &Call) -> Option<Reply> {
    let body = &call.body;
    let model = body["model"].as_str().unwrap_or_default();
    let effort = &body["output_config"]["effort"];
    let thinking_budget = body["thinking"]["budget_tokens"].as_u64();
    let message = if call.path.ends_with("/chat/completions") {
        if !model.starts_with("gpt-5") || body.get("max_tokens").is_none() {
            return None;
        }
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    } else if !call.path.ends_with("/messages") {
        return None;
    } else if !call.headers.contains_key("anthropic-version") {
        "anthropic-version: header is required"
    } else if thinking_budget >= Some(body["max_tokens"].as_u64().unwrap_or(0)) {
        "`max_tokens` must be greater than `thinking.budget_tokens`."
    } else if thinking_budget.is_some_and(|tokens| tokens < 1024) {
        "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024"
    } else if model.contains("-4-5") && body["thinking"]["type"] == "adaptive" {
        "adaptive thinking is not supported on this model"
    } else if model.contains("-4-6") && effort == "xhigh" {
        "This model does not support effort level 'xhigh'. Supported levels: high, low, max, medium."
    } else if model.contains("-4-7") && thinking_budget.is_some() {
        "\"thinking.type.enabled\" is not supported for this model."
    } else {
        return None;
    };
    Some(error(400, json!({"type": "invalid_request_error", "message": message})))
}

pub fn error(status: u16, error: Value) -> Reply {
    Reply::Raw(status, Vec::new(), json!({"type": "error", "error": error}))
}

/// A Chat Completions reply with this `usage`.
pub fn completion(text: &str, usage: Value) -> Value {
    let choice = json!({"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"});
    json!({"object": "chat.completion", "choices": [choice], "usage": usage})
}

/// `period` is `Minute` or `Day`. The words are the same for both, and both state a short delay.
pub fn gemini_quota(period: &str) -> Value {
    let quota = format!("GenerateRequestsPer{period}PerProjectPerModel-FreeTier");
    json!({"error": {
        "code": 429,
        "status": "RESOURCE_EXHAUSTED",
        "message": "You exceeded your current quota, please check your plan and billing details.",
        "details": [
            {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": quota}]},
            {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "1s"},
        ],
    }})
}

pub fn groq_minute() -> Reply {
    let message = "Rate limit reached for model `m` on tokens per minute (TPM): Limit 6000, Used 5034, Requested 1443. \
                   Please try again in 1.02s. Need more tokens? Upgrade to Dev Tier today at /settings/billing";
    error(429, json!({"type": "tokens", "code": "rate_limit_exceeded", "message": message}))
}

pub fn zai_empty_balance() -> Reply {
    error(429, json!({"code": "1113", "message": "Insufficient balance or no resource package. Please recharge."}))
}

pub fn openai_empty_balance() -> Reply {
    let message = "You exceeded your current quota, please check your plan and billing details.";
    error(429, json!({"type": "insufficient_quota", "code": "insufficient_quota", "message": message}))
}

pub fn anthropic_empty_balance() -> Reply {
    let message = "Your credit balance is too low to access the Anthropic API.";
    error(400, json!({"type": "invalid_request_error", "message": message}))
}

pub fn anthropic_spend_cap() -> Reply {
    let details = json!({"error_code": "enforced_spend_limit_reached"});
    error(429, json!({"type": "rate_limit_error", "message": "You will regain access next month.", "details": details}))
}

/// The limit of a Claude subscription, which ends this long from now.
pub fn claude_session_limit(seconds: u64) -> Reply {
    let end = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + seconds;
    let headers = vec![
        ("anthropic-ratelimit-unified-status", "rejected".to_owned()),
        ("anthropic-ratelimit-unified-reset", end.to_string()),
        ("anthropic-ratelimit-unified-representative-claim", "five_hour".to_owned()),
    ];
    Reply::Raw(429, headers, json!({"type": "error", "error": {"type": "rate_limit_error", "message": "Error"}}))
}

/// One event of Bedrock's binary stream: two lengths and their checksum, headers, the event, and a checksum of all.
pub fn bedrock_frame(event: &Value) -> Vec<u8> {
    const STRING: u8 = 7;
    let mut headers = Vec::new();
    for (name, value) in [(":message-type", "event"), (":event-type", "chunk"), (":content-type", "application/json")] {
        headers
            .extend([&[name.len() as u8], name.as_bytes(), &[STRING, 0, value.len() as u8], value.as_bytes()].concat());
    }
    let payload = json!({"bytes": base64::engine::general_purpose::STANDARD.encode(event.to_string())}).to_string();
    let lengths = [16 + headers.len() + payload.len(), headers.len()];
    let mut frame = lengths.map(|length| (length as u32).to_be_bytes()).concat();
    frame.extend(crc32(&frame));
    frame.extend(headers);
    frame.extend(payload.bytes());
    frame.extend(crc32(&frame));
    frame
}

fn crc32(bytes: &[u8]) -> [u8; 4] {
    let mut crc = u32::MAX;
    for &byte in bytes {
        crc ^= u32::from(byte);
        for _ in 0..8 {
            crc = (crc >> 1) ^ (0xedb8_8320 * (crc & 1));
        }
    }
    (!crc).to_be_bytes()
}
