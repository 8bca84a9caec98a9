//! One unit of a plan, with its settings and its inputs.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Stream, UnitId};
use crate::{
    Command, Effort, Environment, Importance, Items, Micros, Name, Needs, Shape, ShapeRule, Speed, Template, UnitType,
    Worktree, names,
};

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

    pub(super) fn is_review(&self) -> bool {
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

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
