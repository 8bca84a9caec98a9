//! The closed sets of words in a unit map. Each is read in any letter case.

use serde::{Deserialize, Deserializer, Serialize, de};
use strum::VariantNames;

use crate::{Name, names};

macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($variants:tt)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, schemars::JsonSchema)]
        #[derive(strum::Display, strum::EnumString, strum::VariantNames)]
        #[serde(rename_all = "kebab-case")]
        #[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
        pub enum $name { $($variants)* }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let word = Name::deserialize(deserializer)?;
                word.trim().parse().map_err(|_| unknown_word(&word, Self::VARIANTS))
            }
        }
    };
}

fn unknown_word<E: de::Error>(word: &str, known: &[&str]) -> E {
    match names::closest(word, known.iter().copied()) {
        Some(near) => E::custom(format!("{word:?} is unknown; did you mean {near:?}?")),
        None => E::custom(format!("{word:?} is not one of {}", known.join(", "))),
    }
}

words! {
    /// The kind of work that a unit does.
    UnitType {
        Coding, Reasoning, Research, Writing, CreativeImage, CreativeVideo, CreativeAudio,
        CreativeMusic, Design, Vision, Review, Data, Agentic, Cyber,
    }
}

words! {
    /// The tier of model that a unit asks for.
    Speed { Fast, Standard, Frontier }
}

words! {
    /// Breaks ties between units with equally long chains behind them.
    Importance { Low, Medium, High }
}

words! {
    /// How a unit is dispatched.
    Shape { Single, AgentFanout, BulkPrompt, SplitWorktrees, Subagents }
}

words! {
    /// How hard a model is asked to think.
    Effort { Low, Medium, High, Xhigh, Max }
}

words! {
    /// What a runner is.
    RunnerKind { Agent, Endpoint, Program }
}

words! {
    /// What a unit may do in a worktree that it asks for.
    Worktree { Read, Write }
}

words! {
    /// What a step of a step plan does.
    StepKind { Frame, Code, TestRun, AuditNeeded, Ship, Reproduce, Search, Fetch, Extract, Synthesize, Read, Audit }
}

words! {
    /// What lends a pool's workers.
    PoolKind { Slurm, Kubernetes }
}

impl UnitType {
    /// Whether the unit takes a GPU, if the lab has one, without asking for it.
    pub fn prefers_gpu(self) -> bool {
        self.is_creative() || self == Self::Vision
    }

    pub fn is_creative(self) -> bool {
        use UnitType::*;
        matches!(self, CreativeImage | CreativeVideo | CreativeAudio | CreativeMusic)
    }

    pub(crate) fn fans_out(self) -> bool {
        use UnitType::*;
        matches!(self, Research | Writing | Data | Vision | Review)
    }

    /// Whether its agent is given a shell.
    pub fn runs_code(self) -> bool {
        self.needs_tools() || self == Self::Data
    }

    pub fn needs_tools(self) -> bool {
        matches!(self, Self::Coding | Self::Agentic | Self::Cyber)
    }
}
