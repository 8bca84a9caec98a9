//! Random plans, and the sub-plans that their units answer with.

use fanwave_plan::{Links, Plan, Thresholds, UnitMap};
use fastrand::Rng;
use serde_json::json;

use super::oracle::Execution;

/// The id of a unit that has more batches than are ever ready at once.
pub const LONG_LIST: &str = "long";

pub fn item_count(unit: &str) -> u32 {
    if unit == LONG_LIST { 700 } else { 7 }
}

/// A pinned unit has the name of its worker in the variable `PIN`. `worker` has room for any unit.
pub fn random_plan(random: &mut Rng, worker: &str) -> Plan {
    let mut units = Vec::new();
    for n in 0..random.usize(4..28) {
        let deps: Vec<_> =
            (0..random.usize(..3).min(n)).map(|_| format!("u{}", random.usize(n.saturating_sub(4)..n))).collect();
        let needs =
            json!({"cpu": random.u8(1..3), "minutes": random.bool().then_some(0.02), "gpu": random.u8(..8) == 0});
        let mut unit =
            json!({"id": format!("u{n}"), "run": "true", "deps": deps, "needs": needs, "retries": random.u8(..2)});
        let more = match random.u8(..16) {
            0 => json!({"is_invalidator": true}),
            1..=2 => json!({"irreversible": true}),
            3 => json!({"irreversible": true, "machine": worker, "env": {"PIN": worker}}),
            4..=5 => json!({"item_count": 7, "batch": 3, "allow_failures": random.u8(..3), "cache": random.bool()}),
            6 => json!({"item_count": 7, "max_failures": 1}),
            7..=8 => json!({"cache": true}),
            _ => json!({}),
        };
        unit.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        units.push(unit);
    }
    if random.bool() {
        units.extend(streams(random));
    }
    if random.u8(..150) == 0 {
        let count = item_count(LONG_LIST);
        units.push(json!({"id": LONG_LIST, "run": "true", "item_count": count, "allow_failures": count, "cache": random.bool()}));
    }
    UnitMap::new(json!({"units": units}).to_string()).check(Links::Ignore, &Thresholds::default()).unwrap()
}

/// A source, a unit that streams from it, and one that streams from that.
fn streams(random: &mut Rng) -> Vec<serde_json::Value> {
    let mut stage = |id: &str, items| {
        let needs = json!({"gpu": random.u8(..3) == 0});
        json!({"id": id, "run": "true", "items": items, "outputs": [format!("{id}-out")], "needs": needs, "allow_failures": 9,
            "batch": random.u8(1..4), "warm": random.bool(), "cache": random.bool(), "retries": random.u8(..2)})
    };
    vec![
        stage("first", json!({"range": [1, 7]})),
        stage("second", json!({"glob": "first-out/*", "stream": true})),
        stage("third", json!({"glob": "second-out/*", "stream": true})),
    ]
}

/// Each of its units has the execution that wrote it in the variable `WRITTEN_BY`.
pub fn sub_plan(written_by: Execution) -> String {
    let env = json!({"WRITTEN_BY": written_by.to_string()});
    json!({"units": [{"id": "a", "run": "true", "env": env}, {"id": "b", "run": "true", "env": env, "deps": ["a"]}]})
        .to_string()
}
