//! A unit that has answered with a sub-plan. It holds no booking while the sub-plan's units run, and
//! then one more task checks what they made and yields that as the unit's own.

use std::ops::Range;
use std::sync::Arc;

use fanwave_plan::{Micros, SubPlan, UnitId};

use super::{Demand, Run, RunOptions, Slot, TaskState, Wait};
use crate::{Estimates, Failure, FailureKind, Part, TaskId, WorkerSpec};

#[derive(Clone)]
pub(crate) struct Decomposition {
    /// The task that answered with it.
    pub whole: Slot,
    /// Sums up that task's result, and those of the units that have completed.
    pub marks: u64,
    sub_plan: SubPlan,
    children: Range<u32>,
    incomplete: usize,
    /// What in it needs approval.
    exceeds: Option<String>,
}

impl Run {
    pub fn sub_plan(&self, unit: UnitId) -> Option<&SubPlan> {
        Some(&self.sub_plans.get(&unit)?.sub_plan)
    }

    pub fn sub_plan_exceeds(&self, unit: UnitId) -> Option<&str> {
        self.sub_plans.get(&unit)?.exceeds.as_deref()
    }

    /// The units of its sub-plan, if it has one.
    pub fn children(&self, unit: UnitId) -> impl Iterator<Item = UnitId> + use<> {
        self.sub_plans.get(&unit).map_or(0..0, |own| own.children.clone()).map(UnitId)
    }

    /// Its whole task or its join, whether or not a sub-plan has followed.
    pub(super) fn own_slot(&self, unit: UnitId) -> Slot {
        self.sub_plans.get(&unit).map_or(self.last_slot(unit), |own| own.whole)
    }

    pub(crate) fn refusal_of(&self, task: TaskId, sub_plan: &SubPlan) -> Option<String> {
        if task.part != Part::Whole || !self.wants(task) {
            return Some("the task is not one that can have it".into());
        }
        let plan = match self.plan.sub_plan(task.unit, &sub_plan.map) {
            Ok((plan, _)) => Arc::new(plan),
            Err(why) => return Some(why),
        };
        // The submitter joins the lab once a unit waits for it.
        let awaits_submitter = plan.units.iter().any(|unit| unit.runs_at_submitter())
            && self.lab.iter().all(|spec| spec.submitter_of != Some(self.id));
        let options = RunOptions {
            approved: Vec::new(),
            wait_for_workers: self.options.wait_for_workers || awaits_submitter,
            ..self.options.clone()
        };
        Self::new(self.id, plan.clone(), options, Estimates::new(&plan), &self.lab)
            .refusals(&self.lab)
            .into_iter()
            .next()
    }

    /// Fails only for a damaged journal.
    pub(super) fn decompose(&mut self, unit: UnitId, sub_plan: &SubPlan) -> Option<()> {
        let whole = self.slot(TaskId { unit, part: Part::Whole })?;
        let (plan, exceeds) = self.plan.sub_plan(unit, &sub_plan.map).ok()?;
        let order: Vec<UnitId> = plan.order().iter().map(|child| UnitId(child.0 + self.units.len() as u32)).collect();
        let children = Arc::make_mut(&mut self.plan).graft(unit, plan);
        self.estimates.add(&self.plan.units[children.start as usize..]);
        self.take_in(&order);
        let total = WorkerSpec::sum(self.lab.iter());
        order.iter().rev().for_each(|&child| self.rank(child, total));
        self.units[unit.index()].last = self.append(unit, Part::Finish);
        let decomposition =
            Decomposition { whole, marks: 0, sub_plan: sub_plan.clone(), children, incomplete: order.len(), exceeds };
        self.sub_plans.insert(unit, decomposition);
        Some(())
    }

    /// `mark` stands for the sub-plan and its sources.
    pub(super) fn offer_sub_plan(&mut self, unit: UnitId, mark: u64, at: Micros) {
        self.sub_plans.get_mut(&unit).expect("it has one").marks = mark;
        for (child, position) in self.children(unit).zip(0..) {
            self.units[child.index()].basis = mark.wrapping_add(position);
        }
        if self.sub_plan_exceeds(unit).is_none() {
            return self.open_sub_plan(unit, at);
        }
        self.unapproved.insert(unit);
        self.set_task(self.last_slot(unit), TaskState::Ready(Wait::Approval));
    }

    pub(super) fn open_sub_plan(&mut self, unit: UnitId, at: Micros) {
        self.set_task(self.last_slot(unit), TaskState::Blocked);
        for child in self.children(unit) {
            if self.plan[child].deps.is_empty() {
                self.open_unit(child, at);
            }
        }
    }

    pub(super) fn child_completed(&mut self, parent: UnitId, mark: u64, at: Micros) {
        let own = self.sub_plans.get_mut(&parent).expect("it has one");
        (own.incomplete, own.marks) = (own.incomplete - 1, own.marks.wrapping_add(mark));
        if own.incomplete == 0 {
            self.make_ready(self.last_slot(parent), at);
        }
    }

    /// The other units go on, unless it is an invalidator that has failed or can no longer run.
    pub(super) fn child_failed(&mut self, parent: UnitId, child: UnitId, failure: &Failure, at: Micros) {
        if !self.unit_state(parent).is_final() {
            let message = if self.sub_plans.contains_key(&child) && failure.kind == FailureKind::SubPlan {
                failure.message.clone()
            } else {
                format!("{} failed: {}", self.plan[child].id, failure.message)
            };
            self.fail(self.last_slot(parent), Failure::new(FailureKind::SubPlan, message), at);
        }
        let mut open: Vec<UnitId> = self.children(parent).filter(|_| self.units[child.index()].urgent).collect();
        while let Some(unit) = open.pop() {
            self.units[unit.index()].abandoned = true;
            self.unapproved.remove(&unit);
            self.slots_of(unit).collect::<Vec<_>>().into_iter().for_each(|slot| self.withdraw(slot));
            open.extend(self.children(unit));
        }
    }

    /// With no `check` to run, it books nothing.
    pub(super) fn demand_to_finish(&self, unit: UnitId, own: &Demand) -> Demand {
        let (unit, settings) = (&self.plan[unit], &self.plan[unit].settings);
        match settings.check {
            None => own.for_bookkeeping(settings.local_only),
            Some(_) if unit.is_model() => Demand { submitter_of: own.submitter_of, ..Demand::default() },
            Some(_) => own.clone(),
        }
    }
}
