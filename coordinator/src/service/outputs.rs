//! Finding the outputs that `fetch` asks for.

use fanwave_blobs::Artifact;
use fanwave_core::{Run, RunId, UnitState};
use fanwave_plan::{Plan, UnitId, names};
use fanwave_proto::v1;
use tonic::Status;

use super::{Pager, Service};
use crate::product::{BatchProducts, Results};
use crate::run_data::RunData;
use crate::views;

const PAGE: usize = 2000;

#[derive(Default)]
struct Found {
    whole: Vec<v1::Output>,
    /// Outputs of units that have not completed: each without its content, then its position among
    /// its unit's, and what the batches have made.
    partial: Vec<(v1::Output, usize, BatchProducts)>,
    unfinished: u32,
}

impl Found {
    fn add_partial(&mut self, run: &Run, data: &RunData, unit: UnitId, index: u32, within: &str) {
        let output = v1::Output { is_part: true, within: within.into(), ..views::output_name(run, unit, index) };
        self.partial.push((output, index as usize, data.products().completed_batches(unit)));
    }

    fn into_outputs(self) -> impl Iterator<Item = v1::Output> {
        let parts = self.partial.into_iter().flat_map(|(output, index, batches)| {
            batches.unpack().filter_map(move |(_, product)| part_of(&output, index, product.results.as_deref()?))
        });
        self.whole.into_iter().chain(parts)
    }
}

/// What one batch has made of the output at `index`, unless that is nothing.
fn part_of(output: &v1::Output, index: usize, results: &Results) -> Option<v1::Output> {
    let part = results.outputs().get(index).copied().or(results.stdout().map(Artifact::bytes))?;
    (part.digest().size > 0).then(|| v1::Output { artifact: Some(part.into()), ..output.clone() })
}

pub async fn list(
    service: Service,
    id: RunId,
    asked: v1::OutputsRequest,
    pager: Pager<v1::Outputs>,
) -> Result<(), Status> {
    let find = move |_: &_, run: &Run, data: &RunData| match asked.item {
        Some(item) => of_item(run, data, &asked.name, item),
        None if asked.name.is_empty() => Ok(results(run, data, asked.partial)),
        None => named(run, data, &asked),
    };
    let found = service.with_run(id, find).await?;
    pager.send(v1::Outputs { outputs: Vec::new(), unfinished: found.unfinished }).await?;
    let send_all = move |_: &_| {
        let mut outputs = found.into_outputs().peekable();
        while outputs.peek().is_some()
            && pager.send_blocking(v1::Outputs { outputs: outputs.by_ref().take(PAGE).collect(), unfinished: 0 })
        {
        }
        Ok(())
    };
    service.blocking(send_all).await
}

fn has_parts(run: &Run, unit: UnitId) -> bool {
    run.plan()[unit].split && run.unit_state(unit) != UnitState::Completed
}

/// What a model or a writer that has not completed has left of its outputs.
fn drafted_outputs(run: &Run, unit: UnitId) -> Vec<v1::Output> {
    let draft = views::draft(run, unit).filter(|_| run.unit_state(unit) != UnitState::Completed);
    let output =
        |index| v1::Output { is_draft: true, artifact: draft.map(Into::into), ..views::output_name(run, unit, index) };
    (0..run.plan()[unit].outputs.len() as u32).filter(|_| draft.is_some()).map(output).collect()
}

fn results(run: &Run, data: &RunData, with_partial: bool) -> Found {
    let mut found = Found::default();
    for unit in run.plan().ids() {
        if with_partial && has_parts(run, unit) {
            run.plan().results(unit).for_each(|(index, _)| found.add_partial(run, data, unit, index, ""));
            continue;
        }
        if matches!(run.unit_state(unit), UnitState::Failed | UnitState::Cancelled) {
            found.whole.extend(views::drafted_branch(run, unit));
        }
        if with_partial && let drafted @ [_, ..] = &drafted_outputs(run, unit)[..] {
            found.whole.extend_from_slice(drafted);
            continue;
        }
        for result in views::results(run, data, unit) {
            found.unfinished += u32::from(result.is_none());
            found.whole.extend(result);
        }
    }
    found
}

fn of_item(run: &Run, data: &RunData, name: &str, item: u32) -> Result<Found, Status> {
    let unit = run.plan().find(name).map_err(Status::not_found)?;
    let results = run.batch_of(unit, item).and_then(|batch| data.products().get(batch.id)?.results);
    let part = |index: u32| {
        let output = v1::Output { is_part: true, ..views::output_name(run, unit, index) };
        part_of(&output, index as usize, results.as_deref()?)
    };
    Ok(Found { whole: all_outputs(run.plan(), unit).filter_map(part).collect(), ..Found::default() })
}

fn all_outputs(plan: &Plan, unit: UnitId) -> std::ops::Range<u32> {
    0..plan[unit].outputs.len() as u32 + u32::from(plan[unit].keeps_stdout())
}

/// The output with this name or around this path, or else all that the unit with this id has made.
fn named(run: &Run, data: &RunData, asked: &v1::OutputsRequest) -> Result<Found, Status> {
    let (unit, indices, within) = if asked.is_unit {
        let unit = run.plan().find(&asked.name).map_err(Status::not_found)?;
        (unit, all_outputs(run.plan(), unit), String::new())
    } else {
        locate(run.plan(), &asked.name)?
    };
    let mut found = Found::default();
    for index in indices {
        if asked.partial
            && let Some(drafted) = drafted_outputs(run, unit).get(index as usize)
        {
            found.whole.push(v1::Output { within: within.clone(), ..drafted.clone() });
            continue;
        } else if asked.partial && !found.whole.is_empty() && run.unit_state(unit) != UnitState::Completed {
            continue;
        }
        if has_parts(run, unit) && (asked.partial || !within.is_empty()) {
            found.add_partial(run, data, unit, index, &within);
            continue;
        }
        let output = views::output(run, data, unit, index).ok_or_else(|| {
            let hint = if has_parts(run, unit) { "; --partial fetches what its finished items have made" } else { "" };
            Status::failed_precondition(format!(
                "{} is {}, so it has no outputs{hint}",
                run.plan()[unit].id,
                run.unit_state(unit)
            ))
        })?;
        found.whole.push(v1::Output { within: within.clone(), ..output });
    }
    Ok(found)
}

/// The unit that `name` means, the positions among its outputs, and the path inside the one.
fn locate(plan: &Plan, name: &str) -> Result<(UnitId, std::ops::Range<u32>, String), Status> {
    let path = names::relative_path(name).unwrap_or_default();
    let outputs = || {
        plan.ids().flat_map(|unit| plan[unit].outputs.iter().zip(0..).map(move |(output, index)| (unit, index, output)))
    };
    if let Some((unit, index, _)) = outputs().find(|(.., output)| **output == path || *output == name) {
        return Ok((unit, index..index + 1, String::new()));
    }
    if let Ok(unit) = plan.find(name) {
        return Ok((unit, all_outputs(plan, unit), String::new()));
    }
    let around = outputs().filter_map(|(unit, index, output)| Some((unit, index, names::inside(&path, output)?)));
    if let Some((unit, index, within)) =
        around.filter(|(.., within)| !within.is_empty()).min_by_key(|(.., within)| within.len())
    {
        return Ok((unit, index..index + 1, within.into()));
    }
    let known = plan.units.iter().flat_map(|unit| unit.outputs.iter().chain([&unit.id]));
    let hint = names::closest(name, known.map(|name| name.as_str())).map(|near| format!("; did you mean {near:?}?"));
    Err(Status::not_found(format!("the run has no output or unit {name:?}{}", hint.unwrap_or_default())))
}
