//! How each real agent reports a limit that passes and credit that is spent, and what a run then does.

use std::time::Duration;

use serde_json::json;

use crate::namespaces::leave_the_network;
use crate::presets::{claude, claude_with, codex, gemini, opencode, runs_one_unit, works_with, write};
use crate::providers;
use crate::rig::*;
use crate::scripted::{Reply, Scripted};

/// The unit has no retries, so a run that completes it has used none.
fn waits_and_completes(rig: &Rig, server: &Scripted, seconds: u64) {
    runs_one_unit(rig);
    let calls = server.calls();
    assert!(calls[1].at - calls[0].at >= Duration::from_secs(seconds));
    assert_eq!(rig.status()["usage"]["calls"], 1, "a session that was turned away is not counted");
}

/// The other runner is a worse fit, and is used only once the agent is out.
fn gives_way(rig: &Rig) {
    let settings = rig.read("../home/.config/fanwave/fanwave.toml");
    rig.configure_as_is(&(settings + &rig.agent("spare", "speed = \"fast\"")));
    let report = rig.map(json!([{"id": "u", "prompt": "Say ready.", "outputs": ["word.txt"]}])).run("", 0);
    assert_eq!(report["units"]["u"]["model"], "spare");
}

fn fails_at_once(rig: &Rig, why: &str) {
    rig.map(json!([{"id": "u", "prompt": "Say ready.", "outputs": ["word.txt"]}]))
        .call("run map.json")
        .exits(1)
        .says(why);
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn claude_codes_limits_are_waited_for_unless_they_last_days() {
    leave_the_network();
    let server = Scripted::refusing_once(Reply::Refusal(429, None, "per minute".into()), works_with("Write", write));
    waits_and_completes(&claude(&server), &server, 5);

    let subscribed =
        |server: &Scripted| claude_with(server, "", &[("CLAUDE_CODE_OAUTH_TOKEN", "sk-ant-oat01-made-up")]);
    let works = works_with("Write", write);
    let first = std::sync::OnceLock::new();
    let server = Scripted::start(move |call| match first.set(()) {
        Ok(()) => providers::claude_session_limit(9),
        Err(()) => works(call),
    });
    waits_and_completes(&subscribed(&server), &server, 7);
    let server = Scripted::start(|_| providers::claude_session_limit(3 * 86_400));
    fails_at_once(&subscribed(&server), "You've hit your");
    gives_way(&claude(&Scripted::start(|_| providers::anthropic_empty_balance())));
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn codex_waits_for_a_rate_limit_and_gives_way_without_credit() {
    leave_the_network();
    let works = works_with("exec_command", |file| json!({"cmd": format!("echo ready > {file}")}));
    let server = Scripted::refusing_once(providers::groq_minute(), works);
    waits_and_completes(&codex(&server, ""), &server, 1);
    gives_way(&codex(&Scripted::start(|_| providers::openai_empty_balance()), ""));
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn gemini_waits_for_a_minutes_quota_and_not_for_a_days() {
    leave_the_network();
    let quota = |period| Reply::Raw(429, Vec::new(), providers::gemini_quota(period));
    let server = Scripted::refusing_once(quota("Minute"), works_with("write_file", write));
    waits_and_completes(&gemini(&server, ""), &server, 1);
    fails_at_once(&gemini(&Scripted::start(move |_| quota("Day")), ""), "daily quota");
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn opencode_gives_way_for_an_empty_balance_that_comes_as_a_429() {
    leave_the_network();
    let Reply::Raw(status, _, body) = providers::zai_empty_balance() else { unreachable!() };
    // The header only shortens opencode's own tries.
    let server = Scripted::start(move |_| Reply::Raw(status, vec![("retry-after-ms", "10".into())], body.clone()));
    gives_way(&opencode(&server, ""));
}
