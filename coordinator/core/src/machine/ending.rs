//! What becomes of a task when its attempt ends: it is done, it has failed, or it goes again.

use fanwave_plan::size;

use crate::{Ending, Failure, FailureKind, Lab, Outcome, Part, Placement, Run, Setback, TaskId, Worker};

/// How often a task is placed again after losing its worker, and after running out of memory.
const REPLACEMENTS: u8 = 3;

/// How often a task moves to another runner, or waits for its own runner's rate limit to pass.
const FALLBACKS: u8 = 20;

/// On how many workers an environment is tried before its unit fails, unless another has it or is building it.
const BUILDERS: usize = 3;

/// `outcome` is absent if the worker was lost.
pub(super) fn ending(lab: &Lab, run: &Run, id: TaskId, placement: &Placement, outcome: Option<Outcome>) -> Ending {
    let worker = &placement.worker;
    let repeats = run.repeats(id);
    let once = run.starts_once(id);
    let failed = |kind, message: String| Ending::Failed(Failure::new(kind, message));
    let unknown = |what: &str| {
        failed(
            FailureKind::OutcomeUnknown,
            format!("outcome unknown: {what} after it started on {worker}, and it never starts twice"),
        )
    };
    let has_fallback = || placement.model.as_ref().is_some_and(|model| run.has_fallback(id, &model.runner, lab));
    let is_paused = || placement.model.as_ref().is_some_and(|model| lab.paused_by(&model.runner).is_some());
    match outcome {
        Some(Outcome::Unavailable { .. })
            if !once && repeats.fallbacks < FALLBACKS && (is_paused() || has_fallback()) =>
        {
            Ending::Again(Setback::Unavailable)
        }
        Some(Outcome::Unavailable { why, .. }) => {
            ending(lab, run, id, placement, Some(Outcome::Failed(Failure::new(FailureKind::Model, why))))
        }
        Some(Outcome::Failed(failure)) if id.part == Part::Judge && failure.kind == FailureKind::Verdict => {
            failed(FailureKind::Judge, failure.message)
        }
        Some(Outcome::Failed(failure)) if failure.kind == FailureKind::Budget => Ending::Failed(failure),
        Some(Outcome::Failed(failure)) if failure.kind == FailureKind::Question => match run.may_ask(id) {
            true => Ending::Again(Setback::Asked(failure.message)),
            false => failed(FailureKind::Question, format!("it asks: {}", failure.message)),
        },
        Some(Outcome::Failed(failure)) if run.earns_a_round(id, &failure, lab) => {
            Ending::Again(Setback::SentBack(failure))
        }
        // A review's no is its result, which `retries` must not overturn.
        Some(Outcome::Failed(failure)) if !failure.units.is_empty() => Ending::Failed(failure),
        Some(Outcome::Failed(failure)) if failure.kind == FailureKind::Environment => {
            let goes_elsewhere = !once && repeats.fallbacks < FALLBACKS && has_another_builder(lab, run, id, worker);
            if goes_elsewhere || !run.wants(id) {
                Ending::Again(Setback::Failed(failure))
            } else {
                Ending::Failed(failure)
            }
        }
        Some(Outcome::Completed(result) | Outcome::Decomposed(result, _)) => Ending::Completed(result),
        Some(Outcome::Failed(failure))
            if !once && repeats.retries < run.plan()[id.unit].settings.retries && run.wants(id) =>
        {
            Ending::Again(Setback::Failed(failure))
        }
        Some(Outcome::Failed(failure)) => Ending::Failed(failure),
        Some(Outcome::Declined) => Ending::Again(Setback::Moved),
        Some(Outcome::Interrupted) if once && run.wants(id) => unknown("it was stopped"),
        Some(Outcome::Interrupted) => Ending::Again(Setback::Moved),
        Some(Outcome::OutOfMemory { peak_bytes }) => match more_memory(lab, run, id, worker, peak_bytes) {
            Some(next_ram_bytes) if !once && repeats.memory_stops < REPLACEMENTS => {
                Ending::Again(Setback::OutOfMemory { next_ram_bytes })
            }
            _ => failed(
                FailureKind::OutOfMemory,
                format!("out of memory on {worker}, at a peak of {}", size(peak_bytes)),
            ),
        },
        None if once => unknown("its worker was lost"),
        None if repeats.losses < REPLACEMENTS || !run.wants(id) => Ending::Again(Setback::WorkerLost),
        None => {
            failed(FailureKind::WorkerLost, format!("its worker was lost {} times, last {worker}", repeats.losses + 1))
        }
    }
}

/// Whether a build that has failed on `worker` may yet be tried on another. One may lack a compiler or the network.
fn has_another_builder(lab: &Lab, run: &Run, id: TaskId, worker: &str) -> bool {
    let failed = run.failed_builders(id.unit);
    let could_build = |other: &&Worker| {
        let name = &other.spec().name;
        other.is_connected()
            && !other.record.drained
            && name != worker
            && !failed.contains(name)
            && run.could_run_on(id.unit, other.spec())
    };
    let mut others = lab.iter().map(|(_, other)| other).filter(could_build).peekable();
    let is_at_work_elsewhere = run.items(id.unit).is_some_and(|items| items.running as usize > id.part.items().len());
    let has_it =
        |other: &Worker| run.recipe(id.unit).is_some_and(|recipe| other.load.environments.contains_key(&recipe));
    others.peek().is_some() && (failed.len() + 1 < BUILDERS || is_at_work_elsewhere || others.any(has_it))
}

/// Twice the peak, or as much as the roomiest worker has, if that is more than was too little.
fn more_memory(lab: &Lab, run: &Run, id: TaskId, worker: &str, peak_bytes: u64) -> Option<u64> {
    let demand = run.demand_of_unit(id.unit);
    if !id.part.runs_command() {
        return None;
    }
    let able = lab.iter().map(|(_, worker)| worker).filter(|worker| demand.check(worker.spec()).is_ok());
    let on_offer = lab
        .on_offer
        .iter()
        .filter(|offer| run.obstacle_to_borrowing(id, offer).is_none())
        .map(|offer| offer.largest.total);
    let rooms = able.map(|worker| worker.spec().total - worker.load.outside).chain(on_offer);
    let most = rooms.map(|room| room.ram_bytes).max()?;
    let had = run.repeats(id).ram_bytes.max(demand.needs.resources.ram_bytes);
    let too_little = lab.too_little_ram(worker, peak_bytes);
    Some(peak_bytes.saturating_mul(2).max(had).min(most)).filter(|&next| next > too_little && next >= had)
}

/// Whether a batch's failure could be the doing of some of its items.
pub(super) fn is_of_the_items(failure: &Failure) -> bool {
    use FailureKind::*;
    matches!(failure.kind, ExitCode | Signal | Timeout | OutOfMemory | Check | Schema | Verdict)
}
