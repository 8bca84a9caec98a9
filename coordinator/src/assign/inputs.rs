//! What a ready task is given.

use fanwave_core::{Part, TaskId};
use fanwave_plan::{Origin, UnitId, names};

use super::Assigner;
use crate::input::{Input, InputFile};
use crate::product::Results;

impl Assigner<'_> {
    /// Reuse keys are made from them in this order, so the order stays.
    pub fn inputs(self, task: TaskId) -> impl Iterator<Item = Input> {
        self.batch_inputs(task).chain(self.other_inputs(task)).chain(self.own_inputs(task))
    }

    /// The same, for a reader on another thread. A join's batches are unpacked only as they are read.
    pub fn detached_inputs(self, task: TaskId) -> impl Iterator<Item = Input> + Send + use<> {
        self.batch_inputs(task).chain(self.other_inputs(task).chain(self.own_inputs(task)).collect::<Vec<_>>())
    }

    fn batch_inputs(self, task: TaskId) -> impl Iterator<Item = Input> + Send + use<> {
        let batches = (task.part == Part::Join).then(|| self.data.products().completed_batches(task.unit));
        let arrived = (task.part == Part::Join).then(|| self.data.all_arrived(self.run, task.unit));
        batches
            .into_iter()
            .flat_map(Input::of_batches)
            .chain(arrived.into_iter().flatten().map(|part| Input::Arrived(Box::new(part))))
    }

    /// A streamed batch's items, and the checkpoint that a task goes on from.
    fn own_inputs(self, task: TaskId) -> impl Iterator<Item = Input> {
        let arrived =
            self.data.arrived(self.run, task.unit, task.part.items()).map(|part| Input::Arrived(Box::new(part)));
        arrived.chain(self.run.checkpoint_of(task).map(|checkpoint| Input::Checkpoint(checkpoint.archive)))
    }

    pub(super) fn other_inputs(self, task: TaskId) -> impl Iterator<Item = Input> {
        let unit = &self.run.plan()[task.unit];
        let only_collects = task.part == Part::Join || (task.part == Part::Finish && unit.settings.check.is_none());
        let staged = (!only_collects).then(|| self.staged(task.unit));
        let failed = task.part.runs_command().then(|| self.failed_items(task.unit));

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
            .chain(to_check)
            .chain(items.map(Input::Items))
            .chain(self.worktree_inputs(task))
            .chain(self.uses_environment(task).then(|| self.environment_inputs(task.unit)).into_iter().flatten())
    }

    fn outputs_to_check(self, id: UnitId) -> impl Iterator<Item = Input> {
        let unit = &self.run.plan()[id];
        unit.output_names().iter().enumerate().filter_map(move |(index, name)| {
            Some(Input::to_check(unit.output_path(name).into(), self.data.output(self.run, id, index)?))
        })
    }

    pub(super) fn worktree_inputs(self, task: TaskId) -> Vec<Input> {
        let plan = self.run.plan();
        let Some(objects) = self.tree(task).and(self.data.sent().sources.objects) else { return Vec::new() };
        let mut inputs = vec![Input::Repository(Box::new(objects))];
        for (writer, bundle) in self.changes_for(task) {
            inputs.push(Input::Changes { writer: plan[writer].id.clone(), bundle });
        }
        for writer in self.checked_writers(task.unit) {
            let items = self.item_list(writer).map(Input::Items);
            let had = self.staged(writer).chain(self.failed_items(writer)).chain(self.outputs_to_check(writer));
            for input in had.chain(items).chain(self.environment_inputs(writer)) {
                inputs.push(Input::ForCheck { writer: plan[writer].id.clone(), input: Box::new(input) });
            }
        }
        inputs
    }

    /// The results of a unit's list task.
    pub(super) fn listed(&self, unit: UnitId) -> Option<&Results> {
        self.data.results(TaskId::new(unit, Part::List))
    }

    fn staged(self, unit: UnitId) -> impl Iterator<Item = Input> {
        self.files(unit, false).map(Input::Staged)
    }

    /// Those that the unit's environment is built from, or the others.
    pub(super) fn files(self, unit: UnitId, of_environment: bool) -> impl Iterator<Item = Box<InputFile>> {
        let plan = self.run.plan();
        let wanted = plan.inputs(unit).enumerate();
        let wanted = wanted.filter(move |(position, _)| plan[unit].builds_with_input(*position) == of_environment);
        wanted.filter_map(move |(position, fanwave_plan::Input { name, origin })| {
            let is_declared = plan[unit].declares_input(position);
            let file = match origin {
                Origin::Source => InputFile {
                    artifact: self.source(unit, &plan[unit].source_key(&name))?,
                    name: names::staged_source(&name).into(),
                    within: String::new(),
                    is_declared,
                },
                Origin::Output { unit: maker, .. } if plan.streams_from(unit, maker) => return None,
                Origin::Output { unit: maker, slot } => InputFile {
                    artifact: self.data.output(self.run, maker, slot as usize)?,
                    name: names::staged(&name).into(),
                    within: names::inside(&name, &plan[maker].output_names()[slot as usize]).unwrap_or_default().into(),
                    is_declared,
                },
            };
            Some(Box::new(file))
        })
    }

    pub(super) fn failed_items(self, unit: UnitId) -> impl Iterator<Item = Input> {
        let plan = self.run.plan();
        let with_items = plan[unit].deps.iter().filter(move |&&dep| plan[dep].split && !plan.streams_from(unit, dep));
        // An item that fails early in a chain of streams is missing at its end too.
        let upstream = |&dep: &UnitId| std::iter::successors(Some(dep), |&unit| Some(plan.stream_of(unit)?.source));
        let mut seen = foldhash::HashSet::default();
        let each_once = with_items.flat_map(upstream).filter(move |&dep| seen.insert(dep));
        each_once.filter_map(move |dep| self.data.last_results(self.run, dep)?.failed_items()).map(Input::FailedItems)
    }
}
