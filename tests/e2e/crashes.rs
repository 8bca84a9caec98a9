//! Coordinators and workers that die, with real processes and SIGKILL.

use std::time::Duration;

use serde_json::json;

use crate::rig::*;

const UNITS: usize = 2000;
const LANES: usize = 20;

/// Lanes of units that each add their number to their predecessor's, and a total of the lanes.
fn start_sums(rig: &Rig) -> Process {
    let unit = |n: usize| {
        let before = n.checked_sub(LANES).map(|before| format!("u{before}"));
        let run = format!(
            "echo {n} >> $HERE/ran; sleep 0.02; echo $(( {n} + $(cat /dev/null {}) + 0 ))",
            before.as_deref().unwrap_or_default()
        );
        json!({"id": format!("u{n}"), "deps": Vec::from_iter(before), "run": run})
    };
    let mut units = many(UNITS, unit);
    let ends = many(LANES, |lane| json!(format!("u{}", UNITS - 1 - lane)));
    units.push(json!({"id": "total", "deps": ends, "outputs": ["total"], "run": "$HOLD; echo $(( $(cat u* | tr '\\n' +) 0 )) > total"}));
    let run = rig.map(units).start("run map.json --out out");
    until("the run is accepted", || run.printed("err").contains("on the lab"));
    run
}

fn assert_total(rig: &Rig, run: Process) {
    rig.release();
    run.wait().exits(0);
    assert_eq!(rig.read("out/total").trim(), (UNITS * (UNITS - 1) / 2).to_string());
}

#[test]
fn through_50_kills_of_the_coordinator_every_unit_runs_exactly_once() {
    let (mut rig, mut random) = (Rig::lab(&["a", "b", "c"]), fastrand::Rng::with_seed(4));
    let run = start_sums(&rig);
    for kill in 0..50 {
        // Most kills land amid work, and every fifth amid the recovery from the one before.
        let before = rig.read("ran").lines().count();
        until("work goes on", || kill % 5 == 4 || rig.read("ran").lines().count() >= (before + 10).min(UNITS));
        std::thread::sleep(Duration::from_millis(random.u64(..100)));
        rig.start_coordinator();
    }
    assert_total(&rig, run);
    let mut ran: Vec<usize> = rig.read("ran").lines().map(|n| n.parse().unwrap()).collect();
    ran.sort_unstable();
    assert!(ran.iter().copied().eq(0..UNITS), "{} starts", ran.len());
}

#[test]
fn with_workers_killed_as_well_the_outputs_are_still_right() {
    let (mut rig, mut random) = (Rig::lab(&["a", "b", "c"]), fastrand::Rng::with_seed(5));
    let run = start_sums(&rig);
    for round in 1..=30 {
        // A task may lose its worker three times, so each is given time to complete.
        until("work goes on", || rig.read("ran").lines().count() >= round * 60);
        std::thread::sleep(Duration::from_millis(random.u64(..50)));
        if random.bool() {
            rig.start_coordinator();
        }
        rig.restart_worker(["a", "b", "c"][random.usize(..3)]);
    }
    assert_total(&rig, run);
}

#[test]
fn a_unit_that_ends_while_the_coordinator_is_away_ran_once_even_if_its_worker_restarts() {
    let mut rig = Rig::lab(&["w"]);
    let run = rig
        .map(json!([{"id": "a", "outputs": ["o"], "run": "echo >> $HERE/ran; $HOLD; echo done > o"}]))
        .start("run map.json --out out");
    rig.await_file("ran");
    rig.coordinator = None;
    rig.release();
    until("the result is written down", || !files(&rig.state("w/results")).is_empty());
    rig.workers.clear();
    rig.start_coordinator();
    rig.restart_worker("w");
    run.wait().exits(0).says("Lost the coordinator");
    assert_eq!([rig.read("ran"), rig.read("out/o")], ["\n", "done\n"]);
}

#[test]
fn a_lost_workers_unit_moves_unless_it_is_irreversible() {
    let mut rig = Rig::lab_with("--listen 127.0.0.1:0 --lease 4s", &["doomed --cpu 2", "spare --cpu 4"]);
    let run = "echo >> $HERE/$FANWAVE_UNIT; test $FANWAVE_WORKER = spare || { $HOLD; }";
    let run = rig
        .map(json!([{"id": "plain", "run": run}, {"id": "once", "irreversible": true, "run": run}]))
        .start("run map.json --json --approve once");
    ["plain", "once"].iter().for_each(|unit| drop(rig.await_file(unit)));
    rig.workers.remove("doomed");
    let units = &run.wait().exits(1).json()["units"];
    assert_eq!([&units["plain"]["worker"], &units["once"]["failure"]], ["spare", "outcome-unknown"]);
    assert_eq!(rig.read("once"), "\n");
}

#[test]
fn an_unreachable_lab_fails_the_run_and_nothing_runs_here() {
    let mut rig = Rig::lab(&[]);
    rig.coordinator = None;
    rig.map(json!([{"id": "a", "run": "echo > $HERE/ran"}])).call("run map.json").exits(4).says("cannot reach the lab");
    assert!(!rig.path("ran").exists());
}

#[test]
fn a_name_or_a_state_folder_that_is_in_use_is_refused() {
    let rig = Rig::lab(&["w"]);
    Process::start(rig.command("worker --state ../other --name w").env("FANWAVE_TICKET", &rig.worker_ticket))
        .wait()
        .exits(2)
        .says("another live worker");
    Process::start(&mut rig.worker_command(&[], "w", "")).wait().exits(2).says("another worker is using");
    rig.call("coordinator --state ../lab --listen 127.0.0.1:0").exits(2).says("another coordinator");
}
