//! What is in a unit's folder: links, ignored paths, items and their companions, and nothing else.

use serde_json::json;

use crate::rig::*;

const LIST: &str = "find . ! -type d ! -name seen | LC_ALL=C sort | tr '\\n' ' '";

#[test]
fn a_link_that_leads_out_is_kept_and_never_followed() {
    let rig = Rig::new();
    rig.write("../secret", "the key");
    rig.sh("mkdir in; ln -s ../../secret in/up; ln -s $PWD/../secret in/absolute; mkfifo in/pipe");
    rig.map(json!([{"id": "u", "inputs": ["in"], "outputs": ["made"], "run": "cp -a in made; mkfifo made/fifo"}]));
    rig.call("run map.json --out out").exits(0).says("kept as a link").says("\"in/pipe\"").says("\"made/fifo\"");
    assert_eq!(rig.sh("readlink out/made/up; ls out/made"), "../../secret\nabsolute\nup\n");
    assert!(!any_file_holds(&rig.state("home"), "the key"));
}

#[test]
fn ignore_files_read_as_gitignore_files_do_however_they_were_saved() {
    let rig = Rig::new();
    for name in ["a.py", "a.log", "keep.log", ".venv/lib", "src/b.py", "src/b.tmp", "b.tmp", "data/big"] {
        rig.write(name, name);
    }
    rig.write(".fanwaveignore", "\u{feff}.venv/\r\n# logs\r\n*.log\r\n!keep.log\r\n/data\r\n.fanwaveignore\r\n");
    rig.write("src/.fanwaveignore", "*.tmp");
    rig.map(json!([
        {"id": "whole", "inputs": ["."], "run": LIST},
        {"id": "named", "inputs": ["a.log", "data"], "run": LIST},
    ]));
    rig.call("run map.json --out out").exits(0).says("left out by .fanwaveignore: \".fanwaveignore\", \".venv\"");
    assert_eq!(rig.read("out/whole"), "./a.py ./b.tmp ./keep.log ./map.json ./src/b.py ");
    assert_eq!(rig.read("out/named"), "./a.log ./data/big ");
}

#[test]
fn an_item_comes_with_its_companions_and_with_the_rest_of_a_declared_input() {
    let rig = Rig::new();
    for name in ["a.bam", "a.bam.bai", "a.txt", "ab.bam", "ref.fa", "deep/c.bam"] {
        rig.write(&format!("d/{name}"), name);
    }
    rig.write("list", "d/a.bam\nd/ab.bam\n");
    let glob = json!({"glob": "d/*.bam", "from": "d"});
    rig.map(json!([
        {"id": "bare", "items": glob, "run": format!("{LIST}; echo")},
        {"id": "declared", "inputs": ["d"], "items": {"lines": "list"}, "run": format!("{LIST}; echo")},
    ]))
    .run("", 0);
    assert_eq!(rig.read("out/bare"), "./d/a.bam ./d/a.bam.bai ./d/a.txt \n./d/ab.bam \n");
    let rest = "./d/deep/c.bam ./d/ref.fa \n";
    let declared = format!("./d/a.bam ./d/a.bam.bai ./d/a.txt {rest}./d/a.bam.bai ./d/a.txt ./d/ab.bam {rest}");
    assert_eq!(rig.read("out/declared"), declared);
}

#[test]
fn nothing_of_an_earlier_attempt_is_in_a_later_ones_folder() {
    for staging in ["auto", "copy", "overlay"] {
        let mut rig = Rig::new();
        rig.env.push(("FANWAVE_STAGING", staging.into()));
        rig.write("in/data", vec![b'a'; 9 << 20]);
        let litter = "mkdir -p in/locked/deep; touch in/new ../beside $TMPDIR/t; chmod 0 in/locked; echo x >> in/data; chmod 500 in .";
        let run = format!("{LIST}; wc -c < in/data; ls -A $TMPDIR; test -w in -a ! -e ../beside || exit; {litter}");
        rig.map(json!([{"id": "u", "inputs": ["in"], "item_count": 6, "run": run}])).run("--cpu 1", 0);
        assert_eq!(rig.read("out/u"), "./in/data 9437184\n".repeat(6), "{staging}");
    }
}

#[test]
fn a_private_copy_is_taken_over_by_a_unit_with_other_inputs_beside_it() {
    let mut rig = Rig::new();
    rig.env.push(("FANWAVE_STAGING", "copy".into()));
    rig.write("large", vec![b'a'; 9 << 20]);
    ["d/a", "d/deep/b", "e"].iter().for_each(|name| rig.write(name, name));
    let run = format!("{LIST} >> $HERE/seen; echo >> $HERE/seen; stat -c %z large >> $HERE/made");
    rig.map(json!([
        {"id": "one", "inputs": ["large", "d"], "run": run},
        {"id": "two", "inputs": ["large", "d/a", "e", "one"], "run": run},
    ]))
    .run("", 0);
    assert_eq!(rig.read("seen"), "./d/a ./d/deep/b ./large \n./d/a ./e ./large ./one \n");
    assert_eq!(rig.sh("uniq made | wc -l"), "1\n");
}

#[test]
fn a_time_reaches_units_and_results_and_is_no_part_of_what_is_reused() {
    let rig = Rig::new();
    rig.sh("echo a > in; touch -d '2001-02-03 04:05:06 UTC' in");
    rig.map(json!([{"id": "u", "inputs": ["in"], "outputs": ["copy"], "run": "cp -p in copy"}])).run("", 0);
    assert_eq!(rig.sh("stat -c %Y out/copy; touch in"), "981173106\n");
    assert_eq!(rig.call("retry last --json").exits(0).json()["units"]["u"]["reused"], true);
}

#[test]
fn children_get_the_parents_folder_as_the_parent_left_it() {
    let rig = Rig::new();
    rig.write("notes", "old\n");
    rig.write(
        "sub.json",
        json!({"units": [{"id": "c", "inputs": ["notes"], "outputs": ["o"], "run": "cp notes o"}]}).to_string(),
    );
    let run = "echo new > notes; cp sub.json $FANWAVE_SUBPLAN";
    rig.map(json!([{"id": "p", "inputs": ["notes", "sub.json"], "outputs": ["o"], "run": run}])).run("", 0);
    assert_eq!([rig.read("out/o"), rig.read("notes")], ["new\n", "old\n"]);
}
