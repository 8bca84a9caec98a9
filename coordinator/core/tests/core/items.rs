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
fn only_some_batches_wait_as_tasks_and_each_item_still_runs_once_in_order() {
    for count in [511, 512, 513, 1300] {
        let mut story = Story::on([worker("w", 3, 8)]);
        let run =
            story.submit(json!([{"id": "each", "item_count": count}, {"id": "minor", "needs": {"minutes": 0.001}}]));
        story.complete("minor");
        story.end("each:list", Outcome::Completed(Yield { fingerprint: 0, items: count }));
        let unit = fanwave_plan::UnitId(0);
        assert!(story.run(run).incomplete_batches(unit).count() <= 512 + 3);
        assert_eq!(story.run(run).batch_of(unit, count - 1).unwrap().id.part.items(), count - 1..count);
        story.started();
        for item in 0..count {
            assert_eq!(story.running.len() as u32, 3.min(count - item));
            story.complete(&format!("each[{item}+1]"));
        }
        story.complete("each:join");
        assert_eq!(story.run(run).state(), RunState::Completed);
        assert_eq!(story.run(run).batch_of(unit, 300).unwrap().placement.unwrap().worker, "w");
    }
}

#[test]
fn a_lab_with_more_places_than_batches_wait_is_filled_by_the_longest_chain() {
    let mut story = Story::on([worker("w", 700, 8)]);
    story.submit(json!([
        {"id": "each", "items": {"range": [1, 2000]}, "needs": {"minutes": 10}},
        {"id": "minor", "deps": ["first"], "needs": {"minutes": 1}},
        {"id": "first", "needs": {"minutes": 1}},
    ]));
    let first = story.start_of("first");
    let report = Report::new(completed(), Default::default());
    story.core.handle(story.now, Event::Finished(first.worker, first.attempt, report)).unwrap();
    story.started();
    story.end("each:list", Outcome::Completed(Yield { fingerprint: 0, items: 2000 }));
    let started = story.started();
    assert_eq!((started.len(), started.last().unwrap().as_str()), (700, "each[699+1]@w"));
}

#[test]
fn whole_batches_go_before_halves_so_that_bad_items_at_the_start_are_still_told_apart() {
    let (story, run, _) = run_items(json!({"id": "each", "item_count": 640, "batch": 64}), 640, |item| item < 20);
    assert!(failed_items(&story, run).into_iter().eq(0..20));
}
