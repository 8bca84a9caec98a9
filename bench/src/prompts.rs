//! Many prompts against a server that takes a fixed time and allows only so many at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;

use crate::Options;
use crate::lab::Lab;
use crate::measure::Target::AtMost;
use crate::measure::{heading, medians, timed, verdict};

const PROMPTS: usize = 1000;
const AT_ONCE: usize = 50;
const TAKES: Duration = Duration::from_millis(100);

pub fn bulk(options: &Options) -> anyhow::Result<()> {
    let (open, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let noted = most.clone();
    let answer = async move |_request: String| {
        noted.fetch_max(open.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        tokio::time::sleep(TAKES).await;
        open.fetch_sub(1, Ordering::SeqCst);
        let content = json!({"outputs": {"labels": "cat"}, "ok": true, "reason": "plain"}).to_string();
        axum::Json(
            json!({"choices": [{"message": {"role": "assistant", "content": content}, "finish_reason": "stop"}]}),
        )
    };
    let (url, lab) = (crate::measure::serve(axum::Router::new().fallback(answer))?, Lab::embedded(options)?);
    std::fs::write(
        lab.path().join("runners.toml"),
        format!("[endpoint.m]\nurl = \"{url}\"\nmodel = \"m\"\nparallel = {AT_ONCE}\n"),
    )?;
    lab.write_map(
        "map.json",
        [json!({"id": "u", "type": "reasoning", "item_count": PROMPTS, "prompt": "Label it.", "outputs": ["labels"]})],
    )?;
    let [took] = medians(options.rounds, [&mut || timed(&mut lab.command("run map.json --config runners.toml"))])?;
    let ideal = TAKES.as_secs_f64() * (PROMPTS / AT_ONCE) as f64;
    heading(
        format_args!("{PROMPTS} prompts of {TAKES:?}, {AT_ONCE} at once, start to exit"),
        format_args!("seconds: fanwave {took:.3}, ideal {ideal:.3}"),
    );
    verdict("× the ideal", took / ideal, AtMost(1.2));
    verdict("most at once", most.load(Ordering::SeqCst) as f64, AtMost(AT_ONCE as f64));
    Ok(())
}
