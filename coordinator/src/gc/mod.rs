//! Removing old runs, and the blobs that no remaining run or cached result needs.

mod named;
mod usage;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use fanwave_blobs::{Digest, Source, Store};
use fanwave_core::RunId;
use fanwave_plan::Micros;
use fanwave_proto::v1;
use foldhash::{HashMap, HashSet};

pub use usage::measure;

use crate::actions::{self, ActionKind, Author};
use crate::clock::wall_time;
use crate::lowering::refuse;
use crate::store::{Blobs, Journal, Paths, Purpose, is_disk_full};
use crate::stored::RunRow;
use named::Named;

/// A blob that no run names may belong to a submission that is still arriving.
const UNCLAIMED_FOR: Micros = Micros::from_secs(24 * 3600);

pub struct Policy {
    pub dry_run: bool,
    pub selection: Selection,
    pub author: Author,
}

/// Which runs go. A live run, one that a live run retries and a pinned one never do.
#[derive(Clone, Copy)]
pub enum Selection {
    Old {
        /// Runs that ended, and cached results that were used, more recently than this stay.
        older_than: Duration,
        /// Also remove runs whose results nobody has fetched.
        unfetched: bool,
    },
    /// Cached results stay.
    Run(RunId),
}

impl Selection {
    fn cutoff(self, now: Micros) -> Micros {
        match self {
            Self::Old { older_than, .. } => now - older_than.into(),
            Self::Run(_) => Micros::ZERO,
        }
    }

    fn takes_unfetched(self) -> bool {
        matches!(self, Self::Old { unfetched: true, .. } | Self::Run(_))
    }
}

/// Why a run must stay, if it must. `retried` has the runs that live ones retry, each with such a run.
fn reason_to_keep(journal: &Journal, row: &RunRow, retried: &HashMap<u64, RunId>) -> anyhow::Result<Option<String>> {
    let id = row.id();
    Ok(if row.summary.is_none() {
        Some(format!("run {id} has not ended; `fanwave cancel {id}` stops it"))
    } else if let Some(retry) = retried.get(&id.0) {
        Some(format!("run {retry} is retrying run {id}, and reuses its results; wait until that has ended"))
    } else if actions::is_pinned(&journal.actions(id)?) {
        Some(format!("run {id} is pinned; `fanwave unpin {id}` ends that"))
    } else {
        None
    })
}

/// A run's journal is opened only while it is being read, as an embedded lab has one for each run.
fn runs_in(path: &Path) -> anyhow::Result<(Journal, Vec<RunRow>)> {
    let journal = Journal::new(path.into());
    journal.runs().map(|rows| (journal, rows))
}

fn nothing_removed(what: impl std::fmt::Display) -> String {
    format!("nothing was removed, as {what} could not be read, and may need what would have been")
}

/// `journals` must be all of those that use the blobs at `paths`. Nothing is removed until all that stays has been read.
pub fn collect(journals: &[PathBuf], paths: &Paths, policy: &Policy) -> anyhow::Result<v1::Collected> {
    let (blobs, now) = (Blobs::new(paths), wall_time());
    let cutoff = policy.selection.cutoff(now);
    let open = |path: &Path| {
        blobs.reserve.spend_on(Purpose::Recovery, || runs_in(path)).with_context(|| nothing_removed("a run"))
    };
    let mut live = Vec::new();
    for path in journals {
        live.extend(open(path)?.1.into_iter().filter(|row| row.summary.is_none()));
    }
    let retried: HashMap<u64, RunId> =
        live.iter().filter_map(|row| Some((row.submission.retry_of?, row.id()))).collect();
    let (mut report, mut needed, mut freed) = (v1::Collected::default(), HashSet::default(), HashMap::default());
    let mut removals: Vec<(&Path, Vec<RunId>)> = Vec::new();
    for path in journals {
        let ((journal, rows), mut removed) = (open(path)?, Vec::new());
        for row in rows {
            let named = Named::by(&journal, &row, &blobs);
            let ended = row.summary.as_ref().map(|summary| row.submitted + Micros::from_seconds(summary.seconds));
            let is_chosen = match (policy.selection, reason_to_keep(&journal, &row, &retried)?) {
                (Selection::Run(id), Some(why)) if id == row.id() => return refuse(why),
                (Selection::Run(id), _) => id == row.id(),
                (Selection::Old { .. }, why) => why.is_none() && ended.is_some_and(|ended| ended <= cutoff),
            };
            if is_chosen
                && (row.fetched || policy.selection.takes_unfetched() || (!named.has_results && named.fault.is_none()))
            {
                removed.push(row.id());
                free(&mut freed, named.blobs, ended.unwrap_or_default());
                continue;
            }
            if let Some(fault) = named.fault {
                let advice = format!(
                    "once it has ended, `fanwave rm {}` or `gc --older-than 0s --unfetched` removes it",
                    row.id()
                );
                return Err(fault.context(format!("{}; {advice}", nothing_removed(format_args!("run {}", row.id())))));
            }
            report.spared_runs.extend(is_chosen.then(|| row.id().to_string()));
            needed.extend(named.blobs);
        }
        report.removed_runs.extend(removed.iter().map(RunId::to_string));
        removals.extend((!removed.is_empty()).then_some((path.as_path(), removed)));
    }
    for (product, used) in blobs.reserve.spend_on(Purpose::Recovery, || blobs.library.all_cached())? {
        let named = Named::by_cached(&product, &blobs);
        match named.fault {
            _ if used < cutoff => free(&mut freed, named.blobs, used),
            Some(fault) => return Err(fault.context(nothing_removed("a cached result"))),
            None => needed.extend(named.blobs),
        }
    }
    // A live run's workers may have sent blobs that its journal does not name yet.
    let quiet_since = live.iter().map(|row| row.submitted).min().unwrap_or(now).max(now - UNCLAIMED_FOR);
    let is_garbage = |digest: Option<Digest>, used: Micros| {
        let last_use = digest.and_then(|digest| freed.get(&digest)).map(|&ended| ended + Micros::from_secs(1));
        !digest.is_some_and(|digest| needed.contains(&digest))
            && used < quiet_since
            && used < last_use.unwrap_or_default().max(now - UNCLAIMED_FOR)
    };
    let garbage = Garbage::find(&blobs, &is_garbage)?;
    (report.blobs, report.bytes) = ((garbage.files.len() + garbage.small.len()) as u64, garbage.bytes);
    let left = freed.keys().filter(|blob| !needed.contains(blob) && !garbage.digests.contains(blob));
    report.waiting_bytes = left.filter(|blob| blobs.has(**blob)).map(|blob| blob.size).sum();
    if !policy.dry_run {
        garbage.remove(&removals, &policy.author.did(ActionKind::Removed, None, now), &blobs, cutoff)?;
        // New work is refused until then.
        blobs.reserve.refill();
    }
    Ok(report)
}

/// Notes for each blob when the last of its removed users was done with it.
fn free(freed: &mut HashMap<Digest, Micros>, blobs: Vec<Digest>, at: Micros) {
    for digest in blobs {
        freed.entry(digest).and_modify(|latest| *latest = at.max(*latest)).or_insert(at);
    }
}

#[derive(Default)]
struct Garbage {
    /// Each with when it was last used. One that has been used since it was found stays.
    files: Vec<(PathBuf, SystemTime)>,
    small: Vec<(Digest, Micros)>,
    digests: HashSet<Digest>,
    bytes: u64,
}

impl Garbage {
    fn find(blobs: &Blobs, is_garbage: &dyn Fn(Option<Digest>, Micros) -> bool) -> anyhow::Result<Self> {
        let mut garbage = Self::default();
        for (digest, path, bytes, used) in blobs.files.files() {
            if is_garbage(digest, used.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().into()) {
                garbage.files.push((path, used));
                garbage.digests.extend(digest);
                garbage.bytes += bytes;
            }
        }
        for (digest, used) in blobs.library.all_blobs()? {
            if let Some(digest) = digest.filter(|_| is_garbage(digest, used)) {
                garbage.small.push((digest, used));
                garbage.digests.insert(digest);
                garbage.bytes += digest.size;
            }
        }
        Ok(garbage)
    }

    /// The runs go first, so that none is left with a part missing, unless a full disk has no room even for that.
    fn remove(
        &self,
        runs: &[(&Path, Vec<RunId>)],
        removal: &v1::Action,
        blobs: &Blobs,
        cached_before: Micros,
    ) -> anyhow::Result<()> {
        let with_room = |write: &dyn Fn() -> anyhow::Result<()>| blobs.reserve.spend_on(Purpose::Recovery, write);
        let remove_runs =
            || runs.iter().try_for_each(|(path, runs)| with_room(&|| Journal::new(path.into()).remove(runs, removal)));
        let is_full = match remove_runs() {
            Err(error) if is_disk_full(&error) => true,
            removed => removed.map(|()| false)?,
        };
        for (path, used) in &self.files {
            if path.metadata().and_then(|file| file.modified()).is_ok_and(|now| now == *used) {
                Store::remove_file(path)?;
            }
        }
        if is_full {
            remove_runs()?;
        }
        // A few at a time, as each deletion needs room until it has been committed.
        for small in self.small.chunks(1000).chain([&[][..]]) {
            with_room(&|| blobs.library.sweep(small, cached_before))?;
        }
        with_room(&|| blobs.library.shrink())?;
        runs.iter().try_for_each(|(path, _)| with_room(&|| Journal::new(path.into()).shrink()))
    }
}
