//! Capturing the user's files that a plan reads, and sending them with the map.

mod hints;
mod ignored;
mod leaks;
mod selection;
mod tables;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;
use fanwave_blobs::{Digest, Layered, Parcel, Source as _, capture};
use fanwave_plan::{Checkout, Name, Plan, Unit, UnitMap, names, real_path};
use fanwave_proto::transfer::Remote;
use fanwave_proto::{Sources, v1};

pub use leaks::leaks;
use selection::Selector;
pub use tables::{faulty_tables, read_list};

use super::Orders;
use super::sent::{path_of, read_table};
use crate::home::RunFolder;
use crate::repository::Repository;

const MISSING_SHOWN: usize = 20;
const NOTES_KEPT: usize = 20;

/// A file or folder of the user's that the plan reads.
struct Source<'p> {
    name: &'p Name,
    /// One that is not `local_only`, if there is such a one.
    reader: &'p Unit,
    /// Present if it is read only for the matches of these, and for the files that the rows of `tables` name.
    globs: Option<Vec<&'p str>>,
    tables: Vec<&'p Unit>,
}

/// Each source by its key.
fn sources(plan: &Plan) -> BTreeMap<Name, Source<'_>> {
    let mut sources = BTreeMap::new();
    for (name, unit) in plan.units.iter().flat_map(|unit| unit.sources().map(move |name| (name, unit))) {
        let source = sources.entry(unit.source_key(name)).or_insert(Source {
            name,
            reader: unit,
            globs: Some(Vec::new()),
            tables: Vec::new(),
        });
        if source.reader.settings.local_only {
            source.reader = unit;
        }
        match (&mut source.globs, unit.glob_in(name)) {
            (Some(globs), Some(glob)) => globs.push(glob),
            _ if unit.takes_named_files_from(name) => source.tables.push(unit),
            (globs, _) => *globs = None,
        }
    }
    sources
}

impl Orders {
    /// Whether a model's input goes into its brief as words. A file in the repository is in its worktree already.
    pub fn describes(&self, name: &str, unit: &Unit) -> bool {
        let is_here = || path_of(name, &self.dir).is_some_and(|path| self.dir.join(path).symlink_metadata().is_ok());
        let is_in_tree = || {
            unit.tree.is_some()
                && self
                    .repository
                    .iter()
                    .any(|root| name.starts_with('/') && real_path(Path::new(name)).starts_with(root))
        };
        unit.is_model()
            && !unit.environment_files().iter().any(|file| file == name)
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
    let fault = |Source { name, reader: unit, .. }| {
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

/// What a submission says of the files that were sent.
pub struct Sent {
    pub map: Digest,
    /// Of the table of sources.
    pub table: Digest,
    /// What was left out.
    pub notes: Vec<String>,
    pub hints: Vec<v1::Hint>,
}

pub fn upload(
    map: UnitMap,
    plan: &Plan,
    checkout: Option<&Checkout>,
    orders: &Orders,
    earlier_table: Option<Digest>,
    run: &RunFolder,
    remote: &Remote,
) -> anyhow::Result<Sent> {
    let (mut sent, mut kept, mut table) = (Parcel::default(), Parcel::default(), Sources::default());
    let (embedded, vault) = (run.is_embedded(), run.vault());
    let blobs = Layered(vec![&vault, remote]);
    let earlier = earlier_table.filter(|_| orders.out.is_some()).and_then(|table| read_table(table, &blobs).ok());
    let mut selector = Selector::new(plan, orders, run, &blobs);
    for (key, source) in sources(plan).into_iter().filter(|(_, source)| !orders.describes(source.name, source.reader)) {
        let parcel = if source.reader.settings.local_only && !embedded { &mut kept } else { &mut sent };
        let captured =
            selector.capture(&source, earlier.as_ref().and_then(|table| table.files.get(&key).copied()), parcel);
        table.files.insert(
            key,
            captured.with_context(|| format!("{} cannot have its input {:?}", source.reader.id, source.name))?,
        );
    }
    let unsent = hints::Unsent::of(plan, orders);
    let mut notes = [selector.into_notes(), unsent.notes].concat();
    notes.dedup();
    if let Some(more @ 1..) = notes.len().checked_sub(NOTES_KEPT) {
        notes.splice(NOTES_KEPT.., [format!("{more} more such notes are not shown")]);
    }
    let objects = checkout.map(|_| tempfile::tempdir_in(&run.path)).transpose()?;
    if let Some(((checkout, objects), root)) = checkout.zip(objects.as_ref()).zip(orders.repository.as_ref()) {
        let folder = objects.path().canonicalize()?;
        let repository = Repository::at(root)?;
        repository.pack(&checkout.base, &folder)?;
        repository.pack_copied(plan.tree_rules.copied(), &folder)?;
        let is_private = !embedded && plan.units.iter().all(|unit| unit.tree.is_none() || unit.settings.local_only);
        table.objects = Some(capture(&folder, if is_private { &mut kept } else { &mut sent })?);
        table.checkout = Some(sent.add(serde_json::to_vec(checkout)?));
    }
    kept.read(&kept.digests(), &mut |digest, from| vault.insert(digest, from))?;
    let (map, table) = (sent.add(map.into_text()), sent.add(serde_json::to_vec(&table)?));
    remote.upload(&sent, &sent.digests())?;
    Ok(Sent { map, table, notes, hints: unsent.hints })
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
