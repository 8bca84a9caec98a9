//! Which parts of a source folder are sent.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Context;
use fanwave_blobs::{Artifact, Boundary, Found, Kind, Listing, Manifest, Node, Parcel, paths};
use fanwave_plan::{ItemGlob, Items, Name, Plan, names, real_path};

use super::ignored::Ignored;
use super::{Source, path_of};
use crate::home::RunFolder;
use crate::submit::Orders;
use crate::submit::deliver::{self, Author, DEFAULT_OUT, Delivery, History};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LeftOut {
    Ignored,
    OwnFolder,
    EarlierResult,
    Dotfile,
}

/// The paths that were left out of a source, by the reason.
type Omissions = BTreeMap<LeftOut, Vec<Vec<u8>>>;

impl LeftOut {
    fn words(self) -> &'static str {
        match self {
            Self::Ignored => "left out by .fanwaveignore",
            Self::OwnFolder => "left out, as fanwave's own folder",
            Self::EarlierResult => "left out, as an earlier run's result",
            Self::Dotfile => "left out for a model, as a dotfile that no --include names",
        }
    }
}

pub struct Selector<'a> {
    orders: &'a Orders,
    ignored: Ignored<'a>,
    /// fanwave's state, which holds tickets, and the default folder of results.
    own_folders: [PathBuf; 2],
    history: History,
    author: Author,
    blobs: &'a dyn fanwave_blobs::Source,
    /// What the sources' owner must be told.
    notes: Vec<String>,
    /// The paths of the plan's results.
    results: HashSet<Vec<u8>>,
}

/// One source, and where it is.
struct Place<'a> {
    source: &'a Source<'a>,
    /// From the folder of the sources.
    path: Name,
    real: PathBuf,
    globs: Option<Vec<ItemGlob>>,
}

impl Place<'_> {
    fn path_of(&self, within: &[u8]) -> Vec<u8> {
        paths::join(paths::of_name(&self.path), within)
    }

    /// Whether any glob says yes. A source that is read whole has every path.
    fn any_glob(&self, within: &[u8], test: impl Fn(&ItemGlob, &str) -> bool) -> bool {
        let Some(globs) = &self.globs else { return true };
        let path = self.path_of(within);
        globs.iter().any(|glob| test(glob, &String::from_utf8_lossy(&path)))
    }

    fn is_wanted(&self, within: &[u8]) -> bool {
        self.any_glob(within, ItemGlob::selects)
    }

    fn may_hold_wanted(&self, within: &[u8]) -> bool {
        self.any_glob(within, |glob, path| glob.may_be_inside(path) || glob.selects(path))
    }
}

impl<'a> Selector<'a> {
    pub fn new(plan: &Plan, orders: &'a Orders, run: &RunFolder, blobs: &'a dyn fanwave_blobs::Source) -> Self {
        let history = orders.history(run);
        let has_history = history.under(b"").next().is_some();
        Self {
            orders,
            ignored: Ignored::new(&orders.dir),
            own_folders: [real_path(run.home.path()), real_path(&orders.cwd.join(DEFAULT_OUT))],
            results: if has_history { deliver::result_paths(plan).collect() } else { HashSet::new() },
            history,
            author: orders.author(run.id),
            blobs,
            notes: Vec::new(),
        }
    }

    pub fn into_notes(self) -> Vec<String> {
        self.notes
    }

    /// Captures what is sent of a source. `earlier` is what the run that this one retries was sent of it.
    pub fn capture(
        &mut self,
        source: &Source<'_>,
        earlier: Option<Artifact>,
        parcel: &mut Parcel,
    ) -> anyhow::Result<Artifact> {
        let path = path_of(source.name, &self.orders.dir).context("it has been checked")?;
        let globs =
            source.globs.as_ref().map(|globs| globs.iter().filter_map(|glob| ItemGlob::new(glob).ok()).collect());
        let place = Place { source, real: real_path(&self.orders.dir.join(&path)), path, globs };
        let (mut listing, left_out) =
            if place.globs.is_some() { self.list_matches(&place) } else { self.list(&place, |_| true) }?;
        self.drop_emptied_results(&mut listing, &place);
        self.notes.extend(left_out.iter().filter_map(|(why, paths)| listing.note(why.words(), paths)));
        self.notes.extend(listing.notes());
        match earlier {
            Some(earlier) => self.capture_without_edits(&listing, earlier, parcel),
            None => Ok(listing.capture(parcel)?),
        }
    }

    /// A file that the chain has edited in place is sent as it was before, or the edit would be made twice.
    fn capture_without_edits(
        &mut self,
        listing: &Listing,
        earlier: Artifact,
        parcel: &mut Parcel,
    ) -> anyhow::Result<Artifact> {
        let is_own_edit = |within: &&[u8]| {
            let file = listing.file(within);
            self.delivery_at(&file).is_some_and(|(path, delivery)| {
                delivery.is_edit && self.author.follows(delivery.author) && self.history.holds(path, &delivery.node)
            })
        };
        let edited: Vec<&[u8]> = listing.files().filter(is_own_edit).collect();
        self.notes.extend(listing.note("sent as it was before an earlier run edited it", &edited));
        if edited.is_empty() || earlier.is_folder() != (*listing.kind() == Kind::Folder) {
            return Ok(listing.capture(parcel)?);
        } else if !earlier.is_folder() {
            return Ok(earlier);
        }
        let mut originals = Manifest::load(earlier, self.blobs)?;
        originals.entries.retain(|entry| entry.node != Node::Folder && edited.binary_search(&&entry.path[..]).is_ok());
        Ok(Manifest::merge([originals, listing.manifest(parcel)?]).store(parcel))
    }

    fn delivery_at<'f>(&self, file: &'f Path) -> Option<(&'f [u8], &Delivery)> {
        let path = paths::relative(file, self.history.folder())?;
        Some((path, self.history.get(path)?))
    }

    /// A link among the matches may lead into a folder that was passed over, which is then listed too.
    fn list_matches(&mut self, place: &Place<'_>) -> anyhow::Result<(Listing, Omissions)> {
        let mut targets = BTreeSet::<Vec<u8>>::new();
        for unit in &place.source.tables {
            let named = super::tables::named_files(unit, &self.orders.dir).map_err(anyhow::Error::msg)?;
            targets.extend(named.iter().map(|file| file.as_bytes().to_vec()));
        }
        loop {
            let leads_to_target = |folder: &[u8]| {
                targets.range(paths::inside(folder)).next().is_some()
                    || paths::is_at_or_inside(folder, |path| targets.contains(path))
            };
            let (mut listing, left_out) =
                self.list(place, |folder| place.may_hold_wanted(folder) || leads_to_target(folder))?;
            keep_matches(&mut listing, place, &targets);
            let known = targets.len();
            targets.extend(listing.found().iter().filter_map(Listing::target_of));
            if targets.len() == known {
                return Ok((listing, left_out));
            }
        }
    }

    fn list(&mut self, place: &Place<'_>, enters: impl Fn(&[u8]) -> bool) -> anyhow::Result<(Listing, Omissions)> {
        let (mut left_out, mut fault) = (Omissions::new(), None);
        let listing = Listing::read(Boundary::new(&self.orders.dir), place.path.as_bytes(), |within, is_folder| {
            if (is_folder && !enters(within)) || fault.is_some() {
                return false;
            }
            match self.why_left_out(place, within, is_folder) {
                Ok(None) => return true,
                Ok(Some(why)) if place.is_wanted(within) || (is_folder && place.may_hold_wanted(within)) => {
                    left_out.entry(why).or_default().push(within.to_vec());
                }
                Ok(Some(_)) => {}
                Err(error) => fault = Some(error),
            }
            false
        })?;
        left_out.values_mut().for_each(|paths| paths.sort_unstable());
        fault.map_or(Ok((listing, left_out)), Err)
    }

    fn why_left_out(&mut self, place: &Place<'_>, within: &[u8], is_folder: bool) -> anyhow::Result<Option<LeftOut>> {
        let (path, file) = (place.path_of(within), paths::under(&place.real, within));
        let is_hidden = || {
            // A link may give a dotfile a harmless name.
            let spellings = [
                names::relative_path(&String::from_utf8_lossy(&path)),
                path_of(&file.to_string_lossy(), &self.orders.dir),
            ];
            spellings.iter().flatten().any(|path| self.orders.hides_from_models(path))
        };
        Ok(if self.own_folders.contains(&file) {
            Some(LeftOut::OwnFolder)
        } else if place.source.reader.is_model() && is_hidden() {
            Some(LeftOut::Dotfile)
        } else if self.ignored.is_ignored(&path, is_folder)? {
            Some(LeftOut::Ignored)
        } else {
            (!is_folder && self.is_earlier_result(place, &file)).then_some(LeftOut::EarlierResult)
        })
    }

    /// Whether fanwave made this file, for a result that this run stands in for. The results of
    /// other work are sources like any other.
    fn is_earlier_result(&self, place: &Place<'_>, file: &Path) -> bool {
        let Some((path, delivery)) = self.delivery_at(file).filter(|(_, delivery)| !delivery.is_edit) else {
            return false;
        };
        let result = paths::under(self.history.folder(), &delivery.result);
        let lies_inside_source = result != place.real && result.starts_with(&place.real);
        let is_made_again = self.results.contains(&delivery.result);
        let is_replaced = if self.author.follows(delivery.author) {
            lies_inside_source || is_made_again
        } else {
            let may_be_an_item = matches!(place.source.reader.settings.items, Some(Items::Glob { .. }));
            lies_inside_source && is_made_again && !may_be_an_item
        };
        is_replaced && self.history.holds(path, &delivery.node)
    }

    /// Leaves out the folders that hold nothing but earlier results, so that the source is as it was before those.
    fn drop_emptied_results(&self, listing: &mut Listing, place: &Place<'_>) {
        if self.results.is_empty() {
            return;
        }
        let holds_results = |file: &Path| {
            let Some(inside) = paths::relative(file, self.history.folder()) else {
                return self.history.folder().starts_with(file);
            };
            let is_new_folder =
                self.history.get(inside).is_some_and(|delivery| !delivery.is_edit && delivery.node == Node::Folder);
            inside.is_empty()
                || (is_new_folder
                    && (self.is_earlier_result(place, file)
                        || file.read_dir().is_ok_and(|mut all| all.next().is_some())))
        };
        listing.retain(|found| found.kind != Kind::Folder || !holds_results(&paths::under(&place.real, &found.path)));
    }
}

/// Keeps the globs' matches, their companions, and `targets`.
fn keep_matches(listing: &mut Listing, place: &Place<'_>, targets: &BTreeSet<Vec<u8>>) {
    let is_file = |found: &Found| found.kind != Kind::Folder;
    let (matches, others): (Vec<&Found>, Vec<&Found>) =
        listing.found().iter().partition(|found| place.is_wanted(&found.path));
    let stems: HashSet<&[u8]> =
        matches.iter().filter(|found| is_file(found)).map(|found| paths::without_extension(&found.path)).collect();
    let companions =
        others.into_iter().filter(|found| is_file(found) && paths::stems(&found.path).any(|stem| stems.contains(stem)));
    let kept: HashSet<Vec<u8>> = matches.iter().copied().chain(companions).map(|found| found.path.clone()).collect();
    listing.retain(|found| {
        kept.contains(&found.path) || paths::is_at_or_inside(&found.path, |path| targets.contains(path))
    });
}
