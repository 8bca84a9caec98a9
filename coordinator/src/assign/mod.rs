//! Spelling out a task for a worker: its work, and what stays with the submitter.

mod brief;
mod environments;
mod in_place;
mod inputs;
mod keys;
mod sub_plans;

use fanwave_blobs::{Artifact, Digest};
use fanwave_core::{Part, Run, Start, TaskId};
use fanwave_plan::{Checkout, Command, Items, Name, Tree, Unit, UnitId, names};
use fanwave_proto::v1::assignment::Work;

use fanwave_proto::{INLINE_BYTES, v1};

use crate::convert;
use crate::input::Input;
use crate::product::Private;
use crate::run_data::RunData;

/// A task whose inputs name more artifacts than this has them listed by a call of their own.
const ARTIFACTS_LISTED: usize = 256;

#[derive(Clone, Copy)]
pub struct Assigner<'a> {
    run: &'a Run,
    data: &'a RunData,
    /// On the user's own machine nothing needs to be kept from the coordinator.
    embedded: bool,
}

/// An assignment that lacks only the contents of its small inputs, which are read as it is sent.
pub struct Assigned {
    pub assignment: v1::Assignment,
    pub inline: Vec<Digest>,
}

fn words(command: Option<&Command>) -> Vec<String> {
    command.into_iter().flat_map(Command::argv).map(Into::into).collect()
}

fn output_paths(unit: &Unit) -> Vec<String> {
    unit.outputs.iter().map(|output| unit.output_path(output).into()).collect()
}

fn item_source(unit: &Unit, part: Part) -> Option<v1::ItemSource> {
    // A batch has its items among its inputs, and needs only to know which files they stand for.
    let finds_items = !matches!(part, Part::Batch { .. });
    let items =
        unit.settings.items.as_ref().filter(|items| !items.is_listed() && (finds_items || items.count().is_none()))?;
    let named_fields = if finds_items { unit.named_fields() } else { Vec::new() };
    Some(v1::ItemSource { items: serde_json::to_string(items).expect("it was read from JSON"), named_fields })
}

fn tells_repeats_apart(unit: &Unit) -> bool {
    unit.settings.reuses_by_value && unit.settings.items.as_ref().is_some_and(Items::may_repeat)
}

impl<'a> Assigner<'a> {
    pub fn new(run: &'a Run, data: &'a RunData, embedded: bool) -> Self {
        Self { run, data, embedded }
    }

    pub fn assignment(self, start: &Start) -> Assigned {
        let assignment = self.without_inputs(start);
        let mut inputs = Vec::new();
        let mut artifacts = Vec::new();
        for input in self.inputs(start.task) {
            artifacts.extend(input.artifacts());
            if artifacts.len() > ARTIFACTS_LISTED {
                return Assigned { assignment: v1::Assignment { more_inputs: true, ..assignment }, inline: Vec::new() };
            }
            inputs.push(input);
        }
        let mut budget = INLINE_BYTES;
        let mut inline = Vec::new();
        for digest in artifacts.into_iter().flat_map(Artifact::own_blobs) {
            if digest.size > 0 && digest.is_small() && digest.size <= budget {
                budget -= digest.size;
                inline.push(digest);
            }
        }
        let inputs = inputs.into_iter().map(Input::into_message).collect();
        Assigned { assignment: v1::Assignment { inputs, ..assignment }, inline }
    }

    pub fn without_inputs(self, start: &Start) -> v1::Assignment {
        let task = start.task;
        let unit = &self.run.plan()[task.unit];
        let head = v1::Attempt { starts_once: task.part.runs_command() && unit.starts_once(), ..convert::head(start) };
        let private = self.private(task).map(|private| v1::Private {
            outputs: private
                .outputs
                .iter()
                .map(|&index| unit.output_path(&unit.outputs[index as usize]).into())
                .collect(),
            stdout: private.stdout,
            changes: private.changes,
            items: private.items,
            failed_items: private.failed_items,
        });
        v1::Assignment {
            attempt: Some(head),
            unit: unit.id.to_string(),
            number: start.number,
            may_keep: start.may_keep,
            private,
            work: Some(self.work(start)),
            ..Default::default()
        }
    }

    fn work(self, start: &Start) -> Work {
        let Start { task, group_size, .. } = *start;
        let unit = &self.run.plan()[task.unit];
        // A review sends back one session's work, so neither side of one is split up.

        let may_decompose = task.part == Part::Whole && !unit.lists_items() && !self.run.plan().has_review(task.unit);
        match task.part {
            Part::List => Work::List(v1::ListWork {
                source: item_source(unit, task.part),
                tells_repeats_apart: tells_repeats_apart(unit),
            }),
            Part::Join => Work::Join(v1::JoinWork {
                outputs: output_paths(unit),
                item_limit: self.run.options().limit,
                stream: self.run.plan().stream_of(task.unit).and_then(|_| item_source(unit, task.part)),
            }),
            Part::Judge => {
                Work::Judge(Box::new(v1::JudgeWork { brief: Some(self.brief(task)), worktree: self.worktree(task) }))
            }
            Part::Finish => Work::Finish(self.finish_work(task.unit, self.procedure(task))),
            Part::Whole | Part::Batch { .. } if unit.is_merge() => {
                let brief = start.booking.runner.is_some().then(|| self.brief(task));
                Work::Merge(Box::new(v1::MergeWork { procedure: Some(self.procedure(task)), brief }))
            }
            Part::Whole | Part::Batch { .. } if unit.is_model() => Work::Model(Box::new(v1::ModelWork {
                procedure: Some(self.procedure(task)),
                brief: Some(self.brief(task)),
                may_decompose,
                group_size,
            })),
            Part::Whole | Part::Batch { .. } => Work::Command(v1::CommandWork {
                procedure: Some(self.procedure(task)),
                run: words(unit.run.as_ref()),
                may_decompose,
            }),
        }
    }

    fn procedure(self, task: TaskId) -> v1::Procedure {
        let unit = &self.run.plan()[task.unit];
        let settings = &unit.settings;
        let schema_of = |output: &Name| {
            let (_, schema) = settings.schemas.iter().find(|(name, _)| names::same(name, output))?;
            Some((unit.output_path(output).into(), schema.to_string()))
        };
        v1::Procedure {
            setup: words(settings.setup.as_ref()),
            check: words(settings.check.as_ref()),
            cleanup: words(settings.cleanup.as_ref()),
            env: settings.env.clone().into_iter().collect(),
            timeout_micros: settings.timeout.map(|timeout| timeout.0),
            outputs: output_paths(unit),
            schemas: unit.output_names().iter().filter_map(schema_of).collect(),
            keeps_stdout: unit.keeps_stdout(),
            own_name: unit.graft.as_ref().map(|graft| graft.name.to_string()),
            item_source: item_source(unit, task.part),
            batched: settings.batch > 1,
            has_rows: settings.items.as_ref().is_some_and(Items::has_rows),
            hides_index: settings.reuses_by_value && unit.split,
            checkpoint: settings.checkpoint.as_ref().filter(|_| task.part.runs_command()).map(ToString::to_string),
            item_limit: self.run.options().limit,
            items_in_turn: if task.part == Part::Whole && unit.lists_items() { settings.batch } else { 0 },
            environment: self.environment(task.unit).filter(|_| self.uses_environment(task)),
            confined: self.is_confined(task.unit) || (task.part == Part::Finish && unit.is_model()),
            in_place: unit.paths.iter().map(ToString::to_string).collect(),
            worktree: self.worktree(task),
        }
    }

    /// Present if the task starts in a worktree.
    pub(super) fn tree(self, task: TaskId) -> Option<(&'a Tree, &'a Checkout)> {
        if matches!(task.part, Part::List | Part::Join) {
            return None;
        }
        self.run.plan()[task.unit].tree.as_deref().zip(self.data.sent().checkout.as_ref())
    }

    fn worktree(self, task: TaskId) -> Option<v1::Worktree> {
        let (tree, checkout) = self.tree(task)?;
        let mut worktree =
            v1::Worktree { base: checkout.base.clone(), head: checkout.head.clone(), ..Default::default() };
        let rules = &self.run.plan().tree_rules;
        let has_commands = match task.part {
            Part::Judge => false,
            Part::Finish => self.run.plan()[task.unit].settings.check.is_some(),
            _ => true,
        };
        worktree.setup = words(rules.setup().filter(|_| has_commands));
        let regenerated =
            |(path, command): (&Name, _)| v1::Regenerated { path: path.to_string(), command: words(Some(command)) };
        worktree.regenerated = rules.regenerated().iter().map(regenerated).collect();
        if let Tree::Writes(paths) = tree
            && task.part != Part::Judge
        {
            worktree.is_writer = true;
            worktree.paths = paths.iter().map(ToString::to_string).collect();
        }
        Some(worktree)
    }

    /// The writers whose checks a merge runs again.
    pub(super) fn checked_writers(self, merge: UnitId) -> impl Iterator<Item = UnitId> {
        let plan = self.run.plan();
        plan.merged_by(merge).filter(move |&writer| plan[writer].settings.check.is_some())
    }

    /// For a merge's attempt. A check runs in the merged tree, and has its writer's outputs among its inputs.
    pub fn checks(self, merge: UnitId) -> Vec<v1::Check> {
        let check_of = |writer: UnitId| {
            let own = self.procedure(TaskId { unit: writer, part: Part::Whole });
            let is_resolved = self.run.needs_model(TaskId::new(merge, Part::Whole));
            let confined = own.confined || self.is_confined(merge) || is_resolved;
            let procedure = v1::Procedure { outputs: Vec::new(), worktree: None, checkpoint: None, confined, ..own };
            v1::Check { writer: self.run.plan()[writer].id.to_string(), procedure: Some(procedure) }
        };
        self.checked_writers(merge).map(check_of).collect()
    }

    pub fn is_private(self, unit: UnitId) -> bool {
        self.run.plan()[unit].settings.local_only && !self.embedded
    }

    /// Which of the task's results stay with the submitter. `None` unless its unit is private.
    pub(super) fn private(self, task: TaskId) -> Option<Private> {
        if !self.is_private(task.unit) {
            return None;
        }
        let plan = self.run.plan();
        let unit = &plan[task.unit];
        let declared = unit.outputs.len() as u32;
        // The plan numbers a unit's standard output after its declared outputs.
        let of_outputs = || Private {
            outputs: (0..declared).filter(|&index| plan.stays_with_submitter(task.unit, index)).collect(),
            stdout: unit.keeps_stdout() && plan.stays_with_submitter(task.unit, declared),
            ..Private::default()
        };
        Some(match task.part {
            Part::List => Private { items: true, ..Private::default() },
            Part::Judge => Private::default(),
            Part::Join => {
                let failed_items = plan.readers(task.unit).iter().all(|&reader| self.is_private(reader));
                Private { failed_items, ..of_outputs() }
            }
            Part::Whole | Part::Batch { .. } | Part::Finish => {
                let changes = unit.yields_changes() && plan.changes_stay_with_submitter(task.unit);
                Private { changes, ..of_outputs() }
            }
        })
    }
}
