//! Taking a new run. This reads and checks whole plans, so it is done away from the engine.

use std::collections::BTreeMap;

use anyhow::bail;
use fanwave_blobs::{Artifact, Digest};
use fanwave_core::RunId;
use fanwave_plan::{Age, Items, Plan, UnitId};
use fanwave_proto::{Sources, v1};
use foldhash::HashSet;

use crate::engine::Message;
use crate::lowering::{Refusal, lower, read_sent, refuse};
use crate::run_data::LoadedRun;
use crate::stored::RunRow;
use crate::{Shared, timings};

/// Takes a new run, durably, and returns its notes.
pub fn submit(shared: &Shared, submission: v1::Submission, ticket: &str) -> anyhow::Result<Vec<String>> {
    let id = RunId(submission.run);
    if let Some(known) = shared.journal.run(id)? {
        return if known.submission == submission {
            Ok(Vec::new())
        } else {
            refuse(format!("there is already a run {id}"))
        };
    }
    if let Some(Err(why)) = submission.name.as_deref().map(fanwave_plan::names::check_run_name) {
        return refuse(why);
    }
    let item_lists = BTreeMap::new();
    let row = RunRow {
        submission,
        submitted: shared.clock.now(),
        ticket: ticket.into(),
        item_lists,
        summary: None,
        fetched: false,
        age: Age::New,
    };
    let mut sent = read_sent(&shared.blobs, row)?;
    let lab = shared.engine.ask_blocking(|engine| engine.core().lab().specs_with_pools())?;
    let stored = lower(&shared.blobs, &sent, &lab, shared.config.embedded)?;
    let plan = stored.resolved.plan();
    let mut refusals = plan.unrunnable();
    refusals.extend(stored.resolved.refusals(id, &stored.options, &lab));
    if !refusals.is_empty() {
        bail!(Refusal(refusals));
    }
    check_sources(shared, plan, &sent.sources)?;
    let earlier = shared.loader(&lab).earlier(&sent.row.submission)?;
    let estimates = timings::estimates(plan, |keys| shared.blobs.library.timings(keys))?;
    sent.row.item_lists = store_item_lists(shared, plan)?;
    sent.row.submitted = shared.clock.now();
    let to_encode = stored.clone();
    let (loaded, encoded) = std::thread::scope(|threads| {
        let encoding = threads.spawn(move || to_encode.encode());
        let mut loaded = LoadedRun::new(sent, stored, estimates);
        loaded.prepare(earlier, &lab);
        if !shared.config.embedded {
            loaded.weigh_sources(&*shared.blobs);
        }
        (loaded, encoding.join().expect("encoding does not panic"))
    });
    let notes = loaded.run().notes().to_vec();
    let row = &loaded.data().sent().row;
    let _no_other_retry = crate::retries::claim(shared, row)?;
    if shared.journal.add_run(row, &encoded)? {
        tracing::info!(run = %id, user = row.submission.user, units = loaded.run().plan().units.len(), "a run is accepted");
        shared.engine.tell(Message::Submitted(Box::new(loaded)));
    }
    Ok(notes)
}

fn check_sources(shared: &Shared, plan: &Plan, sources: &Sources) -> anyhow::Result<()> {
    let mut checked = HashSet::default();
    for unit in &plan.units {
        let is_private = unit.settings.local_only && !shared.config.embedded;
        let mut has_arrived =
            |artifact: Artifact| is_private || !checked.insert(artifact) || shared.blobs.has_all(artifact);
        for key in unit.sources().map(|name| unit.source_key(name)) {
            match sources.files.get(&key) {
                Some(&artifact) if has_arrived(artifact) => {}
                // It is a description.
                None if unit.is_model() => {}
                _ => {
                    return refuse(format!(
                        "{}: its input {key:?} did not reach the lab; submit the run again",
                        unit.id
                    ));
                }
            }
        }
        if unit.tree.is_some() && !sources.objects.is_some_and(has_arrived) {
            return refuse(format!("{}: the repository did not reach the lab; submit the run again", unit.id));
        }
    }
    Ok(())
}

fn store_item_lists(shared: &Shared, plan: &Plan) -> anyhow::Result<BTreeMap<UnitId, Digest>> {
    let (mut lists, mut digests, mut bytes) = (BTreeMap::new(), Vec::new(), Vec::new());
    for unit in plan.ids() {
        let Some(list) = plan[unit].settings.items.as_ref().and_then(Items::encode_list) else { continue };
        let start = bytes.len();
        bytes.extend(list);
        digests.push(*lists.entry(unit).or_insert(Digest::of(&bytes[start..])));
    }
    shared.blobs.insert(&digests, &mut &bytes[..])?;
    Ok(lists)
}
