//! The work that only the submitting machine does, and what becomes of it when that process goes.

use serde_json::json;

use crate::rig::*;

#[test]
fn a_local_only_units_sources_log_and_unread_outputs_never_reach_the_lab() {
    let rig = Rig::lab(&["w"]);
    rig.write("patients/a.txt", "CONFIDENTIAL\n");
    let local = json!({"local_only": true});
    rig.map(json!([
        {"id": "copy", "needs": local, "items": {"glob": "patients/*"}, "outputs": ["copies"], "run": "cp $FANWAVE_ITEM copies/; cat $FANWAVE_ITEM"},
        {"id": "count", "needs": local, "deps": ["copy"], "outputs": ["n", "notes"], "run": "cat copies/* | tee notes; wc -l < notes > n"},
        {"id": "publish", "inputs": ["n"], "outputs": ["public"], "run": "cp n public"},
    ]));
    let units = &rig.run("", 0)["units"];
    assert!(units["publish"]["worker"] == "w" && units["count"]["worker"] != "w");
    assert_eq!(
        [rig.read("out/notes"), rig.read("out/public"), rig.call("logs last count").out],
        ["CONFIDENTIAL\n", "1\n", "CONFIDENTIAL\n"]
    );
    assert!(!any_file_holds(&rig.state("lab"), "CONFIDENTIAL") && !any_file_holds(&rig.state("w"), "CONFIDENTIAL"));
    assert_eq!(rig.call("retry last --json").exits(0).json()["units"]["count"]["reused"], true);
}

#[test]
fn after_a_detach_the_submitter_stays_to_write_in_place() {
    let rig = Rig::lab(&["w"]);
    rig.map(json!([{"id": "make", "run": "$HOLD; echo fresh"}, {"id": "install", "deps": ["make"], "paths": ["$HERE/site"], "run": "cp make $HERE/site"}]));
    assert_eq!(rig.call("run map.json --detach --json").exits(0).json()["units"]["install"]["state"], "blocked");
    rig.release();
    assert_eq!(rig.await_file("site"), "fresh\n");
    assert_ne!(rig.call("watch last --json").exits(0).json()["units"]["install"]["worker"], "w");
}

#[test]
fn a_labs_run_outlives_its_client_and_watch_resumes_the_local_units() {
    let rig = Rig::lab(&["w"]);
    rig.map(json!([{"id": "far", "run": "$HOLD"}, {"id": "near", "deps": ["far"], "needs": {"local_only": true}, "outputs": ["o"], "run": "echo here > o"}]));
    let run = rig.start("run map.json --out out");
    rig.await_unit("far", "in-progress");
    drop(run);
    rig.release();
    rig.await_unit("near", "pending");
    rig.call("watch last").exits(0).says("Outputs: out/o");
    assert_eq!(rig.read("out/o"), "here\n");
}

#[test]
fn a_killed_embedded_run_is_resumed_without_redoing_what_completed() {
    let rig = Rig::new();
    rig.map(json!([{"id": "a", "run": "echo >> $HERE/a; echo 1"}, {"id": "b", "deps": ["a"], "outputs": ["o"], "run": "echo $$ > $HERE/b; $HOLD; cp a o"}]));
    let run = rig.start("run map.json --out out");
    until("a is durable", || run.printed("err").contains("a completed"));
    let unit = rig.await_file("b");
    drop(run);
    until("its unit is gone", || !is_alive(&unit));
    rig.call("status last").exits(0).says("resumes it");
    rig.release();
    rig.call("watch last").exits(0);
    assert_eq!([rig.read("a"), rig.read("out/o")], ["\n", "1\n"]);
}

#[test]
fn a_killed_embedded_run_can_be_cancelled_without_starting_again() {
    let rig = Rig::new();
    let run = rig.map(json!([{"id": "a", "run": "echo >> $HERE/a; $HOLD"}])).start("run map.json");
    rig.await_file("a");
    drop(run);
    rig.call("cancel last").exits(0).says("cancelled");
    assert_eq!(rig.read("a"), "\n");
}

#[test]
fn fetch_gets_all_results_after_a_detach_and_replaces_nothing_unasked() {
    let rig = Rig::lab(&["w"]);
    let id =
        rig.map(json!([{"id": "a", "outputs": ["o"], "run": "echo 1 > o"}])).call("run map.json --detach").exits(0).out;
    until("it has ended", || rig.status()["state"] == "completed");
    let result = format!("fanwave-out/{}/o", id.trim());
    (0..2).for_each(|_| assert_eq!(rig.call(&format!("fetch {}", &id[..6])).exits(0).out.trim(), result));
    rig.write(&result, "edited");
    rig.call("fetch last").exits(1).says("--overwrite");
    assert_eq!(rig.read(&result), "edited");
}

#[test]
fn embedded_runs_overlap_and_take_turns_on_a_gpu() {
    let rig = Rig::new();
    rig.map(json!([{"id": "a", "needs": {"gpu": true}, "run": "mkdir $HERE/gpu && sleep 0.5 && rmdir $HERE/gpu"}]));
    let runs: Vec<_> = (0..3).map(|_| rig.start("run map.json --gpu card:8")).collect();
    runs.into_iter().for_each(|run| drop(run.wait().exits(0)));
}

#[test]
fn a_lab_unit_that_would_take_private_data_along_is_refused() {
    let rig = Rig::lab(&["w"]);
    rig.write("data/secret.csv", "");
    let private = json!({"id": "private", "needs": {"local_only": true}, "inputs": ["data/secret.csv"], "outputs": ["o"], "run": "true"});
    for input in ["data", ".", "o/summary"] {
        rig.map(json!([private, {"id": "public", "inputs": [input], "run": "true"}]))
            .call("run map.json")
            .exits(2)
            .says("would upload");
    }
}
