//! The validated plan that every format is lowered to.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

mod readers;
mod reviews;
mod stream;

pub(crate) use readers::Readers;
pub use stream::Stream;

use crate::{
    Command, Effort, Environment, Importance, Items, Micros, Name, Needs, Shape, ShapeRule, Speed, Template, TreeRules,
    UnitType, Worktree, names,
};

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

/// This and [`Settings`] are stored. Give a new field a default that means what older plans did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unit {
    pub id: Name,
    /// Absent in a model unit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Command>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub deps: Box<[UnitId]>,
    /// `None` stands for every output of `deps`; [`Plan::inputs`] spells that out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) inputs: Option<Box<[Input]>>,
    /// How many of `inputs`, from the first, its author wrote. The others follow from `deps` and `items`,
    /// and the last are the files of its environment.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) declared_inputs: u32,
    /// The declared outputs. A command unit with none has its standard output.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub outputs: Box<[Name]>,
    /// What it writes. Once the plan is bound to a repository, only what it writes in place.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub paths: Box<[Name]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub minutes: Option<f64>,
    /// Stored in a table of the plan's.
    #[serde(skip)]
    pub settings: Arc<Settings>,
    pub wave: u32,
    pub importance: Importance,
    pub shape: Shape,
    pub shape_rule: ShapeRule,
    /// Its items run as separate tasks, between a list and a join.
    #[serde(default, skip_serializing_if = "is_default")]
    pub split: bool,
    /// Present if it starts in a worktree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree: Option<Box<Tree>>,
    /// Present in a unit of a sub-plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graft: Option<Box<Graft>>,
    /// See [`Plan::stream_of`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stream: Option<Box<Stream>>,
}

/// What a unit does in its worktree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tree {
    Reads,
    /// It may change these, which are relative to the root.
    Writes(Vec<Name>),
    /// Merges every writer's changes, and runs their checks on the result.
    Merges,
}

/// Where a unit of a sub-plan came from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Graft {
    pub parent: UnitId,
    /// Its id in the sub-plan.
    pub name: Name,
}

/// The fields that many units of a plan have alike, and therefore share in memory.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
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
    /// The ids of the units whose work it passes or sends back.
    pub reviews: Vec<Name>,
    /// How often it may do the latter.
    pub rounds: u32,
    pub schemas: BTreeMap<String, serde_json::Value>,
    pub setup: Option<Command>,
    pub check: Option<Command>,
    pub cleanup: Option<Command>,
    pub env: BTreeMap<String, String>,
    pub environment: Option<Box<Environment>>,
    /// Its map asks for that. See [`Plan::is_confined`] for the other reasons.
    pub confine: bool,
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
    pub warm: bool,
    pub checkpoint: Option<Name>,
    /// Its tasks are not given their items' indices, so a result is reused wherever its items stand.
    pub reuses_by_value: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub name: Name,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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

    /// Whether it leaves nothing to read, as a model's writer or review with no `outputs` does.
    pub(crate) fn is_silent(&self) -> bool {
        self.run.is_none() && self.outputs.is_empty()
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
        (!self.declares(name)).then_some(glob)
    }

    /// Whether it reads the source `name` only for the files that its rows name.
    pub fn takes_named_files_from(&self, name: &str) -> bool {
        let names_files = self.settings.items.as_ref().is_some_and(|items| !items.file_fields().is_empty());
        names_files && name == names::WHOLE_FOLDER && !self.declares(name)
    }

    fn declares(&self, name: &str) -> bool {
        self.inputs.iter().flatten().take(self.declared_inputs as usize).any(|input| input.name == name)
            || self.environment_files().iter().any(|file| file == name)
    }

    pub fn environment(&self) -> Option<&Environment> {
        self.settings.environment.as_deref()
    }

    pub fn environment_files(&self) -> &[Name] {
        self.environment().map_or(&[], Environment::files)
    }

    /// Whether the input at this position of [`Plan::inputs`] is for its environment's build, and not for its tasks.
    pub fn builds_with_input(&self, position: usize) -> bool {
        self.inputs.as_ref().is_some_and(|inputs| position + self.environment_files().len() >= inputs.len())
    }

    /// The texts in which placeholders are filled.
    fn templates(&self) -> impl Iterator<Item = &str> {
        let words = self.commands().into_iter().flatten().flat_map(Command::argv);
        words.chain(self.settings.env.values().chain(&self.settings.prompt).map(String::as_str))
    }

    /// The fields of its rows that its placeholders name.
    pub fn named_fields(&self) -> Vec<String> {
        let mut fields = std::collections::BTreeSet::new();
        self.templates().for_each(|text| fields.extend(Template::parse(text).fields()));
        fields.into_iter().map(String::from).collect()
    }

    fn is_review(&self) -> bool {
        self.settings.unit_type == Some(UnitType::Review) || self.is_reviewer()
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
        let has_own_folder = !self.paths.is_empty() || self.tree.is_some();
        let is_a_gate = self.settings.is_invalidator || self.is_reviewer();
        is_a_gate || self.settings.irreversible || has_own_folder || self.environment().is_some()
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

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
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
