//! A unit's items for the page: found, sorted and paged, and named by their values.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use fanwave_core::{RunId, UnitState};
use fanwave_proto::v1;
use fanwave_proto::v1::items_request::Choice;
use serde::Serialize;

use super::question::{PAGE, Question};
use crate::item_rows::{ItemReader, Lists, Row, Wanted};
use crate::lab::Handle;
use crate::recent::Recent;

const PLOTTED: u32 = 5000;
const LABEL_CHARS: usize = 200;
const LABELS_KEPT: usize = 50_000;
/// Each takes a call of its own.
const UNITS_LABELLED: usize = 50;

/// By the unit's id and the item's index.
pub type Labels = BTreeMap<String, BTreeMap<u32, String>>;

#[derive(Serialize)]
pub struct ItemView {
    index: u32,
    label: String,
    /// A row's, as text, which keeps a long number exact.
    fields: Vec<(String, String)>,
    state: String,
    worker: Option<String>,
    seconds: Option<f64>,
    error: Option<String>,
    metrics: Vec<(String, f64)>,
    cost: Option<f64>,
    result: Option<String>,
    /// How many items share its task.
    batch_size: u32,
}

#[derive(Serialize)]
pub struct ItemPage {
    items: Vec<ItemView>,
    /// How many match.
    total: u64,
}

impl From<&Row> for ItemView {
    fn from(row: &Row) -> Self {
        let batch = row.batch();
        Self {
            index: row.index(),
            label: row.label(),
            fields: row.field_texts(),
            state: batch.state.clone(),
            worker: batch.worker.clone(),
            seconds: batch.seconds,
            error: batch.error.clone(),
            metrics: batch.metrics.iter().map(|metric| (metric.name.clone(), metric.value)).collect(),
            cost: row.cost(),
            result: row.result().map(Into::into),
            batch_size: batch.count,
        }
    }
}

pub struct Items {
    lists: Lists,
    labels: Recent<(RunId, String, u32), String>,
    /// Held while all of a unit's items are in memory.
    search: tokio::sync::Mutex<()>,
}

impl Items {
    pub fn new() -> Self {
        Self { lists: Lists::new(4), labels: Recent::new(LABELS_KEPT), search: Default::default() }
    }

    fn reader<'a>(&self, run: &'a Handle, unit: &'a str) -> ItemReader<'a> {
        ItemReader::new(run, unit).remembering(self.lists.clone())
    }

    pub async fn page(&self, run: &Handle, asked: &Question) -> anyhow::Result<ItemPage> {
        let reader = self.reader(run, &asked.unit);
        let matching = match asked.item {
            Some(item) => vec![item],
            None if asked.find.is_empty() && asked.sort.is_empty() => return page_in_state(&reader, run, asked).await,
            None => {
                let _alone = self.search.lock().await;
                find_and_sort(&reader, asked).await?
            }
        };
        let shown: Vec<u32> = matching.iter().copied().skip(asked.skip as usize).take(PAGE as usize).collect();
        let mut rows = reader.read(Wanted::these(shown.clone()).with_results()).await?;
        rows.sort_by_key(|row| shown.iter().position(|&index| index == row.index()));
        Ok(ItemPage { items: rows.iter().map(Into::into).collect(), total: matching.len() as u64 })
    }

    /// The items that have metrics, among the first few thousand. `total` counts those that were looked at.
    pub async fn metrics(&self, run: &Handle, unit: &str) -> anyhow::Result<ItemPage> {
        let first = Choice::InState(v1::ItemsInState { limit: PLOTTED, ..Default::default() });
        let rows = self.reader(run, unit).read(Wanted::chosen(first)).await?;
        let items = rows.iter().filter(|row| !row.batch().metrics.is_empty()).map(Into::into).collect();
        Ok(ItemPage { items, total: rows.len() as u64 })
    }

    /// It leaves out the items that cannot be read here, such as those of another submitter's private unit.
    pub async fn labels(&self, run: &Handle, items: Vec<(String, u32)>) -> Labels {
        let mut by_unit: BTreeMap<String, Vec<u32>> = BTreeMap::new();
        items.into_iter().for_each(|(unit, item)| by_unit.entry(unit).or_default().push(item));
        let mut labels = Labels::new();
        for (unit, indices) in by_unit.into_iter().take(UNITS_LABELLED) {
            let key = |index| (run.id(), unit.clone(), index);
            let unknown: Vec<u32> =
                indices.iter().copied().filter(|&index| self.labels.get(&key(index)).is_none()).collect();
            if !unknown.is_empty() {
                for row in self.reader(run, &unit).read(Wanted::these(unknown)).await.unwrap_or_default() {
                    self.labels.put(key(row.index()), format!("{:.LABEL_CHARS$}", row.label()));
                }
            }
            let known = indices.into_iter().filter_map(|index| Some((index, self.labels.get(&key(index))?))).collect();
            labels.insert(unit, known);
        }
        labels
    }
}

/// The lab picks these, so a page of a million items costs what a page of a hundred does.
async fn page_in_state(reader: &ItemReader<'_>, run: &Handle, asked: &Question) -> anyhow::Result<ItemPage> {
    let choice = Choice::InState(v1::ItemsInState { state: asked.state.clone(), skip: asked.skip, limit: PAGE });
    let rows = reader.read(Wanted::chosen(choice).with_results()).await?;
    let view = run.client().get_unit(run.task(&asked.task())).await?.into_inner().view.unwrap_or_default();
    let has_ended = view.state.parse().is_ok_and(UnitState::is_final);
    let items = view.items.unwrap_or_default();
    let unstarted = items.total - items.completed - items.failed - items.running - items.cancelled();
    let total = match asked.state.parse() {
        Ok(UnitState::Completed) => items.completed,
        Ok(UnitState::Failed) => items.failed,
        Ok(UnitState::InProgress) => items.running,
        Ok(UnitState::Pending) if !has_ended => unstarted,
        Ok(UnitState::Cancelled) => items.cancelled() + if has_ended { unstarted } else { 0 },
        Ok(UnitState::Pending | UnitState::Blocked) => 0,
        Err(_) => items.total,
    };
    Ok(ItemPage { items: rows.iter().map(Into::into).collect(), total })
}

/// The indices of all the items that match, in the order that is asked for.
async fn find_and_sort(reader: &ItemReader<'_>, asked: &Question) -> anyhow::Result<Vec<u32>> {
    let is_found = asked.finder();
    if asked.sort.is_empty()
        && asked.state.is_empty()
        && let Some(list) = reader.plain_list().await?
    {
        let search = move || list.iter().zip(0..).filter(|(item, _)| is_found(item)).map(|(_, index)| index).collect();
        return Ok(tokio::task::spawn_blocking(search).await?);
    }
    let mut rows = reader.read(Wanted::in_state(asked.state.parse().ok())).await?;
    let sort = asked.sort.clone();
    let search = move || {
        rows.retain(|row| is_found(&row.label()));
        let (column, is_descending) = sort.strip_prefix('-').map_or((&sort[..], false), |column| (column, true));
        let mut keyed: Vec<_> = rows.iter().map(|row| (Cell::of(row, column), row.index())).collect();
        keyed.sort_by(|(a, _), (b, _)| match (a, b) {
            (Some(a), Some(b)) if is_descending => b.compare(a),
            (Some(a), Some(b)) => a.compare(b),
            _ => b.is_some().cmp(&a.is_some()),
        });
        keyed.into_iter().map(|(_, index)| index).collect()
    };
    Ok(tokio::task::spawn_blocking(search).await?)
}

/// What a row has in one column. Numbers come before texts.
enum Cell {
    Number(f64),
    Text(String),
}

impl Cell {
    /// `column` is `item`, `state`, `worker`, `seconds`, `cost`, `field.NAME` or `metric.NAME`.
    fn of(row: &Row, column: &str) -> Option<Self> {
        let text = match column.split_once('.') {
            Some(("metric", name)) => return row.metric(name).map(Self::Number),
            Some((_, name)) => row.field_texts().into_iter().find(|(own, _)| own == name)?.1,
            None if column == "seconds" => return row.batch().seconds.map(Self::Number),
            None if column == "cost" => return row.cost().map(Self::Number),
            None if column == "state" => row.batch().state.clone(),
            None if column == "worker" => row.batch().worker.clone()?,
            None if column == "item" => row.label(),
            None => return None,
        };
        Some(text.parse().map_or(Self::Text(text), Self::Number))
    }

    fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => a.total_cmp(b),
            (Self::Text(a), Self::Text(b)) => alphanumeric_sort::compare_str(a, b),
            (Self::Number(_), Self::Text(_)) => Ordering::Less,
            (Self::Text(_), Self::Number(_)) => Ordering::Greater,
        }
    }
}
