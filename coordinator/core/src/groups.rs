//! Starting the ready members of a group together, on one worker and in one process.

use fanwave_plan::{GpuNeed, Needs, Resources, RunnerKind, Shape, UnitId};

use crate::lab::Candidates;
use crate::place::{Ask, Choice, Gap, Placer};
use crate::run::{Demand, Slot};
use crate::{Booking, Core, Lab, Run, WorkerId};

/// One agent keeps track of no more delegates than this.
const MOST_SUBAGENTS: usize = 16;
/// A failure of the process costs no more prompts than this, and a long list still spreads over the lab.
const MOST_PROMPTS: usize = 256;

/// How a group's tasks reach their runner.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Grouping {
    /// A request for each, all from one worker.
    Requests,
    /// One process of a local program, which needs what one task does.
    OneProgram,
    /// One agent, whose delegates each need what their task does.
    Delegates,
}

impl Grouping {
    pub fn of(shape: Shape, runner: RunnerKind) -> Option<Self> {
        match (shape, runner) {
            (Shape::BulkPrompt, RunnerKind::Endpoint) => Some(Self::Requests),
            (Shape::BulkPrompt, RunnerKind::Program) => Some(Self::OneProgram),
            (Shape::Subagents, RunnerKind::Agent) => Some(Self::Delegates),
            _ => None,
        }
    }
}

/// A group's tasks with the same constraints: those in one class, of the step whose first unit this is.
pub(crate) type GroupKey = (usize, UnitId);

pub(crate) fn summed(needs: &Needs, tasks: usize) -> Needs {
    let gpu = match needs.gpu {
        GpuNeed::None => GpuNeed::None,
        GpuNeed::Whole { count, vram_bytes } => {
            GpuNeed::Whole { count: count.saturating_mul(tasks as u32), vram_bytes }
        }
        GpuNeed::Share { vram_bytes } => GpuNeed::Share { vram_bytes: vram_bytes.saturating_mul(tasks as u64) },
    };
    let resources = needs.resources.zip(Resources::default(), |each, _| each.saturating_mul(tasks as u64));
    Needs { resources, gpu, ..needs.clone() }
}

impl Run {
    /// Chooses a worker for the task in `slot`, and says which others go with it.
    pub(crate) fn choose_for_group(
        &self,
        placer: &Placer<'_>,
        candidates: &mut Candidates,
        ask: Ask<'_>,
        (key, grouping): (GroupKey, Grouping),
        slot: Slot,
    ) -> Result<(Choice, Vec<Slot>), Gap> {
        let others =
            |most: usize| self.queued_in(key).filter(|&other| other != slot).take(most - 1).collect::<Vec<_>>();
        match grouping {
            Grouping::Requests => {
                let only = self.home_of(key).filter(|&home| is_usable(placer.lab, home, ask.demand));
                Ok((placer.choose(candidates, &Ask { only, ..ask })?, Vec::new()))
            }
            Grouping::OneProgram => Ok((placer.choose(candidates, &ask)?, others(MOST_PROMPTS))),
            Grouping::Delegates => {
                let (mut others, alone) = (others(MOST_SUBAGENTS), placer.choose(candidates, &ask)?);
                while !others.is_empty() {
                    let demand = Demand { needs: summed(&ask.demand.needs, others.len() + 1), ..ask.demand.clone() };
                    let together = Ask { demand: &demand, holders: ask.holders.clone(), ..ask };
                    if let Ok(choice) = placer.choose(&mut candidates.clone(), &together)
                        && !placer.lab[choice.worker].spec().has_slice_for(ask.demand.needs.gpu)
                    {
                        let booking = placer.lab[choice.worker].booking_for(&ask.demand.needs).expect("several fit");
                        return Ok((Choice { booking, ..choice }, others));
                    }
                    others.pop();
                }
                Ok((alone, others))
            }
        }
    }
}

fn is_usable(lab: &Lab, home: WorkerId, demand: &Demand) -> bool {
    let worker = &lab[home];
    worker.is_sound()
        && demand.check(worker.spec()).is_ok()
        && worker.fit_when_idle(&demand.needs).is_ok()
        && worker.load.open_for.is_none()
}

impl Core {
    /// Starts a task that shares the process of the one that has just started on `worker`.
    pub(crate) fn start_along(&mut self, run: usize, slot: Slot, (key, grouping): (GroupKey, Grouping), with: &Choice) {
        let needs = Needs { runner: None, ..self.live[run].classes[key.0].demand.needs.clone() };
        let own = (grouping == Grouping::Delegates).then(|| self.lab[with.worker].booking_for(&needs)).flatten();
        let booking = Booking { runner: with.booking.runner.clone(), rides_along: true, ..own.unwrap_or_default() };
        self.start(run, slot, Choice { booking, ..*with }, 0);
    }
}
