//! Refusing a plan that would send the files of a `local_only` unit away.

use std::collections::BTreeMap;
use std::path::Path;

use fanwave_plan::{Input, Name, Origin, Plan, Unit, UnitId, names};

use super::{MISSING_SHOWN, Source, path_of, sources};

fn private_units(plan: &Plan) -> impl Iterator<Item = &Unit> {
    plan.units.iter().filter(|unit| unit.settings.local_only)
}

/// A source is captured once for all its readers. Says whether `private` adds files to what the others read of it.
fn is_more_than_others_read(plan: &Plan, private: &Unit, name: &Name) -> bool {
    let reads_it = |other: &&Unit| {
        !other.settings.local_only
            && other.source_key(name) == private.source_key(name)
            && other.sources().any(|own| own == name)
    };
    !plan.units.iter().filter(reads_it).any(|other| match other.glob_in(name) {
        Some(glob) => private.glob_in(name) == Some(glob),
        None => !other.takes_named_files_from(name),
    })
}

/// Where another unit would take what a `local_only` unit keeps to this machine along, to the lab or to a model.
pub fn leaks(plan: &Plan, dir: &Path, on_a_lab: bool) -> Vec<String> {
    if private_units(plan).next().is_none() {
        return Vec::new();
    }
    let sources = sources(plan);
    let is_leaving =
        |Source { reader, .. }: &Source<'_>| !reader.settings.local_only && (on_a_lab || reader.is_model());
    let leaving = sources.values().filter(|source| is_leaving(source));
    let sent: BTreeMap<Name, &Unit> =
        leaving.filter_map(|&Source { name, reader, .. }| Some((path_of(name, dir)?, reader))).collect();
    let mut leaks = Vec::new();
    for unit in private_units(plan) {
        for name in unit.sources().filter_map(|name| path_of(name, dir)).filter(|name| !sent.contains_key(name)) {
            let folders = Path::new(name.as_str())
                .ancestors()
                .skip(1)
                .filter_map(|folder| names::relative_path(folder.to_str()?));
            leaks.extend(folders.filter_map(|folder| sent.get_key_value(&folder)).next().map(|(folder, reader)| {
                format!(
                    "{} reads {folder:?}, which would upload {name:?}, an input of the local_only unit {}",
                    reader.id, unit.id
                )
            }));
        }
    }
    for (unit, name) in private_units(plan).flat_map(|unit| unit.sources().map(move |name| (unit, name))) {
        let source = &sources[&unit.source_key(name)];
        if is_leaving(source) && is_more_than_others_read(plan, unit, name) {
            leaks.push(format!(
                "{} takes files from {name:?}, which would upload those of the local_only unit {} too; keep them in separate folders",
                source.reader.id, unit.id
            ));
        }
    }
    let reads_private = |&reader: &UnitId| {
        on_a_lab
            && !plan[reader].settings.local_only
            && plan[reader].deps.iter().any(|&dep| plan[dep].settings.local_only)
    };
    for (reader, Input { name, origin }) in
        plan.ids().filter(reads_private).flat_map(|reader| plan.inputs(reader).map(move |input| (reader, input)))
    {
        let Origin::Output { unit, slot } = origin else { continue };
        let whole = &plan[unit].output_names()[slot as usize];
        if plan[unit].settings.local_only && name != whole {
            leaks.push(format!("{} reads {name:?}, which would upload all of the local_only output {whole:?}; make it an output of its own", plan[reader].id));
        }
    }
    leaks.truncate(MISSING_SHOWN);
    leaks
}
