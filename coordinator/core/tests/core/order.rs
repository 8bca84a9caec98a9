use fanwave_core::*;
use serde_json::json;

use crate::story::*;

#[test]
fn the_longest_chain_goes_first_and_importance_breaks_ties() {
    let mut story = Story::on([worker("w", 3, 8)]);
    story.submit(json!([
        {"id": "plain", "needs": {"minutes": 5}},
        {"id": "weighty", "needs": {"minutes": 5}, "importance": "high"},
        {"id": "head", "needs": {"minutes": 1}},
        {"id": "tail", "needs": {"minutes": 9}, "deps": ["head"]},
    ]));
    assert_eq!(story.started(), ["head@w", "weighty@w", "plain@w"]);
}

#[test]
fn waves_are_no_barriers() {
    let mut story = Story::on([worker("w", 4, 8)]);
    story.submit(json!([{"id": "slow"}, {"id": "quick"}, {"id": "next", "deps": ["quick"]}]));
    story.started();
    story.complete("quick");
    assert_eq!(story.started(), ["next@w"]);
}

#[test]
fn an_invalidator_holds_its_own_and_later_waves_and_its_ancestors_outrank_all() {
    let mut story = Story::on([worker("w", 1, 8)]);
    let run = story.submit(json!([
        {"id": "long", "needs": {"minutes": 99}},
        {"id": "fetch", "needs": {"minutes": 1}},
        {"id": "gate", "deps": ["fetch"], "is_invalidator": true, "needs": {"minutes": 1}},
        {"id": "peer", "deps": ["fetch"], "needs": {"minutes": 50}},
    ]));
    story.complete("fetch");
    assert_eq!(story.started(), ["fetch@w", "gate@w"]);
    story.end("gate", exit_1());
    assert!(story.started().is_empty());
    assert_eq!(story.run(run).state(), RunState::Failed);
    assert_eq!([story.state(run, "long"), story.state(run, "peer")], [UnitState::Cancelled; 2]);
}

#[test]
fn an_invalidator_that_can_no_longer_run_stops_the_rest() {
    let mut story = Story::on([worker("w", 2, 8)]);
    let run = story
        .submit(json!([{"id": "other"}, {"id": "fetch"}, {"id": "gate", "deps": ["fetch"], "is_invalidator": true}]));
    story.end("fetch", exit_1());
    assert_eq!(story.stopped, [story.start_of("other").attempt]);
    story.end("other", Outcome::Interrupted);
    assert_eq!((story.run(run).state(), story.state(run, "other")), (RunState::Failed, UnitState::Cancelled));
}

#[test]
fn an_irreversible_unit_waits_for_every_invalidator_then_approval_then_the_disk() {
    let mut story = Story::on([worker("w", 4, 8)]);
    let run = story.submit(json!([{"id": "ship", "irreversible": true}, {"id": "a"}, {"id": "gate", "deps": ["a"], "is_invalidator": true}]));
    story.complete("a");
    story.complete("gate");
    assert_eq!(story.started(), ["a@w", "gate@w"]);
    story.disk_is_stuck = true;
    story.tell(Event::Approve(run, story.run(run).plan().find("ship").unwrap()));
    assert!(story.started().is_empty());
    story.tell(Event::Synced(story.core.recorded()));
    assert_eq!(story.started(), ["ship@w"]);
}

#[test]
fn a_failure_blocks_only_its_dependants_and_is_retried_only_if_asked() {
    let mut story = Story::on([worker("w", 4, 8)]);
    let run = story.submit(json!([{"id": "flaky", "retries": 1}, {"id": "after", "deps": ["flaky"]}, {"id": "other"}]));
    story.end("flaky", exit_1());
    assert_eq!(story.start_of("flaky").number, 2);
    story.end("flaky", exit_1());
    story.complete("other");
    assert_eq!(story.run(run).state(), RunState::Failed);
    assert_eq!([story.state(run, "after"), story.state(run, "other")], [UnitState::Blocked, UnitState::Completed]);
}

#[test]
fn a_large_run_does_not_hold_up_a_small_one_unless_it_has_priority() {
    for (priority, next) in [(0, "few0@w"), (1, "lots2@w")] {
        let mut story = Story::on([worker("w", 2, 8)]);
        story.submit_with(many("lots", 1000, json!({})), RunOptions { priority, ..Default::default() });
        story.submit(many("few", 3, json!({})));
        story.started();
        story.complete("lots0");
        assert_eq!(story.started(), [next]);
    }
}

#[test]
fn measured_times_reorder_units_whose_minutes_are_not_stated() {
    let mut story = Story::on([worker("w", 2, 8)]);
    story.submit(json!([{"id": "quick1"}, {"id": "slow1"}, {"id": "quick2"}, {"id": "quick3"}, {"id": "slow2"}, {"id": "slow3"}]));
    story.wait(1, &[]);
    story.complete("quick1");
    story.wait(20, &[]);
    story.started();
    story.complete("slow1");
    assert_eq!(story.started(), ["slow2@w"]);
}

#[test]
fn a_wide_unit_starts_within_a_bound_amid_narrow_ones() {
    // In the last case the narrow units rank higher, and only its long wait promotes the wide one.
    for (narrow, wide) in [
        (json!({}), json!({"cpu": 8})),
        (json!({"minutes": 1}), json!({"cpu": 8, "minutes": 1})),
        (json!({"minutes": 1}), json!({"cpu": 8, "minutes": 0.01})),
    ] {
        let mut story = Story::on([worker("w", 8, 8)]);
        let mut units = many("narrow", 400, narrow);
        units.push(json!({"id": "wide", "needs": wide, "deps": ["narrow0"]}));
        story.submit(units);
        let mut before = 0;
        while let Some(task) = story.oldest().filter(|task| task != "wide") {
            story.wait(7, &[]);
            story.complete(&task);
            before += 1;
        }
        assert!(before <= 6 * 8, "{before} narrow units ran first");
    }
}
