//! Large outputs: when they are safe, and who fetches them from whom.

use fanwave_blobs::Digest;
use fanwave_core::*;
use fanwave_plan::Micros;
use serde_json::json;

use crate::story::*;

fn blob(name: &str) -> Digest {
    Digest { size: 50 << 20, ..Digest::of(name.as_bytes()) }
}

/// Workers named `w0`, `w1` and so on, on the machines with these numbers.
fn lab(machines: &[u8]) -> Story {
    let mut story = Story::on([]);
    for (n, &machine) in machines.iter().enumerate() {
        let network = Some(Network { machine: [192, 0, 2, machine].into(), serving: Serving::Everybody });
        let hello = Hello { network, ..story.hello(worker(&format!("w{n}"), 1, 8), Vec::new()) };
        story.tell(Event::Hello(Box::new(hello)));
    }
    story
}

impl Story {
    fn hold(&mut self, worker: &str, name: &str, holding: Holding) {
        self.tell(Event::Holds(self.id(worker), vec![(blob(name), holding)]));
    }

    /// The task ends, with a large output that has its name.
    fn produce(&mut self, task: &str) {
        let worker = self.start_of(task).worker;
        self.tell(Event::Holds(worker, vec![(blob(task), Holding::Syncing)]));
        self.report(task, Report { kept: vec![blob(task)], ..Report::new(completed(), Micros::ZERO) });
        self.tell(Event::Holds(worker, vec![(blob(task), Holding::Kept)]));
    }

    fn source(&mut self, task: &str, name: &str, is_stored: bool) -> Direction {
        let wish = Wish { blob: blob(name), is_stored, arrived: 0 };
        let direction = self.core.locate(self.now, self.start_of(task).attempt, &[wish]).unwrap()[0];
        self.tell(Event::Synced(0));
        direction
    }

    fn peer(&self, worker: &str) -> Node {
        Node::Worker(self.id(worker))
    }
}

fn readers(count: usize) -> Vec<serde_json::Value> {
    (0..count).map(|n| json!({"id": format!("r{n}"), "machine": format!("w{n}")})).collect()
}

#[test]
fn a_reader_starts_at_once_and_its_copy_on_another_machine_completes_the_maker() {
    let mut story = lab(&[1, 2]);
    let run = story.submit(json!([{"id": "make", "machine": "w0"}, {"id": "read", "machine": "w1", "deps": ["make"]}]));
    story.produce("make");
    assert_eq!(story.started(), ["make@w0", "read@w1"]);
    assert_eq!(story.source("read", "make", false), Direction { from: story.peer("w0"), keeps: true });
    story.hold("w1", "make", Holding::Syncing);
    assert_eq!(story.state(run, "make"), UnitState::InProgress);
    story.hold("w1", "make", Holding::Kept);
    assert_eq!(story.state(run, "make"), UnitState::Completed);
}

#[test]
fn two_workers_of_one_machine_are_not_enough_and_an_irreversible_unit_waits() {
    let mut story = lab(&[1, 1]);
    let approved = vec![fanwave_plan::UnitId(1)];
    story.submit_with(
        json!([{"id": "make"}, {"id": "ship", "deps": ["make"], "irreversible": true}]),
        RunOptions { approved, ..Default::default() },
    );
    story.produce("make");
    story.hold("w1", "make", Holding::Kept);
    assert_eq!(story.started(), ["make@w0"]);
    assert_eq!(story.transfers[0].2, Transfer::Upload { blobs: vec![blob("make")], priority: Priority::Safety });
    story.tell(Event::InStore(vec![blob("make")]));
    assert_eq!(story.started().len(), 1);
}

#[test]
fn an_output_whose_readers_have_safe_results_is_not_waited_for() {
    let mut story = lab(&[1]);
    let run = story.submit(json!([{"id": "a"}, {"id": "b", "deps": ["a"]}, {"id": "c", "deps": ["b"]}]));
    story.produce("a");
    story.produce("b");
    assert_eq!(story.run(run).counts()[UnitState::Completed], 0);
    story.complete("c");
    assert_eq!(story.run(run).state(), RunState::Completed);
    let priorities: Vec<_> = story.transfers.iter().map(|(.., transfer)| transfer.priority()).collect();
    assert_eq!(priorities, [Priority::Background]);
}

#[test]
fn a_lost_output_is_made_again_and_so_is_all_that_was_built_on_it() {
    let mut story = lab(&[1, 2]);
    let run = story.submit(
        json!([{"id": "a"}, {"id": "b", "machine": "w1", "deps": ["a"]}, {"id": "c", "machine": "w1", "deps": ["b"]}]),
    );
    story.produce("a");
    story.produce("b");
    let stale = story.start_of("c").attempt;
    story.started();
    story.hold("w0", "a", Holding::Gone);
    assert_eq!((story.started(), story.stopped.last()), (vec!["a@w0".to_owned()], Some(&stale)));
    assert_eq!(["b", "c"].map(|unit| story.state(run, unit)), [UnitState::Blocked; 2]);
}

#[test]
fn readers_of_one_source_form_a_chain_that_closes_around_a_failure() {
    let mut story = lab(&[1, 2, 3, 4]);
    story.submit(readers(4));
    let sources = ["r0", "r1", "r2", "r3"].map(|task| story.source(task, "model", true).from);
    assert_eq!(sources, [Node::Store, story.peer("w0"), story.peer("w1"), story.peer("w2")]);
    story.core.note_peer_failed(story.id("w2"), story.id("w1"));
    let instead = story.source("r2", "model", true).from;
    assert!([Node::Store, story.peer("w0")].contains(&instead), "not the worker behind it: {instead:?}");
}

#[test]
fn among_equal_workers_the_one_with_most_of_the_input_bytes_wins() {
    let mut story = lab(&[1, 2, 3]);
    story.hold("w1", "x", Holding::Cached);
    ["y", "z"].into_iter().for_each(|name| story.hold("w2", name, Holding::Cached));
    let mut run = new_run(RunId(1), &plan(json!([{"id": "read"}])), RunOptions::default(), &story.core.lab().specs());
    run.set_large_sources([(fanwave_plan::UnitId(0), ["x", "y", "z"].map(blob).into())].into_iter().collect());
    story.tell(Event::Submitted(Box::new(run)));
    assert_eq!(story.started(), ["read@w2"]);
}

#[test]
fn a_task_goes_to_the_worker_that_has_fetched_for_it() {
    let mut story = lab(&[1, 2]);
    story.submit(many("t", 4, json!({})));
    assert_eq!(story.started(), ["t0@w0", "t1@w1"]);
    story.source("t0", "first", true);
    story.source("t1", "second", true);
    assert_eq!(story.prefetches.iter().map(|start| story.name(start)).collect::<Vec<_>>(), ["t2", "t3"]);
    story.complete("t1");
    assert_eq!(story.started(), ["t3@w1"]);
}

#[test]
fn a_reader_that_fails_before_its_input_arrives_does_not_leave_the_maker_waiting() {
    let mut story = lab(&[1, 2]);
    let run = story.submit(json!([{"id": "make", "machine": "w0"}, {"id": "read", "machine": "w1", "deps": ["make"]}]));
    story.produce("make");
    story.source("read", "make", false);
    story.end("read", exit_1());
    story.wait(1, &[]);
    assert_eq!(story.transfers[0].2.blobs(), [blob("make")]);
    story.tell(Event::InStore(vec![blob("make")]));
    assert_eq!(["make", "read"].map(|unit| story.state(run, unit)), [UnitState::Completed, UnitState::Failed]);
}

#[test]
fn an_output_that_can_be_stored_nowhere_fails_its_task_with_the_cause() {
    let mut story = lab(&[1]);
    let run = story.submit(json!([{"id": "make"}]));
    story.produce("make");
    let mut seconds = 0..300;
    while story.state(run, "make") == UnitState::InProgress {
        if let Some((worker, id, _)) = story.transfers.pop() {
            let fault = TransferFault { message: "read-only file system".into(), is_disk_full: false };
            story.tell(Event::TransferEnded(worker, id, Some(fault)));
        }
        story.wait(1, &[]);
        assert!(seconds.next().is_some(), "it is given up within five minutes");
    }
    assert!(story.failure(run, "make").message.contains("read-only file system"));
}
