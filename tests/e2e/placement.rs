//! Where units land on real workers, and what their owners can do about it.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::json;

use crate::rig::*;

const THREE_SIZES: &[&str] = &["large --cpu 8 --ram-gb 32", "small --cpu 1 --ram-gb 2", "medium --cpu 2 --ram-gb 8"];

#[test]
fn a_small_unit_takes_the_smallest_worker_spills_over_and_scales_up() {
    let rig = Rig::lab(THREE_SIZES);
    let mut units = many(4, |n| json!({"id": format!("u{n}"), "run": "true"}));
    units.push(json!({"id": "big", "run": "true", "deps": ["u0", "u1", "u2", "u3"], "needs": {"scale_up": true}}));
    let units = &rig.map(units).run("", 0)["units"];
    assert_eq!(
        ["u0", "u1", "u2", "u3", "big"].map(|id| units[id]["worker"].as_str().unwrap()),
        ["small", "medium", "medium", "large", "large"]
    );
    assert_eq!([&units["u0"]["runner_up"], &units["big"]["runner_up"]], ["medium", "medium"]);
    rig.call("why last u0").says("the smallest worker that had room");
}

#[test]
fn no_worker_is_ever_overbooked() {
    let rig = Rig::lab(THREE_SIZES);
    let run = "echo $FANWAVE_CPUS >> $HERE/$FANWAVE_WORKER; sleep 0.02; echo -$FANWAVE_CPUS >> $HERE/$FANWAVE_WORKER";
    rig.map(many(150, |n| json!({"id": format!("u{n}"), "run": run, "needs": {"cpu": 1 + n * n % 5}}))).run("", 0);
    for (worker, cpus) in [("small", 1), ("medium", 2), ("large", 8)] {
        let changes = rig.read(worker);
        let in_use = changes.lines().scan(0, |sum, change| {
            *sum += change.parse::<i32>().unwrap();
            Some(*sum)
        });
        assert!((1..=cpus).contains(&in_use.max().unwrap()), "{worker}");
    }
}

#[test]
fn what_can_never_fit_is_refused_or_on_request_waits_for_a_worker() {
    let mut rig = Rig::lab(&["cpu-only", "render --cpu 2 --gpu a:24"]);
    rig.map(json!([{"id": "train", "run": "true", "needs": {"gpus": 99}}]))
        .call("run map.json")
        .exits(2)
        .says("99 GPUs")
        .says("the closest, render, has 1 GPU");
    let run = rig
        .map(json!([{"id": "train", "run": "true", "needs": {"capabilities": ["cuda"]}}]))
        .start("run map.json --wait-for-workers");
    rig.await_unit("train", "pending");
    rig.call("why last train").says("never-fits").says("lacks the capability cuda");
    rig.add_worker("new --cpu 1 --capability cuda");
    run.wait().exits(0);
}

#[test]
fn an_embedded_run_caps_cpu_at_the_machines() {
    let rig = Rig::new();
    rig.map(json!([{"id": "a", "run": "test $FANWAVE_CPUS = 2", "needs": {"cpu": 64}}]))
        .call("run map.json --cpu 2")
        .exits(0)
        .says("capped at this machine's 2");
}

#[test]
fn four_units_at_once_see_four_different_devices() {
    let rig = Rig::lab(&["w --cpu 8 --gpu a:24 --gpu a:24 --gpu a:24 --gpu a:24"]);
    let run = "echo $CUDA_DEVICE_ORDER:$CUDA_VISIBLE_DEVICES >> $HERE/masks; until [ $(wc -l < $HERE/masks) = 4 ]; do sleep 0.05; done";
    rig.map(many(4, |n| json!({"id": format!("u{n}"), "type": "vision", "run": run}))).run("", 0);
    assert_eq!(
        rig.read("masks").lines().map(String::from).collect::<BTreeSet<_>>(),
        (0..4).map(|n| format!("PCI_BUS_ID:{n}")).collect()
    );
}

#[test]
fn the_list_of_workers_is_a_lab_for_forecast() {
    let rig = Rig::lab(THREE_SIZES);
    rig.write("lab.json", rig.call("workers --json").exits(0).out);
    rig.map(json!([{"id": "a", "run": "true", "needs": {"ram_gb": 4, "minutes": 1}}]));
    assert_eq!(rig.call("forecast map.json --lab lab.json --json").json()["units"]["a"]["worker"], "medium");
}

#[test]
fn capacity_is_measured_within_the_affinity_mask() {
    let mut rig = Rig::lab(&[]);
    let cpu = (0..1024).find(|&cpu| rustix::thread::sched_getaffinity(None).unwrap().is_set(cpu)).unwrap().to_string();
    rig.join("w", &mut rig.worker_command(&["taskset", "-c", &cpu], "w", ""));
    let worker = rig.worker("w");
    assert!(
        worker["cpu"].as_f64() <= Some(1.0)
            && worker["ram_gb"].as_f64() > Some(0.0)
            && worker["free"]["disk_gb"].as_f64() < worker["disk_gb"].as_f64()
    );
    let _owner =
        Process::start(std::process::Command::new("taskset").args(["-c", &cpu, "sh", "-c", "while :; do :; done"]));
    until("the owner's load shows", || rig.worker("w")["free"]["cpu"] == 0.0);
    rig.map(json!([{"id": "a", "run": "true", "needs": {"cpu": worker["cpu"]}}])).run("", 0);
}

#[test]
fn a_drain_or_sigterm_moves_work_and_resume_brings_the_worker_back() {
    let mut rig = Rig::lab(&["first --cpu 1", "second --cpu 2"]);
    let run = rig.map(json!([{"id": "a", "run": "echo $FANWAVE_WORKER >> $HERE/visits; $HOLD"}])).start("run map.json");
    rig.await_file("visits");
    rig.call("drain first").exits(0).says("draining");
    rig.call("drain first --now").exits(0);
    until("it has moved", || rig.read("visits") == "first\nsecond\n");
    rig.call("resume first").exits(0);
    let second = rig.workers.remove("second").unwrap();
    second.signal(Signal::TERM);
    second.wait().exits(0);
    assert_eq!(rig.worker("second")["state"], "offline");
    rig.release();
    run.wait().exits(0);
    assert_eq!(rig.read("visits"), "first\nsecond\nfirst\n");
}

#[test]
fn a_worker_takes_nothing_outside_its_hours() {
    let mut rig = Rig::lab(&["always --cpu 2"]);
    let hour = (std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600 + 6) % 24;
    rig.join(
        "nights",
        rig.worker_command(&[], "nights", &format!("--cpu 1 --hours {hour}-{}", hour + 1)).env("TZ", "UTC"),
    );
    assert_eq!(rig.map(json!([{"id": "a", "run": "true"}])).run("", 0)["units"]["a"]["worker"], "always");
    assert_eq!(rig.worker("nights")["reason"], "it is outside its hours");
}

#[test]
fn a_worker_that_fails_everything_is_set_aside_and_does_not_eat_the_queue() {
    let rig = Rig::lab(&["broken --cpu 1", "sound --cpu 2"]);
    let report = rig
        .map(many(100, |n| json!({"id": format!("u{n}"), "run": "test $FANWAVE_WORKER = sound && sleep 0.02"})))
        .run("", 1);
    assert_eq!(report["counts"]["failed"], 5);
    rig.call("workers")
        .says("set-aside")
        .says("5 units in a row failed at once, and the same succeeds on sound; the last: exit code 1");
}

#[test]
fn a_higher_priority_goes_first() {
    let rig = Rig::lab(&["w --cpu 1"]);
    rig.map(json!([{"id": "a", "run": "$HOLD"}])).call("run map.json --detach").exits(0);
    for (name, priority) in [("low", -1), ("usual", 0), ("high", 5)] {
        rig.map(json!([{"id": "a", "run": format!("echo {name} >> $HERE/order")}]))
            .call(&format!("run map.json --detach --priority {priority}"))
            .exits(0);
    }
    rig.call("why last a").says("busy");
    rig.release();
    until("all have run", || rig.read("order").lines().count() == 3);
    assert_eq!(rig.read("order"), "high\nusual\nlow\n");
}
