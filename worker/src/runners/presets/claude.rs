//! Claude Code.

use fanwave_plan::Spend;
use serde_json::Value;

use super::invocation::{Invocation, Terms, those};
use super::session::{Cause, Session, words};
use crate::runners::Shortage;

const INPUT_TOKENS: [&str; 3] = ["/input_tokens", "/cache_read_input_tokens", "/cache_creation_input_tokens"];

/// Tools that it may not use are left out altogether.
/// A repository's own settings could start hooks and servers, so only the user's are read.
pub fn start(terms: &Terms<'_>, call: &mut Invocation) {
    let asking = those(&[(terms.shell, &["Bash"]), (terms.web, &["WebSearch", "WebFetch"])]);
    let mut tools =
        [those(&[(true, &["Read", "Write", "Edit", "Glob", "Grep"]), (terms.delegates, &["Agent"])]), asking.clone()]
            .concat();
    let is_named = |names: &[String], tool: &str| names.iter().any(|name| name.eq_ignore_ascii_case(tool));
    // Without `Write` it could not hand in its outputs.
    tools.retain(|tool| {
        !is_named(terms.tools_denied, tool)
            && (*tool == "Write" || terms.tools_allowed.is_none_or(|allowed| is_named(allowed, tool)))
    });
    call.add(["-p", "--output-format=stream-json", "--verbose", "--strict-mcp-config", "--setting-sources=user"]);
    call.option("--permission-mode", Some(if terms.bypass_permissions { "bypassPermissions" } else { "acceptEdits" }));
    let is_limited = terms.tools_allowed.is_some() || !terms.tools_denied.is_empty();
    call.option("--tools", (!terms.bypass_permissions || is_limited).then(|| tools.join(",")));
    asking.iter().filter(|tool| tools.contains(tool)).for_each(|tool| call.option("--allowedTools", Some(tool)));
    terms.tools_denied.iter().for_each(|tool| call.option("--disallowedTools", Some(tool)));
    terms.folders.iter().for_each(|folder| call.option("--add-dir", Some(folder.display())));
    call.option("--effort", Some(terms.effort));
    call.add(terms.delegates.then_some("--no-session-persistence"));
    call.option("--resume", terms.resumed.as_ref().map(|resumed| resumed.file.display()));
    // It holds the whole session to the limit.
    let spent = terms.resumed.as_ref().map_or(0.0, |resumed| resumed.totals.dollars());
    call.option("--max-budget-usd", terms.nanodollars.map(|more| spent + Spend::dollars(more)));
    call.env.push(("CLAUDE_CODE_TMPDIR".into(), terms.tmp.display().to_string()));
    call.unset_in_shell("CLAUDE_ENV_FILE", terms);
}

pub fn hear(event: &Value, session: &mut Session) -> String {
    session.is_named(&event["session_id"]);
    match words(&event["type"]) {
        "rate_limit_event" => {
            let limit = &event["rate_limit_info"];
            let end = limit["resetsAt"].as_i64().and_then(|second| jiff::Timestamp::from_second(second).ok());
            session.expects(end.filter(|_| limit["status"] == "rejected").map(Shortage::until));
            String::new()
        }
        "assistant" => {
            if matches!(words(&event["error"]), "billing_error" | "authentication_failed") {
                session.expects(Some(Shortage::Credit));
            }
            session.notes_reply(
                &event["message"]["id"],
                &event["message"]["usage"],
                &INPUT_TOKENS,
                &["/output_tokens"],
            );
            let blocks = event["message"]["content"].as_array().into_iter().flatten();
            let line = |block: &Value| match words(&block["type"]) {
                "text" => format!("{}\n", words(&block["text"])),
                "tool_use" => session.uses(&block["name"], &block["input"]),
                _ => String::new(),
            };
            blocks.map(line).collect()
        }
        "result" => hear_result(event, session),
        _ => String::new(),
    }
}

/// A session whose delegates run in the background gives several results, each with the totals so far.
fn hear_result(event: &Value, session: &mut Session) -> String {
    session.counts_earlier();
    session.restate(words(&event["result"]), event["total_cost_usd"].as_f64());
    for usage in event["modelUsage"].as_object().into_iter().flat_map(|models| models.values()) {
        session.count(
            usage,
            &["/inputTokens", "/cacheReadInputTokens", "/cacheCreationInputTokens"],
            &["/outputTokens"],
        );
    }
    if session.tokens().is_none() {
        session.count(&event["usage"], &INPUT_TOKENS, &["/output_tokens"]);
    }
    if event["is_error"] == true {
        let why = event["result"].as_str().unwrap_or(words(&event["subtype"]));
        let cause = match (session.expected(), event["api_error_status"].as_u64()) {
            _ if event["subtype"] == "error_max_budget_usd" => Cause::Budget,
            (Some(Shortage::Credit), _) => Cause::Shortage(Shortage::Credit),
            (Some(limit), Some(429)) => Cause::Shortage(limit),
            (_, Some(status)) => Shortage::in_reply(status as u16, why, None).into(),
            (_, None) => Shortage::in_words(why).into(),
        };
        return session.fails(why, cause);
    }
    match event["permission_denials"].get(0) {
        Some(denial) => session.is_denied(&format!("the use of {}", words(&denial["tool_name"]))),
        None => String::new(),
    }
}
