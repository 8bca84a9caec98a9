//! The files that a unit or one of its items has made so far, in natural order.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use fanwave_blobs::{Artifact, Digest, Layered, Layout, Parcel, Source, Thing};
use fanwave_core::RunId;
use fanwave_proto::v1;
use serde::Serialize;
use tokio::sync::Mutex;

use super::files::FileRef;
use super::media::Kind;
use super::question::Question;
use crate::lab::Handle;
use crate::recent::Recent;
use crate::submit::deliver;

const PAGE: usize = 60;
const LISTINGS_KEPT: usize = 8;
/// A listing stands for this many times as long as it took to bring up to date.
const LIFE_PER_COST: u32 = 10;

#[derive(Clone, Serialize)]
pub struct File {
    /// With its output's name.
    name: String,
    bytes: u64,
    kind: Kind,
    content: FileRef,
}

#[derive(Serialize)]
pub struct Files {
    files: Vec<File>,
    /// The position of the first of them, among the `total` that match.
    skip: usize,
    total: usize,
    /// How many there are, whatever is searched for.
    all: usize,
}

#[derive(Default)]
struct Listing {
    /// Those of each output or part of one that has been seen, by its name and its content.
    parts: HashMap<(String, Digest), Vec<Arc<File>>>,
    files: Vec<Arc<File>>,
    stands_until: Option<Instant>,
}

pub struct Outputs {
    /// By the run, the unit and the item.
    listings: Recent<(RunId, String, Option<u32>), Arc<Mutex<Listing>>>,
}

impl Outputs {
    pub fn new() -> Self {
        Self { listings: Recent::new(LISTINGS_KEPT) }
    }

    /// A page of them, or the one that is asked for by name with its neighbours.
    pub async fn page(&self, run: &Handle, asked: &Question) -> anyhow::Result<Files> {
        let listing = self.listings.get_or_default((run.id(), asked.unit.clone(), asked.item));
        let mut listing = listing.lock_owned().await;
        let began = Instant::now();
        let is_stale = listing.stands_until.is_none_or(|until| until <= began);
        let outputs = if is_stale { Some(list(run, asked).await?) } else { None };
        let asked = asked.clone();
        let page = move |blobs: &dyn Source| {
            if let Some(outputs) = outputs {
                let is_first = listing.stands_until.is_none();
                listing.update(&outputs, blobs)?;
                // Only the first time are all the parts read.
                let life = began.elapsed() * if is_first { 1 } else { LIFE_PER_COST };
                listing.stands_until = Some(Instant::now() + life);
            }
            listing.page(&asked)
        };
        run.with_blobs(page).await
    }
}

async fn list(run: &Handle, asked: &Question) -> anyhow::Result<Vec<v1::Output>> {
    let request =
        v1::OutputsRequest { name: asked.unit.clone(), partial: true, is_unit: true, item: asked.item, run: None };
    let mut outputs = match deliver::list_matching(run, request).await {
        Err(error)
            if crate::exit::status_of(&error)
                .is_some_and(|status| status.code() == tonic::Code::FailedPrecondition) =>
        {
            return Ok(Vec::new());
        }
        listed => listed?.0,
    };
    // Each batch's standard output would be listed under the same name.
    outputs.retain(|output| !output.is_draft && (output.declared || !output.is_part || asked.item.is_some()));
    Ok(outputs)
}

impl Listing {
    fn update(&mut self, outputs: &[v1::Output], blobs: &dyn Source) -> anyhow::Result<()> {
        let mut wanted = HashMap::new();
        for output in outputs {
            let artifact = output.content()?;
            if output.declared || artifact.digest().size > 0 {
                wanted.insert((output.name.clone(), artifact.digest()), artifact);
            }
        }
        let known = self.parts.len();
        self.parts.retain(|key, _| wanted.remove(key).is_some());
        if wanted.is_empty() && self.parts.len() == known {
            return Ok(());
        }
        let manifests = wanted.values().filter(|part| part.is_folder()).flat_map(|part| part.own_blobs());
        // What stayed with another submitter cannot be read, and is left out below.
        let at_hand =
            Parcel::fetch(blobs, &manifests.filter(|blob| blob.is_small()).collect::<Vec<_>>()).unwrap_or_default();
        for (key, artifact) in wanted {
            if let Ok(files) = files_in(&key.0, artifact, &Layered(vec![&at_hand, blobs])) {
                self.parts.insert(key, files);
            }
        }
        self.files = self.parts.values().flatten().cloned().collect();
        self.files.sort_unstable_by(|a, b| alphanumeric_sort::compare_str(&a.name, &b.name).then(a.name.cmp(&b.name)));
        self.files.dedup_by(|a, b| a.name == b.name);
        Ok(())
    }

    fn page(&self, asked: &Question) -> anyhow::Result<Files> {
        let is_found = asked.finder();
        let found: Vec<&File> = self.files.iter().map(Arc::as_ref).filter(|file| is_found(&file.name)).collect();
        let (skip, count) = match found.iter().position(|file| file.name == asked.file) {
            Some(position) => (position.saturating_sub(1), 3),
            None if asked.file.is_empty() => (asked.skip as usize, PAGE),
            None => anyhow::bail!("{} has made no file {:?} so far", asked.unit, asked.file),
        };
        let files = found.iter().skip(skip).take(count).map(|&file| file.clone()).collect();
        Ok(Files { files, skip, total: found.len(), all: self.files.len() })
    }
}

/// A link is left out, as it could lead to any file on this machine.
fn files_in(output: &str, artifact: Artifact, blobs: &dyn Source) -> std::io::Result<Vec<Arc<File>>> {
    let mut layout = Layout::default();
    layout.add(fanwave_blobs::paths::of_name(output), artifact, blobs)?;
    let mut files = Vec::new();
    for (path, placed) in layout.iter() {
        let Thing::File(stored) = &placed.thing else { continue };
        let name = String::from_utf8_lossy(path).into_owned();
        files.push(Arc::new(File {
            kind: Kind::of(&name),
            name,
            bytes: stored.content.size,
            content: FileRef::new(*stored),
        }));
    }
    Ok(files)
}
