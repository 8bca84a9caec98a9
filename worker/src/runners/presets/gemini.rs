//! Gemini CLI.

use serde_json::{Value, json};

use super::invocation::{Invocation, Terms, those};
use super::session::{Session, words};
use crate::runners::Shortage;

const WEB_TOOLS: &[&str] = &["web_fetch", "google_web_search"];

pub fn start(terms: &Terms<'_>, call: &mut Invocation) {
    call.add(["--output-format=stream-json", "--skip-trust"]);
    call.option("--approval-mode", Some(if terms.bypass_permissions { "yolo" } else { "auto_edit" }));
    call.option("--session-file", terms.resumed.as_ref().map(|resumed| resumed.file.display()));
    let asking = those(&[(terms.shell, &["run_shell_command"]), (terms.web, WEB_TOOLS)]);
    asking.iter().for_each(|tool| call.option("--allowed-tools", Some(tool)));
    terms.folders.iter().for_each(|folder| call.option("--include-directories", Some(folder.display())));
    // It has no flag for either. These settings count only in a folder that is trusted from the start.
    let excluded = those(&[(!terms.web && !terms.bypass_permissions, WEB_TOOLS)]);
    let settings = json!({"advanced": {"ignoreLocalEnv": true}, "tools": {"exclude": excluded}});
    call.settings = Some((".gemini/settings.json", settings.to_string()));
    call.env.push(("GEMINI_CLI_TRUST_WORKSPACE".into(), "true".into()));
    call.unset_in_shell("BASH_ENV", terms);
}

pub fn hear(event: &Value, session: &mut Session) -> String {
    session.is_named(&event["session_id"]);
    match words(&event["type"]) {
        "init" => session.has_read_settings(),
        "message" if event["role"] == "assistant" => session.goes_on(words(&event["content"])),
        "tool_use" => {
            session.forget_message();
            format!("\n{}", session.uses(&event["tool_name"], &event["parameters"]))
        }
        "tool_result" if event["error"]["type"] == "policy_violation" => {
            session.is_denied(&format!("a tool: {}", words(&event["error"]["message"])))
        }
        "result" => {
            let stats = &event["stats"];
            if let Some(input) = stats["input_tokens"].as_u64() {
                // Its thoughts are billed as output, and are counted only in the total.
                let beyond_input = stats["total_tokens"].as_u64().unwrap_or(0).saturating_sub(input);
                session.add_tokens(input, beyond_input.max(stats["output_tokens"].as_u64().unwrap_or(0)));
            }
            if event["status"] == "success" {
                return "\n".into();
            }
            let why = words(&event["error"]["message"]);
            session.fails(why, Shortage::in_words(why).into())
        }
        _ => String::new(),
    }
}
