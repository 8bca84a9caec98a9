//! Units that take their items as another unit makes them.

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::rig::*;
use crate::warm::server;

fn from(glob: &str) -> Value {
    json!({"glob": glob, "stream": true})
}

fn completed(rig: &Rig, unit: &str) -> u64 {
    rig.status()["units"][unit]["items"]["completed"].as_u64().unwrap_or(0)
}

#[test]
fn items_pass_on_as_they_are_made_and_are_joined_by_name() {
    let rig = Rig::new();
    let make = "[ {item} = b ] || until [ -e $HERE/seen ]; do sleep 0.05; done; echo {item} > raw/{item}.txt; echo side > raw/{item}.meta";
    rig.map(json!([
        {"id": "make", "items": ["a", "b", "none"], "outputs": ["raw"], "run": make.replace("{item}.txt", "{item}.$([ {item} = none ] || echo txt)")},
        {"id": "read", "items": from("raw/*.txt"), "run": "touch $HERE/seen; ls raw | xargs; cat {item}"},
    ]));
    let forecast = rig.call("forecast map.json --json --cpu 4").exits(0).json();
    assert_eq!(forecast["units"]["read"]["items"]["completed"], 3);
    rig.run("--cpu 4", 0);
    assert_eq!(rig.read("out/read"), "a.meta a.txt\na\nb.meta b.txt\nb\n");
    let items = rig.call("items last read --json").exits(0).json();
    assert_eq!(
        (&items["items"][0]["item"], &items["items"][0]["result"]),
        (&json!("raw/b.txt"), &json!("b.meta b.txt\nb\n"))
    );
}

#[test]
fn a_failed_source_leaves_what_streamed_for_the_retry() {
    let rig = Rig::new();
    rig.map(json!([
        {"id": "make", "items": {"range": [1, 6]}, "outputs": ["raw"], "run": "[ {item} != 4 -o -e $HERE/mended ] && echo {item} > raw/{item}"},
        {"id": "read", "items": from("raw/*"), "outputs": ["done"], "run": "echo >> $HERE/ran; cp {item} done"},
    ]));
    assert_eq!(rig.run("", 1)["units"]["read"]["state"], "blocked");
    rig.call("fetch last --partial --out look").exits(0);
    assert_eq!(files(&rig.path("look/done")).len(), 5);
    rig.write("mended", "");
    rig.call("retry last").exits(0);
    assert_eq!((files(&rig.path("out/done")).len(), rig.read("ran").len()), (6, 6));
}

#[test]
fn what_cannot_stream_is_refused_and_a_glob_that_matches_nothing_fails() {
    let rig = Rig::new();
    let make = json!({"id": "make", "items": ["a"], "outputs": ["raw", "more"], "run": "echo > raw/a"});
    rig.map(json!([make, {"id": "read", "items": from("raw/*"), "run": "true", "irreversible": true}]));
    rig.call("plan map.json").exits(2).says("cannot stream");
    rig.map(json!([make, {"id": "read", "items": from("raw/*"), "inputs": ["more"], "run": "true"}]));
    rig.call("plan map.json").exits(2).says("whole only at the end");
    rig.map(json!([make, {"id": "read", "items": from("raw/*.png"), "run": "true"}]));
    rig.call("run map.json").exits(1).says("matches nothing");
}

#[test]
fn a_fast_source_waits_for_its_slow_reader() {
    let rig = Rig::lab(&["a --cpu 3 --gpu card:8"]);
    let run = rig
        .map(json!([
            {"id": "make", "items": {"range": [1, 1500]}, "outputs": ["raw"], "run": "echo > raw/{item}"},
            {"id": "read", "items": from("raw/*"), "run": "$HOLD; echo {item}", "needs": {"gpu": true}},
        ]))
        .start("run map.json --out out");
    until("the source pauses", || {
        rig.status()["units"]["make"]["waiting_for"].as_str().is_some_and(|why| why.contains("catch up"))
    });
    assert!((512..700).contains(&completed(&rig, "make")));
    rig.release();
    run.wait().exits(0);
    assert_eq!(rig.read("out/read").lines().count(), 1500);
}

/// Three stages, each of which passes on its files.
fn pipeline(rig: &Rig, count: usize, batch: usize) -> &Rig {
    (0..count).for_each(|n| rig.write(&format!("in/{:05}", n + 1), format!("{n}\n")));
    let stage = |id: &str, items: Value, output: &str| json!({"id": id, "items": items, "outputs": [output], "run": server(output), "warm": true, "cache": true, "retries": 2});
    let mut second = stage("second", from("one/*"), "two");
    second["batch"] = batch.into();
    rig.map(json!([stage("first", json!({"glob": "in/*"}), "one"), second, stage("third", from("two/*"), "three")]))
}

#[test]
fn one_new_picture_runs_one_task_in_each_stage() {
    for batch in [1, 8] {
        let rig = Rig::new();
        pipeline(&rig, 700, batch).run("--cpu 4", 0);
        rig.write("in/00000", "new\n");
        let report = rig.run("--cpu 4", 0);
        assert_eq!(
            ["first", "second", "third"].map(|unit| &report["units"][unit]["attempts"]),
            [1, 1, 1],
            "in batches of {batch}"
        );
        rig.sh("diff -r in out/three");
    }
}

#[test]
fn every_item_arrives_once_whatever_is_killed_in_the_middle() {
    let mut rig = Rig::lab_with(&format!("--listen 127.0.0.1:{} --lease 3s", free_port()), &["a", "b"]);
    pipeline(&rig, 1500, 4).call("run map.json --detach").exits(0);
    let reach = |rig: &Rig, count| until("more items are through", || completed(rig, "third") >= count);
    reach(&rig, 50);
    let process = rig.read("starts").lines().find(|pid| is_alive(pid)).unwrap().parse().unwrap();
    rustix::process::kill_process(Pid::from_raw(process).unwrap(), Signal::KILL).unwrap();
    reach(&rig, 250);
    rig.restart_worker("a");
    reach(&rig, 500);
    rig.start_coordinator();
    rig.call("watch last").exits(0);
    rig.call("fetch last third --out out").exits(0);
    rig.sh("diff -r in out/three");
    assert_eq!(rig.read("out/third"), (1..=1500).map(|n| format!("two/{n:05}\n")).collect::<String>());
}

#[test]
fn the_last_unit_is_told_of_the_failures_of_every_stage() {
    let rig = Rig::new();
    rig.map(json!([
        {"id": "make", "items": {"range": [1, 4]}, "outputs": ["raw"], "allow_failures": 1, "run": "[ {item} != 2 ] && touch raw/{item}"},
        {"id": "read", "items": from("raw/*"), "allow_failures": 1, "run": "[ {item} != raw/3 ]"},
        {"id": "last", "deps": ["read"], "run": "sort $FANWAVE_FAILED_ITEMS"},
    ]))
    .call("run map.json --out out");
    assert_eq!(rig.read("out/last"), "2\nraw/3\n");
    rig.sh("echo >> map.json");
    rig.call("retry last").says("map.json has been edited");
}
