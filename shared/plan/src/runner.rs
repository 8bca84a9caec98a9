//! A runner as its worker describes it to the lab, and whether it can serve a model unit.

use serde::{Deserialize, Serialize};

use crate::{Budget, Name, RunnerKind, Speed, Spend, UnitType};

/// An agent, an endpoint or a local program that a worker can give model units to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Runner {
    pub name: Name,
    pub kind: RunnerKind,
    /// The provider's name for the model. A unit may pin it by this as well.
    pub model: Option<String>,
    /// What it is good at. Empty for a generalist.
    pub types: Vec<UnitType>,
    pub capabilities: Vec<String>,
    pub family: Name,
    pub speed: Speed,
    pub context_tokens: Option<u64>,
    pub price: Option<Price>,
    /// How many attempts it takes at once on its worker.
    pub parallel: u32,
    /// What it is given does not leave its machine.
    pub local: bool,
    pub judge: bool,
    /// It stops by itself at a cost that it is told.
    pub caps_cost: bool,
    /// It can be held to a unit's `tools_allowed` and `tools_denied`.
    pub limits_tools: bool,
}

impl Default for Runner {
    fn default() -> Self {
        Self {
            name: "agent".into(),
            kind: RunnerKind::Agent,
            model: None,
            types: Vec::new(),
            capabilities: Vec::new(),
            family: Name::default(),
            speed: Speed::Standard,
            context_tokens: None,
            price: None,
            parallel: 4,
            local: false,
            judge: false,
            caps_cost: false,
            limits_tools: false,
        }
    }
}

/// In dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Price {
    /// For a million tokens in.
    pub input: f64,
    /// For a million tokens out.
    pub output: f64,
    pub call: f64,
}

impl Price {
    pub fn is_by_token(self) -> bool {
        self.input > 0.0 || self.output > 0.0
    }

    pub fn of_call(self, input_tokens: u64, output_tokens: u64) -> u64 {
        let for_tokens = (self.input * input_tokens as f64 + self.output * output_tokens as f64) / 1e6;
        Spend::nanodollars_from(self.call + for_tokens)
    }
}

/// What a task asks of a runner, apart from capabilities, which its worker may supply as well.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Wants {
    pub unit_type: Option<UnitType>,
    pub context_tokens: u64,
    /// It changes files that are not its outputs, which a reply cannot.
    pub edits_files: bool,
    pub local: bool,
    pub judge: bool,
    pub limits_tools: bool,
    pub budget: Budget,
    /// The only runner that the run may use. It judges even if it is not configured to.
    pub agent: Option<Name>,
}

/// Why a runner cannot serve a task. Each completes a sentence that starts with the runner's name.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Unfit {
    #[strum(to_string = "is what the unit is pinned to, but not what --agent names")]
    NotTheAgent,
    #[strum(to_string = "does not declare the type {0}")]
    Type(UnitType),
    #[strum(to_string = "is a program, and takes only the types that it declares")]
    Untyped,
    #[strum(to_string = "has too small a context")]
    Context,
    #[strum(to_string = "is an endpoint, and cannot edit files")]
    CannotEdit,
    #[strum(to_string = "is not local, and the unit is local_only; --allow-remote-models would let it go there")]
    Remote,
    #[strum(to_string = "is not a judge")]
    NoJudge,
    #[strum(to_string = "cannot be held to tool limits")]
    ToolLimits,
    #[strum(to_string = "has no known bound on its cost, and the run has a dollar budget")]
    Unpriced,
    #[strum(to_string = "is an agent, whose tokens cannot be bounded, and the run has a token budget")]
    Uncounted,
}

impl Runner {
    pub fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name) || self.model.as_deref().is_some_and(|own| own.eq_ignore_ascii_case(name))
    }

    pub fn serves(&self, wants: &Wants) -> Result<(), Unfit> {
        let (is_agent, is_program) = (self.kind == RunnerKind::Agent, self.kind == RunnerKind::Program);
        let undeclared = wants.unit_type.filter(|unit_type| !self.types.contains(unit_type) && !wants.judge);
        let has_bounded_cost = self.caps_cost || self.price.is_some_and(|price| !is_agent || !price.is_by_token());
        let may_judge = self.judge || (wants.agent.is_some() && !is_program);
        let faults = [
            wants.agent.as_ref().filter(|name| !self.is_named(name)).map(|_| Unfit::NotTheAgent),
            (wants.judge && !may_judge).then_some(Unfit::NoJudge),
            undeclared.filter(|unit_type| is_program || unit_type.is_creative()).map(Unfit::Type),
            (is_program && wants.unit_type.is_none()).then_some(Unfit::Untyped),
            self.context_tokens.filter(|&room| room < wants.context_tokens).map(|_| Unfit::Context),
            (wants.edits_files && self.kind == RunnerKind::Endpoint).then_some(Unfit::CannotEdit),
            (wants.local && !self.local).then_some(Unfit::Remote),
            (wants.limits_tools && is_agent && !self.limits_tools).then_some(Unfit::ToolLimits),
            (wants.budget.nanodollars.is_some() && !has_bounded_cost).then_some(Unfit::Unpriced),
            (wants.budget.tokens.is_some() && is_agent).then_some(Unfit::Uncounted),
        ];
        faults.into_iter().flatten().next().map_or(Ok(()), Err)
    }

    /// 0 for a type that it declares, 1 for a generalist that can do the work, and 2 for a stretch.
    pub fn type_distance(&self, unit_type: UnitType) -> u8 {
        let is_beyond_a_reply = unit_type.needs_tools() || unit_type == UnitType::Vision;
        match self.types.contains(&unit_type) {
            true => 0,
            false if self.types.is_empty() && (self.kind == RunnerKind::Agent || !is_beyond_a_reply) => 1,
            false => 2,
        }
    }

    /// A stronger tier than was asked for is a better miss than a weaker one.
    pub fn speed_distance(&self, speed: Speed) -> u8 {
        let steps = (self.speed as u8).abs_diff(speed as u8);
        if self.speed >= speed { steps } else { steps + 2 }
    }

    /// For comparing runners. An unknown cost is the highest.
    pub fn typical_cost(&self) -> u64 {
        self.price.map_or(u64::MAX, |price| price.of_call(10_000, 2_000))
    }
}
