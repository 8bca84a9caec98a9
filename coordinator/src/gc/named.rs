//! Finding the blobs that a run or a cached result needs.

use fanwave_blobs::{Artifact, Digest, Source};
use fanwave_core::{Ending, Record};
use fanwave_proto::digest;
use foldhash::{HashMap, HashSet};

use crate::product::{StoredProduct, read_sources};
use crate::store::{Blobs, Journal};
use crate::stored::{Line, RunRow, StoredLine};

/// The blobs that a run or a cached result names.
#[derive(Default)]
pub struct Named {
    pub blobs: Vec<Digest>,
    /// Whether it made anything worth fetching.
    pub has_results: bool,
    /// Why there may be more.
    pub fault: Option<anyhow::Error>,
}

impl Named {
    /// A cached result with a part missing is never used, so that is no fault.
    pub fn by_cached(product: &StoredProduct, blobs: &Blobs) -> Self {
        let mut named = Self::default();
        named.add_all(product.artifacts().into_iter().chain([Artifact::bytes(product.log)]), blobs, true);
        named
    }

    pub fn by(journal: &Journal, row: &RunRow, blobs: &Blobs) -> Self {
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
