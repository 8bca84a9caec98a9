//! What a task asks of a worker, once the lab has settled what its unit left open.

use std::fmt;
use std::sync::Arc;

use fanwave_plan::{GpuNeed, Name, Needs, Resources, Unit, UnitId, cores, gb};
use foldhash::HashMap;

use super::{Class, Run};
use crate::lab::Usage;
use crate::{Load, RunId, Shortage, WorkerSpec};

/// How many units a note or a refusal names before it counts the rest.
const NAMED: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Demand {
    pub needs: Needs,
    pub pin: Option<Name>,
    /// Only the submitter of this run may take it.
    pub submitter_of: Option<RunId>,
}

/// Why a worker could never take a task.
#[derive(Clone, Debug, PartialEq)]
pub enum Mismatch {
    NotTheSubmitter,
    OnlyASubmitter,
    PinnedElsewhere,
    Lacks(String),
    TooSmall(Shortage),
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
        if let Some(lacking) = self.needs.capabilities.iter().find(|needed| !spec.capabilities.contains(needed)) {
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
        let vram = match self.needs.gpu {
            GpuNeed::None => 0,
            GpuNeed::Whole { vram_bytes, .. } | GpuNeed::Share { vram_bytes } => vram_bytes,
        };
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
            Self::TooSmall(Shortage::Cpu) => write!(f, "has {} cpu", cores(spec.total.millicores)),
            Self::TooSmall(Shortage::Ram) => write!(f, "has {} GB RAM", gb(spec.total.ram_bytes)),
            Self::TooSmall(Shortage::Disk) => write!(f, "has {} GB disk", gb(spec.total.disk_bytes)),
            Self::TooSmall(Shortage::Gpu) => match spec.gpus.iter().map(|gpu| gpu.vram_bytes).max() {
                Some(vram_bytes) => write!(f, "has {}", GpuNeed::Whole { count: spec.gpus.len() as u32, vram_bytes }),
                None => f.write_str("has no GPU"),
            },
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
        self.0.len() >= 20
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
    /// Puts each unit in the class of its demand.
    pub(super) fn classify(&mut self, lab: &[WorkerSpec]) {
        let plan = self.plan.clone();
        let (mut by_demand, mut by_settings, mut notes) = (HashMap::default(), HashMap::default(), Remarks::default());
        for id in plan.ids() {
            let unit = &plan[id];
            let (class, remarks) =
                by_settings.entry((Arc::as_ptr(&unit.settings), unit.paths.is_empty())).or_insert_with(|| {
                    let (demand, remarks) = self.resolve(unit, lab);
                    let class = *by_demand.entry(demand).or_insert_with_key(|demand: &Demand| {
                        self.classes.push(Class::new(demand.clone()));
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
        self.notes = notes.into_lines();
    }

    fn resolve(&self, unit: &Unit, lab: &[WorkerSpec]) -> (Demand, Vec<String>) {
        let (settings, mut remarks) = (&unit.settings, Vec::new());
        let submitter_of = unit.runs_at_submitter().then_some(self.id);
        let mut demand = Demand { needs: settings.needs.clone(), pin: None, submitter_of };
        match &settings.machine {
            Some(machine) if lab.iter().any(|spec| spec.name == machine) => demand.pin = Some(machine.into()),
            Some(machine) => remarks.push(format!("the lab has no machine {machine:?}, so that pin is ignored")),
            None => {}
        }
        if let Some(model) = &settings.model {
            remarks.push(format!("the lab has no model {model:?}, so that pin is ignored"));
        }
        let most = lab.iter().map(|spec| spec.total.millicores).max().filter(|_| self.options.cap_cpu);
        if let Some(most) = most.filter(|&most| most < demand.needs.resources.millicores) {
            remarks.push(format!("cpu is capped at this machine's {}", cores(most)));
            demand.needs.resources.millicores = most;
        }
        if settings.prefers_gpu {
            demand.needs.gpu = GpuNeed::ONE;
            if !lab.iter().any(|spec| demand.check(spec).is_ok()) {
                demand.needs.gpu = GpuNeed::None;
                remarks.push("runs on CPU, as the lab has no GPU that fits".to_owned());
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

    /// Why this run cannot be taken on `lab`, if it cannot.
    pub fn refusals(&self, lab: &[WorkerSpec]) -> Vec<String> {
        let misfits: Vec<_> = self.classes.iter().map(|class| self.misfit(&class.demand, lab)).collect();
        let mut refusals = Remarks::default();
        for (unit, progress) in self.plan.units.iter().zip(&self.units) {
            let (class, settings) = (progress.class as usize, &unit.settings);
            let unknown = settings
                .machine
                .as_ref()
                .filter(|_| self.classes[class].demand.pin.is_none())
                .or(settings.model.as_ref());
            if refusals.is_full() {
                break;
            } else if let Some(name) = unknown.filter(|_| settings.irreversible) {
                refusals.add(&format!("is irreversible and pinned to {name:?}, which the lab does not have"), unit);
            } else if let Some(misfit) = &misfits[class] {
                refusals.add(misfit, unit);
            }
        }
        refusals.into_lines()
    }

    fn misfit(&self, demand: &Demand, lab: &[WorkerSpec]) -> Option<String> {
        if self.options.wait_for_workers || lab.iter().any(|spec| demand.check(spec).is_ok()) {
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
}
