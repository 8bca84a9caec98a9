//! One thing that a task is given, and its form on the wire.

use std::ops::Range;
use std::sync::Arc;

use fanwave_blobs::{Artifact, Digest};
use fanwave_plan::Name;
use fanwave_proto::v1::input::Kind;
use fanwave_proto::{Arrived, digest, v1};
use prost::Message;

use crate::product::{BatchProducts, Results};

/// A page of inputs ends once it is this large.
const PAGE_BYTES: usize = 256 << 10;

pub enum Input {
    /// A file or folder that the task reads.
    Staged(Box<InputFile>),
    /// For a judge, or a task that finishes a sub-plan: an output to be checked.
    ToCheck(Box<InputFile>),
    /// What the environment's build reads.
    ForEnvironment(Box<InputFile>),
    Items(Digest),
    Arrived(Box<Arrived>),
    Checkpoint(Digest),
    /// Of a dependency.
    FailedItems(Digest),
    /// For a join.
    Batch {
        items: Range<u32>,
        results: Arc<Results>,
    },
    /// A folder with the repository's objects.
    Repository(Box<Artifact>),
    Changes {
        writer: Name,
        bundle: Digest,
    },
    /// For a merge: an input of one writer's check.
    ForCheck {
        writer: Name,
        input: Box<Input>,
    },
}

pub struct InputFile {
    /// Where it goes in the task's folder.
    pub name: String,
    pub artifact: Artifact,
    /// The part of a folder that is meant. Empty for all of it.
    pub within: String,
    pub is_declared: bool,
}

impl Input {
    pub fn to_check(name: String, artifact: Artifact) -> Self {
        Self::ToCheck(Box::new(InputFile { name, artifact, within: String::new(), is_declared: false }))
    }

    /// A join's inputs, one for each batch.
    pub fn of_batches(batches: BatchProducts) -> impl Iterator<Item = Self> {
        batches.unpack().filter_map(|(items, product)| Some(Self::Batch { items, results: product.results? }))
    }

    /// Everything that it names.
    pub fn artifacts(&self) -> Vec<Artifact> {
        match self {
            Self::Staged(file) | Self::ToCheck(file) | Self::ForEnvironment(file) => vec![file.artifact],
            Self::Arrived(arrived) => vec![arrived.folder],
            Self::Checkpoint(blob)
            | Self::Items(blob)
            | Self::FailedItems(blob)
            | Self::Changes { bundle: blob, .. } => {
                vec![Artifact::bytes(*blob)]
            }
            Self::Batch { results, .. } => results.artifacts().collect(),
            Self::Repository(objects) => vec![**objects],
            Self::ForCheck { input, .. } => input.artifacts(),
        }
    }

    pub fn into_message(self) -> v1::Input {
        let kind = match self {
            Self::Staged(file) => Kind::Staged(file.into_message()),
            Self::ToCheck(file) => Kind::ToCheck(file.into_message()),
            Self::ForEnvironment(file) => Kind::ForEnvironment(file.into_message()),
            Self::Arrived(arrived) => Kind::Arrived((*arrived).into()),
            Self::Checkpoint(archive) => Kind::Checkpoint(digest::encode(archive)),
            Self::Items(list) => Kind::Items(digest::encode(list)),
            Self::FailedItems(list) => Kind::FailedItems(digest::encode(list)),
            Self::Batch { items, results } => Kind::Batch(v1::Batch {
                first: items.start,
                count: items.len() as u32,
                outputs: results.outputs().iter().map(|&output| output.into()).collect(),
                stdout: results.stdout().map(digest::encode).unwrap_or_default(),
            }),
            Self::Repository(objects) => Kind::Repository((*objects).into()),
            Self::Changes { writer, bundle } => {
                Kind::Changes(v1::Changes { writer: writer.into(), bundle: digest::encode(bundle) })
            }
            Self::ForCheck { writer, input } => {
                return v1::Input { for_writer: Some(writer.into()), ..input.into_message() };
            }
        };
        v1::Input { kind: Some(kind), for_writer: None }
    }
}

impl InputFile {
    fn into_message(self) -> v1::InputFile {
        let Self { name, artifact, within, is_declared } = self;
        v1::InputFile { name, artifact: Some(artifact.into()), within, declared: is_declared }
    }
}

/// The inputs in pages that each fit in a message, even where a batch has thousands of outputs.
pub fn pages(inputs: impl IntoIterator<Item = Input>) -> impl Iterator<Item = Vec<v1::Input>> {
    let mut inputs = inputs.into_iter().map(Input::into_message);
    std::iter::from_fn(move || {
        let mut page = Vec::new();
        let mut bytes = 0;
        while bytes < PAGE_BYTES
            && let Some(input) = inputs.next()
        {
            bytes += input.encoded_len();
            page.push(input);
        }
        (!page.is_empty()).then_some(page)
    })
}
