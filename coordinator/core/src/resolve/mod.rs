//! Settling what a plan leaves to the lab: which pins hold, whether a unit gets a GPU, and how many
//! cores it may book. This is done once, and stored with the plan.

mod demands;
mod refusals;
mod remarks;
mod runners;

use std::sync::Arc;

use fanwave_plan::{Environment, GpuNeed, Name, Plan, Runner, RunnerKind, UnitId, cores};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

pub(crate) use demands::{DemandId, Demands};

use crate::lab::{Demand, LabSize};
use crate::{Part, RunId, RunOptions, TaskId, WorkerSpec};
use remarks::Remarks;

const ON_CPU: &str = "runs on CPU, as the lab has no GPU that fits";

/// A plan with nothing left open. A run that is rebuilt from this consults no parser and no lab.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resolved {
    pub(crate) plan: Arc<Plan>,
    pub(crate) demands: Demands,
    pub(crate) lab_size: LabSize,
}

impl Resolved {
    pub fn new(run: RunId, plan: Arc<Plan>, options: &RunOptions, lab: &[WorkerSpec]) -> Self {
        Self::with_prefix(run, plan, options, lab, "")
    }

    /// The notes name each unit with `prefix` before its id.
    pub(crate) fn with_prefix(
        run: RunId,
        plan: Arc<Plan>,
        options: &RunOptions,
        lab: &[WorkerSpec],
        prefix: &str,
    ) -> Self {
        let demands = Resolver::new(run, &plan, options).demands(lab, prefix);
        Self { plan, demands, lab_size: WorkerSpec::sum(lab.iter()) }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Why the plan cannot be taken on `lab`, if it cannot.
    pub fn refusals(&self, run: RunId, options: &RunOptions, lab: &[WorkerSpec]) -> Vec<String> {
        Resolver::new(run, &self.plan, options).refusals(&self.demands, lab)
    }
}

/// Holds a plan's units against workers.
#[derive(Clone, Copy)]
pub(crate) struct Resolver<'a> {
    run: RunId,
    plan: &'a Plan,
    options: &'a RunOptions,
}

impl<'a> Resolver<'a> {
    pub fn new(run: RunId, plan: &'a Plan, options: &'a RunOptions) -> Self {
        Self { run, plan, options }
    }

    fn demands(self, lab: &[WorkerSpec], prefix: &str) -> Demands {
        let mut demands = Demands::default();
        let mut by_settings = HashMap::default();
        let mut notes = Remarks::default();
        for id in self.plan.ids() {
            let unit = &self.plan[id];
            let alike = (Arc::as_ptr(&unit.settings), unit.paths.is_empty(), unit.is_model(), unit.yields_changes());
            let (demand, remarks) = by_settings.entry(alike).or_insert_with(|| {
                let (demand, remarks) = self.demand_of(id, lab);
                (demands.intern(demand), remarks)
            });
            demands.add_unit(*demand);
            for remark in remarks {
                notes.add(remark, || Name::from(prefix) + &unit.id);
            }
        }
        demands.add_notes(notes.into_lines());
        demands
    }

    /// With what the report should say of it. An irreversible unit keeps its pins whatever the lab has.
    fn demand_of(self, id: UnitId, lab: &[WorkerSpec]) -> (Demand, Vec<String>) {
        let (unit, task) = (&self.plan[id], TaskId { unit: id, part: Part::Whole });
        let (settings, mut remarks) = (&unit.settings, Vec::new());
        let submitter_of = unit.runs_at_submitter().then_some(self.run);
        let wants = unit.is_model().then(|| self.wants_of(task));
        let mut demand = Demand { needs: settings.needs.clone(), submitter_of, wants, ..Demand::default() };
        if let Some(tool) = unit.environment().and_then(Environment::capability)
            && let Err(position) = demand.needs.capabilities.binary_search(&tool.to_owned())
        {
            demand.needs.capabilities.insert(position, tool.into());
        }
        match &settings.machine {
            Some(machine) if settings.irreversible || has_machine(lab, machine) => demand.pin = Some(machine.into()),
            Some(machine) => remarks.push(format!("the lab has no machine {machine:?}, so that pin is ignored")),
            None => {}
        }
        match &settings.model {
            Some(model) if unit.is_model() && (settings.irreversible || has_model(lab, model)) => {
                demand.model = Some(model.into())
            }
            Some(model) => remarks.push(format!("the lab has no model {model:?}, so that pin is ignored")),
            None => {}
        }
        let most = lab.iter().map(|spec| spec.total.millicores).max().filter(|_| self.options.cap_cpu);
        if let Some(most) = most.filter(|&most| most < demand.needs.resources.millicores) {
            remarks.push(format!("cpu is capped at this machine's {}", cores(most)));
            demand.needs.resources.millicores = most;
        }
        if unit.is_model() {
            let offers: Vec<_> = lab.iter().flat_map(|spec| self.offers(task, &demand, spec)).collect();
            let is_on_cpu = |(runner, asked): &(&Runner, Demand)| {
                runner.kind == RunnerKind::Program && asked.needs.gpu == GpuNeed::None
            };
            remarks.extend(
                (settings.prefers_gpu && !offers.is_empty() && offers.iter().all(is_on_cpu)).then(|| ON_CPU.to_owned()),
            );
        } else if settings.prefers_gpu {
            demand.needs.gpu = GpuNeed::ONE;
            if !lab.iter().any(|spec| demand.check(spec).is_ok()) {
                demand.needs.gpu = GpuNeed::None;
                remarks.push(ON_CPU.to_owned());
            }
        }
        if settings.retries > 0 && unit.starts_once() {
            remarks.push("is not retried, as an irreversible or in-place unit starts once".to_owned());
        }
        (demand, remarks)
    }
}

fn has_machine(lab: &[WorkerSpec], name: &str) -> bool {
    lab.iter().any(|spec| spec.name == name)
}

fn has_model(lab: &[WorkerSpec], name: &str) -> bool {
    lab.iter().flat_map(|spec| &spec.runners).any(|runner| runner.is_named(name))
}
