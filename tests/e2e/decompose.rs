//! `decompose`, against a scripted model, and `mcp`.

use std::process::Command;

use serde_json::{Value, json};

use crate::rig::*;
use crate::scripted::{Call, Reply, Scripted};

fn rig_with(script: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> (Rig, Scripted) {
    let (rig, server) = (Rig::new(), Scripted::start(script));
    rig.configure(&server.endpoint("m", ""));
    (rig, server)
}

fn plan(units: Value) -> Reply {
    Reply::outputs(json!({"map.json": {"units": units}}))
}

#[test]
fn a_faulty_map_goes_back_and_the_sound_one_is_printed_and_not_run() {
    let (rig, server) = rig_with(|call| match call.text.contains("which is not a unit") {
        true => Reply::Tools(vec![(
            "emit_plan",
            json!({"units": [{"id": "a", "run": "echo a"}, {"id": "b", "deps": ["a"], "run": "cat a"}]}),
        )]),
        false => plan(json!([{"id": "b", "deps": ["a"], "run": "cat a"}])),
    });
    assert_eq!(rig.call("decompose greet --cpu 7").exits(0).json()["units"][1]["deps"], json!(["a"]));
    let first = &server.calls()[0];
    assert!(
        first.text.contains("The goal: greet")
            && first.text.contains(r#""cpu":7.0"#)
            && first.body["response_format"].to_string().contains("is_invalidator")
    );
    rig.call("decompose greet --save map.json").exits(0).says("2 units in 2 waves");
    rig.call("decompose greet --save map.json").exits(2).says("map.json exists");
    assert!(rig.call("status --json").json()["runs"].as_array().unwrap().iter().all(|run| run["title"] == "decompose"));
}

#[test]
fn the_model_is_shown_the_repository_and_its_paths_must_be_real() {
    let writer = |path: &str| plan(json!([{"id": "w", "run": "echo new > src/0.txt", "paths": [path]}]));
    let (rig, server) = rig_with(move |call| {
        writer(if call.text.contains("is not in the repository") { "src/0.txt" } else { "source/0.txt" })
    });
    let mut rig = crate::worktrees::with_repository(rig);
    rig.sh(
        "echo Test with make check. > AGENTS.md; git add -f AGENTS.md; git commit -qm Advise; echo private > README",
    );
    rig.env.push(("EDITOR", "sed -i s/new/edited/".into()));
    rig.call("decompose renew --edit --save map.json").exits(0);
    let first = &server.calls()[0].text;
    assert!(
        first.contains("src/5.txt") && first.contains("Test with make check.") && !first.contains("private"),
        "{first}"
    );
    let run = rig.run("", 0)["run"].take();
    assert_eq!(rig.sh(&format!("git show fanwave/{}:src/0.txt", run.as_str().unwrap())), "edited\n");
    rig.call("decompose renew --no-repo --repairs 0").exits(2);
    assert!(!server.calls().last().unwrap().text.contains("make check"));
}

#[test]
fn each_way_to_have_no_plan_is_its_own_error() {
    let sound = json!({"id": "a", "run": "true"});
    let cases = [
        (Reply::Text("I would rather chat.".into()), "", "the model gave no plan", 9),
        (plan(json!([])), "", "the model's plan is empty", 3),
        (plan(json!([sound, {"id": "b", "run": 5}])), "--repairs 0", "the model's plan has a malformed unit", 3),
        (plan(json!([sound, {"id": "b", "type": "coding"}])), "", "unit b: a unit with no `run` is a model unit", 3),
        (plan(json!([{"id": "a", "run": "true", "needs": {"gpus": 9}}])), "--repairs 0", "which no worker has", 1),
        (
            plan(json!([{"id": "a", "run": "true", "inputs": ["diary.txt"]}])),
            "--repairs 0",
            "not among the files given",
            1,
        ),
        (plan(json!([])), "--max-calls 2", "the budget is spent", 2),
    ];
    for (reply, flags, words, calls) in cases {
        let (rig, server) = rig_with(move |_| reply.clone());
        rig.write("diary.txt", "");
        assert_eq!(
            (rig.call(&format!("decompose goal {flags}")).exits(2).says(words).out.as_str(), server.calls().len()),
            ("", calls)
        );
    }
}

#[test]
fn with_run_a_command_that_the_model_wrote_waits_for_approval() {
    let (rig, _server) = rig_with(|call| match call.text.contains("# Unit decompose") {
        true => plan(
            json!([{"id": "poem", "prompt": "Write it.", "outputs": ["poem"]}, {"id": "shout", "inputs": ["poem"], "outputs": ["loud"], "run": "tr a-z A-Z < poem > loud"}]),
        ),
        false => Reply::outputs(json!({"poem": "roses"})),
    });
    let run = rig.start("decompose poem --run --out out");
    until("it waits", || run.printed("err").contains("shout waits for approval"));
    rig.call("approve last shout").exits(0);
    run.wait().exits(0);
    assert_eq!(rig.read("out/loud"), "ROSES");
}

#[test]
#[ignore = "needs python3 with mcp"]
fn an_mcp_client_drives_a_run_to_its_fetched_output() {
    let rig = Rig::new();
    let mut client = Command::new("python3");
    client
        .args([&format!("{ROOT}/tests/mcp_client.py"), PROGRAM])
        .current_dir(rig.path(""))
        .env("FANWAVE_HOME", rig.state("home"));
    Process::start(&mut client).wait().exits(0).says("all good");
}
