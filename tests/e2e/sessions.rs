//! Rounds through the real CLIs: resuming a session, and a whole feature from its map to `land`.

use serde_json::{Value, json};

use crate::agent_bounds::coding;
use crate::confinement::PRESETS;
use crate::namespaces::leave_the_network;

use crate::rig::*;
use crate::scripted::{Call, INPUT_TOKENS, Reply, Scripted};

/// The latest brief, and all that has come after it.
fn latest(call: &Call) -> &str {
    call.text.rsplit("# Unit ").next().unwrap_or_default()
}

/// For each brief, the model runs one command in the agent's shell and then ends with a message.
fn acting(turn: impl Fn(&str) -> (String, String) + Send + Sync + 'static) -> Scripted {
    Scripted::start(move |call| {
        let shell = ["Bash", "exec_command", "run_shell_command", "bash"].into_iter().find(|tool| call.offers(tool));
        let (command, ending) = turn(latest(call));
        let command = format!("{command}; printf 'has-%s' run");
        match shell.filter(|_| !latest(call).contains("has-run")) {
            Some("exec_command") => Reply::Tools(vec![("exec_command", json!({"cmd": command}))]),
            Some(tool) => Reply::Tools(vec![(tool, json!({"command": command, "description": "Work"}))]),
            None => Reply::Text(ending),
        }
    })
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn each_agent_is_asked_again_for_its_verdict_and_repairs_in_the_same_session() {
    leave_the_network();
    for preset in PRESETS {
        let server = acting(|brief| {
            let is_told = brief.contains("only 1 line") || brief.contains("did not end with your verdict");
            ("echo line >> lines".into(), if is_told { json!({"ok": true}).to_string() } else { "A first try.".into() })
        });
        let rig = preset(&server, "");
        let check = "n=$(wc -l < lines); echo only $n line; test $n = 2";
        let report = rig.map(coding(json!({"outputs": ["lines"], "check": check, "retries": 1}))).run("", 0);
        let calls: Vec<Call> = server.calls().into_iter().filter(|call| call.body["tools"][0].is_object()).collect();
        let last = calls.last().unwrap();
        assert!(last.text.contains("A first try.") && last.text.contains("only 1 line"), "{report}\n{}", last.text);
        let usage = &report["usage"];
        assert_eq!([&usage["calls"], &usage["input_tokens"]], [3, calls.len() as u64 * INPUT_TOKENS], "{report}");
        assert!(
            !any_file_holds(&rig.state("home/.claude"), "A first try.")
                && !any_file_holds(&rig.state("home/.codex/sessions"), "A first try.")
        );
        rig.call("logs last u").says("echo line >> lines; printf").says("[fanwave: so far ");
    }
}

const CRATES: [&str; 6] = ["parse", "print", "store", "serve", "util", "text"];

/// A Cargo workspace with a lock file and over a thousand files.
fn write_workspace(rig: &Rig) {
    rig.write("repo/Cargo.toml", "[workspace]\nmembers = ['crates/*']\nresolver = '3'\n");
    rig.write("repo/.gitignore", "/target\n");
    rig.write("repo/NEWS", "Unreleased\n");
    for name in CRATES {
        rig.write(
            &format!("repo/crates/{name}/Cargo.toml"),
            format!("[package]\nname = '{name}'\nedition = '2024'\n[dependencies]\n"),
        );
        rig.write(&format!("repo/crates/{name}/src/lib.rs"), "pub fn one() -> u32 { 1 }\n");
        (0..170).for_each(|n| rig.write(&format!("repo/crates/{name}/cases/{n}.txt"), format!("{name} {n}\n")));
    }
    rig.sh("cd repo; cargo generate-lockfile -q --offline; git init -q; git add .; git commit -qm Start");
}

fn turn_in_the_story(brief: &str) -> (String, String) {
    let unit = brief.split([' ', '\n']).next().unwrap_or_default();
    let add = |line: &str| format!("echo '{line}' >> crates/{unit}/src/lib.rs");
    let depend = |on: &str| {
        format!(
            "echo '{on}.path = \"../{on}\"' >> crates/{unit}/Cargo.toml; cargo generate-lockfile --offline; echo {unit} >> NEWS"
        )
    };
    let done = |command: String| (command, json!({"ok": true, "commit": format!("Extend {unit}")}));
    let (command, ending): (String, Value) = match unit {
        "parse" if brief.contains("mismatched types") => done("sed -i 's/2.0/2/' crates/parse/src/lib.rs".into()),
        "parse" => done(add("pub fn two() -> u32 { 2.0 }")),
        "print" if brief.contains("it has no test") => done(add("#[test] fn adds() { assert_eq!(two(), 2); }")),
        "print" => done(add("pub fn two() -> u32 { 2 }")),
        "store" if brief.contains("The answer: util") => done(depend("util")),
        "store" => (add("pub use util::one as other;"), json!({"question": "Which crate has it?"})),
        "serve" => done(depend("text")),
        "review" if brief.contains("Your last round") => ("true".into(), json!({"ok": true})),
        "review" => ("true".into(), json!({"ok": false, "reason": "it has no test", "units": ["print"]})),
        _ => ("sed -i '/^[<=>]/d' NEWS".into(), json!({"ok": true})),
    };
    (command, ending.to_string())
}

/// `after_a_session` is called soon after each session's last reply.
fn story(mut after_a_session: impl FnMut(&mut Rig)) {
    leave_the_network();
    let server = acting(turn_in_the_story);
    let mut rig = PRESETS[0](&server, "shell = true");
    let sysroot = Process::start(std::process::Command::new("rustc").arg("--print=sysroot")).wait().out;
    rig.env.push(("PATH", format!("{}/bin:/usr/local/bin:/usr/bin:/bin", sysroot.trim())));
    write_workspace(&rig);
    rig.open_lab("--listen 127.0.0.1:0");
    ["a", "b"].iter().for_each(|worker| rig.add_worker(worker));
    let writer = |name: &&str| json!({"id": name, "type": "coding", "prompt": "Extend it.", "worktree": "write", "retries": 1, "check": format!("cargo test -q --offline --locked --lib -p {name}")});
    let review = json!({"id": "review", "prompt": "Each function needs a test.", "reviews": CRATES[..4]});
    let units: Vec<Value> = CRATES[..4].iter().map(writer).chain([review]).collect();
    rig.write(
        "map.json",
        json!({"worktree": {"regenerate": {"Cargo.lock": "cargo generate-lockfile --offline"}}, "units": units})
            .to_string(),
    );

    let mut run = rig.start("run map.json --repo repo --reviewed --json");
    let mut ended = 0;
    let sessions = || server.calls().iter().filter(|call| latest(call).contains("has-run")).count();
    while !run.has_ended() {
        if sessions() > ended {
            ended = sessions();
            after_a_session(&mut rig);
        } else if rig.status()["units"]["store"]["question"].is_string() {
            rig.call("answer last store util");
        }
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    let report = run.wait().exits(0).json();
    assert_eq!((&report["usage"]["calls"], sessions(), server.calls().len()), (&json!(10), 10, 20), "{report}");

    rig.call("land last").exits(0);
    let mut subjects: Vec<_> = rig.sh("cd repo; git log --format=%s").lines().map(String::from).collect();
    subjects.sort();
    assert_eq!(
        subjects,
        ["Extend parse", "Extend print", "Extend serve", "Extend store", "Merge parse, print, store, serve", "Start"]
    );
    let tested = rig.sh("cd repo; cargo test --offline --locked --lib; cat NEWS; git status --porcelain");
    assert!(tested.contains("test adds ... ok") && tested.ends_with("Unreleased\nstore\nserve\n"), "{tested}");
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn four_writers_repair_ask_are_reviewed_and_land() {
    story(|_| {});
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn no_call_is_made_twice_if_the_coordinator_is_killed_after_each_session() {
    let mut random = fastrand::Rng::with_seed(1);
    story(|rig| {
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..1500)));
        rig.start_coordinator();
    });
}
