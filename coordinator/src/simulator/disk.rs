//! A store in memory. It keeps plans, lines and snapshots in the same bytes as the real one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fanwave_blobs::{Artifact, Digest, Entry, Manifest, Node};
use fanwave_core::{AttemptId, Estimates, Page, RunId, WorkerRecord};
use fanwave_plan::{Micros, Name, UnitId};
use foldhash::HashMap;

use super::oracle::Credits;
use crate::product::{ReuseKey, StoredProduct};
use crate::reuse::{ReuseStore, Write};
use crate::run_data::{LoadedRun, Sent};
use crate::stored::{Change, RunRow, Snapshot, StoredLine, StoredPlan};

#[derive(Clone)]
struct StoredRun {
    row: RunRow,
    plan: Vec<u8>,
    lines: Vec<String>,
    /// With how many lines it holds.
    snapshot: Option<(Snapshot, usize)>,
}

#[derive(Clone, Default)]
pub struct Disk {
    last_boot: AttemptId,
    runs: BTreeMap<RunId, StoredRun>,
    workers: BTreeMap<Name, WorkerRecord>,
    cache: HashMap<ReuseKey, String>,
    pub credits: Credits,
    /// The large blobs that it has been sent.
    pub blobs: BTreeSet<Digest>,
}

fn latest_pages(earlier: Vec<Page>, changed: Vec<Page>) -> Vec<Page> {
    let by_place: BTreeMap<(UnitId, u32), Page> =
        earlier.into_iter().chain(changed).map(|page| ((page.unit, page.number), page)).collect();
    by_place.into_values().collect()
}

impl Disk {
    pub fn next_boot(&mut self, now: Micros, random: u32) -> AttemptId {
        self.last_boot = AttemptId::first_of_boot(self.last_boot, now, random);
        self.last_boot
    }

    pub fn add_run(&mut self, row: RunRow, plan: &StoredPlan) {
        self.runs.insert(row.id(), StoredRun { row, plan: plan.encode(), lines: Vec::new(), snapshot: None });
    }

    pub fn run_ids(&self) -> impl ExactSizeIterator<Item = RunId> {
        self.runs.keys().copied()
    }

    pub fn has_ended(&self, id: RunId) -> bool {
        self.runs[&id].row.summary.is_some()
    }

    pub fn has_snapshot(&self, id: RunId) -> bool {
        self.runs[&id].snapshot.is_some()
    }

    pub fn workers(&self) -> impl Iterator<Item = &WorkerRecord> {
        self.workers.values()
    }

    pub fn write(&mut self, change: Change) {
        match change {
            Change::Line(id, line) => self.run(id).lines.push(serde_json::to_string(&line).unwrap()),
            Change::Snapshot(id, snapshot) => {
                let run = self.run(id);
                let (earlier, _) = run.snapshot.take().unwrap_or_default();
                let task_pages = latest_pages(earlier.task_pages, snapshot.task_pages);
                let product_pages = latest_pages(earlier.product_pages, snapshot.product_pages);
                run.snapshot = Some((Snapshot { state: snapshot.state, task_pages, product_pages }, run.lines.len()));
            }
            Change::Ended(id, summary) => self.run(id).row.summary = Some(*summary),
            Change::Worker(record) => _ = self.workers.insert(record.spec.name.clone(), *record),
            Change::Forget(name) => _ = self.workers.remove(&name),
            Change::Cached(entry) => {
                let key = entry.cache_key(self).expect("every blob is there");
                self.cache.insert(key, serde_json::to_string(&entry.product).unwrap());
            }
            Change::Action(..) | Change::Blob(..) | Change::Wrote(..) | Change::Timings(_) => {}
        }
    }

    fn run(&mut self, id: RunId) -> &mut StoredRun {
        self.runs.get_mut(&id).expect("a run is stored before its changes")
    }

    /// No lab is at hand here, as none may be needed.
    pub fn load(&self, id: RunId, uses_snapshot: bool) -> LoadedRun {
        let stored = &self.runs[&id];
        let sent = Sent { row: stored.row.clone(), sources: Default::default(), checkout: None };
        let plan = StoredPlan::decode(&stored.plan).unwrap();
        let (mut loaded, replayed) = match stored.snapshot.clone().filter(|_| uses_snapshot) {
            Some((snapshot, lines)) => {
                (LoadedRun::from_snapshot(sent, plan, snapshot).ok().expect("a snapshot can be read"), lines)
            }
            None => {
                let estimates = Estimates::new(plan.resolved.plan());
                (LoadedRun::new(sent, plan, estimates), 0)
            }
        };
        for line in &stored.lines[replayed..] {
            loaded.replay(StoredLine::parse(line).unwrap(), &[]).unwrap();
        }
        loaded
    }
}

impl ReuseStore for Disk {
    fn read_range(&self, blob: Digest, range: Range<usize>) -> Option<Vec<u8>> {
        let mut bytes = vec![0; range.end];
        blake3::Hasher::new().update(&blob.to_bytes()).finalize_xof().fill(&mut bytes);
        Some(bytes.split_off(range.start))
    }

    fn folder(&self, folder: Artifact) -> Option<Manifest> {
        let file = |number| Entry {
            path: format!("{}-{number}", folder.digest().size).into(),
            node: Node::Folder,
            stamp: None,
        };
        Some(Manifest {
            entries: (0..super::oracle::files_in(folder.digest())).map(file).collect(),
            ..Manifest::default()
        })
    }

    fn add_folder(&self, _: &Manifest) -> Option<Artifact> {
        unreachable!("no plan here has a model unit")
    }

    fn cached(&self, key: ReuseKey) -> Option<StoredProduct> {
        self.cache.get(&key).map(|json| serde_json::from_str(json).unwrap())
    }

    fn writes(&self, _: &str) -> Option<Vec<Write>> {
        Some(Vec::new())
    }

    fn absent(&self, artifact: Artifact) -> Option<Vec<Digest>> {
        Some(artifact.own_blobs().filter(|&blob| blob.is_large() && !self.blobs.contains(&blob)).collect())
    }
}
