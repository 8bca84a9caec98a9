//! What must be true of a run between any two events.

use super::{Counts, Run, TaskState, Wait};
use crate::TaskId;

impl Run {
    /// Panics, naming the rule, if the run breaks one.
    pub(crate) fn assert_invariants(&self) {
        self.assert_order();
        self.assert_counts();
        self.assert_batches();
        self.assert_queues();
    }

    fn assert_order(&self) {
        for task in self.tasks.iter() {
            let unit = &self.plan[task.id.unit];
            let has_started = matches!(task.state, TaskState::Running(_) | TaskState::Completed | TaskState::Failed);
            if has_started || task.state.is_open() {
                assert!(self.has_its_inputs(task.id.unit), "{} waits for its dependencies", unit.id);
            }
            // A stream that has brought nothing fails its join, which never starts.
            if has_started && (task.id.part, task.state) != (crate::Part::Join, TaskState::Failed) {
                assert_eq!(self.gate(task.id.unit), None, "{} waits for the invalidators", unit.id);
            }
            if matches!(task.state, TaskState::Running(_)) && task.id.part.runs_command() {
                assert!(!self.awaits_approval(task.id.unit), "{} was approved", unit.id);
            }
        }
    }

    fn assert_counts(&self) {
        let mut counts = Counts::default();
        let mut waves = vec![Counts::default(); self.waves().len()];
        for unit in self.plan.ids() {
            counts[self.unit_state(unit)] += 1;
            waves[self.plan[unit].wave as usize][self.unit_state(unit)] += 1;
        }
        assert_eq!((counts, &waves[..]), (self.counts(), self.waves()), "the counts add up");
        let open = self.tasks.iter().filter(|task| task.state.is_open()).count();
        assert_eq!(self.tasks.open(), open, "the open tasks add up");
    }

    fn assert_batches(&self) {
        for (unit, items) in self.all_items() {
            let completed = self.completed_batches(unit).map(|task| task.id.part.items());
            let mut opened: Vec<_> =
                self.incomplete_batches(unit).map(|task| task.id.part.items()).chain(completed).collect();
            opened.sort_unstable_by_key(|items| items.start);
            let end = opened.iter().try_fold(0, |next, items| (items.start == next).then_some(items.end));
            let end = end.expect("the batches hold each item once");
            assert!(end == items.total || self.items.unopened_batch_of(unit, end).is_some(), "no item is left out");
        }
    }

    fn assert_queues(&self) {
        let queued = self.queues.waiting().flat_map(|(_, queue, _)| queue.tasks());
        let mut queued: Vec<TaskId> = queued.map(|entry| entry.task.0).collect();
        let waiting = self.tasks.iter().filter(|task| task.state == TaskState::Ready(Wait::Room));
        let mut waiting: Vec<TaskId> = waiting.map(|task| task.id).collect();
        queued.sort_unstable();
        waiting.sort_unstable();
        assert_eq!(queued, waiting, "the queues hold the tasks that wait for room");
    }
}
