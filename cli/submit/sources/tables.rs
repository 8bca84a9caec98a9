//! The user's CSV and JSON Lines files that units take their rows from.

use std::collections::BTreeSet;
use std::path::Path;

use fanwave_plan::{Items, Name, Origin, Plan, Unit, UnitId, names, text};

/// The items in the unit's file of lines or rows, if that is under `dir`.
pub fn read_list(unit: &Unit, dir: &Path) -> Result<Vec<String>, String> {
    let Some((items, file)) = unit.settings.items.as_ref().and_then(|items| Some((items, items.list_file()?))) else {
        return Ok(Vec::new());
    };
    let list = text::read(&dir.join(&file)).map_err(|error| format!("{file}: {error}"))?;
    let rows = items.in_text(&list, &unit.named_fields()).map_err(|why| format!("{file}: {why}"))?;
    Ok(rows.into_iter().map(String::from).collect())
}

/// The files that the unit's rows name.
pub fn named_files(unit: &Unit, dir: &Path) -> Result<BTreeSet<Name>, String> {
    let Some(items) = &unit.settings.items else { return Ok(BTreeSet::new()) };
    let mut files = BTreeSet::new();
    for (row, number) in read_list(unit, dir)?.iter().zip(1..) {
        for file in items.files_of(row) {
            let outside =
                || format!("row {number} names {file:?}, which is not a relative path inside {}", dir.display());
            files.insert(names::relative_path(&file).filter(|path| path != names::WHOLE_FOLDER).ok_or_else(outside)?);
        }
    }
    Ok(files)
}

/// What would make a unit fail once its turn came. A table that another unit makes is checked only then.
pub fn faulty_tables(plan: &Plan, dir: &Path) -> Vec<String> {
    let fault = |id: UnitId| {
        let table = plan[id].settings.items.as_ref().filter(|items| items.has_rows()).and_then(Items::list_file)?;
        let made: Vec<Name> =
            plan.inputs(id).filter(|input| input.origin != Origin::Source).map(|input| input.name).collect();
        let is_made = |path: &str| made.iter().any(|output| output == path || names::inside(path, output).is_some());
        if is_made(&table) {
            return None;
        }
        let why = match named_files(&plan[id], dir) {
            Ok(files) => {
                let is_missing = |file: &&Name| !is_made(file) && dir.join(file).symlink_metadata().is_err();
                let missing: Vec<_> = files.iter().filter(is_missing).map(|file| format!("{file:?}")).collect();
                let named = (!missing.is_empty()).then(|| crate::show::some(&missing, missing.len()))?;
                format!("{table} names {named}, which {} does not hold", dir.display())
            }
            Err(why) => why,
        };
        Some(format!("{}: {why}", plan[id].id))
    };
    plan.ids().filter_map(fault).collect()
}
