//! Readers, waves and cycles.

use super::Faults;
use crate::{Unit, UnitId};

/// For each node, the nodes that depend on it.
#[derive(Clone, Debug)]
pub struct Readers {
    starts: Vec<u32>,
    readers: Vec<UnitId>,
}

impl Readers {
    pub fn new<'a>(count: usize, deps: impl Fn(UnitId) -> &'a [UnitId]) -> Self {
        let nodes = || (0..count as u32).map(UnitId);
        let mut starts = vec![0u32; count + 1];
        for dep in nodes().flat_map(&deps) {
            starts[dep.index()] += 1;
        }
        // Each entry becomes the end of its run, and falls to the start as the run is filled.
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        let mut readers = vec![UnitId(0); total as usize];
        for node in nodes().rev() {
            for dep in deps(node) {
                starts[dep.index()] -= 1;
                readers[starts[dep.index()] as usize] = node;
            }
        }
        Self { starts, readers }
    }

    pub fn of(&self, node: UnitId) -> &[UnitId] {
        &self.readers[self.starts[node.index()] as usize..self.starts[node.index() + 1] as usize]
    }

    /// The nodes with their waves, wave by wave. Those in or behind a cycle are left out.
    pub fn waves(&self) -> Vec<(UnitId, u32)> {
        let mut waiting = vec![0u32; self.starts.len() - 1];
        for reader in &self.readers {
            waiting[reader.index()] += 1;
        }
        let roots = (0..).map(UnitId).zip(&waiting).filter(|(_, deps)| **deps == 0);
        let mut order: Vec<(UnitId, u32)> = roots.map(|(node, _)| (node, 0)).collect();
        let mut next = 0;
        while let Some(&(node, wave)) = order.get(next) {
            next += 1;
            for &reader in self.of(node) {
                waiting[reader.index()] -= 1;
                if waiting[reader.index()] == 0 {
                    order.push((reader, wave + 1));
                }
            }
        }
        order
    }
}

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
