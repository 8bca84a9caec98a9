//! Very large plans, and input past the stated limits.

use std::fmt::Write;

use serde_json::json;

use crate::rig::*;

/// Runs a command with at most this much address space.
fn capped(rig: &Rig, megabytes: u64, line: &str) -> Finished {
    let limit = format!("ulimit -v {}; exec \"$@\"", megabytes << 10);
    Process::start(&mut rig.command_under(&["sh", "-c", &limit, "-"], line)).wait()
}

#[test]
fn a_reversed_chain_of_a_million_checks_in_linear_memory() {
    let (rig, mut map) = (Rig::new(), String::from("{\"units\": ["));
    (1..1_000_000)
        .rev()
        .for_each(|n| write!(map, r#"{{"id":"u{n}","run":"x","deps":["u{}"],"paths":["/srv/log"]}},"#, n - 1).unwrap());
    rig.write("map.json", map + r#"{"id":"u0","run":"x"}]}"#);
    capped(&rig, 1200, "plan map.json").exits(0).says("1000000 units in 1000000 waves");
}

#[test]
fn a_50_mb_map_and_its_status_pass_with_default_settings() {
    let rig = Rig::lab(&["w"]);
    let mut units = many(100_000, |n| json!({"id": format!("{n:0>180}"), "deps": ["first"], "run": "x".repeat(300)}));
    units.push(json!({"id": "first", "run": "false"}));
    assert!(rig.map(units).path("map.json").metadata().unwrap().len() > 50_000_000);
    rig.call("run map.json").exits(1);
    assert_eq!(rig.status()["units"].as_object().unwrap().len(), 100_001);
}

#[test]
fn input_past_a_limit_is_refused_under_a_memory_cap() {
    let rig = Rig::new();
    let unit = |rest: &str| format!(r#"{{"units": [{{"id": "a", "run": "x", {rest}}}]}}"#);
    let nested = |depth| unit(&format!(r#""schemas": {{"o": {}{}}}"#, "[".repeat(depth), "]".repeat(depth)));
    let cases = [
        (format!("{{\"units\": [{}{{}}]}}", "{},".repeat(10_000_000)), "limit of 2000000"),
        (unit(r#""items": {"range": [0, 9223372036854775807]}"#), "limit of 10000000"),
        (unit(r#""item_count": 1e18"#), "limit of 10000000"),
        (unit(&format!(r#""env": {{"A": "{}"}}"#, "x".repeat(2 << 20))), "limit of 1048576"),
        (nested(100), "limit of 64"),
        (nested(5_000_000), "limit of 64"),
    ];
    for (map, complaint) in cases {
        rig.write("map.json", map);
        capped(&rig, 400, "plan map.json").exits(2).says(complaint);
    }
    std::fs::File::create(rig.path("map.json")).unwrap().set_len(100 << 30).unwrap();
    capped(&rig, 400, "plan map.json").exits(2).says("limit of 512.0 MiB");
}

#[test]
fn many_units_list_their_items_without_a_thread_each() {
    let rig = Rig::lab(&["w --cpu 2"]);
    let unit = |n| json!({"id": format!("u{n}"), "items": {"range": [n, n + 9999]}, "batch": 10_000, "run": "true"});
    let mut run = rig.map(many(100, unit)).start("run map.json --out out");
    let threads = format!("/proc/{}/task", rig.workers["w"].pid());
    let mut most_threads = 0;
    until("the run has ended", || {
        most_threads = most_threads.max(std::fs::read_dir(&threads).unwrap().count());
        run.has_ended()
    });
    run.wait().exits(0);
    assert!(most_threads < 25, "the worker had {most_threads} threads");
}

#[test]
fn an_output_that_is_nested_past_the_longest_path_fails_only_its_unit() {
    let rig = Rig::lab(&["w"]);
    let nest = |id: &str, hundreds: u32| {
        let run = format!(
            "mkdir {id}; cd {id}; h=$(printf 'd/%.0s' $(seq 100)); for n in $(seq {hundreds}); do mkdir -p $h; cd -P $h; done"
        );
        json!({"id": id, "outputs": [id], "run": run})
    };
    let report = rig.map(json!([nest("deep", 12), nest("endless", 22)])).run("", 1);
    assert_eq!(report["units"]["deep"]["state"], "completed");
    assert!(report["units"]["endless"]["error"].as_str().unwrap().contains("File name too long"), "{report}");
}
