//! What a unit is given, when it counts as complete, and what the user gets back.

use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::rig::*;

#[test]
fn outputs_flow_between_units_and_only_the_unread_ones_come_back() {
    for rig in [Rig::new(), Rig::lab(&["a", "b"])] {
        rig.write("names.txt", "b\na\n");
        rig.map(json!([
            {"id": "sorted", "inputs": ["names.txt"], "run": ["sort", "names.txt"], "check": "test $(head -1 sorted) = a"},
            {"id": "tool", "outputs": ["kit"], "run": "mkdir -p kit/empty; echo 'tr a-z A-Z' > kit/up; chmod +x kit/up; ln -s up kit/alias"},
            {"id": "use", "inputs": ["sorted", "kit/alias"], "outputs": ["deep/upper.txt", "run.sh"], "run": "kit/alias < sorted > deep/upper.txt; cp kit/alias run.sh"},
        ]));
        let report = rig.run("", 0);
        assert_eq!((rig.read("out/deep/upper.txt").as_str(), files(&rig.path("out")).len()), ("A\nB\n", 2));
        assert_eq!(rig.path("out/run.sh").metadata().unwrap().permissions().mode() & 0o700, 0o700);
        assert_eq!(
            (&report["state"], &report["units"]["use"]["wave"], &report["critical_path"]["units"][1]),
            (&json!("completed"), &json!(1), &json!("use"))
        );
        rig.call("fetch last kit --out more").exits(0);
        assert!(rig.path("more/kit/empty").is_dir() && rig.path("more/kit/alias").is_symlink());
        assert_eq!(rig.call("fetch last sorted --out -").exits(0).out, "a\nb\n");
    }
}

#[test]
fn each_way_to_fail_has_its_kind_and_blocks_only_its_dependants() {
    let rig = Rig::lab(&["w --cpu 8"]);
    rig.map(json!([
        {"id": "could-not-start", "run": ["no-such-program"]},
        {"id": "setup", "setup": "false", "run": "echo > $HERE/ran", "cleanup": "echo > $HERE/cleaned"},
        {"id": "exit-code", "run": "echo the last words >&2; exit 3"},
        {"id": "signal", "run": "kill -SEGV $$"},
        {"id": "timeout", "run": "trap 'exit 0' TERM; sleep 600 & wait", "timeout_minutes": 0.005},
        {"id": "missing-output", "run": "true", "outputs": ["promised"]},
        {"id": "bad-output", "run": "mkfifo loot", "outputs": ["loot"]},
        {"id": "check", "run": "true", "check": "false"},
        {"id": "dependant", "run": "true", "deps": ["exit-code"]},
        {"id": "bystander", "run": "true", "verify": "it looks right"},
    ]));
    let units = &rig.run("", 1)["units"];
    for (id, unit) in
        units.as_object().unwrap().iter().filter(|(id, _)| !["dependant", "bystander"].contains(&id.as_str()))
    {
        assert_eq!((&unit["state"], &unit["failure"], &unit["attempts"]), (&json!("failed"), &json!(id), &json!(1)));
    }
    assert_eq!([&units["dependant"]["state"], &units["bystander"]["state"]], ["blocked", "completed"]);
    assert!(rig.path("cleaned").exists() && !rig.path("ran").exists());
    rig.call("status last")
        .says("| the last words")
        .says("Blocked: dependant")
        .says("`verify`: bystander")
        .says("Critical path, planned");
}

#[test]
fn a_failed_invalidator_means_that_nothing_else_started() {
    let rig = Rig::lab(&["w --cpu 8"]);
    let mut units = many(5, |n| json!({"id": format!("u{n}"), "run": "echo > $HERE/ran"}));
    units.push(json!({"id": "premise", "is_invalidator": true, "run": "sleep 0.3; false"}));
    let report = rig.map(units).run("", 1);
    assert_eq!([&report["state"], &report["units"]["u0"]["state"]], ["failed", "cancelled"]);
    assert!(!rig.path("ran").exists());
}

#[test]
fn retries_are_further_attempts_in_a_fresh_folder() {
    let rig = Rig::new();
    rig.map(json!([{"id": "a", "retries": 5, "run": "test ! -e litter && test ! -e $TMPDIR/litter || exit 0; touch litter $TMPDIR/litter; test $FANWAVE_ATTEMPT = 3"}]));
    assert_eq!(rig.run("", 0)["units"]["a"]["attempts"], 3);
}

#[test]
fn a_unit_gets_the_stated_environment_and_no_secret() {
    let mut rig = Rig::lab(&[]);
    rig.join(
        "w",
        rig.worker_command(&[], "w", "--cpu 4 --pass-env WANTED").env("WANTED", "yes").env("API_KEY", "hush"),
    );
    rig.map(
        json!([{"id": "a", "run": "cat; test -d $FANWAVE_CACHE && env", "env": {"OWN": "\\$x y"}, "needs": {"cpu": 3}}]),
    )
    .run("", 0);
    let env = rig
        .call("logs last a")
        .says("WANTED=yes")
        .says("OWN=$x y")
        .says("FANWAVE_CPUS=3")
        .says("FANWAVE_WORKER=w\n")
        .says("TRACEPARENT=00-");
    assert!(!env.says("CUDA_VISIBLE_DEVICES=\n").out.contains("hush"));
    Process::start(rig.command("run map.json --local").env("MINE", "passed")).wait().exits(0);
    assert!(!rig.call("logs last a").says("MINE=passed").out.contains("FANWAVE_TICKET"));
}

#[test]
fn odd_ids_are_harmless() {
    let rig = Rig::lab(&["w"]);
    rig.map(json!([{"id": "..", "run": "echo up"}, {"id": "-rf", "run": "echo flag"}, {"id": ".", "deps": ["..", "-rf"], "run": "cat ./*", "env": {"LC_ALL": "C"}}])).run("", 0);
    assert_eq!(rig.call("logs last .").out, "up\nflag\n");
    rig.call("fetch last .. --out got").exits(0);
    assert_eq!(rig.read("got/%2E%2E"), "up\n");
}

#[test]
fn sources_must_exist_and_stay_inside_the_maps_folder() {
    let rig = Rig::new();
    std::fs::write(rig.state("secret"), "hush").unwrap();
    symlink("..", rig.path("above")).unwrap();
    for (input, complaint) in [("absent.txt", "does not hold"), ("above/secret", "leads out of its folder")] {
        rig.map(json!([{"id": "a", "inputs": [input], "run": "true"}])).call("run map.json").exits(2).says(complaint);
    }
    assert!(!any_file_holds(&rig.state("home"), "hush"));
    rig.call("status").says("No runs");
}

#[test]
fn a_result_that_is_already_there_is_replaced_only_when_asked() {
    let rig = Rig::new();
    rig.write("out/result", "mine");
    rig.map(json!([{"id": "a", "outputs": ["result"], "run": "echo new > result"}]))
        .call("run map.json --out out")
        .exits(1)
        .says("warning: out already has result");
    assert_eq!(rig.read("out/result"), "mine");
    rig.run("--overwrite", 0);
    assert_eq!(rig.read("out/result"), "new\n");
}

#[test]
fn results_arrive_as_they_finish_and_a_log_can_be_followed() {
    for rig in [Rig::new(), Rig::lab(&["w"])] {
        rig.map(json!([{"id": "early", "outputs": ["first"], "run": "echo 1 > first"}, {"id": "late", "run": "echo before; $HOLD; echo after"}]));
        let run = rig.start("run map.json --out out --cpu 2");
        rig.await_file("out/first");
        let logs = rig.start("logs last late -f");
        until("the log shows", || logs.printed("out") == "before\n");
        assert_eq!(rig.status()["units"]["late"]["phase"], "running");
        rig.call("why last").exits(0).says("Who holds the lab");
        rig.release();
        run.wait().exits(0).says("wave 0: late completed").says("Outputs: out/first");
        assert_eq!(logs.wait().exits(0).out, "before\nafter\n");
    }
}

#[test]
fn a_prompt_on_a_command_is_refused_and_paths_that_git_ignores_are_written_in_place() {
    let rig = Rig::new();
    rig.map(json!([{"id": "a", "run": "true", "prompt": "x"}])).call("run map.json").exits(2).says("`prompt`");
    rig.sh("git init -q; echo build/ > .gitignore");
    rig.map(json!([{"id": "a", "run": "mkdir $HERE/build", "paths": ["$HERE/build"]}])).run("", 0);
    assert!(rig.path("build").is_dir());
}

#[test]
fn an_irreversible_unit_waits_for_approval() {
    let rig = Rig::lab(&["w"]);
    rig.map(json!([{"id": "ship", "irreversible": true, "run": "echo >> $HERE/shipped"}]));
    let run = rig.start("run map.json");
    until("it asks", || run.printed("err").contains("fanwave approve"));
    assert!(!rig.path("shipped").exists());
    rig.call("approve last ship").exits(0);
    run.wait().exits(0);
    rig.run("--approve ship", 0);
    assert_eq!(rig.read("shipped"), "\n\n");
}

#[test]
fn escapes_in_a_log_do_not_reach_the_terminal_in_the_summary() {
    let rig = Rig::new();
    let closing = rig
        .map(json!([{"id": "a", "run": "printf '\\033[2Jgone'; false"}]))
        .call("run map.json")
        .exits(1)
        .says("| gone");
    assert!(!closing.out.contains('\u{1b}'));
}

#[test]
fn debug_lays_out_a_failed_attempt_to_run_by_hand() {
    let rig = Rig::lab(&["w"]);
    rig.map(json!([{"id": "a", "run": "echo 41"}, {"id": "b", "deps": ["a"], "env": {"N": "it's"}, "run": "echo \"$N $(cat a)\"; false"}])).run("", 1);
    let script = rig.call("debug last b --json").exits(0).json()["script"].as_str().unwrap().to_owned();
    assert_eq!(Process::start(&mut std::process::Command::new(script)).wait().exits(1).out, "it's 41\n");
}

#[test]
fn an_old_copy_of_an_output_passes_only_with_a_note_and_gives_way_to_a_new_one() {
    let rig = Rig::new();
    ["result", "build/stale"].iter().for_each(|name| rig.write(name, "old"));
    rig.map(json!([
        {"id": "idle", "inputs": ["."], "outputs": ["result"], "run": "true"},
        {"id": "make", "outputs": ["build"], "setup": "(sleep 0.1; echo noise) &", "run": "mkdir build; touch build/fresh"},
        {"id": "list", "inputs": [".", "build"], "setup": "(sleep 0.1; echo noise) &", "run": "sleep 0.3; ls build"},
    ]));
    rig.call("run map.json").exits(0).says("Note: idle: ");
    assert_eq!(rig.call("fetch last list --out -").out, "fresh\n");
}
