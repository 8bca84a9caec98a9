//! Finding runs among those that a store has.

use std::ops::ControlFlow;

use fanwave_core::RunState;
use fanwave_proto::v1;

use crate::store::Journal;
use crate::{actions, views};

/// What a request may ask for besides a run's state.
pub const HELD: &str = "held";
const MOST_LISTED: u32 = 1000;

pub(crate) fn is_live(run: &v1::RunSummary) -> bool {
    run.state.parse() == Ok(RunState::InProgress)
}

fn matches(asked: &v1::ListRunsRequest, run: &v1::RunSummary) -> bool {
    let has_name = |part: &String| {
        let part = part.to_lowercase();
        run.name.iter().chain([&run.title]).any(|name| name.to_lowercase().contains(&part))
    };
    asked.name.as_ref().is_none_or(has_name)
        && asked.user.as_ref().is_none_or(|user| *user == run.user)
        && asked.state.as_ref().is_none_or(|state| if state == HELD { run.held } else { *state == run.state })
        && asked.since.is_none_or(|since| run.submitted >= since)
        && asked.before.is_none_or(|before| run.submitted < before)
}

/// Those of `runs` that the request asks for, newest first.
pub fn choose(asked: &v1::ListRunsRequest, mut runs: Vec<v1::RunSummary>) -> v1::Runs {
    runs.retain(|run| matches(asked, run));
    runs.sort_by(|a, b| b.submitted.total_cmp(&a.submitted));
    let older = runs.split_off(runs.len().min(asked.limit.min(MOST_LISTED) as usize));
    let has_more = !older.iter().all(is_live);
    runs.extend(older.into_iter().filter(is_live));
    v1::Runs { runs, has_more }
}

/// Enough of a store's runs to [`choose`] from: all that are live, and one more of the ended ones than is asked for.
pub fn candidates(journal: &Journal, asked: &v1::ListRunsRequest) -> anyhow::Result<Vec<v1::RunSummary>> {
    let mut runs: Vec<v1::RunSummary> = journal.unfinished_runs()?.iter().map(views::stored_summary).collect();
    let mut wanted = asked.limit.min(MOST_LISTED) + 1;
    journal.each_ended_run(|row| {
        let run = views::stored_summary(&row);
        // It may have ended between the two readings.
        runs.retain(|listed| listed.run != run.run);
        if matches(asked, &run) {
            runs.push(run);
            wanted -= 1;
        }
        if wanted == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    for run in &mut runs {
        let actions = journal.actions(run.run.parse().map_err(anyhow::Error::msg)?)?;
        actions::add_to(run, &actions);
        // Only these tell of a run that no process has loaded.
        run.held = is_live(run) && actions::is_held(&actions);
        run.priority = actions::priority(&actions).unwrap_or(run.priority);
    }
    Ok(runs)
}
