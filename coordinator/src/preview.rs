//! What a unit would be assigned, in a plan that has not been submitted.

use std::sync::Arc;

use fanwave_blobs::{Artifact, Digest};
use fanwave_core::{AttemptId, Booking, Estimates, Part, Resolved, RunId, RunOptions, Start, TaskId, WorkerId};
use fanwave_plan::{Age, Checkout, Name, Origin, Plan, UnitId, names};
use fanwave_proto::{Sources, v1};

use crate::assign::Assigner;
use crate::run_data::{LoadedRun, Sent};
use crate::stored::{RunRow, StoredPlan};

/// The unit's first assignment, and the names of its inputs. `is_sent` says which of its sources are files.
pub fn preview(
    plan: Plan,
    checkout: Option<Checkout>,
    unit: UnitId,
    is_sent: impl Fn(&Name) -> bool,
) -> (v1::Assignment, Vec<Name>) {
    let mut sources = Sources::default();
    let mut staged = Vec::new();
    for (position, input) in plan.inputs(unit).enumerate() {
        let is_only_for_items = plan[unit].settings.items.is_some() && !plan[unit].declares_input(position);
        let name: Name = match input.origin {
            Origin::Source if !is_sent(&input.name) => continue,
            Origin::Source => {
                sources.files.insert(plan[unit].source_key(&input.name), Artifact::bytes(Digest::empty()));
                if is_only_for_items {
                    continue;
                }
                names::staged_source(&input.name)
            }
            Origin::Output { .. } => names::staged(&input.name).into(),
        };
        staged.extend((!plan[unit].builds_with_input(position)).then_some(name));
    }
    let part = if plan[unit].split { Part::Batch { first: 0, count: 1 } } else { Part::Whole };
    let row = RunRow {
        submission: v1::Submission::default(),
        submitted: Default::default(),
        ticket: String::new(),
        item_lists: Default::default(),
        summary: None,
        fetched: false,
        age: Age::New,
    };
    let (estimates, options) = (Estimates::new(&plan), RunOptions::default());
    let stored = StoredPlan { resolved: Resolved::new(RunId(0), Arc::new(plan), &options, &[]), options };
    let loaded = LoadedRun::new(Sent { row, sources, checkout }, stored, estimates);
    let start = Start::ahead(WorkerId(0), AttemptId(1), RunId(0), TaskId::new(unit, part), Booking::default());
    (Assigner::new(loaded.run(), loaded.data(), true).without_inputs(&start), staged)
}
