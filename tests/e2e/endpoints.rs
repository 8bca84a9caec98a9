//! Endpoints against the habits of real services: what is sent, how replies are read, and their limits.

use std::time::Duration;

use serde_json::{Value, json};

use crate::models::{ask, oblige, obliging, rig_with};
use crate::providers::{self, completion};
use crate::rig::*;
use crate::scripted::{Call, Reply, Scripted};

const ANSWER: &str = r#"{"outputs": {"a.txt": "an answer"}, "ok": true}"#;

fn rig_for(server: &Scripted, model: &str, more: &str) -> Rig {
    let rig = rig_with(&format!("[endpoint.m]\nurl = \"{}/v1\"\nmodel = \"{model}\"\n{more}", server.url));
    rig.map(json!([ask("a", json!({}))]));
    rig
}

#[test]
fn a_prompt_holds_its_own_item_and_no_other() {
    let lister =
        json!({"id": "lister", "run": "cp rows.txt made.txt", "inputs": ["rows.txt"], "outputs": ["made.txt"]});
    for (items, inputs) in [
        (json!({"lines": "rows.txt"}), json!(["rules.md"])),
        (json!({"lines": "made.txt"}), json!(["rules.md", "made.txt"])),
        (json!({"glob": "*.row"}), json!(["rules.md", "0.row", "1.row", "2.row"])),
    ] {
        let server = obliging();
        let rig = rig_for(&server, "m", "");
        let rows = [0, 1, 2].map(|n| format!("remark-{n}\n"));
        rig.write("rows.txt", rows.concat());
        rig.write("rules.md", "be brief");
        rows.iter().enumerate().for_each(|(n, row)| rig.write(&format!("{n}.row"), row));
        rig.map(json!([lister, ask("a", json!({"items": items, "inputs": inputs}))])).run("--reviewed", 0);
        let held = |call: &Call| (call.text.matches("remark-").count(), call.text.contains("be brief"));
        assert_eq!(server.calls().iter().map(held).collect::<Vec<_>>(), [(1, true); 3], "{items}");
    }
}

#[test]
fn a_model_is_asked_for_by_its_configured_name() {
    for (api, model) in [("openai", "qwen3-max"), ("openai", "team::m-high"), ("anthropic", "own::claude-low")] {
        let server = obliging();
        rig_for(&server, model, &format!("api = \"{api}\"")).run("", 0);
        let sent = &server.calls()[0].body;
        assert_eq!(
            [&sent["model"], &sent["reasoning_effort"], &sent["thinking"]],
            [&json!(model), &Value::Null, &Value::Null]
        );
    }
}

#[test]
fn a_url_keeps_its_path_and_query_and_a_key_goes_in_the_header_named() {
    let server = obliging();
    let mut rig = rig_with(&format!(
        "[endpoint.m]\nurl = \"{}/openai/deployments/own?api-version=2024-10-21\"\nmodel = \"m\"\nkey = \"OWN_KEY\"\n\
         key_header = \"api-key\"\nheaders = {{ x-team = \"render\" }}",
        server.url
    ));
    rig.env.push(("OWN_KEY", "made-up-key".into()));
    rig.map(json!([ask("a", json!({}))])).run("", 0);
    let call = &server.calls()[0];
    assert_eq!([&call.path, &call.query], ["/openai/deployments/own/chat/completions", "api-version=2024-10-21"]);
    assert_eq!([&call.headers["api-key"], &call.headers["x-team"]], ["made-up-key", "render"]);
    assert!(!call.headers.contains_key("authorization"));
}

#[test]
fn each_model_gets_its_effort_and_its_limit_in_a_form_that_it_takes() {
    for (model, more, field, expected) in [
        ("claude-haiku-4-5", "api = 'anthropic'", "/thinking/budget_tokens", json!(4096)),
        ("claude-haiku-4-5", "api = 'anthropic'\nmax_output_tokens = 1000", "/thinking", Value::Null),
        ("claude-sonnet-4-6", "api = 'anthropic'", "/output_config/effort", json!("high")),
        ("claude-opus-4-7", "api = 'anthropic'", "/thinking/type", json!("adaptive")),
        ("gpt-5", "", "/max_completion_tokens", json!(8192)),
    ] {
        let server = obliging();
        let rig = rig_for(&server, model, &format!("send_effort = true\n{more}"));
        let units =
            json!([ask("a", json!({"importance": "high"})), ask("b", json!({"importance": "high", "deps": ["a"]}))]);
        assert_eq!(rig.map(units).run("", 0)["usage"]["calls"], 2);
        let calls = server.calls();
        let of_second: Vec<_> = calls.iter().filter(|call| call.text.contains("# Unit b")).collect();
        assert_eq!(of_second.len(), 1, "what was refused once is not sent again");
        assert_eq!(of_second[0].body.pointer(field).unwrap_or(&Value::Null), &expected, "{model}");
    }
}

#[test]
fn images_and_pdfs_are_attached_in_each_apis_form() {
    let url = |kind: &str| json!(format!("data:{kind};base64,Ynl0ZXM="));
    let source = |kind: &str| json!({"type": "base64", "media_type": kind, "data": "Ynl0ZXM="});
    let openai = json!([
        {"type": "image_url", "image_url": {"url": url("image/png")}},
        {"type": "file", "file": {"filename": "b.pdf", "file_data": url("application/pdf")}},
    ]);
    let anthropic = json!([
        {"type": "image", "source": source("image/png")},
        {"type": "document", "source": source("application/pdf")},
    ]);
    for (api, parts) in [("openai", openai), ("anthropic", anthropic)] {
        let server = obliging();
        let rig = rig_for(&server, "m", &format!("api = \"{api}\""));
        ["a.png", "b.pdf"].iter().for_each(|name| rig.write(name, "bytes"));
        rig.map(json!([ask("a", json!({"inputs": ["a.png", "b.pdf"]}))])).run("", 0);
        assert_eq!(json!(server.calls()[0].body["messages"][0]["content"].as_array().unwrap()[1..]), parts);
    }
}

#[test]
fn thinking_before_the_reply_may_hold_braces_and_lack_its_opening_tag() {
    for thinking in ["<think>The set {1, 2} will do.</think>", "Perhaps {\"ok\": false}? No.\n</think>\n\n"] {
        let server = Scripted::start(move |_| Reply::Text(format!("{thinking}{ANSWER}")));
        let rig = rig_for(&server, "m", "");
        rig.run("", 0);
        assert_eq!((rig.read("out/a.txt"), server.calls().len()), ("an answer".into(), 1));
    }
}

#[test]
fn a_limit_that_passes_is_waited_for_whatever_its_words() {
    for limit in [Reply::Raw(429, Vec::new(), json!([providers::gemini_quota("Minute")])), providers::groq_minute()] {
        let server = Scripted::refusing_once(limit, oblige);
        assert_eq!(rig_for(&server, "m", "").run("", 0)["usage"]["calls"], 1);
        let calls = server.calls();
        assert!(calls[1].at - calls[0].at >= Duration::from_secs(1));
    }
}

#[test]
fn a_limit_that_outlasts_a_units_timeout_costs_it_no_retry() {
    let server = Scripted::refusing_once(Reply::Refusal(429, Some(7), "slow down".into()), oblige);
    let rig = rig_for(&server, "m", "");
    rig.map(json!([ask("a", json!({"timeout_minutes": 0.1}))])).run("", 0);
    let calls = server.calls();
    assert!(calls[1].at - calls[0].at >= Duration::from_secs(7));
}

#[test]
fn spent_credit_is_not_waited_for_whatever_its_status() {
    for spent in [
        providers::zai_empty_balance(),
        providers::openai_empty_balance(),
        providers::anthropic_empty_balance(),
        providers::anthropic_spend_cap(),
        Reply::Raw(429, Vec::new(), json!([providers::gemini_quota("Day")])),
        Reply::Raw(200, Vec::new(), json!({"error": {"code": 402, "message": "Insufficient credits"}})),
    ] {
        let (empty, other) = (Scripted::start(move |_| spent.clone()), obliging());
        let rig = rig_with(&(empty.endpoint("cheap", "price = { call = 0.01 }") + &other.endpoint("dear", "")));
        let report = rig.map(json!([ask("a", json!({}))])).run("", 0);
        assert_eq!((&report["units"]["a"]["model"], empty.calls().len()), (&json!("dear"), 1));
    }
}

#[test]
fn a_runner_at_its_limit_is_waited_for_when_the_other_has_no_credit() {
    let empty = Scripted::start(|_| providers::openai_empty_balance());
    let limited = Scripted::refusing_once(Reply::Refusal(429, Some(7), "slow down".into()), oblige);
    let rig = rig_with(&(empty.endpoint("cheap", "price = { call = 0.01 }") + &limited.endpoint("dear", "")));
    let report = rig.map(json!([ask("a", json!({"timeout_minutes": 0.1}))])).run("", 0);
    assert_eq!((&report["units"]["a"]["model"], empty.calls().len()), (&json!("dear"), 1));
}

/// Counts a token for four bytes, and answers a prompt that it has cut as it does any other.
fn ollama(context: usize, cut_to: usize, reply: fn(&Call) -> String) -> Scripted {
    Scripted::start(move |call| {
        let messages = call.body["messages"].as_array().unwrap();
        let mut sizes: Vec<usize> =
            messages.iter().map(|message| message["content"].as_str().unwrap().len() / 4).collect();
        while sizes.len() > 1 && sizes.iter().sum::<usize>() > context {
            sizes.remove(0);
        }
        let counted = Some(sizes.iter().sum()).filter(|&tokens| tokens <= context).unwrap_or(cut_to);
        let mut body = completion(&reply(call), json!({"prompt_tokens": counted, "completion_tokens": 20}));
        body["system_fingerprint"] = "fp_ollama".into();
        Reply::Raw(200, Vec::new(), body)
    })
}

#[test]
fn a_reply_to_a_prompt_that_was_cut_is_no_result() {
    let run = |server: &Scripted, words: usize, code: i32| {
        let rig = rig_for(server, "m", "");
        rig.write("long.txt", "hello ".repeat(words));
        let report = rig.map(json!([ask("a", json!({"inputs": ["long.txt"]}))])).run("", code);
        assert_eq!(rig.path("out/a.txt").exists(), code == 0);
        report["units"]["a"]["error"].to_string()
    };
    // Ollama now cuts to half its context, and used to cut to the whole.
    for (cut_to, words) in [(2050, 20_000), (2050, 2700), (4096, 2700)] {
        let error = run(&ollama(4096, cut_to, |_| ANSWER.into()), words, 1);
        assert!(error.contains(&format!("cut the prompt to {cut_to} tokens")), "{error}");
    }
    let needs_a_repair =
        |call: &Call| if call.text.contains("cannot be used") { ANSWER.into() } else { "hm ".repeat(900) };
    assert!(run(&ollama(4096, 2050, needs_a_repair), 2400, 1).contains("cut the prompt"));

    let roomy = ollama(4096, 2050, |_| ANSWER.into());
    run(&roomy, 100, 0);
    let bytes = roomy.calls()[0].body["messages"][0]["content"].as_str().unwrap().len();
    run(&roomy, 100 + (2050 * 4 - bytes) / 6, 0);
    assert_eq!(roomy.calls().len(), 3, "a whole prompt of a cut one's length is told from it by one more request");
}
