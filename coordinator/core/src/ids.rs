//! The names of runs, tasks, attempts and workers.

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::str::FromStr;

use fanwave_plan::{Micros, UnitId};
use serde::{Deserialize, Serialize};

/// Chosen at random by the submitter, so that a repeated submission is recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId(pub u64);

impl RunId {
    const DIGITS: usize = 10;

    pub fn random() -> Self {
        Self(fastrand::u64(1..1 << (4 * Self::DIGITS)))
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:01$x}", self.0, Self::DIGITS)
    }
}

impl FromStr for RunId {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let number = u64::from_str_radix(text, 16).ok().filter(|_| text.len() == Self::DIGITS);
        number.map(Self).ok_or_else(|| format!("{text:?} is not a run id"))
    }
}

/// Counts up from a start that each boot takes from the clock and from chance. An attempt's id is
/// therefore greater than those of the attempts that made its inputs, and another lab or an older copy
/// of this one's store is unlikely to use the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId(pub u64);

impl AttemptId {
    /// No boot uses more ids than this.
    pub(crate) const PER_BOOT: u64 = 1 << 32;

    /// `previous` is the first id of the store's previous boot, and `now` the time since 1970.
    pub fn first_of_boot(previous: Self, now: Micros, random: u32) -> Self {
        let by_clock = now.0 << 8;
        Self(by_clock.max(previous.0 + Self::PER_BOOT) + u64::from(random >> 4))
    }
}

/// A worker's position in the lab, for as long as this coordinator runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub u32);

/// One of a run's ready queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId {
    pub run: RunId,
    pub position: usize,
}

/// A task's name, which is the same in every boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId {
    pub unit: UnitId,
    #[serde(default, skip_serializing_if = "Part::is_whole")]
    pub part: Part,
}

impl TaskId {
    pub fn new(unit: UnitId, part: Part) -> Self {
        Self { unit, part }
    }

    /// Holds all of a unit's tasks.
    pub(crate) fn all_of(unit: UnitId) -> RangeInclusive<Self> {
        Self::new(unit, Part::Judge)..=Self::new(unit, Part::Join)
    }
}

/// A unit without items is one whole task. One with items is a list, its batches, and a join.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// Follows the whole task or the join, to decide the unit's `verify`.
    Judge,
    #[default]
    Whole,
    List,
    Batch {
        first: u32,
        count: u32,
    },
    /// Follows a whole task that answered with a sub-plan, once that has completed.
    Finish,
    Join,
}

impl Part {
    fn is_whole(&self) -> bool {
        *self == Self::Whole
    }

    /// Whether the task runs the unit's command or its model, as a list, a join and a judge do not.
    pub fn runs_command(self) -> bool {
        matches!(self, Self::Whole | Self::Batch { .. })
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Judge => "judge",
            Self::Whole => "whole",
            Self::List => "list",
            Self::Batch { .. } => "batch",
            Self::Finish => "finish",
            Self::Join => "join",
        }
    }

    pub fn items(self) -> Range<u32> {
        match self {
            Self::Batch { first, count } => first..first + count,
            _ => 0..0,
        }
    }
}
