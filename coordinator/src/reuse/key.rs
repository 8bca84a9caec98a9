//! Reuse keys. They are stored, so they are hashes of JSON, which does not change with the build.

use std::ops::Range;
use std::sync::Arc;

use fanwave_blobs::{Artifact, Digest};
use fanwave_core::Window;
use fanwave_proto::{Arrived, MARK_BYTES};
use serde::Serialize;

use super::{ReuseStore, StreamedFiles};
use crate::input::Input;
use crate::product::{BatchProducts, ReuseKey};

/// How much JSON is gathered before it is hashed.
const HASHED_AT_ONCE: usize = 64 << 10;

/// What an input is for. It is part of a key, so the numbers stay.
#[derive(Clone, Copy)]
enum InputUse {
    Staged = 0,
    Items = 1,
    FailedItems = 2,
    BatchResult = 3,
    Changes = 5,
    ToCheck = 6,
    Arrived = 7,
}

/// All that goes into a key. The pieces that take reading, or as long as there are batches, are only named.
#[derive(Default)]
pub struct KeyRecipe {
    /// Each with the JSON that comes before it.
    deferred: Vec<(Vec<u8>, Deferred)>,
    json: Vec<u8>,
    /// For a batch that is known by what its items are. They come last, so that the rest can be hashed once for many.
    items: Option<ItemMarks>,
}

pub enum ItemMarks {
    Listed { marks: Digest, items: Range<u32> },
    Streamed { files: Arc<StreamedFiles>, arrived: Vec<Arrived> },
}

impl ItemMarks {
    fn window(&self, store: &impl ReuseStore) -> Option<Window> {
        match self {
            Self::Listed { marks, items } => Some(Window::of(&read_marks(*marks, items.clone(), store)?)),
            Self::Streamed { files, arrived } => {
                let mut marks = Vec::new();
                for part in arrived {
                    marks.extend_from_slice(files.marks(part.folder, store).ok()?.get(part.files.clone())?);
                }
                Some(Window::of(&marks))
            }
        }
    }
}

fn bytes_of_marks(marks: Digest, items: Range<u32>, store: &impl ReuseStore) -> Option<Vec<u8>> {
    store.read_range(marks, items.start as usize * MARK_BYTES..items.end as usize * MARK_BYTES)
}

/// Those that a list task gave these items.
pub(super) fn read_marks(marks: Digest, items: Range<u32>, store: &impl ReuseStore) -> Option<Vec<u128>> {
    Some(bytes_of_marks(marks, items, store)?.as_chunks().0.iter().copied().map(u128::from_le_bytes).collect())
}

impl ReuseKey {
    /// For the [`KeyRecipe::stem`] of a batch: the key of the batch with these items.
    pub(super) fn with(self, items: Window) -> Self {
        let mut json = Vec::new();
        write(&mut json, &(self, items));
        key_of(blake3::hash(&json))
    }
}

enum Deferred {
    Marks { marks: Digest, items: Range<u32> },

    BatchWrites(BatchProducts),
    Inputs(Box<dyn Fn() -> Box<dyn Iterator<Item = Input>> + Send>),
}

fn write(json: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(json, value).expect("a vector grows as needed");
}

fn key_of(hash: blake3::Hash) -> ReuseKey {
    ReuseKey(*hash.as_bytes().first_chunk().expect("a hash is longer"))
}

/// Each artifact is written as its use, its name, its content and the part of it that is meant,
/// and then for a batch its number among the batch's results, the first item and the count of items.
fn write_input(json: &mut Vec<u8>, input: &Input) {
    let mut add = |usage: InputUse, name: &str, artifact: Artifact, within: &str| {
        write(json, &(usage as i32, name, artifact.content(), within, 0, 0, 0));
    };
    match input {
        Input::Staged(file) => add(InputUse::Staged, &file.name, file.artifact, &file.within),
        Input::ToCheck(file) => add(InputUse::ToCheck, &file.name, file.artifact, &file.within),
        Input::Items(list) => add(InputUse::Items, "", Artifact::bytes(*list), ""),
        Input::FailedItems(list) => add(InputUse::FailedItems, "", Artifact::bytes(*list), ""),
        Input::Changes { writer, bundle } => add(InputUse::Changes, writer, Artifact::bytes(*bundle), ""),
        Input::Batch { items, results } => {
            for (number, result) in results.artifacts().enumerate() {
                write(
                    json,
                    &(InputUse::BatchResult as i32, "", result.content(), "", number, items.start, items.len()),
                );
            }
        }
        Input::Arrived(arrived) => {
            add(InputUse::Arrived, &arrived.name, arrived.folder, &format!("{:?}", arrived.files))
        }
        // It changes where a task starts from, and not what it makes.
        Input::Checkpoint(_) => {}
        // It is in the key by its recipe.
        Input::ForEnvironment(_) => {}
        Input::ForCheck { input, .. } => write_input(json, input),
        // The same commit may be packed in many ways, and is in the key by its id.
        Input::Repository(_) => {}
    }
}

impl KeyRecipe {
    pub fn add(&mut self, value: &impl Serialize) {
        write(&mut self.json, value);
    }

    pub fn add_input(&mut self, input: &Input) {
        write_input(&mut self.json, input);
    }

    /// The marks that a list task gave these items.
    pub fn add_marks(&mut self, marks: Digest, items: Range<u32>) {
        self.defer(Deferred::Marks { marks, items });
    }

    pub fn add_batch_results(&mut self, batches: BatchProducts) {
        self.defer(Deferred::Inputs(Box::new(move || Box::new(Input::of_batches(batches.clone())))));
    }

    /// The run in which each batch wrote in place.
    pub fn add_batch_writes(&mut self, batches: BatchProducts) {
        self.defer(Deferred::BatchWrites(batches));
    }

    pub fn add_arrived(&mut self, all: impl Iterator<Item = Arrived> + Clone + Send + 'static) {
        self.defer(Deferred::Inputs(Box::new(move || {
            Box::new(all.clone().map(|part| Input::Arrived(Box::new(part))))
        })));
    }

    pub fn set_items(&mut self, items: ItemMarks) {
        self.items = Some(items);
    }

    fn defer(&mut self, piece: Deferred) {
        self.deferred.push((std::mem::take(&mut self.json), piece));
    }

    /// `None` if the marks cannot be read.
    pub fn finish(&self, store: &impl ReuseStore) -> Option<ReuseKey> {
        let stem = self.stem(store)?;
        self.items.as_ref().map_or(Some(stem), |items| Some(stem.with(items.window(store)?)))
    }

    /// The key, but for [`KeyRecipe::set_items`].
    pub(super) fn stem(&self, store: &impl ReuseStore) -> Option<ReuseKey> {
        let mut hasher = blake3::Hasher::new();
        let mut json = Vec::new();
        let mut hash_if_long = |json: &mut Vec<u8>| {
            if json.len() >= HASHED_AT_ONCE {
                hasher.update(json);
                json.clear();
            }
        };
        for (before, piece) in &self.deferred {
            json.extend(before);
            match piece {
                Deferred::Marks { marks, items } => {
                    write(&mut json, blake3::hash(&bytes_of_marks(*marks, items.clone(), store)?).as_bytes());
                }
                Deferred::Inputs(inputs) => {
                    for input in inputs() {
                        write_input(&mut json, &input);
                        hash_if_long(&mut json);
                    }
                }
                Deferred::BatchWrites(batches) => {
                    for run in batches.clone().unpack().filter_map(|(_, product)| product.written_in) {
                        write(&mut json, &run);
                        hash_if_long(&mut json);
                    }
                }
            }
        }
        Some(key_of(hasher.update(&json).update(&self.json).finalize()))
    }
}

/// Where the cache has a result that was made in these surroundings, with this many cores.
pub(super) fn cache_key(key: ReuseKey, surroundings: u64, cpus: u64) -> ReuseKey {
    if surroundings == 0 {
        return key;
    }
    let mut json = Vec::new();
    write(&mut json, &(key, surroundings, cpus));
    key_of(blake3::hash(&json))
}
