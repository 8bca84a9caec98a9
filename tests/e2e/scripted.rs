//! A model server on loopback that says what a test tells it to, in each provider's wire format.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::providers::{bedrock_frame, objection};
use crate::rig::Server;

pub const INPUT_TOKENS: u64 = 100;
pub const OUTPUT_TOKENS: u64 = 20;
/// Gemini counts these in the total, and not in the output.
pub const THOUGHT_TOKENS: u64 = 500;

#[derive(Clone)]
pub struct Call {
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Value,
    /// Every string of the conversation, a line for each.
    pub text: String,
    pub at: Instant,
}

impl Call {
    /// What follows each `start` in the conversation, up to `end`.
    pub fn between(&self, start: &str, end: &str) -> Vec<String> {
        self.text.split(start).skip(1).filter_map(|rest| Some(rest.split_once(end)?.0.to_owned())).collect()
    }

    /// The files that an agent's brief tells it to write.
    pub fn outputs(&self) -> Vec<String> {
        let sections = self.between("## Outputs, which you write\n\n", "\n\n");
        sections
            .iter()
            .flat_map(|section| section.lines())
            .filter_map(|line| Some(line.split('`').nth(1)?.to_owned()))
            .collect()
    }

    pub fn offers(&self, tool: &str) -> bool {
        self.body["tools"].to_string().contains(&format!(r#""name":"{tool}""#))
    }

    pub fn follows_a_tool(&self) -> bool {
        let body = self.body.to_string();
        [r#""type":"tool_result""#, r#""role":"tool""#, r#"_call_output""#, r#""functionResponse":"#]
            .iter()
            .any(|sign| body.contains(sign))
    }
}

#[derive(Clone)]
pub enum Reply {
    Text(String),
    Tools(Vec<(&'static str, Value)>),
    CutOff(String),
    /// A status, its `Retry-After` and its message.
    Refusal(u16, Option<u32>, String),
    /// A status, its headers and its whole body.
    Raw(u16, Vec<(&'static str, String)>, Value),
}

impl Reply {
    pub fn verdict(ok: bool, reason: &str) -> Self {
        Self::Text(json!({"ok": ok, "reason": reason}).to_string())
    }

    pub fn outputs(outputs: Value) -> Self {
        Self::Text(json!({"outputs": outputs, "ok": true, "reason": "done"}).to_string())
    }

    fn text(&self) -> &str {
        if let Self::Text(text) | Self::CutOff(text) = self { text } else { "" }
    }

    fn tools(&self) -> impl Iterator<Item = (String, &'static str, &Value)> {
        let tools = if let Self::Tools(tools) = self { &tools[..] } else { &[] };
        tools.iter().map(|(name, input)| (format!("call_{:x}", fastrand::u64(..)), *name, input))
    }

    /// One of a provider's words for: it has ended, it calls tools, it was cut off.
    fn stop(&self, words: [&'static str; 3]) -> &'static str {
        words[usize::from(matches!(self, Self::Tools(_))) + 2 * usize::from(matches!(self, Self::CutOff(_)))]
    }
}

#[derive(Default)]
struct Record {
    calls: Mutex<Vec<Call>>,
    open: AtomicUsize,
    most_open: AtomicUsize,
}

pub struct Scripted {
    pub url: String,
    record: Arc<Record>,
    _server: Server,
}

impl Scripted {
    pub fn start(script: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        Self::taking(Duration::ZERO, script)
    }

    pub fn refusing_once(refusal: Reply, script: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        let has_refused = AtomicBool::new(false);
        Self::start(move |call| if has_refused.swap(true, Ordering::SeqCst) { script(call) } else { refusal.clone() })
    }

    pub fn taking(delay: Duration, script: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        let (record, script) = (Arc::new(Record::default()), Arc::new(script));
        let noted = record.clone();
        let answer = async move |uri: Uri, headers: HeaderMap, body: String| {
            let body: Value = serde_json::from_str(&body).unwrap_or_default();
            let mut text = String::new();
            ["messages", "input", "contents"].iter().for_each(|key| gather(&body[key], &mut text));
            let query = uri.query().unwrap_or_default().into();
            let call = Call { path: uri.path().into(), query, headers, body, text, at: Instant::now() };
            if call.text.is_empty() || call.path.contains("count") {
                return StatusCode::NOT_FOUND.into_response();
            }
            noted.calls.lock().unwrap().push(call.clone());
            noted.most_open.fetch_max(noted.open.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
            tokio::time::sleep(delay).await;
            noted.open.fetch_sub(1, Ordering::SeqCst);
            respond(&call, objection(&call).unwrap_or_else(|| script(&call)))
        };
        let server = Server::start(axum::Router::new().fallback(answer));
        Self { url: server.url.clone(), record, _server: server }
    }

    pub fn calls(&self) -> Vec<Call> {
        self.record.calls.lock().unwrap().clone()
    }

    pub fn most_at_once(&self) -> usize {
        self.record.most_open.load(Ordering::SeqCst)
    }

    /// Its table in a `fanwave.toml`.
    pub fn endpoint(&self, name: &str, more: &str) -> String {
        format!("[endpoint.{name}]\nurl = \"{}/v1\"\nmodel = \"{name}-1\"\n{more}\n", self.url)
    }
}

fn gather(value: &Value, text: &mut String) {
    match value {
        Value::String(words) => text.extend([words, "\n"]),
        Value::Array(values) => values.iter().for_each(|value| gather(value, text)),
        Value::Object(fields) => fields.values().for_each(|value| gather(value, text)),
        _ => {}
    }
}

fn respond(call: &Call, reply: Reply) -> Response {
    if let Reply::Refusal(status, pause, message) = reply {
        let body = json!({"type": "error", "error": {"type": "api_error", "message": message}});
        let headers = pause.map(|seconds| ("retry-after", seconds.to_string()));
        return respond(call, Reply::Raw(status, headers.into_iter().collect(), body));
    }
    if let Reply::Raw(status, headers, body) = reply {
        let headers = axum::response::AppendHeaders(headers);
        return (StatusCode::from_u16(status).unwrap(), headers, axum::Json(body)).into_response();
    }
    let (whole, events) = match call.path.rsplit('/').next().unwrap() {
        "messages" => anthropic(&reply),
        // Bedrock and Vertex.
        _ if call.body.get("anthropic_version").is_some() => anthropic(&reply),
        "completions" => chat(&reply),
        "responses" => responses(&reply),
        _ => gemini(&reply),
    };
    if call.body["stream"] != true && !call.path.contains("stream") {
        return axum::Json(whole).into_response();
    }
    if call.path.ends_with("/invoke-with-response-stream") {
        let frames: Vec<u8> = events.iter().flat_map(bedrock_frame).collect();
        return ([("content-type", "application/vnd.amazon.eventstream")], frames).into_response();
    }
    let frame = |event: &Value| {
        format!(
            "{}data: {event}\n\n",
            event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default()
        )
    };
    ([("content-type", "text/event-stream")], events.iter().map(frame).collect::<String>()).into_response()
}

/// Each of these gives a whole reply, and the same as a stream.
fn anthropic(reply: &Reply) -> (Value, Vec<Value>) {
    let mut blocks: Vec<Value> = reply
        .tools()
        .map(|(id, name, input)| json!({"type": "tool_use", "id": id, "name": name, "input": input}))
        .collect();
    blocks.extend(blocks.is_empty().then(|| json!({"type": "text", "text": reply.text()})));
    let (stop, usage) = (
        reply.stop(["end_turn", "tool_use", "max_tokens"]),
        json!({"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}),
    );
    let message = |content: &[Value], stop: Option<&str>| json!({"id": format!("msg_{:x}", fastrand::u64(..)), "type": "message", "role": "assistant", "model": "claude-sonnet-4-5", "content": content, "stop_reason": stop, "usage": usage});
    let mut events = vec![json!({"type": "message_start", "message": message(&[], None)})];
    for (index, block) in blocks.iter().enumerate() {
        let (empty, delta) = match block.get("input") {
            Some(input) => (
                json!({"type": "tool_use", "id": block["id"], "name": block["name"], "input": {}}),
                json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            ),
            None => (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": block["text"]})),
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": empty}));
        events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.extend([
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]);
    (message(&blocks, Some(stop)), events)
}

fn chat(reply: &Reply) -> (Value, Vec<Value>) {
    let call = |(index, (id, name, input)): (usize, (String, &str, &Value))| json!({"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": input.to_string()}});
    let message = json!({"role": "assistant", "content": reply.text(), "tool_calls": reply.tools().enumerate().map(call).collect::<Vec<_>>()});
    let under = |key: &str| {
        let choice = json!({"index": 0, key: message, "finish_reason": reply.stop(["stop", "tool_calls", "length"])});
        json!({"id": "chat", "model": "scripted", "choices": [choice], "usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}})
    };
    (under("message"), vec![under("delta")])
}

fn responses(reply: &Reply) -> (Value, Vec<Value>) {
    let call = |(id, name, input): (String, &str, &Value)| json!({"type": "function_call", "call_id": id, "name": name, "arguments": input.to_string()});
    let mut items: Vec<Value> = reply.tools().map(call).collect();
    items.extend(items.is_empty().then(|| json!({"type": "message", "role": "assistant", "id": "said", "content": [{"type": "output_text", "text": reply.text()}]})));
    let usage = json!({"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS});
    let whole = json!({"id": "response", "output": items, "usage": usage});
    let mut events = vec![json!({"type": "response.created", "response": {"id": "response"}})];
    events.extend(items.iter().map(|item| json!({"type": "response.output_item.done", "item": item})));
    events.push(json!({"type": "response.completed", "response": whole}));
    (whole, events)
}

fn gemini(reply: &Reply) -> (Value, Vec<Value>) {
    let mut parts: Vec<Value> =
        reply.tools().map(|(_, name, input)| json!({"functionCall": {"name": name, "args": input}})).collect();
    parts.extend(parts.is_empty().then(|| json!({"text": reply.text()})));
    let candidate = json!({"content": {"role": "model", "parts": parts}, "finishReason": reply.stop(["STOP", "STOP", "MAX_TOKENS"])});
    let usage = json!({"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS, "thoughtsTokenCount": THOUGHT_TOKENS, "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS + THOUGHT_TOKENS});
    let whole = json!({"candidates": [candidate], "usageMetadata": usage});
    (whole.clone(), vec![whole])
}
