//! What a task asks of a worker, once the lab has settled what its unit left open.

use std::fmt;

use fanwave_plan::{GpuNeed, Name, Needs, Resources, Unfit, Wants, cores, environment, gb};
use serde::{Deserialize, Serialize};

use super::{Load, Shortage, Usage, WorkerSpec};
use crate::RunId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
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

    /// Each amount is rounded down to a power of two, so a worker with no room for that has none for this.
    pub fn rounded_down(&self) -> Self {
        let round = |amount: u64| amount.checked_ilog2().map_or(0, |bits| 1 << bits);
        let resources = self.needs.resources.zip(Resources::default(), |amount, _| round(amount));
        let gpu = match self.needs.gpu {
            GpuNeed::None => GpuNeed::None,
            GpuNeed::Whole { count, vram_bytes } => GpuNeed::Whole { count, vram_bytes: round(vram_bytes) },
            GpuNeed::Share { vram_bytes } => GpuNeed::Share { vram_bytes: round(vram_bytes) },
        };
        Self { needs: Needs { resources, gpu, ..self.needs.clone() }, ..self.clone() }
    }

    /// Whether each amount is at least that of `other`.
    pub fn is_at_least(&self, other: &Self) -> bool {
        other.needs.resources.fits_in(self.needs.resources)
            && other.needs.gpu.vram_bytes() <= self.needs.gpu.vram_bytes()
    }

    /// How far `spec` falls short, as a sum of missing fractions.
    pub fn distance(&self, spec: &WorkerSpec) -> f64 {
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
            Self::Lacks(capability) => match environment::what_to_install(capability) {
                Some(tool) => write!(f, "cannot build its environment; install {tool} there"),
                None => write!(f, "lacks the capability {capability}"),
            },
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
