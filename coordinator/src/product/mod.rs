//! What an attempt leaves behind: its results, its log, and what their reuse depends on.

mod legacy;
mod products;

use std::sync::{Arc, LazyLock};

use fanwave_blobs::{Artifact, Content, Digest};
use fanwave_core::{Metrics, Part, RunId, Yield};
use fanwave_plan::{Age, Name, Plan, Unit, check_sub_plan, limits};
use fanwave_proto::Sources;
use serde::{Deserialize, Serialize};

pub use legacy::{LegacySubPlan, Positional, StoredProduct, StoredResults, read_sources};
pub use products::{BatchProducts, Products};

/// Stands for a task's definition and the digests of its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ReuseKey(#[serde(with = "hex")] pub [u8; 16]);

/// `R` differs only in a product that has just been read, whose results may be in an earlier layout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Product<R = Option<Arc<Results>>> {
    /// Present if the attempt completed.
    pub results: R,
    pub log: Digest,
    /// Store formats 1 and 2 have this for each task that completed. A later run's keys are worked out when it is retried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<ReuseKey>,
    /// For a unit that writes in place, the run in which it did. For one that comes after such
    /// units, a mix of theirs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub written_in: Option<RunId>,
    /// The family of the model that made it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub family: Option<Box<Name>>,
    /// For the command of a unit with `cache`, those of the worker that ran it. Store format 1 has none.
    /// What was built for its environment is mixed in by exclusive or, with or without `cache`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub surroundings: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: Box<[String]>,
    /// What few products have, apart so that the others stay small.
    #[serde(default, skip_serializing_if = "is_default")]
    pub details: Option<Box<Details>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Details {
    pub metrics: Metrics,
    /// A model's batch names its files after this, the index of its first item.
    pub numbered: Option<u32>,
    /// What was paid for a model's batch, if that is known.
    #[serde(default)]
    pub nanodollars: Option<u64>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Default for Product {
    fn default() -> Self {
        Self {
            results: None,
            log: Digest::empty(),
            key: None,
            written_in: None,
            family: None,
            surroundings: 0,
            notes: Box::default(),
            details: None,
        }
    }
}

impl<R> Product<R> {
    pub fn metrics(&self) -> &[(Name, f64)] {
        self.details.as_ref().map_or(&[], |details| &details.metrics)
    }

    pub fn numbered(&self) -> Option<u32> {
        self.details.as_ref()?.numbered
    }

    pub fn set_numbered(&mut self, first: u32) {
        self.details.get_or_insert_default().numbered = Some(first);
    }

    pub fn nanodollars(&self) -> Option<u64> {
        self.details.as_ref()?.nanodollars
    }

    pub fn set_nanodollars(&mut self, paid: Option<u64>) {
        self.details.get_or_insert_default().nanodollars = paid;
    }

    pub fn map_results<S>(self, change: impl FnOnce(R) -> S) -> Product<S> {
        let Self { results, log, key, written_in, family, surroundings, notes, details } = self;
        Product { results: change(results), log, key, written_in, family, surroundings, notes, details }
    }
}

/// What a completed task yields. It is stored, so its variants and fields keep their names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Results {
    /// By a command, a model, a merge, or the task that finishes a sub-plan.
    Made {
        /// In the order in which the unit declares them.
        #[serde(default, skip_serializing_if = "is_default")]
        outputs: Box<[Artifact]>,
        #[serde(default, skip_serializing_if = "is_default")]
        stdout: Option<Digest>,
        /// A git bundle.
        #[serde(default, skip_serializing_if = "is_default")]
        changes: Option<Digest>,
    },
    Listed {
        items: Digest,
        marks: Digest,
        count: u32,
    },
    Joined {
        outputs: Box<[Artifact]>,
        stdout: Digest,
        failed_items: Digest,
    },
    SubPlan(Box<SubPlanResults>),
    /// The unit's `verify` holds.
    Judged,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubPlanResults {
    pub map: String,
    pub sources: Sources,
    /// For a writer, a git bundle of what it had changed when it answered with the sub-plan.
    pub changes: Option<Digest>,
}

impl SubPlanResults {
    /// Parses the map, so it is not for the engine to call.
    pub fn check(&self) -> Result<Plan, String> {
        check_sub_plan(&self.map, Age::Stored, self.changes.is_some())
    }
}

/// Which results of a private unit's task stay with the submitter. A sub-plan's all do.
#[derive(Default)]
pub struct Private {
    /// Indices among the declared outputs, in rising order.
    pub outputs: Vec<u32>,
    pub stdout: bool,
    pub changes: bool,
    /// The list of items, and their marks.
    pub items: bool,
    pub failed_items: bool,
}

impl Results {
    /// An empty standard output is by far the commonest result, so all tasks with that share one value.
    pub fn shared(self) -> Arc<Self> {
        static SILENT: LazyLock<Arc<Results>> = LazyLock::new(|| {
            Arc::new(Results::Made { outputs: Box::default(), stdout: Some(Digest::empty()), changes: None })
        });
        if self == **SILENT { SILENT.clone() } else { Arc::new(self) }
    }

    /// Whether this part of the unit can have yielded them.
    pub fn fits(&self, unit: &Unit, part: Part) -> bool {
        match (self, part) {
            (Self::Made { outputs, stdout, changes }, Part::Whole | Part::Batch { .. } | Part::Finish) => {
                outputs.len() == unit.outputs.len()
                    && stdout.is_some() == unit.keeps_stdout()
                    && changes.is_some() == unit.yields_changes()
            }
            (Self::Listed { count, .. }, Part::List) => u64::from(*count) <= limits::ITEMS_PER_UNIT,
            (Self::Joined { outputs, .. }, Part::Join) => outputs.len() == unit.outputs.len(),
            (Self::SubPlan(sub_plan), Part::Whole) => sub_plan.changes.is_some() == unit.yields_changes(),
            (Self::Judged, Part::Judge) => true,
            _ => false,
        }
    }

    /// The declared outputs.
    pub fn outputs(&self) -> &[Artifact] {
        match self {
            Self::Made { outputs, .. } | Self::Joined { outputs, .. } => outputs,
            Self::Listed { .. } | Self::SubPlan(_) | Self::Judged => &[],
        }
    }

    pub fn stdout(&self) -> Option<Digest> {
        match self {
            Self::Made { stdout, .. } => *stdout,
            Self::Joined { stdout, .. } => Some(*stdout),
            Self::Listed { .. } | Self::SubPlan(_) | Self::Judged => None,
        }
    }

    /// The bundle of a writer or a merge that has done all its work.
    pub fn changes(&self) -> Option<Digest> {
        if let Self::Made { changes, .. } = self { *changes } else { None }
    }

    pub fn items(&self) -> Option<Digest> {
        if let Self::Listed { items, .. } = self { Some(*items) } else { None }
    }

    pub fn marks(&self) -> Option<Digest> {
        if let Self::Listed { marks, .. } = self { Some(*marks) } else { None }
    }

    pub fn failed_items(&self) -> Option<Digest> {
        if let Self::Joined { failed_items, .. } = self { Some(*failed_items) } else { None }
    }

    pub fn sub_plan(&self) -> Option<&SubPlanResults> {
        if let Self::SubPlan(sub_plan) = self { Some(sub_plan) } else { None }
    }

    /// Everything that they name. Fingerprints are made from it in this order, so the order stays.
    pub fn artifacts(&self) -> impl Iterator<Item = Artifact> {
        let blobs = match self {
            Self::Made { stdout, changes, .. } => [*stdout, *changes],
            Self::Listed { items, marks, .. } => [Some(*items), Some(*marks)],
            Self::Joined { stdout, failed_items, .. } => [Some(*stdout), Some(*failed_items)],
            Self::SubPlan(sub_plan) => [sub_plan.changes, None],
            Self::Judged => [None, None],
        };
        let sources = self.sub_plan().into_iter().flat_map(|sub_plan| sub_plan.sources.artifacts());
        self.outputs().iter().copied().chain(sources).chain(blobs.into_iter().flatten().map(Artifact::bytes))
    }

    /// What they name that went to the coordinator's store.
    pub fn sent_artifacts(&self, private: Option<&Private>) -> Vec<Artifact> {
        let Some(private) = private else { return self.artifacts().collect() };
        let mut sent = Vec::new();
        for (index, &output) in (0..).zip(self.outputs()) {
            if private.outputs.binary_search(&index).is_err() {
                sent.push(output);
            }
        }
        let blobs = [
            (self.stdout(), private.stdout),
            (self.changes(), private.changes),
            (self.items(), private.items),
            (self.marks(), private.items),
            (self.failed_items(), private.failed_items),
        ];
        for (blob, stays) in blobs {
            if !stays {
                sent.extend(blob.map(Artifact::bytes));
            }
        }
        sent
    }

    /// What the core is told of them.
    pub fn to_yield(&self) -> Yield {
        let map = self.sub_plan().map(|sub_plan| Artifact::bytes(Digest::of(sub_plan.map.as_bytes())));
        let mut fingerprint = 0u64;
        for artifact in map.into_iter().chain(self.artifacts()) {
            let word = u64::from_le_bytes(*artifact.digest().hash.first_chunk().expect("a hash is longer"));
            let is_executable = matches!(artifact.content(), Content::Executable(_));
            fingerprint = fingerprint.rotate_left(7) ^ word ^ u64::from(is_executable);
        }
        Yield { fingerprint, items: if let Self::Listed { count, .. } = self { *count } else { 0 } }
    }
}
