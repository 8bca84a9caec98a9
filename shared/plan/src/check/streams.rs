//! Finding the source of each streamed unit.

use super::Faults;
use crate::{Input, ItemGlob, Items, Origin, Plan, Stream, UnitId};

pub(super) fn link(plan: &mut Plan, faults: &mut Faults<'_>) {
    for id in plan.ids() {
        let Some(Items::Glob { glob, stream: true, .. }) = &plan[id].settings.items else { continue };
        let Ok(glob) = ItemGlob::new(glob) else { continue };
        match find(plan, id, &glob) {
            Ok(stream) => {
                let source = &plan[stream.source];
                // The coordinator cannot look into private outputs, and writes in place count only once all are done.
                let must_wait = source.runs_at_submitter();
                plan.units[id.index()].stream = (!must_wait).then(|| Box::new(stream));
            }
            Err(why) => faults.add(id, &plan[id].id, &["items", "stream"], format_args!("items: {why}")),
        }
    }
}

fn find(plan: &Plan, id: UnitId, glob: &ItemGlob) -> Result<Stream, String> {
    if plan[id].starts_once() {
        return Err("a unit that is irreversible or has `paths` cannot stream, as its source may yet fail".into());
    }
    let for_tasks = plan.inputs(id).enumerate().filter(|(position, _)| !plan[id].builds_with_input(*position));
    let inputs: Vec<Input> = for_tasks.map(|(_, input)| input).collect();
    let mut holding = inputs.iter().filter(|input| glob.may_be_inside(&input.name));
    let stream = match (holding.next(), holding.next()) {
        (Some(&Input { origin: Origin::Output { unit, slot }, .. }), None) => Stream { source: unit, output: slot },
        _ => {
            return Err(
                "to stream, the glob must look in one output folder of another unit, as \"frames/*.png\" does".into()
            );
        }
    };
    let source = &plan[stream.source];
    if source.settings.items.is_none() || source.outputs.is_empty() {
        return Err(format!("it cannot stream from {}, which needs both `items` and `outputs` for that", source.id));
    }
    let mut for_build = plan.inputs(id).enumerate().filter(|(position, _)| plan[id].builds_with_input(*position));
    if let Some((_, file)) =
        for_build.find(|(_, file)| matches!(file.origin, Origin::Output { unit, .. } if unit == stream.source))
    {
        return Err(format!("it streams from {}, so its environment cannot be built from {:?}", source.id, file.name));
    }
    let is_rest_of_source = |(position, input): &(usize, &Input)| {
        let is_of_source = matches!(input.origin, Origin::Output { unit, .. } if unit == stream.source);
        is_of_source && plan[id].declares_input(*position) && !glob.may_be_inside(&input.name)
    };
    match inputs.iter().enumerate().find(is_rest_of_source) {
        Some((_, other)) => Err(format!(
            "it streams from {}, so it cannot read {:?}, which is whole only at the end; a file beside an item \
             with the same stem comes with it",
            source.id, other.name
        )),
        None => Ok(stream),
    }
}
