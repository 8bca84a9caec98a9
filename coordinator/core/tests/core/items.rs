use fanwave_core::*;
use serde_json::{Value, json};

use crate::story::*;

/// Runs a unit whose batches fail if they hold an item that `is_bad`, and counts their attempts.
fn run_items(unit: Value, count: u32, is_bad: impl Fn(u32) -> bool) -> (Story, RunId, usize) {
    let mut story = Story::on([worker("w", 2, 8)]);
    let run = story.submit(json!([unit, {"id": "after", "deps": ["each"]}]));
    story.end("each:list", Outcome::Completed(Yield { fingerprint: 0, items: count }));
    let mut batches = 0;
    while let Some(start) = story.running.first().cloned() {
        batches += usize::from(!start.task.part.items().is_empty());
        story.end(&story.name(&start), if start.task.part.items().any(&is_bad) { exit_1() } else { completed() });
    }
    (story, run, batches)
}

fn failed_items(story: &Story, run: RunId) -> Vec<u32> {
    story.run(run).failed_items(fanwave_plan::UnitId(0)).flatten().collect()
}

#[test]
fn halving_names_the_one_bad_item_of_a_batch() {
    let (story, run, batches) =
        run_items(json!({"id": "each", "item_count": 2000, "batch": 500}), 2000, |item| item == 1234);
    assert_eq!((failed_items(&story, run), batches), (vec![1234], 4 + 2 * 9));
    assert_eq!(story.failure(run, "each").message, "1 of 2000 items failed; each[1234]: exit code 1");
    assert_eq!(story.state(run, "after"), UnitState::Blocked);
}

#[test]
fn a_command_that_always_fails_is_not_halved_down_to_every_item() {
    let (story, run, batches) = run_items(json!({"id": "each", "item_count": 5000, "batch": 500}), 5000, |_| true);
    assert_eq!((failed_items(&story, run).len(), batches), (5000, 10 + 2 * 16));
}

#[test]
fn allowed_failures_let_dependants_run() {
    for (allowed, state) in [(2, RunState::Completed), (1, RunState::Failed)] {
        let (story, run, _) =
            run_items(json!({"id": "each", "item_count": 10, "allow_failures": allowed}), 10, |item| item % 5 == 0);
        assert_eq!((story.run(run).state(), failed_items(&story, run)), (state, vec![0, 5]));
    }
}

#[test]
fn max_failures_stops_the_rest() {
    let (story, run, batches) = run_items(json!({"id": "each", "item_count": 100, "max_failures": 3}), 100, |_| true);
    assert_eq!((story.run(run).state(), batches), (RunState::Failed, 4));
}

#[test]
fn the_time_left_falls_as_items_end() {
    let mut story = Story::on([worker("w", 1, 8)]);
    let run = story.submit(json!([{"id": "each", "items": {"range": [1, 10]}, "needs": {"minutes": 0.1}}]));
    story.end("each:list", Outcome::Completed(Yield { fingerprint: 0, items: 10 }));
    for left in (1..=10).rev() {
        let bound = story.core.time_left(story.run(run), story.now).unwrap();
        assert_eq!(bound.time.seconds().round(), f64::from(6 * left));
        story.wait(6, &[]);
        story.complete(&story.oldest().unwrap());
    }
}
