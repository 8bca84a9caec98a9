//! Plans: the unit-map format, its validation, and the one [`Plan`] that everything else works on.
//!
//! A [`WrittenMap`] is a file as its author wrote it, and a [`UnitMap`] is that as plain JSON. [`UnitMap::check`] lowers it to a [`Plan`], or
//! returns every [`Problem`] in it.

mod advisor;
mod check;
mod checkout;
mod command;
mod critical;
pub mod environment;
mod formats;
mod items;
mod json;
pub mod limits;
mod literal;
mod map;
pub mod names;
mod needs;
mod placeholder;
mod plan;
mod problem;
mod runnable;
mod runner;
mod schemas;
mod shape_rule;
mod spec;
mod spend;
mod stored;
mod sub_plan;
pub mod text;
mod thresholds;
mod time;
mod tree_rules;
pub mod variables;
mod vocabulary;
mod written;

pub use advisor::{Advice, Reason};
pub use check::{Age, Links, real_path};
pub use checkout::Checkout;
pub use command::Command;
pub use critical::{CriticalPath, Measure};
pub use environment::{Environment, EnvironmentSpec};
pub use formats::{
    Card, FolderError, Format, PlanFolder, RESULT_SUFFIX, Recipes, Row, StepKind, Steps, lower_contracts,
};
pub use items::{ItemGlob, Items, Numbers, Row as ItemRow, Span};
pub use map::{Report, UnitMap, schema};
pub use needs::{GpuNeed, Needs, Resources, bytes_from_gb, cores, gb, millicores_from_cores, size};
pub use placeholder::{CommandLine, Invocation, Item, Template};
pub use plan::{Clause, Graft, Input, Origin, Plan, Settings, Stream, Tree, Unit, UnitId};
pub use problem::{Place, Problem, Problems};
pub use runner::{Price, Runner, Unfit, Wants};
pub use schemas::Schema;
pub use shape_rule::ShapeRule;
pub use spec::{Amount, Count, NeedsSpec, Tally, UnitSpec};
pub use spend::{Budget, Overrun, Spend};
pub use sub_plan::check_sub_plan;
pub use thresholds::Thresholds;
pub use time::Micros;
pub use tree_rules::TreeRules;
pub use vocabulary::{Effort, Importance, PoolKind, RunnerKind, Shape, Speed, UnitType, Worktree};
pub use written::{Assignment, Lowered, Syntax, WrittenMap};

/// A short string that is kept inline. A large plan holds millions.
pub type Name = compact_str::CompactString;
