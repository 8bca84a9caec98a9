//! Units with items, and `each`.

use serde_json::json;

use crate::rig::*;

const AWKWARD: &str = "a b'; touch x; $(y).jpg";

#[test]
fn every_kind_of_list_runs_in_order() {
    let rig = Rig::lab(&["a", "b"]);
    rig.write("list.txt", "\u{feff}one\r\n\r\ntwo\r\n");
    let echo = json!(["echo", "<{item}>"]);
    rig.map(json!([
        {"id": "list", "items": ["x", "y"], "run": echo},
        {"id": "range", "items": {"range": [9, 11]}, "batch": 2, "run": echo},
        {"id": "lines", "items": {"lines": "list.txt"}, "run": echo},
        {"id": "count", "item_count": 2, "run": "echo $FANWAVE_ITEM_INDEX $(cat $FANWAVE_ITEMS_FILE) {item}"},
        {"id": "make", "outputs": ["made"], "run": "mkdir made; touch made/1.png made/2.png made/notes.txt"},
        {"id": "glob", "items": {"glob": "made/*.png"}, "run": "ls made"},
        {"id": "all", "inputs": ["list", "range", "lines", "count", "glob"], "outputs": ["all.txt"], "run": "cat list range lines count glob > all.txt"},
    ]))
    .run("", 0);
    assert_eq!(rig.read("out/all.txt"), "<x>\n<y>\n<9> <10>\n<11>\n<one>\n<two>\n0 0 0\n1 1 1\n1.png\n2.png\n");
}

#[test]
fn an_awkward_item_reaches_the_command_as_text() {
    let rig = Rig::lab(&["w"]);
    rig.write(&format!("photos/{AWKWARD}"), "pixels");
    rig.write("photos/private.txt", "not to be sent");
    let each = Process::start(rig.command("each --glob photos/*.jpg --output copies -- sh -c").args([
        r#"cp "$1" copies/; ls -A . photos; echo "$FANWAVE_ITEM""#,
        "-",
        "{item}",
    ]));
    assert_eq!(each.wait().exits(0).out, format!(".:\ncopies\nphotos\n\nphotos:\n{AWKWARD}\nphotos/{AWKWARD}\n"));
    assert_eq!(rig.read(&format!("copies/{AWKWARD}")), "pixels");
    assert!(!any_file_holds(&rig.state("lab"), "not to be sent"));
}

#[test]
fn each_prints_the_other_outputs_in_order_when_an_item_fails() {
    let rig = Rig::new();
    let each =
        Process::start(rig.command("each --range 1-5 -- sh -c").arg("test $FANWAVE_ITEM != 3 && echo $FANWAVE_ITEM"));
    assert_eq!(each.wait().exits(1).says("each[2] (3); the first: exit code 1").out, "1\n2\n4\n5\n");
    rig.call("retry last").exits(1).says("4/5 items");
}

#[test]
fn a_file_whose_name_starts_with_a_dash_is_no_option() {
    let rig = Rig::new();
    rig.write("-n.txt", "text\n");
    assert_eq!(rig.call("each --glob *.txt -- cat {item}").exits(0).out, "text\n");
}

#[test]
fn one_bad_item_of_200_000_is_named_by_its_index() {
    let rig = Rig::lab(&["a", "b"]);
    rig.map(json!([{"id": "scan", "item_count": 200_000, "batch": 500, "run": "if grep -x 123456 $FANWAVE_ITEMS_FILE; then exit 1; fi"}]));
    let items = &rig.run("", 1)["units"]["scan"]["items"];
    assert_eq!((&items["completed"], &items["failed_indices"]), (&json!(199_999), &json!([123_456])));
    assert_eq!(rig.call("logs last scan[123456]").out, "123456\n");
    rig.call("status last").says("scan[123456]");
}

#[test]
fn allowed_failures_are_listed_for_dependants() {
    let rig = Rig::new();
    rig.map(json!([
        {"id": "try", "items": ["a", "bad", "c"], "allow_failures": 1, "outputs": ["done"], "run": "test $FANWAVE_ITEM != bad && touch done/$FANWAVE_ITEM"},
        {"id": "sum", "deps": ["try"], "outputs": ["sum"], "run": "{ ls done; cat $FANWAVE_FAILED_ITEMS; } > sum.tmp; mv sum.tmp sum"},
    ]))
    .run("", 0);
    assert_eq!(rig.read("out/sum"), "a\nc\nbad\n");
}

#[test]
fn no_file_a_clash_and_an_empty_glob_each_fail_the_unit() {
    let rig = Rig::new();
    rig.write("photos/a.png", "");
    rig.map(json!([
        {"id": "idle", "item_count": 1, "outputs": ["nothing"], "run": "true"},
        {"id": "clash", "item_count": 2, "outputs": ["same"], "run": "echo $FANWAVE_ITEM > same/name"},
        {"id": "agree", "item_count": 2, "outputs": ["equal"], "run": "echo x > equal/name"},
        {"id": "none", "items": {"glob": "photos/*.jpg"}, "run": "true"},
    ]));
    let run =
        rig.call("run map.json --out out").exits(1).says("wrote no file into \"nothing\"").says("matches nothing");
    run.says("clash[0] and clash[1] wrote different bytes to \"same/name\"");
    assert_eq!(rig.read("out/equal/name"), "x\n");
}
