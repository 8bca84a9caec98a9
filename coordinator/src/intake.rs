//! From a submission, new or stored, to a run that the engine can take. This reads and checks
//! whole plans, so it is done away from the engine.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use fanwave_blobs::{Artifact, Digest, Source};
use fanwave_core::{Estimates, Event, Part, Run, RunId, RunOptions, WorkerSpec, look_ahead};
use fanwave_plan::{Age, Checkout, Items, Links, Plan, Thresholds, UnitId, UnitMap, limits};
use fanwave_proto::{Sources, digest, v1};
use foldhash::HashSet;

use crate::earlier::earlier;
use crate::engine::{Earlier, RunData};
use crate::store::{Line, RunRow, read_sources};
use crate::{Shared, timings};

/// A run that is turned down for what it is, and not for a fault of the lab's.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct Refusal(pub Vec<String>);

fn refuse<T>(reason: impl Into<String>) -> anyhow::Result<T> {
    bail!(Refusal(vec![reason.into()]))
}

struct Read {
    plan: Arc<Plan>,
    sources: Sources,
    checkout: Option<Checkout>,
    options: RunOptions,
}

fn read(shared: &Shared, submission: &v1::Submission, age: Age) -> anyhow::Result<Read> {
    let blob = |name: &[u8]| match digest::decode(name)? {
        digest if digest.size > 4 * limits::MAP_BYTES => refuse("the submission is larger than any map's"),
        digest => Ok(shared.blobs.bytes(digest)?),
    };
    let map = UnitMap::new(String::from_utf8(blob(&submission.map)?)?);
    let thresholds = if submission.plan_defaults.is_empty() {
        Thresholds::default()
    } else {
        serde_json::from_str(&submission.plan_defaults)?
    };
    let mut plan = map.check_as(age, Links::Ignore, &thresholds).or_else(|problems| refuse(problems.to_string()))?;
    drop(map);
    let sources = read_sources(&blob(&submission.sources)?)?;
    let checkout = sources.checkout.map(|json| blob(&digest::encode(json))).transpose()?;
    let checkout: Option<Checkout> = checkout.map(|json| serde_json::from_slice(&json)).transpose()?;
    checkout.iter().for_each(|checkout| plan.bind(checkout));
    let units =
        |ids: &[String]| ids.iter().map(|id| plan.find(id).or_else(refuse)).collect::<anyhow::Result<Vec<UnitId>>>();
    let options = RunOptions {
        priority: submission.priority,
        by_a_model: submission.by_a_model,
        approved: units(&submission.approved)?,
        wait_for_workers: submission.wait_for_workers,
        cap_cpu: shared.config.embedded,
        reuse_all: submission.retry_of.is_some(),
        redo: units(&submission.redo)?,
        agent: submission.agent.clone(),
        allow_remote_models: submission.allow_remote_models,
        budget: submission.budget.unwrap_or_default().into(),
    };
    Ok(Read { sources, checkout, plan: Arc::new(plan), options })
}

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
    let Read { plan, sources, checkout, options } = read(shared, &submission, Age::New)?;
    let lab = shared.engine().core.lab().specs_with_pools();
    let estimates = timings::estimates(&plan, |keys| shared.blobs.library.timings(keys))?;
    let mut run = Run::new(id, plan.clone(), options, estimates, &lab);
    let refusals: Vec<String> = plan.unrunnable().into_iter().chain(run.refusals(&lab)).collect();
    if !refusals.is_empty() {
        bail!(Refusal(refusals));
    }
    check_sources(shared, &plan, &sources)?;
    let earlier = earlier(shared, &submission)?;
    let item_lists = store_item_lists(shared, &plan)?;
    run.submitted_at = shared.clock.now();
    look_ahead(&mut run, &own(&lab));
    let row = RunRow {
        submission,
        submitted: run.submitted_at,
        ticket: ticket.into(),
        item_lists,
        summary: None,
        fetched: false,
    };
    let notes = run.notes.clone();
    if shared.journal.add_run(&row)? {
        tracing::info!(run = %id, user = row.submission.user, units = plan.units.len(), "a run is accepted");
        let data = RunData::new(row, plan, sources, checkout, earlier);
        let mut engine = shared.engine();
        engine.runs.insert(id, data);
        engine.tell(Event::Submitted(Box::new(run)));
        shared.stirred.notify_one();
    }
    Ok(notes)
}

/// Borrowed workers come and go, so an order is not searched for with them in mind.
fn own(lab: &[WorkerSpec]) -> Vec<WorkerSpec> {
    lab.iter().filter(|spec| spec.pool.is_none()).cloned().collect()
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
        let Some(Items::List(items)) = &plan[unit].settings.items else { continue };
        let start = bytes.len();
        bytes.extend(Items::encode(items));
        digests.push(*lists.entry(unit).or_insert(Digest::of(&bytes[start..])));
    }
    shared.blobs.insert(&digests, &mut &bytes[..])?;
    Ok(lists)
}

/// Rebuilds a stored run, and gives it to the engine.
pub fn load(shared: &Shared, row: RunRow, lab: &[WorkerSpec]) -> anyhow::Result<()> {
    let (id, is_live) = (row.id(), row.summary.is_none());
    let Read { plan, sources, checkout, options } = read(shared, &row.submission, Age::Stored)?;
    let estimates = if is_live {
        timings::estimates(&plan, |keys| shared.blobs.library.timings(keys))?
    } else {
        Estimates::new(&plan)
    };
    let submitted = plan.units.len();
    let mut run = Run::new(id, plan.clone(), options, estimates, lab);
    run.submitted_at = row.submitted;
    let notes = row.summary.as_ref().map(|summary| summary.notes.clone());
    let earlier = if is_live { earlier(shared, &row.submission)? } else { Earlier::default() };
    let mut data = RunData::new(row, plan, sources, checkout, earlier);
    shared.journal.replay(id, |Line(entry, product)| {
        let slot = entry.record.task().and_then(|task| run.slot(task));
        run.apply(&entry).map_err(|task| anyhow!("its journal names a task that it does not have: {task:?}"))?;
        let product = entry.record.task().zip(product).map(|(task, product)| {
            let sub_plan = run.sub_plan(task.unit).filter(|_| task.part == Part::Whole);
            product.with_sub_plan(sub_plan).resolve(&run.plan[task.unit], task.part)
        });
        data.apply(&run, &entry.record, slot, product);
        Ok(())
    })?;
    run.notes = notes.unwrap_or(run.notes);
    if is_live && run.settled().is_empty() && run.plan.units.len() == submitted && !shared.config.read_only {
        look_ahead(&mut run, &own(lab));
    }
    shared.engine().restore(run, data);
    Ok(())
}

/// Takes up the workers and the unfinished runs of earlier boots.
pub fn restore(shared: &Shared) -> anyhow::Result<()> {
    let workers = shared.journal.workers()?;
    let lab: Vec<WorkerSpec> = workers
        .iter()
        .map(|worker| worker.spec.clone())
        .chain(shared.config.pools.iter().map(|pool| pool.offer().largest))
        .collect();
    for row in shared.journal.unfinished_runs()?.into_iter().rev() {
        let id = row.id();
        // One damaged run must not keep the lab from serving the others. It stays in the store.
        match load(shared, row, &lab).with_context(|| format!("run {id} cannot be taken up")) {
            Err(error) if !shared.config.embedded => tracing::error!("{error:#}"),
            loaded => loaded?,
        }
    }
    // Leases start now, however long the runs took to load.
    let mut engine = shared.engine();
    engine.tell(Event::Tick);
    workers.into_iter().for_each(|worker| engine.core.restore_worker(worker));
    Ok(())
}
