//! The units' states. One setter keeps the counts in step with them.

use std::ops::{Index, IndexMut};

use fanwave_plan::UnitId;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumString, strum::IntoStaticStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum UnitState {
    Blocked,
    Pending,
    InProgress,
    Completed,
    Failed,
    Cancelled,
}

impl UnitState {
    pub const ALL: [Self; 6] =
        [Self::Blocked, Self::Pending, Self::InProgress, Self::Completed, Self::Failed, Self::Cancelled];

    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

/// How many units are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts([u32; 6]);

impl Counts {
    pub fn total(self) -> u32 {
        self.0.iter().sum()
    }

    pub fn active(self) -> u32 {
        self[UnitState::Pending] + self[UnitState::InProgress]
    }
}

impl Index<UnitState> for Counts {
    type Output = u32;
    fn index(&self, state: UnitState) -> &u32 {
        &self.0[state as usize]
    }
}

impl IndexMut<UnitState> for Counts {
    fn index_mut(&mut self, state: UnitState) -> &mut u32 {
        &mut self.0[state as usize]
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct UnitStates {
    states: Vec<UnitState>,
    counts: Counts,
    waves: Vec<Counts>,
    /// Units in the order in which they completed or failed.
    settled: Vec<UnitId>,
}

impl UnitStates {
    pub fn add_blocked(&mut self, wave: u32) {
        self.states.push(UnitState::Blocked);
        self.waves.resize(self.waves.len().max(wave as usize + 1), Counts::default());
        self.counts[UnitState::Blocked] += 1;
        self.waves[wave as usize][UnitState::Blocked] += 1;
    }

    pub fn get(&self, unit: UnitId) -> UnitState {
        self.states[unit.index()]
    }

    pub fn set(&mut self, unit: UnitId, wave: u32, state: UnitState) {
        let before = std::mem::replace(&mut self.states[unit.index()], state);
        if before == state {
            return;
        }
        for counts in [&mut self.counts, &mut self.waves[wave as usize]] {
            counts[before] -= 1;
            counts[state] += 1;
        }
        if matches!(state, UnitState::Completed | UnitState::Failed) {
            self.settled.push(unit);
        }
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn waves(&self) -> &[Counts] {
        &self.waves
    }

    pub fn settled(&self) -> &[UnitId] {
        &self.settled
    }
}
