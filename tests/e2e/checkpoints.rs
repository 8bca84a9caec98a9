//! Checkpoints, and what a task reports while it runs.

use serde_json::{Value, json};

use crate::rig::*;

/// Counts its starts in a large file of its checkpoint, and then does `rest`.
fn trainer(rest: &str) -> Value {
    let run = format!(
        "[ -e ckpt/model ] || head -c 3000000 /dev/urandom > ckpt/model; echo $FANWAVE_WORKER >> ckpt/starts; cat ckpt/starts > $HERE/seen; {rest}"
    );
    json!({"id": "train", "checkpoint": "ckpt", "run": run})
}

fn with_retries(mut unit: Value, retries: u32) -> Value {
    unit["retries"] = retries.into();
    json!([unit])
}

fn archives(rig: &Rig) -> usize {
    files(&rig.state("lab/blobs")).iter().filter(|file| file.metadata().unwrap().len() > 3_000_000).count()
}

#[test]
fn a_drained_task_goes_on_from_its_checkpoint_on_another_worker() {
    let rig = Rig::lab(&["a --cpu 1", "b --cpu 2"]);
    let run =
        rig.map(json!([trainer("[ $FANWAVE_WORKER = b ] || $HOLD; cat ckpt/starts")])).start("run map.json --out out");
    rig.await_file("seen");
    rig.call("drain a --now").exits(0);
    run.wait().exits(0);
    assert_eq!(rig.read("out/train"), "a\nb\n");
}

#[test]
fn failures_and_retries_keep_it_and_only_the_latest_stays_in_the_store() {
    let rig = Rig::lab(&["a"]);
    let failed = rig.map(with_retries(trainer("test -e $HERE/mended"), 2)).run("", 1);
    assert_eq!((rig.read("seen").as_str(), archives(&rig)), ("a\na\na\n", 1));

    rig.write("mended", "");
    rig.call(&format!("retry {}", failed["run"].as_str().unwrap())).exits(0);
    assert_eq!(rig.read("seen").lines().count(), 4);
    rig.call("retry last --redo train").exits(0);
    assert_eq!(rig.read("seen"), "a\n");
}

#[test]
fn a_task_that_is_killed_in_the_middle_of_a_file_leaves_the_last_whole_checkpoint() {
    let rig = Rig::new();
    let tear = "exec 4> ckpt/model; head -c 9000 /dev/zero >&4";
    let rest = format!(
        "case $FANWAVE_ATTEMPT in 1) exit 1;; 2) {tear}; kill -9 $$;; 3) {tear}; sleep 100;; esac; wc -c < ckpt/model"
    );
    let mut unit = trainer(&rest);
    unit["timeout_minutes"] = json!(0.05);
    rig.map(with_retries(unit, 3)).call("run map.json --out out").exits(0).says("last whole one stands");
    assert_eq!((rig.read("out/train").trim(), rig.read("seen").lines().count()), ("3000000", 2));
}

#[test]
fn a_save_that_outlasts_the_grace_period_leaves_the_last_whole_checkpoint() {
    let rig = Rig::new();
    let slow_save = "trap 'while :; do head -c 9000 /dev/zero > ckpt/model; sleep 0.2; done' TERM; sleep 100 & wait";
    let mut unit = trainer(&format!("case $FANWAVE_ATTEMPT in 1) exit 1;; 2) {slow_save};; esac; wc -c < ckpt/model"));
    unit["timeout_minutes"] = json!(0.05);
    rig.map(with_retries(unit, 2)).run("", 0);
    assert_eq!(rig.read("out/train").trim(), "3000000");
}

#[test]
#[ignore = "waits a minute"]
fn a_checkpoint_outlives_a_worker_that_is_killed() {
    let mut rig = Rig::lab(&["a"]);
    let run =
        rig.map(json!([trainer("[ $FANWAVE_ATTEMPT = 2 ] || $HOLD; cat ckpt/starts")])).start("run map.json --out out");
    until("it is saved", || archives(&rig) == 1 && any_file_holds(&rig.state("lab"), "checkpointed"));
    rig.restart_worker("a");
    run.wait().exits(0);
    assert_eq!(rig.read("out/train"), "a\na\n");
}

#[test]
fn progress_feeds_the_time_left_and_metrics_sort_the_items() {
    let rig = Rig::new();
    let report =
        r#"printf '{"progress": 0.001, "loss": 9}\nnot json\n{"loss": %s}\n' {item} >> $FANWAVE_REPORT; $HOLD"#;
    let run = rig.map(json!([{"id": "u", "items": ["2", "NaN", "0.5"], "run": report}])).start("run map.json --cpu 3");
    let losses = || {
        let listed: Value = serde_json::from_str(&rig.call("items last u --json --sort loss").out).unwrap_or_default();
        listed["items"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|item| item["metrics"]["loss"].as_f64())
            .collect::<Vec<_>>()
    };
    until("the metrics show", || losses() == [Some(0.5), Some(2.0), None]);
    until("the time left follows", || rig.status()["eta_seconds"].as_f64() > Some(20.0));
    rig.release();
    run.wait().exits(0);
    assert_eq!(losses(), [Some(0.5), Some(2.0), None]);
    rig.call("items last u --sort los").exits(2).says("the metrics are loss");
}
