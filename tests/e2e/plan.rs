//! `plan`, `schema` and `forecast`, which start nothing.

use serde_json::{Value, json};

use crate::rig::*;

/// Numbers compare as numbers.
pub fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() < 1e-9,
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}

fn assert_agrees(name: &str, printed: &Value, expected: &Value) {
    let agree = |what: &str, ours: &Value, theirs: &Value| {
        assert!(same(ours, theirs), "{name}: {what} is {ours}, not {theirs}")
    };
    let length = |list: &Value| list.as_array().unwrap().len();
    ["waves", "coverage", "steps"].iter().for_each(|key| agree(key, &printed[key], &expected[key]));
    expected["critical_path"]
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| agree(key, &printed["critical_path"][key], value));
    agree("the verdict", &printed["advisor"]["required"], &expected["advisor_required"]);
    agree("the number of reasons", &json!(length(&printed["advisor"]["reasons"])), &expected["advisor_reason_count"]);
    assert!(length(&printed["warnings"]) as u64 >= expected["warning_count"].as_u64().unwrap(), "{name}: warnings");
    assert_eq!(length(&printed["units"]), expected["units"].as_object().unwrap().len());
    for unit in printed["units"].as_array().unwrap() {
        for (key, value) in expected["units"][unit["id"].as_str().unwrap()].as_object().unwrap() {
            agree(&format!("{key} of {}", unit["id"]), unit.get(key).unwrap_or(&json!({})), value);
        }
    }
}

#[test]
fn every_recorded_case_agrees_and_its_output_reads_back() {
    let rig = Rig::new();
    let cases: Vec<Value> =
        include_str!("../data/conformance.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(cases.len(), 102);
    for case in cases {
        let (name, expected) = (case["name"].as_str().unwrap(), &case["expect"]);
        rig.write("map.json", case["input"].as_str().unwrap());
        let patch = case["patch"]
            .as_str()
            .map(|patch| rig.write("patch.json", patch))
            .map_or("", |()| "--apply-patch patch.json");
        let planned = rig.call(&format!("plan map.json --json {patch}"));
        assert_eq!(json!(planned.code), expected["exit"], "{name}: {}", planned.err);
        if planned.code == 0 {
            assert_agrees(name, &planned.json(), expected);
            rig.write("again.json", &planned.out);
            assert_agrees(name, &rig.call("plan again.json --json").exits(0).json(), expected);
        }
        for word in expected["mentions"].as_array().into_iter().flatten() {
            assert!(planned.err.contains(word.as_str().unwrap()), "{name}: no {word} in {}", planned.err);
        }
    }
}

#[test]
fn errors_come_all_at_once_with_places_and_suggestions() {
    let rig = Rig::new();
    let map = r#"{"units": [
  {"id": "build", "run": "make", "retires": 2, "needs": {"cpu": "lots"}},
  {"id": "test", "run": "make test", "deps": ["biuld"], "type": "codeing", "run": "x"}
]}"#;
    rig.write("map.json", map);
    let expected = r#"error: map.json:2:34: unit build: unknown field "retires"; did you mean "retries"?
error: map.json:2:65: unit build: needs.cpu: expected a number that is 0 or more, found string "lots"
error: map.json:3:47: unit test: it depends on "biuld", which is not a unit; did you mean "build"?
error: map.json:3:65: unit test: type: "codeing" is unknown; did you mean "coding"?
error: map.json:3:76: unit test: the field "run" is given twice
"#;
    assert_eq!(rig.call("plan map.json").exits(2).err, expected);
}

#[test]
fn a_map_as_people_save_it_reads_like_a_clean_one() {
    let rig = Rig::new();
    let clean = "{\"units\": [\n{\"id\": \"a\", \"run\": \"echo é\", \"type\": \"creative-image\"}\n]}\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n").replace("creative-image", "Creative-Image"));
    let plan = |bytes: &[u8]| {
        rig.write("map.json", bytes);
        rig.call("plan map.json --json").exits(0).out
    };
    assert_eq!(plan(windows.as_bytes()), plan(clean.as_bytes()));
    assert_eq!(plan(&windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), plan(clean.as_bytes()));
}

#[test]
fn the_short_form_infers_edges_and_keeps_names_inside_the_unit() {
    let rig = Rig::new();
    rig.map(json!([{"id": "a", "run": "x", "outputs": ["./frames/"]}, {"id": "b", "run": "x", "inputs": ["frames/1.png"]}, {"id": "c", "run": "x", "deps": ["b"]}]));
    assert_eq!(rig.call("plan map.json --json").json()["waves"], json!([["a"], ["b"], ["c"]]));
    rig.map(json!([{"id": "a", "run": "x", "inputs": ["../secret"], "outputs": ["/etc/x", "d", "d/e"]}]));
    rig.call("plan map.json")
        .exits(2)
        .says("\"../secret\" must be a relative")
        .says("\"/etc/x\" must be")
        .says("\"d/e\" is inside \"d\"");
}

#[test]
fn a_misspelt_patch_key_or_a_null_child_is_a_clear_error() {
    let rig = Rig::new();
    let before =
        rig.map(json!([{"id": "a", "run": "x", "outputs": ["o"], "dispatch_hint": "single"}])).read("map.json");
    rig.write("patch.json", r#"{"dispatch": [{"id": "a", "dispach_hint": "subagents"}]}"#);
    rig.call("plan map.json --apply-patch patch.json").exits(2).says("did you mean \"dispatch_hint\"");
    rig.write("patch.json", r#"{"split": [{"id": "a", "into": [null, {"id": "a.1", "outputs": null}]}]}"#);
    rig.call("plan map.json --apply-patch patch.json").exits(2).says("must be an object").says("needs its own outputs");
    assert_eq!(rig.read("map.json"), before);
}

#[test]
fn huge_minutes_are_refused_with_the_limit() {
    let rig = Rig::new();
    rig.map(many(2, |n| json!({"id": format!("u{n}"), "run": "x", "needs": {"minutes": 1e308}})));
    rig.call("plan map.json").exits(2).says("needs.minutes is more than the limit of 10000000");
}

#[test]
fn an_input_that_nearly_names_an_output_gets_a_warning() {
    let rig = Rig::new();
    let warnings = |input: &str| {
        rig.map(
            json!([{"id": "a", "run": "x", "outputs": ["frames1.tar"]}, {"id": "b", "run": "x", "inputs": [input]}]),
        );
        rig.call("plan map.json --json").exits(0).json()["warnings"].to_string()
    };
    for slip in ["frmaes1.tar", "frame1.tar", "Frames1.tar", "frames1"] {
        assert!(warnings(slip).contains("did you mean"), "{slip}");
    }
    assert_eq!(warnings("frames2.tar"), "[]");
}

#[test]
fn writers_are_compared_through_links() {
    let rig = Rig::new();
    rig.write("real/x", "");
    std::os::unix::fs::symlink("real", rig.path("alias")).unwrap();
    rig.map(json!([{"id": "a", "run": "x", "paths": ["$HERE/real/new"]}, {"id": "b", "run": "x", "paths": ["$HERE/alias/new"]}]));
    rig.call("plan map.json").exits(2).says("no chain of dependencies");
}

#[test]
fn the_schema_describes_the_fields_that_are_read() {
    let schema = Rig::new().call("schema").exits(0).json();
    let unit = &schema["$defs"]["Unit"];
    assert_eq!((&unit["required"], &unit["additionalProperties"]), (&json!(["id"]), &json!(false)));
    assert!(
        unit["properties"]["timeout_minutes"].is_object()
            && schema["$defs"]["Needs"]["properties"]["vram_gb"].is_object()
    );
}

#[test]
fn a_forecast_names_machines_the_finish_and_what_limits_it() {
    let rig = Rig::new();
    let gpu = json!([{"name": "g", "vram_gb": 24}]);
    rig.write(
        "lab.json",
        json!({"workers": [{"name": "small", "cpu": 2}, {"name": "render", "cpu": 8, "gpus": gpu}]}).to_string(),
    );
    let mut units =
        many(3, |n| json!({"id": format!("paint{n}"), "type": "creative-image", "run": "x", "needs": {"minutes": 10}}));
    units.push(json!({"id": "index", "run": "x", "needs": {"minutes": 1}}));
    let forecast = rig.map(units).call("forecast map.json --lab lab.json --json").exits(0).json();
    assert_eq!(
        [&forecast["seconds"], &forecast["lower_bound_seconds"], &forecast["limited_by"]],
        [&json!(1800.006), &json!(1800.0), &json!("gpu")]
    );
    assert_eq!([&forecast["units"]["index"]["worker"], &forecast["units"]["index"]["runner_up"]], ["small", "render"]);
    rig.call("forecast map.json --lab lab.json").says("RUNNER-UP").says("Finish: 30m00s");
}

#[test]
fn a_forecast_uses_what_earlier_runs_measured() {
    for rig in [Rig::new(), Rig::lab(&["w"])] {
        rig.map(json!([{"id": "nap", "run": ["sleep", "0.2"], "needs": {"minutes": 60}}]));
        let finish = || rig.call("forecast map.json --json").exits(0).json()["seconds"].as_f64().unwrap();
        // Each start counts for 2 ms.
        assert_eq!(finish(), 3600.002);
        let unit = &rig.run("", 0)["units"]["nap"];
        assert!(
            (finish() - 0.002 - (unit["ended"].as_f64().unwrap() - unit["started"].as_f64().unwrap())).abs() < 1e-3
        );
    }
}
