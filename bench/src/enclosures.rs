//! What an environment, confinement and a container add to a task's start.

use serde_json::{Value, json};

use crate::Options;
use crate::lab::Lab;
use crate::measure::Target::AtMost;
use crate::measure::{NO_OP, heading, medians, timed, verdict};

const TASKS: u32 = 2000;
const TASKS_IN_CONTAINERS: u32 = 20;

pub fn run(options: &Options) -> anyhow::Result<()> {
    // With one core booked, the tasks run one after another.
    let lab = Lab::start(options, &[json!({"name": "w", "cpu": 1})])?;
    let milliseconds_with = |count: u32, field: &str, value: Value| {
        lab.write_map("map.json", [json!({"id": "u", "item_count": count, "run": [NO_OP], field: value})])?;
        anyhow::Ok(timed(&mut lab.command("run map.json"))? * 1000.0 / f64::from(count))
    };
    let with_environment = |count| milliseconds_with(count, "environment", json!({"setup": "mkdir $FANWAVE_ENV/bin"}));
    with_environment(1)?;
    let [plain, confined, built] = medians(
        options.rounds,
        [
            &mut || milliseconds_with(TASKS, "confine", false.into()),
            &mut || milliseconds_with(TASKS, "confine", true.into()),
            &mut || with_environment(TASKS),
        ],
    )?;
    let figures =
        format!("ms a task: plain {plain:.2}, confined {confined:.2}, with an environment that is built {built:.2}");
    heading(format_args!("{TASKS} no-ops, one after another"), figures);
    verdict("ms that confining adds", confined - plain, AtMost(1.0));
    verdict("ms that an environment adds", built - plain, AtMost(20.0));
    if let Some(image) = &options.image {
        let mut in_containers = || milliseconds_with(TASKS_IN_CONTAINERS, "environment", json!({"image": image}));
        let [each] = medians(options.rounds, [&mut in_containers])?;
        heading(format_args!("{TASKS_IN_CONTAINERS} no-ops, each in a container"), format!("ms a task: {each:.0}"));
    }
    Ok(())
}
