//! The model pick: which runner a model unit, or its judge, goes to.

use std::collections::BTreeSet;

use fanwave_plan::{GpuNeed, Name, Runner, RunnerKind, Shape, Speed, UnitId, UnitType, Wants};
use foldhash::{HashMap, HashSet};

use super::{Demand, Run, Slot, Wait};
use crate::groups::{GroupKey, Grouping};
use crate::{Lab, ModelUse, Part, Presence, TaskId, WorkerId, WorkerSpec};

const AGENT_MILLICORES: u64 = 250;

/// How far back the authors of what a review reads are looked for.
const ANCESTORS_ASKED: usize = 10_000;

#[derive(Clone, Default)]
pub(crate) struct Models {
    /// By the unit, and whether it is for the unit's judge. All of a unit's batches share one.
    picks: HashMap<(UnitId, bool), Pick>,
    /// The lab's generation when the picks were last found good.
    checked_in: u64,
    /// The family that did each unit.
    authors: HashMap<UnitId, Name>,
    used_in_wave: HashSet<(u32, Name)>,
    /// The first unit of its step in its wave, for each unit of a step that is dispatched as a group.
    leaders: HashMap<UnitId, UnitId>,
    runner_of_group: HashMap<UnitId, Name>,
    queued: HashMap<GroupKey, BTreeSet<Slot>>,
    homes: HashMap<GroupKey, WorkerId>,
}

#[derive(Clone)]
struct Pick {
    /// The class of the unit before any pick.
    open_class: u32,
    class: u32,
    kind: RunnerKind,
    chosen: ModelUse,
}

/// A runner's standing for a task. The least is the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Standing<'a> {
    is_gone: bool,
    /// For a review: its family wrote what the review reads, and then what that was built on.
    is_author: (bool, bool),
    is_unhealthy: bool,
    /// Waiting will not help it, as it would for a rate limit.
    is_out: bool,
    leaves_its_group: bool,
    shape_distance: u8,
    type_distance: u8,
    speed_distance: u8,
    family_is_used: bool,
    cost: u64,
    name: &'a Name,
}

fn key_of(task: TaskId) -> (UnitId, bool) {
    (task.unit, task.part == Part::Judge)
}

impl Run {
    pub(super) fn find_groups(&mut self, first: usize) {
        let mut firsts = HashMap::default();
        for (id, unit) in self.plan.ids().zip(&self.plan.units).skip(first) {
            if matches!(unit.shape, Shape::BulkPrompt | Shape::Subagents) && unit.is_model() && !unit.goes_alone() {
                let terms = (&unit.settings.env, &unit.settings.tools_allowed, &unit.settings.tools_denied);
                let step = if unit.split { &unit.id } else { unit.step() };
                self.models.leaders.insert(id, *firsts.entry((unit.wave, step, unit.shape, terms)).or_insert(id));
            }
        }
    }

    pub(crate) fn wants_of(&self, task: TaskId) -> Wants {
        let (unit, judge) = (&self.plan[task.unit], task.part == Part::Judge);
        let settings = &unit.settings;
        let any = Wants {
            local: settings.local_only && !self.options.allow_remote_models,
            budget: self.options.budget,
            agent: self.options.agent.as_deref().map(Name::from),
            ..Wants::default()
        };
        match judge {
            true => Wants { unit_type: Some(UnitType::Review), judge, ..any },
            false => Wants {
                unit_type: settings.unit_type,
                context_tokens: settings.context_tokens,
                edits_files: unit.yields_changes() || !unit.paths.is_empty(),
                limits_tools: settings.tools_allowed.is_some() || !settings.tools_denied.is_empty(),
                ..any
            },
        }
    }

    pub fn needs_model(&self, task: TaskId) -> bool {
        task.part == Part::Judge || (task.part.runs_command() && self.plan[task.unit].is_model())
    }

    /// What the task asks for while it has no runner.
    pub(super) fn open_demand(&self, task: TaskId) -> Demand {
        let class = self
            .models
            .picks
            .get(&(task.unit, false))
            .map_or(self.units[task.unit.index()].class, |pick| pick.open_class);
        let own = &self.classes[class as usize].demand;
        match task.part {
            Part::Judge => Demand {
                wants: Some(self.wants_of(task)),
                ..own.for_bookkeeping(self.plan[task.unit].settings.local_only)
            },
            _ => Demand::clone(own),
        }
    }

    /// Each runner that could serve the task on its worker, with what the task would ask for there.
    pub(super) fn offers<'a>(
        &'a self,
        task: TaskId,
        open: &'a Demand,
        spec: &'a WorkerSpec,
    ) -> impl Iterator<Item = (&'a Runner, Demand)> {
        let pinned = spec.runners.iter().filter(|runner| open.model.as_ref().is_none_or(|name| runner.is_named(name)));
        pinned.filter_map(move |runner| {
            let plain = self.fitted(task, open, runner);
            let wants_gpu = task.part != Part::Judge
                && self.plan[task.unit].settings.prefers_gpu
                && runner.kind == RunnerKind::Program;
            let with_gpu = wants_gpu.then(|| plain.clone()).map(|mut demand| {
                demand.needs.gpu = GpuNeed::ONE;
                demand
            });
            Some((runner, with_gpu.into_iter().chain([plain]).find(|demand| demand.check(spec).is_ok())?))
        })
    }

    pub(super) fn fitted(&self, task: TaskId, open: &Demand, runner: &Runner) -> Demand {
        let (mut demand, settings) = (open.clone(), &self.plan[task.unit].settings);
        demand.needs.runner = Some(runner.name.clone());
        if task.part == Part::Judge || !settings.states_cpu {
            demand.needs.resources.millicores = match runner.kind {
                RunnerKind::Program => 1000,
                RunnerKind::Endpoint if self.plan[task.unit].commands() == [None; 4] => 0,
                RunnerKind::Agent | RunnerKind::Endpoint => AGENT_MILLICORES,
            };
        }
        // A model elsewhere needs no GPU here, though what a coding agent runs may.
        let computes_here = settings.unit_type.is_some_and(UnitType::needs_tools) && runner.kind == RunnerKind::Agent;
        if runner.kind == RunnerKind::Endpoint || !(runner.local || computes_here) {
            demand.needs.gpu = GpuNeed::None;
        }
        demand
    }

    /// The runners that could take the task, best first, each once.
    fn ranked<'a>(&'a self, task: TaskId, open: &'a Demand, lab: &'a Lab) -> Vec<(Standing<'a>, &'a Runner, Demand)> {
        let (unit, is_judge) = (&self.plan[task.unit], task.part == Part::Judge);
        let unit_type = open.wants.as_ref().and_then(|wants| wants.unit_type);
        let authors = if unit_type == Some(UnitType::Review) { self.authors_before(task) } else { Default::default() };
        let groups_runner = self
            .models
            .leaders
            .get(&task.unit)
            .and_then(|leader| self.models.runner_of_group.get(leader))
            .filter(|_| !is_judge);
        let mut ranked = Vec::new();
        for (_, worker) in lab.iter() {
            for (runner, demand) in self.offers(task, open, worker.spec()) {
                let is_paused = lab.paused_by(&runner.name).is_some();
                let is_resting = lab.resting(&runner.name).is_some();
                let standing = Standing {
                    is_gone: worker.presence() == Presence::Offline || worker.is_drained(),
                    is_author: (authors[0].contains(&runner.family), authors[1].contains(&runner.family)),
                    is_unhealthy: !worker.is_sound() || is_resting,
                    is_out: !worker.is_sound() || (is_resting && !is_paused),
                    leaves_its_group: groups_runner.is_some_and(|name| *name != runner.name),
                    shape_distance: if is_judge { 0 } else { shape_distance(unit, runner) },
                    type_distance: unit_type.map_or(0, |unit_type| runner.type_distance(unit_type)),
                    speed_distance: runner
                        .speed_distance(unit.settings.speed.filter(|_| !is_judge).unwrap_or(Speed::Standard)),
                    family_is_used: self.models.used_in_wave.contains(&(unit.wave, runner.family.clone())),
                    cost: runner.typical_cost(),
                    name: &runner.name,
                };
                ranked.push((standing, runner, demand));
            }
        }
        ranked.sort_by(|(a, _, with_a), (b, _, with_b)| {
            a.cmp(b).then(with_b.needs.gpu.devices().cmp(&with_a.needs.gpu.devices()))
        });
        let mut seen = HashSet::default();
        ranked.retain(|(_, runner, _)| seen.insert(&runner.name));
        ranked
    }

    /// The families that wrote what the task reads, and all those further upstream.
    fn authors_before(&self, task: TaskId) -> [HashSet<&Name>; 2] {
        let first = if task.part == Part::Judge { vec![task.unit] } else { self.plan[task.unit].deps.to_vec() };
        let (mut authors, mut seen) = ([HashSet::default(), HashSet::default()], HashSet::default());
        let mut open: Vec<(UnitId, bool)> = first.into_iter().map(|unit| (unit, true)).collect();
        while let Some((unit, is_nearest)) = open.pop().filter(|_| seen.len() < ANCESTORS_ASKED) {
            let is_review = self.plan[unit].settings.unit_type == Some(UnitType::Review) && unit != task.unit;
            let author = self.models.authors.get(&unit).filter(|_| !is_review);
            authors[0].extend(author.filter(|_| is_nearest));
            authors[1].extend(author);
            let deps = self.plan[unit].deps.iter().map(|&dep| (dep, is_nearest && author.is_none()));
            open.extend(deps.filter(|&dep| seen.insert(dep)));
        }
        authors
    }

    /// Picks a runner for a task that is about to queue. With none to pick, it queues where it fits no worker.
    pub(super) fn pick(&mut self, task: TaskId, lab: &Lab) {
        if self.models.picks.contains_key(&key_of(task)) {
            return;
        }
        let open = self.open_demand(task);
        let mut ranked = self.ranked(task, &open, lab).into_iter();
        let Some((_, runner, demand)) = ranked.next() else { return };
        let (kind, runner_up) = (runner.kind, ranked.next().map(|(_, runner, _)| runner.name.clone()));
        let chosen = ModelUse { runner: runner.name.clone(), runner_up, family: runner.family.clone(), spent: None };
        drop(ranked);
        let (open_class, class) = (self.units[task.unit.index()].class, self.class_for(demand) as u32);
        if task.part != Part::Judge {
            self.units[task.unit.index()].class = class;
            self.models.used_in_wave.insert((self.plan[task.unit].wave, chosen.family.clone()));
            let leader = self.models.leaders.get(&task.unit).copied();
            self.models.runner_of_group.extend(leader.map(|leader| (leader, chosen.runner.clone())));
        }
        self.models.picks.insert(key_of(task), Pick { open_class, class, kind, chosen });
    }

    /// Once the lab has changed, picks again for the tasks whose runner can no longer be had.
    pub(crate) fn reconsider(&mut self, lab: &Lab) {
        if std::mem::replace(&mut self.models.checked_in, lab.generation()) == lab.generation() {
            return;
        }
        let is_served = |demand: &Demand| {
            let is_resting = demand.needs.runner.as_ref().is_some_and(|name| lab.resting(name).is_some());
            demand.wants.is_none()
                || (!is_resting
                    && lab.iter().any(|(_, worker)| worker.is_sound() && demand.check(worker.spec()).is_ok()))
        };
        let served: Vec<bool> = self.classes.iter().map(|class| is_served(&class.demand)).collect();
        let unserved = self.classes.iter().zip(&served).filter(|(_, served)| !**served);
        let stuck: Vec<Slot> = unserved.flat_map(|(class, _)| class.queue.iter()).map(|entry| entry.slot.0).collect();
        stuck.into_iter().for_each(|slot| self.readmit(slot, Wait::Room));
        for ((unit, is_judge), pick) in self.models.picks.extract_if(|_, pick| !served[pick.class as usize]) {
            if !is_judge {
                self.units[unit.index()].class = pick.open_class;
            }
        }
    }

    /// Whether a runner other than `failed` could take the task, now or once its rate limit has passed.
    pub(crate) fn has_fallback(&self, task: TaskId, failed: &Name, lab: &Lab) -> bool {
        let open = self.open_demand(task);
        let best = self.ranked(task, &open, lab).into_iter().next();
        best.is_some_and(|(standing, runner, _)| !standing.is_out && runner.name != *failed)
    }

    pub(super) fn judges_class(&self, unit: UnitId) -> Option<usize> {
        self.models.picks.get(&(unit, true)).map(|pick| pick.class as usize)
    }

    /// The runner that a task has been given, or that its latest attempt had.
    pub fn model_of(&self, task: TaskId) -> Option<&ModelUse> {
        let picked = || self.models.picks.get(&key_of(task)).map(|pick| &pick.chosen);
        let ran = self
            .task(task)
            .filter(|task| !matches!(task.state, super::TaskState::Ready(_)))
            .and_then(|task| task.placement.as_ref()?.model.as_deref());
        ran.or_else(picked)
    }

    pub(super) fn note_author(&mut self, task: TaskId, family: Option<&Name>) {
        self.models
            .authors
            .extend(family.filter(|_| task.part.runs_command()).map(|family| (task.unit, family.clone())));
    }

    /// The group that a task in `class` is dispatched with.
    pub(crate) fn group_of(&self, class: usize, slot: Slot) -> Option<(GroupKey, Grouping)> {
        let task = self.tasks[slot as usize].id;
        let leader = self.models.leaders.get(&task.unit).filter(|_| task.part.runs_command())?;
        Some(((class, *leader), Grouping::of(self.plan[task.unit].shape, self.models.picks.get(&key_of(task))?.kind)?))
    }

    pub(super) fn note_queued(&mut self, class: usize, slot: Slot, is_queued: bool) {
        if let Some((key, Grouping::OneProgram | Grouping::Delegates)) = self.group_of(class, slot) {
            let members = self.models.queued.entry(key).or_default();
            let _ = if is_queued { members.insert(slot) } else { members.remove(&slot) };
        }
    }

    pub(crate) fn queued_in(&self, group: GroupKey) -> impl Iterator<Item = Slot> {
        self.models.queued.get(&group).into_iter().flatten().copied()
    }

    /// The worker that a group's requests go from.
    pub(crate) fn home_of(&self, group: GroupKey) -> Option<WorkerId> {
        self.models.homes.get(&group).copied()
    }

    pub(crate) fn settle_home(&mut self, group: GroupKey, worker: WorkerId) {
        self.models.homes.insert(group, worker);
    }
}

/// Bulk prompts go to an agent only for want of anything else, and the shapes that are named after
/// agents go to one unless another runner is made for the type.
/// So does work in a worktree, of which an endpoint sees only the changes.
fn shape_distance(unit: &fanwave_plan::Unit, runner: &Runner) -> u8 {
    let distance = unit.settings.unit_type.map_or(1, |unit_type| runner.type_distance(unit_type));
    match (unit.shape, runner.kind) {
        (Shape::BulkPrompt, RunnerKind::Agent) => 1,
        (Shape::BulkPrompt, _) if distance == 2 => 2,
        (Shape::AgentFanout, RunnerKind::Endpoint) => u8::from(distance > 0),
        (Shape::Subagents, RunnerKind::Endpoint) => 1,
        (_, RunnerKind::Endpoint) if unit.tree.is_some() => u8::from(distance > 0),
        _ => 0,
    }
}
