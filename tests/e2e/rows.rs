//! Items that are numbers or rows, and reuse by what an item is.

use serde_json::{Value, json};

use crate::rig::*;
use crate::scripted::*;

#[test]
fn numbers_ranges_and_grids_give_their_items_in_order() {
    let rig = Rig::new();
    let echo = |id: &str, items: Value, run: &str| json!({"id": id, "items": items, "run": run});
    rig.map(json!([
        echo("list", json!([1, 8.5, "x"]), "echo {item}"),
        echo("step", json!({"range": [1, 10, 4]}), "echo {item:03}"),
        echo("frames", json!({"range": "0008-0010,0020-0040x10"}), "echo {item}"),
        echo("grid", json!({"grid": {"lr": [0.1, 0.01], "a b": ["it's", 2]}}), "echo {item.lr} \"$FANWAVE_FIELD_A_B\" {item.a_b}"),
        echo("objects", json!([{"n": 7, "path": "a/b.png"}]), "echo {item.n:02} {item.path:stem} \"$FANWAVE_ITEM\""),
                echo("loose", json!([{"Shot #": 1, "Shot %": 2, "Größe": 3}]), "echo {item.Shot #} $FANWAVE_FIELD_SHOT___ $FANWAVE_FIELD_GR__E"),
        echo("code", json!(["a"]), "echo {item} '{item.n + 1}'"),
{"id": "program", "run": "echo '{item.name}'"},
    ]))
    .run("", 0);
    assert_eq!([rig.read("out/loose"), rig.read("out/code")], ["1 2 3\n", "a {item.n + 1}\n"]);
    let printed = ["list", "step", "frames", "grid", "objects", "program"]
        .map(|id| rig.read(&format!("out/{id}")).replace('\n', "|"));
    let expected = [
        "1|8.5|x|",
        "001|005|009|",
        "0008|0009|0010|0020|0030|0040|",
        "0.1 it's it's|0.1 2 2|0.01 it's it's|0.01 2 2|",
        r#"07 b {"n":7,"path":"a/b.png"}|"#,
        "{item.name}|",
    ];
    assert_eq!(printed, expected);
}

#[test]
fn faulty_items_are_refused_before_anything_starts() {
    let rig = Rig::new();
    rig.write("t.csv", "name,file\na,gone.png\n");
    let thousand: Vec<u32> = (0..1000).collect();
    let faults = [
        (json!({"grid": {"a": thousand, "b": thousand, "c": thousand}}), "true", "more than the limit"),
        (json!({"range": "1-9000000000000x2"}), "true", "more than the limit"),
        (json!({"range": [1, 9, 0]}), "true", "step"),
        (json!({"grid": {"rate": [1]}}), "echo {item.rat}", "did you mean \"rate\""),
        (json!([{"a": 1}, {"b": 2}]), "echo {item.a}", "no field \"a\""),
        (json!(["a"]), "echo {item.a}", "not rows"),
        (json!({"csv": "t.csv"}), "echo {item.nmae}", "did you mean \"name\""),
        (json!({"csv": "t.csv", "files": ["file"]}), "true", "gone.png"),
        (json!({"glob": "*.csv", "stream": true}), "true", "one output folder"),
    ];
    for (items, run, cause) in faults {
        rig.map(json!([{"id": "first", "run": "touch $HERE/started"}, {"id": "u", "items": items, "run": run}]));
        rig.call("run map.json").exits(2).says(cause);
    }
    assert!(!rig.path("started").exists());
}

#[test]
fn a_row_brings_only_its_files_and_an_edit_redoes_only_its_row() {
    let rig = Rig::lab(&["a"]);
    rig.sh("mkdir in; for n in a b c; do echo $n > in/$n.txt; done; echo secret > unnamed");
    let table = |last: &str| {
        format!("\u{feff}Pictures;\r\nName;File\r\n=one;in/a.txt\r\n;\r\n\"two\r\nlines\";in/b.txt\r\n{last}")
    };
    rig.write("t.csv", table(""));
    let run = "echo >> $HERE/ran; find . -type f; cat {item.file}";
    rig.map(json!([{"id": "u", "items": {"csv": "t.csv", "files": ["file"]}, "run": run, "cache": true}])).run("", 0);
    assert_eq!(rig.read("out/u"), "./in/a.txt\na\n./in/b.txt\nb\n");
    let listed = rig.call("items last u --csv").exits(0).out;
    assert!(
        listed.starts_with("index,Name,File,state,") && listed.contains("\n0,'=one,in/a.txt,completed,a,"),
        "{listed}"
    );
    assert!(!any_file_holds(&rig.state("lab"), "secret"));
    rig.write("t.csv", table("three;in/c.txt"));
    rig.write("in/a.txt", "edited\n");
    rig.run("--overwrite", 0);
    assert_eq!(rig.read("ran").len(), 4);
}

#[test]
fn a_new_item_redoes_only_its_own_batch_and_repeats_stay_apart() {
    let rig = Rig::new();
    let count = |items: Vec<String>, more: &str| {
        let script = format!("echo >> $HERE/ran; echo \"$@\" {more}");
        rig.write("ran", "");
        rig.map(
            json!([{"id": "u", "items": items, "batch": 5, "cache": true, "run": ["sh", "-c", script, "-", "{item}"]}]),
        );
        rig.run("--overwrite", 0);
        rig.read("ran").len()
    };
    let list =
        |new: &[&str]| new.iter().map(ToString::to_string).chain((0..23).map(|n| format!("i{n}"))).collect::<Vec<_>>();
    assert_eq!(count(list(&[]), ""), 5);
    assert_eq!(count(list(&["new"]), ""), 1);
    assert_eq!(rig.read("out/u").split_whitespace().collect::<Vec<_>>(), list(&["new"]));
    assert_eq!(count(list(&[]), "$FANWAVE_ITEM_INDEX"), 5);
    assert_eq!(count(list(&["new"]), "$FANWAVE_ITEM_INDEX"), 5);
    assert_eq!(count(vec!["same".into(); 5], "$$"), 1);
    assert_eq!(count(vec!["same".into(); 10], "$$"), 1);
}

#[test]
fn a_models_answer_follows_its_item_to_a_new_index() {
    let server =
        Scripted::start(|asked| Reply::outputs(json!({"answers": asked.text.split("About ").nth(1).unwrap()[..1]})));
    let rig = Rig::new();
    rig.configure(&server.endpoint("e", ""));
    let ask = |items: Value| {
        let unit =
            json!({"id": "u", "prompt": "About {item.topic}", "outputs": ["answers"], "items": items, "cache": true});
        rig.map(json!([unit])).run("--overwrite", 0)["usage"]["calls"].clone()
    };
    let rows = |topics: &str| topics.chars().map(|topic| json!({"topic": topic})).collect::<Value>();
    assert_eq!(ask(rows("abcdefghij")), 10);
    assert_eq!(ask(rows("zabcdefghij")), 1);
    let answers: String = (0..11).map(|index| rig.read(&format!("out/answers/{index}.txt"))).collect();
    assert_eq!(answers.replace('\n', ""), "zabcdefghij");
}

#[test]
fn a_mended_item_is_redone_without_the_rest_of_its_batch() {
    let rig = Rig::new();
    let script = "for item; do [ $item != bad ] || exit 1; done; echo $@ >> $HERE/ran";
    let map = |third: &str| {
        let items = json!(["a", "b", third, "d", "e"]);
        json!([{"id": "u", "items": items, "batch": 5, "cache": true, "run": ["sh", "-c", script, "-", "{item}"]}])
    };
    rig.map(map("bad")).run("", 1);
    rig.sh("rm ran");
    rig.map(map("c")).call("retry last --map map.json").exits(0);
    assert_eq!(rig.read("ran"), "c\n");
}

#[test]
fn the_files_of_private_rows_do_not_leave_with_those_of_other_rows() {
    let rig = Rig::lab(&["a"]);
    rig.sh("echo 1 > secret; echo 2 > open; printf 'f\\nsecret\\n' > a.csv; printf 'f\\nopen\\n' > b.csv");
    let reader = |id: &str, local_only: bool| {
        let items = json!({"csv": format!("{id}.csv"), "files": ["f"]});
        json!({"id": id, "items": items, "needs": {"local_only": local_only}, "run": "cat {item.f}"})
    };
    rig.map(json!([reader("a", true), reader("b", false)])).call("run map.json").exits(2).says("would upload");
    rig.map(json!([reader("a", true)])).run("", 0);
    assert_eq!(rig.call("each --csv b.csv --files f -- cat {item.f}").exits(0).out, "2\n");
}
