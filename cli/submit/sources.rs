//! Capturing the user's files that a plan reads, and sending them with the map.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use fanwave_blobs::{Artifact, Capture, Digest, Parcel, Source, capture};
use fanwave_plan::{Checkout, Input, ItemGlob, Name, Origin, Plan, Unit, UnitId, UnitMap, names, real_path};
use fanwave_proto::transfer::Remote;

use super::Orders;
use super::deliver::DEFAULT_OUT;
use super::repository::Repository;
use crate::home::RunFolder;

const MISSING_SHOWN: usize = 20;

/// Each source by its key, with a unit that reads it: one that is not `local_only`, if there is such a one.
fn sources(plan: &Plan) -> BTreeMap<Name, (&Name, &Unit)> {
    let mut sources = BTreeMap::new();
    for (name, unit) in plan.units.iter().flat_map(|unit| unit.sources().map(move |name| (name, unit))) {
        let (_, reader) = sources.entry(unit.source_key(name)).or_insert((name, unit));
        if reader.settings.local_only {
            *reader = unit;
        }
    }
    sources
}

/// Where a source is, relative to the folder of the sources.
fn path_of(name: &str, dir: &Path) -> Option<Name> {
    let absolute = || names::relative_path(real_path(Path::new(name)).strip_prefix(dir).ok()?.to_str()?);
    if name.starts_with('/') { absolute() } else { names::relative_path(name) }
}

impl Orders {
    /// Whether a model's input goes into its brief as words. A file in the repository is in its worktree already.
    fn describes(&self, name: &str, unit: &Unit) -> bool {
        let is_here = || path_of(name, &self.dir).is_some_and(|path| self.dir.join(path).symlink_metadata().is_ok());
        let is_in_tree = || {
            unit.tree.is_some()
                && self
                    .repository
                    .iter()
                    .any(|root| name.starts_with('/') && real_path(Path::new(name)).starts_with(root))
        };
        unit.is_model()
            && (self.reads.describe.iter().any(|given| given == name)
                || is_in_tree()
                || (names::is_description(name) && !is_here()))
    }

    /// Dotfiles hold keys and settings, so a model is sent only those that the user names.
    fn hides_from_models(&self, path: &str) -> bool {
        let is_included =
            |given: Name| given == path || names::inside(path, &given).or(names::inside(&given, path)).is_some();
        let is_dotted = path.split('/').any(|part| part.starts_with('.') && part != names::WHOLE_FOLDER);
        is_dotted && !self.reads.include.iter().filter_map(|given| path_of(given, &self.dir)).any(is_included)
    }
}

pub fn missing(plan: &Plan, orders: &Orders) -> Vec<String> {
    let dir = &orders.dir;
    let fault = |(name, unit): (&Name, &Unit)| {
        let as_words =
            if unit.is_model() { format!("; if it is no file, give --describe {name:?}") } else { String::new() };
        let why = match path_of(name, dir) {
            _ if orders.describes(name, unit) => return None,
            None => format!("is outside {}{as_words}", dir.display()),
            Some(path) if dir.join(&path).symlink_metadata().is_err() => {
                let outputs = plan
                    .units
                    .iter()
                    .filter(|other| other.id != unit.id)
                    .flat_map(Unit::output_names)
                    .map(Name::as_str);
                let hint = names::closest(name, outputs).map(|near| format!("; did you mean the output {near:?}?"));
                format!("no unit makes and {} does not hold{}", dir.display(), hint.unwrap_or(as_words))
            }
            Some(path) => {
                let real = path_of(&dir.join(&path).to_string_lossy(), dir);
                let hidden =
                    [path].into_iter().chain(real).find(|path| unit.is_model() && orders.hides_from_models(path))?;
                format!("is a dotfile; to send it to a model, give --include {hidden:?}")
            }
        };
        Some(format!("{} reads {name:?}, which {why}", unit.id))
    };
    sources(plan).into_values().filter_map(fault).take(MISSING_SHOWN).collect()
}

/// Returns the digests of the map and of the table of sources.
pub fn upload(
    map: UnitMap,
    plan: &Plan,
    checkout: Option<&Checkout>,
    orders: &Orders,
    run: &RunFolder,
    remote: &Remote,
) -> anyhow::Result<(Digest, Digest)> {
    let (mut sent, mut kept, mut table) = (Parcel::default(), Parcel::default(), BTreeMap::<Name, Artifact>::new());
    let (dir, embedded, only) =
        (&orders.dir, run.is_embedded(), orders.only.as_deref().and_then(|glob| ItemGlob::new(glob).ok()));
    // Neither fanwave's own state, which holds tickets, nor earlier results are part of a folder.
    let out = real_path(&orders.destination(run.id).folder);
    let results = plan.ids().flat_map(|unit| plan.results(unit)).map(|(_, name)| out.join(&*names::staged(name)));
    let own: HashSet<PathBuf> =
        results.chain([real_path(run.home.path()), real_path(&orders.cwd.join(DEFAULT_OUT))]).collect();
    for (key, (name, reader)) in sources(plan).into_iter().filter(|(_, (name, reader))| !orders.describes(name, reader))
    {
        let relative = path_of(name, dir).context("it has been checked")?;
        let path = dir.join(&relative);
        let (only, real) = (only.as_ref().filter(|glob| glob.folder() == name), real_path(&path));
        let keeps = |within: &[u8], is_folder: bool| {
            let (file, within) = (real.join(OsStr::from_bytes(within)), String::from_utf8_lossy(within));
            // A link may give a dotfile a harmless name.
            let spellings =
                || [names::relative_path(&format!("{relative}/{within}")), path_of(&file.to_string_lossy(), dir)];
            !own.contains(&file)
                && only.is_none_or(|glob| glob.selects(&within, is_folder))
                && !(reader.is_model() && spellings().iter().flatten().any(|path| orders.hides_from_models(path)))
        };
        let parcel = if reader.settings.local_only && !embedded { &mut kept } else { &mut sent };
        let captured = capture(&path, Capture { boundary: dir, keeps: &keeps }, parcel);
        table.insert(key, captured.with_context(|| format!("{} cannot have its input {name:?}", reader.id))?);
    }
    let objects = checkout.map(|_| tempfile::tempdir_in(&run.path)).transpose()?;
    if let Some(((checkout, objects), root)) = checkout.zip(objects.as_ref()).zip(orders.repository.as_ref()) {
        let folder = objects.path().canonicalize()?;
        Repository::at(root)?.pack(&checkout.base, &folder)?;
        let is_private = !embedded && plan.units.iter().all(|unit| unit.tree.is_none() || unit.settings.local_only);
        let objects = capture(&folder, Capture::within(&folder), if is_private { &mut kept } else { &mut sent })?;
        table.extend([
            (Checkout::OBJECTS_KEY.into(), objects),
            (Checkout::KEY.into(), Artifact::File(sent.add(serde_json::to_vec(checkout)?))),
        ]);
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

/// Where another unit would take what a `local_only` unit keeps to this machine along, to the lab or to a model.
pub fn leaks(plan: &Plan, dir: &Path, on_a_lab: bool) -> Vec<String> {
    if !plan.units.iter().any(|unit| unit.settings.local_only) {
        return Vec::new();
    }
    let sources = sources(plan);
    let leaving = sources.values().filter(|(_, reader)| !reader.settings.local_only && (on_a_lab || reader.is_model()));
    let sent: BTreeMap<Name, &Unit> =
        leaving.filter_map(|&(name, reader)| Some((path_of(name, dir)?, reader))).collect();
    let mut leaks = Vec::new();
    for unit in plan.units.iter().filter(|unit| unit.settings.local_only) {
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
