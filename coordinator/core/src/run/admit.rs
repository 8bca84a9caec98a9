//! What a ready task passes before it queues: invalidators, a look for an earlier result, approval.

use fanwave_plan::UnitId;

use super::{Run, Slot, TaskState, Wait};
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
            let wait = if let Some(wave) = self.gate(id.unit) {
                self.gated.entry(wave).or_default().push(slot);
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

    /// The wave through which invalidators must still complete before `unit` may start.
    pub(crate) fn gate(&self, unit: UnitId) -> Option<u32> {
        let (&first_open, _) = self.invalidators.first_key_value()?;
        let settings = &self.plan[unit].settings;
        let through = match settings.irreversible && !self.units[unit.index()].urgent {
            true => u32::MAX,
            false => self.plan[unit].wave,
        };
        (!settings.is_invalidator && first_open <= through).then_some(through)
    }

    pub(super) fn pass_invalidator(&mut self, unit: UnitId) {
        let wave = self.plan[unit].wave;
        let left = self.invalidators.get_mut(&wave).expect("each invalidator completes once");
        left.remove(&unit);
        if !left.is_empty() {
            return;
        }
        self.invalidators.remove(&wave);
        let still_held = self.invalidators.first_key_value().map(|(first, _)| self.gated.split_off(first));
        for slot in std::mem::replace(&mut self.gated, still_held.unwrap_or_default()).into_values().flatten() {
            self.readmit(slot, Wait::Invalidators);
        }
    }

    fn may_reuse(&self, task: TaskId) -> bool {
        (self.options.reuse_all || self.plan[task.unit].settings.cache) && !self.options.redo.contains(&task.unit)
    }

    pub fn awaits_approval(&self, unit: UnitId) -> bool {
        self.plan[unit].settings.irreversible && !self.approved.contains(&unit)
    }

    pub(super) fn approve(&mut self, unit: UnitId) {
        self.approved.insert(unit);
        self.unapproved.remove(&unit);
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
