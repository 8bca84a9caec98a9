//! What is asked of an endpoint and what it answers, whichever API it speaks.

use base64::Engine;
use fanwave_plan::Effort;
use serde_json::Value;

#[derive(Clone)]
pub struct Chat {
    /// The prompt, and then a reply and a complaint for each repair.
    pub turns: Vec<String>,
    /// They go with the prompt.
    pub attachments: Vec<Attachment>,
    /// Passed on where the API takes one. The reply is checked by the caller regardless.
    pub schema: Option<Value>,
    pub effort: Effort,
    /// In place of the endpoint's own limit.
    pub max_output_tokens: Option<u32>,
}

impl Chat {
    /// The turns as `messages`. A prompt with no attachments is a plain string, which every server takes.
    pub(super) fn messages(&self, part_for: fn(&Attachment) -> Value) -> Vec<Value> {
        let mut messages = Vec::new();
        for (position, text) in self.turns.iter().enumerate() {
            let mut content = Value::from(text.as_str());
            if position == 0 && !self.attachments.is_empty() {
                let mut parts = vec![serde_json::json!({"type": "text", "text": text})];
                parts.extend(self.attachments.iter().map(part_for));
                content = parts.into();
            }
            let role = if position % 2 == 0 { "user" } else { "assistant" };
            messages.push(serde_json::json!({"role": role, "content": content}));
        }
        messages
    }
}

#[derive(Clone)]
pub struct Attachment {
    name: String,
    media_type: &'static str,
    base64: String,
}

impl Attachment {
    /// The type that a file with this extension is attached as, if it is an image or a PDF.
    pub fn media_type_for(extension: &str) -> Option<&'static str> {
        match extension.to_lowercase().as_str() {
            "png" => Some("image/png"),
            "jpg" | "jpeg" => Some("image/jpeg"),
            "gif" => Some("image/gif"),
            "webp" => Some("image/webp"),
            "pdf" => Some("application/pdf"),
            _ => None,
        }
    }

    pub fn new(name: String, media_type: &'static str, bytes: &[u8]) -> Self {
        Self { name, media_type, base64: base64::engine::general_purpose::STANDARD.encode(bytes) }
    }

    pub fn is_image(&self) -> bool {
        self.media_type.starts_with("image/")
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }

    pub(super) fn source(&self) -> Value {
        serde_json::json!({"type": "base64", "media_type": self.media_type, "data": self.base64})
    }
}

pub struct Answer {
    pub content: Content,
    /// In and out, with reasoning counted as out. Absent if the server does not say.
    pub tokens: Option<(u64, u64)>,
    pub is_from_ollama: bool,
}

pub enum Content {
    Text(String),
    /// Some models answer through a tool call though they were offered no tool.
    ToolCall {
        name: String,
        arguments: Value,
    },
    CutOff,
    Declined,
}

/// The text of a `content` that is a string or a list of parts, some of which may be thinking.
pub(super) fn text_of(content: &Value) -> String {
    match content {
        Value::Array(parts) => {
            parts.iter().filter(|part| part["type"] == "text").filter_map(|part| part["text"].as_str()).collect()
        }
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}
