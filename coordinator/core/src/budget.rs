//! A run's budget. The most that a call can use is set aside before it is made, so calls in
//! parallel cannot pass the limit together.

use fanwave_plan::{Spend, UnitId};
use foldhash::HashMap;

use crate::{AttemptId, Core, Effect, Failure, FailureKind, Placement, Record, Run};

#[derive(Clone, Default)]
pub(crate) struct Accounts {
    /// By attempts that have ended.
    spent: Option<Spend>,
    by_unit: HashMap<UnitId, Spend>,
    /// One whose attempt was lost in a restart stays here, as nobody knows what it used.
    allowances: HashMap<AttemptId, Allowance>,
}

#[derive(Clone, Copy)]
struct Allowance {
    most: Spend,
    /// Part of it is for a call whose real use is not known yet.
    in_flight: bool,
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
}

impl Run {
    /// What its ended attempts have spent, if any was a model's.
    pub fn spent(&self) -> Option<Spend> {
        self.accounts.spent
    }

    pub fn spent_on(&self, unit: UnitId) -> Option<Spend> {
        self.accounts.by_unit.get(&unit).copied()
    }

    /// The unit's failure if the budget stopped any of its items. `allow_failures` is for items that
    /// are at fault themselves, and does not cover these.
    pub(crate) fn stopped_by_budget(&self, unit: UnitId) -> Option<Failure> {
        let stopped = || self.failures_of(unit).filter(|(_, failure)| failure.kind == FailureKind::Budget);
        let (_, first) = stopped().next()?;
        let count: usize = stopped().map(|(task, _)| task.part.items().len()).sum();
        Some(Failure::new(FailureKind::Budget, format!("the budget stopped {count} of its items: {}", first.message)))
    }
}

impl Core {
    /// Admits a run's new tasks. A join's failure is recorded and not derived, so that an older journal replays as it ran.
    pub(crate) fn admit_tasks(&mut self, run: usize) {
        while let Some(task) = self.live[run].join_over_budget() {
            self.record(run, self.now, Record::OverBudget { task });
        }
        self.live[run].admit(&self.lab, &mut self.effects);
    }

    /// Answers an attempt that has `spent` so much, and whose next `call` uses at most this. With
    /// `can_be_capped` it takes fewer dollars if no more are left. `None` if it is not running.
    pub fn reserve_call(&mut self, id: AttemptId, spent: Spend, mut call: Spend, can_be_capped: bool) -> Option<Grant> {
        let run = self.position(self.attempts.get(&id)?.run)?;
        let live = &mut self.live[run];
        let (budget, accounts) = (live.options.budget, &mut live.accounts);
        accounts.allowances.insert(id, Allowance { most: spent, in_flight: false });
        let taken = accounts.allowances.values().fold(accounts.spent.unwrap_or_default(), |sum, held| sum + held.most);
        let may_come_back =
            accounts.allowances.iter().any(|(other, held)| held.in_flight && self.attempts.contains_key(other));
        if let Some(left @ 1..) = budget.less(taken).nanodollars.filter(|_| can_be_capped && !may_come_back) {
            call.nanodollars = call.nanodollars.min(left);
        }
        Some(match budget.covers(taken + call) {
            Ok(()) => {
                self.record(run, self.now, Record::Reserved { attempt: id, allowance: spent + call });
                self.effects.push(Effect::Sync);
                Grant::Granted(call)
            }
            Err(_) if may_come_back => Grant::Wait,
            Err(limit) => {
                Grant::Refused(format!("its next call could pass the run's budget of {limit}{}", set_aside(call)))
            }
        })
    }
}
