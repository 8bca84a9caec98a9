//! Capturing the user's files that a plan reads, and sending them with the map.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Context;
use fanwave_blobs::{Artifact, Capture, Digest, Parcel, Source, capture};
use fanwave_plan::{ItemGlob, Name, Plan, Unit, UnitMap, names};
use fanwave_proto::transfer::Remote;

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
    dir: &Path,
    only: Option<&ItemGlob>,
    run: &RunFolder,
    remote: &Remote,
) -> anyhow::Result<(Digest, Digest)> {
    let (mut sent, mut kept, mut table) = (Parcel::default(), Parcel::default(), BTreeMap::<&Name, Artifact>::new());
    let (embedded, home) = (run.is_embedded(), run.home.path().canonicalize()?);
    for (name, reader) in sources(plan) {
        let path = dir.join(name);
        let only = only.filter(|glob| glob.folder() == name);
        // Neither fanwave's own state, which holds tickets, nor earlier results are part of a folder.
        let home_within = path.canonicalize().ok().and_then(|real| Some(home.strip_prefix(real).ok()?.to_owned()));
        let keeps = |within: &[u8], is_folder: bool| {
            let is_own = within == DEFAULT_OUT.as_bytes()
                || home_within.as_ref().is_some_and(|home| home.as_os_str().as_bytes() == within);
            !is_own && only.is_none_or(|glob| glob.selects(&String::from_utf8_lossy(within), is_folder))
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
