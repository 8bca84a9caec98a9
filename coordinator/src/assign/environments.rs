//! What a worker is told of a unit's environment, and which builds of it a result may be reused from.

use std::collections::BTreeSet;

use fanwave_core::{Lab, Part, TaskId};
use fanwave_plan::UnitId;
use fanwave_plan::environment::Method;
use fanwave_proto::v1;

use super::Assigner;
use crate::input::Input;

impl Assigner<'_> {
    /// Whether the task runs any of its unit's commands.
    pub(super) fn uses_environment(self, task: TaskId) -> bool {
        let has_check = self.run.plan()[task.unit].settings.check.is_some();
        task.part.runs_command() || (task.part == Part::Finish && has_check)
    }

    pub(super) fn is_confined(self, unit: UnitId) -> bool {
        self.run.options().confined || self.run.plan().is_confined(unit)
    }

    pub(super) fn environment_inputs(self, unit: UnitId) -> impl Iterator<Item = Input> {
        self.files(unit, true).map(Input::ForEnvironment)
    }

    /// Stands for the unit's environment and the content of its files. `None` until all of those are there.
    /// It is part of reuse keys, so it is a hash of JSON.
    pub fn recipe(self, unit: UnitId) -> Option<u64> {
        let environment = self.run.plan()[unit].environment()?;
        let files: Vec<_> = self.files(unit, true).map(|file| (file.artifact.content(), file.within)).collect();
        if files.len() < environment.files().len() {
            return None;
        }
        let json = serde_json::to_vec(&(environment, files)).expect("a vector grows as needed");
        Some(fanwave_blobs::short_hash(&json))
    }

    pub(super) fn environment(self, unit: UnitId) -> Option<v1::Environment> {
        let method =
            serde_json::to_string(self.run.plan()[unit].environment()?.method()).expect("it was read from JSON");
        Some(v1::Environment { recipe: self.recipe(unit).unwrap_or_default(), method })
    }

    /// The unit's environment, if that can change on a worker without the worker's knowing.
    pub fn image_by_tag(self, unit: UnitId) -> Option<v1::Environment> {
        let method = self.run.plan()[unit].environment()?.method();
        self.environment(unit).filter(|_| matches!(method, Method::Image(_)) && !method.is_pinned())
    }

    /// Whether a unit of its sub-plan, at any depth, has an environment that its own key does not settle.
    pub(super) fn has_unpinned_children(self, parent: UnitId) -> bool {
        let is_unpinned =
            |unit: UnitId| self.run.plan()[unit].environment().is_some_and(|own| !own.method().is_pinned());
        self.run.children(parent).any(|child| is_unpinned(child) || self.has_unpinned_children(child))
    }

    /// What the workers that could run the task have built for it. `None` if any build is as good as another.
    pub(super) fn possible_builds(self, task: TaskId, lab: &Lab) -> Option<BTreeSet<u64>> {
        let environment = self.run.plan()[task.unit].environment()?;
        // What has been done in place or for good is not done again for want of a build.
        if environment.method().is_pinned() || !task.part.runs_command() || self.run.plan()[task.unit].starts_once() {
            return None;
        }
        let recipe = self.recipe(task.unit);
        let able = lab.iter().map(|(_, worker)| worker);
        let able = able.filter(|worker| worker.is_connected() && self.run.could_run_on(task.unit, worker.spec()));
        Some(able.filter_map(|worker| worker.load().environments.get(&recipe?).copied()).collect())
    }
}
