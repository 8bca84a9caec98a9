//! Seeing and steering single items.

use serde_json::{Value, json};

use crate::rig::*;

fn frames(run: &str) -> Value {
    let run = format!("echo {{item}} >> $HERE/ran; {run}; echo {{item}} > png/{{item}}.png; echo made {{item}}");
    json!([{"id": "render", "items": {"range": "0001-0008"}, "outputs": ["png"], "run": run, "cache": true}])
}

fn take_ran(rig: &Rig) -> String {
    rig.sh("sort ran | xargs; rm ran")
}

fn states(rig: &Rig) -> Vec<String> {
    let listed: Value = serde_json::from_str(&rig.call("items last render --json").out).unwrap_or_default();
    listed["items"].as_array().into_iter().flatten().map(|item| item["state"].as_str().unwrap().into()).collect()
}

#[test]
fn one_bad_frame_hides_no_others() {
    let rig = Rig::new();
    rig.map(frames("[ {item} != 0003 ] || exit 1")).call("run map.json").exits(1).says("render[2] (0003): exit code 1");
    rig.call("fetch last png").exits(2).says("--partial");
    rig.call("fetch last render --partial --out look").exits(0);
    assert_eq!((files(&rig.path("look/png")).len(), rig.read("look/render.part-7").lines().count()), (7, 7));
    assert_eq!(rig.call("fetch last png/0004.png --out -").exits(0).out, "0004\n");
    rig.call("fetch last png/0003.png").exits(2).says("has no \"0003.png\"");
    rig.call("items last render").exits(0).says("exit code 1");
}

#[test]
fn a_limit_tries_a_few_and_a_retry_does_the_rest_or_redoes_some() {
    let rig = Rig::lab(&["a"]);
    rig.map(frames("true")).run("--limit 3", 0);
    assert_eq!((take_ran(&rig).trim(), files(&rig.path("out/png")).len()), ("0001 0002 0003", 3));
    rig.call("retry last").exits(0);
    assert_eq!(take_ran(&rig).trim(), "0004 0005 0006 0007 0008");
    rig.call("retry last --redo render --items 99").exits(2).says("no item \"99\"");
    rig.call("retry last --redo render --items 2-3,0008").exits(0);
    assert_eq!((take_ran(&rig).trim(), files(&rig.path("out/png")).len()), ("0002 0003 0008", 8));
    rig.call("retry last --limit 2").exits(0);
    assert_eq!(files(&rig.path("out/png")).len(), 8);
    rig.call("fetch last png/0002.png --out one").exits(0);
    assert_eq!(files(&rig.path("one")), [rig.path("one/png/0002.png")]);
}

#[test]
fn a_cancelled_item_stops_and_the_others_complete() {
    let rig = Rig::new();
    let run = rig.map(frames("$HOLD")).start("run map.json --out out --cpu 2");
    until("two run", || rig.read("ran").lines().count() == 2);
    rig.call("cancel last render[1]").exits(0);
    rig.call("cancel last render[7]").exits(0);
    until("it has stopped", || states(&rig)[1] == "cancelled");
    rig.call("cancel last render[1]").exits(2).says("already ended");
    rig.call("cancel last render").exits(2).says("render[7]");
    rig.release();
    run.wait().exits(0).says("goes on without render[7]");
    assert_eq!(files(&rig.path("out/png")).len(), 6);
    assert_eq!(states(&rig).iter().filter(|state| *state == "cancelled").count(), 2);
}

#[test]
fn a_cancelled_item_leaves_its_batch() {
    let rig = Rig::new();
    let script = "echo >> $HERE/ran; $HOLD; printf '%s ' \"$@\"";
    rig.map(
        json!([{"id": "render", "items": {"range": [0, 9]}, "batch": 5, "run": ["sh", "-c", script, "-", "{item}"]}]),
    );
    let run = rig.start("run map.json --out out --cpu 1");
    rig.await_file("ran");
    rig.call("cancel last render[3]").exits(0);
    rig.call("cancel last render[6]").exits(0);
    until("both are cancelled", || states(&rig).iter().filter(|state| *state == "cancelled").count() == 2);
    rig.release();
    run.wait().exits(0);
    assert_eq!(rig.read("out/render"), "0 1 2 4 5 7 8 9 ");
}
