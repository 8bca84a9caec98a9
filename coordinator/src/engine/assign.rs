//! Spelling out a task for a worker: its commands, and the digests of its inputs.

use fanwave_blobs::Artifact;
use fanwave_core::{Part, Run, Start, TaskId, TaskState};
use fanwave_plan::{Checkout, Command, Items, Name, Origin, Tree, UnitId, names};
use fanwave_proto::v1::assignment::Items as Listing;
use fanwave_proto::v1::input::Role;
use fanwave_proto::{INLINE_BYTES, v1};

use super::RunData;
use crate::convert;
use crate::store::Blobs;

/// A task with more inputs than this has them listed by a call of their own.
const INPUTS_LISTED: usize = 256;

#[derive(Clone, Copy)]
pub struct Assigner<'a> {
    pub run: &'a Run,
    pub data: &'a RunData,
    pub(super) blobs: &'a Blobs,
    /// On the user's own machine nothing needs to be kept from the coordinator.
    pub(super) embedded: bool,
}

pub(super) fn input(role: Role, artifact: Artifact) -> v1::Input {
    v1::Input { role: role.into(), artifact: Some(artifact.into()), ..Default::default() }
}

impl Assigner<'_> {
    pub fn assignment(self, start: &Start) -> v1::Assignment {
        let mut assignment = self.without_inputs(start);
        let inputs: Vec<v1::Input> = self.inputs(start.task).take(INPUTS_LISTED + 1).collect();
        if inputs.len() > INPUTS_LISTED {
            return v1::Assignment { more_inputs: true, ..assignment };
        }
        let mut budget = INLINE_BYTES;
        for digest in inputs.iter().filter_map(|input| input.content().ok()).flat_map(Artifact::own_blobs) {
            if digest.size > 0 && digest.is_small() && digest.size <= budget {
                budget -= digest.size;
                assignment.inline.extend(self.blobs.small(digest));
            }
        }
        v1::Assignment { inputs, ..assignment }
    }

    pub fn without_inputs(self, start: &Start) -> v1::Assignment {
        let (task, unit) = (start.task, &self.run.plan[start.task.unit]);
        let head = v1::Attempt { starts_once: task.part.runs_command() && unit.starts_once(), ..convert::head(start) };
        let any = v1::Assignment {
            attempt: Some(head),
            unit: unit.id.to_string(),
            number: start.number,
            keep_log: self.is_private(task.unit),
            keep_results: self.kept_results(task),
            brief: self.brief(task).map(Box::new),
            worktree: self.worktree(task).map(Box::new),
            group_size: start.group_size,
            may_decompose: task.part == Part::Whole && !unit.lists_items() && !unit.is_merge(),
            own_name: unit.graft.as_ref().map(|graft| graft.name.to_string()).unwrap_or_default(),
            ..Default::default()
        };
        match task.part {
            Part::Judge => any,
            Part::Finish => self.to_finish(task.unit, self.with_work(task, any)),
            _ => self.with_work(task, any),
        }
    }

    fn with_work(self, task: TaskId, any: v1::Assignment) -> v1::Assignment {
        let unit = &self.run.plan[task.unit];
        let (settings, commands) = (&unit.settings, unit.commands());
        let [setup, run, check, cleanup] =
            commands.map(|command| command.into_iter().flat_map(Command::argv).map(Into::into).collect());
        let listing = settings.items.as_ref().and_then(|items| match items {
            Items::List(_) => None,
            Items::Range { range: (first, last) } => Some(Listing::Range(v1::Range { first: *first, last: *last })),
            Items::Glob { glob, .. } => Some(Listing::Glob(glob.clone())),
            Items::Lines { lines } => Some(Listing::Lines(lines.clone())),
        });
        let schema_of = |output: &Name| {
            let (_, schema) = settings.schemas.iter().find(|(name, _)| names::same(name, output))?;
            Some((unit.output_path(output).into(), schema.to_string()))
        };
        v1::Assignment {
            setup,
            run,
            check,
            cleanup,
            env: settings.env.clone().into_iter().collect(),
            timeout_micros: settings.timeout.map(|timeout| timeout.0),
            outputs: unit.outputs.iter().map(|output| unit.output_path(output).into()).collect(),
            schemas: unit.output_names().iter().filter_map(schema_of).collect(),
            keeps_stdout: unit.keeps_stdout(),
            items: listing,
            items_in_turn: if task.part == Part::Whole && unit.lists_items() { settings.batch } else { 0 },
            batched: settings.batch > 1,
            ..any
        }
    }

    fn finds_items(self, task: TaskId) -> bool {
        task.part == Part::List || (task.part == Part::Whole && self.run.plan[task.unit].lists_items())
    }

    fn worktree(self, task: TaskId) -> Option<v1::Worktree> {
        let tree =
            self.run.plan[task.unit].tree.as_deref().filter(|_| !matches!(task.part, Part::List | Part::Join))?;
        let Checkout { head, base, .. } = self.data.checkout.as_ref()?;
        let to_read = v1::Worktree { base: base.clone(), head: head.clone(), ..Default::default() };
        Some(match tree {
            Tree::Writes(paths) if task.part != Part::Judge => {
                v1::Worktree { paths: paths.iter().map(ToString::to_string).collect(), yields_changes: true, ..to_read }
            }
            Tree::Merges => v1::Worktree { yields_changes: true, is_merge: true, ..to_read },
            Tree::Reads | Tree::Writes(_) => to_read,
        })
    }

    /// The writers whose checks a merge runs again.
    fn checked_writers(self, merge: UnitId) -> impl Iterator<Item = UnitId> {
        let plan = &self.run.plan;
        plan[merge]
            .deps
            .iter()
            .copied()
            .filter(move |&writer| plan[merge].is_merge() && plan[writer].settings.check.is_some())
    }

    /// For a merge's attempt. A writer's outputs are among the inputs of its check.
    pub fn checks(self, merge: UnitId, head: &v1::Attempt) -> Vec<v1::Assignment> {
        let of = |unit: UnitId| {
            let any = v1::Assignment {
                attempt: Some(head.clone()),
                unit: self.run.plan[unit].id.to_string(),
                number: 1,
                ..Default::default()
            };
            v1::Assignment { outputs: Vec::new(), ..self.with_work(TaskId { unit, part: Part::Whole }, any) }
        };
        self.checked_writers(merge).map(of).collect()
    }

    pub fn is_private(self, unit: UnitId) -> bool {
        self.run.plan[unit].settings.local_only && !self.embedded
    }

    /// How many results the task yields when it completes.
    pub fn result_count(self, task: TaskId) -> usize {
        let unit = &self.run.plan[task.unit];
        match task.part {
            Part::List => 2,
            Part::Whole | Part::Batch { .. } | Part::Finish => {
                unit.outputs.len() + usize::from(unit.keeps_stdout()) + usize::from(unit.yields_changes())
            }
            Part::Judge => 0,
            Part::Join => unit.outputs.len() + 2,
        }
    }

    /// The positions of the results that stay with the submitter.
    pub(super) fn kept_results(self, task: TaskId) -> Vec<u32> {
        let plan = &self.run.plan;
        let stays = |&slot: &u32| match task.part {
            Part::List => true,
            Part::Join if slot as usize == plan[task.unit].outputs.len() + 1 => {
                plan.readers(task.unit).iter().all(|&reader| self.is_private(reader))
            }
            Part::Whole | Part::Finish
                if plan[task.unit].yields_changes() && slot as usize + 1 == self.result_count(task) =>
            {
                plan.changes_stay_with_submitter(task.unit)
            }
            _ => plan.stays_with_submitter(task.unit, slot),
        };
        (0..self.result_count(task) as u32).filter(|_| self.is_private(task.unit)).filter(stays).collect()
    }

    /// Everything that a ready task is given.
    pub fn inputs(self, task: TaskId) -> impl Iterator<Item = v1::Input> {
        let list = match task.part {
            Part::Batch { .. } | Part::Join => self.listed(task.unit, 0),
            _ => self.finds_items(task).then(|| self.item_list(task.unit)).flatten(),
        };
        let only_collects =
            task.part == Part::Join || (task.part == Part::Finish && self.run.plan[task.unit].settings.check.is_none());
        let staged = (!only_collects).then(|| self.staged(task.unit));
        let of_children = if task.part == Part::Finish { self.made_by_children(task.unit) } else { Vec::new() };
        let failed = task.part.runs_command().then(|| self.failed_items(task.unit));
        let batches = (task.part == Part::Join).then(|| self.batch_results(task.unit));
        let judged = (task.part == Part::Judge).then(|| self.outputs_of(task.unit));
        let list = list.map(|list| input(Role::Items, list));
        let (staged, failed) = (staged.into_iter().flatten(), failed.into_iter().flatten());
        staged
            .chain(failed)
            .chain(batches.into_iter().flatten())
            .chain(judged.into_iter().flatten())
            .chain(of_children)
            .chain(list)
            .chain(self.of_worktree(task))
    }

    fn outputs_of(self, unit: UnitId) -> impl Iterator<Item = v1::Input> {
        self.run.plan[unit].output_names().iter().enumerate().filter_map(move |(slot, name)| {
            Some(v1::Input {
                name: self.run.plan[unit].output_path(name).into(),
                ..input(Role::Judged, self.data.result(self.run, unit, slot)?)
            })
        })
    }

    pub(super) fn of_worktree(self, task: TaskId) -> Vec<v1::Input> {
        let (plan, unit) = (&self.run.plan, task.unit);
        let Some(&objects) = self.worktree(task).and_then(|_| self.data.sources.get(Checkout::OBJECTS_KEY)) else {
            return Vec::new();
        };
        let changes = self
            .changes_for(task)
            .into_iter()
            .map(|(writer, bundle)| v1::Input { name: plan[writer].id.to_string(), ..input(Role::Changes, bundle) });
        let for_checks = self.checked_writers(unit).flat_map(|writer| {
            let list = self.item_list(writer).map(|list| input(Role::Items, list));
            let had = self.staged(writer).chain(self.failed_items(writer)).chain(self.outputs_of(writer)).chain(list);
            had.map(move |input| v1::Input { for_unit: plan[writer].id.to_string(), ..input })
        });
        [input(Role::Repository, objects)].into_iter().chain(changes).chain(for_checks).collect()
    }

    /// One of the results of a unit's list task.
    pub(super) fn listed(self, unit: UnitId, slot: usize) -> Option<Artifact> {
        self.data.product(self.run, TaskId { unit, part: Part::List })?.results.get(slot).copied()
    }

    fn staged(self, unit: UnitId) -> impl Iterator<Item = v1::Input> {
        let plan = &self.run.plan;
        plan.inputs(unit).enumerate().filter_map(move |(position, fanwave_plan::Input { name, origin })| {
            let (artifact, name, within) = match origin {
                Origin::Source => {
                    (self.source(unit, &plan[unit].source_key(&name))?, names::staged_source(&name).into(), "")
                }
                Origin::Output { unit, slot } => {
                    let within = names::inside(&name, &plan[unit].output_names()[slot as usize]);
                    (
                        self.data.result(self.run, unit, slot as usize)?,
                        names::staged(&name).into(),
                        within.unwrap_or_default(),
                    )
                }
            };
            let declared = plan[unit].declares_input(position);
            Some(v1::Input { name, within: within.into(), declared, ..input(Role::Staged, artifact) })
        })
    }

    pub(super) fn failed_items(self, unit: UnitId) -> impl Iterator<Item = v1::Input> {
        let plan = &self.run.plan;
        let lenient = plan[unit].deps.iter().filter(|&&dep| plan[dep].split);
        lenient.filter_map(move |&dep| {
            Some(input(Role::FailedItems, self.data.result(self.run, dep, plan[dep].outputs.len() + 1)?))
        })
    }

    fn batch_results(self, unit: UnitId) -> impl Iterator<Item = v1::Input> {
        let completed = self.run.batches(unit).filter(|batch| batch.state == TaskState::Completed);
        completed.flat_map(move |batch| {
            let (items, product) = (batch.id.part.items(), self.data.product(self.run, batch.id));
            product.into_iter().flat_map(|product| product.results.iter()).zip(0..).map(move |(&result, slot)| {
                v1::Input { slot, first: items.start, count: items.len() as u32, ..input(Role::BatchResult, result) }
            })
        })
    }
}
