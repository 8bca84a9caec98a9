//! What a ready task passes before it queues: invalidators, a look for an earlier result, approval.

use fanwave_plan::UnitId;

use super::{Gate, Run, Slot, TaskState, Wait};
use crate::{Effect, Lab, TaskId};

const ADMISSION: TaskState = TaskState::Ready(Wait::Admission);

impl Run {
    pub(crate) fn admit(&mut self, lab: &Lab, effects: &mut Vec<Effect>) {
        self.reconsider(lab);
        while let Some(slot) = self.fresh.pop() {
            let task = &self.tasks[slot as usize];
            let id = task.id;
            if task.state != ADMISSION {
                continue;
            }
            let wait = if let Some(gate) = self.gate(id.unit) {
                self.gated.entry(gate).or_default().push(slot);
                Wait::Invalidators
            } else if !task.looked_up && task.attempts == 0 && self.may_reuse(id) {
                effects.push(Effect::LookUp(self.id, id));
                Wait::Lookup
            } else if id.part.runs_command() && self.awaits_approval(id.unit) {
                self.unapproved.insert(id.unit);
                Wait::Approval
            } else {
                if self.needs_model(id) {
                    self.pick(id, lab);
                }
                Wait::Room
            };
            self.set_task(slot, TaskState::Ready(wait));
        }
    }

    /// The next join to be admitted whose unit has items that the budget stopped.
    pub(crate) fn join_over_budget(&self) -> Option<TaskId> {
        let fresh =
            self.fresh.iter().take_while(|_| self.options.budget.is_set()).map(|&slot| &self.tasks[slot as usize]);
        let mut joins =
            fresh.filter(|task| task.state == ADMISSION && task.id.part == crate::Part::Join).map(|task| task.id);
        joins.find(|join| self.stopped_by_budget(join.unit).is_some())
    }

    /// The wave through which invalidators must still complete before `unit` may start.
    pub(crate) fn gate(&self, unit: UnitId) -> Option<Gate> {
        self.invalidators.first_key_value()?;
        let (settings, is_urgent) = (&self.plan[unit].settings, |unit: UnitId| self.units[unit.index()].urgent);
        let through = if settings.irreversible && !is_urgent(unit) { u32::MAX } else { self.plan[unit].wave };
        let own = (!settings.is_invalidator).then_some((self.plan[unit].parent(), through));
        let outer = self.plan.ancestors(unit).filter(|&parent| settings.irreversible && !is_urgent(parent));
        let mut gates = own.into_iter().chain(outer.map(|parent| (self.plan[parent].parent(), u32::MAX)));
        gates.find(|&gate| self.invalidators_before(gate).next().is_some())
    }

    pub(crate) fn invalidators_before(&self, (scope, through): Gate) -> impl Iterator<Item = UnitId> {
        self.invalidators.range((scope, 0)..=(scope, through)).flat_map(|(_, units)| units).copied()
    }

    pub(super) fn pass_invalidator(&mut self, unit: UnitId) {
        let own @ (scope, _) = (self.plan[unit].parent(), self.plan[unit].wave);
        let left = self.invalidators.get_mut(&own).expect("each invalidator completes once");
        left.remove(&unit);
        if !left.is_empty() {
            return;
        }
        self.invalidators.remove(&own);
        let gates = self.gated.range((scope, 0)..=(scope, u32::MAX)).map(|(gate, _)| *gate);
        for gate in gates.take_while(|&gate| self.invalidators_before(gate).next().is_none()).collect::<Vec<_>>() {
            self.gated.remove(&gate).into_iter().flatten().for_each(|slot| self.readmit(slot, Wait::Invalidators));
        }
    }

    fn may_reuse(&self, task: TaskId) -> bool {
        (self.options.reuse_all || self.plan[task.unit].settings.cache)
            && !self.plan.ancestors(task.unit).chain([task.unit]).any(|unit| self.options.redo.contains(&unit))
    }

    pub fn awaits_approval(&self, unit: UnitId) -> bool {
        self.needs_approval(unit) && !self.approved.contains(&unit)
    }

    fn needs_approval(&self, unit: UnitId) -> bool {
        let unit = &self.plan[unit];
        unit.settings.irreversible || (self.options.by_a_model && unit.graft.is_none() && unit.acts_unchecked())
    }

    /// Whether `approve` means anything for the unit.
    pub(crate) fn takes_approval(&self, unit: UnitId) -> bool {
        self.needs_approval(unit) || self.sub_plan_exceeds(unit).is_some()
    }

    pub(super) fn approve(&mut self, unit: UnitId, at: fanwave_plan::Micros) {
        self.approved.insert(unit);
        self.unapproved.remove(&unit);
        if self.sub_plans.contains_key(&unit) && self.last_task(unit).state == TaskState::Ready(Wait::Approval) {
            return self.open_sub_plan(unit, at);
        }
        for slot in self.slots_of(unit).collect::<Vec<_>>() {
            self.readmit(slot, Wait::Approval);
        }
    }

    pub(crate) fn readmit(&mut self, slot: Slot, if_waiting_for: Wait) {
        if self.tasks[slot as usize].state == TaskState::Ready(if_waiting_for) {
            self.set_task(slot, ADMISSION);
        }
    }
}
