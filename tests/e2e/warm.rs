//! Warm units: one process for many tasks.

use serde_json::{Value, json};

use crate::rig::*;

pub fn server(output: &str) -> String {
    format!("exec {ROOT}/tests/data/warm.sh $HERE {output}")
}

fn starts(rig: &Rig) -> usize {
    rig.read("starts").lines().count()
}

#[test]
fn one_process_serves_every_task_and_each_has_its_own_output() {
    let rig = Rig::new();
    rig.write("weights", "");
    let unit = json!({"id": "u", "items": {"range": [1, 300]}, "warm": true, "inputs": ["weights"], "run": server(""),
        "setup": "echo >> $HERE/setups", "cleanup": "test -e weights && echo >> $HERE/cleanups", "check": "test -e weights -a -s u"});
    rig.map(json!([unit])).run("--cpu 1", 0);
    assert_eq!(rig.read("out/u"), (1..=300).map(|n| format!("{n}\n")).collect::<String>());
    assert_eq!(
        (starts(&rig), ["setups", "cleanups", "left"].map(|name| rig.read(name)).concat()),
        (1, "\n\n\n".into())
    );
    // The process is given two tasks at once, and either may be the one that starts it.
    let first_two = ["logs last u[0]", "logs last u[1]"].map(|line| rig.call(line).out);
    assert!(first_two == ["loading\n1\n", "2\n"] || first_two == ["1\n", "loading\n2\n"], "{first_two:?}");
    assert_eq!(rig.call("logs last u[41]").out, "42\n");
}

#[test]
fn a_process_that_misbehaves_fails_only_the_task_in_hand() {
    let rig = Rig::new();
    let faults = [
        ("dies", "exit code 7"),
        ("hangs", "timed out"),
        ("babbles", "not JSON"),
        ("confuses", "for task 99"),
        ("refuses", "not this one"),
    ];
    let items: Vec<&str> = faults.iter().flat_map(|(item, _)| ["good", item]).chain(["good"]).collect();
    let unit = json!({"id": "u", "items": items, "warm": true, "run": server(""), "timeout_minutes": 0.05, "allow_failures": 5});
    rig.map(json!([unit])).call("run map.json --out out --cpu 1").exits(0).says("u[1] (dies)");
    assert_eq!((rig.read("out/u"), starts(&rig)), ("good\n".repeat(6), 5));
    let failed = rig.call("items last u --failed --json").exits(0).json();
    for ((item, cause), listed) in faults.into_iter().zip(failed["items"].as_array().unwrap()) {
        assert!(listed["item"] == item && listed["error"].as_str().unwrap().contains(cause), "{listed}");
    }
}

#[test]
fn loading_is_not_charged_to_the_first_task_and_a_failed_load_is_named() {
    let rig = Rig::new();
    let unit = |run: String| json!([{"id": "u", "items": ["a"], "warm": true, "run": run, "timeout_minutes": 0.03}]);
    rig.map(unit(format!("sleep 2.5; {}", server("")))).run("", 0);
    rig.map(unit("echo no weights >&2; exit 3".into()));
    rig.call("run map.json").exits(1).says("before it read its first task: exit code 3").says("no weights");
    rig.map(unit("serve {item}".into())).call("plan map.json").exits(2).says("no placeholders");
}

fn source(run: &str) -> Value {
    json!({"id": "make", "items": {"range": [1, 3]}, "outputs": ["raw"], "run": run})
}

#[test]
fn a_streamed_process_starts_before_its_first_item_exists() {
    let rig = Rig::lab(&["a --cpu 2 --gpu card:8"]);
    let model = json!({"id": "model", "items": {"glob": "raw/*", "stream": true}, "warm": true, "run": server(""), "needs": {"gpu": true}});
    rig.map(json!([source("until [ -s $HERE/starts ]; do sleep 0.05; done; echo > raw/{item}"), model])).run("", 0);
    assert_eq!((rig.read("out/model").as_str(), starts(&rig)), ("raw/1\nraw/2\nraw/3\n", 1));
}

#[test]
fn an_idle_process_leaves_before_another_unit_gets_its_gpu() {
    let rig = Rig::lab(&["a --cpu 4 --gpu card:8"]);
    let model = json!({"id": "model", "items": {"glob": "raw/*", "stream": true}, "warm": true, "run": server(""), "needs": {"gpu": true}});
    let run =
        rig.map(json!([source("[ {item} = 1 ] || $HOLD; echo > raw/{item}"), model])).start("run map.json --out out");
    until("the model has served one", || rig.status()["units"]["model"]["items"]["completed"] == 1);
    let other = json!({"units": [{"id": "u", "run": format!("test -e {}", rig.path("left").display()), "needs": {"gpu": true}}]});
    rig.write("other.json", other.to_string());
    rig.call("run other.json").exits(0);
    rig.release();
    run.wait().exits(0);
    assert_eq!(starts(&rig), 2);
}

#[test]
fn a_busy_process_gives_another_run_its_turn() {
    let rig = Rig::lab(&["a --cpu 1"]);
    rig.map(json!([{"id": "u", "items": {"range": [1, 5_000_000]}, "warm": true, "run": server("")}]));
    let long = rig.call("run map.json --detach").exits(0).out;
    rig.await_file("starts");
    rig.call("each --range 1-1 -- true").exits(0);
    rig.call(&format!("cancel {long}")).exits(0);
    until("the process has ended", || !rig.read("starts").lines().any(is_alive));
}
