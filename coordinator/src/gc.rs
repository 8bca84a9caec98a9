//! Removing old runs, and the blobs that no remaining run or cached result needs.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use fanwave_blobs::{Artifact, Digest, Source, Store};
use fanwave_core::{Ending, Record, RunId};
use fanwave_plan::Micros;
use fanwave_proto::{digest, v1};
use foldhash::{HashMap, HashSet};

use crate::clock::wall_time;
use crate::product::read_sources;
use crate::store::{Blobs, Journal, Paths, Purpose, is_disk_full};
use crate::stored::{Line, RunRow, StoredLine};

/// A blob that no run names may belong to a submission that is still arriving.
const UNCLAIMED_FOR: Micros = Micros::from_secs(24 * 3600);

pub struct Policy {
    pub dry_run: bool,
    /// Runs that ended, and cached results that were used, more recently than this stay.
    pub older_than: Duration,
    /// Also remove runs whose results nobody has fetched.
    pub unfetched: bool,
}

/// A run's journal is opened only while it is being read, as an embedded lab has one for each run.
fn runs_in(path: &Path) -> anyhow::Result<(Journal, Vec<RunRow>)> {
    let journal = Journal::new(path.into());
    journal.runs(u32::MAX).map(|rows| (journal, rows))
}

fn nothing_removed(what: impl std::fmt::Display) -> String {
    format!("nothing was removed, as {what} could not be read, and may need what would have been")
}

/// `journals` must be all of those that use the blobs at `paths`. Nothing is removed until all that stays has been read.
pub fn collect(journals: &[PathBuf], paths: &Paths, policy: &Policy) -> anyhow::Result<v1::Collected> {
    let (blobs, now) = (Blobs::new(paths), wall_time());
    let cutoff = now - policy.older_than.into();
    let open = |path: &Path| {
        blobs.reserve.spend_on(Purpose::Recovery, || runs_in(path)).with_context(|| nothing_removed("a run"))
    };
    let mut live = Vec::new();
    for path in journals {
        live.extend(open(path)?.1.into_iter().filter(|row| row.summary.is_none()));
    }
    let retried: HashSet<u64> = live.iter().filter_map(|row| row.submission.retry_of).collect();
    let (mut report, mut needed, mut freed) = (v1::Collected::default(), HashSet::default(), HashMap::default());
    let mut removals: Vec<(&Path, Vec<RunId>)> = Vec::new();
    for path in journals {
        let ((journal, rows), mut removed) = (open(path)?, Vec::new());
        for row in rows {
            let named = Named::by(&journal, &row, &blobs);
            let ended = row.summary.as_ref().map(|summary| row.submitted + Micros::from_seconds(summary.seconds));
            let is_old = ended.is_some_and(|ended| ended <= cutoff) && !retried.contains(&row.submission.run);
            if is_old && (row.fetched || policy.unfetched || (!named.has_results && named.fault.is_none())) {
                removed.push(row.id());
                free(&mut freed, named.blobs, ended.unwrap_or_default());
                continue;
            }
            if let Some(fault) = named.fault {
                let advice = "`gc --older-than 0s --unfetched` removes it once it has ended";
                return Err(fault.context(format!("{}; {advice}", nothing_removed(format_args!("run {}", row.id())))));
            }
            report.spared_runs.extend(is_old.then(|| row.id().to_string()));
            needed.extend(named.blobs);
        }
        report.removed_runs.extend(removed.iter().map(RunId::to_string));
        removals.extend((!removed.is_empty()).then_some((path.as_path(), removed)));
    }
    for (product, used) in blobs.reserve.spend_on(Purpose::Recovery, || blobs.library.all_cached())? {
        let mut named = Named::default();
        // A cached result with a part missing is never used.
        named.add_all(product.artifacts().into_iter().chain([Artifact::bytes(product.log)]), &blobs, true);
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
    if !policy.dry_run {
        garbage.remove(&removals, &blobs, cutoff)?;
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
    bytes: u64,
}

impl Garbage {
    fn find(blobs: &Blobs, is_garbage: &dyn Fn(Option<Digest>, Micros) -> bool) -> anyhow::Result<Self> {
        let mut garbage = Self::default();
        for (digest, path, bytes, used) in blobs.files.files() {
            if is_garbage(digest, used.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().into()) {
                garbage.files.push((path, used));
                garbage.bytes += bytes;
            }
        }
        for (digest, used) in blobs.library.all_blobs()? {
            if let Some(digest) = digest.filter(|_| is_garbage(digest, used)) {
                garbage.small.push((digest, used));
                garbage.bytes += digest.size;
            }
        }
        Ok(garbage)
    }

    /// The runs go first, so that none is left with a part missing, unless a full disk has no room even for that.
    fn remove(&self, runs: &[(&Path, Vec<RunId>)], blobs: &Blobs, cached_before: Micros) -> anyhow::Result<()> {
        let with_room = |write: &dyn Fn() -> anyhow::Result<()>| blobs.reserve.spend_on(Purpose::Recovery, write);
        let remove_runs =
            || runs.iter().try_for_each(|(path, runs)| with_room(&|| Journal::new(path.into()).remove(runs)));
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

/// The blobs that a run or a cached result names.
#[derive(Default)]
struct Named {
    blobs: Vec<Digest>,
    /// Whether it made anything worth fetching.
    has_results: bool,
    /// Why there may be more.
    fault: Option<anyhow::Error>,
}

impl Named {
    fn by(journal: &Journal, row: &RunRow, blobs: &Blobs) -> Self {
        let (mut named, mut artifacts, mut has_private_units) = (Self::default(), HashSet::default(), false);
        let is_private = |map: &str| map.contains("local_only");
        let mut read_submission = || {
            let (map, sources) = (digest::decode(&row.submission.map)?, digest::decode(&row.submission.sources)?);
            artifacts.extend([map, sources].into_iter().chain(row.item_lists.values().copied()).map(Artifact::bytes));
            artifacts.extend(read_sources(&blobs.bytes(sources)?)?.artifacts());
            anyhow::Ok(map)
        };
        let map = read_submission();
        let mut checkpoints = HashMap::default();
        let replayed = journal.replay(row.id(), 0, |line| {
            let Line(entry, product) = match line {
                StoredLine::Entry(line) => *line,
                StoredLine::SubPlan { sub_plan, .. } => {
                    has_private_units |= is_private(&sub_plan.map);
                    return Ok(());
                }
            };
            if let Record::Grafted { sub_plan, .. } = &entry.record {
                has_private_units |= sub_plan.plan().units.iter().any(|unit| unit.settings.local_only);
            }
            match entry.record {
                Record::Checkpointed { task, checkpoint } => _ = checkpoints.insert(task, checkpoint.archive),
                // A model's draft may outlast its task's completion.
                Record::Ended { task, ending: Ending::Completed(_), placement }
                    if placement.model.is_none() || task.part != fanwave_core::Part::Whole =>
                {
                    _ = checkpoints.remove(&task)
                }
                _ => {}
            }
            if let Some(product) = product {
                let results = product.artifacts();
                named.has_results |= results.iter().any(|result| result.digest().size > 0);
                artifacts.extend(results);
                artifacts.insert(Artifact::bytes(product.log));
            }
            Ok(())
        });
        named.has_results |= !checkpoints.is_empty();
        artifacts.extend(checkpoints.into_values().map(Artifact::bytes));
        // A folder that stayed with its submitter has no manifest here.
        let is_absent = |artifact: &Artifact| artifact.is_folder() && !blobs.has(artifact.digest());
        if let Some(&map) = map.as_ref().ok().filter(|_| artifacts.iter().any(is_absent)) {
            has_private_units |= blobs.bytes(map).is_ok_and(|map| is_private(&String::from_utf8_lossy(&map)));
        }
        named.fault = map.err().or(replayed.err());
        named.add_all(artifacts.into_iter(), blobs, has_private_units);
        named
    }

    fn add_all(&mut self, artifacts: impl Iterator<Item = Artifact>, blobs: &Blobs, may_be_absent: bool) {
        for artifact in artifacts {
            self.blobs.extend(artifact.own_blobs());
            match artifact.blobs(blobs) {
                Ok(all) => self.blobs.extend(all),
                Err(error) if may_be_absent && error.kind() == std::io::ErrorKind::NotFound => {}
                Err(error) => _ = self.fault.get_or_insert(error.into()),
            }
        }
    }
}
