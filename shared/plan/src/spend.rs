//! What model calls use, and the budgets that bound it.

use std::fmt;
use std::ops::{Add, AddAssign};

use serde::{Deserialize, Serialize};

use crate::Micros;

const NANO: f64 = 1e9;
/// Enough for the five-hour limits of subscriptions, and not for daily or weekly ones.
const USUAL_WAIT_MICROS: u64 = 6 * 3_600_000_000;

/// Where a call's use is not known, the amounts hold the most that it could have been.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spend {
    pub calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub nanodollars: u64,
    pub tokens_unknown: bool,
    pub cost_unknown: bool,
}

impl Spend {
    pub const NOTHING: Self = Self {
        calls: 0,
        input_tokens: 0,
        output_tokens: 0,
        nanodollars: 0,
        tokens_unknown: false,
        cost_unknown: false,
    };

    pub fn nanodollars_from(dollars: f64) -> u64 {
        (dollars * NANO).round() as u64
    }

    pub fn dollars(nanodollars: u64) -> f64 {
        nanodollars as f64 / NANO
    }

    pub fn tokens(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    pub fn unknown(self) -> Self {
        Self { tokens_unknown: true, cost_unknown: true, ..self }
    }

    /// The `position`th of `parts` shares that add up to this.
    pub fn share(self, position: usize, parts: usize) -> Self {
        let share = |whole: u64| whole / parts as u64 + u64::from((position as u64) < whole % parts as u64);
        Self {
            calls: share(self.calls),
            input_tokens: share(self.input_tokens),
            output_tokens: share(self.output_tokens),
            nanodollars: share(self.nanodollars),
            ..self
        }
    }
}

impl Add for Spend {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self {
            calls: self.calls.saturating_add(other.calls),
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            nanodollars: self.nanodollars.saturating_add(other.nanodollars),
            tokens_unknown: self.tokens_unknown || other.tokens_unknown,
            cost_unknown: self.cost_unknown || other.cost_unknown,
        }
    }
}

impl AddAssign for Spend {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// The most that a whole run may spend. What is left out has no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Budget {
    pub calls: Option<u64>,
    pub tokens: Option<u64>,
    pub nanodollars: Option<u64>,
    /// The longest rate limit that is waited for, if that is not the usual.
    #[serde(default)]
    pub wait_micros: Option<u64>,
}

/// The limit that a spend would pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overrun {
    Calls(u64),
    Tokens(u64),
    Dollars(u64),
}

impl Budget {
    pub fn is_set(self) -> bool {
        self != Self::default()
    }

    /// Whether a run waits for a rate limit that lasts this long.
    pub fn waits_for(self, limit: Micros) -> bool {
        limit.0 < self.wait_micros.unwrap_or(USUAL_WAIT_MICROS)
    }

    pub fn covers(self, spend: Spend) -> Result<(), Overrun> {
        let passed = |limit: Option<u64>, used: u64| limit.filter(|&limit| used > limit);
        let overrun = passed(self.calls, spend.calls)
            .map(Overrun::Calls)
            .or(passed(self.tokens, spend.tokens()).map(Overrun::Tokens))
            .or(passed(self.nanodollars, spend.nanodollars).map(Overrun::Dollars));
        overrun.map_or(Ok(()), Err)
    }

    pub fn less(self, spent: Spend) -> Self {
        let left = |limit: Option<u64>, used: u64| limit.map(|limit| limit.saturating_sub(used));
        Self {
            calls: left(self.calls, spent.calls),
            tokens: left(self.tokens, spent.tokens()),
            nanodollars: left(self.nanodollars, spent.nanodollars),
            ..self
        }
    }
}

impl fmt::Display for Overrun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Calls(limit) => write!(f, "{limit} call{}", if limit == 1 { "" } else { "s" }),
            Self::Tokens(limit) => write!(f, "{limit} tokens"),
            Self::Dollars(limit) => write!(f, "${}", Spend::dollars(limit)),
        }
    }
}
