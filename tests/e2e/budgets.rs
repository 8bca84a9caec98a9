//! Budgets, against a server that keeps its own bill.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::models::{ask, obliging, rig_with};
use crate::providers::{completion, error};
use crate::scripted::{Call, Reply, Scripted};

const ANSWER: &str = r#"{"outputs": {"a.txt": "an answer"}, "ok": true}"#;

#[test]
fn a_run_that_its_budget_stopped_fails_whatever_failures_it_allows() {
    let server = obliging();
    let rig = rig_with(&server.endpoint("m", ""));
    rig.map(json!([ask("a", json!({"items": {"range": [1, 8]}, "allow_failures": 8}))]));
    rig.call("run map.json --max-calls 5").exits(1).says("the budget stopped 3 of its items");
    assert_eq!(rig.status()["units"]["a"]["failure"], "budget");
    rig.call("gc --older-than 0s").exits(0).says("Spared");
    rig.call("retry last").exits(0);
    assert_eq!(server.calls().len(), 8);
}

#[test]
fn a_reply_without_a_limit_cannot_be_asked_for() {
    let rig = rig_with(&obliging().endpoint("m", "body = { max_tokens = -1 }"));
    rig.map(json!([ask("a", json!({}))])).call("run map.json --max-tokens 12000").exits(2).says("whole number above 0");
}

#[test]
fn reasoning_is_charged_wherever_the_server_counts_it() {
    let details = json!({"reasoning_tokens": 7000});
    for usage in [
        json!({"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 7120}),
        json!({"prompt_tokens": 100, "completion_tokens": 20, "completion_tokens_details": details}),
        json!({"prompt_tokens": 100, "completion_tokens": 7020, "total_tokens": 7120, "completion_tokens_details": details}),
    ] {
        let server = Scripted::start(move |_| Reply::Raw(200, Vec::new(), completion(ANSWER, usage.clone())));
        let rig = rig_with(&server.endpoint("m", "price = { input = 1, output = 10 }"));
        let report = rig.map(json!([ask("a", json!({}))])).run("", 0);
        assert_eq!([&report["usage"]["output_tokens"], &report["usage"]["cost_usd"]], [&json!(7020), &json!(0.0703)]);
    }
}

#[test]
fn what_is_set_aside_grows_to_the_most_that_a_reply_has_had() {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 7100});
    let server = Scripted::start(move |_| Reply::Raw(200, Vec::new(), completion(ANSWER, usage.clone())));
    let rig = rig_with(&server.endpoint("m", "max_output_tokens = 100\nparallel = 1"));
    rig.map(json!([ask("a", json!({"items": {"range": [1, 5]}}))])).run("--max-tokens 20000", 1);
    assert_eq!(server.calls().len(), 2);
}

#[derive(Clone, Copy, Default, Debug)]
struct Bill {
    calls: u64,
    input: u64,
    output: u64,
}

/// A service that bills up to all that a request allows, fails in each way, and reports in each shape.
struct Service {
    rng: Rng,
    /// What it may bill beyond the request's limit on output.
    reasoning_tokens: u64,
    bill: Bill,
}

impl Service {
    fn answer(&mut self, call: &Call) -> Reply {
        match self.rng.u8(..20) {
            0 => return Reply::Raw(429, vec![("retry-after-ms", "10".into())], json!({})),
            1 => return Reply::Raw(503, vec![("retry-after-ms", "10".into())], json!({})),
            _ => {}
        }
        let limit = call.body["max_completion_tokens"].as_u64().or(call.body["max_tokens"].as_u64()).unwrap();
        let bytes = call.text.len() as u64;
        let input = self.rng.u64(bytes / 4..=bytes);
        let output = self.rng.u64(limit / 2..=limit) + self.rng.u64(self.reasoning_tokens / 2..=self.reasoning_tokens);
        self.bill =
            Bill { calls: self.bill.calls + 1, input: self.bill.input + input, output: self.bill.output + output };
        let text = match self.rng.u8(..12) {
            0 => return error(504, json!({"message": "the model took too long"})),
            1 => return Reply::Raw(200, Vec::new(), json!("half an answer")),
            2 => "no JSON at all ".repeat(40),
            3 => json!({"ok": true}).to_string(),
            4 => json!({"ok": false}).to_string(),
            _ => ANSWER.to_owned(),
        };
        let body = if call.path.ends_with("/messages") {
            json!({"content": [{"type": "text", "text": text}], "usage": self.anthropic_usage(input, output)})
        } else {
            completion(&text, self.openai_usage(input, output))
        };
        Reply::Raw(200, Vec::new(), body)
    }

    fn anthropic_usage(&mut self, input: u64, output: u64) -> Value {
        let cached = self.rng.u64(..input);
        match self.rng.u8(..4) {
            0 => json!({"input_tokens": input - cached, "cache_read_input_tokens": cached, "output_tokens": output}),
            1 => {
                json!({"input_tokens": input - cached, "cache_creation_input_tokens": cached, "output_tokens": output})
            }
            2 => json!({"input_tokens": input, "output_tokens": output}),
            _ => Value::Null,
        }
    }

    fn openai_usage(&mut self, input: u64, output: u64) -> Value {
        let (total, shown) = (input + output, self.rng.u64(1..output / 2));
        let details = json!({"reasoning_tokens": output - shown});
        match self.rng.u8(..8) {
            0 => {
                json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": total, "completion_tokens_details": details})
            }
            1 => {
                json!({"prompt_tokens": input, "completion_tokens": shown, "total_tokens": total, "completion_tokens_details": details})
            }
            2 => json!({"prompt_tokens": input, "completion_tokens": shown, "total_tokens": total}),
            3 => json!({"prompt_tokens": input, "completion_tokens": output}),
            4 => json!({"prompt_tokens": input, "total_tokens": total}),
            5 => json!({"prompt_tokens": input}),
            6 => json!({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}),
            _ => Value::Null,
        }
    }
}

/// Runs more work than the budget covers, and returns the share of the budget that the server billed.
fn share_billed(seed: u64) -> f64 {
    let mut rng = Rng::with_seed(seed);
    let api = if seed % 4 == 3 { "anthropic" } else { "openai" };
    let reasoning_tokens = if api == "openai" && rng.bool() { 3000 } else { 0 };
    let (input_price, output_price, output_tokens) = (rng.u64(1..5), rng.u64(5..30), rng.u64(200..4000));
    let output_limit = match rng.bool() {
        true => format!("max_output_tokens = {output_tokens}"),
        false => format!("max_output_tokens = 50\nbody = {{ max_tokens = {output_tokens} }}"),
    };
    let settings = format!(
        "api = \"{api}\"\nparallel = {}\nreasoning_tokens = {reasoning_tokens}\n{output_limit}\n\
         price = {{ input = {input_price}, output = {output_price} }}",
        rng.u8(1..=12)
    );
    let service = Arc::new(Mutex::new(Service { rng: rng.fork(), reasoning_tokens, bill: Bill::default() }));
    let serving = service.clone();
    let server = Scripted::taking(Duration::from_millis(5), move |call| serving.lock().unwrap().answer(call));
    let rig = rig_with(&server.endpoint("m", &settings));
    rig.map(json!([ask("a", json!({"items": {"range": [1, 60]}, "retries": 2, "allow_failures": 60}))]));

    let calls = rng.u64(5..20);
    let usual = Bill { calls, input: calls * 1000, output: calls * (output_tokens + reasoning_tokens) };
    let amount = |bill: Bill| match seed % 3 {
        0 => (bill.input * input_price + bill.output * output_price) as f64 / 1e6,
        1 => (bill.input + bill.output) as f64,
        _ => bill.calls as f64,
    };
    let flag = ["--max-usd", "--max-tokens", "--max-calls"][seed as usize % 3];
    let report = rig.run(&format!("{flag} {}", amount(usual)), 1);
    let billed = service.lock().unwrap().bill;
    assert!(amount(billed) <= amount(usual), "seed {seed}: {billed:?} under {flag} {}\n{settings}", amount(usual));
    assert_eq!(report["units"]["a"]["failure"], "budget", "seed {seed}");
    amount(billed) / amount(usual)
}

#[test]
fn what_the_server_bills_never_exceeds_the_budget() {
    let range = std::env::var("FANWAVE_BUDGET_SEEDS").unwrap_or("0..24".into());
    let (first, end) = range.split_once("..").expect("FANWAVE_BUDGET_SEEDS is FIRST..END");
    let shares: Vec<f64> = (first.parse().unwrap()..end.parse().unwrap()).map(share_billed).collect();
    let mean = shares.iter().sum::<f64>() / shares.len() as f64;
    assert!(mean > 0.5, "a budget that is hardly used holds too: {shares:?}");
}
