//! A procedure that is carried out in a folder: that of an assignment, or in a merge that of a writer's check.

use super::assignment::{Assignment, Procedure, Work};
use super::brief::Brief;

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub assignment: &'a Assignment,
    /// Whose procedure it is.
    pub unit: &'a str,
    pub procedure: &'a Procedure,
    pub action: Action<'a>,
    /// It may answer with a sub-plan.
    pub may_decompose: bool,
}

/// What happens between `setup` and `check`.
#[derive(Clone, Copy)]
pub enum Action<'a> {
    Command(&'a [String]),
    /// The task is handed to the warm process that runs this command.
    WarmTask(&'a [String]),
    /// That process is started.
    WarmStart(&'a [String]),
    Model(&'a Brief),
    Judge(&'a Brief),
    /// The outputs are among the inputs. This command, unless it is empty, joins the standard outputs.
    Finish(&'a [String]),
    /// Nothing, as only the `check` is wanted.
    CheckOnly,
}

impl<'a> Job<'a> {
    /// `None` for a list and a join, which have no procedure.
    pub fn of(assignment: &'a Assignment) -> Option<Self> {
        let (procedure, action, may_decompose) = match &assignment.work {
            Work::Command { procedure, run, .. } if assignment.booking.process.is_some() => {
                (procedure, Action::WarmTask(run), false)
            }
            Work::Command { procedure, run, may_decompose } => (procedure, Action::Command(run), *may_decompose),
            Work::Model { procedure, brief, may_decompose } => (procedure, Action::Model(brief), *may_decompose),
            Work::Judge { procedure, brief } => (procedure, Action::Judge(brief), false),
            Work::Finish { procedure, join_stdout } => (procedure, Action::Finish(join_stdout), false),
            Work::Merge { procedure, brief } => {
                (procedure, brief.as_ref().map_or(Action::CheckOnly, Action::Model), false)
            }
            Work::List { .. } | Work::Join(_) => return None,
        };
        Some(Self { assignment, unit: &assignment.unit, procedure, action, may_decompose })
    }

    /// The check of `unit`, run as part of another assignment.
    pub fn check_only(assignment: &'a Assignment, unit: &'a str, procedure: &'a Procedure) -> Self {
        Self { assignment, unit, procedure, action: Action::CheckOnly, may_decompose: false }
    }

    /// 1 for a task's first attempt, and for a check that a merge runs.
    pub fn attempt_number(self) -> u32 {
        if matches!(self.action, Action::CheckOnly) { 1 } else { self.assignment.number }
    }

    /// Empty if it has none.
    pub fn command(self) -> &'a [String] {
        match self.action {
            Action::Command(words) | Action::Finish(words) | Action::WarmStart(words) => words,
            Action::WarmTask(_) | Action::Model(_) | Action::Judge(_) | Action::CheckOnly => &[],
        }
    }

    pub fn brief(self) -> Option<&'a Brief> {
        match self.action {
            Action::Model(brief) | Action::Judge(brief) => Some(brief),
            Action::WarmTask(_) | Action::WarmStart(_) | Action::Command(_) | Action::Finish(_) | Action::CheckOnly => {
                None
            }
        }
    }

    /// For a warm task, the job that starts its process.
    pub fn warm_start(self) -> Option<Self> {
        if let Action::WarmTask(run) = self.action {
            Some(Self { action: Action::WarmStart(run), ..self })
        } else {
            None
        }
    }

    pub fn is_warm_task(self) -> bool {
        matches!(self.action, Action::WarmTask(_))
    }

    /// A warm task starts none of its own, unless it has a `check`.
    pub fn starts_no_process(self) -> bool {
        self.is_warm_task() && self.procedure.check.is_empty()
    }

    pub fn is_warm_start(self) -> bool {
        matches!(self.action, Action::WarmStart(_))
    }

    /// Whether it is a merge's own job, and not one of its checks.
    pub fn is_merge(self) -> bool {
        matches!(self.assignment.work, Work::Merge { .. }) && self.procedure.worktree.is_some()
    }

    /// Whether conflicts between the writers before it are left for its agent.
    pub fn resolves_conflicts(self) -> bool {
        self.brief().is_some() && (self.is_merge() || (self.procedure.is_writer() && !self.is_judge()))
    }

    /// The units whose work it passes or sends back.
    pub fn reviews(self) -> &'a [String] {
        self.brief().map_or(&[], |brief| &brief.reviews)
    }

    /// Whether what it leaves undone is saved, as a model's and a writer's is.
    pub fn leaves_a_draft(self) -> bool {
        match self.action {
            Action::Model(_) => true,
            Action::Command(_) => self.procedure.is_writer() && self.procedure.checkpoint.is_none(),
            _ => false,
        }
    }

    pub fn is_judge(self) -> bool {
        matches!(self.action, Action::Judge(_))
    }

    pub fn is_finish(self) -> bool {
        matches!(self.action, Action::Finish(_))
    }
}
