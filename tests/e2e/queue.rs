//! Running a shared lab: naming, finding, holding, reordering, pinning and removing runs.

use serde_json::{Value, json};

use crate::rig::*;

/// Returns the run's id.
fn detach(rig: &Rig, flags: &str) -> String {
    rig.call(&format!("run map.json --detach {flags}")).exits(0).out.trim().into()
}

fn status_of(rig: &Rig, run: &str) -> Value {
    rig.call(&format!("status {run} --json")).exits(0).json()
}

/// The name of each run that `status` lists, and whether there are more.
fn listed(rig: &Rig, flags: &str) -> (String, bool) {
    let list = rig.call(&format!("status --json {flags}")).exits(0).json();
    let names: Vec<&str> = list["runs"].as_array().unwrap().iter().map(|run| run["name"].as_str().unwrap()).collect();
    (names.join(" "), list["has_more"] == true)
}

fn orders(status: &Value) -> Vec<String> {
    let told = |action: &Value| format!("{} {}", action["user"].as_str().unwrap(), action["kind"].as_str().unwrap());
    status["actions"].as_array().unwrap().iter().map(told).collect()
}

fn act_as(rig: &mut Rig, user: &str) {
    rig.env.push(("USER", user.into()));
}

#[test]
fn a_hold_and_a_priority_decide_what_starts_and_outlast_a_restart() {
    let mut rig = Rig::lab(&["w --cpu 1"]);
    act_as(&mut rig, "first");
    rig.map(json!([{"id": "a", "run": "$HOLD"}, {"id": "b", "deps": ["a"], "run": "echo held >> $HERE/order"}]));
    let held = detach(&rig, "");
    rig.await_unit("a", "in-progress");
    let [plain, urgent] = ["plain", "urgent"].map(|name| {
        rig.map(json!([{"id": "u", "item_count": 2, "run": format!("echo {name} >> $HERE/order")}]));
        detach(&rig, "")
    });
    act_as(&mut rig, "second");
    for line in [format!("hold {held}"), format!("hold {held}"), format!("priority {urgent} 5")] {
        rig.call(&line).exits(0);
    }
    until("it says who is ahead", || {
        rig.call(&format!("why {plain} u")).out.contains(&format!("a of first's run {held}"))
    });

    rig.start_coordinator();
    until("the worker is back", || rig.worker("w")["state"] == "online");
    rig.release();
    rig.call(&format!("watch {plain}")).exits(0);
    assert_eq!(rig.read("order"), "urgent\nurgent\nplain\nplain\n");
    let status = status_of(&rig, &held);
    assert_eq!([&status["held"], &status["units"]["a"]["state"]], [&json!(true), &json!("completed")]);
    assert!(status["eta_seconds"].is_null(), "{status}");
    rig.call(&format!("why {held} b")).says(&format!("fanwave release {held}"));

    rig.call(&format!("release {held}")).exits(0);
    rig.call(&format!("watch {held}")).exits(0).says("held by second");
    assert_eq!(orders(&status_of(&rig, &held)), ["second held", "second released"]);
    rig.call(&format!("hold {held}")).exits(2).says("already ended");
}

#[test]
fn holding_now_stops_what_can_start_again_and_costs_it_nothing() {
    let rig = Rig::new();
    let counts = "echo >> ckpt/starts; cp ckpt/starts $HERE/starts; $HOLD; wc -l < ckpt/starts";
    rig.map(json!([
        {"id": "train", "checkpoint": "ckpt", "run": counts},
        {"id": "ship", "irreversible": true, "run": "echo >> $HERE/shipped; $HOLD"},
    ]));
    let run = rig.start("run map.json --cpu 2 --approve ship --out out");
    for file in ["starts", "shipped"] {
        rig.await_file(file);
    }
    rig.call("hold last --now").exits(0);
    rig.await_unit("train", "pending");
    assert_eq!(rig.status()["units"]["ship"]["state"], "in-progress");
    rig.release();
    rig.await_unit("ship", "completed");
    assert_eq!(rig.read("starts"), "\n");
    rig.call("release last").exits(0);
    run.wait().exits(0);
    assert_eq!([rig.read("out/train"), rig.read("shipped")], ["2\n", "\n"]);
}

#[test]
fn runs_are_found_again_and_no_live_one_is_left_off_the_list() {
    for mut rig in [Rig::lab(&["w"]), Rig::new()] {
        act_as(&mut rig, "first");
        rig.map(json!([{"id": "u", "irreversible": true, "run": "true"}]));
        let live = detach(&rig, "--name Waiting");
        rig.map(json!([{"id": "u", "run": "false"}])).run("--name Größe-1", 1);
        act_as(&mut rig, "second");
        rig.map(json!([{"id": "u", "run": "true"}])).run("--name Newest", 0);

        assert_eq!(listed(&rig, "--limit 1"), ("Newest Waiting".into(), true));
        assert_eq!(listed(&rig, "--name GRÖ --user first"), ("Größe-1".into(), false));
        assert_eq!(listed(&rig, "--state Completed --since 1h --limit 1"), ("Newest".into(), false));
        assert_eq!(listed(&rig, "--since 2999-01-01").0, "");
        rig.call(&format!("hold {live}")).exits(0);
        assert_eq!(listed(&rig, "--state held").0, "Waiting");
        rig.call("status --limit 1").says("There are more");
        rig.call("status --since yesterday").exits(2).says("such as 2h");
        rig.call(&format!("cancel {live}")).exits(0).says("cancelled by second");
    }
}

#[test]
fn a_pinned_run_stays_and_a_removed_one_frees_what_only_it_used() {
    for mut rig in [Rig::lab(&["w"]), Rig::new()] {
        act_as(&mut rig, "owner");
        rig.sh("head -c 200000 /dev/urandom > shared");
        let make = "cat shared > /dev/null; head -c 100000 /dev/urandom > made";
        rig.map(json!([{"id": "u", "inputs": ["shared"], "outputs": ["made"], "run": make}]));
        let [kept, removed] = [0, 1].map(|_| rig.run("--overwrite", 0)["run"].as_str().unwrap().to_owned());
        let before = rig.call("du --json").exits(0).json();
        let kilobytes = |bytes: &Value| bytes.as_u64().unwrap() / 10_000 * 10;
        let run = &before["runs"][0];
        assert_eq!([&run["bytes"], &run["own_bytes"], &before["total_bytes"]].map(kilobytes), [300, 100, 400]);

        rig.call(&format!("pin {kept}")).exits(0);
        rig.call(&format!("rm {kept}")).exits(2).says("is pinned");
        assert_eq!(kilobytes(&rig.call(&format!("rm {removed} --json")).exits(0).json()["bytes"]), 100);
        let gone = rig.call(&format!("status {removed}")).exits(2);
        assert!(rig.ticket.is_none() || gone.err.contains("owner removed it"), "{}", gone.err);
        rig.call("gc --older-than 0s --unfetched").exits(0).says("0 runs");
        rig.call(&format!("fetch {kept} --out again")).exits(0);
        assert_eq!(rig.call(&format!("fetch {kept} --map")).exits(0).out.trim(), rig.read("map.json"));
        rig.call(&format!("unpin {kept}")).exits(0);
        rig.call("gc --older-than 0s").exits(0).says(&kept);

        rig.map(json!([{"id": "u", "irreversible": true, "run": "true"}]));
        let live = detach(&rig, "");
        rig.call(&format!("rm {live}")).exits(2).says("has not ended");
        Process::start(rig.command("rm").arg("")).wait().exits(2).says("id is empty");
        rig.map(json!([{"id": "u", "run": "head -c 100000 /dev/urandom"}])).run("--overwrite", 0);
        rig.call("rm last").exits(0).says("more stays");
        rig.call(&format!("cancel {live}")).exits(0);
    }
}

#[test]
fn workers_give_up_their_cached_inputs_only_when_told() {
    let rig = Rig::lab(&["w"]);
    rig.sh("head -c 2000000 /dev/urandom > data");
    rig.map(json!([{"id": "u", "inputs": ["data"], "run": "cksum data"}])).run("", 0);
    let is_cached = || !files(&rig.state("w/inputs")).is_empty();
    rig.call("gc --workers --dry-run").exits(0).says("Would tell w");
    rig.call("gc").exits(0);
    assert!(is_cached());
    until("the cache is empty", || {
        rig.call("gc --workers").exits(0);
        !is_cached()
    });
    rig.run("--overwrite", 0);
}

#[test]
fn the_command_for_the_end_runs_once_after_the_results_and_also_for_a_detached_run() {
    let rig = Rig::lab(&["w"]);
    let tell = r#"echo "$FANWAVE_STATE $FANWAVE_NAME $(cat out/u)" >> told; echo noise; exit 3"#;
    let name = "$(touch injected) it's";
    let start = |flags: &str| Process::start(rig.command(flags).args(["--name", name, "--on-end", tell])).wait();
    rig.map(json!([{"id": "u", "run": "echo made"}]));
    let ended = start("run map.json --out out --json").exits(0).says("--on-end command failed");
    assert_eq!([&ended.json()["name"], &json!(rig.read("told"))], [name, &format!("completed {name} made\n")]);

    rig.sh("rm told");
    rig.map(json!([{"id": "u", "run": "false"}]));
    start("run map.json --detach").exits(0);
    assert_eq!(rig.await_file("told"), format!("failed {name} made\n"));
    rig.call("watch last").exits(1);
    assert_eq!((rig.read("told").lines().count(), rig.path("injected").exists()), (1, false));
}
