//! Putting together what the lab says of a unit's batches with their items and their results.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use anyhow::Context;
use fanwave_blobs::{Digest, Layered, Layout, Manifest, Parcel, Source, StoredFile};
use fanwave_core::UnitState;
use fanwave_plan::{ItemGlob, ItemRow};
use fanwave_proto::matching_files;
use fanwave_proto::v1::items_request::Choice;
use fanwave_proto::{digest, v1};
use serde::Serialize;
use serde::ser::SerializeMap;
use serde_json::value::RawValue;

use crate::lab::Handle;
use crate::recent::Recent;

/// A larger output is not shown, unless it has a schema.
const RESULT_BYTES: u64 = 16 << 10;
const ANSWER_BYTES: u64 = 1 << 20;
/// How many batches' blobs are fetched together.
const BATCHES_AT_ONCE: usize = 2000;

#[derive(Clone, Default)]
pub struct Wanted {
    /// What the lab picks. Absent for all.
    choice: Option<Choice>,
    state: Option<UnitState>,
    results: bool,
}

impl Wanted {
    /// With no state, all the items.
    pub fn in_state(state: Option<UnitState>) -> Self {
        Self { state, ..Self::default() }
    }

    pub fn chosen(choice: Choice) -> Self {
        Self { choice: Some(choice), ..Self::default() }
    }

    pub fn these(indices: Vec<u32>) -> Self {
        Self::chosen(Choice::Indices(v1::ItemIndices { indices }))
    }

    pub fn with_results(self) -> Self {
        Self { results: true, ..self }
    }
}

/// A unit's items, as its list task has found them.
pub struct ItemList {
    text: String,
    /// Where each starts, and where one more would.
    starts: Vec<usize>,
}

impl ItemList {
    fn new(text: String) -> Self {
        let ends = text.split_terminator('\0').scan(0, |end, item| {
            *end += item.len() + 1;
            Some(*end)
        });
        Self { starts: [0].into_iter().chain(ends).collect(), text }
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.from(0)
    }

    fn from(&self, first: u32) -> impl Iterator<Item = &str> {
        let starts = self.starts.get(first as usize..).unwrap_or_default();
        starts.array_windows().map(|&[start, next]| &self.text[start..next - 1])
    }
}

/// By their digests.
pub type Lists = Recent<Digest, Arc<ItemList>>;

pub struct Row {
    index: u32,
    item: String,
    is_object: bool,
    /// Its result has satisfied a schema.
    has_schema: bool,
    batch: Arc<v1::BatchView>,
    /// A batch's is shown with its first item.
    result: Option<String>,
}

impl Row {
    pub fn index(&self) -> u32 {
        self.index
    }

    pub fn item(&self) -> &str {
        &self.item
    }

    /// `None` unless the item is a row.
    pub fn fields(&self) -> Option<ItemRow<'_>> {
        self.is_object.then(|| ItemRow::parse(&self.item))?
    }

    /// Empty unless the item is a row.
    pub fn field_texts(&self) -> Vec<(String, String)> {
        texts_of(self.fields())
    }

    /// Its value, as a person reads it.
    pub fn label(&self) -> String {
        let fields: Vec<_> = self.field_texts().into_iter().map(|(name, value)| format!("{name}={value}")).collect();
        if fields.is_empty() { self.item.clone() } else { fields.join(" ") }
    }

    pub fn batch(&self) -> &v1::BatchView {
        &self.batch
    }

    pub fn result(&self) -> Option<&str> {
        self.result.as_deref()
    }

    /// The fields of a result that has a schema, if that is an object.
    pub fn answer(&self) -> Option<ItemRow<'_>> {
        ItemRow::parse(self.result().filter(|_| self.has_schema)?.trim())
    }

    /// Its share of its batch's, in dollars.
    pub fn cost(&self) -> Option<f64> {
        Some(self.batch.cost_usd? / f64::from(self.batch.count))
    }

    pub fn metric(&self, name: &str) -> Option<f64> {
        self.batch.metrics.iter().find(|metric| metric.name == name).map(|metric| metric.value)
    }

    /// A metric, or else its time or its cost.
    pub fn number(&self, name: &str) -> Option<f64> {
        self.metric(name).or_else(|| match name {
            "seconds" => self.batch.seconds,
            "cost" => self.cost(),
            _ => None,
        })
    }
}

impl Serialize for Row {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let metrics = self.batch.metrics.iter().map(|metric| (metric.name.clone(), metric.value.into()));
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("index", &self.index)?;
        match self.is_object.then(|| serde_json::from_str::<&RawValue>(&self.item).ok()).flatten() {
            Some(object) => map.serialize_entry("item", object)?,
            None => map.serialize_entry("item", &self.item)?,
        }
        map.serialize_entry("state", &self.batch.state)?;
        map.serialize_entry("worker", &self.batch.worker)?;
        map.serialize_entry("seconds", &self.batch.seconds)?;
        map.serialize_entry("error", &self.batch.error)?;
        map.serialize_entry("metrics", &metrics.collect::<serde_json::Map<_, _>>())?;
        map.serialize_entry("cost", &self.cost())?;
        map.serialize_entry("result", &self.result)?;
        map.end()
    }
}

pub fn texts_of(fields: Option<ItemRow<'_>>) -> Vec<(String, String)> {
    fields.iter().flat_map(|fields| fields.fields()).map(|(name, value)| (name.into(), value.into())).collect()
}

pub struct ItemReader<'a> {
    run: &'a Handle,
    unit: &'a str,
    lists: Lists,
}

impl<'a> ItemReader<'a> {
    pub fn new(run: &'a Handle, unit: &'a str) -> Self {
        Self { run, unit, lists: Lists::new(1) }
    }

    /// A list that is among these is not fetched again.
    pub fn remembering(self, lists: Lists) -> Self {
        Self { lists, ..self }
    }

    /// In the order of their indices.
    pub async fn read(&self, wanted: Wanted) -> anyhow::Result<Vec<Row>> {
        let (head, batches) = self.ask(&wanted).await?;
        let list = self.list(&head).await?;
        let rows = move |blobs: &dyn Source| {
            let mut rows = rows_of(&head, &list, &batches, wanted.results, blobs)?;
            rows.retain(|row| wanted.choice.is_none() || head.chosen.binary_search(&row.index).is_ok());
            Ok(rows)
        };
        self.run.with_blobs(rows).await
    }

    /// `None` if the items are rows, or come from a stream.
    pub async fn plain_list(&self) -> anyhow::Result<Option<Arc<ItemList>>> {
        let (head, _) = self.ask(&Wanted::these(Vec::new())).await?;
        Ok(if head.glob.is_none() && !head.has_rows { Some(self.list(&head).await?) } else { None })
    }

    async fn ask(&self, wanted: &Wanted) -> anyhow::Result<(v1::ItemsPage, Vec<Arc<v1::BatchView>>)> {
        let request =
            v1::ItemsRequest { run: Some(self.run.run()), unit: self.unit.into(), choice: wanted.choice.clone() };
        let mut pages = self.run.client().list_items(request).await?.into_inner();
        let head = pages.message().await?.context("the lab listed nothing")?;
        let mut batches = Vec::new();
        while let Some(page) = pages.message().await? {
            let is_wanted = |batch: &v1::BatchView| wanted.state.is_none_or(|state| batch.state.parse() == Ok(state));
            batches.extend(page.batches.into_iter().filter(is_wanted).map(Arc::new));
        }
        Ok((head, batches))
    }

    async fn list(&self, head: &v1::ItemsPage) -> anyhow::Result<Arc<ItemList>> {
        let digest = head.list.as_deref().map_or(Ok(Digest::empty()), digest::decode)?;
        if let Some(known) = self.lists.get(&digest) {
            return Ok(known);
        }
        let fetch = move |blobs: &dyn Source| {
            let bytes =
                blobs.bytes(digest).context("the items cannot be read; a local_only unit's stay with its submitter")?;
            Ok(Arc::new(ItemList::new(String::from_utf8(bytes)?)))
        };
        let list = self.run.with_blobs(fetch).await?;
        self.lists.put(digest, list.clone());
        Ok(list)
    }
}

fn rows_of(
    head: &v1::ItemsPage,
    list: &ItemList,
    batches: &[Arc<v1::BatchView>],
    with_results: bool,
    blobs: &dyn Source,
) -> anyhow::Result<Vec<Row>> {
    let glob = head.glob.as_deref().map(ItemGlob::new).transpose().map_err(anyhow::Error::msg)?;
    let (mut rows, mut known) = (Vec::new(), Matches::new());
    for some in batches.chunks(BATCHES_AT_ONCE) {
        let mut results = if with_results {
            results_of(some, if head.has_schema { ANSWER_BYTES } else { RESULT_BYTES }, blobs)?
        } else {
            Vec::new()
        }
        .into_iter();
        let folders = some.iter().flat_map(|batch| &batch.arrived).filter_map(|part| part.folder.as_ref());
        let at_hand = small_blobs_of(folders, blobs)?;
        for batch in some {
            let items = match &glob {
                Some(glob) => arrived_items(batch, glob, &mut known, &Layered(vec![&at_hand, blobs]))?,
                None => list.from(batch.first).take(batch.count as usize).map(Into::into).collect(),
            };
            let mut result = results.next().flatten();
            for (item, index) in items.into_iter().zip(batch.first..) {
                rows.push(Row {
                    index,
                    item,
                    is_object: head.has_rows,
                    has_schema: head.has_schema,
                    batch: batch.clone(),
                    result: result.take(),
                });
            }
        }
    }
    Ok(rows)
}

fn small_blobs_of<'a>(folders: impl Iterator<Item = &'a v1::Artifact>, blobs: &dyn Source) -> anyhow::Result<Parcel> {
    let folders = folders.map(v1::Artifact::read).collect::<Result<Vec<_>, _>>()?;
    let small: Vec<Digest> =
        folders.iter().flat_map(|folder| folder.own_blobs()).filter(|blob| blob.is_small()).collect();
    Ok(Parcel::fetch(blobs, &small)?)
}

/// The items in each of a stream's folders, by the folder's digest. Many batches may share one.
type Matches = HashMap<Digest, Vec<String>>;

fn arrived_items(
    batch: &v1::BatchView,
    glob: &ItemGlob,
    known: &mut Matches,
    blobs: &dyn Source,
) -> anyhow::Result<Vec<String>> {
    let mut items = Vec::new();
    for part in &batch.arrived {
        let part = part.read()?;
        if let Entry::Vacant(unknown) = known.entry(part.folder.digest()) {
            let manifest = Manifest::load(part.folder, blobs)?;
            let files = matching_files(&part.name, &manifest, glob).map_err(anyhow::Error::msg)?;
            unknown.insert(files.into_iter().map(|(item, _)| item.into()).collect());
        }
        items.extend(part.among(&known[&part.folder.digest()]).cloned());
    }
    Ok(items)
}

/// For each batch: the one file that it has made, or else its standard output, if that is small text.
fn results_of(
    batches: &[Arc<v1::BatchView>],
    most_bytes: u64,
    blobs: &dyn Source,
) -> anyhow::Result<Vec<Option<String>>> {
    let made = || batches.iter().map(|batch| batch.made.as_ref());
    let manifests = small_blobs_of(made().flatten().flat_map(|made| &made.outputs), blobs)?;
    let candidates = made().map(|made| made.map_or(Ok(Vec::new()), |made| candidates(made, most_bytes, &manifests)));
    let candidates = candidates.collect::<anyhow::Result<Vec<_>>>()?;
    let contents = Parcel::fetch(blobs, &candidates.iter().flatten().map(StoredFile::blob).collect::<Vec<_>>())?;
    let text_of =
        |file: &StoredFile| String::from_utf8(file.bytes(&contents).ok()?).ok().filter(|text| !text.contains('\0'));
    Ok(candidates.iter().map(|files| files.iter().find_map(text_of)).collect())
}

fn candidates(made: &v1::Made, most_bytes: u64, manifests: &Parcel) -> anyhow::Result<Vec<StoredFile>> {
    let mut layout = Layout::default();
    let mut is_all_known = true;
    for (position, output) in v1::Artifact::read_all(&made.outputs)?.into_iter().enumerate() {
        // A manifest that is not small has more than one file.
        is_all_known &= layout.add(position.to_string().as_bytes(), output, manifests).is_ok();
    }
    let only = layout.files().next().copied().filter(|_| is_all_known && layout.files().count() == 1);
    let stdout = made.stdout.as_deref().map(digest::decode).transpose()?;
    let stdout = stdout.map(|content| StoredFile { content, executable: false, packed: None });
    Ok(only.into_iter().chain(stdout).filter(|file| (1..=most_bytes).contains(&file.content.size)).collect())
}
