//! Writers in worktrees, and the merge of their changes.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::rig::*;

/// The user's folder as a repository with six files.
pub fn with_repository(rig: Rig) -> Rig {
    (0..6).for_each(|n| rig.write(&format!("src/{n}.txt"), "old\n"));
    rig.write(".gitignore", "/*\n!/src\n!/.gitignore\n*.o\n");
    rig.sh("git init -q; git add .; git commit -qm Start");
    rig
}

fn writer(n: usize, run: &str) -> Value {
    json!({"id": format!("w{n}"), "paths": [format!("$HERE/src/{n}.txt")], "run": run.replace("{n}", &n.to_string())})
}

pub fn branches(rig: &Rig, report: &Value) -> Vec<String> {
    let names = rig.sh("git for-each-ref --format='%(refname:short)' refs/heads/fanwave");
    names
        .lines()
        .filter(|name| name.contains(report["run"].as_str().unwrap()))
        .map(|name| name.replace(report["run"].as_str().unwrap(), "RUN"))
        .collect()
}

#[test]
fn six_writers_on_two_workers_merge_into_one_branch_that_a_reviewer_has_seen() {
    let mut rig = with_repository(Rig::lab(&[]));
    rig.configure(&rig.agent("mine", ""));
    ["a --cpu 3", "b --cpu 3"].iter().for_each(|worker| rig.add_worker(worker));
    let mut units = many(6, |n| writer(n, "echo new {n} > src/{n}.txt; touch src/ignored.o"));
    let deps: Vec<Value> = units.iter().map(|unit| unit["id"].clone()).collect();
    units.push(json!({"id": "review", "type": "review", "deps": deps, "outputs": ["seen"], "prompt": "DO git diff --name-only $FANWAVE_BASE > $FANWAVE_IO/seen"}));
    let report = rig.map(units).run("--reviewed", 0);
    let workers: HashSet<_> = (0..6).map(|n| report["units"][format!("w{n}")]["worker"].to_string()).collect();
    assert_eq!(
        (workers.len(), &report["units"]["w0"]["shape"], branches(&rig, &report).len()),
        (2, &json!("split-worktrees"), 7)
    );
    let changed = rig.sh(&format!("git diff --name-only HEAD fanwave/{}", report["run"].as_str().unwrap()));
    assert_eq!((changed.lines().count(), &changed, rig.read("src/0.txt")), (6, &rig.read("out/seen"), "old\n".into()));
}

#[test]
fn a_write_outside_paths_fails_that_unit_alone() {
    let rig = with_repository(Rig::new());
    let report =
        rig.map(json!([writer(0, "echo x > src/0.txt"), writer(1, "echo x > src/1.txt; rm src/5.txt")])).run("", 1);
    assert_eq!(
        [&report["units"]["w1"]["error"], &report["units"]["merge"]["state"]],
        ["it changed src/5.txt, outside its `paths`", "blocked"]
    );
    assert_eq!(branches(&rig, &report), ["fanwave/RUN-w0", "fanwave/RUN-w1-failed"]);
    rig.map(json!([writer(0, "echo x > $HERE/src/0.txt")])).call("run map.json").exits(2).says("use relative paths");
}

#[test]
fn changes_that_pass_alone_and_fail_together_fail_the_merge_and_keep_their_branches() {
    let rig = with_repository(Rig::lab(&["a", "b"]));
    let mut units = many(2, |n| writer(n, "echo port 80 > src/{n}.txt"));
    units.iter_mut().for_each(|unit| unit["check"] = json!("test $(cat src/* | grep -c 'port 80') = 1"));
    let report = rig.map(units).run("", 1);
    assert_eq!(report["units"]["merge"]["error"], "on the merged tree, w0: check failed: exit code 1");
    assert_eq!(branches(&rig, &report), ["fanwave/RUN-w0", "fanwave/RUN-w1"]);
}

#[test]
fn thirty_two_writers_at_once_all_start() {
    let rig = with_repository(Rig::new());
    let marks = rig.state("marks").display().to_string();
    let meet = format!(
        "mkdir -p {marks}; touch {marks}/{{n}}; until [ $(ls {marks} | wc -l) = 32 -o ! -d {marks} ]; do sleep 0.2; done; echo new > src/{{n}}.txt"
    );
    let report = rig.map(many(32, |n| writer(n, &meet))).run("--cpu 32", 0);
    assert_eq!(branches(&rig, &report).len(), 33);
}

#[test]
fn the_base_is_the_working_state_and_the_checkout_is_left_byte_for_byte() {
    let rig = with_repository(Rig::lab(&["a"]));
    rig.sh("echo unpushed > src/1.txt; git commit -qam More; echo staged > src/2.txt; git add src; echo edited > src/3.txt; echo x > src/untracked");
    let state = || rig.sh("cksum src/* .git/index .git/HEAD; git rev-parse HEAD; git stash list");
    let before = state();
    let run = rig
        .map(json!([writer(0, "cat src/[123].txt > src/0.txt; test ! -e src/untracked")]))
        .call("run map.json --json")
        .exits(0);
    let branch = format!(
        "fanwave/{}",
        run.says("uncommitted changes to src/2.txt, src/3.txt").says("1 untracked path: src/untracked").json()["run"]
            .as_str()
            .unwrap()
    );
    assert_eq!(
        (rig.sh(&format!("git show {branch}:src/0.txt")), state()),
        ("unpushed\nstaged\nedited\n".into(), before)
    );
    assert!(rig.sh(&format!("git log --format=%s {branch}")).contains("Record the uncommitted changes"));
}

#[test]
fn a_retry_reuses_the_writers_that_completed() {
    let rig = with_repository(Rig::new());
    rig.map(json!([writer(0, "echo x > src/0.txt"), writer(1, "false")])).run("", 1);
    let report = rig
        .map(json!([writer(0, "echo x > src/0.txt"), writer(1, "echo y > src/1.txt")]))
        .call("retry last --map map.json --json")
        .exits(0)
        .json();
    assert_eq!(report["units"]["w0"]["reused"], true);
    assert_eq!(
        rig.sh(&format!("git show fanwave/{0}:src/0.txt fanwave/{0}:src/1.txt", report["run"].as_str().unwrap())),
        "x\ny\n"
    );
}
