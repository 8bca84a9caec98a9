//! Maps as people write them: YAML, comments, defaults and vars.

use serde_json::{Value, json};

use crate::rig::*;

const AWKWARD: &str = "a  b'c\"d$(echo run)`echo run`\\e;* ~ $HOME {item} {var.other}";

fn plan_of(rig: &Rig, name: &str, text: &str) -> Value {
    rig.write(name, text);
    rig.call(&format!("plan {name} --json")).exits(0).json()
}

fn refusal(rig: &Rig, name: &str, text: &str) -> Finished {
    rig.write(name, text);
    rig.call(&format!("plan {name}")).exits(2)
}

/// In block style, with every string in quotes.
fn as_yaml(value: &Value, indent: &str) -> String {
    let deeper = format!("{indent}  ");
    match value {
        Value::Array(list) if !list.is_empty() => {
            list.iter().map(|element| format!("\n{indent}- {}", as_yaml(element, &deeper))).collect()
        }
        Value::Object(object) if !object.is_empty() => {
            object.iter().map(|(key, inner)| format!("\n{indent}{}: {}", json!(key), as_yaml(inner, &deeper))).collect()
        }
        scalar => scalar.to_string(),
    }
}

#[test]
fn each_example_is_the_same_plan_as_yaml_and_with_comments() {
    let rig = Rig::new();
    let examples = files(concat!(env!("CARGO_MANIFEST_DIR"), "/examples").as_ref());
    let maps: Vec<_> = examples.iter().filter(|file| file.extension().is_some_and(|end| end == "json")).collect();
    assert!(maps.len() >= 10);
    for file in maps {
        let text = std::fs::read_to_string(file).unwrap();
        let plan = plan_of(&rig, "plain.json", &text);
        let yaml = as_yaml(&serde_json::from_str(&text).unwrap(), "");
        assert_eq!(
            plan_of(&rig, "map.YML", &format!("\u{feff}# é{}\r\n", yaml.replace('\n', "\r\n"))),
            plan,
            "{file:?}"
        );
        let commented = format!("// é\n{}, /* the end */ }}", text.trim_end().strip_suffix('}').unwrap());
        assert_eq!(plan_of(&rig, "map.jsonc", &commented), plan, "{file:?}");
    }
}

#[test]
fn a_number_or_a_word_arrives_as_it_was_written() {
    let rig = Rig::new();
    let map = "units:
      - id: list
        items: [0010, 3.10, 1e3, NO, 7]
        env: {A: 0x1F, B: True, C: 12:30}
        run: [sh, -c, 'echo $0 $1 $A $B $C', {item}, 1.50]
        needs: {cpu: .5, gpu: False}
      - id: rows
        items: {grid: {python: [3.10], rate: [1e-4], id: 123456789012345678901234}}
        run: echo {item}";
    rig.write("map.yaml", map);
    rig.call("run map.yaml --out out").exits(0);
    let lines = ["0010", "3.10", "1e3", "NO", "7"].map(|item| format!("{item} 1.50 0x1F True 12:30\n"));
    assert_eq!(rig.read("out/list"), lines.concat());
    assert_eq!(rig.read("out/rows"), "{\"python\":\"3.10\",\"rate\":0.0001,\"id\":\"123456789012345678901234\"}\n");
}

#[test]
fn a_var_stays_text_wherever_it_stands() {
    let rig = Rig::new();
    let runs = [
        json!("printf %s {var.text}"),
        json!("printf %s \"{var.text}\""),
        json!("sh -c 'printf %s {var.text}'"),
        json!("printf %s \"$FROM_ENV\""),
        json!(["printf", "%s", "{var.text}"]),
        json!(["bash", "-c", "printf %s '{var.text}'"]),
    ];
    let mut units = many(runs.len(), |n| json!({"id": format!("u{n}"), "run": runs[n]}));
    units.push(json!({"id": "items", "items": ["x"], "run": "printf %s {var.text}; : {item}"}));
    units.push(json!({"id": "shell", "items": [AWKWARD.replace("{var.other}", "{{var.other}}")], "run": "{var.shell} -c \"printf %s {item}\""}));
    let map = json!({"vars": {"text": null, "shell": "/bin/sh"}, "defaults": {"env": {"FROM_ENV": "{var.text}"}}, "units": units});
    rig.write("map.json", map.to_string());
    rig.call("run map.json").exits(2).says("text has no value; give one with --set text=VALUE");
    Process::start(rig.command("run map.json --out out --set").arg(format!("text={AWKWARD}"))).wait().exits(0);
    for unit in units {
        assert_eq!(rig.read(&format!("out/{}", unit["id"].as_str().unwrap())), AWKWARD, "{unit}");
    }
    for unit in
        ["run: [python3, -c, 'print({var.a})']", "run: 'ssh host {var.a}'", "run: x, environment: {setup: 'x {var.a}'}"]
    {
        refusal(&rig, "code.yaml", &format!("vars: {{a: 'x;y'}}\nunits: [{{id: u, {unit}}}]"))
            .says("the var a has a ';'");
    }
}

#[test]
fn defaults_and_vars_give_the_map_that_was_meant() {
    let rig = Rig::new();
    let map = "name: night
vars: {last: 3, root: out, folder: '{var.root}/png', sizes: ~}
defaults: {retries: 2, needs: {cpu: 2, minutes: 1}, env: {A: a}}
units:
  - {id: a, items: {range: [1, {var.last}]}, outputs: [{var.folder}], run: &echo [echo, '{{var.last}}', {item}]}
  - {id: b, items: {var.sizes}, retries: ~, needs: {cpu: 1}, env: {B: b}, run: *echo}";
    rig.write("map.yaml", map);
    let run = ["echo", "{var.last}", "{item}"];
    let meant = json!({"units": [
        {"id": "a", "items": {"range": [1, 5]}, "outputs": ["10/png"], "run": run, "retries": 2, "needs": {"cpu": 2, "minutes": 1}, "env": {"A": "a"}},
        {"id": "b", "items": [4], "run": run, "needs": {"cpu": 1, "minutes": 1}, "env": {"A": "a", "B": "b"}},
    ]});
    let planned = rig.call("plan map.yaml --json --set last=5 --set root=10 --set sizes=[4]").exits(0).json();
    assert_eq!(planned, plan_of(&rig, "meant.json", &meant.to_string()));
    rig.call("plan map.yaml --set sizes=[4] --set lats=5").exits(2).says("no var \"lats\"; did you mean \"last\"?");
    rig.write("map.yaml", map.replace("sizes: ~", "sizes: [1]"));
    rig.call("plan map.yaml --set sizes=4").exits(2).says("expected a list");
}

#[test]
fn a_map_can_be_piped_in_and_a_retry_keeps_what_was_set() {
    let rig = Rig::new();
    let map = |end: &str| {
        format!("---\nname: night\nvars: {{a: 1, b: 2}}\nunits:\n- id: u\n  run: echo {{var.a}} {{var.b}}; {end}\n")
    };
    rig.write("map", map("false"));
    let piped = std::fs::File::open(rig.path("map")).unwrap();
    let mut run = rig.command("run - --json --set a=7 --out out");
    let failed: Value = serde_json::from_slice(&run.stdin(piped).output().unwrap().stdout).unwrap();
    assert_eq!((&failed["name"], &failed["state"]), (&json!("night"), &json!("failed")));
    rig.call("retry last").exits(1);
    rig.write("map", map("true"));
    rig.call("retry last --map map --set b=8").exits(0);
    assert_eq!(rig.read("out/u"), "7 8\n");
}

#[test]
fn an_error_points_into_the_file_as_it_was_written() {
    let rig = Rig::new();
    let cases = [
        (
            "a.yaml",
            "# é\nunits:\n  - {id: é, run: x}\n  - id: b\n    rnu: x\n",
            "a.yaml:5:5: unit b: unknown field \"rnu\"",
        ),
        ("a.yaml", "defaults:\n  retries: many\nunits: [{id: a, run: x}]", "a.yaml:2:12: unit a: retries: expected"),
        ("a.yaml", "vars: {a: 1}\nunits:\n- id: a\n  run: echo {var.b}", "a.yaml:4:8: the map has no var \"b\""),
        ("a.yaml", "units:\n- id: a\n  run: x\n  run: y", "a.yaml:4:3: unit a: the field \"run\" is given twice"),
        ("a.yaml", "units:\n\t- id: a\n", "not with a tab"),
        ("a.yaml", "units:\n- id: a\n  run: echo a: b\n", "needs quotes"),
        ("a.yaml", "units:\n- id: a\n  run: ! grep x y\n", "in quotes"),
        ("a.yaml", "units:\n- {id: a, run: x, cache: NO}", "expected true or false"),
        ("a.yaml", "units: []\n---\nunits: []", "a.yaml:3:1: a map is one YAML document"),
        ("a.yaml", "vars: {a: 1}\nunits: [{id: a, run: 'x {var.a:04}'}]", "no var \"a:04\""),
        ("a.yaml", "vars: {a: '{item}.png'}\nunits: []", "a.yaml:1:8: vars: a has a placeholder for an item"),
        ("a.yaml", "vars: {a: echo hi}\nunits: [{id: a, run: {var.a}}]", "never becomes shell text"),
        ("a.yaml", "vars: {e: {setup: x}}\nunits: [{id: a, run: x, environment: {var.e}}]", "cannot stand in text"),
        ("a.yaml", "# nothing", "the file is empty"),
        ("a.json", "/* é */ {\"units\": [{\"id\": 1, \"run\": \"x\"},]}", "a.json:1:27: id: expected a string"),
        ("a.json", "/* é */ {\"units\" []}", "a.json:1:18: this is not valid JSON"),
    ];
    for (name, text, words) in cases {
        refusal(&rig, name, text).says(words);
    }
}

#[test]
fn a_map_that_would_grow_without_bound_is_refused() {
    let rig = Rig::new();
    let level =
        |n: usize, of: &str| format!("  v{n}: &v{n} [{}]\n", vec![of.replace('N', &(n - 1).to_string()); 10].join(","));
    for of in ["*vN", "{var.vN}"] {
        let levels: String = (1..12).map(|n| level(n, of)).collect();
        refusal(&rig, "a.yaml", &format!("vars:\n  v0: &v0 x\n{levels}units: []")).says("grow past the limit");
    }
    let many_units = format!("defaults: {{note: {}}}\nunits: [{}]", "x".repeat(100_000), "{id: a},".repeat(10_000));
    refusal(&rig, "a.yaml", &many_units).says("grow past the limit");
    refusal(&rig, "a.yaml", &format!("units:\n{}x", "- ".repeat(100_000))).says("limit");
    refusal(&rig, "a.yaml", &format!("units: []\n#{}", " ".repeat(16 << 20))).says("must be plain JSON");
}

#[test]
fn each_starter_is_a_sound_map_and_replaces_no_file() {
    let rig = Rig::new();
    rig.write("data/a.txt", "one two\n");
    for kind in ["pipeline", "sweep", "render", "agent"] {
        rig.call(&format!("init {kind} {kind}.yaml")).exits(0);
    }
    rig.call("init sweep pipeline.yaml").exits(2).says("exists");
    rig.call("plan agent.yaml --set task=Mend").exits(0);
    rig.call("run pipeline.yaml --out out").exits(0);
    assert_eq!(rig.read("out/count"), "2 words/a.txt\n");
    rig.call("run sweep.yaml --set rates=[0.5]").exits(0);
    rig.call("items last train").exits(0).says("0.125");
}

#[test]
#[ignore = "needs ffmpeg"]
fn the_render_starter_makes_a_film() {
    let rig = Rig::new();
    rig.call("init render").exits(0);
    rig.call("run map.yaml --set last=6 --out out").exits(0);
    let frames = "ffprobe -v error -count_frames -show_entries stream=nb_read_frames -of csv=p=0 out/film.mp4";
    assert_eq!(rig.sh(frames).trim(), "6");
}
