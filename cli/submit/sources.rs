//! Capturing the user's files that a plan reads, and sending them with the map.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use fanwave_blobs::{Artifact, Capture, Digest, Parcel, Source, capture};
use fanwave_plan::{Input, ItemGlob, Name, Origin, Plan, Unit, UnitId, UnitMap, names, real_path};
use fanwave_proto::transfer::Remote;

use super::Orders;
use super::deliver::DEFAULT_OUT;
use crate::home::RunFolder;

const MISSING_SHOWN: usize = 20;

/// Each source, with a unit that reads it: one that is not `local_only`, if there is such a one.
fn sources(plan: &Plan) -> BTreeMap<&Name, &Unit> {
    let mut sources = BTreeMap::new();
    for (name, unit) in plan
        .units
        .iter()
        .filter(|unit| unit.run.is_some())
        .flat_map(|unit| unit.sources().map(move |name| (name, unit)))
    {
        let reader = sources.entry(name).or_insert(unit);
        if reader.settings.local_only {
            *reader = unit;
        }
    }
    sources
}

pub fn missing(plan: &Plan, dir: &Path) -> Vec<String> {
    let absent = sources(plan).into_iter().filter(|(name, _)| dir.join(name).symlink_metadata().is_err());
    let describe = |(name, unit): (&Name, &Unit)| {
        let outputs =
            plan.units.iter().filter(|other| other.id != unit.id).flat_map(Unit::output_names).map(Name::as_str);
        let hint = names::closest(name, outputs).map(|near| format!("; did you mean the output {near:?}?"));
        format!(
            "{} reads {name:?}, which no unit makes and {} does not hold{}",
            unit.id,
            dir.display(),
            hint.unwrap_or_default()
        )
    };
    absent.take(MISSING_SHOWN).map(describe).collect()
}

/// Returns the digests of the map and of the table of sources.
pub fn upload(
    map: UnitMap,
    plan: &Plan,
    orders: &Orders,
    run: &RunFolder,
    remote: &Remote,
) -> anyhow::Result<(Digest, Digest)> {
    let (mut sent, mut kept, mut table) = (Parcel::default(), Parcel::default(), BTreeMap::<&Name, Artifact>::new());
    let (dir, embedded, only) =
        (&orders.dir, run.is_embedded(), orders.only.as_deref().and_then(|glob| ItemGlob::new(glob).ok()));
    // Neither fanwave's own state, which holds tickets, nor earlier results are part of a folder.
    let out = real_path(&orders.destination(run.id).folder);
    let results = plan.ids().flat_map(|unit| plan.results(unit)).map(|(_, name)| out.join(name));
    let own: HashSet<PathBuf> =
        results.chain([real_path(run.home.path()), real_path(&orders.cwd.join(DEFAULT_OUT))]).collect();
    for (name, reader) in sources(plan) {
        let path = dir.join(name);
        let (only, real) = (only.as_ref().filter(|glob| glob.folder() == name), real_path(&path));
        let keeps = |within: &[u8], is_folder: bool| {
            !own.contains(&real.join(OsStr::from_bytes(within)))
                && only.is_none_or(|glob| glob.selects(&String::from_utf8_lossy(within), is_folder))
        };
        let parcel = if reader.settings.local_only && !embedded { &mut kept } else { &mut sent };
        let captured = capture(&path, Capture { boundary: dir, keeps: &keeps }, parcel);
        table.insert(name, captured.with_context(|| format!("{} cannot have its input {name:?}", reader.id))?);
    }
    let vault = run.vault();
    kept.read(&kept.digests(), &mut |digest, from| vault.insert(digest, from))?;
    let digests = (sent.add(map.into_text()), sent.add(serde_json::to_vec(&table)?));
    remote.upload(&sent, &sent.digests())?;
    Ok(digests)
}

/// Lets a retry reuse the private results of the run before it.
pub fn inherit_vault(earlier: &RunFolder, run: &RunFolder) -> std::io::Result<()> {
    let vault = run.vault();
    for (digest, path) in earlier.vault().files().filter_map(|(digest, path, ..)| Some((digest?, path))) {
        let link = vault.path(digest);
        std::fs::create_dir_all(link.parent().expect("a blob is in a folder"))?;
        std::fs::hard_link(path, link)?;
    }
    Ok(())
}

/// Where a unit on the lab would take along what a `local_only` unit keeps to this machine.
pub fn leaks(plan: &Plan) -> Vec<String> {
    let sources = sources(plan);
    let mut leaks = Vec::new();
    for unit in plan.units.iter().filter(|unit| unit.settings.local_only) {
        for name in unit.sources().filter(|name| sources[name].settings.local_only) {
            let folders = Path::new(name.as_str())
                .ancestors()
                .skip(1)
                .filter_map(|folder| names::relative_path(folder.to_str()?));
            let sent = folders
                .filter_map(|folder| sources.get_key_value(&folder))
                .find(|(_, reader)| !reader.settings.local_only);
            leaks.extend(sent.map(|(folder, reader)| {
                format!(
                    "{} reads {folder:?}, which would upload {name:?}, an input of the local_only unit {}",
                    reader.id, unit.id
                )
            }));
        }
    }
    let reads_private = |&reader: &UnitId| {
        !plan[reader].settings.local_only && plan[reader].deps.iter().any(|&dep| plan[dep].settings.local_only)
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
