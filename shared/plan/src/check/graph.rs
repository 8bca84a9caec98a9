//! Waves and cycles.

use super::Faults;
use crate::plan::Readers;
use crate::{Unit, UnitId};

pub(super) fn assign_waves(units: &mut [Unit], readers: &Readers, faults: &mut Faults<'_>) -> Vec<UnitId> {
    let waves = readers.waves();
    let mut ordered = vec![false; units.len()];
    for &(unit, wave) in &waves {
        units[unit.index()].wave = wave;
        ordered[unit.index()] = true;
    }
    if waves.len() < units.len() {
        report_cycles(units, &ordered, faults);
    }
    waves.into_iter().map(|(unit, _)| unit).collect()
}

/// Every unordered unit has an unordered dependency, so following those must come round.
fn report_cycles(units: &[Unit], ordered: &[bool], faults: &mut Faults<'_>) {
    const SHOWN: usize = 12;
    let mut seen = ordered.to_vec();
    for start in (0..units.len() as u32).map(UnitId) {
        let (mut trail, mut at) = (Vec::new(), start);
        while !std::mem::replace(&mut seen[at.index()], true) {
            trail.push(at);
            at = units[at.index()].deps.iter().copied().find(|dep| !ordered[dep.index()]).unwrap_or(at);
        }
        let Some(entry) = trail.iter().position(|&unit| unit == at) else { continue };
        let cycle = &trail[entry..];
        let mut names: Vec<&str> = cycle.iter().take(SHOWN).map(|unit| units[unit.index()].id.as_str()).collect();
        let id = names[0];
        names.extend((cycle.len() > SHOWN).then_some("…"));
        let message = format!("{} units wait for each other in a cycle: {} → {id}", cycle.len(), names.join(" → "));
        faults.add(at, id, &["deps"], message);
    }
}
