//! Step plans, task cards, recipes and contracts.

use serde_json::{Value, json};

use crate::plan::same;
use crate::rig::*;

fn step(id: &str, kind: &str, deps: &[&str]) -> Value {
    let needs = json!({"cpu": 1, "ram_gb": 0, "gpu": false, "disk_gb": 0, "tools": []});
    json!({"id": id, "kind": kind, "inputs": [], "outputs": [], "deps": deps, "paths": [], "needs": needs})
}

fn ids(waves: &Value) -> Value {
    waves
        .as_array()
        .unwrap()
        .iter()
        .map(|wave| wave.as_array().unwrap().iter().map(|step| step["id"].clone()).collect::<Value>())
        .collect()
}

#[test]
fn every_recorded_step_plan_and_card_agrees() {
    let rig = Rig::new();
    let cases: Vec<Value> =
        include_str!("../data/steps-and-cards.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(cases.len(), 30);
    for case in cases {
        let (name, expected, file) =
            (&case["name"], &case["expect"], if case["form"] == "card" { "card.md" } else { "steps.json" });
        rig.write(file, case["input"].as_str().unwrap());
        let planned = rig.call(&format!("plan {file} --waves"));
        assert_eq!(json!(planned.code), expected["exit"], "{name}: {}", planned.err);
        for word in expected["mentions"].as_array().into_iter().flatten() {
            assert!(planned.err.contains(word.as_str().unwrap()), "{name}: no {word} in {}", planned.err);
        }
        match planned.code {
            0 => assert_eq!(ids(&planned.json()), expected["waves"], "{name}"),
            3 => assert_eq!(planned.json()["type"], "array"),
            _ => continue,
        }
        for mut step in
            planned.json().as_array().into_iter().flatten().flat_map(|wave| wave.as_array().unwrap().clone())
        {
            let id = step.as_object_mut().unwrap().remove("id").unwrap();
            assert!(same(&step, &expected["steps"][id.as_str().unwrap()]), "{name}: {step}");
        }
    }
}

#[test]
fn a_card_that_says_not_to_ship_does_not_and_a_misspelt_key_is_an_error() {
    let rig = Rig::new();
    for line in ["ship: false", "ship: 'no'", "Push: NO", "ship: off # for now"] {
        rig.write("card.md", format!("\u{feff}---\r\nkind: Build\r\n{line}\r\n---\r\n"));
        assert_eq!(ids(&rig.call("plan card.md --waves").exits(0).json()).as_array().unwrap().len(), 4, "{line}");
    }
    for key in ["shp", "psuh", "shipping"] {
        rig.write("card.md", format!("---\nkind: build\n{key}: no\n---\n"));
        rig.call("plan card.md").exits(2).says("card.md:3:1").says("did you mean");
    }
}

#[test]
fn twenty_recipes_saved_at_once_are_all_kept_and_one_is_then_used() {
    let rig = Rig::new();
    rig.write(
        "steps.json",
        json!([step("a", "code", &[]), step("b", "ship", &["a"]), step("c", "audit", &["b"])]).to_string(),
    );
    let saving: Vec<_> = (0..20).map(|n| rig.start(&format!("plan steps.json --save-recipe r{n}"))).collect();
    saving.into_iter().for_each(|save| drop(save.wait().exits(0)));
    let store: Value = serde_json::from_str(&rig.read("../home/.claude/decompose/recipes.json")).unwrap();
    assert_eq!((store.as_object().unwrap().len(), &store["r7"]["status"]), (20, &json!("candidate")));
    ["r7", "build"].iter().for_each(|name| {
        drop(rig.call(&format!("plan steps.json --save-recipe {name}")).exits(2).says("already a recipe"))
    });
    rig.write("card.md", "---\nkind: r7\nship: no\n---\n");
    assert_eq!(rig.call("plan card.md --waves").exits(0).json()[1][0]["deps"], json!(["a"]));
}

#[test]
fn plan_defaults_reach_the_coordinator() {
    let rig = Rig::new();
    rig.configure(&rig.agent("mine", ""));
    rig.write("../home/.claude/decompose/recipes.json", json!({"plan_defaults": {"agent_fanout_min": 3}}).to_string());
    rig.map(json!([{"id": "u", "type": "research", "item_count": 3, "prompt": "Read one.", "outputs": ["notes"]}]));
    assert_eq!(
        [&rig.call("plan map.json --json").json()["units"][0]["shape"], &rig.run("", 0)["units"]["u"]["shape"]],
        ["agent-fanout"; 2]
    );
}

#[test]
fn a_card_runs_in_its_repository_with_its_verify_as_a_check_and_ships_only_when_approved() {
    let rig = Rig::new();
    rig.configure(&rig.agent("mine", ""));
    rig.write("repo/app.txt", "broken\n");
    rig.sh("cd repo; git init -q; git add .; git commit -qm Start");
    let card = |verify: &str| {
        let paths = rig.path("repo/app.txt").display().to_string();
        rig.write("card.md", format!("---\nkind: build\nask: Mend it\npaths: {paths}\nverify: true\nverify: {verify}\n---\n**Conventions.** These:\nDO echo mended > app.txt\n"));
    };
    card("grep -q perfect app.txt");
    assert_eq!(rig.call("run card.md --json").exits(1).json()["units"]["test-run"]["failure"], "check");
    card("grep -q mended app.txt");
    let run = rig.start("run card.md --json");
    until("ship waits", || {
        rig.status()["units"]["ship"]["waiting_for"].as_str().is_some_and(|what| what.contains("approval"))
    });
    rig.call("approve last ship").exits(0);
    let id = run.wait().exits(0).json()["run"].take();
    assert_eq!(rig.sh(&format!("git -C repo show fanwave/{}:app.txt", id.as_str().unwrap())), "mended\n");
    assert!(rig.read("brief-code").contains("frame-result") && rig.read("brief-code").contains("paths: app.txt"));
}

#[test]
fn a_step_gets_all_the_outputs_of_its_deps_whatever_they_are_called() {
    let rig = Rig::new();
    rig.configure(&rig.agent("mine", ""));
    let mut steps = [step("a", "read", &[]), step("b", "read", &[]), step("c", "synthesize", &["a", "b"])];
    (steps[0]["outputs"], steps[1]["outputs"], steps[2]["inputs"]) =
        (json!(["notes"]), json!(["notes"]), json!(["ticket"]));
    rig.write("steps.json", json!(steps).to_string());
    rig.call("run steps.json").exits(0);
    assert!(
        ["`notes`", "`notes of b`", "Work from: ticket"].iter().all(|words| rig.read("brief-c").contains(words)),
        "{}",
        rig.read("brief-c")
    );
}

fn contract(role: &str, work: &str, more: Value) -> Value {
    let checkpoint = json!({"name": "count", "description": "how many", "schema": {"type": "integer"}});
    let mut contract = json!({"role": role, "objective": "Count", "subPrompt": work, "checkpoints": [checkpoint], "outputSchema": {"type": "object"}});
    contract.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    contract
}

#[test]
fn a_contracts_checkpoints_are_checked_and_a_retry_is_told_the_last_error() {
    let rig = Rig::new();
    rig.configure(&rig.agent("mine", ""));
    let learns = "DO echo {} > 'first one.result'; [ $FANWAVE_ATTEMPT = 1 ] || echo 7 > 'first one.count'";
    let contracts = [
        contract("first one", learns, json!({})),
        contract("second", "Fail.", json!({"dependsOn": ["first one"], "maxRetries": 2})),
    ];
    rig.write("plan.json", json!({"contracts": contracts}).to_string());
    let units = rig.call("run plan.json --json").exits(1).json()["units"].take();
    assert_eq!([&units["first-one"]["state"], &units["second"]["failure"]], ["completed", "schema"]);
    assert_eq!([&units["first-one"]["attempts"], &units["second"]["attempts"]], [2, 2]);
    assert!(rig.read("brief-first-one").contains("\"first one.count\" breaks its schema"));
}

#[test]
fn faulty_contracts_are_refused_and_tool_limits_need_an_agent_that_keeps_them() {
    let rig = Rig::new();
    rig.configure(&rig.agent("mine", ""));
    let one = |more: Value| contract("a", "Do.", more);
    let cases = [
        (json!({"contracts": []}), "has no contracts"),
        (json!([one(json!({})), one(json!({}))]), "the same id"),
        (json!([one(json!({"dependsOn": ["b"]}))]), "depends on \"b\""),
        (json!([one(json!({"outputSchema": {"type": "thing"}}))]), "is not a JSON Schema"),
        (json!([one(json!({"toolDenied": ["Bash"]}))]), "did you mean \"toolsDenied\""),
        (json!([one(json!({"toolsDenied": ["Bash"]}))]), "cannot be held to tool limits"),
    ];
    for (plan, words) in cases {
        rig.write("plan.json", plan.to_string());
        rig.call("run plan.json").exits(2).says(words);
    }
}

#[test]
fn an_output_that_only_a_review_reads_is_still_a_result() {
    let rig = Rig::new();
    rig.configure(&rig.agent("mine", ""));
    let units = json!([
        {"id": "essay", "outputs": ["essay.txt"], "run": "echo essay > essay.txt"},
        {"id": "pair", "outputs": ["draft", "table"], "run": "touch draft table"},
        {"id": "print", "inputs": ["draft"], "outputs": ["page"], "run": "cp draft page"},
        {"id": "review", "type": "review", "inputs": ["essay.txt", "draft", "table"], "outputs": ["verdict"], "prompt": "Look."}
    ]);
    let run = rig.map(units).call("run map.json --out out --reviewed").exits(0);
    assert_eq!(rig.sh("ls out"), "essay.txt\npage\ntable\nverdict\n");
    assert!(!run.err.contains("no unit reads"), "{}", run.err);
}
