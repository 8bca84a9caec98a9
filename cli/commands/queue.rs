//! `hold`, `release`, `priority`, `pin` and `unpin`.

use fanwave_core::RunState;
use fanwave_proto::v1;
use fanwave_proto::v1::steering::Order;
use serde_json::json;

use super::steer::order;
use crate::args::Global;
use crate::lab::Handle;
use crate::show;
use crate::submit::Report;

pub async fn hold(global: &Global, name: &str, now: bool) -> anyhow::Result<()> {
    if now {
        steer(global, name, Order::HoldNow(v1::Nothing {}), "is held, and what can start again is being stopped").await
    } else {
        steer(global, name, Order::Hold(v1::Nothing {}), "is held, and what is running goes on").await
    }
}

pub async fn release(global: &Global, name: &str) -> anyhow::Result<()> {
    steer(global, name, Order::Release(v1::Nothing {}), "is released").await
}

pub async fn prioritise(global: &Global, name: &str, priority: i32) -> anyhow::Result<()> {
    steer(global, name, Order::Priority(priority), &format!("has priority {priority}")).await
}

pub async fn set_pinned(global: &Global, name: &str, is_pinned: bool) -> anyhow::Result<()> {
    let outcome = if is_pinned { "is pinned, so `gc` spares it" } else { "is not pinned" };
    steer(global, name, Order::Pinned(is_pinned), outcome).await
}

/// `outcome` completes a sentence that starts with the run.
async fn steer(global: &Global, name: &str, given: Order, outcome: &str) -> anyhow::Result<()> {
    let mut run = Handle::open(global, name).await?;
    order(&mut run, async |run| run.client().steer(v1::Steering { run: Some(run.run()), order: Some(given) }).await)
        .await?;
    let Report { state, summary, .. } = run.ask(async |run| Report::of(run, false).await).await?;
    if run.lab.is_hosted() && state == RunState::InProgress {
        show::note(format_args!("Its process has stopped; `fanwave watch {}` resumes it.", run.id()));
    }
    if !global.json {
        return Ok(show::print(format_args!("Run {} {outcome}.", run.id()))?);
    }
    let v1::RunSummary { run, held, pinned, priority, .. } = summary;
    Ok(show::print_json(&json!({"run": run, "held": held, "pinned": pinned, "priority": priority}))?)
}
