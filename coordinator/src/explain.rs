//! `why`: a unit's wait in each worker's words, and where a run's or a wave's time has gone.

use std::collections::BTreeMap;

use fanwave_core::{
    Obstacle, Presence, Run, RunState, Shortage, Task, TaskState, UnitState, Waiting, Worker, WorkerId,
};
use fanwave_plan::{Micros, Resources, UnitId, cores, gb};
use fanwave_proto::v1;

use crate::engine::Engine;
use crate::views;

/// How many findings a section has at most.
const SHOWN: usize = 10;

fn finding(subject: impl ToString, kind: &str, detail: impl ToString) -> v1::Finding {
    v1::Finding { subject: subject.to_string(), kind: kind.into(), detail: detail.to_string() }
}

fn explanation(
    headline: String,
    sections: impl IntoIterator<Item = (&'static str, Vec<v1::Finding>)>,
) -> v1::Explanation {
    let sections = sections.into_iter().filter(|(_, findings)| !findings.is_empty());
    v1::Explanation {
        headline,
        sections: sections.map(|(title, findings)| v1::Section { title: title.into(), findings }).collect(),
    }
}

pub fn waiting_for(run: &Run, unit: UnitId, waiting: &Waiting) -> String {
    let with_state = |&unit: &UnitId| match run.unit_state(unit) {
        state @ (UnitState::Failed | UnitState::Cancelled) => format!("{} ({state})", run.plan[unit].id),
        _ => run.plan[unit].id.to_string(),
    };
    match waiting {
        Waiting::Dependencies(units) => units.iter().map(with_state).collect::<Vec<_>>().join(", "),
        Waiting::Invalidators(units) => format!("the invalidator {}", views::names(&run.plan, units).join(", ")),
        Waiting::Approval => {
            let reason = run.sub_plan_exceeds(unit).map(|what| format!(" of its sub-plan, in which {what}"));
            format!("approval{}: fanwave approve {} {}", reason.unwrap_or_default(), run.id, run.plan[unit].id)
        }
        Waiting::Recovery => "the workers to report after a restart".to_owned(),
        Waiting::Room if run.last_task(unit).state == TaskState::Completed => "a judge".to_owned(),
        Waiting::Room => format!("a worker with room for {}", run.needs(unit)),
    }
}

/// What a run waits for, if that is more than its own units' turns.
pub fn held_up(engine: &Engine, run: &Run) -> Option<String> {
    if run.is_recovering() {
        let awaited = engine.core.lab().iter().filter(|(_, worker)| worker.presence() == Presence::Awaited);
        let names: Vec<&str> = awaited.take(SHOWN).map(|(_, worker)| worker.spec().name.as_str()).collect();
        return (!names.is_empty()).then(|| format!("waiting for {} to report after a restart", names.join(", ")));
    }
    if let Some(unit) = run.awaiting_approval() {
        return Some(format!("{} waits for {}", run.plan[unit].id, waiting_for(run, unit, &Waiting::Approval)));
    }
    let task = run
        .first_queued()
        .filter(|_| run.state() == RunState::InProgress && engine.core.attempts_of(run.id).next().is_none())?;
    let (unit, obstacles) = (&run.plan[task.id.unit].id, engine.core.obstacles(run, task, engine.clock.now()));
    let nearest = obstacles.iter().filter(|(_, obstacle)| !matches!(obstacle, Some(Obstacle::Never(_))));
    let reasons: Vec<_> = nearest.map(|(id, obstacle)| Some((*id, obstacle.as_ref()?))).collect::<Option<_>>()?;
    match reasons.first() {
        _ if reasons.iter().any(|(_, obstacle)| {
            matches!(obstacle, Obstacle::Busy(_) | Obstacle::Reserved(_) | Obstacle::KeptForGpus)
        }) =>
        {
            None
        }
        Some(&(id, _)) if engine.core.lab()[id].presence() == Presence::Joining => None,
        Some(&(id, obstacle)) => {
            let found = obstacle_finding(engine, id, Some(obstacle));
            Some(format!("{unit} cannot start: {} {}", found.subject, found.detail))
        }
        None if run.plan[task.id.unit].runs_at_submitter() => {
            Some(format!("{unit} waits for its submitter; `fanwave watch {}` resumes that", run.id))
        }
        None => Some(format!("{unit} waits for a worker with {}", run.needs(task.id.unit))),
    }
}

fn obstacle_finding(engine: &Engine, id: WorkerId, obstacle: Option<&Obstacle>) -> v1::Finding {
    let worker = &engine.core.lab()[id];
    let most = |of: &dyn Fn(usize) -> u64| gb((0..worker.spec().gpus.len()).map(of).max().unwrap_or(0));
    let amount = |short: Shortage, of: Resources, vram: f64| match short {
        Shortage::Cpu => format!("{} cpu", cores(of.millicores)),
        Shortage::Ram => format!("{} GB of RAM", gb(of.ram_bytes)),
        Shortage::Disk => format!("{} GB of disk", gb(of.disk_bytes)),
        Shortage::Gpu => format!("{vram} GB of a GPU's memory"),
        Shortage::Runner => "no place of that runner".to_owned(),
    };
    let (kind, detail) = match obstacle {
        None => ("free", "has room; units that rank higher go first".to_owned()),
        Some(Obstacle::Never(mismatch)) => ("never-fits", mismatch.describe(worker.spec()).to_string()),
        Some(Obstacle::Offline) => ("offline", "is offline".to_owned()),
        Some(Obstacle::Drained) => {
            ("drained", format!("is drained; `fanwave resume {}` ends that", worker.spec().name))
        }
        Some(Obstacle::SetAside) => {
            ("set-aside", format!("is set aside: {}", worker.set_aside_for().unwrap_or_default()))
        }
        Some(Obstacle::Paused) => {
            ("paused", format!("takes no work: {}", worker.load().paused.as_deref().unwrap_or_default()))
        }
        Some(Obstacle::Closing(left)) => ("closing", format!("closes in {left}, before this would end")),
        Some(Obstacle::KeptForGpus) => {
            ("kept-for-gpus", "keeps its cores and RAM for GPU units that are waiting".to_owned())
        }
        Some(Obstacle::Reserved(left)) => {
            let holder =
                engine.core.reserved_for(id).map(|(run, unit)| format!(" for {} of run {}", run.plan[unit].id, run.id));
            (
                "reserved",
                format!(
                    "is reserved{}, which expects to start in {left} and would be delayed",
                    holder.unwrap_or_default()
                ),
            )
        }
        Some(Obstacle::Outside(short)) => {
            let vram = most(&|device| worker.load().outside_vram_bytes.get(device).copied().unwrap_or(0));
            (
                "outside-load",
                format!("has {} taken by others, outside fanwave", amount(*short, worker.load().outside, vram)),
            )
        }
        Some(Obstacle::Busy(short)) => {
            let free = amount(*short, worker.free(), most(&|device| worker.free_vram_bytes(device)));
            ("busy", format!("is busy, with {free} free; it runs {}", tenants(engine, worker)))
        }
    };
    finding(&worker.spec().name, kind, detail)
}

fn tenants(engine: &Engine, worker: &Worker) -> String {
    let attempts = worker.attempts().filter_map(|(id, _)| engine.core.attempt(id));
    let mut names: Vec<_> =
        attempts.filter_map(|attempt| Some(task_name(engine.core.run(attempt.run)?, attempt.task))).collect();
    let more = names.len().saturating_sub(3);
    names.splice(names.len() - more.., (more > 0).then(|| format!("{more} more")));
    if names.is_empty() { "units that are being stopped".to_owned() } else { names.join(", ") }
}

fn task_name(run: &Run, task: fanwave_core::TaskId) -> String {
    match task.part.items() {
        items if items.is_empty() => run.plan[task.unit].id.to_string(),
        items => format!("{}[{}]", run.plan[task.unit].id, items.start),
    }
}

pub fn task(engine: &Engine, run: &Run, task: &Task) -> v1::Explanation {
    let (id, name, now) = (task.id.unit, task_name(run, task.id), engine.clock.now());
    let waiting = run.waiting(task);
    let headline = match (&waiting, run.failures_of(id).rfind(|(failed, _)| **failed == task.id)) {
        (Some(waiting), _) => format!("{name} waits for {}", waiting_for(run, id, waiting)),
        (None, Some((_, failure))) => format!("{name} failed: {}", failure.message),
        (None, None) if task.reused => format!("{name} was reused from an earlier run"),
        (None, None) if task.id.part.items().is_empty() => format!("{name} is {}", run.unit_state(id)),
        (None, None) => format!(
            "{name} is {}",
            if task.state == TaskState::Completed { UnitState::Completed } else { run.unit_state(id) }
        ),
    };
    let shown = if task.id.part.runs_command() { task } else { run.shown_task(id) };
    let placed = shown.placement.iter().filter(|_| waiting.is_none()).flat_map(|placement| {
        let size = if run.needs(id).scale_up { "largest" } else { "smallest" };
        let chosen = format!(
            "the {size} worker that had room for {}; it waited {} for that",
            run.needs(id),
            placement.started - shown.ready_at
        );
        let runner_up =
            placement.runner_up.as_ref().map(|name| finding(name, "runner-up", "the next best at the time"));
        [finding(&placement.worker, "chosen", chosen)].into_iter().chain(runner_up)
    });
    let is_asking = run.state() == RunState::InProgress
        && waiting.is_some()
        && (task.id.part != fanwave_core::Part::Finish || waiting == Some(Waiting::Room));
    let obstacles = if is_asking { engine.core.obstacles(run, task, now) } else { Vec::new() };
    let workers = obstacles.iter().map(|(worker, obstacle)| obstacle_finding(engine, *worker, obstacle.as_ref()));
    let picked = run.model_of(shown.id).into_iter().flat_map(|model| {
        let resting = engine.core.lab().resting(&model.runner).map(|why| finding(&model.runner, "resting", why));
        let runner_up =
            model.runner_up.as_ref().map(|name| finding(name, "runner-up", "takes over if that runs out of credit"));
        let chosen = format!("the best fit for its type and speed, at {} effort", run.plan[id].effort());
        [finding(&model.runner, "chosen", chosen)].into_iter().chain(resting).chain(runner_up)
    });
    explanation(
        headline,
        [
            ("Its sub-plan", sub_plan(run, id)),
            ("Model", picked.collect()),
            ("Placement", placed.collect()),
            ("Workers", workers.collect()),
        ],
    )
}

/// What somebody who is asked to approve it must read, so nothing is left out until they have.
fn sub_plan(run: &Run, parent: UnitId) -> Vec<v1::Finding> {
    let describe = |id: UnitId| {
        let (unit, settings) = (&run.plan[id], &run.plan[id].settings);
        let commands = unit.commands().into_iter().flatten().map(|command| serde_json::json!(command).to_string());
        let env = settings.env.iter().map(|(name, value)| format!("{name}={value:?}"));
        let place = unit.runs_at_submitter().then(|| "on the submitter".to_owned());
        finding(
            &unit.id,
            &run.unit_state(id).to_string(),
            env.chain(commands).chain(settings.prompt.clone()).chain(place).collect::<Vec<_>>().join("; "),
        )
    };
    run.children(parent)
        .take(if run.sub_plan_exceeds(parent).is_some() { usize::MAX } else { 5 * SHOWN })
        .map(describe)
        .collect()
}

/// For the whole run, or one wave of it.
pub fn progress(engine: &Engine, run: &Run, wave: Option<u32>) -> v1::Explanation {
    let (now, units) = (engine.clock.now(), wave.map_or(run.plan.order(), |wave| run.plan.wave(wave)));
    let counts = wave.map_or(run.counts(), |wave| run.waves()[wave as usize]);
    let subject = wave.map_or_else(
        || format!("run {} is {} after {}", run.id, run.state(), run.elapsed(now)),
        |wave| format!("wave {wave}"),
    );
    let mut headline = format!("{subject}: {} of {} units completed", counts[UnitState::Completed], counts.total());
    if let Some(left) = engine.core.time_left(run, now) {
        headline += &format!("; the run needs at least {} more, limited by {}", left.time, left.limit);
    }
    headline.extend(held_up(engine, run).map(|why| format!("; {why}")));
    let tasks = || {
        run.tasks()
            .iter()
            .filter(|task| task.id.part.runs_command() && wave.is_none_or(|wave| run.plan[task.id.unit].wave == wave))
    };
    let waiting =
        units.iter().filter(|&&unit| run.unit_state(unit) == UnitState::Pending).take(SHOWN).filter_map(|&unit| {
            Some(finding(&run.plan[unit].id, "waiting", waiting_for(run, unit, &run.waiting(run.next_task(unit))?)))
        });
    let sections = [
        ("Where the time went", time_spent(engine, run, wave, tasks())),
        ("Who holds the lab", if run.state() == RunState::InProgress { holders(engine) } else { Vec::new() }),
        ("Stragglers", stragglers(run, tasks(), run.elapsed(now))),
        ("Waiting", waiting.collect()),
    ];
    explanation(headline, sections)
}

/// How long a task waited once it was ready, and how long it ran.
fn waited_and_ran(task: &Task, now: Micros) -> (Micros, Micros) {
    match (task.state, task.started()) {
        (TaskState::Ready(_), _) => (now - task.ready_at, Micros::ZERO),
        (TaskState::Running(_), Some(started)) => (started - task.ready_at, now - started),
        (_, Some(started)) => (started - task.ready_at, task.ended - started),
        (_, None) => (Micros::ZERO, Micros::ZERO),
    }
}

fn time_spent<'a>(
    engine: &Engine,
    run: &Run,
    wave: Option<u32>,
    tasks: impl Iterator<Item = &'a Task>,
) -> Vec<v1::Finding> {
    let now = run.elapsed(engine.clock.now());
    let (waited, ran) = tasks
        .map(|task| waited_and_ran(task, now))
        .fold((Micros::ZERO, Micros::ZERO), |sum, one| (sum.0 + one.0, sum.1 + one.1));
    let (path, _) = engine.core.critical_path(run, engine.clock.now());
    let on_path =
        path.iter().filter(|&&unit| wave.is_none_or(|wave| run.plan[unit].wave == wave)).filter_map(|&unit| {
            let (ready, started) = (run.unit_ready(unit), run.unit_started(unit)?);
            Some((
                unit,
                started - ready,
                if run.unit_state(unit).is_final() { run.last_task(unit).ended } else { now } - started,
            ))
        });
    let mut on_path: Vec<_> = on_path.collect();
    on_path.sort_by_key(|&(_, waited, ran)| std::cmp::Reverse(waited + ran));
    let critical = on_path.iter().take(SHOWN).map(|(unit, waited, ran)| {
        finding(&run.plan[*unit].id, "critical-path", format!("waited {waited}, ran {ran}"))
    });
    [finding("all tasks", "total", format!("waited {waited} once ready, ran {ran}"))]
        .into_iter()
        .chain(critical)
        .collect()
}

fn holders(engine: &Engine) -> Vec<v1::Finding> {
    let (mut by_run, mut outside) = (BTreeMap::<_, (Resources, usize)>::new(), Vec::new());
    for (_, worker) in engine.core.lab().iter().filter(|(_, worker)| worker.presence() != Presence::Offline) {
        for (attempt, booking) in
            worker.attempts().filter_map(|(id, booking)| Some((engine.core.attempt(id)?, booking)))
        {
            let (held, gpus) = by_run.entry(attempt.run).or_default();
            (*held, *gpus) = (*held + booking.resources, *gpus + booking.gpus.len());
        }
        let (load, vram) = (worker.load().outside, worker.load().outside_vram_bytes.iter().sum::<u64>());
        if load.millicores > 0 || load.ram_bytes > worker.spec().total.ram_bytes / 2 || vram > 1 << 30 {
            let detail = format!(
                "others use {} cpu, {} GB of RAM and {} GB of VRAM",
                cores(load.millicores),
                gb(load.ram_bytes),
                gb(vram)
            );
            outside.push(finding(&worker.spec().name, "outside-load", detail));
        }
    }
    let runs = by_run.into_iter().map(|(id, (held, gpus))| {
        let user = engine.runs.get(&id).map_or("", |data| &data.row.submission.user);
        finding(
            format!("run {id} ({user})"),
            "booked",
            format!("{} cpu, {} GB of RAM, {gpus} GPUs", cores(held.millicores), gb(held.ram_bytes)),
        )
    });
    runs.chain(outside.into_iter().take(SHOWN)).collect()
}

/// The tasks that have run half as long again as like ones do.
fn stragglers<'a>(run: &Run, tasks: impl Iterator<Item = &'a Task>, now: Micros) -> Vec<v1::Finding> {
    const NOTICED: Micros = Micros::from_millis(200);
    let mut late: Vec<_> = tasks
        .map(|task| (waited_and_ran(task, now).1, run.estimates().per_task(task.id.unit), task))
        .filter(|(ran, usual, _)| *ran > usual.time.times(1.5) + NOTICED)
        .collect();
    late.sort_by_key(|(ran, usual, _)| std::cmp::Reverse(*ran - usual.time));
    let describe = |(ran, usual, task): &(Micros, fanwave_core::Estimate, &Task)| {
        let worker = task.placement.as_ref().map_or("", |placement| &placement.worker);
        let verb = if matches!(task.state, TaskState::Running(_)) { "has run" } else { "ran" };
        let expected = if usual.known { format!(", where {} was expected", usual.time) } else { String::new() };
        finding(task_name(run, task.id), "straggler", format!("{verb} {ran} on {worker}{expected}"))
    };
    late.iter().take(SHOWN).map(describe).collect()
}
