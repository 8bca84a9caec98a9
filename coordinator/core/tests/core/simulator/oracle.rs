//! What really happened, kept apart from the core's own books, and the promises checked against it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use fanwave_core::*;
use fanwave_plan::Plan;

type Results = BTreeMap<(RunId, TaskId), u64>;

#[derive(Default)]
pub struct Oracle {
    /// The results that the coordinator has accepted, and those of them that are on its disk.
    accepted: Results,
    stored: Results,
    /// The results that each attempt was given.
    inputs: HashMap<AttemptId, Results>,
    once_only: HashSet<AttemptId>,
    begun_once: HashSet<(RunId, TaskId)>,
    ran: HashSet<AttemptId>,
    pub inherited: usize,
}

fn result_in(entry: &Entry) -> Option<(TaskId, u64, Option<AttemptId>)> {
    match &entry.record {
        Record::Ended { task, placement, ending: Ending::Completed(result) } => {
            Some((*task, result.fingerprint, Some(placement.attempt)))
        }
        Record::Reused { task, result, .. } => Some((*task, result.fingerprint, None)),
        _ => None,
    }
}

impl Oracle {
    pub fn results(&self) -> usize {
        self.stored.len()
    }

    pub fn decided(&mut self, effect: &Effect, plan_of: impl Fn(RunId) -> Arc<Plan>) {
        match effect {
            Effect::Record(run, entry) => {
                self.accepted.extend(result_in(entry).map(|(task, result, _)| ((*run, task), result)))
            }
            Effect::Start(Start { attempt, run, task, .. }) => {
                let unit = &plan_of(*run).units[task.unit.index()];
                let feeds = |other: &TaskId| match other.part {
                    Part::Whole | Part::Join => unit.deps.contains(&other.unit),
                    Part::Judge | Part::Finish => false,
                    Part::List => other.unit == task.unit,
                    Part::Batch { .. } => other.unit == task.unit && task.part == Part::Join,
                };
                let given = self.accepted.iter().filter(|((of, other), _)| of == run && feeds(other));
                self.inputs.insert(*attempt, given.map(|(key, result)| (*key, *result)).collect());
                self.once_only.extend((unit.settings.irreversible && task.part.runs_command()).then_some(*attempt));
            }
            _ => {}
        }
    }

    pub fn crashed(&mut self) {
        self.accepted = self.stored.clone();
    }

    pub fn began(&mut self, start: &Start) {
        let is_again = self.once_only.contains(&start.attempt) && !self.begun_once.insert((start.run, start.task));
        assert!(!is_again, "no irreversible unit starts twice");
    }

    pub fn ran(&mut self, start: &Start) {
        self.ran.insert(start.attempt);
    }

    pub fn stored(&mut self, run: RunId, entry: &Entry, boot: u32) {
        let Some((task, result, attempt)) = result_in(entry) else { return };
        assert!(self.stored.insert((run, task), result).is_none(), "a task has one result");
        let Some(attempt) = attempt else { return };
        assert!(self.ran.contains(&attempt) && result == attempt.0, "a result is that of the attempt that is credited");
        let stands = |(input, result): (_, &u64)| self.stored.get(input) == Some(result);
        assert!(self.inputs[&attempt].iter().all(stands), "no result is built on a discarded input");
        self.inherited += usize::from(attempt.boot() < boot);
    }
}
