//! What a run spends on models. The most that a call can use is set aside before it is made, so
//! calls in parallel cannot pass the budget together.

use fanwave_plan::{Budget, Spend, UnitId};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::{AttemptId, Placement};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Accounts {
    /// By attempts that have ended.
    spent: Option<Spend>,
    by_unit: HashMap<UnitId, Spend>,
    /// One whose attempt was lost in a restart stays here, as nobody knows what it used.
    allowances: HashMap<AttemptId, Allowance>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Allowance {
    most: Spend,
    /// Part of it is for a call whose real use is not known yet.
    in_flight: bool,
}

/// An attempt's request to make one more call.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// All that the attempt has spent so far.
    pub spent: Spend,
    /// The most that the call can use.
    pub most: Spend,
    /// It takes fewer dollars if no more are left.
    pub can_be_capped: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Grant {
    /// The call may be made once everything recorded so far is durable.
    Granted(Spend),
    /// Calls in flight may yet leave enough.
    Wait,
    Refused(String),
}

/// Why a budget that looks large enough may not be.
fn set_aside(call: Spend) -> String {
    let dollars = (call.nanodollars > 0).then(|| format!(" and ${:.4}", call.nanodollars as f64 / 1e9));
    match call.tokens() {
        0 => String::new(),
        tokens => format!(
            "; {tokens} tokens{} are set aside for a call, which a lower `max_output_tokens` reduces",
            dollars.unwrap_or_default()
        ),
    }
}

impl Accounts {
    pub fn reserve(&mut self, attempt: AttemptId, most: Spend) {
        self.allowances.insert(attempt, Allowance { most, in_flight: true });
    }

    pub fn settle(&mut self, unit: UnitId, placement: &Placement) {
        let Some(model) = &placement.model else { return };
        let allowed = self.allowances.remove(&placement.attempt).map(|allowance| allowance.most);
        let spent = model.spent.unwrap_or_else(|| allowed.unwrap_or_default().unknown());
        *self.spent.get_or_insert_default() += spent;
        *self.by_unit.entry(unit).or_default() += spent;
    }

    /// Notes that the attempt's earlier calls are over, and decides on its next.
    pub fn decide(
        &mut self,
        id: AttemptId,
        call: Call,
        budget: Budget,
        is_running: impl Fn(AttemptId) -> bool,
    ) -> Grant {
        self.allowances.insert(id, Allowance { most: call.spent, in_flight: false });
        let taken = self.allowances.values().fold(self.spent.unwrap_or_default(), |sum, held| sum + held.most);
        let may_come_back = self.allowances.iter().any(|(other, held)| held.in_flight && is_running(*other));
        let mut most = call.most;
        if call.can_be_capped
            && !may_come_back
            && let Some(left @ 1..) = budget.less(taken).nanodollars
        {
            most.nanodollars = most.nanodollars.min(left);
        }
        match budget.covers(taken + most) {
            Ok(()) => Grant::Granted(most),
            Err(_) if may_come_back => Grant::Wait,
            Err(limit) => {
                Grant::Refused(format!("its next call could pass the run's budget of {limit}{}", set_aside(most)))
            }
        }
    }

    pub fn spent(&self) -> Option<Spend> {
        self.spent
    }

    pub fn spent_on(&self, unit: UnitId) -> Option<Spend> {
        self.by_unit.get(&unit).copied()
    }
}
