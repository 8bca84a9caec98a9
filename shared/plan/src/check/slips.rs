//! Warnings about outputs that nothing reads, and inputs that were probably meant to be outputs.

use std::hash::BuildHasher;

use foldhash::{HashMap, HashSet};

use crate::{Origin, Plan, UnitId, names};

/// Keeps the table of near misses small. Slips are typed by hand, and such maps are short.
const SOURCES_COMPARED: usize = 50_000;

pub(super) fn warnings(plan: &Plan) -> Vec<String> {
    let mut warnings = unread_outputs(plan);
    warnings.extend(near_misses(plan));
    warnings
}

fn unread_outputs(plan: &Plan) -> Vec<String> {
    let with_readers = plan.ids().filter(|&unit| plan[unit].outputs.len() > 1 && !plan.readers(unit).is_empty());
    let unread = with_readers.flat_map(|unit| {
        plan.results(unit).filter(move |&(slot, _)| !plan.is_read(unit, slot)).map(move |(_, name)| (unit, name))
    });
    unread.map(|(unit, name)| format!("no unit reads {name:?}, an output of {}", plan[unit].id)).collect()
}

/// Two names one slip apart become equal once at most one byte is dropped from each. Indexing
/// those shortenings finds such pairs without comparing every source with every output.
fn near_misses(plan: &Plan) -> Vec<String> {
    let hasher = foldhash::fast::FixedState::default();
    let shortenings = |name: &str| {
        let name = name.to_lowercase().into_bytes();
        let without = |at: usize| {
            hasher.hash_one(
                name.iter()
                    .enumerate()
                    .filter(|(i, _)| *i != at)
                    .fold(0u64, |hash, (_, &byte)| hash.wrapping_mul(257).wrapping_add(byte.into())),
            )
        };
        (0..=name.len().min(64)).map(without).chain([without(usize::MAX)]).collect::<Vec<_>>()
    };
    let mut sources: HashMap<&str, UnitId> = HashMap::default();
    for (unit, name) in plan.ids().flat_map(|unit| plan[unit].sources().map(move |name| (unit, name))) {
        if sources.len() < SOURCES_COMPARED {
            sources.entry(name).or_insert(unit);
        }
    }
    let lengths: HashSet<usize> = sources.keys().flat_map(|name| name.len() - 1..=name.len() + 1).collect();
    let near: HashMap<u64, &str> =
        sources.keys().flat_map(|&name| shortenings(name).into_iter().map(move |key| (key, name))).collect();
    let mut warnings = Vec::new();
    for (maker, output) in plan.ids().flat_map(|unit| plan[unit].output_names().iter().map(move |name| (unit, name))) {
        if sources.is_empty() {
            break;
        }
        let similar = if lengths.contains(&output.len()) { shortenings(output) } else { Vec::new() };
        let slips = similar.iter().filter_map(|key| near.get(key).copied()).filter(|source| is_slip(source, output));
        let stem = output.rsplit_once('.').filter(|_| !plan[maker].outputs.is_empty()).map(|(stem, _)| stem);
        for source in slips.chain(stem).chain(names::folders_of(output)) {
            let reads_maker =
                |reader| plan.inputs(reader).any(|input| input.name == output && input.origin != Origin::Source);
            if let Some(&reader) = sources.get(source).filter(|&&reader| reader != maker && !reads_maker(reader)) {
                let (reader, maker) = (&plan[reader].id, &plan[maker].id);
                warnings.push(format!(
                    "{reader} reads {source:?}, which no unit makes; did you mean {output:?}, from {maker}?"
                ));
                sources.remove(source);
            }
        }
    }
    warnings
}

/// Numbered files (`part1`, `part2`) and one-letter extensions (`a.c`, `a.o`) differ on purpose.
fn is_slip(source: &str, output: &str) -> bool {
    let letters = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
    let stem =
        |name: &'_ str| name.rsplit_once('.').filter(|(_, ending)| ending.len() == 1).map(|(stem, _)| stem.to_owned());
    source.len() >= 4
        && letters(source) != letters(output)
        && stem(source).is_none_or(|ours| Some(ours) != stem(output))
        && names::closest(source, [output]).is_some()
}
