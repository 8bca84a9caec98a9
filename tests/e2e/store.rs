//! Stores of other versions.

use std::path::{Path, PathBuf};

use crate::rig::*;

/// A lab whose store is a copy of the fixture.
fn lab_from(fixture: &Path) -> Rig {
    let mut rig = Rig::lab(&[]);
    rig.coordinator = None;
    files(&rig.state("lab"))
        .iter()
        .filter(|file| file.to_string_lossy().contains(".db"))
        .for_each(|file| std::fs::remove_file(file).unwrap());
    for file in files(fixture) {
        let copy = rig.state("lab").join(file.strip_prefix(fixture).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::copy(file, copy).unwrap();
    }
    rig.start_coordinator();
    rig
}

fn data() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data")
}

fn run_titled(rig: &Rig, title: &str) -> String {
    let runs = rig.call("status --json").exits(0).json();
    runs["runs"].as_array().unwrap().iter().find(|run| run["title"] == title).unwrap()["run"].as_str().unwrap().into()
}

/// Each fixture has a run of `ended.json` that failed, and one of `waiting.json` that awaits approval.
#[test]
fn every_stored_format_opens_whole() {
    let fixtures: Vec<_> = (1..)
        .map(|format| data().join(format!("store-format-{format}")))
        .take_while(|fixture| fixture.exists())
        .collect();
    for fixture in &fixtures {
        let mut rig = lab_from(fixture);
        let ended = run_titled(&rig, "ended.json");
        let waiting = run_titled(&rig, "waiting.json");
        rig.call(&format!("status {ended}")).says("| it broke").says("squares[2]").says("Blocked: after");
        rig.call(&format!("fetch {ended} --out out")).exits(0);
        assert_eq!([rig.read("out/squares/3"), rig.read("out/long.txt").lines().count().to_string()], ["9\n", "5000"]);
        rig.add_worker("w");
        assert_eq!(rig.call(&format!("retry {ended} --json")).exits(1).json()["units"]["long"]["reused"], true);
        rig.call(&format!("approve {waiting} ship")).exits(0);
        rig.call(&format!("watch {waiting}")).exits(0);
        assert_eq!(rig.call(&format!("logs {waiting} ship")).out, "built\n");
        for name in ["journal.db", "library.db"] {
            let format: u32 = rusqlite::Connection::open(rig.state("lab").join(name))
                .unwrap()
                .pragma_query_value(None, "user_version", |row| row.get(0))
                .unwrap();
            assert!(format as usize <= fixtures.len(), "format {format} needs a fixture");
        }
    }
    assert!(!fixtures.is_empty());
}

#[test]
fn a_stored_sub_plan_goes_on_and_a_completed_run_keeps_its_logs_and_outputs() {
    for fixture in ["store-format-1b", "store-format-3", "store-format-4"] {
        let mut rig = lab_from(&data().join(fixture));
        let completed = run_titled(&rig, "completed.json");
        let nested = run_titled(&rig, "nested.json");
        assert_eq!(rig.call(&format!("status {completed} --json")).json()["state"], "completed");
        rig.call(&format!("logs {completed} sum")).says("adding");
        rig.call(&format!("logs {completed} cubes[4]")).says("cubing");
        rig.call(&format!("fetch {completed} --out out")).exits(0);
        assert_eq!(rig.read("out/sum.txt"), "225\n");

        rig.start_coordinator();
        rig.add_worker("w");
        rig.call(&format!("approve {nested} parent.b")).exits(0);
        let report = rig.call(&format!("watch {nested} --json")).exits(0).json();
        assert_eq!(report["units"]["parent.a"]["attempts"], 2);
        rig.call(&format!("fetch {nested} --out out")).exits(0);
        assert_eq!(rig.read("out/both.txt"), "one\none\n");
        let retried = rig.call(&format!("retry {nested} --json --out again")).exits(0).json();
        assert_eq!(["parent.a", "parent.b"].map(|unit| retried["units"][unit]["reused"] == true), [true; 2]);
    }
}

#[test]
fn a_stored_hold_priority_pin_and_removal_still_stand() {
    let mut rig = lab_from(&data().join("store-format-4"));
    let held = rig.call("status --name paused --json").exits(0).json()["runs"][0].take();
    assert_eq!([&held["held"], &held["priority"], &held["pinned"]].map(ToString::to_string), ["true", "7", "true"]);
    let held = held["run"].as_str().unwrap();
    rig.call(&format!("status {held}")).says("prioritised (7) by operator");
    rig.add_worker("w");
    for order in [format!("release {held}"), format!("approve {held} ship"), format!("watch {held}")] {
        rig.call(&order).exits(0);
    }
}

#[test]
fn a_live_run_of_the_first_release_keeps_its_text_as_written() {
    let mut rig = lab_from(&data().join("store-format-1b"));
    let run = run_titled(&rig, "literal.json");
    rig.add_worker("w");
    rig.call(&format!("approve {run} gate")).exits(0);
    rig.call(&format!("watch {run}")).exits(0);
    rig.call(&format!("fetch {run} --out out")).exits(0);
    assert_eq!(rig.read("out/env.txt"), "~/pa$word {item}\n");
    assert_eq!(rig.read("out/shell/a"), "{item}\n");
    assert_eq!(rig.read("out/words/a{item:stem}"), "");
}

/// Later formats tie a cached result to the variables of the machine that made it.
#[test]
fn what_the_first_release_cached_is_still_found() {
    let mut rig = lab_from(&data().join("store-format-1b"));
    rig.add_worker("w");
    rig.write("completed.json", std::fs::read(data().join("completed.json")).unwrap());
    let report = rig.call("run completed.json --json --out out").exits(0).json();
    assert_eq!(["cubes", "sum"].map(|unit| report["units"][unit]["reused"] == true), [true; 2]);
    assert_eq!(rig.read("out/sum.txt"), "225\n");
}

#[test]
fn a_newer_store_is_refused_by_name() {
    let mut rig = Rig::lab(&[]);
    rig.coordinator = None;
    rusqlite::Connection::open(rig.state("lab/journal.db")).unwrap().pragma_update(None, "user_version", 99).unwrap();
    rig.call("coordinator --state ../lab --listen 127.0.0.1:0")
        .exits(2)
        .says("journal.db")
        .says("store format 99, from a newer fanwave");
}
