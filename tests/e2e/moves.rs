//! Large files between machines, with slow links, firewalls and losses.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::*;
use crate::switch::Switch;

const MB: u64 = 1_000_000;

/// Writes a source that cannot be compressed, and returns what `cksum` prints for it.
fn source(rig: &Rig, name: &str, megabytes: u64) -> String {
    rig.sh(&format!("head -c {} /dev/urandom > {name}; cksum < {name}", megabytes * MB))
}

/// A command that makes other bytes each time. It notes their sum in a file of the user's.
fn make(name: &str, megabytes: u64) -> String {
    format!("head -c {} /dev/urandom > {name}; cksum < {name} | tee -a $HERE/{name}.made", megabytes * MB)
}

fn sum_of(name: &str) -> String {
    format!("cksum < {name}")
}

fn broadcast(workers: usize) -> Vec<Value> {
    many(
        workers,
        |n| json!({"id": format!("r{n}"), "inputs": ["model"], "machine": format!("w{}", n + 1), "run": sum_of("model")}),
    )
}

/// Each worker makes a file that the next one reads.
fn handover(workers: usize, megabytes: u64) -> Vec<Value> {
    let pair = |n: usize| {
        let (data, on) = (format!("d{n}"), |n: usize| format!("w{}", n % workers + 1));
        [
            json!({"id": format!("m{n}"), "machine": on(n), "outputs": [data], "run": make(&data, megabytes)}),
            json!({"id": format!("r{n}"), "machine": on(n + 1), "inputs": [data], "run": sum_of(&data)}),
        ]
    };
    (0..workers).flat_map(pair).collect()
}

/// Each worker makes one file from another, and then sums the second.
fn scratch(workers: usize, megabytes: u64) -> Vec<Value> {
    let steps = |n: usize| {
        let (first, data, on) = (format!("f{n}"), format!("d{n}"), format!("w{}", n + 1));
        [
            json!({"id": format!("s{n}"), "machine": on, "outputs": [first], "run": make(&first, megabytes)}),
            json!({"id": format!("m{n}"), "machine": on, "inputs": [first], "outputs": [data], "run": format!("sleep 0.5; tac {first} > {data}; cksum < {data} >> $HERE/{data}.made")}),
            json!({"id": format!("r{n}"), "machine": on, "inputs": [data], "run": format!("sleep 0.5; {}", sum_of(&data))}),
        ]
    };
    (0..workers).flat_map(steps).collect()
}

/// Every worker reads the folder `tree`.
fn folder(workers: usize) -> Vec<Value> {
    many(
        workers,
        |n| json!({"id": format!("r{n}"), "inputs": ["tree"], "machine": format!("w{}", n + 1), "run": "cat tree/* | cksum"}),
    )
}

/// Each worker makes a part for each of the others. The maker of a reader's parts notes each one's sum.
fn all_to_all(workers: usize, megabytes: u64) -> Vec<Value> {
    let pair = |n: usize| {
        let others = || (0..workers).filter(move |&other| other != n);
        let made: Vec<String> = others().map(|to| format!("p{n}-{to}")).collect();
        let read: Vec<String> = others().map(|from| format!("p{from}-{n}")).collect();
        let script = |parts: &[String], step: &dyn Fn(&str) -> String| {
            parts.iter().map(|part| step(part)).collect::<Vec<_>>().join("; ")
        };
        let on = format!("w{}", n + 1);
        [
            json!({"id": format!("m{n}"), "machine": on, "outputs": made, "run": script(&made, &|part| make(part, megabytes))}),
            json!({"id": format!("r{n}"), "machine": on, "inputs": read, "run": script(&read, &sum_of)}),
        ]
    };
    (0..workers).flat_map(pair).collect()
}

/// Each worker takes a third of the model after another, so the next is fetched while a task runs.
fn feed(workers: usize) -> Vec<Value> {
    let task = |n: usize| {
        let (part, on) = (format!("part-a{}", ["a", "b", "c"][n % 3]), format!("w{}", n / 3 + 1));
        json!({"id": format!("r{n}"), "machine": on, "inputs": [part], "run": format!("sleep 0.4; {}", sum_of(&part))})
    };
    many(3 * workers, task)
}

/// Each reader has summed the bytes of its file's last making.
fn assert_exact(rig: &Rig, workers: usize) {
    for n in 0..workers {
        assert_eq!(
            rig.read(&format!("out/r{n}")).lines().next(),
            rig.read(&format!("d{n}.made")).lines().last(),
            "r{n}"
        );
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_source_leaves_the_coordinator_once_and_status_says_where_it_came_from() {
    let (switch, rig) = Switch::lab(4);
    let sum = source(&rig, "model", 20);
    let report = rig.map(broadcast(4)).run("", 0);
    assert!((0..4).all(|n| rig.read(&format!("out/r{n}")) == sum));
    assert!(switch.bytes(0, "tx") < 30 * MB, "{}", switch.bytes(0, "tx"));
    assert_eq!(
        report["moved"]["from_workers"].as_u64().unwrap() + report["moved"]["from_coordinator"].as_u64().unwrap(),
        80 * MB
    );
    rig.call("status last").says("from the coordinator, at ").says(" from w").says("between workers");
    rig.call("why last r0").says("Inputs moved").says(" MiB from ");
    // A worker may change to a better source half way.
    let moves = report["units"]["r0"]["moves"].as_array().unwrap();
    assert_eq!(moves.iter().map(|part| part["bytes"].as_u64().unwrap()).sum::<u64>(), 20 * MB);
}

/// `FANWAVE_LOSSES=60` runs more rounds.
#[test]
#[ignore = "needs root and iproute2"]
fn destroying_a_worker_at_any_moment_loses_nothing_and_repeats_no_completed_unit() {
    let rounds = std::env::var("FANWAVE_LOSSES").map_or(12, |rounds| rounds.parse().unwrap());
    for round in 0..rounds {
        let mut random = fastrand::Rng::with_seed(round);
        let (switch, mut rig) = Switch::lab(3);
        let model = source(&rig, "model", 15);
        rig.sh("mkdir tree; split -b 5000 -a 4 model tree/; split -n 3 model part-");
        let workloads = [broadcast(3), handover(3, 10), scratch(3, 5), folder(3), all_to_all(3, 4), feed(3)];
        let mut units = workloads[round as usize % 6].clone();
        // Each says when it runs.
        units.iter_mut().for_each(|unit| {
            unit["run"] = format!("echo >> $HERE/$FANWAVE_UNIT.ran; {}", unit["run"].as_str().unwrap()).into()
        });
        let mut run = rig.map(units).start("run map.json --out out");
        let victim = random.usize(1..=3);
        until("the run has begun", || run.has_ended() || rig.status()["state"].is_string());
        assert!(rig.status()["state"].is_string(), "round {round}: {}", run.printed("err"));
        if round % 12 < 6 {
            std::thread::sleep(Duration::from_millis(random.u64(..1500)));
        } else {
            let is_done = |unit: &Value| unit["state"] == "completed" && unit["worker"] == format!("w{victim}");
            until("it has completed a unit", || rig.status()["units"].as_object().unwrap().values().any(is_done));
        }
        let units = rig.status()["units"].as_object().unwrap().clone();
        switch.destroy(&mut rig, victim);
        switch.start_worker(&mut rig, victim);
        run.wait().exits(0);
        for (id, _) in units.iter().filter(|(_, unit)| unit["state"] == "completed") {
            assert_eq!(rig.read(&format!("{id}.ran")), "\n", "round {round}: {id} ran again");
        }
        let last_made =
            |from: usize, to: usize| rig.read(&format!("p{from}-{to}.made")).lines().last().unwrap().to_owned() + "\n";
        let expected: Vec<String> = match round % 6 {
            0 | 3 => vec![model; 3],
            4 => (0..3).map(|to| (0..3).filter(|&from| from != to).map(|from| last_made(from, to)).collect()).collect(),
            5 => (0..9).map(|n| rig.sh(&sum_of(&format!("part-a{}", ["a", "b", "c"][n % 3])))).collect(),
            _ => {
                assert_exact(&rig, 3);
                continue;
            }
        };
        for (n, sum) in expected.iter().enumerate() {
            assert_eq!(rig.read(&format!("out/r{n}")), *sum, "round {round}: r{n}");
        }
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn an_irreversible_unit_starts_only_on_an_output_that_outlives_its_maker() {
    let (switch, mut rig) = Switch::lab(2);
    rig.map(json!([
        {"id": "make", "machine": "w1", "outputs": ["data"], "run": make("data", 20)},
        {"id": "ship", "machine": "w1", "inputs": ["data"], "irreversible": true, "run": "cksum < data > $HERE/shipped"},
        {"id": "later", "machine": "w2", "inputs": ["data", "ship"], "run": "cksum < data"},
    ]));
    let run = rig.start("run map.json --out out --approve ship");
    until("it has been produced", || rig.status()["units"]["make"]["phase"] == "securing");
    rig.call("why last make").says("waits for a safe copy");
    assert_eq!(rig.read("shipped"), "");
    rig.await_unit("ship", "completed");
    switch.destroy(&mut rig, 1);
    run.wait().exits(0);
    assert_eq!([rig.read("data.made"), rig.read("out/later")], [rig.read("shipped"), rig.read("shipped")]);
}

#[test]
#[ignore = "needs root and iproute2"]
fn outputs_can_be_fetched_and_reused_while_they_are_uploaded_and_after_the_coordinator_is_killed() {
    let (_switch, mut rig) = Switch::lab(4);
    rig.map(handover(4, 15)).run("", 0);
    let kept = |rig: &Rig| (1..=4).map(|n| rig.worker(&format!("w{n}"))["kept_bytes"].as_u64().unwrap()).sum::<u64>();
    assert!(kept(&rig) > 0, "the run has waited for its uploads");
    rig.start_coordinator();
    let retried = rig.call("retry last --json --out again").exits(0).json();
    assert!(retried["units"].as_object().unwrap().values().all(|unit| unit["reused"] == true));
    for n in 0..4 {
        rig.call(&format!("fetch last d{n} --out fetched")).exits(0);
        assert_eq!(rig.sh(&sum_of(&format!("fetched/d{n}"))), rig.read(&format!("d{n}.made")));
    }
    until("nothing is pinned", || kept(&rig) == 0);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn with_peers_behind_firewalls_the_coordinator_relays_and_each_blob_is_not_waited_for() {
    for hooks in [&["input"][..], &["output"], &["input", "output"]] {
        let (switch, rig) = Switch::lab(2);
        (1..=2).for_each(|n| hooks.iter().for_each(|hook| switch.block_peers(n, hook)));
        // Thirty units in a chain, each on the other worker than the one before.
        let step = |n: usize| {
            let run = if n == 0 { make("d0", 1) } else { format!("{{ cat d{}; echo; }} > d{n}", n - 1) };
            let inputs: Vec<_> = n.checked_sub(1).map(|before| format!("d{before}")).into_iter().collect();
            json!({"id": format!("u{n}"), "machine": format!("w{}", n % 2 + 1), "inputs": inputs, "outputs": [format!("d{n}")], "run": run})
        };
        let report = rig.map(many(30, step)).run("", 0);
        assert_eq!(rig.sh(&format!("head -c {MB} out/d29 | cksum")), rig.read("d0.made"));
        assert_eq!(report["moved"]["from_workers"], 0);
        let tries: usize =
            rig.workers.values().map(|worker| worker.printed("err").matches("passed over").count()).sum();
        assert!((1..=2).contains(&tries), "{tries} tries");
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_relay_that_stalls_is_left_for_another_source() {
    let (switch, mut rig) = Switch::lab(3);
    rig.open_lab("--listen 192.0.2.1:7420 --lease 60s");
    let sum = source(&rig, "model", 40);
    let run = rig.map(broadcast(3)).start("run map.json --out out");
    until("all are fetching", || (1..=3).all(|n| switch.bytes(n, "rx") > 5 * MB));
    let moves = rig.status()["moved"]["under_way"].clone();
    let relay = moves.as_array().unwrap().iter().find_map(|moved| moved["from"].as_str()).unwrap();
    rig.workers[relay].signal(Signal::STOP);
    until("the others have completed", || rig.status()["counts"]["completed"] == 2);
    rig.workers[relay].signal(Signal::CONT);
    run.wait().exits(0);
    assert!((0..3).all(|n| rig.read(&format!("out/r{n}")) == sum));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_transfer_that_is_cut_at_nine_tenths_sends_only_the_rest() {
    const SIZE: u64 = 40 * MB;
    let (switch, mut rig) = Switch::lab(1);
    let sum = source(&rig, "model", SIZE / MB);
    rig.map(json!([{"id": "copy", "inputs": ["model"], "outputs": ["copy"], "run": "cp model copy; echo >> copy"}]));
    let run = rig.start("run map.json --out out");
    let has_nine_tenths = |direction| until("most has gone", || switch.bytes(1, direction) > SIZE * 9 / 10);
    has_nine_tenths("rx");
    rig.workers.remove("w1");
    switch.start_worker(&mut rig, 1);
    has_nine_tenths("tx");
    rig.start_coordinator();
    run.wait().exits(0);
    assert_eq!(rig.sh(&format!("head -c {SIZE} out/copy | cksum")), sum);
    let moved = ["rx", "tx"].map(|direction| switch.bytes(1, direction));
    assert!(moved.iter().all(|&bytes| bytes < SIZE * 5 / 4), "{moved:?}");
}

#[test]
#[ignore = "needs root and iproute2"]
fn the_next_tasks_input_arrives_while_one_runs() {
    let (switch, rig) = Switch::lab(1);
    rig.sh("mkdir in");
    (0..3).for_each(|n| drop(source(&rig, &format!("in/{n}"), 5)));
    let run = rig
        .map(json!([{"id": "each", "items": {"glob": "in/*"}, "run": "$HOLD; cksum < {item}"}]))
        .start("run map.json --out out");
    until("two inputs have come", || switch.bytes(1, "rx") > 10 * MB);
    assert_eq!(rig.status()["items"]["completed"], 0);
    rig.release();
    run.wait().exits(0);
    assert_eq!(rig.read("out/each"), rig.sh("for file in in/*; do cksum < $file; done"));
    assert!(switch.bytes(1, "rx") < 18 * MB);
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_worker_that_is_stopped_or_drained_hands_over_what_only_it_has() {
    let (switch, mut rig) = Switch::lab(2);
    rig.map(scratch(2, 20)).run("", 0);
    rig.call("drain w2 --wait").exits(0);
    assert_eq!(rig.worker("w2")["state"], "drained");
    let stopped = rig.workers.remove("w1").unwrap();
    stopped.signal(Signal::TERM);
    stopped.wait().exits(0).says("handing over");
    until("it is drained", || rig.worker("w2")["state"] == "drained");
    (1..=2).for_each(|n| switch.destroy(&mut rig, n));
    for name in ["f0", "d0", "f1", "d1"] {
        rig.call(&format!("fetch last {name} --out fetched")).exits(0);
        assert_eq!(rig.sh(&sum_of(&format!("fetched/{name}"))), rig.read(&format!("{name}.made")));
    }
}
