//! `ui` and `report`.

use std::process::Command;

use serde_json::{Value, json};

use crate::rig::*;

const HOSTILE: &str = "</script><img src=x onerror=alert(1)>\u{1b}]0;title\u{7}";

fn serve(rig: &Rig) -> (Process, String) {
    let ui = rig.start("ui");
    until("it serves", || ui.printed("out").ends_with('\n'));
    let url = ui.printed("out").trim().to_owned();
    (ui, url)
}

#[test]
fn every_route_needs_the_token_and_checks_host_and_origin() {
    let rig = Rig::new();
    let first =
        rig.map(json!([{"id": "u", "outputs": ["page.html"], "run": "echo '<script>' > page.html"}])).run("", 0);
    let (_ui, url) = serve(&rig);
    let (bare, wrong) = (url.trim_end_matches('/').rsplit_once('/').unwrap().0, format!("{}x/", &url[..url.len() - 2]));
    let source = include_str!("../../cli/dashboard/server.rs");
    let routes: Vec<&str> =
        source.split(".route(\"/{token}/").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert_eq!(routes.len(), source.matches(".route(").count());
    for route in routes {
        let method = if route.starts_with("do/") { "POST" } else { "GET" };
        let path = route.replace("{topic}", "run").replace("{order}", "retry") + "?run=last&unit=u&output=page.html";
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
    let (_, headers, body) =
        http("GET", &format!("{url}file?run={}&unit=u&output=page.html", first["run"].as_str().unwrap()), &[]);
    assert_eq!((headers["content-type"].to_str().unwrap(), body.as_str()), ("text/plain; charset=utf-8", "<script>\n"));
    assert!(headers["content-security-policy"].to_str().unwrap().starts_with("sandbox;"));
}

#[test]
fn a_viewer_sees_a_run_and_cannot_steer_it() {
    let mut rig = Rig::lab(&["w"]);
    rig.map(json!([{"id": "ship", "irreversible": true, "run": "true"}])).call("run map.json --detach").exits(0);
    rig.await_unit("ship", "pending");
    rig.ticket = Some(rig.invite("viewer"));
    let (_ui, url) = serve(&rig);
    assert!(http("GET", &format!("{url}ask/run?run=last"), &[]).2.contains("\"may_steer\":false"));
    let orders =
        ["approve", "cancel", "hold", "hold-now", "release", "priority", "pin", "unpin", "rm", "drain", "resume"];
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

#[test]
#[ignore = "needs chromium, and python3 with playwright"]
fn a_browser_follows_a_run_through_a_failure_its_log_and_a_retry() {
    let mut rig = Rig::lab(&["w"]);
    let units = json!([
        {"id": "draw", "outputs": ["<b>.svg"], "run": "echo '<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"9\" height=\"9\"><script>document.documentElement.id = \"ran\"</script></svg>' > '<b>.svg'"},
        {"id": "shaky", "deps": ["draw"], "env": {"WORDS": HOSTILE}, "run": "echo \"early $WORDS\"; $HOLD; echo late; test -e $HERE/mended"},
        {"id": "ship", "deps": ["shaky"], "irreversible": true, "machine": "w", "run": "true"},
    ]);
    let map = rig.map(units).read("map.json").replacen('{', &format!("{{\"ask\": {},", json!(HOSTILE)), 1);
    rig.write("map.json", map);
    let ((_ui, url), _run) = (serve(&rig), rig.start("run map.json"));
    let mut browser = Command::new("python3");
    browser
        .args([&format!("{ROOT}/tests/browser.py"), &url, PROGRAM])
        .current_dir(rig.path(""))
        .env("FANWAVE_HOME", rig.state("home"));
    let mut browser = Process::start(browser.env("FANWAVE_TICKET", rig.ticket.as_ref().unwrap()));
    until("the browser is done with the lab", || rig.path("cut").exists() || browser.has_ended());
    rig.coordinator = None;
    browser.wait().exits(0).says("all good");
}
