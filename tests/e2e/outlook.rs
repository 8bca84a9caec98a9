//! What `status` and `why` say of a live run's future, and of its past after an outage.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::rig::*;

#[test]
fn status_and_why_give_the_forecast_and_its_cause() {
    let rig = Rig::lab(&["w --cpu 8 --gpu card:24 --gpu card:24"]);
    let unit = |n| json!({"id": format!("u{n}"), "needs": {"vram_gb": 16, "minutes": 60}, "run": "$HOLD"});
    rig.map(many(6, unit)).call("run map.json --detach").exits(0);
    until("both cards are busy", || rig.status()["running"] == 2 && rig.status()["limited_by"] == "gpu");
    rig.call("status last").says("2 running").says("about 2h5").says("Limited by the lab's GPUs");
    rig.call("why last u5").says("behind other tasks of its run. It should start in about 1h5");
    rig.call("drain w").exits(0);
    until("the drain shows", || rig.status()["eta_doubt"]["kind"] == "unplaced");
    rig.call("why last").says("not known, as u2 needs w, which is drained; `fanwave resume w` ends that");
}

#[test]
fn an_outage_is_no_part_of_a_units_time() {
    let mut rig = Rig::lab(&["w"]);
    let run = "echo > $HERE/begun; $HOLD; head -c 200000 /dev/urandom > made; echo > $HERE/ended";
    let began = Instant::now();
    rig.map(json!([{"id": "u", "outputs": ["made"], "run": run}])).call("run map.json --detach").exits(0);
    rig.await_file("begun");
    rig.coordinator = None;
    rig.release();
    rig.await_file("ended");
    let at_most = began.elapsed().as_secs_f64();
    const OUTAGE: Duration = Duration::from_secs(6);
    std::thread::sleep(OUTAGE);
    rig.start_coordinator();
    let unit = &rig.call("watch last --json").exits(0).json()["units"]["u"];
    let took = unit["ended"].as_f64().unwrap() - unit["started"].as_f64().unwrap();
    assert!(took < at_most + OUTAGE.as_secs_f64() / 2.0, "{took} s, where it ran for at most {at_most}");
}

#[test]
fn a_live_run_says_that_it_will_fail_once_its_failures_are_past_those_allowed() {
    for (allowed, will_fail) in [(0, json!(true)), (1, json!(null))] {
        let rig = Rig::lab(&["w --cpu 2"]);
        let each = json!({"id": "u", "items": ["bad", "slow"], "allow_failures": allowed, "run": "test {item} = slow && $HOLD"});
        rig.map(json!([each])).call("run map.json --detach").exits(0);
        until("an item has failed", || rig.status()["items"]["failed"] == 1);
        assert_eq!(rig.status()["will_fail"], will_fail);
        assert_eq!(rig.call("why last").out.contains("will end as failed"), allowed == 0);
        rig.release();
    }
}
