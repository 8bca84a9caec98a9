//! What a coordinator's next process, or another lab, makes of what was left.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::rig::*;

fn journal(rig: &Rig) -> rusqlite::Connection {
    rusqlite::Connection::open(rig.state("lab/journal.db")).unwrap()
}

fn count(rig: &Rig, table: &str) -> u32 {
    journal(rig).query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
}

#[test]
fn a_pin_outlasts_its_workers_record_and_a_restart_in_a_plan_and_in_a_sub_plan() {
    let mut rig = Rig::lab(&["laptop --cpu 1", "tower"]);
    let pinned =
        |id: &str, after: &str| json!({"id": id, "machine": "tower", "deps": [after], "run": "echo $FANWAVE_WORKER"});
    let hold = json!({"id": "hold", "machine": "laptop", "run": "$HOLD"});
    let sub_plan = json!({"units": [{"id": "go", "irreversible": true, "run": "true"}, pinned("inner", "go")]});
    rig.write("sub-plan.json", sub_plan.to_string());
    let parent = json!({"id": "parent", "machine": "tower", "inputs": ["sub-plan.json"], "run": "cp sub-plan.json $FANWAVE_SUBPLAN"});
    rig.map(json!([hold, pinned("outer", "hold"), parent])).call("run map.json --detach").exits(0);
    rig.await_unit("parent.go", "pending");
    rig.workers["tower"].signal(Signal::TERM);
    until("the worker is forgotten", || {
        rig.call("gc --older-than 0s").exits(0);
        !rig.call("workers").out.contains("tower")
    });

    rig.start_coordinator();
    rig.release();
    rig.call("approve last parent.go").exits(0);
    rig.await_unit("parent.go", "completed");
    for unit in ["outer", "parent.inner"] {
        rig.await_unit(unit, "pending");
        rig.call(&format!("why last {unit}")).says("is not the machine that the unit is pinned to");
    }
    rig.add_worker("tower");
    rig.call("watch last").exits(0);
    assert_eq!(["outer", "parent.inner"].map(|unit| rig.call(&format!("logs last {unit}")).out), ["tower\n"; 2]);
}

#[test]
fn a_stored_run_is_taken_up_without_its_map() {
    let mut rig = Rig::lab(&["w"]);
    rig.map(json!([{"id": "ship", "irreversible": true, "run": "echo shipped"}]))
        .call("run map.json --detach")
        .exits(0);
    rig.coordinator = None;
    let library = rusqlite::Connection::open(rig.state("lab/library.db")).unwrap();
    assert_eq!(library.execute("DELETE FROM blobs WHERE instr(content, 'echo shipped')", []).unwrap(), 1);
    rig.start_coordinator();
    rig.call("approve last ship").exits(0);
    rig.await_unit("ship", "completed");
    assert_eq!(rig.call("logs last ship").out, "shipped\n");
}

#[test]
fn a_result_that_a_worker_brings_from_another_lab_is_given_to_no_unit() {
    let mut old = Rig::lab(&["w --cpu 1"]);
    old.map(json!([{"id": "u", "run": "echo > $HERE/began; $HOLD; echo old"}])).call("run map.json --detach").exits(0);
    old.await_file("began");
    old.coordinator = None;
    old.release();
    until("the result is written down", || !files(&old.state("w/results")).is_empty());
    old.workers.clear();

    let mut new = Rig::lab(&["v --cpu 1"]);
    let run =
        new.map(json!([{"id": "u", "run": "echo > $HERE/began; $HOLD; echo new"}])).start("run map.json --out out");
    new.await_file("began");
    std::fs::rename(old.state("w"), new.state("w")).unwrap();
    new.add_worker("w --cpu 1");
    until("the leftover is released", || files(&new.state("w/results")).is_empty());
    new.release();
    run.wait().exits(0);
    assert_eq!(new.read("out/u"), "new\n");
}

#[test]
#[ignore = "starts 60,000 processes"]
fn a_long_run_goes_on_from_its_snapshot_and_from_its_journal_if_that_is_damaged() {
    const ITEMS: usize = 60_000;
    let mut rig = Rig::lab(&["w --cpu 4"]);
    let items = json!({"id": "each", "items": {"range": [1, ITEMS]}, "run": ["echo", "{item}"]});
    let last = json!({"id": "last", "deps": ["each"], "irreversible": true, "run": "cat each"});
    rig.map(json!([items, last])).call("run map.json --detach").exits(0);
    while count(&rig, "snapshots") == 0 {
        let status = rig.status();
        assert_eq!(status["state"], "in-progress");
        assert!(status["items"]["completed"].as_u64() < Some(ITEMS as u64), "a snapshot is taken before the end");
        std::thread::sleep(Duration::from_millis(200));
    }

    // With the lines before the snapshot spoiled, only the snapshot can bring the run back.
    let spoil = "UPDATE entries SET lines = replace(lines, 'ended', 'spoiled') WHERE position <= (SELECT position FROM snapshots)";
    assert!(journal(&rig).execute(spoil, []).unwrap() > 0);
    let restart = |rig: &mut Rig| {
        rig.start_coordinator();
        until("work goes on", || rig.status()["held_up"].as_str().is_none_or(|why| !why.contains("restart")));
        assert_eq!(rig.call("logs last each[41]").out, "42\n");
    };
    restart(&mut rig);
    journal(&rig).execute("UPDATE entries SET lines = replace(lines, 'spoiled', 'ended')", []).unwrap();
    journal(&rig).execute("UPDATE pages SET bytes = zeroblob(9) WHERE number = 0", []).unwrap();
    restart(&mut rig);

    rig.call("approve last last").exits(0);
    rig.call("watch last").exits(0);
    rig.call("fetch last --out out").exits(0);
    assert!(rig.read("out/last").lines().map(|line| line.parse::<usize>().unwrap()).eq(1..=ITEMS));
    assert_eq!(rig.call("retry last --approve last --json").exits(0).json()["units"]["each"]["reused"], true);
}
