//! Why a worker or a pool does not take a task, in words that follow its name.

use fanwave_core::{Attempt, Obstacle, Presence, Run, Shortage, Task, Worker, WorkerId};
use fanwave_plan::{Resources, cores, gb};
use fanwave_proto::v1;

use super::finding;
use crate::engine::Engine;

pub(super) fn obstacle_finding(engine: &Engine, asking: &Run, id: WorkerId, obstacle: &Obstacle) -> v1::Finding {
    let worker = &engine.core().lab()[id];
    let most = |of: &dyn Fn(usize) -> u64| gb((0..worker.spec().gpus.len()).map(of).max().unwrap_or(0));
    let amount = |short: Shortage, of: Resources, vram: f64| match short {
        Shortage::Cpu => format!("{} cpu", cores(of.millicores)),
        Shortage::Ram => format!("{} GB of RAM", gb(of.ram_bytes)),
        Shortage::Disk => format!("{} GB of disk", gb(of.disk_bytes)),
        Shortage::Gpu => format!("{vram} GB of a GPU's memory"),
        Shortage::Runner => "no place of that runner".to_owned(),
    };
    let (kind, detail) = match obstacle {
        Obstacle::Never(mismatch) => ("never-fits", mismatch.describe(worker.spec()).to_string()),
        Obstacle::Offline => ("offline", absence(engine, worker)),
        Obstacle::Drained => ("drained", format!("is drained; `fanwave resume {}` ends that", worker.spec().name)),
        Obstacle::SetAside => ("set-aside", format!("is set aside: {}", worker.set_aside_for().unwrap_or_default())),
        Obstacle::FailedThere => ("failed-there", "has failed this or its like, and another worker fits".to_owned()),
        Obstacle::Paused => {
            ("paused", format!("takes no work: {}", worker.load().paused.as_deref().unwrap_or_default()))
        }
        Obstacle::Closing(left) => ("closing", format!("closes in {left}, before this would end")),
        Obstacle::KeptForGpus => ("kept-for-gpus", "keeps its cores and RAM for GPU units that are waiting".to_owned()),
        Obstacle::Reserved(left) => {
            let holder = engine
                .core()
                .reserved_for(id)
                .map(|(run, unit)| format!(" for {} of run {}", run.plan()[unit].id, run.id()));
            (
                "reserved",
                format!(
                    "is reserved{}, which expects to start in {left} and would be delayed",
                    holder.unwrap_or_default()
                ),
            )
        }
        Obstacle::Outside(short) => {
            let vram = most(&|device| worker.outside_vram_bytes(device));
            (
                "outside-load",
                format!("has {} taken by others, outside fanwave", amount(*short, worker.load().outside, vram)),
            )
        }
        Obstacle::Busy(short) => {
            let free = amount(*short, worker.free(), most(&|device| worker.free_vram_bytes(device)));
            ("busy", format!("is busy, with {free} free; it runs {}", running_on(engine, worker, asking)))
        }
    };
    finding(&worker.spec().name, kind, detail)
}

pub(super) fn pools(engine: &Engine, run: &Run, task: &Task) -> Vec<v1::Finding> {
    let of = |pool: &crate::pools::Standing| {
        let (kind, detail) = pool.explain(run, task.id);
        finding(&pool.offer().largest.name, kind, detail)
    };
    engine.pools().iter().map(of).collect()
}

/// A task of another run than `asking` is named with that run and its user.
fn running_on(engine: &Engine, worker: &Worker, asking: &Run) -> String {
    let name = |attempt: &Attempt| {
        let (run, data) = engine.run(attempt.run)?;
        let task = run.name_of(attempt.task);
        let is_own = run.id() == asking.id();
        Some(if is_own { task } else { format!("{task} of {}'s run {}", data.submission().user, run.id()) })
    };
    let attempts = worker.attempts().filter_map(|(id, _)| engine.core().attempt(id));
    let mut names: Vec<_> = attempts.filter_map(name).collect();
    let more = names.len().saturating_sub(3);
    names.splice(names.len() - more.., (more > 0).then(|| format!("{more} more")));
    if names.is_empty() { "units that are being stopped".to_owned() } else { names.join(", ") }
}

fn absence(engine: &Engine, worker: &Worker) -> String {
    let lease_left = worker.heard_at() + engine.core().config().lease - engine.now();
    match worker.presence() {
        Presence::Silent => format!("does not answer, and is given up in {lease_left}; check its machine and its link"),
        Presence::Awaited => format!("has not reported since the restart, and is given up in {lease_left}"),
        Presence::Joining | Presence::Online => "is joining".to_owned(),
        Presence::Offline => "is offline; start `fanwave worker` there".to_owned(),
    }
}
