//! How long units took in earlier runs: for each kind of unit, and for each exact one.

use fanwave_core::{Estimates, Run, UnitState};
use fanwave_plan::{Micros, Plan, Unit, UnitId};

/// In a larger plan only kinds are remembered.
const UNITS_REMEMBERED: usize = 20_000;

/// A kind that is quicker than this is left out, as its order makes no difference.
const WORTH_REMEMBERING: Micros = Micros::from_millis(20);

fn key(of: &impl serde::Serialize) -> u64 {
    let hash = blake3::hash(&serde_json::to_vec(of).expect("it has no maps with odd keys"));
    u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash is longer"))
}

/// Includes the stated minutes, so that an author who changes them is believed.
fn unit_key(unit: &Unit) -> u64 {
    key(&(&unit.id, &unit.run, unit.minutes, unit.settings.batch, &unit.settings.env, unit.settings.needs.resources))
}

fn remembered(plan: &Plan) -> impl Iterator<Item = UnitId> {
    plan.ids().take(if plan.units.len() <= UNITS_REMEMBERED { usize::MAX } else { 0 })
}

/// A plan's estimates, corrected by what `look_up` knows for each key.
pub fn estimates<E>(
    plan: &Plan,
    look_up: impl FnOnce(&[u64]) -> Result<Vec<Option<Micros>>, E>,
) -> Result<Estimates, E> {
    let mut estimates = Estimates::new(plan);
    let families: Vec<u64> = estimates.families().map(|(name, _)| key(&name)).collect();
    let keys: Vec<u64> = families.iter().copied().chain(remembered(plan).map(|unit| unit_key(&plan[unit]))).collect();
    for (position, took) in
        look_up(&keys)?.into_iter().enumerate().filter_map(|(position, took)| Some((position, took?)))
    {
        match position.checked_sub(families.len()) {
            Some(unit) => estimates.recall_unit(UnitId(unit as u32), took),
            None => estimates.recall_family(position, took),
        }
    }
    Ok(estimates)
}

/// What a run that has ended teaches.
pub(crate) fn learnt(run: &Run) -> Vec<(u64, Micros)> {
    let families = run
        .estimates()
        .families()
        .filter_map(|(name, took)| Some((name, took.filter(|took| *took >= WORTH_REMEMBERING)?)));
    let units =
        remembered(run.plan()).filter(|&unit| run.unit_state(unit) == UnitState::Completed).filter_map(|unit| {
            let task = run.shown_task(unit);
            let took = if run.items(unit).is_some() {
                run.estimates().measured(unit)?
            } else {
                task.ended - task.started()?
            };
            (took >= WORTH_REMEMBERING || run.plan()[unit].minutes.is_some())
                .then(|| (unit_key(&run.plan()[unit]), took))
        });
    families.map(|(name, took)| (key(&name), took)).chain(units).collect()
}
