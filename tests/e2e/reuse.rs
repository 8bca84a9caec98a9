//! `retry`, `cache` and `gc`.

use serde_json::json;

use crate::rig::*;

const NOTE: &str = "echo $FANWAVE_UNIT$FANWAVE_ITEM >> $HERE/ran";

/// What has run since this was last asked.
fn ran(rig: &Rig) -> Vec<String> {
    let mut ran: Vec<String> = rig.read("ran").lines().map(Into::into).collect();
    rig.write("ran", "");
    ran.sort();
    ran
}

#[test]
fn a_retry_redoes_what_failed_what_changed_and_what_it_is_told_to() {
    for rig in [Rig::new(), Rig::lab(&["w"])] {
        let map = |last: &str| {
            json!([
                {"id": "a", "inputs": ["source"], "run": format!("{NOTE}; cat source")},
                {"id": "side", "outputs": ["extra"], "run": format!("{NOTE}; echo > extra")},
                {"id": "b", "deps": ["a"], "outputs": ["o"], "run": format!("{NOTE}; {last}")},
            ])
        };
        rig.write("source", "1");
        rig.map(map("false")).run("", 1);
        ran(&rig);
        rig.call("retry last").exits(1);
        assert_eq!(ran(&rig), ["b"]);
        rig.map(map("cp a o")).call("retry last --map map.json").exits(0).says("a reused");
        assert_eq!(ran(&rig), ["b"]);
        rig.write("source", "2");
        rig.call("retry last").exits(0);
        assert_eq!((ran(&rig), rig.read("out/o")), (vec!["a".into(), "b".into()], "2".into()));
        rig.call("retry last --redo side").exits(0);
        assert_eq!(ran(&rig), ["side"]);
        rig.write("out/o", "my edit");
        rig.call("retry last").exits(1).says("--overwrite");
    }
}

#[test]
fn a_retry_redoes_only_the_item_that_was_mended() {
    let rig = Rig::lab(&["w"]);
    (0..8).for_each(|n| rig.write(&format!("in/{n}"), if n == 5 { "bad\n" } else { "good\n" }));
    rig.map(json!([{"id": "u", "items": {"glob": "in/*"}, "batch": 4, "run": format!("{NOTE}; cat in/*; ! grep -q bad in/*")}])).run("", 1);
    ran(&rig);
    rig.write("in/5", "good\n");
    rig.call("retry last").exits(0);
    assert_eq!((ran(&rig), rig.call("fetch last u --out -").out), (vec!["uin/5".into()], "good\n".repeat(8)));
}

#[test]
fn other_runs_reuse_only_units_with_cache() {
    for rig in [Rig::new(), Rig::lab(&["w"])] {
        rig.map(
            json!([{"id": "cached", "cache": true, "inputs": ["source"], "run": NOTE}, {"id": "plain", "run": NOTE}]),
        );
        for (source, expected) in [("1", &["cached", "plain"][..]), ("1", &["plain"]), ("2", &["cached", "plain"])] {
            rig.write("source", source);
            rig.run("", 0);
            assert_eq!(ran(&rig), expected);
        }
    }
}

#[test]
fn gc_spares_what_nobody_has_fetched_and_a_dry_run_removes_nothing() {
    let rig = Rig::lab(&["w"]);
    let id = rig.map(json!([{"id": "a", "outputs": ["o"], "run": "seq 100000 > o"}])).call("run map.json --detach").out;
    until("it has ended", || rig.status()["state"] == "completed");
    assert_eq!(rig.call("gc --older-than 0s --json").exits(0).json()["spared_runs"], json!([id.trim()]));
    rig.call("fetch last").exits(0);
    assert_eq!(rig.call("gc --json").json()["removed_runs"], json!([]));
    rig.call("gc --older-than 0s --dry-run").says("Would remove 1 run");
    assert_eq!(files(&rig.state("lab/blobs")).len(), 1);
    rig.call("gc --older-than 0s").says("Removed 1 run");
    assert!(files(&rig.state("lab/blobs")).is_empty());
    rig.call(&format!("status {id}")).exits(2);
}

#[test]
fn gc_during_a_run_removes_nothing_that_it_or_its_retry_needs() {
    for (rig, blobs) in [(Rig::new(), "home/blobs"), (Rig::lab(&["w"]), "lab/blobs")] {
        rig.write("source", vec![b'x'; 100_000]);
        rig.map(json!([{"id": "old", "inputs": ["source"], "run": "seq 50000"}])).run("", 0);
        rig.map(json!([
            {"id": "make", "run": format!("{NOTE}; seq 100000")},
            {"id": "pause", "deps": ["make"], "run": "$HOLD"},
            {"id": "use", "inputs": ["source", "make", "pause"], "run": "test -e $HERE/mended && seq 100000 | cmp - make && cmp source $HERE/source"},
        ]));
        let run = rig.start("run map.json");
        rig.await_unit("pause", "in-progress");
        rig.call("gc --older-than 0s").exits(0).says("Removed 1 run");
        assert_eq!(files(&rig.state(blobs)).len(), 2);
        rig.release();
        run.wait().exits(1);
        rig.write("mended", "");
        rig.call("retry last").exits(0);
        assert_eq!(ran(&rig), ["make"]);
    }
}

#[test]
fn the_readers_of_an_in_place_writer_are_redone_with_it() {
    let rig = Rig::new();
    rig.map(json!([{"id": "writer", "paths": ["$HERE/site"], "run": NOTE}, {"id": "reader", "deps": ["writer"], "run": NOTE}])).run("", 0);
    for (flags, expected) in [("", 2), ("", 0), ("--redo writer", 2)] {
        rig.call(&format!("retry last {flags}")).exits(0);
        assert_eq!(ran(&rig).len(), expected);
    }
}
