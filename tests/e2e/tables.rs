//! A model over the rows of a table.

use std::collections::HashSet;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::models::rig_with;
use crate::rig::*;
use crate::scripted::{Call, Reply, Scripted};

fn row_of(call: &Call) -> usize {
    call.between("Rate review ", ".")[0].parse().unwrap()
}

fn rate(call: &Call) -> Reply {
    let stars = if row_of(call) == 2 { json!("many") } else { json!(row_of(call) % 5) };
    Reply::outputs(json!({"rated": {"stars": stars, "state": "fine"}}))
}

fn table_of(rows: usize, server: &Scripted) -> Rig {
    let rig = rig_with(&server.endpoint("m", "price = { call = 0.01 }"));
    let rows: String = (0..rows).map(|n| format!("{n},\"words, {n}\"\n")).collect();
    rig.write("reviews.csv", format!("id,text\n{rows}"));
    rig.write("rubric.txt", "Five is best.");
    let schema = json!({"type": "object", "properties": {"stars": {"type": "integer"}}});
    rig.map(json!([{"id": "rate", "items": {"csv": "reviews.csv"}, "inputs": ["rubric.txt"], "prompt": "Rate review {item.id}.",
        "outputs": ["rated"], "schemas": {"rated": schema}, "allow_failures": 1}]));
    rig
}

#[test]
fn a_few_rows_are_tried_and_priced_and_then_all_come_back_as_one_table() {
    let server = Scripted::start(rate);
    let rig = table_of(102, &server);
    rig.call("run map.json --limit 2")
        .exits(0)
        .says("its other 100 items would take about 100 calls, 12000 tokens, $1.00");
    rig.call("retry last").exits(0);
    let table = rig.call("items last rate --csv").exits(0).out;
    let lines: Vec<&str> = table.lines().collect();
    assert_eq!(lines[0], "index,id,text,stars,result.state,state,worker,seconds,error,cost,result");
    assert!(lines[1].contains(",0.01,"), "a row of the first run has no cost: {table}");
    assert!(lines[3].starts_with("2,2,\"words, 2\",,,failed,") && lines[3].contains("breaks its schema"), "{table}");
    assert!(
        lines[102].starts_with("101,101,\"words, 101\",1,fine,completed,") && lines[102].contains(",0.01,"),
        "{table}"
    );

    let calls = server.calls();
    let shared = |call: &Call| call.text.split_once("Rate review").unwrap().0.to_owned();
    assert_eq!((calls.len(), shared(&calls[0])), (104, shared(&calls[1])));
    assert!(shared(&calls[0]).contains("Five is best.") && shared(&calls[0]).contains("stars"));
}

#[test]
fn a_run_that_is_stopped_keeps_the_answers_that_were_on_their_way() {
    let server = Scripted::taking(Duration::from_millis(200), rate);
    let rig = table_of(100, &server);
    let run = rig.start("run map.json");
    until("it is under way", || server.calls().len() > 40);
    run.signal(Signal::INT);
    run.wait().exits(130);
    rig.call("retry last").exits(0);
    let good: Vec<usize> = server.calls().iter().map(row_of).filter(|&row| row != 2).collect();
    assert_eq!((good.len(), HashSet::<usize>::from_iter(good).len()), (99, 99));
}
