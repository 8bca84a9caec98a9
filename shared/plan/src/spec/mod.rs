//! A unit as a map spells it. The reader, the JSON Schema and patches all use these types.

mod placeholders;
pub(crate) mod read;

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::de::{self, IgnoredAny, Unexpected};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_with::skip_serializing_none;

use crate::{Command, EnvironmentSpec, Importance, Items, Name, Shape, Speed, UnitType, Worktree};

/// One piece of work. With `run` it is a command unit, and needs only `id` besides. Without, it is
/// a model unit, and needs `type`, `speed`, `clause_ids`, `inputs`, `outputs`, `deps`, `paths`
/// and `verify`, or else only `prompt`, with `outputs` unless it is a writer or a review.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Unit", extend("required" = ["id"]))]
pub struct UnitSpec {
    /// Unique in the map.
    #[schemars(with = "String", pattern(r"^[A-Za-z0-9_.-]+$"))]
    pub id: Option<Name>,
    /// The step that this unit is part of. The id starts with it and a dot.
    #[schemars(with = "Option<String>")]
    pub parent_id: Option<Name>,
    #[serde(rename = "type")]
    pub unit_type: Option<UnitType>,
    pub speed: Option<Speed>,
    /// The clauses of the ask that this unit serves.
    #[schemars(with = "Option<Vec<String>>")]
    pub clause_ids: Option<Vec<Name>>,
    /// Other units' outputs, or files and folders beside the map. Default: every output of `deps`.
    #[schemars(with = "Option<Vec<String>>")]
    pub inputs: Option<Vec<Name>>,
    /// The files and folders that it makes. Default: its standard output, named after the unit.
    #[schemars(with = "Option<Vec<String>>")]
    pub outputs: Option<Vec<Name>>,
    /// The units whose outputs it reads. Default: the units that make its `inputs`.
    #[schemars(with = "Option<Vec<String>>")]
    pub deps: Option<Vec<Name>>,
    /// What it writes: paths relative to the repository, or absolute ones on the submitter's machine.
    #[schemars(with = "Option<Vec<String>>")]
    pub paths: Option<Vec<Name>>,
    /// Prose that says how the output is checked.
    pub verify: Option<String>,
    pub importance: Option<Importance>,
    /// Runs first. If it fails, the rest of the run is cancelled.
    pub is_invalidator: Option<bool>,
    /// Waits for approval, and is never started again after an unknown outcome.
    pub irreversible: Option<bool>,
    /// Without `items`, runs the command for the items 0 to N-1.
    pub item_count: Option<Count>,
    pub context_tokens: Option<Count>,
    pub dispatch_hint: Option<Shape>,
    /// Pins the unit to the runner or model of this name, if the lab has one.
    pub model: Option<String>,
    /// Pins the unit to the worker of this name, if the lab has one.
    pub machine: Option<String>,
    pub runner_up: Option<String>,
    pub effort: Option<String>,
    pub note: Option<String>,
    pub needs: Option<NeedsSpec>,
    pub run: Option<Command>,
    /// Runs before `run`.
    pub setup: Option<Command>,
    /// Runs after `run`, and must pass.
    pub check: Option<Command>,
    /// Runs last, however the unit ended.
    pub cleanup: Option<Command>,
    /// Instructions for a model unit.
    pub prompt: Option<String>,
    /// For each named output, a JSON Schema that it must satisfy.
    pub schemas: Option<BTreeMap<String, serde_json::Value>>,
    /// The only tools that its agent may use, by the agent's names for them.
    pub tools_allowed: Option<Vec<String>>,
    /// Tools that its agent may not use.
    pub tools_denied: Option<Vec<String>>,
    /// Starts it in a worktree even without `paths`: to read, or to change any path.
    pub worktree: Option<Worktree>,
    /// The units whose work it passes, or sends back with its reasons.
    #[schemars(with = "Option<Vec<String>>")]
    pub reviews: Option<Vec<Name>>,
    /// How often a review may send work back. Default: 2.
    pub rounds: Option<Tally>,
    pub items: Option<Items>,
    /// Items for each process. Default: 1.
    pub batch: Option<Count>,
    /// Complete with up to this many failed items.
    pub allow_failures: Option<Tally>,
    /// Stop the unit once this many items have failed.
    pub max_failures: Option<Count>,
    /// Start `run` once, and give it one task after another on its standard input.
    pub warm: Option<bool>,
    /// A folder that is saved, and that a task's next attempt starts with.
    pub checkpoint: Option<String>,
    pub env: Option<BTreeMap<String, String>>,
    pub environment: Option<EnvironmentSpec>,
    /// Confine its commands, as those of an agent are.
    pub confine: Option<bool>,
    /// Further attempts after a failure. Default: none.
    pub retries: Option<Tally>,
    pub timeout_minutes: Option<Amount>,
    /// Reuse an earlier run's result if the definition and the inputs are the same.
    pub cache: Option<bool>,
    #[serde(skip_serializing)]
    pub wave: Option<Computed>,
    #[serde(skip_serializing)]
    pub parallel_group: Option<Computed>,
    #[serde(skip_serializing)]
    pub downstream_readers: Option<Computed>,
    #[serde(skip_serializing)]
    pub shape: Option<Computed>,
    #[serde(skip_serializing)]
    pub shape_reason: Option<Computed>,
    #[serde(skip_serializing)]
    pub status: Option<Computed>,
}

/// What a unit books while it runs.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
#[schemars(rename = "Needs")]
pub struct NeedsSpec {
    /// Cores. Default: 1 for a command or a local program, 0.25 for an agent, none for a prompt.
    pub cpu: Option<Amount>,
    pub ram_gb: Option<Amount>,
    pub disk_gb: Option<Amount>,
    /// How long it is expected to take.
    pub minutes: Option<Amount>,
    /// Books one whole GPU.
    pub gpu: Option<bool>,
    /// Books this many whole GPUs.
    pub gpus: Option<Tally>,
    /// With `gpu` or `gpus`, the least memory of each device. Alone, a share of one device.
    pub vram_gb: Option<Amount>,
    /// Take the largest worker that fits, not the smallest.
    pub scale_up: Option<bool>,
    /// Run on the submitter's machine, and upload none of the unit's sources.
    pub local_only: Option<bool>,
    /// Names that the worker, or a model unit's runner, must declare.
    pub capabilities: Option<Vec<String>>,
}

/// A number that is 0 or more.
#[derive(Clone, Copy, Debug, PartialEq, JsonSchema)]
pub struct Amount(#[schemars(range(min = 0))] pub f64);

/// A whole number that is 0 or more.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Tally(pub u64);

/// A whole number that is 1 or more.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Count(#[schemars(range(min = 1))] pub u64);

/// Computed by `fanwave plan --json`, and ignored when read.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
pub struct Computed(#[schemars(with = "serde_json::Value")] IgnoredAny);

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 as u64 {
            whole if whole as f64 == self.0 => serializer.serialize_u64(whole),
            _ => serializer.serialize_f64(self.0),
        }
    }
}

struct NumberVisitor {
    least: f64,
    whole: bool,
}

impl de::Visitor<'_> for NumberVisitor {
    type Value = f64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {}number that is {} or more", if self.whole { "whole " } else { "" }, self.least)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<f64, E> {
        if number < self.least || (self.whole && number.fract() != 0.0) {
            return Err(E::invalid_value(Unexpected::Other(&number.to_string()), &self));
        }
        Ok(number)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<f64, E> {
        self.visit_f64(number as f64)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<f64, E> {
        self.visit_f64(number as f64)
    }
}

macro_rules! read_number {
    ($name:ident, $visitor:expr, $make:expr) => {
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_f64($visitor).map($make)
            }
        }
    };
}

read_number!(Amount, NumberVisitor { least: 0.0, whole: false }, Amount);
read_number!(Tally, NumberVisitor { least: 0.0, whole: true }, |number| Tally(number as u64));
read_number!(Count, NumberVisitor { least: 1.0, whole: true }, |number| Count(number as u64));
