//! Sub-plans.

use serde_json::{Value, json};

use crate::rig::*;
use crate::scripted::{Reply, Scripted};

/// A command that answers with these units.
fn answer(units: Value) -> String {
    format!("printf %s '{}' > $FANWAVE_SUBPLAN", json!({"units": units}).to_string().replace('\'', r"'\''"))
}

#[test]
fn a_sub_plan_reads_its_parents_folder_and_makes_its_outputs_on_one_cpu() {
    let rig = Rig::lab(&["w --cpu 1"]);
    rig.write("given.txt", "given\n");
    let children = json!([
        {"id": "each", "items": ["a", "b"], "inputs": ["made.txt"], "run": "echo $FANWAVE_ITEM $(cat made.txt)"},
        {"id": "join", "inputs": ["each", "given.txt"], "outputs": ["all.txt"], "run": "cat each given.txt > all.txt"},
    ]);
    let parent = json!({"id": "p", "inputs": ["given.txt"], "outputs": ["all.txt"], "run": format!("echo made > made.txt; {}", answer(children)), "check": "grep -q given all.txt"});
    let report = rig
        .map(json!([parent, {"id": "after", "deps": ["p"], "outputs": ["end"], "run": "cp all.txt end"}]))
        .run("", 0);
    assert_eq!((rig.read("out/end"), files(&rig.path("out")).len()), ("a made\nb made\ngiven\n".into(), 1));
    assert_eq!([&report["units"]["p.join"]["parent"], &report["units"]["p"]["state"]], ["p", "completed"]);
}

#[test]
fn recursion_joins_standard_outputs_and_stops_at_the_stated_depth() {
    let rig = Rig::new();
    let script = r#"[ "$1" != 0 ] || { echo leaf; exit; }
        unit() { printf '{"id": "%s", "inputs": ["split.sh"], "run": "sh split.sh %s"}' $1 $(($2 - 1)); }
        if [ "$1" -gt 0 ]; then echo "{\"units\": [$(unit l $1), $(unit r $1)]}"; else echo "{\"units\": [$(unit on $1)]}"; fi > $FANWAVE_SUBPLAN"#;
    rig.write("split.sh", script);
    let root = |depth: i32| json!([{"id": "root", "inputs": ["split.sh"], "run": format!("sh split.sh {depth}")}]);
    assert_eq!(rig.map(root(4)).run("", 0)["counts"]["completed"], 31);
    assert_eq!(rig.call("fetch last root --out -").out, "leaf\n".repeat(16));
    let report = rig.map(root(-1)).run("", 1);
    assert!(
        report["units"]["root"]["error"].as_str().unwrap().contains("deeper than the limit of 8")
            && report["counts"]["failed"] == 9,
        "{report}"
    );
}

#[test]
fn a_sub_plan_survives_a_restart_of_the_coordinator() {
    let mut rig = Rig::lab(&["w"]);
    let children = json!([{"id": "a", "run": "echo a >> $HERE/ran; $HOLD; echo one"}, {"id": "b", "deps": ["a"], "run": "echo b >> $HERE/ran; cat a"}]);
    let run = rig
        .map(json!([{"id": "p", "run": format!("echo p >> $HERE/ran; {}", answer(children))}]))
        .start("run map.json");
    until("the child runs", || rig.read("ran") == "p\na\n");
    assert_eq!(rig.status()["units"]["p"]["phase"], "decomposed");
    rig.start_coordinator();
    rig.release();
    run.wait().exits(0);
    rig.start_coordinator();
    assert_eq!((rig.read("ran"), rig.call("fetch last p --out -").out), ("p\na\nb\n".into(), "one\n".into()));
}

#[test]
fn a_failed_child_fails_its_parent_and_a_retry_redoes_only_that_child() {
    let rig = Rig::new();
    let children = json!([{"id": "good", "run": "sleep 0.3; echo good >> $HERE/ran"}, {"id": "bad", "run": "test -e $HERE/mended"}]);
    let units = rig.map(json!([{"id": "p", "run": format!("echo p >> $HERE/ran; {}", answer(children))}, {"id": "after", "deps": ["p"], "run": "true"}])).run("", 1)["units"].take();
    assert_eq!(
        [&units["p"]["error"], &units["p.good"]["state"], &units["after"]["state"]],
        ["p.bad failed: exit code 1", "completed", "blocked"]
    );
    rig.write("mended", "");
    rig.call("retry last").exits(0);
    assert_eq!(rig.read("ran"), "p\ngood\n");
}

#[test]
fn an_invalidator_in_a_sub_plan_stops_that_sub_plan_alone() {
    let children = json!([{"id": "probe", "is_invalidator": true, "run": "false"}, {"id": "work", "run": "true"}]);
    let units = Rig::new()
        .map(json!([{"id": "p", "run": answer(children)}, {"id": "other", "run": "sleep 0.5"}]))
        .run("", 1)["units"]
        .take();
    assert_eq!(
        ["p", "p.work", "other"].map(|id| units[id]["state"].as_str().unwrap()),
        ["failed", "cancelled", "completed"]
    );
}

#[test]
fn a_faulty_sub_plan_fails_its_unit_and_says_why() {
    let cases = [
        (json!([{"id": "a", "run": "true", "deps": ["nobody"]}]), "depends on \"nobody\""),
        (json!([{"id": "a", "run": "true"}]), "makes the output \"o\""),
        (json!([{"id": "a", "run": "true", "outputs": ["o"], "inputs": ["absent"]}]), "reads \"absent\""),
        (json!([{"id": "a", "run": "true", "outputs": ["o"], "needs": {"gpus": 99}}]), "99 GPUs"),
        (
            json!([{"id": "a", "run": "true", "outputs": ["o"], "paths": ["$HERE/elsewhere"]}]),
            "outside the `paths` of p",
        ),
        (
            json!([{"id": "a", "run": "true", "outputs": ["o"], "paths": ["$HERE/own/../elsewhere"]}]),
            "outside the `paths` of p",
        ),
    ];
    for (children, words) in cases {
        Rig::new()
            .map(json!([{"id": "p", "outputs": ["o"], "paths": ["$HERE/own"], "run": answer(children)}]))
            .call("run map.json")
            .exits(1)
            .says("[sub-plan]")
            .says(words);
    }
}

#[test]
fn children_inherit_privacy_and_never_approval() {
    let rig = Rig::lab(&["w"]);
    rig.write("secret.txt", "very private words\n");
    let children = json!([{"id": "read", "inputs": ["secret.txt"], "run": "cat secret.txt"}, {"id": "send", "deps": ["read"], "irreversible": true, "run": "true"}]);
    let parent = json!({"id": "p", "inputs": ["secret.txt"], "irreversible": true, "needs": {"local_only": true}, "run": answer(children)});
    let run = rig.map(json!([parent])).start("run map.json --approve p --json");
    until("the child waits", || {
        rig.status()["units"]["p.send"]["waiting_for"].as_str().is_some_and(|what| what.contains("approval"))
    });
    rig.call("approve last p.send").exits(0);
    assert_ne!(run.wait().exits(0).json()["units"]["p.read"]["worker"], "w");
    assert!(!any_file_holds(&rig.state("lab"), "very private"));
}

#[test]
fn a_sub_plan_that_reaches_for_the_submitter_waits_for_approval() {
    let rig = Rig::lab(&["w"]);
    let run = rig.map(json!([{"id": "p", "run": answer(json!([{"id": "here", "needs": {"local_only": true}, "run": "echo ran > $HERE/ran"}]))}])).start("run map.json");
    until("it waits", || run.printed("err").contains("in which here is local_only"));
    assert_eq!(rig.call("why last p").says("echo ran").code + rig.read("ran").len() as i32, 0);
    rig.call("approve last p").exits(0);
    run.wait().exits(0);
    assert_eq!(rig.read("ran"), "ran\n");
}

#[test]
fn a_models_sub_plan_shares_the_budget_and_waits_for_approval_if_it_could_do_more() {
    let server = Scripted::start(|call| match call.between("PLAN ", "\n").first() {
        Some(units) => Reply::Text(format!(r#"{{"subplan": {{"units": [{units}]}}, "ok": true}}"#)),
        None => Reply::outputs(json!({"o": "done"})),
    });
    let rig = Rig::new();
    rig.configure(&server.endpoint("m", ""));
    let with_child = |child: &Value| {
        rig.map(json!([{"id": "p", "outputs": ["o"], "prompt": format!("Use $FANWAVE_SUBPLAN.\nPLAN {child}")}]))
    };
    let plain = json!({"id": "c", "prompt": "Do it.", "outputs": ["o"]});
    with_child(&plain).run("", 0);
    assert_eq!(
        (rig.read("out/o"), &rig.run("--overwrite --max-calls 1", 1)["units"]["p.c"]["failure"]),
        ("done".into(), &json!("budget"))
    );
    for (field, value, words) in [
        ("check", json!("true"), "has commands"),
        ("env", json!({"PATH": "."}), "has commands"),
        ("type", json!("coding"), "may run code"),
    ] {
        let mut child = plain.clone();
        child[field] = value;
        let run = with_child(&child).start("run map.json");
        until("it waits", || run.printed("err").contains(words));
        rig.call("approve last p").exits(0);
        run.wait().exits(0);
    }
}

#[test]
fn a_writers_children_work_in_its_worktree_and_within_its_paths() {
    let rig = Rig::new();
    rig.write("src/old", "");
    rig.sh("git init -q; git add src; git commit -qm Start");
    let child = |name: &str, path: &str| json!({"id": name, "paths": [path], "run": format!("cp src/first {path}")});
    let parent = |children: Value| json!([{"id": "p", "paths": ["$HERE/src"], "run": format!("echo 1 > src/first; {}", answer(children))}]);
    let id = rig.map(parent(json!([child("a", "src/a"), child("b", "src/b")]))).run("", 0)["run"].take();
    assert_eq!(
        rig.sh(&format!("git diff --name-only HEAD fanwave/{}", id.as_str().unwrap())),
        "src/a\nsrc/b\nsrc/first\n"
    );
    rig.map(parent(json!([child("a", "README")]))).call("run map.json").exits(1).says("outside the `paths` of p");
}
