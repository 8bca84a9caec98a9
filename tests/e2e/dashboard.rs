//! `ui` and `report`.

use serde_json::{Value, json};

use crate::rig::*;

pub const HOSTILE: &str = "</script><img src=x onerror=alert(1)>\u{1b}]0;title\u{7}";

pub fn serve(rig: &Rig) -> (Process, String) {
    let ui = rig.start("ui");
    until("it serves", || ui.printed("out").ends_with('\n'));
    let url = ui.printed("out").trim().to_owned();
    (ui, url)
}

/// The query that names the first file of a unit of the last run.
fn first_file(url: &str, unit: &str) -> String {
    let listed: Value =
        serde_json::from_str(&http("GET", &format!("{url}ask/outputs?run=last&unit={unit}"), &[]).2).unwrap();
    let text = |key: &str| listed["files"][0][key].as_str().unwrap();
    format!("?run=last&content={}&name={}", text("content"), text("name"))
}

#[test]
fn a_file_comes_whole_or_by_ranges_whether_it_is_packed_small_or_large() {
    let rig = Rig::lab(&["w"]);
    let sizes = [("packed", 100), ("small", 3000), ("large", 900_000)];
    let unit = |(id, lines): (&str, u32)| json!({"id": id, "outputs": [id], "run": format!("mkdir {id}; seq {lines} > {id}/a; seq 2 {lines} > {id}/b")});
    rig.map(sizes.map(unit)).run("", 0);
    let (_ui, url) = serve(&rig);
    for (id, _) in sizes {
        let (whole, address) = (rig.read(&format!("out/{id}/a")), format!("{url}file{}", first_file(&url, id)));
        let part = |range: &str| http("GET", &address, &[("range", &format!("bytes={range}"))]);
        assert!(http("GET", &address, &[]).2 == whole && part("0-").2 == whole, "{id}");
        assert_eq!(
            (part("5-9").0, part("5-9").2, part("-7").2),
            (206, whole[5..10].into(), whole[whole.len() - 7..].into())
        );
        assert_eq!(part(&format!("{}-", whole.len())).0, 416);
    }
}

#[test]
fn every_route_needs_the_token_and_checks_host_and_origin() {
    let rig = Rig::new();
    rig.map(json!([{"id": "u", "outputs": ["page.html"], "run": "echo '<script>' > page.html"}])).run("", 0);
    let (_ui, url) = serve(&rig);
    let (bare, wrong) = (url.trim_end_matches('/').rsplit_once('/').unwrap().0, format!("{}x/", &url[..url.len() - 2]));
    let file = first_file(&url, "u");
    let source = include_str!("../../cli/dashboard/server.rs");
    let routes: Vec<&str> =
        source.split(".route(\"/{token}/").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert_eq!(routes.len(), source.matches(".route(").count());
    for route in routes {
        let method = if route.starts_with("do/") { "POST" } else { "GET" };
        let path = route.replace("{topic}", "run").replace("{order}", "retry") + &file;
        let status = |base: &str, headers: &[(&str, &str)]| http(method, &format!("{base}{path}"), headers).0;
        let refused = [
            status(&format!("{bare}/"), &[]),
            status(&wrong, &[]),
            status(&url, &[("host", "evil.example")]),
            status(&url, &[("origin", "http://127.0.0.1:1")]),
            status(&url, &[("origin", "null")]),
        ];
        assert_eq!(refused, [403; 5], "{route}");
        assert_ne!(status(&url, &[("origin", bare)]), 403, "{route}");
    }
    let (_, headers, body) = http("GET", &format!("{url}file{file}"), &[]);
    assert_eq!((headers["content-type"].to_str().unwrap(), body.as_str()), ("text/plain; charset=utf-8", "<script>\n"));
    assert!(headers["content-security-policy"].to_str().unwrap().starts_with("sandbox;"));
}

#[test]
fn neither_a_viewer_nor_a_report_is_shown_a_sub_plans_commands() {
    let mut rig = Rig::lab(&["w"]);
    rig.write("plan.json", json!({"units": [{"id": "child", "env": {"KEY": "hunter2"}, "run": "true"}]}).to_string());
    rig.map(json!([{"id": "parent", "inputs": ["plan.json"], "run": "cp plan.json $FANWAVE_SUBPLAN"}])).run("", 0);
    rig.call("why last parent").exits(0).says("hunter2");
    assert!(!rig.call("report last --out -").exits(0).says("Its sub-plan").out.contains("hunter2"));
    rig.ticket = Some(rig.invite("viewer"));
    assert!(!rig.call("why last parent").exits(0).says("parent.child").out.contains("hunter2"));
}

#[test]
fn a_viewer_sees_a_run_and_cannot_steer_it() {
    let mut rig = Rig::lab(&["w"]);
    rig.map(json!([{"id": "ship", "irreversible": true, "run": "true"}])).call("run map.json --detach").exits(0);
    rig.await_unit("ship", "pending");
    rig.ticket = Some(rig.invite("viewer"));
    let (_ui, url) = serve(&rig);
    assert!(http("GET", &format!("{url}ask/run?run=last"), &[]).2.contains("\"may_steer\":false"));
    let orders = [
        "approve",
        "cancel",
        "hold",
        "hold-now",
        "release",
        "priority",
        "pin",
        "unpin",
        "rm",
        "drain",
        "resume",
        "gc",
        "gc-workers",
    ];
    assert!(http("GET", &format!("{url}ask/map?run=last"), &[]).2.contains("does not allow"));
    assert!(http("GET", &format!("{url}ask/unit?run=last&unit=ship"), &[]).2.contains("\"commands\":[]"));
    assert!(orders.iter().all(|order| {
        http("POST", &format!("{url}do/{order}?run=last&unit=ship&worker=w&priority=-1"), &[])
            .2
            .contains("does not allow")
    }));
}

#[test]
fn markup_and_escapes_stay_text_in_the_terminal_and_the_report() {
    let rig = Rig::new();
    let name = HOSTILE.replace('/', "");
    let units = json!([{"id": "named", "outputs": [name], "run": ["touch", name]}, {"id": "loud", "machine": HOSTILE, "run": ["sh", "-c", "echo \"$0\"; false", HOSTILE]}]);
    rig.write("map.json", json!({"ask": HOSTILE, "units": units}).to_string());
    for line in ["plan map.json", "run map.json", "status last", "why last loud", "fetch last"] {
        let printed = rig.call(line);
        assert!(!(printed.out + &printed.err).contains(['\u{1b}', '\u{7}']), "{line}");
    }
    rig.call("report last --out report.html").exits(0);
    assert!(!rig.read("report.html").contains("<img src=x") && rig.read("report.html").contains("\\u003cimg src=x"));
    rig.call("report last --out report.html").exits(2).says("report.html");
}

#[test]
fn the_perfetto_trace_has_each_attempt_and_none_overlaps_another_on_its_thread() {
    let rig = Rig::new();
    rig.map(json!([{"id": "u", "item_count": 6, "run": "sleep 0.1"}, {"id": "flaky", "retries": 1, "run": "[ $FANWAVE_ATTEMPT = 2 ]"}])).run("--cpu 3", 0);
    let trace = rig.call("report last --format perfetto --out -").exits(0).json();
    let events: Vec<&Value> =
        trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").collect();
    let outcomes: Vec<&Value> =
        events.iter().filter(|event| event["name"] == "flaky").map(|event| &event["args"]["outcome"]).collect();
    assert_eq!(
        (events.iter().filter(|event| event["cat"] == "batch").count(), json!(outcomes)),
        (6, json!(["failed", "completed"]))
    );
    let span =
        |event: &Value| (event["ts"].as_u64().unwrap(), event["ts"].as_u64().unwrap() + event["dur"].as_u64().unwrap());
    assert!(
        events
            .iter()
            .enumerate()
            .all(|(n, a)| events[n + 1..].iter().all(|b| a["tid"] != b["tid"] || span(a).1 <= span(b).0))
    );
}
