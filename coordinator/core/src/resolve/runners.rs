//! What a model's task asks of a runner, and of the worker that has it.

use fanwave_plan::{GpuNeed, Name, Runner, RunnerKind, UnitId, UnitType, Wants};

use super::{Demands, Resolver};
use crate::lab::Demand;
use crate::{Part, TaskId, WorkerSpec};

const AGENT_MILLICORES: u64 = 250;

impl<'a> Resolver<'a> {
    pub fn wants_of(self, task: TaskId) -> Wants {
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

    /// Each runner that could serve the task on its worker, with what the task would ask for there.
    pub fn offers(
        self,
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

    pub fn fitted(self, task: TaskId, open: &Demand, runner: &Runner) -> Demand {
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
        let runs_code = settings.unit_type.is_some_and(UnitType::needs_tools) || self.plan[task.unit].is_merge();
        let computes_here = runs_code && runner.kind == RunnerKind::Agent;
        if runner.kind == RunnerKind::Endpoint || !(runner.local || computes_here) {
            demand.needs.gpu = GpuNeed::None;
        }
        demand
    }

    /// What the unit's judge asks for while it has no runner. `own` is the unit's demand.
    pub fn demand_to_judge(self, unit: UnitId, own: &Demand) -> Demand {
        let wants = Some(self.wants_of(TaskId::new(unit, Part::Judge)));
        Demand { wants, ..own.for_bookkeeping(self.plan[unit].settings.local_only) }
    }

    /// What a merge asks for once it needs an agent. If all the run's model units have one pin, so has it.
    pub fn demand_to_resolve(self, merge: TaskId, demands: &Demands) -> Demand {
        let of = |unit: UnitId| &demands[demands.of_unit(unit)];
        let mut pins = self.plan.ids().filter(|&unit| self.plan[unit].is_model()).map(|unit| &of(unit).model);
        let model = pins.next().filter(|&first| pins.all(|other| other == first)).cloned().flatten();
        Demand { wants: Some(self.wants_of(merge)), model, ..Demand::clone(of(merge.unit)) }
    }

    /// The lab's judges decide whether a `verify` is judged. `--agent` only decides by whom.
    pub fn is_to_be_judged<'b>(
        self,
        unit: UnitId,
        own: &Demand,
        mut lab: impl Iterator<Item = &'b WorkerSpec>,
    ) -> bool {
        if self.plan[unit].settings.verify.is_none() {
            return false;
        }
        let open = self.demand_to_judge(unit, own);
        let unbound = Demand { wants: open.wants.clone().map(|wants| Wants { agent: None, ..wants }), ..open };
        lab.any(|spec| self.offers(TaskId::new(unit, Part::Judge), &unbound, spec).next().is_some())
    }
}
