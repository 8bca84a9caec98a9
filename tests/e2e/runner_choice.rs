//! Which runner a run may use, and who is given a runner's key.

use serde_json::json;

use crate::models::{KEY, ask, obliging, rig_with};
use crate::rig::*;
use crate::scripted::{Reply, Scripted};

#[test]
fn the_named_agent_takes_every_unit_and_every_judgement() {
    let paid = obliging();
    let rig = Rig::new();
    rig.configure(&(rig.agent("mine", "") + &paid.endpoint("paid", "judge = true\ntypes = [\"review\"]")));
    let units = json!([
        ask("draft", json!({"verify": "it is good"})),
        ask("check", json!({"type": "review", "deps": ["draft"]}))
    ]);
    let units = rig.map(units).run("--agent mine", 0)["units"].take();
    assert_eq!([&units["draft"]["model"], &units["draft"]["judged_by"], &units["check"]["model"]], ["mine"; 3]);
    assert!(paid.calls().is_empty());
}

#[test]
fn a_run_that_the_named_agent_cannot_do_is_refused_with_the_reason() {
    let paid = obliging();
    let rig = Rig::new();
    rig.configure(
        &(rig.agent("mine", "") + &paid.endpoint("paid", "local = true\njudge = true\nprice = { call = 0.01 }")),
    );
    let private = json!({"id": "a", "run": "true", "verify": "it is good", "needs": {"local_only": true}});
    for (unit, flags, why) in [
        (ask("a", json!({})), "--max-usd 1", "mine has no known bound on its cost"),
        (ask("a", json!({"model": "paid"})), "", "paid is what the unit is pinned to, but not what --agent names"),
        (private, "", "for a judge, which --agent says is mine, and no runner can take it: mine is not local"),
    ] {
        rig.map(json!([unit])).call(&format!("run map.json --agent mine {flags}")).exits(2).says(why);
    }
    assert!(paid.calls().is_empty());
}

#[test]
fn no_other_runner_takes_over_from_the_named_one() {
    let (spent, paid) = (Scripted::start(|_| crate::providers::openai_empty_balance()), obliging());
    let rig = rig_with(&(spent.endpoint("free", "") + &paid.endpoint("paid", "")));
    rig.map(json!([ask("a", json!({}))]))
        .call("run map.json --agent free")
        .exits(1)
        .says("exceeded your current quota");
    assert!(paid.calls().is_empty());
}

#[test]
fn doctor_reports_a_rate_limit_that_a_run_waits_for() {
    let server = Scripted::start(|_| Reply::Refusal(429, Some(3600), "come back in an hour".into()));
    let rig = rig_with(&server.endpoint("m", ""));
    rig.call("doctor").exits(1).says("come back in an hour");
    let _run = rig.map(json!([ask("a", json!({}))])).start("run map.json");
    until("status names the limit", || {
        rig.call("status last").out.contains("a waits for a rate limit to pass; m: 429")
    });
    assert_eq!(server.calls().len(), 2);
}

#[test]
fn an_embedded_command_gets_a_runners_key_only_by_name_and_its_log_never_shows_it() {
    let mut rig =
        rig_with(&(obliging().endpoint("hosted", "key = \"HOSTED_KEY\"") + "[agent.codex]\ncommand = \"false\""));
    let variables =
        [("HOSTED_KEY", KEY), ("COPY", KEY), ("CODEX_API_KEY", "made-up-login"), ("OWN_TOKEN", "made-up-own")];
    rig.env.extend(variables.map(|(name, value)| (name, value.to_owned())));
    rig.map(json!([{"id": "u", "run": "env | grep made-up | sort | tee $HERE/seen >&2"}])).run("", 0);
    assert_eq!(rig.read("seen"), "OWN_TOKEN=made-up-own\n");
    rig.run("--overwrite --pass-env HOSTED_KEY", 0);
    assert_eq!(rig.read("seen"), format!("HOSTED_KEY={KEY}\nOWN_TOKEN=made-up-own\n"));
    rig.call("logs last u").says("HOSTED_KEY=****");
    assert!(!any_file_holds(&rig.state("home"), KEY));
}
