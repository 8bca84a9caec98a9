//! `land`, and the history that it leaves.

use serde_json::json;

use crate::rig::*;
use crate::rounds::{says, with_agent, writer};

/// One writer has given its message in its verdict, and the other has made a commit.
fn finished() -> Rig {
    let rig = with_agent(Rig::new());
    rig.sh("git config user.name Tester; git config user.email tester@localhost");
    let first = format!("echo new > src/0.txt; {}", says(json!({"ok": true, "commit": "Renew the first"})));
    let second = "echo new > src/1.txt; git commit -qam 'Renew the second' -m 'It was old.'";
    rig.map(json!([writer(0, &first, json!({})), writer(1, second, json!({}))]));
    rig.call("run map.json --reviewed").exits(0).says("fanwave land");
    rig
}

#[test]
fn landing_keeps_the_agents_messages_and_removes_the_runs_branches() {
    let rig = finished();
    rig.call("land last").exits(0).says("as 3 commits");
    let mut subjects: Vec<_> = rig.sh("git log --format=%s").lines().map(String::from).collect();
    subjects.sort();
    assert_eq!(subjects, ["Merge w0, w1", "Renew the first", "Renew the second", "Start"]);
    assert_eq!(rig.sh("cat src/[01].txt; git status --porcelain; git branch --list 'fanwave/*'"), "new\nnew\n");
    rig.call("land last").exits(0).says("already has");
}

#[test]
fn a_squash_is_one_commit_of_the_users_on_a_branch_that_has_moved_on() {
    let rig = finished();
    rig.sh("echo later > src/4.txt; git commit -qam Later");
    rig.call("land last --squash").exits(0).says("as 1 commit");
    rig.call("land last").exits(0).says("already has");
    let commit = rig.sh("git log -1 --format='%an %B'");
    assert!(
        commit.starts_with("Tester") && commit.contains("* Renew the first") && commit.contains("It was old."),
        "{commit}"
    );
    assert_eq!(rig.sh("cat src/[014].txt; git branch --list 'fanwave/*'"), "new\nnew\nlater\n");
}

#[test]
fn what_cannot_be_landed_leaves_the_checkout_and_the_branches_as_they_were() {
    let rig = finished();
    let state = || rig.sh("cat src/*; git status --porcelain; git rev-parse HEAD; git branch");
    rig.write("src/0.txt", "mine\n");
    let before = state();
    rig.call("land last").exits(2).says("commit or stash your changes to src/0.txt");
    assert_eq!(state(), before);
    rig.sh("git commit -qam Mine");
    let before = state();
    for line in ["land last", "land last --squash"] {
        rig.call(line).exits(2).says("has since changed src/0.txt too");
        assert_eq!(state(), before);
    }
}

#[test]
fn work_in_progress_that_the_run_started_from_is_not_landed_unasked() {
    let rig = with_agent(Rig::new());
    rig.sh("git config user.name Tester; git config user.email tester@localhost; echo half > src/3.txt");
    rig.map(json!([writer(0, "echo new > src/0.txt", json!({}))])).run("", 0);
    rig.sh("git stash -q");
    rig.call("land last").exits(2).says("your uncommitted changes to src/3.txt");
    rig.sh("git stash pop -q; git commit -qam Half");
    rig.call("land last --squash").exits(0);
}

#[test]
fn the_branches_of_retried_runs_go_too_unless_they_hold_other_work() {
    let rig = with_agent(Rig::new());
    let second = writer(1, "echo more >> src/1.txt", json!({"check": "test $(grep -c more src/1.txt) = 2"}));
    let first = rig.map(json!([writer(0, "echo new > src/0.txt", json!({})), second])).run("--reviewed", 1);
    rig.call("retry last").exits(0);
    rig.call("land last").exits(0).says("Kept");
    assert_eq!(
        rig.sh("git branch --list 'fanwave/*'"),
        format!("  fanwave/{}-w1-failed\n", first["run"].as_str().unwrap())
    );
}
