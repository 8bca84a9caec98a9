//! No process outlives its unit, and none is stopped without cause.

use rustix::process::Signal;
use serde_json::json;

use crate::rig::*;

/// Leaves the unit's session, ignores SIGTERM, and holds its standard output open.
const DAEMON: &str = r#"(setsid sh -c 'trap "" TERM; echo $$ > $HERE/daemon; while [ -d $HERE ]; do sleep 0.1; done' &); until [ -s $HERE/daemon ]; do sleep 0.02; done"#;

#[test]
fn a_daemon_neither_hangs_its_unit_nor_survives_it() {
    let rig = Rig::lab(&["w"]);
    rig.map(json!([{"id": "a", "run": DAEMON}])).run("", 0);
    assert!(!is_alive(&rig.read("daemon")));
}

#[test]
fn what_setup_starts_lives_until_the_unit_ends() {
    let rig = Rig::new();
    rig.map(json!([{"id": "a", "setup": DAEMON, "run": "kill -0 $(cat $HERE/daemon)"}])).run("", 0);
    assert!(!is_alive(&rig.read("daemon")));
}

#[test]
fn ctrl_c_cancels_the_run_and_leaves_no_process() {
    for rig in [Rig::new(), Rig::lab(&["w"])] {
        let hold = format!("trap 'echo > $HERE/warned' TERM; {DAEMON}; echo $PPID > $HERE/supervisor; $HOLD");
        let run = rig.map(json!([{"id": "a", "run": hold, "cleanup": "echo > $HERE/cleaned"}, {"id": "b", "deps": ["a"], "run": "true"}])).start("run map.json");
        let supervisor = rig.await_file("supervisor");
        run.signal(Signal::INT);
        run.wait().exits(130).says("Cancelled: a, b");
        assert!(!is_alive(&rig.read("daemon")) && rig.path("warned").exists() && rig.path("cleaned").exists());
        assert!(rig.ticket.is_some() || !is_alive(&supervisor));
        assert_eq!(rig.status()["state"], "cancelled");
    }
}

#[test]
fn ctrl_c_in_watch_only_detaches_and_cancel_stops_the_run() {
    for rig in [Rig::new(), Rig::lab(&["w"])] {
        rig.map(
            json!([{"id": "first", "run": "true"}, {"id": "a", "deps": ["first"], "run": format!("{DAEMON}; $HOLD")}]),
        )
        .call("run map.json --detach")
        .exits(0);
        let (daemon, watch) = (rig.await_file("daemon"), rig.start("watch last"));
        until("it is watching", || watch.printed("err").contains("first completed"));
        watch.signal(Signal::INT);
        watch.wait().exits(130);
        assert!(is_alive(&daemon));
        rig.call("cancel last").exits(0);
        assert!(!is_alive(&daemon));
        rig.call("watch last").exits(1).says("cancelled");
    }
}

#[test]
fn sigkill_of_a_worker_leaves_no_orphan() {
    let mut rig = Rig::lab(&["w"]);
    rig.map(json!([{"id": "a", "run": format!("{DAEMON}; $HOLD")}])).call("run map.json --detach").exits(0);
    let daemon = rig.await_file("daemon");
    rig.workers.clear();
    until("the daemon is gone", || !is_alive(&daemon));
}

#[test]
fn a_long_sleep_completes_on_an_idle_worker() {
    let rig = Rig::lab(&["w"]);
    assert_eq!(rig.map(json!([{"id": "a", "run": ["sleep", "15"]}])).run("", 0)["units"]["a"]["attempts"], 1);
}

/// Holds about this many megabytes until released.
fn hog(megabytes: u32) -> String {
    format!("{{ head -c {megabytes}M /dev/zero; $HOLD; }} | tail -c {megabytes}M > /dev/null")
}

#[test]
fn the_unit_furthest_over_its_memory_is_stopped_and_its_neighbour_completes() {
    let rig = Rig::lab(&["w --cpu 2 --ram-gb 0.25"]);
    let run = rig.map(json!([{"id": "greedy", "run": hog(400), "needs": {"ram_gb": 0.05}}, {"id": "modest", "run": hog(20), "needs": {"ram_gb": 0.1}}])).start("run map.json --json");
    until("the greedy one is stopped", || {
        let greedy = &rig.status()["units"]["greedy"];
        greedy["state"] == "failed" || (greedy["state"] == "pending" && greedy["attempts"] != 0)
    });
    rig.release();
    let units = &run.wait().json()["units"];
    assert_eq!((&units["modest"]["state"], &units["modest"]["attempts"]), (&json!("completed"), &json!(1)));
}

#[test]
fn a_unit_that_outgrows_its_worker_moves_to_one_with_twice_its_peak_or_fails_by_name() {
    let mut rig = Rig::lab(&["small --cpu 1 --ram-gb 0.1"]);
    rig.map(json!([{"id": "greedy", "run": format!("test $FANWAVE_WORKER = large || {}", hog(200))}]));
    rig.call("run map.json").exits(1).says("[out-of-memory] out of memory on small, at a peak of");
    rig.add_worker("large --cpu 2 --ram-gb 2");
    let greedy = &rig.run("", 0)["units"]["greedy"];
    assert_eq!((&greedy["worker"], &greedy["attempts"]), (&json!("large"), &json!(2)));
}

#[test]
fn a_unit_that_gets_sigterm_with_its_whole_job_is_placed_again_however_it_exits() {
    let mut rig = Rig::lab(&["first --cpu 1", "second --cpu 2"]);
    let script = "trap 'exit 0' TERM; echo half > o; [ $FANWAVE_WORKER = second ] || { echo $PPID $$ > $HERE/pids; $HOLD; }; echo whole > o";
    let run = rig.map(json!([{"id": "u", "outputs": ["o"], "run": script}])).start("run map.json --out out");
    let pids = rig.await_file("pids");
    rig.sh(&format!("kill {pids}"));
    until("the command has ended", || !is_alive(pids.split_whitespace().nth(1).unwrap()));
    rig.workers.remove("first").inspect(|worker| worker.signal(Signal::TERM)).unwrap().wait();
    run.wait().exits(0);
    assert_eq!(rig.read("out/o"), "whole\n");
}
