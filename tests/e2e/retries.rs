//! A run has one retry, however often that is asked for.

use std::collections::HashSet;

use serde_json::json;

use crate::rig::*;

fn embedded_and_in_a_lab() -> [Rig; 2] {
    [Rig::new(), Rig::lab(&["w"])]
}

#[test]
fn retries_that_are_asked_for_together_are_one_run() {
    for rig in embedded_and_in_a_lab() {
        let run = "echo >> $HERE/starts; test -e $HERE/mended && $HOLD";
        let first = rig.map(json!([{"id": "u", "run": run}])).run("", 1)["run"].as_str().unwrap().to_owned();
        rig.write("mended", "");
        let asking: Vec<Process> = (0..4).map(|_| rig.start(&format!("retry {first} --detach"))).collect();
        let retries: HashSet<String> = asking.into_iter().map(|ask| ask.wait().exits(0).out.trim().into()).collect();
        let [retry] = &Vec::from_iter(retries)[..] else { panic!("there are several retries") };
        rig.call(&format!("retry {first} --redo u")).exits(2).says(&format!("run {retry} has not ended"));
        rig.release();
        assert_eq!(rig.call(&format!("watch {retry} --json")).exits(0).json()["retry_of"], first);
        assert_eq!(rig.call(&format!("status {first} --json")).json()["retried_by"], *retry);
        assert_eq!(
            (rig.read("starts").len(), rig.call("status --json").json()["runs"].as_array().unwrap().len()),
            (2, 2)
        );
    }
}

#[test]
fn a_second_retry_goes_on_from_the_first_and_repeats_nothing_irreversible() {
    for rig in embedded_and_in_a_lab() {
        let units = json!([
            {"id": "build", "run": "test -e $HERE/built"},
            {"id": "ship", "deps": ["build"], "irreversible": true, "run": "echo >> $HERE/shipped"},
            {"id": "tell", "deps": ["ship"], "run": "test -e $HERE/told"},
        ]);
        let first = rig.map(units).run("", 1)["run"].as_str().unwrap().to_owned();
        let retry = format!("retry {first} --approve ship");
        rig.write("built", "");
        rig.call(&retry).exits(1);
        rig.write("told", "");
        rig.call(&retry).exits(0).says("has already been retried");
        assert_eq!(rig.read("shipped").len(), 1);

        let second = rig.call(&format!("status {first} --json")).json()["retried_by"].as_str().unwrap().to_owned();
        rig.call(&format!("rm {second}")).exits(0);
        rig.call(&retry).exits(2).says("ship is irreversible, and may have run");
        assert_eq!(rig.read("shipped").len(), 1);
        rig.call(&format!("{retry} --redo ship")).exits(0).says("which has been removed");
        assert_eq!(rig.read("shipped").len(), 2);
    }
}

#[test]
fn a_run_whose_retry_has_been_removed_can_be_retried_again() {
    for rig in embedded_and_in_a_lab() {
        let first = rig.map(json!([{"id": "u", "run": "false"}])).run("", 1)["run"].as_str().unwrap().to_owned();
        let retry = || rig.call(&format!("retry {first} --json")).exits(1).json();
        rig.call(&format!("rm {}", retry()["run"].as_str().unwrap())).exits(0);
        assert_eq!(retry()["retry_of"], first);
    }
}

#[test]
fn another_persons_map_is_not_taken_from_their_retry() {
    let rig = Rig::lab(&["w"]);
    let first = rig.map(json!([{"id": "u", "run": "false"}])).run("", 1)["run"].as_str().unwrap().to_owned();
    rig.map(json!([{"id": "u", "run": "echo >> $HERE/theirs; false"}]));
    let mut theirs = rig.command(&format!("retry {first} --map map.json"));
    Process::start(theirs.env("FANWAVE_HOME", rig.state("other")).env("FANWAVE_TICKET", rig.invite("client")))
        .wait()
        .exits(1);
    rig.call(&format!("retry {first}")).exits(2).says("gave that retry another map");
    assert_eq!(rig.read("theirs").len(), 1);
}
