//! Environments that a command or uv builds.

use serde_json::{Value, json};

use crate::rig::*;

/// A build that notes each time it runs, does `more`, and installs the program `greet` from the file `greeting`.
fn greeter(more: &str) -> Value {
    let setup = format!(
        "echo built >> $HERE/builds; {more}
         mkdir $FANWAVE_ENV/bin; printf '#!/bin/sh\\necho %s \"$1\"\\n' \"$(cat greeting)\" > $FANWAVE_ENV/bin/greet
         chmod +x $FANWAVE_ENV/bin/greet"
    );
    json!({"setup": setup, "files": ["greeting"]})
}

fn builds(rig: &Rig) -> usize {
    rig.read("builds").lines().count()
}

#[test]
fn each_worker_builds_once_for_fifty_tasks_and_again_only_for_other_files() {
    let rig = Rig::lab(&["a --cpu 25", "b --cpu 25"]);
    rig.write("greeting", "hello");
    let unit = json!({"id": "u", "item_count": 50, "environment": greeter("$HOLD"), "run": ["greet", "{item}"], "cache": true});
    let run = rig.map(json!([unit])).start("run map.json --out out");
    until("all wait for the builds", || rig.status()["items"]["running"] == 50 && builds(&rig) == 2);
    until("that is shown", || rig.status()["units"]["u"]["phase"] == "building");
    rig.call("status last").says("building its environment");
    rig.release();
    run.wait().exits(0);
    assert_eq!(rig.read("out/u"), (0..50).map(|n| format!("hello {n}\n")).collect::<String>());
    assert_eq!((rig.run("--overwrite", 0)["units"]["u"]["reused"].as_bool(), builds(&rig)), (Some(true), 2));

    rig.write("greeting", "howdy");
    rig.run("--overwrite", 0);
    assert!(rig.read("out/u").starts_with("howdy 0\n") && builds(&rig) == 4);
}

#[test]
fn a_build_is_in_the_log_and_not_in_the_units_time_or_its_folder() {
    let rig = Rig::new();
    rig.write("greeting", "hello");
    let environment = greeter("echo compiling; sleep 4");
    let unit = json!({"id": "u", "environment": environment, "run": "greet you; ls", "check": "greet me", "timeout_minutes": 0.05});
    let report = rig.map(json!([unit])).run("", 0);
    let time = |field: &str| report["units"]["u"][field].as_f64().unwrap();
    assert!(time("started") >= 4.0 && time("ended") - time("started") < 3.0, "{report}");
    assert_eq!(rig.read("out/u"), "hello you\n");
    rig.call("logs last u").says("building its environment").says("compiling");
    rig.call("debug last u --out by-hand").exits(0);
    assert_eq!(rig.sh("by-hand/run.sh greet again"), "hello again\n");
}

#[test]
fn a_failed_build_fails_its_unit_once_with_its_own_words() {
    let rig = Rig::lab(&["a", "b"]);
    rig.write("greeting", "hello");
    let environment = greeter("echo no such package >&2; exit 3");
    let unit = json!({"id": "u", "item_count": 10_000, "environment": environment, "run": "greet", "retries": 2, "allow_failures": 10_000});
    let unit = &rig.map(json!([unit])).run("", 1)["units"]["u"];
    assert!(unit["error"].as_str().unwrap().ends_with("exit code 3\nno such package"), "{unit}");
    assert_eq!((&unit["failure"], &unit["items"]["failed"], builds(&rig)), (&json!("environment"), &json!(1), 2));
}

#[test]
fn a_worker_that_cannot_build_leaves_the_unit_to_one_that_can() {
    let mut rig = Rig::lab(&["a1", "a2", "a3", "a4", "a5"]);
    rig.env.push(("HAS_COMPILER", "yes".into()));
    rig.add_worker("b --cpu 2 --pass-env HAS_COMPILER");
    rig.write("greeting", "hello");
    let unit = json!({"id": "u", "item_count": 40, "environment": greeter("[ -n \"$HAS_COMPILER\" ] || exit 1; sleep 1"), "retries": 1, "run": "[ $FANWAVE_ITEM != 7 ] || ! mkdir $HERE/once && greet"});
    rig.map(json!([unit])).run("", 0);
    assert_eq!((rig.read("out/u").lines().count(), builds(&rig)), (40, 6));
}

#[test]
fn a_build_that_is_killed_is_done_again_from_nothing() {
    let mut rig = Rig::lab(&["a"]);
    rig.write("greeting", "hello");
    let environment = greeter("ls $FANWAVE_ENV >> $HERE/found; touch $FANWAVE_ENV/half $HERE/begun; $HOLD");
    let run =
        rig.map(json!([{"id": "u", "environment": environment, "run": "greet you"}])).start("run map.json --out out");
    until("the build has begun", || rig.path("begun").exists());
    rig.restart_worker("a");
    until("it has begun again", || builds(&rig) == 2);
    rig.release();
    run.wait().exits(0);
    assert_eq!([rig.read("out/u"), rig.read("found")], ["hello you\n", ""]);
    assert_eq!(rig.sh("ls -d ../a/environments/*/*/env").lines().count(), 1);
}

#[test]
fn among_equal_workers_the_one_that_has_the_environment_wins() {
    let rig = Rig::lab(&["a", "b"]);
    rig.write("greeting", "hello");
    rig.map(json!([{"id": "u", "machine": "b", "environment": greeter(""), "run": "greet"}])).run("", 0);
    let report = rig.map(json!([{"id": "v", "environment": greeter(""), "run": "greet"}])).run("", 0);
    assert_eq!((&report["units"]["v"]["worker"], builds(&rig)), (&json!("b"), 1));
}

#[test]
fn environments_past_the_caches_size_go_oldest_first() {
    let rig = Rig::lab(&["a --cpu 1 --cache-gb 0.005"]);
    for (greeting, all_builds) in [("one", 1), ("two", 2), ("one", 2), ("three", 3), ("one", 3), ("two", 4)] {
        rig.write("greeting", greeting);
        let environment = greeter("head -c 2000000 /dev/urandom > $FANWAVE_ENV/large");
        rig.map(json!([{"id": "u", "environment": environment, "run": "greet"}])).run("--overwrite", 0);
        assert_eq!(builds(&rig), all_builds, "{greeting}");
    }
}

#[test]
fn a_warm_unit_and_each_take_an_environment_that_another_unit_describes() {
    let rig = Rig::new();
    rig.write("warm.sh", include_str!("../data/echo_items.sh"));
    rig.map(json!([
        {"id": "make", "outputs": ["greeting"], "run": "echo hello > greeting"},
        {"id": "u", "item_count": 3, "warm": true, "confine": true, "environment": greeter(""), "inputs": ["warm.sh"], "outputs": ["made"], "run": "greet warm && exec sh warm.sh"},
    ]));
    rig.configure("");
    rig.run("", 0);
    assert_eq!(files(&rig.path("out/made")).len(), 3);

    rig.write("tool", "echo from the tool\n");
    let mut each = rig.command("each --range 1-2 --setup-file tool --setup");
    each.args(["install -D tool $FANWAVE_ENV/bin/tool", "--", "sh", "-c", "tool"]);
    assert_eq!(Process::start(&mut each).wait().exits(0).out, "from the tool\n".repeat(2));
}

#[test]
fn a_faulty_environment_or_a_missing_tool_is_named_before_anything_starts() {
    let mut rig = Rig::new();
    rig.env.push(("PATH", "/nowhere".into()));
    rig.write("requirements.txt", "six\n");
    rig.write("pyproject.toml", "");
    for (environment, words) in [
        (json!({"python": "requirements.txt"}), "install uv"),
        (json!({"image": "debian:13"}), "install Podman or Docker"),
        (json!({"python": "pyproject.toml"}), "uv.lock"),
        (json!({"python": "../requirements.txt"}), "stays inside"),
        (json!({"image": "--privileged"}), "not an image's name"),
        (json!({"image": "oci-archive:/etc/image.tar"}), "not an image's name"),
        (json!({"image": "debian", "setup": "true"}), "exactly one of"),
        (json!("requirements.txt"), "an object with `python`"),
    ] {
        rig.map(json!([{"id": "u", "environment": environment, "run": "true"}]))
            .call("run map.json")
            .exits(2)
            .says(words);
    }
}

/// Writes a wheel of the module `tool` to `wheels`.
fn publish(rig: &Rig, version: u32) {
    let about = format!("tool-{version}.dist-info");
    rig.write("wheel/tool.py", format!("VERSION = {version}\n"));
    rig.write(&format!("wheel/{about}/METADATA"), format!("Metadata-Version: 2.1\nName: tool\nVersion: {version}\n"));
    rig.write(&format!("wheel/{about}/WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    rig.write(&format!("wheel/{about}/RECORD"), "");
    rig.sh(&format!(
        "mkdir -p wheels; cd wheel; zip -qr ../wheels/tool-{version}-py3-none-any.whl .; cd ..; rm -r wheel"
    ));
}

fn with_own_index() -> Rig {
    let mut rig = Rig::new();
    rig.env.extend([("UV_FIND_LINKS", rig.path("wheels").display().to_string()), ("UV_OFFLINE", "1".into())]);
    publish(&rig, 1);
    rig
}

fn version_from(file: &str) -> Value {
    json!([{"id": "u", "cache": true, "environment": {"python": file}, "run": ["python", "-c", "import tool; print(tool.VERSION)"]}])
}

#[test]
#[ignore = "needs uv"]
fn a_result_is_reused_only_with_the_packages_that_made_it() {
    let rig = with_own_index();
    rig.write("requirements.txt", "\u{feff}# as Notepad saves it\r\ntool\r\n");
    rig.map(version_from("requirements.txt"));
    let run = || (rig.run("--overwrite", 0)["units"]["u"]["reused"] == true, rig.read("out/u"));
    assert_eq!([run(), run()], [(false, "1\n".into()), (true, "1\n".into())]);
    publish(&rig, 2);
    // Another environment has been built in its place, from the same file.
    rig.sh("rm -r ../home/environments");
    let uncached = ["python", "-c", "import tool"];
    rig.write(
        "other.json",
        json!({"units": [{"id": "v", "environment": {"python": "requirements.txt"}, "run": uncached}]}).to_string(),
    );
    rig.call("run other.json").exits(0);
    assert_eq!(run(), (false, "2\n".into()));
}

#[test]
#[ignore = "needs uv"]
fn a_project_is_built_from_its_lock_and_a_stale_lock_is_refused() {
    let rig = with_own_index();
    let project = |needs: &str| {
        format!("[project]\nname = 'job'\nversion = '1'\nrequires-python = '>=3.8'\ndependencies = [{needs}]\n")
    };
    rig.write("job/pyproject.toml", project("'tool'"));
    rig.sh("uv lock --no-cache --project job");
    publish(&rig, 2);
    rig.map(version_from("job/pyproject.toml")).run("", 0);
    assert_eq!(rig.read("out/u"), "1\n");
    rig.sh("uv lock --no-cache --project job --upgrade");
    rig.run("--overwrite", 0);
    assert_eq!(rig.read("out/u"), "2\n");
    rig.write("job/pyproject.toml", project(""));
    rig.call("run map.json").exits(1).says("could not be built").says("lockfile");
}
