//! What a live run is told of its future, and of the path that has held it.

use fanwave_core::*;
use fanwave_plan::Micros;
use serde_json::{Value, json};

use crate::story::*;

fn prospect(story: &Story, run: RunId) -> Prospect {
    Present::of(&story.core, story.now).forecast().remove(&run).unwrap()
}

/// In whole seconds, with its doubt.
fn left(story: &Story, run: RunId) -> (u64, Option<Doubt>) {
    let prospect = prospect(story, run);
    ((prospect.end() - story.now).seconds().round() as u64, prospect.doubt().cloned())
}

fn names(story: &Story, run: RunId, path: &Chain) -> Vec<String> {
    path.units().iter().map(|&unit| story.run(run).plan()[unit].id.to_string()).collect()
}

fn whole(story: &Story, run: RunId, unit: &str) -> TaskId {
    TaskId::new(story.run(run).plan().find(unit).unwrap(), Part::Whole)
}

fn seconds(seconds: f64) -> Value {
    json!({"minutes": seconds / 60.0})
}

fn scarcity(story: &Story, run: RunId) -> Scarcity {
    story.core.scarcity(story.run(run), prospect(story, run).crowded().unwrap())
}

#[test]
fn the_time_left_follows_the_critical_path() {
    let mut story = Story::on([worker("w", 4, 8)]);
    let run = story.submit(json!([{"id": "a", "needs": seconds(60.0)}, {"id": "b", "deps": ["a"], "needs": seconds(120.0)}, {"id": "c", "needs": seconds(60.0)}]));
    story.wait(20, &[]);
    assert_eq!(left(&story, run), (160, None));
    let prospect = prospect(&story, run);
    let path = prospect.critical_path().unwrap();
    assert_eq!((names(&story, run, path), path.length()), (vec!["a".into(), "b".into()], Micros::from_secs(180)));
    assert_eq!(prospect.start_of(whole(&story, run, "b").unit), Some(Micros::from_secs(60)));
    assert_eq!(prospect.crowded(), None);
}

#[test]
fn shares_of_two_cards_hold_up_a_run() {
    let mut story = Story::on([with_gpus(worker("w", 32, 64), &[24.0, 24.0])]);
    let run = story.submit(many("u", 20, json!({"vram_gb": 16, "minutes": 0.05})));
    for _ in 0..2 {
        story.wait(3, &[]);
        (0..2).for_each(|_| story.complete(&story.oldest().unwrap()));
    }
    story.wait(1, &[]);
    assert_eq!(left(&story, run), (23, None));
    assert_eq!(scarcity(&story, run).shortage, Shortage::Gpu);
}

#[test]
fn drains_pins_and_other_runs_are_counted_and_named() {
    let mut story = Story::on([worker("small", 1, 8), worker("large", 32, 64)]);
    story.tell(Event::Drain { worker: story.id("large"), now: false });
    let first = story.submit(many("u", 10, seconds(2.0)));
    assert_eq!((left(&story, first), scarcity(&story, first).away), ((20, None), vec![story.id("large")]));

    let pinned = (0..5).map(|n| json!({"id": format!("p{n}"), "machine": "small", "needs": seconds(2.0)}));
    let second = story.submit_with(pinned.collect::<Vec<_>>(), RunOptions { priority: -1, ..Default::default() });
    let Scarcity { pin, rivals, .. } = scarcity(&story, second);
    assert_eq!((left(&story, second), pin.as_deref(), rivals), ((30, None), Some("small"), vec![first]));

    story.tell(Event::Drain { worker: story.id("small"), now: false });
    assert!(matches!(left(&story, second), (_, Some(Doubt::Unplaced(_)))));
}

#[test]
fn what_a_failure_has_blocked_takes_no_time() {
    let mut story = Story::on([worker("w", 4, 8)]);
    let run = story.submit(json!([{"id": "bad", "needs": seconds(1.0)}, {"id": "long", "deps": ["bad"], "needs": seconds(600.0)}, {"id": "other", "needs": seconds(7.0)}]));
    story.end("bad", exit_1());
    assert_eq!(left(&story, run), (7, None));
    assert_eq!(names(&story, run, prospect(&story, run).critical_path().unwrap()), ["other"]);
}

#[test]
fn it_says_what_it_does_not_know() {
    let mut story = Story::on([worker("w", 1, 8)]);
    let run = story.submit(json!([{"id": "timed", "needs": seconds(5.0)}, {"id": "ship", "deps": ["timed"], "irreversible": true, "needs": seconds(3.0)}]));
    assert_eq!(left(&story, run), (8, Some(Doubt::Approval(whole(&story, run, "ship").unit))));

    let mut story = Story::on([worker("w", 1, 8)]);
    let untimed = story.submit(json!([{"id": "a"}]));
    let doubt = Some(Doubt::Untimed(untimed, whole(&story, untimed, "a")));
    let behind = story.submit(json!([{"id": "b", "needs": seconds(5.0)}]));
    assert_eq!([left(&story, untimed), left(&story, behind)], [(0, doubt.clone()), (5, doubt)]);

    story.complete("a");
    story.wait(8, &[]);
    assert_eq!(left(&story, behind).1, Some(Doubt::Overdue(behind, whole(&story, behind, "b"), Micros::from_secs(3))));
    story.wait(12, &["w"]);
    assert_eq!(left(&story, behind).1, Some(Doubt::Unreachable("w".into())));
}

#[test]
fn one_late_item_casts_doubt_only_once_it_is_a_tenth_of_the_time_left() {
    let mut story = Story::on([worker("w", 1, 8)]);
    let run = story.submit(json!([{"id": "each", "items": {"range": [1, 11]}, "needs": seconds(10.0)}]));
    story.end("each:list", Outcome::Completed(Yield { fingerprint: 0, items: 11 }));
    story.wait(19, &[]);
    assert_eq!(left(&story, run), (100, None));
    story.wait(2, &[]);
    assert!(matches!(left(&story, run), (100, Some(Doubt::Overdue(..)))));
}

#[test]
fn the_time_left_falls_as_items_end_on_both_sides_of_what_is_played_through() {
    for count in [10, 19_000, 300_000] {
        let mut story = Story::on([worker("w", 1, 8), worker("drained", 7, 8)]);
        story.tell(Event::Drain { worker: story.id("drained"), now: false });
        let run = story.submit(json!([{"id": "each", "items": {"range": [1, count]}, "needs": seconds(6.0)}]));
        story.end("each:list", Outcome::Completed(Yield { fingerprint: 0, items: count }));
        for done in 0..3 {
            let (time, doubt) = left(&story, run);
            let truth = u64::from(6 * (count - done));
            assert!(time.abs_diff(truth) <= truth / 100 && doubt.is_none(), "{count}: {time} {doubt:?}");
            story.wait(6, &[]);
            story.complete(&story.oldest().unwrap());
        }
    }
}

#[test]
fn the_path_goes_through_invalidators_and_sub_plans() {
    let mut story = Story::on([worker("w", 8, 8)]);
    let units = json!([{"id": "gate", "is_invalidator": true}, {"id": "parent"}, {"id": "last", "deps": ["parent"]}]);
    let run = story.submit(units);
    let sub_plan = (*plan(json!([{"id": "quick"}, {"id": "slow"}]))).clone();
    let decomposed = Outcome::Decomposed(Yield::default(), Box::new(sub_plan));
    let others = ["parent.quick", "parent.slow", "parent:finish", "last"].map(|task| (task, completed()));
    for (task, outcome) in [("gate", completed()), ("parent", decomposed)].into_iter().chain(others) {
        story.wait(1, &[]);
        story.end(task, outcome);
    }
    assert_eq!(names(&story, run, &story.run(run).actual_path()), ["gate", "parent", "parent.slow", "last"]);
}

#[test]
fn progress_does_not_fall_when_a_glob_is_listed_and_allowed_failures_count_as_done() {
    let mut story = Story::on([worker("w", 1, 8)]);
    let glob = json!({"id": "each", "items": {"glob": "made/*"}, "allow_failures": 2});
    let run = story.submit(json!([{"id": "make", "outputs": ["made"]}, glob]));
    let share = |story: &Story| story.run(run).share_done(0..=u32::MAX, story.run(run).counts());
    story.complete("make");
    story.end("each:list", Outcome::Completed(Yield { fingerprint: 0, items: 4 }));
    let mut shares = vec![share(&story)];
    for outcome in [completed(), exit_1(), exit_1(), completed(), completed()] {
        story.end(&story.oldest().unwrap(), outcome);
        shares.push(share(&story));
    }
    assert_eq!(shares, [0.5, 0.625, 0.75, 0.875, 1.0, 1.0]);
}

#[test]
fn a_report_that_an_outage_has_held_up_does_not_lengthen_its_task() {
    for (waited, shown) in [(4, 4), (23, 3)] {
        let mut story = Story::on([worker("w", 1, 8)]);
        let run = story.submit(json!([{"id": "a"}]));
        story.wait(waited, &[]);
        story.report("a", Report::new(completed(), Micros::from_secs(3)));
        assert_eq!(story.run(run).actual_path().length(), Micros::from_secs(shown));
    }
}
