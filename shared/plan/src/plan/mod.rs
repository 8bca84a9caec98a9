//! The validated plan that every format is lowered to.

use std::ops::Index;
use std::sync::OnceLock;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

mod readers;
mod reviews;
mod stream;
mod unit;

pub(crate) use readers::Readers;
pub use stream::Stream;
pub use unit::{Graft, Input, Origin, Settings, Tree, Unit};

use crate::{Name, TreeRules, names};

/// A unit's position in its plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct UnitId(pub u32);

impl UnitId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clause {
    pub id: Name,
    pub text: String,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub ask: Option<String>,
    pub clauses: Vec<Clause>,
    pub tree_rules: TreeRules,
    pub units: Vec<Unit>,
    pub warnings: Vec<String>,
    /// The plan's own units wave by wave, then those of each sub-plan likewise.
    pub(crate) order: Vec<UnitId>,
    pub(crate) readers: Readers,
    pub(crate) indexes: Indexes,
}

/// Each is built when it is first needed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Indexes {
    by_name: OnceLock<Vec<UnitId>>,
    /// Only for a plan that has sub-plans.
    by_wave: OnceLock<Vec<UnitId>>,
    /// The ids that a unit of a sub-plan could clash with.
    dotted_ids: OnceLock<HashSet<Name>>,
    reads: OnceLock<HashMap<(UnitId, u32), Reads>>,
}

/// What kinds of unit read an output.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reads {
    by_other_than_local: bool,
    by_other_than_review: bool,
}

impl Plan {
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = UnitId> + ExactSizeIterator + use<> {
        (0..self.units.len() as u32).map(UnitId)
    }

    /// Every unit after all of its dependencies, wave by wave.
    pub fn order(&self) -> &[UnitId] {
        if self.units.last().is_none_or(|unit| unit.graft.is_none()) {
            return &self.order;
        }
        self.indexes.by_wave.get_or_init(|| {
            let mut order = self.order.clone();
            order.sort_by_key(|&unit| self[unit].wave);
            order
        })
    }

    pub fn readers(&self, unit: UnitId) -> &[UnitId] {
        self.readers.of(unit)
    }

    pub fn wave_count(&self) -> usize {
        self.order().last().map_or(0, |&last| self[last].wave as usize + 1)
    }

    pub fn wave(&self, wave: u32) -> &[UnitId] {
        let end_of = |wave| self.order().partition_point(|&unit| self[unit].wave < wave);
        &self.order()[end_of(wave)..end_of(wave.saturating_add(1))]
    }

    /// Adds a unit that may depend on any other. It reads the whole plan.
    pub(crate) fn push(&mut self, unit: Unit) {
        let position = self.order.partition_point(|&other| self[other].wave <= unit.wave);
        self.order.insert(position, UnitId(self.units.len() as u32));
        self.units.push(unit);
        self.readers = Readers::new(self.units.len(), |unit| &self.units[unit.index()].deps);
        self.indexes = Indexes::default();
    }

    /// Adds the units of a separate plan, at the cost of those alone.
    pub(crate) fn append(&mut self, mut other: Plan) {
        let first = self.units.len() as u32;
        for unit in &mut other.units {
            unit.deps.iter_mut().for_each(|dep| dep.0 += first);
            unit.stream.iter_mut().for_each(|stream| stream.source.0 += first);
            for input in unit.inputs.iter_mut().flatten() {
                if let Origin::Output { unit, .. } = &mut input.origin {
                    unit.0 += first;
                }
            }
        }
        if let Some(ids) = self.indexes.dotted_ids.get_mut() {
            ids.extend(dotted_ids(&other.units));
        }
        self.order.extend(other.order.iter().map(|unit| UnitId(unit.0 + first)));
        self.readers.append(&other.readers);
        self.units.append(&mut other.units);
        self.indexes.by_name.take();
        self.indexes.by_wave.take();
        if let Some(mut reads) = self.indexes.reads.take() {
            self.add_reads(&mut reads, first);
            self.indexes.reads = reads.into();
        }
    }

    pub(crate) fn has_dotted_id(&self, id: &str) -> bool {
        self.indexes.dotted_ids.get_or_init(|| dotted_ids(&self.units).collect()).contains(id)
    }

    pub fn by_name(&self) -> &[UnitId] {
        self.indexes.by_name.get_or_init(|| {
            let mut sorted: Vec<(Name, UnitId)> = self.ids().map(|unit| (self[unit].id.clone(), unit)).collect();
            sorted.sort_unstable();
            sorted.into_iter().map(|(_, unit)| unit).collect()
        })
    }

    /// The unit with this id, or a sentence that says there is none.
    pub fn find(&self, id: &str) -> Result<UnitId, String> {
        self.ids().find(|&unit| self[unit].id == id).ok_or_else(|| {
            let near = names::closest(id, self.units.iter().map(|unit| unit.id.as_str()));
            format!(
                "there is no unit {id:?}{}",
                near.map(|near| format!("; did you mean {near:?}?")).unwrap_or_default()
            )
        })
    }

    pub fn inputs(&self, unit: UnitId) -> impl Iterator<Item = Input> {
        let unit = &self[unit];
        let whole_deps = if unit.inputs.is_none() { &unit.deps[..] } else { &[] };
        unit.inputs.iter().flatten().cloned().chain(implied_inputs(&self.units, whole_deps))
    }

    /// A unit's outputs that no unit but a review reads, with their slots: the results of the run.
    pub fn results(&self, unit: UnitId) -> impl Iterator<Item = (u32, &Name)> {
        let outputs = if self[unit].run.is_some() { self[unit].output_names() } else { &self[unit].outputs };
        let is_used = move |slot| match outputs.len() {
            _ if self[unit].graft.is_some() => true,
            1 if !self[unit].is_reviewer() => {
                self.readers(unit).iter().any(|&reader| !self[reader].is_merge() && !self[reader].is_review())
            }
            _ => self.reads().get(&(unit, slot)).is_some_and(|reads| reads.by_other_than_review),
        };
        (0..).zip(outputs).filter(move |&(slot, _)| !is_used(slot))
    }

    /// Whether any unit reads this output, of a unit that has several.
    pub(crate) fn is_read(&self, unit: UnitId, slot: u32) -> bool {
        self.reads().contains_key(&(unit, slot))
    }

    /// Whether an output of a `local_only` unit has no reader on another machine, and so stays put.
    pub fn stays_with_submitter(&self, unit: UnitId, slot: u32) -> bool {
        let leaves_with_parent = || {
            self.feeds_parent(unit, slot) && self[unit].parent().is_some_and(|parent| !self[parent].settings.local_only)
        };
        let is_read_elsewhere = || self.reads().get(&(unit, slot)).is_some_and(|reads| reads.by_other_than_local);
        self[unit].settings.local_only && !is_read_elsewhere() && !leaves_with_parent()
    }

    /// Holds only the outputs that are read, of reviews and of units that are `local_only` or have several.
    fn reads(&self) -> &HashMap<(UnitId, u32), Reads> {
        self.indexes.reads.get_or_init(|| {
            let mut reads = HashMap::default();
            self.add_reads(&mut reads, 0);
            reads
        })
    }

    fn add_reads(&self, reads: &mut HashMap<(UnitId, u32), Reads>, first_reader: u32) {
        let of_interest =
            |unit: UnitId| self[unit].settings.local_only || self[unit].outputs.len() > 1 || self[unit].is_reviewer();
        let readers = (first_reader..self.units.len() as u32).map(UnitId);
        for reader in readers.filter(|&reader| self[reader].deps.iter().copied().any(of_interest)) {
            for input in self.inputs(reader) {
                if let Origin::Output { unit, slot } = input.origin {
                    let kinds = reads.entry((unit, slot)).or_default();
                    kinds.by_other_than_local |= !self[reader].settings.local_only;
                    kinds.by_other_than_review |= !self[reader].is_review();
                }
            }
        }
    }
}

/// Every output of `deps`.
pub(crate) fn implied_inputs(units: &[Unit], deps: &[UnitId]) -> impl Iterator<Item = Input> {
    deps.iter().filter(|dep| !units[dep.index()].is_silent()).flat_map(|&dep| {
        let outputs = units[dep.index()].output_names().iter().zip(0..);
        outputs.map(move |(name, slot)| Input { name: name.clone(), origin: Origin::Output { unit: dep, slot } })
    })
}

fn dotted_ids(units: &[Unit]) -> impl Iterator<Item = Name> {
    units.iter().filter(|unit| unit.id.contains('.')).map(|unit| unit.id.clone())
}

impl Index<UnitId> for Plan {
    type Output = Unit;
    fn index(&self, unit: UnitId) -> &Unit {
        &self.units[unit.index()]
    }
}
