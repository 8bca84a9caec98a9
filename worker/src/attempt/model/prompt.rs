//! A task as a prompt: its inputs go in the request, and its outputs and verdict come in the reply.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use fanwave_plan::{Effort, Schema, Spend, size, text};
use fanwave_proto::v1::failed::Kind;
use fanwave_proto::v1::result::Outcome;
use genai::chat::{Binary, ChatMessage, ChatResponse, ContentPart, StopReason};
use serde_json::{Map, Value, json};

use super::verdict::Verdict;
use super::{Task, purse};
use crate::attempt::collect::files_in;
use crate::attempt::stage::Stage;
use crate::attempt::{failed, failed_by};
use crate::runners::endpoint::{Endpoint, Refusal, Trouble};
use crate::runners::{Configured, Shortage};

/// How often a reply that breaks its schema is sent back.
const REPAIRS: usize = 2;
/// How often a request is made that fails for a passing cause.
const TRIES: u32 = 5;
/// For how long a rate limit is waited out.
const PATIENCE: Duration = Duration::from_secs(600);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// For a unit with no timeout.
const REQUEST_LIMIT: Duration = Duration::from_secs(900);

/// The text that one request holds at most, where the runner states no context size.
const TEXT_BYTES: u64 = 2 << 20;
const BYTES_PER_TOKEN: u64 = 4;
const ATTACHMENT_BYTES: u64 = 20 << 20;
/// A budget takes a token for each byte of text, and these for an image and for the framing of a message.
const IMAGE_TOKENS: u64 = 40_000;
const FRAMING_TOKENS: u64 = 128;

struct Conversation<'a> {
    stage: &'a Stage<'a>,
    runner: &'a Configured,
    endpoint: &'a Endpoint,
    messages: Vec<ChatMessage>,
    most_input_tokens: u64,
    /// Dropped if the server will not take it. The request's text has it too.
    schema: Option<Value>,
}

pub fn send(stage: &Stage<'_>, runner: &Configured, endpoint: &Endpoint) -> Result<(), Outcome> {
    let (task, name) = (stage.task(), &runner.facts.name);
    let (schema, checks) = reply_schema(&task).map_err(|why| failed(Kind::Schema, why))?;
    let mut request =
        Request::of(stage, runner.facts.context_tokens.map_or(TEXT_BYTES, |tokens| tokens * BYTES_PER_TOKEN))?;
    request.text += &task.reply_format(&schema);
    let most_input_tokens =
        request.text.len() as u64 + schema.to_string().len() as u64 + request.attachment_tokens + FRAMING_TOKENS;
    let parts: Vec<ContentPart> = [ContentPart::Text(request.text)].into_iter().chain(request.attachments).collect();
    let messages = vec![ChatMessage::user(parts)];
    let mut conversation = Conversation { stage, runner, endpoint, messages, most_input_tokens, schema: Some(schema) };
    for repairs_left in (0..=REPAIRS).rev() {
        let reply = conversation.ask()?;
        stage.attempt.control.log().push(format!("{}\n", stage.attempt.site.runners.keys.hide(&reply)).as_bytes());
        match read_reply(&reply, &task, &checks) {
            Ok((verdict, files)) => {
                let write = |(file, content): &(String, String)| {
                    fs::write(stage.view().join(file), content).map_err(failed_by(Kind::BadOutput))
                };
                return Verdict::accept(Some(&verdict), name).and_then(|()| files.iter().try_for_each(write));
            }
            Err((kind, why)) if repairs_left == 0 => {
                return Err(failed(kind, format!("{name}, after {REPAIRS} repairs: {why}")));
            }
            Err((_, why)) => conversation.send_back(reply, &why),
        }
    }
    unreachable!("the last round returns")
}

impl Conversation<'_> {
    fn send_back(&mut self, reply: String, why: &str) {
        self.stage.attempt.note(format_args!("sent back: {}", self.stage.attempt.site.runners.keys.hide(why)));
        let request =
            format!("That reply cannot be used: {why}. Reply again with the whole JSON object, and nothing else.");
        self.most_input_tokens += (reply.len() + request.len()) as u64 + FRAMING_TOKENS;
        self.messages.extend([
            ChatMessage::assistant(if reply.is_empty() { "(nothing)".into() } else { reply }),
            ChatMessage::user(request),
        ]);
    }

    /// Waits out rate limits and passing faults.
    fn ask(&mut self) -> Result<String, Outcome> {
        let (start, name, mut faults) = (Instant::now(), &self.runner.facts.name, 0);
        for round in 0.. {
            let Refusal { why, trouble } = match self.ask_once()? {
                Ok(response) => return text_of(response, name, self.stage.spec),
                Err(refusal) => refusal,
            };
            let why = self.stage.attempt.site.runners.keys.hide(&format!("{name}: {why}"));
            let backoff =
                (FIRST_PAUSE * 2u32.pow(round.min(10))).min(LONGEST_PAUSE).mul_f64(0.5 + fastrand::f64() / 2.0);
            faults += u32::from(matches!(trouble, Trouble::Passing { .. }));
            match trouble {
                Trouble::Credit => return Err(Shortage::Credit.outcome(why)),
                Trouble::Rejected
                    if self.schema.take().is_some_and(|_| {
                        ["response_format", "schema", "grammar"].iter().any(|word| why.contains(word))
                    }) => {}
                Trouble::Rejected => return Err(failed(Kind::Model, why)),
                Trouble::RateLimited(pause) | Trouble::Passing { pause, .. }
                    if faults >= TRIES || start.elapsed() + pause.unwrap_or(backoff) > PATIENCE =>
                {
                    return Err(Shortage::Rate.outcome(why));
                }
                Trouble::RateLimited(pause) => self.runner.gate.close_for(pause.unwrap_or(backoff).max(FIRST_PAUSE)),
                Trouble::Passing { pause, .. } => {
                    self.stage.attempt.wait_for(async { tokio::time::sleep(pause.unwrap_or(backoff)).await })?
                }
            }
            self.stage.attempt.note(format_args!("{why}; trying again"));
        }
        unreachable!("patience ends first")
    }

    fn ask_once(&self) -> Result<Result<ChatResponse, Refusal>, Outcome> {
        let (attempt, facts) = (self.stage.attempt, &self.runner.facts);
        let limit = || self.stage.time_left().unwrap_or(REQUEST_LIMIT);
        let overdue = || {
            self.stage.time_left().map_or_else(
                || failed(Kind::Timeout, format!("{} did not answer", facts.name)),
                |_| self.stage.timed_out(),
            )
        };
        attempt
            .wait_for(async { tokio::time::timeout(limit(), self.runner.gate.opened()).await })?
            .map_err(|_| overdue())?;
        let reserved = attempt
            .reserve(purse::priced(facts, (self.most_input_tokens, self.endpoint.max_output_tokens.into())), false)?;
        let effort = self.stage.task().brief().effort.parse().unwrap_or(Effort::Medium);
        let asking = self.endpoint.ask(self.messages.clone(), self.schema.as_ref(), effort);
        let answer = attempt
            .wait_for(async { tokio::time::timeout(limit(), asking).await })
            .and_then(|answer| answer.map_err(|_| overdue()));
        attempt.pay(match &answer {
            Ok(Ok(ChatResponse { usage, .. })) => {
                let tokens = usage
                    .prompt_tokens
                    .map(|input| (input.max(0) as u64, usage.completion_tokens.unwrap_or(0).max(0) as u64));
                purse::settled(facts, reserved, tokens, None)
            }
            Err(_) | Ok(Err(Refusal { trouble: Trouble::Passing { was_sent: true, .. }, .. })) => {
                purse::settled(facts, reserved, None, None)
            }
            Ok(Err(_)) => Spend::NOTHING,
        });
        answer
    }
}

/// Some models answer through a tool call though they were offered no tool. Its arguments are the reply.
/// Those of `emit_plan` are the unit's one output.
fn text_of(response: ChatResponse, name: &str, spec: &fanwave_proto::v1::Assignment) -> Result<String, Outcome> {
    let of_call = |call: &&genai::chat::ToolCall| match (&*call.fn_name, &spec.outputs[..]) {
        ("emit_plan", [output]) => json!({"outputs": {output: call.fn_arguments}, "ok": true}).to_string(),
        _ => call.fn_arguments.to_string(),
    };
    match response.stop_reason {
        Some(StopReason::MaxTokens(_)) => Err(failed(
            Kind::Model,
            format!("the reply of {name} was cut off at its token limit; see max_output_tokens"),
        )),
        Some(StopReason::ContentFilter(_)) => Err(failed(Kind::Model, format!("{name} refused the request"))),
        _ => Ok(response.tool_calls().first().map_or_else(|| response.texts().concat(), of_call)),
    }
}

/// A request's text and attachments so far.
#[derive(Default)]
struct Request {
    text: String,
    attachments: Vec<ContentPart>,
    attachment_bytes: u64,
    attachment_tokens: u64,
}

impl Request {
    fn of(stage: &Stage<'_>, room: u64) -> Result<Self, Outcome> {
        let task = stage.task();
        let mut request = Self { text: task.statement(), ..Self::default() };
        let mut inputs: Vec<_> = task.inputs.iter().collect();
        // What is judged matters most, so it is the last to be left out.
        inputs.sort_by_key(|(_, role)| std::cmp::Reverse(*role));
        for (name, role) in inputs {
            let heading = if *role == fanwave_proto::v1::input::Role::Judged { "What it made" } else { "Input" };
            for file in files_in(&stage.view().join(name)) {
                let shown = file.strip_prefix(stage.view()).unwrap_or(&file).to_string_lossy();
                request.text += &format!("## {heading}: {}\n\n", task.true_name(&shown));
                match request.add(&file, room) {
                    Ok(()) => {}
                    Err(why) if task.is_judge() => request.text += &format!("Not shown: it {why}.\n\n"),
                    Err(why) => {
                        return Err(failed(
                            Kind::Model,
                            format!(
                                "its input {shown:?} {why}, so an endpoint cannot take it; pin an agent with `model`"
                            ),
                        ));
                    }
                }
            }
        }
        if let Some(diff) =
            stage.worktree.as_ref().map(|tree| tree.diff()).transpose().map_err(failed_by(Kind::CouldNotStart))?
        {
            request.text += "## What the plan has changed in the repository\n\n";
            request.quote(&diff);
        }
        Ok(request)
    }

    fn add(&mut self, file: &Path, room: u64) -> Result<(), String> {
        let bytes = file.metadata().map_err(|error| error.to_string())?.len();
        let extension =
            file.extension().map(|extension| extension.to_string_lossy().to_lowercase()).unwrap_or_default();
        let is_attachment = ["png", "jpg", "jpeg", "gif", "webp", "pdf"].contains(&extension.as_str());
        if if is_attachment {
            self.attachment_bytes + bytes > ATTACHMENT_BYTES
        } else {
            self.text.len() as u64 + bytes > room
        } {
            return Err(format!("has {}, which is too much for the request", size(bytes)));
        } else if !is_attachment {
            let content = text::read(file).ok().filter(|content| !content.contains('\0'));
            return content
                .map(|content| self.quote(&content))
                .ok_or_else(|| format!("is {} of neither text, an image nor a PDF", size(bytes)));
        }
        self.attachments.push(ContentPart::Binary(Binary::from_file(file).map_err(|error| error.to_string())?));
        self.attachment_bytes += bytes;
        self.attachment_tokens += if extension == "pdf" { bytes.max(IMAGE_TOKENS) } else { IMAGE_TOKENS };
        self.text += &format!("Attachment {}.\n\n", self.attachments.len());
        Ok(())
    }

    /// In a fence longer than any inside it.
    fn quote(&mut self, content: &str) {
        let longest = content.split(|character| character != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest.max(2) + 1);
        self.text += &format!("{fence}\n{}\n{fence}\n\n", content.trim_end_matches('\n'));
    }
}

/// Each output's name in the reply, with its schema if it is not plain text.
type Checks = Vec<(String, Option<Schema>)>;

/// Each path in the task's folder, with its content.
type Files = Vec<(String, String)>;

fn reply_schema(task: &Task<'_>) -> Result<(Value, Checks), String> {
    let (mut outputs, mut checks) = (Map::new(), Vec::new());
    for output in &task.spec.outputs {
        let name = task.true_name(output).to_owned();
        let given = task
            .spec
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
    let fields = outputs
        .into_iter()
        .chain([("reason", json!({"type": "string", "maxLength": 300})), ("ok", json!({"type": "boolean"}))]);
    let mut schema = object(fields.map(|(name, schema)| (name.to_owned(), schema)).collect());
    if task.may_reply_with_sub_plan() {
        (schema["properties"]["subplan"], schema["required"]) = (json!({"type": "object"}), json!(["reason", "ok"]));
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
fn read_reply(reply: &str, task: &Task<'_>, checks: &Checks) -> Result<(Verdict, Files), (Kind, String)> {
    let object = reply.find('{').zip(reply.rfind('}')).and_then(|(start, end)| reply.get(start..=end)).unwrap_or(reply);
    let reply: Value =
        serde_json::from_str(object).map_err(|error| (Kind::Verdict, format!("it is not JSON: {error}")))?;
    let verdict: Verdict = serde_json::from_value(reply.clone())
        .map_err(|error| (Kind::Verdict, format!("it has no verdict: {error}")))?;
    let content = |(name, schema): &(String, Option<Schema>)| match (reply["outputs"].get(name), schema) {
        (None, _) => Err((Kind::MissingOutput, format!("`outputs` lacks {name:?}"))),
        (Some(value), Some(schema)) => schema
            .check(value)
            .map(|()| format!("{value}\n"))
            .map_err(|why| (Kind::Schema, format!("{name:?} breaks its schema: {why}"))),
        (Some(Value::String(text)), None) => Ok(text.clone()),
        (Some(other), None) => Ok(format!("{other}\n")),
    };
    if let Some(sub_plan) = reply.get("subplan").filter(|plan| plan.is_object() && task.may_reply_with_sub_plan()) {
        return Ok((verdict, vec![(crate::attempt::environment::SUB_PLAN.into(), sub_plan.to_string())]));
    }
    let contents = checks.iter().filter(|_| verdict.ok).map(content).collect::<Result<Vec<_>, _>>()?;
    Ok((verdict, task.spec.outputs.iter().map(|output| task.output_file(output)).zip(contents).collect()))
}
