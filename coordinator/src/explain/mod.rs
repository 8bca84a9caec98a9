//! `why`: a unit's wait in each worker's words, and where a run's or a wave's time has gone.

pub mod lab;
pub mod live;
mod moves;
mod obstacles;
mod outlook;
mod progress;
mod waits;

use fanwave_core::{Core, Run, RunState, Task, TaskId, TaskState, Waiting, WorkerId};
use fanwave_plan::UnitId;
use fanwave_proto::v1;

pub use progress::Progress;

use crate::engine::Engine;
use crate::views;
use obstacles::{obstacle_finding, pools};
use waits::Waits;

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

fn free_worker(engine: &Engine, id: WorkerId, detail: &str) -> v1::Finding {
    finding(&engine.core().lab()[id].spec().name, "free", detail)
}

fn is_produced(core: &Core, task: &Task) -> bool {
    matches!(task.state, TaskState::Running(attempt) if core.is_produced(attempt))
}

/// The worker of a running task, if that is not connected.
fn unanswering_worker<'a>(core: &Core, task: &'a Task) -> Option<&'a str> {
    let name = &task.placement.as_ref().filter(|_| matches!(task.state, TaskState::Running(_)))?.worker;
    let is_connected = core.lab().id_of(name).is_some_and(|worker| core.lab()[worker].is_connected());
    (!is_connected).then_some(name)
}

fn is_building(core: &Core, task: &Task) -> bool {
    matches!(task.state, TaskState::Running(id) if core.attempt(id).is_some_and(|attempt| attempt.is_building()))
}

fn awaited_safety(run: &Run, task: &Task) -> &'static str {
    if run.is_early(task.id) { "waits for a safe copy of its inputs" } else { "waits for a safe copy of its outputs" }
}

/// What an explanation of a task may take in.
#[derive(Clone, Copy)]
pub struct Scope {
    /// It is about one item, and not about the rest of its unit.
    pub of_item: bool,
    pub with_commands: bool,
}

pub fn task(engine: &Engine, run: &Run, task: &Task, scope: Scope) -> v1::Explanation {
    let (id, name, now) = (task.id.unit, run.name_of(task.id), engine.now());
    let waiting = run.waiting(task);
    let headline = match (&waiting, run.failures_of(id).rfind(|(failed, _)| **failed == task.id)) {
        (Some(waiting), _) => {
            let start = outlook::starts_in(engine, run, id).map(|time| format!(". It should start in about {time}"));
            let start = start.filter(|_| run.next_task(id).id == task.id).unwrap_or_default();
            format!("{name} waits for {}{start}", Waits::new(engine, run).words(task, waiting))
        }
        (None, Some((_, failure))) => format!("{name} failed: {}", failure.message),
        (None, None) if is_produced(engine.core(), task) => {
            format!("{name} has ended, and {}", awaited_safety(run, task))
        }
        (None, None) if is_building(engine.core(), &run.shown_task(id)) => {
            format!("{name} waits while its worker builds its environment")
        }
        (None, None) if let Some(worker) = unanswering_worker(engine.core(), task) => {
            format!("{name} was running on {worker}, which does not answer, so what has become of it is not known")
        }
        (None, None) if task.reused => format!("{name} was reused from an earlier run"),
        (None, None) => format!("{name} is {}", views::task_state(run, task)),
    };
    let shown = if task.id.part.runs_command() { task } else { &run.shown_task(id) };
    let placed = shown.placement.iter().filter(|_| waiting.is_none()).flat_map(|placement| {
        let size = if run.needs(id).scale_up { "largest" } else { "smallest" };
        let awaited = if run.plan()[id].settings.irreversible { "that and its approval" } else { "that" };
        let chosen = format!(
            "the {size} worker that had room for {}; it waited {} for {awaited}",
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
            ("Notes", notes(engine, run, task, scope)),
            ("Its sub-plan", sub_plan(run, id, scope)),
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
fn notes(engine: &Engine, run: &Run, task: &Task, scope: Scope) -> Vec<v1::Finding> {
    let (unit, data) = (task.id.unit, engine.run(run.id()).expect("it is in memory").1);
    let is_meant = |other: TaskId| if scope.of_item { other == task.id } else { other.unit == unit };
    let earlier = run.earlier_attempts().iter().filter(|attempt| is_meant(attempt.task)).take(SHOWN);
    let ran_again = earlier.map(|attempt| {
        let detail = format!("after its attempt on {}: {}", attempt.placement.worker, attempt.setback.words());
        finding(run.name_of(attempt.task), "ran-again", detail)
    });
    let tasks = data.products().noted_batches(unit).iter().copied().chain([run.last_task(unit).id]);
    let noted =
        tasks.filter(|&task| is_meant(task)).filter_map(|task| Some((task, data.products().get(task)?))).flat_map(
            |(task, product)| product.notes.into_iter().map(move |note| finding(run.name_of(task), "note", note)),
        );
    let has_failed = run.failures_of(unit).next().is_some();
    let hints = data.submission().hints.iter().filter(|hint| has_failed && hint.unit == run.plan()[unit].id);
    ran_again.chain(noted.take(SHOWN)).chain(hints.map(|hint| finding(&hint.unit, "note", &hint.text))).collect()
}

/// What somebody who is asked to approve it must read, so nothing is left out until they have.
fn sub_plan(run: &Run, parent: UnitId, scope: Scope) -> Vec<v1::Finding> {
    let describe = |id: UnitId| {
        let (unit, settings) = (&run.plan()[id], &run.plan()[id].settings);
        let commands = unit.commands().into_iter().flatten().map(|command| serde_json::json!(command).to_string());
        let env = settings.env.iter().map(|(name, value)| format!("{name}={value:?}"));
        let place = unit.runs_at_submitter().then(|| "on the submitter".to_owned());
        let runs = env.chain(commands).chain(settings.prompt.clone()).filter(|_| scope.with_commands);
        finding(&unit.id, &run.unit_state(id).to_string(), runs.chain(place).collect::<Vec<_>>().join("; "))
    };
    let shown = if run.sub_plan_exceeds(parent).is_some() { usize::MAX } else { 5 * SHOWN };
    let more = run.children(parent).skip(shown).count();
    let rest = (more > 0).then(|| finding(format_args!("{more} more"), "", "are not listed here"));
    run.children(parent).take(shown).map(describe).chain(rest).collect()
}
