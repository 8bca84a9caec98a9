//! Spelling out a task for a worker: its commands, and the digests of its inputs.

use fanwave_blobs::Artifact;
use fanwave_core::{Part, Run, Start, TaskId, TaskState};
use fanwave_plan::{Command, Items, Origin, UnitId, names};
use fanwave_proto::v1::assignment::Items as Listing;
use fanwave_proto::v1::input::Role;
use fanwave_proto::{INLINE_BYTES, digest, v1};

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

fn input(role: Role, artifact: Artifact) -> v1::Input {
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
        for digest in inputs.iter().filter_map(|input| digest::decode(&input.artifact.as_ref()?.digest).ok()) {
            if digest.size > 0 && digest.is_small() && digest.size <= budget {
                budget -= digest.size;
                assignment.inline.extend(self.blobs.small(digest));
            }
        }
        v1::Assignment { inputs, ..assignment }
    }

    pub fn without_inputs(self, start: &Start) -> v1::Assignment {
        let (task, unit) = (start.task, &self.run.plan[start.task.unit]);
        let settings = &unit.settings;
        let commands = [&settings.setup, &unit.run, &settings.check, &settings.cleanup];
        let [setup, run, check, cleanup] =
            commands.map(|command| command.iter().flat_map(Command::argv).map(Into::into).collect());
        let listing = settings.items.as_ref().filter(|_| task.part == Part::List).and_then(|items| match items {
            Items::List(_) => None,
            Items::Range { range: (first, last) } => Some(Listing::Range(v1::Range { first: *first, last: *last })),
            Items::Glob { glob } => Some(Listing::Glob(glob.clone())),
            Items::Lines { lines } => Some(Listing::Lines(lines.clone())),
        });
        v1::Assignment {
            attempt: Some(v1::Attempt {
                starts_once: task.part.runs_command() && unit.starts_once(),
                ..convert::head(start)
            }),
            unit: unit.id.to_string(),
            number: start.number,
            setup,
            run,
            check,
            cleanup,
            takes_items: commands.map(|command| matches!(command, Some(Command::Argv(_)))).into(),
            env: settings.env.clone().into_iter().collect(),
            timeout_micros: settings.timeout.map(|timeout| timeout.0),
            private_inputs: start.private_inputs,
            outputs: unit.outputs.iter().map(ToString::to_string).collect(),
            stdout: self.stdout(task.unit).into(),
            keep_log: self.is_private(task.unit),
            keep_results: self.kept_results(task),
            items: listing,
            batched: settings.batch > 1,
            ..Default::default()
        }
    }

    pub(super) fn stdout(self, id: UnitId) -> v1::Stdout {
        let unit = &self.run.plan[id];
        match unit.keeps_stdout() {
            false => v1::Stdout::Logged,
            true if unit.settings.items.is_none() && self.run.plan.readers(id).is_empty() => v1::Stdout::Capped,
            true if !unit.outputs.is_empty() => v1::Stdout::Capped,
            true => v1::Stdout::Whole,
        }
    }

    pub fn is_private(self, unit: UnitId) -> bool {
        self.run.plan[unit].settings.local_only && !self.embedded
    }

    /// How many results the task yields when it completes.
    pub fn result_count(self, task: TaskId) -> usize {
        let unit = &self.run.plan[task.unit];
        match task.part {
            Part::List => 2,
            Part::Whole | Part::Batch { .. } => unit.outputs.len() + usize::from(unit.keeps_stdout()),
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
            _ => plan.stays_with_submitter(task.unit, slot),
        };
        (0..self.result_count(task) as u32).filter(|_| self.is_private(task.unit)).filter(stays).collect()
    }

    /// Everything that a ready task is given.
    pub fn inputs(self, task: TaskId) -> impl Iterator<Item = v1::Input> {
        let list = match task.part {
            Part::Whole => None,
            Part::List => self.data.row.item_lists.get(&task.unit).copied().map(Artifact::File),
            Part::Batch { .. } | Part::Join => self.listed(task.unit, 0),
        };
        let staged = (task.part != Part::Join).then(|| self.staged(task.unit));
        let failed = task.part.runs_command().then(|| self.failed_items(task.unit));
        let batches = (task.part == Part::Join).then(|| self.batch_results(task.unit));
        let list = list.map(|list| input(Role::Items, list));
        staged
            .into_iter()
            .flatten()
            .chain(failed.into_iter().flatten())
            .chain(batches.into_iter().flatten())
            .chain(list)
    }

    /// One of the results of a unit's list task.
    pub(super) fn listed(self, unit: UnitId, slot: usize) -> Option<Artifact> {
        self.data.product(self.run, TaskId { unit, part: Part::List })?.results.get(slot).copied()
    }

    fn staged(self, unit: UnitId) -> impl Iterator<Item = v1::Input> {
        let plan = &self.run.plan;
        plan.inputs(unit).filter_map(move |fanwave_plan::Input { name, origin }| {
            let (artifact, name, within) = match origin {
                Origin::Source => (*self.data.sources.get(&name)?, name.to_string(), ""),
                Origin::Output { unit, slot } => {
                    let within = names::inside(&name, &plan[unit].output_names()[slot as usize]);
                    (self.data.result(unit, slot as usize)?, names::staged(&name).into(), within.unwrap_or_default())
                }
            };
            Some(v1::Input { name, within: within.into(), ..input(Role::Staged, artifact) })
        })
    }

    pub(super) fn failed_items(self, unit: UnitId) -> impl Iterator<Item = v1::Input> {
        let plan = &self.run.plan;
        let lenient = plan[unit].deps.iter().filter(|&&dep| plan[dep].settings.items.is_some());
        lenient
            .filter_map(move |&dep| Some(input(Role::FailedItems, self.data.result(dep, plan[dep].outputs.len() + 1)?)))
    }

    fn batch_results(self, unit: UnitId) -> impl Iterator<Item = v1::Input> {
        let completed = self.run.batches(unit).filter(|batch| batch.state == TaskState::Completed);
        completed.flat_map(move |batch| {
            let (items, product) = (batch.id.part.items(), self.data.product(self.run, batch.id));
            product.into_iter().flat_map(|product| &product.results).zip(0..).map(move |(&result, slot)| v1::Input {
                slot,
                first: items.start,
                count: items.len() as u32,
                ..input(Role::BatchResult, result)
            })
        })
    }
}
