//! What a ready task passes before it queues: invalidators, a look for an earlier result, approval,
//! and for a model's task the pick of a runner. None of this is journaled; a restart does it again.

use std::cmp::Reverse;

use fanwave_plan::{Environment, Micros, Name, Needs, UnitId};
use foldhash::HashMap;

use super::holds::Gate;
use super::models::Request;
use super::{GroupKey, Grouping, Queued, Run, TaskState, Wait};
use crate::lab::Demand;
use crate::resolve::{DemandId, Demands, Resolver};
use crate::{Lab, Part, TaskId};

const ADMISSION: TaskState = TaskState::Ready(Wait::Admission);

impl Run {
    /// Admits every task that is ready, and returns those that wait for a lookup now.
    pub(crate) fn admit(&mut self, lab: &Lab) -> Vec<TaskId> {
        self.reconsider_picks(lab);
        self.open_batches();
        let mut lookups = Vec::new();
        for task in self.holds.take_unchecked() {
            let Some(wait) = self.next_wait(task) else { continue };
            if wait == Wait::Lookup {
                lookups.push(task);
            } else if wait == Wait::Room && self.needs_model(task) && self.models.picked(task).is_none() {
                let Self { id, plan, options, demands, groups, models, .. } = self;
                let resolver = Resolver::new(*id, plan, options);
                let open = Self::open_demand(resolver, demands, task);
                models.pick(&Request { resolver, plan, task, open, group: groups.first_unit(task.unit) }, lab, demands);
            }
            self.hold(task, wait);
        }
        lookups
    }

    fn open_batches(&mut self) {
        for unit in self.items.to_fill() {
            let wanted = self.ready_batches_wanted(unit);
            while self.items.is_short(unit, wanted) {
                self.open_next_batch(unit);
            }
            // A source that is held back is looked at again in each pass.
            if wanted > 0 {
                self.items.note_filled(unit);
            }
        }
    }

    /// Admits the tasks that need neither the lab nor a lookup for that. A large run does this before
    /// the core takes it, which then has nothing slow left to do.
    pub fn admit_ahead(&mut self) {
        for task in self.holds.take_unchecked() {
            match self.next_wait(task) {
                // Admitting a join may have to record that the budget has stopped it.
                Some(wait) if wait == Wait::Lookup || task.part == Part::Join || self.needs_model(task) => {
                    self.holds.add_unchecked(task)
                }
                Some(wait) => self.hold(task, wait),
                None => {}
            }
        }
    }

    /// What a task must wait for next, if it is still to be admitted.
    fn next_wait(&self, id: TaskId) -> Option<Wait> {
        let task = self.tasks.get(id).filter(|task| task.state == ADMISSION)?;
        let has_been_tried = task.must_run() || task.attempts > 0 || self.setbacks.repeats(id).is_some();
        Some(if self.gate(id.unit).is_some() {
            Wait::Invalidators
        } else if !has_been_tried && self.may_reuse(id) {
            Wait::Lookup
        } else if id.part.runs_command() && self.awaits_approval(id.unit) {
            Wait::Approval
        } else if self.question_of(id).is_some() {
            Wait::Answer
        } else {
            Wait::Room
        })
    }

    fn hold(&mut self, task: TaskId, wait: Wait) {
        match wait {
            Wait::Invalidators => self.holds.hold_at(self.gate(task.unit).expect("it is shut"), task),
            Wait::Approval => self.holds.ask_approval(task.unit),
            Wait::Admission | Wait::Lookup | Wait::Answer | Wait::Room => {}
        }
        self.set_task(task, TaskState::Ready(wait));
    }

    pub(super) fn readmit(&mut self, task: TaskId, if_waiting_for: Wait) {
        if self.state_of(task) == Some(TaskState::Ready(if_waiting_for)) {
            self.set_task(task, ADMISSION);
        }
    }

    /// No earlier result stands in for the task that was looked up.
    pub(crate) fn note_miss(&mut self, task: TaskId) {
        self.tasks.note_must_run(task);
        self.readmit(task, Wait::Lookup);
    }

    /// For a run from a snapshot, whose queues are empty. Only the starts that the journal has stand.
    pub(super) fn readmit_all(&mut self) {
        if self.state() == super::RunState::InProgress {
            self.items.iter().for_each(|(unit, _)| self.questions.raise(unit));
        }
        let open: Vec<_> =
            self.tasks.iter().filter(|task| task.state.is_open()).map(|task| (task.id, task.state)).collect();
        for (task, state) in open {
            match state {
                _ if self.graph.waiting(task.unit) > 0 => {
                    // It was made ready on outputs that were not safe.
                    self.tasks.set_state(task, ADMISSION);
                    self.block_again(task.unit);
                }
                TaskState::Running(_) if self.starts_once(task) => {}
                TaskState::Ready(Wait::Approval) if task.part == Part::Finish => {}
                TaskState::Running(_) => {
                    self.tasks.forget_placement(task);
                    self.set_task(task, if self.wants(task) { ADMISSION } else { TaskState::Cancelled });
                }
                _ => {
                    self.tasks.set_state(task, ADMISSION);
                    self.holds.add_unchecked(task);
                }
            }
        }
    }

    /// The next join to be admitted whose unit has items that the budget stopped.
    pub(crate) fn join_over_budget(&self) -> Option<TaskId> {
        if !self.options.budget.is_set() {
            return None;
        }
        let joins = self.holds.unchecked().iter().copied().filter(|task| task.part == Part::Join);
        joins
            .filter(|&join| self.state_of(join) == Some(ADMISSION))
            .find(|join| self.stopped_by_budget(join.unit).is_some())
    }

    /// The gate whose invalidators must still complete before `unit` may start.
    pub(super) fn gate(&self, id: UnitId) -> Option<Gate> {
        if !self.holds.has_invalidators() {
            return None;
        }
        self.gates(id).find(|&gate| self.holds.is_shut(gate))
    }

    /// The gates that a unit has to pass, whether or not they are still shut.
    pub(super) fn gates(&self, id: UnitId) -> impl Iterator<Item = Gate> {
        let unit = &self.plan[id];
        // An irreversible unit waits for every invalidator, unless one of them waits for it.
        let waits_for_all = move |within: UnitId| unit.settings.irreversible && !self.graph.is_urgent(within);
        let wave = if waits_for_all(id) { u32::MAX } else { unit.wave };
        let own = (!unit.settings.is_invalidator).then_some(Gate { parent: unit.parent(), wave });
        let outer = self.plan.ancestors(id).filter(move |&ancestor| waits_for_all(ancestor));
        let outer = outer.map(|ancestor| Gate { parent: self.plan[ancestor].parent(), wave: u32::MAX });
        own.into_iter().chain(outer)
    }

    pub fn may_reuse(&self, task: TaskId) -> bool {
        (self.options.reuse_all || self.plan[task.unit].settings.cache)
            && !self.plan.ancestors(task.unit).chain([task.unit]).any(|unit| self.options.redo.contains(&unit))
    }

    pub fn awaits_approval(&self, unit: UnitId) -> bool {
        self.needs_approval(unit) && !self.holds.is_approved(unit)
    }

    pub(super) fn needs_approval(&self, unit: UnitId) -> bool {
        let unit = &self.plan[unit];
        // A unit's `paths` widen its confinement, so a map that is not trusted cannot choose them alone.
        let runs_commands = || {
            unit.acts_unchecked()
                || (unit.tree.is_some() && !unit.is_merge() && self.plan.tree_rules.commands().next().is_some())
        };
        let is_doubted =
            (self.options.by_a_model && runs_commands()) || (self.options.confined && !unit.paths.is_empty());
        unit.settings.irreversible || (is_doubted && unit.graft.is_none())
    }

    /// Whether `approve` means anything for the unit.
    pub(crate) fn takes_approval(&self, unit: UnitId) -> bool {
        self.needs_approval(unit) || self.sub_plan_exceeds(unit).is_some()
    }

    /// For a forecast.
    pub(crate) fn approve_all(&mut self, at: Micros) {
        for unit in self.plan.ids() {
            if self.takes_approval(unit) && !self.holds.is_approved(unit) {
                self.approve(unit, at);
            }
        }
    }

    /// For a copy of a run, which will never get the answers that the run waits for.
    pub(crate) fn ask_again(&mut self) {
        self.questions.ask_again();
        if self.tasks.lookups() > 0 {
            let waiting = self.tasks.iter().filter(|task| task.state == TaskState::Ready(Wait::Lookup));
            waiting.map(|task| task.id).collect::<Vec<_>>().into_iter().for_each(|task| self.note_miss(task));
        }
    }

    /// What a model's task asks for while it has no runner.
    pub(super) fn open_demand(resolver: Resolver<'_>, demands: &Demands, task: TaskId) -> Demand {
        let own = &demands[demands.of_unit(task.unit)];
        match task.part {
            Part::Judge => resolver.demand_to_judge(task.unit, own),
            // A merge asks for no runner until it has met a conflict.
            _ if own.wants.is_none() => resolver.demand_to_resolve(task, demands),
            _ => Demand::clone(own),
        }
    }

    /// Once the lab has changed, picks again for the tasks whose runner can no longer be had.
    fn reconsider_picks(&mut self, lab: &Lab) {
        if !self.models.notice_change(lab) {
            return;
        }
        let mut known = HashMap::default();
        let mut is_served = |id: DemandId| {
            let demand = &self.demands[id];
            *known.entry(id).or_insert_with(|| {
                let is_resting = demand.needs.runner.as_ref().is_some_and(|name| lab.resting(name).is_some());
                !is_resting && lab.iter().any(|(_, worker)| worker.is_sound() && demand.check(worker.spec()).is_ok())
            })
        };
        let mut stuck = Vec::new();
        for (_, queue, head) in self.queues.waiting().filter(|(_, queue, _)| queue.least().wants.is_some()) {
            if !queue.is_exact() || !is_served(head.demand) {
                stuck.extend(queue.tasks().iter().filter(|entry| !is_served(entry.demand)).map(|entry| entry.task.0));
            }
        }
        self.models.keep_picks(is_served);
        stuck.into_iter().for_each(|task| self.readmit(task, Wait::Room));
    }

    /// Whether a runner other than `failed` could take the task, now or once its rate limit has passed.
    pub(crate) fn has_fallback(&self, task: TaskId, failed: &Name, lab: &Lab) -> bool {
        let resolver = self.resolver();
        let open = Self::open_demand(resolver, &self.demands, task);
        let request = Request { resolver, plan: &self.plan, task, open, group: self.groups.first_unit(task.unit) };
        self.models.has_fallback(&request, failed, lab)
    }

    pub(crate) fn has_judge_for(&self, unit: UnitId, lab: &Lab) -> bool {
        let own = &self.demands[self.demands.of_unit(unit)];
        self.resolver().is_to_be_judged(unit, own, lab.iter().map(|(_, worker)| worker.spec()))
    }

    /// What the unit's command or model asks for, with its runner once that has been picked.
    pub(super) fn unit_demand(&self, unit: UnitId) -> DemandId {
        self.models.picked(TaskId::new(unit, Part::Whole)).map_or(self.demands.of_unit(unit), |pick| pick.demand)
    }

    /// What a task asks for now.
    fn own_demand(&mut self, task: TaskId) -> DemandId {
        let unit = &self.plan[task.unit];
        let of_unit = &self.demands[self.unit_demand(task.unit)];
        let ram_bytes = self.repeats(task).ram_bytes;
        let failed_on = [self.setbacks.failed_on(task), self.setbacks.failed_builders(task.unit)].concat();
        let mut demand = match task.part {
            Part::Whole | Part::Batch { .. } if ram_bytes == 0 && failed_on.is_empty() => {
                return self.unit_demand(task.unit);
            }
            Part::Judge => match self.models.picked(task) {
                Some(pick) => return pick.demand,
                None => Self::open_demand(self.resolver(), &self.demands, task),
            },
            Part::Whole | Part::Batch { .. } => Demand::clone(of_unit),
            // A task that finishes a sub-plan books something only to run a `check`.
            Part::Finish if unit.settings.check.is_some() && !unit.is_model() => Demand::clone(of_unit),
            Part::Finish if unit.settings.check.is_some() => {
                let tool = unit.environment().and_then(Environment::capability);
                let needs = Needs { capabilities: tool.into_iter().map(String::from).collect(), ..Needs::default() };
                Demand { needs, submitter_of: of_unit.submitter_of, ..Demand::default() }
            }
            Part::List | Part::Join | Part::Finish => of_unit.for_bookkeeping(unit.settings.local_only),
        };
        if ram_bytes > 0 {
            demand.needs.resources.ram_bytes = ram_bytes;
        }
        demand.failed_on = failed_on;
        self.demands.intern(demand)
    }

    fn queued(&self, task: TaskId, demand: DemandId) -> Queued {
        let unit = task.unit;
        let urgent = [unit].into_iter().chain(self.plan.ancestors(unit)).any(|unit| self.graph.is_urgent(unit));
        Queued {
            urgent,
            rank: self.ranks.in_queue(&self.plan, unit),
            importance: self.plan[unit].importance,
            halvings: Reverse(self.halvings_of(task)),
            task: Reverse(task),
            demand,
        }
    }

    /// Whether the task waits for room with the same needs as `entry`, and is as pressing.
    pub(crate) fn is_queued_like(&self, task: TaskId, entry: Queued) -> bool {
        self.state_of(task) == Some(TaskState::Ready(Wait::Room))
            && Queued { task: entry.task, ..self.queued(task, self.demand_of(task)) } == entry
    }

    /// About how often a batch has been halved.
    fn halvings_of(&self, task: TaskId) -> u8 {
        let Part::Batch { first, count } = task.part else { return 0 };
        (self.items.whole_batch_size(task.unit, first) / count).ilog2() as u8
    }

    /// The first of the unit's whole batches that waits for room with the unit's own needs.
    pub(crate) fn next_queued_batch(&self, unit: UnitId) -> Option<Queued> {
        let demand = self.unit_demand(unit);
        let queue = self.queues.get(self.queues.position_of(demand)?);
        let first = self.queued(TaskId::new(unit, Part::List), demand);
        queue
            .tasks()
            .range(..first)
            .next_back()
            .copied()
            .filter(|entry| entry.task.0.unit == unit && entry.demand == demand)
    }

    pub(super) fn enqueue(&mut self, task: TaskId) {
        let demand = self.own_demand(task);
        self.tasks.note_queued(task, demand);
        self.queues.insert(self.id, self.queued(task, demand), &self.demands[demand]);
        self.groups.note_queued(task, demand);
    }

    pub(super) fn dequeue(&mut self, task: TaskId) {
        let demand = self.tasks[task].queued_demand();
        self.queues.remove(&self.queued(task, demand));
        self.groups.note_dequeued(task, demand);
    }

    /// The group that a queued task is dispatched with.
    pub(crate) fn group_of(&self, entry: Queued) -> Option<(GroupKey, Grouping)> {
        let task = entry.task.0;
        let key = self.groups.key(task, entry.demand)?;
        Some((key, Grouping::of(self.plan[task.unit].shape, self.models.picked(task)?.kind)?))
    }

    /// How many tasks wait in a queue, counting the batches that will follow those in it.
    pub(crate) fn waiting_in(&self, position: usize) -> usize {
        let follows = |&(unit, _): &(UnitId, usize)| {
            // While lookups go on, most of the batches may yet turn out to need no worker.
            let may_be_reused = self.awaits_lookups() && self.may_reuse(TaskId::new(unit, Part::Join));
            self.queues.position_of(self.unit_demand(unit)) == Some(position)
                && !self.awaits_approval(unit)
                && !may_be_reused
        };
        let unopened: usize = self.items.unopened().filter(follows).map(|(_, batches)| batches).sum();
        self.queues.get(position).tasks().len() + unopened
    }
}
