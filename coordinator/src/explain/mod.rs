//! `why`: a unit's wait in each worker's words, and where a run's or a wave's time has gone.

pub mod live;
mod moves;
mod progress;

use fanwave_core::{
    Attempt, Core, Obstacle, Presence, Run, RunState, Shortage, Task, TaskState, UnitState, Waiting, Worker, WorkerId,
};
use fanwave_plan::{Resources, UnitId, cores, gb};
use fanwave_proto::v1;

pub use progress::Progress;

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
        state @ (UnitState::Failed | UnitState::Cancelled) => format!("{} ({state})", run.plan()[unit].id),
        _ => run.plan()[unit].id.to_string(),
    };
    match waiting {
        Waiting::Dependencies(units) if run.is_growing(unit) => {
            format!("more items from {}", views::names(run.plan(), units).join(", "))
        }
        Waiting::Dependencies(units) => units.iter().map(with_state).collect::<Vec<_>>().join(", "),
        Waiting::Invalidators(units) => format!("the invalidator {}", views::names(run.plan(), units).join(", ")),
        Waiting::Approval => {
            let reason = run.sub_plan_exceeds(unit).map(|what| format!(" of its sub-plan, in which {what}"));
            format!("approval{}: fanwave approve {} {}", reason.unwrap_or_default(), run.id(), run.plan()[unit].id)
        }
        Waiting::Reader(reader) => format!("{} to catch up, so that its files do not pile up", run.plan()[*reader].id),
        Waiting::Answer(question) => {
            format!("an answer to {question:?}: fanwave answer {} {} TEXT", run.id(), run.plan()[unit].id)
        }
        Waiting::Review(review) => format!("its review, {}", run.plan()[*review].id),
        Waiting::Release => format!("its run to be released: fanwave release {}", run.id()),
        Waiting::Recovery => "the workers to report after a restart".to_owned(),
        Waiting::Room if run.last_task(unit).state == TaskState::Completed => "a judge".to_owned(),
        Waiting::Room => format!("a worker with room for {}", run.needs(unit)),
    }
}

/// What a run waits for, if that is more than its own units' turns.
pub fn held_up(engine: &Engine, run: &Run) -> Option<String> {
    if run.is_held() {
        return Some(format!("it is held; `fanwave release {}` lets it go on", run.id()));
    }
    if run.is_recovering() {
        let awaited = engine.core().lab().iter().filter(|(_, worker)| worker.presence() == Presence::Awaited);
        let names: Vec<&str> = awaited.take(SHOWN).map(|(_, worker)| worker.spec().name.as_str()).collect();
        return (!names.is_empty()).then(|| format!("waiting for {} to report after a restart", names.join(", ")));
    }
    if let Some(unit) = run.awaiting_approval() {
        return Some(format!("{} waits for {}", run.plan()[unit].id, waiting_for(run, unit, &Waiting::Approval)));
    }
    if let Some((unit, question)) = run.first_question() {
        let waiting = Waiting::Answer(question.into());
        return Some(format!("{} waits for {}", run.plan()[unit].id, waiting_for(run, unit, &waiting)));
    }
    let waits_for_safety = || engine.core().attempts_of(run.id()).any(|(id, _)| engine.core().is_produced(id));
    if let Some(trouble) = engine.core().upload_trouble().filter(|_| waits_for_safety()) {
        return Some(format!("outputs wait on the workers, as the coordinator cannot take them: {trouble}"));
    }
    let task = run
        .first_queued()
        .filter(|_| run.state() == RunState::InProgress && engine.core().attempts_of(run.id()).next().is_none())?;
    let (unit, obstacles) = (&run.plan()[task.id.unit].id, engine.core().obstacles(run, task.id, engine.now()));
    if let Some(why) = run.model_of(task).and_then(|model| engine.core().lab().paused_by(&model.runner)) {
        return Some(format!("{unit} waits for a rate limit to pass; {why}"));
    }
    let nearest = obstacles.iter().filter(|(_, obstacle)| !matches!(obstacle, Some(Obstacle::Never(_))));
    let reasons: Vec<_> = nearest.map(|(id, obstacle)| Some((*id, obstacle.as_ref()?))).collect::<Option<_>>()?;
    match reasons.first() {
        _ if reasons.iter().any(|(_, obstacle)| {
            matches!(obstacle, Obstacle::Busy(_) | Obstacle::Reserved(_) | Obstacle::KeptForGpus)
        }) =>
        {
            None
        }
        Some(&(id, _)) if engine.core().lab()[id].presence() == Presence::Joining => None,
        Some(&(id, obstacle)) => {
            let found = obstacle_finding(engine, run, id, obstacle);
            Some(format!("{unit} cannot start: {} {}", found.subject, found.detail))
        }
        None if run.plan()[task.id.unit].runs_at_submitter() => {
            Some(format!("{unit} waits for its submitter; `fanwave watch {}` resumes that", run.id()))
        }
        None => {
            let pools: String =
                pools(engine, run, task).iter().map(|pool| format!("; {} {}", pool.subject, pool.detail)).collect();
            Some(format!("{unit} waits for a worker with {}{pools}", run.needs(task.id.unit)))
        }
    }
}

fn free_worker(engine: &Engine, id: WorkerId, detail: &str) -> v1::Finding {
    finding(&engine.core().lab()[id].spec().name, "free", detail)
}

fn obstacle_finding(engine: &Engine, asking: &Run, id: WorkerId, obstacle: &Obstacle) -> v1::Finding {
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
        Obstacle::Offline => ("offline", "is offline".to_owned()),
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
            let vram = most(&|device| worker.load().outside_vram_bytes.get(device).copied().unwrap_or(0));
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

fn pools(engine: &Engine, run: &Run, task: &Task) -> Vec<v1::Finding> {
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

fn is_produced(core: &Core, task: &Task) -> bool {
    matches!(task.state, TaskState::Running(attempt) if core.is_produced(attempt))
}

fn is_building(core: &Core, task: &Task) -> bool {
    matches!(task.state, TaskState::Running(id) if core.attempt(id).is_some_and(|attempt| attempt.is_building()))
}

fn awaited_safety(run: &Run, task: &Task) -> &'static str {
    if run.is_early(task.id) { "waits for a safe copy of its inputs" } else { "waits for a safe copy of its outputs" }
}

pub fn task(engine: &Engine, run: &Run, task: &Task) -> v1::Explanation {
    let (id, name, now) = (task.id.unit, run.name_of(task.id), engine.now());
    let waiting = run.waiting(task);
    let headline = match (&waiting, run.failures_of(id).rfind(|(failed, _)| **failed == task.id)) {
        (Some(waiting), _) => format!("{name} waits for {}", waiting_for(run, id, waiting)),
        (None, Some((_, failure))) => format!("{name} failed: {}", failure.message),
        (None, None) if is_produced(engine.core(), task) => {
            format!("{name} has ended, and {}", awaited_safety(run, task))
        }
        (None, None) if is_building(engine.core(), &run.shown_task(id)) => {
            format!("{name} waits while its worker builds its environment")
        }
        (None, None) if task.reused => format!("{name} was reused from an earlier run"),
        (None, None) => format!("{name} is {}", views::task_state(run, task)),
    };
    let shown = if task.id.part.runs_command() { task } else { &run.shown_task(id) };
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
        && !matches!(waiting, Some(Waiting::Reader(_) | Waiting::Answer(_) | Waiting::Review(_) | Waiting::Release))
        // A model's task has no runner to hold against the workers until it is ready.
        && (!run.needs_model(task.id) || waiting == Some(Waiting::Room))
        && (task.id.part != fanwave_core::Part::Finish || waiting == Some(Waiting::Room));
    let obstacles = if is_asking { engine.core().obstacles(run, task.id, now) } else { Vec::new() };
    let workers = obstacles.iter().map(|(worker, obstacle)| match obstacle {
        Some(obstacle) => obstacle_finding(engine, run, *worker, obstacle),
        None if waiting == Some(Waiting::Room) => {
            free_worker(engine, *worker, "has room; units that rank higher go first")
        }
        None => free_worker(engine, *worker, "has room for it now"),
    });
    let picked = run.model_of(shown).into_iter().flat_map(|model| {
        let resting = engine.core().lab().resting(&model.runner).map(|why| finding(&model.runner, "resting", why));
        let runner_up =
            model.runner_up.as_ref().map(|name| finding(name, "runner-up", "takes over if that runs out of credit"));
        let chosen = format!("the best fit for its type and speed, at {} effort", run.plan()[id].effort());
        [finding(&model.runner, "chosen", chosen)].into_iter().chain(resting).chain(runner_up)
    });
    explanation(
        headline,
        [
            ("Notes", notes(engine, run, task)),
            ("Its sub-plan", sub_plan(run, id)),
            ("Model", picked.collect()),
            ("Placement", placed.collect()),
            (
                "Inputs moved",
                moves::findings(&moves::of_unit(engine, run, engine.run(run.id()).expect("it is in memory").1, id)),
            ),
            ("Workers", workers.collect()),
            ("Pools", if is_asking { pools(engine, run, task) } else { Vec::new() }),
        ],
    )
}

/// Which of a unit's attempts were followed by another, and what its results leave out.
fn notes(engine: &Engine, run: &Run, task: &Task) -> Vec<v1::Finding> {
    let (unit, data) = (task.id.unit, engine.run(run.id()).expect("it is in memory").1);
    let earlier = run.earlier_attempts().iter().filter(|attempt| attempt.task.unit == unit).take(SHOWN);
    let ran_again = earlier.map(|attempt| {
        let detail = format!("after its attempt on {}: {}", attempt.placement.worker, attempt.setback.words());
        finding(run.name_of(attempt.task), "ran-again", detail)
    });
    let tasks = data.products().noted_batches(unit).iter().copied().chain([run.last_task(unit).id]);
    let noted = tasks.filter_map(|task| Some((task, data.products().get(task)?))).flat_map(|(task, product)| {
        product.notes.into_iter().map(move |note| finding(run.name_of(task), "note", note))
    });
    let has_failed = run.failures_of(unit).next().is_some();
    let hints = data.submission().hints.iter().filter(|hint| has_failed && hint.unit == run.plan()[unit].id);
    ran_again.chain(noted.take(SHOWN)).chain(hints.map(|hint| finding(&hint.unit, "note", &hint.text))).collect()
}

/// What somebody who is asked to approve it must read, so nothing is left out until they have.
fn sub_plan(run: &Run, parent: UnitId) -> Vec<v1::Finding> {
    let describe = |id: UnitId| {
        let (unit, settings) = (&run.plan()[id], &run.plan()[id].settings);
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
