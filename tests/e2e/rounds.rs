//! Further attempts that go on from a draft: repair, review, questions and resolving a merge.

use serde_json::{Value, json};

use crate::models::{ask, rig_with};
use crate::rig::*;
use crate::scripted::{Reply, Scripted};
use crate::worktrees::{branches, with_repository};

pub fn with_agent(rig: Rig) -> Rig {
    let rig = with_repository(rig);
    rig.configure(&rig.agent("mine", ""));
    rig
}

/// The stand-in agent runs `script`, with the user's folder as `$1`, and may change `src/N.txt`.
pub fn writer(n: usize, script: &str, more: Value) -> Value {
    let mut unit = json!({"id": format!("w{n}"), "prompt": format!("DO {script}"), "paths": [format!("src/{n}.txt")]});
    unit.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    unit
}

/// A script's way to end with this in place of the usual verdict.
pub fn says(ending: Value) -> String {
    format!("echo '{ending}'; exit")
}

fn merged(rig: &Rig, report: &Value, file: &str) -> String {
    rig.sh(&format!("git show fanwave/{}:{file}", report["run"].as_str().unwrap()))
}

fn sessions(rig: &Rig) -> Vec<String> {
    let mut units: Vec<String> =
        rig.read("sessions").lines().map(|line| line.split_once(' ').unwrap().1.into()).collect();
    units.sort();
    units
}

const NEEDS_TWO: &str = "n=$(grep -c more src/0.txt); echo only $n of them; test $n = 2";

#[test]
fn a_retry_within_the_run_starts_from_the_files_and_is_shown_what_the_check_printed() {
    let rig = with_agent(Rig::new());
    let report =
        rig.map(json!([writer(0, "echo more >> src/0.txt", json!({"check": NEEDS_TWO, "retries": 1}))])).run("", 0);
    assert_eq!(merged(&rig, &report, "src/0.txt"), "old\nmore\nmore\n");
    let brief = rig.read("brief-w0");
    assert!(brief.contains(NEEDS_TWO) && brief.contains("only 1 of them") && brief.contains("check failed"), "{brief}");
    rig.call("logs last w0 --attempt 1").exits(0).says("only 1 of them");
    rig.call("logs last w0 --attempt 3").exits(2).says("2 have ended");
}

#[test]
fn failed_work_arrives_as_a_branch_outlasts_gc_and_is_what_a_new_run_goes_on_from() {
    let mut rig = with_agent(Rig::lab(&[]));
    rig.add_worker("a");
    let unit = writer(0, "echo more >> src/0.txt", json!({"check": NEEDS_TWO, "outputs": ["notes/said.txt"]}));
    let report = rig.map(json!([unit])).run("", 1);
    assert_eq!(branches(&rig, &report), ["fanwave/RUN-w0-failed"]);
    rig.call("diff last w0").exits(0).says("+more");
    rig.call("land last").exits(2).says("no merged result");
    rig.call("gc --older-than 0s").exits(0);
    rig.call("fetch last --partial --out part").says("notes/said.txt");
    assert_eq!(rig.read("part/notes/said.txt.draft"), "made by w0\n");
    let report = rig.call("retry last --json").exits(0).json();
    assert_eq!(merged(&rig, &report, "src/0.txt"), "old\nmore\nmore\n");
    assert!(rig.read("brief-w0").contains("only 1 of them"));
}

#[test]
fn a_write_outside_paths_can_be_undone_in_the_usual_way_and_an_idle_writer_is_noted() {
    let rig = with_agent(Rig::new());
    let script =
        "if [ $FANWAVE_ATTEMPT = 1 ]; then echo new | tee src/0.txt src/5.txt; else git checkout src/5.txt; fi";
    let report =
        rig.map(json!([writer(0, script, json!({"retries": 1})), writer(1, "true", json!({}))])).run("--reviewed", 0);
    assert_eq!([merged(&rig, &report, "src/0.txt"), merged(&rig, &report, "src/5.txt")], ["new\n", "old\n"]);
    rig.call("status last").says("w1: its agent has changed nothing");
}

#[test]
fn an_endpoint_is_shown_its_last_answer_and_what_the_check_made_of_it() {
    let server = Scripted::start(|call| {
        let is_shown_both = call.text.contains("a first try") && call.text.contains("11 is too long");
        Reply::outputs(json!({"a.txt": if is_shown_both { "short" } else { "a first try" }}))
    });
    let rig = rig_with(&server.endpoint("m", ""));
    let check = "n=$(wc -c < a.txt); test $n -lt 8 || { echo $n is too long; false; }";
    rig.map(json!([ask("a", json!({"check": check, "retries": 1}))])).run("", 0);
    assert_eq!(rig.read("out/a.txt"), "short");
}

/// It says no to `w1` until that has this many lines.
fn review(lines: usize, more: Value) -> Value {
    let no = says(json!({"ok": false, "reason": "w1 needs another line", "units": ["w1"]}));
    let prompt = format!(
        "DO cp $FANWAVE_IO/fanwave-review.diff $1/reviewed; [ $(wc -l < src/1.txt) -ge {lines} ] && true || {{ {no}; }}"
    );
    let mut unit = json!({"id": "review", "prompt": prompt, "reviews": ["w0", "w1"]});
    unit.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    unit
}

fn two_writers() -> Vec<Value> {
    many(2, |n| writer(n, &format!("echo more {n} >> src/{n}.txt"), json!({})))
}

#[test]
fn a_review_sends_back_only_what_it_names_and_other_readers_wait_for_its_yes() {
    let rig = with_agent(Rig::new());
    let after = json!({"id": "after", "deps": ["w1"], "run": "cat src/1.txt"});
    let report = rig.map([two_writers(), vec![review(3, json!({})), after]].concat()).run("--reviewed", 0);
    assert_eq!(sessions(&rig), ["review", "review", "w0", "w1", "w1"]);
    assert_eq!([rig.read("out/after"), merged(&rig, &report, "src/1.txt")], ["old\nmore 1\nmore 1\n"; 2]);
    assert_eq!([&report["units"]["w0"]["rounds"], &report["units"]["w1"]["rounds"]], [&Value::Null, &json!(1)]);
    assert!(rig.read("brief-w1").contains("sent back by review: mine says no: w1 needs another line"));
    assert!(rig.read("reviewed").contains("# The changes of w0") && rig.read("reviewed").contains("+more 1\n+more 1"));
    rig.call("status last").says("round 2").says("Note: review: sent back w1");
    assert!(rig.read("brief-review").contains("- w0; was told \"DO echo more 0"));
}

#[test]
fn rounds_are_bounded_and_a_new_run_goes_on_from_the_last() {
    let rig = with_agent(Rig::new());
    let report =
        rig.map([two_writers(), vec![review(4, json!({"rounds": 1, "retries": 3}))]].concat()).run("--reviewed", 1);
    let states = ["w0", "w1", "review", "merge"].map(|unit| report["units"][unit]["state"].as_str().unwrap());
    assert_eq!(states, ["completed", "completed", "failed", "blocked"]);
    assert_eq!(branches(&rig, &report), ["fanwave/RUN-w0", "fanwave/RUN-w1"]);
    rig.write("sessions", "");
    let report = rig.call("retry last --json").exits(0).json();
    assert_eq!(sessions(&rig), ["review", "review", "w1"]);
    assert_eq!(merged(&rig, &report, "src/1.txt").lines().count(), 4);
}

#[test]
fn rounds_count_against_the_budget() {
    let rig = with_agent(Rig::new());
    let report = rig.map([two_writers(), vec![review(3, json!({}))]].concat()).run("--reviewed --max-calls 3", 1);
    assert_eq!((&report["units"]["w1"]["failure"], sessions(&rig).len()), (&json!("budget"), 3));
    assert_eq!(branches(&rig, &report), ["fanwave/RUN-w0", "fanwave/RUN-w1-failed"]);
}

#[test]
fn reviews_that_could_never_end_are_refused() {
    let rig = with_agent(Rig::new());
    let reviewer = |id: &str, of: Value| json!({"id": id, "prompt": "Look.", "reviews": of});
    let chain = [writer(0, "true", json!({})), writer(1, "true", json!({"deps": ["w0"]}))];
    for (reviews, words) in [
        (vec![reviewer("r", json!(["w0", "w1"]))], "give w0 a review of its own"),
        (vec![reviewer("r", json!(["w1"])), reviewer("s", json!(["w1"]))], "a unit has one review"),
        (vec![reviewer("r", json!(["w2"]))], "which is not a unit"),
        (vec![json!({"id": "r", "run": "true", "reviews": ["w1"]})], "only a model unit"),
        (vec![json!({"id": "r", "prompt": "Look.", "reviews": ["w1"], "rounds": 21})], "limit of 20"),
    ] {
        rig.map([&chain[..], &reviews].concat()).call("plan map.json").exits(2).says(words);
    }
    rig.map([&chain[..], &[reviewer("r", json!(["w0"])), reviewer("s", json!(["w1"]))]].concat()).run("--reviewed", 0);
}

#[test]
fn a_question_holds_no_booking_and_outlasts_the_coordinator() {
    let mut rig = with_agent(Rig::lab(&[]));
    rig.add_worker("a");
    let script = format!(
        "echo more >> src/0.txt; [ $FANWAVE_ATTEMPT = 2 ] || {{ {}; }}",
        says(json!({"question": "Tabs or spaces?"}))
    );
    let run = rig.map(json!([writer(0, &script, json!({}))])).start("run map.json --json");
    until("it has asked", || rig.status()["units"]["w0"]["question"] == "Tabs or spaces?");
    assert_eq!(rig.worker("a")["running"], 0);
    rig.call("diff last w0").exits(0).says("+more");
    assert!(!rig.call("why last w0").says("Tabs or spaces?").out.contains("no runner"));
    rig.call("answer last merge yes").exits(2).says("waits for no answer");
    rig.start_coordinator();
    until("it asks again", || rig.status()["held_up"].as_str().is_some_and(|why| why.contains("fanwave answer")));
    rig.call("answer last w0 Spaces.").exits(0);
    assert_eq!(merged(&rig, &run.wait().exits(0).json(), "src/0.txt"), "old\nmore\nmore\n");
    assert!(rig.read("brief-w0").contains("You asked: Tabs or spaces?\nThe answer: Spaces."));
}

#[test]
fn diff_shows_a_writer_at_work() {
    let rig = with_agent(Rig::new());
    let run = rig
        .map(json!([writer(
            0,
            "echo half > src/0.txt; while [ -d $1 -a ! -e $1/released ]; do sleep 0.05; done; echo whole > src/0.txt",
            json!({})
        )]))
        .start("run map.json");
    until("its changes show", || rig.call("diff last w0").out.contains("-old\n+half"));
    rig.release();
    run.wait().exits(0);
    rig.call("diff last merge").exits(0).says("-old\n+whole");
}

fn rival(id: &str, more: Value) -> Value {
    let mut unit = json!({"id": id, "worktree": "write", "run": format!("echo {id} > src/0.txt")});
    unit.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    unit
}

#[test]
fn a_conflict_names_its_units_and_files_where_there_is_no_agent() {
    let report = with_agent(Rig::new()).map(json!([rival("a", json!({})), rival("b", json!({}))])).run("", 1);
    assert_eq!(report["units"]["merge"]["error"], "the changes of b conflict with those of a in src/0.txt");
}

#[test]
fn a_conflict_goes_to_an_agent_whose_resolution_must_pass_the_checks() {
    let rig = with_repository(Rig::new());
    let resolver = "cat > $0/brief-$FANWAVE_UNIT; [ $FANWAVE_UNIT != merge ] || . $0/resolve; echo '{\"ok\": true}'";
    rig.configure(&format!("[agent.mine]\ncommand = [\"sh\", \"-c\", {resolver:?}, {:?}]\n", rig.path("")));
    let check = json!({"check": "grep -x a src/0.txt || { echo a is go''ne; false; }"});
    rig.map(json!([rival("a", check), rival("b", json!({})), writer(1, "", json!({}))]));
    rig.write("resolve", "true");
    let report = rig.run("--reviewed", 1);
    assert_eq!(report["units"]["merge"]["error"], "src/0.txt still has the markers of a conflict");
    rig.write("resolve", "if grep -q '<<<' src/0.txt; then echo b > src/0.txt; else echo a >> src/0.txt; fi");
    let report = rig.call("retry last --json").exits(0).json();
    assert_eq!(merged(&rig, &report, "src/0.txt"), "b\na\n");
    assert!(rig.read("brief-merge").contains("a is gone"), "{}", rig.read("brief-merge"));
    let history = rig.sh(&format!("git log -p --cc fanwave/{}", report["run"].as_str().unwrap()));
    assert!(!history.contains("<<<") && history.matches("Merge:").count() == 1, "{history}");
}

#[test]
fn a_writer_that_follows_a_conflict_resolves_it_and_the_merge_takes_that() {
    let rig = with_agent(Rig::new());
    let script = "echo new > src/1.txt; [ $FANWAVE_ATTEMPT = 1 ] || echo both > src/0.txt";
    let last = json!({"id": "last", "deps": ["w1", "c"], "worktree": "read", "run": "cat src/[012].txt"});
    let follower = writer(1, script, json!({"deps": ["a", "b"], "retries": 1, "setup": "grep both src/0.txt"}));
    let after_one = json!({"id": "c", "deps": ["b"], "paths": ["src/2.txt"], "run": "echo c > src/2.txt"});
    let units = json!([rival("a", json!({})), rival("b", json!({})), after_one, follower, last]);
    let report = rig.map(units).run("--reviewed", 0);
    rig.call("diff last w1").exits(0).says("-old\n+both").says("+new");
    let brief = rig.read("brief-w1");
    assert!(brief.contains("conflict with those of a in src/0.txt"), "{brief}");
    assert_eq!((rig.read("out/last"), sessions(&rig)), ("both\nnew\nc\n".into(), vec!["w1".into(), "w1".into()]));
    let history = rig.sh(&format!("git log -p --cc fanwave/{}", report["run"].as_str().unwrap()));
    assert!(!history.contains("<<<") && history.matches("Merge:").count() == 2, "{history}");
    assert_eq!(merged(&rig, &report, "src/0.txt"), "both\n");
}

#[test]
fn each_worktree_is_prepared_and_writers_share_a_file_that_is_made_anew() {
    let rig = with_repository(Rig::new());
    rig.write("local.env", "secret\n");
    let lock = "cat src/[01].txt > src/5.txt";
    let unit = |n: usize| json!({"id": format!("w{n}"), "paths": [format!("src/{n}.txt"), "src/5.txt".to_owned()], "run": format!("echo new {n} > src/{n}.txt; {lock}"), "check": "grep secret ready.o"});
    let map = |copy: &str| json!({"worktree": {"setup": "cp local.env ready.o", "copy": [copy], "regenerate": {"./src/5.txt": lock}}, "units": many(2, unit)});
    rig.write("map.json", map("local.env").to_string());
    assert_eq!(merged(&rig, &rig.run("", 0), "src/5.txt"), "new 0\nnew 1\n");
    rig.write("local.env", "another\n");
    rig.call("retry last").exits(1).says("check failed");
    for (copy, words) in
        [("src/0.txt", "does not ignore"), ("absent", "does not hold"), ("../home", "inside the repository")]
    {
        rig.write("map.json", map(copy).to_string());
        rig.call("run map.json").exits(2).says(words);
    }
}

#[test]
fn work_that_passes_its_check_needs_no_verdict_but_a_review_and_an_idle_writer_do() {
    let rig = with_agent(Rig::new());
    let checked = json!({"check": "true"});
    let silent = |id: &str, more: Value| {
        let mut unit = ask(id, more);
        (unit["prompt"], unit["check"]) = ("DO exit".into(), "true".into());
        unit
    };
    let units = json!([
        writer(0, "echo new > src/0.txt; exit", checked.clone()),
        writer(1, "exit", checked),
        silent("plain", json!({})),
        silent("look", json!({"type": "review"})),
    ]);
    let report = rig.map(units).run("--reviewed", 1);
    let failures = ["w0", "w1", "plain", "look"].map(|unit| report["units"][unit]["failure"].as_str());
    assert_eq!(failures, [None, Some("verdict"), None, Some("verdict")]);
}

#[test]
fn a_brief_is_printed_as_its_agent_gets_it() {
    let rig = with_agent(Rig::new());
    rig.write("notes.txt", "");
    rig.map(json!([writer(0, "true", json!({"check": "test -s src/0.txt", "inputs": ["notes.txt"]}))])).run("", 0);
    let printed = rig.call("plan map.json --brief w0").exits(0).says("`src/0.txt`").says("test -s src/0.txt").out;
    let sent = rig.read("brief-w0");
    let work = sent.split('`').find_map(|path| path.strip_suffix("/notes.txt")).unwrap();
    assert_eq!(printed.trim(), sent.replace(work, "$FANWAVE_IO").trim());
    rig.call("plan map.json --brief merge").exits(2).says("no model unit");
}
