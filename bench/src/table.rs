//! A model over a table, against a server with a rate limit and some bad replies. The run is interrupted once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::json;

use crate::Options;
use crate::lab::Lab;
use crate::measure::Target::AtMost;
use crate::measure::{heading, output, verdict};

const ROWS: usize = 10_000;
const AT_ONCE: usize = 50;
const TAKES: Duration = Duration::from_millis(200);
/// The first reply to one row in this many is bad.
const BAD_EVERY: usize = 100;
/// After this many requests the server takes none for a second.
const LIMITED_EVERY: usize = 2500;
const PAUSE: Duration = Duration::from_secs(1);

struct Server {
    /// How many replies each row has been billed for.
    billed: Vec<AtomicU32>,
    requests: AtomicUsize,
}

fn is_unlucky(row: usize) -> bool {
    row % BAD_EVERY == BAD_EVERY / 2
}

impl Server {
    async fn answer(&self, request: &str) -> axum::response::Response {
        let row = request.split_once("Rate row ").and_then(|(_, rest)| rest.split_once('.')?.0.parse::<usize>().ok());
        let Some(row) = row else { return StatusCode::BAD_REQUEST.into_response() };
        if (self.requests.fetch_add(1, Ordering::SeqCst) + 1).is_multiple_of(LIMITED_EVERY) {
            return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", PAUSE.as_secs().to_string())], "rate limit")
                .into_response();
        }
        let is_bad = self.billed[row].fetch_add(1, Ordering::SeqCst) == 0 && is_unlucky(row);
        tokio::time::sleep(TAKES).await;
        let stars = if is_bad { json!("many") } else { json!(row % 5) };
        let content = json!({"outputs": {"rated": {"stars": stars}}, "ok": true, "reason": "plain"}).to_string();
        axum::Json(
            json!({"choices": [{"message": {"role": "assistant", "content": content}, "finish_reason": "stop"}]}),
        )
        .into_response()
    }
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let server =
        Arc::new(Server { billed: (0..ROWS).map(|_| AtomicU32::new(0)).collect(), requests: AtomicUsize::new(0) });
    let serving = server.clone();
    let url = crate::measure::serve(
        axum::Router::new().fallback(async move |request: String| serving.answer(&request).await),
    )?;
    let lab = Lab::embedded(options)?;
    std::fs::write(
        lab.path().join("runners.toml"),
        format!("[endpoint.m]\nurl = \"{url}\"\nmodel = \"m\"\nparallel = {AT_ONCE}\n"),
    )?;
    let rows: String = (0..ROWS).map(|row| format!("{row},some words about thing {row}\n")).collect();
    std::fs::write(lab.path().join("rows.csv"), format!("id,text\n{rows}"))?;
    let schema = json!({"type": "object", "properties": {"stars": {"type": "integer"}}});
    let unit = json!({"id": "u", "items": {"csv": "rows.csv"}, "prompt": "Rate row {item.id}.", "outputs": ["rated"], "schemas": {"rated": schema}});
    lab.write_map("map.json", [unit])?;

    let start = Instant::now();
    output(&mut lab.command("run map.json --config runners.toml --detach"))?;
    while server.requests.load(Ordering::SeqCst) < ROWS * 2 / 5 {
        std::thread::sleep(TAKES / 10);
    }
    output(&mut lab.command("cancel last"))?;
    output(&mut lab.command("retry last"))?;
    let table = output(&mut lab.command("items last u --csv"))?;
    let took = start.elapsed();

    let rated =
        table.lines().skip(1).enumerate().filter(|(row, line)| line.contains(&format!("{row},{},completed,", row % 5)));
    (rated.count() == ROWS).then_some(()).context("the table lacks rows")?;
    let pauses = PAUSE * (server.requests.load(Ordering::SeqCst) / LIMITED_EVERY) as u32;
    let ideal = TAKES * ((ROWS + ROWS / BAD_EVERY) / AT_ONCE) as u32 + pauses;
    let billed_again = (0..ROWS).filter(|&row| !is_unlucky(row) && server.billed[row].load(Ordering::SeqCst) > 1);
    heading(
        format_args!("{ROWS} rows of {TAKES:?}, {AT_ONCE} at once, from the start to the table"),
        format_args!("seconds: fanwave {:.2}, ideal {:.2}", took.as_secs_f64(), ideal.as_secs_f64()),
    );
    verdict("× the ideal", took.div_duration_f64(ideal), AtMost(1.2));
    verdict("good rows that were paid for twice", billed_again.count() as f64, AtMost(0.0));
    Ok(())
}
