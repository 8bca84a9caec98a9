//! Taking a sub-plan into the run, and what its units' ends mean for their parent.

use std::sync::Arc;

use fanwave_plan::{Micros, Plan, UnitId};

use super::Mark;

use crate::{Failure, FailureKind, Part, Record, Resolved, Run, RunOptions, TaskId, TaskState, Wait, WorkerSpec};

impl Run {
    /// The record that takes a checked sub-plan into the run, or why the unit cannot have it.
    pub fn resolve_sub_plan(&self, unit: UnitId, sub_plan: Plan, lab: &[WorkerSpec]) -> Result<Record, String> {
        let (plan, exceeds) = self.plan.sub_plan(unit, sub_plan)?;
        let prefix = format!("{}.", self.plan[unit].id);
        let sub_plan = Resolved::with_prefix(self.id, Arc::new(plan), &self.options, lab, &prefix);
        Ok(Record::Grafted { unit, sub_plan: Arc::new(sub_plan), exceeds })
    }

    /// Why the lab cannot take a sub-plan, if it cannot.
    pub(crate) fn refusal_of(&self, sub_plan: &Resolved, lab: &[WorkerSpec]) -> Option<String> {
        // The submitter joins the lab once a unit waits for it.
        let awaits_submitter = sub_plan.plan.units.iter().any(|unit| unit.runs_at_submitter())
            && lab.iter().all(|spec| spec.submitter_of != Some(self.id));
        let wait_for_workers = self.options.wait_for_workers || awaits_submitter;
        let options = RunOptions { wait_for_workers, ..self.options.clone() };
        sub_plan.refusals(self.id, &options, lab).into_iter().next()
    }

    pub(super) fn graft(&mut self, unit: UnitId, sub_plan: &Resolved, exceeds: Option<String>) {
        let first = self.plan.units.len();
        let order = self.sub_plans.add(Arc::make_mut(&mut self.plan), unit, sub_plan.plan.clone(), exceeds);
        self.demands.append(&sub_plan.demands);
        self.estimates.add(&self.plan.units[first..]);
        self.take_in(&order);
        order.iter().rev().for_each(|&child| self.rank(child, sub_plan.lab_size));
        self.tasks.add(TaskId::new(unit, Part::Finish));
    }

    /// `result` stands for the sub-plan and its sources.
    pub(super) fn offer_sub_plan(&mut self, unit: UnitId, result: Mark, at: Micros) {
        self.sub_plans.note_result(unit, result);
        self.graph.build_on(self.children(unit), result);
        if self.sub_plan_exceeds(unit).is_none() {
            return self.open_sub_plan(unit, at);
        }
        self.holds.ask_approval(unit);
        self.set_task(TaskId::new(unit, Part::Finish), TaskState::Ready(Wait::Approval));
    }

    pub(super) fn open_sub_plan(&mut self, unit: UnitId, at: Micros) {
        self.set_task(TaskId::new(unit, Part::Finish), TaskState::Blocked);
        for child in self.children(unit) {
            if self.plan[child].deps.is_empty() {
                self.open_unit(child, at);
            }
        }
    }

    /// The other units go on, unless it is an invalidator that has failed or can no longer run.
    pub(super) fn child_failed(&mut self, parent: UnitId, child: UnitId, failure: &Failure, at: Micros) {
        if !self.unit_state(parent).is_final() {
            let message = if self.has_sub_plan(child) && failure.kind == FailureKind::SubPlan {
                failure.message.clone()
            } else {
                format!("{} failed: {}", self.plan[child].id, failure.message)
            };
            self.fail(TaskId::new(parent, Part::Finish), Failure::new(FailureKind::SubPlan, message), at);
        }
        if !self.graph.is_urgent(child) {
            return;
        }
        let mut open: Vec<UnitId> = self.children(parent).collect();
        while let Some(unit) = open.pop() {
            self.graph.abandon(unit);
            self.holds.withdraw_request(unit);
            self.withdraw_unit(unit);
            open.extend(self.children(unit));
        }
    }
}
