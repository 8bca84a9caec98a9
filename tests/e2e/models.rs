//! Model units: verdicts, schemas, the judge, the pick, budgets, keys and the advisor gate.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::rig::*;
use crate::scripted::{INPUT_TOKENS, OUTPUT_TOKENS, Reply, Scripted};

pub const KEY: &str = "made-up-key-0123456789";

pub fn ask(id: &str, more: Value) -> Value {
    let mut unit = json!({"id": id, "prompt": "Answer.", "outputs": [format!("{id}.txt")]});
    unit.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    unit
}

/// Answers any unit that `ask` made.
pub fn obliging() -> Scripted {
    Scripted::start(oblige)
}

pub fn oblige(call: &crate::scripted::Call) -> Reply {
    let unit = call.between("# Unit ", "\n").concat();
    Reply::outputs(json!({format!("{}.txt", unit.split(' ').next().unwrap()): "an answer"}))
}

pub fn rig_with(runners: &str) -> Rig {
    let rig = Rig::new();
    rig.configure(runners);
    rig
}

#[test]
fn both_kinds_of_endpoint_answer_and_their_cost_shows() {
    for (api, path) in [("openai", "/v1/chat/completions"), ("anthropic", "/v1/messages")] {
        let server = obliging();
        let rig =
            rig_with(&server.endpoint("hosted", &format!("api = \"{api}\"\nprice = {{ input = 10, output = 50 }}")));
        rig.write("facts.txt", "the sky is green");
        let report =
            rig.map(json!([ask("a", json!({"inputs": ["facts.txt"]})), ask("b", json!({"deps": ["a"]}))])).run("", 0);
        assert_eq!(
            report["usage"],
            json!({"calls": 2, "input_tokens": 2 * INPUT_TOKENS, "output_tokens": 2 * OUTPUT_TOKENS, "cost_usd": 0.004})
        );
        assert_eq!(
            (&report["units"]["a"]["usage"]["cost_usd"], rig.read("out/b.txt")),
            (&json!(0.002), "an answer".into())
        );
        let calls = server.calls();
        assert!(
            calls[0].path == path && calls[0].text.contains("the sky is green") && calls[1].text.contains("an answer")
        );
        rig.call("doctor").exits(1).says("endpoint hosted").says("word.txt");
    }
}

#[test]
fn a_model_unit_is_refused_where_no_runner_is_named() {
    Rig::new()
        .map(json!([ask("a", json!({}))]))
        .call("run map.json")
        .exits(2)
        .says("has no runner for it; give `run --agent NAME`");
}

#[test]
fn a_model_invalidator_that_says_no_stops_the_run() {
    let server = Scripted::start(|_| Reply::verdict(false, "the sample is empty"));
    let rig = rig_with(&server.endpoint("m", ""));
    let report = rig.map(json!([ask("probe", json!({"is_invalidator": true})), ask("work", json!({}))])).run("", 1);
    assert_eq!(
        [&report["units"]["probe"]["error"], &report["units"]["work"]["state"]],
        ["m says no: the sample is empty", "cancelled"]
    );
    assert_eq!(server.calls().len(), 1);
}

#[test]
fn an_agent_that_exits_0_without_a_verdict_or_its_output_fails() {
    let rig = Rig::new();
    rig.configure(&rig.agent("mine", ""));
    let units =
        [("silent", "DO exit 0"), ("idle", "DO rm idle.txt"), ("no", "DO ok=false"), ("yes", "Read to the end.")];
    let report = rig.map(units.map(|(id, prompt)| ask(id, json!({"prompt": prompt}))).to_vec()).run("", 1);
    assert_eq!(
        units.map(|(id, _)| report["units"][id]["failure"].as_str()),
        [Some("verdict"), Some("missing-output"), Some("verdict"), None]
    );
    rig.call("doctor").exits(0).says("agent mine");
}

#[test]
fn a_reply_that_breaks_its_schema_is_sent_back_and_a_cut_off_one_fails() {
    let server =
        Scripted::start(|call| match (call.text.contains("# Unit cut"), call.text.contains("cannot be used")) {
            (true, _) => Reply::CutOff(json!({"outputs": {"cut.txt": "half"}, "ok": true}).to_string()),
            (_, mended) => Reply::outputs(
                json!({"mended.txt": if mended { json!(7) } else { json!("seven") }, "stubborn.txt": "seven"}),
            ),
        });
    let rig = rig_with(&server.endpoint("m", ""));
    let counted = |id: &str| ask(id, json!({"schemas": {format!("{id}.txt"): {"type": "integer"}}}));
    let command = json!({"id": "command", "run": "echo '{}'", "schemas": {"command": {"required": ["name"]}}});
    let units =
        rig.map(json!([ask("cut", json!({})), counted("mended"), counted("stubborn"), command])).run("", 1)["units"]
            .take();
    assert!(units["cut"]["error"].as_str().unwrap().contains("cut off") && !rig.path("out/cut.txt").exists());
    assert_eq!((rig.read("out/mended.txt"), &units["mended"]["usage"]["calls"]), ("7\n".into(), &json!(2)));
    assert_eq!([&units["stubborn"]["failure"], &units["command"]["failure"]], ["schema", "schema"]);
}

#[test]
fn a_judge_decides_prose_and_a_retry_is_told_why() {
    let judge = Scripted::start(|call| Reply::verdict(call.text.contains("try 2"), "it is a first try"));
    let rig = Rig::new();
    rig.configure(&(rig.agent("mine", "") + &judge.endpoint("judge", "judge = true")));
    let draft = ask(
        "draft",
        json!({"type": "coding", "prompt": "DO echo try $FANWAVE_ATTEMPT > draft.txt", "verify": "it is good", "retries": 1}),
    );
    let report = rig.map(json!([draft, {"id": "sloppy", "run": "echo x", "verify": "it is good"}, {"id": "after", "deps": ["sloppy"], "run": "true"}])).run("", 1);
    let units = &report["units"];
    assert_eq!(
        [&units["draft"]["judged_by"], &units["sloppy"]["failure"], &units["after"]["state"]],
        ["judge", "judge", "blocked"]
    );
    assert!(rig.read("out/draft.txt") == "try 2\n" && rig.read("brief-draft").contains("it is a first try"));
}

#[test]
fn five_seconds_of_429_pause_the_endpoint_and_cost_no_unit() {
    static FIRST: OnceLock<Instant> = OnceLock::new();
    let server = Scripted::start(|call| match FIRST.get_or_init(Instant::now).elapsed().as_secs() {
        0..5 => Reply::Refusal(429, Some(1), "slow down".into()),
        _ => oblige(call),
    });
    let rig = rig_with(&server.endpoint("m", "parallel = 4"));
    let report = rig.map(many(20, |n| ask(&format!("u{n}"), json!({})))).run("--reviewed", 0);
    assert_eq!((&report["counts"]["completed"], &report["usage"]["calls"]), (&json!(20), &json!(20)));
    let refused = server.calls().iter().filter(|call| call.at < *FIRST.get().unwrap() + Duration::from_secs(5)).count();
    assert!(refused <= 4 * 6, "{refused} requests in five seconds");
}

#[test]
fn the_runner_up_takes_over_when_credit_runs_out() {
    let (spent, other) =
        (Scripted::start(|_| Reply::Refusal(429, None, "You have reached your spend limit".into())), obliging());
    let rig = rig_with(
        &(spent.endpoint("cheap", "price = { call = 0.01 }") + &other.endpoint("dear", "price = { call = 0.02 }")),
    );
    rig.map(json!([ask("a", json!({})), ask("b", json!({"deps": ["a"]}))]));
    let planned = rig.call("forecast map.json --json").exits(0).json();
    assert_eq!([&planned["units"]["a"]["model"], &planned["units"]["a"]["model_runner_up"]], ["cheap", "dear"]);
    let report = rig.run("", 0);
    assert_eq!((&report["units"]["a"]["model"], spent.calls().len(), other.calls().len()), (&json!("dear"), 1, 2));
}

#[test]
fn parallel_calls_never_exceed_a_budget() {
    for (flag, allowed) in [("--max-calls 7", 7), ("--max-usd 0.055", 5)] {
        let server = Scripted::taking(Duration::from_millis(50), oblige);
        let mut rig = Rig::lab(&[]);
        rig.configure(&server.endpoint("m", "parallel = 10\nprice = { call = 0.01 }"));
        ["a", "b"].iter().for_each(|worker| rig.add_worker(worker));
        let report = rig.map(many(20, |n| ask(&format!("u{n}"), json!({})))).run(&format!("--reviewed {flag}"), 1);
        let refused = report["units"].as_object().unwrap().values().filter(|unit| unit["failure"] == "budget").count();
        assert_eq!((server.calls().len(), refused), (allowed, 20 - allowed));
    }
}

#[test]
fn an_unknown_cost_does_not_slip_past_a_dollar_budget() {
    let server = obliging();
    let rig = rig_with(&server.endpoint("m", ""));
    rig.map(json!([ask("a", json!({}))])).call("run map.json --max-usd 5").exits(2).says("no known bound on its cost");
    assert_eq!(rig.run("--max-tokens 100", 1)["units"]["a"]["failure"], "budget");
    assert!(server.calls().is_empty());
}

#[test]
fn a_key_reaches_its_own_runner_and_no_log_or_store() {
    let server = Scripted::start(|call| {
        Reply::Refusal(422, None, format!("bad request from {:?}", call.headers["authorization"]))
    });
    let mut rig = Rig::lab(&[]);
    rig.configure(&(server.endpoint("hosted", "key = \"HOSTED_KEY\"") + &rig.agent("mine", "key = \"MINE_KEY\"")));
    rig.join(
        "w",
        rig.worker_command(&[], "w", "--cpu 2").env("HOSTED_KEY", KEY).env("MINE_KEY", format!("other-{}", &KEY[4..])),
    );
    let agent = |id: &str, line: &str| ask(id, json!({"model": "mine", "prompt": format!("DO {line}")}));
    let units = json!([ask("asks", json!({"model": "hosted"})), agent("tells", "env"), agent("keeps", "env > keeps.txt"), {"id": "plain", "run": "env"}]);
    assert_eq!(rig.map(units).run("", 1)["units"]["keeps"]["failure"], "bad-output");
    assert_eq!(server.calls()[0].headers["authorization"], format!("Bearer {KEY}"));
    let [tells, plain] = ["tells", "plain"].map(|unit| rig.call(&format!("logs last {unit}")).out);
    assert!(
        tells.contains("MINE_KEY=[key]") && !tells.contains("HOSTED_KEY") && !plain.contains("_KEY"),
        "{tells}{plain}"
    );
    let printed =
        [rig.workers["w"].printed("err"), rig.coordinator.as_ref().unwrap().printed("err"), rig.status().to_string()];
    assert!(
        !printed.concat().contains(&KEY[4..])
            && !any_file_holds(&rig.state("lab"), &KEY[4..])
            && !any_file_holds(&rig.state("home"), &KEY[4..])
    );
}

#[test]
fn local_only_data_reaches_no_remote_endpoint_or_judge() {
    let (remote, local) = (obliging(), obliging());
    let rig = rig_with(&remote.endpoint("remote", "judge = true"));
    rig.write("diary.txt", "dear diary");
    rig.map(json!([ask("a", json!({"inputs": ["diary.txt"], "verify": "it is kind", "needs": {"local_only": true}}))]));
    rig.call("run map.json").exits(2).says("remote is not local, and the unit is local_only");
    rig.configure(&(remote.endpoint("remote", "judge = true") + &local.endpoint("own", "local = true")));
    assert_eq!(rig.run("", 0)["units"]["a"]["unverified"], true);
    assert!(remote.calls().is_empty() && local.calls()[0].text.contains("dear diary"));
    rig.run("--overwrite --allow-remote-models --agent remote", 0);
    assert!(remote.calls()[0].text.contains("dear diary"));
}

#[test]
fn a_dotfile_goes_to_a_model_only_if_it_is_included() {
    let server = obliging();
    let rig = rig_with(&server.endpoint("m", ""));
    ["site/.env", "site/page.txt"].iter().for_each(|name| rig.write(name, format!("inside {name}")));
    rig.map(json!([ask("a", json!({"inputs": ["site/.env"]}))])).call("run map.json").exits(2).says("--include");
    rig.map(json!([ask("a", json!({"inputs": ["site", "the vendor's home page"]}))])).run("", 0);
    let told = &server.calls()[0].text;
    assert!(
        told.contains("inside site/page.txt") && told.contains("- the vendor's home page") && !told.contains(".env")
    );
}

#[test]
fn a_review_goes_to_another_family() {
    let server = obliging();
    let runners =
        [("one", "types = [\"writing\", \"review\"]"), ("one-b", "types = [\"review\"]"), ("two", "speed = \"fast\"")];
    let rig = rig_with(&runners.map(|(name, more)| server.endpoint(name, more)).concat());
    let report = rig
        .map(json!([
            ask("draft", json!({"type": "writing"})),
            ask("check", json!({"type": "review", "deps": ["draft"]}))
        ]))
        .run("", 0);
    assert_eq!([&report["units"]["draft"]["model"], &report["units"]["check"]["model"]], ["one", "two"]);
}

#[test]
fn the_advisor_gate_opens_for_a_review_whose_patch_applies_whole() {
    let server = Scripted::start(|call| {
        let bad = json!({"id": if call.text.contains("does not apply") { "u1" } else { "nobody" }, "speed": "fast"});
        let patch = json!({"needs": [{"id": "u0", "needs": {"minutes": 9}}], "retier": [bad]});
        let review = json!({"granularity": {"ledger": [{"id": "u0", "atomic": true}]}, "reframe": "by source", "mistakes": [{"detail": "too slow"}], "patch": patch});
        if call.text.contains("# Unit review") { Reply::outputs(json!({"review.json": review})) } else { oblige(call) }
    });
    let rig = rig_with(&server.endpoint("m", ""));
    rig.map(many(6, |n| ask(&format!("u{n}"), json!({}))))
        .call("run map.json")
        .exits(2)
        .says("needs a review")
        .says("6 steps");
    let planned =
        rig.call("plan map.json --review --json").exits(0).says("Framing: by source").says("Mistake: too slow").json();
    assert_eq!(
        [&planned["patched"], &planned["units"][0]["needs"]["minutes"], &planned["units"][1]["speed"]],
        [&json!(true), &json!(9), &json!("fast")]
    );
    rig.run("--review", 0);
    rig.call("plan map.json --review --max-calls 1").exits(2).says("budget of 0 calls");
}

#[test]
fn a_faulty_configuration_is_refused_without_quoting_a_key() {
    let rig = Rig::new();
    rig.map(json!([ask("a", json!({}))]));
    for (table, words) in [
        ("modle = \"x\"", "unknown field `modle`"),
        (&format!("key = \"{KEY}\""), "not the key itself"),
        (&format!("key = {KEY}"), "fanwave.toml:2"),
    ] {
        rig.configure_as_is(&format!("[agent.claude]\n{table}\n"));
        assert!(!rig.call("run map.json").exits(2).says(words).err.contains(KEY));
    }
    rig.configure(&rig.call("config").exits(0).out);
    rig.call("doctor").says("none, so only commands run here");
}
