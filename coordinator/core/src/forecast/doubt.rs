//! Why a live run may end later than its forecast.

use fanwave_plan::{Micros, Name, UnitId};

use crate::{Part, Run, RunId, TaskId};

/// A task that is late by less than this, or by less than this share of the time in question, changes nothing.
const NOTICED: Micros = Micros::from_millis(200);
const NOTICED_SHARE: f64 = 0.1;

#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    /// It has run for this much longer than expected. It may be another run's.
    Overdue(RunId, TaskId, Micros),
    /// Nothing says how long it takes. It may be another run's.
    Untimed(RunId, TaskId),
    /// Its items have yet to be listed. It may be another run's.
    Uncounted(RunId, UnitId),
    /// This worker has a task, and does not answer.
    Unreachable(Name),
    /// No worker takes it, as the lab stands.
    Unplaced(UnitId),
    Approval(UnitId),
    Question(UnitId),
    Held,
    /// The coordinator has restarted, and not every worker has reported.
    Recovering,
    /// There is too much work to play through.
    TooLarge,
}

impl Doubt {
    /// About a task that has yet to end.
    pub(super) fn of_task(run: &Run, task: TaskId) -> Option<Self> {
        let is_streamed = run.plan().stream_of(task.unit).is_some();
        let awaits_files = is_streamed && run.items(task.unit).is_none_or(|items| items.total == 0);
        if (task.part == Part::List || awaits_files) && run.plan()[task.unit].settings.item_count.is_none() {
            return Some(Self::Uncounted(run.id(), task.unit));
        }
        (!run.estimate(task).known).then_some(Self::Untimed(run.id(), task))
    }

    /// Keeps the weightier of the two in `known`, or the earlier of equals.
    pub(super) fn add_to(self, known: &mut Option<Self>) {
        if known.as_ref().is_none_or(|known| known.weight() < self.weight()) {
            *known = Some(self);
        }
    }

    /// Whether it casts doubt on something that is expected this long from now.
    pub(super) fn matters_within(&self, time: Micros) -> bool {
        self.weight() > NOTICED.max(time.times(NOTICED_SHARE))
    }

    fn weight(&self) -> Micros {
        if let Self::Overdue(_, _, by) = self { *by } else { Micros::NEVER }
    }
}
