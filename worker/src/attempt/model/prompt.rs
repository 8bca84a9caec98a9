//! A task as a prompt: its inputs go in the request, and its outputs and verdict come in the reply.

use std::fs;
use std::time::{Duration, Instant};

use fanwave_plan::Spend;
use serde_json::json;

use super::brief::Briefing;
use super::budget;
use super::cut_prompt::{self, Reading};
use super::reply::{read_reply, reply_schema, without_thinking};
use super::request::Request;
use super::verdict;
use crate::attempt::stage::StagedJob;
use crate::runners::endpoint::{Answer, Chat, Content, Endpoint, Refusal, Trouble};
use crate::runners::{Configured, Shortage};
use crate::task::{FailureKind, Incomplete, failed, failed_by};

/// How often a reply that breaks its schema is sent back.
const REPAIRS: usize = 2;
/// How often a request is made that fails for a passing cause.
const TRIES: u32 = 5;
/// For how long an attempt waits out a rate limit. After that its task waits in the queue.
const PATIENCE: Duration = Duration::from_secs(600);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// For a unit with no timeout.
const REQUEST_LIMIT: Duration = Duration::from_secs(900);
const ERROR_CHARS: usize = 500;
/// Some models give a plan by calling a tool of this name. Its arguments are the unit's one output,
/// where those of any other tool must be a whole reply with a verdict.
const PLAN_TOOL: &str = "emit_plan";

/// The text that one request holds at most, where the runner states no context size.
const TEXT_BYTES: u64 = 2 << 20;
const BYTES_PER_TOKEN: u64 = 4;
/// A budget takes a token for each byte of text, and these for the framing of a message.
const FRAMING_TOKENS: u64 = 128;

struct Conversation<'a> {
    staged: &'a StagedJob<'a>,
    runner: &'a Configured,
    endpoint: &'a Endpoint,
    chat: Chat,
    attachment_tokens: u64,
    /// By the server, in the previous round.
    counted_tokens: u64,
}

pub fn send(staged: &StagedJob<'_>, runner: &Configured, endpoint: &Endpoint) -> Result<(), Incomplete> {
    let task = Briefing::of(staged);
    let name = &runner.facts.name;
    let keys = staged.attempt().site().keys();
    let (schema, checks) = reply_schema(&task).map_err(|why| failed(FailureKind::Schema, why))?;
    let request = Request::of(
        staged,
        &task.reply_format(&schema),
        runner.facts.context_tokens.map_or(TEXT_BYTES, |tokens| tokens * BYTES_PER_TOKEN),
    )?;
    let attachment_tokens = request.attachment_tokens();
    let (text, attachments) = request.into_parts();
    let chat = Chat {
        turns: vec![text],
        attachments,
        schema: Some(schema),
        effort: task.brief().effort,
        max_output_tokens: None,
    };
    let mut conversation = Conversation { staged, runner, endpoint, chat, attachment_tokens, counted_tokens: 0 };
    for repairs_left in (0..=REPAIRS).rev() {
        let reply = conversation.next_reply()?;
        staged.attempt().control().log().push(format!("{}\n", keys.hide(&reply)).as_bytes());
        match read_reply(&reply, &task, &checks) {
            Ok((verdict, files)) => {
                verdict::decide(staged, Some(&verdict), name)?;
                staged.begin();
                let view = staged.view();
                let write_all = || files.iter().try_for_each(|(file, content)| fs::write(view.join(file), content));
                return staged
                    .enclosure()
                    .within_workspace(staged.folders(), write_all)
                    .map_err(failed_by(FailureKind::BadOutput));
            }
            Err((kind, why)) if repairs_left == 0 => {
                return Err(failed(kind, format!("{name}, after {REPAIRS} repairs: {}", keys.hide(&why))));
            }
            Err((_, why)) => conversation.send_back(&reply, &why),
        }
    }
    unreachable!("the last round returns")
}

impl Conversation<'_> {
    fn send_back(&mut self, reply: &str, why: &str) {
        self.staged.attempt().log(format_args!("sent back: {}", self.staged.attempt().site().keys().hide(why)));
        let reply = Some(without_thinking(reply).trim()).filter(|reply| !reply.is_empty()).unwrap_or("(nothing)");
        let complaint =
            format!("That reply cannot be used: {why}. Reply again with the whole JSON object, and nothing else.");
        self.chat.turns.extend([reply.to_owned(), complaint]);
    }

    fn next_reply(&mut self) -> Result<String, Incomplete> {
        let mut answer = self.ask(&self.chat)?;
        if answer.as_ref().is_err_and(|why| is_about_the_schema(why)) && self.chat.schema.take().is_some() {
            self.staged.attempt().log("the server does not take the schema, which the prompt has too; trying without");
            answer = self.ask(&self.chat)?;
        }
        let answer = answer.map_err(|why| failed(FailureKind::Model, why))?;
        self.require_whole_prompt(&answer)?;
        let name = &self.runner.facts.name;
        match (answer.content, &self.staged.procedure().outputs[..]) {
            (Content::Text(text), _) => Ok(text),

            (Content::ToolCall { name, arguments }, [output]) if name == PLAN_TOOL => {
                Ok(json!({"outputs": {output: arguments}, "ok": true}).to_string())
            }
            (Content::ToolCall { arguments, .. }, _) => Ok(arguments.to_string()),
            (Content::CutOff, _) => Err(failed(
                FailureKind::Model,
                format!("the reply of {name} was cut off at its token limit; see max_output_tokens"),
            )),
            (Content::Declined, _) => Err(failed(FailureKind::Model, format!("{name} refused the request"))),
        }
    }

    fn require_whole_prompt(&mut self, answer: &Answer) -> Result<(), Incomplete> {
        let is_cut = match cut_prompt::reading(&self.chat, answer, self.counted_tokens) {
            Reading::Whole => false,
            Reading::Cut => true,
            Reading::Doubtful => {
                let padded = self.ask(&cut_prompt::padded(&self.chat))?;
                padded.is_ok_and(|padded| cut_prompt::is_counted_alike(answer, &padded))
            }
        };
        self.counted_tokens = answer.tokens.map_or(0, |(input, _)| input);
        if !is_cut {
            return Ok(());
        }
        let message = format!(
            "{} cut the prompt to {} tokens, so its reply is not used; give the server a larger context \
             (for Ollama, OLLAMA_CONTEXT_LENGTH), or the unit smaller inputs",
            self.runner.facts.name, self.counted_tokens
        );
        Err(failed(FailureKind::Model, message))
    }

    /// Waits out rate limits and passing faults. The inner error is why the server rejects the request.
    fn ask(&self, chat: &Chat) -> Result<Result<Answer, String>, Incomplete> {
        let attempt = self.staged.attempt();
        let name = &self.runner.facts.name;
        let start = Instant::now();
        let mut faults = 0;
        for round in 0.. {
            let Refusal { why, trouble } = match self.ask_once(chat)? {
                Ok(answer) => return Ok(Ok(answer)),
                Err(refusal) => refusal,
            };
            let why = format!("{name}: {:.ERROR_CHARS$}", attempt.site().keys().hide(&why));
            let backoff =
                (FIRST_PAUSE * 2u32.pow(round.min(10))).min(LONGEST_PAUSE).mul_f64(0.5 + fastrand::f64() / 2.0);
            let patience = PATIENCE.saturating_sub(start.elapsed()).min(self.time_limit());
            match trouble {
                Trouble::Rejected => return Ok(Err(why)),
                Trouble::Shortage(Shortage::Rate(pause)) if pause.unwrap_or(backoff) < patience => {
                    self.runner.gate.close_for(pause.unwrap_or(backoff).max(FIRST_PAUSE));
                }
                Trouble::Shortage(shortage) => return Err(shortage.outcome(why)),
                Trouble::Passing { pause, .. } => {
                    faults += 1;
                    let pause = pause.unwrap_or(backoff);
                    if faults >= TRIES || pause >= patience {
                        return Err(Shortage::Outage.outcome(why));
                    }
                    attempt.wait_for(async { tokio::time::sleep(pause).await })?;
                }
            }
            attempt.log(format_args!("{why}; trying again"));
        }
        unreachable!("patience ends first")
    }

    fn ask_once(&self, chat: &Chat) -> Result<Result<Answer, Refusal>, Incomplete> {
        let attempt = self.staged.attempt();
        let facts = &self.runner.facts;
        let opening = async { tokio::time::timeout(self.time_limit(), self.runner.gate.opened()).await };
        if attempt.wait_for(opening)?.is_err() {
            return Err(Shortage::Rate(Some(FIRST_PAUSE)).outcome(format!("{} is at its rate limit", facts.name)));
        }
        let most_tokens = (self.most_input_tokens(chat), self.endpoint.most_output_tokens());
        let reserved = budget::reserve(attempt, budget::priced(facts, most_tokens), false)?;
        let overdue = |_| match self.staged.time_left() {
            Some(_) => self.staged.timed_out(),
            None => failed(FailureKind::Timeout, format!("{} did not answer", facts.name)),
        };
        let answer = attempt
            .wait_with_grace(async { tokio::time::timeout(self.time_limit(), self.endpoint.ask(chat)).await })
            .and_then(|answer| answer.map_err(overdue));
        attempt.pay(match &answer {
            Ok(Ok(answer)) => budget::settled(facts, reserved, answer.tokens, None),
            Err(_) | Ok(Err(Refusal { trouble: Trouble::Passing { may_be_billed: true, .. }, .. })) => {
                budget::settled(facts, reserved, None, None)
            }
            Ok(Err(_)) => Spend::NOTHING,
        });
        answer
    }

    fn time_limit(&self) -> Duration {
        self.staged.time_left().unwrap_or(REQUEST_LIMIT)
    }

    fn most_input_tokens(&self, chat: &Chat) -> u64 {
        let turns: u64 = chat.turns.iter().map(|turn| turn.len() as u64 + FRAMING_TOKENS).sum();
        let schema = chat.schema.as_ref().map_or(0, |schema| schema.to_string().len() as u64);
        turns + schema + self.attachment_tokens + self.endpoint.added_bytes()
    }
}

fn is_about_the_schema(rejection: &str) -> bool {
    ["response_format", "schema", "grammar"].iter().any(|word| rejection.contains(word))
}
