//! A run on its way to the engine: new, or rebuilt from a snapshot and the lines after it.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use fanwave_blobs::Source;
use fanwave_core::{Entry, Estimates, Part, Run, RunState, WorkerSpec, look_ahead};
use fanwave_plan::{CriticalPath, check_sub_plan};

use super::large_sources::large_sources;
use super::{Recorded, RunData, Sent};
use crate::assign::Assigner;
use crate::product::LegacySubPlan;
use crate::reuse::Earlier;
use crate::stored::{Line, Snapshot, StoredLine, StoredPlan};

pub struct LoadedRun {
    run: Run,
    data: RunData,
    /// In formats 1 and 2, the sub-plan that the next result of a whole task came with.
    legacy_sub_plan: Option<LegacySubPlan>,
}

impl LoadedRun {
    fn of(run: Run, sent: Sent, planned: CriticalPath, recorded: Recorded) -> Self {
        let data = RunData {
            sent,
            planned,
            earlier: Arc::default(),
            recorded,
            produced: Default::default(),
            streamed_files: Default::default(),
            lines_since_snapshot: 0,
        };
        Self { run, data, legacy_sub_plan: None }
    }

    /// With nothing done yet.
    pub fn new(sent: Sent, plan: StoredPlan, estimates: Estimates) -> Self {
        let planned = CriticalPath::of(plan.resolved.plan());
        let mut run = Run::of(sent.row.id(), plan.resolved, plan.options, estimates);
        run.set_submitted_at(sent.row.submitted);
        Self::of(run, sent, planned, Recorded::default())
    }

    /// Gives back what it was given if the snapshot cannot be read.
    pub fn from_snapshot(sent: Sent, plan: StoredPlan, snapshot: Snapshot) -> Result<Self, Box<(Sent, StoredPlan)>> {
        let Ok((mut run, mut recorded)) = rmp_serde::from_slice::<(Run, Recorded)>(&snapshot.state) else {
            return Err(Box::new((sent, plan)));
        };
        let planned = CriticalPath::of(plan.resolved.plan());
        run.resume(plan.resolved, snapshot.task_pages);
        recorded.products.resume(snapshot.product_pages);
        Ok(Self::of(run, sent, planned, recorded))
    }

    /// `lab` serves only the sub-plans of formats 1 and 2, which were stored unresolved.
    pub fn replay(&mut self, line: StoredLine, lab: &[WorkerSpec]) -> anyhow::Result<()> {
        let Line(entry, product) = match line {
            StoredLine::Entry(line) => *line,
            StoredLine::SubPlan { at, unit, sub_plan } => {
                let parent = self
                    .run
                    .plan()
                    .units
                    .get(unit.index())
                    .context("its journal names a unit that it does not have")?;
                let plan = check_sub_plan(&sub_plan.map, self.data.sent.row.age, parent.yields_changes());
                let record =
                    plan.and_then(|plan| self.run.resolve_sub_plan(unit, plan, lab)).map_err(anyhow::Error::msg)?;
                self.legacy_sub_plan = Some(sub_plan);
                Line(Entry { at, record }, None)
            }
        };
        self.run.apply(&entry).map_err(|task| anyhow!("its journal names a task that it does not have: {task:?}"))?;
        let product = entry.record.task().zip(product).map(|(task, product)| {
            let sub_plan = self.legacy_sub_plan.take_if(|_| task.part == Part::Whole);
            product.with_sub_plan(sub_plan.as_ref()).resolve(&self.run.plan()[task.unit], task.part)
        });
        self.data.apply(&self.run, &entry.record, product);
        Ok(())
    }

    /// Does all that is slow about starting or going on, so that the engine need not.
    pub fn prepare(&mut self, earlier: Earlier, lab: &[WorkerSpec]) {
        if self.run.state() != RunState::InProgress {
            return;
        }
        self.data.earlier = Arc::new(earlier);
        let has_begun = |unit| self.run.has_sub_plan(unit) || self.run.items(unit).is_some_and(|items| items.total > 0);
        if self.run.settled().is_empty() && !self.run.plan().ids().any(has_begun) {
            // Borrowed workers come and go, so an order is not searched for with them in mind.
            let own: Vec<WorkerSpec> = lab.iter().filter(|spec| spec.pool.is_none()).cloned().collect();
            look_ahead(&mut self.run, &own);
        }
        self.run.admit_ahead();
    }

    /// Tells the run which large blobs its units' sources consist of, and their environments' recipes.
    pub fn weigh_sources(&mut self, store: &dyn Source) {
        let sources = large_sources(self.run.plan(), &self.data.sent().sources, store);
        self.run.set_large_sources(sources);
        let assigner = Assigner::new(&self.run, &self.data, false);
        let recipes = self.run.plan().ids().filter_map(|unit| Some((unit, assigner.recipe(unit)?))).collect();
        self.run.set_recipes(recipes);
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn data(&self) -> &RunData {
        &self.data
    }

    pub fn into_parts(self) -> (Run, RunData) {
        (self.run, self.data)
    }
}
