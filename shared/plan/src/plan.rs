//! The validated plan that every format is lowered to.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::check::graph::Readers;
use crate::{
    Command, Effort, Importance, Items, Micros, Name, Needs, Shape, ShapeRule, Speed, Tree, UnitType, Worktree, names,
};

/// A unit's position in its plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct UnitId(pub u32);

impl UnitId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Clause {
    pub id: Name,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub ask: Option<String>,
    pub clauses: Vec<Clause>,
    pub units: Vec<Unit>,
    pub warnings: Vec<String>,
    /// Every unit after all of its dependencies.
    pub(crate) order: Vec<UnitId>,
    pub(crate) readers: Readers,
    pub(crate) by_name: OnceLock<Vec<UnitId>>,
    pub(crate) reads: OnceLock<HashMap<(UnitId, u32), Reads>>,
}

/// What kinds of unit read an output.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reads {
    by_other_than_local: bool,
    by_other_than_review: bool,
}

#[derive(Clone, Debug)]
pub struct Unit {
    pub id: Name,
    /// Absent in a model unit.
    pub run: Option<Command>,
    pub deps: Box<[UnitId]>,
    /// `None` stands for every output of `deps`; [`Plan::inputs`] spells that out.
    pub(crate) inputs: Option<Box<[Input]>>,
    /// How many of `inputs`, from the first, its author wrote. The others follow from `deps` and `items`.
    pub(crate) declared_inputs: u32,
    /// The declared outputs. A command unit with none has its standard output.
    pub outputs: Box<[Name]>,
    /// What it writes. Once the plan is bound to a repository, only what it writes in place.
    pub paths: Box<[Name]>,
    pub minutes: Option<f64>,
    pub settings: Arc<Settings>,
    pub wave: u32,
    pub importance: Importance,
    pub shape: Shape,
    pub shape_rule: ShapeRule,
    /// Its items run as separate tasks, between a list and a join.
    pub split: bool,
    /// Present if it starts in a worktree.
    pub tree: Option<Box<Tree>>,
    /// Present in a unit of a sub-plan.
    pub graft: Option<Box<crate::Graft>>,
}

/// The fields that many units of a plan have alike, and therefore share in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Settings {
    pub unit_type: Option<UnitType>,
    pub parent: Option<Name>,
    pub clauses: Vec<Name>,
    pub needs: Needs,
    /// The unit's type calls for a GPU and its needs say nothing of one.
    pub prefers_gpu: bool,
    /// Otherwise a model unit books what its kind of runner needs.
    pub states_cpu: bool,
    pub local_only: bool,
    pub is_invalidator: bool,
    pub irreversible: bool,
    pub dispatch_hint: Option<Shape>,
    pub verify: Option<String>,
    pub machine: Option<String>,
    pub model: Option<String>,
    pub prompt: Option<String>,
    /// Kept for model units only, like the next three.
    pub note: Option<String>,
    pub speed: Option<Speed>,
    pub effort: Option<Effort>,
    pub context_tokens: u64,
    pub tools_allowed: Option<Vec<String>>,
    pub tools_denied: Vec<String>,
    pub worktree: Option<Worktree>,
    pub schemas: BTreeMap<String, serde_json::Value>,
    pub setup: Option<Command>,
    pub check: Option<Command>,
    pub cleanup: Option<Command>,
    pub env: BTreeMap<String, String>,
    pub items: Option<Items>,
    pub item_count: Option<u64>,
    /// The `minutes` are for all items together, not for each task.
    pub minutes_cover_all: bool,
    pub batch: u32,
    pub allow_failures: u64,
    pub max_failures: Option<u64>,
    pub retries: u32,
    pub timeout: Option<Micros>,
    pub cache: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub name: Name,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// A file or folder of the user's.
    Source,
    /// One of [`Unit::output_names`], or something inside it.
    Output { unit: UnitId, slot: u32 },
}

impl Unit {
    pub fn step(&self) -> &str {
        self.settings.parent.as_deref().unwrap_or(&self.id)
    }

    /// The names by which other units read this one.
    pub fn output_names(&self) -> &[Name] {
        if self.outputs.is_empty() { std::slice::from_ref(self.own_name()) } else { &self.outputs }
    }

    /// Whether its standard output is a result, kept after the declared outputs, and not only a log.
    pub fn keeps_stdout(&self) -> bool {
        self.outputs.is_empty() || self.split || (self.run.is_some() && self.settings.items.is_some())
    }

    /// Whether its one output is `.`, which stands for the files that its command creates or changes.
    pub fn collects_changes(&self) -> bool {
        self.run.is_some() && self.outputs[..] == [names::WHOLE_FOLDER]
    }

    /// Where one of its outputs is, in its folder and among the results.
    pub fn output_path<'a>(&self, output: &'a str) -> Cow<'a, str> {
        if self.collects_changes() && output == names::WHOLE_FOLDER { output.into() } else { names::staged(output) }
    }

    /// Whether its author wrote the input at this position of [`Plan::inputs`].
    pub fn declares_input(&self, position: usize) -> bool {
        position < self.declared_inputs as usize
    }

    /// The glob of its items, if it reads the source `name` only to find those.
    pub fn glob_in(&self, name: &str) -> Option<&str> {
        let Some(Items::Glob { glob, .. }) = &self.settings.items else { return None };
        let mut declared = self.inputs.iter().flatten().take(self.declared_inputs as usize);
        declared.all(|input| input.name != name).then_some(glob)
    }

    fn is_review(&self) -> bool {
        self.settings.unit_type == Some(UnitType::Review)
    }

    pub fn is_model(&self) -> bool {
        self.run.is_none() && !self.is_merge()
    }

    /// Whether its tasks are given their items. A model that takes a bare `item_count` whole is only told it.
    pub fn lists_items(&self) -> bool {
        self.settings.items.is_some() && (self.split || self.run.is_some() || !self.settings.minutes_cover_all)
    }

    /// Whether it is never part of a group.
    pub fn goes_alone(&self) -> bool {
        self.settings.is_invalidator || self.settings.irreversible || !self.paths.is_empty() || self.tree.is_some()
    }

    pub fn effort(&self) -> Effort {
        let least = match self.settings.unit_type {
            _ if self.settings.irreversible => Effort::High,
            Some(UnitType::Coding | UnitType::Cyber) => Effort::High,
            Some(UnitType::Review) => Effort::Medium,
            _ => Effort::Low,
        };
        let by_importance = [Effort::Low, Effort::Medium, Effort::High][self.importance as usize];
        self.settings.effort.unwrap_or(by_importance).max(least)
    }

    /// Its own commands: `setup`, `run`, `check` and `cleanup`.
    pub fn commands(&self) -> [Option<&Command>; 4] {
        [&self.settings.setup, &self.run, &self.settings.check, &self.settings.cleanup].map(Option::as_ref)
    }

    /// A source's key in the run's table. A model is sent less of a folder than a command is, so
    /// its keys start with `/`, as no command's can.
    pub fn source_key(&self, name: &Name) -> Name {
        if self.run.is_some() { name.clone() } else { Name::from("/") + name }
    }

    /// Whether only the submitter may run it.
    pub fn runs_at_submitter(&self) -> bool {
        self.settings.local_only || !self.paths.is_empty()
    }

    /// Whether a start whose outcome is unknown must not be repeated.
    pub fn starts_once(&self) -> bool {
        self.settings.irreversible || !self.paths.is_empty()
    }

    pub fn sources(&self) -> impl Iterator<Item = &Name> {
        self.inputs.iter().flatten().filter(|input| input.origin == Origin::Source).map(|input| &input.name)
    }
}

impl Plan {
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = UnitId> + ExactSizeIterator + use<> {
        (0..self.units.len() as u32).map(UnitId)
    }

    /// Every unit after all of its dependencies, wave by wave.
    pub fn order(&self) -> &[UnitId] {
        &self.order
    }

    pub fn readers(&self, unit: UnitId) -> &[UnitId] {
        self.readers.of(unit)
    }

    pub fn wave_count(&self) -> usize {
        self.order.last().map_or(0, |&last| self[last].wave as usize + 1)
    }

    pub fn wave(&self, wave: u32) -> &[UnitId] {
        let end_of = |wave| self.order.partition_point(|&unit| self[unit].wave < wave);
        &self.order[end_of(wave)..end_of(wave.saturating_add(1))]
    }

    /// Adds units whose dependencies are all in the plan or before them in `units`.
    pub(crate) fn append(&mut self, units: Vec<Unit>) {
        let first = self.units.len() as u32;
        self.units.extend(units);
        self.order.extend((first..self.units.len() as u32).map(UnitId));
        self.order.sort_by_key(|unit| self.units[unit.index()].wave);
        self.readers = Readers::new(self.units.len(), |unit| &self.units[unit.index()].deps);
        (self.by_name, self.reads) = Default::default();
    }

    pub fn by_name(&self) -> &[UnitId] {
        self.by_name.get_or_init(|| {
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
        let implied = whole_deps.iter().flat_map(move |&dep| {
            let outputs = self[dep].output_names().iter().zip(0..);
            outputs.map(move |(name, slot)| Input { name: name.clone(), origin: Origin::Output { unit: dep, slot } })
        });
        unit.inputs.iter().flatten().cloned().chain(implied)
    }

    /// A unit's outputs that no unit but a review reads, with their slots: the results of the run.
    pub fn results(&self, unit: UnitId) -> impl Iterator<Item = (u32, &Name)> {
        let outputs = if self[unit].run.is_some() { self[unit].output_names() } else { &self[unit].outputs };
        let is_used = move |slot| match outputs.len() {
            _ if self[unit].graft.is_some() => true,
            1 => self.readers(unit).iter().any(|&reader| !self[reader].is_merge() && !self[reader].is_review()),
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

    /// Holds only the outputs that are read, of units that are `local_only` or have several.
    fn reads(&self) -> &HashMap<(UnitId, u32), Reads> {
        self.reads.get_or_init(|| {
            let mut reads: HashMap<_, Reads> = HashMap::default();
            let of_interest = |unit: UnitId| self[unit].settings.local_only || self[unit].outputs.len() > 1;
            for reader in self.ids().filter(|&reader| self[reader].deps.iter().copied().any(of_interest)) {
                for input in self.inputs(reader) {
                    if let Origin::Output { unit, slot } = input.origin {
                        let kinds = reads.entry((unit, slot)).or_default();
                        kinds.by_other_than_local |= !self[reader].settings.local_only;
                        kinds.by_other_than_review |= !self[reader].is_review();
                    }
                }
            }
            reads
        })
    }
}

impl Index<UnitId> for Plan {
    type Output = Unit;
    fn index(&self, unit: UnitId) -> &Unit {
        &self.units[unit.index()]
    }
}
