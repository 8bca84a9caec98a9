//! Asking the workers which image a tag stands for now. No result of a unit with that image is looked for
//! until they have said, as the tag may have moved since the result was made.

use std::collections::{BTreeMap, BTreeSet};

use fanwave_core::{RunId, TaskId, WorkerId};
use fanwave_plan::Micros;
use fanwave_proto::v1;

use super::{Engine, Order};

/// A worker that has not answered by then is taken to have what it last said.
const PATIENCE: Micros = Micros::from_secs(30);

struct Survey {
    id: u64,
    awaited: BTreeSet<WorkerId>,
    ends: Micros,
}

#[derive(Default)]
pub(super) struct Surveys {
    /// By the run and the recipe.
    all: BTreeMap<(RunId, u64), Survey>,
    last_id: u64,
}

impl Surveys {
    pub fn note_answer(&mut self, worker: WorkerId, id: u64) {
        self.all.values_mut().filter(|survey| survey.id == id).for_each(|survey| _ = survey.awaited.remove(&worker));
    }

    pub fn forget_worker(&mut self, worker: WorkerId) {
        self.all.values_mut().for_each(|survey| _ = survey.awaited.remove(&worker));
    }

    pub fn forget_run(&mut self, run: RunId) {
        self.all.retain(|(of, _), _| *of != run);
    }
}

impl Engine {
    /// Whether the task's lookup must wait. Begins the survey if it is the first to need it.
    pub(super) fn awaits_survey(&mut self, run: RunId, task: TaskId) -> bool {
        let Some(image) = self.assigner(run).and_then(|assigner| assigner.image_by_tag(task.unit)) else {
            return false;
        };
        let key = (run, image.recipe);
        if !self.surveys.all.contains_key(&key) {
            let workers = self.core.lab().iter().filter(|(_, worker)| worker.is_connected());
            let awaited: BTreeSet<WorkerId> = workers.map(|(id, _)| id).collect();
            self.surveys.last_id += 1;
            let id = self.surveys.last_id;
            for &worker in &awaited {
                self.send(worker, Order::Survey(v1::Survey { id, environment: Some(image.clone()) }));
            }
            self.surveys.all.insert(key, Survey { id, awaited, ends: self.now + PATIENCE });
        }
        let survey = &self.surveys.all[&key];
        !survey.awaited.is_empty() && self.now < survey.ends
    }
}
