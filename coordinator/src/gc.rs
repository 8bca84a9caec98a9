//! Removing old runs, and the blobs that no remaining run or cached result needs.

use std::time::{Duration, SystemTime};

use fanwave_blobs::{Artifact, Digest, Source};
use fanwave_core::RunId;
use fanwave_plan::{Micros, Name};
use fanwave_proto::{digest, v1};
use foldhash::{HashMap, HashSet};

use crate::clock::wall_time;
use crate::store::{Blobs, Journal, Line, Paths, RunRow};

/// A blob that no run names may belong to a submission that is still arriving.
const UNCLAIMED_FOR: Micros = Micros::from_secs(24 * 3600);

pub struct Policy {
    pub dry_run: bool,
    /// Runs that ended, and cached results that were used, more recently than this stay.
    pub older_than: Duration,
    /// Also remove runs whose results nobody has fetched.
    pub unfetched: bool,
}

/// `journals` must be all of those that use the blobs at `paths`.
pub fn collect(journals: &[&Journal], paths: &Paths, policy: &Policy) -> anyhow::Result<v1::Collected> {
    let (blobs, now) = (Blobs::new(paths), wall_time());
    let cutoff = now - policy.older_than.into();
    let runs: Vec<(&Journal, Vec<RunRow>)> =
        journals.iter().map(|&journal| Ok((journal, journal.runs(u32::MAX)?))).collect::<anyhow::Result<_>>()?;
    let live = || runs.iter().flat_map(|(_, rows)| rows).filter(|row| row.summary.is_none());
    let retried: HashSet<u64> = live().filter_map(|row| row.submission.retry_of).collect();
    let (mut report, mut needed, mut freed) = (v1::Collected::default(), HashSet::default(), HashMap::default());
    for (journal, rows) in &runs {
        let mut removed = Vec::new();
        for row in rows {
            let (artifacts, has_results) = artifacts_of(journal, row, &blobs)?;
            let ended = row.summary.as_ref().map(|summary| row.submitted + Micros::from_seconds(summary.seconds));
            let is_old = ended.is_some_and(|ended| ended <= cutoff) && !retried.contains(&row.submission.run);
            if is_old && (row.fetched || !has_results || policy.unfetched) {
                removed.push(row.id());
                free(&mut freed, closure(artifacts, &blobs), ended.unwrap_or_default());
            } else {
                report.spared_runs.extend(is_old.then(|| row.id().to_string()));
                needed.extend(closure(artifacts, &blobs));
            }
        }
        report.removed_runs.extend(removed.iter().map(RunId::to_string));
        if !policy.dry_run && !removed.is_empty() {
            journal.remove(&removed)?;
        }
    }
    for (product, used) in blobs.library.all_cached()? {
        let of_product = closure(product.artifacts().collect(), &blobs);
        if used < cutoff { free(&mut freed, of_product, used) } else { needed.extend(of_product) }
    }
    // A live run's workers may have sent blobs that its journal does not name yet.
    let quiet_since = live().map(|row| row.submitted).min().unwrap_or(now).max(now - UNCLAIMED_FOR);
    let is_garbage = |digest: Option<Digest>, used: Micros| {
        let last_use = digest.and_then(|digest| freed.get(&digest)).map(|&ended| ended + Micros::from_secs(1));
        !digest.is_some_and(|digest| needed.contains(&digest))
            && used < quiet_since
            && used < last_use.unwrap_or_default().max(now - UNCLAIMED_FOR)
    };
    sweep(&blobs, &is_garbage, policy.dry_run, cutoff, &mut report)?;
    Ok(report)
}

/// Notes for each blob when the last of its removed users was done with it.
fn free(freed: &mut HashMap<Digest, Micros>, blobs: Vec<Digest>, at: Micros) {
    for digest in blobs {
        freed.entry(digest).and_modify(|latest| *latest = at.max(*latest)).or_insert(at);
    }
}

fn sweep(
    blobs: &Blobs,
    is_garbage: &dyn Fn(Option<Digest>, Micros) -> bool,
    dry_run: bool,
    cached_before: Micros,
    report: &mut v1::Collected,
) -> anyhow::Result<()> {
    for (digest, path, bytes, used) in blobs.files.files() {
        if is_garbage(digest, used.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().into()) {
            (report.blobs, report.bytes) = (report.blobs + 1, report.bytes + bytes);
            if !dry_run {
                std::fs::remove_file(path)?;
            }
        }
    }
    let small = blobs.library.all_blobs()?.into_iter().filter(|&(digest, used)| is_garbage(digest, used));
    let small: Vec<(Digest, Micros)> = small.filter_map(|(digest, used)| Some((digest?, used))).collect();
    report.blobs += small.len() as u64;
    report.bytes += small.iter().map(|(digest, _)| digest.size).sum::<u64>();
    if dry_run { Ok(()) } else { blobs.library.sweep(&small, cached_before) }
}

/// Everything that a run names, and whether it made anything worth fetching.
fn artifacts_of(journal: &Journal, row: &RunRow, blobs: &Blobs) -> anyhow::Result<(HashSet<Artifact>, bool)> {
    let (map, sources) = (digest::decode(&row.submission.map)?, digest::decode(&row.submission.sources)?);
    let named: HashMap<Name, Artifact> =
        blobs.bytes(sources).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
    let own = [map, sources].into_iter().chain(row.item_lists.values().copied()).map(Artifact::File);
    let (mut artifacts, mut has_results): (HashSet<_>, _) = (named.into_values().chain(own).collect(), false);
    journal.replay(row.id(), |Line(_, product)| {
        has_results |= product.iter().flat_map(|product| &product.results).any(|result| result.digest().size > 0);
        artifacts.extend(product.iter().flat_map(|product| product.artifacts()));
        Ok(())
    })?;
    Ok((artifacts, has_results))
}

/// A folder that stayed with its submitter has no manifest here, and so no blobs.
fn closure(artifacts: HashSet<Artifact>, blobs: &Blobs) -> Vec<Digest> {
    artifacts
        .into_iter()
        .flat_map(|artifact| artifact.blobs(blobs).unwrap_or_else(|_| vec![artifact.digest()]))
        .collect()
}
