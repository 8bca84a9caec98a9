use fanwave_core::*;
use fanwave_plan::Micros;
use serde_json::json;

use crate::story::*;

fn claim(start: &Start, fingerprint: Option<u64>) -> Claim {
    let report = fingerprint.map(|fingerprint| Report {
        has_built: false,
        spent: Default::default(),
        kept: Vec::new(),
        outcome: Outcome::Completed(Yield { fingerprint, items: 0 }),
        took: Micros::ZERO,
    });
    Claim {
        attempt: start.attempt,
        run: start.run,
        task: start.task,
        basis: start.basis,
        booking: start.booking.clone(),
        age: Micros::ZERO,
        report,
    }
}

/// A new coordinator whose store has the workers, and none of the run's journal.
fn restarted(before: &Story, run: RunId) -> Story {
    let mut core = Core::new(Config::default(), AttemptId(1 << 40), Micros::ZERO);
    before.remembered.iter().for_each(|record| core.restore_worker(record.clone()));
    core.restore_run(new_run(run, &before.run(run).plan().clone().into(), RunOptions::default(), &core.lab().specs()));
    Story::with(core)
}

/// `first` has completed on `a`, and `second` runs on `b`, built on that result.
fn two_steps() -> (Story, RunId, Start, Start) {
    let mut story = Story::on([worker("a", 1, 8), worker("b", 1, 8)]);
    let run = story.submit(json!([{"id": "first"}, {"id": "second", "deps": ["first"], "machine": "b"}]));
    let first = story.start_of("first");
    story.end("first", Outcome::Completed(Yield { fingerprint: 7, items: 0 }));
    let second = story.start_of("second");
    (restarted(&story, run), run, first, second)
}

#[test]
fn a_restart_places_nothing_until_all_have_reported_and_then_adopts_in_order() {
    let (mut story, run, first, second) = two_steps();
    story.join(worker("b", 1, 8), vec![claim(&second, None)]);
    story.join(worker("a", 1, 8), vec![claim(&first, Some(7))]);
    assert!(story.started().is_empty() && story.stopped.is_empty());
    assert_eq!([story.state(run, "first"), story.state(run, "second")], [UnitState::Completed, UnitState::InProgress]);
}

#[test]
fn work_that_was_built_on_a_lost_or_different_result_is_stopped() {
    for other_result in [None, Some(8)] {
        let (mut story, _, first, second) = two_steps();
        story.join(worker("b", 1, 8), vec![claim(&second, None)]);
        match other_result {
            Some(_) => story.join(worker("a", 1, 8), vec![claim(&first, other_result)]),
            None => story.wait(31, &["a"]),
        }
        assert_eq!(story.stopped, [second.attempt]);
    }
}

#[test]
fn a_cut_shorter_than_the_lease_moves_nothing_and_a_longer_one_fences_the_old_attempt() {
    for (seconds, moves) in [(25, false), (31, true)] {
        let mut story = Story::on([worker("a", 1, 8), worker("b", 2, 8)]);
        let run = story.submit(many("u", 1, json!({})));
        let old = story.start_of("u0");
        story.wait(seconds, &["a"]);
        story.join(worker("a", 1, 8), vec![claim(&old, Some(1))]);
        assert_eq!(story.started().len(), 1 + usize::from(moves));
        assert_eq!(story.state(run, "u0"), if moves { UnitState::InProgress } else { UnitState::Completed });
    }
}

#[test]
fn a_lost_worker_costs_a_task_three_places_and_an_irreversible_one_its_only() {
    let mut story = Story::on([worker("a", 2, 8)]);
    let options = RunOptions { approved: vec![fanwave_plan::UnitId(1)], ..Default::default() };
    let run = story.submit_with(json!([{"id": "plain"}, {"id": "once", "irreversible": true}]), options);
    for _ in 0..4 {
        story.wait(31, &["a"]);
        story.join(worker("a", 2, 8), Vec::new());
    }
    assert_eq!(story.started(), ["plain@a", "once@a", "plain@a", "plain@a", "plain@a"]);
    assert_eq!(
        [story.failure(run, "plain").kind, story.failure(run, "once").kind],
        [FailureKind::WorkerLost, FailureKind::OutcomeUnknown]
    );
}

#[test]
fn an_hour_of_suspend_revalidates_leases_and_does_not_end_them() {
    for comes_back in [true, false] {
        let mut story = Story::on([worker("a", 1, 8), worker("b", 2, 8)]);
        story.submit(many("u", 1, json!({})));
        let start = story.start_of("u0");
        story.now += Micros::from_secs(3600);
        story.tell(Event::Tick);
        assert_eq!(story.core.lab()[story.id("a")].presence(), Presence::Silent);
        story.join(worker("b", 2, 8), Vec::new());
        if comes_back {
            story.join(worker("a", 1, 8), vec![claim(&start, None)]);
        }
        story.wait(31, if comes_back { &[] } else { &["a"] });
        assert_eq!(story.started().len(), if comes_back { 1 } else { 2 });
    }
}

#[test]
fn a_worker_that_rejoins_with_a_little_less_ram_gets_work() {
    let mut story = Story::on([worker("a", 4, 100)]);
    story.tell(Event::Disconnected(story.id("a")));
    story.submit(many("u", 1, json!({"ram_gb": 64})));
    story.join(worker("a", 4, 99), Vec::new());
    assert_eq!(story.started(), ["u0@a"]);
}

#[test]
fn a_live_workers_name_and_a_delayed_hello_are_refused() {
    let mut story = Story::on([worker("a", 1, 8)]);
    let hello = story.hello(worker("a", 1, 8), Vec::new());
    for impostor in [Hello { home: 2, session: 2, ..hello.clone() }, Hello { dial: 1, ..hello }] {
        assert!(story.core.handle(story.now, Event::Hello(Box::new(impostor))).is_err());
    }
}

#[test]
fn another_labs_result_under_the_id_of_a_running_attempt_is_not_taken_for_it() {
    for holder in ["a", "b"] {
        let mut story = Story::on([worker("a", 1, 8)]);
        let run = story.submit(many("u", 1, json!({})));
        let foreign = Claim { run: RunId(99), ..claim(&story.start_of("u0"), Some(7)) };
        story.join(worker(holder, 1, 8), vec![foreign]);
        assert_eq!(story.state(run, "u0"), UnitState::InProgress);
        assert_eq!(story.started().len(), if holder == "a" { 2 } else { 1 });
    }
}

#[test]
fn an_irreversible_start_that_an_older_store_lacks_is_adopted_and_not_repeated() {
    let mut story = Story::on([worker("a", 2, 8)]);
    let run = story.submit(json!([{"id": "ship", "irreversible": true}]));
    story.tell(Event::Approve(run, fanwave_plan::UnitId(0)));
    let ship = story.start_of("ship");
    let mut story = restarted(&story, run);
    story.join(worker("a", 2, 8), vec![claim(&ship, Some(1))]);
    assert!(story.started().is_empty());
    assert_eq!(story.run(run).state(), RunState::Completed);
}

#[test]
fn a_result_that_is_claimed_again_while_its_release_waits_is_not_adopted() {
    let mut before = Story::on([worker("a", 1, 8), worker("b", 2, 8)]);
    let run = before.submit(many("u", 1, json!({})));
    let held = || vec![claim(&before.start_of("u0"), Some(1))];
    let restored = restarted(&before, run).run(run).clone();
    let mut core = Core::new(Config::default(), AttemptId(1 << 40), Micros::ZERO);
    before.remembered.iter().for_each(|record| core.restore_worker(record.clone()));
    let mut story = Story::with(core);
    story.disk_is_stuck = true;
    story.join(worker("c", 1, 8), Vec::new());
    story.join(worker("a", 1, 8), held());
    story.core.restore_run(restored);
    story.join(worker("a", 1, 8), held());
    story.disk_is_stuck = false;
    story.tell(Event::Synced(story.core.recorded()));
    story.join(worker("b", 2, 8), Vec::new());
    assert_eq!(story.started(), ["u0@a"]);
}
