//! Starting the ready members of a group together, on one worker and in one process.

use fanwave_plan::{GpuNeed, Needs, Resources};

use super::Core;
use crate::lab::{Candidates, Demand};
use crate::place::{Ask, Choice, Gap, Placer};
use crate::run::{GroupKey, Grouping};
use crate::{Booking, Lab, Run, TaskId, WorkerId};

/// One agent keeps track of no more delegates than this.
const MOST_SUBAGENTS: usize = 16;
/// A failure of the process costs no more prompts than this, and a long list still spreads over the lab.
const MOST_PROMPTS: usize = 256;

pub(super) fn summed(needs: &Needs, tasks: usize) -> Needs {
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

/// Chooses a worker for the task, and says which others go with it.
pub(super) fn choose_for_group(
    run: &Run,
    placer: &Placer<'_>,
    candidates: &mut Candidates,
    ask: Ask<'_>,
    (key, grouping): (GroupKey, Grouping),
    task: TaskId,
) -> Result<(Choice, Vec<TaskId>), Gap> {
    let others =
        |most: usize| run.groups().queued_in(key).filter(|&other| other != task).take(most - 1).collect::<Vec<_>>();
    match grouping {
        Grouping::Requests => {
            let only = run.groups().home_of(key).filter(|&home| is_usable(placer.lab, home, ask.demand));
            Ok((placer.choose(candidates, &Ask { only, ..ask })?, Vec::new()))
        }
        Grouping::OneProgram => Ok((placer.choose(candidates, &ask)?, others(MOST_PROMPTS))),
        Grouping::Delegates => {
            let (mut others, alone) = (others(MOST_SUBAGENTS), placer.choose(candidates, &ask)?);
            while !others.is_empty() {
                let demand = Demand { needs: summed(&ask.demand.needs, others.len() + 1), ..ask.demand.clone() };
                let together =
                    Ask { demand: &demand, holders: ask.holders.clone(), bytes_held: ask.bytes_held.clone(), ..ask };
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

fn is_usable(lab: &Lab, home: WorkerId, demand: &Demand) -> bool {
    let worker = &lab[home];
    worker.is_sound()
        && demand.check(worker.spec()).is_ok()
        && worker.fit_when_idle(&demand.needs).is_ok()
        && worker.load.open_for.is_none()
}

impl Core {
    /// Starts a task that shares the process of the one that has just started on `worker`.
    pub(super) fn start_along(&mut self, run: usize, task: TaskId, grouping: Grouping, with: &Choice) {
        let needs = Needs { runner: None, ..self.live[run].needs_of_task(task).clone() };
        let own = (grouping == Grouping::Delegates).then(|| self.lab[with.worker].booking_for(&needs)).flatten();
        let booking = Booking { runner: with.booking.runner.clone(), rides_along: true, ..own.unwrap_or_default() };
        self.start(run, task, Choice { booking, ..*with }, 0);
    }
}
