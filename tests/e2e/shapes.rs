//! What differs between the shapes: how many processes or requests there are, and on which workers.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::{Value, json};

use crate::rig::*;
use crate::scripted::{Reply, Scripted};

fn lab_with(runners: impl Fn(&Rig) -> String, workers: &[&str]) -> Rig {
    let mut rig = Rig::lab(&[]);
    rig.configure(&runners(&rig));
    workers.iter().for_each(|worker| rig.add_worker(worker));
    rig
}

fn sessions(rig: &Rig) -> Vec<Vec<String>> {
    rig.read("sessions").lines().map(|line| line.split(' ').map(String::from).collect()).collect()
}

fn step(count: usize, kind: &str, needs: Value) -> Vec<Value> {
    many(
        count,
        |n| json!({"id": format!("S.{n}"), "parent_id": "S", "type": kind, "prompt": "Do it.", "outputs": [format!("o{n}")], "needs": needs}),
    )
}

#[test]
fn single_is_one_session_that_is_told_its_item_count() {
    let rig = lab_with(|rig| rig.agent("mine", ""), &["a", "b"]);
    let report = rig.map(json!([{"id": "u", "type": "coding", "item_count": 3, "prompt": "Port the drivers.", "outputs": ["notes"]}])).run("", 0);
    assert_eq!((&report["units"]["u"]["shape"], sessions(&rig).len()), (&json!("single"), 1));
    assert!(rig.read("brief-u").contains("has 3 like items. Do all of them"));
    assert_eq!((&report["units"]["u"]["effort"], &report["usage"]["cost_usd"]), (&json!("high"), &Value::Null));
    rig.call("status last").says("cost unknown");
}

#[test]
fn agent_fanout_is_a_session_for_each_item_all_over_the_lab() {
    let rig = lab_with(|rig| rig.agent("mine", ""), &["a", "b"]);
    let report = rig
        .map(json!([{"id": "u", "type": "research", "item_count": 12, "prompt": "Read one.", "outputs": ["notes"]}]))
        .run("", 0);
    let workers: HashSet<_> = sessions(&rig).into_iter().map(|session| session[0].clone()).collect();
    assert_eq!((&report["units"]["u"]["shape"], sessions(&rig).len(), workers.len()), (&json!("agent-fanout"), 12, 2));
    assert_eq!(files(&rig.path("out/notes")).len(), 12);
}

#[test]
fn bulk_prompt_is_a_bounded_batch_of_requests_from_one_worker_and_no_session() {
    let server = Scripted::taking(Duration::from_millis(100), |call| match call.text.contains("- item 7:") {
        true => Reply::verdict(false, "not this one"),
        false => Reply::outputs(json!({"labels": "cat"})),
    });
    let rig = lab_with(|rig| rig.agent("mine", "") + &server.endpoint("fast", "parallel = 50"), &["a", "b"]);
    let unit = json!({"id": "u", "type": "reasoning", "item_count": 300, "prompt": "Label it.", "outputs": ["labels"], "allow_failures": 1});
    let report = rig.map(json!([unit])).run("", 0);
    assert_eq!(
        (&report["units"]["u"]["shape"], &report["units"]["u"]["items"]["failed_indices"]),
        (&json!("bulk-prompt"), &json!([7]))
    );
    // Each worker would allow 50.
    assert!((2..=50).contains(&server.most_at_once()), "{}", server.most_at_once());
    assert_eq!((server.calls().len(), sessions(&rig).len(), files(&rig.path("out/labels")).len()), (300, 0, 299));
}

#[test]
fn bulk_prompt_is_one_process_of_a_local_program_which_gets_a_gpu() {
    let program = r#"echo "$FANWAVE_WORKER gpu$CUDA_VISIBLE_DEVICES" >> HERE/sessions; sed "s/.*\"outputs\":\[\"\([^\"]*\)\".*/\1/" | while read -r out; do echo paint > "$out"; done"#;
    let runners = |rig: &Rig| {
        format!(
            "[program.painter]\ntypes = [\"creative-image\"]\ncommand = '{}'\n",
            program.replace("HERE", &rig.path("").to_string_lossy())
        )
    };
    let rig = lab_with(runners, &["plain", "studio --cpu 2 --gpu a:24"]);
    let report = rig.map(step(5, "creative-image", json!({}))).run("", 0);
    assert_eq!(
        (&report["units"]["S.4"]["shape"], rig.read("sessions"), rig.read("out/o4")),
        (&json!("bulk-prompt"), "studio gpu0\n".into(), "paint\n".into())
    );
    rig.map(step(1, "creative-music", json!({})))
        .call("run map.json")
        .exits(2)
        .says("does not declare the type creative-music");
}

#[test]
fn with_no_endpoint_an_agent_takes_each_bulk_prompt() {
    let rig = lab_with(|rig| rig.agent("mine", ""), &["a"]);
    assert_eq!(rig.map(step(3, "reasoning", json!({}))).run("", 0)["units"]["S.0"]["shape"], "bulk-prompt");
    assert_eq!(sessions(&rig).len(), 3);
}

#[test]
fn subagents_is_one_session_whose_units_are_checked_apart() {
    let rig = lab_with(|rig| rig.agent("mine", ""), &["a", "b"]);
    let mut units = step(5, "coding", json!({}));
    for (n, unit) in units.iter_mut().enumerate() {
        unit["check"] = json!(format!("test -s o{n} -a {n} != 3"));
    }
    let report = rig.map(units).run("", 1);
    assert_eq!(sessions(&rig), [["a", "S.0", "S.1", "S.2", "S.3", "S.4"]]);
    assert_eq!([&report["units"]["S.0"]["shape"], &report["units"]["S.3"]["failure"]], ["subagents", "check"]);
    assert_eq!((&report["counts"]["completed"], &report["usage"]["calls"]), (&json!(4), &json!(1)));
    assert!(rig.read("brief-S.0").contains("Delegate each to a subagent"));
}

#[test]
fn subagents_whose_needs_fit_no_worker_together_are_split() {
    let rig = lab_with(|rig| rig.agent("mine", ""), &["a --cpu 3", "b --cpu 3"]);
    rig.map(step(6, "coding", json!({"cpu": 1}))).run("", 0);
    let mut sizes: Vec<_> = sessions(&rig).iter().map(|session| (session[0].clone(), session.len() - 1)).collect();
    sizes.sort();
    assert_eq!(sizes, [("a".into(), 3), ("b".into(), 3)]);
}

#[test]
fn each_shape_has_an_example_that_runs() {
    let server = Scripted::start(|_| Reply::outputs(json!({"moods": {"mood": "glad"}, "review.md": "fine"})));
    for shape in ["single", "agent-fanout", "bulk-prompt", "subagents", "split-worktrees"] {
        let rig = Rig::new();
        rig.configure(&(rig.agent("mine", "capabilities = [\"web\"]") + &server.endpoint("small", "")));
        let example = std::fs::read_to_string(format!("{ROOT}/examples/shapes/{shape}.json")).unwrap();
        rig.write("repo/README.md", "# A project\n");
        rig.sh("cd repo; git init -q; git add .; git commit -qm Start");
        rig.write("repo/map.json", example.replace("/home/me/project", &rig.path("repo").to_string_lossy()));
        let report = rig.call("run repo/map.json --json").exits(0).json();
        assert!(report["units"].as_object().unwrap().values().any(|unit| unit["shape"] == shape), "{report}");
    }
}
