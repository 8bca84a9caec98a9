//! Results reach their folder whole, and cost no file of the user's.

use std::collections::BTreeMap;

use serde_json::json;

use crate::rig::*;

fn each(rig: &Rig, flags: &str, command: &[&str]) -> Finished {
    Process::start(rig.command(&format!("each {flags} --")).args(command)).wait()
}

#[test]
fn a_result_folder_is_merged_and_a_file_in_the_way_is_left_alone() {
    let rig = Rig::new();
    rig.write("out/d/mine", "mine");
    rig.write("out/d/a", "also mine");
    rig.map(json!([{"id": "u", "outputs": ["d"], "run": "mkdir d; echo a > d/a; echo b > d/b"}]));
    rig.call("run map.json --out out").exits(1).says("different d/a").says("fanwave fetch");
    assert_eq!(["mine", "a", "b"].map(|name| rig.read(&format!("out/d/{name}"))), ["mine", "also mine", "b\n"]);
    rig.call("gc --older-than 0s").exits(0).says("Spared");
    rig.call("fetch last --out out").exits(1);
    rig.call("fetch last --out out --overwrite").exits(0);
    assert_eq!(["mine", "a"].map(|name| rig.read(&format!("out/d/{name}"))), ["mine", "a\n"]);
}

#[test]
fn overwrite_replaces_no_folder_and_writes_through_no_link() {
    let rig = Rig::new();
    rig.write("out/file/mine", "mine");
    rig.write("elsewhere/x", "mine");
    rig.sh("ln -s ../elsewhere out/folder; ln -s ../elsewhere/x out/linked");
    let run = "echo f > file; mkdir folder; echo x > folder/x; echo l > linked";
    rig.map(json!([{"id": "u", "outputs": ["file", "folder", "linked"], "run": run}]));
    rig.call("run map.json --out out --overwrite").exits(1).says("different file, folder");
    assert_eq!([rig.read("out/file/mine"), rig.read("elsewhere/x"), rig.read("out/linked")], ["mine", "mine", "l\n"]);
}

#[test]
fn each_delivers_what_its_tasks_create_or_change_and_a_retry_redoes_only_what_changed() {
    let rig = Rig::new();
    ["a", "b", "c"].iter().for_each(|name| rig.write(&format!("d/{name}.txt"), format!("colour {name}\n")));
    let script = "echo {} >> $0/ran; [ {} = d/c.txt ] || sed -i s/colour/color/ {}; wc -w < {} > {}.words";
    each(&rig, "--glob d/*.txt --out out", &["sh", "-c", script, rig.path("").to_str().unwrap()])
        .exits(0)
        .says("Outputs: out/d/a.txt, ");
    assert_eq!(
        rig.sh("ls out/d | xargs; cat out/d/a.txt d/a.txt"),
        "a.txt a.txt.words b.txt b.txt.words c.txt.words\ncolor a\ncolour a\n"
    );
    rig.sh("rm ran d/c.txt; echo colour me too > d/a.txt");
    rig.call("retry last").exits(0);
    assert_eq!(rig.sh("ls out/d | xargs; cat out/d/a.txt.words"), "a.txt a.txt.words b.txt b.txt.words\n3\n");
    assert_eq!(rig.read("ran"), "d/a.txt\n");
}

#[test]
fn results_beside_their_originals_are_no_items_of_a_retry() {
    let rig = Rig::new();
    ["a", "b"].iter().for_each(|name| rig.write(&format!("photos/{name}.jpg"), name));
    each(&rig, "--glob photos/*.jpg --output photos", &["cp", "{item}", "photos/{item:stem}-small.jpg"]).exits(0);
    rig.write("photos/a.jpg", "edited");
    rig.call("retry last").exits(0).says("as an earlier run's result");
    assert_eq!(rig.sh("ls photos | xargs; cat photos/a-small.jpg"), "a-small.jpg a.jpg b-small.jpg b.jpg\nedited");
}

#[test]
fn a_retry_of_an_edit_in_place_neither_repeats_it_nor_removes_the_file() {
    let rig = Rig::new();
    each(&rig, "--range 1-2 --out .", &["sh", "-c", "echo costly > {}.txt"]).exits(0);
    rig.write("3.txt", "bad\n");
    let edit = ["sh", "-c", "! grep -q bad {} && echo more >> {}"];
    each(&rig, "--glob *.txt --out . --overwrite", &edit).exits(1);
    rig.write("3.txt", "mended\n");
    rig.call("retry last --overwrite").exits(0).says("before an earlier run edited it").says("--overwrite: 3.txt");
    rig.call("retry last").exits(0);
    assert_eq!(rig.sh("cat *.txt | xargs"), "costly more costly more mended more\n");
    each(&rig, "--glob 1.txt --out . --overwrite", &["chmod", "600", "{}"]).exits(0);
    assert_eq!(rig.sh("stat -c %a 1.txt"), "600\n");
}

#[test]
fn overwrite_spares_a_source_that_was_edited_during_the_run() {
    let rig = Rig::new();
    rig.write("a.md", "colour\n");
    let script = format!("echo mine >> {}; sed -i s/colour/color/ {{}}", rig.path("a.md").display());
    each(&rig, "--glob *.md --out . --overwrite", &["sh", "-c", &script]).exits(1).says("different a.md");
    assert_eq!(rig.read("a.md"), "colour\nmine\n");
}

#[test]
fn fetching_an_earlier_run_leaves_its_retrys_results() {
    let rig = Rig::new();
    rig.write("script", "mkdir d; echo old > d/x; touch d/gone");
    let first = rig.map(json!([{"id": "u", "inputs": ["script"], "outputs": ["d"], "run": "sh script"}])).run("", 0);
    rig.write("script", "mkdir d; echo new > d/x; touch d/y");
    rig.call("retry last").exits(0).says("does not make: out/d/gone");
    rig.call(&format!("fetch {} --out out", first["run"].as_str().unwrap())).exits(1);
    assert_eq!(rig.sh("cat out/d/x out/d/y"), "new\n");
}

#[test]
fn files_that_a_renamed_folder_brings_are_changes() {
    for staging in ["copy", "overlay"] {
        let mut rig = Rig::new();
        rig.env.push(("FANWAVE_STAGING", staging.into()));
        rig.sh("mkdir -p p/cur p/new; echo 1 > p/cur/f; echo 2 > p/new/f; touch -d 2020-01-01 p/*/f p/*");
        each(&rig, "--range 1-1 --input p --out out", &["sh", "-c", "rm -r p/cur; mv p/new p/cur"]).exits(0);
        assert_eq!(rig.read("out/p/cur/f"), "2\n", "{staging}");
    }
}

#[test]
fn what_each_cannot_send_or_deliver_is_told() {
    let rig = Rig::new();
    rig.sh(
        "mkdir raw data; echo 1 > raw/a.db; echo log > data/a.wal; ln -s ../raw/a.db data/a.db; echo raw/a.db > list",
    );
    let linked =
        each(&rig, "--glob data/*.db", &["sh", "-c", "cat {}; rm data/{item:stem}.wal; touch \"$(printf 'x\\351')\""]);
    assert_eq!(linked.exits(0).says("it deleted the *.wal beside its item").out, "1\n");
    each(&rig, "--lines list", &["sh", "-c", "cat {} | wc -l"])
        .exits(0)
        .says("\"raw/a.db\" exists here and was not sent");
    each(&rig, "--range 1-1", &["echo", "a{}", "{item}"]).exits(0).says("stays as it is");
}

#[test]
fn an_in_place_unit_runs_again_before_a_later_one_writes_the_same_file_again() {
    let rig = Rig::new();
    let map = |line: &str| {
        json!([
            {"id": "a", "paths": ["$HERE/f"], "run": "echo A > $HERE/f; echo >> $HERE/ran"},
            {"id": "b", "deps": ["a"], "paths": ["$HERE/f"], "run": format!("echo {line} >> $HERE/f")},
        ])
    };
    rig.map(map("B1")).run("", 0);
    rig.call("retry last").exits(0);
    assert_eq!(rig.read("ran"), "\n");
    rig.map(map("B2")).call("retry last --map map.json").exits(0);
    assert_eq!(rig.read("f"), "A\nB2\n");
}

#[test]
fn a_standard_output_that_is_a_result_is_whole_and_an_empty_one_is_not_written() {
    let rig = Rig::new();
    rig.map(json!([{"id": "long", "run": "seq 4000000"}, {"id": "quiet", "run": "true"}])).run("", 0);
    assert_eq!(rig.sh("seq 4000000 | cmp - out/long; ls out"), "long\n");
}

#[test]
fn a_command_has_ended_when_its_outputs_are_closed() {
    let rig = Rig::new();
    let run = "(sleep 1.5; echo late) > o & sleep 300 > /dev/null & echo $! > $HERE/pid";
    rig.map(json!([{"id": "u", "outputs": ["o"], "run": run}])).run("", 0);
    assert_eq!(rig.read("out/o"), "late\n");
    assert!(!is_alive(&rig.read("pid")));
    rig.call("logs last u").says("[fanwave: stop").says("sleep");
}

#[test]
fn a_result_made_under_other_variables_is_not_reused() {
    let mut rig = Rig::new();
    rig.write("build.sh", "echo $MODE");
    rig.map(json!([
        {"id": "cached", "cache": true, "inputs": ["build.sh"], "run": "sh build.sh"},
        {"id": "named", "run": "echo $MODE"},
    ]));
    rig.env = vec![("MODE", "debug".into())];
    rig.run("", 0);
    rig.env.push(("TERM", "another".into()));
    assert_eq!(rig.run("", 0)["units"]["cached"]["reused"], true);
    rig.env = vec![("MODE", "release".into())];
    rig.call("retry last").exits(0).says("have changed since the earlier run: MODE");
    assert_eq!([rig.read("out/cached"), rig.read("out/named")], ["release\n"; 2]);
}

#[test]
fn an_in_place_result_is_reused_only_while_it_is_the_latest() {
    let rig = Rig::new();
    rig.map(json!([
        {"id": "deploy", "inputs": ["version"], "paths": ["$HERE/live"], "run": "cp version $HERE/live"},
        {"id": "probe", "deps": ["deploy"], "item_count": 2, "run": "cat $HERE/live"},
    ]));
    rig.write("version", "1");
    rig.run("", 0);
    for version in ["2", "1"] {
        rig.write("version", version);
        rig.call("retry last").exits(0);
        assert_eq!([rig.read("live"), rig.read("out/probe")], [version.to_owned(), version.repeat(2)]);
    }
}

/// Who wrote the file that is at a path now.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Writer {
    User,
    Chain(u32),
}

const PATHS: [&str; 6] = ["top", "d/a", "d/b", "d/sub/c", "d/sub/e", "d/f"];

/// A user who runs, retries and edits at random, and what the folder of results must then hold.
struct Story {
    rig: Rig,
    random: fastrand::Rng,
    chain: u32,
    expected: BTreeMap<&'static str, (String, Writer)>,
    told: Vec<String>,
}

impl Story {
    fn edit(&mut self, step: u32) {
        let path = PATHS[self.random.usize(..PATHS.len())];
        if self.random.bool() && self.expected.remove(path).is_some() {
            std::fs::remove_file(self.rig.path(&format!("out/{path}"))).unwrap();
        } else {
            // As long as a result, so that only the bytes tell the two apart.
            let text = format!("u{}", step % 10);
            self.rig.write(&format!("out/{path}"), &text);
            self.expected.insert(path, (text, Writer::User));
        }
        self.told.push(format!("edit {path}"));
    }

    fn run(&mut self) {
        let is_retry = self.chain > 0 && self.random.u8(..3) > 0;
        let (overwrite, fails) = (self.random.u8(..4) == 0, self.random.u8(..6) == 0);
        let mut made = BTreeMap::new();
        for path in PATHS {
            if path == "top" || self.random.bool() {
                made.insert(path, format!("r{}", self.random.u8(..3)));
            }
        }
        let script: String =
            made.iter().map(|(path, text)| format!("mkdir -p d $(dirname {path}); printf {text} > {path}; ")).collect();
        self.rig.write("script", format!("{script} exit {}", u8::from(fails)));
        self.chain += u32::from(!is_retry);
        let is_blocked = !fails && self.deliver(&made, overwrite);
        let line = format!(
            "{} {}",
            if is_retry { "retry last" } else { "run map.json --out out" },
            if overwrite { "--overwrite" } else { "" }
        );
        self.told.push(format!("{line} making {made:?}, fails: {fails}"));
        let finished = self.rig.call(&line);
        assert_eq!(finished.code, i32::from(fails || is_blocked), "{:#?}\n{}", self.told, finished.err);
    }

    /// The rules of the manual. Says whether a file was in the way.
    fn deliver(&mut self, made: &BTreeMap<&'static str, String>, overwrite: bool) -> bool {
        let own = Writer::Chain(self.chain);
        self.expected.retain(|path, (_, writer)| made.contains_key(path) || *writer != own);
        let mut is_blocked = false;
        for (&path, text) in made {
            match self.expected.get(path) {
                Some((there, Writer::User)) if there == text && !overwrite => {}
                Some((there, writer)) if there != text && *writer != own && !overwrite => is_blocked = true,
                _ => _ = self.expected.insert(path, (text.clone(), own)),
            }
        }
        is_blocked
    }

    fn check(&self) {
        let out = self.rig.path("out");
        let read = |file: std::path::PathBuf| {
            (file.strip_prefix(&out).unwrap().display().to_string(), std::fs::read_to_string(&file).unwrap())
        };
        let found: BTreeMap<_, _> = files(&out).into_iter().map(read).collect();
        let expected: BTreeMap<_, _> =
            self.expected.iter().map(|(path, (text, _))| (path.to_string(), text.clone())).collect();
        assert_eq!(found, expected, "{:#?}", self.told);
    }
}

#[test]
fn no_order_of_runs_retries_and_edits_loses_a_users_file_or_delivers_a_stale_one() {
    let seeds = std::env::var("FANWAVE_RESULT_SEEDS").map_or(12, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let (random, told) = (fastrand::Rng::with_seed(seed), vec![format!("seed {seed}")]);
        let mut story = Story { rig: Rig::new(), random, chain: 0, expected: BTreeMap::new(), told };
        story.rig.map(json!([{"id": "u", "inputs": ["script"], "outputs": ["top", "d"], "run": "sh script"}]));
        for step in 0..20 {
            if story.random.u8(..5) < 2 {
                story.edit(step)
            } else {
                story.run()
            }
            story.check();
        }
    }
}

#[test]
fn an_edit_made_while_a_retry_runs_survives() {
    let rig = Rig::new();
    rig.write("in", "1");
    rig.map(json!([{"id": "u", "inputs": ["in"], "outputs": ["o"], "run": "echo > $HERE/started; $HOLD; cp in o"}]))
        .release();
    rig.run("", 0);
    rig.sh("rm released started; printf 2 > in");
    let retry = rig.start("retry last");
    rig.await_file("started");
    rig.write("out/o", "notes");
    rig.release();
    retry.wait().exits(1).says("different o");
    assert_eq!(rig.read("out/o"), "notes");
}

#[test]
fn a_list_of_runs_says_when_there_are_more() {
    let rig = Rig::new();
    rig.map(json!([{"id": "u", "run": "true"}]));
    (0..3).for_each(|_| drop(rig.run("", 0)));
    rig.call("status --limit 2").exits(0).says("There are more");
    assert_eq!(rig.call("status --limit 3 --json").json()["has_more"], false);
}
