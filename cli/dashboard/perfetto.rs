//! A run's attempts in the Trace Event format: a process for each worker, with as many threads as
//! it ran attempts at once.

use std::collections::BTreeMap;

use fanwave_proto::v1;
use serde_json::json;

use crate::lab::Handle;
use crate::submit::Report;

pub async fn trace(run: &Handle) -> anyhow::Result<Vec<u8>> {
    let (mut pages, mut by_worker) =
        (run.client().list_attempts(run.run()).await?.into_inner(), BTreeMap::<String, Vec<v1::AttemptView>>::new());
    while let Some(page) = pages.message().await? {
        page.attempts
            .into_iter()
            .for_each(|attempt| by_worker.entry(attempt.worker.clone()).or_default().push(attempt));
    }
    let (now, micros) = (Report::of(run, false).await?.summary.seconds, |seconds: f64| (seconds * 1e6).round() as u64);
    let (mut out, mut separator) = (b"{\"traceEvents\":[".to_vec(), "\n");
    let mut add = |event: serde_json::Value| {
        out.extend(std::mem::replace(&mut separator, ",\n").bytes());
        serde_json::to_writer(&mut out, &event)
    };
    let mut threads = 0;
    for ((worker, mut attempts), pid) in by_worker.into_iter().zip(1..) {
        add(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": worker}}))?;
        attempts.sort_by(|a, b| a.started.total_cmp(&b.started));
        let mut free_at: Vec<u64> = Vec::new();
        for attempt in attempts {
            let (start, end) = (micros(attempt.started), micros(attempt.ended.unwrap_or(now)));
            let thread =
                free_at.iter().position(|&free| free <= start).unwrap_or_else(|| (free_at.len(), free_at.push(0)).0);
            free_at[thread] = end;
            let name = attempt.item.map_or_else(|| attempt.unit.clone(), |item| format!("{}[{item}]", attempt.unit));
            let args = json!({"wave": attempt.wave, "outcome": attempt.outcome, "gpus": attempt.gpus, "critical_path": attempt.critical});
            add(
                json!({"ph": "X", "name": name, "cat": attempt.part, "pid": pid, "tid": threads + thread + 1, "ts": start, "dur": end.saturating_sub(start), "args": args}),
            )?;
        }
        threads += free_at.len();
    }
    out.extend(b"\n]}\n");
    Ok(out)
}
