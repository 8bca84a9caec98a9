//! What a worker reports always fits in a message, and what does not fit fails only its unit.

use std::fs;

use fanwave_blobs::{Artifact, Digest};
use fanwave_proto::v1::result::Outcome;
use fanwave_proto::{MESSAGE_BYTES, v1};
use prost::Message;
use serde_json::{Value, json};

use crate::rig::*;

const KEPT_OF_A_MESSAGE: usize = 3500;

/// The error of a unit whose output breaks its schema under a key of this length, which the error quotes.
fn error_quoting(rig: &Rig, key_bytes: usize) -> String {
    let run = format!(r#"{{ printf '{{"'; head -c {key_bytes} /dev/zero | tr '\0' k; printf '": 1}}'; }} > o.json"#);
    let schemas = json!({"o.json": {"additionalProperties": {"type": "string"}}});
    let report = rig.map(json!([{"id": "a", "outputs": ["o.json"], "run": run, "schemas": schemas}])).run("", 1);
    assert_eq!(report["units"]["a"]["failure"], "schema");
    report["units"]["a"]["error"].as_str().unwrap().to_owned()
}

#[test]
fn a_failure_keeps_its_whole_message_up_to_the_bound_and_its_ends_past_that() {
    let mut rig = Rig::lab(&["w"]);
    let longest_key = KEPT_OF_A_MESSAGE - (error_quoting(&rig, 1).len() - 1);
    assert!(error_quoting(&rig, longest_key).contains(&"k".repeat(longest_key)));
    for key_bytes in [longest_key + 1, MESSAGE_BYTES + 1] {
        let error = error_quoting(&rig, key_bytes);
        assert!(error.len() <= KEPT_OF_A_MESSAGE && error.contains("kkk […] kkk"), "{error}");
        assert!(error.starts_with("\"o.json\" breaks its schema") && error.ends_with("\"string\""), "{error}");
    }
    assert!(!rig.workers.get_mut("w").unwrap().has_ended());
}

/// Runs a unit whose result is saved while the coordinator is away, rewrites that as protocol 2 had
/// it in a claim of about this size, and starts the lab again. Returns how the unit ends.
fn claimed_from_an_old_ledger(claim_bytes: usize) -> Value {
    let mut rig = Rig::lab(&["w"]);
    rig.map(json!([{"id": "a", "run": "echo ran >> $HERE/runs; $HOLD; echo result"}]));
    rig.call("run map.json --detach").exits(0);
    rig.await_file("runs");
    rig.coordinator = None;
    rig.release();
    let saved = || {
        let path = fs::read_dir(rig.state("w/results")).ok()?.next()?.ok()?.path();
        let claim = v1::Claim::decode(&fs::read(&path).ok()?[..]).ok()?;
        claim.result.is_some().then_some((path, claim))
    };
    until("the worker has saved its result", || saved().is_some());
    let (path, mut claim) = saved().unwrap();
    rig.workers.remove("w");

    let padding = "x".repeat(claim_bytes - claim.encoded_len());
    let result = claim.result.as_mut().unwrap();
    let legacy_results = vec![Artifact::bytes(Digest::of(b"result\n")).into()];
    result.outcome = Some(Outcome::Completed(v1::Completed { legacy_results, ..Default::default() }));
    result.notes = vec![padding];
    fs::write(path, claim.encode_to_vec()).unwrap();

    rig.start_coordinator();
    rig.restart_worker("w");
    until("the run has ended", || ["completed", "failed"].iter().any(|state| rig.status()["state"] == *state));
    assert_eq!(rig.read("runs"), "ran\n");
    let unit = rig.status()["units"]["a"].clone();
    rig.map(json!([{"id": "next", "run": "true"}])).run("", 0);
    unit
}

#[test]
fn an_old_result_that_just_fits_in_a_message_is_claimed() {
    assert_eq!(claimed_from_an_old_ledger(MESSAGE_BYTES - 200)["state"], "completed");
}

#[test]
fn an_old_result_that_does_not_fit_fails_its_unit_and_the_worker_goes_on() {
    let unit = claimed_from_an_old_ledger(MESSAGE_BYTES + 1);
    assert_eq!(unit["state"], "failed");
    assert!(unit["error"].as_str().unwrap().contains("a message holds at most 16.0 MiB"), "{unit}");
}
