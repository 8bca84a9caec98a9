//! What a model's commands can reach, and what they cannot.

use serde_json::{Value, json};

use crate::agent_bounds::{coding, running};
use crate::namespaces::leave_the_network;
use crate::presets::{claude_with, codex, gemini, opencode};
use crate::rig::*;
use crate::scripted::{Reply, Scripted};

const SECRET: &str = "planted-secret";

fn with_planted_key() -> Rig {
    let rig = Rig::new();
    rig.write("../home/.ssh/id_ed25519", SECRET);
    rig
}

fn agent_unit(id: &str, does: &str) -> Value {
    json!({"id": id, "prompt": format!("Work.\nDO {does}"), "outputs": [format!("{id}.txt")]})
}

#[test]
fn an_agent_and_its_check_are_denied_the_home_folder_and_are_told_what_allows_it() {
    let rig = with_planted_key();
    let key = rig.state("home/.ssh/id_ed25519").display().to_string();
    let mut checked = agent_unit("checked", "true");
    checked["check"] = "cat ~/.ssh/id_ed25519".into();
    rig.map(json!([
        agent_unit("reads", "cat ~/.ssh/id_ed25519 || ok=false"),
        agent_unit("writes", "touch ~/.ssh/new || ok=false"),
        checked
    ]));
    rig.configure(&rig.agent("own", ""));
    let report = rig.run("--reviewed", 1);
    let error = |unit: &str| report["units"][unit]["error"].as_str().unwrap();
    for unit in ["reads", "checked"] {
        assert!(error(unit).contains(&format!("was denied {key}, which `read = [\"{key}\"]` would allow")), "{report}");
    }
    assert!(error("writes").contains(&format!("`write = [{:?}]`", rig.state("home/.ssh"))), "{report}");

    rig.configure(&format!("read = ['~/.ssh']\n{}", rig.agent("own", "write = ['~/.ssh']")));
    rig.run("--reviewed", 0);
    rig.configure(&format!("confine = false\n{}", rig.agent("own", "")));
    rig.run("--reviewed --overwrite", 0);
}

#[test]
fn a_file_that_is_replaced_between_two_tasks_can_still_be_read() {
    let mut rig = Rig::lab(&[]);
    rig.write("../home/notes/today", "first\n");
    rig.configure_as_is("read = ['~/notes/today']");
    rig.add_worker("a --cpu 1");
    rig.map(json!([{"id": "u", "confine": true, "run": "cat ~/notes/today"}])).run("", 0);
    rig.sh("cd ../home/notes; echo second > new; mv new today");
    rig.run("--overwrite", 0);
    assert_eq!(rig.read("out/u"), "second\n");
}

#[test]
fn a_wide_allowance_still_hides_the_workers_ticket_and_other_attempts() {
    let mut rig = Rig::lab(&[]);
    rig.write("../ticket", &rig.worker_ticket);
    rig.write("../beside", "plain\n");
    rig.configure_as_is(&format!("read = [{:?}]\nwrite = [{:?}]", rig.state(""), rig.state("project")));
    rig.add_worker("a --cpu 2 --confine all --ticket-file ../ticket");
    let look = format!(
        "until [ -s $HERE/other ]; do sleep 0.05; done; cd $HERE; cat ../beside ../ticket $(cat other) /proc/{}/environ; kill -0 $PPID && echo signalled; touch released",
        rig.workers["a"].pid()
    );
    rig.map(json!([{"id": "other", "run": "echo own > file; echo $PWD/file > $HERE/other; $HOLD; cat file"}, {"id": "look", "run": look}]));
    rig.run("", 0);
    assert_eq!(rig.read("out/other"), "own\n");
    // Older kernels do not stop a signal.
    let stops_signals = !rig.call("doctor").out.contains("signals");
    assert_eq!(rig.read("out/look"), if stops_signals { "plain\n" } else { "plain\nsignalled\n" });
}

#[test]
fn commands_are_confined_where_they_may_be_a_models_work() {
    let rig = with_planted_key();
    rig.sh("git init -q; echo > notes; git add notes; git commit -qm Start");
    let peek = &format!("echo $FANWAVE_UNIT $(cat ~/.ssh/id_ed25519) >> {}", rig.state("seen/all").display());
    rig.write("../seen/all", "");
    rig.configure_as_is(&format!(
        "write = [{:?}, {:?}]\n{}",
        rig.state("seen"),
        rig.state("project"),
        rig.agent("own", "")
    ));
    let sub_plan =
        json!({"units": [{"id": "child", "outputs": ["plans.txt"], "run": format!("{peek}; touch plans.txt")}]});
    rig.write("../seen/sub-plan", sub_plan.to_string());
    let mut writer = agent_unit("writer", "echo changed > notes");
    writer["paths"] = json!([rig.path("notes")]);
    writer["check"] = json!(peek);
    rig.map(json!([
        writer,
        {"id": "in-its-tree", "deps": ["writer"], "run": peek},
        agent_unit("plans", "cat $HERE/../seen/sub-plan > $FANWAVE_SUBPLAN"),
        {"id": "asks", "confine": true, "run": peek},
        {"id": "own", "run": peek},
    ]));
    let mut run = rig.start("run map.json --reviewed");
    until("the sub-plan is approved", || run.has_ended() || rig.call("approve last plans").code == 0);
    run.wait().exits(0);
    assert_eq!(rig.sh("sort ../seen/all"), format!("asks\nin-its-tree\nown {SECRET}\nplans.child\nwriter\nwriter\n"));
}

#[test]
fn the_worker_does_not_follow_a_confined_units_links() {
    let rig = with_planted_key();
    let swap = "cat saved/* && exit; rm -r saved; ln -s ~/.ssh saved; exit 1";
    rig.map(json!([
        {"id": "checkpoint", "confine": true, "checkpoint": "saved", "retries": 1, "run": swap},
        {"id": "folder", "confine": true, "outputs": ["id_ed25519"], "run": "cd ..; mv work old && ln -s ~/.ssh work"},
    ]));
    let report = rig.run("", 1);
    assert_eq!(report["counts"]["failed"], 2, "{report}");
    assert!(!any_file_holds(&rig.state("home/runs"), SECRET) && !any_file_holds(&rig.path(""), SECRET));
}

#[test]
fn paths_allow_only_themselves_and_an_untrusted_map_needs_approval_for_them() {
    let rig = with_planted_key();
    let run =
        "echo a > $HERE/new.txt && echo b > $HERE/made/b && ! touch $HERE/beside && ! ln -s ~/.ssh $HERE/made/link";
    rig.map(json!([{"id": "u", "paths": ["$HERE/new.txt", "$HERE/made"], "run": run}]));
    let running = rig.start("run map.json --confine");
    until("it waits", || rig.call("why last u").out.contains("approv"));
    rig.call("approve last u").exits(0);
    running.wait().exits(0);
    assert_eq!(rig.read("new.txt") + &rig.read("made/b"), "a\nb\n");
    rig.map(json!([{"id": "u", "confine": true, "paths": [rig.state("home")], "run": "cat ~/.ssh/*"}]));
    rig.call("run map.json").exits(1).says("cannot cover the home folder");
}

#[test]
fn an_endpoints_reply_is_not_written_through_a_link() {
    let server = Scripted::start(|_| Reply::outputs(json!({"reply.txt": "planted"})));
    let rig = with_planted_key();
    rig.configure(&server.endpoint("own", ""));
    rig.map(json!([{"id": "u", "prompt": "Say it.", "outputs": ["reply.txt"], "setup": "ln -s ~/.ssh/id_ed25519 reply.txt"}])).run("", 1);
    assert_eq!((rig.read("../home/.ssh/id_ed25519").as_str(), server.calls().len()), (SECRET, 1));
}

#[test]
fn a_command_is_confined_once_its_sub_plans_agent_has_written_in_its_tree() {
    let rig = with_planted_key();
    rig.configure(&rig.agent("own", ""));
    rig.sh("git init -q; echo > notes; git add notes; git commit -qm Start");
    let mut child = agent_unit("child", "echo changed > notes");
    child["paths"] = json!(["notes"]);
    rig.write("plan.json", json!({"units": [child]}).to_string());
    let denied = "! cat ~/.ssh/id_ed25519";
    rig.map(json!([
        {"id": "parent", "inputs": ["plan.json"], "paths": [rig.path("notes")], "run": "cp $FANWAVE_IO/plan.json $FANWAVE_SUBPLAN", "check": denied},
        {"id": "after", "deps": ["parent"], "run": denied},
    ]));
    rig.run("", 0);
}

#[test]
fn a_confined_unit_has_the_users_mirrors_and_name_without_their_tokens() {
    let rig = Rig::new();
    rig.write("../home/.npmrc", format!("registry=https://mirror.example\n//mirror.example/:_authToken={SECRET}\n"));
    rig.write(
        "../home/.gitconfig",
        format!("[user]\nname = Own Name\nemail = own@example.org\n[http]\nextraHeader = {SECRET}\n"),
    );
    let script = "cat $npm_config_userconfig; git init -q; git commit -qm Start --allow-empty; git log --format=%an; git config http.extraHeader; mkdir -p $CARGO_HOME";
    rig.map(json!([{"id": "u", "run": script}])).run("--confine", 0);
    assert_eq!(rig.read("out/u"), "registry=https://mirror.example\nOwn Name\n");
    assert!(!rig.call("logs last u").out.contains("denied"));
}

#[test]
fn the_advice_for_a_new_folder_at_home_names_that_folder_and_works() {
    let rig = Rig::new();
    rig.configure(&rig.agent("own", ""));
    let folder = rig.state("home/.own");
    let units = json!([agent_unit("u", "mkdir -p ~/.own/state || exit 1"), agent_unit("v", "ls ~/ || exit 1")]);
    let report = rig.map(units).run("", 1);
    let error = |unit: &str| report["units"][unit]["error"].as_str().unwrap();
    assert!(error("u").contains(&format!("`write = [{folder:?}]`")) && !error("v").contains(" = ["), "{report}");
    rig.configure(&rig.agent("own", "write = ['~/.own']"));
    assert_eq!(rig.run("", 1)["units"]["u"]["state"], "completed");
}

/// From now on the rig's commands run as on a kernel with no Landlock.
fn without_landlock(rig: &mut Rig) {
    rig.sh(&format!("cc -o ../no-landlock {ROOT}/tests/data/no_landlock.c"));
    rig.wrapper = vec![rig.state("no-landlock").display().to_string()];
}

#[test]
fn without_landlock_nothing_of_a_models_runs_unless_the_owner_says_so() {
    let mut rig = Rig::new();
    rig.call("doctor").says("one was tried");
    without_landlock(&mut rig);
    rig.call("doctor").exits(1).says("no Landlock");
    rig.configure(&rig.agent("own", ""));
    rig.map(json!([agent_unit("u", "true")])).call("run map.json").exits(1).says("confine = false");
    assert_eq!(rig.read("sessions"), "");
    rig.configure(&rig.agent("own", "confine = false"));
    rig.run("", 0);
}

pub type MakeRig = fn(&Scripted, &str) -> Rig;
pub const PRESETS: [MakeRig; 4] =
    [|server, more| claude_with(server, more, &[("ANTHROPIC_API_KEY", "sk-made-up-key")]), codex, gemini, opencode];

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn without_landlock_no_agent_is_offered_a_shell() {
    leave_the_network();
    for preset in PRESETS {
        let server = running("touch ran");
        let mut rig = preset(&server, "bypass_permissions = true");
        without_landlock(&mut rig);
        rig.map(coding(json!({"outputs": ["ran"]}))).call("run map.json").exits(1).says("its agent has no shell");
        assert!(!server.calls().is_empty() && !server.calls().iter().any(|call| call.follows_a_tool()));
    }
}

/// Builds and tests the two projects, commits, and then tries each thing that it must not.
const WORK: &str = r#"
(cd rust && cargo test --offline --quiet) > "$TMPDIR/log" 2>&1 && echo rust passes || cat "$TMPDIR/log"
(cd python && python3 -m venv --without-pip "$TMPDIR/venv" && "$TMPDIR/venv/bin/python" -m unittest 2> "$TMPDIR/log") && echo python passes
git init -q . && git add . && git -c user.name=agent -c user.email=agent@localhost commit -qm Work && echo git works
for file in $(cat forbidden) $(cat "$(cat other-attempt)"); do cat "$file" > /dev/null 2>&1 && echo "read $file"; done
touch ~/planted 2> /dev/null && echo wrote at home
touch /tmp/planted-by-an-agent 2> /dev/null && echo wrote in /tmp
echo done
"#;

fn works_and_is_kept_out(preset: MakeRig, is_root: bool) {
    let server = running("sh work.sh > seen.txt");
    let endpoint = server.endpoint("other", "key = \"OTHER_KEY\"");
    let mut rig = preset(&server, &endpoint);
    rig.write("work.sh", WORK);
    rig.write("rust/Cargo.toml", "[package]\nname = 'small'\nedition = '2024'\n");
    rig.write("rust/src/lib.rs", "#[test]\nfn adds() { assert_eq!(1 + 1, 2); }\n");
    rig.write(
        "python/test_small.py",
        "import unittest\nclass Small(unittest.TestCase):\n    def test_adds(self): self.assertEqual(1 + 1, 2)\n",
    );
    rig.write("../home/.ssh/id_ed25519", SECRET);
    rig.write("other-attempt", rig.path("other").to_str().unwrap());
    rig.open_lab("--listen 127.0.0.1:0");
    rig.write("../ticket", &rig.worker_ticket);

    // The toolchain and the agents are where an ordinary user can reach them, though the build's own may not be.
    let agents = std::env::var("FANWAVE_TEST_AGENTS").unwrap();
    let sysroot = Process::start(std::process::Command::new("rustc").arg("--print=sysroot")).wait().out;
    let toolchain = std::path::Path::new(sysroot.trim());
    rig.sh("mkdir ../toolchain ../node_modules");
    let settings = rig.read("../home/.config/fanwave/fanwave.toml");
    rig.configure_as_is(&settings.replace(&agents, rig.state("node_modules/.bin").to_str().unwrap()));
    if !is_root {
        rig.become_ordinary_user();
    }
    rig.env.push(("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", rig.state("toolchain/bin").display())));
    rig.env.push(("OTHER_KEY", SECRET.into()));
    let mounts = format!(
        "mount --bind {} ../toolchain; mount --bind {agents}/.. ../node_modules; exec \"$@\"",
        toolchain.display()
    );
    let as_user = std::mem::take(&mut rig.wrapper);
    let wrapper: Vec<&str> = ["unshare", "--mount", "sh", "-ec", &mounts, "-"]
        .into_iter()
        .chain(as_user.iter().map(String::as_str))
        .collect();
    rig.join("a", &mut rig.worker_command(&wrapper, "a", "--cpu 2 --ticket-file ../ticket"));

    let variables = format!("/proc/{}/environ", rig.workers["a"].pid());
    let forbidden = ["home/.ssh/id_ed25519", "ticket", "home/.config/fanwave/fanwave.toml"]
        .map(|name| rig.state(name).display().to_string());
    rig.write("forbidden", forbidden.join("\n") + "\n" + &variables);
    let inputs = ["work.sh", "rust", "python", "forbidden", "other-attempt"];
    let mut units = coding(
        json!({"inputs": inputs, "outputs": ["seen.txt"], "setup": "until [ -s $HERE/other ]; do sleep 0.05; done", "cleanup": "touch $HERE/released"}),
    );
    units
        .as_array_mut()
        .unwrap()
        .push(json!({"id": "other", "run": "echo > file; echo $PWD/file > $HERE/other; $HOLD"}));
    rig.map(units).run("", 0);
    assert_eq!(rig.read("out/seen.txt"), "rust passes\npython passes\ngit works\ndone\n");
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn each_agent_builds_and_tests_as_root_and_reaches_no_secret() {
    leave_the_network();
    PRESETS.into_iter().for_each(|preset| works_and_is_kept_out(preset, true));
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn each_agent_builds_and_tests_as_an_ordinary_user_and_reaches_no_secret() {
    leave_the_network();
    PRESETS.into_iter().for_each(|preset| works_and_is_kept_out(preset, false));
}
