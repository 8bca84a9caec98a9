//! Why a lab cannot take a plan.

use fanwave_plan::{Needs, Resources, Unfit, Unit, UnitId};
use foldhash::HashMap;

use super::remarks::Remarks;
use super::{Demands, Resolver, has_machine, has_model};
use crate::lab::Demand;
use crate::{Mismatch, Part, TaskId, WorkerSpec};

/// How many runners' reasons are given.
const NAMED: usize = 3;

/// The machine or model that a unit is pinned to and the lab lacks.
fn unknown_pin<'a>(unit: &'a Unit, lab: &[WorkerSpec]) -> Option<&'a String> {
    let machine = unit.settings.machine.as_ref().filter(|name| !has_machine(lab, name));
    machine.or(unit.settings.model.as_ref().filter(|name| !unit.is_model() || !has_model(lab, name)))
}

impl Resolver<'_> {
    pub fn refusals(self, demands: &Demands, lab: &[WorkerSpec]) -> Vec<String> {
        let mut misfits = HashMap::default();
        let mut refusals = Remarks::default();
        for id in self.plan.ids() {
            let unit = &self.plan[id];
            let demand = demands.of_unit(id);
            let name = || unit.id.clone();
            if refusals.is_full() {
                break;
            } else if unit.settings.irreversible
                && let Some(pin) = unknown_pin(unit, lab)
            {
                refusals.add(&format!("is irreversible and pinned to {pin:?}, which the lab does not have"), name);
            } else if let Some(misfit) = misfits
                .entry((demand, unit.settings.states_cpu))
                .or_insert_with(|| self.misfit(id, &demands[demand], lab))
            {
                refusals.add(misfit, name);
            } else if let Some(misfit) = self.judge_misfit(id, &demands[demand], lab) {
                refusals.add(&misfit, name);
            }
        }
        let unknown = self.options.agent.iter().filter(|name| !has_model(lab, name) && !self.options.wait_for_workers);
        let unknown = unknown.map(|name| {
            format!(
                "--agent: no worker has a runner {name:?}; add it to a worker's fanwave.toml, and set its key there"
            )
        });
        unknown.chain(refusals.into_lines()).collect()
    }

    fn misfit(self, unit: UnitId, demand: &Demand, lab: &[WorkerSpec]) -> Option<String> {
        if self.options.wait_for_workers {
            return None;
        } else if demand.wants.is_some() {
            return self.model_misfit(TaskId { unit, part: Part::Whole }, demand, lab);
        } else if lab.iter().any(|spec| demand.check(spec).is_ok()) {
            return None;
        }
        let bare = Demand { needs: Needs { resources: Resources::default(), ..Needs::default() }, ..demand.clone() };
        let allowed = lab.iter().filter(|spec| bare.check(spec).is_ok());
        let closest = allowed.min_by(|a, b| demand.distance(a).total_cmp(&demand.distance(b)));
        Some(match closest.and_then(|spec| Some((spec, demand.check(spec).err()?))) {
            Some((spec, mismatch)) => {
                format!(
                    "needs {}, which no worker has; the closest, {}, {}",
                    demand.needs,
                    spec.name,
                    mismatch.describe(spec)
                )
            }
            None if demand.pin.is_some() => {
                "is pinned to a machine other than the submitter, which alone can run it".to_owned()
            }
            None => format!("needs {}, and the lab has no workers", demand.needs),
        })
    }

    fn model_misfit(self, task: TaskId, open: &Demand, lab: &[WorkerSpec]) -> Option<String> {
        if lab.iter().any(|spec| self.offers(task, open, spec).next().is_some()) {
            return None;
        }
        let runners = lab.iter().flat_map(|spec| spec.runners.iter().map(move |runner| (spec, runner)));
        let reasons = runners
            .filter(|(_, runner)| open.model.as_ref().is_none_or(|name| runner.is_named(name)))
            .filter_map(|(spec, runner)| {
                let demand = self.fitted(task, open, runner);
                match demand.check(spec).err()? {
                    Mismatch::NotTheSubmitter | Mismatch::OnlyASubmitter | Mismatch::PinnedElsewhere => None,
                    Mismatch::Unfit(_, Unfit::NotTheAgent) if open.model.is_none() => None,
                    Mismatch::Unfit(name, unfit) => Some(format!("{name} {unfit}")),
                    mismatch => Some(format!(
                        "with {} it needs {}, and {} {}",
                        runner.name,
                        open.needs,
                        spec.name,
                        mismatch.describe(spec)
                    )),
                }
            });
        let mut reasons: Vec<String> = reasons.collect();
        reasons.sort_unstable();
        reasons.dedup();
        let place = if open.submitter_of.is_some() { "this machine" } else { "the lab" };
        Some(match &reasons[..reasons.len().min(NAMED)] {
            [] => format!(
                "is a model unit, and {place} has no runner for it; give `run --agent NAME`, or see `fanwave config`"
            ),
            reasons => format!("no runner can take it: {}", reasons.join("; ")),
        })
    }

    /// Why the runner that `--agent` names cannot take the place of the lab's judge, if it cannot.
    fn judge_misfit(self, unit: UnitId, own: &Demand, lab: &[WorkerSpec]) -> Option<String> {
        let agent = self.options.agent.as_ref().filter(|_| !self.options.wait_for_workers)?;
        if !self.is_to_be_judged(unit, own, lab.iter()) {
            return None;
        }
        let why = self.model_misfit(TaskId::new(unit, Part::Judge), &self.demand_to_judge(unit, own), lab)?;
        Some(format!("its `verify` is for a judge, which --agent says is {agent}, and {why}"))
    }
}
