//! The model pick: which runner a model unit, or its judge, goes to.

use fanwave_plan::{Name, Plan, Runner, RunnerKind, Shape, Speed, UnitId, UnitType};
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::lab::Demand;
use crate::resolve::{DemandId, Demands, Resolver};
use crate::{Lab, ModelUse, Part, Presence, TaskId};

/// How far back the authors of what a review reads are looked for.
const ANCESTORS_ASKED: usize = 10_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Models {
    /// The family that did each unit.
    authors: HashMap<UnitId, Name>,
    /// By the unit, and whether it is for the unit's judge. All of a unit's batches share one.
    #[serde(skip)]
    picks: HashMap<(UnitId, bool), Pick>,
    /// The lab's generation when the picks were last found good.
    #[serde(skip)]
    checked_in: u64,
    #[serde(skip)]
    used_in_wave: HashSet<(u32, Name)>,
    /// By the group's first unit.
    #[serde(skip)]
    runner_of_group: HashMap<UnitId, Name>,
}

#[derive(Clone)]
pub(super) struct Pick {
    pub demand: DemandId,
    pub kind: RunnerKind,
    pub chosen: ModelUse,
}

/// A task that needs a runner.
pub(super) struct Request<'a> {
    pub resolver: Resolver<'a>,
    pub plan: &'a Plan,
    pub task: TaskId,
    /// What it asks for while it has none.
    pub open: Demand,
    /// The first unit of its group.
    pub group: Option<UnitId>,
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

/// The families that wrote what a review reads, and all those further upstream.
#[derive(Default)]
struct Authors<'a> {
    nearest: HashSet<&'a Name>,
    all: HashSet<&'a Name>,
}

impl Models {
    /// The runners that could take the task, best first, each once.
    fn ranked<'a>(&self, request: &'a Request<'_>, lab: &'a Lab) -> Vec<(Standing<'a>, &'a Runner, Demand)> {
        let Request { resolver, plan, task, ref open, group } = *request;
        let unit = &plan[task.unit];
        let is_judge = task.part == Part::Judge;
        let unit_type = open.wants.as_ref().and_then(|wants| wants.unit_type);
        let is_review = unit_type == Some(UnitType::Review);
        let authors = if is_review { self.authors_before(plan, task) } else { Authors::default() };
        let groups_runner = group.and_then(|first| self.runner_of_group.get(&first)).filter(|_| !is_judge);
        let mut ranked = Vec::new();
        for (_, worker) in lab.iter() {
            for (runner, demand) in resolver.offers(task, open, worker.spec()) {
                let is_paused = lab.paused_by(&runner.name).is_some();
                let is_resting = lab.resting(&runner.name).is_some();
                let standing = Standing {
                    is_gone: worker.presence() == Presence::Offline || worker.is_drained(),
                    is_author: (authors.nearest.contains(&runner.family), authors.all.contains(&runner.family)),
                    is_unhealthy: !worker.is_sound() || is_resting,
                    is_out: !worker.is_sound() || (is_resting && !is_paused),
                    leaves_its_group: groups_runner.is_some_and(|name| *name != runner.name),
                    shape_distance: if is_judge { 0 } else { shape_distance(unit, runner) },
                    type_distance: unit_type.map_or(0, |unit_type| runner.type_distance(unit_type)),
                    speed_distance: runner
                        .speed_distance(unit.settings.speed.filter(|_| !is_judge).unwrap_or(Speed::Standard)),
                    family_is_used: self.used_in_wave.contains(&(unit.wave, runner.family.clone())),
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

    fn authors_before(&self, plan: &Plan, task: TaskId) -> Authors<'_> {
        let first = if task.part == Part::Judge { vec![task.unit] } else { plan[task.unit].deps.to_vec() };
        let mut authors = Authors::default();
        let mut seen = HashSet::default();
        let mut open: Vec<(UnitId, bool)> = first.into_iter().map(|unit| (unit, true)).collect();
        while let Some((unit, is_nearest)) = open.pop().filter(|_| seen.len() < ANCESTORS_ASKED) {
            let is_review = plan[unit].settings.unit_type == Some(UnitType::Review) && unit != task.unit;
            let author = self.authors.get(&unit).filter(|_| !is_review);
            authors.nearest.extend(author.filter(|_| is_nearest));
            authors.all.extend(author);
            let deps = plan[unit].deps.iter().map(|&dep| (dep, is_nearest && author.is_none()));
            open.extend(deps.filter(|&dep| seen.insert(dep)));
        }
        authors
    }

    /// Picks the best runner, if the lab has any for the task.
    pub fn pick(&mut self, request: &Request<'_>, lab: &Lab, demands: &mut Demands) {
        let mut ranked = self.ranked(request, lab).into_iter();
        let Some((_, runner, demand)) = ranked.next() else { return };
        let runner_up = ranked.next().map(|(_, runner, _)| runner.name.clone());
        let chosen = ModelUse { runner: runner.name.clone(), runner_up, family: runner.family.clone(), spent: None };
        if request.task.part != Part::Judge {
            self.used_in_wave.insert((request.plan[request.task.unit].wave, chosen.family.clone()));
            if let Some(first) = request.group {
                self.runner_of_group.insert(first, chosen.runner.clone());
            }
        }
        self.picks.insert(key_of(request.task), Pick { demand: demands.intern(demand), kind: runner.kind, chosen });
    }

    pub fn picked(&self, task: TaskId) -> Option<&Pick> {
        self.picks.get(&key_of(task))
    }

    /// Whether a runner other than `failed` could take the task, now or once its rate limit has passed.
    pub fn has_fallback(&self, request: &Request<'_>, failed: &Name, lab: &Lab) -> bool {
        let best = self.ranked(request, lab).into_iter().next();
        best.is_some_and(|(standing, runner, _)| !standing.is_out && runner.name != *failed)
    }

    /// Says whether the lab has changed since this was last called.
    pub fn notice_change(&mut self, lab: &Lab) -> bool {
        std::mem::replace(&mut self.checked_in, lab.generation()) != lab.generation()
    }

    pub fn keep_picks(&mut self, mut is_served: impl FnMut(DemandId) -> bool) {
        self.picks.retain(|_, pick| is_served(pick.demand));
    }

    pub fn note_author(&mut self, task: TaskId, family: Option<&Name>) {
        if let Some(family) = family.filter(|_| task.part.runs_command()) {
            self.authors.insert(task.unit, family.clone());
        }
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
