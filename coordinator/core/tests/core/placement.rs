use fanwave_core::*;
use fanwave_plan::{Micros, Resources};
use serde_json::json;

use crate::story::*;

fn mixed_lab() -> Vec<WorkerSpec> {
    vec![worker("tower", 16, 64), with_gpus(worker("render", 4, 32), &[24.0]), worker("laptop", 2, 8)]
}

fn with_outside_vram(gb: f64) -> Load {
    Load { outside_vram_bytes: vec![(gb * GB as f64) as u64], ..Default::default() }
}

#[test]
fn units_fill_the_smallest_worker_first_and_a_gpu_machine_last() {
    let mut story = Story::on(mixed_lab());
    let run = story.submit(many("u", 19, json!({})));
    let started = story.started();
    assert_eq!([&started[1], &started[2], &started[18]], ["u1@laptop", "u2@tower", "u18@render"]);
    assert_eq!(story.run(run).tasks().next().unwrap().placement.as_ref().unwrap().runner_up.as_deref(), Some("tower"));
}

#[test]
fn scale_up_takes_the_most_cores_where_no_gpu_is_needed() {
    let mut story = Story::on(mixed_lab());
    story.submit(many("u", 1, json!({"scale_up": true})));
    assert_eq!(story.started(), ["u0@tower"]);
}

#[test]
fn equals_share_a_wave_and_then_the_one_with_the_inputs_is_preferred() {
    let mut story = Story::on([worker("a", 4, 8), worker("b", 4, 8)]);
    story.submit(json!([{"id": "x1", "machine": "a"}, {"id": "x2", "machine": "b"}, {"id": "reader", "deps": ["x2"]}]));
    story.complete("x1");
    story.complete("x2");
    assert_eq!(story.started().last().unwrap(), "reader@b");
    story.submit(many("u", 2, json!({})));
    assert_eq!(story.started(), ["u0@a", "u1@a"]);
}

#[test]
fn capabilities_ram_and_disk_each_rule_a_worker_out() {
    let roomy =
        WorkerSpec { total: Resources { disk_bytes: 900 * GB, ..worker("", 8, 8).total }, ..worker("roomy", 8, 8) };
    let mut story = Story::on([
        worker("small", 2, 8),
        worker("deep", 4, 64),
        roomy,
        WorkerSpec { capabilities: vec!["ffmpeg".into()], ..worker("av", 16, 8) },
    ]);
    story.submit(json!([{"id": "r", "needs": {"ram_gb": 32}}, {"id": "d", "needs": {"disk_gb": 500}}, {"id": "c", "needs": {"capabilities": ["ffmpeg"]}}]));
    assert_eq!(story.started(), ["r@deep", "d@roomy", "c@av"]);
}

#[test]
fn what_can_never_fit_is_refused_with_the_closest_worker() {
    let refusals = |units, wait_for_workers| {
        new_run(RunId(1), &plan(units), RunOptions { wait_for_workers, ..Default::default() }, &mixed_lab())
            .refusals(&mixed_lab())
    };
    let greedy = json!([{"id": "train", "needs": {"gpus": 99}}]);
    assert_eq!(
        refusals(greedy.clone(), false),
        ["train: needs 1 cpu, 99 GPUs, which no worker has; the closest, render, has 1 GPU of 24 GB"]
    );
    assert!(refusals(greedy, true).is_empty());
    assert!(refusals(json!([{"id": "a", "machine": "gone"}]), false).is_empty());
    assert!(refusals(json!([{"id": "a", "machine": "gone", "irreversible": true}]), false)[0].contains("gone"));
}

#[test]
fn a_reservation_admits_only_backfill_that_will_not_delay_it() {
    let mut story = Story::on([worker("w", 4, 8)]);
    story.submit(json!([{"id": "first", "needs": {"cpu": 2, "minutes": 10}}]));
    let run = story.submit(json!([
        {"id": "wide", "needs": {"cpu": 4, "minutes": 60}},
        {"id": "long", "needs": {"minutes": 20}},
        {"id": "short", "needs": {"minutes": 5}},
    ]));
    assert_eq!(story.started(), ["first@w", "short@w"]);
    assert_eq!(story.why(run, "long"), [Some(Obstacle::Reserved(Micros::from_secs(600)))]);
    story.complete("short");
    story.complete("first");
    assert_eq!(story.started(), ["wide@w"]);
}

#[test]
fn a_unit_kept_out_by_others_load_holds_nothing() {
    let mut story = Story::on([worker("w", 4, 8)]);
    let outside = Resources { ram_bytes: 6 * GB, ..Default::default() };
    story.tell(Event::Heard(story.id("w"), Load { outside, ..Default::default() }));
    let run = story.submit(
        [vec![json!({"id": "deep", "needs": {"cpu": 4, "ram_gb": 4, "minutes": 99}})], many("u", 4, json!({}))]
            .concat(),
    );
    assert_eq!(story.started().len(), 4);
    assert_eq!(story.why(run, "deep"), [Some(Obstacle::Outside(Shortage::Ram))]);
}

#[test]
fn an_idle_worker_takes_one_unit_whatever_the_cpu_load() {
    let mut story = Story::on([worker("w", 4, 8)]);
    let outside = Resources { millicores: 4000, ..Default::default() };
    story.tell(Event::Heard(story.id("w"), Load { outside, ..Default::default() }));
    story.submit(many("u", 3, json!({"cpu": 2})));
    assert_eq!(story.started(), ["u0@w"]);
    story.tell(Event::Heard(story.id("w"), Load::default()));
    assert_eq!(story.started(), ["u1@w"]);
}

#[test]
fn shrinking_free_disk_stops_placement() {
    let mut story = Story::on([worker("w", 4, 8)]);
    story.tell(Event::Heard(
        story.id("w"),
        Load { outside: Resources { disk_bytes: 95 * GB, ..Default::default() }, ..Default::default() },
    ));
    let run = story.submit(many("u", 1, json!({"disk_gb": 10})));
    assert_eq!(story.why(run, "u0"), [Some(Obstacle::Outside(Shortage::Disk))]);
}

#[test]
fn with_every_gpu_busy_cpu_units_start_but_leave_what_waiting_gpu_units_need() {
    let mut story = Story::on([with_gpus(worker("w", 8, 32), &[24.0])]);
    story.submit(many("light", 1, json!({"gpu": true, "cpu": 1})));
    let run = story.submit(
        [many("cpu", 8, json!({"minutes": 99})), many("heavy", 1, json!({"gpu": true, "cpu": 4, "minutes": 1}))]
            .concat(),
    );
    assert_eq!(story.started(), ["light0@w", "cpu0@w", "cpu1@w", "cpu2@w", "cpu3@w"]);
    assert_eq!(story.why(run, "cpu4"), [Some(Obstacle::KeptForGpus)]);
    story.complete("light0");
    assert_eq!(story.started(), ["heavy0@w"]);
}

#[test]
fn four_units_get_four_devices_and_shares_pack_one() {
    let mut story = Story::on([with_gpus(worker("w", 16, 64), &[24.0; 5])]);
    story.submit(many("whole", 4, json!({"gpu": true})));
    story.submit(many("share", 4, json!({"vram_gb": 8})));
    let devices: Vec<_> = story.running.iter().map(|start| start.booking.gpus[0].id.as_str()).collect();
    assert_eq!(devices, ["w-gpu0", "w-gpu1", "w-gpu2", "w-gpu3", "w-gpu4", "w-gpu4", "w-gpu4"]);
}

#[test]
fn a_gpu_that_someone_is_filling_is_avoided_and_a_desktop_is_not_in_the_way() {
    let mut story = Story::on([with_gpus(worker("taken", 4, 8), &[24.0]), with_gpus(worker("desktop", 8, 8), &[24.0])]);
    story.tell(Event::Heard(story.id("taken"), with_outside_vram(20.0)));
    story.tell(Event::Heard(story.id("desktop"), with_outside_vram(0.4)));
    story.submit(many("share", 1, json!({"vram_gb": 8})));
    story.complete("share0");
    story.submit(many("whole", 1, json!({"gpu": true})));
    assert_eq!(story.started(), ["share0@desktop", "whole0@desktop"]);
}

#[test]
fn a_vision_unit_takes_a_gpu_if_the_lab_has_one() {
    let units = json!([{"id": "look", "type": "vision"}, {"id": "plain", "type": "vision", "needs": {"gpu": false}}]);
    let mut story = Story::on(mixed_lab());
    story.submit(units.clone());
    assert_eq!(story.started(), ["look@render", "plain@laptop"]);
    let mut story = Story::on([worker("laptop", 2, 8)]);
    let run = story.submit(units);
    assert_eq!(story.run(run).notes(), ["look: runs on CPU, as the lab has no GPU that fits"]);
}

#[test]
fn a_gpu_that_appears_later_is_used() {
    let mut story = Story::on([worker("w", 4, 8)]);
    story.submit_with(many("u", 1, json!({"gpu": true})), RunOptions { wait_for_workers: true, ..Default::default() });
    story.tell(Event::Remeasured(story.id("w"), with_gpus(worker("w", 4, 8), &[8.0])));
    assert_eq!(story.started(), ["u0@w"]);
}

#[test]
fn why_tells_never_from_busy_from_offline() {
    let mut story = Story::on([worker("tiny", 1, 8), worker("busy", 4, 8), worker("gone", 4, 8)]);
    story.tell(Event::Left(story.id("gone")));
    let run = story.submit(many("u", 2, json!({"cpu": 4})));
    let expected =
        [Obstacle::Never(Mismatch::TooSmall(Shortage::Cpu)), Obstacle::Busy(Shortage::Cpu), Obstacle::Offline];
    assert_eq!(story.why(run, "u1"), expected.map(Some));
}

#[test]
fn nothing_starts_that_would_overrun_a_workers_hours() {
    let mut story = Story::on([worker("w", 4, 8)]);
    story.tell(Event::Heard(story.id("w"), Load { open_for: Some(Micros::from_secs(600)), ..Default::default() }));
    let run = story.submit(json!([{"id": "long", "needs": {"minutes": 30}}, {"id": "short", "needs": {"minutes": 5}}]));
    assert_eq!(story.started(), ["short@w"]);
    assert_eq!(story.why(run, "long"), [Some(Obstacle::Closing(Micros::from_secs(600)))]);
}

#[test]
fn a_drain_moves_work_at_no_cost_and_resume_undoes_it() {
    let mut story = Story::on([worker("a", 1, 8), worker("b", 2, 8)]);
    let run = story.submit(many("u", 1, json!({})));
    for (from, to) in [("a", "b"), ("b", "a")].repeat(4) {
        story.tell(Event::Resume(story.id(to)));
        story.tell(Event::Drain { worker: story.id(from), now: true });
        assert_eq!(story.stopped.last(), Some(&story.start_of("u0").attempt));
        story.end("u0", Outcome::Interrupted);
        assert_eq!(story.start_of("u0").worker, story.id(to));
    }
    story.complete("u0");
    assert_eq!(story.run(run).state(), RunState::Completed);
}

#[test]
fn a_unit_that_ran_out_of_memory_gets_twice_its_peak_three_times_at_most() {
    let mut story = Story::on([worker("w", 4, 256)]);
    let run = story.submit(many("u", 1, json!({"ram_gb": 1})));
    for peak in [2, 5, 11] {
        story.end("u0", Outcome::OutOfMemory { peak_bytes: peak * GB });
        assert_eq!(story.start_of("u0").booking.resources.ram_bytes, 2 * peak * GB);
    }
    story.end("u0", Outcome::OutOfMemory { peak_bytes: 23 * GB });
    assert_eq!(story.failure(run, "u0").message, "out of memory on w, at a peak of 23.0 GiB");
}

#[test]
fn a_worker_that_fails_everything_is_set_aside_unless_all_do() {
    for sound in [true, false] {
        let mut story = Story::on([worker("bad", 1, 8), worker("other", 1, 16)]);
        let run = story.submit(many("u", 50, json!({})));
        while let Some(start) = story.running.iter().min_by_key(|start| start.worker).cloned() {
            story.end(
                &story.name(&start),
                if sound && start.worker == story.id("other") { completed() } else { exit_1() },
            );
        }
        assert_eq!(story.run(run).counts()[UnitState::Failed], if sound { 5 } else { 50 });
        assert_eq!(story.core.lab()[story.id("bad")].set_aside_for().is_some(), sound);
    }
}

#[test]
fn a_unit_that_filled_a_worker_by_itself_goes_only_to_a_larger_one() {
    let filled = || Outcome::OutOfMemory { peak_bytes: 7 * GB };
    let mut story = Story::on([worker("a", 2, 8), worker("b", 2, 8)]);
    let run = story.submit(many("u", 1, json!({})));
    story.end("u0", filled());
    assert_eq!(story.failure(run, "u0").kind, FailureKind::OutOfMemory);
    assert_eq!(story.started(), ["u0@a"]);

    story.join(worker("large", 4, 12), Vec::new());
    story.submit(many("v", 1, json!({})));
    story.end("v0", filled());
    assert_eq!(story.started(), ["v0@a", "v0@large"]);
}

#[test]
fn a_unit_that_ran_out_of_memory_beside_another_may_have_a_like_worker_to_itself() {
    let mut story = Story::on([worker("w", 2, 8)]);
    story.submit(many("u", 2, json!({"ram_gb": 2})));
    story.end("u0", Outcome::OutOfMemory { peak_bytes: 6 * GB });
    story.complete("u1");
    assert_eq!(story.started(), ["u0@w", "u1@w", "u0@w"]);
}

fn offer(largest: WorkerSpec) -> Offer {
    Offer { largest, arrives_in: Micros::from_secs(60), stays_for: Micros::from_secs(3600) }
}

#[test]
fn a_unit_that_ran_out_of_memory_waits_for_no_pool_that_could_not_finish_it() {
    let mut story = Story::on([worker("w", 2, 8)]);
    story.core.set_offers([offer(worker("pool", 2, 64))].into_iter());
    let run = story.submit(many("u", 1, json!({"minutes": 120})));
    story.end("u0", Outcome::OutOfMemory { peak_bytes: 8 * GB });
    assert_eq!(story.failure(run, "u0").kind, FailureKind::OutOfMemory);
}

#[test]
fn the_worker_that_is_borrowed_to_list_items_can_run_them() {
    let mut story = Story::on([]);
    let unit = json!([{"id": "u", "items": ["a", "b"], "needs": {"gpu": true, "minutes": 5}, "run": "true"}]);
    story.submit_with(unit, RunOptions { wait_for_workers: true, ..Default::default() });
    let offer = offer(with_gpus(worker("pool", 4, 16), &[24.0]));
    let wanted = story.core.workers_wanted(&offer, &mut Vec::new(), 2, |_| u64::MAX, Micros::ZERO);
    assert_eq!(wanted.iter().map(|spec| spec.gpus.len()).collect::<Vec<_>>(), [1]);
}

/// Units that each need a little more RAM than the one before, from 1 GB on.
fn all_unlike(count: usize) -> Vec<serde_json::Value> {
    (0..count).map(|n| json!({"id": format!("u{n}"), "needs": {"ram_gb": 1.0 + n as f64 / 100.0}})).collect()
}

#[test]
fn units_that_all_differ_book_what_they_state_whether_or_not_they_share_queues() {
    for count in [64, 65, 400] {
        let mut story = Story::on([worker("w", 4, 8)]);
        let run = story.submit(all_unlike(count));
        while let Some(start) = story.running.first().cloned() {
            assert_eq!(start.booking.resources, story.run(run).needs(start.task.unit).resources);
            story.complete(&story.name(&start));
        }
        assert_eq!(story.run(run).state(), RunState::Completed);
    }
}

#[test]
fn a_unit_that_fits_is_found_behind_any_number_of_slightly_larger_ones() {
    let mut story = Story::on([worker("w", 1, 40)]);
    let unit = |n: usize| json!({"id": format!("u{n}"), "needs": {"ram_gb": 45.0 - n as f64 / 100.0}});
    let options = RunOptions { wait_for_workers: true, ..Default::default() };
    story.submit_with((0..501).map(unit).collect::<Vec<_>>(), options);
    story.wait(1, &[]);
    assert_eq!(story.started(), ["u500@w"]);
}

#[test]
fn a_unit_in_a_shared_queue_goes_to_a_doubted_worker_if_it_fits_no_other() {
    let mut story = Story::on([worker("large", 1, 32), worker("small", 1, 24)]);
    let doubtful = (0..5).map(|n| json!({"id": format!("f{n}"), "machine": "large", "needs": {"minutes": 9}}));
    let deep = json!({"id": "deep", "deps": ["u0"], "needs": {"ram_gb": 30}});
    let mut units = all_unlike(70);
    units.iter_mut().for_each(|unit| unit["machine"] = json!("small"));
    story.submit(units.into_iter().chain(doubtful).chain([deep]).collect::<Vec<_>>());
    (0..5).for_each(|n| story.end(&format!("f{n}"), exit_1()));
    story.complete("u0");
    assert_eq!(story.start_of("deep").worker, story.id("large"));
}

#[test]
fn a_pool_is_asked_for_the_units_of_a_shared_queue_that_it_can_take() {
    let mut story = Story::on([]);
    let mut units = all_unlike(64);
    units.iter_mut().for_each(|unit| unit["needs"]["capabilities"] = json!(["rare"]));
    units.extend([60, 40].map(|gb| json!({"id": format!("gb{gb}"), "needs": {"ram_gb": gb}})));
    story.submit_with(units, RunOptions { wait_for_workers: true, ..Default::default() });
    let wanted =
        story.core.workers_wanted(&offer(worker("pool", 4, 48)), &mut Vec::new(), 9, |_| u64::MAX, Micros::ZERO);
    assert_eq!(wanted.iter().map(|spec| spec.total.ram_bytes / GB).collect::<Vec<_>>(), [40]);
}
