//! What a ready task is given.

use std::ops::Range;
use std::sync::Arc;

use fanwave_blobs::{Artifact, Digest};
use fanwave_core::{Part, TaskId, TaskState};
use fanwave_plan::{Name, Origin, UnitId, names};
use fanwave_proto::v1::input::Kind;
use fanwave_proto::{digest, v1};
use prost::Message;

use super::Assigner;
use crate::product::Results;

/// A page of inputs ends once it is this large.
const PAGE_BYTES: usize = 256 << 10;

pub enum Input {
    /// A file or folder that the task reads.
    Staged(Box<InputFile>),
    /// For a judge, or a task that finishes a sub-plan: an output to be checked.
    ToCheck(Box<InputFile>),
    Items(Digest),
    /// Of a dependency.
    FailedItems(Digest),
    /// For a join.
    Batch {
        items: Range<u32>,
        results: Arc<Results>,
    },
    /// A folder with the repository's objects.
    Repository(Box<Artifact>),
    Changes {
        writer: Name,
        bundle: Digest,
    },
    /// For a merge: an input of one writer's check.
    ForCheck {
        writer: Name,
        input: Box<Input>,
    },
}

pub struct InputFile {
    /// Where it goes in the task's folder.
    pub name: String,
    pub artifact: Artifact,
    /// The part of a folder that is meant. Empty for all of it.
    pub within: String,
    pub is_declared: bool,
}

impl Input {
    pub(super) fn to_check(name: String, artifact: Artifact) -> Self {
        Self::ToCheck(Box::new(InputFile { name, artifact, within: String::new(), is_declared: false }))
    }

    /// Everything that it names.
    pub fn artifacts(&self) -> Vec<Artifact> {
        match self {
            Self::Staged(file) | Self::ToCheck(file) => vec![file.artifact],
            Self::Items(blob) | Self::FailedItems(blob) | Self::Changes { bundle: blob, .. } => {
                vec![Artifact::bytes(*blob)]
            }
            Self::Batch { results, .. } => results.artifacts().collect(),
            Self::Repository(objects) => vec![**objects],
            Self::ForCheck { input, .. } => input.artifacts(),
        }
    }

    pub(super) fn into_message(self) -> v1::Input {
        let kind = match self {
            Self::Staged(file) => Kind::Staged(file.into_message()),
            Self::ToCheck(file) => Kind::ToCheck(file.into_message()),
            Self::Items(list) => Kind::Items(digest::encode(list)),
            Self::FailedItems(list) => Kind::FailedItems(digest::encode(list)),
            Self::Batch { items, results } => Kind::Batch(v1::Batch {
                first: items.start,
                count: items.len() as u32,
                outputs: results.outputs().iter().map(|&output| output.into()).collect(),
                stdout: results.stdout().map(digest::encode).unwrap_or_default(),
            }),
            Self::Repository(objects) => Kind::Repository((*objects).into()),
            Self::Changes { writer, bundle } => {
                Kind::Changes(v1::Changes { writer: writer.into(), bundle: digest::encode(bundle) })
            }
            Self::ForCheck { writer, input } => {
                return v1::Input { for_writer: Some(writer.into()), ..input.into_message() };
            }
        };
        v1::Input { kind: Some(kind), for_writer: None }
    }
}

impl InputFile {
    fn into_message(self) -> v1::InputFile {
        let Self { name, artifact, within, is_declared } = self;
        v1::InputFile { name, artifact: Some(artifact.into()), within, declared: is_declared }
    }
}

/// The inputs in pages that each fit in a message, even where a batch has thousands of outputs.
pub fn pages(inputs: impl IntoIterator<Item = Input>) -> impl Iterator<Item = Vec<v1::Input>> {
    let mut inputs = inputs.into_iter().map(Input::into_message);
    std::iter::from_fn(move || {
        let mut page = Vec::new();
        let mut bytes = 0;
        while bytes < PAGE_BYTES
            && let Some(input) = inputs.next()
        {
            bytes += input.encoded_len();
            page.push(input);
        }
        (!page.is_empty()).then_some(page)
    })
}

impl Assigner<'_> {
    /// Reuse keys are made from them in this order, so the order stays.
    pub fn inputs(self, task: TaskId) -> impl Iterator<Item = Input> {
        let unit = &self.run.plan[task.unit];
        let only_collects = task.part == Part::Join || (task.part == Part::Finish && unit.settings.check.is_none());
        let staged = (!only_collects).then(|| self.staged(task.unit));
        let failed = task.part.runs_command().then(|| self.failed_items(task.unit));
        let batches = (task.part == Part::Join).then(|| self.completed_batches(task.unit));
        let to_check = match task.part {
            Part::Judge => self.outputs_to_check(task.unit).collect(),
            Part::Finish => self.made_by_children(task.unit),
            _ => Vec::new(),
        };
        let items = match task.part {
            Part::Batch { .. } | Part::Join => self.listed(task.unit).and_then(Results::items),
            Part::List => self.item_list(task.unit),
            Part::Whole if unit.lists_items() => self.item_list(task.unit),
            Part::Whole | Part::Judge | Part::Finish => None,
        };
        staged
            .into_iter()
            .flatten()
            .chain(failed.into_iter().flatten())
            .chain(batches.into_iter().flatten())
            .chain(to_check)
            .chain(items.map(Input::Items))
            .chain(self.worktree_inputs(task))
    }

    fn outputs_to_check(self, id: UnitId) -> impl Iterator<Item = Input> {
        let unit = &self.run.plan[id];
        unit.output_names().iter().enumerate().filter_map(move |(index, name)| {
            Some(Input::to_check(unit.output_path(name).into(), self.data.output(self.run, id, index)?))
        })
    }

    pub(super) fn worktree_inputs(self, task: TaskId) -> Vec<Input> {
        let plan = &self.run.plan;
        let Some(objects) = self.tree(task).and(self.data.sources.objects) else { return Vec::new() };
        let mut inputs = vec![Input::Repository(Box::new(objects))];
        for (writer, bundle) in self.changes_for(task) {
            inputs.push(Input::Changes { writer: plan[writer].id.clone(), bundle });
        }
        for writer in self.checked_writers(task.unit) {
            let items = self.item_list(writer).map(Input::Items);
            let had = self.staged(writer).chain(self.failed_items(writer)).chain(self.outputs_to_check(writer));
            for input in had.chain(items) {
                inputs.push(Input::ForCheck { writer: plan[writer].id.clone(), input: Box::new(input) });
            }
        }
        inputs
    }

    /// The results of a unit's list task.
    pub(super) fn listed(&self, unit: UnitId) -> Option<&Results> {
        self.data.results(self.run, TaskId { unit, part: Part::List }).map(Arc::as_ref)
    }

    fn staged(self, unit: UnitId) -> impl Iterator<Item = Input> {
        let plan = &self.run.plan;
        plan.inputs(unit).enumerate().filter_map(move |(position, fanwave_plan::Input { name, origin })| {
            let is_declared = plan[unit].declares_input(position);
            let file = match origin {
                Origin::Source => InputFile {
                    artifact: self.source(unit, &plan[unit].source_key(&name))?,
                    name: names::staged_source(&name).into(),
                    within: String::new(),
                    is_declared,
                },
                Origin::Output { unit: maker, slot } => InputFile {
                    artifact: self.data.output(self.run, maker, slot as usize)?,
                    name: names::staged(&name).into(),
                    within: names::inside(&name, &plan[maker].output_names()[slot as usize]).unwrap_or_default().into(),
                    is_declared,
                },
            };
            Some(Input::Staged(Box::new(file)))
        })
    }

    pub(super) fn failed_items(self, unit: UnitId) -> impl Iterator<Item = Input> {
        let plan = &self.run.plan;
        let with_items = plan[unit].deps.iter().filter(|&&dep| plan[dep].split);
        with_items.filter_map(move |&dep| self.data.last_results(self.run, dep)?.failed_items()).map(Input::FailedItems)
    }

    fn completed_batches(self, unit: UnitId) -> impl Iterator<Item = Input> {
        let completed = self.run.batches(unit).filter(|batch| batch.state == TaskState::Completed);
        completed.filter_map(move |batch| {
            Some(Input::Batch { items: batch.id.part.items(), results: self.data.results(self.run, batch.id)?.clone() })
        })
    }
}
