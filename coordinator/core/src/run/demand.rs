//! What a task asks of a worker, once the lab has settled what its unit left open.

use std::fmt;
use std::sync::Arc;

use fanwave_plan::{GpuNeed, Name, Needs, Resources, Runner, RunnerKind, Unfit, Unit, UnitId, Wants, cores, gb};
use foldhash::HashMap;

use super::{Class, Run};
use crate::lab::Usage;
use crate::{Load, Part, RunId, Shortage, TaskId, WorkerSpec};

/// How many units a note or a refusal names before it counts the rest.
const NAMED: usize = 3;
const NOTES: usize = 20;

const ON_CPU: &str = "runs on CPU, as the lab has no GPU that fits";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Demand {
    pub needs: Needs,
    pub pin: Option<Name>,
    /// Only the submitter of this run may take it.
    pub submitter_of: Option<RunId>,
    /// Present for a model's task, which fits no worker until `needs` names a runner.
    pub wants: Option<Wants>,
    /// The runner or model that it is pinned to.
    pub model: Option<Name>,
    /// The workers on which the task has failed, the latest last.
    pub failed_on: Vec<Name>,
}

/// Why a worker could never take a task.
#[derive(Clone, Debug, PartialEq)]
pub enum Mismatch {
    NotTheSubmitter,
    OnlyASubmitter,
    PinnedElsewhere,
    Lacks(String),
    TooSmall(Shortage),
    /// It lacks the runner that was picked, or any that could be.
    NoRunner(Option<Name>),
    Unfit(Name, Unfit),
}

impl Demand {
    pub fn check(&self, spec: &WorkerSpec) -> Result<(), Mismatch> {
        match self.submitter_of {
            Some(run) if spec.submitter_of != Some(run) => return Err(Mismatch::NotTheSubmitter),
            None if !spec.shared => return Err(Mismatch::OnlyASubmitter),
            _ => {}
        }
        if self.pin.as_ref().is_some_and(|pin| *pin != spec.name) {
            return Err(Mismatch::PinnedElsewhere);
        }
        let mut of_runner: &[String] = &[];
        if let Some(wants) = &self.wants {
            let name = self.needs.runner.as_ref();
            let runner = name.and_then(|name| spec.runner(name)).ok_or_else(|| Mismatch::NoRunner(name.cloned()))?;
            runner.serves(wants).map_err(|unfit| Mismatch::Unfit(runner.name.clone(), unfit))?;
            of_runner = &runner.capabilities;
        }
        let is_lacking = |needed: &&String| !spec.capabilities.contains(needed) && !of_runner.contains(needed);
        if let Some(lacking) = self.needs.capabilities.iter().find(is_lacking) {
            return Err(Mismatch::Lacks(lacking.clone()));
        }
        Usage::default().fit(spec, &Load::default(), &self.needs).map(drop).map_err(Mismatch::TooSmall)
    }

    /// The demand of the unit's list and join, which book nothing but run where its data may be.
    pub fn for_bookkeeping(&self, local_only: bool) -> Self {
        Self { submitter_of: self.submitter_of.filter(|_| local_only), ..Self::default() }
    }

    /// How far `spec` falls short, as a sum of missing fractions.
    fn distance(&self, spec: &WorkerSpec) -> f64 {
        let short = |need: u64, has: u64| need.saturating_sub(has) as f64 / need.max(1) as f64;
        let (need, has) = (self.needs.resources, spec.total);
        let vram = self.needs.gpu.vram_bytes();
        short(need.millicores, has.millicores)
            + short(need.ram_bytes, has.ram_bytes)
            + short(need.disk_bytes, has.disk_bytes)
            + short(self.needs.gpu.devices().into(), spec.gpus.len() as u64)
            + short(vram, spec.gpus.iter().map(|gpu| gpu.vram_bytes).max().unwrap_or(0))
            + self.needs.capabilities.iter().filter(|needed| !spec.capabilities.contains(needed)).count() as f64
    }
}

impl Mismatch {
    /// Completes a sentence that starts with the worker's name.
    pub fn describe(&self, spec: &WorkerSpec) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Self::NotTheSubmitter => {
                f.write_str("is not the submitter, which alone runs local_only and in-place units")
            }
            Self::OnlyASubmitter => f.write_str("takes only its own run's local units"),
            Self::PinnedElsewhere => f.write_str("is not the machine that the unit is pinned to"),
            Self::Lacks(capability) => write!(f, "lacks the capability {capability}"),
            Self::NoRunner(Some(name)) => write!(f, "lacks the runner {name}"),
            Self::NoRunner(None) | Self::TooSmall(Shortage::Runner) => f.write_str("has no runner that suits it"),
            Self::Unfit(name, unfit) => write!(f, "has the runner {name}, which {unfit}"),
            Self::TooSmall(Shortage::Cpu) => write!(f, "has {} cpu", cores(spec.total.millicores)),
            Self::TooSmall(Shortage::Ram) => write!(f, "has {} GB RAM", gb(spec.total.ram_bytes)),
            Self::TooSmall(Shortage::Disk) => write!(f, "has {} GB disk", gb(spec.total.disk_bytes)),
            Self::TooSmall(Shortage::Gpu) => write!(f, "has {}", spec.describe_gpus()),
        })
    }
}

/// Gathers units under the sentence that applies to them.
#[derive(Default)]
struct Remarks(Vec<(String, Vec<Name>, usize)>);

impl Remarks {
    fn add(&mut self, sentence: &str, unit: &Unit) {
        let position = self.0.iter().position(|(known, ..)| known == sentence).unwrap_or_else(|| {
            self.0.push((sentence.to_owned(), Vec::new(), 0));
            self.0.len() - 1
        });
        match &mut self.0[position] {
            (_, named, _) if named.len() < NAMED => named.push(unit.id.clone()),
            (.., more) => *more += 1,
        }
    }

    fn is_full(&self) -> bool {
        self.0.len() >= NOTES
    }

    fn into_lines(self) -> Vec<String> {
        let line = |(sentence, named, more): (String, Vec<Name>, usize)| match more {
            0 => format!("{}: {sentence}", named.join(", ")),
            _ => format!("{} and {more} more: {sentence}", named.join(", ")),
        };
        self.0.into_iter().map(line).collect()
    }
}

impl Run {
    /// Puts each unit from `first` on in the class of its demand.
    pub(super) fn classify(&mut self, first: usize) {
        let (plan, lab) = (self.plan.clone(), &self.lab.clone());
        let (mut by_demand, mut by_settings, mut notes) = (HashMap::default(), HashMap::default(), Remarks::default());
        by_demand.extend(self.classes.iter().map(|class| Demand::clone(&class.demand)).zip(0..));
        for id in plan.ids().skip(first) {
            let unit = &plan[id];
            let (class, remarks) = by_settings
                .entry((Arc::as_ptr(&unit.settings), unit.paths.is_empty(), unit.is_model(), unit.yields_changes()))
                .or_insert_with(|| {
                    let (demand, remarks) = self.resolve(id, lab);
                    let class = *by_demand.entry(demand).or_insert_with_key(|demand: &Demand| {
                        self.classes.push(Class::new(self.id, demand.clone()));
                        self.classes.len() as u32 - 1
                    });
                    (class, remarks)
                });
            self.units[id.index()].class = *class;
            remarks
                .iter()
                .filter(|_| !notes.is_full())
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|remark| notes.add(remark, unit));
        }
        self.notes.extend(notes.into_lines().into_iter().take(NOTES.saturating_sub(self.notes.len())));
    }

    fn resolve(&self, id: UnitId, lab: &[WorkerSpec]) -> (Demand, Vec<String>) {
        let (unit, task) = (&self.plan[id], TaskId { unit: id, part: Part::Whole });
        let (settings, mut remarks) = (&unit.settings, Vec::new());
        let submitter_of = unit.runs_at_submitter().then_some(self.id);
        let wants = unit.is_model().then(|| self.wants_of(task));
        let mut demand = Demand { needs: settings.needs.clone(), submitter_of, wants, ..Demand::default() };
        match &settings.machine {
            Some(machine) if lab.iter().any(|spec| spec.name == machine) => demand.pin = Some(machine.into()),
            Some(machine) => remarks.push(format!("the lab has no machine {machine:?}, so that pin is ignored")),
            None => {}
        }
        match &settings.model {
            Some(model) if unit.is_model() && has_model(lab, model) => demand.model = Some(model.into()),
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

    pub fn needs(&self, unit: UnitId) -> &Needs {
        &self.classes[self.units[unit.index()].class as usize].demand.needs
    }

    /// Whether a worker could be given the unit's work. A model unit's runner is left out of that.
    pub fn could_run_on(&self, unit: UnitId, spec: &WorkerSpec) -> bool {
        let demand = &self.classes[self.units[unit.index()].class as usize].demand;
        matches!(demand.check(spec), Ok(()) | Err(Mismatch::NoRunner(_)))
    }

    /// Why this run cannot be taken on `lab`, if it cannot.
    pub fn refusals(&self, lab: &[WorkerSpec]) -> Vec<String> {
        let (mut misfits, mut refusals) = (HashMap::default(), Remarks::default());
        for ((id, unit), progress) in self.plan.ids().zip(&self.plan.units).zip(&self.units) {
            let (demand, settings) = (&self.classes[progress.class as usize].demand, &unit.settings);
            let unknown = settings.machine.as_ref().filter(|_| demand.pin.is_none());
            let unknown = unknown.or(settings.model.as_ref().filter(|_| demand.model.is_none()));
            if refusals.is_full() {
                break;
            } else if let Some(name) = unknown.filter(|_| settings.irreversible) {
                refusals.add(&format!("is irreversible and pinned to {name:?}, which the lab does not have"), unit);
            } else if let Some(misfit) =
                misfits.entry((progress.class, settings.states_cpu)).or_insert_with(|| self.misfit(id, demand, lab))
            {
                refusals.add(misfit, unit);
            } else if let Some(misfit) = self.judge_misfit(id, lab) {
                refusals.add(&misfit, unit);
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

    fn misfit(&self, unit: UnitId, demand: &Demand, lab: &[WorkerSpec]) -> Option<String> {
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

    pub(super) fn model_misfit(&self, task: TaskId, open: &Demand, lab: &[WorkerSpec]) -> Option<String> {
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
}

fn has_model(lab: &[WorkerSpec], name: &str) -> bool {
    lab.iter().flat_map(|spec| &spec.runners).any(|runner| runner.is_named(name))
}
